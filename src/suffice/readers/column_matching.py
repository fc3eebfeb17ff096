"""Finding the column of a file that holds each of the model's features."""

import re
from collections import Counter
from typing import NamedTuple

from suffice.exceptions import SufficeError, format_values
from suffice.importers.signature import ModelSignature
from suffice.readers.names import MAX_LISTED_NAMES
from suffice.readers.raw_table import RawTable
from suffice.space.space import FeatureName

_NUMBERED_LABEL_PATTERN = re.compile(r"(?i)(?:f|x|feat|feature|col|column)?[ _]?(\d{1,6})")


class ColumnMatch(NamedTuple):
    """The columns that hold a model's features.

    Attributes
    ----------
    column_indices
        The column of each feature; None for a feature that the file may omit, and does.
    names
        The feature names that the file supplies to a model that has none.
    """

    column_indices: list[int | None]
    names: tuple[FeatureName, ...] | None = None


def match_feature_columns(
    table: RawTable, signature: ModelSignature, excluded: set[int], first_number: int | None
) -> ColumnMatch:
    """Match columns to features by name, or else by number (`f0`, `f1`, ...), or else in order.

    Parameters
    ----------
    table
        The content of the file. It receives a warning if the columns are taken in order.
    signature
        What the model expects.
    excluded
        The columns that are known not to be features. Matching by name does not use this.
    first_number
        The number that the file gives the model's first feature, or None to infer it.

    Returns
    -------
    ColumnMatch
        The column of each feature.

    Raises
    ------
    SufficeError
        If a feature has no column, or if the match is ambiguous.
    """
    is_letor = table.max_feature_number is not None
    # The labels of LETOR text are numbers, which can match only names that are numbers.
    if signature.names and table.has_header and (not is_letor or signature.numeric_names):
        return ColumnMatch(_match_by_name(table, signature))
    if signature.needs_names:
        raise SufficeError(
            "The model's file does not give the order of its features, and the rows do not name "
            "them. Pass --feature-names."
        )
    candidates = [i for i, label in enumerate(table.labels) if label and i not in excluded]
    feature_count = signature.column_count or len(candidates)
    numbered = _find_numbered_columns(table, candidates)
    numbers = sorted(number for number, _ in numbered)
    is_consecutive = any(numbers == list(range(start, start + len(numbers))) for start in (0, 1))
    # Where the columns cannot be taken in order, the numbers may fall short by one.
    min_count = feature_count if len(candidates) == feature_count else feature_count - 1
    if is_letor or (is_consecutive and len(numbers) >= max(1, min_count)):
        return _match_by_number(table, signature, dict(numbered), first_number)
    if len(candidates) != feature_count:
        raise SufficeError(_describe_wrong_width(table, signature, candidates))
    reason = "It has no header" if signature.names else "The model has no names for its features"
    order = f": {format_values(signature.names)}" if signature.names else ""
    table.warnings.append(f"{reason}, so the columns are taken in order{order}.")
    names = tuple(table.labels[index] for index in candidates) if table.has_header else None
    return ColumnMatch(list(candidates), names)


def _find_numbered_columns(table: RawTable, candidates: list[int]) -> list[tuple[int, int]]:
    """Return the number and the index of each of `candidates` that has a label such as `f3`."""
    if not table.has_header:
        return []
    matches = {i: _NUMBERED_LABEL_PATTERN.fullmatch(table.labels[i]) for i in candidates}
    return [(int(match[1]), index) for index, match in matches.items() if match]


def _describe_wrong_width(table: RawTable, signature: ModelSignature, candidates: list[int]) -> str:
    """Return the error message for `candidates` that are too few or too many to take in order."""
    actual, expected = len(candidates), signature.column_count
    expected_text = f"at least {expected}" if signature.accepts_extra_columns else str(expected)
    if table.has_header:
        labels = format_values(table.labels[index] for index in candidates)
        return (
            f"The model takes {expected_text} features and has no names for them, and there are "
            f"{actual} columns: {labels}. Name its features in order with --feature-names, or "
            "leave columns out with --ignore."
        )
    remedy = "Add a header" if signature.names else "Add a header and pass --feature-names"
    if actual > expected:
        remedy += ", or leave columns out with --ignore, by their indices from 0"
    if actual == expected + 1 and 0 in candidates:
        remedy += ". If the first is the label, as in LightGBM's own files, pass --ignore 0"
    return (
        f"The file has no header and {actual} columns, but the model takes {expected_text} "
        f"features. {remedy}."
    )


def _match_by_name(table: RawTable, signature: ModelSignature) -> list[int | None]:
    """Return the column of each of the model's names, or None where none is needed."""
    names = signature.names or ()
    indices = [
        None if feature in signature.dropped_columns else table.label_index.find_index(name)
        for feature, name in enumerate(names)
    ]
    use_counts = Counter(indices)
    absent = []
    for feature, (name, index) in enumerate(zip(names, indices, strict=True)):
        if feature in signature.dropped_columns or str(name) in table.labels:
            continue
        # A column that loosely matches several names belongs only to an exact match.
        is_shared = index is not None and use_counts[index] > 1
        if is_shared or (index is None and not table.is_sparse):
            absent.append(name)
    if absent:
        raise SufficeError(
            f"The file lacks the column {format_values(absent)}, which the model takes. "
            f"Its columns are {format_values(table.labels, MAX_LISTED_NAMES)}."
        )
    return indices


def _match_by_number(
    table: RawTable,
    signature: ModelSignature,
    index_by_number: dict[int, int],
    first_number: int | None,
) -> ColumnMatch:
    """Match features to the columns whose labels count from `first_number`."""
    has_zero = 0 in index_by_number
    max_number = table.max_feature_number or max(index_by_number, default=0)
    if first_number is None:
        first_number = 0 if has_zero else _infer_first_number(table, signature, max_number)
    numbers = range(first_number, first_number + signature.column_count)
    is_too_low = has_zero and first_number > 0
    is_too_high = max_number >= numbers.stop and not signature.accepts_extra_columns
    if is_too_low or is_too_high:
        raise SufficeError(
            f"The file has feature {0 if is_too_low else max_number}, but the model takes "
            f"{len(numbers)} features, from {numbers.start} to {numbers.stop - 1}."
        )
    indices = [index_by_number.get(number) for number in numbers]
    used_features = sorted(signature.used_columns)
    absent = [numbers[feature] for feature in used_features if indices[feature] is None]
    if absent and not table.is_sparse:
        raise SufficeError(
            f"The file lacks feature {format_values(absent)}, which the model reads."
        )
    if signature.names or signature.accepts_extra_columns:
        return ColumnMatch(indices)
    names: list[FeatureName] = []
    for number, index in zip(numbers, indices, strict=True):
        label = str(number) if index is None else table.labels[index]
        names.append(int(label) if label.isdecimal() else label)
    return ColumnMatch(indices, tuple(names))


def _infer_first_number(table: RawTable, signature: ModelSignature, max_number: int) -> int:
    """Return the number of the first feature in a file without feature 0, if it can be proved.

    A wrong guess would shift every feature by one column.
    """
    feature_count = signature.column_count
    if signature.is_one_based:
        return 1
    if max_number >= feature_count and not signature.accepts_extra_columns:
        return 1
    if not table.is_sparse:
        if 0 in signature.used_columns:
            return 1
        if max_number == feature_count - 1:
            return 0
    raise SufficeError(
        f"The file's features go up to {max_number}, and nothing shows whether the model's first "
        "one is number 0 there, or number 1. Pass --first-index 0 if the library read such a file "
        "itself in training, or --first-index 1 if scikit-learn's `load_svmlight_file` did."
    )
