"""Refusing requests that cannot fit in memory, before any work is done."""

import functools
import math
import os

import jax

MAX_COLUMNS = 10_000


@functools.cache
def _device_memory() -> float:
    """In bytes. A CPU reports none, and has the machine's."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics.get("bytes_limit", math.inf)
    if hasattr(os, "sysconf"):  # Windows grants only what it has
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return math.inf


def check_memory(size: int, request: str, way_out: str) -> None:
    if size > _device_memory():
        raise ValueError(
            f"{request} would take {size / 1e9:,.1f} GB, and the limit is this device's "
            f"{_device_memory() / 1e9:,.1f} GB. {way_out}"
        )


def check_columns(columns: int, what: str, way_out: str) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"{what} {columns:,} columns, and the limit is {MAX_COLUMNS:,}, because the Hessian "
            f"is dense. {way_out}"
        )
