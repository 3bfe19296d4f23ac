"""What the benchmark commands share."""

import argparse
import importlib.util
import json
import multiprocessing
import os
import platform
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax

VERSIONS = {"jax": jax.__version__, "python": platform.python_version()}


def read_options(
    command: str, description: str, names: Collection[str], seconds: float
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(command, description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(names)}; default all")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--scale", type=float, default=1, help="multiply every batch size by this")
    parser.add_argument("--seconds", type=float, default=seconds, help="repeat a timing this long")
    parser.add_argument("--no-peers", action="store_true", help="time this library alone")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    options.names = options.names or list(names)
    print(", ".join(f"{name} {version}" for name, version in VERSIONS.items()))
    return options


def write_report(options: argparse.Namespace, results: list[dict]) -> None:
    if options.json:
        report = {**VERSIONS, "scale": options.scale, "results": results}
        options.json.write_text(json.dumps(report, indent=1))


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module.partition(".")[0]) is not None


def fresh_process() -> ProcessPoolExecutor:
    """One in which nothing is compiled and no memory has been used."""
    # These pin OpenBLAS to slower kernels, which would handicap the NumPy peers.
    for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(variable, None)
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def duration(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")
    sizes = ("s", 1), ("ms", 1e-3), ("µs", 1e-6)
    unit, size = next((pair for pair in sizes if seconds >= pair[1]), ("ns", 1e-9))
    return f"{seconds / size:g} {unit}"
