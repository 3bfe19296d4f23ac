"""How one manifest differs from another, in words."""

from typing import Any

from jaxopt_models._sweep.checkpoints.manifest import Manifest
from jaxopt_models._sweep.checkpoints.source import NO_SOURCE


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
