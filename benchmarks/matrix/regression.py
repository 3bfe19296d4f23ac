"""Fits and what is built on them. A size is rows × columns."""

from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import special, stats

import jaxopt_models as jm
from benchmarks.matrix.feature import Feature, Peer, Size, at_any_size
from benchmarks.regression import bfgs_parameters, glum_fit, our_fit, sklearn_fit, statsmodels_fit
from benchmarks.resampling import (
    FOLDS,
    correlate,
    glum_cross_validation,
    glum_path,
    our_path,
    our_ridge,
    sklearn_ridge,
)

SIZES, MEMBERS = ((100, 5), (5_000, 20), (50_000, 20)), (1024, 64, 8)
PENALTIES, REPLICATES, LOOPED_REPLICATES = 20, 100, 10


def correlated(rng: np.random.Generator, size: Size, slow: bool) -> tuple:
    """Columns in unlike units. The slow problem is nearly separated."""
    X = correlate(rng.normal(size=size), 0.9)
    eta = X @ rng.normal(size=size[1])
    y = rng.logistic(eta / eta.std() * (8 if slow else 1)) > 0
    return X * rng.lognormal(size=size[1]) + rng.normal(size=size[1]), y.astype(float)


def sparse_counts(rng: np.random.Generator, size: Size, slow: bool) -> tuple:
    """Indicators and skewed columns. Seven counts in ten are 0; the slow problem's vary widely."""
    X = np.where(np.arange(size[1]) % 2, rng.random(size) < 0.3, rng.exponential(size=size))
    eta = X @ rng.normal(size=size[1])
    eta = np.minimum((eta - eta.mean()) / eta.std() * (2 if slow else 0.5), 8)
    return X, rng.poisson(np.exp(eta - 1.1)).astype(float)


def sorted_counts(rng: np.random.Generator, size: Size, slow: bool) -> tuple:
    """Rows in order of their counts. The slow problem has means of 0."""
    X = rng.gamma(2, size=size)
    mean = X @ rng.random(size[1])
    y = rng.poisson(np.maximum(mean - np.median(mean), 0) if slow else mean + 1)
    order = np.argsort(y, kind="stable")
    return X[order], y[order].astype(float)


def with_penalties(rng: np.random.Generator, size: Size, slow: bool) -> tuple:
    X, y = correlated(rng, size, slow)
    return X, y, abs((y - y.mean()) @ X).max() * np.geomspace(1, 1e-3, PENALTIES)


def with_coefficients(rng: np.random.Generator, size: Size, slow: bool) -> tuple:
    return rng.normal(0, 0.1, size[1]), *sparse_counts(rng, size, slow)


def _coef(parameters: Any, link: str, **options: Any) -> Any:
    return at_any_size(lambda X, y: parameters(link, X, y, **options)[:-1])


def _fit(name: str, inputs: str, link: str, draw: Any) -> Feature:
    peers = (
        Peer("statsmodels", "statsmodels.api", _coef(statsmodels_fit, link)),
        Peer("glum", "glum", _coef(glum_fit, link), float32=True),
        Peer("scikit-learn", "sklearn.linear_model", _coef(sklearn_fit, link), float32=True),
        Peer("Optimistix", "optimistix", _coef(bfgs_parameters, link), in_jax=True),
    )
    ours = at_any_size(lambda X, y: our_fit(link, X, y).coef)
    return Feature(
        name, inputs, SIZES, MEMBERS, draw, ours, peers[: 2 if link == "identity" else 4]
    )


def _wide_l1(y: Any) -> float:
    return len(y) ** 0.5


def glum_wide_lasso(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return glum_fit("logit", X, y, l1=_wide_l1(y))[:-1]


def _sklearn_ridge(solver: str) -> Peer:
    coef = partial(sklearn_ridge, solver)
    return Peer(f"scikit-learn {solver}", "sklearn.linear_model", at_any_size(coef), float32=True)


def firthmodels_coef(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    import firthmodels

    return firthmodels.FirthLogisticRegression(backend="numba").fit(X, y).coef_


def our_errors(X: Any, y: Any) -> jax.Array:
    return jm.infer(jm.fit_logistic(X, y), X, y).standard_errors


def statsmodels_errors(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    import statsmodels.api as sm

    return sm.Logit(y, np.column_stack([np.ones(len(y)), X])).fit(disp=False).bse


def our_statistic(X: Any, y: Any) -> jax.Array:
    return jm.likelihood_ratio_test(jm.fit_logistic(X, y), jm.fit_logistic(X[:, 1:], y)).statistic


def statsmodels_statistic(X: np.ndarray, y: np.ndarray) -> float:
    import statsmodels.api as sm

    design = np.column_stack([X, np.ones(len(y))])
    full, reduced = (sm.Logit(y, design[:, first:]).fit(disp=False).llf for first in (0, 1))
    return 2 * (full - reduced)


def our_scores(size: Size) -> Any:
    key, groups = jax.random.key(0), np.arange(size[0]) % FOLDS
    return lambda X, y, l1: jm.cross_validate(X, y, key, link="logit", l1=l1, groups=groups).score


def our_bootstrap(_: Size) -> Any:
    key = jax.random.key(0)
    return lambda X, y: jm.bootstrap(X, y, key, link="logit", replicates=REPLICATES).coef


def _bootstrap_peer(name: str, module: str, fit: Any) -> Peer:
    def replicates(X: np.ndarray, y: np.ndarray) -> list:
        draws = np.random.default_rng(0).integers(len(y), size=(LOOPED_REPLICATES, len(y)))
        return [fit("logit", X[rows], y[rows]) for rows in draws]

    return Peer(name, module, at_any_size(replicates), share=LOOPED_REPLICATES / REPLICATES)


def our_predictions(size: Size) -> Any:
    return jm.fit_logistic(*correlated(np.random.default_rng(1), size, False)).predict


def numpy_predictions(size: Size) -> Any:
    beta = statsmodels_fit("logit", *correlated(np.random.default_rng(1), size, False))
    return lambda X: special.expit(X @ beta[:-1].astype(X.dtype) + float(beta[-1]))


def our_draws(_: Size) -> Any:
    key = jax.random.key(0)
    return lambda coef, X, y: jm.simulate_poisson(key, coef, 0.0, X, link="log")


def numpy_draws(_: Size) -> Any:
    rng = np.random.default_rng(0)
    return lambda coef, X, y: rng.poisson(np.exp(X @ coef))


def our_likelihood(coef: Any, X: Any, y: Any) -> jax.Array:
    return jm.poisson_log_likelihood(coef, 0.0, X, y, link="log")


def scipy_likelihood(coef: np.ndarray, X: np.ndarray, y: np.ndarray) -> float:
    return stats.poisson.logpmf(y, np.exp(X @ coef)).sum()


_feature = partial(Feature, sizes=SIZES, members=MEMBERS, draw=correlated)
_resampled = partial(_feature, members=(64, 4, 2))
_wide = partial(_resampled, inputs="correlated", sizes=((30, 300), (100, 1_000), (300, 3_000)))
FEATURES = [
    _fit("logistic", "correlated", "logit", correlated),
    _fit("poisson-log", "sparse counts", "log", sparse_counts),
    _fit("poisson-identity", "sorted", "identity", sorted_counts),
    _feature(
        "lasso",
        "correlated",
        ours=at_any_size(lambda X, y: jm.fit_logistic(X, y, l1=5.0).coef),
        peers=(Peer("glum", "glum", _coef(glum_fit, "logit", l1=5.0), float32=True),),
    ),
    _wide(
        "wide-lasso",
        ours=at_any_size(lambda X, y: jm.fit_logistic(X, y, l1=_wide_l1(y)).coef),
        peers=(Peer("glum", "glum", at_any_size(glum_wide_lasso), float32=True),),
    ),
    _wide(
        "wide-ridge",
        ours=at_any_size(our_ridge),
        peers=tuple(map(_sklearn_ridge, ("lbfgs", "newton-cg"))),
    ),
    _feature(
        "firth",
        "correlated",
        ours=at_any_size(lambda X, y: jm.fit_logistic(X, y, firth=True).coef),
        peers=(Peer("firthmodels", "firthmodels", at_any_size(firthmodels_coef)),),
    ),
    _feature(
        "infer",
        "correlated, fit included",
        ours=at_any_size(our_errors),
        peers=(Peer("statsmodels", "statsmodels.api", at_any_size(statsmodels_errors)),),
    ),
    _feature(
        "likelihood-ratio",
        "correlated, fits included",
        ours=at_any_size(our_statistic),
        peers=(Peer("statsmodels", "statsmodels.api", at_any_size(statsmodels_statistic)),),
    ),
    _resampled(
        "path",
        f"correlated, {PENALTIES} penalties",
        draw=with_penalties,
        ours=at_any_size(our_path),
        peers=(Peer("glum", "glum", at_any_size(glum_path), float32=True),),
    ),
    _resampled(
        "cross-validation",
        f"the same, {FOLDS} folds",
        draw=with_penalties,
        ours=our_scores,
        peers=(Peer("glum", "glum", at_any_size(glum_cross_validation), float32=True),),
    ),
    _resampled(
        "bootstrap",
        f"correlated, {REPLICATES} replicates",
        ours=our_bootstrap,
        peers=(
            _bootstrap_peer("statsmodels", "statsmodels.api", statsmodels_fit),
            _bootstrap_peer("glum", "glum", glum_fit),
        ),
        comparable=False,
    ),
    _feature(
        "log-likelihood",
        "sparse counts",
        draw=with_coefficients,
        ours=at_any_size(our_likelihood),
        peers=(Peer("SciPy", "scipy", at_any_size(scipy_likelihood), float32=True),),
    ),
    _feature(
        "predict",
        "correlated",
        draw=lambda *arguments: correlated(*arguments)[:1],
        ours=our_predictions,
        peers=(Peer("NumPy", "statsmodels.api", numpy_predictions, float32=True),),
    ),
    _feature(
        "simulate",
        "counts",
        draw=with_coefficients,
        ours=our_draws,
        peers=(Peer("NumPy", "numpy", numpy_draws, float32=True),),
        differentiable=False,
        comparable=False,
    ),
]
