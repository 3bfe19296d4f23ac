"""`sweep`."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxopt_models._arrays import as_count
from jaxopt_models._batching import map_in_pieces, piece_size
from jaxopt_models._status import is_traced
from jaxopt_models._sweep.arguments import read_arguments
from jaxopt_models._sweep.checkpoints.callbacks import users_callbacks
from jaxopt_models._sweep.checkpoints.checkpoint import Checkpoint
from jaxopt_models._sweep.checkpoints.manifest import describe
from jaxopt_models._sweep.host import allocate_results, from_host, to_host
from jaxopt_models._sweep.processes import require_same
from jaxopt_models._sweep.running.chunks import Chunks
from jaxopt_models._sweep.running.memory import run_bytes
from jaxopt_models._sweep.running.progress import progress_bar
from jaxopt_models._sweep.running.tracing import Run, Traced, trace

# Runs can be slow however little memory they take, and a chunk is saved only when it ends.
_LEAST_SAVED_CHUNKS = 16
_NO_MESH = jax.sharding.AbstractMesh((), ())


def sweep(
    fn: Callable[[Any], Any],
    args: Any,
    *,
    batch_size: int | None = None,
    progress: bool | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """`jax.vmap(fn)(args)`, a chunk at a time, on all devices and hosts.

    Args:
        fn: a pure JAX function of one row of `args`. Let it close over the data that runs share.
        args: a pytree of arrays, with one row for each run. Lists and data frames will do.
        batch_size: the runs in a chunk, over all devices. By default it suits fn's use of memory.
        progress: whether to show a bar. By default it shows on terminals and in notebooks.
        checkpoint_dir: a folder for finished chunks. The same call then resumes from them.

    Under `jit`, `grad` or `vmap` the chunks become a loop in the caller's program, on its device.

    >>> sweep(lambda run: run["x"] ** run["power"], {"x": [2, 3, 4], "power": [3, 2, 1]}).tolist()
    [8, 9, 4]
    """
    if not callable(fn):
        raise ValueError(f"fn must be a function of one row of args, not {fn!r}.")
    batch_size = None if batch_size is None else as_count("batch_size", batch_size)
    args, runs = read_arguments(args)
    under_jit = is_traced((args, jax.device_put(0)))
    with contextlib.nullcontext() if under_jit else jax.sharding.use_abstract_mesh(_NO_MESH):
        traced = trace(fn, args)
    if traced.run.identity.uses_rbg_keys:
        raise ValueError(
            "fn draws from 'rbg' keys, whose numbers under vmap depend on the rest of the batch. "
            "Use JAX's default keys."
        )
    if under_jit or is_traced(traced.shared):
        if progress or checkpoint_dir is not None:
            raise ValueError(
                "progress and checkpoint_dir do not work under jit, grad or vmap. Transform fn "
                "instead, as in sweep(jax.grad(fn), args)."
            )
        return _in_callers_program(fn, args, traced.run, batch_size)

    results = allocate_results(runs, traced.run.result_types)
    with jax.set_mesh(None):
        if runs:
            _fill(results, fn, args, traced, batch_size, progress, checkpoint_dir)
        types, structure = jax.tree.flatten(traced.result)
        leaves = [from_host(data, t.dtype) for data, t in zip(results, types, strict=True)]
    return jax.tree.unflatten(structure, leaves)


def _in_callers_program(fn: Callable[[Any], Any], args: Any, run: Run, size: int | None) -> Any:
    member_bytes = run_bytes(run) if size is None else -(-piece_size(1) // size)
    # A gradient recomputes each chunk, or it would hold the intermediate values of them all.
    return map_in_pieces(jax.checkpoint(lambda row: fn(row)), args, member_bytes)


def _fill(
    results: list[np.ndarray],
    fn: Callable[[Any], Any],
    args: Any,
    traced: Traced,
    batch_size: int | None,
    progress: bool | None,
    directory: str | os.PathLike[str] | None,
) -> None:
    args = jax.tree.map(to_host, args)
    columns = jax.tree.leaves(args)
    runs, saved = len(columns[0]), directory is not None
    if saved or jax.process_count() > 1:
        manifest = describe(fn, args, traced)
    if jax.process_count() > 1:
        options = batch_size, saved
        require_same(
            {"args": manifest["args"], "fn or its data": manifest["programs"], "options": options}
        )

    @functools.cache  # a finished sweep compiles nothing
    def chunks() -> Chunks:
        return Chunks(traced, columns, batch_size, _LEAST_SAVED_CHUNKS if saved else 1)

    with contextlib.ExitStack() as stack:
        checkpoint, missing = None, [range(runs)]
        if directory is not None:
            checkpoint = stack.enter_context(Checkpoint(directory, results))
            calls_back = bool(users_callbacks(traced.run.identity.callbacks))
            missing = checkpoint.resume(manifest, calls_back, chunks)
        count = stack.enter_context(progress_bar(progress, runs, runs - sum(map(len, missing))))
        for chunk in chunks().fill(results, missing) if missing else ():
            if checkpoint is not None:
                checkpoint.add(chunk)
            count(len(chunk))
