"""Converting options from the text that a user types to the values that the library takes."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from suffice.exceptions import SufficeError, format_values
from suffice.readers.names import NameIndex
from suffice.readers.options import split_names
from suffice.space.domains import FeatureValue, Range, is_number
from suffice.space.space import FeatureName
from suffice.space.universe import FeatureCopy

_BOUND_ALIASES = {"min": "low", "max": "high"}
_JSON_PADDING = "\ufeff \t\r\n"


def parse_features(
    entries: Iterable[str] | None, names: Sequence[FeatureName]
) -> list[FeatureName]:
    """Match typed names to features.

    Parameters
    ----------
    entries
        Each has one or more names, separated by commas. A row's copy of a feature is `A:name`.
    names
        The features to choose from.

    Returns
    -------
    list of FeatureName

    Raises
    ------
    SufficeError
        If a name matches no feature, or several.
    """
    index = _build_name_index(names)
    texts = split_names(entries, set(index.names))
    return [names[index.get_index(text, "feature")] for text in texts]


def parse_feature_names(text: str | None) -> list[str] | str | None:
    """Return the comma-separated names in `text`, or else `text` as the path of a feature map."""
    if text is not None and "," in text and not Path(text).is_file():
        return split_names([text])
    return text


def parse_missing(text: str | None) -> str | float | None:
    """Return the number in `text`, or else `text` itself, for the library to validate."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def parse_threshold(
    text: str, classes: Sequence[FeatureValue] | None, parameter: str = "threshold"
) -> FeatureValue:
    """Return `text` as one of the ordinal `classes` or, if there are none, as a number."""
    if classes:
        return parse_class(text, classes)
    try:
        return float(text)
    except ValueError:
        raise SufficeError(f"`{parameter}` must be a number, such as 0.5; got {text!r}.") from None


def parse_class(text: str, classes: Sequence[FeatureValue] | None) -> FeatureValue:
    """Return the one of `classes` that `text` spells, or raise `SufficeError`."""
    if not classes:
        raise SufficeError(f"The model returns a single score, and has no class {text!r}.")
    for label in classes:
        if is_number(label) and text.strip() in (f"{label:g}", f"{label:.1f}"):
            return label
    return classes[NameIndex(classes).get_index(text, "class")]


def parse_feature_mapping(
    text: str | None, parameter: str, names: Sequence[FeatureName]
) -> dict[FeatureName, Any]:
    """Parse a JSON object whose keys are features.

    Parameters
    ----------
    text
        The JSON, the path of a file that holds it, or None for an empty object.
    parameter
        The name of the option, for error messages.
    names
        The features that the keys are matched to.

    Returns
    -------
    dict

    Raises
    ------
    SufficeError
        If the file is unreadable, the JSON is not an object, or a key is not a feature.
    """
    return match_keys(load_json_object(text, parameter), names)


def match_names[Name](
    texts: Iterable[Any], names: Sequence[Name], noun: str = "feature"
) -> list[Name]:
    """Return the one of `names` that each of `texts` spells, or raise `SufficeError`."""
    index = _build_name_index(names)
    return [names[index.get_index(text, noun)] for text in texts]


def match_keys[Name](
    content: dict[str, Any], names: Sequence[Name], noun: str = "feature"
) -> dict[Name, Any]:
    """Replace each key with the one of `names` that it spells, which must be distinct."""
    keys = match_names(content, names, noun)
    for key, count in Counter(keys).items():
        if count > 1:
            raise SufficeError(f"The {noun} {key!r} is listed {count} times.")
    return dict(zip(keys, content.values(), strict=True))


def parse_arguments(content: Any, parameters: Sequence[str]) -> dict[str, Any]:
    """Return a JSON object with its keys matched to `parameters`, or raise `SufficeError`."""
    if not isinstance(content, dict):
        raise SufficeError(
            f"It must be an object, with keys among {format_values(parameters)}; got {content!r}."
        )
    return match_keys(content, parameters, "key")


@contextmanager
def locate_errors(text: str, parameter: str, entry: Any = None) -> Iterator[None]:
    """Prefix the block's `SufficeError` with the file or the option, and with any `entry`."""
    try:
        yield
    except SufficeError as error:
        source = f"`{parameter}`" if _is_literal(text) else repr(text)
        location = source if entry is None else f"{source}, entry {entry!r}"
        raise SufficeError(f"In {location}: {error}") from error


def parse_groups(
    text: str | None, columns: Sequence[FeatureName]
) -> dict[FeatureName, list[FeatureName]]:
    """Parse the JSON of `groups`, and match each group's members to `columns`."""
    index = NameIndex(columns)
    groups: dict[FeatureName, list[FeatureName]] = {}
    for name, members in load_json_object(text, "groups").items():
        if not isinstance(members, list):
            raise SufficeError(
                f"`groups` must map each new name to a list of columns; got {members!r} for "
                f"{name!r}."
            )
        groups[name] = [columns[index.get_index(member, "feature")] for member in members]
    return groups


def parse_domains(text: str | None, names: Sequence[FeatureName]) -> dict[FeatureName, Any]:
    """Parse the JSON of `domains` into a list of values or a `Range` for some of `names`."""
    specifications = parse_feature_mapping(text, "domains", names)
    return {
        name: parse_domain(f"The domain of {name!r}", value)
        for name, value in specifications.items()
    }


def parse_domain(subject: str, specification: Any, *, allow_unbounded: bool = False) -> Any:
    """Return a JSON list as it is, and a JSON object as a `Range`. Errors begin with `subject`."""
    if isinstance(specification, list):
        return specification
    if isinstance(specification, dict):
        arguments = {str(_BOUND_ALIASES.get(key, key)): specification[key] for key in specification}
        if allow_unbounded and arguments:
            arguments = {"low": -math.inf, "high": math.inf} | arguments
        has_bounds = is_number(arguments.get("low")) and is_number(arguments.get("high"))
        if has_bounds and arguments.keys() <= {"low", "high", "integer", "missing"}:
            return Range(**arguments)
    raise SufficeError(
        f'{subject} must be a list of values, or an object with numbers "low" and "high", and '
        f'optionally "integer" and "missing"; got {specification!r}.'
    )


def load_json(text: str, parameter: str) -> Any:
    """Parse the JSON of an option.

    Parameters
    ----------
    text
        The JSON, or the path of a file that holds it in UTF-8 or UTF-16.
    parameter
        The name of the option, for error messages.

    Returns
    -------
    object

    Raises
    ------
    SufficeError
        If the file is unreadable, or the JSON is invalid or repeats a key.
    """
    is_literal = _is_literal(text)
    try:
        source = text.lstrip(_JSON_PADDING) if is_literal else Path(text).read_bytes()
        return json.loads(source, object_pairs_hook=_build_json_object)
    except OSError as error:
        raise SufficeError(f"Cannot read {text!r}, for `{parameter}`: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        file_suffix = "" if is_literal else f", in {text!r}"
        raise SufficeError(f"`{parameter}` is not valid JSON: {error}{file_suffix}.") from error


def load_json_object(text: str | None, parameter: str) -> dict[str, Any]:
    """Return the object that `load_json` parses, or an empty one for None. Reject other types."""
    content = {} if text is None else load_json(text, parameter)
    if not isinstance(content, dict):
        raise SufficeError(
            f"`{parameter}` must be a JSON object, with names as its keys; "
            f"got {type(content).__name__}."
        )
    return content


def _is_literal(text: str) -> bool:
    """Return whether an option's `text` is JSON, and not the path of a file."""
    return text.lstrip(_JSON_PADDING).startswith(("{", "[")) and not Path(text).is_file()


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict. A repeated key raises `ValueError`, since it would drop a value."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} occurs {count} times")
    return dict(pairs)


def _build_name_index(names: Sequence[Any]) -> NameIndex:
    """Index `names`, which must be distinct, by the way that a user types them."""
    return NameIndex(
        f"{name.row}:{name.feature}" if isinstance(name, FeatureCopy) else str(name)
        for name in names
    )
