"""The three likelihoods, row by row, as functions of the linear predictor η.

`slope_and_curvature` keeps NumPy arrays in NumPy, for the convex layers.
"""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_models._status import Status

# From this count on, Stirling's series is exact to float64.
_LARGE_COUNT = 16

# Below this count, so is log y! = −γ y + ζ(2) y² / 2 − ζ(3) y³ / 3 + ζ(4) y⁴ / 4.
_SMALL_COUNT = 1e-3
_LOG_FACTORIAL_SERIES = math.pi**4 / 360, -1.2020569031595942 / 3, math.pi**2 / 12, -np.euler_gamma


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y < jnp.inf)


def _log_factorial(y: Array) -> Array:
    # Near y = 0 the error of lgamma outweighs its value, and adds up over sparse counts.
    small = jnp.minimum(y, _SMALL_COUNT)
    near_zero = small * jnp.polyval(jnp.array(_LOG_FACTORIAL_SERIES, y.dtype), small)
    return jnp.where(y < _SMALL_COUNT, near_zero, jax.lax.lgamma(y + 1))


def _poisson_log_density(mean: Array, log_mean: Array, y: Array) -> Array:
    """y log μ − μ − log y!, with the three huge terms of a large count cancelled on paper."""
    direct = y * log_mean - mean - _log_factorial(y)
    large = y >= _LARGE_COUNT
    count = jnp.where(large, y, _LARGE_COUNT)
    log_count, inverse = jnp.log(count), 1 / count
    # A difference of logarithms loses the digits that a close fit needs.
    close = large & (jnp.abs(mean - count) < count / 2)
    near = jnp.log1p(jnp.where(close, (mean - count) * inverse, 0))
    log_ratio = jnp.where(close, near, jnp.where(large, log_mean - log_count, 0))
    series = 1 / 12 - inverse**2 * (1 / 360 - inverse**2 * (1 / 1260 - inverse**2 / 1680))
    stirling = (log_count + jnp.log(2 * jnp.pi)) / 2 + inverse * series
    return jnp.where(large, count * (log_ratio - jnp.expm1(log_ratio)) - stirling, direct)


def _x_log_x(x: Array) -> Array:
    return x * jnp.log(jnp.where(x > 0, x, 1))


def _poisson_saturated(y: Array) -> Array:
    """The log-density of y at its own mean."""
    return _poisson_log_density(y, jnp.log(jnp.where(y > 0, y, 1)), y)


def binomial_saturated(trials: Array, successes: Array) -> Array:
    """The binomial log-density at the chance successes / trials."""
    parts = _poisson_saturated(jnp.stack([successes, trials - successes, trials]))
    return parts[0] + parts[1] - parts[2]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Logistic:
    """P(y = 1) = σ(η)."""

    invalid_y: ClassVar = Status.INVALID_LABELS

    def is_valid(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def mean(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta)

    def link(self, mean: Array) -> Array:
        return jnp.log(mean) - jnp.log1p(-mean)

    def log_density(self, eta: Array, y: Array) -> Array:
        # softplus(±η) = max(±η, 0) + log(1 + exp(−|η|)); one test of the sign serves all three
        # terms, which keeps every derivative right at η = 0.
        positive = eta > 0
        size = jnp.where(positive, eta, -eta)
        return -jnp.where(positive, 1 - y, y) * size - jnp.log1p(jnp.exp(-size))

    def slope_and_curvature(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The first two derivatives of −log_density, accurate in both tails."""
        xp, positive = eta.__array_namespace__(), eta > 0
        odds = xp.exp(xp.where(positive, -eta, eta))
        tail = odds / (1 + odds)
        return xp.where(positive, (1 - y) - tail, tail - y), tail * (1 - tail)

    def saturated(self, y: Array) -> Array:
        """The largest log-density that y can have."""
        return _x_log_x(y) + _x_log_x(1 - y)

    def escape(self, y: Array) -> Array:
        """The direction (±1, or 0 for none) in which a row's likelihood rises for ever."""
        return (y == 1).astype(y.dtype) - (y == 0).astype(y.dtype)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Binomial(Logistic):
    """The same, less the saturated log-density, whose rounding many trials would magnify."""

    def log_density(self, eta: Array, y: Array) -> Array:
        chance = self.mean(eta)
        close = jnp.abs(chance - y) < jnp.minimum(y, 1 - y) / 2
        share, gap = jnp.where(close, y, 0.5), jnp.where(close, chance - y, 0)
        near = share * jnp.log1p(gap / share) + (1 - share) * jnp.log1p(-gap / (1 - share))
        return jnp.where(close, near, super().log_density(eta, y) - super().saturated(y))

    def saturated(self, y: Array) -> Array:
        return jnp.zeros_like(y)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class PoissonLog:
    """y ~ Poisson(exp η)."""

    invalid_y: ClassVar = Status.INVALID_COUNTS
    is_valid = staticmethod(_is_count)
    saturated = staticmethod(_poisson_saturated)

    def mean(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def link(self, mean: Array) -> Array:
        return jnp.log(mean)

    def log_density(self, eta: Array, y: Array) -> Array:
        return _poisson_log_density(jnp.exp(eta), eta, y)

    def slope_and_curvature(self, eta: Array, y: Array) -> tuple[Array, Array]:
        mean = eta.__array_namespace__().exp(eta)
        return mean - y, mean

    def escape(self, y: Array) -> Array:
        return -(y == 0).astype(y.dtype)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class PoissonIdentity:
    """y ~ Poisson(η), with η ≥ 0."""

    invalid_y: ClassVar = Status.INVALID_COUNTS
    is_valid = staticmethod(_is_count)
    saturated = staticmethod(_poisson_saturated)

    def mean(self, eta: Array) -> Array:
        return eta

    def link(self, mean: Array) -> Array:
        return mean

    def slope_and_curvature(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """NaN unless the mean is positive."""
        inverse = eta.__array_namespace__().where(eta > 0, 1 / eta, np.nan)
        return 1 - y * inverse, y * inverse * inverse

    def log_density(self, eta: Array, y: Array) -> Array:
        # The stand-in for log 0 is only ever multiplied by y = 0.
        log_mean = jnp.log(jnp.where(eta > 0, eta, jnp.finfo(eta.dtype).tiny))
        impossible = (eta < 0) | ((eta == 0) & (y > 0))
        return jnp.where(impossible, -jnp.inf, _poisson_log_density(eta, log_mean, y))


CanonicalFamily = Logistic | PoissonLog
Family = CanonicalFamily | PoissonIdentity


def family_of(link: str, allowed: tuple[str, ...] = ("logit", "identity", "log")) -> Family:
    if link not in allowed:
        raise ValueError(f"link must be {' or '.join(map(repr, allowed))}, not {link!r}.")
    families: dict[str, Family] = {
        "logit": Logistic(),
        "identity": PoissonIdentity(),
        "log": PoissonLog(),
    }
    return families[link]


def poisson_family(link: str) -> Family:
    return family_of(link, ("identity", "log"))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Model:
    """All that a compiled fit depends on, apart from shapes."""

    family: Family
    intercept: bool
    firth: bool
