"""How the slack s and the multiplier z of each cone move together near a solution.

Each cone gives directions aₖ and compliances cₖ, such that  dz = Σ aₖ yₖ  and  aₖ · ds = −cₖ yₖ.
That is the interior-point method's own linearisation. A compliance near 0 is a constraint that
holds, a huge one is a constraint that is slack, and those between are the cone's curvature. It
needs no threshold between active and inactive, so it does not depend on the problem's units.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_EPS, _TINY = np.finfo(float).eps, 1e-60

# From s and z, (..., size), to the directions (..., terms, size) and compliances (..., terms).
Linearization = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Cones(NamedTuple):
    """Cones of one kind and size."""

    rows: np.ndarray  # (cones, size)
    linearize: Linearization


def _positive(value: np.ndarray, size: np.ndarray | float = 0) -> np.ndarray:
    """A quantity that is positive, unless it was lost in the rounding of `size`."""
    return np.maximum(value, _EPS * size + _TINY)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1, keepdims=True)


def zero(s: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.ones((*s.shape, 1)), np.zeros_like(s)


def nonnegative(s: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.ones((*s.shape, 1)), _positive(s) / _positive(z)


def second_order(s: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """s₀ ≥ |s₁|. There are two rays, (1, ±u), and the directions across u."""
    s0, z0, size = _positive(s[..., :1]), _positive(z[..., :1]), s.shape[-1]
    u = s[..., 1:] / s0
    u[..., :1] += _TINY
    u /= np.sqrt(_dot(u, u))
    rays = np.stack([np.concatenate([np.ones_like(s0), sign * u], -1) for sign in (1, -1)], -2)
    slack, force = (_positive(_dot(rays, a[..., None, :])[..., 0], a[..., :1]) for a in (s, z))
    across = np.eye(size)[1:] - u[..., None] * rays[..., :1, :] * (np.arange(size) > 0)
    compliance = [2 * slack / force, np.broadcast_to(s0 / z0, u.shape)]
    return np.concatenate([rays, across], -2), np.concatenate(compliance, -1)


def semidefinite(s: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """S ⪰ 0, held as a triangle with √2 off the diagonal. S and Z share their eigenvectors."""
    side = int(np.sqrt(2 * s.shape[-1]))
    i, j = np.tril_indices(side)
    scale = np.where(i == j, 1, np.sqrt(2))
    pair = np.zeros((2, *s.shape[:-1], side, side))
    pair[..., i, j] = pair[..., j, i] = np.stack([s, z]) / scale
    traces = _positive(np.trace(pair, axis1=-2, axis2=-1))[..., None]
    basis = np.linalg.eigh(np.subtract(*pair / traces[..., None])).eigenvectors
    slack, force = _positive((basis * (pair @ basis)).sum(-2), traces)
    first, second = basis.mT[..., i, :], basis.mT[..., j, :]
    products = first[..., i] * second[..., j] + first[..., j] * second[..., i]
    compliance = (slack[..., i] + slack[..., j]) / (force[..., i] + force[..., j])
    return products * np.outer(scale, scale) / 2, compliance


def exponential(s: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """g = s₁ log(s₂ / s₁) − s₀ ≥ 0, whose multiplier is −z₀, and s₁, s₂ ≥ 0."""
    s0, s1, s2 = s[..., 0], _positive(s[..., 1]), _positive(s[..., 2])
    force, log_ratio, one = _positive(-z[..., 0]), np.log(s2 / s1), np.ones_like(s0)
    gap = _positive(_dot(s, z), _dot(np.abs(s), np.abs(z)))[..., 0] / 3
    gradient = np.stack([-one, log_ratio - 1, s1 / s2], -1)
    bend = np.stack([0 * one, one, -s1 / s2], -1)
    signs = np.broadcast_to(np.eye(3)[1:], (*one.shape, 2, 3))
    compliance = _positive(s1 * log_ratio - s0) / force, s1 / force, s1**2 / gap, s2**2 / gap
    return np.concatenate([np.stack([gradient, bend], -2), signs], -2), np.stack(compliance, -1)


def power(exponents: np.ndarray) -> Linearization:
    """φ = Π sᵢ^αᵢ ≥ ±w and sᵢ ≥ 0, where w is the last entry and α is (cones, size − 1)."""

    def linearize(s: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        base, w, size = _positive(s[..., :-1]), s[..., -1:], s.shape[-1]
        phi = (base**exponents).prod(-1, keepdims=True)
        force = ((_positive(z[..., :-1]) / exponents) ** exponents).prod(-1, keepdims=True)
        gap = _positive(_dot(s, z), _dot(np.abs(s), np.abs(z))) / size
        log_slope, axes = np.concatenate([exponents / base, 0 * w], -1), np.eye(size)
        sides = (phi * log_slope)[..., None, :] + np.outer([1, -1], axes[-1])
        # −∇²φ / φ is the variance of dsᵢ / sᵢ under the weights α.
        bends = axes[:-1] / base[..., None] - log_slope[..., None, :]
        signs = np.array([1, -1])
        compliance = [
            2 * _positive(phi + signs * w, phi) / _positive(force + signs * z[..., -1:], force),
            1 / _positive(force * phi * exponents),
            base**2 / gap,
        ]
        directions = [sides, bends, np.broadcast_to(axes[:-1], bends.shape)]
        return np.concatenate(directions, -2), np.concatenate(compliance, -1)

    return linearize
