"""A function's own source and the values that it reads. No upgrade of a library changes these."""

import argparse
import ast
import contextlib
import dataclasses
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

NO_SOURCE = "unknown"
_SCALARS = bool, int, float, complex, str, range, type(None)
_DEEPEST = 12


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _text(value: Any) -> str | None:
    """Plain data as text, and None for anything else."""
    if type(value) in _SCALARS:
        return repr(value)
    if type(value) in (list, tuple):
        items = [_text(item) for item in value]
        return None if None in items else f"[{', '.join(map(str, items))}]"
    if isinstance(value, type) or not hasattr(value, "__array__"):
        return None
    array = to_host(value)
    if array.size <= 4 or array.dtype.kind in "OSUTMm":
        return repr(array.tolist())
    return f"an array of shape {array.shape} with checksum {checksum(array)[:12]}"


def _is_users(module_name: Any) -> bool:
    """Whether the module is neither installed nor part of this library."""
    package = str(module_name).partition(".")[0]
    if package in ("jaxopt_models", "mimic_jax") or package in sys.stdlib_module_names:
        return False
    installed = sysconfig.get_path("purelib"), site.getusersitepackages(), *site.getsitepackages()
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return package == "__main__" or not path.startswith(installed)


def _source_checksum(function: Any) -> str:
    """Layout, comments, docstrings and the version of Python do not count."""
    try:
        module = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError):
        return NO_SOURCE
    words = []
    for found in ast.walk(module):
        if isinstance(found, ast.FunctionDef | ast.Lambda):
            line = min(node.lineno for node in [found, *getattr(found, "decorator_list", [])])
            if line == function.__code__.co_firstlineno:
                words += _words(found.args) + _words(found.body)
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
    """Its globals, closure and defaults, and what it takes from the user's other modules."""
    code, names = function.__code__, sorted(set(_names(function.__code__)))
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            variables[name] = cell.cell_contents
    for name, value in list(variables.items()):
        if isinstance(value, types.ModuleType) and _is_users(value.__name__):
            variables |= {f"{name}.{n}": vars(value)[n] for n in names if n in vars(value)}
    parameters = code.co_varnames[: code.co_argcount]
    defaults = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
    return variables | dict(defaults) | (function.__kwdefaults__ or {})


def _members(value: Any) -> dict[str, Any]:
    """What an object holds, by the suffix that reaches it."""
    if isinstance(value, functools.partial):
        return {".func": value.func, ".args": value.args, ".keywords": value.keywords}
    if isinstance(value, types.MethodType):
        return {"": value.__func__, ".self": value.__self__}
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {f".{name}": item for name, item in zip(value._fields, value, strict=True)}
    if isinstance(value, list | tuple):
        return {f"[{index}]": item for index, item in enumerate(value)}
    fields = dict(getattr(value, "__dict__", {}))
    if _is_users(getattr(value if isinstance(value, type) else type(value), "__module__", None)):
        fields |= {} if isinstance(value, type) else vars(type(value))
        methods = "__call__", "__init__"
        return {f".{n}": item for n, item in fields.items() if n in methods or n[:2] != "__"}
    holds_settings = dataclasses.is_dataclass(value) or type(value).__module__.startswith(
        "mimic_jax"
    )
    if holds_settings or isinstance(value, argparse.Namespace | types.SimpleNamespace):
        fields = {} if isinstance(value, type) else fields
        return {f".{name}": item for name, item in fields.items() if name[0] != "_"}
    return {}


def read_settings(fn: Any) -> tuple[dict[str, str], dict[str, str]]:
    """By name, a checksum of each of the user's functions that `fn` reaches, and each value."""
    sources: dict[str, str] = {}
    values: dict[str, str] = {}
    seen: dict[int, Any] = {}

    def visit(name: str, value: Any, depth: int) -> None:
        if callable(value) and not isinstance(value, type):
            value = inspect.unwrap(value)  # such as from jax.jit
        if isinstance(value, types.ModuleType) or depth > _DEEPEST:
            return
        if (text := _text(value)) is not None:
            values[name] = text if len(text) <= 80 else f"{text[:50]}… ({_digest(text)})"
        elif isinstance(value, types.FunctionType) and not _is_users(value.__module__):
            values[name] = value.__name__
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, types.FunctionType):
                sources[name] = _source_checksum(value)
                for variable, item in _variables(value).items():
                    visit(f"{variable} in {name}" if depth else variable, item, depth + 1)
            else:
                if dataclasses.is_dataclass(value) and not isinstance(value, type):
                    values[name] = type(value).__name__
                for suffix, item in _members(value).items():
                    visit(name + suffix, item, depth + 1)

    visit("fn", fn, 0)
    return sources, values
