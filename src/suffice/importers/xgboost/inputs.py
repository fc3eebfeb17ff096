"""The input encodings of an XGBoost model, including its stored categories."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from suffice._utils.limits import validate_feature_count
from suffice.exceptions import MissingCategoriesError
from suffice.models.base import InputEncoding, build_code_encoding
from suffice.models.trees import Tree
from suffice.space.domains import Choices, FeatureValue
from suffice.space.space import FeatureName
from suffice.tabular.conventions import InputConventions
from suffice.tabular.table import Table


def get_tree_model(learner: dict[str, Any]) -> Any:
    """Return the object of `learner` that holds the trees, which DART nests one level deeper."""
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def build_inputs(
    learner: dict[str, Any],
    feature_names: tuple[FeatureName, ...] | None,
    trees: tuple[Tree, ...],
    table: Table | None,
    *,
    is_ranker: bool,
) -> tuple[tuple[InputEncoding, ...], InputConventions]:
    """Determine how the model reads its features.

    Parameters
    ----------
    learner
        The `learner` object of the saved model.
    feature_names
        The model's feature names, if it stores any.
    trees
        The converted trees.
    table
        The user's data, whose dtypes supply the categories that the model does not store.
    is_ranker
        Whether the model ignores a `qid` column.

    Returns
    -------
    inputs : tuple of InputEncoding
    conventions : InputConventions

    Raises
    ------
    MissingCategoriesError
        If neither the model nor `table` has the categories of a named feature.
    """
    feature_count = validate_feature_count(int(learner["learner_model_param"]["num_feature"]))
    stored = get_tree_model(learner).get("cats", {}).get("enc") or [None] * feature_count
    # XGBRanker reads a frame's query IDs from this column, and drops it before it predicts.
    has_query_column = is_ranker and "qid" not in (feature_names or ())
    conventions = InputConventions(
        absent_is_missing=True, ignored_column="qid" if has_query_column else None
    )
    if table and table.column_count > feature_count:
        table = table.exclude_ignored_column(conventions)
    columns = table.find_input_columns(feature_names, feature_count, conventions) if table else []
    as_codes = bool(table and table.is_numeric_matrix)

    inputs, category_lists = [InputEncoding()] * feature_count, []
    for feature, codes in _collect_tested_codes(learner, trees).items():
        name = feature_names[feature] if feature_names else feature
        dtype_categories = table.get_dtype_categories(columns[feature]) if table else None
        categories = _decode_categories(stored[feature], dtype_categories, name) or dtype_categories
        category_lists.append(categories or ())
        if categories and not as_codes:
            encoding = InputEncoding(categories, is_index_coded=True, unseen_is_missing=False)
        elif table:
            encoding = InputEncoding(tuple(sorted(codes)))
        elif feature_names:
            raise MissingCategoriesError(
                f"The model does not record the categories of {name!r}. Pass `data` in which "
                "that column has the categorical dtype that the model was trained on.",
                name,
            )
        else:
            encoding = build_code_encoding(max(codes, default=-1))
        inputs[feature] = encoding
    return tuple(inputs), conventions.with_categories(category_lists, as_codes=as_codes)


def _collect_tested_codes(learner: dict[str, Any], trees: tuple[Tree, ...]) -> dict[int, set[int]]:
    """Return, for each categorical feature, the codes that some split lists."""
    feature_types = enumerate(learner.get("feature_types", ()))
    tested_codes = {feature: set[int]() for feature, type_code in feature_types if type_code == "c"}
    for tree in trees:
        for node, codes in tree.left_codes.items():
            tested_codes.setdefault(int(tree.feature[node]), set()).update(codes)
    return tested_codes


def _decode_categories(
    stored: Any, dtype_categories: tuple[FeatureValue, ...] | None, feature_name: FeatureName
) -> Any:
    """Return a feature's stored categories, using `dtype_categories` to repair truncated text."""
    if stored is None:
        return None
    if "offsets" not in stored:  # numeric categories
        return stored and Choices.from_values(stored["values"]).values
    is_intact = "utf8_bytes" in stored  # from version 3.5 on
    byte_values = stored["utf8_bytes" if is_intact else "values"]
    content = np.array(byte_values, np.int64).astype(np.uint8).tobytes()
    offsets = [int(offset) for offset in stored["offsets"]]
    labels = tuple(
        content[start:stop].decode(errors="replace") for start, stop in pairwise(offsets)
    )
    if is_intact or content.isascii() or set(labels) == set(dtype_categories or ()):
        return labels
    # For a pandas column, XGBoost counts characters instead of bytes, and truncates the text.
    labels = tuple(map(str, dtype_categories or ()))
    if "".join(labels).encode().startswith(content) and offsets == [
        0,
        *accumulate(map(len, labels)),
    ]:
        return dtype_categories
    raise MissingCategoriesError(
        f"XGBoost truncated the non-ASCII categories of {feature_name!r}. Pass `data` in which "
        "that column has the categorical dtype that the model was trained on.",
        feature_name,
    )
