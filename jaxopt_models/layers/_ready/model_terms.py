"""The constraints and the penalty that a user adds to a ready layer."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp

from jaxopt_models.layers._diagnosis import as_list, check_problem


class ModelTerms:
    def __init__(
        self,
        constraints: Callable[..., Any] | None,
        penalty: Callable[..., Any] | None,
        parameters: Sequence[cp.Parameter],
        arguments: str,
    ) -> None:
        for name, given in ("constraints", constraints), ("penalty", penalty):
            if not (given is None or callable(given)):
                raise ValueError(f"{name} must be a function, such as lambda {arguments}: ...")
        self._constraints, self._penalty = constraints, penalty
        self.parameters = as_list("parameters", parameters, cp.Parameter)
        self.are_given = constraints is not None or penalty is not None

    def of(self, *variables: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The penalty and the constraints, checked on their own so that errors name only them."""
        constraints = [] if self._constraints is None else self._constraints(*variables)
        constraints = as_list("The result of constraints", constraints, cp.Constraint)
        penalty = cp.Constant(0) if self._penalty is None else self._penalty(*variables)
        if not (isinstance(penalty, cp.Expression) and penalty.is_scalar()):
            raise ValueError(f"penalty must return one scalar CVXPY expression, not {penalty!r}.")
        check_problem(cp.Problem(cp.Minimize(penalty), constraints), self.parameters)
        return penalty, constraints
