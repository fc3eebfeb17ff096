"""Inference of a model's space, the last stage of loading. It is the same for every model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from suffice.exceptions import SufficeError, format_feature_name
from suffice.models.preprocessing.feature_mapping import FeatureMapping
from suffice.space.domains import Choices, Domain, FeatureValue, Range
from suffice.space.space import FeatureName, Space
from suffice.tabular.inference import (
    build_space,
    convert_to_choices,
    infer_categorical_domain,
    infer_observed_domain,
    infer_unbounded_domain,
)


def infer_space(
    mappings: Sequence[FeatureMapping], declared: Mapping[FeatureName, Any], *, is_unbounded: bool
) -> Space:
    """Infer each feature's domain from the model and `data`, unless the user declared it.

    Parameters
    ----------
    mappings
        What the model and `data` show about each feature.
    declared
        The user's `domains`.
    is_unbounded
        Whether a numeric feature ranges over all numbers, rather than over those in `data`.

    Returns
    -------
    Space

    Raises
    ------
    SufficeError
        If a declared domain is invalid for the model, or a domain cannot be inferred.
    """
    inferred = (_infer_domain(mapping, is_unbounded) for mapping in mappings)
    space = build_space(tuple(mapping.name for mapping in mappings), inferred, declared)
    domains = tuple(map(_conform_domain, mappings, space.domains, strict=True))
    missing = {index: [None] for index, mapping in enumerate(mappings) if mapping.expects_missing}
    space = replace(space, domains=domains).include_values(missing)
    return space.flag_unseen_categories(get_training_categories(mappings))


def get_training_categories(
    mappings: Sequence[FeatureMapping],
) -> dict[int, tuple[FeatureValue, ...]]:
    """Return the training categories by feature index, for the features that record them."""
    return {
        index: mapping.training_categories
        for index, mapping in enumerate(mappings)
        if mapping.training_categories is not None
    }


def _infer_domain(mapping: FeatureMapping, is_unbounded: bool) -> Domain | None:
    """Return a feature's domain, or None if neither the model nor `data` determines one."""
    observed = mapping.observed_values
    if mapping.known_categories is not None:
        return infer_categorical_domain(mapping.known_categories, observed)
    if mapping.is_dropped and observed is None:
        return Choices((None,))
    if is_unbounded or not (mapping.used_inputs or observed):
        if mapping.min_value == -math.inf:
            return infer_unbounded_domain(observed)
        return Range(mapping.min_value, math.inf, missing=bool(observed and observed.has_missing))
    return infer_observed_domain(observed) if observed else None


def _conform_domain(mapping: FeatureMapping, domain: Domain) -> Domain:
    """Return the domain in the form that the preprocessor needs, or raise if it is invalid."""
    if mapping.is_tabulated and mapping.known_categories is not None:
        return convert_to_choices(domain, mapping.name)
    if isinstance(domain, Range) and domain.low < mapping.min_value:
        raise SufficeError(
            f"The domain of {format_feature_name(mapping.name)} begins at {domain.low}, but a step "
            f"of the Pipeline accepts no number below {mapping.min_value:.9g}. "
            "Narrow it in `domains`."
        )
    return domain
