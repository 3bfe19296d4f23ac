"""How the slack s and the multiplier z of each cone move together near a solution.

Each cone gives directions aₖ and compliances cₖ, such that  dz = Σ aₖ yₖ  and  aₖ · ds = −cₖ yₖ.
That is the interior-point method's own linearisation. A compliance near 0 is a constraint that
holds, a huge one is a constraint that is slack, and those between are the cone's curvature. It
needs no threshold between active and inactive, so it does not depend on the problem's units.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_EPS, _TINY = np.finfo(float).eps, 1e-60


class Terms(NamedTuple):
    """Some of a cone's directions. `places` says which entry of ds each number multiplies.

    The place after the last is the cone's own unknown, which takes whatever value costs least.
    With it a diagonal matrix less one of rank 1 stays sparse.
    """

    directions: np.ndarray  # (..., terms, width)
    compliance: np.ndarray  # (..., terms)
    places: np.ndarray  # (terms, width)


# s and z are (..., size).
Linearization = Callable[[np.ndarray, np.ndarray], list[Terms]]


def _dense(directions: np.ndarray, compliance: np.ndarray) -> Terms:
    terms, size = directions.shape[-2:]
    return Terms(directions, compliance, np.broadcast_to(np.arange(size), (terms, size)))


def _diagonal(compliance: np.ndarray, first: int = 0) -> Terms:
    """The directions are the entries of ds, from `first` on."""
    places = first + np.arange(compliance.shape[-1])
    return Terms(np.ones((*compliance.shape, 1)), compliance, places[:, None])


def _except_along(terms: Terms, free: np.ndarray, size: int) -> Terms:
    """Diagonal terms that let ds move along `free` at no cost."""
    places = np.c_[terms.places, np.full(len(terms.places), size)]
    return Terms(np.concatenate([terms.directions, free[..., None]], -1), terms.compliance, places)


def _positive(value: np.ndarray, size: np.ndarray | float = 0) -> np.ndarray:
    """A quantity that is positive, unless it was lost in the rounding of `size`."""
    return np.maximum(value, _EPS * size + _TINY)


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", a, b)[..., None]


def _gap(s: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The mean of s z, which is next to nothing if it is only rounding."""
    gap = dot(s, z)
    return np.where(gap > 16 * _EPS * dot(np.abs(s), np.abs(z)), gap, 0) / s.shape[-1] + _TINY


def _triangle(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A symmetric matrix is held as its lower triangle, with √2 off the diagonal."""
    i, j = np.tril_indices(side)
    return i, j, np.where(i == j, 1, np.sqrt(2))


def as_matrix(triangle: np.ndarray) -> np.ndarray:
    side = math.isqrt(2 * triangle.shape[-1])
    (i, j, scale), matrix = _triangle(side), np.zeros((*triangle.shape[:-1], side, side))
    # An eigensolver would refuse all the members for one that has overflowed.
    matrix[..., i, j] = matrix[..., j, i] = np.nan_to_num(triangle, posinf=0, neginf=0) / scale
    return matrix


def as_triangle(matrix: np.ndarray) -> np.ndarray:
    i, j, scale = _triangle(matrix.shape[-1])
    return matrix[..., i, j] * scale


def zero(s: np.ndarray, z: np.ndarray) -> list[Terms]:
    return [_diagonal(np.zeros_like(s))]


def nonnegative(s: np.ndarray, z: np.ndarray) -> list[Terms]:
    return [_diagonal(_positive(s) / _positive(z))]


def second_order(s: np.ndarray, z: np.ndarray) -> list[Terms]:
    """s₀ ≥ |s₁|. There are two rays, (1, ±u), and the directions across u."""
    s0, z0, size = _positive(s[..., :1]), _positive(z[..., :1]), s.shape[-1]
    u = s[..., 1:] / s0
    u[..., :1] += _TINY
    u /= np.sqrt(dot(u, u))
    rays = np.stack([np.concatenate([np.ones_like(s0), sign * u], -1) for sign in (1, -1)], -2)
    slack, force = (_positive(dot(rays, a[..., None, :])[..., 0], a[..., :1]) for a in (s, z))
    across = _except_along(_diagonal(np.broadcast_to(s0 / z0, u.shape), 1), u, size)
    return [_dense(rays, 2 * slack / force), across]


def semidefinite(s: np.ndarray, z: np.ndarray) -> list[Terms]:
    """S ⪰ 0. S and Z share their eigenvectors."""
    pair = as_matrix(np.stack([s, z]))
    i, j, scale = _triangle(pair.shape[-1])
    traces = _positive(np.trace(pair, axis1=-2, axis2=-1))[..., None]
    basis = np.linalg.eigh(np.subtract(*pair / traces[..., None])).eigenvectors
    slack, force = _positive((basis * (pair @ basis)).sum(-2), traces)
    first, second = basis.mT[..., i, :], basis.mT[..., j, :]
    products = first[..., i] * second[..., j] + first[..., j] * second[..., i]
    compliance = (slack[..., i] + slack[..., j]) / (force[..., i] + force[..., j])
    return [_dense(products * np.outer(scale, scale) / 2, compliance)]


def exponential(s: np.ndarray, z: np.ndarray) -> list[Terms]:
    """g = s₁ log(s₂ / s₁) − s₀ ≥ 0, whose multiplier is −z₀, and s₁, s₂ ≥ 0."""
    s0, s1, s2 = s[..., 0], _positive(s[..., 1]), _positive(s[..., 2])
    force, log_ratio, one = _positive(-z[..., 0]), np.log(s2 / s1), np.ones_like(s0)
    gradient = np.stack([-one, log_ratio - 1, s1 / s2], -1)
    bend = np.stack([0 * one, one, -s1 / s2], -1)
    compliance = _positive(s1 * log_ratio - s0) / force, s1 / force
    return [
        _dense(np.stack([gradient, bend], -2), np.stack(compliance, -1)),
        _diagonal(_positive(s[..., 1:]) ** 2 / _gap(s, z), 1),
    ]


def power(exponents: np.ndarray) -> Linearization:
    """φ = Π sᵢ^αᵢ ≥ ±w and sᵢ ≥ 0, where w is the last entry and α is (cones, size − 1)."""

    def linearize(s: np.ndarray, z: np.ndarray) -> list[Terms]:
        base, w, size = _positive(s[..., :-1]), s[..., -1:], s.shape[-1]
        phi = (base**exponents).prod(-1, keepdims=True)
        force = ((_positive(z[..., :-1]) / exponents) ** exponents).prod(-1, keepdims=True)
        signs, slope = np.array([1, -1]), phi * exponents / base
        sides = np.stack([np.concatenate([slope, 0 * w + sign], -1) for sign in signs], -2)
        room, push = _positive(phi + signs * w, phi), _positive(force + signs * z[..., -1:], force)
        # −∇²φ / φ is the variance of dsᵢ / sᵢ under the weights α.
        bends = _diagonal(base**2 / (force * phi * exponents))
        return [
            _dense(sides, 2 * room / push),
            _except_along(bends, base / base.max(-1, keepdims=True), size),
            _diagonal(base**2 / _gap(s, z)),
        ]

    return linearize
