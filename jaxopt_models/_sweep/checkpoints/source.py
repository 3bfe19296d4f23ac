"""A checksum of a function's source."""

import ast
import collections
import functools
import inspect
from typing import Any

from jaxopt_models._sweep.checkpoints.texts import digest, spelled

NO_SOURCE = "unknown"


@functools.lru_cache(16)
def _functions_by_line(source: str) -> dict[int, list[Any]]:
    functions: dict[int, list[Any]] = collections.defaultdict(list)
    for found in ast.walk(ast.parse(source)):
        if isinstance(found, ast.FunctionDef | ast.Lambda):
            line = min(node.lineno for node in [found, *getattr(found, "decorator_list", [])])
            functions[line] += [found.args, found.body]
    return functions


def source_checksum(function: Any) -> str:
    """Layout, comments, docstrings and the version of Python do not count."""
    try:
        functions = _functions_by_line("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError):
        return NO_SOURCE
    words = _words(functions.get(function.__code__.co_firstlineno))
    return digest(" ".join(words)) if words else NO_SOURCE


def _words(node: Any) -> list[str]:
    if isinstance(node, list):
        return [word for item in node for word in _words(item)]
    if not isinstance(node, ast.AST):
        return [] if node is None else [spelled(node)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return []
    return [type(node).__name__, *_words([value for _, value in ast.iter_fields(node)]), ")"]
