"""When a run ends."""

import dataclasses
import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimic_jax._arguments import as_scalar, as_size, call_traced
from mimic_jax._mimic import MIMIC
from mimic_jax._state import State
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
    stop: Any
    evaluations: Any  # past this count, another batch would exceed the budget
    generations: int = dataclasses.field(metadata={"static": True})

    def faults(self) -> Cases:
        faults = []
        if self.target is not None:
            faults.append((self.target != self.target, Status.INVALID_TARGET))
        if self.patience is not None:
            faults.append((~(self.patience >= 1), Status.INVALID_PATIENCE))
        return faults

    def rules(self, state: State, minimize: bool) -> Cases:
        """The reasons to stop. If several hold, the first is the status."""
        rules = []
        if self.target is not None:
            reached = state.has_best & _reaches(state.best_fitness, self.target, minimize)
            rules.append((reached, Status.TARGET_REACHED))
        if self.stop is not None:
            answer = call_traced("stop", self.stop, state, form="stop(state)")
            holds = as_scalar("the result of stop", answer).astype(bool)
            rules.append((holds & (state.evaluations > 0), Status.STOPPED))
        if self.patience is not None:
            waited = state.stalled.astype(float) >= self.patience.astype(float)
            rules.append((waited, Status.STALLED))
        return [
            *rules,
            (state.evaluations > self.evaluations, Status.MAX_EVALUATIONS),
            (state.generations >= self.generations, Status.MAX_GENERATIONS),
        ]


def _as_target(target: Any, minimize: bool) -> Any:
    """A large whole number is held as an integer if it can be, since float32 would round it."""
    is_number = isinstance(target, int | float | np.number)
    rounds = jnp.result_type(float) == np.float32  # and then no fitness is between whole numbers
    if is_number and 2**24 < abs(target) < np.inf and (rounds or target % 1 == 0):
        whole = (math.floor if minimize else math.ceil)(target) if target % 1 else int(target)
        if abs(whole) > sys.float_info.max:
            raise ValueError("target is too large for a float. For no target, pass None.")
        kinds = jnp.result_type(int), np.dtype(np.uint32)
        fitting = [kind for kind in kinds if np.iinfo(kind).min <= whole <= np.iinfo(kind).max]
        target = np.array(whole, fitting[0]) if fitting else float(target)
    return as_scalar("target", target)


def as_stopping(
    mimic: MIMIC,
    max_generations: Any,
    max_evaluations: Any,
    target: Any,
    patience: Any,
    stop: Any,
    *,
    repeats_are_free: bool,
) -> Stopping:
    size, limits = mimic.population_size, []
    if all(rule is None for rule in (max_generations, max_evaluations, target, patience, stop)):
        patience = DEFAULT_PATIENCE
    if max_generations is not None:
        limits.append(as_size("max_generations", max_generations))
    evaluations = MAX_EVALUATIONS
    if max_evaluations is not None:
        evaluations = as_size("max_evaluations", max_evaluations, least=size)
        if not (repeats_are_free and limits):
            limits.append(evaluations // size + (DEFAULT_GENERATIONS if repeats_are_free else 0))
    most = min(MAX_GENERATIONS, MAX_EVALUATIONS // size)
    generations = min(limits, default=min(DEFAULT_GENERATIONS, most))
    if generations > most:
        raise ValueError(
            f"A run of this population_size has at most {most:,} generations. Lower "
            "max_generations or max_evaluations, or loop over MIMIC.ask and MIMIC.tell."
        )
    return Stopping(
        None if target is None else _as_target(target, mimic.minimize),
        None if patience is None else as_scalar("patience", patience),
        stop,
        np.int32(min(evaluations, MAX_EVALUATIONS) - size),
        generations,
    )
