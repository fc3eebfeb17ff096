"""The values that a plan may suggest for each feature, and the scale of their costs."""

import math
from collections.abc import Container

import numpy as np

from suffice.space.actions import ColumnProfile
from suffice.space.domain_operations import ONLY_MISSING, clip_domain, find_bounds, subtract_domain
from suffice.space.domains import Domain, Range, is_number
from suffice.space.precision import count_decimals, is_exact_in_float32
from suffice.space.space import FeatureName, Space
from suffice.tabular.aligned_table import AlignedTable


def build_column_profiles(
    space: Space, table: AlignedTable | None, discrete_features: Container[FeatureName]
) -> tuple[ColumnProfile, ...]:
    """Profile each feature of `space` from the background data in `table`, if there is any.

    `discrete_features` are those whose domain is a list of numbers, and not of categories.
    """
    profiles = []
    for feature, domain in enumerate(space.restrict_to_suggestions(space.domains)):
        values = next(iter(subtract_domain(domain, ONLY_MISSING)), None)
        if values and (isinstance(values, Range) or space.names[feature] in discrete_features):
            profiles.append(_profile_numbers(values, table, feature))
        else:
            profiles.append(ColumnProfile(values, None, None))
    return tuple(profiles)


def _profile_numbers(domain: Domain, table: AlignedTable | None, feature: int) -> ColumnProfile:
    """Profile a numeric feature. Without numbers in `table`, its range is that of `domain`."""
    numbers = np.zeros(0)
    if table is not None:
        observed = table.observe_feature(feature)
        categories = np.array([*filter(is_number, observed.categories)], float)
        numbers = categories if observed.numbers is None else observed.numbers.astype(float)
        numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        low, high = find_bounds(domain) or (0, 0)
        return ColumnProfile(domain, float(high - low) if 0 < high - low < math.inf else 1.0, None)
    low, high = float(numbers.min()), float(numbers.max())
    decimals = count_decimals(numbers) if isinstance(domain, Range) else None
    if decimals is not None:  # in float32, an extreme only approximates its decimal number
        low, high = round(low, decimals), round(high, decimals)
    is_float32 = isinstance(domain, Range) and decimals != 0 and is_exact_in_float32(numbers)
    return ColumnProfile(clip_domain(domain, low, high), high - low or 1.0, decimals, is_float32)
