"""The saved results of consecutive runs. Each part is an Orbax checkpoint, and never changes."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxopt_models._sweep.checkpoints.folder import damaged
from jaxopt_models._sweep.host import as_bytes

_CHECKSUM_BYTES = 32


def _name(span: range) -> str:
    return f"runs-{span.start:010}-{span.stop:010}"


def open_checkpointer(folder: Path) -> Any:
    try:
        import orbax.checkpoint as ocp
    except ImportError as error:
        message = "Checkpoints need Orbax: pip install 'jaxopt-models[checkpoint]'."
        raise ImportError(message) from error

    # One process does all the reading and writing, and waits for no other.
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    # With OCDBT, Orbax takes brackets in the path for a pattern and writes what it cannot read.
    # Without it, Orbax logs a warning at each save. It reads both layouts.
    use_ocdbt = "[" not in str(folder)
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=use_ocdbt, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


class Parts:
    """`seal` is unique to the folder, so a part from another sweep fails its checksum."""

    def __init__(self, folder: Path, seal: str) -> None:
        self._folder, self._seal, self._checkpointer = folder, seal, open_checkpointer(folder)

    def _checksum(self, span: range, pieces: Sequence[np.ndarray]) -> np.ndarray:
        digest = hashlib.sha256(f"{self._seal}/{_name(span)}".encode())
        for piece in pieces:
            digest.update(piece.data)
        return np.frombuffer(digest.digest(), np.uint8)

    def spans(self, runs: int) -> list[range]:
        """The runs in each part, in order."""
        found = (re.fullmatch(r"runs-(\d+)-(\d+)", path.name) for path in self._folder.iterdir())
        spans = [range(int(match[1]), int(match[2])) for match in found if match]
        spans.sort(key=lambda span: span.start)
        for span, end in zip(spans, [*(s.start for s in spans[1:]), runs], strict=False):
            if not span.start < span.stop <= end:
                raise self._damaged(span, "overlaps another part or lies beyond the last run")
        return spans

    def write(self, span: range, leaves: Sequence[np.ndarray]) -> None:
        """Orbax gives the part its name only once it is whole."""
        pieces = [as_bytes(leaf) for leaf in leaves]
        content = np.concatenate([*pieces, self._checksum(span, pieces)])
        self._checkpointer.save(self._folder / _name(span), {"bytes": content})

    def read(self, span: range, leaves: Sequence[np.ndarray]) -> None:
        """Fill these contiguous arrays."""
        try:
            content = self._checkpointer.restore(self._folder / _name(span))["bytes"]
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise self._damaged(span, "cannot be read") from error
        content, stored = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        if not np.array_equal(stored, self._checksum(span, [content])):
            raise self._damaged(span, "fails its checksum")
        for leaf in leaves:
            as_bytes(leaf)[:], content = content[: leaf.nbytes], content[leaf.nbytes :]

    def discard_unfinished(self) -> None:
        for path in self._folder.glob("runs-*.orbax-checkpoint-tmp*"):
            shutil.rmtree(path, ignore_errors=True)

    def _damaged(self, span: range, cause: str) -> ValueError:
        remedy = "Delete that part, and the same call redoes its runs."
        return damaged(self._folder, f"{_name(span)} {cause}", remedy)
