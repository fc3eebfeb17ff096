"""Lists of domains, with one line for all the features that share a domain."""

from collections.abc import Iterable, Sequence

from suffice.rendering.formatting import format_domain, format_features
from suffice.space.domains import Domain
from suffice.space.space import FeatureName
from suffice.space.universe import build_feature_copies


def group_by_domain(
    names: Sequence[FeatureName], row_domains: Sequence[Sequence[Domain]], omitted: set[FeatureName]
) -> dict[Domain, list[FeatureName]]:
    """Group the features by domain. One that differs between a pair's rows is listed by copy."""
    features_by_domain: dict[Domain, list[FeatureName]] = {}
    for name, *pair_domains in zip(names, row_domains[0], row_domains[-1], strict=True):
        if name in omitted:
            continue
        copies = dict(zip(build_feature_copies((name,)), pair_domains, strict=True))
        free = {copy: domain for copy, domain in copies.items() if copy not in omitted}
        if free == copies and pair_domains[0] == pair_domains[1]:
            features_by_domain.setdefault(pair_domains[0], []).append(name)
        else:
            for copy, domain in free.items():
                features_by_domain.setdefault(domain, []).append(copy)
    return features_by_domain


def format_domain_lines(features_by_domain: dict[Domain, list[FeatureName]]) -> list[str]:
    """Return a line for each domain, with its features."""
    return [
        f"{format_features(features)}: {format_domain(domain)}"
        for domain, features in features_by_domain.items()
    ]


def describe_missing_values(domains: Iterable[Domain]) -> list[str]:
    """Return the line that says that missing values are excluded, if some domain has none."""
    allows_missing = [domain.missing for domain in domains]
    if all(allows_missing):
        return []
    exception = ", except where listed" if any(allows_missing) else ""
    return [f"Missing values are excluded{exception}."]
