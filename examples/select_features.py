"""Both packages together: MIMIC chooses the columns of a Poisson fit, with the BIC as fitness.

The counts are simulated, and depend on 4 of 14 correlated columns. Each generation is one batch of
fits, and the whole search is one compiled call. Fitting all 16,384 subsets checks its answer.

The baseline is the lasso, with its penalty tuned by cross-validation.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_models as jm
import mimic_jax as mj

ROWS, HELD_OUT, COLUMNS, RELEVANT, EVALUATIONS = 150, 5000, 14, 4, 1000
SUBSETS = np.indices([2] * COLUMNS, np.int32).reshape(COLUMNS, -1).T


def simulate(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit, and then those that are held out."""
    correlation = 0.7 ** abs(np.arange(COLUMNS) - np.arange(COLUMNS)[:, None])
    X = rng.multivariate_normal(np.zeros(COLUMNS), correlation, ROWS + HELD_OUT)
    coef = rng.permutation(np.pad(np.resize([0.4, -0.4], RELEVANT), (0, COLUMNS - RELEVANT)))
    return X, rng.poisson(np.exp(1 + X @ coef))


@jax.jit
def fit(X: jax.Array, y: jax.Array, chosen: jax.Array) -> jm.Fit:
    # A column of zeros with a ridge penalty gets the coefficient 0, so all fits share one shape.
    return jm.fit_poisson(jnp.where(chosen[None], X, 0), y, link="log", l2=1 - chosen)


def bic(X: jax.Array, y: jax.Array, chosen: jax.Array) -> jax.Array:
    """NaN, which never wins, if there is no fit."""
    f = fit(X, y, chosen)
    parameters = 1 + chosen.sum(dtype=float)
    return jnp.where(f.ok, parameters * jnp.log(ROWS) - 2 * f.log_likelihood, jnp.nan)


@jax.jit
def search(key: jax.Array, X: jax.Array, y: jax.Array) -> mj.Result:
    fitness = jax.tree_util.Partial(bic, X, y)
    return mj.minimize(fitness, mj.Binary(COLUMNS), key, max_evaluations=EVALUATIONS)


@jax.jit
def exhaustive(X: jax.Array, y: jax.Array) -> jax.Array:
    return jax.vmap(bic, (None, None, 0))(X, y, SUBSETS)


def main(seed: int = 0) -> tuple[float, float]:
    (X, y), key = simulate(np.random.default_rng(seed)), jax.random.key(seed)
    known, held_out = (X[:ROWS], y[:ROWS]), (X[ROWS:], y[ROWS:])
    found, values = search(key, *known), np.asarray(exhaustive(*known))
    for name, fits, chosen, value in (
        ("MIMIC", found.evaluations, found.best, found.best_fitness),
        ("Exhaustive search", len(SUBSETS), SUBSETS[np.nanargmin(values)], np.nanmin(values)),
    ):
        print(f"{name}, in {fits} fits: {np.flatnonzero(chosen)}, BIC {value:.2f}")

    baseline, ours = (
        -float(jm.poisson_log_likelihood(f.coef, f.intercept, *held_out, link="log")) / HELD_OUT
        for f in (jm.cross_validate(*known, key, link="log").fit, fit(*known, found.best))
    )
    print(f"Held-out log loss: {baseline:.3f} with the lasso, {ours:.3f} with MIMIC's columns")
    return baseline, ours


if __name__ == "__main__":
    main()
