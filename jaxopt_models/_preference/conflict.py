"""`find_conflict`: a few stated pairs that cannot all hold.

The pairs are put in an order, and bisection finds the shortest inconsistent beginning of that list.
Its last pair is needed. That pair is kept, and the search repeats among those before it, until the
kept pairs conflict by themselves. So no pair in the answer can be spared.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.deduction.classes import indifference_classes
from jaxopt_models._preference.deduction.relations import distances, dominance
from jaxopt_models._preference.preferences import MAX_BASKETS, Preferences
from jaxopt_models._preference.scheduling import for_each_consumer
from jaxopt_models._preference.standard_form import (
    Pairs,
    all_pairs,
    in_common_dtype,
    points_of,
    preferences_status,
    strict_and_weak,
)
from jaxopt_models._results import Indexable
from jaxopt_models._status import Status, StatusArray, is_concrete, raise_if_invalid


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class Conflict(Indexable):
    """Masks over the strict and weak pairs of `prefs`. They are all False if the data agree."""

    strict: Array
    weak: Array
    prefs: Preferences
    status: StatusArray

    @property
    def found(self) -> Array:
        return self.strict.any(-1)

    def _shown(self) -> dict[str, Any]:
        masks = {"strict": self.strict, "weak": self.weak}
        return {"found": self.found} | masks if is_concrete(self.strict) else masks

    def __repr__(self) -> str:
        if not is_concrete(self.strict) or self.status.shape:
            return super().__repr__()
        if not self.found:
            return "The preferences are consistent." if self.ok else str(self.status)
        lines = ["No concave nondecreasing utility agrees with all of these:"]
        for kind, words in ("strict", "is better than"), ("weak", "is at least as good as"):
            pairs = np.asarray(getattr(self.prefs, kind))[np.asarray(getattr(self, kind))]
            lines += [f"  {self._name(i)} {words} {self._name(j)}" for i, j in pairs]
        return "\n".join(lines)

    def _name(self, row: int) -> str:
        amounts = [f"{amount:.4g}" for amount in np.asarray(self.prefs.baskets)[row]]
        if names := self.prefs.goods.names:
            amounts = [f"{name} {amount}" for name, amount in zip(names, amounts, strict=True)]
        return f"basket {row} ({', '.join(amounts)})"


def _places(points: Array, pairs: Pairs) -> Array:
    """Each pair's place in an order that tends to make the first conflict a small one.

    The shortest circle of pairs and dominance leads. The rest are shuffled, because in a growing
    random subset the small conflicts are the first to be complete.
    """
    far = jnp.int16(2 * MAX_BASKETS)
    lengths = jnp.where(pairs.table(points.shape[1]) > -jnp.inf, jnp.int16(1), far)
    apart = distances(jnp.where(dominance(points), jnp.int16(0), lengths))
    circles = jnp.where(pairs.stated & (pairs.margin > 0), apart[pairs.worse, pairs.better], far)
    first = circles.argmin()
    through = apart[pairs.worse[first], pairs.better] + 1 + apart[pairs.worse, pairs.better[first]]
    index = jnp.arange(len(circles))
    on_circle = (circles[first] < far) & (through == circles[first])
    shuffled = np.random.default_rng(0).permutation(len(circles))
    return (
        jnp.lexsort((shuffled, ~on_circle, index != first, ~pairs.stated))
        .argsort()
        .astype(jnp.int32)
    )


class _Search(NamedTuple):
    """The kept pairs agree with the first `low` pairs, and conflict with the first `high`."""

    kept: Array
    low: Array
    high: Array
    trial: Array
    code: Array


def _search(prefs: Preferences) -> tuple[Array, Array]:
    points, pairs = points_of(prefs), all_pairs(prefs)
    places, count = _places(points, pairs), points.shape[1]

    def step(search: _Search) -> _Search:
        chosen = pairs._replace(stated=pairs.stated & (search.kept | (places < search.trial)))
        margins = chosen.table(count)
        # Baskets without pairs cannot matter: a utility for the others extends to them.
        involved = (margins > -jnp.inf).any(0) | (margins > -jnp.inf).any(1)
        code = indifference_classes(points, margins, involved, search.code).code
        conflict = code == Status.INCONSISTENT
        low = jnp.where(conflict, search.low, search.trial)
        high = jnp.where(conflict, search.trial, search.high)
        found = high == low + 1
        return _Search(
            kept=search.kept | (found & (places == low) & pairs.stated),
            low=jnp.where(found, -1, low),
            high=jnp.where(found, jnp.where(low < stated, low, 0), high),
            # On a circle the very next pair is needed too, so that is tried first.
            trial=jnp.where(found, low - 1, (low + high) // 2),
            code=jnp.where(conflict, search.code, code),
        )

    stated = pairs.stated.sum(dtype=jnp.int32)
    nothing = jnp.zeros_like(pairs.stated)
    start = _Search(nothing, jnp.int32(-1), stated + 1, stated, preferences_status(prefs))
    end = lax.while_loop(
        lambda search: (search.high > 0) & (search.code == Status.SOLVED),
        step,
        varying_like(start, prefs),
    )
    return end.kept & (end.code == Status.SOLVED), end.code


@jax.jit
def _find_conflict(prefs: Preferences) -> Conflict:
    kept, code = for_each_consumer(_search, prefs, problems=len(prefs.baskets))
    strict, weak = strict_and_weak(prefs, kept)
    return Conflict(strict=strict, weak=weak, prefs=prefs, status=StatusArray(code))


def find_conflict(prefs: Preferences) -> Conflict:
    """Stated pairs that cannot all hold, although without any one of them the rest could.

    >>> prefs = Preferences([[0, 2], [1, 1], [2, 0], [3, 3]], strict=[(3, 0), (0, 1), (2, 1)])
    >>> print(find_conflict(prefs))
    No concave nondecreasing utility agrees with all of these:
      basket 0 (0, 2) is better than basket 1 (1, 1)
      basket 2 (2, 0) is better than basket 1 (1, 1)
    """
    conflict = _find_conflict(*in_common_dtype(prefs))
    raise_if_invalid(conflict.status.code)
    conflict.prefs.goods = prefs.goods
    return conflict
