"""Plots of fits and preferences. They need matplotlib, the `plot` extra."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from jaxopt_models._arrays import as_rows, as_vector
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.verdicts import Verdict, compare
from jaxopt_models._regression.fit import Fit

__all__ = ["plot_fit", "plot_verdicts"]

_COLORS = {
    Verdict.UNDETERMINED: "#eeeeee",
    Verdict.PREFERRED: "#92c5de",
    Verdict.REJECTED: "#f4a582",
    Verdict.INDIFFERENT: "#b2abd2",
}


def plot_fit(fit: Fit, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The data and the fitted mean, for one fit of one variable."""
    if fit.coef.shape != (1,):
        raise ValueError(f"fit must be one fit of one variable, but coef is {fit.coef.shape}.")
    if not fit.ok:
        raise ValueError(f"fit has no curve. {fit.status}")
    u = np.asarray(as_rows("X", X, 1))[:, 0]
    grid = np.linspace(np.nanmin(u), np.nanmax(u), 200)
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.plot(u, as_vector("y", y, len(u)), "o", color="gray", fillstyle="none", label="data")
    ax.plot(grid, fit.predict(grid), label="fitted mean")
    ax.set(xlabel="u", ylabel="y")
    ax.legend()
    return ax


def plot_verdicts(
    prefs: Preferences, reference: Any, *, resolution: int = 100, ax: Axes | None = None
) -> Axes:
    """The regions surely better and surely worse than `reference`, for two goods."""
    if prefs.baskets.shape[1:] != (2,):
        raise ValueError(f"prefs must hold baskets of two goods, not {prefs.baskets.shape}.")
    reference = np.asarray(as_vector("reference", reference, 2))
    points = np.vstack([prefs.baskets, reference])
    margin = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 20, 1)
    sides = np.linspace(points.min(0) - margin, points.max(0) + margin, resolution).T
    grid = np.stack(np.meshgrid(*sides), axis=-1).astype(np.result_type(prefs.baskets, np.float32))
    comparison = compare(prefs, grid.reshape(-1, 2), reference)
    if not comparison.ok:
        raise ValueError(f"prefs gives no verdicts. {comparison.status}")
    verdicts = np.asarray(comparison.verdict).reshape(resolution, resolution)

    ax = ax or plt.subplots(layout="constrained")[1]
    colors = ListedColormap(list(_COLORS.values()))
    ax.pcolormesh(*sides, verdicts, cmap=colors, vmin=0, vmax=len(_COLORS) - 1)
    handles: list[Any] = [
        Patch(color=color, label=verdict.name.lower())
        for verdict, color in _COLORS.items()
        if verdict in verdicts
    ]
    handles += ax.plot(*points[:-1].T, "k.", label="baskets")
    handles += ax.plot(*reference, "k*", markersize=14, label="reference")
    ax.set(xlabel="good 1", ylabel="good 2")
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
