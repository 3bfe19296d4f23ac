"""A progress bar where someone can see it."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax

_QUIET_SECONDS = 1  # a sweep that ends sooner shows no bar, unless one was asked for


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _has_tqdm() -> bool:
    return importlib.util.find_spec("tqdm") is not None


@contextlib.contextmanager
def progress_bar(progress: bool | None, total: int, done: int) -> Iterator[Callable[[int], Any]]:
    """Gives the function that counts finished runs."""
    if progress and not _has_tqdm():
        raise ImportError("progress needs tqdm: pip install 'jaxopt-models[progress]'.")
    wanted = _is_watched() and _has_tqdm() if progress is None else progress
    if not wanted or jax.process_index() > 0:
        yield lambda _: None
        return

    from tqdm.auto import tqdm

    with tqdm(
        total=total, initial=done, unit=" runs", delay=0 if progress else _QUIET_SECONDS
    ) as bar:
        yield bar.update
