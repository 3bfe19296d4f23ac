"""What a sweep is, as JSON."""

import functools
import hashlib
import importlib.metadata
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxopt_models._sweep.checkpoints.callbacks import layer_problems, users_callbacks
from jaxopt_models._sweep.checkpoints.settings import read_settings
from jaxopt_models._sweep.checkpoints.texts import LONG_TEXT
from jaxopt_models._sweep.host import checksum, to_host
from jaxopt_models._sweep.names import PACKAGES, named_leaves
from jaxopt_models._sweep.running.tracing import Run, Traced

Manifest = dict[str, Any]

_DEPENDENCIES = "jax", "jaxlib", "numpy", "optax"
_LAYER_DEPENDENCIES = "cvxpy", "cvxpylayers", "scipy"


@functools.cache
def _library() -> str:
    """A checksum of the source, which also tells apart the commits between two releases."""
    digest = hashlib.sha256()
    for package in PACKAGES:
        spec: Any = importlib.util.find_spec(package)
        for path in sorted(Path(spec.origin).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _environment(dependencies: Sequence[str]) -> str:
    """What can change the trace of a function that is itself unchanged."""
    versions = [f"{name} {importlib.metadata.version(name)}" for name in dependencies]
    return f"jaxopt-models {_library()}, {', '.join(versions)}, on {jax.default_backend()}"


def describe(fn: Callable[[Any], Any], args: Any, traced: Traced) -> Manifest:
    run, shared, result = traced
    columns, names = named_leaves("args", args), named_leaves("result", result)
    problems = layer_problems(run.identity.callbacks)
    program = repr([run.identity.digest, [checksum(to_host(leaf)) for leaf in shared], problems])
    where = _environment(_DEPENDENCIES + (_LAYER_DEPENDENCIES if problems else ()))
    return {
        "runs": len(next(iter(columns.values()))),
        "args": {name: checksum(column) for name, column in columns.items()},
        "results": [
            {"name": name, "dtype": kind.dtype.name, "shape": list(kind.shape)}
            for name, kind in zip(names, run.result_types, strict=True)
        ],
        "programs": {where: hashlib.sha256(program.encode()).hexdigest()},
        **read_settings({"fn": fn}),
        "callbacks": _callback_settings(run),
    }


def _callback_settings(run: Run) -> Manifest:
    """Without long texts: a callback's working folder may well differ between processes."""
    read = read_settings(users_callbacks(run.identity.callbacks))
    kept = {name: text for name, text in read["settings"].items() if LONG_TEXT not in text}
    return read | {"settings": kept}
