"""One of two processes that fit together. Arguments: a port on this machine, and 0 or 1."""

import json
import sys

import jax
import numpy as np

import jaxopt_models as jm


def draw():
    """Large enough to be sampled, and sorted, so that neither half has the fit of the whole."""
    rng = np.random.default_rng(0)
    X = rng.random((4000, 24), np.float32)
    y = rng.poisson(np.exp(X[:, 0] - X[:, 1])).astype(np.float32)
    order = np.argsort(y)
    return X[order], y[order]


def analyse(X, y):
    fit = jm.fit_poisson(X, y, link="log")
    return [*fit.coef.tolist(), *jm.infer(fit, X, y).standard_errors.tolist()]


if __name__ == "__main__":
    port, rank = map(int, sys.argv[1:])
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    rows = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
    X, y = draw()
    X = jax.make_array_from_process_local_data(rows, np.split(X, 2)[rank])
    assert not X.is_fully_addressable
    print(json.dumps(analyse(X, y)))
