"""Whether runs that were redone agree with the saved ones."""

import jax.numpy as jnp
import numpy as np

_FALSE_ALARM = 1e-5


def _as_table(runs: np.ndarray) -> np.ndarray:
    table = runs.reshape(len(runs), runs[0].size)
    return np.hstack([table.real, table.imag]) if table.dtype.kind == "c" else table


def _unlike(saved: np.ndarray, new: np.ndarray) -> np.ndarray:
    if not jnp.issubdtype(saved.dtype, np.floating):
        return saved != new
    tolerance = float(jnp.finfo(saved.dtype).eps) ** 0.5
    saved, new = saved.astype(float), new.astype(float)
    scale = np.abs(saved).max(1, where=np.isfinite(saved), initial=0, keepdims=True)
    margin = tolerance * np.maximum(scale, np.median(scale))
    return ~np.isclose(saved, new, rtol=0, atol=margin, equal_nan=True)


def unlike_runs(saved: np.ndarray, new: np.ndarray) -> int:
    """How many differ by more than rounding."""
    return int(_unlike(_as_table(saved), _as_table(new)).any(1).sum())


def has_shifted(saved: np.ndarray, new: np.ndarray) -> bool:
    """Sign tests of whether any entry tends to be larger, more spread out or more often NaN.

    Rounding can send a search down another path, but favours neither side.
    """
    from scipy import stats

    saved, new = _as_table(saved), _as_table(new)
    unlike, pair = _unlike(saved, new), np.stack([saved, new]).astype(float)
    centre = np.median(np.concatenate(np.where(np.isfinite(pair), pair, 0)), 0)
    for before, after in pair, np.abs(pair - centre), np.isnan(pair):
        rises, falls = (unlike & (after > before)).sum(0), (unlike & (after < before)).sum(0)
        chance = stats.binom.cdf(np.minimum(rises, falls), rises + falls, 0.5)
        if (chance * chance.size < _FALSE_ALARM).any():
            return True
    return False
