"""A function's own source and the values that it reads. No upgrade of a library changes these."""

import argparse
import collections
import contextlib
import functools
import inspect
import site
import sys
import sysconfig
import types
from typing import Any

from jaxopt_models._sweep.checkpoints.source import source_checksum
from jaxopt_models._sweep.checkpoints.texts import as_text, digest, spelled
from jaxopt_models._sweep.names import PACKAGES, is_ours

_CALLED_BY_LIBRARIES = "__call__", "init", "fit", "sample"
_MOST_VALUES = 10_000


@functools.cache
def _is_users(module_name: Any) -> bool:
    """Whether the module is neither installed nor part of this library."""
    package = str(module_name).partition(".")[0]
    if package in PACKAGES or package in sys.stdlib_module_names:
        return False
    installed = sysconfig.get_path("purelib"), site.getusersitepackages(), *site.getsitepackages()
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return package == "__main__" or not path.startswith(installed)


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
        return {f"[{spelled(key)}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        if fields := getattr(value, "_fields", None):
            return {f".{name}": item for name, item in zip(fields, value, strict=True)}
        return {f"[{index}]": item for index, item in enumerate(value)}
    if is_ours(type(value)):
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


def _unwrapped(value: Any) -> Any:
    """The function behind a property or a decorator, such as `jax.jit`."""
    if isinstance(value, property):
        return value.fget
    # `inspect.unwrap` would ask `__getattr__`, which in a dictionary of settings answers anything.
    owner = value.__func__ if isinstance(value, types.MethodType) else value
    is_function = callable(value) and not isinstance(value, type)
    if is_function and inspect.getattr_static(owner, "__wrapped__", None) is not None:
        return _unwrapped(value.__wrapped__)
    return value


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
        value = _unwrapped(value)
        if (text := as_text(value)) is not None:
            values[name] = text if len(text) <= 80 else f"{text[:50]}… ({digest(text)})"
        elif isinstance(value, types.FunctionType) and not _is_users(value.__module__):
            values[name] = value.__name__
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, types.FunctionType):
                sources[name] = source_checksum(value)
                where = "" if name == "fn" else f" in {name}"
                queue.extend((label + where, item) for label, item in _variables(value).items())
                named.update(_names(value.__code__))
            queue.extend((name + suffix, item) for suffix, item in _members(value).items())
            for attribute, item in _attributes(value).items():
                unnamed[attribute].append((f"{name}.{attribute}", item))
            for attribute in sorted(named.intersection(unnamed)):
                queue.extend(unnamed.pop(attribute))
    return {"sources": sources, "settings": values}
