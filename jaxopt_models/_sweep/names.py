"""How a sweep names the parts of its arguments and results, and knows this library's own."""

from typing import Any

import jax

PACKAGES = "jaxopt_models", "mimic_jax"
WORKINGS = "details", "history", "state"  # fields of the packages' results that are no answers


def named_leaves(root: str, tree: Any) -> dict[str, Any]:
    """The leaves in order, each under a name such as `args['key']` or `result.coef`."""
    return {
        root + jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def is_ours(value: Any) -> bool:
    """Whether this library defines the function, or the object's class."""
    return str(getattr(value, "__module__", "")).partition(".")[0] in PACKAGES
