"""The nearest pair to (s, z) with s in a cone, z in its dual cone, and s · z = 0.

By Moreau's decomposition, that s is the projection of v = s − z on the cone, and z = s − v.
Arrays are (..., size).
"""

from collections.abc import Callable

import numpy as np

from jaxopt_models.layers._cones.derivatives import as_matrix, as_triangle

Pair = tuple[np.ndarray, np.ndarray]
Projection = Callable[[np.ndarray, np.ndarray], Pair]


def zero(s: np.ndarray, z: np.ndarray) -> Pair:
    return np.zeros_like(s), z


def nonnegative(s: np.ndarray, z: np.ndarray) -> Pair:
    return np.maximum(s - z, 0), np.maximum(z - s, 0)


def second_order(s: np.ndarray, z: np.ndarray) -> Pair:
    def onto(v: np.ndarray) -> np.ndarray:
        height, length = v[..., :1], np.linalg.norm(v[..., 1:], axis=-1, keepdims=True)
        ray = np.concatenate([np.ones_like(height), v[..., 1:] / np.maximum(length, 1e-300)], -1)
        return np.where(length <= height, v, np.maximum(height + length, 0) / 2 * ray)

    return onto(s - z), onto(z - s)


def semidefinite(s: np.ndarray, z: np.ndarray) -> Pair:
    spectrum, basis = np.linalg.eigh(as_matrix(s - z))
    parts = np.maximum(np.stack([spectrum, -spectrum]), 0)[..., None, :]
    slack, force = as_triangle(basis * parts @ basis.mT)
    return slack, force


def _exponent(v: np.ndarray, r: np.ndarray) -> np.ndarray:
    """The root in `exponential`, by Newton's method within a bracket, from a guess. v is (3, n)."""
    low = np.where(v[0] > 0, 1 - v[1] / v[0], -np.inf)
    high = np.where(v[1] > 0, v[0] / v[1], np.inf)
    r = np.clip(r, low, high)
    roots, left = r.copy(), np.arange(len(r))
    for step in range(150):
        # The last equation, times (r² − r + 1) exp(−|r|), which makes its tails straight.
        up, down = np.exp(np.minimum(r, 0)), np.exp(-np.maximum(r, 0))
        slack, force = ((r - 1) * v[0] + v[1]) * up**2, (v[0] - r * v[1]) * down**2
        rest = v[2] * (r * r - r + 1) * up * down
        error = slack - force - rest
        slope = v[0] * up**2 + v[1] * down**2 - v[2] * (2 * r - 1) * up * down
        slope += np.where(r < 0, 2 * slack - rest, 2 * force + rest)
        low, high = np.where(error < 0, r, low), np.where(error > 0, r, high)
        newton, reach = r - error / slope, 1 + np.abs(r)
        going = ~(np.abs(newton - r) <= 1e-10 * reach)
        middle = (np.maximum(low, r - 2 * reach) + np.minimum(high, r + 2 * reach)) / 2
        trusted = (low < newton) & (newton < high) & (step < 6 or step % 2)  # alone, it can cycle
        roots[left] = r = np.where(going & ~trusted, middle, newton)
        if not going.any():
            break
        left, r, low, high, v = left[going], r[going], low[going], high[going], v[:, going]
    return roots


def exponential(s: np.ndarray, z: np.ndarray) -> Pair:
    """On the curved boundary, s = a (r, 1, eʳ) and z = b (−1, r − 1, e⁻ʳ).

    The first two entries of v = s − z give a and b for any r, and the last is an equation in r.
    """
    v = s - z
    v0, v1, v2 = np.moveaxis(v, -1, 0)
    inside = (v1 > 0) & (v2 > 0) & (v0 <= v1 * np.log(v2 / v1))
    opposite = (v0 > 0) & (v2 < 0) & (v1 <= v0 * (1 + np.log(-v2 / v0)))
    curved = ~(inside | opposite) & ((v0 > 0) | (v1 > 0))
    flat = np.maximum(v, 0) * [0, 0, 1] + v * [1, 0, 0]
    slack = np.where(inside[..., None], v, flat * ~opposite[..., None])
    force = slack - v

    (s0, s1, _), (z0, z1, _), (v0, v1, v2) = s[curved].T, z[curved].T, v[curved].T
    r = _exponent(np.stack([v0, v1, v2]), (s0 * s1 + z0 * (z0 - z1)) / (s1**2 + z0**2))
    # The smaller of a and b comes from the last entry, so that e⁻⁴⁰ keeps its digits.
    falls, decay = r < 0, np.exp(-np.abs(r))
    large = np.maximum(np.where(falls, (r - 1) * v0 + v1, v0 - r * v1), 0) / (r * r - r + 1)
    other = np.maximum(large * decay + np.where(falls, -v2, v2), 0)
    a, b = np.where(falls, [large, other * decay], [other * decay, large])
    s2, z2 = np.where(falls, [large * decay, other], [other, large * decay])
    slack[curved], force[curved] = np.stack([a * r, a, s2], -1), np.stack([-b, b * (r - 1), z2], -1)
    return slack, force


def power(exponents: np.ndarray) -> Projection:
    """On the boundary, sᵢ zᵢ = αᵢ |s_w z_w| and Π sᵢ^αᵢ = |s_w|: one equation in |s_w / z_w|."""

    def project(s: np.ndarray, z: np.ndarray) -> Pair:
        v = s - z
        base, w = v[..., :-1], v[..., -1:]

        def split(log_ratio: np.ndarray) -> Pair:
            s_w, z_w = w / (1 + np.exp(-log_ratio)), -w / (1 + np.exp(log_ratio))
            product = -exponents * s_w * z_w
            large = (np.abs(base) + np.sqrt(base**2 + 4 * product)) / 2
            small = product / np.maximum(large, 1e-300)
            slack, force = np.where(base > 0, [large, small], [small, large])
            return np.concatenate([slack, s_w], -1), np.concatenate([force, z_w], -1)

        log_ratio = np.zeros_like(w)
        for step in 2.0 ** np.arange(7, -53, -1):  # bisection
            slack, _ = split(log_ratio)
            room = (slack[..., :-1] ** exponents).prod(-1, keepdims=True) - np.abs(slack[..., -1:])
            log_ratio += np.where(room >= 0, step, -step)
        return split(log_ratio)

    return project
