"""How a solve ended: one code per batch member, each with a sentence."""

import dataclasses
import enum
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """The ways a solve can end. Compare with `result.status == Status.SEPARATED`."""

    message: str

    def __new__(cls, code: int, message: str = "") -> Self:
        member = int.__new__(cls, code)
        member._value_, member.message = code, message
        return member

    def __str__(self) -> str:
        return self.message

    SOLVED = 0, "Solved: the optimality conditions hold."
    NOT_CONVERGED = (
        1,
        "Optimality could not be confirmed at this precision. Use float64 (jax_enable_x64).",
    )
    SEPARATED = (
        2,
        "The data are separated: the likelihood keeps rising as some coefficients go to infinity. "
        "Those are not finite here; any finite one holds its limit. Set l2 > 0 or firth=True, or "
        "drop the separating columns; if y holds only zeros or one class, add data.",
    )
    RANK_DEFICIENT = (
        3,
        "The coefficients are not unique: at this precision the columns of X are constant, "
        "collinear or more than the rows. Drop columns, set l2 > 0 or use float64.",
    )
    INFEASIBLE = (
        4,
        "The constraints cannot all hold. Relax them. In a Poisson fit with link='identity', they "
        "keep each mean nonnegative, and positive where y > 0: fit an intercept or use link='log'.",
    )
    INCONSISTENT = (
        5,
        "No concave nondecreasing utility agrees with these preferences. "
        "find_conflict names pairs that cannot all hold; fit_nearest_utility allows for noise.",
    )
    SLOPE_TOO_SMALL = (
        6,
        "Every utility that agrees with these preferences is steeper than max_slope. Raise it.",
    )
    PENALIZED = (
        7,
        "A penalty biases the coefficients, so Wald intervals and the usual tests are invalid. "
        "Refit without it, or use bootstrap to see how much the coefficients vary.",
    )
    ON_BOUNDARY = (
        8,
        "The fit is on a boundary (a mean of 0, or a coefficient at its bound), so Wald intervals "
        "and the usual tests are invalid. Use bootstrap to see how much the coefficients vary.",
    )
    NO_INFORMATION = (
        9,
        "The data cannot give this covariance: the information matrix is singular, or there are "
        "too few rows or clusters. Try covariance='expected', or add data.",
    )
    NO_SCORE = (
        10,
        "At every penalty, some fold has no fit or finds its held-out rows impossible. "
        "Try stronger penalties, more folds or link='log'.",
    )
    UNBOUNDED = (
        11,
        "The objective keeps improving as some variable grows: there is no optimum, or it is too "
        "far away to find. Add a penalty or a constraint, or rescale the variables.",
    )
    SOLVER_FAILED = (
        12,
        "The cone solver stopped short of an optimum. Scale the data and the variables to be near "
        "1, and check that the constraints leave some room and that an optimum exists.",
    )
    CONSTRAINED = (
        13,
        "A layer's constraints and penalties make Wald intervals and the usual tests invalid. "
        "Map the layer over resampled weights to see how much the coefficients vary.",
    )

    # Codes from 100 mean invalid input, and raise ValueError when they are concrete.
    INVALID_X = 100, "X holds NaN or inf. Fill those rows or give them zero weight."
    INVALID_COUNTS = 101, "y holds a negative, NaN or infinite count. Counts must be at least 0."
    INVALID_LABELS = 102, "y holds NaN or a value outside [0, 1]. Code the classes as 0 and 1."
    INVALID_WEIGHTS = 103, "weights must be finite and nonnegative, and not all zero."
    INVALID_OFFSET = 104, "offset holds NaN or inf. Fill those rows or give them zero weight."
    INVALID_L2 = 105, "l2 must be finite and nonnegative."
    INVALID_BASKETS = 106, "baskets holds NaN or inf. Every quantity must be finite."
    INVALID_STRICT = 107, "strict holds an index out of range. Use row numbers of baskets, from 0."
    INVALID_WEAK = 108, "weak holds an index out of range. Use row numbers of baskets, from 0."
    INVALID_QUERIES = 109, "queries holds NaN or inf. Every quantity must be finite."
    INVALID_REFERENCE = 110, "reference holds NaN or inf. Every quantity must be finite."
    INVALID_MAX_SLOPE = 111, "max_slope must be finite and nonnegative. Pass None for no limit."
    INVALID_L1 = 112, "l1 must be finite and nonnegative."
    INVALID_BOUNDS = 113, "lower and upper must hold no NaN and leave room for a finite value."
    INVALID_TRIALS = 114, "trials must be finite, with 0 ≤ y ≤ trials: y counts the successes."
    OTHER_DATA = (
        115,
        "fit was not made from these data. Pass the same X, y, weights, offset and trials.",
    )
    NOT_NESTED = (
        116,
        "reduced must be a special case of full, with fewer coefficients, fitted to the same data.",
    )
    INVALID_SCORES = 117, "scores holds NaN. Leave unscored baskets out with basket_mask."
    INVALID_RANKING = 118, "ranking must hold row numbers of baskets, from 0, each at most once."
    INVALID_MENUS = 119, "menus holds an index out of range. Use row numbers of baskets, from 0."
    INVALID_CHOICES = (
        120,
        "choices holds a basket that is not on its menu. Give row numbers of baskets, not places "
        "within the menus.",
    )
    INVALID_CANDIDATES = 121, "candidates holds NaN or inf. Every quantity must be finite."
    INVALID_PARAMETERS = (
        122,
        "A parameter holds NaN or inf, or lacks what it was declared to be, such as nonneg or PSD.",
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StatusArray:
    """One `Status` per batch member. Compares and indexes like `code`; prints as sentences."""

    code: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.code.shape

    def __eq__(self, other: Any) -> Any:
        return self.code == getattr(other, "code", other)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __getitem__(self, index: Any) -> "StatusArray":
        return StatusArray(self.code[index])

    def __iter__(self) -> Any:
        return map(StatusArray, self.code)

    def __int__(self) -> int:
        return int(self.code)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.code, dtype, copy=copy)

    def __repr__(self) -> str:
        if not is_concrete(self.code):
            return f"StatusArray({self.code!r})"
        if self.code.ndim == 0:
            return str(Status(int(self)))
        if self.code.size == 0:
            return "An empty batch."
        tally = zip(*np.unique(self.code, return_counts=True), strict=True)
        return "\n".join(f"{count} of {self.code.size}: {Status(code)}" for code, count in tally)


def is_concrete(value: Any) -> bool:
    return isinstance(value, Array | np.ndarray) and not isinstance(value, jax.core.Tracer)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def first_status(*cases: tuple[ArrayLike, ArrayLike], default: ArrayLike = Status.SOLVED) -> Array:
    """The code paired with the first condition that holds."""
    code = jnp.asarray(default, jnp.int32)
    for condition, status in reversed(cases):
        code = jnp.where(condition, jnp.asarray(status, jnp.int32), code)
    return code


def first_failure(*codes: Array) -> Array:
    """The first code that is not SOLVED."""
    return first_status(*((code != Status.SOLVED, code) for code in codes))


def raise_if_invalid(code: Array) -> None:
    """Input is checked once, inside the compiled program; a concrete fault is raised here."""
    if is_concrete(code) and (worst := np.asarray(code).max()) >= Status.INVALID_X:
        raise ValueError(Status(worst).message)
