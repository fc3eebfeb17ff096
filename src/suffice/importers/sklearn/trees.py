"""Conversion of scikit-learn's trees, forests, bagging and gradient boosting to ensembles."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import get_tags
from sklearn.utils.extmath import softmax

from suffice._utils.arrays import FloatArray
from suffice.exceptions import BlackBoxFallback, UnsupportedModelError
from suffice.importers.missing_values import find_split_features, set_trained_with_missing
from suffice.importers.options import ImportOptions
from suffice.importers.sklearn.categories import build_inputs, find_left_codes, has_categories
from suffice.models.base import InputEncoding
from suffice.models.float32 import FLOAT32_MAX, find_last_rounding_at_most
from suffice.models.introspection import get_library_name
from suffice.models.outputs import links
from suffice.models.outputs.decisions import SMALLEST_POSITIVE
from suffice.models.outputs.heads import OutputHead, SoftmaxHead
from suffice.models.outputs.softmax import Softmax, compute_sequential_softmax
from suffice.models.preprocessing.warning_filters import ignore_warnings
from suffice.models.trees import Tree, TreeEnsemble, decode_bitset
from suffice.space.domains import Choices
from suffice.tabular.conventions import InputConventions

# By the class name of the loss's link.
_LINKS: dict[str, links.Link] = {
    "IdentityLink": links.identity,
    "MultinomialLogit": links.identity,
    "LogLink": links.numpy_exponential,
    "LogitLink": links.sigmoid,
    "HalfLogitLink": partial(links.sigmoid, slope=2.0),
}


def import_forest(estimator: Any, _: ImportOptions) -> TreeEnsemble:
    """Import a single tree or a forest. A forest averages probabilities, and does not vote.

    Parameters
    ----------
    estimator
        A fitted decision tree, extra tree, random forest or extra-trees ensemble.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    UnsupportedModelError
        If the estimator has several targets, or categories that cannot be reproduced.
    """
    if estimator.n_outputs_ > 1:
        raise UnsupportedModelError("A model with several targets (`n_outputs_` > 1)")
    members = getattr(estimator, "estimators_", [estimator])
    trees = tuple(_convert_tree(member.tree_) for member in members)
    model = _build_averaged_ensemble(estimator, trees, build_inputs(estimator))
    return _flag_missing(model, (member.tree_.n_node_samples for member in members))


def import_bagging(estimator: Any, _: ImportOptions) -> TreeEnsemble:
    """Import a bagging ensemble, whose trees may each see a subset of features and classes.

    Parameters
    ----------
    estimator
        A fitted `BaggingClassifier` or `BaggingRegressor`.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    BlackBoxFallback
        If the members are not trees, or have categorical features.
    """
    members = estimator.estimators_
    if not all(map(_is_tree, members)):
        raise BlackBoxFallback(f"Bagging of {type(estimator.estimator_).__name__}")
    if any(map(has_categories, members)):  # each member has its own category codes
        raise BlackBoxFallback("Bagging of trees with `categorical_features`")
    output_count = len(getattr(estimator, "classes_", [0]))
    trees = []
    for member, features in zip(members, estimator.estimators_features_, strict=True):
        tree = _convert_tree(member.tree_)
        value = np.zeros((len(tree.value), output_count))
        value[:, np.asarray(getattr(member, "classes_", [0]), int)] = tree.value
        feature = np.append(features, -1)[np.maximum(tree.feature, -1)]
        trees.append(tree._replace(feature=feature, value=value))
    inputs = (InputEncoding(),) * estimator.n_features_in_
    model = _build_averaged_ensemble(estimator, tuple(trees), inputs)
    return _flag_missing(model, (member.tree_.n_node_samples for member in members))


def import_gradient_boosting(estimator: Any, _: ImportOptions) -> TreeEnsemble:
    """Import a gradient boosting model.

    Parameters
    ----------
    estimator
        A fitted `GradientBoostingClassifier` or `GradientBoostingRegressor`.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    UnsupportedModelError
        If the loss is not supported, or `init` is neither a constant nor a regressor's tree.
    """
    head = _build_boosting_head(estimator, softmax, cutoff=0.0)
    init = estimator.init_
    is_constant = type(init) is DummyRegressor or (
        type(init) is DummyClassifier and init.strategy != "stratified"
    )
    if is_constant or init == "zero":
        with ignore_warnings():
            base = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))
        trees = []
    elif _is_tree(init) and not has_categories(init) and not hasattr(estimator, "classes_"):
        base, trees = np.zeros(1), [_convert_tree(init.tree_)]
    else:
        raise UnsupportedModelError(f"`init={init!r}`")
    trees += [
        _convert_tree(member.tree_, estimator.learning_rate)._replace(first_output=output)
        for (_, output), member in np.ndenumerate(estimator.estimators_)
    ]
    inputs = (InputEncoding(),) * estimator.n_features_in_
    return _build_ensemble(
        estimator, tuple(trees), base, head, inputs, max_input_magnitude=FLOAT32_MAX
    )


def import_histogram_boosting(estimator: Any, _: ImportOptions) -> TreeEnsemble:
    """Import a histogram-based gradient boosting model.

    Parameters
    ----------
    estimator
        A fitted `HistGradientBoostingClassifier` or `HistGradientBoostingRegressor`.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    UnsupportedModelError
        If the loss is not supported, or a categorical column has both None and NaN.
    """
    batch_softmax = partial(compute_sequential_softmax, exponential=np.exp)  # not a single row's
    head = _build_boosting_head(estimator, batch_softmax, cutoff=SMALLEST_POSITIVE)
    inputs = build_inputs(estimator, encoder_name="encoder")
    columns = np.arange(estimator.n_features_in_)
    if has_categories(estimator):  # the estimator moves categorical columns to the front
        columns = np.argsort(~estimator.is_categorical_, kind="stable")
    trees = tuple(
        _convert_histogram_tree(predictor, columns)._replace(first_output=output)
        for predictors in estimator._predictors
        for output, predictor in enumerate(predictors)
    )
    model = _build_ensemble(estimator, trees, estimator._baseline_prediction, head, inputs)
    sample_counts = (predictor.nodes["count"] for predictor in chain(*estimator._predictors))
    return _flag_missing(model, sample_counts)


def _is_tree(estimator: Any) -> bool:
    """Return whether `estimator` is one of scikit-learn's own fitted trees."""
    return get_library_name(type(estimator)) == "sklearn" and hasattr(estimator, "tree_")


def _build_boosting_head(estimator: Any, softmax_function: links.Link, cutoff: float) -> OutputHead:
    """Return a boosting model's head, where `cutoff` is the least raw value of a second class."""
    link_name = type(estimator._loss.link).__name__
    if link_name not in _LINKS:
        raise UnsupportedModelError(f"`loss={estimator.loss!r}`")
    if estimator.n_trees_per_iteration_ > 1:
        return SoftmaxHead(softmax=Softmax(softmax_function, np.float64, is_raw_argmax=True))
    return OutputHead(link=_LINKS[link_name], cutoff=cutoff)


def _build_averaged_ensemble(
    estimator: Any, trees: tuple[Tree, ...], inputs: tuple[InputEncoding, ...]
) -> TreeEnsemble:
    """Build an ensemble whose prediction is the mean of `trees`."""
    estimator = copy.copy(estimator)
    estimator.n_jobs = 1  # threads would sum the trees in a nondeterministic order
    head = OutputHead(link=partial(links.divide_by_count, count=len(trees)))
    base = np.zeros(trees[0].value.shape[1])
    return _build_ensemble(
        estimator, trees, base, head, inputs, max_input_magnitude=FLOAT32_MAX, divisor=len(trees)
    )


def _build_ensemble(
    estimator: Any,
    trees: tuple[Tree, ...],
    base_scores: FloatArray,
    head: OutputHead,
    inputs: tuple[InputEncoding, ...],
    **fields: Any,
) -> TreeEnsemble:
    """Build an ensemble with the classes, feature names and prediction function of `estimator`."""
    if hasattr(estimator, "classes_"):
        head = replace(head, classes=Choices.from_values(estimator.classes_).values)
    missing_markers = {
        index: None for index, encoding in enumerate(inputs) if None in (encoding.categories or ())
    }
    return TreeEnsemble(
        trees,
        base_scores=tuple(base_scores.ravel().tolist()),
        inputs=inputs,
        feature_names=tuple(getattr(estimator, "feature_names_in_", ())) or None,
        head=head,
        accepts_missing=get_tags(estimator).input_tags.allow_nan,
        conventions=InputConventions(missing_markers=missing_markers),
        native_predict=partial(_predict_encoded, estimator, inputs),
        **fields,
    )


def _flag_missing(model: TreeEnsemble, sample_counts: Iterable[NDArray[Any]]) -> TreeEnsemble:
    """Set `trained_with_missing`, given the number of training rows at each node of each tree.

    A split that saw no missing value has a finite threshold, and sends NaN to its larger child.
    """
    node_masks = (
        (tree.missing_left != (counts[tree.left] > counts[tree.right])) | np.isinf(tree.threshold)
        for tree, counts in zip(model.trees, sample_counts, strict=True)
    )
    # The encoder lists a missing value among a column's categories, so those need no inference.
    is_numeric = [encoding.categories is None for encoding in model.inputs]
    return set_trained_with_missing(model, find_split_features(model, node_masks) & is_numeric)


def _convert_tree(tree: Any, weight: float = 1.0) -> Tree:
    """Convert a `tree_`, which rounds its input to float32, and scale its values by `weight`."""
    return Tree(
        feature=tree.feature.copy(),
        threshold=find_last_rounding_at_most(tree.threshold),
        left=tree.children_left.copy(),
        right=tree.children_right.copy(),
        missing_left=tree.missing_go_to_left.astype(bool),
        value=weight * tree.value[:, 0, :],
        left_codes=find_left_codes(tree),
    )


def _convert_histogram_tree(predictor: Any, columns: NDArray[Any]) -> Tree:
    """Convert a `TreePredictor`, whose feature `i` is the input `columns[i]`."""
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    bitsets = predictor.raw_left_cat_bitsets
    return Tree(
        feature=np.where(is_leaf, -1, columns[nodes["feature_idx"]]),
        threshold=nodes["num_threshold"].copy(),
        left=nodes["left"].astype(np.int64),
        right=nodes["right"].astype(np.int64),
        missing_left=nodes["missing_go_to_left"].astype(bool),
        value=nodes["value"][:, None].copy(),
        left_codes={
            int(node): decode_bitset(bitsets[nodes["bitset_idx"][node]])
            for node in np.flatnonzero(nodes["is_categorical"] & ~is_leaf)
        },
    )


def _predict_encoded(estimator: Any, inputs: tuple[InputEncoding, ...], codes: FloatArray) -> Any:
    """Return the estimator's prediction for the rows `codes`, with their categories decoded."""
    rows: Any = codes
    if any(encoding.is_index_coded for encoding in inputs):
        rows = codes.astype(object)
        for column, encoding in enumerate(inputs):
            if categories := encoding.categories:
                rows[:, column] = [
                    code if np.isnan(code) else categories[int(code)] for code in codes[:, column]
                ]
    with ignore_warnings():
        if getattr(estimator, "n_trees_per_iteration_", 1) > 1:
            # The last bit of a softmax probability can depend on the batch.
            return estimator.decision_function(rows)
        return getattr(estimator, "predict_proba", estimator.predict)(rows)
