"""Convex problems as differentiable layers, through CVXPY and cvxpylayers."""

from jaxopt_models.layers._convex_layer import ConvexLayer, LayerResult
from jaxopt_models.layers._ready.fits import LogisticLayer, PoissonLayer
from jaxopt_models.layers._ready.utility import UtilityLayer

__all__ = ["ConvexLayer", "LayerResult", "LogisticLayer", "PoissonLayer", "UtilityLayer"]
