"""RankLib's LambdaMART, MART, Random Forests, Coordinate Ascent and Linear Regression models."""

import re
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np

from suffice._utils.limits import MAX_FEATURE_COUNT
from suffice.exceptions import ModelReadError, SufficeError
from suffice.importers.formats.java_numbers import parse_float32, parse_float64
from suffice.importers.options import ImportOptions
from suffice.importers.search_engines.rankers import (
    NormalizerSettings,
    RankerFeatures,
    build_linear_ranker,
    build_tree_ranker,
    resolve_unlearned_rule,
)
from suffice.importers.tree_building import NestedSplit, flatten_trees
from suffice.models.base import Model
from suffice.models.float32 import find_last_rounding_at_most
from suffice.models.network import Network
from suffice.models.outputs import links
from suffice.models.trees import TreeEnsemble


def import_text(
    text: str, options: ImportOptions, normalizers: NormalizerSettings | None = None
) -> Model:
    """Import a RankLib model.

    Parameters
    ----------
    text
        The file's text. Without a header that names the ranker, it is read as LambdaMART.
    options
        The missing-value rule, and names for the features, which the file only numbers.
    normalizers
        The normalizers of an Elasticsearch or OpenSearch stored model that embeds `text`.

    Returns
    -------
    Model
        A `TreeEnsemble` or a `Network`.

    Raises
    ------
    ModelReadError
        If the type of ranker is not supported.
    SufficeError
        If `options` has too few features, or a missing-value rule that does not apply.
    """
    normalizers = normalizers or {}
    header = re.match(r"\s*## *([A-Za-z ]*)", text)
    ranker_name = header[1].strip() if header else "LambdaMART"
    match ranker_name.lower():
        case "coordinate ascent":
            return _import_linear(text, options, normalizers, has_bias=False)
        case "linear regression":
            return _import_linear(text, options, normalizers, has_bias=True)
        case "random forests":
            bags = _parse_ensembles(text)
            return _average_bags(_import_trees(bags, options, normalizers), list(map(len, bags)))
        case "lambdamart" | "mart":
            ensembles = _parse_ensembles(text)
            if len(ensembles) > 1:
                raise ValueError(f"it has {len(ensembles)} ensembles")
            return _import_trees(ensembles, options, normalizers)
    raise ModelReadError(
        f"RankLib's {ranker_name} is not supported. Train with `-ranker` 0 (MART), 4 (Coordinate "
        "Ascent), 6 (LambdaMART), 8 (Random Forests) or 9 (Linear Regression)."
    )


def _import_linear(
    text: str, options: ImportOptions, normalizers: NormalizerSettings, *, has_bias: bool
) -> Network:
    """Import the `feature:weight` pairs on the first line of content. Feature 0 is the bias."""
    lines = (line.partition("#")[0].split() for line in text.splitlines())
    numbers, literals = [], []
    for pair in next(filter(None, lines), []):
        key, _, literal = pair.partition(":")
        numbers.append(0 if has_bias and key == "0" else _parse_feature_number(key))
        literals.append(literal)
    if not any(numbers) or numbers.count(0) != has_bias:
        raise ValueError("it has no weights, or not exactly one bias")
    features = _resolve_features(max(numbers), options, normalizers)
    # The weights of a repeated feature add up.
    weights = np.bincount(numbers, parse_float64(literals), len(features.names) + 1)
    return build_linear_ranker(weights[1:], features, options, bias=weights[0])


def _parse_ensembles(text: str) -> list[ElementTree.Element]:
    """Return the `<ensemble>` elements that follow the header."""
    _, opening_tag, remainder = text.partition("<ensemble")
    ensembles = list(ElementTree.fromstring(f"<model>{opening_tag}{remainder}</model>"))
    if not ensembles or not all(map(len, ensembles)):
        raise ValueError("it has no ensemble, or one with no trees")
    return ensembles


def _import_trees(
    ensembles: list[ElementTree.Element], options: ImportOptions, normalizers: NormalizerSettings
) -> TreeEnsemble:
    """Import the weighted sum of the trees of all `ensembles`."""
    missing_rule = resolve_unlearned_rule(options, "RankLib")
    trees = [tree for ensemble in ensembles for tree in ensemble]
    flattened = flatten_trees([tree[0] for tree in trees], _read_xml_node)
    # Leaves and weights are float32, their product is float64, and the sum is float32.
    weights = flattened.get_leaf_weights([tree.attrib["weight"] for tree in trees])
    leaf_values = parse_float32(flattened.leaf_values).astype(float) * weights
    thresholds = find_last_rounding_at_most(parse_float32(flattened.thresholds))
    nodes = flattened.build_nodes(thresholds, leaf_values)
    features = _resolve_features(int(nodes.feature.max()) + 1, options, normalizers)
    return build_tree_ranker(nodes, flattened.tree_offsets, features, missing_rule)


def _average_bags(model: TreeEnsemble, tree_counts: list[int]) -> TreeEnsemble:
    """Return a forest that sums each bag's trees in float32, and averages the bags in float64."""
    bag_count = len(tree_counts)
    model = model.replace_head(link=partial(links.divide_by_count, count=bag_count))
    if max(tree_counts) == 1:  # RankLib's default, for which one float64 output suffices
        trees = tuple(
            tree._replace(value=tree.value.astype(np.float32).astype(float)) for tree in model.trees
        )
        return replace(model, trees=trees, is_float32=False)
    bags = np.arange(bag_count).repeat(tree_counts).tolist()
    trees = tuple(
        tree._replace(first_output=bag) for tree, bag in zip(model.trees, bags, strict=True)
    )
    return replace(model, trees=trees, base_scores=(0.0,) * bag_count, sums_outputs=True)


def _read_xml_node(element: Any) -> Any:
    """Read a `<split>` element, which is a leaf if it holds an `<output>`."""
    if element[0].tag == "output":
        return element[0].text
    feature, threshold, left, right = element
    return NestedSplit(_parse_feature_number(feature.text) - 1, threshold.text, left, right)


def _parse_feature_number(text: str) -> int:
    """Parse a one-based feature number."""
    if not 0 < int(text) <= MAX_FEATURE_COUNT:
        raise ValueError(f"it has the invalid feature number {text.strip()}")
    return int(text)


def _resolve_features(
    max_number: int, options: ImportOptions, normalizers: NormalizerSettings
) -> RankerFeatures:
    """Return the features from `options`, or else those numbered 1 to `max_number`."""
    table, names = options.table, options.feature_names
    if names is None and table and table.names:
        # Columns named "1" to "n" are matched by number, and others by position.
        names_by_text = {str(name): name for name in table.names}
        numbers = [str(number) for number in range(1, table.column_count + 1)]
        is_numbered = set(numbers) == set(names_by_text)
        names = tuple(names_by_text[number] for number in numbers) if is_numbered else table.names
    if not names:
        feature_count = table.column_count if table else max(max_number, 1)
        names = tuple(range(1, feature_count + 1))
    if len(names) < max_number:
        parameter = "`feature_names`" if options.feature_names else "`data`"
        raise SufficeError(
            f"The model uses feature {max_number}, counting from 1, but there are only "
            f"{len(names)} in {parameter}."
        )
    return RankerFeatures.from_settings(names, normalizers, is_one_based=True)
