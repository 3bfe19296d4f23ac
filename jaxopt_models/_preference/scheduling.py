"""Running many preference problems, whose numbers of steps differ widely."""

from collections.abc import Callable
from typing import Any

from jax import lax

from jaxopt_models._batching import map_in_pieces, vmaps_in_pieces


def solve_each(solve: Callable[[Any], Any], batch: Any, points: Any, problems: int = 1) -> Any:
    """`jax.vmap(solve)(batch)`. A member holds up to `problems` envelope problems over `points`."""
    return map_in_pieces(solve, batch, problems * 4 * points.nbytes, uneven=True)


def for_each_consumer(solve: Callable[..., Any], prefs: Any, *others: Any, problems: int) -> Any:
    """`solve(prefs, *others)` without derivatives. A caller's `vmap` is run as in `solve_each`."""
    solve = vmaps_in_pieces(solve, problems * 4 * prefs.baskets.nbytes, uneven=True)
    return solve(*lax.stop_gradient((prefs, *others)))
