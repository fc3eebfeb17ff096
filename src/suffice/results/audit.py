"""The entries of an audit, and their totals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from suffice.results.attribution import Reasons
from suffice.results.audit_plan import EXPLAINED_DECISION_KINDS, AuditPlan
from suffice.results.base import Displayable, Status, plot_result, write_report
from suffice.results.batch import Answered
from suffice.results.claims import ScoreMismatch, ThresholdClaim, TopKClaim
from suffice.results.counterfactuals import WhatIf
from suffice.results.findings import ColumnFindings
from suffice.results.recourse import Recourse
from suffice.results.verdicts import Verdict
from suffice.space.constraints.definitions import Constraint
from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName, Row, Space

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type FeatureChange = tuple[FeatureName, FeatureValue, FeatureValue]
"""A feature, its old value and its new value."""


@dataclass(frozen=True, slots=True)
class ItemAttribution:
    """The interventional Shapley values of the raw score of one item.

    Attributes
    ----------
    id : int or str
        The item's name.
    query : str or None
        The query of its list.
    row : tuple
        Its feature values, in the order of the space's `names`.
    values : tuple of float
        Its Shapley values, in the order of `AttributionPlan.names`. A positive one raises the
        score. Empty if their computation timed out, or the model failed during it.
    """

    id: int | str
    query: str | None
    row: Row
    values: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class AuditDecision:
    """The decision that an entry of an audit is about.

    Attributes
    ----------
    kind : {"pair", "boundary", "cutoff", "protected", "row"}
        The order of two adjacent items; that an item is the last in the top `k` or the first
        outside; an item's side of the threshold or, with reasons, of the top `k`; whether
        an item's protected features alone can take it to the other side; or a row that could not
        be ranked.
    query : str or None
        The query of its list.
    ids : tuple of int or str
        The names of its one or two items, or else their positions. A name that repeats within a
        query is numbered, as in `"d7 (2)"`.
    ranks : tuple of int
        Their ranks, from 1. Equal scores share the better rank.
    """

    kind: str
    query: str | None
    ids: tuple[int | str, ...]
    ranks: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """A summary of one decision. The audit's file has its complete record.

    Attributes
    ----------
    subject : AuditDecision
        The decision, with its `kind`, `query`, `ids` and `ranks`.
    status : Status
        As in `Answered`.
    message : str
        Why there is no answer, or an empty string if there is one.
    scores : tuple of float
        The scores of its one or two items.
    features : tuple
        The features or families of its explanation. With reasons, its adverse reasons,
        the strongest first; an item with the favourable outcome has none.
    error : float or None
        The error of those features, if they are a short explanation or reasons. It is `None` if the
        constraints allow no background row with them.
    relevance : tuple of (name, str or None)
        For an explained decision, each protected feature with its relevance: `"always"`,
        `"sometimes"`, `"never"`, or `None` if that is undecided.
    inside : bool or None
        Whether its one item is in the top `k`, or reaches the threshold. `None` for a pair, or if
        there is no answer.
    changes : tuple of tuple
        The alternative changes to protected features that take its item to the other side.
        Each is a tuple of (feature, old value, new value) triples.
    changed_alone : tuple of (name, bool or None)
        For a protected decision, each protected input with whether a change to it alone takes the
        item to the other side, or `None` if that is undecided.
    contributions : tuple of float
        With reasons, the positive contribution of each of `features` to the outcome.
    attributions : tuple of ItemAttribution
        Those of its items that are attributed and that no earlier entry has.
    recourse : Recourse or None
        With `kind="recourse"`, the plans of an item with the adverse outcome. `status` and
        `message` then cover both these and its reasons. A plan's `row` is a dict.
    """

    subject: AuditDecision
    status: Status
    message: str = ""
    scores: tuple[float, ...] = ()
    features: tuple[FeatureName, ...] = ()
    error: float | None = None
    relevance: tuple[tuple[FeatureName, str | None], ...] = ()
    inside: bool | None = None
    changes: tuple[tuple[FeatureChange, ...], ...] = ()
    changed_alone: tuple[tuple[FeatureName, bool | None], ...] = ()
    contributions: tuple[float, ...] = ()
    attributions: tuple[ItemAttribution, ...] = ()
    recourse: Recourse | None = field(default=None, hash=False, repr=False)

    @classmethod
    def from_answered(
        cls,
        subject: AuditDecision,
        answered: Answered,
        relevance: tuple[tuple[FeatureName, str | None], ...] = (),
    ) -> AuditEntry:
        """Summarize the answer for a decision.

        Parameters
        ----------
        subject : AuditDecision
            The decision.
        answered : Answered
            Its explanation or its counterfactuals, or why there are none.
        relevance : tuple of (name, str or None)
            The relevance of each protected feature.

        Returns
        -------
        AuditEntry
        """
        answer = answered.answer
        if answer is None:
            return cls(subject, answered.status, answered.message, relevance=relevance)
        claim = answer.claim
        scores = claim.scores
        inside = None
        if isinstance(claim, TopKClaim | ThresholdClaim):
            scores = (scores[claim.subject_index],)
            inside = claim.is_above_boundary
        if isinstance(answer, WhatIf):
            # Finding no change settles the decision only if it is proved that there is none.
            status = answered.status if answer.changes or answer.optimal else Status.UNFINISHED
            changes = _list_feature_changes(answer)
            single_changes = {change.features for change in answer.changes}
            absence = False if answer.optimal else None
            changed_alone = tuple(
                (name, (name,) in single_changes or absence) for name in answer.features
            )
            return cls(
                subject,
                status,
                scores=scores,
                inside=inside,
                changes=changes,
                changed_alone=changed_alone,
            )
        if isinstance(answer, Verdict):  # a favourable outcome, which has no reasons
            return cls(subject, answered.status, scores=scores, inside=inside)
        error = answer.measured_error
        return cls(
            subject,
            answered.status,
            scores=scores,
            features=answered.features or (),
            error=None if error is None or error.allowed_rows == 0 else error.value,
            relevance=relevance,
            inside=inside,
            contributions=answer.contributions if isinstance(answer, Reasons) else (),
        )

    def add_recourse(self, answered: Answered) -> AuditEntry:
        """Return a copy with the recourse of its item, and the worse of the two statuses.

        Parameters
        ----------
        answered : Answered
            A `Recourse`, or why there is none.

        Returns
        -------
        AuditEntry
        """
        status = max(self.status, answered.status, key=list(Status).index)
        entry = replace(self, status=status, message=answered.message or self.message)
        if not isinstance(answered.answer, Recourse):
            return entry
        claim = answered.answer.claim  # the entry has no score if its reasons failed
        scores = (claim.scores[claim.subject_index],)
        return replace(
            entry, scores=scores, inside=claim.is_above_boundary, recourse=answered.answer
        )

    @property
    def is_explained(self) -> bool:
        """Whether it is a pair, a boundary or a cut-off that has an answer, finished or not."""
        has_answer = self.status in (Status.DONE, Status.UNFINISHED)
        return has_answer and self.subject.kind in EXPLAINED_DECISION_KINDS

    @property
    def is_settled(self) -> bool:
        """Whether its answer and its relevances are decided, or it is a row that was not ranked."""
        if self.subject.kind == "row":
            return True
        is_relevance_decided = all(relevance is not None for _, relevance in self.relevance)
        return self.status == Status.DONE and is_relevance_decided


@dataclass(frozen=True, repr=False)
class Audit(Displayable):
    """An entry for each decision of some ranked lists, and their totals.

    `suffice.audit` returns it, and `suffice.load` reads it from an audit's file. It prints as a
    summary, and displays itself in a notebook.

    Attributes
    ----------
    plan : AuditPlan
        What was audited, and how.
    space : Space
        The explainer's space, extended with the missing values and the categories of all the items,
        and with their numbers in protected columns.
    entries : list of AuditEntry
        One for each decision. The rows that could not be ranked come first. Then, for each list,
        come the protected features of each item, the boundary, and each pair of adjacent items.
    complete : bool
        False if it was loaded from a file that lacks entries, as after an interrupted run.
    score_mismatch : ScoreMismatch or None
        How logged scores differ from the model's, if a command compared them.
    findings : dict
        The `ColumnFindings` of each protected column: its selection rates, which count the
        favourable outcome, and the inputs that best predict it. Empty for a file of format 1.
    constraints : tuple of Linked, Ordered or Implies
        The explainer's constraints, under which every answer holds.
    input_paths : tuple of Path
        The files that the model was read from, which `report` may not overwrite.
    rows_path : Path or None
        The file of the items, if a command read them.

    Examples
    --------
    >>> import numpy as np
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> audit = suffice.audit(explainer, np.array([[1, 1], [1, 0], [0, 1]]), k=1, protected=["b"])
    >>> [entry.subject.ids for entry in audit.changed]
    [(1,)]
    >>> audit.unsettled
    []
    """

    plan: AuditPlan
    space: Space
    entries: list[AuditEntry] = field(hash=False)
    complete: bool = True
    score_mismatch: ScoreMismatch | None = None
    findings: dict[FeatureName, ColumnFindings] = field(default_factory=dict, hash=False)
    constraints: tuple[Constraint, ...] = ()
    input_paths: tuple[Path, ...] = field(default=(), compare=False, kw_only=True)
    rows_path: Path | None = field(default=None, compare=False, kw_only=True)

    @property
    def explained_entries(self) -> list[AuditEntry]:
        """The entries of the pairs, boundaries and cut-offs that have an explanation.

        With reasons, those are the items with the adverse outcome.
        """
        explained = [entry for entry in self.entries if entry.is_explained]
        if self.plan.has_reasons:
            return [entry for entry in explained if self.plan.is_adverse(bool(entry.inside))]
        return explained

    @property
    def changed(self) -> list[AuditEntry]:
        """The entries of the items whose outcome the protected features alone can change."""
        return [entry for entry in self.entries if entry.changes]

    @property
    def changed_by_column(self) -> dict[FeatureName, list[AuditEntry]]:
        """For each protected input, the entries of the items whose outcome it can change alone."""
        return {
            name: [entry for entry in self.entries if (name, True) in entry.changed_alone]
            for name in self.plan.protected_inputs
        }

    @property
    def unsettled(self) -> list[AuditEntry]:
        """The entries of the decisions that have no answer, or an unfinished one.

        If there are any, the commands `audit` and `verify` exit with status 3.
        """
        return [entry for entry in self.entries if not entry.is_settled]

    @property
    def feature_names(self) -> tuple[FeatureName, ...]:
        """The features or families that explanations consist of: all but the given ones."""
        families = {member: name for name, members in self.plan.families for member in members}
        free = (name for name in self.space.names if name not in self.plan.given)
        return tuple(dict.fromkeys(families.get(name, name) for name in free))

    @property
    def attributions(self) -> list[ItemAttribution]:
        """The Shapley values and the feature values of each attributed item."""
        return [item for entry in self.entries for item in entry.attributions if item.values]

    @property
    def importance(self) -> dict[FeatureName, float]:
        """For each of `feature_names`, its mean absolute attribution, in descending order.

        It is empty if no item is attributed.
        """
        attributions = self.attributions
        if self.plan.attribution is None or not attributions:
            return {}
        columns = zip(*(item.values for item in attributions), strict=True)
        values = dict(zip(self.plan.attribution.names, columns, strict=True))
        means = {name: fmean(map(abs, values[name])) for name in self.feature_names}
        return dict(sorted(means.items(), key=itemgetter(1), reverse=True))

    @property
    def frequency(self) -> dict[FeatureName, float]:
        """For each of `feature_names`, the fraction of the explanations that contain it.

        The most frequent comes first.
        """
        explained = self.explained_entries
        counts = Counter(dict.fromkeys(self.feature_names, 0))
        counts.update(feature for entry in explained for feature in entry.features)
        return {name: count / max(1, len(explained)) for name, count in counts.most_common()}

    @property
    def relevance(self) -> dict[FeatureName, Counter[str | None]]:
        """For each protected column, the number of explained decisions with each relevance.

        The keys of a count are `"always"`, `"sometimes"`, `"never"`, and `None` for undecided.
        """
        counts = {name: Counter[str | None]() for name in self.plan.protected}
        for entry in self.entries:
            for name, relevance in entry.relevance:
                counts[name][relevance] += 1
        return counts

    @property
    def unread(self) -> tuple[FeatureName, ...]:
        """The protected inputs that are proved to change no score. A black box has none."""
        return tuple(name for name in self.plan.unread if name in self.space.index_by_name)

    @property
    def non_inputs(self) -> tuple[FeatureName, ...]:
        """The protected columns that are not inputs of the model, so that nothing was tried."""
        return tuple(name for name in self.plan.protected if name not in self.space.index_by_name)

    @property
    def unknown_categories(self) -> tuple[tuple[FeatureName, FeatureValue], ...]:
        """Pairs of a protected feature and a category that the model has not seen: often typos."""
        protected_inputs = self.plan.protected_inputs
        return tuple(
            (name, category)
            for name, category in self.space.unknown_categories
            if name in protected_inputs
        )

    def filter_entries(self, *kinds: str) -> list[AuditEntry]:
        """Select entries by the kind of their decision.

        Parameters
        ----------
        *kinds : {"pair", "boundary", "cutoff", "protected", "row"}
            The kinds to keep.

        Returns
        -------
        list of AuditEntry
        """
        return [entry for entry in self.entries if entry.subject.kind in kinds]

    def to_frame(self) -> Any:
        """Return the table that `csv` gets: a row for each entry or, with reasons, for each item.

        With `kind="recourse"`, it omits the items with the favourable outcome.

        Returns
        -------
        DataFrame
        """
        from suffice.rendering import audit_table

        return audit_table.build_frame(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a beeswarm of the attributions or, without any, features against decisions.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_result(self, ax)

    def report(self, path: str | PathLike[str] | None = None, *, notes: Sequence[str] = ()) -> str:
        """Render a self-contained HTML page, with the plot and a sortable table of the entries.

        The table has up to 5,000 entries.

        Parameters
        ----------
        path : str or path, optional
            A file to write the page to. It is written completely or not at all.
        notes : sequence of str, optional
            Paragraphs for the top of the page.

        Returns
        -------
        str
            The page.

        Raises
        ------
        SufficeError
            If `path` cannot be written, or is a file that the model was read from.
        """
        return write_report(self, path, notes)


def _list_feature_changes(what_if: WhatIf) -> tuple[tuple[FeatureChange, ...], ...]:
    """Return the feature changes of each counterfactual."""
    claim = what_if.claim
    original_row = claim.rows[claim.subject_index]
    index_by_name = claim.space.index_by_name
    return tuple(
        tuple(
            (name, original_row[index_by_name[name]], new_value)
            for name, new_value in change.values.items()
        )
        for change in what_if.changes
    )
