"""What MIMIC learns from a population: select, remember the best, and fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from mimic_jax._batching import choose, when
from mimic_jax._growth import CAPACITY, kept_or_rejected
from mimic_jax._models.dependency import Learnt
from mimic_jax._selection import merit, select
from mimic_jax._state import Generation, State, Tally, no_tally

if TYPE_CHECKING:
    from mimic_jax._mimic import MIMIC

# Entropy is estimated from this many candidates.
_ENTROPY_SAMPLE = 64


def _with_best(
    state: State, candidates: Array, fitness: Array, present: Array, minimize: bool
) -> State:
    merits = merit(fitness, minimize)
    winner = (present & (merits == merits.max(where=present, initial=0))).argmax()
    challenge = fitness[winner].astype(state.best_fitness.dtype)
    better = merit(challenge, minimize) > merit(state.best_fitness, minimize)
    improved = present[winner] & (better | ~state.has_best)
    return state._replace(
        best=jnp.where(improved, candidates[winner], state.best),
        best_fitness=jnp.where(improved, challenge, state.best_fitness),
        has_best=state.has_best | improved,
        stalled=jnp.where(improved, -1, state.stalled),
    )


def _end_generation(mimic: MIMIC, state: State, pool: Array, kept: Array, merits: Array) -> State:
    fitted = choose(kept.any(), mimic.model.fit(state.distribution, pool, kept), state.distribution)
    growth = state.growth
    if growth is not None:
        leads = merits[0] >= merit(state.best_fitness, mimic.minimize)
        growth = growth._replace(champion=choose(leads, fitted, growth.champion))
        growth, restart = growth.after_generation(merits, mimic.population_size, mimic.space)
        again = getattr(mimic.model, "restart", lambda _, space: mimic.model.init(space))
        fitted = choose(restart, again(fitted, mimic.space), fitted)
    return state._replace(
        distribution=fitted,
        generations=state.generations + 1,
        stalled=state.stalled + 1,
        tally=no_tally(state.best_fitness.dtype),
        growth=growth,
    )


def _entropy(distribution: Any, candidates: Array) -> Array:
    if isinstance(distribution, Learnt):
        return -distribution.log_prob(candidates[:_ENTROPY_SAMPLE]).mean().astype(jnp.float32)
    return jnp.float32(distribution.entropy() if hasattr(distribution, "entropy") else jnp.nan)


@jax.jit
def learn(
    mimic: MIMIC, candidates: Array, fitness: Array, state: State, inside: Array | None = None
) -> tuple[State, Generation]:
    """`tell` without its checks. Only candidates that are `inside` count; by default, all."""
    # With an invalid setting nothing is learnt, so that no best appears.
    valid = ~jnp.array([holds for holds, _ in mimic.faults()]).any()
    dtype, size, growth = state.best_fitness.dtype, len(fitness), state.growth
    counted = ~jnp.isnan(fitness) & (True if inside is None else inside)
    tally = Tally(
        state.tally.rounds + 1,
        state.tally.total + fitness.astype(state.tally.total.dtype).sum(where=counted),
        state.tally.counted + counted.sum(dtype=jnp.int32),
    )
    pool, scores, present = candidates, fitness, valid & counted
    rounds, room = jnp.int32(1), size
    if growth is not None:
        # New candidates come first, so that they win ties and the search drifts on plateaus.
        batch = candidates, fitness.astype(dtype), present
        pool, scores, present = (
            jnp.append(*pair, 0) for pair in zip(batch, growth.archive, strict=True)
        )
        rounds, room = growth.rounds, CAPACITY

    merits = merit(scores, mimic.minimize)
    wanted = jnp.asarray(mimic.keep_fraction, float) * (size * rounds).astype(float)
    kept, marginal = select(merits, present, wanted, mimic.selection == "threshold", room)
    state = _with_best(state, candidates, fitness, present[:size], mimic.minimize)
    report = Generation(
        best_fitness=state.best_fitness,
        threshold=scores[marginal].astype(dtype),
        mean_fitness=tally.total / tally.counted.astype(tally.total.dtype),
        evaluations=state.evaluations + size,
        entropy=_entropy(state.distribution, candidates),
        population_size=rounds * size,
    )
    state = state._replace(evaluations=report.evaluations, tally=tally)
    extremes = jnp.stack([merits.max(where=present, initial=0), merits[marginal]])

    def end(state: State) -> State:
        rows = pool if growth is None else pool[kept_or_rejected(kept, size)]
        return _end_generation(mimic, state, rows, kept, extremes)

    if growth is None:
        return end(state), report
    archive = growth.archive.updated(candidates, scores[:size], kept)
    state = state._replace(growth=growth._replace(archive=archive))
    return when(tally.rounds >= rounds, end, state, pool, kept, mimic), report
