"""The option `scope`: from its text to the argument of the `why_` methods."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from suffice.exceptions import SufficeError
from suffice.space.scope import Between, Radius, Scope
from suffice.space.space import FeatureName
from suffice.workflows.workspace.parsing import parse_feature_mapping

_SCOPE_PATTERN = re.compile(r"\s*(?P<kind>\w+)\s*(?:[=:]\s*(?P<value>.*?))?\s*", re.DOTALL)


def split_scope(text: str) -> tuple[str, str | None]:
    """Return the kind of scope that `text` names, in lower case, and its value if it has one."""
    match = _SCOPE_PATTERN.fullmatch(text)
    return (match["kind"].lower(), match["value"]) if match else ("", None)


def parse_scope(text: str, names: Sequence[FeatureName], read_row: Callable[[str], Any]) -> Scope:
    """Parse `between`, `between=ROW`, `quantile=SHARE` or `absolute=JSON`.

    Parameters
    ----------
    text
        The option. A colon may stand for the equals sign.
    names
        The families and features that the keys of `JSON` are matched to.
    read_row
        Returns the row with the id or position `ROW`.

    Returns
    -------
    Scope

    Raises
    ------
    SufficeError
        If `text` has none of those forms, or its value is invalid.
    """
    match split_scope(text):
        case "between", None:
            return "between"
        case "between", str(row) if row:
            return Between(read_row(row))
        case "quantile", str(share):
            return Radius(quantile=_parse_share(share))
        case "absolute", str(distances) if distances:
            return Radius(absolute=parse_feature_mapping(distances, "absolute", names))
    raise SufficeError(
        "`scope` must be between, between=ROW, quantile=SHARE or absolute=JSON, as in "
        f"quantile=0.1; got {text!r}."
    )


def _parse_share(text: str) -> Any:
    """Return `text` as a number, or else unchanged, for `Radius` to reject."""
    try:
        return float(text)
    except ValueError:
        return text
