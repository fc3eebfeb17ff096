"""Parsers for LightGBM's text model format, and for the JSON of `dump_model`."""

import json
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import ModelReadError, UnsupportedModelError
from suffice.models.trees import decode_bitset

# A split's missing type. MISSING_NONE reads NaN as 0. MISSING_ZERO sends both NaN and 0 in the
# default direction, and MISSING_NAN only NaN.
MISSING_NONE, MISSING_ZERO, MISSING_NAN = range(3)
_MISSING_TYPES = {"None": MISSING_NONE, "Zero": MISSING_ZERO, "NaN": MISSING_NAN}
_DUMPED_INFINITY = 1e300  # a dump's substitute for an infinite threshold


class TreeArrays(NamedTuple):
    """One tree, as arrays indexed by split. A negative child `c` refers to `leaf_values[~c]`.

    `left_codes` holds the category codes that go left at each categorical split.
    """

    features: NDArray[Any]
    thresholds: NDArray[Any]
    default_left: NDArray[Any]
    missing_types: NDArray[Any]
    left_children: NDArray[Any]
    right_children: NDArray[Any]
    leaf_values: NDArray[Any]
    left_codes: dict[int, list[int]]


class ParsedModel(NamedTuple):
    """The contents of a LightGBM model.

    Attributes
    ----------
    version
        The version of the file format.
    objective
        The objective's name, followed by its options.
    output_count
        The number of trees in each round.
    is_averaged
        Whether the model is a random forest.
    feature_names
        The name of each feature.
    trees
        The trees, round by round.
    category_codes
        The known codes of each categorical feature, by feature index.
    integer_maxima
        The maximum of each other feature whose values could be category codes, by feature index.
    category_lists
        The categories of each categorical pandas column. The model does not say which features
        those columns are.
    declared_categorical
        The indices of the features that training treated as categorical.
    """

    version: int
    objective: str
    output_count: int
    is_averaged: bool
    feature_names: list[str]
    trees: list[TreeArrays]
    category_codes: dict[int, list[int]]
    integer_maxima: dict[int, int]
    category_lists: list[list[Any]]
    declared_categorical: list[int]


def parse_text(text: str) -> ParsedModel:
    """Parse the text that `Booster.save_model` writes.

    Parameters
    ----------
    text
        The model, with Unix line endings.

    Returns
    -------
    ParsedModel

    Raises
    ------
    ModelReadError
        If the format is too old or too new.
    UnsupportedModelError
        If the model has linear trees.
    """
    body, *tail = re.split(r"\n(?:end of trees|feature[ _]importances:)", text, maxsplit=1)
    footer = "".join(tail)
    pandas_line = re.search(r"^pandas_categorical:(.*)$", footer, re.MULTILINE)
    if "\nparameters:" in footer:
        is_complete = "end of parameters" in footer
    else:
        is_complete = bool(pandas_line) or footer.endswith("\n")
    if not is_complete:
        raise ValueError("it ends too soon")
    header, *sections = map(_parse_fields, body.split("\nTree="))
    if "num_tree_per_iteration" not in header and "version" not in header:
        raise _build_early_format_error()

    # Each entry is "[minimum:maximum]", codes joined by colons, or "none" for an unused feature.
    feature_infos = header["feature_infos"].split()
    feature_names = header["feature_names"].split(" ")
    if len(feature_names) != len(feature_infos):
        raise ValueError("it lacks a name for each feature")
    category_codes, integer_maxima = {}, {}
    for feature, info in enumerate(feature_infos):
        if match := re.fullmatch(r"\[\d+:(\d+)\]|none", info):
            integer_maxima[feature] = int(match[1] or 0)
        elif not info.startswith("["):
            category_codes[feature] = list(map(int, info.split(":")))
    declaration = re.search(r"^\[categorical_feature: ([\d,]+)\]", footer, re.MULTILINE)
    declared = map(int, declaration[1].split(",")) if declaration else category_codes
    return ParsedModel(
        version=_parse_version(header),
        objective=header.get("objective", "custom"),
        output_count=int(header["num_tree_per_iteration"]),
        is_averaged="average_output" in header,
        feature_names=feature_names,
        trees=list(map(_parse_tree, sections)),
        category_codes=category_codes,
        integer_maxima=integer_maxima,
        category_lists=(pandas_line and json.loads(pandas_line[1])) or [],
        declared_categorical=sorted(declared),
    )


def parse_dump(document: dict[str, Any]) -> ParsedModel:
    """Parse the `document` that `Booster.dump_model` returns. See `parse_text`."""
    if "average_output" not in document:
        raise ModelReadError(
            "This JSON dump is from LightGBM 2.2.2 or earlier, and does not record the objective. "
            "Pass the text file that `Booster.save_model` writes."
        )
    feature_names = document["feature_names"]
    trees = [_convert_dumped_tree(tree["tree_structure"]) for tree in document["tree_info"]]
    category_codes: dict[int, list[int]] = {}
    integer_maxima = {}
    if "feature_infos" in document:
        for feature, name in enumerate(feature_names):
            info = document["feature_infos"].get(name, {"min_value": 0, "max_value": 0})
            if info.get("values"):
                category_codes[feature] = info["values"]
            elif info["min_value"] >= 0 and info["min_value"] % 1 == info["max_value"] % 1 == 0:
                integer_maxima[feature] = int(info["max_value"])
    else:  # before LightGBM 3; one extra code represents the categories that no split lists
        for tree in trees:
            for split, codes in tree.left_codes.items():
                feature = int(tree.features[split])
                known_codes = category_codes.get(feature, [])
                category_codes[feature] = list({*known_codes, *codes, max(codes) + 1})
        integer_maxima = dict.fromkeys(range(len(feature_names)) - category_codes.keys(), 0)
    return ParsedModel(
        version=_parse_version(document),
        objective=document.get("objective", "custom"),
        output_count=document["num_tree_per_iteration"],
        is_averaged=document["average_output"],
        feature_names=feature_names,
        trees=trees,
        category_codes=category_codes,
        integer_maxima=integer_maxima,
        category_lists=document.get("pandas_categorical") or [],
        declared_categorical=sorted(category_codes),
    )


def _parse_version(header: dict[str, Any]) -> int:
    """Return the version of the file format."""
    version = header.get("version", "v1")
    if version not in ("v1", "v2", "v3", "v4"):
        raise ModelReadError(
            f"This LightGBM file's format is not v4 or earlier, but {version!r}. Upgrade suffice."
        )
    return int(version[1:])


def _build_early_format_error() -> ModelReadError:
    """Return the error for a file whose splits cannot be interpreted reliably."""
    return ModelReadError(
        "This file is from an early release of LightGBM (2.0 or before), whose splits later "
        "releases interpret differently. Train the model again with LightGBM 2.1 or later."
    )


def _parse_fields(section: str) -> dict[str, str]:
    """Parse lines of the form `key=value`."""
    return dict(line.partition("=")[::2] for line in section.split("\n"))


def _parse_tree(fields: dict[str, str]) -> TreeArrays:
    """Parse one `Tree=` section of the text format."""

    def parse_array(key: str, dtype: type = np.int64) -> Any:
        return np.array(fields[key].split(), dtype)

    if fields.get("is_linear", "0") != "0":
        raise UnsupportedModelError("`linear_tree`")
    # Bit 0 marks a categorical split, bit 1 is `default_left`, and bits 2-3 are the missing type.
    decision_types = parse_array("decision_type")
    thresholds = parse_array("threshold", np.float64)
    categorical_splits = np.flatnonzero(decision_types & 1).tolist()
    # Early releases replace 0 by a split's default value, and test for one category by equality.
    replaces_zero = "default_value" in fields and parse_array("default_value", np.float64).any()
    if replaces_zero or (categorical_splits and "cat_boundaries" not in fields):
        raise _build_early_format_error()
    left_codes = {}
    if categorical_splits:
        offsets, bitsets = parse_array("cat_boundaries"), parse_array("cat_threshold").astype("<u4")
        for split in categorical_splits:
            ordinal = int(thresholds[split])
            start, stop = offsets[ordinal : ordinal + 2]
            left_codes[split] = decode_bitset(bitsets[start:stop])
    return TreeArrays(
        features=parse_array("split_feature"),
        thresholds=thresholds,
        default_left=(decision_types & 2) > 0,
        missing_types=(decision_types >> 2) & 3,
        left_children=parse_array("left_child"),
        right_children=parse_array("right_child"),
        leaf_values=parse_array("leaf_value", np.float64),
        left_codes=left_codes,
    )


def _convert_dumped_tree(root: dict[str, Any]) -> TreeArrays:
    """Number the nodes as the text format does, so that both have the same fingerprint."""
    splits_by_index, leaves, queue = {}, {}, [root]
    for node in queue:
        if "leaf_const" in node:
            raise UnsupportedModelError("`linear_tree`")
        if "split_index" in node:
            splits_by_index[node["split_index"]] = node
            queue += node["left_child"], node["right_child"]
        else:
            leaves[node.get("leaf_index", 0)] = node["leaf_value"]
    splits = [splits_by_index[index] for index in range(len(splits_by_index))]
    left_codes = {
        index: list(map(int, str(split["threshold"]).split("||")))
        for index, split in enumerate(splits)
        if split["decision_type"] == "=="
    }
    # The text format stores a categorical split's ordinal as its threshold.
    ordinals = {index: ordinal for ordinal, index in enumerate(left_codes)}
    thresholds = np.array(
        [ordinals.get(index, split["threshold"]) for index, split in enumerate(splits)], float
    )

    def get_children(key: str) -> NDArray[Any]:
        children = [split[key] for split in splits]
        indices = [child.get("split_index", ~child.get("leaf_index", 0)) for child in children]
        return np.array(indices, int)

    return TreeArrays(
        features=np.array([split["split_feature"] for split in splits], int),
        thresholds=np.where(thresholds >= _DUMPED_INFINITY, np.inf, thresholds),
        default_left=np.array([split["default_left"] for split in splits], bool),
        missing_types=np.array([_MISSING_TYPES[split["missing_type"]] for split in splits], int),
        left_children=get_children("left_child"),
        right_children=get_children("right_child"),
        leaf_values=np.array([leaves[index] for index in range(len(queue) - len(splits))], float),
        left_codes=left_codes,
    )
