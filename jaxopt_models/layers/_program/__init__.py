"""From parameters to a cone program, and back."""
