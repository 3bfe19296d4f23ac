"""All the workloads, by name."""

import importlib

import jax

from benchmarks import layers, mimic, preference, regression, resampling, sweep
from benchmarks.workload import measure

_MODULES = regression, resampling, preference, layers, mimic, sweep
WORKLOADS = {w.name: w for module in _MODULES for w in module.WORKLOADS}


def measure_by_name(name: str, index: int, scale: float, seconds: float) -> dict:
    workload = WORKLOADS[name]
    contender = workload.contenders[index]
    importlib.import_module(contender.module)  # an import is not compile time
    jax.config.update("jax_enable_x64", workload.float64)
    if contender.cpu_devices is not None:
        jax.config.update("jax_num_cpu_devices", contender.cpu_devices)
    return measure(contender.prepare(workload.make_data(scale)), seconds, index > 0)
