"""Preferences as the solvers take them: one dtype, convenient units, and tables of pairs."""

import copy
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import as_rows, as_vector, cast, float_dtype
from jaxopt_models._preference.preferences import Preferences, baskets_of, filled
from jaxopt_models._preference.reading.goods import UNNAMED
from jaxopt_models._preference.reading.resolution import require_distinct
from jaxopt_models._status import Status, first_failure, first_status


def in_common_dtype(prefs: Preferences, *others: Any, queries: Any = None) -> tuple[Any, ...]:
    """The preferences and further baskets, with any `queries` last, all in one float dtype.

    The names of the goods are left out, since no compiled program should depend on them.
    """
    baskets, asked = [baskets_of(prefs), *others], [] if queries is None else [queries]
    prefs, dtype = copy.copy(prefs), float_dtype(*baskets, *asked)
    require_distinct(baskets, dtype, asked)
    prefs.baskets, *rest = cast(baskets + asked, dtype)
    prefs.goods = UNNAMED
    return prefs, *rest


def with_spare_pairs(prefs: Preferences) -> Preferences:
    """Pairs on the host, padded to round numbers, so that a few more or fewer compile nothing."""
    least, prefs = max(64, 2 * len(baskets_of(prefs))), copy.copy(prefs)
    arrays = {name: getattr(prefs, name) for name in ("strict", "weak", "strict_mask", "weak_mask")}
    if all(isinstance(array, np.ndarray) for array in arrays.values()):
        for name, array in arrays.items():
            size = 1 << (max(len(array), least) - 1).bit_length()
            spare = np.zeros((size - len(array), *array.shape[1:]), array.dtype)
            setattr(prefs, name, np.concatenate([array, spare]))
    return prefs


def as_question(
    prefs: Preferences, queries: Any, reference: Any, max_entries: int
) -> tuple[Any, ...]:
    """The three as arrays of one dtype. `max_entries` limits queries × baskets."""
    count, goods = baskets_of(prefs).shape
    queries = as_rows("queries", prefs.goods.select("queries", queries), goods)
    if len(queries) * count > max_entries:
        raise ValueError(
            f"queries has {len(queries):,} rows; with {count:,} baskets the limit is "
            f"{max_entries // count:,}. Ask about them in parts."
        )
    reference = as_vector("reference", prefs.goods.select("reference", reference), goods)
    prefs, reference, queries = in_common_dtype(with_spare_pairs(prefs), reference, queries=queries)
    return prefs, queries, reference


def refilled(prefs: Preferences) -> Preferences:
    """Masked rows as fresh copies, so that an optimiser can move the baskets of a `Preferences`.

    A solution may rest on a copy, whose derivative belongs to the original.
    """
    prefs = copy.copy(prefs)
    prefs.baskets = filled(prefs.baskets, prefs.basket_mask)
    return prefs


def preferences_status(prefs: Preferences) -> Array:
    # Finite float64 baskets can have overflowed float32 since they were checked.
    overflow = first_status((~jnp.isfinite(prefs.baskets).all(), Status.INVALID_BASKETS))
    return first_failure(jnp.asarray(prefs.code), overflow)


class Pairs(NamedTuple):
    """The strict pairs and then the weak ones: u(better) ≥ u(worse) + margin, where stated."""

    better: Array
    worse: Array
    margin: Array
    stated: Array

    def table(self, size: int) -> Array:
        """The largest margin stated between any two baskets, or −∞."""
        margins = jnp.where(self.stated, self.margin, -jnp.inf)
        empty = jnp.full((size, size), -jnp.inf, margins.dtype)
        return empty.at[self.better, self.worse].max(margins)


def all_pairs(prefs: Preferences) -> Pairs:
    """One unstated pair comes last, so that there is always one."""
    better, worse = jnp.concatenate([prefs.strict, prefs.weak, jnp.zeros((1, 2), jnp.int32)]).T
    margin = (jnp.arange(len(better)) < len(prefs.strict)).astype(prefs.baskets.dtype)
    stated = jnp.concatenate([prefs.strict_mask, prefs.weak_mask, jnp.zeros(1, bool)])
    return Pairs(better, worse, margin, stated)


def strict_and_weak(prefs: Preferences, per_pair: Array) -> tuple[Array, Array]:
    """Split what has one entry for each of `all_pairs`."""
    return per_pair[: len(prefs.strict)], per_pair[len(prefs.strict) : -1]


def units(baskets: Any) -> Array:
    """About the distance between neighbouring baskets, in each good.

    The envelope problems are best conditioned at that scale. It is a power of two, so that
    dividing by it is exact.
    """
    baskets = lax.stop_gradient(baskets)
    gaps = jnp.abs(baskets - jnp.roll(baskets, 1, axis=0))
    # A geometric mean, which a few huge baskets do not sway.
    exponents = jnp.where(gaps > 0, jnp.frexp(gaps)[1], 0).sum(0, dtype=jnp.int32)
    count = (gaps > 0).sum(0, dtype=jnp.int32)
    exponent = jnp.where(count > 0, exponents // count - 1, jnp.frexp(baskets[0])[1])
    return jnp.ldexp(jnp.ones_like(baskets[0]), exponent)


def in_units(baskets: Any, unit: Array) -> Array:
    """Baskets (m, n) as points (n, m)."""
    return baskets.T / unit[:, None]


def points_of(prefs: Preferences) -> Array:
    return in_units(prefs.baskets, units(prefs.baskets))


def with_target(points: Array, target: Array) -> Array:
    return jnp.concatenate([points, target[:, None]], axis=1)
