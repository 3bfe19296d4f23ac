"""`Preferences`: what a consumer has stated."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import jax
import numpy as np

from jaxopt_models._arrays import AnyArray, as_rows, float_dtype
from jaxopt_models._frames import check_order, names_of
from jaxopt_models._preference.reading.goods import UNNAMED, Goods
from jaxopt_models._preference.reading.pairs import (
    as_mask,
    as_pairs,
    choice_pairs,
    namespace,
    ranking_pairs,
    require,
    score_pairs,
    worst,
)
from jaxopt_models._preference.reading.resolution import require_distinct
from jaxopt_models._status import Status, is_concrete

# The solvers hold several baskets × baskets arrays.
MAX_BASKETS = 5000
# One envelope problem takes about goods⁴ operations.
MAX_GOODS = 100

_NO_FAULT = np.int32(Status.SOLVED)


def _as_baskets(baskets: Any, mask: Any, scores: Any = None) -> tuple[AnyArray, AnyArray, Goods]:
    check_order(getattr(baskets, "index", None), "baskets", basket_mask=mask, scores=scores)
    goods, baskets = Goods(names_of(getattr(baskets, "columns", ()))), as_rows("baskets", baskets)
    if baskets.size == 0:
        raise ValueError(f"baskets is empty: its shape is {baskets.shape}.")
    if len(baskets) > MAX_BASKETS:
        raise ValueError(
            f"baskets has {len(baskets)} rows; the limit is {MAX_BASKETS}. Drop those that are in "
            "no pair, which change no other answer, or give each consumer their own Preferences."
        )
    if baskets.shape[1] > MAX_GOODS:
        raise ValueError(
            f"baskets has {baskets.shape[1]} goods; the limit is {MAX_GOODS}. Put one basket in "
            "each row, and merge goods into groups."
        )
    mask = as_mask("basket_mask", mask, baskets.shape[:1])
    if is_concrete(baskets):  # now, since passing a Preferences to `jit` rounds it
        present = np.asarray(baskets)[mask] if is_concrete(mask) else baskets
        require_distinct([present], float_dtype(baskets))
    if isinstance(baskets, np.ndarray) and baskets.dtype.kind in "iu" and abs(baskets).max() >> 31:
        baskets = baskets.astype(float)  # JAX would wrap these round
    return baskets, mask, goods


def filled(baskets: AnyArray, mask: AnyArray) -> AnyArray:
    """Masked rows become copies of a real one. A copy without pairs changes no answer."""
    xp = namespace(baskets, mask)
    first = xp.where(mask.any(), xp.take(baskets, mask.argmax(), 0), xp.zeros_like(baskets[0]))
    return xp.where(mask[:, None], baskets, first[None])


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(init=False, eq=False, repr=False)
class Preferences:
    """Baskets (m, n) and pairs of their row numbers; the pair (i, j) says that i is preferred to j.

    A strict pair means u(i) ≥ u(j) + 1 and a weak pair u(i) ≥ u(j). Where a mask is False, that
    basket or pair is left out, whatever it holds; a basket takes its pairs with it. A pytree.
    `code` and `goods` are what `dataclasses.replace` carries over: an earlier fault, and names.

    >>> Preferences([[0.2, 0.9], [0.7, 0.3]], strict=[(0, 1)]).strict.shape
    (1, 2)
    """

    baskets: AnyArray
    strict: AnyArray
    weak: AnyArray
    basket_mask: AnyArray
    strict_mask: AnyArray
    weak_mask: AnyArray
    code: AnyArray  # the status of input that was traced, and so could not raise
    goods: Goods

    def __init__(
        self,
        baskets: Any,
        strict: Any = None,
        weak: Any = None,
        *,
        basket_mask: Any = None,
        strict_mask: Any = None,
        weak_mask: Any = None,
        code: Any = _NO_FAULT,
        goods: Goods = UNNAMED,
    ) -> None:
        baskets, self.basket_mask, self.goods = _as_baskets(baskets, basket_mask)
        if self.goods == UNNAMED and len(goods.names or ()) == baskets.shape[1]:
            self.goods = goods
        self.baskets = baskets if basket_mask is None else filled(baskets, self.basket_mask)
        finite = require(namespace(self.baskets).isfinite(self.baskets), Status.INVALID_BASKETS)
        self.strict, self.strict_mask, strict_code = as_pairs(
            "strict", strict, strict_mask, self.basket_mask, Status.INVALID_STRICT
        )
        self.weak, self.weak_mask, weak_code = as_pairs(
            "weak", weak, weak_mask, self.basket_mask, Status.INVALID_WEAK
        )
        self.code = worst(finite, strict_code, weak_code, code)

    @classmethod
    def from_scores(cls, baskets: Any, scores: Any, *, basket_mask: Any = None) -> Self:
        """A higher score is strictly preferred, and equal scores are indifferent.

        >>> prefs = Preferences.from_scores([[0, 1], [1, 0], [1, 1]], scores=[2.5, 1, 7])
        >>> prefs.strict.tolist()
        [[2, 0], [0, 1]]
        """
        baskets, mask, goods = _as_baskets(baskets, basket_mask, scores)
        pairs, code = score_pairs(scores, mask)
        return cls(baskets, basket_mask=mask, code=code, goods=goods, **pairs)

    @classmethod
    def from_ranking(
        cls, baskets: Any, ranking: Any, *, basket_mask: Any = None, ranking_mask: Any = None
    ) -> Self:
        """`ranking` lists some or all row numbers, the best first. An inner list is a tie.

        If you hold each basket's rank instead, pass `-ranks` to `from_scores`.

        >>> prefs = Preferences.from_ranking([[0, 1], [1, 0], [1, 1]], [2, [0, 1]])
        >>> sorted(prefs.weak[prefs.weak_mask].tolist())
        [[0, 1], [1, 0]]
        """
        baskets, mask, goods = _as_baskets(baskets, basket_mask)
        pairs, code = ranking_pairs(ranking, ranking_mask, mask)
        return cls(baskets, basket_mask=mask, code=code, goods=goods, **pairs)

    @classmethod
    def from_choices(
        cls,
        baskets: Any,
        menus: Any,
        choices: Any,
        *,
        strict: bool = True,
        basket_mask: Any = None,
        menu_mask: Any = None,
    ) -> Self:
        """Each choice is preferred to the rest of its menu: strictly, unless `strict` is False.

        Menus and choices hold row numbers of `baskets`. Menus may be lists of different lengths.

        >>> prefs = Preferences.from_choices([[0, 1], [1, 0], [1, 1]], [[0, 1], [0, 1, 2]], [0, 2])
        >>> prefs.strict[prefs.strict_mask].tolist()
        [[0, 1], [2, 0], [2, 1]]
        """
        if not isinstance(strict, bool | np.bool_):
            raise ValueError("strict must be one Python True or False, for all the menus.")
        baskets, mask, goods = _as_baskets(baskets, basket_mask)
        kind = "strict" if strict else "weak"
        pairs, code = choice_pairs(menus, choices, menu_mask, mask, kind)
        return cls(baskets, basket_mask=mask, code=code, goods=goods, **pairs)

    @classmethod
    def stack(cls, consumers: Iterable["Preferences"]) -> Self:
        """Consumers with any amounts of data, padded and masked into one batch for `jax.vmap`."""
        if not isinstance(consumers, Iterable):
            raise ValueError("consumers must be a list of Preferences.")
        consumers = list(consumers)
        widths = {baskets_of(prefs).shape[1] for prefs in consumers}
        named = {prefs.goods for prefs in consumers if prefs.goods.names}
        if len(widths) != 1 or len(named) > 1:
            raise ValueError(
                "consumers must hold at least one Preferences, all of the same goods in one order."
            )
        goods = named.pop() if named else UNNAMED
        xp = namespace(consumers)

        def pad_and_stack(*leaves: AnyArray) -> AnyArray:
            if leaves[0].ndim == 0:
                return xp.stack(leaves)
            longest, dtype = max(map(len, leaves)), np.result_type(*(a.dtype for a in leaves))
            return xp.stack(
                [xp.pad(a, [(0, longest - len(a)), (0, 0)][: a.ndim]) for a in leaves],
                dtype=dtype if xp is np else jax.dtypes.canonicalize_dtype(dtype),
            )

        leaves = map(pad_and_stack, *map(jax.tree.leaves, consumers))
        batch = cls.tree_unflatten(goods, tuple(leaves))
        batch.baskets = xp.stack(list(map(filled, batch.baskets, batch.basket_mask)))
        return batch

    def __repr__(self) -> str:
        masks = self.basket_mask, self.strict_mask, self.weak_mask
        if not all(map(is_concrete, masks)):
            return f"Preferences(baskets={self.baskets!r}, …)"
        baskets, strict, weak = (np.asarray(mask).sum(-1) for mask in masks)
        goods = ", ".join(self.goods.names or [f"{self.baskets.shape[-1]} goods"])
        return f"Preferences({baskets} baskets of {goods}; {strict} strict and {weak} weak pairs)"

    def tree_flatten(self) -> tuple[tuple[AnyArray, ...], Goods]:
        return tuple(getattr(self, name) for name in _ARRAYS), self.goods

    @classmethod
    def tree_unflatten(cls, goods: Goods, leaves: tuple[AnyArray, ...]) -> Self:
        # JAX rebuilds pytrees from batches and placeholders, which must not be validated.
        preferences = object.__new__(cls)
        vars(preferences).update(zip(_ARRAYS, leaves, strict=True), goods=goods)
        return preferences


_ARRAYS = [field.name for field in dataclasses.fields(Preferences) if field.name != "goods"]


def baskets_of(prefs: Any) -> AnyArray:
    """The baskets of one consumer."""
    if not isinstance(prefs, Preferences):
        raise ValueError(f"prefs must be a Preferences, not {type(prefs).__name__}.")
    if prefs.baskets.ndim != 2:
        raise ValueError("prefs holds a batch of consumers. Map over it with jax.vmap.")
    return prefs.baskets
