"""The options of a workspace, as a user types them.

This module imports only the standard library, so that a front end can load it at startup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class WorkspaceOptions:
    """How to load the model, and which rows and features a question is about.

    An entry of a list of names may hold several, separated by commas.

    Attributes
    ----------
    data
        A file of rows that sets the space and is the background data.
    domains, groups, constraints
        As for `Explainer`, in JSON: the text itself, or the path of a file.
    families
        Likewise, with glob patterns among the members; or the number of families to suggest.
    scope
        `between`, `between=ROW`, `quantile=SHARE` or `absolute=JSON`.
    target, ordinal, missing
        As for `Explainer`, with classes and numbers as text.
    classes
        The classes from the lowest to the highest. It implies `ordinal`.
    feature_names
        Comma-separated names, or the path of a feature map.
    trust_pickle
        Whether to load a model file that can run code.
    qid
        The only query to use. Row positions then count within it.
    given
        Features or families that stay fixed and are not counted.
    free
        Features or families that may vary although they are constant within each query.
    """

    data: Path | None = None
    domains: str | None = None
    groups: str | None = None
    constraints: str | None = None
    families: str | None = None
    scope: str | None = None
    target: str | None = None
    ordinal: bool = False
    classes: Sequence[str] | None = None
    feature_names: str | None = None
    missing: str | None = None
    trust_pickle: bool = False
    qid: str | None = None
    given: Sequence[str] | None = None
    free: Sequence[str] | None = None
