"""An `Inference` as a table of text."""

import html
from typing import TYPE_CHECKING

import numpy as np

from jaxopt_models._regression.families import Binomial, Logistic, PoissonIdentity, PoissonLog

if TYPE_CHECKING:
    from jaxopt_models._regression.inference import Inference

_TITLES = {
    Logistic: "Logistic regression",
    Binomial: "Logistic regression, binomial counts",
    PoissonLog: "Poisson regression, log link",
    PoissonIdentity: "Poisson regression, identity link",
}


class Table(str):
    """Text that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


def summarize(inference: "Inference", level: float) -> Table:
    fit = inference.fit
    if fit.intercept.ndim:
        raise ValueError("A summary is for one fit, not a batch. Call infer on one member.")
    low, high = inference.confidence_intervals(level)
    tail = 50 * (1 - level)
    numbers = {
        "estimate": (inference.parameters, "#.5g"),
        "std. error": (inference.standard_errors, "#.4g"),
        "z": (inference.z_scores, ".2f"),
        "p-value": (inference.p_values, "#.2g"),
        f"{tail:g}%": (low, "#.4g"),
        f"{100 - tail:g}%": (high, "#.4g"),
    }
    width = max(map(len, inference.names))
    columns = [[name.ljust(width) for name in ("", *inference.names)]]
    for heading, (values, style) in numbers.items():
        if heading == "estimate" or not np.isnan(values).all():
            cells = [heading, *(format(value, style).rstrip(".") for value in values.tolist())]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    lines = [
        _TITLES[type(fit.model.family)] + (", with Firth's correction" if fit.model.firth else ""),
        f"{float(inference.observations):,.10g} observations, {inference.kind} covariance",
        "",
        *map("  ".join, zip(*columns, strict=True)),
        "",
        f"log-likelihood {fit.log_likelihood:.2f}, deviance {inference.deviance:.2f}, "
        f"AIC {inference.aic:.2f}, BIC {inference.bic:.2f}",
    ]
    return Table("\n".join(lines if inference.ok else [*lines, str(inference.status)]))
