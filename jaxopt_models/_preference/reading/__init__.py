"""Reading and checking what users pass to `Preferences`."""
