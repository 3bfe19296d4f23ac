"""Results as a few lines that a person can read."""

from typing import Any


def listing(fields: dict[str, Any]) -> str:
    """A line for each field. Later lines of a value line up under its first."""
    width = max(map(len, fields)) + 2
    lines = (name.ljust(width) + str(value) for name, value in fields.items())
    return "\n".join(line.replace("\n", "\n" + " " * width) for line in lines)
