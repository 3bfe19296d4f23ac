"""Convex layers, as the value and gradient of a loss. An answer is its last argument's.

The peer is cvxpylayers' own JAX layer on its interior-point method, since the gradients of its
default method for small problems can be wrong.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.regression import our_fit, simulate
from benchmarks.workload import Contender, Job, Workload, batch_size, largest_difference


class Case(NamedTuple):
    pose: Callable[[], tuple]  # the problem, its parameters and its variable
    arrays: tuple[np.ndarray, ...]
    link: str = ""
    constraints: Any = None


def ordered(coef: Any, _: Any) -> list:
    return [coef[1:] >= coef[:-1]]


def pose_regression(link: str, constraints: Any, rows: int, columns: int) -> tuple:
    import cvxpy as cp

    coef, intercept, eta = cp.Variable(columns), cp.Variable(), cp.Variable(rows)
    X, y = cp.Parameter((rows, columns)), cp.Parameter(rows, nonneg=True)
    loss = cp.sum(cp.logistic(eta)) - y @ eta if link == "logit" else cp.sum(eta) - y @ cp.log(eta)
    added = constraints(coef, intercept) if constraints else []
    return cp.Problem(cp.Minimize(loss), [eta == X @ coef + intercept, *added]), [X, y], coef


def regression(link: str, constraints: Any, rows: int, fits: int, scale: float) -> Case:
    _, X, y = simulate(link, fits, rows, 10, np.float64, scale)
    return Case(partial(pose_regression, link, constraints, rows, 10), (X, y), link, constraints)


def pose_least_squares(rows: int, columns: int) -> tuple:
    import cvxpy as cp

    x, A, b = cp.Variable(columns), cp.Parameter((rows, columns)), cp.Parameter(rows)
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b)), [x >= 0, sum(x) == 1]), [A, b], x


def least_squares(members: int, scale: float) -> Case:
    rng, members = np.random.default_rng(0), batch_size(members, scale)
    arrays = rng.normal(size=(members, 30, 20)), rng.normal(size=(members, 30))
    return Case(partial(pose_least_squares, 30, 20), arrays)


def capped_softmax(members: int, scale: float) -> Case:
    def pose() -> tuple:
        import cvxpy as cp

        x, logits = cp.Variable(20), cp.Parameter(20)
        objective = cp.Maximize(logits @ x + cp.sum(cp.entr(x)))
        return cp.Problem(objective, [x <= 0.2, cp.sum(x) == 1]), [logits], x

    return Case(pose, (np.random.default_rng(0).normal(size=(batch_size(members, scale), 20)),))


def job(solve: Callable[..., jax.Array], case: Case) -> Job:
    both = jax.jit(jax.value_and_grad(lambda arrays: (solve(*arrays) ** 2).sum()))
    arrays = jax.device_put(case.arrays)
    return Job(lambda: jax.block_until_ready(both(arrays))[1][-1], len(arrays[0]))


def native(case: Case) -> Job:
    return job(jax.vmap(lambda X, y: our_fit(case.link, X, y).coef), case)


def ready_layer(case: Case) -> Job:
    from jaxopt_models.layers import LogisticLayer, PoissonLayer

    kind = LogisticLayer if case.link == "logit" else partial(PoissonLayer, link=case.link)
    layer = kind(constraints=case.constraints)
    return job(jax.vmap(lambda X, y: layer(X, y).coef), case)


def convex_layer(case: Case) -> Job:
    from jaxopt_models.layers import ConvexLayer

    problem, parameters, variable = case.pose()
    layer = ConvexLayer(problem, parameters, [variable])
    return job(lambda *arrays: layer(*arrays).values[0], case)


def cvxpylayers_layer(problem: Any, parameters: list, variable: Any, tolerance: float) -> Callable:
    from cvxpylayers.jax import CvxpyLayer

    tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
    settings = {"solver": "ipm", "ipm_settings": tolerances}
    layer = CvxpyLayer(problem, parameters, [variable], solver_args=settings)
    return lambda *arrays: layer(*arrays)[0]


def raw_layer(tolerance: float, case: Case) -> Job:
    return job(cvxpylayers_layer(*case.pose(), tolerance), case)


NATIVE = Contender("jaxopt_models", "jaxopt_models", native)
READY = Contender("ready layer", "cvxpy", ready_layer)
CONVEX = Contender("ConvexLayer", "cvxpy", convex_layer)
RAW = [Contender(f"cvxpylayers {t:.0e}", "cvxpy", partial(raw_layer, t)) for t in (1e-12, 1e-8)]


def workload(name: str, text: str, case: Callable[[float], Case], *first: Contender) -> Workload:
    return Workload(name, text, "problem", case, [*first, *RAW], largest_difference, float64=True)


WORKLOADS = [
    workload(
        "layer-logistic",
        "256 logistic fits of 100 × 10",
        partial(regression, "logit", None, 100, 256),
        *(NATIVE, READY, CONVEX),
    ),
    workload(
        "layer-identity",
        "256 identity-link Poisson fits of 100 × 10",
        partial(regression, "identity", None, 100, 256),
        *(NATIVE, READY, CONVEX),
    ),
    workload(
        "layer-ordered",
        "8 logistic fits of 2,000 × 10 with ordered coefficients",
        partial(regression, "logit", ordered, 2000, 8),
        READY,
    ),
    workload("layer-qp", "256 least squares on a simplex", partial(least_squares, 256), CONVEX),
    workload("layer-qp-single", "one of those", partial(least_squares, 1), CONVEX),
    workload("layer-softmax", "256 softmaxes with a cap", partial(capped_softmax, 256), CONVEX),
]
