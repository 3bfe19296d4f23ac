"""One compiled program that does a chunk of runs on all devices."""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding

from jaxopt_models._lapack import can_deadlock, off_the_pool
from jaxopt_models._sweep.host import shareable, to_host, unwrap
from jaxopt_models._sweep.processes import from_first
from jaxopt_models._sweep.running.memory import chunk_bytes, compiled_bytes, even_size, run_bytes
from jaxopt_models._sweep.running.tracing import Run, Traced

_AXIS = "sweep"
_UNDER_WAY = 3  # chunks, so that the devices work while the host copies


@functools.lru_cache(32)
def chunk_program(run: Run, mesh: Mesh) -> Any:
    """Unlike a `vmap` over sharded arrays, `shard_map` lets each device leave its loops alone."""
    share = jax.vmap(run, (None, 0))
    runs = jax.shard_map(
        off_the_pool(share) if can_deadlock(mesh.local_devices) else share,
        mesh=mesh,
        in_specs=(jax.P(), jax.P(_AXIS)),
        out_specs=jax.P(_AXIS),
        check_vma=False,  # an ordinary function need not pass this check
    )
    # Every process returns the whole result.
    spec = jax.P() if mesh.is_multi_process else jax.P(_AXIS)
    return jax.jit(runs, out_shardings=NamedSharding(mesh, spec))


@functools.lru_cache(128)  # asking the compiler takes longer than a small sweep does
def _needed_bytes(run: Run, mesh: Mesh, share: int) -> int:
    """What `share` runs take on each device. The sweep then finds that program compiled."""
    everywhere, split = NamedSharding(mesh, jax.P()), NamedSharding(mesh, jax.P(_AXIS))
    shared, row = run.input_types
    inputs = (
        [jax.ShapeDtypeStruct(t.shape, t.dtype, sharding=everywhere) for t in shared],
        [jax.ShapeDtypeStruct((share * mesh.size, *t.shape), t.dtype, sharding=split) for t in row],
    )
    return compiled_bytes(chunk_program(run, mesh).lower(*inputs).compile(), shared)


def _place(array: np.ndarray, sharding: NamedSharding) -> Array:
    return jax.make_array_from_process_local_data(sharding, array, array.shape)


def _replicate(leaf: Any, mesh: Mesh) -> Array:
    everywhere = NamedSharding(mesh, jax.P())
    if jax.default_backend() == "cpu" or mesh.is_multi_process:
        return _place(shareable(to_host(leaf)), everywhere)
    return jax.device_put(unwrap(leaf), everywhere)


class Chunks:
    """Does any runs of a sweep, `size` at a time."""

    def __init__(
        self,
        traced: Traced,
        columns: Sequence[np.ndarray],
        batch_size: int | None,
        least_chunks: int,
    ) -> None:
        run, runs = traced.run, len(columns[0])
        most = min(batch_size or runs, runs)
        devices = jax.devices() if jax.process_count() > 1 else jax.devices()[:most]
        self._mesh = mesh = Mesh(devices, _AXIS)
        self._program, self._split = chunk_program(run, mesh), NamedSharding(mesh, jax.P(_AXIS))
        self._columns, self._types = columns, run.input_types[1]
        self._shared = [_replicate(leaf, mesh) for leaf in traced.shared]

        each = -(-runs // len(devices))
        if batch_size is None:
            share = self._default_share(run, each, -(-each // least_chunks))
        else:
            share = min(max(batch_size // len(devices), 1), each)
        self.size = share * len(devices)

    def _default_share(self, run: Run, runs: int, most: int) -> int:
        """Runs for each device. The compiler may need far more memory than the trace shows."""
        aim, limit = chunk_bytes()
        # XLA compiles a batch of one differently, and it then rounds unlike any larger batch.
        least = 2 if 2 * run_bytes(run) <= limit else 1
        # With only a few runs, it leaves a device's spare cores idle.
        usual = max(aim // run_bytes(run), min(limit // (4 * run_bytes(run)), 16))
        share = from_first(even_size(runs, max(min(usual, most), least)))
        needed = _needed_bytes(run, self._mesh, share)
        return from_first(even_size(runs, share * limit // needed) if needed > limit else share)

    def _start(self, rows: Any) -> list[Array]:
        inputs = []
        for column, kind in zip(self._columns, self._types, strict=True):
            chunk = np.asarray(column[rows], kind.dtype)
            if spare := self.size - len(chunk):
                # A real run fills up the last chunk: on zeros, `fn` might never end.
                chunk = np.concatenate([chunk, chunk[-1:].repeat(spare, 0)])
            inputs.append(_place(chunk, self._split))
        return self._program(self._shared, inputs)

    def compute(self, rows: np.ndarray) -> list[np.ndarray]:
        """The results of up to `size` runs, by number."""
        return [np.asarray(leaf)[: len(rows)] for leaf in self._start(rows)]

    def fill(self, results: Sequence[np.ndarray], spans: Iterable[range]) -> Iterator[range]:
        """Write these runs into `results`, and yield each chunk when it is there."""
        queue: collections.deque[tuple[range, list[Any]]] = collections.deque()

        def collect() -> range:
            chunk, leaves = queue.popleft()
            for result, leaf in zip(results, leaves, strict=True):
                result[chunk.start : chunk.stop] = np.asarray(leaf)[: len(chunk)]
            return chunk

        def is_due() -> bool:
            if len(queue) == _UNDER_WAY:
                return True
            # Processes must keep in step, whatever their timing.
            return jax.process_count() == 1 and all(leaf.is_ready() for leaf in queue[0][1])

        for span in spans:
            for start in range(0, len(span), self.size):
                chunk = span[start : start + self.size]
                queue.append((chunk, self._start(slice(chunk.start, chunk.stop))))
                for leaf in queue[-1][1]:
                    leaf.copy_to_host_async()
                while queue and is_due():
                    yield collect()
        while queue:
            yield collect()
