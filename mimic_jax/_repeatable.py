"""Float arithmetic that gives the same bits for every batch shape.

One bit can break a tie the other way, and send a search down another path. XLA chooses by shape
how to order a sum, whether to fuse a product with an addition, and whether to divide or multiply
by a reciprocal; and it takes the logarithm of a constant with other code than that of a variable.
These functions leave it no choice. Plain addition and subtraction of their results are safe too.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mimic_jax._batching import short_loop


@jax.custom_jvp
def _sealed(x: Array) -> Array:
    """x without its last bit. A compiler cannot drop this step, or rearrange across it."""
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return lax.bitcast_convert_type(bits & -2, x.dtype)


_sealed.defjvps(lambda tangent, *_: tangent)


@jax.jit
def product(a: Any, b: Any) -> Array:
    return _sealed(a * b)


@jax.jit
def quotient(a: Any, b: Any) -> Array:
    return product(a, _sealed(1 / b))


def running_sums(terms: Array, axis: int) -> Array:
    terms = jnp.moveaxis(terms, axis, 0)
    sums = lax.scan(lambda s, t: (s + t, s + t), jnp.zeros_like(terms[0]), terms, unroll=8)[1]
    return jnp.moveaxis(sums, 0, axis)


def ordered_sum(terms: Array, axis: int) -> Array:
    """A sum along an axis, one term after another."""
    if terms.shape[axis] <= 1:
        return terms.sum(axis)

    def term(i: Any) -> Array:
        return lax.dynamic_index_in_dim(terms, i, axis, False, allow_negative_indices=False)

    # Unrolled, a CPU would fuse this with whatever makes the terms, at several times the cost.
    return short_loop(terms.shape[axis], lambda i, total: total + term(i), jnp.zeros_like(term(0)))


def accurate_sum(terms: Array) -> Array:
    """The sum of a vector, in order, with what each addition rounds away added back at the end."""
    if terms.dtype.kind != "f":
        return terms.sum()

    def add(carry: tuple[Array, Array], term: Array) -> tuple[tuple[Array, Array], None]:
        before, lost = carry
        total = before + term
        taken = total - before
        return (total, lost + ((before - (total - taken)) + (term - taken))), None

    zero = jnp.zeros_like(terms[0])
    total, lost = lax.scan(add, (zero, zero), terms, unroll=4)[0]
    return total + jnp.where(jnp.isfinite(lost), lost, 0)


def block_sums(matrix: Array, n: int) -> Array:
    """(n, n): the sum of each square block."""
    rows = ordered_sum(matrix.reshape(n, -1, len(matrix)), 1)
    return ordered_sum(rows.reshape(n, n, -1), 2)


@jax.jit
def entropy_term(p: Array) -> Array:
    """−p log p in float32, for p ≥ 0.

    With p = 2ᵉ m and m between √½ and √2, log p = e log 2 + 2 artanh((m − 1) / (m + 1)).
    """
    bits = lax.bitcast_convert_type(p, jnp.int32)
    exponent = bits - np.float32(math.sqrt(0.5)).view(np.int32) >> 23
    m = lax.bitcast_convert_type(bits - (exponent << 23), jnp.float32)
    s = _sealed((m - 1) / (m + 1))
    square = product(s, s)
    # 2 artanh(s) / s, interpolated at three Chebyshev points of s².
    series = 2.00000024 + product(square, 0.66652267 + product(square, 0.41294909))
    return -product(p, product(exponent.astype(jnp.float32), math.log(2)) + product(s, series))
