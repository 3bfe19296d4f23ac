"""Threefry-2x32, the generator behind `jax.random`, in a form that XLA can fuse.

`jax.random.bits` folds each block's two words into one, and on a CPU writes whole arrays to memory
between rounds. That would make a generation up to twice as slow.
"""

import jax.numpy as jnp
from jax import Array

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def threefry(seed: Array, high: Array, low: Array) -> tuple[Array, Array]:
    """Two random words for each 64-bit counter (high, low), from a seed of two words."""
    schedule = seed[0], seed[1], seed[0] ^ seed[1] ^ jnp.uint32(0x1BD11BDA)
    x, y = high + seed[0], low + seed[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[1 - group % 2]:
            x += y
            y = (y << rotation | y >> 32 - rotation) ^ x
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return x, y
