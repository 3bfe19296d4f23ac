"""MIMIC, an estimation-of-distribution optimiser, for many populations at once."""

from mimic_jax import problems
from mimic_jax._mimic import MIMIC, Generation, State
from mimic_jax._models.binary_tree import BinaryTree
from mimic_jax._models.dependency import Chain, Tree
from mimic_jax._models.protocol import Distribution, Model
from mimic_jax._run import Result, maximize, minimize
from mimic_jax._spaces import Binary
from mimic_jax._status import Status, StatusArray

__all__ = [
    "MIMIC",
    "Binary",
    "BinaryTree",
    "Chain",
    "Distribution",
    "Generation",
    "Model",
    "Result",
    "State",
    "Status",
    "StatusArray",
    "Tree",
    "maximize",
    "minimize",
    "problems",
]
