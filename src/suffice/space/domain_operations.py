"""Exact set operations on domains. A domain is never empty, so `None` is the empty set."""

import math

from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_finite_number, is_number

ONLY_MISSING = Choices((None,))


def find_intersection(first: Domain, second: Domain) -> Domain | None:
    """Return the values that two domains share, as `first` itself if those are all of its own."""
    if isinstance(first, Choices):
        return _select_values(first, [value for value in first.values if value in second])
    if isinstance(second, Choices):
        return find_intersection(second, first)
    return _intersect_range(first, second.low, second.high, second.integer, second.missing)


def intersect_domains(first: Domain, second: Domain) -> Domain:
    """Return the shared values or, if there are none, `first` for two ranges and else no value."""
    are_ranges = isinstance(first, Range) and isinstance(second, Range)
    return find_intersection(first, second) or (first if are_ranges else Choices(()))


def clip_domain(domain: Domain, low: float, high: float, *, missing: bool = False) -> Domain | None:
    """Return the numbers of `domain` from `low` to `high`, and its missing value if `missing`."""
    if isinstance(domain, Range):
        return _intersect_range(domain, low, high, False, missing)
    values = [
        value
        for value in domain.values
        if (missing if value is None else is_number(value) and low <= value <= high)
    ]
    return _select_values(domain, values)


def _select_values(domain: Choices, values: list[FeatureValue]) -> Domain | None:
    """Return the domain of some `values` of `domain`, which is `domain` itself if they are all."""
    if len(values) == len(domain.values):
        return domain
    return Choices(tuple(values)) if values else None


def _intersect_range(
    domain: Range, low: float, high: float, integer: bool, missing: bool
) -> Domain | None:
    """Return `find_intersection` of `domain` and the range that has the other arguments."""
    low, high = max(domain.low, low), min(domain.high, high)
    integer, missing = domain.integer or integer, domain.missing and missing
    if (low, high, integer, missing) == (domain.low, domain.high, domain.integer, domain.missing):
        return domain
    if low > high or (integer and high - low < 1 and math.ceil(low) > high):
        return ONLY_MISSING if missing else None
    return Range(low, high, integer, missing)


def subtract_domain(domain: Domain, part: Domain) -> list[Domain]:
    """Return disjoint domains that cover `domain` without `part`.

    If `domain` is a range, `part` must be one value, or every value of it between two bounds.
    """
    if isinstance(domain, Choices):
        values = tuple(value for value in domain.values if value not in part)
        if len(values) == domain.size:
            return [domain]
        return [Choices(values)] if values else []
    if (bounds := find_bounds(part)) is None:
        return [Range(domain.low, domain.high, domain.integer)]
    low, high = bounds
    pieces = [ONLY_MISSING if domain.missing and not part.missing else None]
    below = clip_domain(domain, -math.inf, step_down(low)) if low > domain.low else None
    above = clip_domain(domain, step_up(high), math.inf) if high < domain.high else None
    return [piece for piece in (below, above, *pieces) if piece is not None]


def is_subset(domain: Domain, other: Domain) -> bool:
    """Return whether every value of `domain` is in `other`."""
    shared = find_intersection(domain, other)
    if shared is None or isinstance(shared, Choices):
        return shared is not None and shared.size == domain.size
    return shared == domain or shared.size == domain.size < math.inf


def find_bounds(domain: Domain) -> tuple[float, float] | None:
    """Return the least and the greatest number of `domain`, or None if it has no number."""
    if isinstance(domain, Range):
        return domain.low, domain.high
    numbers = list(filter(is_number, domain.values))
    return (min(numbers), max(numbers)) if numbers else None


def list_ends(domain: Domain) -> tuple[FeatureValue, ...]:
    """Return the two bounds of a range, or all the values of a list."""
    return domain.values if isinstance(domain, Choices) else (domain.low, domain.high)


def find_nearest_value(domain: Domain, value: FeatureValue) -> FeatureValue:
    """Return `value` if it is in `domain`, else the nearest number, else any value but missing."""
    if value in domain:
        return value
    number = value if is_finite_number(value) else 0
    if isinstance(domain, Range):
        return min(max(round(number) if domain.integer else number, domain.low), domain.high)
    return min(
        domain.values,
        key=lambda other: (other is None, abs(other - number) if is_number(other) else math.inf),
    )


def step_up(number: float) -> float:
    """Return the least float above `number`."""
    return math.nextafter(number, math.inf)


def step_down(number: float) -> float:
    """Return the greatest float below `number`."""
    return math.nextafter(number, -math.inf)
