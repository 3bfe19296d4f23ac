"""Probability models: the constructors of MIMIC's next distribution."""
