"""Convex layers, beside cvxpylayers' own at the same tolerance. A size is rows × columns."""

from typing import Any

import numpy as np

from benchmarks.layers import cvxpylayers_layer, ordered, pose_least_squares, pose_regression
from benchmarks.matrix.feature import Feature, Peer, Size
from benchmarks.matrix.regression import correlated


def targets(rng: np.random.Generator, size: Size, slow: bool) -> tuple:
    A, _ = correlated(rng, size, slow)
    return A, A @ rng.dirichlet(np.ones(size[1])) + rng.normal(size=size[0])


def our_simplex(size: Size) -> Any:
    from jaxopt_models.layers import ConvexLayer

    problem, parameters, variable = pose_least_squares(*size)
    layer = ConvexLayer(problem, parameters, [variable])
    return lambda *arrays: layer(*arrays).values[0]


def our_ordered(_: Size) -> Any:
    from jaxopt_models.layers import LogisticLayer

    layer = LogisticLayer(constraints=ordered)
    return lambda X, y: layer(X, y).coef


def _peer(pose: Any) -> tuple[Peer]:
    def build(size: Size) -> Any:
        return cvxpylayers_layer(*pose(*size), 1e-12)

    return (Peer("cvxpylayers", "cvxpy", build, in_jax=True, batches_itself=True),)


FEATURES = [
    Feature(
        "convex-layer",
        "correlated least squares on a simplex",
        ((10, 5), (100, 20), (1000, 20)),
        (256, 32, 4),
        targets,
        our_simplex,
        _peer(pose_least_squares),
        module="cvxpy",
    ),
    Feature(
        "logistic-layer",
        "correlated, ordered coefficients",
        ((50, 3), (300, 10), (3000, 10)),
        (64, 16, 4),
        correlated,
        our_ordered,
        _peer(lambda *size: pose_regression("logit", ordered, *size)),
        module="cvxpy",
    ),
]
