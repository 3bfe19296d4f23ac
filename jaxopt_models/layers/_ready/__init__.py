"""The ready layers."""
