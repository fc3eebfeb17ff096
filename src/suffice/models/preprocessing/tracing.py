"""Tracing of each output of scikit-learn's transformers back to a raw column.

Only the structure is derived here. Every numeric value comes from calling the transformers.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from suffice.exceptions import BlackBoxFallback
from suffice.models.introspection import get_sklearn_class_name, select_active_steps
from suffice.space.domains import Choices, FeatureValue, is_number, normalize_value

type TableFunction = Callable[[Any], Any]
"""Maps a native table of raw columns to the table at some point of a Pipeline."""

_FLOAT32_TINY = float(np.finfo(np.float32).tiny)
# The supported increasing functions, with the smallest argument that each accepts.
_MONOTONE_FUNCTIONS: dict[Any, float] = {
    **dict.fromkeys([np.log, np.log2, np.log10], _FLOAT32_TINY),
    np.log1p: float(np.nextafter(np.float32(-1), np.float32(0))),
    np.sqrt: 0.0,
    **dict.fromkeys([np.cbrt, np.exp, np.expm1, np.tanh, np.arcsinh, np.arctan], -math.inf),
}


class TransformKind(IntEnum):
    """How an output depends on its raw column. Composing two kinds gives the greater one."""

    IDENTITY = 0
    AFFINE = 1
    MONOTONE = 2
    MISSING_INDICATOR = 3  # depends only on whether the value is missing
    BINNED = 4  # constant between the edges of a `BinningStep`
    CATEGORICAL = 5  # treats the value as a category


class ColumnTrace(NamedTuple):
    """The origin of one column of an intermediate or final table.

    Attributes
    ----------
    column
        The index of the raw column.
    kind
        How the column depends on it.
    imputation
        The constant that an imputer inserted, and the marker that it replaced.
    indicator
        The index of the one-hot encoder's output that the column depends on, or -1.
    """

    column: int
    kind: TransformKind = TransformKind.IDENTITY
    imputation: tuple[FeatureValue, FeatureValue] = (None, None)
    indicator: int = -1


class OneHotStep(NamedTuple):
    """A `OneHotEncoder`, and the function that computes its input from the raw columns."""

    encoder: Any
    compute_input: TableFunction


class BinningStep(NamedTuple):
    """A step whose outputs change only where monotone bin indices cross some levels.

    Attributes
    ----------
    compute_bins
        Computes the bin indices from the raw columns.
    levels
        For each bin edge: the raw column, the output of `compute_bins`, and the level.
    """

    compute_bins: TableFunction
    levels: list[tuple[int, int, float]]


@dataclass
class ColumnUsage:
    """How the steps use one raw column.

    Attributes
    ----------
    categories
        The categories that encoders know, or None if no encoder reads the column.
    special_values
        An imputer's markers and constants, which are neither known nor unseen categories.
    one_hot_steps
        The one-hot encoders that read the column.
    step_ids
        The `id` of each step that reads it.
    has_none
        Whether an encoder knows None, as opposed to NaN, as a category.
    missing_markers
        The numbers that stand for a missing value.
    imputed_value
        The number that an imputer inserts for a missing value.
    min_value
        The smallest number that the steps accept.
    limiting_step
        A description of the step that imposes `min_value`.
    has_rounding_noise
        Whether some step is monotone only up to rounding.
    """

    categories: list[FeatureValue] | None = None
    special_values: list[FeatureValue] = field(default_factory=list)
    one_hot_steps: list[OneHotStep] = field(default_factory=list)
    step_ids: list[int] = field(default_factory=list)
    has_none: bool = False
    missing_markers: list[float] = field(default_factory=list)
    imputed_value: float = 0.0
    min_value: float = -math.inf
    limiting_step: str = ""
    has_rounding_noise: bool = False

    @property
    def is_read(self) -> bool:
        """Whether any step reads the column."""
        return bool(self.step_ids)


class PipelineTracer:
    """Traces columns through nested steps, and records what the steps do with them.

    Attributes
    ----------
    usages
        The usage of each raw column, by index.
    binning_steps
        The steps that discretize numbers.
    dense_only_steps
        The description and the input function of each step that is monotone only on dense tables.
    """

    def __init__(self) -> None:
        self.usages: defaultdict[int, ColumnUsage] = defaultdict(ColumnUsage)
        self.binning_steps: list[BinningStep] = []
        self.dense_only_steps: list[tuple[str, TableFunction]] = []
        self._step_description = ""  # of the current step

    def trace_steps(
        self,
        steps: Sequence[tuple[str, Any]],
        traces: list[ColumnTrace],
        compute_input: TableFunction,
    ) -> list[ColumnTrace]:
        """Trace columns through consecutive steps.

        Parameters
        ----------
        steps
            The names and fitted transformers of the steps.
        traces
            The origin of each column that the first step receives.
        compute_input
            Computes the first step's input from the raw columns.

        Returns
        -------
        list of ColumnTrace
            The origin of each column that the last step returns.

        Raises
        ------
        BlackBoxFallback
            If a step is unsupported, or is unsupported after an earlier one.
        """
        for name, step in steps:
            traces = self._trace_step(name, step, traces, compute_input)
            compute_input = compose_functions(compute_input, step.transform)
        return traces

    def _trace_step(
        self, name: str, step: Any, traces: list[ColumnTrace], compute_input: TableFunction
    ) -> list[ColumnTrace]:
        """Trace columns through one step, which may contain others."""
        if isinstance(step, str):
            return traces if step == "passthrough" else []
        self._step_description = f"The step {name!r} ({type(step).__name__})"
        match get_sklearn_class_name(step):
            case "Pipeline":
                return self.trace_steps(select_active_steps(step.steps), traces, compute_input)
            case "FrozenEstimator":
                return self._trace_step(name, step.estimator, traces, compute_input)
            case "ColumnTransformer":
                indices = step._transformer_to_input_indices
                branches = [(key, branch, indices[key]) for key, branch, _ in step.transformers_]
            case "FeatureUnion":
                indices = range(len(traces))
                branches = [(key, branch, indices) for key, branch in step.transformer_list]
            case _:
                for trace in traces:
                    self.usages[trace.column].step_ids.append(id(step))
                return self._trace_transformer(step, traces, compute_input)
        return self._trace_branches(branches, step.transformer_weights, traces, compute_input)

    def _trace_branches(
        self,
        branches: Sequence[tuple[str, Any, Any]],
        weights: Any,
        traces: list[ColumnTrace],
        compute_input: TableFunction,
    ) -> list[ColumnTrace]:
        """Trace parallel branches, each a name, a step and the indices of its input columns."""
        from sklearn.utils import _safe_indexing

        outputs = []
        for name, step, selection in branches:
            indices = list(selection)
            if not indices:
                continue
            select = partial(_safe_indexing, indices=indices, axis=1)
            inputs = [traces[index] for index in indices]
            branch = self._trace_step(name, step, inputs, compose_functions(compute_input, select))
            is_weighted = name in (weights or ())
            outputs += _apply_kind(branch, TransformKind.AFFINE) if is_weighted else branch
        return outputs

    def _trace_transformer(
        self, step: Any, traces: list[ColumnTrace], compute_input: TableFunction
    ) -> list[ColumnTrace]:
        """Trace columns through a transformer that contains no other step."""
        match get_sklearn_class_name(step):
            case "StandardScaler" | "RobustScaler" | "MinMaxScaler" | "MaxAbsScaler":
                is_clipped = getattr(step, "clip", False)
                kind = TransformKind.MONOTONE if is_clipped else TransformKind.AFFINE
                return _apply_kind(traces, kind)
            case "PowerTransformer":
                min_value = _FLOAT32_TINY if step.method == "box-cox" else -math.inf
                return self._trace_monotone(traces, min_value)
            case "QuantileTransformer" if not step.ignore_implicit_zeros:
                # It leaves the implicit zeros of a sparse matrix unchanged.
                self.dense_only_steps.append((self._step_description, compute_input))
                return self._trace_monotone(traces, -math.inf)
            case "FunctionTransformer" if step.func is None:
                return traces
            case "FunctionTransformer" if type(step.func) is np.ufunc and not step.kw_args:
                if step.func in _MONOTONE_FUNCTIONS:
                    return self._trace_monotone(traces, _MONOTONE_FUNCTIONS[step.func])
            case "SimpleImputer":
                return self._trace_imputer(step, traces)
            case "MissingIndicator":
                self._record_missing_marker(step, traces)
                flagged = [traces[index] for index in step.features_]
                # It accepts missing values in these columns only, so distinguish their `step_ids`.
                for trace in flagged:
                    self.usages[trace.column].step_ids.append(id(step))
                return _apply_kind(flagged, TransformKind.MISSING_INDICATOR)
            case "OneHotEncoder":
                for trace in traces:
                    self.usages[trace.column].one_hot_steps.append(OneHotStep(step, compute_input))
                outputs = self._trace_encoder(step, traces, step._n_features_outs)
                return [trace._replace(indicator=index) for index, trace in enumerate(outputs)]
            case "OrdinalEncoder" | "TargetEncoder":
                is_multiclass = getattr(step, "target_type_", None) == "multiclass"
                return self._trace_encoder(step, traces, len(step.classes_) if is_multiclass else 1)
            case "Binarizer":
                return self._trace_binning(step, traces, compute_input, [2] * len(traces))
            case "KBinsDiscretizer":
                ordinal_step = copy.copy(step)
                ordinal_step.encode = "ordinal"
                traces = self._trace_binning(ordinal_step, traces, compute_input, step.n_bins_)
                return traces if step.encode == "ordinal" else _repeat_traces(traces, step.n_bins_)
            case str() if hasattr(step, "get_support"):
                return [traces[index] for index in step.get_support(indices=True)]
        raise BlackBoxFallback(self._step_description)

    def _trace_monotone(self, traces: list[ColumnTrace], min_value: float) -> list[ColumnTrace]:
        """Trace a nonlinear increasing function that accepts numbers from `min_value` upwards."""
        for trace in traces:
            if trace.kind < TransformKind.MISSING_INDICATOR:
                usage = self.usages[trace.column]
                usage.has_rounding_noise = True
                if min_value > -math.inf:
                    self._validate_untransformed(trace)
                    usage.min_value = max(usage.min_value, min_value)
                    usage.limiting_step = self._step_description
        return _apply_kind(traces, TransformKind.MONOTONE)

    def _trace_imputer(self, step: Any, traces: list[ColumnTrace]) -> list[ColumnTrace]:
        """Trace a `SimpleImputer`, including its indicator columns."""
        self._record_missing_marker(step, traces)
        outputs = []
        for trace, statistic in zip(traces, step.statistics_, strict=True):
            value = normalize_value(statistic)
            if trace.kind == TransformKind.IDENTITY and is_number(value):
                self.usages[trace.column].imputed_value = value
            if statistic != statistic:  # it drops a column that was always missing
                continue
            if step.strategy == "constant":
                trace = trace._replace(imputation=(statistic, normalize_value(step.missing_values)))
            outputs.append(trace)
        if step.add_indicator:
            flagged = [traces[index] for index in step.indicator_.features_]
            outputs += _apply_kind(flagged, TransformKind.MISSING_INDICATOR)
        return outputs

    def _record_missing_marker(self, step: Any, traces: list[ColumnTrace]) -> None:
        """Record the step's `missing_values`, if that is neither None nor NaN."""
        marker = normalize_value(step.missing_values)
        if marker is None:
            return
        for trace in traces:
            self._validate_untransformed(trace)
            if trace.kind == TransformKind.IDENTITY:
                usage = self.usages[trace.column]
                usage.special_values.append(marker)
                if is_number(marker):
                    usage.missing_markers.append(marker)

    def _trace_encoder(
        self, step: Any, traces: list[ColumnTrace], output_counts: Any
    ) -> list[ColumnTrace]:
        """Trace a categorical encoder that turns each column into `output_counts` columns."""
        outputs = []
        for trace, categories in zip(traces, step.categories_, strict=True):
            self._validate_untransformed(trace)
            if trace.kind == TransformKind.IDENTITY:
                self._record_categories(trace, categories)
                trace = ColumnTrace(trace.column, TransformKind.CATEGORICAL)
            outputs.append(trace)
        return _repeat_traces(outputs, output_counts)

    def _record_categories(self, trace: ColumnTrace, categories: Any) -> None:
        """Record an encoder's categories as raw values, undoing the imputation of a string."""
        usage = self.usages[trace.column]
        usage.has_none |= any(category is None for category in categories)
        constant, marker = trace.imputation
        if isinstance(constant, str):
            usage.special_values.append(constant)
        raw_categories = (
            marker if isinstance(category, str) and category == constant else category
            for category in categories
        )
        merged = Choices.from_values([*(usage.categories or ()), *raw_categories])
        usage.categories = [*merged.values]

    def _trace_binning(
        self, step: Any, traces: list[ColumnTrace], compute_input: TableFunction, bin_counts: Any
    ) -> list[ColumnTrace]:
        """Trace a step that returns the index of each value's bin."""
        levels = [
            (trace.column, output, bin_index + 0.5)
            for output, (trace, bin_count) in enumerate(zip(traces, bin_counts, strict=True))
            for bin_index in range(bin_count - 1)
            if trace.kind < TransformKind.MISSING_INDICATOR
        ]
        compute_bins = compose_functions(compute_input, step.transform)
        self.binning_steps.append(BinningStep(compute_bins, levels))
        return _apply_kind(traces, TransformKind.BINNED)

    def _validate_untransformed(self, trace: ColumnTrace) -> None:
        """Reject a column that is scaled or curved, for a step that needs the raw numbers."""
        if trace.kind in (TransformKind.AFFINE, TransformKind.MONOTONE):
            raise BlackBoxFallback(
                f"{self._step_description}, on numbers that an earlier step has changed,"
            )


def compose_functions(first: TableFunction, second: Callable[..., Any]) -> TableFunction:
    """Return the function that applies `first` and then `second`."""
    return lambda table: second(first(table))


def _apply_kind(traces: list[ColumnTrace], kind: TransformKind) -> list[ColumnTrace]:
    """Return the traces after a step of the given `kind`."""
    return [trace._replace(kind=max(trace.kind, kind)) for trace in traces]


def _repeat_traces(traces: list[ColumnTrace], counts: Any) -> list[ColumnTrace]:
    """Repeat each trace, as `numpy.repeat` does."""
    return [traces[index] for index in np.repeat(np.arange(len(traces)), counts)]
