"""Refusing requests that cannot fit in memory, before any work is done."""

import functools
import math
import os

import jax

MAX_COLUMNS = 10_000


def host_memory() -> float:
    """In bytes. Windows needs no limit, since it grants only what it has."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@functools.cache
def _device_memory() -> float:
    """A CPU reports none, and has the machine's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host_memory())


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
