"""Test problems. Each is a fitness to maximise, with a `space` and an `optimum` or None."""

from mimic_jax.problems._bits import (
    ContinuousPeaks,
    EqualBlocksOneMax,
    FlipFlop,
    FourPeaks,
    OneMax,
    SixPeaks,
    Traps,
)
from mimic_jax.problems._combinatorial import (
    TSP,
    DataProblem,
    Disguised,
    KColoring,
    Knapsack,
    MaxCut,
    Queens,
)

__all__ = [
    "TSP",
    "ContinuousPeaks",
    "DataProblem",
    "Disguised",
    "EqualBlocksOneMax",
    "FlipFlop",
    "FourPeaks",
    "KColoring",
    "Knapsack",
    "MaxCut",
    "OneMax",
    "Queens",
    "SixPeaks",
    "Traps",
]
