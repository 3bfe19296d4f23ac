"""Learn what consumers care about in a basket, by gradient descent through the preference solver.

Simulated consumers rank baskets of 6 foods. Each has their own concave utility for 2 nutrients, and
nobody has said how much of those each food holds. Adam moves a 6 × 2 encoding until concave
utilities fit the rankings. It is tested on new consumers: a ranking of 12 encoded baskets gives a
utility, which must order 12 others.

The baseline is a linear utility for each consumer (Bradley-Terry), shrunk toward the pooled one by
the penalty that predicts best for the training consumers.
"""

import jax
import numpy as np
import optax

import jaxopt_models as jm

CONSUMERS, RANKED, FOODS, NUTRIENTS, STARTS, STEPS = 32, 12, 6, 2, 3, 40
BETTER, WORSE = np.triu_indices(RANKED, 1)
OPTIMIZER = optax.adam(0.15)


def rankings(rng: np.random.Generator, contents: np.ndarray) -> np.ndarray:
    """For each consumer, baskets to learn from and baskets to predict, each from best to worst."""
    baskets = rng.exponential(size=(2, CONSUMERS, RANKED, FOODS))
    tastes = rng.uniform(0.5, 2, (CONSUMERS, 1, NUTRIENTS))
    curvature = rng.uniform(1, 4, (CONSUMERS, 1, 1))
    utility = -((tastes * (baskets @ contents)) ** -curvature).sum(-1)
    return np.take_along_axis(baskets, np.argsort(-utility)[..., None], axis=2)


def loss(logits: jax.Array, baskets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """How far the encoded rankings are from any concave utility, and the predicted utilities."""

    def consumer(known: jax.Array, new: jax.Array) -> tuple[jm.NearestUtility, jax.Array]:
        u = jm.fit_nearest_utility(jm.Preferences(known, strict=np.column_stack([BETTER, WORSE])))
        return u, u(new)

    u, predicted = jax.vmap(consumer)(*baskets @ jax.nn.softmax(logits, axis=0))
    return u.inconsistency.mean(where=u.ok), predicted


@jax.jit
def step(logits: jax.Array, state: optax.OptState, baskets: jax.Array) -> tuple:
    (value, predicted), gradient = jax.value_and_grad(loss, has_aux=True)(logits, baskets)
    updates, state = OPTIMIZER.update(gradient, state)
    return optax.apply_updates(logits, updates), state, value, predicted


def train(logits: jax.Array, baskets: np.ndarray) -> tuple[float, jax.Array]:
    state = OPTIMIZER.init(logits)
    for _ in range(STEPS):
        logits, state, value, _ = step(logits, state, baskets)
    return float(value), logits


@jax.jit
def linear(baskets: jax.Array, l2: float, pooled: jax.Array) -> jax.Array:
    def predict(known: jax.Array, new: jax.Array) -> jax.Array:
        gaps, wins = known[BETTER] - known[WORSE], np.ones(len(BETTER))
        own = jm.fit_logistic(gaps, wins, fit_intercept=False, offset=gaps @ pooled, l2=l2)
        return new @ (pooled + own.coef)

    return jax.vmap(predict)(*baskets)


def error(predicted: jax.Array) -> float:
    """The share of pairs in the wrong order. A tie is half wrong, and no answer wholly."""
    gaps = np.asarray(predicted)[:, BETTER] - np.asarray(predicted)[:, WORSE]
    return 1 - np.mean(gaps > 0) - np.mean(gaps == 0) / 2


def main(seed: int = 0) -> tuple[float, float]:
    rng = np.random.default_rng(seed)
    contents = rng.dirichlet([0.3] * NUTRIENTS, FOODS) + 0.01
    training, test = (rankings(rng, contents / contents.sum(0)) for _ in range(2))
    # The loss has local minima, so the best of a few starts is kept.
    starts = rng.normal(0, 0.5, (STARTS, FOODS, NUTRIENTS))
    _, logits = min((train(start, training) for start in starts), key=lambda run: run[0])
    ours = error(step(logits, OPTIMIZER.init(logits), test)[3])

    gaps = (training[0][:, BETTER] - training[0][:, WORSE]).reshape(-1, FOODS)
    pooled = jm.fit_logistic(gaps, np.ones(len(gaps)), fit_intercept=False).coef
    l2 = min(np.geomspace(0.01, 1000, 11), key=lambda l2: error(linear(training, l2, pooled)))
    baseline = error(linear(test, l2, pooled))
    print(f"Pairs in the wrong order: {baseline:.1%} if linear, {ours:.1%} with the encoding")
    return baseline, ours


if __name__ == "__main__":
    main()
