"""Sweeps over settings and seeds, as data frames."""
