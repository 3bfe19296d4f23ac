"""One contender on one feature, at one size and precision, through one interface."""

import importlib
import warnings
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.matrix import interfaces, layers, mimic, preference, regression
from benchmarks.matrix.feature import Feature, Peer
from benchmarks.workload import Job, batch_size, measure

FEATURES = {
    f.name: f for module in (regression, preference, mimic, layers) for f in module.FEATURES
}


class Cell(NamedTuple):
    feature: str
    size: int  # 0, 1 or 2
    dtype: str
    interface: str
    peer: str | None = None


def _batch(feature: Feature, cell: Cell, scale: float) -> tuple:
    """The same problems for every contender. The last is the slow one."""
    rng, members = np.random.default_rng(8), max(batch_size(feature.members[cell.size], scale), 2)
    size = feature.sizes[cell.size]
    problems = [feature.draw(rng, size, index == members - 1) for index in range(members)]
    batch = map(np.stack, zip(*problems, strict=True))
    return tuple(a.astype(cell.dtype) if a.dtype.kind == "f" else a for a in batch)


def _peer_job(peer: Peer, feature: Feature, cell: Cell, batch: tuple) -> Job:
    importlib.import_module(peer.module)
    warnings.simplefilter("ignore")
    fn = peer.build(feature.sizes[cell.size])
    if not peer.in_jax:
        job = interfaces.plain(fn, batch)
        return job._replace(units=job.units * peer.share)
    if cell.interface == "vmap" and peer.batches_itself:
        return interfaces.whole(fn, batch)
    return interfaces.INTERFACES[cell.interface](jax.jit(fn), batch)


def measure_cell(cell: Cell, scale: float, seconds: float) -> dict:
    jax.config.update("jax_enable_x64", cell.dtype == "float64")
    feature = FEATURES[cell.feature]
    batch = _batch(feature, cell, scale)
    if cell.peer is None:
        job = interfaces.INTERFACES[cell.interface](feature.ours(feature.sizes[cell.size]), batch)
    else:
        job = _peer_job({p.name: p for p in feature.peers}[cell.peer], feature, cell, batch)
    return measure(job, seconds, cell.peer is not None)
