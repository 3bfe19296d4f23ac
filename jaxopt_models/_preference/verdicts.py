"""`compare`: which baskets are surely better or surely worse than a reference."""

import enum
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.convergence import if_proven
from jaxopt_models._preference.deduction.knowledge import Standing, pose
from jaxopt_models._preference.envelope.mixtures import dominates_mixture
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.scheduling import for_each_consumer, solve_each
from jaxopt_models._preference.standard_form import as_question
from jaxopt_models._results import Indexable
from jaxopt_models._status import (
    Status,
    StatusArray,
    is_concrete,
    raise_if_invalid,
)

# Queries × baskets. Each takes about 2 bytes.
_MAX_ENTRIES = 2**30


class Verdict(enum.IntEnum):
    """What every utility that agrees with the data says of a query."""

    NO_ANSWER = -1  # see the status
    UNDETERMINED = 0  # some such utilities put it above the reference, and some below
    PREFERRED = 1  # at least as good as the reference
    REJECTED = 2  # at most as good
    INDIFFERENT = 3  # both


def as_verdicts(at_least: Array, at_most: Array, answered: Array) -> Array:
    verdict = jnp.where(at_least, Verdict.PREFERRED, 0) | jnp.where(at_most, Verdict.REJECTED, 0)
    return jnp.where(answered, verdict, Verdict.NO_ANSWER).astype(jnp.int32)


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class Comparison(Indexable):
    verdict: Array
    strict: Array  # the query is surely better, or surely worse: a tie is ruled out
    status: StatusArray

    def _shown(self) -> dict[str, Any]:
        names: Any = self.verdict
        if is_concrete(names):
            names = np.array2string(self.names, formatter={"all": str})
        return {"verdict": names, "strict": self.strict}

    @property
    def names(self) -> np.ndarray:
        """The verdicts as text, such as "PREFERRED", for a table. They cannot be traced."""
        names = np.array([verdict.name for verdict in Verdict])
        return names[np.asarray(self.verdict) - min(Verdict)]


def _compare_one(prefs: Preferences, queries: Array, reference: Array) -> Comparison:
    knowledge, targets = pose(prefs, queries, reference)
    points, count = knowledge.points, knowledge.points.shape[1]

    def standing(own: tuple[Array, Array]) -> Standing:
        target, is_reference = own
        return knowledge.standing(target, is_reference | (jnp.arange(count) == count - 1))

    batch = targets, jnp.arange(len(targets)) == 0
    as_good, better, failed = solve_each(standing, batch, points)

    def above_reference(x: Array) -> tuple[Array, Array]:
        """Whether x can move to what is as good as the reference, and then to what is better."""

        def can_reach(possible: Array, level: Array) -> tuple[Array, tuple[Array, Array]]:
            move = dominates_mixture(points, x, as_good[0], level, skip=~(possible & level.any()))
            return move.bounded, (move.bounded, move.finished)

        levels = jnp.stack([as_good[0], better[0]])
        return lax.scan(can_reach, varying_like(jnp.array(True), x, levels), levels)[1]

    above, finished = solve_each(above_reference, targets[1:], points)
    code = if_proven(knowledge.code, ~failed.any() & finished.all())
    ok = code == Status.SOLVED
    return Comparison(
        verdict=as_verdicts(above[:, 0], as_good[1:, -1], ok),
        strict=ok & (above[:, 1] | better[1:, -1]),
        status=StatusArray(code),
    )


@jax.jit
def _compare(prefs: Preferences, queries: Array, reference: Array) -> Comparison:
    return for_each_consumer(_compare_one, prefs, queries, reference, problems=len(queries) + 1)


def compare(prefs: Preferences, queries: Any, reference: Any) -> Comparison:
    """A `Verdict` on each row of `queries` (q, n) against `reference` (n,).

    >>> prefs = Preferences([[0.2, 0.8], [0.8, 0.2]], strict=[(0, 1)])
    >>> compare(prefs, [[0.5, 0.5], [1.0, 0.2], [0.0, 0.5]], reference=[0.8, 0.2])
    Solved: the optimality conditions hold.
    verdict  [PREFERRED PREFERRED UNDETERMINED]
    strict   [ True False False]
    """
    comparison = _compare(*as_question(prefs, queries, reference, _MAX_ENTRIES))
    raise_if_invalid(comparison.status.code)
    return comparison
