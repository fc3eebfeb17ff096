"""The rows that a question is asked of, with the arguments that their list implies."""

from typing import NamedTuple

import numpy as np

from suffice.api.explainer import Explainer
from suffice.exceptions import SufficeError
from suffice.space.families import ExactFeatures
from suffice.space.scope import Scope
from suffice.space.space import FeatureName
from suffice.space.universe import FeatureCopy, build_feature_copies
from suffice.tabular.rows import UserRow
from suffice.workflows.items import ItemTable, RowIndices
from suffice.workflows.workspace import parsing
from suffice.workflows.workspace.model_file import build_items
from suffice.workflows.workspace.requests import AnswerRequest
from suffice.workflows.workspace.row_lookup import find_rows
from suffice.workflows.workspace.workspace import Workspace

MAX_COMPARED_ROWS = 1000  # of a list, whose logged scores are compared, besides the question's


class RowSelection(NamedTuple):
    """The rows that a question is asked of, and its context in the workspace."""

    explainer: Explainer  # its answers record a mismatch of the logged scores
    items: ItemTable
    rows: list[UserRow]  # of `items`
    position: int  # of the first named row among them
    list_indices: RowIndices  # the valid rows of their list, in the file
    query_features: tuple[FeatureName, ...]
    given: ExactFeatures  # including `query_features`
    scope: Scope

    @property
    def offset(self) -> float | None:
        """The offset of the first row, if there are offsets."""
        return None if self.items.offsets is None else self.items.offsets.item(0)


def select_question_rows(
    workspace: Workspace, request: AnswerRequest, *names: str, include_list: bool = False
) -> RowSelection:
    """Select the rows of a question, and resolve its `given` features and its scope.

    Parameters
    ----------
    workspace, request
        The rows, and what is asked about them.
    *names
        The ids or positions of one or two rows.
    include_list
        Whether to select their whole list, which must then be valid.

    Returns
    -------
    RowSelection

    Raises
    ------
    SufficeError
        If a row or the scope is invalid.
    """
    row_file = workspace.row_file
    query_features = _find_query_features(workspace, request)
    by_id = workspace.file_options.id_column is not None
    indices, list_indices = find_rows(row_file, workspace.select_rows(), names, by_id=by_id)
    is_invalid = np.isin(list_indices, list(row_file.row_errors))
    if include_list and is_invalid.any():
        reason = row_file.row_errors[list_indices[is_invalid][0]]
        raise SufficeError(
            f"{row_file.path}: {reason} That row could be in the top, so correct or remove it."
        )
    workspace.report_invalid_rows(row_file)
    list_indices = list_indices[~is_invalid]
    compared_indices = np.union1d(indices, list_indices[:MAX_COMPARED_ROWS])
    bound_model = workspace.compare_logged_scores(compared_indices)
    items = build_items(row_file, list_indices if include_list else indices)
    rows = bound_model.read_rows(items.table.native)
    values = [row.values for row in rows]
    constraints = bound_model.provenance.bind_constraints(bound_model.space, values, None)
    for item_id, row in zip(items.ids, values, strict=True):  # the question knows no ids yet
        constraints.validate_row(row, bound_model.space, f"The item {item_id!r}")
    return RowSelection(
        explainer=Explainer.from_bound_model(bound_model),
        items=items,
        rows=rows,
        position=int(list_indices.searchsorted(indices[0])) if include_list else 0,
        list_indices=list_indices,
        query_features=query_features,
        given=ExactFeatures((*workspace.given, *query_features)),
        scope=workspace.resolve_scope(list_indices),
    )


def _find_query_features(workspace: Workspace, request: AnswerRequest) -> tuple[FeatureName, ...]:
    """Return the query-level features, other than those that the user has named."""
    named = [*workspace.given, *workspace.free]
    if "actions" in request.options:
        named += workspace.resolve_actions(request.options["actions"])
    features = workspace.items.find_query_features(workspace.bound_model, exclude=named)
    if request.method not in ("relevance", "what_if"):
        return features
    # Their subjects have to vary. A family can do so without its query-level members.
    names = tuple(workspace.feature_names)
    candidates = [*names, *build_feature_copies(names)]
    freed: set[FeatureName] = set()
    for subject in parsing.parse_features(request.options.get("features"), candidates):
        name = subject.feature if isinstance(subject, FeatureCopy) else subject
        members = set(workspace.expand_families([name]))
        if members <= {*features, *workspace.bound_model.unused_features}:
            freed |= members
    return tuple(name for name in features if name not in freed)
