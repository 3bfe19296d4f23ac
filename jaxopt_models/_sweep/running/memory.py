"""How many runs a device takes at once."""

import functools
import math
from typing import Any

import jax
from jax.extend.core import Literal, jaxprs_in_params

from jaxopt_models._sweep.running.tracing import Run

# A CPU is fastest while a chunk stays in cache, and this much work hides the cost of starting it.
_CPU_CHUNK = 2**23
_CPU_LIMIT = 2**28
_TRIAL_SIZE = 1024


def chunk_bytes() -> tuple[int, int]:
    """The memory to aim for on each device, and the most to accept."""
    capacity = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if jax.default_backend() == "cpu" or not capacity:
        return _CPU_CHUNK, _CPU_LIMIT
    return capacity // 16, capacity // 4  # several chunks are under way, beside the user's data


def _bytes(aval: Any) -> int:
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "shape") else 0


def _peak(jaxpr: Any, known: dict[Any, int]) -> int:
    """The most that its intermediate values and results take at any one time."""
    if jaxpr not in known:
        live = {v for v in jaxpr.outvars if not isinstance(v, Literal)}
        inputs = {*jaxpr.constvars, *jaxpr.invars}
        peak = held = sum(_bytes(v.aval) for v in live - inputs)
        for equation in reversed(jaxpr.eqns):
            made = sum(_bytes(v.aval) for v in live.intersection(equation.outvars))
            read = {v for v in equation.invars if not isinstance(v, Literal)} - live - inputs
            live |= read
            held += sum(_bytes(v.aval) for v in read) - made
            inner = [_peak(inner, known) for inner in jaxprs_in_params(equation.params)]
            peak = max(peak, held + max([made, *inner]))
        known[jaxpr] = peak
    return known[jaxpr]


@functools.lru_cache(32)
def run_bytes(run: Run) -> int:
    """What one more run adds to a chunk. It is read from the trace, since compiling is slow."""
    shared, row = run.input_types
    rows = [jax.ShapeDtypeStruct((_TRIAL_SIZE, *t.shape), t.dtype) for t in row]
    jaxpr = jax.make_jaxpr(jax.vmap(run, (None, 0)))(shared, rows).jaxpr
    return max(_peak(jaxpr, {}) // _TRIAL_SIZE + sum(map(_bytes, row)), 1)


def compiled_bytes(compiled: Any, shared: list[Any]) -> int:
    """What a chunk takes on one device, by the compiler's own count."""
    used = compiled.memory_analysis()
    total = used.temp_size_in_bytes + used.argument_size_in_bytes + used.output_size_in_bytes
    return total - sum(map(_bytes, shared))


def even_size(runs: int, most: int) -> int:
    """The least size that needs no more chunks than `most` does, and so wastes the least."""
    return -(-runs // -(-runs // max(most, 1)))
