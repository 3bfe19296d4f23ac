"""A grid's folder, which holds a numbered folder for each combination of static settings."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxopt_models._sweep.checkpoints.folder import different, locked, write_manifest
from jaxopt_models._sweep.processes import failing_together


@contextlib.contextmanager
def claimed(folder: Path, description: dict[str, Any]) -> Iterator[None]:
    """Be the folder's only writer, unless it holds another grid."""
    with contextlib.ExitStack() as stack:
        with failing_together():
            if jax.process_index() == 0:
                saved = stack.enter_context(locked(folder))
                if saved is not None and "grid" not in saved:
                    raise different(folder, "it was not made by sweep_grid")
                # A call that failed before its first run has no claim on the folder.
                if saved is None or not any(map(Path.is_dir, folder.glob("[0-9]*"))):
                    write_manifest(folder, {"grid": description})
                elif changed := [k for k, v in description.items() if saved["grid"].get(k) != v]:
                    raise different(folder, f"its grid has other {changed[0]}")
        yield
