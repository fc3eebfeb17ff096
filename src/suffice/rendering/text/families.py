"""Text for the families of a claim: their names, counts and members' values.

An answer lists families, of which most have one member and are called features. With
`separate=True`, it lists a `FeatureCopy` of a family for each row.
"""

from collections.abc import Iterator, Sequence

from suffice.rendering.blocks import Block, ItemList
from suffice.rendering.formatting import (
    format_distinct,
    format_feature,
    format_features,
    truncate_text,
)
from suffice.results.claims import Claim, PairwiseClaim
from suffice.space.space import FeatureName, Row
from suffice.space.universe import FeatureCopy

MAX_SHOWN_MEMBERS = 3
MAX_NAMED_MEMBERS = 5  # A longer legend names two fewer, which are still all that a cell shows.
MAX_CELL_WIDTH = 22  # for the values of a family's members in one row
MEMBER_DIGITS = 3


def get_family_name(name: FeatureName) -> FeatureName:
    """Return the name of a family without the row of a copy."""
    return name.feature if isinstance(name, FeatureCopy) else name


def get_members(claim: Claim, name: FeatureName) -> tuple[FeatureName, ...]:
    """Return the model's features that a family, a copy of one, or a feature stands for."""
    name = get_family_name(name)
    families = claim.families
    if families.is_trivial or name not in families.index_by_name:
        return (name,)
    return families.get_member_names(name)


def is_family(claim: Claim, name: FeatureName) -> bool:
    """Return whether `name` stands for something other than the feature of that name."""
    return get_members(claim, name) != (get_family_name(name),)


def get_noun(claim: Claim, names: Sequence[FeatureName]) -> str:
    """Return "feature", "family", a plural, or "features and families", as fits `names`."""
    family_count = sum(is_family(claim, name) for name in names)
    if len(names) == 1:
        return "family" if family_count else "feature"
    if family_count == 0:
        return "features"
    return "families" if family_count == len(names) else "features and families"


def format_member_values(claim: Claim, name: FeatureName, rows: Sequence[Row]) -> list[str]:
    """Return a cell for each of `rows` with a few of a family's values, such as "1.5, 0, …"."""
    shown = _select_members(claim, name)
    suffix = ["…"] if len(shown) < len(get_members(claim, name)) else []
    texts_by_member = [_format_member(claim, member, rows) for member in shown]
    return [", ".join([*texts, *suffix]) for texts in zip(*texts_by_member, strict=True)]


def render_members(claim: Claim, names: Sequence[FeatureName]) -> Iterator[Block]:
    """Yield the legend that names the members whose values a table shows, if it has a family."""
    lines = []
    for name in dict.fromkeys(map(get_family_name, names)):
        if is_family(claim, name):
            shown = _select_members(claim, name)
            members = list(dict.fromkeys([*shown, *get_members(claim, name)]))
            names = format_features(members, MAX_NAMED_MEMBERS)
            lines.append(f"{format_feature(name)}: {names}")
    if lines:
        yield ItemList("The members of each family, in the order of its values:", lines)


def get_compared_rows(claim: Claim) -> list[Row]:
    """Return the pair, or else the row that the claim is about, and then any reference row."""
    rows = [*claim.rows] if isinstance(claim, PairwiseClaim) else [claim.rows[claim.subject_index]]
    return [*rows, claim.scope.reference] if claim.scope and claim.scope.reference else rows


def _format_member(claim: Claim, member: FeatureName, rows: Sequence[Row]) -> list[str]:
    """Format a member's value in each of `rows`, with few digits."""
    index = claim.space.index_by_name[member]
    texts = format_distinct([row[index] for row in rows], MEMBER_DIGITS)
    return [truncate_text(text, MAX_CELL_WIDTH) for text in texts]


def _select_members(claim: Claim, name: FeatureName) -> list[FeatureName]:
    """Return the members whose values fit in a cell, starting with those that differ by row."""
    rows = get_compared_rows(claim)

    def is_constant(member: FeatureName) -> bool:
        index = claim.space.index_by_name[member]
        return all(row[index] == rows[0][index] for row in rows)

    first, *others = sorted(get_members(claim, name), key=is_constant)[:MAX_SHOWN_MEMBERS]
    shown = [first]
    width = max(map(len, _format_member(claim, first, rows)))
    for member in others:
        width += len(", ") + max(map(len, _format_member(claim, member, rows)))
        if width + len(", …") > MAX_CELL_WIDTH:
            break
        shown.append(member)
    return shown
