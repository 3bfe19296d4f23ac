"""What a row of the matrix is made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Size = tuple[int, ...]
# Takes a size. Gives a function of one problem's arrays, whose answer is one array.
Builder = Callable[[Size], Callable[..., Any]]


class Peer(NamedTuple):
    name: str
    module: str
    build: Builder
    in_jax: bool = False  # it goes through the same interfaces; any other runs in a loop
    batches_itself: bool = False  # it takes a batch, where `vmap` would not work
    float32: bool = False  # whether it can compute in that too
    share: float = 1  # of the work, for a peer that is too slow to do it all
    sizes: int = 3  # how many of them it can reach


class Feature(NamedTuple):
    name: str
    inputs: str
    sizes: tuple[Size, Size, Size]  # small, usual, and ten times that
    members: tuple[int, int, int]  # of a batch, at each size
    draw: Callable[[np.random.Generator, Size, bool], tuple]  # one problem; a slow one if True
    ours: Builder
    peers: tuple[Peer, ...] = ()
    differentiable: bool = True  # in its first array
    comparable: bool = True  # False where answers are random
    module: str = "jaxopt_models"


def at_any_size(fn: Callable[..., Any]) -> Builder:
    return lambda _: fn
