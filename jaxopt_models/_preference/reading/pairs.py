"""Pairs of row numbers: as users state them, or from rankings, scores and choices.

Concrete input is handled in NumPy, so it compiles nothing and a fault raises at once. The shapes
of the results depend on shapes alone, with masks for what is absent, so all of this can be traced.
"""

import itertools
from collections.abc import Collection, Iterator, Set, ValuesView
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_models._arrays import AnyArray, as_array, as_vector
from jaxopt_models._status import Status, first_status, is_traced


def namespace(*arrays: Any) -> Any:
    return jnp if is_traced(arrays) else np


def require(valid: AnyArray, fault: Status) -> Any:
    """A status code for a condition that must hold everywhere; if concrete, a fault raises."""
    if is_traced(valid):
        return first_status((~valid.all(), fault))
    if not np.all(valid):
        raise ValueError(fault.message)
    return np.int32(Status.SOLVED)


def worst(*codes: Any) -> Any:
    return namespace(codes).asarray(codes).max()


def _on_host(array: AnyArray) -> AnyArray:
    return array if is_traced(array) else np.asarray(array)


def as_mask(name: str, value: Any, shape: tuple[int, ...]) -> AnyArray:
    if value is None:
        return np.ones(shape, bool)
    mask = _on_host(as_array(name, value))
    if mask.shape not in (shape, (*shape, 1)):
        raise ValueError(f"{name} must hold True or False in shape {shape}, not {mask.shape}.")
    if not (is_traced(mask) or np.isin(mask, (0, 1)).all()):
        raise ValueError(f"{name} must hold True or False, not row numbers or missing values.")
    return mask.astype(bool).reshape(shape)


def _as_row_numbers(name: str, value: Any) -> AnyArray:
    try:
        return as_array(name, value)
    except ValueError as error:
        raise ValueError(
            f"{error} {name} takes row numbers of baskets; for the labels of a pandas frame, "
            "baskets.index.get_indexer gives them."
        ) from None


class Rows(NamedTuple):
    """Row numbers of baskets. Those that are masked out or invalid are 0."""

    numbers: Any
    mask: Any
    code: Any


def _rows(name: str, numbers: AnyArray, mask: Any, basket_mask: AnyArray, fault: Status) -> Rows:
    if numbers.dtype == bool:
        raise ValueError(f"{name} must hold basket indices, not True and False.")
    numbers = _on_host(numbers)
    if numbers.dtype.itemsize < 4:  # the number of baskets may not fit
        numbers = numbers.astype(np.float32)
    xp = namespace(numbers, mask)
    in_range = (numbers >= 0) & (numbers < len(basket_mask)) & (xp.floor(numbers) == numbers)
    code = require(in_range | ~mask, fault)
    numbers = xp.where(in_range & mask, numbers, 0).astype(np.int32)
    return Rows(numbers, mask & namespace(numbers, basket_mask).take(basket_mask, numbers), code)


def as_pairs(name: str, value: Any, mask: Any, basket_mask: AnyArray, fault: Status) -> Rows:
    value = list(value) if isinstance(value, Set) or _is_nested(value) else value
    pairs = _as_row_numbers(name, () if value is None else value)
    if pairs.size == 0 or pairs.shape == (2,):
        pairs = pairs.reshape(pairs.size // 2, 2)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"{name} must hold basket indices in shape (pairs, 2), not {pairs.shape}.")
    mask = as_mask(f"{name}_mask", mask, pairs.shape[:1])
    rows = _rows(name, pairs, mask[:, None], basket_mask, fault)
    return rows._replace(mask=rows.mask.all(1))


def _chain(rows: Rows, scores: AnyArray) -> dict[str, Any]:
    """Pairs between neighbours in the order of the scores, from which all others follow."""
    xp = namespace(rows, scores)
    order = xp.lexsort((scores, rows.mask))[::-1]
    numbers, mask, scores = (xp.take(a, order) for a in (rows.numbers, rows.mask, scores))
    pairs, tied = xp.stack([numbers[:-1], numbers[1:]], 1), scores[:-1] == scores[1:]
    return {
        "strict": pairs,
        "strict_mask": mask[1:] & ~tied,
        "weak": xp.concatenate([pairs, pairs[:, ::-1]]),
        "weak_mask": xp.tile(mask[1:] & tied, 2),
    }


def score_pairs(scores: Any, basket_mask: AnyArray) -> tuple[dict[str, Any], Any]:
    scores = _on_host(as_vector("scores", scores, len(basket_mask)))
    code = require((scores == scores) | ~basket_mask, Status.INVALID_SCORES)
    if not is_traced(scores):
        # A traced mask would take 64-bit scores to 32 bits. Their places survive that.
        scores = np.unique(scores, return_inverse=True)[1]
    return _chain(Rows(np.arange(len(scores)), basket_mask, code), scores), code


def _is_nested(value: Any) -> bool:
    """Whether this is a list, or a series or array of lists, and so need not be rectangular."""
    if isinstance(value, list | tuple | Iterator | ValuesView):
        return True
    is_series = len(getattr(value, "shape", ())) == 1 and not isinstance(value, jax.Array)
    return is_series and any(map(_is_group, value))


def _is_group(item: Any) -> bool:
    # `np.ndim` would refuse a list of traced numbers.
    return (
        isinstance(item, Collection) and not isinstance(item, str) and getattr(item, "ndim", 1) > 0
    )


def ranking_pairs(ranking: Any, mask: Any, basket_mask: AnyArray) -> tuple[dict[str, Any], Any]:
    places = None
    if _is_nested(ranking):
        groups = [list(item) if _is_group(item) else [item] for item in ranking]
        ranking = list(itertools.chain(*groups))
        places = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    ranking = _as_row_numbers("ranking", ranking)
    ranking = ranking[:, 0] if ranking.shape[1:] == (1,) and places is None else ranking
    if ranking.ndim != 1:
        raise ValueError(f"ranking must be one list of row numbers, not of shape {ranking.shape}.")
    mask = as_mask("ranking_mask", mask, ranking.shape)
    rows = _rows("ranking", ranking, mask, basket_mask, Status.INVALID_RANKING)
    xp = namespace(rows)
    listed = xp.sort(xp.where(mask, rows.numbers, -1))
    once = require((listed[1:] != listed[:-1]) | (listed[1:] < 0), Status.INVALID_RANKING)
    places = np.arange(len(ranking)) if places is None else places
    return _chain(rows, -places), worst(rows.code, once)


def _padded(menus: Any) -> tuple[AnyArray, AnyArray]:
    """Menus as rows of one length, and which of the entries are real."""
    lengths = None
    if _is_nested(menus) and all(map(_is_group, menus := list(menus))):
        lengths = np.array([len(menu) for menu in menus], int)
        width = lengths.max(initial=0)
        menus = [[*menu, *[0] * (width - len(menu))] for menu in menus] or np.zeros((0, 0))
    menus = _as_row_numbers("menus", menus)
    if menus.ndim != 2:
        raise ValueError(f"menus must hold one menu a row, not have shape {menus.shape}.")
    if lengths is None:
        return menus, np.ones(menus.shape, bool)
    return menus, np.arange(width) < lengths[:, None]


def choice_pairs(
    menus: Any, choices: Any, mask: Any, basket_mask: AnyArray, kind: str
) -> tuple[dict[str, Any], Any]:
    menus, real = _padded(menus)
    mask = as_mask("menu_mask", mask, menus.shape) & real
    offered = _rows("menus", menus, mask, basket_mask, Status.INVALID_MENUS)
    choices = as_vector("choices", choices, len(menus))[:, None]
    asked = mask.any(1, keepdims=True)
    chosen = _rows("choices", choices, asked, basket_mask, Status.INVALID_CHOICES)
    is_chosen = offered.numbers == chosen.numbers
    on_menu = require((is_chosen & mask).any(1, keepdims=True) | ~asked, Status.INVALID_CHOICES)
    xp = namespace(offered, chosen)
    pairs = xp.stack(xp.broadcast_arrays(chosen.numbers, offered.numbers), -1).reshape(-1, 2)
    stated = (offered.mask & chosen.mask & ~is_chosen).ravel()
    return {kind: pairs, f"{kind}_mask": stated}, worst(offered.code, chosen.code, on_menu)
