"""How often do 95% Wald intervals hold the truth, in logistic fits of 100 rows and 10 columns?

    JAX_NUM_CPU_DEVICES=$(nproc) python -m examples.coverage [FITS] [CHECKPOINT_DIR]

Each run draws its own data from its key, so a million data sets never exist at once.
"""

import sys

import jax
import numpy as np

import jaxopt_models as jm

ROWS = 100
INTERCEPT, COEF = 0.25, np.linspace(-0.5, 0.5, 10, dtype=np.float32)


def simulate(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    features, labels = jax.random.split(key)
    X = jax.random.uniform(features, (ROWS, len(COEF)))
    return X, jm.simulate_logistic(labels, COEF, INTERCEPT, X)


def experiment(key: jax.Array) -> tuple[jax.Array, jm.StatusArray]:
    X, y = simulate(key)
    inference = jm.infer(jm.fit_logistic(X, y), X, y)
    lower, upper = inference.confidence_intervals(0.95)
    truth = np.array([INTERCEPT, *COEF], np.float32)
    return (lower <= truth) & (truth <= upper), inference.status


def main(fits: int = 1_000_000, checkpoint_dir: str | None = None) -> None:
    keys = jax.random.split(jax.random.key(0), fits)
    covered, status = jm.sweep(experiment, keys, checkpoint_dir=checkpoint_dir)
    print(status)
    # A fit that failed has no interval, and counts as a miss.
    names = ["intercept", *(f"coef {value:+.2f}" for value in COEF)]
    for name, share in zip(names, np.asarray(covered).mean(0), strict=True):
        print(f"{name:<11} {share:.2%} ± {(share * (1 - share) / fits) ** 0.5:.2%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:3])
