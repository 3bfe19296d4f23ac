"""Plots of runs. They need matplotlib, the `plot` extra."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from mimic_jax._run import Result

__all__ = ["plot_convergence"]


def plot_convergence(result: Result, *, label: str = "median", ax: Axes | None = None) -> Axes:
    """The best fitness so far: over a batch of runs, its median and its 10% to 90% band."""
    ok = np.ravel(result.ok)
    if not ok.any():
        raise ValueError(f"result holds no run with a best fitness. {result.status}")
    length = int(result.generations.max())
    best = np.reshape(result.history.best_fitness, (len(ok), -1))[ok, :length]
    low, median, high = np.nanquantile(best.astype(float), [0.1, 0.5, 0.9], axis=0)
    generation = np.arange(1, length + 1)
    ax = ax or plt.subplots(layout="constrained")[1]
    (line,) = ax.plot(generation, median, label=label)
    ax.fill_between(generation, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(xlabel="generation", ylabel="best fitness so far")
    ax.legend()
    return ax
