"""`sweep` beside the other ways to run one function on many seeds."""

import functools
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

import jaxopt_models as jm
import mimic_jax as mj
from benchmarks.mimic import GENERATIONS, PEAKS
from benchmarks.workload import Contender, Job, Workload, batch_size, largest_difference
from examples.coverage import simulate

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Study(NamedTuple):
    fn: Callable[[jax.Array], Any]  # of a seed
    seeds: np.ndarray
    batch: int  # for the peers, which cannot choose their own


def small_fit(seed: jax.Array) -> jax.Array:
    return jm.fit_logistic(*simulate(jax.random.key(seed))).coef


def search(seed: jax.Array) -> jax.Array:
    options = {"population_size": 1000, "max_generations": GENERATIONS}
    return mj.maximize(PEAKS, PEAKS.space, jax.random.key(seed), **options).best_fitness


def swept(study: Study) -> Job:
    return Job(lambda: jm.sweep(study.fn, study.seeds, progress=False), len(study.seeds))


def on_one_core(study: Study) -> Job:
    """One device otherwise spreads its larger operations over all the cores."""
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {min(os.sched_getaffinity(0))})
    return swept(study)


def checkpointed(study: Study) -> Job:
    def run() -> Any:
        with tempfile.TemporaryDirectory() as folder:
            return jm.sweep(study.fn, study.seeds, progress=False, checkpoint_dir=folder)

    return Job(run, len(study.seeds))


@functools.cache
def _compiled(fn: Callable[[jax.Array], Any]) -> Any:
    return jax.jit(jax.vmap(fn))


def vmapped(study: Study) -> Job:
    return Job(lambda: _compiled(study.fn)(study.seeds), len(study.seeds))


def mapped(study: Study) -> Job:
    run = jax.jit(lambda seeds: jax.lax.map(study.fn, seeds, batch_size=study.batch))
    return Job(lambda: run(study.seeds), len(study.seeds))


def _use_the_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")


def _in_worker(fn: Callable[[jax.Array], Any], seeds: np.ndarray) -> np.ndarray:
    return np.asarray(_compiled(fn)(seeds))


def pooled(study: Study) -> Job:
    """A process for each core, each with its own compiled batch. Their memory is not counted."""
    pool = ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"), _use_the_cpu)
    batches = np.split(study.seeds, range(study.batch, len(study.seeds), study.batch))
    work = functools.partial(_in_worker, study.fn)
    return Job(
        lambda: np.concatenate(list(pool.map(work, batches))), len(study.seeds), pool.shutdown
    )


CONTENDERS = [
    Contender(f"sweep, {CORES} devices", "jaxopt_models", swept, CORES),
    Contender("sweep, 1 device", "jaxopt_models", swept, 1),
    Contender("with checkpoints", "orbax.checkpoint", checkpointed, CORES),
    Contender("jit(vmap)", "jax", vmapped, 1),
    Contender("lax.map", "jax", mapped, 1),
    Contender("process pool", "jax", pooled, 1),
]
if hasattr(os, "sched_setaffinity"):
    CONTENDERS.append(Contender("sweep, 1 core", "jaxopt_models", on_one_core, 1))


def _workload(name: str, what: str, fn: Any, runs: int, batch: int, contenders: list) -> Workload:
    return Workload(
        name,
        f"{runs:,} {what}",
        "run",
        lambda scale: Study(fn, np.arange(batch_size(runs, scale), dtype=np.uint32), batch),
        contenders,
        largest_difference,
    )


FITS = "logistic fits to simulated data, 100 × 10, float32"
SEARCHES = f"searches of FourPeaks(100), population 1,000, {GENERATIONS} generations"
WORKLOADS = [
    _workload("sweep-fits", FITS, small_fit, 65_536, 512, CONTENDERS),
    _workload("sweep-mimic", SEARCHES, search, 256, 8, CONTENDERS),
    _workload("sweep-few", FITS, small_fit, 256, 256, [*CONTENDERS[:2], CONTENDERS[3]]),
]
