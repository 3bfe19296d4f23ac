"""Reading a table inside a loop."""

from jax import Array, lax


def line(table: Array, k: Array, axis: int) -> Array:
    """Row or column k ≥ 0, with both axes kept. Plain indexing would also test for k < 0."""
    return lax.dynamic_index_in_dim(table, k, axis, allow_negative_indices=False)
