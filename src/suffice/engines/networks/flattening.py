"""Conversion of a network to the kernels' arrays, with extra layers that compute an objective."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.cost_search import Requirement
from suffice.engines.networks.encoding import PiecewiseEncoder
from suffice.engines.networks.kernels.layout import LAYER, UNIT, FlatNetwork
from suffice.models.network import Layer, Network
from suffice.models.outputs.objectives import LinearObjective, NonlinearObjective
from suffice.models.outputs.ordinal import ClassRankObjective
from suffice.models.outputs.softmax import SoftmaxObjective

KERNEL_RELATIVE_ERROR = 2.0**-38  # far above float64's, so that it covers the kernels' own rounding


class _AffineTerms(NamedTuple):
    """Affine functions of one layer's outputs, with a column of `weights` for each."""

    weights: FloatArray
    offsets: FloatArray

    def multiply_by(self, matrix: FloatArray) -> _AffineTerms:
        """Return the linear combinations of the terms that the columns of `matrix` give."""
        return _AffineTerms(self.weights @ matrix, self.offsets @ matrix)


def flatten_network(
    model: Network,
    encoder: PiecewiseEncoder,
    objective_layers: Sequence[Layer],
    *,
    uses_softplus: bool = False,
) -> FlatNetwork:
    """Pack a network and an objective into arrays.

    Parameters
    ----------
    model
        The network.
    encoder
        The pieces that give its inputs.
    objective_layers
        The layers that reduce its raw outputs to one unit.
    uses_softplus
        Whether the rectifiers of `objective_layers` are softplus instead of ReLU.

    Returns
    -------
    FlatNetwork
    """
    layers = [*model.layers, *objective_layers]
    widths = [len(layer.bias) for layer in layers]
    stops = np.cumsum(widths)
    weight_starts = np.cumsum([0, *(layer.weights.size for layer in layers[:-1])])
    relative_errors = [_compute_relative_error(layer, model) for layer in layers]

    units = np.zeros(stops[-1], UNIT)
    units["bias"] = np.concatenate([layer.bias for layer in layers])
    units["bias"][: widths[0]] += encoder.baseline @ layers[0].weights
    units["slope"] = np.concatenate([layer.slopes for layer in layers])
    units["bias_magnitude"] = np.concatenate([layer.bias_magnitudes for layer in layers])
    units["relative_error"] = np.repeat(relative_errors, widths)
    if uses_softplus:
        objective_units = units[stops[len(model.layers) - 1] :]
        objective_units["is_softplus"] = objective_units["slope"] == 0
    return FlatNetwork(
        layers=np.array([*zip(stops - widths, stops, weight_starts, strict=True)], LAYER),
        model_layer_count=len(model.layers),
        units=units,
        weights=np.concatenate([layer.weights.ravel() for layer in layers]),
        weight_magnitudes=model.flat_weight_magnitudes,
        entries=encoder.entries,
        piece_starts=encoder.piece_starts,
        baseline=encoder.baseline,
    )


def build_level_layers(objective: NonlinearObjective, level: float) -> list[Layer] | None:
    """Express `objective > level` as a comparison of two groups of affine terms.

    A softmax probability is above a level exactly where one log-sum-exp of the raw outputs exceeds
    another, and a class rank where one maximum does.

    Parameters
    ----------
    objective
        A `SoftmaxObjective`, whose layers need softplus units, or a `ClassRankObjective`.
    level
        A value of the objective.

    Returns
    -------
    list[Layer] | None
        Layers whose single output is at least 0 wherever `objective > level`. None if one group is
        empty, so that the comparison does not depend on the raw outputs.
    """
    if isinstance(objective, SoftmaxObjective):
        coefficients = objective.compute_coefficients(level)
        with np.errstate(divide="ignore"):
            terms = _AffineTerms(np.eye(len(coefficients)), np.log(np.abs(coefficients)))
    else:
        assert isinstance(objective, ClassRankObjective)
        coefficients = np.where(objective.ranks > level, 1.0, -1.0)
        if len(coefficients) == 2:  # a binary classifier may have one output, or its own threshold
            rival = objective.decisions[0].rivals[0]
            weights = np.outer(np.array(rival.objective), [0, 1])
            terms = _AffineTerms(weights, np.array([rival.win_threshold, 0]))
        else:
            terms = _AffineTerms(np.eye(len(coefficients)), np.zeros(len(coefficients)))
    positive, negative = np.flatnonzero(coefficients > 0), np.flatnonzero(coefficients < 0)
    if not (len(positive) and len(negative)):
        return None
    order = [*positive, *negative]
    terms = _AffineTerms(terms.weights[:, order], terms.offsets[order])
    return _build_max_difference_layers(terms, len(positive))


def build_requirement_network(
    model: Network, encoder: PiecewiseEncoder, requirements: Sequence[Requirement]
) -> FlatNetwork | None:
    """Express some requirements as one objective unit, which is at least 0 where all are met.

    Parameters
    ----------
    model, encoder
        As in `flatten_network`.
    requirements
        Any number of linear ones, or one nonlinear one, with finite thresholds.

    Returns
    -------
    FlatNetwork | None
        None for other requirements, and for those that do not depend on the raw outputs.
    """
    objectives = [requirement.objective for requirement in requirements]
    thresholds = [requirement.threshold for requirement in requirements]
    if not (requirements and np.isfinite(thresholds).all()):
        return None
    if all(isinstance(objective, LinearObjective) for objective in objectives):
        # The least surplus is 0 less the greatest shortfall.
        weights = np.vstack([np.zeros(model.output_count), -np.array(objectives)]).T
        terms = _AffineTerms(weights, np.array([0.0, *thresholds]))
        return flatten_network(model, encoder, _build_max_difference_layers(terms, 1))
    if len(objectives) > 1 or isinstance(objectives[0], LinearObjective):
        return None
    layers = build_level_layers(objectives[0], math.nextafter(thresholds[0], -math.inf))
    uses_softplus = isinstance(objectives[0], SoftmaxObjective)
    return flatten_network(model, encoder, layers, uses_softplus=uses_softplus) if layers else None


def _build_max_difference_layers(terms: _AffineTerms, positive_count: int) -> list[Layer]:
    """Return layers for the maximum of the first `positive_count` terms less that of the others.

    Each layer halves both groups, since `max(a, b)` is `b + relu(a - b)`. With softplus in place
    of ReLU, that is `log(exp(a) + exp(b))`.
    """
    layers, counts = [], [positive_count, len(terms.offsets) - positive_count]
    while max(counts) > 1:
        term_count = sum(counts)
        firsts = [*range(0, counts[0] - 1, 2), *range(counts[0], term_count - 1, 2)]
        seconds = np.add(firsts, 1)
        differences, slopes = np.eye(term_count), np.ones(term_count)
        differences[seconds, firsts] = -1
        slopes[firsts] = 0
        layers.append(Layer.from_weights(*terms.multiply_by(differences))._replace(slopes=slopes))
        maxima = np.delete(abs(differences), seconds, axis=1)
        terms = _AffineTerms(maxima, np.zeros(maxima.shape[1]))
        counts = [(count + 1) // 2 for count in counts]
    return [*layers, Layer.from_weights(*terms.multiply_by(np.array([[1.0], [-1.0]])))]


def _compute_relative_error(layer: Layer, model: Network) -> float:
    """Return a bound on the error of the layer's sums, relative to their terms' magnitudes."""
    error = layer.rounding_ulps * (2.0**-24 if model.is_float32 else 2.0**-53)
    return KERNEL_RELATIVE_ERROR + error / (1 - error)
