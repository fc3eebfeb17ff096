"""Models of the learning-to-rank plugin of Elasticsearch and OpenSearch.

The plugin evaluates XGBoost trees itself, in float32 and without a base score. It takes them as a
*dump* (`dump_model`) or *raw* (`save_model`). A *stored model* wraps one of those, a RankLib model
or a linear one, together with its feature set and normalizers.
"""

import re
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from suffice.exceptions import ModelReadError, SufficeError, UnsupportedModelError, format_values
from suffice.importers.formats import lenient_json
from suffice.importers.formats.java_numbers import parse_float32
from suffice.importers.missing_values import find_missing_both_ways, set_trained_with_missing
from suffice.importers.options import ImportOptions, resolve_feature_names
from suffice.importers.search_engines import ranklib
from suffice.importers.search_engines.rankers import (
    NormalizerSettings,
    RankerFeatures,
    build_linear_ranker,
    build_tree_ranker,
)
from suffice.importers.tree_building import NestedSplit, flatten_trees
from suffice.models.base import Model
from suffice.models.float32 import find_last_rounding_below
from suffice.models.outputs import links
from suffice.models.trees import Tree, TreeEnsemble
from suffice.space.space import FeatureName

_SIGMOID = partial(links.round_to_float32, then=links.sigmoid)
_LINKS: dict[str, links.Link] = {
    **dict.fromkeys(["binary:logitraw", "reg:linear", "reg:squarederror"], links.identity),
    **dict.fromkeys(["rank:map", "rank:ndcg", "rank:pairwise"], links.identity),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], _SIGMOID),
}
_NORMALIZER_KEYS = {"standard": ("mean", "standard_deviation"), "min_max": ("minimum", "maximum")}


def import_json(document: Any, options: ImportOptions) -> Model:
    """Import a model of the plugin.

    Parameters
    ----------
    document
        The decoded file: an XGBoost dump, a raw XGBoost model, or a request or a response that
        contains one stored model.
    options
        The missing-value rule, and the names and order of the features.

    Returns
    -------
    Model
        A `TreeEnsemble` or a `Network`.

    Raises
    ------
    SufficeError
        If `options` contradicts the model's features or its missing-value rule.
    UnsupportedModelError
        If the model type, the objective or a split is not supported.
    """
    if isinstance(document, list) or "splits" in document:
        return _import_dump(document, options, {})
    if "learner" in document:
        return _import_raw(document, options, {})
    stored, names = _extract_stored_model(document)
    if names:
        names = resolve_feature_names(names, len(names), options.feature_names)
        options = options._replace(feature_names=names)
    normalizers = {
        name: (method, *(parameters[key] for key in _NORMALIZER_KEYS[method]))
        for name, normalizer in stored.get("feature_normalizers", {}).items()
        for method, parameters in normalizer.items()
    }
    match stored["type"]:
        case "model/ranklib":
            return _import_ranklib(stored["definition"], options, normalizers)
        case "model/xgboost+json":
            return _import_dump(_parse_embedded_json(stored["definition"]), options, normalizers)
        case "model/xgboost+json+raw":
            return _import_raw(_parse_embedded_json(stored["definition"]), options, normalizers)
        case "model/linear":
            literals = _parse_embedded_json(stored["definition"])
            features = _resolve_named_features(list(literals), options, normalizers)
            weights = parse_float32([literals.get(name, 0) for name in features.names])
            return build_linear_ranker(weights, features, options)
    raise UnsupportedModelError(f"A stored model of type {stored['type']!r}")


def _extract_stored_model(document: Any) -> tuple[Any, tuple[FeatureName, ...] | None]:
    """Return the object that has the "definition", and its feature set's names if present."""
    if "hits" in document:
        hits = document["hits"]["hits"]
        if len(hits) != 1:
            raise ModelReadError(f"The file has {len(hits)} models. Save one in a separate file.")
        document = hits[0]
    stored, names = document.get("_source", document), None
    while "definition" not in stored:
        if "feature_set" in stored:
            names = tuple(feature["name"] for feature in stored["feature_set"]["features"])
        stored = stored["model"]
    return stored, names


def _parse_embedded_json(value: Any) -> Any:
    """Decode `value` if it is JSON inside a string."""
    return lenient_json.loads(value) if isinstance(value, str) else value


def _import_ranklib(text: str, options: ImportOptions, normalizers: NormalizerSettings) -> Model:
    """Import a stored RankLib model."""
    if normalizers and not options.feature_names:
        raise SufficeError("The model's normalizers refer to named features. Pass `feature_names`.")
    model = ranklib.import_text(text, options, normalizers)
    if isinstance(model, TreeEnsemble) and model.head.link is not links.identity:
        # The plugin rounds a forest's float64 average to float32.
        return model.replace_head(link=partial(links.round_to_float32, then=model.head.link))
    return model


def _import_dump(
    definition: Any, options: ImportOptions, normalizers: NormalizerSettings
) -> TreeEnsemble:
    """Import a list of dumped trees, or an object that has them under "splits"."""
    definition = {"splits": definition} if isinstance(definition, list) else definition
    link = _get_link(definition.get("objective", "reg:linear"))
    split_names: dict[str, int] = {}
    roots = list(map(_parse_embedded_json, definition["splits"]))
    flattened = flatten_trees(roots, partial(_read_dump_node, split_names))
    thresholds = find_last_rounding_below(parse_float32(flattened.thresholds))
    nodes = flattened.build_nodes(thresholds, parse_float32(flattened.leaf_values))
    features, indices = _resolve_dump_features(list(split_names), options, normalizers)
    nodes = nodes._replace(feature=np.array([*indices, -1])[nodes.feature])
    model = _build_ensemble(nodes, flattened.tree_offsets, features, definition, options)
    return model.replace_head(link=link)


def _import_raw(
    definition: Any, options: ImportOptions, normalizers: NormalizerSettings
) -> TreeEnsemble:
    """Import XGBoost's own JSON as the plugin reads it, with `base_weights` as leaf values."""
    learner = definition["learner"]
    link = _get_link(learner["objective"]["name"])
    booster = learner["gradient_booster"]
    if booster.get("name", "gbtree") != "gbtree":
        raise UnsupportedModelError(f"`booster={booster['name']!r}`, which the plugin rejects,")
    if not learner.get("feature_names") or "c" in learner.get("feature_types", ()):
        raise ModelReadError(
            "The plugin accepts XGBoost's own JSON only if it has feature names and no "
            "categorical features. Train the model on a data frame of floats."
        )
    trees = booster["model"]["trees"]

    def concatenate_field(key: str) -> list[Any]:
        if any(len(tree[key]) != len(tree["left_children"]) for tree in trees):
            raise ValueError(f"a tree has too few or too many {key}")
        return [value for tree in trees for value in tree[key]]

    features = _resolve_named_features(learner["feature_names"], options, normalizers)
    indices = np.array([*map(features.names.index, learner["feature_names"]), -1])
    left = np.array(concatenate_field("left_children"), int)
    nodes = Tree(
        feature=indices[np.where(left < 0, -1, concatenate_field("split_indices"))],
        threshold=find_last_rounding_below(parse_float32(concatenate_field("split_conditions"))),
        left=left,
        right=np.array(concatenate_field("right_children"), int),
        missing_left=np.array(concatenate_field("default_left"), bool),
        value=parse_float32(concatenate_field("base_weights")).astype(float)[:, None],
    )
    tree_offsets = [0, *accumulate(len(tree["left_children"]) for tree in trees)]
    model = _build_ensemble(nodes, tree_offsets, features, definition, options)
    return model.replace_head(link=link)


def _get_link(objective: str) -> links.Link:
    """Return the link that the plugin applies for an XGBoost objective."""
    if objective not in _LINKS:
        raise UnsupportedModelError(f"`objective={objective!r}`")
    return _LINKS[objective]


def _build_ensemble(
    nodes: Tree,
    tree_offsets: list[int],
    features: RankerFeatures,
    definition: Any,
    options: ImportOptions,
) -> TreeEnsemble:
    """Build XGBoost trees under the missing-value rule of `definition` or `options`."""
    missing_rule = _resolve_missing_rule(definition, options)
    model = build_tree_ranker(nodes, tree_offsets, features, missing_rule)
    model = replace(model, fingerprints_missing=options.missing is not None)
    if missing_rule != "learned":
        return model
    return set_trained_with_missing(model, find_missing_both_ways(model))


def _resolve_missing_rule(definition: Any, options: ImportOptions) -> str | None:
    """Return the rule. Every version that knows `missing_as_zero` reads false as "learned"."""
    requested_rule = options.get_missing_rule()
    if "missing_as_zero" not in definition:
        return requested_rule
    flag = str(definition["missing_as_zero"]).lower()
    rule = "zero" if flag == "true" else "learned"
    if requested_rule not in (None, rule):
        raise SufficeError(
            f'`missing` is {requested_rule!r}, but the model has "missing_as_zero": {flag}, which '
            f"means {rule!r}. Omit `missing`."
        )
    return rule


def _read_dump_node(split_names: dict[str, int], node: dict[str, Any]) -> Any:
    """Read a dumped node. Features are numbered in `split_names` in order of appearance."""
    if isinstance(node.get("leaf"), list):
        raise UnsupportedModelError("A dump with several outputs in a leaf")
    if "leaf" in node:
        return node["leaf"]
    if not isinstance(node.get("split_condition"), str | int):
        raise UnsupportedModelError(f"The split on {node['split']!r}, which has no threshold,")
    left, right = node["children"]
    if left["nodeid"] != node["yes"]:
        left, right = right, left
    if (left["nodeid"], right["nodeid"]) != (node["yes"], node["no"]):
        raise ValueError("a split does not refer to its children")
    feature = split_names.setdefault(node["split"], len(split_names))
    missing_left = node.get("missing") == node["yes"]
    return NestedSplit(feature, node["split_condition"], left, right, missing_left)


def _resolve_dump_features(
    split_names: list[FeatureName], options: ImportOptions, normalizers: NormalizerSettings
) -> tuple[RankerFeatures, list[int]]:
    """Return the features, and the index of each of `split_names`, which may be `f0`, `f1`, ..."""
    table = options.table
    names = options.feature_names or (table and table.names) or ()
    is_numbered = all(re.fullmatch(r"f?\d{1,6}", str(name)) for name in split_names)
    if not is_numbered or set(split_names) <= set(names):
        features = _resolve_named_features(split_names, options, normalizers)
        return features, list(map(features.names.index, split_names))
    indices = [int(str(name).lstrip("f")) for name in split_names]
    names = names or tuple(range(table.column_count if table else max(indices) + 1))
    if max(indices) >= len(names):
        raise SufficeError(
            f"The model uses f{max(indices)}, but there are only {len(names)} features."
        )
    return RankerFeatures.from_settings(names, normalizers), indices


def _resolve_named_features(
    used_names: list[FeatureName], options: ImportOptions, normalizers: NormalizerSettings
) -> RankerFeatures:
    """Return the features from `options`, or else `used_names`, whose order is not significant."""
    table = options.table
    names = options.feature_names or (table and table.names)
    if not names:
        if table:
            raise SufficeError(
                f"The model names its features, {format_values(used_names)}, but `data` does not. "
                "Pass a data frame, or `feature_names` in the order of its columns."
            )
        names = tuple(sorted(used_names, key=str))
        return RankerFeatures.from_settings(names, normalizers, requires_names=True)
    if table and not table.names and table.column_count != len(names):
        raise SufficeError(
            f"`data` has {table.column_count} columns, but the features are "
            f"{format_values(names)}. If a feature map begins with a placeholder, read LETOR text "
            "with `zero_based=True`."
        )
    if unknown_names := [name for name in used_names if name not in names]:
        raise SufficeError(
            f"The model uses {format_values(unknown_names)}, but the features are "
            f"{format_values(names)}."
        )
    return RankerFeatures.from_settings(names, normalizers)
