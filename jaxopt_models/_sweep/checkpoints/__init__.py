"""Saving finished runs, and telling whether a folder holds the same sweep."""
