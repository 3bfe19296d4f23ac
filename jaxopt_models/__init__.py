"""Poisson and logistic fits, bounds on a consumer's utility, and sweeps, in pure JAX."""

from jaxopt_models._preference.bounds import Bounds, utility_bounds
from jaxopt_models._preference.conflict import Conflict, find_conflict
from jaxopt_models._preference.nearest import NearestUtility, fit_nearest_utility
from jaxopt_models._preference.partial_order import PartialOrder, compare_all
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.utility import Utility, fit_utility
from jaxopt_models._preference.verdicts import Comparison, Verdict, compare
from jaxopt_models._regression.fit import fit_logistic, fit_poisson
from jaxopt_models._regression.inference.likelihood_ratio import (
    LikelihoodRatio,
    likelihood_ratio_test,
)
from jaxopt_models._regression.inference.wald import Inference, infer
from jaxopt_models._regression.likelihood import logistic_log_likelihood, poisson_log_likelihood
from jaxopt_models._regression.resampling.bootstrap import bootstrap
from jaxopt_models._regression.resampling.cross_validation import CrossValidation, cross_validate
from jaxopt_models._regression.resampling.path import Path, fit_path
from jaxopt_models._regression.result import Fit
from jaxopt_models._regression.simulate import simulate_logistic, simulate_poisson
from jaxopt_models._status import Status, StatusArray
from jaxopt_models._sweep.checkpoints.load import SavedSweep, load_sweep
from jaxopt_models._sweep.grids.grid import sweep_grid
from jaxopt_models._sweep.grids.summary import summarize_seeds
from jaxopt_models._sweep.sweep import sweep

__all__ = [
    "Bounds",
    "Comparison",
    "Conflict",
    "CrossValidation",
    "Fit",
    "Inference",
    "LikelihoodRatio",
    "NearestUtility",
    "PartialOrder",
    "Path",
    "Preferences",
    "SavedSweep",
    "Status",
    "StatusArray",
    "Utility",
    "Verdict",
    "bootstrap",
    "compare",
    "compare_all",
    "cross_validate",
    "find_conflict",
    "fit_logistic",
    "fit_nearest_utility",
    "fit_path",
    "fit_poisson",
    "fit_utility",
    "infer",
    "likelihood_ratio_test",
    "load_sweep",
    "logistic_log_likelihood",
    "poisson_log_likelihood",
    "simulate_logistic",
    "simulate_poisson",
    "summarize_seeds",
    "sweep",
    "sweep_grid",
    "utility_bounds",
]
