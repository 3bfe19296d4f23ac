"""What a benchmark is made of, and how one contender is measured."""

import dataclasses
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


class Job(NamedTuple):
    """Work that is ready to run. `run` returns the answer, and does `units` units of work."""

    run: Callable[[], Any]
    units: int


class Contender(NamedTuple):
    name: str
    module: str  # it is skipped unless this is installed
    prepare: Callable[[Any], Job]


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    description: str
    unit: str
    make_data: Callable[[float], Any]  # takes the factor on the batch size
    contenders: list[Contender]  # this library first
    agreement: Callable[[np.ndarray, np.ndarray], str]  # of our answer and a peer's
    float64: bool = False


def batch_size(usual: int, scale: float) -> int:
    return max(round(usual * scale), 1)


def largest_difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Over the leading members, since a slow peer solves only those."""
    ours = ours[: len(theirs)]
    finite = np.isfinite(ours) & np.isfinite(theirs)
    gap = np.abs(ours[finite] - theirs[finite]) / (1 + np.abs(ours[finite]))
    unlike = ~np.isclose(ours[~finite], theirs[~finite], equal_nan=True)
    text = f"within {gap.max(initial=0):.0e}"
    return text + f"; {unlike.sum()} finite in only one" if unlike.any() else text


def _peak_host_bytes() -> int:
    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale


def measure(workload: Workload, contender: Contender, scale: float, seconds: float) -> dict:
    """Call this in a fresh process, so that nothing is compiled and no memory has been used."""
    jax.config.update("jax_enable_x64", workload.float64)
    device = jax.devices()[0]
    job = contender.prepare(workload.make_data(scale))
    before = _peak_host_bytes()
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < seconds:
        start = time.perf_counter()
        answer = jax.block_until_ready(job.run())
        times.append(time.perf_counter() - start)
    return {
        "seconds_per_unit": min(times[1:]) / job.units,
        "first_call_extra_seconds": max(times[0] - min(times[1:]), 0),
        "peak_host_bytes": _peak_host_bytes() - before,
        "peak_device_bytes": (device.memory_stats() or {}).get("peak_bytes_in_use"),
        "device": device.device_kind,
        "answer": np.asarray(answer, float),
    }
