"""The exceptions of verification, and the assertions that all its checks share.

A `check_*` function returns if a statement of the record is true. It raises `RefutationError` if
the statement is false, and `Timeout` if that cannot be decided.
"""

import math
from typing import Any

from suffice.exceptions import SufficeError, format_feature_name
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domains import Domain, Range
from suffice.space.space import Row, Space

MAX_QUOTED_LENGTH = 200  # characters of two differing values that a message shows


class RefutationError(SufficeError):
    """The record states something false."""


def check_condition(condition: object, message: str) -> None:
    """Raise `RefutationError` with `message` unless `condition` is true."""
    if not condition:
        raise RefutationError(message)


def check_equal(description: str, recorded: Any, actual: Any) -> None:
    """Raise `RefutationError` unless `is_close(recorded, actual)`; `description` names them."""
    if is_close(recorded, actual):
        return
    message = f"The record is wrong about {description}"
    if len(f"{recorded!r}{actual!r}") < MAX_QUOTED_LENGTH:
        message += f": recorded {recorded!r}, actual {actual!r}"
    raise RefutationError(f"{message}.")


def is_close(recorded: Any, actual: Any) -> bool:
    """Return whether two values are equal, up to the last bits that vary between machines."""
    if isinstance(recorded, tuple) and isinstance(actual, tuple):
        return len(recorded) == len(actual) and all(map(is_close, recorded, actual, strict=True))
    if isinstance(recorded, float) and isinstance(actual, float):
        return math.isclose(recorded, actual, rel_tol=1e-9, abs_tol=1e-15)
    return bool(recorded == actual)


def check_row_in_space(space: Space, row: Row) -> None:
    """Check that each value of `row` is in its feature's domain."""
    for name, domain, value in zip(space.names, space.domains, row, strict=True):
        if value not in domain:
            raise RefutationError(
                f"The value {value!r} of {format_feature_name(name)} is outside the space."
            )


def check_row_allowed(constraints: ConstraintSet, row: Row, subject: str) -> None:
    """Check that `row`, which the message calls `subject`, satisfies every constraint."""
    if relation := constraints.find_violated(row):
        raise RefutationError(f"{subject} violates the constraint {relation.constraint}.")


def check_subspace(
    subspace: Space | None,
    space: Space,
    row: Row | None = None,
    scoped_domains: tuple[Domain, ...] = (),
) -> None:
    """Check the domains that an answer was computed over against those of its question.

    Each must be the same, except that any range may replace an unbounded one.

    Parameters
    ----------
    subspace
        The answer's space.
    space
        The question's space.
    row
        The row that a counterfactual changes. With it, a domain may also omit the values that are
        never suggested.
    scoped_domains
        The domains that a scope allows that row, which then replace those of `space`.

    Raises
    ------
    RefutationError
        If the features or a domain differ.
    """
    if subspace is None or subspace.names != space.names:
        raise RefutationError("The answer's space has other features than the question's.")
    check_equal("the number of domains", len(subspace.domains), len(space.domains))
    allowed = scoped_domains or space.domains
    suggestions = space.restrict_to_suggestions(allowed, row) if row else allowed
    for name, recorded, domain, *expected in zip(
        space.names, subspace.domains, space.domains, allowed, suggestions, strict=True
    ):
        is_unbounded = isinstance(domain, Range) and not domain.is_bounded
        if not (recorded in expected or (is_unbounded and isinstance(recorded, Range))):
            raise RefutationError(
                f"The answer's domain of {format_feature_name(name)} is not the question's."
            )
