"""The workspace: a model file and a file of rows, loaded together."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from suffice._utils.files import is_same_file
from suffice.exceptions import SufficeError
from suffice.explain.context import BoundModel
from suffice.readers.names import NameIndex
from suffice.readers.options import FileOptions, split_names
from suffice.readers.row_file import RowFile
from suffice.rendering.formatting import format_count
from suffice.space.actions import Action
from suffice.space.families import ExactFeatures
from suffice.space.scope import Radius, Scope
from suffice.space.space import FeatureName
from suffice.workflows.items import MIN_BACKGROUND_ROWS, RowIndices
from suffice.workflows.workspace import parsing
from suffice.workflows.workspace.actions import parse_actions
from suffice.workflows.workspace.binding import ModelBinder
from suffice.workflows.workspace.constraints import apply_constraints
from suffice.workflows.workspace.logged_scores import compare_scores
from suffice.workflows.workspace.model_file import ModelFile, build_items
from suffice.workflows.workspace.notices import Notice, NoticeKind
from suffice.workflows.workspace.options import WorkspaceOptions
from suffice.workflows.workspace.row_lookup import find_reference_row
from suffice.workflows.workspace.scopes import parse_scope


class Workspace:
    """A model with the rows to explain, from which any front end asks questions and runs audits.

    Parameters
    ----------
    model_path, rows_path
        The model file and the file of rows.
    options
        How to load the model, and which rows and features to use.
    file_options
        How to read files of rows.
    on_notice
        Called with each notice as it arises, so that it can be shown even if an error follows.

    Attributes
    ----------
    row_file : RowFile
        All the rows, valid or not. Row indices refer to it.
    items : ItemTable
        The valid rows.
    bound_model : BoundModel
        The model, over a space that has the missing values and the categories of those rows.
    given, free : ExactFeatures
        The model's features that `options` names, itself or through their families.
    notices : list of Notice
        The warnings and remarks so far, in order.

    Raises
    ------
    SufficeError
        If a file or an option is invalid, or the model needs `data` or `domains` and has neither.
    """

    def __init__(
        self,
        model_path: Path,
        rows_path: Path,
        options: WorkspaceOptions,
        file_options: FileOptions,
        on_notice: Callable[[Notice], None] | None = None,
    ) -> None:
        self.options = options
        self.file_options = file_options
        self.notices: list[Notice] = []
        self._on_notice = on_notice
        self._actions_by_text: dict[str, dict[FeatureName, Action]] = {}
        self._model_file = ModelFile(
            model_path,
            parsing.parse_feature_names(options.feature_names),
            parsing.parse_missing(options.missing),
            trust_pickle=options.trust_pickle,
            row_paths=filter(None, (options.data, rows_path)),
        )
        # A space inferred from the few rows under explanation would make proofs look stronger than
        # they are. Only the space of a tree ensemble does not depend on data.
        is_tree_ensemble = self._model_file.signature.is_tree_ensemble
        if not (is_tree_ensemble or options.data or options.domains):
            raise SufficeError(
                "A model that is not a tree ensemble needs the domain of each feature. Pass `data` "
                "with rows that span them, such as the training rows, or `domains`."
            )
        self.row_file = self._read_rows(rows_path, is_data=False)
        self.items = build_items(self.row_file)

        rows = self.items.table.native
        data = None
        if options.data:
            data = rows if is_same_file(options.data, rows_path) else self.read_table(options.data)
        elif is_tree_ensemble and self.items.row_count >= MIN_BACKGROUND_ROWS:
            data = rows
        column_count = self.items.table.column_count
        self._binder = ModelBinder(self._model_file, self.row_file, options, column_count, data)
        self.bound_model = self._binder.bind_model()
        if data is not rows:
            self.bound_model = self.bound_model.include_rows(rows)
        if options.constraints is not None:
            self.bound_model = apply_constraints(self.bound_model, options.constraints)
            if any(self.bound_model.provenance.constraint_sources):
                self.report_default_data("The combinations of linked features")
        self.given = self.resolve_features(options.given)
        self.free = self.resolve_features(options.free)

    @property
    def feature_names(self) -> list[FeatureName]:
        """The names that an option may have: those of the families, and then of their members."""
        families = self.bound_model.families
        return list(dict.fromkeys((*families.names, *families.feature_names)))

    def expand_families(self, names: Iterable[FeatureName]) -> ExactFeatures:
        """Return the model's features that some of `feature_names` stand for, in column order."""
        features = self.bound_model.families.resolve_features(names)
        return ExactFeatures(self.bound_model.space.get_names(features))

    def resolve_features(self, entries: Iterable[str] | None) -> ExactFeatures:
        """Return the model's features that typed names of features or families stand for."""
        return self.expand_families(parsing.parse_features(entries, self.feature_names))

    def resolve_protected(self, entries: Iterable[str] | None) -> tuple[FeatureName, ...]:
        """Match typed names to `feature_names`, or else to columns that are not inputs."""
        row_file = self.row_file
        features, columns = NameIndex(self.feature_names), NameIndex(row_file.labels)
        names = []
        for text in split_names(entries, {*row_file.labels, *map(str, features.names)}):
            if features.find_all(text):
                names.append(features.names[features.get_index(text, "column")])
                continue
            label = columns.names[columns.get_index(text, "column")]
            if row_file.is_feature_column(label):
                raise SufficeError(
                    f"The model takes the column {label!r} under another name, or in a group. List "
                    "that name in `protected`."
                )
            names.append(label)
        return tuple(dict.fromkeys(names))

    def resolve_actions(self, text: str) -> dict[FeatureName, Action]:
        """Return the action of each feature that the JSON of `actions` lets change."""
        if text not in self._actions_by_text:  # a pipe can be read only once
            self._actions_by_text[text] = parse_actions(text, self.bound_model, self.feature_names)
        return self._actions_by_text[text]

    def resolve_scope(self, list_indices: RowIndices | None = None) -> Scope:
        """Convert the option `scope` to the argument of the `why_` methods.

        Parameters
        ----------
        list_indices
            The rows of the question's list, where the id of a reference row is looked up first.

        Returns
        -------
        Scope

        Raises
        ------
        SufficeError
            If the option is invalid, or is a quantile radius and there is no background data.
        """
        if self.options.scope is None:
            return None

        def read_reference_row(name: str) -> Any:
            by_id = self.file_options.id_column is not None
            index = find_reference_row(
                self.row_file, self.select_rows(), name, list_indices, by_id=by_id
            )
            return self.bound_model.read_rows(self.row_file.build_table(index).native)[0]

        scope = parse_scope(self.options.scope, self.feature_names, read_reference_row)
        if isinstance(scope, Radius) and scope.quantile is not None:
            self._binder.validate_has_data("A quantile radius is measured in")
        return scope

    def read_table(self, path: Path) -> Any:
        """Return the valid rows of another file, in the form that the model takes."""
        row_file = self._read_rows(path, is_data=True)
        self.report_invalid_rows(row_file)
        return row_file.build_table().native

    def select_rows(self) -> RowIndices:
        """Return the indices of the rows of the query `qid`, or of all rows, valid or not."""
        queries, qid = self.row_file.queries, self.options.qid
        if qid is None:
            return np.arange(len(self.row_file.ids))
        if queries is None:
            raise SufficeError(
                "`qid` selects a query, but there is no qid column. Pass `query_column`."
            )
        query_ids = list(dict.fromkeys(queries.tolist()))
        return np.flatnonzero(queries == query_ids[NameIndex(query_ids).get_index(qid, "query")])

    def report_invalid_rows(self, row_file: RowFile) -> None:
        """Add a notice with the number of invalid rows, if any, and the first one's error."""
        errors = row_file.row_errors
        if errors:
            text = f"Left out of {row_file.path.name}: {format_count(len(errors), 'row')}."
            self._add_notice(Notice(NoticeKind.INVALID_ROWS, text, errors[min(errors)]))

    def report_default_data(self, subject: str) -> None:
        """Add a notice that `subject` come from the rows, if they serve as the background data."""
        if self.options.data is None and self.bound_model.background_factory.has_data:
            rows = format_count(self.items.row_count, "row")
            text = f"{subject} come from the {rows} of {self.row_file.path.name}."
            advice = "Pass `data` to use others, such as the training rows."
            self._add_notice(Notice(NoticeKind.DEFAULT_DATA, text, advice))

    def compare_logged_scores(self, indices: RowIndices) -> BoundModel:
        """Compare the logged scores, if there are any, with the model's, and add a notice.

        Parameters
        ----------
        indices
            The valid rows to compare.

        Returns
        -------
        BoundModel
            The model to ask questions of. Its answers record any mismatch.
        """
        bound_model, logged_scores = self.bound_model, self.row_file.logged_scores
        if logged_scores is None:
            return bound_model
        items = build_items(self.row_file, indices)
        model_scores, _ = items.score_rows(bound_model)
        mismatch, notice = compare_scores(
            items, logged_scores[indices], model_scores, bound_model.score.name
        )
        self._add_notice(notice)
        return bound_model.replace_provenance(
            replace(bound_model.provenance, score_mismatch=mismatch)
        )

    def _add_notice(self, notice: Notice) -> None:
        """Keep `notice`, and pass it to the front end."""
        self.notices.append(notice)
        if self._on_notice:
            self._on_notice(notice)

    def _read_rows(self, path: Path, *, is_data: bool) -> RowFile:
        """Read a file of rows, and add a notice for each of its reader's warnings."""
        row_file = self._model_file.read_rows(path, self.file_options, is_data=is_data)
        for warning in row_file.warnings:
            self._add_notice(Notice(NoticeKind.READER_WARNING, f"{path.name}:", warning))
        return row_file
