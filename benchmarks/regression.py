"""Poisson and logistic fits. An answer holds one row for each fit: coefficients, then intercept."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_models as jm
from benchmarks.workload import Contender, Job, Workload, batch_size, largest_difference

# A Python loop costs the same for every fit, so it is timed on this many.
LOOPED_FITS = 64


class Data(NamedTuple):
    link: str
    X: np.ndarray
    y: np.ndarray


def simulate(link: str, fits: int, rows: int, columns: int, dtype: type, scale: float) -> Data:
    """The textbook model: u, a and b uniform on [0, 1], centred for the logit and log links."""
    rng = np.random.default_rng(0)
    fits = batch_size(fits, scale) if fits > 1 else 1
    X = rng.random((fits, rows, columns), dtype)
    coef, intercept = rng.random((fits, columns, 1), dtype), rng.random((fits, 1), dtype)
    if link == "identity":
        return Data(link, X, rng.poisson((X @ coef)[..., 0] + intercept).astype(dtype))
    eta = (X @ (coef - 0.5))[..., 0] + intercept - 0.5
    y = rng.poisson(np.exp(eta)) if link == "log" else rng.logistic(eta) > 0
    return Data(link, X, y.astype(dtype))


def sorted_by_y(data: Data) -> Data:
    order = np.argsort(data.y[0], kind="stable")
    return Data(data.link, data.X[:, order], data.y[:, order])


def by_column(data: Data) -> Data:
    """As a data frame holds it."""
    return data._replace(X=np.asfortranarray(data.X[0])[None])


def our_fit(link: str, X: Any, y: Any, **options: Any) -> jm.Fit:
    fit = jm.fit_logistic if link == "logit" else partial(jm.fit_poisson, link=link)
    return fit(X, y, **options)


def our_parameters(link: str, X: Any, y: Any, **options: Any) -> jax.Array:
    fit = our_fit(link, X, y, **options)
    return jnp.append(fit.coef, fit.intercept)


def bfgs_parameters(link: str, X: Any, y: Any) -> jax.Array:
    import optimistix

    def loss(beta: jax.Array, data: Any) -> jax.Array:
        eta = jnp.matmul(data[0], beta[:-1], precision="highest") + beta[-1]
        return ((jax.nn.softplus(eta) if link == "logit" else jnp.exp(eta)) - data[1] * eta).mean()

    # In float32 a tighter tolerance takes it longer and brings it no nearer.
    tolerance = 1e-8 if X.dtype == np.float64 else 1e-3
    solver = optimistix.BFGS(rtol=tolerance, atol=tolerance)
    start = jnp.zeros(X.shape[1] + 1, X.dtype)
    return optimistix.minimise(loss, solver, start, (X, y), max_steps=1000, throw=False).value


def vmapped(parameters: Callable[..., jax.Array], data: Data) -> Job:
    solve = jax.jit(jax.vmap(partial(parameters, data.link)))
    return Job(partial(solve, *jax.device_put((data.X, data.y))), len(data.X))


def differentiated(parameters: Callable[..., jax.Array], data: Data) -> Job:
    return vmapped(jax.grad(lambda *args: (parameters(*args) ** 2).sum(), argnums=1), data)


def gradient_cost(with_gradient: bool, data: Data) -> Job:
    def loss(X: jax.Array, y: jax.Array) -> jax.Array:
        return (our_parameters(data.link, X, y) ** 2).sum()

    solve = jax.jit(jax.vmap(jax.value_and_grad(loss) if with_gradient else loss))
    X, y = jax.device_put((data.X, data.y))
    return Job(lambda: jax.tree.leaves(jax.block_until_ready(solve(X, y)))[0], len(X))


def plain_call(link: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    fit = our_fit(link, X, y)
    return np.append(np.asarray(fit.coef), np.asarray(fit.intercept))


def statsmodels_fit(link: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    import statsmodels.api as sm

    design = np.column_stack([X, np.ones(len(X))])
    if link == "identity":
        return sm.GLM(y, design, sm.families.Poisson(sm.families.links.Identity())).fit().params
    return (sm.Logit if link == "logit" else sm.Poisson)(y, design).fit(disp=False).params


def sklearn_fit(link: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from sklearn import linear_model

    options = {"solver": "newton-cholesky", "tol": 1e-8}
    if link == "logit":
        model = linear_model.LogisticRegression(C=np.inf, **options)
    elif link == "log":
        model = linear_model.PoissonRegressor(alpha=0, **options)
    else:
        model = linear_model.TweedieRegressor(power=1, link=link, alpha=0, **options)
    model.fit(X, y)
    return np.append(model.coef_, model.intercept_)


def glum_fit(link: str, X: np.ndarray, y: np.ndarray, l1: float = 0, l2: float = 0) -> np.ndarray:
    import glum

    family, ratio = "binomial" if link == "logit" else "poisson", l1 / (l1 + l2) if l2 else 1
    model = glum.GeneralizedLinearRegressor(
        family=family, link=link, alpha=(l1 + l2) / len(y), l1_ratio=ratio, gradient_tol=1e-6
    )
    try:
        model.fit(X, y)
    except ValueError:  # as it does when an identity-link mean turns negative
        return np.full(X.shape[1] + 1, np.nan)
    return np.append(model.coef_, model.intercept_)


def looped(fit: Callable[..., np.ndarray], data: Data) -> Job:
    members = list(zip(data.X[:LOOPED_FITS], data.y, strict=False))

    def run() -> list[np.ndarray]:
        with warnings.catch_warnings(action="ignore"):
            return [fit(data.link, X, y) for X, y in members]

    return Job(run, len(members))


OURS = Contender("jaxopt_models", "jaxopt_models", partial(vmapped, our_parameters))
PLAIN = OURS._replace(prepare=partial(looped, plain_call))
BFGS = Contender("Optimistix BFGS", "optimistix", partial(vmapped, bfgs_parameters))
LOOPS = [
    Contender("statsmodels", "statsmodels.api", partial(looped, statsmodels_fit)),
    Contender("glum", "glum", partial(looped, glum_fit)),
    Contender("scikit-learn", "sklearn.linear_model", partial(looped, sklearn_fit)),
]
GRADIENTS = [
    OURS._replace(prepare=partial(differentiated, our_parameters)),
    BFGS._replace(prepare=partial(differentiated, bfgs_parameters)),
]
GRADIENT_COST = [
    OURS._replace(prepare=partial(gradient_cost, True)),
    Contender("the fit alone", "jaxopt_models", partial(gradient_cost, False)),
]
LASSO = [
    OURS._replace(prepare=partial(vmapped, partial(our_parameters, l1=1.0))),
    Contender("glum", "glum", partial(looped, partial(glum_fit, l1=1.0))),
]


def fit_workload(
    name: str,
    link: str,
    how: str,
    contenders: list[Contender],
    shape: tuple[int, int, int] = (4096, 100, 10),
    dtype: type = np.float64,
    arrange: Callable[[Data], Data] = lambda data: data,
) -> Workload:
    description = f"{link} link, {shape[1]:,} × {shape[2]}, {dtype.__name__}, {how}"

    def make_data(scale: float) -> Data:
        return arrange(simulate(link, *shape, dtype, scale))

    return Workload(
        name, description, "fit", make_data, contenders, largest_difference, dtype is np.float64
    )


BATCH, ONE, TALL = "jit(vmap) of 4,096", "one plain call", (1, 1_000_000, 50)
SMALL, SCALABLE = (64, 100, 10), [PLAIN, *LOOPS[1:]]
WORKLOADS = [
    fit_workload("logistic", "logit", BATCH, [OURS, BFGS, *LOOPS]),
    fit_workload("logistic-float32", "logit", BATCH, [OURS, BFGS], dtype=np.float32),
    fit_workload("logistic-grad", "logit", "jit(vmap(grad)) of 4,096, in X", GRADIENTS),
    fit_workload("logistic-grad-cost", "logit", f"{BATCH}, value and gradient", GRADIENT_COST),
    fit_workload("logistic-lasso", "logit", f"{BATCH}, l1 = 1", LASSO),
    fit_workload("poisson-identity", "identity", BATCH, [OURS, *LOOPS[:2]]),
    fit_workload("poisson-log", "log", BATCH, [OURS, BFGS, *LOOPS]),
    fit_workload("logistic-plain", "logit", "plain calls", [PLAIN, *LOOPS], SMALL),
    fit_workload("poisson-log-plain", "log", "plain calls", [PLAIN, *LOOPS], SMALL),
    fit_workload("poisson-identity-plain", "identity", "plain calls", [PLAIN, *LOOPS[:2]], SMALL),
    fit_workload("logistic-medium", "logit", ONE, [PLAIN, *LOOPS], (1, 10_000, 30)),
    fit_workload("logistic-large", "logit", ONE, SCALABLE, TALL),
    fit_workload(
        "logistic-sorted", "logit", f"{ONE}, sorted by y", SCALABLE, TALL, arrange=sorted_by_y
    ),
    fit_workload("logistic-frame", "logit", f"{ONE}, by column", SCALABLE, TALL, arrange=by_column),
    fit_workload("poisson-log-large", "log", ONE, SCALABLE, TALL),
    fit_workload("poisson-identity-large", "identity", ONE, SCALABLE, TALL),
]
