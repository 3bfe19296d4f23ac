"""The status of a solve whose parts each have to prove their answer."""

from jax import Array

from jaxopt_models._status import Status, first_failure, first_status


def if_proven(code: Array, proven: Array) -> Array:
    """`code`; but NOT_CONVERGED in place of SOLVED, unless every part is proven."""
    return first_failure(code, first_status((~proven.all(), Status.NOT_CONVERGED)))
