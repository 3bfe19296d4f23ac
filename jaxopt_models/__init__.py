"""Poisson and logistic fits, and bounds on a consumer's utility, in pure JAX."""

from jaxopt_models._preference.bounds import Bounds, utility_bounds
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.utility import Utility, fit_utility
from jaxopt_models._preference.verdicts import Comparison, Verdict, compare
from jaxopt_models._regression.fit import Fit, fit_logistic, fit_poisson
from jaxopt_models._regression.likelihood import logistic_log_likelihood, poisson_log_likelihood
from jaxopt_models._status import Status, StatusArray

__all__ = [
    "Bounds",
    "Comparison",
    "Fit",
    "Preferences",
    "Status",
    "StatusArray",
    "Utility",
    "Verdict",
    "compare",
    "fit_logistic",
    "fit_poisson",
    "fit_utility",
    "logistic_log_likelihood",
    "poisson_log_likelihood",
    "utility_bounds",
]
