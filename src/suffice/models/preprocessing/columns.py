"""The raw columns that a preprocessor receives, and the features that they form."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from suffice.models.preprocessing.tracing import ColumnUsage, PipelineTracer
from suffice.space.domains import Choices, FeatureValue
from suffice.space.space import FeatureName
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.conventions import InputConventions, validate_unique_labels
from suffice.tabular.inference import infer_categorical_domain
from suffice.tabular.one_hot import DROPPED_CATEGORY, OneHotGrouping
from suffice.tabular.table import ObservedValues, Table, is_sparse


class RawColumns:
    """The user's columns, with what `data` and the Pipeline's steps show about them.

    Each column is one feature, except that the columns of a one-hot group form a single feature.

    Parameters
    ----------
    expected_names
        The column names that the model expects, or None if it has none.
    column_count
        The number of columns that the model expects.
    table
        The user's `data`, or None.
    conventions
        How the model's library interprets tables.
    groups
        The user's `groups`, or None.

    Attributes
    ----------
    names
        The column names, in the order of `table` if there is one.
    order
        For each column that the model expects, its index in `names`.
    grouping
        The partition of the columns into features.
    feature_indices
        The feature that each column belongs to.
    tracer
        Collects how the steps use each column.

    Raises
    ------
    SufficeError
        If `table` or `groups` does not match the expected columns.
    """

    def __init__(
        self,
        expected_names: tuple[FeatureName, ...] | None,
        column_count: int,
        table: Table | None,
        conventions: InputConventions,
        groups: Any,
    ) -> None:
        self.table, self.tracer = table, PipelineTracer()
        self.order = list(range(column_count))
        if table:
            self.order = table.find_input_columns(expected_names, column_count, conventions)
        self.names = (table and table.names) or expected_names or tuple(range(column_count))
        validate_unique_labels(self.names, "The model")
        is_off_missing = conventions.absent_is_missing and table and is_sparse(table.native)
        off_value = None if is_off_missing else 0
        self.grouping = OneHotGrouping.from_groups(self.names, groups or {}, off_value)
        self.conventions = replace(conventions, grouping=self.grouping if groups else None)
        self.feature_indices = [0] * len(self.names)
        for feature, columns in enumerate(self.grouping.column_indices):
            for column in columns:
                self.feature_indices[column] = feature

    @cached_property
    def observed_values(self) -> list[ObservedValues | None]:
        """The values of each feature in `table`, which copies it. All are None without a table."""
        return AlignedTable.observe_features(self.table, self.conventions, len(self.grouping.names))

    @property
    def numeric_columns(self) -> list[int]:
        """The indices of the columns whose features are numeric."""
        return [
            column
            for column, feature in enumerate(self.feature_indices)
            if self.get_known_categories(feature) is None
        ]

    def get_first_column(self, feature: int) -> int:
        """Return the index of the feature's column, or of the first column of its group."""
        return self.grouping.column_indices[feature][0]

    def get_usage(self, feature: int) -> ColumnUsage:
        """Return how the steps use the feature's first column."""
        return self.tracer.usages[self.get_first_column(feature)]

    def get_known_categories(self, feature: int) -> tuple[FeatureValue, ...] | None:
        """Return the categories that the model knows, or None for a numeric feature."""
        if feature in self.grouping.grouped_features:
            return self.grouping.get_categories(feature)
        categories = self.get_usage(feature).categories
        if categories is not None:
            return tuple(categories)
        observed = self.observed_values[feature]
        return () if observed is not None and observed.numbers is None else None

    def list_categories(self, feature: int) -> list[FeatureValue]:
        """Return the feature's known and observed categories, without None."""
        known = self.get_known_categories(feature) or ()
        categories = [*infer_categorical_domain(known, self.observed_values[feature]).values]
        if feature in self.grouping.grouped_features:
            categories.append(DROPPED_CATEGORY)
        return [value for value in Choices.from_values(categories).values if value is not None]

    def list_valid_values(self, feature: int) -> list[FeatureValue]:
        """Return at least one value of the feature that the steps accept."""
        if self.get_known_categories(feature) is None:
            return [1.0]
        return self.list_categories(feature) or [None]
