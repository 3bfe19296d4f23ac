"""Solving a cone program, and checking the answer."""
