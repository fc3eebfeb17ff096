"""Inference, from a model's splits, of the features that had missing values in training."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.models.trees import TreeEnsemble

type FeatureMask = NDArray[np.bool]


def set_trained_with_missing(model: TreeEnsemble, mask: Iterable[Any]) -> TreeEnsemble:
    """Return `model` with `trained_with_missing` also set for the inputs in `mask`."""
    inputs = tuple(
        replace(encoding, trained_with_missing=True) if is_set else encoding
        for encoding, is_set in zip(model.inputs, mask, strict=True)
    )
    return replace(model, inputs=inputs)


def find_split_features(model: TreeEnsemble, node_masks: Iterable[NDArray[Any]]) -> FeatureMask:
    """Return a mask of the features tested at the nodes in `node_masks`, one mask per tree."""
    features = np.concatenate(
        [tree.feature[mask] for tree, mask in zip(model.trees, node_masks, strict=True)]
    )
    return np.bincount(features[features >= 0], minlength=len(model.inputs)) > 0


def find_missing_left(model: TreeEnsemble) -> FeatureMask:
    """Return a mask of the features whose missing value goes left at some split."""
    return find_split_features(model, (tree.missing_left for tree in model.trees))


def find_missing_both_ways(model: TreeEnsemble) -> FeatureMask:
    """Return a mask of the features whose missing value goes both left and right."""
    goes_right = find_split_features(model, (~tree.missing_left for tree in model.trees))
    return find_missing_left(model) & goes_right


def find_missing_distinct_from_numbers(model: TreeEnsemble) -> FeatureMask:
    """Return a mask of the features for which no finite number behaves like a missing value.

    A number behaves like one if it takes the same direction at every split. At a categorical
    split, a missing value counts as distinct if it goes left with the listed categories.
    """
    # The numbers in (lows, highs] take the direction of a missing value at every split.
    lows, highs = np.full(len(model.inputs), -np.inf), np.full(len(model.inputs), np.inf)
    for tree in model.trees:
        thresholds = tree.threshold.copy()
        thresholds[list(tree.left_codes)] = -np.inf
        is_split = tree.feature >= 0
        left, right = is_split & tree.missing_left, is_split & ~tree.missing_left
        np.minimum.at(highs, tree.feature[left], thresholds[left])
        np.maximum.at(lows, tree.feature[right], thresholds[right])
    return np.asarray(lows >= highs)
