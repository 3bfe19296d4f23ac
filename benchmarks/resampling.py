"""What is built on fits: lasso paths, cross-validation, the bootstrap and standard errors."""

from functools import partial
from typing import Any

import jax
import numpy as np

import jaxopt_models as jm
from benchmarks.regression import (
    LOOPED_FITS,
    PLAIN,
    SMALL,
    Data,
    fit_workload,
    looped,
    statsmodels_fit,
)
from benchmarks.workload import Contender, Job, Workload, largest_difference

FOLDS, REPLICATES = 5, 1000


def sparse_model(rows: int, columns: int, correlation: float, _scale: float) -> Data:
    """Normal columns, each correlated with the one before. One in five has an effect."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    for j in range(1, columns):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    coef = rng.normal(0, 0.3, columns) * (rng.random(columns) < 0.2)
    return Data("logit", X, (rng.logistic(X @ coef) > 0).astype(float))


def _penalties(data: Data, smallest: float) -> np.ndarray:
    return abs((data.y - data.y.mean()) @ data.X).max() * np.geomspace(1, smallest, 100)


def our_path(smallest: float, data: Data) -> Job:
    l1 = _penalties(data, smallest)
    return Job(lambda: jm.fit_path(data.X, data.y, link="logit", l1=l1).fits.coef, 1)


def glum_path(smallest: float, data: Data) -> Job:
    import glum

    alpha = _penalties(data, smallest) / len(data.y)
    model = glum.GeneralizedLinearRegressor(
        family="binomial", l1_ratio=1, alpha=list(alpha), alpha_search=True
    )
    return Job(lambda: model.fit(data.X, data.y).coef_path_, 1)


def our_scores(data: Data) -> Job:
    options = {"link": "logit", "l1": _penalties(data, 1e-3), "folds": FOLDS}
    groups, key = np.arange(len(data.y)) % FOLDS, jax.random.key(0)
    return Job(lambda: jm.cross_validate(data.X, data.y, key, groups=groups, **options).score, 1)


def glum_scores(data: Data) -> Job:
    import glum
    from sklearn.model_selection import PredefinedSplit

    model = glum.GeneralizedLinearRegressorCV(
        family="binomial",
        l1_ratio=1,
        alphas=_penalties(data, 1e-3) / len(data.y),
        cv=PredefinedSplit(np.arange(len(data.y)) % FOLDS),
    )
    return Job(lambda: -model.fit(data.X, data.y).deviance_path_.mean((0, 1)) / 2, 1)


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


def our_errors(_link: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(jm.infer(jm.fit_logistic(X, y), X, y).standard_errors)


def statsmodels_errors(_link: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    import statsmodels.api as sm

    return sm.Logit(y, np.column_stack([np.ones(len(y)), X])).fit(disp=False).bse


def _workload(name: str, unit: str, model: tuple, ours: Any, peer: str, theirs: Any) -> Workload:
    contenders = [PLAIN._replace(prepare=ours), Contender(peer.partition(".")[0], peer, theirs)]
    description = "logit link, {:,} × {}, correlation {}, float64, one plain call".format(*model)
    make_data = partial(sparse_model, *model)
    return Workload(name, description, unit, make_data, contenders, largest_difference, True)


def _path(name: str, correlation: float, smallest: float) -> Workload:
    ours, theirs = partial(our_path, smallest), partial(glum_path, smallest)
    return _workload(name, "path", (10_000, 200, correlation), ours, "glum", theirs)


ERRORS = [
    PLAIN._replace(prepare=partial(looped, our_errors)),
    Contender("statsmodels", "statsmodels.api", partial(looped, statsmodels_errors)),
]
WORKLOADS = [
    _path("lasso-path", 0, 1e-3),
    _path("lasso-path-sparse", 0.8, 0.05),
    _workload("cross-validation", "search", (2000, 50, 0.5), our_scores, "glum", glum_scores),
    _workload(
        "bootstrap", "fit", (1000, 10, 0.5), our_bootstrap, "statsmodels.api", statsmodels_bootstrap
    ),
    fit_workload("standard-errors", "logit", "plain calls, fit included", ERRORS, SMALL),
]
