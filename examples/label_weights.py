"""Learn how far to trust each row of a survey, by gradient descent through a logistic fit.

The data are the expected votes of 944 people in the 1996 American National Election Study
(https://electionstudies.org, public domain), as shipped with statsmodels. Here 60 rows are known to
be right, and 600 arrive in 20 batches, of which 8 have many of their labels flipped. The loss is
cross-validated on the trusted rows, and sets the penalty and the weight of each batch's rows.

One baseline gives all batches one weight. The other is a filter: it ranks the batches by how well
they agree with a fit to the trusted rows, and keeps the best. A grid search on the same loss tunes
that weight, the number kept, and their penalties.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from statsmodels.datasets import anes96

import jaxopt_models as jm

TRUSTED, BATCHES, BATCH_ROWS, CORRUPTED, FOLDS, STEPS = 60, 20, 30, 8, 5, 60
KNOWN = TRUSTED + BATCHES * BATCH_ROWS
IN_FOLD = np.arange(TRUSTED) % FOLDS == np.arange(FOLDS)[:, None]
OPTIMIZER = optax.adam(0.1)


def survey(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The trusted rows, then the batches with the corrupted ones first, then the held-out rows."""
    table = anes96.load_pandas().data.drop(columns="popul").sample(frac=1, random_state=rng)
    y, X = table.pop("vote").to_numpy(), table.to_numpy()
    chance = np.zeros(len(y))
    chance[TRUSTED:][: CORRUPTED * BATCH_ROWS] = rng.uniform(0.3, 1, CORRUPTED).repeat(BATCH_ROWS)
    X = (X - X[:KNOWN].mean(0)) / X[:KNOWN].std(0)
    return X, np.where(rng.random(len(y)) < chance, 1 - y, y)


def fit(params: dict, X: jax.Array, y: jax.Array, trusted: jax.Array) -> jm.Fit:
    weights = jnp.append(trusted, jax.nn.sigmoid(params["trust"]).repeat(BATCH_ROWS))
    return jm.fit_logistic(X[:KNOWN], y[:KNOWN], weights=weights, l2=jnp.exp(params["log_l2"]))


def loss(params: dict, X: jax.Array, y: jax.Array) -> tuple[jax.Array, jm.Fit]:
    """The cross-validated log loss, and the fit that leaves no fold out."""

    def fold(left_out: jax.Array) -> tuple[jax.Array, jm.Fit]:
        f = fit(params, X, y, 1 - left_out)
        rows = X[:TRUSTED], y[:TRUSTED]
        return -jm.logistic_log_likelihood(f.coef, f.intercept, *rows, weights=left_out), f

    losses, fits = jax.vmap(fold)(np.vstack([IN_FOLD, np.zeros(TRUSTED)]))
    return losses[:-1].mean(where=fits.ok[:-1]) * FOLDS / TRUSTED, fits[-1]


@jax.jit
def step(params: dict, state: optax.OptState, X: jax.Array, y: jax.Array) -> tuple:
    (value, fitted), gradient = jax.value_and_grad(loss, has_aux=True)(params, X, y)
    updates, state = OPTIMIZER.update(gradient, state)
    return optax.apply_updates(params, updates), state, value, fitted


def settings(trust: np.ndarray, l2: float) -> dict:
    return {"trust": np.float32(trust), "log_l2": np.log(l2, dtype=np.float32)}


def baselines(X: np.ndarray, y: np.ndarray, state: optax.OptState) -> tuple[jm.Fit, jm.Fit]:
    def tuned(trusts: np.ndarray) -> jm.Fit:
        grid = itertools.product(trusts, np.geomspace(0.03, 30, 10))
        trials = (step(settings(*point), state, X, y)[2:] for point in grid)
        return min(trials, key=lambda trial: float(trial[0]))[1]

    uniform = np.outer([-np.inf, *range(-5, 4)], np.ones(BATCHES))
    guesses = np.asarray(tuned(uniform[:1]).predict(X[TRUSTED:KNOWN])) > 0.5
    errors = (guesses != y[TRUSTED:KNOWN]).reshape(BATCHES, -1).sum(1)
    kept = errors.argsort(stable=True).argsort() < np.arange(BATCHES + 1)[:, None]
    return tuned(uniform), tuned(np.where(kept, np.inf, -np.inf))


def main(seed: int = 0) -> tuple[float, float, float]:
    X, y = survey(np.random.default_rng(seed))
    params = settings(trust=np.zeros(BATCHES), l2=1)
    state = OPTIMIZER.init(params)
    for _ in range(STEPS):
        params, state, _, learnt = step(params, state, X, y)

    held_out = X[KNOWN:], y[KNOWN:]
    uniform, filtered, ours = (
        -float(jm.logistic_log_likelihood(f.coef, f.intercept, *held_out)) / len(y[KNOWN:])
        for f in (*baselines(X, y, state), learnt)
    )
    bad, good = np.split(np.asarray(jax.nn.sigmoid(params["trust"])), [CORRUPTED])
    print(f"Mean weight: {good.mean():.2f} for clean batches, {bad.mean():.2f} for corrupted ones")
    print(f"Held-out log loss: one weight {uniform:.3f}, filter {filtered:.3f}, learnt {ours:.3f}")
    return uniform, filtered, ours


if __name__ == "__main__":
    main()
