"""The derivative of a cone program's solution."""
