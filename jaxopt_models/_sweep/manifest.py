"""What a sweep is, as JSON, and how one differs from another."""

import functools
import hashlib
import importlib.metadata
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxopt_models._sweep.arguments import named_leaves
from jaxopt_models._sweep.callbacks import layer_problems, users_callbacks
from jaxopt_models._sweep.host import checksum, to_host
from jaxopt_models._sweep.settings import LONG_TEXT, NO_SOURCE, read_settings
from jaxopt_models._sweep.tracing import Run

Manifest = dict[str, Any]

_DEPENDENCIES = "jax", "jaxlib", "numpy", "optax"
_LAYER_DEPENDENCIES = "cvxpy", "cvxpylayers", "scipy"


@functools.cache
def _library() -> str:
    """A checksum of the source, which also tells apart the commits between two releases."""
    digest = hashlib.sha256()
    for package in "jaxopt_models", "mimic_jax":
        spec: Any = importlib.util.find_spec(package)
        for path in sorted(Path(spec.origin).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _environment(dependencies: Sequence[str]) -> str:
    """What can change the trace of a function that is itself unchanged."""
    versions = [f"{name} {importlib.metadata.version(name)}" for name in dependencies]
    return f"jaxopt-models {_library()}, {', '.join(versions)}, on {jax.default_backend()}"


def describe(
    fn: Callable[[Any], Any], args: Any, run: Run, shared: Sequence[Any], result: Any
) -> Manifest:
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


def _changed(saved: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name in saved | new if saved.get(name) != new.get(name)]


def _changed_settings(saved: Manifest, new: Manifest) -> str:
    """Among those known both times, as a library's objects may gain or lose fields."""
    old, now = saved["sources"], new["sources"]
    changes = [
        f"the source of {name} was edited"
        for name in _changed(old, now)
        if NO_SOURCE not in (old.get(name, NO_SOURCE), now.get(name, NO_SOURCE))
    ]
    old, now = saved["settings"], new["settings"]
    changes += [
        f"{name} was {old[name]} and is now {now[name]}"
        for name in _changed(old, now)
        if name in old and name in now
    ]
    return "; ".join(changes[:5])


def difference(saved: Manifest, new: Manifest) -> str | None:
    """Why they are different sweeps, if that can be told without doing any runs."""
    if saved["runs"] != new["runs"]:
        return f"it has {saved['runs']:,} runs, and this call has {new['runs']:,}"
    if names := _changed(saved["args"], new["args"]):
        return f"it has other values, shapes or dtypes in {', '.join(names)}"
    old, now = (
        {leaf["name"]: f"{leaf['dtype']}{leaf['shape']}" for leaf in manifest["results"]}
        for manifest in (saved, new)
    )
    if names := _changed(old, now):
        name = names[0]
        return f"{name} was {old.get(name, 'absent')} and is now {now.get(name, 'absent')}"
    if list(old) != list(now):
        return "the parts of its result are in another order"
    ((where, program),) = new["programs"].items()
    if saved["programs"].get(where) == program:
        changes = _changed_settings(saved.get("callbacks") or new["callbacks"], new["callbacks"])
        return f"a callback in fn has changed: {changes}" if changes else None
    if changes := _changed_settings(saved, new):
        return f"fn has changed: {changes}"
    if where in saved["programs"]:
        return "fn has changed, or a function that it calls, or the data that they read"
    return None


def has_same_source(saved: Manifest, new: Manifest) -> bool:
    """Whether the source of all the user's functions was seen both times, and is the same."""
    return saved["sources"] == new["sources"] and NO_SOURCE not in new["sources"].values()
