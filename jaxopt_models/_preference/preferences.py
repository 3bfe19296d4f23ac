"""The stated preferences, and their standard form."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_models._arrays import AnyArray, as_array, as_rows, cast, float_dtype
from jaxopt_models._status import Status, first_status, is_concrete

# The solvers hold several baskets × baskets arrays.
MAX_BASKETS = 5000


def _in_range(pairs: AnyArray, count: int) -> Any:
    return (pairs >= 0) & (pairs < count) & (pairs % 1 == 0)


def _as_pairs(name: str, value: Any, count: int, fault: Status) -> AnyArray:
    pairs = as_array(name, () if value is None else value)
    if pairs.size == 0 or pairs.shape == (2,):
        pairs = pairs.reshape(pairs.size // 2, 2)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype == bool:
        raise ValueError(
            f"{name} must hold basket indices in shape (pairs, 2), not {pairs.dtype} {pairs.shape}."
        )
    if not is_concrete(pairs):
        return jnp.where(_in_range(pairs, count), pairs.astype(np.int32), -1)
    if not _in_range(np.asarray(pairs), count).all():
        raise ValueError(fault.message)
    return pairs.astype(np.int32)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(init=False, eq=False)
class Preferences:
    """Baskets (m, n) and pairs of their row numbers; the pair (i, j) says that i is preferred to j.

    A strict pair means u(i) ≥ u(j) + 1 and a weak pair u(i) ≥ u(j). A pytree.

    >>> Preferences([[0.2, 0.9], [0.7, 0.3]], strict=[(0, 1)]).strict.shape
    (1, 2)
    """

    baskets: AnyArray
    strict: AnyArray
    weak: AnyArray

    def __init__(self, baskets: Any, strict: Any = None, weak: Any = None) -> None:
        baskets = as_rows("baskets", baskets)
        count = len(baskets)
        if baskets.size == 0:
            raise ValueError(f"baskets is empty: its shape is {baskets.shape}.")
        if count > MAX_BASKETS:
            raise ValueError(f"baskets has {count} rows; the limit is {MAX_BASKETS}.")
        if is_concrete(baskets) and not np.isfinite(baskets).all():
            raise ValueError(Status.INVALID_BASKETS.message)
        self.baskets = baskets
        self.strict = _as_pairs("strict", strict, count, Status.INVALID_STRICT)
        self.weak = _as_pairs("weak", weak, count, Status.INVALID_WEAK)

    def tree_flatten(self) -> tuple[tuple[AnyArray, ...], None]:
        return (self.baskets, self.strict, self.weak), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[AnyArray, ...]) -> Self:
        # JAX rebuilds pytrees from batches and placeholders, which must not be validated.
        preferences = object.__new__(cls)
        preferences.baskets, preferences.strict, preferences.weak = leaves
        return preferences


def baskets_of(prefs: Any) -> AnyArray:
    """The baskets of one consumer."""
    if not isinstance(prefs, Preferences):
        raise ValueError(f"prefs must be a Preferences, not {type(prefs).__name__}.")
    if prefs.baskets.ndim != 2:
        raise ValueError("prefs holds a batch of consumers. Map over it with jax.vmap.")
    return prefs.baskets


def in_common_dtype(prefs: Preferences, *others: Any) -> tuple[Any, ...]:
    """The preferences and further baskets, all in one float dtype."""
    arrays = baskets_of(prefs), *others
    baskets, *rest = cast(arrays, float_dtype(*arrays))
    return Preferences.tree_unflatten(None, (baskets, prefs.strict, prefs.weak)), *rest


def preferences_status(prefs: Preferences) -> Array:
    count = len(prefs.baskets)
    return first_status(
        (~jnp.isfinite(prefs.baskets).all(), Status.INVALID_BASKETS),
        (~_in_range(prefs.strict, count).all(), Status.INVALID_STRICT),
        (~_in_range(prefs.weak, count).all(), Status.INVALID_WEAK),
    )


class Pairs(NamedTuple):
    """(m, m) tables of the stated pairs."""

    stated: Array
    strict: Array


def pair_tables(prefs: Preferences, size: int) -> Pairs:
    empty = jnp.zeros((size, size), bool)
    strict = empty.at[prefs.strict[:, 0], prefs.strict[:, 1]].set(True)
    return Pairs(strict.at[prefs.weak[:, 0], prefs.weak[:, 1]].set(True), strict)


def units(baskets: Array) -> Array:
    """About the distance between neighbouring baskets, in each good.

    The envelope problems are best conditioned at that scale. It is a power of two, so that
    dividing by it is exact.
    """
    baskets = jax.lax.stop_gradient(baskets)
    gaps = jnp.abs(baskets - jnp.roll(baskets, 1, axis=0))
    # A geometric mean, which a few huge baskets do not sway.
    exponents = jnp.where(gaps > 0, jnp.frexp(gaps)[1], 0).sum(0, dtype=jnp.int32)
    count = (gaps > 0).sum(0, dtype=jnp.int32)
    exponent = jnp.where(count > 0, exponents // count - 1, jnp.frexp(baskets[0])[1])
    return jnp.ldexp(jnp.ones_like(baskets[0]), exponent)
