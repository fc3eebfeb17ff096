"""Conversion of LightGBM estimators, boosters and model files to tree ensembles."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from suffice.exceptions import MissingCategoriesError, UnsupportedModelError
from suffice.importers.lightgbm.parsing import (
    MISSING_NAN,
    MISSING_NONE,
    MISSING_ZERO,
    ParsedModel,
    TreeArrays,
    parse_dump,
    parse_text,
)
from suffice.importers.missing_values import set_trained_with_missing
from suffice.importers.options import ImportOptions
from suffice.models.base import InputEncoding
from suffice.models.outputs import links
from suffice.models.outputs.heads import OneVsRestHead, OutputHead, SoftmaxHead
from suffice.models.outputs.one_vs_rest import compute_tie_tolerance
from suffice.models.outputs.softmax import Softmax, compute_sequential_softmax
from suffice.models.trees import Tree, TreeEnsemble
from suffice.space.domains import Choices, is_number
from suffice.tabular.conventions import InputConventions
from suffice.tabular.table import Table

_CONVENTIONS = InputConventions(casts_integers_to_float32=True, spaces_are_underscores=True)

# LightGBM reads every number in (low, high] as zero.
_ZERO_INTERVAL = (math.nextafter(-float(np.float32(1e-35)), -1), float(np.float32(1e-35)))

_LINKS: dict[str, links.Link] = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair"], links.identity),
    **dict.fromkeys(["quantile", "mape", "lambdarank", "rank_xendcg", "custom"], links.identity),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], links.exponential),
    "binary": links.sigmoid,
    "multiclass": links.identity,
    "multiclassova": links.sigmoid,
    "cross_entropy": links.sigmoid,
    "cross_entropy_lambda": links.softplus,
}
_RENAMED_OBJECTIVES = {"xentropy": "cross_entropy", "xentlambda": "cross_entropy_lambda"}

# Estimator parameters that affect `predict`, but are not saved with the trees.
_PREDICTION_PARAMETERS = ("pred_early_stop", "predict_raw_score", "is_predict_raw_score")


def import_estimator(estimator: Any, options: ImportOptions) -> TreeEnsemble:
    """Import a fitted LightGBM model.

    Parameters
    ----------
    estimator
        A `Booster`, or one of LightGBM's scikit-learn estimators.
    options
        Its table identifies the categorical pandas columns.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    MissingCategoriesError
        If neither the model nor the table identifies those columns.
    UnsupportedModelError
        If the objective or a parameter is not supported.
    """
    booster = getattr(estimator, "booster_", estimator)
    parameters = estimator.get_params() if booster is not estimator else {}
    for name in _PREDICTION_PARAMETERS:
        if parameters.get(name):
            raise UnsupportedModelError(f"`{name}`")
    # Both `model_to_string` and `predict` stop at the best iteration.
    model = _build_ensemble(parse_text(booster.model_to_string()), options.table)
    # Threads only add overhead for the few rows that are predicted.
    model = replace(model, native_predict=partial(booster.predict, num_threads=1))
    if not hasattr(estimator, "predict_proba"):
        return model
    if model.output_count == 1 and callable(estimator.objective):
        return model  # both `predict` and `predict_proba` then return the raw score
    if len(estimator.classes_) != max(2, model.output_count):
        raise UnsupportedModelError(
            f"A classifier with `objective={estimator.objective_!r}`, or with one class,"
        )
    return model.replace_head(classes=Choices.from_values(estimator.classes_).values)


def import_text(content: bytes, options: ImportOptions) -> TreeEnsemble:
    """Import the `content` of a file that `save_model` wrote. See `import_estimator`."""
    text = content.decode("utf-8-sig").replace("\r\n", "\n")
    return _build_ensemble(parse_text(text), options.table)


def import_dump(document: dict[str, Any], options: ImportOptions) -> TreeEnsemble:
    """Import the `document` that `dump_model` returned. See `import_estimator`."""
    return _build_ensemble(parse_dump(document), options.table)


def _build_ensemble(parsed: ParsedModel, table: Table | None) -> TreeEnsemble:
    """Build the ensemble of a parsed model."""
    objective, *objective_options = parsed.objective.split()
    objective = _RENAMED_OBJECTIVES.get(objective, objective)
    output_count = parsed.output_count
    is_consistent = objective == "custom" or (output_count > 1) == ("multi" in objective)
    if objective not in _LINKS or not is_consistent:
        raise UnsupportedModelError(f"`objective={objective!r}` with {output_count} outputs")
    if len(parsed.trees) % output_count:
        raise ValueError("its last round lacks a tree")
    trees = tuple(
        _convert_tree(arrays)._replace(first_output=index % output_count)
        for index, arrays in enumerate(parsed.trees)
    )
    default_names = [f"Column_{index}" for index in range(len(parsed.feature_names))]
    feature_names = None if parsed.feature_names == default_names else tuple(parsed.feature_names)
    as_codes = bool(table and table.is_numeric_matrix)
    model = TreeEnsemble(
        trees,
        base_scores=(0.0,) * output_count,
        head=_build_head(parsed, objective, objective_options, trees),
        inputs=_build_inputs(parsed, feature_names, table, as_codes=as_codes),
        feature_names=feature_names,
        missing_marker_range=_ZERO_INTERVAL,
        conventions=_CONVENTIONS.with_categories(parsed.category_lists, as_codes=as_codes),
    )
    return set_trained_with_missing(model, _find_nan_features(parsed, model.inputs))


def _build_head(
    parsed: ParsedModel, objective: str, objective_options: list[str], trees: tuple[Tree, ...]
) -> OutputHead:
    """Return the output head of `objective`, including the averaging of a random forest."""
    output_count = parsed.output_count
    link = links.signed_square if "sqrt" in objective_options else _LINKS[objective]
    divisor = len(trees) // output_count if parsed.is_averaged else 1
    # Some releases that write v2 apply the link to each leaf, and others to the average.
    is_plain_average = output_count == 1 and link is links.identity
    if parsed.is_averaged and parsed.version < 3 and not is_plain_average:
        raise UnsupportedModelError(
            f"`boosting='rf'` with `objective={objective!r}`, before LightGBM 2.3,"
        )
    if objective == "custom" and output_count > 1 and divisor > 1:
        raise UnsupportedModelError("A custom multiclass objective with `boosting='rf'`")

    is_classifier = objective in ("binary", "cross_entropy") or output_count > 1
    classes = tuple(range(max(2, output_count))) if is_classifier else None
    if objective == "multiclass":
        softmax = Softmax(
            partial(compute_sequential_softmax, exponential=links.exponential),
            np.float64,
            is_raw_argmax=False,
            divisor=divisor,
            max_output=_bound_output_magnitude(trees, 1) if divisor > 1 else 0.0,
        )
        return SoftmaxHead(softmax=softmax, link=link, classes=classes)
    if objective in ("binary", "multiclassova"):
        slope = float(objective_options[-1].removeprefix("sigmoid:"))
        link = partial(links.sigmoid, slope=slope)
    if divisor > 1:
        link = partial(links.divide_by_count, count=divisor, then=link)
    if objective == "multiclassova":
        max_output = _bound_output_magnitude(trees, output_count)
        tie_tolerance = compute_tie_tolerance(slope / divisor, max_output)
        return OneVsRestHead(link=link, classes=classes, tie_tolerance=tie_tolerance)
    measure = "raw score" if objective == "custom" else "probability"
    return OutputHead(link=link, classes=classes, measure=measure)


def _find_nan_features(parsed: ParsedModel, inputs: tuple[InputEncoding, ...]) -> list[bool]:
    """Return which features have a split whose missing type is NaN.

    With the other types, NaN is the number 0. A categorical feature also gets this type when
    training drops its rare categories, and NaN then behaves like those.
    """
    features = {
        feature
        for tree in parsed.trees
        for feature in tree.features[tree.missing_types == MISSING_NAN].tolist()
    }

    def has_dropped_category(feature: int) -> bool:
        if feature not in parsed.category_codes or not inputs[feature].is_index_coded:
            return False
        category_count = len(inputs[feature].categories or ())
        return not set(parsed.category_codes[feature]).issuperset(range(category_count))

    return [index in features and not has_dropped_category(index) for index in range(len(inputs))]


def _bound_output_magnitude(trees: tuple[Tree, ...], output_count: int) -> float:
    """Return a bound on the magnitude of each output, where the trees take the outputs in turn."""
    magnitudes = [np.abs(tree.value).max() for tree in trees]
    return float(max(sum(magnitudes[output::output_count]) for output in range(output_count)))


def _convert_tree(arrays: TreeArrays) -> Tree:
    """Convert a tree, numbering its leaves after its splits."""
    split_count, leaf_count = len(arrays.features), len(arrays.leaf_values)
    is_numeric = np.ones(split_count, bool)
    is_numeric[list(arrays.left_codes)] = False
    threshold = arrays.thresholds
    reads_nan_as_zero = arrays.missing_types == MISSING_NONE
    missing_left = np.where(reads_nan_as_zero, threshold >= 0, arrays.default_left)
    # A threshold must not separate the numbers that are all read as zero.
    low, high = _ZERO_INTERVAL
    is_near_zero = (low < threshold) & (threshold < high)
    threshold = np.where(is_near_zero, np.where(threshold < 0, low, high), threshold)

    def pad_leaves(array: Any, fill_value: int = 0) -> Any:
        return np.concatenate([array, np.full(leaf_count, fill_value, array.dtype)])

    def convert_children(children: Any) -> Any:
        return pad_leaves(np.where(children < 0, split_count + ~children, children))

    return Tree(
        feature=pad_leaves(arrays.features, -1),
        threshold=pad_leaves(threshold),
        left=convert_children(arrays.left_children),
        right=convert_children(arrays.right_children),
        missing_left=pad_leaves(missing_left & is_numeric),
        value=np.concatenate([np.zeros(split_count), arrays.leaf_values])[:, None],
        marker_is_missing=pad_leaves((arrays.missing_types == MISSING_ZERO) & is_numeric),
        left_codes=arrays.left_codes,
    )


def _build_inputs(
    parsed: ParsedModel,
    feature_names: tuple[str, ...] | None,
    table: Table | None,
    *,
    as_codes: bool,
) -> tuple[InputEncoding, ...]:
    """Return the input encodings, where `as_codes` means that rows hold codes, not labels."""
    inputs = [InputEncoding()] * len(parsed.feature_names)
    for feature, codes in parsed.category_codes.items():
        inputs[feature] = InputEncoding(tuple(sorted(code for code in codes if code >= 0)))
    if as_codes or not parsed.category_lists:
        return tuple(inputs)
    # The model stores the categories of each pandas column, but not which columns those were.
    pandas_features = []
    if table:
        columns = table.find_input_columns(feature_names, len(inputs), _CONVENTIONS)
        pandas_features = [
            feature
            for feature, column in enumerate(columns)
            if table.get_dtype_categories(column) is not None
        ]
    if len(pandas_features) != len(parsed.category_lists):
        pandas_features = _infer_pandas_features(parsed)
    for feature, categories in zip(pandas_features, parsed.category_lists, strict=True):
        inputs[feature] = InputEncoding(tuple(categories), is_index_coded=True)
    return tuple(inputs)


def _infer_pandas_features(parsed: ParsedModel) -> list[int]:
    """Return the declared categorical features, provided that they must be the pandas columns."""
    features, category_lists = parsed.declared_categorical, parsed.category_lists
    # String labels on the wrong feature raise an error in every row, but numeric labels would not.
    numeric_lists = [labels for labels in category_lists if any(map(is_number, labels))]
    max_length = max(map(len, numeric_lists), default=0)
    is_ambiguous = any(
        maximum < max_length and feature not in features
        for feature, maximum in parsed.integer_maxima.items()
    )
    if len(features) != len(category_lists) or is_ambiguous:
        raise MissingCategoriesError(
            f"The model was trained on {len(category_lists)} pandas columns of categorical dtype, "
            "and does not say which. Pass `data` in which they have that dtype."
        )
    return features
