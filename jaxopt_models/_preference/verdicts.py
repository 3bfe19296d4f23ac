"""`compare`: which baskets are surely better or surely worse than a reference."""

import enum
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._batching import map_in_pieces
from jaxopt_models._preference.mixtures import dominates_mixture
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.questions import as_arguments, pose
from jaxopt_models._status import (
    Result,
    Status,
    StatusArray,
    first_failure,
    first_status,
    raise_if_invalid,
)


class Verdict(enum.IntEnum):
    """What every utility that agrees with the data says of a query."""

    NO_ANSWER = -1  # see the status
    UNDETERMINED = 0  # some such utilities put it above the reference, and some below
    PREFERRED = 1  # at least as good as the reference
    REJECTED = 2  # at most as good
    INDIFFERENT = 3  # both


@chex.dataclass(frozen=True, mappable_dataclass=False)
class Comparison(Result):
    verdict: Array
    status: StatusArray


@jax.jit
def _compare(prefs: Preferences, queries: Array, reference: Array) -> Comparison:
    question = pose(prefs, queries, reference)
    points = question.points
    member_bytes = 4 * points.nbytes
    better, failed = map_in_pieces(question.at_least_as_good_as, question.targets, member_bytes)
    above = map_in_pieces(
        lambda x: dominates_mixture(points, x, better[0], jnp.ones_like(better[0])),
        question.targets[1:],
        member_bytes,
    )
    gave_up = failed.any() | ~above.finished.all()
    code = first_failure(question.code, first_status((gave_up, Status.NOT_CONVERGED)))
    verdict = jnp.where(above.bounded, Verdict.PREFERRED, 0) | jnp.where(
        better[1:, -1], Verdict.REJECTED, 0
    )
    verdict = jnp.where(code == Status.SOLVED, verdict, Verdict.NO_ANSWER).astype(jnp.int32)
    return Comparison(verdict=verdict, status=StatusArray(code))


def compare(prefs: Preferences, queries: Any, reference: Any) -> Comparison:
    """A `Verdict` on each row of `queries` (q, n) against `reference` (n,).

    >>> prefs = Preferences([[0.2, 0.8], [0.8, 0.2]], strict=[(0, 1)])
    >>> c = compare(prefs, [[0.5, 0.5], [1.0, 0.0], [0.0, 0.5]], reference=[0.8, 0.2])
    >>> [Verdict(v).name for v in c.verdict.tolist()]
    ['PREFERRED', 'REJECTED', 'UNDETERMINED']
    """
    comparison = _compare(*as_arguments(prefs, queries, reference))
    raise_if_invalid(comparison.status.code)
    return comparison
