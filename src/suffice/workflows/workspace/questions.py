"""Questions about the rows of a workspace, with the defaults that their list implies."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from suffice.api.answer_kinds import AnswerKind
from suffice.api.question import Question
from suffice.exceptions import SufficeError
from suffice.explain.attribution.shapley import CLAIM_BACKGROUNDS
from suffice.rendering.formatting import format_features
from suffice.rendering.text.claims import describe_query_features
from suffice.results.base import Answer
from suffice.results.claims import PairwiseClaim, TopKClaim
from suffice.results.summaries import ReportData, Summary
from suffice.space.actions import Action
from suffice.space.families import ExactFeatures
from suffice.space.space import FeatureName
from suffice.space.universe import build_feature_copies
from suffice.workflows.items import MIN_BACKGROUND_ROWS
from suffice.workflows.workspace import parsing
from suffice.workflows.workspace.actions import RECOURSE_DATA_SUBJECT
from suffice.workflows.workspace.model_file import build_items
from suffice.workflows.workspace.notices import Notice, NoticeKind
from suffice.workflows.workspace.requests import AnswerRequest
from suffice.workflows.workspace.selection import RowSelection, select_question_rows
from suffice.workflows.workspace.workspace import Workspace

SUMMARY_TIMEOUT = 10.0  # seconds, for the summary's proof
WHAT_IF_TIMEOUT = 5.0  # seconds: a change is found early, and the rest proves it minimal


class WorkspaceQuestion:
    """A question about rows of a workspace, and the request for its answer.

    Create one with `ask_why_above`, or another `ask_` function of this module.

    Attributes
    ----------
    question : Question
        Its rows have the ids of the file.
    """

    def __init__(
        self,
        workspace: Workspace,
        request: AnswerRequest,
        selection: RowSelection,
        question: Question,
    ) -> None:
        self.question = question.named(selection.items.ids, selection.items.get_query(0))
        self._workspace = workspace
        self._request = request
        self._selection = selection
        protected = workspace.resolve_protected(request.protected)
        feature_names = set(workspace.feature_names)  # no what-if changes the other columns
        self._protected = workspace.expand_families(
            [name for name in protected if name in feature_names]
        )

    @property
    def notices(self) -> list[Notice]:
        """The features that were held fixed without the user's asking."""
        notices = []
        if self._selection.query_features:
            text = describe_query_features(self._selection.query_features)
            notices.append(Notice(NoticeKind.QUERY_FEATURES, text))
        if self._changes_default_features and self._changeable_features and self._constant_features:
            names = format_features(self._constant_features)
            text = f"Not changed, since each is constant over the list: {names}."
            advice = "Pass `free` to let one change."
            notices.append(Notice(NoticeKind.CONSTANT_FEATURES, text, advice))
        return notices

    def compute_answer(self) -> Answer | Summary:
        """Answer the request.

        Returns
        -------
        Answer or Summary
            A summary if the request has no kind.

        Raises
        ------
        SufficeError
            If an option is invalid, or the method raises it.
        """
        kind, arguments = self._request.kind, self._parse_options()
        if kind is None:
            arguments.setdefault("timeout", SUMMARY_TIMEOUT)
            return self.question.summary(
                changeable=self._changeable_features, protected=self._protected, **arguments
            )
        if kind.name == "what_if":
            arguments.setdefault("timeout", WHAT_IF_TIMEOUT)
            # Background data that the user did not choose must not limit the changes.
            arguments.setdefault("anywhere", self._workspace.options.data is None)
            arguments["features"] = self._resolve_what_if_features(arguments.get("features"))
        if kind.name == "recourse":
            self._workspace.report_default_data(RECOURSE_DATA_SUBJECT)
            arguments["actions"] = self._resolve_actions(arguments.get("actions"))
        if kind.defaults_to_proof and "features" not in arguments:
            arguments["features"] = self.question.sufficient(**arguments)
        if kind.subject and "features" in arguments:
            arguments[kind.subject] = _convert_subject(kind, arguments.pop("features"))
        answer: Answer = self.question.ask(kind.name, **arguments)
        return answer

    def build_report_data(self, answer: Answer | Summary) -> ReportData:
        """Compute the other sections of the page on `answer`."""
        return self.question.build_report_data(
            answer,
            changeable=self._changeable_features,
            protected=self._protected,
            rows_path=self._workspace.row_file.path,
        )

    @property
    def _changes_default_features(self) -> bool:
        """Whether the request is for a what-if or a recourse that names no features."""
        is_default = self._request.options.keys().isdisjoint(["features", "actions"])
        return is_default and self._request.method in ("what_if", "find_recourse")

    @property
    def _has_default_background(self) -> bool:
        """Whether the answer is measured over a background, even if the request names none."""
        request = self._request
        if request.method == "compute_attribution":
            is_pair = isinstance(self.question.claim, PairwiseClaim)
            return not is_pair and request.options.get("method") != "formal"
        return "over" in request.accepted_options

    @cached_property
    def _constant_features(self) -> list[FeatureName] | None:
        """The features that are constant over the row's list, or None if it has no list.

        One query's rows cannot show which features describe the query rather than the item, so a
        what-if leaves all of these unchanged.
        """
        workspace, claim = self._workspace, self.question.claim
        if workspace.row_file.queries is None and not isinstance(claim, PairwiseClaim | TopKClaim):
            return None
        rows = workspace.row_file.build_table(self._selection.list_indices).native
        table = workspace.bound_model.align_table(rows)
        skipped = {*claim.given, *workspace.free, *workspace.bound_model.unused_features}
        return [
            name
            for feature, name in enumerate(claim.space.names)
            if name not in skipped and table.is_constant(feature)
        ]

    @property
    def _changeable_features(self) -> ExactFeatures | None:
        """The features that a what-if changes by default, or None if its own default applies."""
        if self._constant_features is None:
            return None
        claim = self.question.claim
        fixed = {*claim.given, *self._constant_features}
        return ExactFeatures(name for name in claim.space.names if name not in fixed) or None

    def _resolve_what_if_features(self, names: Any) -> Any:
        """Return the argument `features` of a what-if on `names`, or None, less the protected."""
        names = self._changeable_features if names is None else names
        if not self._protected:
            return names
        claim = self.question.claim
        if names is None:
            features = [name for name in claim.space.names if name not in claim.given]
        else:
            features = list(claim.space.get_names(claim.families.resolve_features(names)))
        unprotected = ExactFeatures(name for name in features if name not in self._protected)
        if not unprotected:
            raise SufficeError("Every feature that may change is `protected`.")
        return unprotected

    def _resolve_actions(self, text: str | None) -> dict[FeatureName, Action] | None:
        """Return the argument `actions`, for the features that a what-if would change."""
        if text is None:
            names = self._resolve_what_if_features(None)
            return names and dict.fromkeys(names, Action())
        actions = self._workspace.resolve_actions(text)
        names = self._resolve_what_if_features(ExactFeatures(actions))
        return {name: actions[name] for name in names}

    def _parse_options(self) -> dict[str, Any]:
        """Convert the typed options to the method's arguments."""
        request, claim = self._request, self.question.claim
        # With the members of families, of which the method says why it cannot take one.
        names: Sequence[FeatureName] = self._workspace.feature_names
        if claim.has_row_copies and request.method != "what_if":  # a what-if changes only one row
            names = build_feature_copies(tuple(names))
        arguments = dict(request.options)
        for option in ("features", "within", "order"):
            if option in arguments:
                arguments[option] = parsing.parse_features(arguments[option], names)
        if "costs" in arguments:
            arguments["costs"] = parsing.parse_feature_mapping(arguments["costs"], "costs", names)
        if "to_class" in arguments:
            classes = self._workspace.bound_model.model.classes
            arguments["to_class"] = parsing.parse_class(arguments["to_class"], classes)
        if "row" in arguments:
            arguments["row"] = arguments["row"].lower()
        if "over" in arguments or self._has_default_background:
            arguments["over"] = self._resolve_background(arguments.get("over"))
        return arguments

    def _resolve_background(self, over: str | None) -> Any:
        """Return the argument `over`. By default it is the query's rows, if there are enough."""
        row_file = self._workspace.row_file
        if over in ("uniform", "data", "contrast", "sample", *CLAIM_BACKGROUNDS):
            return over
        if over is not None and over != "query":
            if not Path(over).is_file():
                raise SufficeError(
                    "`over` must be query, data, contrast, uniform, a file or, for an attribution, "
                    f"list or reference; got {over!r}."
                )
            return self._workspace.read_table(Path(over))
        if row_file.queries is None:
            if over == "query":
                raise SufficeError('`over="query"` needs a qid column, or `query_column`.')
            return None
        items = build_items(row_file, self._selection.list_indices)
        min_row_count = MIN_BACKGROUND_ROWS if over is None else 1
        return items.get_query_background(np.arange(items.row_count), min_row_count)


def ask_why_above(
    workspace: Workspace, request: AnswerRequest, a: str, b: str, separate: bool = False
) -> WorkspaceQuestion:
    """Create `Explainer.why_above` for the rows with the ids or positions `a` and `b`."""
    selection = select_question_rows(workspace, request, a, b)
    question = selection.explainer.why_above(
        *selection.rows,
        given=selection.given,
        separate=separate,
        offsets=selection.items.offsets,
        scope=selection.scope,
    )
    return WorkspaceQuestion(workspace, request, selection, question)


def ask_why_class(workspace: Workspace, request: AnswerRequest, row: str) -> WorkspaceQuestion:
    """Create `Explainer.why_class` for the row with the id or position `row`."""
    if workspace.file_options.offset_column is not None:
        raise SufficeError(
            "A class takes no `offset_column`. Use `why_cutoff`, which explains a score."
        )
    selection = select_question_rows(workspace, request, row)
    question = selection.explainer.why_class(
        selection.rows[0], given=selection.given, scope=selection.scope
    )
    return WorkspaceQuestion(workspace, request, selection, question)


def ask_why_cutoff(
    workspace: Workspace, request: AnswerRequest, row: str, threshold: str
) -> WorkspaceQuestion:
    """Create `Explainer.why_cutoff` for the row with the id or position `row`."""
    value = parsing.parse_threshold(threshold, workspace.bound_model.score.ordinal_classes)
    selection = select_question_rows(workspace, request, row)
    question = selection.explainer.why_cutoff(
        selection.rows[0],
        value,
        given=selection.given,
        offset=selection.offset,
        scope=selection.scope,
    )
    return WorkspaceQuestion(workspace, request, selection, question)


def ask_why_in_range(
    workspace: Workspace, request: AnswerRequest, row: str, low: str, high: str
) -> WorkspaceQuestion:
    """Create `Explainer.why_in_range` for the row with the id or position `row`."""
    classes = workspace.bound_model.score.ordinal_classes
    low_value = parsing.parse_threshold(low, classes, "low")
    high_value = parsing.parse_threshold(high, classes, "high")
    selection = select_question_rows(workspace, request, row)
    question = selection.explainer.why_in_range(
        selection.rows[0],
        low_value,
        high_value,
        given=selection.given,
        offset=selection.offset,
        scope=selection.scope,
    )
    return WorkspaceQuestion(workspace, request, selection, question)


def ask_why_top(
    workspace: Workspace, request: AnswerRequest, row: str, k: int, vary: str = "item"
) -> WorkspaceQuestion:
    """Create `Explainer.why_top` for the row with the id or position `row`, within its list."""
    selection = select_question_rows(workspace, request, row, include_list=True)
    question = selection.explainer.why_top(
        selection.rows,
        selection.position,
        k,
        vary=vary,
        given=selection.given,
        offsets=selection.items.offsets,
        scope=selection.scope,
    )
    return WorkspaceQuestion(workspace, request, selection, question)


def _convert_subject(kind: AnswerKind, features: Any) -> Any:
    """Return `features` in the form that the subject of `kind` takes."""
    if kind.subject != "feature":
        return features
    if len(features) != 1:
        raise SufficeError(f"`{kind.name}` takes exactly one feature; got {len(features)}.")
    return features[0]
