"""Checks that a protected column can be audited, above all that no other input encodes it.

If the model reads a dummy or a recoded copy of a protected column, varying the column alone would
show no effect. An input counts as an encoding if it is an indicator that is named after the column
and follows it, or if either of the two determines the other to a degree that chance cannot explain.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.explain.context import BoundModel
from suffice.space.domains import is_number, normalize_value, sort_categories
from suffice.space.space import FeatureName
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.columns import Column, DictionaryColumn, build_column
from suffice.workflows.items import ItemTable, RowIndices

# The probability that any unrelated input is taken for an encoding.
SIGNIFICANCE_LEVEL = 0.05
# The errors that an encoding may make, such as typos, relative to those of a constant predictor.
MAX_RELATIVE_ERROR = 0.1
MAX_NAMED_RELATIVE_ERROR = 0.5  # for an indicator that is named after the column
MAX_DATA_ROWS = 20_000  # sampled from the background data
MAX_CODE_COUNT = 12  # a numeric column with more distinct values is a quantity, not a code

type Codes = NDArray[np.intp]  # one nonnegative integer for each row


class RankedColumn(NamedTuple):
    """A column as the rank of each row's value among its sorted distinct values."""

    ranks: Codes
    is_missing: NDArray[np.bool]
    is_numeric: bool
    is_indicator: bool  # its only values are 0 and 1

    @classmethod
    def from_column(cls, column: Column) -> Self:
        """Rank the values of `column`. Missing ranks last."""
        if not isinstance(column, DictionaryColumn):
            is_missing = np.isnan(column)
            is_indicator = bool(np.isin(column[~is_missing], (0, 1)).all())
            return cls(_rank_values(column), is_missing, is_numeric=True, is_indicator=is_indicator)
        dictionary = list(map(normalize_value, column.dictionary))
        values = sort_categories(set(dictionary) - {None})
        rank_by_value = {value: rank for rank, value in enumerate([*values, None])}
        ranks = np.array([rank_by_value[value] for value in dictionary])[column.codes]
        return cls(
            ranks,
            is_missing=ranks == len(values),
            is_numeric=all(map(is_number, values)),
            is_indicator=set(values) <= {0, 1},
        )

    def take_rows(self, indices: RowIndices) -> Self:
        """Return the rows at `indices`, ranked among themselves."""
        ranks = _rank_values(self.ranks[indices])
        return self._replace(ranks=ranks, is_missing=self.is_missing[indices])


type RankedInputs = Mapping[FeatureName, RankedColumn]


def find_relevant_features(bound_model: BoundModel) -> set[FeatureName]:
    """Return the features that the model reads, and those that constraints tie to them."""
    features = bound_model.constraints.find_connected(bound_model.engine.used_features)
    return set(bound_model.space.get_names(features))


def validate_protected_columns(
    bound_model: BoundModel, items: ItemTable, protected: Sequence[FeatureName]
) -> None:
    """Check that an audit of the `protected` columns would reveal their effect.

    Parameters
    ----------
    bound_model
        The model, over a space that contains the items.
    items
        The rows to audit.
    protected
        Features, or names in `items.protected_columns`.

    Raises
    ------
    SufficeError
        If the model reads an unprotected encoding of one of them, or one that it reads has only
        one value to try.
    """
    if protected:
        _validate_no_encodings(bound_model, items, protected)
        _validate_alternatives_exist(bound_model, protected)


def _validate_alternatives_exist(bound_model: BoundModel, protected: Sequence[FeatureName]) -> None:
    """Raise if a protected feature that the model reads has no second value to try."""
    space = bound_model.space
    used_protected = set(protected) - set(bound_model.unused_features)
    domains = space.restrict_to_suggestions(space.domains)
    for name, domain in zip(space.names, domains, strict=True):
        if name in used_protected and domain.size <= 1:
            raise SufficeError(
                f"{format_feature_name(name)} has only one value in `data`, so an audit cannot "
                "detect its effect. List its values in `domains`."
            )


def _validate_no_encodings(
    bound_model: BoundModel, items: ItemTable, protected: Sequence[FeatureName]
) -> None:
    """Raise if an input encodes a protected column, in the items or in the background data."""
    feature_indices = bound_model.space.index_by_name
    skipped = {*protected, *bound_model.unused_features}
    candidates = {name: index for name, index in feature_indices.items() if name not in skipped}
    table = bound_model.align_table(items.table.native)
    item_inputs = rank_columns(table, candidates)

    # A column may be constant in the items, so larger background data is searched too.
    data = bound_model.data_table
    data_inputs: RankedInputs = {}
    has_protected_feature = any(name in feature_indices for name in protected)
    if data and data.table.row_count > items.row_count and has_protected_feature:
        stride = 1 + data.table.row_count // MAX_DATA_ROWS
        data = data.take_rows(slice(None, None, stride))
        data_inputs = rank_columns(data, candidates)

    for name in protected:
        is_input = name not in items.protected_columns
        column = read_protected_column(name, items, table, feature_indices)
        is_query_level = _is_constant_within_queries(items, RankedColumn.from_column(column))
        unit_keys = items.queries if is_query_level and items.queries is not None else items.ids
        _validate_column(name, column, item_inputs, _factorize_keys(unit_keys.tolist()))
        # The background data has no query ids, so it cannot test a query-level column.
        if data and data_inputs and is_input and not is_query_level:
            data_column = data.read_column(feature_indices[name])
            _validate_column(name, data_column, data_inputs, np.arange(data.table.row_count))


def read_protected_column(
    name: FeatureName, items: ItemTable, table: AlignedTable, indices: Mapping[FeatureName, int]
) -> Column:
    """Read a protected column from `table` if it is an input, and otherwise from `items`."""
    if name in items.protected_columns:
        return build_column(items.protected_columns[name].tolist())
    return table.read_column(indices[name])


def rank_columns(table: AlignedTable, indices: Mapping[FeatureName, int]) -> RankedInputs:
    """Rank the columns of `table` at `indices`."""
    return {
        name: RankedColumn.from_column(table.read_column(index)) for name, index in indices.items()
    }


def _validate_column(name: FeatureName, column: Column, inputs: RankedInputs, units: Codes) -> None:
    """Raise if any of `inputs` encodes `column`. Rows of one unit are one observation."""
    protected = RankedColumn.from_column(column)
    categories = column.dictionary if isinstance(column, DictionaryColumn) else ()
    keywords = {_split_words(text) for text in (name, *categories) if isinstance(text, str)}
    keywords.discard(frozenset())
    encodings = [
        input_name
        for input_name, candidate in inputs.items()
        if _is_named_dummy(keywords, protected, input_name, candidate)
        or _is_significant(protected, candidate, units, len(inputs))
    ]
    if encodings:
        raise SufficeError(_describe_encodings(name, encodings, inputs))


def _describe_encodings(
    name: FeatureName, encodings: list[FeatureName], inputs: RankedInputs
) -> str:
    """Return the error message for the inputs that encode the protected column `name`."""
    input_names = format_values(encodings)
    column_name = format_feature_name(name)
    verb = "encodes" if len(encodings) == 1 else "encode"
    advice = f"Add {input_names} to `protected`."
    if len(encodings) > 1 and all(inputs[encoding].is_indicator for encoding in encodings):
        advice = "Make them one feature with `groups`, and list that in `protected`."
    return (
        f"The model reads {input_names}, which {verb} the protected column {column_name}, so an "
        f"audit of {column_name} alone would miss its effect. {advice}"
    )


def _is_constant_within_queries(items: ItemTable, column: RankedColumn) -> bool:
    """Return whether there are several queries, and `column` never varies within one."""
    groups = items.group_by_query()
    return len(groups) > 1 and all(np.ptp(column.ranks[indices]) == 0 for indices in groups)


def _is_named_dummy(
    keywords: set[frozenset[str]],
    protected: RankedColumn,
    input_name: FeatureName,
    candidate: RankedColumn,
) -> bool:
    """Return whether an indicator's name has one of the `keywords`, and it follows `protected`."""
    if not (candidate.is_indicator and any(map(_split_words(input_name).issuperset, keywords))):
        return False
    source = protected.ranks[~protected.is_missing]
    target = candidate.ranks[~protected.is_missing]
    baseline_error_count = _count_errors(np.zeros_like(source), target)
    return _count_errors(source, target) <= MAX_NAMED_RELATIVE_ERROR * baseline_error_count


def _split_words(name: FeatureName) -> frozenset[str]:
    """Return the lowercase words of a name in snake case, camel case or plain text."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name))
    return frozenset(re.findall(r"[^\W_]+", spaced.casefold()))


def _is_significant(
    protected: RankedColumn, candidate: RankedColumn, units: Codes, input_count: int
) -> bool:
    """Return whether either column determines the other, with a Bonferroni correction."""
    indices = np.flatnonzero(~protected.is_missing)
    if not len(indices):
        return False
    pairs = _factorize_pairs(protected.ranks[indices], candidate.ranks[indices])
    observations = _factorize_pairs(units[indices], pairs)
    indices = indices[np.unique_all(observations).indices]  # one row for each observation
    protected, candidate = protected.take_rows(indices), candidate.take_rows(indices)
    log_p_value = min(
        _bound_log_p_value(protected, candidate), _bound_log_p_value(candidate, protected)
    )
    # A copy of a binary column is the usual encoding, and a short list gives it little evidence,
    # so it is exempt from the correction.
    test_count = 1 if pairs.max() == 1 else input_count
    return log_p_value < math.log(SIGNIFICANCE_LEVEL / test_count)


def _bound_log_p_value(source: RankedColumn, target: RankedColumn) -> float:
    """Bound the log probability that a random permutation of `target` fits `source` as well.

    It is a union bound: the number of columns that are a function of `source` up to as many
    errors, divided by the number of distinct permutations of `target`.
    """
    row_count = len(target.ranks)
    value_counts = np.bincount(target.ranks)
    error_count = _count_errors(source.ranks, target.ranks)
    baseline_error_count = row_count - value_counts.max()
    if len(value_counts) == 1 or error_count > MAX_RELATIVE_ERROR * baseline_error_count:
        return 0.0
    log_symmetries = sum(math.lgamma(count + 1) for count in value_counts.tolist())
    log_permutations = math.lgamma(row_count + 1) - log_symmetries
    steps = np.diff(target.ranks[np.argsort(source.ranks)])
    if not error_count and ((steps >= 0).all() or (steps <= 0).all()):
        return math.log(2) - log_permutations  # only two permutations are monotonic
    code_count = int(source.ranks.max()) + 1
    if source.is_numeric and code_count > MAX_CODE_COUNT:
        return 0.0
    log_functions = (code_count + error_count) * math.log(len(value_counts))
    return log_functions + math.log(math.comb(row_count, error_count)) - log_permutations


def _count_errors(source: Codes, target: Codes) -> int:
    """Count the rows that the best function from `source` to `target` gets wrong."""
    if not len(source):
        return 0
    pairs = _factorize_pairs(source, target)
    majority_counts = np.zeros(source.max() + 1, np.intp)
    np.maximum.at(majority_counts, source, np.bincount(pairs)[pairs])
    return len(source) - int(majority_counts.sum())


def _rank_values(values: NDArray[Any]) -> Codes:
    """Return the dense rank of each value, from 0. All NaNs share the last rank."""
    return np.unique(values, return_inverse=True)[1]


def _factorize_pairs(first: Codes, second: Codes) -> Codes:
    """Return a code for each distinct pair of codes."""
    return _rank_values(first * (second.max() + 1) + second)


def _factorize_keys(keys: list[Any]) -> Codes:
    """Return a code for each distinct key, in order of first appearance."""
    code_by_key: dict[Any, int] = {}
    return np.array([code_by_key.setdefault(key, len(code_by_key)) for key in keys])
