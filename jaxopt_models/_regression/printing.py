"""Fits, paths and inferences as tables of text."""

import html
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxopt_models._regression.families import Binomial, Logistic, PoissonIdentity, PoissonLog
from jaxopt_models._status import is_concrete

if TYPE_CHECKING:
    from jaxopt_models._regression.inference.wald import Inference
    from jaxopt_models._regression.resampling.path import Path
    from jaxopt_models._regression.result import Fit

_MOST_ROWS = 20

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


def all_concrete(result: Any) -> bool:
    """A pytree may also hold tracers, shapes, or whatever `jax.tree.map` put there."""
    leaves = jax.tree.leaves(result)
    return bool(leaves) and all(map(is_concrete, leaves))


def _title(fit: "Fit") -> str:
    return _TITLES[type(fit.model.family)] + (
        ", with Firth's correction" if fit.model.firth else ""
    )


def _formatted(values: Any, style: str) -> list[str]:
    return [format(value, style).rstrip(".") for value in np.asarray(values).tolist()]


def _table(labels: Iterable[str], columns: dict[str, list[str]]) -> list[str]:
    labels = ["", *labels]
    aligned = [[label.ljust(max(map(len, labels))) for label in labels]]
    for heading, cells in columns.items():
        width = max(map(len, [heading, *cells]))
        aligned.append([cell.rjust(width) for cell in (heading, *cells)])
    return list(map("  ".join, zip(*aligned, strict=True)))


def describe_fit(fit: "Fit") -> str:
    """The parameters of one fit, or their spread over a batch's solved members."""
    first = 1 - fit.model.intercept
    names = ("intercept", *fit.names)[first:]
    shown = slice(first, first + _MOST_ROWS)
    values = np.concatenate([np.asarray(fit.intercept)[..., None], fit.coef], -1)[..., shown]
    lines, ok = [_title(fit), str(fit.status)], np.asarray(fit.ok)
    if ok.ndim == 0:
        columns = {"estimate": values}
        lines.append(f"log-likelihood {fit.log_likelihood:.2f}")
    elif ok.any():
        spread = np.quantile(values[ok], [0, 0.5, 1], 0)
        columns = dict(zip(("least", "median", "most"), spread, strict=True))
    else:
        return "\n".join(lines)
    lines += [
        "",
        *_table(names[:_MOST_ROWS], {h: _formatted(v, "#.5g") for h, v in columns.items()}),
    ]
    if len(names) > _MOST_ROWS:
        lines.append(f"and {len(names) - _MOST_ROWS:,} more")
    return "\n".join(lines)


def describe_path(path: "Path", best: Sequence[int] = (), **scores: Any) -> str:
    """Some evenly spaced members, and the `best`."""
    fits, count = path.fits, len(path.l1)
    rows = sorted({*np.linspace(0, count - 1, 10, dtype=int).tolist(), *best})
    columns = {}
    for name, penalty in ("l1", np.asarray(path.l1)), ("l2", np.asarray(path.l2)):
        if penalty.any():
            heading = name if penalty.ndim == 1 else f"mean {name}"
            columns[heading] = _formatted(penalty.reshape(count, -1)[rows].mean(1), ".4g")
    counts = np.where(fits.ok, (np.asarray(fits.coef) != 0).sum(1), np.nan)
    columns["nonzero"] = _formatted(counts[rows], ".0f")
    columns["log-likelihood"] = _formatted(np.asarray(fits.log_likelihood)[rows], ".2f")
    columns |= {name: _formatted(np.asarray(v)[rows], "#.5g") for name, v in scores.items()}
    labels = (f"{row} best" if row in best else str(row) for row in rows)
    return "\n".join([_title(fits), str(fits.status), "", *_table(labels, columns)])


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
    columns = {
        heading: _formatted(values, style)
        for heading, (values, style) in numbers.items()
        if heading == "estimate" or not np.isnan(values).all()
    }
    if "p-value" in columns:
        underflow = f"<{10 * np.finfo(low.dtype).tiny:.0e}"
        columns["p-value"] = [underflow if p == "0.0" else p for p in columns["p-value"]]
    lines = [
        _title(fit),
        f"{float(inference.observations):,.10g} observations, {inference.kind} covariance",
        "",
        *_table(inference.names, columns),
        "",
        f"log-likelihood {fit.log_likelihood:.2f}, deviance {inference.deviance:.2f}, "
        f"AIC {inference.aic:.2f}, BIC {inference.bic:.2f}",
    ]
    return Table("\n".join(lines if inference.ok else [*lines, str(inference.status)]))
