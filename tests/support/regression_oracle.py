"""Generated regression data, and float64 answers from SciPy and statsmodels."""

import numpy as np
import statsmodels.api as sm
from scipy import linalg, optimize, special, stats

import jaxopt_models as jm

LINKS = ("logit", "log", "identity")
ROWS, COLUMNS = 60, 3


def fit(link, X, y, **options):
    if link == "logit":
        return jm.fit_logistic(X, y, **options)
    return jm.fit_poisson(X, y, link=link, **options)


def parameters(result):
    return np.append(np.asarray(result.coef, float), float(result.intercept))


def draw(link, seed, dtype=np.float64, level=1.0):
    """X and y. `level` scales the Poisson means."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(ROWS, COLUMNS)).astype(np.float32)
    eta = X @ rng.uniform(size=COLUMNS) + rng.uniform()
    if link == "logit":
        y = rng.logistic(2 * (eta - eta.mean())) > 0
    else:
        y = rng.poisson(level * (eta if link == "identity" else np.exp(eta)))
    return X.astype(dtype), y.astype(dtype)


def log_likelihood(link, beta, X, y, weights=1.0, offset=0.0):
    eta, y = np.asarray(X, float) @ beta[:-1] + beta[-1] + offset, np.asarray(y, float)
    if link == "logit":
        return np.sum(weights * (y * special.log_expit(eta) + (1 - y) * special.log_expit(-eta)))
    mean = np.exp(eta) if link == "log" else np.where(abs(eta) < 1e-9, 0, eta)
    return np.sum(weights * stats.poisson.logpmf(y, mean))


def optimum(link, X, y, weights=None, offset=None, fit_intercept=True):
    """Coefficients, then the intercept."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    offset = np.zeros(len(y)) if offset is None else np.asarray(offset, float)
    design = np.column_stack([X, np.ones(len(y))]) if fit_intercept else X
    if link == "identity":
        beta = _constrained_optimum(design, y, weights, offset)
    else:
        beta = (
            sm.GLM(y, design, family(link), offset=offset, freq_weights=weights)
            .fit(tol=1e-12)
            .params
        )
    return beta if fit_intercept else np.append(beta, 0)


def _constrained_optimum(design, y, weights, offset):
    weights, floor = weights / weights.sum(), np.where(y > 0, 1e-9, 0)

    def loss(beta):
        mean = design @ beta + offset
        safe = np.maximum(mean, 1e-12)
        return weights @ (mean - y * np.log(safe)), design.T @ (weights * (1 - y / safe))

    start = np.linalg.lstsq(design, np.full(len(y), y.mean() + 2 * abs(offset).max()))[0]
    result = optimize.minimize(
        loss,
        start,
        jac=True,
        method="SLSQP",
        constraints=optimize.LinearConstraint(design, floor - offset),
        options={"ftol": 1e-15, "maxiter": 1000},
    )
    return result.x


def penalized_optimum(link, X, y, l1=0.0, l2=0.0, lower=-np.inf, upper=np.inf):
    """By SLSQP, with each coefficient split into its positive and its negative part."""
    X, y, n = np.asarray(X, float), np.asarray(y, float), np.shape(X)[1]
    l1, l2, lower, upper = (np.broadcast_to(a, n) for a in (l1, l2, lower, upper))
    join = np.block([[np.eye(n), -np.eye(n), np.zeros((n, 1))], [np.zeros(2 * n), 1]])
    design, costs = np.column_stack([X, np.ones(len(y))]) @ join, np.r_[l1, l1, 0]

    def loss(parts):
        eta, pull = design @ parts, np.append(l2, 0) * (join @ parts)
        if link == "identity":
            eta = np.maximum(eta, 1e-12)
            value, slope = eta - y * np.log(eta), 1 - y / eta
        else:
            mean = special.expit(eta) if link == "logit" else np.exp(eta)
            value, slope = (np.logaddexp(0, eta) if link == "logit" else mean) - y * eta, mean - y
        total = value.sum() + costs @ parts + pull @ join @ parts / 2
        return total / len(y), (slope @ design + costs + pull @ join) / len(y)

    low, high = np.r_[lower, -upper].clip(0), np.r_[upper, -lower].clip(0)
    result = optimize.minimize(
        loss,
        np.append(low, 1.0),
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(np.append(low, -np.inf), np.append(high, np.inf)),
        constraints=[optimize.LinearConstraint(design, 0)] if link == "identity" else [],
        options={"ftol": 1e-15, "maxiter": 1000},
    )
    return join @ result.x


def family(link):
    if link == "logit":
        return sm.families.Binomial()
    return sm.families.Poisson(sm.families.links.Identity() if link == "identity" else None)


def separation_limit(link, X, y):
    """Which parameters diverge, the limits of the others, and the limiting log-likelihood.

    A linear program finds the most rows that can gain at once. The rest are fitted alone.
    """
    X, y = np.asarray(X, float), np.asarray(y, float)
    design, rows = np.column_stack([X, np.ones(len(y))]), len(y)
    sign = np.where(y == 0, -1, int(link == "logit"))
    program = optimize.linprog(
        np.append(np.zeros(design.shape[1]), -np.ones(rows)),
        np.hstack([-design * sign[:, None], np.eye(rows)]),
        np.zeros(rows),
        np.hstack([design * (sign == 0)[:, None], np.zeros((rows, rows))]),
        np.zeros(rows),
        bounds=[(None, None)] * design.shape[1] + [(0, 1)] * rows,
    )
    rest = program.x[-rows:] < 0.5
    if not rest.any():
        return np.ones(design.shape[1], bool), np.zeros(design.shape[1]), 0.0
    diverges = (abs(linalg.null_space(design[rest], 1e-9)) > 1e-7).any(1)
    span = linalg.orth(design[rest].T, 1e-9)
    beta = span @ optimum(link, design[rest] @ span, y[rest], fit_intercept=False)[:-1]
    return diverges, beta, log_likelihood(link, beta, X[rest], y[rest])


def firth_objective(beta, X, y, weights=1.0):
    design = np.column_stack([X, np.ones(len(y))]).astype(float)
    variance = weights * special.expit(design @ beta) * special.expit(-design @ beta)
    volume = np.linalg.slogdet(design.T * variance @ design)[1]
    return log_likelihood("logit", beta, X, y, weights) + volume / 2
