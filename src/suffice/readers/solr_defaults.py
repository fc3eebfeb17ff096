"""Inferring the values of the features that Solr's logs omit.

A dense log lists every feature. A sparse one omits each feature that has its default value, which
only the feature store records.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from suffice.exceptions import SufficeError, format_values
from suffice.importers.signature import ModelSignature
from suffice.readers.names import NameIndex


class SolrLog(NamedTuple):
    """The feature log of one document.

    Attributes
    ----------
    values
        The value of each logged feature, by name.
    query
        The id of the document's query.
    format
        The requested format: "sparse", "dense" or "default"; None if the response omits it.
    """

    values: dict[str, Any]
    query: str
    format: str | None


def infer_defaults(
    logs: Sequence[SolrLog],
    field_names: Iterable[str],
    signature: ModelSignature,
    absent: str | None,
) -> tuple[dict[str, float | None], list[str]]:
    """Infer the value that each of the model's features has where a log omits it.

    Parameters
    ----------
    logs
        The log of each document.
    field_names
        The names of the documents' stored fields.
    signature
        What the model expects.
    absent
        "zero" or "missing" to override the inference, or None.

    Returns
    -------
    defaults : dict
        0.0, or None for missing, by the name of each feature that comes from the logs.
    warnings : list of str
        Messages about the assumptions that were made.

    Raises
    ------
    SufficeError
        If the logs seem to come from another feature store, or if a default is ambiguous.
    """
    logged = NameIndex(dict.fromkeys(name for log in logs for name in log.values))
    # A search engine's model reads only logged features. Any other model may also read a field.
    fields = NameIndex(() if signature.is_search_engine and logged.names else field_names)
    index_by_name: dict[str, int] = {}
    unlogged = []
    for index, name in enumerate(signature.names or ()):
        if index in signature.dropped_columns:
            continue
        if matches := logged.find_all(name):
            index_by_name[logged.names[matches[0]]] = index
        elif not fields.find_all(name):
            index_by_name[str(name)] = index
            unlogged.append(str(name))
    if unlogged and logged.names and len(unlogged) == len(index_by_name):
        raise SufficeError(
            f"The log has none of the model's features, {format_values(unlogged)}. It has "
            f"{format_values(logged.names)}. Log from the model's own feature store."
        )
    if absent:
        return dict.fromkeys(index_by_name, 0.0 if absent == "zero" else None), []
    _validate_omissions(logs, index_by_name, signature)
    defaults = {
        name: _infer_default(name, index, logs, signature) for name, index in index_by_name.items()
    }
    warnings = []
    omitted = [name for name in defaults if _is_ever_omitted(name, logs)]
    if missing := [name for name in omitted if defaults[name] is None]:
        warnings.append(
            f"Where the log omits {format_values(missing)}, the value is taken to be missing, "
            "and not 0."
        )
    if unlogged:
        warnings.append(
            f"No document logs {format_values(unlogged)}, so the log is taken to be sparse, with "
            "the default in every row."
        )
    return defaults, warnings


def _validate_omissions(
    logs: Sequence[SolrLog], index_by_name: dict[str, int], signature: ModelSignature
) -> None:
    """Reject a log that lacks one of the model's features and shows signs of being dense."""
    zero_default_names = {
        name for name, index in index_by_name.items() if index not in signature.nan_default_columns
    }
    logs_by_query: dict[str, list[SolrLog]] = {}
    for log in logs:
        logs_by_query.setdefault(log.query, []).append(log)
    is_uniform = _has_same_names(logs)
    is_sparse = not all(map(_has_same_names, logs_by_query.values()))
    for query_logs in logs_by_query.values():
        first = query_logs[0]
        omitted = [name for name in index_by_name if name not in first.values]
        if not omitted or first.format == "sparse" or (is_sparse and first.format != "dense"):
            continue
        # A sparse log would have omitted a value that equals the default.
        cells = (
            (name, _to_float(value)) for log in query_logs for name, value in log.values.items()
        )
        has_default = any(
            math.isnan(number) or (number == 0 and name in zero_default_names)
            for name, number in cells
        )
        is_unrelated = not first.values or not first.values.keys() <= index_by_name.keys()
        is_suspect = is_uniform and (first.format == "default" or is_unrelated)
        if first.format == "dense" or has_default or is_suspect:
            raise SufficeError(
                f"The log lacks {format_values(omitted)}, which the model takes, and does not look "
                "sparse. Log from the model's own feature store. If it is sparse, pass "
                "--absent zero or --absent missing."
            )


def _infer_default(
    name: str, index: int, logs: Sequence[SolrLog], signature: ModelSignature
) -> float | None:
    """Return the default of the feature `name` at `index`, or raise if the logs contradict it."""
    if index in signature.nan_default_columns:
        return None
    if signature.absent_follows_missing and not signature.nan_default_columns:
        return None
    if index not in signature.used_columns:
        return 0.0
    numbers = [_to_float(log.values.get(name)) for log in logs]
    if signature.is_search_engine and any(map(math.isnan, numbers)):
        raise SufficeError(
            f"The log has NaN for {name!r}, and the model has no branch for it. Solr's trees then "
            "go right, unless `isNullSameAsZero` is off. To score it so, pass --missing right."
        )
    # A value in a sparse log is not the default, except that older versions log any match.
    if 0 in numbers and _is_ever_omitted(name, logs):
        raise SufficeError(
            f"The log omits {name!r} for some documents and has 0 for others, so its default may "
            "not be 0. Log with format=dense, or pass --absent zero or --absent missing."
        )
    return 0.0


def _is_ever_omitted(name: str, logs: Sequence[SolrLog]) -> bool:
    """Return whether some log lacks the feature `name`."""
    return any(name not in log.values for log in logs)


def _has_same_names(logs: Sequence[SolrLog]) -> bool:
    """Return whether all of `logs` have the same features."""
    return all(log.values.keys() == logs[0].values.keys() for log in logs)


def _to_float(value: Any) -> float:
    """Return `value` as a float, or infinity, which is never a default, if it is not a number."""
    try:
        return float(value)
    except TypeError, ValueError:
        return math.inf
