"""Convex layers, beside cvxpylayers' own at the same tolerance. A size is rows × columns."""

from functools import partial
from typing import Any

import numpy as np

import jaxopt_models as jm
from benchmarks.layers import cvxpylayers_layer, ordered, pose_least_squares, pose_regression
from benchmarks.matrix.feature import Feature, Peer, Size, at_any_size
from benchmarks.matrix.preference import lp_utility, partial_order
from benchmarks.matrix.regression import correlated, sorted_counts


def targets(rng: np.random.Generator, size: Size, slow: bool) -> tuple:
    A, _ = correlated(rng, size, slow)
    return A, A @ rng.dirichlet(np.ones(size[1])) + rng.normal(size=size[0])


def our_simplex(size: Size) -> Any:
    from jaxopt_models.layers import ConvexLayer

    problem, parameters, variable = pose_least_squares(*size)
    layer = ConvexLayer(problem, parameters, [variable])
    return lambda *arrays: layer(*arrays).values[0]


def our_ordered(link: str, _: Size) -> Any:
    from jaxopt_models.layers import LogisticLayer, PoissonLayer

    build = LogisticLayer if link == "logit" else partial(PoissonLayer, link=link)
    layer = build(constraints=ordered)
    return lambda X, y: layer(X, y).coef


def our_utility(_: Size) -> Any:
    from jaxopt_models.layers import UtilityLayer

    layer = UtilityLayer()
    return lambda baskets, strict: layer(jm.Preferences(baskets, strict)).values


def _peer(pose: Any) -> tuple[Peer]:
    def build(size: Size) -> Any:
        return cvxpylayers_layer(*pose(*size), 1e-12)

    return (Peer("cvxpylayers", "cvxpy", build, in_jax=True, batches_itself=True),)


def _ordered_fit(name: str, inputs: str, link: str, draw: Any) -> Feature:
    return Feature(
        name,
        f"{inputs}, ordered coefficients",
        ((50, 3), (300, 10), (3000, 10)),
        (64, 16, 4),
        draw,
        partial(our_ordered, link),
        _peer(partial(pose_regression, link, ordered)),
        module="cvxpy",
    )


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
    _ordered_fit("logistic-layer", "correlated", "logit", correlated),
    _ordered_fit("poisson-layer", "sorted", "identity", sorted_counts),
    Feature(
        "utility-layer",
        "a partial order",
        ((5, 2), (15, 3), (50, 3)),
        (64, 8, 2),
        partial_order,
        our_utility,
        (Peer("Clarabel", "clarabel", at_any_size(lp_utility)),),
        comparable=False,
        module="cvxpy",
    ),
]
