"""The least utility values that agree with the data, given u(target) = 0.

They are the least solution of u ≥ T(u), where T(u)ᵢ is the best of basket i's moves: a pair, worth
uⱼ plus its margin, or the envelope of u at aᵢ. Policy iteration finds it: choose each basket's best
move, solve the linear system of those moves, and repeat until no move gains.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.derivatives import first_order_only
from jaxopt_models._preference.markov_chain import Chain, factorize
from jaxopt_models._preference.mixtures import Mixture, best_mixture
from jaxopt_models._preference.preferences import Pairs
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


class Move(NamedTuple):
    mixture: Mixture
    reward: Array
    stated: Array  # it holds wherever the baskets lie

    def gain(self, values: Array) -> Array:
        return self.mixture.mean(values) + self.reward


class Solution(NamedTuple):
    values: Values  # (m + 1,), the target last
    policy: Move
    chain: Chain
    slopes: Array  # (m, n) a supporting plane at each basket
    code: Array


def _jump(destination: Array | int, reward: Array, overshoot: Array, *, stated: bool) -> Move:
    size = len(overshoot) + 1
    shares = jnp.eye(size, dtype=reward.dtype)[0]
    mixture = Mixture(jnp.full(size, destination, jnp.int32), shares, overshoot)
    return Move(mixture, reward, jnp.array(stated))


def _choose(condition: Array, first: Move, second: Move) -> Move:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def least_values(points: Array, pairs: Pairs, active: Array, max_slope: Array | None) -> Solution:
    """Solve for the active points; `points` is (n, m + 1), with the target last.

    Every basket starts with a jump to the target. Under `max_slope` that is a real move, at a
    price. Otherwise it is free, and says that active baskets are worth at least 0.
    """
    goods, count = points.shape[0], points.shape[1] - 1
    baskets = jnp.arange(count, dtype=jnp.int32)
    eps = float(jnp.finfo(points.dtype).eps)
    zeros = jnp.zeros(goods, points.dtype)

    def jump_to_target(basket: Array) -> Move:
        if max_slope is None:
            return _jump(count, zeros[0], zeros, stated=True)
        overshoot = jnp.maximum(points[:, -1] - points[:, basket], 0)
        return _jump(count, -(overshoot * max_slope).sum(), overshoot, stated=False)

    def improve(
        values: Values, floor: Array, basket: Array, move: Move, slope: Array
    ) -> tuple[Any, ...]:
        relative, x = values.above(basket), points[:, basket]
        mixture, slope, bounded, verified = best_mixture(
            points, x, active, relative, max_slope, slope, skip=~active[basket]
        )
        mix = Move(mixture, zeros[0] - mixture.cost(max_slope), jnp.array(False))
        margins = pairs.strict[basket].astype(x.dtype)
        offers = jnp.where(pairs.stated[basket] & active[:-1], relative[:-1] + margins, -jnp.inf)
        partner = offers.argmax().astype(jnp.int32)
        pair = _jump(partner, margins[partner], zeros, stated=True)

        # A gain counts only for what exceeds its rounding error.
        spans = (slope * mixture.mean(jnp.abs(points - x[:, None]))).sum()
        mix_gain = mix.gain(relative) - 16 * eps * (mixture.mean(jnp.abs(relative)) + spans)
        # The basket itself is in a best mixture only alone; any other weight is rounding error.
        mix_gain = jnp.where(
            ((mixture.members == basket) & (mixture.shares > 0)).any(), -jnp.inf, mix_gain
        )
        pair_gain = offers[partner] - 16 * eps * jnp.abs(relative[partner])
        noise = jnp.abs(move.gain(relative)) + floor
        better = active[basket] & (jnp.maximum(mix_gain, pair_gain) > 4 * noise)
        move = _choose(better, _choose(mix_gain > pair_gain, mix, pair), move)
        return move, slope, better, (bounded & verified) | ~active[basket]

    def evaluate(values: Values, policy: Move) -> tuple[Values, Chain]:
        members, shares = policy.mixture.members, policy.mixture.shares
        transitions = jnp.zeros((count, count + 1), points.dtype)
        chain = factorize(transitions.at[baskets[:, None], members].add(shares))

        def refine(_: Array, values: Values) -> Values:
            gains = jax.vmap(lambda i, move: move.gain(values.above(i)))(baskets, policy)
            return values.plus(chain.total(gains))

        return lax.fori_loop(0, 4, refine, values), chain

    def one_round(carry: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        (values, policy, _, slopes, _), _, rounds = carry
        values, chain = evaluate(values, policy)
        sound = chain.absorbs() & jnp.isfinite(values.high).all()
        # Moves that tie but for rounding could take turns for ever, so the floor creeps up.
        size = jnp.abs(values.high).max()
        floor = eps * (eps * size + jnp.minimum(size, 1) * rounds.astype(size.dtype) ** 2 / 8)
        policy, slopes, better, verified = jax.vmap(improve, (None, None, 0, 0, 0))(
            values, floor, baskets, policy, slopes
        )
        # A cycle that gains for ever is a contradiction; the classes have ruled out all others.
        cycle = Status.NOT_CONVERGED if max_slope is None else Status.SLOPE_TOO_SMALL
        margins_lost = pairs.strict.any() & (eps * eps * size > 0.01)
        unproven = better.any() | ~verified.all() | margins_lost
        code = first_status((~sound, cycle), (unproven, Status.NOT_CONVERGED))
        return Solution(values, policy, chain, slopes, code), sound & better.any(), rounds + 1

    nothing = jnp.zeros(count + 1, points.dtype)
    start = Solution(
        values=Values(nothing, nothing),
        policy=jax.vmap(jump_to_target)(baskets),
        chain=Chain(jnp.eye(count, dtype=points.dtype)),
        slopes=jnp.zeros((count, goods), points.dtype),
        code=jnp.int32(Status.SOLVED),
    )
    return lax.while_loop(
        lambda carry: carry[1] & (carry[2] < count + 50),
        one_round,
        varying_like((start, active.any(), jnp.int32(0)), points, pairs, max_slope),
    )[0]


@jax.custom_jvp
def differentiable(
    values: Array, solution: Solution, points: Array, max_slope: Array | None
) -> Array:
    """`values`, with the derivative that the solution's values have under its final policy."""
    return values


@differentiable.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, solution, *inputs = primals
    d_points, d_max_slope = tangents[2:]
    slopes = jnp.where(solution.policy.stated[:, None], 0, solution.slopes)
    change = jax.vmap(Mixture.height_change, (0, 0, None, 1, None))
    d_rewards = change(solution.policy.mixture, slopes, d_points, d_points[:, :-1], d_max_slope)
    return first_order_only(values, inputs), solution.chain.total(d_rewards)
