"""Conversion of CatBoost estimators and model files to tree ensembles."""

import math
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.exceptions import SufficeError, UnsupportedModelError
from suffice.importers.catboost.parsing import (
    ParsedModel,
    SplitCondition,
    build_categorical_file_error,
    get_metadata,
    parse_binary,
    parse_json,
)
from suffice.importers.missing_values import set_trained_with_missing
from suffice.importers.options import ImportOptions
from suffice.models.base import InputEncoding
from suffice.models.float32 import FLOAT32_MAX, find_last_rounding_at_most
from suffice.models.outputs import links
from suffice.models.outputs.heads import OneVsRestHead, OutputHead, SoftmaxHead
from suffice.models.outputs.softmax import Softmax, compute_sequential_softmax
from suffice.models.trees import Tree, TreeEnsemble, build_constant_tree
from suffice.space.domains import Choices, FeatureValue
from suffice.tabular.conventions import InputConventions
from suffice.tabular.inference import infer_categorical_domain
from suffice.tabular.table import Table

type _Categories = dict[int, tuple[FeatureValue, ...]]  # by feature index
type _LeftCodes = dict[int, list[int]]  # the category codes that go left, by condition index

_COUNT_LOSSES = ("Poisson", "Tweedie")
_SIGMOID_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClassOneVsAll")


def import_estimator(estimator: Any, options: ImportOptions) -> TreeEnsemble:
    """Import a fitted CatBoost model.

    Parameters
    ----------
    estimator
        A `CatBoost`, `CatBoostClassifier`, `CatBoostRegressor` or `CatBoostRanker`.
    options
        Its table supplies the categories, of which the model stores only hashes.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    SufficeError
        If the model has categorical features, and the table is absent or has a missing category.
    UnsupportedModelError
        If the loss, the scale or a type of feature is not supported.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.cbm"
        estimator.save_model(str(path))
        parsed = parse_binary(path.read_bytes())
    link = _get_estimator_link(parsed, type(estimator).__name__)
    categories = _collect_categories(parsed, options.table)
    left_codes = _probe_left_codes(estimator, parsed, categories)
    predict = partial(_predict_encoded, estimator, categories, link, _get_class_indices(parsed))
    return replace(_build_ensemble(parsed, link, categories, left_codes), native_predict=predict)


def import_binary(content: bytes, _: ImportOptions) -> TreeEnsemble:
    """Import the `content` of a `cbm` file, which must have no categorical features."""
    return _import_parsed_file(parse_binary(content))


def import_json(document: dict[str, Any], _: ImportOptions) -> TreeEnsemble:
    """Import the `document` of a JSON file, which must have no categorical features."""
    return _import_parsed_file(parse_json(document))


def _import_parsed_file(parsed: ParsedModel) -> TreeEnsemble:
    """Import a model file, whose link follows from its loss alone."""
    if parsed.categorical_features:
        raise build_categorical_file_error()
    link: links.Link = links.identity
    if _infer_loss(parsed) in _SIGMOID_LOSSES:
        link = links.sigmoid
    elif _get_trained_loss(parsed) in _COUNT_LOSSES:
        link = links.exponential
    return _build_ensemble(parsed, link, {}, {})


def _get_estimator_link(parsed: ParsedModel, class_name: str) -> links.Link:
    """Return the link that the estimator class `class_name` applies to the raw prediction."""
    if class_name == "CatBoostClassifier":
        return links.identity if _infer_loss(parsed) == "MultiClass" else links.sigmoid
    if class_name == "CatBoostRegressor" and _get_trained_loss(parsed) in _COUNT_LOSSES:
        return links.exponential
    return links.sigmoid if _infer_loss(parsed) == "MultiClassOneVsAll" else links.identity


def _get_trained_loss(parsed: ParsedModel) -> str:
    """Return the training loss. A sum of models has none, so CatBoost applies no `exp` to it."""
    return str(get_metadata(parsed, "params").get("loss_function", {}).get("type", ""))


def _infer_loss(parsed: ParsedModel) -> str:
    """Return the loss. If it is custom or a sum of losses, the labels identify a classifier."""
    loss = _get_trained_loss(parsed) or str(get_metadata(parsed, "loss_function").get("type", ""))
    if loss in ("", "PythonUserDefinedPerObject") and _get_labels(parsed):
        return "Logloss" if parsed.trees[0].value.shape[1] == 1 else "MultiClass"
    return loss


def _get_class_parameters(parsed: ParsedModel) -> Any:
    """Return the metadata about the classes, which is stored under one of two keys."""
    return get_metadata(parsed, "class_params") or get_metadata(parsed, "multiclass_params")


def _get_class_indices(parsed: ParsedModel) -> list[int]:
    """Return the indices, among all declared classes, of those that occurred in training."""
    return [int(float(index)) for index in _get_class_parameters(parsed).get("class_to_label", ())]


def _get_labels(parsed: ParsedModel) -> list[Any]:
    """Return the labels of the classes that occurred in training, in the order of the outputs."""
    parameters = _get_class_parameters(parsed)
    if not parameters:
        parameters = get_metadata(parsed, "params").get("data_processing_options", {})
    labels, indices = parameters.get("class_names"), _get_class_indices(parsed)
    if not labels:
        return indices
    if parameters.get("class_label_type") in ("Float", "Integer"):
        labels = [_convert_integral_float(float(label)) for label in labels]
    return [labels[index] for index in indices] or list(labels)


def _convert_integral_float(value: FeatureValue) -> FeatureValue:
    """Return a float such as 2.0 as an int, and any other value unchanged."""
    return int(value) if type(value) is float and value.is_integer() else value


def _build_ensemble(
    parsed: ParsedModel, link: links.Link, categories: _Categories, left_codes: _LeftCodes
) -> TreeEnsemble:
    """Build the ensemble, where `link` applies to the raw prediction `scale * sum + bias`."""
    trees = _resolve_conditions(parsed, left_codes)
    output_count = trees[0].value.shape[1]
    if parsed.scale <= 0 or (output_count > 1 and parsed.scale != 1):
        raise UnsupportedModelError(f"A scale of {parsed.scale}")
    if output_count == 1:
        head = _build_single_output_head(parsed, link)
    else:
        head = _build_multiclass_head(parsed, link)
        if any(parsed.bias):
            trees += (build_constant_tree(parsed.bias),)
    if output_count > 1 or link is links.sigmoid:
        class_count = max(2, output_count)
        classes = Choices.from_values(_get_labels(parsed)).values or tuple(range(class_count))
        if len(classes) != class_count:
            raise UnsupportedModelError(
                f"A classifier of {class_count} classes with {len(classes)} labels"
            )
        head = replace(head, classes=classes)

    features = range(len(parsed.feature_names))
    inputs = [InputEncoding() for _ in features]
    for feature, values in categories.items():
        inputs[feature] = InputEncoding(
            values, is_index_coded=True, unseen_is_missing=False, accepts_missing=False
        )
    model = TreeEnsemble(
        trees,
        base_scores=(0.0,) * output_count,
        inputs=tuple(inputs),
        feature_names=_get_feature_names(parsed),
        head=head,
        max_input_magnitude=FLOAT32_MAX,
    )
    had_nan = (feature in parsed.features_with_nan for feature in features)
    return set_trained_with_missing(model, had_nan)


def _build_single_output_head(parsed: ParsedModel, link: links.Link) -> OutputHead:
    """Return a head that applies the scale, the bias and then `link`."""
    compute_raw = partial(links.affine, scale=parsed.scale, bias=parsed.bias[0])
    # CatBoost predicts the second class if the raw prediction exceeds this probability's logit.
    probability = float(parsed.metadata.get("binclass_probability_threshold", 0.5))
    if 0 < probability < 1:
        logit = -math.log(1 / probability - 1)
    else:
        logit = math.copysign(math.inf, probability - 0.5)
    cutoff = links.invert_link(compute_raw, math.nextafter(logit, math.inf))
    return OutputHead(link=partial(compute_raw, then=link), cutoff=cutoff)


def _build_multiclass_head(parsed: ParsedModel, link: links.Link) -> OutputHead:
    """Return the head of a model with one output per class."""
    loss = _infer_loss(parsed)
    if loss == "MultiClass":
        function = partial(compute_sequential_softmax, exponential=links.exponential)
        return SoftmaxHead(softmax=Softmax(function, np.float64, is_raw_argmax=True))
    if loss == "MultiClassOneVsAll":
        return OneVsRestHead(link=link)
    raise UnsupportedModelError(f"`loss_function={loss!r}`, with several outputs,")


def _get_feature_names(parsed: ParsedModel) -> tuple[str, ...] | None:
    """Return the feature names, or None if one is empty or they are just the indices."""
    names = tuple(parsed.feature_names[index] for index in range(len(parsed.feature_names)))
    return names if all(names) and names != tuple(map(str, range(len(names)))) else None


def _resolve_conditions(parsed: ParsedModel, left_codes: _LeftCodes) -> tuple[Tree, ...]:
    """Return the trees with each condition index replaced by its feature and threshold."""
    conditions = [*parsed.conditions, SplitCondition(-1, 0, False)]  # a leaf has the index -1
    features = np.array([condition.feature for condition in conditions])
    borders = np.array([condition.border or 0 for condition in conditions], np.float32)
    thresholds = find_last_rounding_at_most(borders)
    missing_left = np.array([condition.missing_left for condition in conditions])
    return tuple(
        tree._replace(
            feature=features[tree.feature],
            threshold=thresholds[tree.feature],
            missing_left=missing_left[tree.feature],
            left_codes={
                node: left_codes[index]
                for node, index in enumerate(tree.feature.tolist() if left_codes else ())
                if index in left_codes
            },
        )
        for tree in parsed.trees
    )


def _collect_categories(parsed: ParsedModel, table: Table | None) -> _Categories:
    """Return the categories that `table` contains for each categorical feature."""
    if not parsed.categorical_features:
        return {}
    if table is None:
        raise SufficeError(
            "A CatBoost model stores only hashes of its `cat_features`. Pass `data` that contains "
            "every category."
        )
    conventions = InputConventions()
    feature_count = len(parsed.feature_names)
    columns = table.find_input_columns(_get_feature_names(parsed), feature_count, conventions)
    categories = {}
    for feature in parsed.categorical_features:
        observed = table.observe_column(columns[feature], conventions)
        values = infer_categorical_domain((), observed).values
        if None in values:
            raise SufficeError(
                f"The categorical feature {parsed.feature_names[feature]!r} has a missing value "
                "in `data`, which CatBoost does not accept. Replace it with a category."
            )
        categories[feature] = tuple(map(_convert_integral_float, values))
    return categories


def _probe_left_codes(estimator: Any, parsed: ParsedModel, categories: _Categories) -> _LeftCodes:
    """Find the direction of each category at each condition from the leaves that it reaches."""
    if not categories:
        return {}
    if parsed.level_conditions is None:
        raise UnsupportedModelError(
            "`cat_features` with a `grow_policy` other than 'SymmetricTree'"
        )
    # Row `i` has code `i` in every categorical feature that has that many categories.
    codes = np.zeros((max(map(len, categories.values())), len(parsed.feature_names)))
    for feature, values in categories.items():
        codes[: len(values), feature] = range(len(values))
    leaf_indices = estimator.calc_leaf_indexes(_build_pool(categories, codes))
    left_codes = {}
    for tree_index, condition_indices in enumerate(parsed.level_conditions):
        for bit, index in enumerate(condition_indices.tolist()):
            condition = parsed.conditions[index]
            if condition.border is None and index not in left_codes:
                leaves = leaf_indices[: len(categories[condition.feature]), tree_index]
                left_codes[index] = np.flatnonzero((leaves >> bit) & 1 == 0).tolist()
    return left_codes


def _build_pool(categories: _Categories, codes: FloatArray) -> Any:
    """Return a `catboost.Pool` of the rows `codes`, with their categories decoded."""
    rows: NDArray[Any] = codes.astype(object) if categories else codes
    for feature, values in categories.items():
        rows[:, feature] = [values[int(code)] for code in codes[:, feature]]
    return sys.modules["catboost"].Pool(rows, cat_features=list(categories), thread_count=1)


def _predict_encoded(
    estimator: Any,
    categories: _Categories,
    link: links.Link,
    class_indices: list[int],
    codes: FloatArray,
) -> Any:
    """Return `link` of CatBoost's raw prediction, since its own links approximate `exp`."""
    pool = _build_pool(categories, codes)
    if type(estimator).__name__ == "CatBoostRanker":
        return estimator.predict(pool, thread_count=1)
    raw = estimator.predict(pool, prediction_type="RawFormulaVal", thread_count=1)
    if raw.ndim > 1 and class_indices:  # a class that is absent from training has a column of -inf
        raw = raw[:, class_indices]
    return link(raw)
