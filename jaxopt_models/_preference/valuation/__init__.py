"""Utility values and slopes, for bounds and for fitted utilities."""
