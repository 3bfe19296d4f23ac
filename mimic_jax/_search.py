"""The steps of a run, which the compiled loop and the Python loop share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mimic_jax._batching import choose
from mimic_jax._mimic import MIMIC
from mimic_jax._result import Result
from mimic_jax._state import Generation, State, no_fitness
from mimic_jax._status import Status, StatusArray
from mimic_jax._stopping import Stopping


class Progress(NamedTuple):
    step: Array  # the same for every population
    state: State
    history: Generation


class Search(NamedTuple):
    mimic: MIMIC
    stopping: Stopping
    key: Array
    repair: Callable[[Array], Array] | None
    start: Any  # candidates, or None
    resume: State | None

    def begin(self, dtype: Any) -> Progress:
        state = self.mimic.init(dtype, start=self.start)
        if self.resume is not None:
            state = _resumed(self.resume, state)
        history = jax.tree.map(lambda a: jnp.full(self.stopping.generations, a), self._blank(state))
        return Progress(jnp.int32(0), state, history)

    def _blank(self, state: State) -> Generation:
        none, zero = no_fitness(state.best_fitness.dtype, self.mimic.minimize), jnp.int32(0)
        mean = jnp.full_like(state.tally.total, jnp.nan)
        return Generation(none, none, mean, zero, jnp.float32(jnp.nan), zero)

    def running(self, state: State) -> Array:
        reasons = self._faults() + self.stopping.rules(state, self.mimic.minimize)
        return ~jnp.array([holds for holds, _ in reasons]).any()

    def _faults(self) -> list[tuple[Any, Status]]:
        return self.mimic.faults() + self.stopping.faults()

    def propose(self, progress: Progress) -> Array:
        space, size = self.mimic.space, self.mimic.population_size
        candidates = self.mimic.ask(jax.random.fold_in(self.key, progress.step), progress.state)
        if self.start is not None:
            rows = progress.step * size + jnp.arange(size, dtype=jnp.int32)
            candidates = jnp.where((rows < len(self.start))[:, None], self.start[rows], candidates)
        if self.repair is None:
            return candidates
        repaired = jax.vmap(self.repair)(candidates)
        if jnp.shape(repaired) != candidates.shape:
            raise ValueError(f"repair must return one candidate, of shape ({space.n},).")
        return space.as_candidates(repaired)

    def absorb(self, progress: Progress, candidates: Array, fitness: Array, spent: Any) -> Progress:
        """Learn from a batch, of which `spent` were evaluated. A run that has stopped stays so."""
        step, state, history = progress
        new, report = self.mimic.tell(candidates, fitness, state)
        evaluations, running = state.evaluations + spent, self.running(state)
        new, report = (
            new._replace(evaluations=evaluations),
            report._replace(evaluations=evaluations),
        )
        row = jnp.where(running, state.generations, self.stopping.generations)
        history = jax.tree.map(lambda h, r: h.at[row].set(r), history, report)
        return Progress(step + 1, choose(running, new, state), history)

    def finish(self, progress: Progress) -> Result:
        _, state, history = progress
        generations = state.generations + (state.tally.rounds > 0).astype(jnp.int32)
        rows = jnp.minimum(jnp.arange(self.stopping.generations, dtype=jnp.int32), generations - 1)
        history = jax.tree.map(
            lambda h, b: jnp.where(rows < 0, b, h[rows]), history, self._blank(state)
        )
        rules = self.stopping.rules(state, self.mimic.minimize)
        cases = *self._faults(), (~state.has_best, Status.NO_FITNESS), *rules
        conditions, codes = zip(*cases, strict=True)
        return Result(
            best=state.best,
            best_fitness=state.best_fitness,
            evaluations=state.evaluations,
            generations=generations,
            status=StatusArray(jnp.select(conditions, [jnp.int32(code) for code in codes])),
            history=history,
            state=state,
        )


def _resumed(old: State, fresh: State) -> State:
    """An earlier state, with this run's counters."""
    layouts = [jax.tree.flatten(jax.tree.map(lambda a: str(jnp.shape(a)), s)) for s in (old, fresh)]
    same = layouts[0] == layouts[1]
    if not same or (old.best_fitness.dtype.kind == "f" and fresh.best_fitness.dtype.kind != "f"):
        raise ValueError(
            "start comes from a run with another space, model, type of fitness or kind of "
            "population, or from a batch. Start from its candidates instead."
        )
    old = jax.tree.map(lambda a, b: jnp.asarray(a, jnp.result_type(b)), old, fresh)
    return old._replace(
        generations=fresh.generations, evaluations=fresh.evaluations, stalled=fresh.stalled
    )
