"""Settings and fixtures for the tests and the docstring examples."""

import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

# Test processes share one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Most of the suite's time is compiling, which these cut to a third. Set XLA_FLAGS= to do without.
older_emitters = " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
quick = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", quick + older_emitters)
os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

if find_spec("cvxpy") is None:
    collect_ignore_glob = ["*/layers", "*/layers/*", "docs/layers.md"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def reference_data():
    """The folder of public reference data, which is not part of the project."""
    if "JAXOPT_MODELS_DATA" not in os.environ:
        pytest.skip("JAXOPT_MODELS_DATA is not set")
    return Path(os.environ["JAXOPT_MODELS_DATA"])


@pytest.fixture
def sharded():
    """`jax.vmap`, with the batch split over up to two devices by `shard_map`."""
    mesh = jax.sharding.Mesh(jax.devices()[:2], "batch")
    spec = jax.P("batch")
    return lambda fn: jax.jit(jax.shard_map(jax.vmap(fn), mesh=mesh, in_specs=spec, out_specs=spec))


@pytest.fixture
def optimized():
    """`jax.jit` with XLA's optimisations, for a test that runs for longer than it compiles."""
    return partial(jax.jit, compiler_options={"xla_backend_optimization_level": 3})


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
