"""The encoding of `categorical_features` in scikit-learn's trees, and their categorical splits."""

from typing import Any

import numpy as np

from suffice.exceptions import UnsupportedModelError
from suffice.models.base import InputEncoding
from suffice.models.trees import decode_bitset
from suffice.space.domains import Choices

MAX_HASH_COUNT = 2**22  # per tree: the sum of the category counts of its hashed splits
_BITSET_SPLIT, _HASH_SPLIT = 1, 2  # values of `tree_.split_kind`


def has_categories(estimator: Any) -> bool:
    """Return whether `estimator` was fitted with a categorical feature."""
    return getattr(estimator, "is_categorical_", None) is not None


def build_inputs(estimator: Any, encoder_name: str = "categorical") -> tuple[InputEncoding, ...]:
    """Return the encoding of each input of a tree-based estimator.

    Parameters
    ----------
    estimator
        The fitted estimator.
    encoder_name
        The name of the ordinal encoder in the estimator's internal `ColumnTransformer`.

    Returns
    -------
    tuple of InputEncoding

    Raises
    ------
    UnsupportedModelError
        If the estimator has no encoder of its own, or a column has both None and NaN.
    """
    inputs = [InputEncoding()] * estimator.n_features_in_
    if has_categories(estimator):
        if estimator._preprocessor is None:
            raise UnsupportedModelError("One tree out of a forest with `categorical_features`")
        encoder = estimator._preprocessor.named_transformers_[encoder_name]
        columns = np.flatnonzero(estimator.is_categorical_)
        for column, categories in zip(columns, encoder.categories_, strict=True):
            inputs[column] = _build_categorical_input(categories.tolist())
    return tuple(inputs)


def find_left_codes(tree: Any) -> dict[int, list[int]]:
    """Find the category codes that go left at each categorical split.

    Parameters
    ----------
    tree
        An estimator's `tree_`.

    Returns
    -------
    dict
        The codes, by node index.

    Raises
    ------
    UnsupportedModelError
        If a split's kind is unknown, or more than `MAX_HASH_COUNT` hashes are required.
    """
    split_kinds = getattr(tree, "split_kind", np.zeros(1))
    if split_kinds.max() <= 0:
        return {}
    if split_kinds.max() > _HASH_SPLIT:
        raise UnsupportedModelError(f"A split of kind {split_kinds.max()}")
    bitsets, category_counts = tree._left_cat_bitset, tree._n_categories[tree.feature.clip(0)]
    if category_counts[split_kinds == _HASH_SPLIT].sum() > MAX_HASH_COUNT:
        raise UnsupportedModelError(
            f"An extra tree whose splits times categories exceed {MAX_HASH_COUNT:,}"
        )
    left_codes = {}
    for node in np.flatnonzero(split_kinds > 0).tolist():
        if split_kinds[node] == _BITSET_SPLIT:
            left_codes[node] = decode_bitset(bitsets[node])
        else:
            left_codes[node] = _find_odd_hash_codes(bitsets[node, 0], category_counts[node])
    return left_codes


def _build_categorical_input(categories: list[Any]) -> InputEncoding:
    """Return the encoding for an encoder to which NaN is missing, and None is a category."""
    normalized = Choices.from_values(categories).values  # NaN becomes None
    if len(normalized) < len(categories):
        raise UnsupportedModelError("A categorical column that has both None and NaN")
    without_nan = Choices.from_values(value for value in categories if value == value).values
    return InputEncoding(without_nan, is_index_coded=True, trained_with_missing=None in normalized)


def _find_odd_hash_codes(seed: np.uint32, category_count: int) -> list[int]:
    """Return the codes that an extra tree sends left: those whose `lowbias32` hash is odd."""
    hashes = np.arange(category_count, dtype=np.uint32) ^ seed
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        hashes = (hashes ^ (hashes >> shift)) * np.uint32(factor)
    return np.flatnonzero(hashes & 1).tolist()
