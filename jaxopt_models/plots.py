"""Plots of fits and preferences. They need matplotlib, the `plot` extra."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from jaxopt_models._arrays import as_array, as_count, as_vector
from jaxopt_models._preference.preferences import Preferences, baskets_of
from jaxopt_models._preference.verdicts import Verdict, compare
from jaxopt_models._regression.inference.wald import Inference
from jaxopt_models._regression.reading.columns import named
from jaxopt_models._regression.resampling.path import Path
from jaxopt_models._regression.result import Fit, check_is_fit, means_and_residuals, observed_rows

__all__ = ["plot_fit", "plot_path", "plot_residuals", "plot_verdicts"]

_COLORS = {
    Verdict.UNDETERMINED: "#eeeeee",
    Verdict.PREFERRED: "#92c5de",
    Verdict.REJECTED: "#f4a582",
    Verdict.INDIFFERENT: "#b2abd2",
}


def _one_fit(fit: Fit | Inference) -> Fit:
    fit = fit.fit if isinstance(fit, Inference) else fit
    check_is_fit(fit)
    if fit.intercept.ndim:
        raise ValueError(f"fit must be one fit, not a batch of shape {fit.intercept.shape}.")
    if not fit.ok:
        raise ValueError(f"fit has nothing to draw. {fit.status}")
    return fit


def _literal(label: str) -> str:
    return label.replace("$", r"\$")


def plot_fit(
    fit: Fit | Inference,
    X: Any,
    y: Any,
    *,
    offset: Any = None,
    trials: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The data and the fitted mean, for one variable. An `Inference` adds a 95% band.

    With an offset there is no one curve, so it marks each row's own mean.
    """
    inference, fit = fit if isinstance(fit, Inference) else None, _one_fit(fit)
    variables, has_formula = fit.columns.variables(), fit.columns.spec is not None
    if len(variables if has_formula else fit.coef) != 1:
        raise ValueError(
            f"fit must be one fit of one variable, but coef is {fit.coef.shape}. "
            "plot_residuals takes any number."
        )
    data = observed_rows(fit, X, y, offset=offset, trials=trials)
    u, (means, _) = np.asarray(data.X)[:, 0], means_and_residuals(fit, data, "response")
    if has_formula:
        source = y if isinstance(X, str) else X
        u = np.asarray(
            as_vector(
                "X",
                named("X", variables[0], source) if hasattr(source, "columns") else source,
                len(u),
            )
        )
    if not np.isfinite(u).any():
        raise ValueError("X holds no finite value to draw.")
    ax = ax or plt.subplots(layout="constrained")[1]
    shares = (
        data.y if data.trials is None else data.y / np.where(data.trials > 0, data.trials, np.nan)
    )
    ax.plot(u, shares, "o", color="gray", fillstyle="none", label="data")
    if data.offset is not None:
        ax.plot(u, means, "_", label="fitted mean")
    else:
        grid = np.linspace(u[np.isfinite(u)].min(), u[np.isfinite(u)].max(), 200)
        rows: Any = grid
        if has_formula:
            import pandas as pd  # which formulas need anyway

            rows = pd.DataFrame({variables[0]: grid})
        ax.plot(grid, fit.predict(rows), label="fitted mean")
        if inference is not None and inference.ok:
            ax.fill_between(
                grid, *inference.predict_interval(rows), alpha=0.2, label="95% interval"
            )
    response = X.split("~")[0].strip() if isinstance(X, str) else getattr(y, "name", None)
    response = _literal(response) if isinstance(response, str) and response else "y"
    ax.set(
        xlabel=_literal(variables[0]) if variables else "u",
        ylabel=response if data.trials is None else f"{response} / trials",
    )
    ax.legend()
    return ax


def plot_residuals(
    fit: Fit | Inference,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Pearson residuals against fitted means.

    Residuals of counts and labels fall on curves whatever the fit, so it also draws their means
    in bins. Under a good model, 95% of those lie in the band.
    """
    fit = _one_fit(fit)
    data = observed_rows(fit, X, y, weights=weights, offset=offset, trials=trials)
    columns = np.array([*means_and_residuals(fit, data, "pearson"), data.row_weights()], float)
    mean, residuals, weights = columns[:, np.isfinite(columns).all(0) & (columns[2] > 0)]
    if not len(mean):
        raise ValueError("X and y have no complete row to draw.")
    # Bins are ranges of the mean, so that the order of tied rows cannot matter.
    edges = np.quantile(mean, np.linspace(0, 1, min(round(len(mean) ** 0.5), 40) + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, mean), return_inverse=True)[1]
    sizes = np.bincount(bins, weights)
    centers, averages = (np.bincount(bins, weights * a) / sizes for a in (mean, residuals))
    band = 1.96 / np.sqrt(sizes)
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.plot(mean, residuals, ".", color="darkgray", label="rows", zorder=0, rasterized=True)
    ax.fill_between(centers, -band, band, alpha=0.2, label="95% band for a bin")
    ax.plot(centers, averages, "o-", markersize=4, label="bin means")
    ax.set(xlabel="fitted mean", ylabel="Pearson residual")
    ax.legend()
    return ax


def plot_path(path: Path, *, ax: Axes | None = None) -> Axes:
    """Each coefficient against the penalty that varies."""
    if not isinstance(path, Path):
        raise ValueError(
            f"path must be a Path, not {type(path).__name__}. A CrossValidation has one as .path."
        )
    if path.l1.ndim != 1 or path.l2.ndim != 1:
        raise ValueError("path must be one path, with one value of each penalty for each fit.")
    name = "l1" if np.ptp(path.l1) > 0 else "l2"
    ax = ax or plt.subplots(layout="constrained")[1]
    for label, coef in zip(path.fits.names, np.asarray(path.fits.coef).T, strict=True):
        ax.plot(getattr(path, name), coef, label=_literal(label))
    ax.set(xlabel=name, ylabel="coefficient", xscale="log")
    if len(path.fits.names) <= 10:
        ax.legend(ax.lines, [str(line.get_label()) for line in ax.lines])
    return ax


def plot_verdicts(
    prefs: Preferences,
    reference: Any,
    *,
    limits: Any = None,
    resolution: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """The regions surely better and surely worse than `reference`, for two goods.

    `limits` holds (low, high) for each good. By default the plot takes in all the baskets.
    """
    if baskets_of(prefs).shape[1] != 2:
        raise ValueError(f"prefs must hold baskets of two goods, not {prefs.baskets.shape}.")
    reference = np.asarray(as_vector("reference", prefs.goods.select("reference", reference), 2))
    points = np.vstack([np.asarray(prefs.baskets)[np.asarray(prefs.basket_mask)], reference])
    if limits is None:
        margin = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 20, 1)
        limits = np.column_stack([points.min(0) - margin, points.max(0) + margin])
    limits = np.asarray(as_array("limits", limits), float)
    if limits.shape != (2, 2) or not (np.isfinite(limits) & (np.diff(limits) != 0)).all():
        raise ValueError("limits must hold (low, high) for each of the two goods.")
    low, high = limits.T
    sides = np.linspace(low, high, as_count("resolution", resolution)).T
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
    first, second = map(_literal, prefs.goods.names or ("good 1", "good 2"))
    ax.set(xlabel=first, ylabel=second, xlim=limits[0], ylim=limits[1])
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
