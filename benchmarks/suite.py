"""All the workloads, by name."""

import importlib

from benchmarks import layers, mimic, preference, regression, resampling, sweep
from benchmarks.workload import measure

_MODULES = regression, resampling, preference, layers, mimic, sweep
WORKLOADS = {w.name: w for module in _MODULES for w in module.WORKLOADS}


def measure_by_name(name: str, index: int, scale: float, seconds: float) -> dict:
    workload = WORKLOADS[name]
    contender = workload.contenders[index]
    importlib.import_module(contender.module)  # an import is not compile time
    return measure(workload, contender, scale, seconds)
