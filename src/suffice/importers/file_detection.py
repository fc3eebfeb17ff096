"""Detection of a model file's format from its content."""

import json
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from suffice._utils.limits import MAX_MODEL_BYTES, read_limited_bytes
from suffice.exceptions import ModelReadError, SufficeError, describe_parse_error
from suffice.importers.formats import lenient_json
from suffice.importers.formats.unsupported import validate_file_format

# What parsers and importers raise on malformed content.
_PARSE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    ParseError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
    struct.error,
)
_KNOWN_FORMATS = (
    "LightGBM text or JSON, XGBoost JSON or UBJSON, CatBoost, ONNX, RankLib, Solr JSON, or an "
    "XGBoost dump or stored model of Elasticsearch or OpenSearch"
)
_ONNX_PREFIX = rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]"
_UBJSON_PREFIX = rb"\{[iUIlL]"
_RANKLIB_PREFIX = (
    rb"<ensemble|## *(LambdaMART|MART|Random Forests|Coordinate Ascent|Linear Regression"
    rb"|RankNet|LambdaRank|ListNet|RankBoost|AdaRank)"
)
# Invalid JSON is reported as a damaged model only if it contains one of these.
_JSON_MARKERS = rb'"(learner|features_info|tree_info|model_info|nodeid|definition)\\?"|solr\.ltr'


class DetectedFormat(NamedTuple):
    """The name of a file's importer, and the file's content in the form that it takes."""

    importer_name: str
    payload: Any


def detect_file_format(path: str | os.PathLike[str]) -> DetectedFormat:
    """Read a model file and detect its format.

    Parameters
    ----------
    path
        The file. Its extension is ignored.

    Returns
    -------
    DetectedFormat

    Raises
    ------
    ModelReadError
        If the file is unreadable, too large, damaged, or in an unknown or unsupported format.
    """
    name = str(path)
    if "\n" in name:
        raise ModelReadError("The model is text, not a path. Save it to a file, and pass the path.")
    try:
        content = read_limited_bytes(path, MAX_MODEL_BYTES, f"The model file {name!r}")
    except OSError as error:
        raise ModelReadError(f"Cannot read the model file {name!r}: {error.strerror}.") from error
    except SufficeError as error:
        raise ModelReadError(str(error)) from error
    with translate_parse_errors(path):
        detected = _detect_format(content, name)
    if detected is None:
        raise ModelReadError(
            f"{name!r} is not a known kind of model file: {_KNOWN_FORMATS}. Save it with the "
            "library's `save_model`, or load it and pass the object."
        )
    return detected


@contextmanager
def translate_parse_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report a parser's exception as a `ModelReadError` that says that `path` is damaged."""
    try:
        yield
    except _PARSE_ERRORS as error:
        raise ModelReadError(
            f"The model file {str(path)!r} is damaged ({describe_parse_error(error)}). "
            "Save the model again."
        ) from error


def _detect_format(content: bytes, name: str) -> DetectedFormat | None:
    """Return the format of the file `name`, or None if it is unknown."""
    text_prefix = content[:1000].removeprefix(b"\xef\xbb\xbf").lstrip()
    is_binary = b"\0" in content[:200]
    validate_file_format(content[:1000] if is_binary else text_prefix, name)
    if content.startswith(b"CBM1"):
        return DetectedFormat("catboost.trees.import_binary", content)
    if re.match(_ONNX_PREFIX, content):
        return DetectedFormat("onnx.graph.import_binary", (content, Path(name).parent))
    if re.match(_UBJSON_PREFIX, content):
        return DetectedFormat("xgboost.trees.import_binary", content)
    if b"max_feature_idx=" in text_prefix:
        return DetectedFormat("lightgbm.trees.import_text", content)
    if re.match(_RANKLIB_PREFIX, text_prefix, re.IGNORECASE):
        return DetectedFormat("search_engines.ranklib.import_text", content.decode("utf-8-sig"))
    if json.detect_encoding(content) != "utf-8" or text_prefix.startswith((b"{", b"[", b"/", b"#")):
        return _detect_json_format(content)
    return None


def _detect_json_format(content: bytes) -> DetectedFormat | None:
    """Return the format of a JSON file by its top-level keys, or None if it is unknown."""
    if b'"learner"' in content[:100] and b'"missing_as_zero"' not in content:
        return DetectedFormat("xgboost.trees.import_json", json.loads(content))
    try:
        document = lenient_json.loads(content)
    except ValueError:
        if re.search(_JSON_MARKERS, content):
            raise
        return None
    first = document[0] if document and isinstance(document, list) else document
    keys = set(first) if isinstance(first, dict) else set()
    if "learner" in keys and "missing_as_zero" not in keys:
        return DetectedFormat("xgboost.trees.import_json", json.loads(content))
    if "tree_info" in keys:
        return DetectedFormat("lightgbm.trees.import_dump", json.loads(content))
    if "features_info" in keys:
        return DetectedFormat("catboost.trees.import_json", document)
    is_solr_model = keys >= {"class", "name"} or keys >= {"class", "params"}
    if is_solr_model or "managedList" in keys or _is_solr_model_list(first):
        return DetectedFormat("search_engines.solr.import_json", document)
    is_quoted_dump = not isinstance(first, dict) and '"nodeid"' in str(first)
    if (
        is_quoted_dump
        or keys & {"nodeid", "splits", "learner"}
        or (keys & {"_source", "hits", "model"} and "definition" in str(document))
    ):
        return DetectedFormat("search_engines.elasticsearch.import_json", document)
    return None


def _is_solr_model_list(document: Any) -> bool:
    """Return whether `document` is a response of Solr's model store."""
    models = document.get("models") if isinstance(document, dict) else None
    return isinstance(models, list) and all(
        isinstance(model, dict) and "class" in model for model in models
    )
