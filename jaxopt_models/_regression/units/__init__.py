"""A fit in standard units, and products with its X."""
