"""Why a run stopped: one code per population, each with a sentence."""

import dataclasses
import enum
from typing import Any

import jax
import numpy as np
from jax import Array

from mimic_jax._arguments import is_traced


class Status(enum.IntEnum):
    """Compare with `result.status == Status.TARGET_REACHED`. `NO_FITNESS` is not `ok`."""

    TARGET_REACHED = 0
    MAX_GENERATIONS = 1
    MAX_EVALUATIONS = 2
    STALLED = 3
    NO_FITNESS = 4
    STOPPED = 5
    # These raise ValueError when they are concrete.
    INVALID_KEEP_FRACTION = 100
    INVALID_SMOOTHING = 101
    INVALID_TARGET = 102
    INVALID_PATIENCE = 103
    INVALID_MEMORY = 104
    INVALID_BOX = 105
    INVALID_CANDIDATES = 106

    def __str__(self) -> str:
        return _SENTENCES[self]


_SENTENCES = {
    Status.TARGET_REACHED: "Reached the target.",
    Status.MAX_GENERATIONS: "Ran all its generations. Raise max_generations to search longer.",
    Status.MAX_EVALUATIONS: "Spent its evaluations. Raise max_evaluations to search longer.",
    Status.STALLED: "The best fitness stopped improving. Raise patience to search longer.",
    Status.NO_FITNESS: "Every candidate's fitness was NaN. Make fitness return a number.",
    Status.INVALID_KEEP_FRACTION: "keep_fraction must be in (0, 1]. For 20%, pass 0.2.",
    Status.INVALID_SMOOTHING: "smoothing must be positive and finite.",
    Status.INVALID_TARGET: "target is NaN. Pass a number, or None for no target.",
    Status.INVALID_PATIENCE: "patience must be at least 1. Pass None to wait without limit.",
    Status.STOPPED: "The condition given as stop holds.",
    Status.INVALID_MEMORY: "memory must be in [0, 1].",
    Status.INVALID_BOX: "lower must be below upper, and their difference finite, in their dtype.",
    Status.INVALID_CANDIDATES: "start or repair gave a candidate that lies outside the space.",
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StatusArray:
    """One `Status` per population. Compares and indexes like `code`; prints as sentences."""

    code: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.code.shape

    def __eq__(self, other: Any) -> Any:
        return self.code == getattr(other, "code", other)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __getitem__(self, index: Any) -> "StatusArray":
        return StatusArray(self.code[index])

    def __iter__(self) -> Any:
        return map(StatusArray, self.code)

    def __int__(self) -> int:
        return int(self.code)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.code, dtype, copy=copy)

    def __repr__(self) -> str:
        if is_traced(self.code) or not isinstance(self.code, Array | np.ndarray):
            return f"StatusArray({self.code!r})"
        if self.code.ndim == 0:
            return str(Status(int(self)))
        tally = zip(*np.unique(self.code, return_counts=True), strict=True)
        return "\n".join(f"{count} of {self.code.size}: {Status(code)}" for code, count in tally)


# Pairs of a condition and the status that it brings.
Cases = list[tuple[Any, Status]]


def raise_concrete(faults: Cases) -> None:
    """A traced fault is left to set the status."""
    for holds, status in faults:
        if not is_traced(holds) and holds:
            raise ValueError(str(status))
