"""Tabulation of a wide one-hot feature in linear time.

Each of its inputs depends on a single indicator, so two rows determine all their values: one with
every indicator off, and one with every indicator on.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.models.preprocessing.code_table import CodeRow, CodeTable, are_equal
from suffice.models.preprocessing.columns import RawColumns
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.models.preprocessing.tracing import ColumnTrace, OneHotStep, compose_functions
from suffice.space.domains import FeatureValue
from suffice.tabular.columns import build_column
from suffice.tabular.one_hot import ALL_COLUMNS_SET, DROPPED_CATEGORY
from suffice.tabular.table import is_sparse

CHECKED_CATEGORY_COUNT = 16  # categories that are also passed through the steps, as a check


def tabulate_one_hot(
    preprocessor: Preprocessor,
    columns: RawColumns,
    feature: int,
    categories: Sequence[FeatureValue],
    traces: Sequence[ColumnTrace],
) -> CodeTable | None:
    """Tabulate the inputs for each category of a one-hot feature.

    Parameters
    ----------
    preprocessor, columns
        The preprocessor under construction, and its raw columns.
    feature
        The feature's index.
    categories
        The categories to tabulate.
    traces
        The origin of each of the feature's used inputs.

    Returns
    -------
    CodeTable or None
        One row per category, or None if the feature is not a plain one-hot encoding.
    """
    steps = columns.get_usage(feature).one_hot_steps
    if feature in columns.grouping.grouped_features:
        indicators = [trace.column for trace in traces]
        off_codes, on_codes = _compute_codes(
            preprocessor, feature, [DROPPED_CATEGORY, ALL_COLUMNS_SET]
        )
        group = columns.grouping.column_indices[feature]
        indicators_by_name = {columns.names[column]: [column] for column in group}
        active_indicators = [indicators_by_name.get(category, []) for category in categories]
    elif len(steps) == 1 and all(trace.indicator >= 0 for trace in traces):
        indicators = [trace.indicator for trace in traces]
        off_codes, on_codes = (
            _transform_constant(preprocessor, feature, categories[0], steps[0].encoder, constant)
            for constant in (0, 1)
        )
        active_indicators = _find_active_indicators(preprocessor, feature, categories, steps[0])
    else:
        return None
    dependent_inputs = defaultdict(list)
    for index in np.flatnonzero(~are_equal(on_codes, off_codes)).tolist():
        dependent_inputs[indicators[index]].append(index)
    table = CodeTable(off_codes)
    for active in active_indicators:
        inputs = [index for indicator in active for index in dependent_inputs[indicator]]
        changed = np.array(inputs, np.intp)
        table.rows.append(CodeRow(changed, on_codes[changed]))
    checked = np.linspace(0, len(categories) - 1, CHECKED_CATEGORY_COUNT, dtype=int).tolist()
    expected = _compute_codes(preprocessor, feature, [categories[index] for index in checked])
    return table if are_equal(table.take_rows(checked), expected).all() else None


def _compute_codes(
    preprocessor: Preprocessor, feature: int, values: Sequence[FeatureValue]
) -> FloatArray:
    """Return the used inputs of `feature`, with one row for each of `values`."""
    return preprocessor.transform_values({feature: build_column(values)})[feature]


def _transform_constant(
    preprocessor: Preprocessor, feature: int, category: FeatureValue, encoder: Any, constant: int
) -> FloatArray:
    """Return the used inputs of `feature` while every output of `encoder` is `constant`."""
    original_transform = encoder.transform

    def transform_to_constant(native: Any) -> Any:
        encoded = original_transform(native)
        if is_sparse(encoded):
            return type(encoded)(np.full(encoded.shape, constant, encoded.dtype))
        return encoded * 0 + constant

    encoder.transform = transform_to_constant  # the steps are a private copy
    try:
        return np.asarray(_compute_codes(preprocessor, feature, [category])[0])
    finally:
        del encoder.transform


def _find_active_indicators(
    preprocessor: Preprocessor, feature: int, categories: Sequence[FeatureValue], step: OneHotStep
) -> list[list[int]]:
    """Return, for each of `categories`, the outputs of the encoder that are 1."""
    encoder = copy.copy(step.encoder)
    encoder.sparse_output, encoder._sklearn_output_config = True, {"transform": "default"}
    encode = compose_functions(step.compute_input, encoder.transform)
    rows = np.arange(len(categories))
    columns = preprocessor.fill_columns({feature: build_column(categories)}, rows)
    active_indicators: list[list[int]] = [[] for _ in categories]
    for selected, table in preprocessor.build_transformer(encode).transform_columns(columns):
        entries = table.native.tocoo()
        for row, output in zip(rows[selected][entries.row], entries.col.tolist(), strict=True):
            active_indicators[row].append(output)
    return active_indicators
