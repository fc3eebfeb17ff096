"""Inference of the columns that were float32 in training, from a Pipeline's first steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from suffice.models.introspection import get_sklearn_class_name, select_active_steps

# Fitted attributes that keep the dtype of the training data. StandardScaler has none.
_TYPED_ATTRIBUTES = ("center_", "data_min_", "max_abs_", "lambdas_")


def find_float32_columns(step: Any, columns: Sequence[int]) -> set[int]:
    """Find the columns that a fitted step shows to have been float32.

    Parameters
    ----------
    step
        A fitted transformer, which may be composite.
    columns
        The index of the raw column behind each of its inputs.

    Returns
    -------
    set of int
        A subset of `columns`.
    """
    match get_sklearn_class_name(step):
        case "Pipeline":
            steps = select_active_steps(step.steps)
            return find_float32_columns(steps[0][1], columns) if steps else set()
        case "FrozenEstimator":
            return find_float32_columns(step.estimator, columns)
        case "ColumnTransformer":
            float32_columns: set[int] = set()
            for name, branch, _ in step.transformers_:
                if selected := [columns[i] for i in step._transformer_to_input_indices[name]]:
                    float32_columns |= find_float32_columns(branch, selected)
            return float32_columns
        case "FeatureUnion":
            branches = (branch for _, branch in step.transformer_list)
            return set().union(*(find_float32_columns(branch, columns) for branch in branches))
        case "OneHotEncoder" | "OrdinalEncoder" | "TargetEncoder":
            pairs = zip(columns, step.categories_, strict=True)
            return {column for column, categories in pairs if categories.dtype == np.float32}
        case "KBinsDiscretizer":
            # Its encoder has the dtype of the input, unless `dtype` specifies another.
            encoder = getattr(step, "_encoder", None) if step.dtype is None else None
            dtypes = [getattr(value, "dtype", None) for value in (step.bin_edges_[0], encoder)]
        case "SimpleImputer":
            dtypes = [step._fit_dtype]
        case _:
            attributes = (getattr(step, name, None) for name in _TYPED_ATTRIBUTES)
            dtypes = [getattr(value, "dtype", None) for value in attributes]
    return set(columns) if any(dtype == np.float32 for dtype in dtypes) else set()
