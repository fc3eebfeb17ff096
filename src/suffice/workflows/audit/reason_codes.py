"""Resolution of the user's reason codes to the features and families that can be reasons."""

from collections.abc import Mapping
from typing import Any

from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.space.domains import normalize_value
from suffice.space.families import FamilyPartition
from suffice.space.space import FeatureName


def resolve_reason_codes(
    reason_codes: Any, families: FamilyPartition
) -> tuple[tuple[FeatureName, str], ...]:
    """Find the code of each feature or family that has one.

    A family is a reason as a whole. Without a code of its own, it takes the one that all its
    members share.

    Parameters
    ----------
    reason_codes
        The argument of `audit`.
    families
        The families of the audit's questions.

    Returns
    -------
    tuple of (name, str)
        In the order of the families.

    Raises
    ------
    SufficeError
        If a key is unknown, a code is not a nonempty string or an integer, or a family has no code
        and its members' codes differ.
    """
    if reason_codes is None:
        return ()
    if not isinstance(reason_codes, Mapping):
        raise SufficeError(
            "`reason_codes` must be a dict from features or families to codes; "
            f"got a {type(reason_codes).__name__}."
        )
    try:
        families.resolve_features(list(reason_codes))
    except SufficeError as error:
        raise SufficeError(f"`reason_codes` has an unknown key. {error}") from None
    codes = {normalize_value(name): _parse_code(name, code) for name, code in reason_codes.items()}
    resolved = []
    for name in families.names:
        members = families.get_member_names(name)
        candidates = {codes[name]} if name in codes else set(map(codes.get, members))
        if len(candidates) > 1:
            raise SufficeError(
                f"The family {name!r} is one reason, but `reason_codes` does not give its members, "
                f"{format_values(members)}, one code. Give the family a code."
            )
        if code := candidates.pop():
            resolved.append((name, code))
    return tuple(resolved)


def _parse_code(name: FeatureName, code: Any) -> str:
    """Return the code of the feature or family `name` as text."""
    value = normalize_value(code)
    if type(value) not in (str, int) or not str(value).strip():
        raise SufficeError(
            f"The reason code of {format_feature_name(name)} must be a nonempty string or an "
            f"integer; got {code!r}."
        )
    return str(value)
