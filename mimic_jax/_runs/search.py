"""The steps of a run, which the compiled loop and the Python loop share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mimic_jax._arguments import as_numbers, call_traced
from mimic_jax._batching import choose
from mimic_jax._generation import learn
from mimic_jax._mimic import MIMIC
from mimic_jax._runs.result import Result
from mimic_jax._runs.resume import resumed
from mimic_jax._runs.stopping import Stopping
from mimic_jax._state import Generation, State, no_fitness
from mimic_jax._status import Cases, Status, StatusArray


class Progress(NamedTuple):
    step: Array  # the same for every population
    state: State
    history: Generation
    strayed: Array  # a candidate lay outside the space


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
            state = resumed(self.resume, state)
        history = jax.tree.map(lambda a: jnp.full(self.stopping.generations, a), self._blank(state))
        strayed = self.start is not None and ~self.mimic.space.contains(self.start).all()
        return Progress(jnp.int32(0), state, history, jnp.asarray(strayed))

    def _blank(self, state: State) -> Generation:
        none, zero = no_fitness(state.best_fitness.dtype, self.mimic.minimize), jnp.int32(0)
        mean = jnp.full_like(state.tally.total, jnp.nan)
        return Generation(none, none, mean, zero, jnp.float32(jnp.nan), zero)

    def _faults(self, progress: Progress) -> Cases:
        strayed = progress.strayed, Status.INVALID_CANDIDATES
        return [*self.mimic.faults(), *self.stopping.faults(), strayed]

    def _rules(self, progress: Progress) -> Cases:
        given = 0 if self.start is None else len(self.start)
        started = progress.step * self.mimic.population_size >= given
        rules = self.stopping.rules(progress.state, self.mimic.minimize)
        return [(holds & started if why is Status.STALLED else holds, why) for holds, why in rules]

    def running(self, progress: Progress) -> Array:
        reasons = self._faults(progress) + self._rules(progress)
        return ~jnp.array([holds for holds, _ in reasons]).any()

    def propose(self, progress: Progress) -> Array:
        space, size = self.mimic.space, self.mimic.population_size
        candidates = self.mimic.ask(jax.random.fold_in(self.key, progress.step), progress.state)
        rows = progress.step * size + jnp.arange(size, dtype=jnp.int32)
        if self.start is not None:
            candidates = jnp.where((rows < len(self.start))[:, None], self.start[rows], candidates)
        if self.resume is not None:
            # The fitness may have changed, so the old best is evaluated again.
            best = jnp.asarray(self.resume.best, space.dtype)[None]
            candidates = jnp.where(((rows == 0) & space.contains(best))[:, None], best, candidates)
        return candidates if self.repair is None else jax.vmap(self._repaired)(candidates)

    def _repaired(self, candidate: Array) -> Array:
        answer = call_traced("repair", self.repair, candidate, form="repair(candidate)")
        repaired = as_numbers("the result of repair", answer)
        if repaired.shape != candidate.shape:
            raise ValueError(f"repair must return one candidate, of shape {candidate.shape}.")
        return self.mimic.space.as_candidates(repaired, "the result of repair")

    def absorb(self, progress: Progress, candidates: Array, fitness: Array, spent: Any) -> Progress:
        """Learn from a batch, of which `spent` were evaluated. A run that has stopped stays so."""
        step, state, history, strayed = progress
        new, report = learn(self.mimic, self.mimic.as_population(candidates), fitness, state)
        count, running = state.evaluations + spent, self.running(progress)
        new, report = new._replace(evaluations=count), report._replace(evaluations=count)
        row = jnp.where(running, state.generations, self.stopping.generations)
        history = jax.tree.map(lambda h, r: h.at[row].set(r), history, report)
        if self.repair is not None:
            strayed |= running & ~self.mimic.space.contains(candidates).all()
        return Progress(step + 1, choose(running, new, state), history, strayed)

    def finish(self, progress: Progress) -> Result:
        """A run that no rule has stopped counts as stalled."""
        state, blank = progress.state, self._blank(progress.state)
        if state.growth is not None:
            found_just_now = state.stalled < 0
            champion = choose(found_just_now, state.distribution, state.growth.champion)
            state = state._replace(growth=state.growth._replace(champion=champion))
        generations = state.generations + (state.tally.rounds > 0).astype(jnp.int32)
        rows = jnp.minimum(jnp.arange(self.stopping.generations, dtype=jnp.int32), generations - 1)
        nothing = ~state.has_best, Status.NO_FITNESS
        conditions, codes = zip(
            *self._faults(progress), nothing, *self._rules(progress), strict=True
        )
        code = jnp.select(conditions, list(map(jnp.int32, codes)), jnp.int32(Status.STALLED))
        return Result(
            best=jnp.where(progress.strayed, self.mimic.space.blank(), state.best),
            best_fitness=jnp.where(progress.strayed, blank.best_fitness, state.best_fitness),
            evaluations=state.evaluations,
            generations=generations,
            status=StatusArray(code),
            history=jax.tree.map(
                lambda h, b: jnp.where(rows < 0, b, h[rows]), progress.history, blank
            ),
            state=state,
        )
