"""MIMIC, an estimation-of-distribution optimiser, for many populations at once."""

from mimic_jax import problems
from mimic_jax._mimic import MIMIC
from mimic_jax._models.binary_tree import BinaryTree
from mimic_jax._models.dependency import Blocks, Chain, Independent, Tree
from mimic_jax._models.gaussian_tree import GaussianTree
from mimic_jax._models.ordering import Ordering
from mimic_jax._models.protocol import Distribution, Model
from mimic_jax._models.tables import Tables
from mimic_jax._runs.maximize import maximize, minimize
from mimic_jax._runs.result import Result
from mimic_jax._spaces import Binary, Box, Categorical, Permutation, Space
from mimic_jax._state import Generation, State
from mimic_jax._status import Status, StatusArray

__all__ = [
    "MIMIC",
    "Binary",
    "BinaryTree",
    "Blocks",
    "Box",
    "Categorical",
    "Chain",
    "Distribution",
    "GaussianTree",
    "Generation",
    "Independent",
    "Model",
    "Ordering",
    "Permutation",
    "Result",
    "Space",
    "State",
    "Status",
    "StatusArray",
    "Tables",
    "Tree",
    "maximize",
    "minimize",
    "problems",
]
