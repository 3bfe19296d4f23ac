"""What the processes of `jax.distributed` tell one another. One process tells nothing."""

import builtins
import contextlib
import hashlib
import json
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxopt_models._sweep.host import as_bytes

_BLOCK = 2**24  # bytes


def from_first(value: Any) -> Any:
    """The first process's value, which JSON must be able to hold."""
    if jax.process_count() == 1:
        return value
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(text))))
    room = 2 ** max(length.bit_length(), 10)  # each size compiles
    return json.loads(bytes(multihost_utils.broadcast_one_to_all(np.resize(text, room))[:length]))


def copy_from_first(array: np.ndarray) -> None:
    """Overwrite a contiguous array with the first process's."""
    if jax.process_count() > 1:
        for start in range(0, array.nbytes, _BLOCK):
            block = as_bytes(array)[start : start + _BLOCK]
            block[:] = multihost_utils.broadcast_one_to_all(block)


def require_same(parts: dict[str, Any]) -> None:
    """Each process works on its own copy, so copies that differ would be mixed in one result."""
    digests = [hashlib.sha256(json.dumps(part).encode()).digest() for part in parts.values()]
    ours = np.array([list(digest) for digest in digests], np.uint8)
    differs = (multihost_utils.process_allgather(ours) != ours).any((0, 2))
    if differs.any():
        raise ValueError(
            f"The processes differ in {list(parts)[differs.argmax()]}. Each must make the same "
            "call with all of the data, from the same seeds and versions."
        )


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """If the first process fails inside, all do. The others would otherwise wait for it."""
    try:
        yield
    except Exception as error:
        kinds = ValueError, OSError, ImportError, Exception
        from_first([next(kind.__name__ for kind in kinds if isinstance(error, kind)), str(error)])
        raise
    if failure := from_first(None):
        raise getattr(builtins, failure[0])(failure[1])
