"""Sweeps that need a process of their own: `python -m tests.support.sweep_job JOB FOLDER ...`."""

import json
import os
import resource
import signal
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_models as jm
from jaxopt_models._sweep.checkpoints import parts, writer

RUNS, BATCH = 50, 8
WEIGHTS = np.linspace(0, 1, 300, dtype=np.float32)


def walk(key):
    """A loop of uneven length, on shared data, with results that do not compress."""

    def step(state):
        count, total = state
        return count + 1, total + jax.random.uniform(jax.random.fold_in(key, count))

    steps, _ = jax.lax.while_loop(lambda state: state[1] < 2, step, (0, 0.0))
    return {"steps": steps, "noise": jax.random.uniform(key, WEIGHTS.shape) * WEIGHTS}


def keys(seed=0):
    return jax.random.split(jax.random.key(seed), RUNS)


def run(folder, batch_size=BATCH, seed=0):
    return jm.sweep(walk, keys(seed), batch_size=batch_size, checkpoint_dir=folder)


def at_third_part(action):
    """Make each chunk a part, and act as the third is about to be written."""
    writer._PART_BYTES, write = 0, parts.Parts.write

    def hooked(self, span, leaves):
        if span.start == 2 * BATCH:
            action()
        write(self, span, leaves)

    parts.Parts.write = hooked


def refuse_large_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2048, resource.RLIM_INFINITY))


def outcome(call):
    try:
        call()
    except (ValueError, OSError) as error:
        return f"{type(error).__name__}: {error}"


def killed(folder):
    def kill_before_the_part_is_whole():
        import orbax.checkpoint as ocp

        ocp.PyTreeCheckpointHandler.finalize = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

    at_third_part(kill_before_the_part_is_whole)
    run(folder)


def out_of_space(folder):
    at_third_part(refuse_large_files)
    print(outcome(lambda: run(folder)))


def distributed(folder, port, process):
    """Each process has its own folder, to show that only the first is used."""
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=int(process),
        coordinator_bind_address=f"127.0.0.1:{port}",
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )
    own, unlimited = Path(folder) / process, resource.getrlimit(resource.RLIMIT_FSIZE)
    write = parts.Parts.write
    at_third_part(refuse_large_files)
    report = {"full": outcome(lambda: run(own))}
    resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    parts.Parts.write = write
    report |= {
        "devices": jax.device_count(),
        "resumed": jax.tree.map(lambda a: a.tolist(), run(own)),
        "squares": jm.sweep(jnp.square, np.arange(5)).tolist(),
        "other sweep": outcome(lambda: run(own, seed=1)),
        "own keys": outcome(lambda: run(None, seed=int(process))),
        "own data": outcome(lambda: jm.sweep(lambda x: x + np.full(2, int(process)), [1, 2])),
    }
    (Path(folder) / f"{process}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    from tests.support import sweep_job  # the same module as the tests see

    getattr(sweep_job, sys.argv[1])(*sys.argv[2:])
