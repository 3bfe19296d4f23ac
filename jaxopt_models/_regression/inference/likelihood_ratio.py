"""The likelihood-ratio test of nested fits."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxopt_models._arrays import nan_unless
from jaxopt_models._regression.result import Fit, unnamed
from jaxopt_models._results import Result
from jaxopt_models._status import Status, StatusArray, first_status, raise_if_invalid


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class LikelihoodRatio(Result):
    """A likelihood-ratio test. Unless `ok`, its p-value is NaN."""

    statistic: Array
    degrees_of_freedom: Array
    p_value: Array
    status: StatusArray


@jax.jit
def _likelihood_ratio(full: Fit, reduced: Fit) -> LikelihoodRatio:
    statistic = 2 * (full.log_likelihood - reduced.log_likelihood)
    sizes = [(f.details.ridge < jnp.inf).sum(-1) + int(f.model.intercept) for f in (full, reduced)]
    totals = full.details.total_weight, reduced.details.total_weight
    same_rows = jnp.abs(totals[0] - totals[1]) <= 4 * jnp.finfo(statistic.dtype).eps * totals[0]
    freedom = sizes[0] - sizes[1]
    rounding = float(jnp.finfo(statistic.dtype).eps) ** 0.7 * (1 + jnp.abs(full.log_likelihood))
    code = first_status(
        *((jnp.isnan(fit.log_likelihood), fit.status.code) for fit in (full, reduced)),
        (full.model.firth or reduced.model.firth, Status.PENALIZED),
        *((f.details.caveat != Status.SOLVED, f.details.caveat) for f in (full, reduced)),
        ((freedom <= 0) | (statistic < -rounding) | ~same_rows, Status.NOT_NESTED),
    )
    statistic = jnp.maximum(statistic, 0)
    p_value = special.gammaincc(freedom.astype(statistic.dtype) / 2, statistic / 2)
    return LikelihoodRatio(
        statistic=statistic,
        degrees_of_freedom=freedom,
        p_value=nan_unless(code == Status.SOLVED, p_value),
        status=StatusArray(code),
    )


def likelihood_ratio_test(full: Fit, reduced: Fit) -> LikelihoodRatio:
    """Test `reduced` against `full`, a model that contains it and was fitted to the same data.

    It is valid under separation too, where Wald's test of a diverging coefficient is not.
    """
    if not (isinstance(full, Fit) and isinstance(reduced, Fit)):
        raise ValueError("full and reduced must each be a Fit. An Inference holds its own as .fit.")
    if full.model.family != reduced.model.family:
        raise ValueError(
            "full and reduced must have the same link, and both or neither have trials."
        )
    shapes = full.intercept.shape, reduced.intercept.shape
    if not all(a == b or 1 in (a, b) for a, b in zip(*map(reversed, shapes), strict=False)):
        raise ValueError(f"full and reduced must be batches of matching shapes, not {shapes}.")
    test = _likelihood_ratio(unnamed(full), unnamed(reduced))
    raise_if_invalid(test.status.code)
    return test
