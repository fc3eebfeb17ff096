"""Checks that constraints fit a space, and do not contradict one another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from suffice.exceptions import (
    InvalidConstraintError,
    SufficeError,
    format_feature_name,
    format_values,
)
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.definitions import Constraint, Implies, Linked, Ordered
from suffice.space.domain_operations import find_intersection, is_subset
from suffice.space.domains import Choices, Domain, Range, is_number
from suffice.space.families import Family, expand_family_keys
from suffice.space.space import FeatureName, Space


def read_constraints(
    constraints: Any, space: Space, families: tuple[Family, ...] = ()
) -> tuple[Constraint, ...]:
    """Validate the user's `constraints` against `space`, and expand the names of `families`."""
    is_list = isinstance(constraints, Iterable) and not isinstance(constraints, str | Mapping)
    definitions = []
    for constraint in constraints if is_list else [constraints]:
        if not isinstance(constraint, Linked | Ordered | Implies):
            raise InvalidConstraintError(
                "`constraints` must be a list of suffice.Linked, suffice.Ordered and "
                f"suffice.Implies; got {constraint!r}."
            )
        try:
            definitions.append(_expand_families(constraint, families))
            _validate_features(definitions[-1], space)
        except SufficeError as error:
            raise InvalidConstraintError(
                f"The constraint {constraint} is invalid. {error}"
            ) from None
    return tuple(definitions)


def validate_consistent(constraints: Sequence[Constraint], space: Space) -> None:
    """Raise `SufficeError`, naming a minimal set of `constraints`, if they contradict one another.

    They do if they allow no row of `space`, or if implications demand incompatible consequences of
    the same condition.
    """
    implications = [item for item in constraints if isinstance(item, Implies)]
    for implication in implications:
        triggered = [item for item in implications if _is_triggered(item, implication.condition)]
        domains = tuple(map(implication.condition.get, space.names, space.domains, strict=True))
        if conflict := _find_conflict(triggered, space, domains):
            raise _build_contradiction_error(conflict, "that meets the condition")
    if conflict := _find_conflict(constraints, space, space.domains):
        raise _build_contradiction_error(conflict, "of the space")


def validate_known_values(name: FeatureName, values: Domain, domain: Domain) -> None:
    """Raise `SufficeError` if `values` has a typo or the wrong type for a feature's `domain`."""
    if isinstance(values, Range):
        unknown = [] if _is_numeric(domain) else [values]
    elif _is_numeric(domain):
        unknown = [value for value in values.values if not (value is None or is_number(value))]
    else:
        unknown = [value for value in values.values if not (value is None or value in domain)]
    if unknown or find_intersection(domain, values) is None:
        actual = format_values(unknown or getattr(values, "values", [values]))
        expected = format_values(domain.values) if isinstance(domain, Choices) else domain
        raise SufficeError(
            f"{format_feature_name(name)} cannot take {actual}. Its values are {expected}."
        )


def _expand_families(constraint: Constraint, families: tuple[Family, ...]) -> Constraint:
    """Return `constraint` with the members of each family in place of its name."""
    features = tuple(expand_family_keys(dict.fromkeys(constraint.features), families))
    if features == constraint.features:
        return constraint
    if isinstance(constraint, Implies):
        conditions = constraint.condition, constraint.consequence
        return Implies(*(expand_family_keys(condition, families) for condition in conditions))
    return replace(constraint, features=features)


def _validate_features(constraint: Constraint, space: Space) -> None:
    """Raise `SufficeError` if `constraint` has a feature or a value that `space` lacks."""
    features = space.get_indices(list(constraint.features))
    domains = {space.names[feature]: space.domains[feature] for feature in features}
    if isinstance(constraint, Implies):
        for name, values in [*constraint.condition.items(), *constraint.consequence.items()]:
            validate_known_values(name, values, domains[name])
    categorical = [name for name, domain in domains.items() if not _is_numeric(domain)]
    if isinstance(constraint, Ordered) and categorical:
        raise SufficeError(f"It compares numbers, and {categorical[0]!r} has categories.")


def _is_numeric(domain: Domain) -> bool:
    """Return whether every value of `domain` is a number or missing."""
    return isinstance(domain, Range) or all(is_number(v) or v is None for v in domain.values)


def _is_triggered(implication: Implies, condition: dict[FeatureName, Domain]) -> bool:
    """Return whether every row that meets `condition` meets that of `implication`."""
    return all(
        name in condition and is_subset(condition[name], values)
        for name, values in implication.condition.items()
    )


def _find_conflict(
    constraints: Sequence[Constraint], space: Space, domains: tuple[Domain, ...]
) -> list[Constraint]:
    """Return a minimal subset of `constraints` that allows no row of `domains`, if there is one."""

    def is_satisfiable(subset: Sequence[Constraint]) -> bool:
        start = (None,) * len(domains)
        found = ConstraintSet.from_definitions(subset, space).find_allowed_row(domains, start)
        return found is not None

    if is_satisfiable(constraints):
        return []
    conflict = list(constraints)
    for index in reversed(range(len(conflict))):
        if not is_satisfiable(conflict[:index] + conflict[index + 1 :]):
            del conflict[index]
    return conflict


def _build_contradiction_error(conflict: list[Constraint], qualifier: str) -> SufficeError:
    """Build the error that no row that `qualifier` describes satisfies `conflict`."""
    return InvalidConstraintError(
        f"`constraints` are contradictory: no row {qualifier} satisfies "
        f"{' and '.join(map(str, conflict))}."
    )
