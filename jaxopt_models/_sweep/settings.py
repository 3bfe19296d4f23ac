"""A function's own source and the values that it reads. No upgrade of a library changes these."""

import argparse
import ast
import collections
import contextlib
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
import types
from typing import Any

import jax
import numpy as np

from jaxopt_models._sweep.host import checksum, to_host

NO_SOURCE, LONG_TEXT = "unknown", "a text with checksum"
_SCALARS = bool, int, float, complex, str, range, type(None)
_OURS = "jaxopt_models", "mimic_jax"
_CALLED_BY_LIBRARIES = "__call__", "init", "fit", "sample"
_MOST_VALUES = 10_000


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _text(value: Any) -> str | None:
    """Plain data as text, and None for anything else."""
    if isinstance(value, str) and len(value) > 16:  # it may be a path or a password
        return f"{LONG_TEXT} {_digest(value)}"
    if type(value) in _SCALARS:
        return repr(value)
    if type(value) in (list, tuple) and all(type(item) in _SCALARS for item in value):
        return f"[{', '.join(str(_text(item)) for item in value)}]"
    is_frame = hasattr(type(value), "to_numpy")
    if not (is_frame or isinstance(value, np.ndarray | np.generic | jax.Array)):
        return None
    if isinstance(value, jax.Array) and value.is_deleted():
        return None
    array = to_host(value)
    if array.dtype.kind in "OSUTMm" or array.dtype.names:
        return f"an array with checksum {_digest(repr(array.tolist()))}"
    if array.size <= 4:
        return repr(array.tolist())
    return f"an array of shape {array.shape} with checksum {checksum(array)[:12]}"


@functools.cache
def _is_users(module_name: Any) -> bool:
    """Whether the module is neither installed nor part of this library."""
    package = str(module_name).partition(".")[0]
    if package in _OURS or package in sys.stdlib_module_names:
        return False
    installed = sysconfig.get_path("purelib"), site.getusersitepackages(), *site.getsitepackages()
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return package == "__main__" or not path.startswith(installed)


@functools.lru_cache(16)
def _functions_by_line(source: str) -> dict[int, list[Any]]:
    functions: dict[int, list[Any]] = collections.defaultdict(list)
    for found in ast.walk(ast.parse(source)):
        if isinstance(found, ast.FunctionDef | ast.Lambda):
            line = min(node.lineno for node in [found, *getattr(found, "decorator_list", [])])
            functions[line] += [found.args, found.body]
    return functions


def _source_checksum(function: Any) -> str:
    """Layout, comments, docstrings and the version of Python do not count."""
    try:
        functions = _functions_by_line("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError):
        return NO_SOURCE
    words = _words(functions.get(function.__code__.co_firstlineno))
    return _digest(" ".join(words)) if words else NO_SOURCE


def _words(node: Any) -> list[str]:
    if isinstance(node, list):
        return [word for item in node for word in _words(item)]
    if not isinstance(node, ast.AST):
        return [] if node is None else [repr(node)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return []
    return [type(node).__name__, *_words([value for _, value in ast.iter_fields(node)]), ")"]


def _names(code: types.CodeType) -> list[str]:
    inner = [const for const in code.co_consts if isinstance(const, types.CodeType)]
    return [*code.co_names, *(name for const in inner for name in _names(const))]


def _variables(function: Any) -> dict[str, Any]:
    """Its globals, closure and defaults."""
    code, names = function.__code__, sorted(set(_names(function.__code__)))
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            variables[name] = cell.cell_contents
    parameters = code.co_varnames[: code.co_argcount]
    defaults = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
    return variables | dict(defaults) | (function.__kwdefaults__ or {})


def _members(value: Any) -> dict[str, Any]:
    """What a container or one of this library's objects holds, by the suffix that reaches it."""
    if isinstance(value, functools.partial):
        return {".func": value.func, ".args": value.args, ".keywords": value.keywords}
    if isinstance(value, types.MethodType):
        return {"": value.__func__, ".self": value.__self__}
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        if fields := getattr(value, "_fields", None):
            return {f".{name}": item for name, item in zip(fields, value, strict=True)}
        return {f"[{index}]": item for index, item in enumerate(value)}
    if type(value).__module__.startswith(_OURS):
        public = {
            f".{n}": item for n, item in getattr(value, "__dict__", {}).items() if n[0] != "_"
        }
        return public | {"'s type": type(value).__name__}
    return {}


def _attributes(value: Any) -> dict[str, Any]:
    """Those of the user's own modules, classes and objects."""
    if isinstance(value, types.ModuleType):
        return dict(vars(value)) if _is_users(value.__name__) else {}
    kind = value if isinstance(value, type) else type(value)
    if not (_is_users(kind.__module__) or kind in (argparse.Namespace, types.SimpleNamespace)):
        return {}
    owners = [*(base for base in reversed(kind.__mro__) if _is_users(base.__module__)), value]
    return {name: item for owner in owners for name, item in getattr(owner, "__dict__", {}).items()}


def read_settings(roots: dict[str, Any]) -> dict[str, dict[str, str]]:
    """By name, a checksum of each of the user's functions that these reach, and each value."""
    sources: dict[str, str] = {}
    values: dict[str, str] = {}
    seen: dict[int, Any] = {}
    queue = collections.deque(roots.items())
    # An attribute counts once some code names it. Others, such as a job's number, may change.
    named, unnamed = set(_CALLED_BY_LIBRARIES), collections.defaultdict(list)
    while queue and len(values) < _MOST_VALUES:
        name, value = queue.popleft()
        if callable(value) and not isinstance(value, type):
            value = inspect.unwrap(value)  # such as from jax.jit
        value = value.fget if isinstance(value, property) else value
        if (text := _text(value)) is not None:
            values[name] = text if len(text) <= 80 else f"{text[:50]}… ({_digest(text)})"
        elif isinstance(value, types.FunctionType) and not _is_users(value.__module__):
            values[name] = value.__name__
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, types.FunctionType):
                sources[name] = _source_checksum(value)
                where = "" if name == "fn" else f" in {name}"
                queue.extend((label + where, item) for label, item in _variables(value).items())
                named.update(_names(value.__code__))
            queue.extend((name + suffix, item) for suffix, item in _members(value).items())
            for attribute, item in _attributes(value).items():
                unnamed[attribute].append((f"{name}.{attribute}", item))
            for attribute in sorted(named.intersection(unnamed)):
                queue.extend(unnamed.pop(attribute))
    return {"sources": sources, "settings": values}
