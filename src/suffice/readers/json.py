"""JSON Lines, JSON arrays, and search responses that contain feature logs."""

import json
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from suffice.exceptions import SufficeError
from suffice.importers.signature import ModelSignature
from suffice.readers import engine_logs
from suffice.readers.names import NameIndex, normalize_name
from suffice.readers.raw_table import RawColumn, RawTable, iter_content_lines
from suffice.readers.solr_defaults import SolrLog, infer_defaults

JSON_START_PATTERN = re.compile(r'\s*(\{\s*["}]|\[\s*[{\[\]])')


class _Document(NamedTuple):
    """One flattened JSON object, which becomes a row."""

    fields: dict[str, Any]
    log: dict[str, Any] | None = None  # the logged features, if they are apart from the fields
    has_solr_log: bool = False  # which may omit a feature that has its default value
    solr_format: str | None = None
    error: str | None = None  # why the row is invalid

    def get_logged_value(self, name: str, default: float | None) -> Any:
        """Return a feature's value in the log or, only if there is no log, in the fields."""
        if self.log is None:
            return self.fields.get(name)
        value = self.log.get(name)
        return default if value is None else value


def read_json(text: IO[str], signature: ModelSignature, absent: str | None) -> RawTable:
    """Parse JSON documents, flattening nested objects.

    A logged feature hides a field of the same name, which is only the input that the feature was
    computed from. Each search response in the file becomes one query, in the column `qid`.

    Parameters
    ----------
    text
        The decoded file.
    signature
        What the model expects.
    absent
        "zero" or "missing": the value of a feature that a log omits. If None, it is inferred.

    Returns
    -------
    RawTable
        A row for each object or search hit.

    Raises
    ------
    SufficeError
        If the JSON is invalid, or if the value of an omitted feature cannot be inferred.
    """
    numbered_documents = list(_iter_documents(text))
    line_numbers = [line_number for line_number, _ in numbered_documents]
    documents = [document for _, document in numbered_documents]
    table = RawTable(labels=[], columns=[], row_count=len(documents))
    if len(set(line_numbers)) == len(line_numbers) > 1:
        table.line_numbers = line_numbers

    field_names = dict.fromkeys(name for document in documents for name in document.fields)
    solr_logs = [
        SolrLog(document.log or {}, str(document.fields.get("qid")), document.solr_format)
        for document in documents
        if document.has_solr_log
    ]
    absent_is_zero = absent == "zero"
    if solr_logs and absent is None:
        absent_is_zero = not signature.absent_follows_missing
    logged_names = (name for document in documents for name in document.log or ())
    defaults = dict.fromkeys(logged_names, 0.0 if absent_is_zero else None)
    if solr_logs:
        solr_defaults, table.warnings = infer_defaults(solr_logs, field_names, signature, absent)
        defaults |= solr_defaults
    logged_index = NameIndex(defaults)
    for name in map(str, signature.names or ()):
        if logged_index.find_all(name):  # a field must not win by having the model's own spelling
            field_names.pop(name, None)

    feature_names = {*defaults, *(signature.names or ())}
    for index, document in enumerate(documents):
        if document.error:
            table.row_errors[index] = document.error
        elif defaults and document.log is None and feature_names.isdisjoint(document.fields):
            location = table.describe_location(index)
            table.row_errors[index] = f"On {location}, no features are logged."
    columns = _build_columns(documents, list(field_names | defaults), defaults)
    table.labels = list(columns)
    table.columns = list(map(RawColumn.from_values, columns.values()))
    return table


def _build_columns(
    documents: Sequence[_Document], names: list[str], defaults: Mapping[str, float | None]
) -> dict[str, list[Any]]:
    """Return the cells of each of `names`, of which those in `defaults` are logged features."""
    columns: dict[str, list[Any]] = {}
    first_spellings: dict[str, str] = {}
    for name in names:
        if name in defaults:
            cells = [document.get_logged_value(name, defaults[name]) for document in documents]
        else:
            cells = [document.fields.get(name) for document in documents]
        # Two spellings of a name are one column, if no row has both.
        first = first_spellings.setdefault(normalize_name(name), name)
        pairs = list(zip(columns[first], cells, strict=True)) if first != name else []
        if pairs and all(None in pair for pair in pairs):
            columns[first] = [new if old is None else old for old, new in pairs]
        else:
            columns[name] = cells
    return columns


def _iter_documents(text: IO[str]) -> Iterator[tuple[int, _Document]]:
    """Yield each object or search hit with its line number."""
    response_count = 0
    for line_number, value in _parse_json_values(text):
        if not isinstance(value, dict):
            expected = "valid JSON" if isinstance(value, ValueError) else "a JSON object"
            yield line_number, _Document({}, error=f"Line {line_number:,} is not {expected}.")
            continue
        hits = engine_logs.find_hits(value)
        if hits is None:
            yield line_number, _flatten_object(value)
            continue
        response_count += 1
        solr_format = engine_logs.read_solr_format(value)
        for document in map(_flatten_object, hits):
            fields = {"qid": response_count} | document.fields
            yield line_number, document._replace(fields=fields, solr_format=solr_format)


def _parse_json_values(text: IO[str]) -> Iterator[tuple[int, Any]]:
    """Return the elements of one JSON value, or else each line's value, with line numbers."""
    lines = list(iter_content_lines(text))
    try:
        root = json.loads("\n".join(line for _, line in lines))
    except ValueError as error:
        _, first_line = lines[0]
        is_json_lines = first_line not in ("{", "[") and any(
            isinstance(_parse_json_line(line), dict) for _, line in lines
        )
        if not is_json_lines:
            line_number, _ = lines[min(getattr(error, "lineno", 1), len(lines)) - 1]
            raise SufficeError(f"The JSON is not valid, on line {line_number:,}.") from None
        return ((line_number, _parse_json_line(line)) for line_number, line in lines)
    if isinstance(root, dict) and "responses" in root:  # of Elasticsearch's multi-search
        root = root["responses"]
    values = root if isinstance(root, list) else [root]
    return ((1, value) for value in values)


def _parse_json_line(line: str) -> Any:
    """Return the value of a line that may end in a comma, or the `ValueError` if it is invalid."""
    try:
        return json.loads(line.removesuffix(","))
    except ValueError as error:
        return error


def _flatten_object(content: dict[str, Any]) -> _Document:
    """Merge the fields of nested objects into one level, and separate the feature logs."""
    fields: dict[str, Any] = {}
    nested_fields: dict[str, Any] = {}
    logs: list[dict[str, Any]] = []
    has_solr_log = False
    for name, value in content.items():
        if name in engine_logs.SOLR_LOG_FIELDS and engine_logs.is_solr_log(value):
            logs.append(engine_logs.read_solr_log(value))
            has_solr_log = True
        elif name in engine_logs.VESPA_LOG_FIELDS and isinstance(value, dict):
            logs.append(engine_logs.read_vespa_log(value))
        elif name == engine_logs.ELASTICSEARCH_LOG_FIELD:
            logs.append(engine_logs.read_elasticsearch_log(value))
        elif isinstance(value, dict):
            nested = _flatten_object(value)
            has_solr_log |= nested.has_solr_log
            if name in engine_logs.SOLR_LOG_FIELDS:  # an object of features
                logs.append(nested.fields | (nested.log or {}))
                continue
            # A conflict becomes text, which is rejected only if the model needs it as a number.
            for key, cell in nested.fields.items():
                previous = nested_fields.get(key, cell)
                nested_fields[key] = cell if previous == cell else f"{previous} or {cell}"
            if nested.log is not None:
                logs.append(nested.log)
        else:
            fields[name] = value[0] if isinstance(value, list) and len(value) == 1 else value
    if "relevance" in fields and "fields" in content and "id" in nested_fields:
        fields.pop("id", None)  # Vespa's id of the hit, which would hide that of the document
    log = dict(ChainMap(*logs)) if logs else None
    return _Document(nested_fields | fields, log, has_solr_log)
