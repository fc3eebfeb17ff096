"""Text for constraints, and for the features that a proof keeps only because of them."""

from collections.abc import Iterator, Mapping, Sequence

from suffice.rendering.blocks import Block, ItemList
from suffice.rendering.formatting import (
    format_exact_domain,
    format_feature,
    format_features,
    truncate_lines,
)
from suffice.rendering.text import families
from suffice.results.claims import Claim
from suffice.space.constraints.definitions import Constraint, Implies, Linked, Ordered
from suffice.space.domains import Domain
from suffice.space.space import FeatureName

MAX_LISTED_CONSTRAINTS = 8
MAX_NAMED_FEATURES = 5


def format_qualifier(claim: Claim) -> str:
    """Return " under the constraints", or an empty string if the claim has none."""
    return " under the constraints" if claim.origin.constraints else ""


def render_constraints(constraints: Sequence[Constraint]) -> Iterator[Block]:
    """Yield the list of the constraints, if there are any."""
    if constraints:
        lines = truncate_lines(list(map(describe_constraint, constraints)), MAX_LISTED_CONSTRAINTS)
        yield ItemList("Only rows that satisfy these constraints count:", lines)


def describe_constraint(constraint: Constraint) -> str:
    """Return the clause that states what a constraint requires."""
    match constraint:
        case Linked():
            return f"{format_features(constraint.features)} take only known combinations"
        case Ordered():
            return " <= ".join(map(format_feature, constraint.features))
        case Implies():
            condition = _describe_condition(constraint.condition)
            return f"if {condition}, then {_describe_condition(constraint.consequence)}"


def describe_unused_features(claim: Claim, kept: Sequence[FeatureName]) -> Iterator[str]:
    """Yield why a proof keeps features or families that the model does not use, if it does."""
    unused = set(claim.origin.unused_constrained_features)
    names = [
        name
        for name in dict.fromkeys(map(families.get_family_name, kept))
        if unused.issuperset(families.get_members(claim, name))
    ]
    if not names:
        return
    members = [member for name in names for member in families.get_members(claim, name)]
    connected = claim.constraints.find_connected(claim.space.get_bitset(members))
    used = [name for name in claim.space.get_names(connected) if name not in unused]
    if used:
        yield (
            f"The model does not use {format_features(names, MAX_NAMED_FEATURES)}, but the "
            f"constraints link {'it' if len(names) == 1 else 'them'} to "
            f"{format_features(used, MAX_NAMED_FEATURES)}."
        )


def _describe_condition(condition: Mapping[FeatureName, Domain]) -> str:
    """Return the clause that each feature is in its domain."""
    return " and ".join(
        f"{format_feature(name)} is {format_exact_domain(domain)}"
        for name, domain in condition.items()
    )
