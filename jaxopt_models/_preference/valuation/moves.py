"""A move is one constraint on a basket: its u ≥ the mean of u over a mixture, plus a reward."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._preference.envelope.mixtures import Mixture


class Move(NamedTuple):
    mixture: Mixture
    reward: Array
    stated: Array  # it holds wherever the baskets lie

    def gain(self, values: Array) -> Array:
        return self.mixture.mean(values) + self.reward

    def reward_change(
        self, slope: Array, d_points: Array, d_x: Array, d_max_slope: Array | None
    ) -> Array:
        """What a change of the baskets is worth to the move, to first order."""
        slope = jnp.where(self.stated, 0, slope)
        return self.mixture.height_change(slope, d_points, d_x, d_max_slope)


def jump(destination: Array | int, reward: Array, overshoot: Array, *, stated: bool) -> Move:
    """A move to a single basket."""
    size = len(overshoot) + 1
    shares = jnp.eye(size, dtype=reward.dtype)[0]
    mixture = Mixture(jnp.full(size, destination, jnp.int32), shares, overshoot)
    return Move(mixture, reward, jnp.array(stated))


def mix(mixture: Mixture, max_slope: Array | None) -> Move:
    return Move(
        mixture, jnp.zeros_like(mixture.shares[0]) - mixture.cost(max_slope), jnp.array(False)
    )


def transitions(moves: Move, states: int) -> Array:
    """One row of probabilities for each move."""
    members, shares, _ = moves.mixture
    rows = jnp.arange(len(members), dtype=jnp.int32)[:, None]
    return jnp.zeros((len(members), states), shares.dtype).at[rows, members].add(shares)
