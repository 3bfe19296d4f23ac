"""Reading and checking a fit's arguments."""
