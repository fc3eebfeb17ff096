"""The rules that give one feature its domain, and their combination with declared domains.

These functions know nothing of models. `suffice.importers.domains` chooses among them.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.space.domains import (
    Choices,
    Domain,
    FeatureValue,
    Range,
    parse_domain,
)
from suffice.space.space import FeatureName, Space
from suffice.tabular.table import ObservedValues

MAX_ENUMERATED_RANGE_SIZE = 100_000  # of an integer range that stands for categories
_ALL_NUMBERS = Range(-math.inf, math.inf)
_ALL_NUMBERS_OR_MISSING = Range(-math.inf, math.inf, missing=True)


def build_space(
    names: tuple[FeatureName, ...],
    inferred: Iterable[Domain | None],
    declared: Mapping[FeatureName, Any],
) -> Space:
    """Build the space in which declared domains override inferred ones.

    Parameters
    ----------
    names
        The names of the features.
    inferred
        The inferred domain of each feature, or None if there is none.
    declared
        The user's `domains`.

    Returns
    -------
    Space
        The space.

    Raises
    ------
    SufficeError
        If `declared` has an unknown name or an invalid domain, or if a feature has no domain.
    """
    known = set(names)
    if unknown := [name for name in declared if name not in known]:
        raise SufficeError(
            f"`domains` names the unknown column {format_values(unknown)}. "
            f"The features are {format_values(names)}."
        )
    domains = []
    for name, domain in zip(names, inferred, strict=True):
        if name in declared:
            domain = parse_domain(f"The domain of {format_feature_name(name)}", declared[name])
        if domain is None:
            raise SufficeError(
                f"Cannot infer which values {format_feature_name(name)} can take. "
                "Pass `data`, or add it to `domains`."
            )
        domains.append(domain)
    return Space(names, tuple(domains), frozenset(declared))


def infer_observed_domain(observed: ObservedValues) -> Domain:
    """Infer a domain from `data` alone.

    Parameters
    ----------
    observed
        The feature's values in `data`.

    Returns
    -------
    Domain
        Its categories, or the range from its minimum to its maximum, which is an integer range if
        all its values are integers.
    """
    numbers = observed.numbers
    if numbers is None or not len(numbers):
        return infer_categorical_domain((), observed)
    is_integer = bool(np.all(np.floor(numbers) == numbers))
    return Range(numbers.min(), numbers.max(), is_integer, observed.has_missing)


def infer_unbounded_domain(observed: ObservedValues | None) -> Domain:
    """Infer a domain for a model that can be bounded over all numbers, such as a tree ensemble.

    Parameters
    ----------
    observed
        The feature's values in `data`, or None.

    Returns
    -------
    Domain
        Its categories if it is categorical, and otherwise every number.
    """
    if observed is None:
        return _ALL_NUMBERS
    if observed.numbers is None:
        return infer_categorical_domain((), observed)
    return _ALL_NUMBERS_OR_MISSING if observed.has_missing else _ALL_NUMBERS


def infer_bounded_domain(
    domain: Range, observed: ObservedValues | None, is_declared: bool
) -> Range | None:
    """Give an unbounded range finite bounds from `data`.

    Parameters
    ----------
    domain
        The unbounded range.
    observed
        The feature's values in `data`, or None.
    is_declared
        Whether the user gave `domain`. Its finite bound and its `integer` flag are then kept.

    Returns
    -------
    Range or None
        The bounded range, or None if `data` has no finite number in `domain`.
    """
    if observed is None or observed.numbers is None:
        return None
    numbers = observed.numbers[np.isfinite(observed.numbers)]
    numbers = numbers[(domain.low <= numbers) & (numbers <= domain.high)]
    bounded = infer_observed_domain(ObservedValues(numbers, (), domain.missing))
    if not isinstance(bounded, Range):
        return None
    if not is_declared:
        return bounded
    low, high = bounded.low, bounded.high
    if domain.integer:
        low, high = math.floor(low), math.ceil(high)
    low = domain.low if math.isfinite(domain.low) else low
    high = domain.high if math.isfinite(domain.high) else high
    return Range(low, high, domain.integer, domain.missing)


def infer_categorical_domain(
    known: tuple[FeatureValue, ...], observed: ObservedValues | None
) -> Choices:
    """Infer the domain of a categorical feature.

    Parameters
    ----------
    known
        The categories that the model knows.
    observed
        The feature's values in `data`, or None.

    Returns
    -------
    Choices
        `known`, followed by the other values in `data`, with missing last.
    """
    if observed is None:
        return Choices(known)
    values = [*known, *observed.categories]
    if observed.numbers is not None:
        values += np.unique(observed.numbers).tolist()
    if observed.has_missing:
        values.append(None)
    return Choices.from_values(values)


def convert_to_choices(domain: Domain, name: FeatureName) -> Choices:
    """List the domain of a feature that the model treats as categorical.

    Parameters
    ----------
    domain
        The feature's domain.
    name
        Its name, for the error message.

    Returns
    -------
    Choices
        The values of `domain`.

    Raises
    ------
    SufficeError
        If `domain` is a continuous range, or has more than `MAX_ENUMERATED_RANGE_SIZE` values.
    """
    if isinstance(domain, Choices):
        return domain
    if not (domain.integer and domain.size <= MAX_ENUMERATED_RANGE_SIZE):
        raise SufficeError(
            f"The model treats {format_feature_name(name)} as categories. List them in `domains`, "
            "instead of a Range."
        )
    integers = tuple(range(int(domain.low), int(domain.high) + 1))
    return Choices((*integers, None) if domain.missing else integers)
