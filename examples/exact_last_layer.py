"""Train a network whose last layer is an exact Poisson fit, one for each task.

In each simulated task, the log of the mean count is its own mix of three curves that all tasks
share. The network learns features with which a fit to 6 rows of a task predicts its other 6.

The baseline trains the same network in the usual way: each task has a last layer of free weights,
which Adam fits to all 12 rows. On new tasks it gets the same exact fit. Validation tasks choose its
penalty in training and in that fit, and when to stop either network.
"""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxopt_models as jm

TASKS, SHOWN, INPUTS, WIDTH, FEATURES = 400, 6, 4, 32, 4
OPTIMIZER = optax.adam(0.02)


def tasks(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.uniform(-1, 1, (TASKS, 2 * SHOWN, INPUTS))
    curves = np.stack([np.sin(3 * x[..., 0]), 2 * x[..., 0] * x[..., 1], np.cos(3 * x[..., 2])], -1)
    mix = rng.normal(0, 0.6, (TASKS, 1, 3))
    return x, rng.poisson(np.exp(1 + (curves * mix).sum(-1))).astype(float)


def features(params: dict, x: jax.Array) -> jax.Array:
    return jnp.tanh(jnp.insert(x, 0, 1, axis=-1) @ params["hidden"]) @ params["output"]


def exact_loss(params: dict, x: jax.Array, y: jax.Array, l2: float) -> jax.Array:
    """Minus the mean log-likelihood of each task's later rows, after a fit to its first ones."""

    def task(z: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        f = jm.fit_poisson(z[:SHOWN], y[:SHOWN], link="log", l2=l2)
        score = jm.poisson_log_likelihood(f.coef, f.intercept, z[SHOWN:], y[SHOWN:], link="log")
        return score, f.ok  # a task that shows only zeros has no fit

    scores, ok = jax.vmap(task)(features(params, x), y)
    return -scores.mean(where=ok) / SHOWN


def free_loss(params: dict, x: jax.Array, y: jax.Array, l2: float) -> jax.Array:
    """The baseline's loss. The penalty covers `output` too, or the features would outgrow it."""
    eta = jnp.einsum("trf,tf->tr", features(params, x), params["coef"]) + params["intercept"]
    size = (params["coef"] ** 2).sum() + (params["output"] ** 2).sum()
    return ((jnp.exp(eta) - y * eta).sum() + l2 / 2 * size) / y.size


@jax.jit(static_argnums=0)
def step(loss: Callable, params: dict, state: optax.OptState, *arguments: jax.Array) -> tuple:
    value, gradient = jax.value_and_grad(loss)(params, *arguments)
    updates, state = OPTIMIZER.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


def train(loss: Callable, params: dict, data: tuple, l2: float, steps: int) -> Iterator[dict]:
    """The network at four stages of its training."""
    rng, state = np.random.default_rng(0), OPTIMIZER.init(params)
    for _ in range(4):
        for _ in range(steps // 4):
            rows = rng.permutation(2 * SHOWN)
            params, state, _ = step(loss, params, state, *(a[:, rows] for a in data), l2)
        yield {name: params[name] for name in ("hidden", "output")}


def main(seed: int = 0) -> tuple[float, float]:
    rng = np.random.default_rng(seed)
    training, validation, test = tasks(rng), tasks(rng), tasks(rng)
    network = {
        "hidden": rng.normal(0, 1, (INPUTS + 1, WIDTH)),
        "output": rng.normal(0, 0.1, (WIDTH, FEATURES)),
    }
    heads = {"coef": rng.normal(0, 0.1, (TASKS, FEATURES)), "intercept": np.ones((TASKS, 1))}
    state = OPTIMIZER.init(network)

    def score(data: tuple, params: dict, l2: float) -> float:
        return float(step(exact_loss, params, state, *data, l2)[2])

    exact = [(params, 1.0) for params in train(exact_loss, network, training, 1.0, steps=200)]
    free = [
        (params, l2 * factor)
        for l2 in (0.3, 1.0, 3.0, 10.0)
        for params in train(free_loss, network | heads, training, l2, steps=400)
        for factor in (10, 30, 100)
    ]
    baseline, ours = (
        score(test, *min(options, key=lambda option: score(validation, *option)))
        for options in (free, exact)
    )
    print(f"Log loss on new tasks: {baseline:.3f} with free layers, {ours:.3f} with exact ones")
    return baseline, ours


if __name__ == "__main__":
    main()
