"""The names of the goods, from a data frame, and finding them again in other baskets."""

import dataclasses
from typing import Any, Self

import jax


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Goods:
    names: tuple[str, ...] | None = None  # None if the goods have only positions

    @classmethod
    def labelled(cls, labels: Any) -> Self:
        return cls(tuple(map(str, labels)) if any(isinstance(n, str) for n in labels) else None)

    def select(self, name: str, baskets: Any) -> Any:
        """A frame, or one row of a pandas frame, with these goods in this order."""
        if self.names is None:
            return baskets
        row_labels = baskets.index if hasattr(baskets, "iloc") and len(self.names) > 1 else ()
        labels = list(getattr(baskets, "columns", row_labels))
        given = Goods.labelled(labels).names
        if given is None or given == self.names:
            return baskets
        if missing := [good for good in self.names if good not in given]:
            raise ValueError(
                f"{name} lacks these goods: {', '.join(missing)}. "
                "To match goods by position, pass an array."
            )
        return baskets[[labels[given.index(good)] for good in self.names]]


UNNAMED = Goods()
