"""Resuming a sweep from its folder, and saving to it. Only the first process touches the folder."""

import contextlib
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxopt_models._sweep.checkpoints.agreement import has_shifted, unlike_runs
from jaxopt_models._sweep.checkpoints.difference import difference, has_same_source
from jaxopt_models._sweep.checkpoints.folder import as_folder, different, locked, write_manifest
from jaxopt_models._sweep.checkpoints.manifest import Manifest
from jaxopt_models._sweep.checkpoints.parts import Parts, open_checkpointer
from jaxopt_models._sweep.checkpoints.writer import Writer, save_failure
from jaxopt_models._sweep.names import WORKINGS
from jaxopt_models._sweep.processes import copy_from_first, failing_together, from_first
from jaxopt_models._sweep.running.chunks import Chunks

# With another compiler or device, rounding sends a few runs down another path.
_STRAY_SHARE = 0.1
_LEAST_REDONE = 32
# Chunks between the times at which processes ask whether saving has failed.
_ASK_EVERY = 8


class Checkpoint:
    def __init__(self, directory: Any, results: Sequence[np.ndarray]) -> None:
        self._folder, self._results = as_folder(directory), results
        self._stack = contextlib.ExitStack()
        self._writer: Writer | None = None
        self._added = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        self._stack.close()
        if kind is None:
            self._raise_if_unsaved()

    def resume(self, new: Manifest, calls_back: bool, chunks: Callable[[], Chunks]) -> list[range]:
        """Fill in the saved results, and return the runs that are missing."""
        is_first = jax.process_index() == 0
        saved, spans = new, []
        with failing_together():
            if is_first:
                saved, parts = self._open(new)
                spans = parts.spans(new["runs"])
                for span in spans:
                    parts.read(span, [leaf[span.start : span.stop] for leaf in self._results])
        ends = [end for span in spans for end in (span.start, span.stop)]
        upgraded = saved["programs"].keys().isdisjoint(new["programs"])
        ends, upgraded, same_source = from_first([ends, upgraded, has_same_source(saved, new)])
        if ends:
            for leaf in self._results:
                copy_from_first(leaf[: ends[-1]])
            if upgraded or calls_back:
                self._redo_some(ends, chunks(), new, upgraded, same_source)
        with failing_together():
            if is_first:
                parts.discard_unfinished()
                if upgraded:
                    self._write_manifest(saved | {"programs": saved["programs"] | new["programs"]})
                self._writer = Writer(parts, self._results)
                self._stack.callback(self._writer.close)
        gaps = map(range, [0, *ends[1::2]], [*ends[::2], new["runs"]])
        return [gap for gap in gaps if gap]

    def add(self, chunk: range) -> None:
        """Save these finished runs soon."""
        if self._writer is not None:
            self._writer.add(chunk)
        self._added += 1
        if jax.process_count() == 1 or self._added % _ASK_EVERY == 0:
            self._raise_if_unsaved()

    def _open(self, new: Manifest) -> tuple[Manifest, Parts]:
        open_checkpointer(self._folder)  # without Orbax, fail before making a folder
        saved = self._stack.enter_context(locked(self._folder))
        if saved is None:
            saved = new | {"seal": uuid.uuid4().hex}
            self._write_manifest(saved)
        elif "grid" in saved:
            raise different(self._folder, "it was made by sweep_grid")
        elif cause := difference(saved, new):
            raise different(self._folder, cause)
        return saved, Parts(self._folder, saved["seal"])

    def _write_manifest(self, manifest: Manifest) -> None:
        try:
            write_manifest(self._folder, manifest)
        except OSError as error:
            raise save_failure(self._folder, error) from error

    def _redo_some(
        self, ends: list[int], chunks: Chunks, new: Manifest, upgraded: bool, same_source: bool
    ) -> None:
        """Where the traces cannot show that `fn` is the same, its results must."""
        done = np.concatenate(list(map(np.arange, ends[::2], ends[1::2])))
        count = min(max(chunks.size, _LEAST_REDONE if upgraded else 1), len(done))
        rows = done[np.linspace(0, len(done) - 1, count).astype(int)]
        pieces = [chunks.compute(rows[i : i + chunks.size]) for i in range(0, count, chunks.size)]
        for leaf, result, *redone in zip(new["results"], self._results, *pieces, strict=True):
            saved, again = result[rows], np.concatenate(redone)
            unlike = unlike_runs(saved, again)
            if unlike <= upgraded * _STRAY_SHARE * count:
                continue
            # In a search such as MIMIC most runs stray, and the old are as good as the new.
            is_answer = not set(WORKINGS) & set(leaf["name"].split("."))
            if not (upgraded and same_source) or (is_answer and has_shifted(saved, again)):
                raise different(
                    self._folder,
                    f"fn now gives another {leaf['name']} in {unlike:,} of {count:,} saved runs "
                    "that were redone, so it has changed, or a library that it uses has",
                )

    def _raise_if_unsaved(self) -> None:
        with failing_together():
            if self._writer is not None and self._writer.error is not None:
                raise save_failure(self._folder, self._writer.error) from self._writer.error
