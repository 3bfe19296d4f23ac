"""Plots of runs and of what they learn. They need matplotlib, the `plot` extra."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from mimic_jax._arguments import as_numbers
from mimic_jax._models.ordering import Ordering
from mimic_jax._runs.result import Result

__all__ = ["plot_convergence", "plot_structure"]


def plot_convergence(
    result: Result, *, by: str = "generation", label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The best fitness so far: over a batch of runs, its median and its 10% to 90% band.

    `by` is "generation" or "evaluations". Only the second is fair to populations that grow.
    """
    if not isinstance(result, Result):
        raise ValueError(
            f"result must be one Result or a vmapped batch, not {type(result).__name__}."
        )
    if by not in ("generation", "evaluations"):
        raise ValueError(f"by must be 'generation' or 'evaluations', not {by!r}.")
    ok = np.ravel(result.ok)
    if not ok.any():
        raise ValueError(f"result holds no run with a best fitness. {result.status}")
    length = int(result.generations.max())
    best, spent = (
        np.reshape(rows, (len(ok), -1))[ok, :length]
        for rows in (result.history.best_fitness, result.history.evaluations)
    )
    places = np.arange(1, length + 1)
    if by == "evaluations":
        places = np.unique(spent[spent >= spent[:, 0].max()])
        best = np.array(
            [b[np.searchsorted(s, places, "right") - 1] for b, s in zip(best, spent, strict=True)]
        )
    low, median, high = np.nanquantile(best.astype(float), [0.1, 0.5, 0.9], axis=0)
    ax = ax or plt.subplots(layout="constrained")[1]
    if label is None and len(best) > 1:
        label = f"median of {len(best):,} runs, and 10% to 90%"
    (line,) = ax.step(places, median, where="post", label=label)
    ax.fill_between(places, low, high, step="post", color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(xlabel=by, ylabel="best fitness so far")
    if ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if label is not None:
        ax.legend()
    return ax


def _links(distribution: Any, parent: np.ndarray) -> np.ndarray:
    """(lines, 2): the variables that each line joins."""
    links = np.column_stack([np.arange(len(parent)), parent])
    if isinstance(distribution, Ordering) and not distribution.by_position:
        # A tour is learnt in both directions, so parents alone would leave gaps in it.
        follows = np.asarray(distribution.weights[:-1])
        strength = np.where(np.eye(len(parent), dtype=bool), 0, follows + follows.T)
        neighbours = np.argsort(-strength, axis=1)[:, :2]
        links = np.column_stack([np.indices(neighbours.shape)[0].ravel(), neighbours.ravel()])
    return np.unique(np.sort(links[links[:, 0] != links[:, 1]]), axis=0)


def plot_structure(learnt: Any, *, positions: Any = None, ax: Axes | None = None) -> Axes:
    """A line from each variable to its parent, for a `Result` or a distribution.

    In a tour each item is joined to its two likeliest neighbours. The variables lie on a circle,
    unless `positions` (n, 2) places them.
    """
    distribution = getattr(learnt, "distribution", learnt)
    parent = np.asarray(getattr(distribution, "parent", ()))
    if parent.ndim != 1 or parent.size == 0:
        raise ValueError(
            "learnt must be one Result or distribution with a parent for each variable. "
            "For a batch, pass results[i]."
        )
    if positions is None:
        angles = np.linspace(0, 2 * np.pi, len(parent), endpoint=False)
        positions = np.column_stack([np.sin(angles), np.cos(angles)])
    positions = np.asarray(as_numbers("positions", positions))
    if positions.shape != (len(parent), 2):
        raise ValueError(f"positions must have shape ({len(parent)}, 2), not {positions.shape}.")
    ax = ax or plt.subplots(layout="constrained")[1]
    links = _links(distribution, parent)
    ax.plot(*positions[links].T, color="C0", linewidth=1)
    ax.set_title("Learnt dependencies" if len(links) else "No variable depends on another")
    numbered = len(parent) <= 60
    ax.plot(
        *positions.T, "o", color="C0", markerfacecolor="white", markersize=13 if numbered else 3
    )
    for variable, position in enumerate(positions if numbered else ()):
        ax.annotate(str(variable), position, ha="center", va="center", fontsize=7)
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax
