"""The plan of an audit: its inputs and its options."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from suffice.space.actions import Action
from suffice.space.domains import FeatureValue
from suffice.space.scope import ResolvedScope
from suffice.space.space import FeatureName

EXPLAINED_DECISION_KINDS = ("pair", "boundary", "cutoff")
REASON_KINDS = ("reasons", "recourse")  # the kinds of audit that explain only adverse outcomes


@dataclass(frozen=True)
class AttributionPlan:
    """How the items of an audit are attributed.

    Attributes
    ----------
    names : tuple
        The features or families, in the order of each item's `values`.
    units : str
        The units of the raw score, such as "log-odds".
    exact : bool
        Whether the Shapley values are exact, or else estimated from samples.
    over : {"data", "items"}
        The background rows: the explainer's `data`, or the audit's items if it has no other.
    fingerprint : str
        A digest of the background rows.
    row_count : int
        Their number.
    stride : int
        One in every `stride` of the items that the pairs or cut-offs are about is attributed.
    """

    names: tuple[FeatureName, ...]
    units: str
    exact: bool
    over: str
    fingerprint: str
    row_count: int
    stride: int


@dataclass(frozen=True)
class RecourseOptions:
    """The arguments of `Question.find_recourse` for each item with the adverse outcome.

    Attributes
    ----------
    actions : tuple of (name, Action)
        The features that may change, in column order. None of them is protected or given.
    count, margin, robust
        As for that method.
    """

    actions: tuple[tuple[FeatureName, Action], ...]
    count: int = 1
    margin: float = 0.0
    robust: bool = False


@dataclass(frozen=True)
class AuditPlan:
    """The inputs and the options of an audit. It is in the first line of the audit's file.

    Attributes
    ----------
    item_count : int
        The number of ranked items.
    list_count : int
        The number of ranked lists: one for each query.
    k : int or None
        The size of the top, or `None` if there is a `threshold`.
    kind : {"sufficient", "smallest", "short", "reasons", "recourse"}
        The kind of answer that explains each decision.
    score_name : str
        What the items are ranked by, for display.
    protected : tuple
        The protected columns. A protected family is listed as its members.
    unread : tuple
        Those of `protected` that change no score, whether or not they are inputs of the model. A
        feature that constraints tie to one that the model reads is not among them.
    given : tuple
        The features that stay fixed.
    query_features : tuple
        Those of `given` that are fixed because they vary between queries but never within one.
    fingerprint : str
        A digest of the items and of the options that no other attribute states.
    threshold : float or None
        The cut-off. With `ordinal`, it is an index into `levels`.
    levels : tuple
        With `ordinal`, the classes from the lowest to the highest.
    depth : int or None
        The number of leading items of each list whose pairs are explained, or `None` for all.
    list_sizes : tuple of (str or None, int)
        With `depth`, each query and the number of its items.
    adverse : {"low", "high"}
        The side of the cut-off, or of the top `k`, that is the adverse outcome.
    scope : ResolvedScope or None
        The scope of the explanations, without the `bounds` of any one row.
    families : tuple of (name, tuple)
        Each family and its members, without those that are `given`.
    max_reason_count : int or None
        If it `has_reasons`, the greatest number of reasons for one item.
    reason_codes : tuple of (name, str)
        The reason code of each feature or family that has one.
    attribution : AttributionPlan or None
        How the items are attributed, or `None` if they are not.
    recourse : RecourseOptions or None
        With `kind="recourse"`, what the items' plans must satisfy.
    """

    item_count: int = field(metadata={"record_key": "items"})
    list_count: int = field(metadata={"record_key": "lists"})
    k: int | None
    kind: str
    score_name: str
    protected: tuple[FeatureName, ...]
    unread: tuple[FeatureName, ...]
    given: tuple[FeatureName, ...]
    query_features: tuple[FeatureName, ...] = field(metadata={"record_key": "of_queries"})
    fingerprint: str
    threshold: float | None = None
    levels: tuple[FeatureValue, ...] = ()
    depth: int | None = None
    list_sizes: tuple[tuple[str | None, int], ...] = ()
    adverse: str = "low"
    scope: ResolvedScope | None = None
    families: tuple[tuple[FeatureName, tuple[FeatureName, ...]], ...] = ()
    max_reason_count: int | None = None
    reason_codes: tuple[tuple[FeatureName, str], ...] = ()
    attribution: AttributionPlan | None = None
    recourse: RecourseOptions | None = None

    @property
    def has_reasons(self) -> bool:
        """Whether each item with the adverse outcome has reasons, and no other is explained."""
        return self.kind in REASON_KINDS

    @property
    def protected_inputs(self) -> list[FeatureName]:
        """The protected features that the model reads."""
        return [name for name in self.protected if name not in self.unread]

    @property
    def has_pairs(self) -> bool:
        """Whether the decisions are pairs and boundaries, or else each item's side of a cut-off."""
        return self.threshold is None and not self.has_reasons

    def has_relevance(self, decision_kind: str) -> bool:
        """Return whether a kind of decision states the relevance of the protected columns.

        Parameters
        ----------
        decision_kind
            As in `AuditDecision`.

        Returns
        -------
        bool
        """
        return decision_kind in EXPLAINED_DECISION_KINDS and not self.has_reasons

    def is_adverse(self, inside: bool) -> bool:
        """Return whether an item has the adverse outcome.

        Parameters
        ----------
        inside
            Whether the item is in the top `k`, or reaches the threshold.

        Returns
        -------
        bool
        """
        return inside == (self.adverse == "high")

    def list_codes(self, reasons: Sequence[FeatureName]) -> tuple[str, ...]:
        """Convert reasons to their distinct codes, in order.

        Parameters
        ----------
        reasons
            Features or families. One without a code is listed under its own name.

        Returns
        -------
        tuple of str
        """
        codes = dict(self.reason_codes)
        return tuple(dict.fromkeys(codes.get(name, str(name)) for name in reasons))

    def list_protected(self, names: Sequence[FeatureName]) -> tuple[FeatureName, ...]:
        """List the protected inputs that are among some features, or are members of some families.

        Parameters
        ----------
        names
            Features or families.

        Returns
        -------
        tuple
        """
        families = dict(self.families)
        members = {member for name in names for member in families.get(name, (name,))}
        return tuple(name for name in self.protected_inputs if name in members)
