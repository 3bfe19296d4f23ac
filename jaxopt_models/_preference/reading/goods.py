"""The names of the goods, from a data frame, and finding them again in other baskets."""

import dataclasses
from collections.abc import Container, Mapping
from typing import Any, Self

import jax

from jaxopt_models._arrays import as_array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Goods:
    names: tuple[str, ...] | None = None  # None if the goods have only positions

    @classmethod
    def labelled(cls, labels: Any) -> Self:
        return cls(tuple(map(str, labels)) if any(isinstance(n, str) for n in labels) else None)

    def select(self, name: str, baskets: Any) -> Any:
        """A frame, one row of a pandas frame or a dict, with these goods in this order."""
        if self.names is None:
            return baskets
        if isinstance(baskets, Mapping):
            self._require_all(name, baskets)
            return as_array(name, [baskets[good] for good in self.names]).T
        row_labels = baskets.index if hasattr(baskets, "iloc") and len(self.names) > 1 else ()
        labels = list(getattr(baskets, "columns", row_labels))
        given = Goods.labelled(labels).names
        if given is None or given == self.names:
            return baskets
        self._require_all(name, given)
        return baskets[[labels[given.index(good)] for good in self.names]]

    def _require_all(self, name: str, given: Container[str]) -> None:
        if missing := [good for good in self.names or () if good not in given]:
            raise ValueError(
                f"{name} lacks these goods: {', '.join(missing)}. "
                "To match goods by position, pass an array."
            )


UNNAMED = Goods()
