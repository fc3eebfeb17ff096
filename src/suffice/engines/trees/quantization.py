"""Conversion of a linear objective to integer gains, so that messages add no rounding error."""

import math
from dataclasses import dataclass

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.trees.kernels.layout import GAIN_BITS, FlatForest, QuantizedObjective
from suffice.models.outputs.objectives import LinearObjective


@dataclass(frozen=True, eq=False)
class ObjectiveForest:
    """A quantized objective, and the trees that contribute to it. It is hashed by identity."""

    forest: FlatForest
    objective: QuantizedObjective


def quantize_objective(forest: FlatForest, objective: LinearObjective) -> ObjectiveForest:
    """Round each leaf's gain up to an integer, and bound the model's own rounding error.

    Parameters
    ----------
    forest
        The whole ensemble.
    objective
        The weight of each raw output.

    Returns
    -------
    ObjectiveForest
        The gains, with a view of `forest` that omits the trees of zero weight.
    """
    weights, base_scores = np.array(objective, np.float64), forest.base_scores
    roots = forest.roots[:-1].astype(np.int64)
    outputs = forest.first_outputs[:, None] + np.arange(forest.values.shape[1])
    # A class margin uses only two classes' trees of a booster, or two leaf columns of a forest.
    is_tree_used, is_column_used = weights[outputs].any(axis=1), weights[outputs].any(axis=0)
    outputs, values = outputs[:, is_column_used], forest.values[:, is_column_used]
    node_weights = weights[outputs].repeat(np.diff(forest.roots), axis=0)
    gains = (values * node_weights).sum(axis=1)

    # Each addition of the model errs by at most half an ulp of its partial sum.
    magnitudes = np.zeros((len(roots), len(base_scores)))
    np.put_along_axis(magnitudes, outputs, np.maximum.reduceat(np.abs(values), roots), axis=1)
    partial_sums = (np.abs(base_scores) + magnitudes.cumsum(axis=0)) @ np.abs(weights)
    unit_roundoff = 2.0**-24 if forest.is_float32 else 2.0**-53
    addition_error = 1.01 * unit_roundoff * partial_sums[is_tree_used].sum()
    weighting_error = 2.0**-48 * len(weights) * partial_sums[-1]

    max_total_gain = np.maximum.reduceat(np.abs(gains), roots).sum()
    scale = 2.0 ** min(GAIN_BITS - math.frexp(max_total_gain)[1], 1000)
    # Small integers are added exactly, even in float32.
    is_exact = partial_sums[-1] < 2**23 and _is_integral(weights) and _is_integral(base_scores)
    quantized = QuantizedObjective(
        weights=weights,
        gains=np.ceil(gains * scale).astype(np.int64),
        is_integral=(values % 1 == 0).all(axis=1) & is_exact,
        scale=scale,
        offset=float(weights @ base_scores),
        error_bound=float(addition_error + weighting_error),
    )
    used_forest = forest._replace(
        roots=forest.roots[np.append(is_tree_used, True)],
        first_outputs=forest.first_outputs[is_tree_used],
    )
    return ObjectiveForest(used_forest, quantized)


def _is_integral(numbers: FloatArray) -> bool:
    """Return whether all `numbers` are integers."""
    return bool((numbers % 1 == 0).all())
