"""The names of the goods, from a data frame, and finding them again in other baskets."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxopt_models._arrays import as_array
from jaxopt_models._frames import in_order, require_all


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Goods:
    names: tuple[str, ...] | None = None  # None if the goods have only positions

    def select(self, name: str, baskets: Any) -> Any:
        """A frame, one row of a pandas frame or a dict, with these goods in this order."""
        if self.names is None:
            return baskets
        if isinstance(baskets, Mapping):
            require_all(name, baskets, self.names, "goods")
            return as_array(name, [baskets[good] for good in self.names]).T
        row_labels = baskets.index if hasattr(baskets, "iloc") and len(self.names) > 1 else ()
        labels = list(getattr(baskets, "columns", row_labels))
        return in_order(name, baskets, labels, self.names, "goods")


UNNAMED = Goods()
