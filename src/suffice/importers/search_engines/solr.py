"""Solr's additive trees, linear models and neural networks, alone or in a model store's listing."""

from dataclasses import replace
from typing import Any

import numpy as np

from suffice.exceptions import ModelReadError, UnsupportedModelError, format_values
from suffice.importers.formats.java_numbers import parse_float32
from suffice.importers.options import ImportOptions
from suffice.importers.search_engines.rankers import (
    NormalizerSettings,
    RankerFeatures,
    build_linear_ranker,
    build_tree_ranker,
    finish_ranker_network,
    resolve_unlearned_rule,
    start_ranker_network,
)
from suffice.importers.tree_building import NestedSplit, flatten_trees
from suffice.models.base import InputEncoding, Model
from suffice.models.float32 import find_last_rounding_at_most
from suffice.models.network import Network
from suffice.models.trees import TreeEnsemble
from suffice.space.space import FeatureName
from suffice.tabular.conventions import validate_unique_labels

_MODEL_PACKAGE = "org.apache.solr.ltr.model."
_NORMALIZER_PACKAGE = "org.apache.solr.ltr.norm."
_THRESHOLD_SLACK = np.float32(1e-6)  # Solr adds this to every threshold
_NEGATIVE_SLOPES = {"identity": 1.0, "relu": 0.0, "leakyrelu": float(np.float32(0.01))}


def import_json(document: Any, options: ImportOptions) -> Model:
    """Import a Solr model.

    Parameters
    ----------
    document
        The decoded file: a model, or a list or a model store's response with exactly one.
    options
        Its `missing` overrides Solr's own rule for missing values.

    Returns
    -------
    Model
        A `TreeEnsemble` or a `Network`.

    Raises
    ------
    ModelReadError
        If the file does not hold exactly one model, or Solr would reject the model.
    UnsupportedModelError
        If the model class, a normalizer or an activation is not supported.
    """
    definition = _extract_single_model(document)
    class_name = definition["class"].removeprefix(_MODEL_PACKAGE)
    if class_name == "DefaultWrapperModel":
        raise ModelReadError(
            "The file is Solr's DefaultWrapperModel, which only refers to another model. Pass that "
            f"model's file: the resource {definition['params']['resource']!r} on the Solr server."
        )
    if class_name not in _IMPORTERS:
        raise UnsupportedModelError(f"The Solr model class {class_name}")
    entries = _get_required(definition, "features")
    names = tuple(entry["name"] for entry in entries)
    validate_unique_labels(names, "The Solr model")
    features = RankerFeatures.from_settings(names, _parse_normalizers(entries))
    return _IMPORTERS[class_name](_get_required(definition, "params"), features, options)


def _build_invalid_model_error(reason: str) -> ModelReadError:
    """Return the error for a model that Solr itself rejects."""
    return ModelReadError(f"Solr would reject this model: {reason}. Correct the file.")


def _get_required(parent: dict[str, Any], key: str, subject: str = "it") -> Any:
    """Return `parent[key]`, which must not be absent or empty. `subject` describes `parent`."""
    if parent.get(key) in (None, []):
        raise _build_invalid_model_error(f'{subject} has no "{key}"')
    return parent[key]


def _extract_single_model(document: Any) -> Any:
    """Return the definition of the only model in `document`."""
    models = document if isinstance(document, list) else [document]
    models = models[0].get("models", models[0].get("managedList", models))
    if any(".ltr.feature." in model["class"] for model in models):
        raise ModelReadError(
            "The file has Solr's feature definitions, and no model. Pass the model's JSON, as "
            "`/schema/model-store` returns it."
        )
    if len(models) != 1:
        names = format_values(model["name"] for model in models)
        raise ModelReadError(
            f"The file has {len(models)} models: {names}. Save one of them in a separate file."
        )
    return models[0]


def _parse_normalizers(feature_entries: list[Any]) -> NormalizerSettings:
    """Return the settings of the features whose normalizer is not the identity."""
    settings = {}
    for entry in feature_entries:
        normalizer = entry.get("norm") or {"class": "IdentityNormalizer"}
        class_name = normalizer["class"].removeprefix(_NORMALIZER_PACKAGE)
        parameters = normalizer.get("params") or {}
        if class_name == "StandardNormalizer":
            settings[entry["name"]] = "standard", parameters.get("avg", 0), parameters.get("std", 1)
        elif class_name == "MinMaxNormalizer":
            bounds = parameters.get("min", "-Infinity"), parameters.get("max", "Infinity")
            settings[entry["name"]] = "min_max", *bounds
        elif class_name != "IdentityNormalizer":
            raise UnsupportedModelError(f"Solr's {class_name}")
    return settings


def _import_linear(
    parameters: dict[str, Any], features: RankerFeatures, options: ImportOptions
) -> Network:
    """Import the `params` of a LinearModel."""
    literals = _get_required(parameters, "weights")
    if unweighted := [name for name in features.names if name not in literals]:
        raise _build_invalid_model_error(f"it has no weight for {format_values(unweighted)}")
    weights = parse_float32([literals[name] for name in features.names])
    return build_linear_ranker(weights, features, options)


def _import_network(
    parameters: dict[str, Any], features: RankerFeatures, options: ImportOptions
) -> Network:
    """Import the `params` of a NeuralNetworkModel."""
    builder = start_ranker_network(features, options)
    layers = _get_required(parameters, "layers")
    for index, layer in enumerate(layers):
        subject = f"layer {index}"
        matrix, bias, activation = (
            _get_required(layer, key, subject) for key in ("matrix", "bias", "activation")
        )
        weights = np.array([parse_float32(row) for row in matrix])
        unit_count, input_count = weights.shape
        if len(bias) != unit_count:
            reason = f"{subject} has {len(bias)} biases for {unit_count} rows"
            raise _build_invalid_model_error(reason)
        if input_count != builder.width:
            reason = f"{subject} has {input_count} columns for {builder.width} inputs"
            raise _build_invalid_model_error(reason)
        is_last = index == len(layers) - 1
        if is_last and unit_count != 1:
            raise _build_invalid_model_error(f"its last layer has {unit_count} rows instead of 1")
        builder.add_dense(weights.T, parse_float32(bias))
        if activation in _NEGATIVE_SLOPES:
            builder.add_relu(_NEGATIVE_SLOPES[activation])
        elif activation == "sigmoid" and is_last:
            builder.add_output_activation("sigmoid")
        elif activation in ("sigmoid", "tanh"):
            raise UnsupportedModelError(
                f"The {activation} activation in {subject} of a NeuralNetworkModel"
            )
        else:
            raise _build_invalid_model_error(f"{subject} has the unknown activation {activation!r}")
    return finish_ranker_network(builder, features)


def _import_trees(
    parameters: dict[str, Any], features: RankerFeatures, options: ImportOptions
) -> TreeEnsemble:
    """Import the `params` of a MultipleAdditiveTreesModel."""
    trees = _get_required(parameters, "trees")
    weights = [_get_required(tree, "weight", "a tree") for tree in trees]
    roots = [(_get_required(tree, "root", "a tree"), frozenset[int]()) for tree in trees]
    reader = _NodeReader(features.names)
    flattened = flatten_trees(roots, reader.read_node)
    leaf_values = parse_float32(flattened.leaf_values) * flattened.get_leaf_weights(weights)
    thresholds = find_last_rounding_at_most(parse_float32(flattened.thresholds) + _THRESHOLD_SLACK)
    nodes = flattened.build_nodes(thresholds, leaf_values)
    if str(parameters.get("isNullSameAsZero", True)).lower() == "true":
        missing_rule = resolve_unlearned_rule(options, "Solr")
        return build_tree_ranker(nodes, flattened.tree_offsets, features, missing_rule)

    # An explicit `missing` replaces Solr's own rule, and applies to every split.
    is_overridden = options.missing is not None
    missing_rule = options.get_missing_rule() or "learned"
    model = build_tree_ranker(nodes, flattened.tree_offsets, features, missing_rule)
    inputs = tuple(
        InputEncoding(
            accepts_missing=is_overridden or feature not in reader.rejecting_nan,
            trained_with_missing=missing_rule == "learned" and feature in reader.with_missing_key,
        )
        for feature in range(len(features.names))
    )
    return replace(model, inputs=inputs, fingerprints_missing=is_overridden)


class _NodeReader:
    """Reads tree nodes, and records how each feature's splits treat NaN.

    Attributes
    ----------
    with_missing_key
        The features that have a split with a "missing" key.
    rejecting_nan
        The features whose NaN can reach a split without that key, where Solr throws.
    """

    def __init__(self, feature_names: tuple[FeatureName, ...]) -> None:
        self._indices = {name: index for index, name in enumerate(feature_names)}
        self.with_missing_key: set[int] = set()
        self.rejecting_nan: set[int] = set()

    def read_node(self, entry: tuple[dict[str, Any], frozenset[int]]) -> Any:
        """Read a node, given with the features whose NaN an ancestor sends to another subtree."""
        node, never_nan = entry
        if "feature" not in node:
            if "left" in node or "right" in node:
                raise _build_invalid_model_error('a node with children has no "feature"')
            return node.get("value", 0)
        threshold, left, right = (
            _get_required(node, key, "a split") for key in ("threshold", "left", "right")
        )
        feature = self._indices.get(node["feature"])
        if feature is None:
            return 0  # Solr's score for a split on a feature that the model does not list
        if "missing" in node:
            self.with_missing_key.add(feature)
        elif feature not in never_nan:
            self.rejecting_nan.add(feature)
        missing_left = node.get("missing") == "left"
        left_entry = left, never_nan if missing_left else never_nan | {feature}
        right_entry = right, never_nan | {feature} if missing_left else never_nan
        return NestedSplit(feature, threshold, left_entry, right_entry, missing_left)


_IMPORTERS = {
    "LinearModel": _import_linear,
    "MultipleAdditiveTreesModel": _import_trees,
    "NeuralNetworkModel": _import_network,
}
