"""Domains: the values that one feature can take."""

import math
import sys
from collections.abc import Hashable, Iterable, Mapping, Sized
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from suffice.exceptions import SufficeError

type FeatureValue = Any
"""A number or a category, as a plain Python object. A missing value is always `None`."""

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude
MAX_LISTED_VALUES = 2**20  # in a declared domain

_BOOLEAN_TYPES = (bool, np.bool)


def normalize_value(value: Any) -> FeatureValue:
    """Convert a cell of any library's table to a plain Python value.

    Parameters
    ----------
    value
        A scalar.

    Returns
    -------
    FeatureValue
        The Python equivalent of a NumPy scalar or a `Decimal`, None for any missing marker, and
        otherwise `value` itself.

    Raises
    ------
    SufficeError
        If `value` is not hashable.
    """
    value_type = type(value)
    if value_type is float:
        return value if value == value else None
    if value_type is str or value_type is int or value is None:
        return value
    if isinstance(value, np.number | np.bool | np.str_):
        value = value.item()
    elif isinstance(value, Decimal):
        value = float(value)
    elif (pandas := sys.modules.get("pandas")) and value is pandas.NA:
        return None
    elif not isinstance(value, Hashable):
        raise SufficeError(f"A feature's value must be one number or one category; got {value!r}.")
    return value if value == value else None  # NaN and NaT differ from themselves


def is_number(value: FeatureValue) -> bool:
    """Return whether `value` is a real number. Booleans count as numbers."""
    return type(value) is float or type(value) is int or isinstance(value, Real)


def is_finite_number(value: FeatureValue) -> bool:
    """Return whether `value` is a real number other than an infinity."""
    return is_number(value) and math.isfinite(value)


def sort_categories(categories: Iterable[FeatureValue]) -> tuple[FeatureValue, ...]:
    """Return `categories` in a reproducible order: numbers by value, then the others by text."""
    return tuple(
        sorted(categories, key=lambda value: (0, value) if is_number(value) else (1, str(value)))
    )


@dataclass(frozen=True)
class Range:
    """A numeric domain: every number from `low` to `high`, inclusive.

    Pass one in the `domains` of an `Explainer` to set the values that a feature takes when it is
    free. `value in domain` tests membership, with `None` for a missing value.

    Parameters
    ----------
    low
        The lower bound, which may be `-math.inf`.
    high
        The upper bound, which may be `math.inf`.
    integer
        Whether the domain contains only integers. Finite bounds are then rounded inward.
    missing
        Whether the feature can also be missing.

    Raises
    ------
    SufficeError
        If a bound is not a number, if `integer` or `missing` is not Boolean, or if the range
        contains no number.

    Examples
    --------
    >>> from suffice import Explainer, Range
    >>> debts = Range(0, 3, integer=True)
    >>> 2 in debts, 2.5 in debts, None in debts
    (True, False, False)

    An explanation holds over the domains. With at most 3 debts, an income of 8 alone guarantees a
    score of 5, and with up to 9 debts it does not:

    >>> def score(rows):
    ...     return rows[:, 0] - rows[:, 1]
    >>> income = Range(0, 10, integer=True)
    >>> explainer = Explainer(score, domains={"income": income, "debts": debts})
    >>> explainer.why_cutoff([8, 1], 5).sufficient().features
    ('income',)
    >>> debts = Range(0, 9, integer=True)
    >>> explainer = Explainer(score, domains={"income": income, "debts": debts})
    >>> explainer.why_cutoff([8, 1], 5).sufficient().features
    ('income', 'debts')
    """

    # The field names are keys of stored records.
    low: float
    high: float
    integer: bool = False
    missing: bool = False

    def __post_init__(self) -> None:
        low, high = normalize_value(self.low), normalize_value(self.high)
        if not (is_number(low) and is_number(high)):
            raise SufficeError(
                f"`low` and `high` of a Range must be numbers; got {self.low!r} and {self.high!r}."
            )
        if not (
            isinstance(self.integer, _BOOLEAN_TYPES) and isinstance(self.missing, _BOOLEAN_TYPES)
        ):
            raise SufficeError(
                f"`integer` and `missing` must be True or False; got {self.integer!r} and "
                f"{self.missing!r}. A Range has no step: list the values instead."
            )
        if self.integer:
            low = math.ceil(low) if math.isfinite(low) else low
            high = math.floor(high) if math.isfinite(high) else high
        if low > high:
            raise SufficeError(f"{self!r} is empty. Put the lower bound first, or widen it.")
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)

    def __contains__(self, value: FeatureValue) -> bool:
        if value is None:
            return self.missing
        if not (is_number(value) and self.low <= value <= self.high):
            return False
        return not self.integer or value % 1 == 0

    @property
    def size(self) -> float:
        """The number of values, counting missing as one; infinite for a continuous range."""
        if self.low == self.high:
            return 1 + self.missing
        return self.high - self.low + 1 + self.missing if self.integer else math.inf

    @property
    def is_bounded(self) -> bool:
        """Whether both bounds are finite."""
        return -math.inf < self.low and self.high < math.inf

    def include_value(self, value: FeatureValue) -> Range:
        """Return the smallest range that contains this one and `value`.

        Parameters
        ----------
        value
            A number, or None for missing. A fraction makes an integer range continuous.

        Returns
        -------
        Range
            The extended range.
        """
        if value is None:
            return Range(self.low, self.high, self.integer, missing=True)
        integer = self.integer and value % 1 == 0
        return Range(min(self.low, value), max(self.high, value), integer, self.missing)


@dataclass(frozen=True)
class Choices:
    """A finite domain, which a list in the `domains` of an `Explainer` becomes.

    Attributes
    ----------
    values
        The distinct values, with `None` for missing.
    """

    values: tuple[FeatureValue, ...]  # the field name is a key of stored records
    _members: frozenset[FeatureValue] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_members", frozenset(self.values))

    @classmethod
    def from_values(cls, values: Iterable[Any]) -> Choices:
        """Build a domain from cells of any library's table.

        Parameters
        ----------
        values
            Scalars, which may repeat.

        Returns
        -------
        Choices
            The distinct normalized values, in order of first occurrence.
        """
        return cls(tuple(dict.fromkeys(map(normalize_value, values))))

    def __contains__(self, value: FeatureValue) -> bool:
        return value in self._members

    @property
    def size(self) -> int:
        """The number of values, counting missing as one."""
        return len(self.values)

    @property
    def missing(self) -> bool:
        """Whether the feature can be missing."""
        return None in self._members

    def include_value(self, value: FeatureValue) -> Choices:
        """Return this domain with `value` appended.

        Parameters
        ----------
        value
            A normalized value that is not in the domain.

        Returns
        -------
        Choices
            The extended domain.
        """
        return Choices((*self.values, value))


type Domain = Range | Choices


def parse_domain(subject: str, domain: Any) -> Domain:
    """Convert the user's list of values or `Range` to a `Domain`. Errors call it `subject`."""
    if isinstance(domain, Range | Choices):
        return domain
    # A pair such as (0, 10) is as likely to mean a range as two values.
    is_pair = (
        isinstance(domain, tuple) and len(domain) == 2 and set(map(type, domain)) <= {int, float}
    )
    if isinstance(domain, str | Mapping) or not isinstance(domain, Iterable) or is_pair:
        raise SufficeError(
            f"{subject} must be a list of values or a suffice.Range(low, high); got {domain!r}."
        )
    if isinstance(domain, range) and domain.step == 1 and domain:
        return Range(domain[0], domain[-1], integer=True)
    if isinstance(domain, Sized) and len(domain) > MAX_LISTED_VALUES:
        raise SufficeError(
            f"{subject} lists {len(domain):,} values; the limit is {MAX_LISTED_VALUES:,}. "
            "Use a suffice.Range, or fewer values."
        )
    if isinstance(domain, AbstractSet):
        domain = sort_categories(set(map(normalize_value, domain)))
    choices = Choices.from_values(domain)
    if not choices.size:
        raise SufficeError(f"{subject} is empty. List at least one value.")
    return choices


def is_countable(domain: Domain) -> bool:
    """Return whether `domain` is finite, and float64 can distinguish its values."""
    if isinstance(domain, Choices):
        return True
    return domain.size < MAX_EXACT_INTEGER and max(-domain.low, domain.high) < MAX_EXACT_INTEGER
