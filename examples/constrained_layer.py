"""Share out a limited stock, with a convex layer trained end to end on the profit.

Five shops have simulated demands that depend on four features of the day, some of them far more
predictably than others. A linear model proposes deliveries. The layer finds the nearest ones that
the stock, the shelves and the van that serves the first two shops allow.

The baseline forecasts demand by least squares, and solves the linear program that maximises profit
if the forecasts come true. A factor on its forecasts is tuned on the training days.
"""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxopt_models.layers import ConvexLayer

PRICES, NOISE = np.array([3.0, 2.5, 2.0, 1.8, 1.5]), np.array([0.9, 0.1, 0.6, 0.1, 0.4])
COST, SHELF, VAN, DAYS, BATCH, STEPS = 1.0, 2.5, 2.2, 512, 64, 200
OPTIMIZER = optax.adam(optax.cosine_decay_schedule(0.03, STEPS))

sent, wanted, stock = cp.Variable(5), cp.Parameter(5), cp.Parameter(nonneg=True)
limits = [sent >= 0, sent <= SHELF, sent[0] + sent[1] <= VAN, cp.sum(sent) <= stock]
nearest = ConvexLayer(
    cp.Problem(cp.Minimize(cp.sum_squares(sent - wanted)), limits), [wanted, stock], [sent]
)
planned_profit = PRICES @ cp.minimum(sent, wanted) - COST * cp.sum(sent)
best_plan = ConvexLayer(cp.Problem(cp.Maximize(planned_profit), limits), [wanted, stock], [sent])


def simulate(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each day's features, stock and demands."""
    features = rng.uniform(-1, 1, (2 * DAYS, 4))
    usual = 1 + features @ rng.uniform(-0.25, 0.25, (4, 5))
    demand = usual * rng.lognormal(-(NOISE**2) / 2, NOISE, usual.shape)
    return np.c_[features, np.ones(2 * DAYS)], rng.uniform(3, 5, 2 * DAYS), demand


def profit(layer: ConvexLayer, weights: jax.Array, days: tuple) -> jax.Array:
    features, stocks, demand = days
    [deliveries] = layer(features @ weights, stocks).values
    return (jnp.minimum(deliveries, demand) @ PRICES - COST * deliveries.sum(1)).mean()


@jax.jit
def step(weights: jax.Array, state: optax.OptState, days: tuple) -> tuple:
    gradient = jax.grad(lambda weights: -profit(nearest, weights, days))(weights)
    updates, state = OPTIMIZER.update(gradient, state)
    return optax.apply_updates(weights, updates), state


def main(seed: int = 0) -> tuple[float, float]:
    rng = np.random.default_rng(seed)
    days = simulate(rng)
    training, held_out = (tuple(a[half] for a in days) for half in np.split(np.arange(2 * DAYS), 2))

    forecast = jnp.asarray(np.linalg.lstsq(training[0], training[2])[0])
    factor = max(np.arange(0.7, 1.2, 0.05), key=lambda f: profit(best_plan, f * forecast, training))
    baseline = float(profit(best_plan, factor * forecast, held_out))

    weights, state = forecast, OPTIMIZER.init(forecast)
    for _ in range(STEPS):
        batch = rng.choice(DAYS, BATCH)
        weights, state = step(weights, state, tuple(a[batch] for a in training))
    trained = float(profit(nearest, weights, held_out))
    print(f"Daily profit on held-out days: {baseline:.3f} by forecast, {trained:.3f} end to end")
    return baseline, trained


if __name__ == "__main__":
    main()
