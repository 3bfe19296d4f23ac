"""The least utility values that agree with the data, given u(target) = 0.

They are the least solution of u ≥ T(u), where T(u)ᵢ is the best of basket i's moves: a pair, worth
uⱼ plus its margin, or the envelope of u at aᵢ. Policy iteration finds it: choose each basket's best
move, solve the linear system of those moves, and repeat until no move gains.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import select, varying_like
from jaxopt_models._derivatives import first_order_only
from jaxopt_models._preference.envelope.mixtures import best_mixture
from jaxopt_models._preference.scheduling import solve_each
from jaxopt_models._preference.valuation.markov_chain import factorize
from jaxopt_models._preference.valuation.moves import Move, jump, mix, transitions
from jaxopt_models._status import Status, first_status


class Values(NamedTuple):
    """Each value as a sum of two floats.

    Consistent data can need values of 1e8 and more, whose margins of 1 still decide the policy.
    """

    high: Array
    low: Array

    def above(self, basket: Array) -> Array:
        return (self.high - self.high[basket]) + (self.low - self.low[basket])

    def plus(self, change: Array) -> "Values":
        change += self.low
        high = self.high + change
        absorbed = high - self.high
        return Values(high, (self.high - (high - absorbed)) + (change - absorbed))


class Solution(NamedTuple):
    values: Values  # (m + 1,), the target last
    policy: Move
    slopes: Array  # (m, n) a supporting plane at each basket
    code: Array


def least_values(points: Array, margins: Array, active: Array, max_slope: Array | None) -> Solution:
    """Solve for the active points; `points` is (n, m + 1), with the target last.

    `margins` (m, m) is the table of the stated pairs.

    Every basket starts with a jump to the target. Under `max_slope` that is a real move, at a
    price. Otherwise it is free, and says that active baskets are worth at least 0.
    """
    goods, count = points.shape[0], points.shape[1] - 1
    baskets = jnp.arange(count, dtype=jnp.int32)
    eps = float(jnp.finfo(points.dtype).eps)
    zeros = jnp.zeros(goods, points.dtype)

    def jump_to_target(basket: Array) -> Move:
        if max_slope is None:
            return jump(count, zeros[0], zeros, stated=True)
        overshoot = jnp.maximum(points[:, -1] - points[:, basket], 0)
        return jump(count, -(overshoot * max_slope).sum(), overshoot, stated=False)

    def improve(values: Values, floor: Array, own: tuple[Array, Move, Array]) -> tuple[Any, ...]:
        basket, move, slope = own
        relative, x = values.above(basket), points[:, basket]
        mixture, slope, bounded, verified = best_mixture(
            points, x, active, relative, max_slope, slope, skip=~active[basket]
        )
        mixed = mix(mixture, max_slope)
        offers = jnp.where(active[:-1], relative[:-1] + margins[basket], -jnp.inf)
        partner = offers.argmax().astype(jnp.int32)
        pair = jump(partner, margins[basket, partner], zeros, stated=True)

        # A gain counts only for what exceeds its rounding error.
        spans = (slope * mixture.mean(jnp.abs(points - x[:, None]))).sum()
        mix_gain = mixed.gain(relative) - 16 * eps * (mixture.mean(jnp.abs(relative)) + spans)
        pair_gain = offers[partner] - 16 * eps * jnp.abs(relative[partner])
        noise = jnp.abs(move.gain(relative)) + floor
        better = active[basket] & (jnp.maximum(mix_gain, pair_gain) > 4 * noise)
        move = select(better, select(mix_gain > pair_gain, mixed, pair), move)
        return move, slope, better, (bounded & verified) | ~active[basket]

    def evaluate(values: Values, policy: Move) -> tuple[Values, Array]:
        chain = factorize(transitions(policy, count + 1))

        def refine(_: Array, values: Values) -> Values:
            gains = jax.vmap(lambda i, move: move.gain(values.above(i)))(baskets, policy)
            return values.plus(chain.total(gains))

        return lax.fori_loop(0, 4, refine, values), chain.absorbs()

    def one_round(carry: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        (values, policy, slopes, _), _, rounds = carry
        values, absorbs = evaluate(values, policy)
        sound = absorbs & jnp.isfinite(values.high).all()
        # Moves that tie but for rounding could take turns for ever, so the floor creeps up.
        size = jnp.abs(values.high).max()
        floor = eps * (eps * size + jnp.minimum(size, 1) * rounds.astype(size.dtype) ** 2 / 8)
        policy, slopes, better, verified = solve_each(
            partial(improve, values, floor), (baskets, policy, slopes), points
        )
        # A cycle that gains for ever is a contradiction; the classes have ruled out all others.
        cycle = Status.NOT_CONVERGED if max_slope is None else Status.SLOPE_TOO_SMALL
        margins_lost = (margins > 0).any() & (eps * eps * size > 0.01)
        unproven = better.any() | ~verified.all() | margins_lost
        code = first_status((~sound, cycle), (unproven, Status.NOT_CONVERGED))
        # Values only rise, so lost margins stay lost. Under `max_slope` a cycle may yet be found.
        hopeless = margins_lost & (max_slope is None)
        return Solution(values, policy, slopes, code), sound & better.any() & ~hopeless, rounds + 1

    nothing = jnp.zeros(count + 1, points.dtype)
    start = Solution(
        values=Values(nothing, nothing),
        policy=jax.vmap(jump_to_target)(baskets),
        slopes=jnp.zeros((count, goods), points.dtype),
        code=jnp.int32(Status.SOLVED),
    )
    return lax.while_loop(
        lambda carry: carry[1] & (carry[2] < count + 50),
        one_round,
        varying_like((start, active.any(), jnp.int32(0)), points, margins, max_slope),
    )[0]


@jax.custom_jvp
def differentiable(
    values: Array, solution: Solution, points: Array, max_slope: Array | None, margins: Array | None
) -> Array:
    """`values`, with the derivative that the solution's values have under its final policy.

    Pass the table of `margins` only if it varies.
    """
    return values


@differentiable.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, (_, policy, slopes, _), *inputs = primals
    d_points, d_max_slope, d_margins = tangents[2:]
    change = jax.vmap(Move.reward_change, (0, 0, None, 1, None))
    d_rewards = change(policy, slopes, d_points, d_points[:, :-1], d_max_slope)
    if d_margins is not None:
        partner = policy.mixture.members[:, :1]
        d_margin = jnp.take_along_axis(d_margins, partner, 1, mode="fill", fill_value=0)
        d_rewards += jnp.where(policy.stated, d_margin[:, 0], 0)
    chain = factorize(transitions(policy, len(values)))
    return first_order_only(values, inputs), chain.total(d_rewards)
