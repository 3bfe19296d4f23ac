"""Many fits to one X."""
