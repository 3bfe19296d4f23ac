"""Which cone each row of a cone program belongs to."""

import itertools
import math
from typing import Any, NamedTuple

import moreau
import numpy as np

from jaxopt_models.layers._cones import derivatives, projections

# In the order of Moreau's rows. Power cones have functions for each set of exponents.
_KINDS = {
    "zero": (derivatives.zero, projections.zero),
    "nonneg": (derivatives.nonnegative, projections.nonnegative),
    "soc": (derivatives.second_order, projections.second_order),
    "psd_triangle": (derivatives.semidefinite, projections.semidefinite),
    "exp": (derivatives.exponential, projections.exponential),
    "power": None,
    "gen_power": None,
}


# A semidefinite cone puts a dense block, with a row for each entry, in every linear system.
MAX_SEMIDEFINITE_SIDE = 80

# Moreau can fail to return from a longer one.
MAX_POWER_TERMS = 500


class Group(NamedTuple):
    """Cones of one kind and size."""

    rows: np.ndarray  # (cones, size)
    linearize: derivatives.Linearization
    project: projections.Projection


class _Cone(NamedTuple):
    kind: str
    size: int
    exponents: Any = None


def _power(exponents: np.ndarray) -> tuple[derivatives.Linearization, projections.Projection]:
    return derivatives.power(exponents), projections.power(exponents)


def _as_listed(dims: Any, direct_cones: Any) -> list[_Cone]:
    cones = [
        *[_Cone("zero", 1)] * dims.zero,
        *[_Cone("nonneg", 1)] * dims.nonneg,
        *[_Cone("soc", size) for size in dims.soc],
        *[_Cone("psd_triangle", side * (side + 1) // 2) for side in dims.psd],
        *[_Cone("exp", 3)] * dims.exp,
        *[_Cone("power", 3, [alpha, 1 - alpha]) for alpha in dims.p3d],
        *[_Cone("gen_power", len(alphas) + 1, list(alphas)) for alphas in dims.pnd],
    ]
    for cone in direct_cones:
        size, alpha = len(cone.indices), cone.extras.get("alpha", 0)
        if cone.kind == "nonneg":
            cones += [_Cone("nonneg", 1)] * size
        else:
            cones.append(_Cone(cone.kind, size, cone.extras.get("alphas", [alpha, 1 - alpha])))
    return [_Cone("nonneg", 1) if cone[:2] == ("soc", 1) else cone for cone in cones]


def _check_size(cones: list[_Cone]) -> None:
    sides = [math.isqrt(2 * cone.size) for cone in cones if cone.kind == "psd_triangle"]
    if (side := max(sides, default=0)) > MAX_SEMIDEFINITE_SIDE:
        raise ValueError(
            f"problem has a semidefinite matrix of side {side}, and the limit is "
            f"{MAX_SEMIDEFINITE_SIDE}, because memory grows with its fourth power. Split it into "
            "blocks, or use jnp.linalg.eigh or svd where the answer has a closed form."
        )
    terms = max((cone.size - 1 for cone in cones if cone.kind == "gen_power"), default=0)
    if terms > MAX_POWER_TERMS:
        raise ValueError(
            f"problem has a geometric mean or power cone of {terms:,} terms, and the limit is "
            f"{MAX_POWER_TERMS}. Write its logarithm, as in cp.sum(cp.log(x))."
        )


class ConeLayout:
    """CVXPY lists cones on rows, and then `direct_cones` on entries of x itself.

    Here all become rows, sorted by kind and size: with direct cones, each of Moreau's answers
    depends on the problem that it solved before. Row i is CVXPY's row `order[i]`.
    """

    def __init__(self, dims: Any, direct_cones: Any) -> None:
        listed = _as_listed(dims, direct_cones)
        _check_size(listed)
        sizes = np.array([cone.size for cone in listed], int)
        ranks = np.array([list(_KINDS).index(cone.kind) for cone in listed], int)
        self.order = np.lexsort((sizes.repeat(sizes), ranks.repeat(sizes)))
        cones = [listed[i] for i in np.lexsort((sizes, ranks))]
        of = {kind: [cone for cone in cones if cone.kind == kind] for kind in _KINDS}
        self.for_moreau = moreau.Cones(
            num_zero_cones=len(of["zero"]),
            num_nonneg_cones=len(of["nonneg"]),
            so_cone_dims=[cone.size for cone in of["soc"]],
            psd_dims=[math.isqrt(2 * cone.size) for cone in of["psd_triangle"]],
            num_exp_cones=len(of["exp"]),
            power_alphas=[cone.exponents[0] for cone in of["power"]],
            gen_power_cone_params=[(cone.exponents, 1) for cone in of["gen_power"]],
        )
        rank = ranks.repeat(sizes)[self.order]
        self.is_equality, self.is_inequality, self.is_linear = rank == 0, rank == 1, rank < 2
        self.is_curved = not self.is_linear.all()

        self.groups, start = [], 0
        for (kind, size), group in itertools.groupby(cones, lambda cone: cone[:2]):
            exponents = [cone.exponents for cone in group]
            rows = start + np.arange(len(exponents) * size).reshape(-1, size)
            self.groups.append(Group(rows, *(_KINDS[kind] or _power(np.array(exponents)))))
            start += rows.size
