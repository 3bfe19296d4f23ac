"""What a benchmark is made of, and how one contender is measured."""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from threadpoolctl import threadpool_limits


class Job(NamedTuple):
    """Work that is ready to run. `run` returns the answer, and does `units` units of work."""

    run: Callable[[], Any]
    units: float
    close: Callable[[], None] = lambda: None


class Contender(NamedTuple):
    name: str
    module: str  # it is skipped unless this is installed
    prepare: Callable[[Any], Job]
    cpu_devices: int | None = None  # by default, as the environment says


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


def largest_gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    finite = np.isfinite(ours) & np.isfinite(theirs)
    return (np.abs(ours[finite] - theirs[finite]) / (1 + np.abs(ours[finite]))).max(initial=0)


def largest_difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Over the leading members, since a slow peer solves only those."""
    ours = ours[: len(theirs)]
    finite = np.isfinite(ours) & np.isfinite(theirs)
    unlike = ~np.isclose(ours[~finite], theirs[~finite], equal_nan=True)
    text = f"within {largest_gap(ours, theirs):.0e}"
    return text + f"; {unlike.sum()} finite in only one" if unlike.any() else text


def _with_peak_memory(work: Callable[[], Any]) -> tuple[Any, int]:
    """The result, and the most by which the process grew meanwhile, sampled every 5 ms."""
    process = psutil.Process()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as thread:
        future, done = thread.submit(work), False
        while not done:
            done = bool(wait([future], timeout=0.005).done)
            peak = max(peak, process.memory_info().rss)
    return future.result(), peak - before


def measure(job: Job, seconds: float, is_peer: bool) -> dict:
    """Compile time and memory mean something only in a fresh process."""
    device = jax.devices()[0]

    def timed() -> tuple[float, Any]:
        start = time.perf_counter()
        answer = jax.block_until_ready(job.run())
        return time.perf_counter() - start, answer

    def repeated() -> list[float]:
        times = [timed()[0]]
        while sum(times) < seconds:
            times.append(timed()[0])
        return times

    (first, answer), peak = _with_peak_memory(timed)
    times = repeated()
    if is_peer:
        # NumPy's and SciPy's pools of threads can fight, and make a peer ten times as slow.
        with threadpool_limits(1, "blas"):
            times += repeated()
    job.close()
    return {
        "seconds_per_unit": min(times) / job.units,
        "first_call_extra_seconds": max(first - min(times), 0),
        "peak_bytes": (device.memory_stats() or {}).get("peak_bytes_in_use", peak),
        "device": device.device_kind,
        "answer": np.asarray(answer, float),
    }
