"""`compare_all`: every necessary preference within a set of baskets."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import as_rows
from jaxopt_models._preference.convergence import if_proven
from jaxopt_models._preference.deduction.knowledge import deduce
from jaxopt_models._preference.preferences import MAX_BASKETS, Preferences, baskets_of
from jaxopt_models._preference.scheduling import for_each_consumer, solve_each
from jaxopt_models._preference.standard_form import in_common_dtype, with_spare_pairs
from jaxopt_models._preference.verdicts import Comparison, Verdict, as_verdicts
from jaxopt_models._results import in_columns
from jaxopt_models._status import (
    Status,
    StatusArray,
    is_concrete,
    raise_if_invalid,
)

_SIGNS = {
    Verdict.NO_ANSWER: ".",
    Verdict.UNDETERMINED: "?",
    Verdict.PREFERRED: "≥",
    Verdict.REJECTED: "≤",
    Verdict.INDIFFERENT: "=",
    Verdict.PREFERRED + len(Verdict): ">",  # if strict
    Verdict.REJECTED + len(Verdict): "<",
}


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class PartialOrder(Comparison):
    """Entry [i, j] compares candidate i with candidate j as the reference.

    Agreeing utilities are closed under minimum, once they are level at a candidate. So if it can
    match or beat each rival under some utility, it can match or beat them all under one.
    """

    def _shown(self) -> dict[str, Any]:
        if not is_concrete(self.verdict):
            return super()._shown()
        codes = jnp.where(self.strict, self.verdict + len(Verdict), self.verdict)
        return {
            "row to column": in_columns(codes, _SIGNS.__getitem__),
            "": "(? is undetermined, and . no answer)",
            "could_be_best": self.could_be_best,
        }

    def _answered(self) -> Array:
        return jnp.diagonal(self.verdict, axis1=-2, axis2=-1) != Verdict.NO_ANSWER

    @property
    def could_be_best(self) -> Array:
        """Whether some agreeing utility puts no other candidate higher."""
        return self._answered() & ~((self.verdict == Verdict.REJECTED) & self.strict).any(-1)

    @property
    def could_be_strictly_best(self) -> Array:
        """Whether some agreeing utility puts it above all that are not surely indifferent to it."""
        return self._answered() & ~(self.verdict == Verdict.REJECTED).any(-1)


def _order_one(prefs: Preferences, candidates: Array | None) -> PartialOrder:
    if candidates is None:
        knowledge, present = deduce(prefs), jnp.asarray(prefs.basket_mask)
    else:
        fault = ~jnp.isfinite(candidates).all(), Status.INVALID_CANDIDATES
        knowledge, present = deduce(prefs, candidates, fault), jnp.ones(len(candidates), bool)
    first = knowledge.points.shape[1] - len(present)
    wanted = jnp.pad(present, (first, 0))

    def standing(own: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        as_good, better, failed = knowledge.standing(own[0], wanted & own[1])
        return as_good[first:], better[first:], failed

    batch = knowledge.points.T[first:], present
    at_most, worse, failed = solve_each(standing, batch, knowledge.points)
    code = if_proven(knowledge.code, ~failed)
    answered = (code == Status.SOLVED) & present[:, None] & present[None]
    return PartialOrder(
        verdict=as_verdicts(at_most.T, at_most, answered),
        strict=answered & (worse | worse.T),
        status=StatusArray(code),
    )


@jax.jit
def _compare_all(prefs: Preferences, candidates: Array | None = None) -> PartialOrder:
    targets = len(prefs.baskets) + (0 if candidates is None else len(candidates))
    return for_each_consumer(_order_one, prefs, candidates, problems=targets)


def compare_all(prefs: Preferences, candidates: Any = None) -> PartialOrder:
    """The verdict on every pair of `candidates` (k, n), by default the baskets of `prefs`.

    >>> prefs = Preferences([[0.2, 0.8], [0.8, 0.2]], strict=[(0, 1)])
    >>> compare_all(prefs, [[0.5, 0.5], [0.7, 0.1], [0.0, 1.0]]).could_be_best.tolist()
    [True, False, True]
    """
    count, goods = baskets_of(prefs).shape
    candidates = prefs.goods.select("candidates", candidates)
    others = [] if candidates is None else [as_rows("candidates", candidates, goods)]
    if others and count + len(others[0]) > MAX_BASKETS:
        raise ValueError(
            f"candidates has {len(others[0])} rows; with the {count} baskets the limit is "
            f"{MAX_BASKETS}. Use compare for more, one reference at a time."
        )
    order = _compare_all(*in_common_dtype(with_spare_pairs(prefs), *others))
    raise_if_invalid(order.status.code)
    return order
