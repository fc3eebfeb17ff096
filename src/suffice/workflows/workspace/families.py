"""The option `families`: JSON whose members may be glob patterns, or a number to suggest."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from suffice.exceptions import SufficeError, format_values
from suffice.explain.context import BoundModel
from suffice.readers.names import MAX_LISTED_NAMES, NameIndex
from suffice.space.space import FeatureName
from suffice.workflows.workspace.parsing import load_json_object

type Families = dict[FeatureName, list[FeatureName]]

_WILDCARDS = frozenset("*?[")


def parse_family_count(text: str | None) -> int | None:
    """Return the number of families that `text` asks to suggest, or None if it is no integer."""
    try:
        count = int(text or "")
    except ValueError:
        return None
    if count < 1:
        raise SufficeError(f"`families` must be JSON, or a count of 1 or more; got {count}.")
    return count


def parse_families(text: str | None, features: Sequence[FeatureName]) -> Families:
    """Parse the JSON of `families`, and match each family's members to features.

    Parameters
    ----------
    text
        The JSON, the path of a file that holds it, or None. Each value is a member or a list of
        members. A member is a feature's name or number, or else a glob pattern.
    features
        The model's features.

    Returns
    -------
    dict
        The argument of `Explainer`, which rejects families that are empty or overlap.

    Raises
    ------
    SufficeError
        If the JSON is invalid, or a member matches no feature.
    """
    index = NameIndex(features)
    # A JSON key is a string even where it is the number of a feature.
    features_by_key = {str(feature): feature for feature in features}
    families: Families = {}
    for name, value in load_json_object(text, "families").items():
        if not name.strip():
            raise SufficeError(f"Each of `families` needs a name; got {name!r}.")
        members = value if isinstance(value, list) else [value]
        families[features_by_key.get(name, name)] = [
            feature for member in members for feature in _match_member(member, name, index)
        ]
    return families


def suggest_model_families(bound_model: BoundModel, count: int) -> Families:
    """Return `suggest_families` for the features of a model that has background data."""
    from suffice.api.family_suggestions import cluster_features  # SciPy is slow to import

    table, names = bound_model.data_table, bound_model.space.names
    assert table is not None
    if count > len(names):
        raise SufficeError(f"Cannot form {count} families from the model's {len(names)} features.")
    return dict(cluster_features(table, names, count).items())


def _match_member(member: Any, family: str, index: NameIndex) -> list[FeatureName]:
    """Return the feature that `member` names, or else those that it matches as a pattern."""
    if type(member) not in (str, int):
        raise SufficeError(
            f"A member of the family {family!r} must be a name, a number or a pattern; "
            f"got {member!r}."
        )
    feature_index = index.find_index(member)
    if feature_index is not None:
        return [index.names[feature_index]]
    pattern = str(member)
    for normalize in (str, str.casefold):
        matches = [
            name for name in index.names if fnmatchcase(normalize(str(name)), normalize(pattern))
        ]
        if matches:
            return matches
    cause = "is no feature" if _WILDCARDS.isdisjoint(pattern) else "matches no feature"
    raise SufficeError(
        f"The family {family!r} has the member {member!r}, which {cause}. The features are "
        f"{format_values(index.names, MAX_LISTED_NAMES)}."
    )
