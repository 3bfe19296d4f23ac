"""`fit_poisson` and `fit_logistic`."""

from typing import Any

from jaxopt_models._regression.families import Logistic, poisson_family
from jaxopt_models._regression.launch import finish, lean_first, solved
from jaxopt_models._regression.reading.columns import Columns
from jaxopt_models._regression.reading.penalty import NO_L1
from jaxopt_models._regression.result import Fit
from jaxopt_models._regression.task import Task, as_task, run


def _fit(task: Task, columns: Columns) -> Fit:
    return finish(lean_first(run, solved, task, many_fits=False), columns)


def fit_poisson(
    X: Any,
    y: Any,
    *,
    link: str,
    fit_intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    l1: Any = NO_L1,
    l2: Any = 0.0,
    lower: Any = None,
    upper: Any = None,
    start: Any = None,
) -> Fit:
    """Maximise Σ wᵢ (yᵢ log μᵢ − μᵢ) − l1 · |coef|₁ − l2 / 2 · |coef|², with lower ≤ coef ≤ upper.

    Args:
        X: (m, n) features, where a vector is one column; or a formula, such as "y ~ x + C(group)".
        y: (m,) counts; or the data frame that the formula refers to.
        link: "identity" for μ = η, kept ≥ 0 on every row, or "log" for μ = exp η, where
            η = X @ coef + intercept + offset.
        fit_intercept: if False, the intercept is 0. It is never penalised or bounded.
        weights: (m,) weights. A zero masks its row, whatever the row holds.
        offset: (m,) known terms of η.
        l1, l2: the lasso and ridge penalties, as scalars or one for each column.
        lower, upper: bounds on the coefficients, as scalars or one for each column.
        start: a `Fit` or (coef, intercept) to start from. A poor one costs only time.

    >>> fit = fit_poisson([0, 1, 2, 3], [1, 3, 5, 7], link="identity")
    >>> print(f"{fit.coef[0]:.3f} {fit.intercept:.3f}")
    2.000 1.000
    """
    task, columns = as_task(
        poisson_family(link),
        X,
        y,
        fit_intercept=fit_intercept,
        weights=weights,
        offset=offset,
        l1=l1,
        l2=l2,
        lower=lower,
        upper=upper,
        start=start,
    )
    return _fit(task, columns)


def fit_logistic(
    X: Any,
    y: Any,
    *,
    firth: bool = False,
    trials: Any = None,
    fit_intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    l1: Any = NO_L1,
    l2: Any = 0.0,
    lower: Any = None,
    upper: Any = None,
    start: Any = None,
) -> Fit:
    """Maximise Σ wᵢ (yᵢ ηᵢ − log(1 + exp ηᵢ)) − l1 · |coef|₁ − l2 / 2 · |coef|².

    Args:
        y: labels 0 and 1, or proportions; with `trials`, the number of successes.
        firth: add ½ log det(information). That reduces bias, and is finite under separation.
        trials: (m,) numbers of trials, for binomial counts.

    The other arguments are those of `fit_poisson`.

    >>> fit = fit_logistic([0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1])
    >>> print(f"{fit.predict([1])[0]:.3f}")
    0.750
    """
    task, columns = as_task(
        Logistic(),
        X,
        y,
        fit_intercept=fit_intercept,
        weights=weights,
        offset=offset,
        l1=l1,
        l2=l2,
        lower=lower,
        upper=upper,
        start=start,
        firth=firth,
        trials=trials,
    )
    return _fit(task, columns)
