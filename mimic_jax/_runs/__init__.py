"""A whole run: generations in a loop, until a rule stops it."""
