"""The Newton core, its step rules and its derivatives."""
