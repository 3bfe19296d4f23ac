"""When a run ends."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mimic_jax._arguments import as_scalar, as_size
from mimic_jax._mimic import State
from mimic_jax._status import Cases, Status

# These end a run that has no budget, and one that has no rule at all.
DEFAULT_GENERATIONS = 1000
DEFAULT_PATIENCE = 50

# The history has a row for each possible generation, and evaluations are counted in int32.
MAX_GENERATIONS = 10**7
MAX_EVALUATIONS = 2**31 - 1


def _reaches(fitness: Array, target: Array, minimize: bool) -> Array:
    if fitness.dtype.kind == "f":
        target = target.astype(fitness.dtype)
        return fitness <= target if minimize else fitness >= target
    # Large integers do not survive conversion to float, so the target is converted instead.
    limits = jnp.iinfo(fitness.dtype)
    if target.dtype.kind == "f":
        target = jnp.floor(target) if minimize else jnp.ceil(target)
    rough = target.astype(float)
    under, over = rough < float(limits.min), rough > float(limits.max)
    exact = target.astype(fitness.dtype)
    return (
        ~under & (over | (fitness <= exact)) if minimize else ~over & (under | (fitness >= exact))
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stopping:
    target: Any
    patience: Any
    generations: int = dataclasses.field(metadata={"static": True})
    exhausted: Status = dataclasses.field(metadata={"static": True})

    def faults(self) -> Cases:
        faults = []
        if self.target is not None:
            faults.append((self.target != self.target, Status.INVALID_TARGET))
        if self.patience is not None:
            faults.append((~(self.patience >= 1), Status.INVALID_PATIENCE))
        return faults

    def rules(self, state: State, minimize: bool) -> Cases:
        """The reasons to stop. If several hold, the first is the status."""
        rules = [(state.generations >= self.generations, self.exhausted)]
        if self.patience is not None:
            waited = state.stalled.astype(float) >= self.patience.astype(float)
            rules.insert(0, (waited, Status.STALLED))
        if self.target is not None:
            reached = (state.best[0] >= 0) & _reaches(state.best_fitness, self.target, minimize)
            rules.insert(0, (reached, Status.TARGET_REACHED))
        return rules


def as_stopping(
    population_size: int, max_generations: Any, max_evaluations: Any, target: Any, patience: Any
) -> Stopping:
    budgets = []
    if max_generations is not None:
        budgets.append((as_size("max_generations", max_generations), Status.MAX_GENERATIONS))
    if max_evaluations is not None:
        evaluations = as_size("max_evaluations", max_evaluations, least=population_size)
        budgets.append((evaluations // population_size, Status.MAX_EVALUATIONS))
    if not budgets and target is None and patience is None:
        patience = DEFAULT_PATIENCE
    most = min(MAX_GENERATIONS, MAX_EVALUATIONS // population_size)
    default = min(DEFAULT_GENERATIONS, most), Status.MAX_GENERATIONS
    generations, exhausted = min(budgets, default=default)
    if generations > most:
        raise ValueError(
            f"A run of this population_size has at most {most:,} generations. Lower "
            "max_generations or max_evaluations, or loop over MIMIC.ask and MIMIC.tell."
        )
    if isinstance(target, int) and abs(target) > jnp.iinfo(jnp.result_type(int)).max:
        target = float(target)
    return Stopping(
        None if target is None else as_scalar("target", target),
        None if patience is None else as_scalar("patience", patience),
        generations,
        exhausted,
    )
