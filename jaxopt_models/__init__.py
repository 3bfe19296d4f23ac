"""Poisson and logistic fits, and bounds on a consumer's utility, in pure JAX."""

from jaxopt_models._regression.fit import Fit, fit_logistic, fit_poisson
from jaxopt_models._regression.likelihood import logistic_log_likelihood, poisson_log_likelihood
from jaxopt_models._status import Status, StatusArray
