"""Conversion of XGBoost estimators, boosters and model files (JSON and UBJSON) to ensembles.

A *wrapper* is one of XGBoost's scikit-learn estimators. Unlike a `Booster`, it stops at
`best_iteration` and has a `missing` parameter: the *marker*, a number that it reads as missing.
"""

import json
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice._utils.limits import MAX_CLASS_COUNT, validate_size
from suffice.exceptions import ModelReadError, UnsupportedModelError, format_values
from suffice.importers.formats import ubjson
from suffice.importers.missing_values import (
    FeatureMask,
    find_missing_left,
    set_trained_with_missing,
)
from suffice.importers.options import ImportOptions
from suffice.importers.xgboost.inputs import build_inputs, get_tree_model
from suffice.importers.xgboost.links import (
    OBJECTIVE_LINKS,
    OBJECTIVE_SOFTMAXES,
    apply_scipy_sigmoid,
    apply_sigmoid,
)
from suffice.models.float32 import FLOAT32_MAX, find_last_rounding_at_most, find_last_rounding_below
from suffice.models.outputs.heads import DecisionThreshold, OutputHead, SoftmaxHead
from suffice.models.outputs.links import Link
from suffice.models.trees import Tree, TreeEnsemble
from suffice.space.domains import Choices
from suffice.tabular.table import Table

_KNOWN_FIELDS = {
    "cats",
    "gbtree_model_param",
    "iteration_indptr",
    "model",
    "name",
    "tree_info",
    "trees",
    "weight_drop",
}


def import_estimator(estimator: Any, options: ImportOptions) -> TreeEnsemble:
    """Import a fitted wrapper or `Booster`.

    Parameters
    ----------
    estimator
        The wrapper or booster.
    options
        Its `missing` is a booster's marker. Its table supplies unstored categories.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    ModelReadError
        If the booster is not fitted.
    UnsupportedModelError
        If the booster type, the objective or a field of the model is not supported.
    """
    is_wrapper = hasattr(estimator, "get_booster")
    booster = estimator.get_booster() if is_wrapper else estimator
    try:
        document = ubjson.loads(bytes(booster.save_raw("ubj")))
    except ValueError as error:
        raise ModelReadError("The Booster is not fitted. Train or load it first.") from error
    marker = estimator.missing if is_wrapper else options.get_missing_marker()
    marker = math.nan if marker is None else marker
    is_ranker = type(estimator).__name__ == "XGBRanker"
    model = _build_ensemble(
        document, options.table, marker, is_wrapper=is_wrapper, is_ranker=is_ranker
    )
    if hasattr(estimator, "predict_proba"):
        model = model.replace_head(classes=model.classes or (0, 1))
    predict = _build_predictor(booster, document, model, marker, is_wrapper=is_wrapper)
    is_logitraw = document["learner"]["objective"]["name"] == "binary:logitraw"
    if model.classes and is_logitraw and _get_version(document) >= [3, 5]:
        # `predict_proba` applies a sigmoid, but `predict` compares the raw sum with 0.5.
        threshold = DecisionThreshold(1, math.nextafter(0.5, 1), is_raw=True)
        model = model.replace_head(link=apply_scipy_sigmoid, threshold=threshold)
        predict = partial(_predict_with_link, predict, apply_scipy_sigmoid)
    return replace(model, native_predict=predict)


def import_binary(content: bytes, options: ImportOptions) -> TreeEnsemble:
    """Import the `content` of a UBJSON file. See `import_json`."""
    return import_json(ubjson.loads(content), options)


def import_json(document: dict[str, Any], options: ImportOptions) -> TreeEnsemble:
    """Import a file that `save_model` wrote.

    Parameters
    ----------
    document
        The decoded file.
    options
        Its `missing` overrides the marker in the file. Its table supplies unstored categories.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    ModelReadError
        If the file is a configuration rather than a model.
    UnsupportedModelError
        If the booster type, the objective or a field of the model is not supported.
    """
    learner = document["learner"]
    if "learner_model_param" not in learner or "learner_train_param" in learner:
        raise ModelReadError(
            "The file is XGBoost's configuration (`save_config`), and has no trees. Pass the file "
            "that `save_model` writes."
        )
    marker = options.get_missing_marker()
    wrapper_attributes = _get_wrapper_attributes(learner)
    if marker is None:
        marker = wrapper_attributes.get("missing")
    model = _build_ensemble(
        document,
        options.table,
        math.nan if marker is None else marker,
        is_wrapper="scikit_learn" in learner["attributes"],
        is_ranker=wrapper_attributes.get("_estimator_type") == "ranker",
    )
    if not (model.classes and "classes_" in wrapper_attributes):
        return model
    classes = Choices.from_values(wrapper_attributes["classes_"]).values
    if len(classes) != len(model.classes):
        raise UnsupportedModelError(
            f"A classifier of {len(model.classes)} classes with {len(classes)} labels"
        )
    return model.replace_head(classes=classes)


def _build_ensemble(
    document: dict[str, Any],
    table: Table | None,
    marker: float,
    *,
    is_wrapper: bool,
    is_ranker: bool,
) -> TreeEnsemble:
    """Build the ensemble that a wrapper or a booster evaluates. `marker` is NaN if it has none."""
    learner = document["learner"]
    _validate_booster(learner["gradient_booster"])
    head, base_scores = _parse_objective(learner)
    trees = _convert_trees(learner, base_scores, is_wrapper=is_wrapper)
    feature_names = tuple(learner.get("feature_names", ())) or None
    is_ranker = is_ranker or learner["objective"]["name"].startswith("rank:")
    inputs, conventions = build_inputs(learner, feature_names, trees, table, is_ranker=is_ranker)
    model = TreeEnsemble(
        trees,
        base_scores=base_scores,
        inputs=inputs,
        feature_names=feature_names,
        head=head,
        is_float32=True,
        max_input_magnitude=FLOAT32_MAX,
        conventions=conventions,
    )
    had_missing = _find_learned_missing(model)
    if not math.isnan(marker):
        # NaN then behaves like the marker, which a numeric feature's domain already contains.
        had_missing &= [encoding.categories is not None for encoding in inputs]
        model = _apply_missing_marker(model, marker, _find_marked_features(model, document))
    return set_trained_with_missing(model, had_missing)


def _validate_booster(booster: dict[str, Any]) -> None:
    """Reject a linear booster, and any unknown field: a file has no prediction to check against."""
    if booster["name"] == "gblinear":
        raise UnsupportedModelError("`booster='gblinear'`")
    tree_booster = booster["gbtree"] if booster["name"] == "dart" else booster
    if unknown_fields := {*tree_booster, *tree_booster["model"]} - _KNOWN_FIELDS:
        raise UnsupportedModelError(f"The model's field {format_values(sorted(unknown_fields))}")


def _parse_objective(learner: dict[str, Any]) -> tuple[OutputHead, tuple[float, ...]]:
    """Return the output head, and each output's base score before the link."""
    objective, parameters = learner["objective"]["name"], learner["learner_model_param"]
    if objective not in OBJECTIVE_LINKS:
        raise UnsupportedModelError(f"`objective={objective!r}`")
    if int(parameters.get("num_target", 1)) > 1:
        raise UnsupportedModelError("A model with several targets (`num_target` > 1)")
    output_count = max(1, int(parameters["num_class"]))
    validate_size(output_count, MAX_CLASS_COUNT, "The model", "classes")
    softmax = OBJECTIVE_SOFTMAXES.get(objective)
    if (output_count > 1) != bool(softmax):
        raise UnsupportedModelError(f"`objective={objective!r}` with `num_class={output_count}`")

    link, inverse_link = OBJECTIVE_LINKS[objective]
    scores = np.array(parameters["base_score"].strip("[]").split(","), np.float32).tolist()
    if link is apply_sigmoid and not 1e-6 <= scores[0] <= 1 - 1e-6:  # versions differ outside this
        raise UnsupportedModelError(f"`base_score={scores[0]}`")
    base_scores = tuple(map(inverse_link, np.broadcast_to(scores, output_count).tolist()))
    if softmax:
        return SoftmaxHead(softmax=softmax, classes=tuple(range(output_count))), base_scores
    classes = (0, 1) if objective == "binary:logistic" else None
    return OutputHead(link=link, classes=classes), base_scores


def _convert_trees(
    learner: dict[str, Any], base_scores: tuple[float, ...], *, is_wrapper: bool
) -> tuple[Tree, ...]:
    """Convert the trees that take part in a prediction, and apply their dropout weights."""
    tree_model = get_tree_model(learner)
    has_vector_leaves = any(_get_leaf_size(tree) > 1 for tree in tree_model["trees"])
    trees_per_round = int(tree_model["gbtree_model_param"].get("num_parallel_tree", 1))
    if not has_vector_leaves:
        trees_per_round *= len(base_scores)
    tree_limit = _count_best_trees(learner, trees_per_round) if is_wrapper else 0
    entries = list(zip(tree_model["trees"], tree_model["tree_info"], strict=True))
    trees = tuple(
        _convert_tree(tree)._replace(first_output=int(output))
        for tree, output in entries[: tree_limit or None]
    )
    if trees_per_round > len(trees):
        raise ValueError("a class has no tree")

    # Older versions store DART's weights in a booster named "dart", and later ones in a plain one.
    booster = learner["gradient_booster"]
    weights = booster.get("weight_drop", booster.get("model", {}).get("weight_drop"))
    if weights is None:
        return trees
    adds_base_score = is_wrapper and booster["name"] == "dart"
    return tuple(
        _apply_dropout_weight(
            tree, weight, base_scores[tree.first_output] if adds_base_score else 0
        )
        for tree, weight in zip(trees, np.array(weights, np.float32)[: len(trees)], strict=True)
    )


def _convert_tree(tree: dict[str, Any]) -> Tree:
    """Convert a tree, in which a number goes left if it is below the threshold in float32."""
    left, right = np.array(tree["left_children"], int), np.array(tree["right_children"], int)
    missing_left = np.array(tree["default_left"], bool)
    conditions = np.array(tree["split_conditions"], np.float32)  # a threshold, or a leaf's value
    feature = np.where(left < 0, -1, tree["split_indices"])
    segments = (tree.get(f"categories_{key}", ()) for key in ("nodes", "segments", "sizes"))
    left_codes = {
        int(node): [int(code) for code in tree["categories"][start : start + size]]
        for node, start, size in zip(*segments, strict=True)
        if feature[node] >= 0
    }
    # XGBoost sends the listed categories right, so those nodes are mirrored.
    mirrored = list(left_codes)
    left[mirrored], right[mirrored] = right[mirrored], left[mirrored]
    missing_left[mirrored] ^= True
    threshold = find_last_rounding_below(conditions)
    threshold[mirrored] = 0

    value: NDArray[Any] = conditions[:, None]
    if _get_leaf_size(tree) > 1:
        weights = tree.get("leaf_weights", tree["base_weights"])
        value = np.array(weights, np.float32).reshape(-1, _get_leaf_size(tree))
        if "leaf_weights" in tree:  # a leaf's right child is then its row in `leaf_weights`
            value = value[np.where(left < 0, right, 0)]
    value = value.astype(np.float64)
    return Tree(feature, threshold, left, right, missing_left, value, left_codes=left_codes)


def _apply_dropout_weight(tree: Tree, weight: np.float32, base_score: float) -> Tree:
    """Scale the leaves. In-place prediction first adds and subtracts `base_score`, which rounds."""
    leaves = tree.value.astype(np.float32) + np.float32(base_score) - np.float32(base_score)
    return tree._replace(value=(leaves * weight).astype(float))


def _get_leaf_size(tree: dict[str, Any]) -> int:
    """Return the number of values in each leaf of `tree`. Scalar leaves may report 0."""
    return int(tree["tree_param"]["size_leaf_vector"])


def _get_version(document: dict[str, Any]) -> list[int]:
    """Return the version of XGBoost that wrote `document`."""
    return [int(part) for part in document.get("version", ())]


def _get_wrapper_attributes(learner: dict[str, Any]) -> Any:
    """Return the saved wrapper attributes. Only XGBoost 1.x saves `missing` and `classes_`."""
    return json.loads(learner["attributes"].get("scikit_learn", "{}"))


def _count_best_rounds(learner: dict[str, Any]) -> int:
    """Return how many rounds a wrapper uses after early stopping, or 0 for all of them."""
    return int(learner["attributes"].get("best_iteration", -1)) + 1


def _count_best_trees(learner: dict[str, Any], trees_per_round: int) -> int:
    """Return how many trees a wrapper uses, or 0 for all of them."""
    # Before 1.6, `num_parallel_tree` is not saved, and only `best_ntree_limit` includes it.
    if "num_parallel_tree" not in get_tree_model(learner)["gbtree_model_param"]:
        attributes = _get_wrapper_attributes(learner) | learner["attributes"]
        if limit := attributes.get("best_ntree_limit"):
            return int(limit) * trees_per_round
    return _count_best_rounds(learner) * trees_per_round


def _find_learned_missing(model: TreeEnsemble) -> FeatureMask:
    """Return the features whose default directions cannot be explained by complete data.

    On complete data, `hist` and `approx` always default right, and `exact` always left. A file does
    not name its tree method, but `exact` makes no categorical splits.
    """
    may_default_right = any(
        tree.left_codes or (~tree.missing_left[tree.feature >= 0]).any() for tree in model.trees
    )
    return find_missing_left(model) & may_default_right


def _find_marked_features(model: TreeEnsemble, document: dict[str, Any]) -> FeatureMask:
    """Return the features to which the marker applies: from 3.5 on, no frame's categories."""
    exempts_categories = _get_version(document) >= [3, 5]
    return np.array(
        [not (exempts_categories and encoding.is_index_coded) for encoding in model.inputs]
    )


def _apply_missing_marker(
    model: TreeEnsemble, marker: float, is_marked: FeatureMask
) -> TreeEnsemble:
    """Treat numbers that round to `marker` in float32 as missing, in the features `is_marked`."""
    low = float(find_last_rounding_below(np.float32(marker)))
    high = float(find_last_rounding_at_most(np.float32(marker)))
    trees = tuple(tree._replace(marker_is_missing=is_marked[tree.feature]) for tree in model.trees)
    return replace(model, trees=trees, missing_marker_range=(low, high))


def _build_predictor(
    booster: Any, document: dict[str, Any], model: TreeEnsemble, marker: float, *, is_wrapper: bool
) -> Callable[[FloatArray], Any]:
    """Return XGBoost's own prediction function on a matrix of codes."""
    learner = document["learner"]
    arguments: dict[str, Any] = {
        "iteration_range": (0, _count_best_rounds(learner) if is_wrapper else 0),
        "validate_features": False,
    }
    is_raw = isinstance(model.head, SoftmaxHead) and model.head.softmax.is_raw_argmax
    if is_wrapper or learner["gradient_booster"]["name"] != "dart":
        predict_type = "margin" if is_raw else "value"
        predict = partial(booster.inplace_predict, predict_type=predict_type, **arguments)
    else:
        predict = partial(_predict_with_dmatrix, booster, output_margin=is_raw, **arguments)
    is_marked = _find_marked_features(model, document)
    if is_marked.all():
        return partial(predict, missing=marker)
    # On a matrix of codes, XGBoost would apply `missing` to the categories too.
    markers = np.where(is_marked, marker, np.nan).astype(np.float32)
    return partial(_predict_with_markers, predict, markers)


def _predict_with_dmatrix(
    booster: Any, codes: FloatArray, missing: float = math.nan, **arguments: Any
) -> Any:
    """Predict through a `DMatrix`, which for DART rounds differently from in-place prediction."""
    return booster.predict(sys.modules["xgboost"].DMatrix(codes, missing=missing), **arguments)


def _predict_with_markers(
    predict: Callable[[FloatArray], Any], markers: Any, codes: FloatArray
) -> Any:
    """Predict after replacing each column's entry of `markers` with NaN."""
    return predict(np.where(codes.astype(np.float32) == markers, np.nan, codes))


def _predict_with_link(predict: Callable[[FloatArray], Any], link: Link, codes: FloatArray) -> Any:
    """Return `link` of the prediction."""
    return link(predict(codes))
