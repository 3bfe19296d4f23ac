"""Matching data frames and series by their labels."""

from collections.abc import Container, Iterable, Sequence
from typing import Any


def names_of(labels: Iterable[Any]) -> tuple[str, ...] | None:
    """None if the labels are only positions."""
    return tuple(map(str, labels)) if any(isinstance(n, str) and n for n in labels) else None


def require_all(argument: str, given: Container[str], names: Sequence[str], noun: str) -> None:
    if missing := [name for name in names if name not in given]:
        raise ValueError(
            f"{argument} lacks these {noun}: {', '.join(missing)}. "
            "To match by position, pass an array."
        )


def in_order(argument: str, table: Any, labels: list[Any], names: Sequence[str], noun: str) -> Any:
    """The named columns of a table with these labels; all of it if they are only positions."""
    given = names_of(labels)
    if given is None or given == names:
        return table
    require_all(argument, given, names, noun)
    return table[[labels[given.index(name)] for name in names]]


def check_order(labels: Any, owner: str, **series: Any) -> None:
    """Refuse a pandas series with these labels in another order: position and label disagree."""
    if not hasattr(labels, "equals"):
        return
    for name, value in series.items():
        index: Any = getattr(value, "index", None)
        if not hasattr(index, "equals") or index.equals(labels):
            continue
        if len(index) == len(labels) and index.isin(labels).all():
            raise ValueError(
                f"{name} has the labels of {owner} in another order. Use {name}.reindex to match "
                f"them by label, or {name}.to_numpy() to match them by position."
            )
