"""Saving finished chunks in the background, several to a part."""

import errno
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxopt_models._sweep.checkpoints.parts import Parts

# A save costs as much as many small chunks, and every part is read on resuming. So saves are a
# tenth of the time so far apart, within these limits in seconds.
_LEAST_PAUSE, _MOST_PAUSE = 0.5, 60
_PART_BYTES = 2**26


def save_failure(folder: Path, error: Exception) -> OSError:
    """TensorStore reports the system's errors only as text."""
    causes = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
    code = next((code for code in causes if os.strerror(code) in str(error)), None)
    message = (
        f"Could not save to {folder}: {error if code is None else os.strerror(code)}. The runs "
        "saved so far are kept. Free some space or move the folder, and repeat the call."
    )
    return OSError(message) if code is None else OSError(code, message)


class Writer:
    def __init__(self, parts: Parts, results: Sequence[np.ndarray]) -> None:
        self._parts, self._results = parts, results
        self._most_runs = _PART_BYTES // max(sum(leaf[:1].nbytes for leaf in results), 1)
        self._waiting: list[range] = []
        self._changed, self._closed = threading.Condition(), threading.Event()
        self.error: Exception | None = None
        self._thread = threading.Thread(target=self._keep_saving, name="sweep checkpoints")
        self._thread.start()

    def add(self, chunk: range) -> None:
        with self._changed:
            last = self._waiting[-1] if self._waiting else None
            if last and last.stop == chunk.start and len(last) + len(chunk) <= self._most_runs:
                chunk = range(self._waiting.pop().start, chunk.stop)
            self._waiting.append(chunk)
            self._changed.notify()

    def close(self) -> None:
        """Save what is left."""
        with self._changed:
            self._closed.set()
            self._changed.notify()
        self._thread.join()

    def _take(self) -> list[range]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed.is_set())
            spans, self._waiting = self._waiting, []
        return spans

    def _keep_saving(self) -> None:
        start = time.monotonic()
        try:
            while spans := self._take():
                for span in spans:
                    self._parts.write(
                        span, [leaf[span.start : span.stop] for leaf in self._results]
                    )
                pause = (time.monotonic() - start) / 10
                self._closed.wait(min(max(pause, _LEAST_PAUSE), _MOST_PAUSE))
        except Exception as error:
            self.error = error
            self._parts.discard_unfinished()
