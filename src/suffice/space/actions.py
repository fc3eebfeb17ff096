"""Actions: how a user lets each feature change, and the moves that they leave one row."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from suffice.exceptions import SufficeError
from suffice.space.domain_operations import clip_domain, find_intersection
from suffice.space.domains import (
    Choices,
    Domain,
    FeatureValue,
    Range,
    is_finite_number,
    is_number,
    normalize_value,
    parse_domain,
)
from suffice.space.moves import FeatureMoves, Grid, snap_to_grid
from suffice.space.precision import find_float32_decimal

DIRECTIONS = ("increase", "decrease")
BOOLEANS = Choices((False, True))


@dataclass(frozen=True)
class ColumnProfile:
    """What `data` and the space allow one feature to change to, whatever the row.

    Attributes
    ----------
    domain : Range, Choices or None
        The values that may be suggested.
    width : float or None
        The distance that costs 1, or None for a categorical feature.
    decimals : int or None
        The precision of the column, or None if it is unrounded.
    is_float32 : bool
        Whether the column has float32 fractions, so that it rounds a new value to float32.
    """

    # The field names are keys of stored records.
    domain: Domain | None
    width: float | None
    decimals: int | None = None
    is_float32: bool = False

    @cached_property
    def grid(self) -> Grid | None:
        """The numbers that have the column's precision."""
        return None if self.decimals is None else Grid(scale=10**self.decimals)


@dataclass(frozen=True, init=False)
class Action:
    """How one feature may change in a plan. Pass a dict of them to `Question.find_recourse`.

    Parameters
    ----------
    cost
        The cost of crossing the feature's whole range in `data`, or of changing its category.
    direction
        `"increase"` or `"decrease"`; by default, either.
    step
        Every change is a multiple of it.
    allowed
        A list or a `Range` of the new values.

    Raises
    ------
    SufficeError
        If `cost` is negative, `step` is not positive, or an argument has another form.

    Notes
    -----
    Filling in a missing number costs `cost`. It has no direction and no size, so with `direction`
    or `step` a missing value stays missing.

    Examples
    --------
    >>> from suffice import Action, Range
    >>> Action(direction="increase", step=500, allowed=Range(0, 80_000)).cost
    1.0
    """

    # The field names are keys of stored records.
    cost: float
    direction: str | None
    step: float | None
    allowed: Domain | None

    def __init__(
        self,
        cost: float = 1.0,
        direction: str | None = None,
        step: float | None = None,
        allowed: Any = None,
    ) -> None:
        cost, step = normalize_value(cost), step if step is None else normalize_value(step) or 0
        if not (_is_finite(cost) and cost >= 0):
            raise SufficeError(
                f"The `cost` of an Action must be finite and not negative; got {cost!r}."
            )
        if not (step is None or (_is_finite(step) and step > 0)):
            raise SufficeError(f"The `step` of an Action must be a positive number; got {step!r}.")
        if not (direction is None or (isinstance(direction, str) and direction in DIRECTIONS)):
            raise SufficeError(
                'The `direction` of an Action must be "increase", "decrease" or None; '
                f"got {direction!r}."
            )
        if allowed is not None:
            allowed = parse_domain("The `allowed` of an Action", allowed)
        object.__setattr__(self, "cost", float(cost))
        object.__setattr__(self, "direction", direction)
        object.__setattr__(self, "step", step)
        object.__setattr__(self, "allowed", allowed)

    def build_moves(self, profile: ColumnProfile, original: FeatureValue) -> FeatureMoves:
        """Build the moves that this action leaves one feature of one row.

        Parameters
        ----------
        profile
            The range, the cost scale and the precision of the feature.
        original
            The row's value.

        Returns
        -------
        FeatureMoves
        """
        domain, decimals = profile.domain, profile.decimals
        has_distance = profile.width is not None and is_finite_number(original)
        if isinstance(original, bool) and isinstance(domain, Range):  # a tree model without `data`
            domain = find_intersection(BOOLEANS, domain)
        if domain and self.allowed:
            domain = find_intersection(domain, self.allowed)
        if not domain or (not has_distance and (self.direction or self.step)):
            return FeatureMoves(original)
        if self.direction:
            is_increase = self.direction == "increase"
            bounds = (original, math.inf) if is_increase else (-math.inf, original)
            domain = clip_domain(domain, *bounds)
        origin = find_float32_decimal(original) if has_distance else None
        grid = profile.grid
        if self.step:
            grid = _build_step_grid(origin or original, self.step, decimals)
        domain, grid = snap_to_grid(domain, grid)
        if not domain or (domain.size == 1 and original in domain):
            return FeatureMoves(original)
        costs = (
            (self.cost / profile.width, 0.0) if has_distance and profile.width else (0.0, self.cost)
        )
        return FeatureMoves(
            original, domain, grid, *costs, is_float32=profile.is_float32 or origin is not None
        )


def _build_step_grid(original: float, step: float, decimals: int | None) -> Grid:
    """Return the multiples of `step` from `original`, within `decimals` if it is itself."""
    if decimals is None or not math.isclose(round(original, decimals), original, rel_tol=2**-23):
        return Grid.from_step(original, step)
    grid = Grid.from_step(round(original, decimals), step).restrict_decimals(decimals)
    assert grid is not None  # it has its origin
    return grid


def _is_finite(value: Any) -> bool:
    """Return whether `value` is a finite number, and not a Boolean."""
    return is_number(value) and not isinstance(value, bool) and abs(value) < 1e308
