"""Standard errors and intervals for a fit."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxopt_models._arrays import as_scalar, matmul, nan_unless
from jaxopt_models._batching import map_in_pieces, vmaps_in_pieces
from jaxopt_models._derivatives import with_derivative_of
from jaxopt_models._limits import check_memory
from jaxopt_models._regression.inference.covariance import KINDS, wald
from jaxopt_models._regression.printing import Table, all_concrete, summarize
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.reading.groups import as_groups
from jaxopt_models._regression.result import Fit, check_batch_size, new_rows, observed_rows, unnamed
from jaxopt_models._regression.solver.implicit import member_bytes
from jaxopt_models._results import Indexable
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import StatusArray, is_concrete, raise_if_invalid

Out = TypeVar("Out")


def _as_level(level: Any) -> Any:
    level = as_scalar("level", level)
    if is_concrete(level) and not 0 < level < 1:
        raise ValueError(f"level must be a fraction between 0 and 1, such as 0.95, not {level}.")
    return level


def _tail(level: Any, dtype: Any) -> Any:
    """The chance beyond each end, taken before float32 can round a level to 1."""
    return ((1 - _as_level(level)) / 2).astype(dtype)


def _normal_quantile(tail: Array) -> Array:
    return nan_unless((tail > 0) & (tail <= 0.5), -special.ndtri(tail))


def _compiled(method: Callable[..., Out]) -> Callable[..., Out]:
    """A method of `Inference` as one program, which the columns' names do not affect."""
    program = jax.jit(method)

    @functools.wraps(method)
    def call(self: "Inference", *args: Any) -> Out:
        if self.fit.columns.names is not None:
            self = dataclasses.replace(self, fit=unnamed(self.fit))
        return program(self, *args)

    return call


def _deviations(whitened: Array, middle: Array) -> Array:
    variances = (whitened * matmul(middle, whitened)).sum(-2)
    return jnp.where(variances <= 0, 0, jnp.sqrt(jnp.where(variances <= 0, 1, variances)))


@jax.tree_util.register_static
class Kind(str):
    """Which covariance it is."""


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class Inference(Indexable):
    """Wald inference. Parameters are in the order of `names`: any intercept, then the coefficients.

    Where Wald's theory does not hold, `status` says why, and the errors and intervals are NaN.
    """

    fit: Fit
    kind: Kind
    standard_errors: Array
    root: Array  # covariance = rootᵀ middle root, with an intercept's column even if none is fitted
    middle: Array
    deviance: Array
    degrees_of_freedom: Array  # of the model: its free parameters, less what a ridge takes away
    observations: Array  # the sum of the weights
    status: StatusArray

    @property
    def names(self) -> tuple[str, ...]:
        return ("intercept",) * self.fit.model.intercept + self.fit.names

    @property
    @_compiled
    def parameters(self) -> Array:
        both = jnp.concatenate([self.fit.intercept[..., None], self.fit.coef], -1)
        return both[..., 1 - self.fit.model.intercept :]

    @property
    @_compiled
    def covariance(self) -> Array:
        finite = jnp.isfinite(self.parameters)[..., None, :]
        root = nan_unless(finite, self.root[..., 1 - self.fit.model.intercept :])
        return matmul(root.mT, matmul(self.middle, root))

    @property
    @_compiled
    def z_scores(self) -> Array:
        errors = self.standard_errors
        return self.parameters / jnp.where(errors > 0, errors, jnp.nan)

    @property
    @_compiled
    def p_values(self) -> Array:
        return 2 * special.ndtr(-jnp.abs(self.z_scores))

    @property
    @_compiled
    def aic(self) -> Array:
        return 2 * self.degrees_of_freedom - 2 * self.fit.log_likelihood

    @property
    @_compiled
    def bic(self) -> Array:
        return jnp.log(self.observations) * self.degrees_of_freedom - 2 * self.fit.log_likelihood

    def confidence_intervals(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The lower and the upper end for each parameter."""
        return self._intervals(_tail(level, self.root.dtype))

    @_compiled
    def _intervals(self, tail: Array) -> tuple[Array, Array]:
        half = _normal_quantile(tail) * self.standard_errors
        return self.parameters - half, self.parameters + half

    def predict_interval(
        self, X: Any, *, offset: Any = None, level: Any = 0.95
    ) -> tuple[Array, Array]:
        """The lower and the upper end of a confidence interval for the mean at each row of X."""
        X, offset = new_rows(self.fit, X, offset)
        check_batch_size(self.fit, X, 2 * self.root.shape[-1])
        return self._mean_intervals(X, offset, _tail(level, self.root.dtype))

    @_compiled
    def _mean_intervals(self, X: Array, offset: Array, tail: Array) -> tuple[Array, Array]:
        design = jnp.pad(X, ((0, 0), (1, 0)), constant_values=1).T
        eta = matmul(self.fit.details.parameters, design)
        eta = nan_unless(self.ok[..., None], eta + jnp.broadcast_to(offset, eta.shape))
        errors = _deviations(jnp.tensordot(self.root, design, 1, precision="highest"), self.middle)
        half = _normal_quantile(tail) * errors
        low, high = (self.fit.model.family.mean(end) for end in (eta - half, eta + half))
        return jnp.maximum(low, 0), jnp.maximum(high, 0)

    def summary(self, level: float = 0.95) -> Table:
        """A table for one fit, as text."""
        return summarize(self, float(_as_level(level)))

    def _shown(self) -> dict[str, Any]:
        return {"standard_errors": self.standard_errors}

    def __repr__(self) -> str:
        return self.summary() if all_concrete(self) and not self.ok.ndim else super().__repr__()


@functools.partial(jax.jit, static_argnames="kind")
@on_any_mesh
def _infer(fit: Fit, data: Data, clusters: Array | None, kind: str) -> dict[str, Any]:
    if fit.intercept.ndim:
        return map_in_pieces(lambda fit: _infer(fit, data, clusters, kind), fit, member_bytes(data))
    plain = functools.partial(wald, kind=kind)
    one = with_derivative_of(plain, vmaps_in_pieces(plain, member_bytes(data)))
    root, middle, deviance, freedom, code = one(fit, data, clusters)
    finite = jnp.isfinite(jnp.append(fit.intercept, fit.coef))
    return {
        "standard_errors": nan_unless(finite, _deviations(root, middle))[1 - fit.model.intercept :],
        "root": root,
        "middle": middle,
        "deviance": deviance,
        "degrees_of_freedom": freedom,
        "observations": data.row_weights().sum(),
        "status": StatusArray(code),
    }


def infer(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    covariance: str | None = None,
    clusters: Any = None,
) -> Inference:
    """Standard errors, intervals, deviance and AIC for a fit, or for a batch of fits to one X.

    A `Fit` does not hold its data, so pass the same X, y, weights, offset and trials again.

    Args:
        covariance: "observed" (the default) or "expected" for the inverse information, "robust"
            for the sandwich (HC0), or "clustered".
        clusters: (m,) labels of any kind. They imply "clustered".

    >>> from jaxopt_models import fit_poisson
    >>> X, y = [0, 0, 1, 1], [1, 3, 10, 15]
    >>> errors = infer(fit_poisson(X, y, link="log"), X, y).standard_errors
    >>> print(f"{errors[0]:.3f} {errors[1]:.3f}")
    0.500 0.539
    """
    kind = ("observed" if clusters is None else "clustered") if covariance is None else covariance
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"covariance must be one of {', '.join(KINDS)}, not {covariance!r}.")
    if (kind == "clustered") != (clusters is not None):
        raise ValueError("clusters must be given for covariance='clustered', and only for that.")
    data = observed_rows(fit, X, y, weights=weights, offset=offset, trials=trials)
    clusters = as_groups("clusters", clusters, data, y)
    if fit.intercept.ndim:
        fits, size = fit.intercept.size, fit.coef.shape[-1] + 1
        check_memory(
            2 * fits * size**2 * fit.coef.dtype.itemsize,
            f"The covariances of {fits:,} fits",
            "Take some of the fits at a time, as fit[:100].",
        )
    fields = _infer(unnamed(fit), data, clusters, kind)
    raise_if_invalid(fields["status"].code)
    return Inference(fit=fit, kind=Kind(kind), **fields)
