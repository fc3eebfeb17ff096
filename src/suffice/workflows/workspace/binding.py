"""Loading a model file with the options that are arguments of `Explainer`."""

from typing import Any

from suffice.exceptions import SufficeError
from suffice.explain.context import BoundModel
from suffice.readers.options import split_names
from suffice.readers.row_file import RowFile
from suffice.rendering.formatting import format_count
from suffice.space.space import FeatureName
from suffice.workflows.items import MIN_BACKGROUND_ROWS
from suffice.workflows.workspace import parsing
from suffice.workflows.workspace.families import (
    Families,
    parse_families,
    parse_family_count,
    suggest_model_families,
)
from suffice.workflows.workspace.model_file import ModelFile
from suffice.workflows.workspace.options import WorkspaceOptions


class ModelBinder:
    """Matches typed options to a model's columns and classes, and loads the model with them.

    Parameters
    ----------
    model_file, row_file, options
        The inputs of a workspace.
    column_count
        The number of the model's columns in `row_file`.
    data
        The background data, or None.
    """

    def __init__(
        self,
        model_file: ModelFile,
        row_file: RowFile,
        options: WorkspaceOptions,
        column_count: int,
        data: Any,
    ) -> None:
        self._model_file = model_file
        self._row_file = row_file
        self._options = options
        self._data = data
        signature = model_file.signature
        first_number = 1 if signature.is_one_based else 0
        numbers = range(first_number, first_number + column_count)
        self._columns: list[FeatureName] = list(
            signature.names or row_file.feature_names or numbers
        )
        self._groups = parsing.parse_groups(options.groups, self._columns)

    def bind_model(self) -> BoundModel:
        """Load the model, or raise `SufficeError` if an option is invalid."""
        return self._bind_with(self._resolve_families(), self._options.domains)

    def validate_has_data(self, purpose: str) -> None:
        """Raise if there is no background data. `purpose` begins the message, and needs it."""
        if self._data is not None:
            return
        cause = "only a tree ensemble takes it from the rows that it explains"
        if self._model_file.signature.is_tree_ensemble:
            rows = format_count(len(self._row_file.valid_indices), "row")
            cause = (
                f"{self._row_file.path.name!r} has {rows}, and would need {MIN_BACKGROUND_ROWS} to "
                "serve as that"
            )
        raise SufficeError(
            f"{purpose} the background data, and there is none: {cause}. Pass `data`."
        )

    def _resolve_families(self) -> Families:
        """Return the families that the option lists or, for a count, that the data suggests."""
        count = parse_family_count(self._options.families)
        if count is None:
            grouped = {column for columns in self._groups.values() for column in columns}
            features = [column for column in self._columns if column not in grouped]
            return parse_families(self._options.families, [*features, *self._groups])
        self.validate_has_data("Families are suggested from")
        # Without `domains`, whose keys may be the families.
        return suggest_model_families(self._bind_with({}, None), count)

    def _bind_with(self, families: Families, domains_json: str | None) -> BoundModel:
        """Load the model with these families and domains, and the other options."""
        options, signature = self._options, self._model_file.signature
        # The rows need not have the columns that the model drops, so those are always missing.
        domains = {self._columns[index]: [None] for index in signature.dropped_columns}
        names = list(dict.fromkeys((*self._columns, *self._groups, *families)))
        domains |= parsing.parse_domains(domains_json, names)

        classes = signature.classes
        class_names = split_names(options.classes, set(map(str, classes or ())))
        class_order = [parsing.parse_class(name, classes) for name in class_names]
        target = None if options.target is None else parsing.parse_class(options.target, classes)
        return self._model_file.bind_model(
            self._data,
            domains=domains,
            groups=self._groups or None,
            families=families,
            target=target,
            ordinal=class_order or options.ordinal,
        )
