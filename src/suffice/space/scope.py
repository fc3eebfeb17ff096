"""Scopes: where the free features of one question may move."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Any, Literal

from suffice.exceptions import SufficeError, format_feature_name
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_number, normalize_value
from suffice.space.space import FeatureName, Row, Space

type Scope = Literal["between"] | Between | Radius | None
type Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Between:
    """The scope in which each free feature moves between the question's row and a reference row.

    A numeric feature takes any number of its domain from one row's value to the other's. One that
    is categorical, or missing in either row, takes either row's value. Features on which the rows
    agree cannot move, and no proof lists them. If several rows vary, each moves towards the
    reference row.

    Parameters
    ----------
    reference_row
        A row, in any form that the `why_` methods take.

    Examples
    --------
    Why is the first row below the threshold, when the second reaches it?

    >>> from suffice import Between, Explainer
    >>> explainer = Explainer(lambda X: X @ [2, 1], domains={"x": range(5), "y": range(9)})
    >>> explainer.why_cutoff([1, 2], 7).sufficient().features
    ('x', 'y')
    >>> explainer.why_cutoff([1, 2], 7, scope=Between([3, 4])).sufficient().features
    ('x',)
    """

    reference_row: Any


@dataclass(frozen=True, eq=False, kw_only=True)
class Radius:
    """The scope in which each free feature stays near its value in the row.

    Pass one of the two parameters. A missing number stays missing, and no number becomes missing.

    Parameters
    ----------
    quantile
        A share from 0 to 1. A numeric feature may pass that share of the values in `data` on
        either side of its own. A categorical feature takes any category.
    absolute
        `{name: distance}`, for numeric features or for families of them. A listed feature takes any
        number of its domain within that distance, and the others stay fixed.

    Raises
    ------
    SufficeError
        Unless exactly one parameter is given, with valid numbers.

    Examples
    --------
    Does the outcome survive a measurement error in `y`?

    >>> from suffice import Explainer, Radius
    >>> explainer = Explainer(lambda X: X @ [2, 1], domains={"x": range(5), "y": range(9)})
    >>> explainer.why_cutoff([1, 2], 7, scope=Radius(absolute={"y": 2})).check([]).holds
    True
    >>> explainer.why_cutoff([1, 2], 7, scope=Radius(absolute={"y": 3})).check([]).holds
    False
    """

    quantile: float | None = None
    absolute: Mapping[FeatureName, float] | None = None

    def __post_init__(self) -> None:
        if (self.quantile is None) == (self.absolute is None):
            raise SufficeError("A Radius takes exactly one of `quantile` and `absolute`.")
        if self.absolute is None:
            quantile = _parse_non_negative(self.quantile)
            if quantile is None or quantile > 1:
                raise SufficeError(
                    f"`quantile` must be a share from 0 to 1, such as 0.1; got {self.quantile!r}."
                )
            object.__setattr__(self, "quantile", float(quantile))
            return
        if not hasattr(self.absolute, "items"):  # a pandas Series is not a Mapping
            raise SufficeError(
                f"`absolute` must be a dict from features to distances; got {self.absolute!r}."
            )
        distances = {}
        for name, value in self.absolute.items():
            distances[name] = _parse_non_negative(value)
            if distances[name] is None:
                raise SufficeError(
                    f"The distance for {format_feature_name(name)} must be a number, 0 or more; "
                    f"got {value!r}."
                )
        object.__setattr__(self, "absolute", distances)


@dataclass(frozen=True)
class ResolvedScope:
    """A scope as plain data, from which each row's domains follow without the model or `data`.

    Attributes
    ----------
    kind : {"between", "reference", "quantile", "absolute"}
        `"between"`, `Between`, or one of the two forms of `Radius`.
    reference : tuple
        For "reference", the values of the reference row.
    quantile : float or None
        For "quantile", the share of `data`.
    bounds : tuple of tuple
        For "quantile", the least and the greatest value of each numeric feature in each row, or
        `None` for any other feature. It is empty for a row that does not vary.
    distances : tuple of (name, float)
        For "absolute", the distance for each of the model's features that may move.
    discrete_features : tuple
        The features whose domain is a list of numbers, and not of categories.
    """

    # The field names are keys of stored records.
    kind: str
    reference: Row = ()
    quantile: float | None = None
    bounds: tuple[tuple[Interval | None, ...], ...] = ()
    distances: tuple[tuple[FeatureName, float], ...] = ()
    discrete_features: tuple[FeatureName, ...] = ()

    def narrow_domains(
        self, space: Space, rows: Sequence[Row], row_index: int
    ) -> tuple[Domain, ...]:
        """Compute the values that each feature of one row may take.

        Parameters
        ----------
        space
            The whole space, which contains the rows and the reference row.
        rows
            All the rows of the question.
        row_index
            The index of a row that varies.

        Returns
        -------
        tuple of Domain
            A subset of each domain, which contains the row's value.
        """
        row, is_numeric = rows[row_index], self.mark_numeric_features(space)
        if self.kind == "quantile":
            cells = zip(space.domains, is_numeric, row, self.bounds[row_index], strict=True)
            return tuple(
                _narrow_around(domain, value, interval) if numeric else domain
                for domain, numeric, value, interval in cells
            )
        if self.kind == "absolute":
            distances = dict(self.distances)
            return tuple(
                _narrow_around(domain, value, _build_interval(value, distances.get(name)))
                for name, domain, value in zip(space.names, space.domains, row, strict=True)
            )
        ends = rows if self.kind == "between" else (row, self.reference)
        return tuple(map(_narrow_between, space.domains, is_numeric, *ends, strict=True))

    def mark_numeric_features(self, space: Space) -> list[bool]:
        """Return, for each feature, whether it is numeric rather than categorical."""
        discrete = set(self.discrete_features)
        pairs = zip(space.names, space.domains, strict=True)
        return [isinstance(domain, Range) or name in discrete for name, domain in pairs]


def compute_hull(row_domains: Sequence[tuple[Domain, ...]]) -> tuple[Domain, ...]:
    """Return, for each feature, a domain that contains its domain in every one of the rows."""
    return tuple(map(_merge_domains, zip(*row_domains, strict=True)))


def _merge_domains(domains: Sequence[Domain]) -> Domain:
    """Return the least range or list that contains all of `domains`."""
    ranges = [domain for domain in domains if isinstance(domain, Range)]
    lists = (domain.values for domain in domains if isinstance(domain, Choices))
    choices = Choices.from_values(chain.from_iterable(lists))
    if not ranges:
        return choices
    low, high = min(domain.low for domain in ranges), max(domain.high for domain in ranges)
    return reduce(Range.include_value, choices.values, replace(ranges[0], low=low, high=high))


def _parse_non_negative(value: Any) -> float | None:
    """Return `value` as a plain number, or None unless it is a number, 0 or more."""
    number = normalize_value(value)
    return number if is_number(number) and type(number) is not bool and number >= 0 else None


def _build_interval(value: FeatureValue, distance: float | None) -> Interval | None:
    """Return the numbers within `distance` of `value`, or None if it stays as it is."""
    if value is None or distance is None or abs(value) == float("inf"):
        return None
    # An int beyond 2**53 can lie outside the rounded sums.
    return min(value, value - distance), max(value, value + distance)


def _narrow_between(
    domain: Domain, is_numeric: bool, first: FeatureValue, second: FeatureValue
) -> Domain:
    """Return the values of `domain` from `first` to `second`, or else just those two."""
    if is_numeric and first is not None and second is not None:
        return _intersect_domain(domain, min(first, second), max(first, second))
    return Choices((first,) if first == second else (first, second))


def _narrow_around(domain: Domain, value: FeatureValue, interval: Interval | None) -> Domain:
    """Return the numbers of `domain` in `interval`, or only `value` if there is no interval."""
    if interval is not None:
        return _intersect_domain(domain, *interval)
    if isinstance(domain, Range) and value is not None:
        return Range(value, value, domain.integer)
    return Choices((value,))


def _intersect_domain(domain: Domain, low: float, high: float) -> Domain:
    """Return the numbers of `domain` from `low` to `high`, of which there must be one."""
    if isinstance(domain, Range):
        return Range(max(low, domain.low), min(high, domain.high), domain.integer)
    return Choices(tuple(v for v in domain.values if v is not None and low <= v <= high))
