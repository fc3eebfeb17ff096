"""Conversion of dataclasses to JSON values, and back by their type annotations.

| Python | JSON |
|---|---|
| A dataclass of this package | An object with a key for each recorded field |
| A tuple, a list or a frozenset | An array |
| A dict | An array of `[key, value]` pairs, since feature names need not be strings |
| A non-finite float, a date or a datetime | A tagged string, such as `{"float": "inf"}` |
"""

import dataclasses
import datetime
import math
from collections.abc import Hashable, Mapping
from functools import cache
from types import NoneType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from suffice._utils.hashing import Fingerprint
from suffice.exceptions import SufficeError
from suffice.results.base import Status
from suffice.results.explanations import Contrast, Explanation, ProbabilisticExplanation
from suffice.space.constraints.definitions import Implies, Linked, Ordered
from suffice.space.domains import Choices, Range
from suffice.space.universe import PAIR_ROW_LABELS, FeatureCopy

# Optional keys, which are written only if they have a value.
_OMITTED_IF_EMPTY = frozenset(
    {
        "allowed_rows",
        "best",
        "constraint_sources",
        "constraints",
        "decimals",
        "families",
        "float32_features",
        "forced",
        "is_float32",
        "max_error",
        "recourse",
        "scope",
        "score_mismatch",
        "unseen",
        "unused_constrained_features",
    }
)

# A record gives every kind of explanation all these keys, in this order. A key that is not a field
# of the subclass has the value below.
_EXPLANATION_TEMPLATE: dict[str, Any] = {
    "features": [],
    "undecided": [],
    "optimal": False,
    "tie": False,
    "effects": [],
    "error": None,
    "baseline": None,
    "steps": [],
    "max_error": None,
    "timed_out": False,
    "hindrance": "",
    "goal": "minimal",
    "cost": None,
    "lower_bound": None,
    "margin": None,
    "max_size": None,
    "within": None,
    "costs": [],
}

_TAG_PARSERS: dict[str, Any] = {
    "float": float,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
}


class _RecordField(NamedTuple):
    """A dataclass field that records contain."""

    name: str
    key: str
    annotation: Any


def encode_value(value: Any, excluded_fields: frozenset[str] = frozenset()) -> Any:
    """Convert a value to JSON's own types.

    Parameters
    ----------
    value
        The value.
    excluded_fields
        The names of the dataclass fields to omit, at any depth.

    Returns
    -------
    object
        Input for `json.dumps`, with no NaN or infinity.

    Raises
    ------
    SufficeError
        If the value contains an unsupported type.
    """
    value_type = type(value)
    if value_type is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if value_type is str or value_type is int or value_type is bool or value is None:
        return value
    if isinstance(value, tuple | list):
        return [encode_value(item, excluded_fields) for item in value]
    if isinstance(value, frozenset):
        return encode_value(sorted(value, key=str))
    if isinstance(value, dict):
        return encode_value(list(value.items()), excluded_fields)
    if isinstance(value, Fingerprint | Status):
        return str(value)
    if isinstance(value, np.number | np.bool | np.str_):
        return encode_value(value.item())
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if value_type.__module__.startswith("suffice.") and dataclasses.is_dataclass(value):
        return _encode_dataclass(value, excluded_fields)
    raise SufficeError(
        "A record can hold numbers, strings, Booleans and dates; got the "
        f"{value_type.__name__} {value!r}. Convert that column to strings."
    )


def decode_value(annotation: Any, content: Any, overrides: Mapping[str, Any]) -> Any:
    """Convert JSON content to a value of a given type.

    Parameters
    ----------
    annotation
        The type.
    content
        The output of `json.loads`.
    overrides
        By name, values for dataclass fields at any depth, which are then not read from `content`.
        A callable is called with the JSON object of the dataclass, and returns the value.

    Returns
    -------
    object

    Raises
    ------
    ValueError
        If `content` does not have that type. Other malformed content can raise a `LookupError` or a
        `TypeError`.
    """
    annotation = _resolve_alias(annotation)
    if annotation is Any or annotation is Hashable:
        return _decode_untyped(content, overrides)
    container, arguments = get_origin(annotation), get_args(annotation)
    if container is Union:
        for member in arguments:
            if _matches_type(member, content):
                return decode_value(member, content, overrides)
    if not _matches_type(annotation, content):
        raise ValueError(f"{repr(content)[:60]} has the wrong type")
    if container is dict:
        pair_type = tuple[arguments]  # type: ignore[valid-type]
        return dict(decode_value(pair_type, pair, overrides) for pair in content)
    if container is tuple and arguments[-1] is not ...:
        typed_items = zip(arguments, content, strict=True)
        return tuple(decode_value(item_type, item, overrides) for item_type, item in typed_items)
    if container:
        return container(decode_value(arguments[0], item, overrides) for item in content)
    if dataclasses.is_dataclass(annotation):
        return decode_dataclass(annotation, content, overrides)
    return _decode_untyped(content, overrides)


def decode_dataclass(cls: Any, content: Mapping[str, Any], overrides: Mapping[str, Any]) -> Any:
    """Build a dataclass from a JSON object. A field whose key is absent gets its default.

    Parameters
    ----------
    cls
        The dataclass.
    content, overrides
        As for `decode_value`.

    Returns
    -------
    object

    Raises
    ------
    ValueError
        If a value has the wrong type, or an explanation has a value of another kind of explanation.
    TypeError
        If a required key is absent.
    """
    if issubclass(cls, Explanation):
        _validate_unused_keys(cls, content)
    values = {}
    for field in _list_record_fields(cls):
        if field.name in overrides:
            override = overrides[field.name]
            values[field.name] = override(content) if callable(override) else override
        elif field.key in content:
            values[field.name] = decode_value(field.annotation, content[field.key], overrides)
    return cls(**values)


def _encode_dataclass(instance: Any, excluded_fields: frozenset[str]) -> dict[str, Any]:
    """Convert a dataclass to a JSON object."""
    content = dict(_EXPLANATION_TEMPLATE) if isinstance(instance, Explanation) else {}
    for field in _list_record_fields(instance.__class__):
        if field.name in excluded_fields:
            continue
        value = getattr(instance, field.name)
        if field.key not in _OMITTED_IF_EMPTY or not (value in (None, ()) or value is False):
            content[field.key] = encode_value(value, excluded_fields)
    if isinstance(instance, Contrast):
        content["verdict"] = encode_value(instance.verdict, excluded_fields)
    return content


def _validate_unused_keys(cls: Any, content: Mapping[str, Any]) -> None:
    """Raise `ValueError` if decoding an explanation as `cls` would drop one of its values."""
    used_keys = {field.key for field in _list_record_fields(cls)}
    for key, default in _EXPLANATION_TEMPLATE.items():
        if key not in used_keys and content.get(key, default) != default:
            raise ValueError(f"{key!r} does not apply to its kind of explanation")


@cache
def _list_record_fields(cls: Any) -> list[_RecordField]:
    """Return the recorded fields of a dataclass, in order."""
    annotations = get_type_hints(
        cls, localns={"ProbabilisticExplanation": ProbabilisticExplanation}
    )
    record_fields = []
    for field in dataclasses.fields(cls):
        key = field.metadata.get("record_key", field.name)
        if field.init and key is not None:
            record_fields.append(_RecordField(field.name, key, annotations[field.name]))
    return record_fields


def _resolve_alias(annotation: Any) -> Any:
    """Return the value of a `type` alias, or any other annotation unchanged."""
    return getattr(annotation, "__value__", annotation)


def _matches_type(annotation: Any, content: Any) -> bool:
    """Return whether the outermost JSON type of `content` can encode `annotation`."""
    annotation = _resolve_alias(annotation)
    container = get_origin(annotation)
    if container is Union:
        return any(_matches_type(member, content) for member in get_args(annotation))
    if container:
        return type(content) is list
    is_object = type(content) is dict
    if annotation is float:
        return type(content) in (int, float) or (is_object and list(content) == ["float"])
    if annotation is Range:
        return is_object and "low" in content
    if annotation is Choices:
        return is_object and "low" not in content
    if annotation in (Linked, Ordered, Implies):
        return is_object and set(content) == {item.key for item in _list_record_fields(annotation)}
    if dataclasses.is_dataclass(annotation):
        return is_object
    return type(content) is (annotation or NoneType)


def _decode_untyped(content: Any, overrides: Mapping[str, Any]) -> Any:
    """Decode a feature name or a feature value, whose type only its content shows."""
    if type(content) is dict:
        ((tag, text),) = content.items()
        return _TAG_PARSERS[tag](text)
    if type(content) is list:
        items = tuple(_decode_untyped(item, overrides) for item in content)
        has_row_copies = "claim" in overrides and overrides["claim"].has_row_copies
        return FeatureCopy(*items) if has_row_copies and items[0] in PAIR_ROW_LABELS else items
    return content
