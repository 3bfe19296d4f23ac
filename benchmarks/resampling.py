"""Penalised fits, and what is built on fits: paths, cross-validation and the bootstrap."""

from functools import partial
from typing import Any

import jax
import numpy as np

import jaxopt_models as jm
from benchmarks.regression import (
    LOOPED_FITS,
    PLAIN,
    Data,
    glum_fit,
    our_parameters,
    statsmodels_fit,
)
from benchmarks.workload import Contender, Job, Workload, largest_difference

FOLDS, REPLICATES = 5, 1000


def correlate(X: np.ndarray, correlation: float) -> np.ndarray:
    """Independent normal columns, each made to correlate with the one before."""
    for j in range(1, X.shape[1]):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    return X


def sparse_model(rows: int, columns: int, correlation: float, _scale: float) -> Data:
    """One column in five has an effect."""
    rng = np.random.default_rng(0)
    X = correlate(rng.normal(size=(rows, columns)), correlation)
    coef = rng.normal(0, 0.3, columns) * (rng.random(columns) < 0.2)
    return Data("logit", X, (rng.logistic(X @ coef) > 0).astype(float))


def _penalties(data: Data, smallest: float) -> np.ndarray:
    return abs((data.y - data.y.mean()) @ data.X).max() * np.geomspace(1, smallest, 100)


def our_path(X: Any, y: Any, l1: Any) -> jax.Array:
    return jm.fit_path(X, y, link="logit", l1=l1).fits.coef


def glum_path(X: np.ndarray, y: np.ndarray, l1: np.ndarray) -> np.ndarray:
    import glum

    model = glum.GeneralizedLinearRegressor(
        family="binomial", l1_ratio=1, alpha=(l1 / len(y)).tolist(), alpha_search=True
    )
    return model.fit(X, y).coef_path_


def penalized(solve: Any, smallest: float, data: Data) -> Job:
    return Job(partial(solve, data.X, data.y, _penalties(data, smallest)), 1)


def one_lasso(fit: Any, data: Data) -> Job:
    return Job(partial(fit, *data, l1=_penalties(data, 0.3)[-1]), 1)


def one_elastic_net(fit: Any, data: Data) -> Job:
    l1 = _penalties(data, 0.02)[-1]
    return Job(partial(fit, *data, l1=l1, l2=9 * l1), 1)


def sklearn_ridge(solver: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(solver=solver, tol=1e-8, max_iter=5000).fit(X, y).coef_[0]


def our_ridge(X: np.ndarray, y: np.ndarray) -> jax.Array:
    return jm.fit_logistic(X, y, l2=1.0).coef


def one_ridge(fit: Any, data: Data) -> Job:
    return Job(partial(fit, data.X, data.y), 1)


def our_scores(data: Data) -> Job:
    options = {"link": "logit", "l1": _penalties(data, 1e-3), "folds": FOLDS}
    groups, key = np.arange(len(data.y)) % FOLDS, jax.random.key(0)
    return Job(lambda: jm.cross_validate(data.X, data.y, key, groups=groups, **options).score, 1)


def glum_cross_validation(X: np.ndarray, y: np.ndarray, l1: np.ndarray) -> np.ndarray:
    import glum
    from sklearn.model_selection import PredefinedSplit

    model = glum.GeneralizedLinearRegressorCV(
        family="binomial",
        l1_ratio=1,
        alphas=l1 / len(y),
        cv=PredefinedSplit(np.arange(len(y)) % FOLDS),
    )
    return -model.fit(X, y).deviance_path_.mean((0, 1)) / 2


def our_bootstrap(data: Data) -> Job:
    def run() -> np.ndarray:
        fits = jm.bootstrap(data.X, data.y, jax.random.key(0), link="logit", replicates=REPLICATES)
        return np.asarray(fits.coef).std(0)

    return Job(run, REPLICATES)


def statsmodels_bootstrap(data: Data) -> Job:
    def run() -> np.ndarray:
        draws = np.random.default_rng(0).integers(len(data.y), size=(LOOPED_FITS, len(data.y)))
        fits = [statsmodels_fit("logit", data.X[rows], data.y[rows]) for rows in draws]
        return np.std(fits, 0)[:-1]

    return Job(run, LOOPED_FITS)


def _workload(name: str, unit: str, model: tuple, ours: Any, peer: str, theirs: Any) -> Workload:
    contenders = [PLAIN._replace(prepare=ours), Contender(peer.partition(".")[0], peer, theirs)]
    description = "logit link, {:,} × {}, correlation {}, float64, one plain call".format(*model)
    make_data = partial(sparse_model, *model)
    return Workload(name, description, unit, make_data, contenders, largest_difference, True)


def _path(name: str, model: tuple, smallest: float) -> Workload:
    ours, theirs = (partial(penalized, solve, smallest) for solve in (our_path, glum_path))
    return _workload(name, "path", model, ours, "glum", theirs)


def _ridge(name: str, model: tuple) -> Workload:
    ours, theirs = (partial(one_ridge, fit) for fit in (our_ridge, partial(sklearn_ridge, "lbfgs")))
    return _workload(name, "fit", model, ours, "sklearn.linear_model", theirs)


WORKLOADS = [
    _ridge("ridge", (10_000, 1000, 0)),
    _ridge("ridge-correlated", (10_000, 1000, 0.9)),
    _path("lasso-path", (10_000, 200, 0), 1e-3),
    _path("lasso-path-sparse", (10_000, 200, 0.8), 0.05),
    _path("lasso-path-wide", (300, 2000, 0.5), 0.02),
    _workload(
        "lasso-wide",
        "fit",
        (500, 4000, 0.5),
        partial(one_lasso, our_parameters),
        "glum",
        partial(one_lasso, glum_fit),
    ),
    _workload(
        "elastic-net-wide",
        "fit",
        (200, 5000, 0.5),
        partial(one_elastic_net, our_parameters),
        "glum",
        partial(one_elastic_net, glum_fit),
    ),
    _workload(
        "cross-validation",
        "search",
        (2000, 50, 0.5),
        our_scores,
        "glum",
        partial(penalized, glum_cross_validation, 1e-3),
    ),
    _workload(
        "bootstrap", "fit", (1000, 10, 0.5), our_bootstrap, "statsmodels.api", statsmodels_bootstrap
    ),
]
