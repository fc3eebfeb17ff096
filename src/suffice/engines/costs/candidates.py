"""Finite lists of the values that a feature may move to, in ascending cost."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.points import Point
from suffice.space.domains import Choices, FeatureValue, Range, is_number
from suffice.space.moves import FeatureMoves
from suffice.tabular.columns import build_column

if TYPE_CHECKING:
    from suffice.engines.base import Engine

SAMPLE_SIZE = 32
UNBOUNDED_RADIUS = 1e6  # times the magnitude of the cheapest value


class Candidates(NamedTuple):
    """Values of one feature, in ascending cost, and nearest first among equal costs.

    Attributes
    ----------
    values, codes
        The values, of which the first is the cheapest of all, and the engine's codes of them.
    extra_costs
        The cost of each, less that of the first.
    is_complete
        Every move that was asked for is listed, or one that is no dearer and has the same outputs.
    """

    values: list[FeatureValue]
    codes: Point
    extra_costs: FloatArray
    is_complete: bool


def list_candidates(
    engine: Engine, feature: int, moves: FeatureMoves, slack: float, max_count: int
) -> Candidates:
    """List the moves of a feature that the model distinguishes.

    Parameters
    ----------
    engine, feature, moves
        The model, the feature's index and its moves.
    slack
        Only the moves whose extra cost is below it are listed.
    max_count
        A range with more numbers is sampled, unless the engine divides it into constant intervals.

    Returns
    -------
    Candidates
    """
    domain, numbers, is_complete = moves.domain, np.empty(0), True
    if not (isinstance(domain, Range) and engine.used_features >> feature & 1):
        return build_candidates(engine, feature, moves, numbers, slack)
    if intervals := engine.get_constant_intervals(feature, domain):
        numbers = moves.find_nearest(*intervals)
    elif moves.fixed_cost - moves.compute_cost(moves.cheapest_value) < slack:
        low, high = float(domain.low), float(domain.high)
        if moves.unit_cost:
            radius = abs(moves.cheapest_value - moves.original) + slack / moves.unit_cost
            low, high = max(low, moves.original - radius), min(high, moves.original + radius)
        step = moves.grid.step / moves.grid.scale if moves.grid else 0.0
        is_complete = high - low <= step * max_count
        if is_complete:
            numbers = np.arange(low, high + step, step) if step else np.array([low])
            numbers = moves.grid.find_neighbors(numbers - step / 1024)[1] if moves.grid else numbers
        else:
            numbers = _sample_numbers(moves, low, high)
        numbers = moves.find_nearest(numbers, numbers)
    candidates = build_candidates(engine, feature, moves, numbers, slack)
    return candidates._replace(is_complete=is_complete)


def build_candidates(
    engine: Engine, feature: int, moves: FeatureMoves, numbers: FloatArray, slack: float
) -> Candidates:
    """List the cheapest value, the discrete moves and some numbers.

    Parameters
    ----------
    engine, feature, moves, slack
        As in `list_candidates`.
    numbers
        Results of `moves.find_nearest`.

    Returns
    -------
    Candidates
    """
    cheapest, domain = moves.cheapest_value, moves.domain
    values = [*map(moves.convert_number, numbers[~np.isnan(numbers)].tolist())]
    if domain and engine.used_features >> feature & 1:
        values += domain.values if isinstance(domain, Choices) else [None] * domain.missing
    values = [*dict.fromkeys([cheapest, *values])]
    if is_number(cheapest) and all(map(is_number, values)):
        values.sort(key=lambda value: abs(value - cheapest) if value != cheapest else 0)
    costs = np.array([*map(moves.compute_cost, values)]) - moves.compute_cost(cheapest)
    order = np.argsort(costs, kind="stable")[: max(1, np.count_nonzero(costs < slack))]
    values = [values[index] for index in order.tolist()]
    codes = engine.masked_evaluator.encode_column(feature, build_column(values))
    return Candidates(values, codes, costs[order], is_complete=True)


def _sample_numbers(moves: FeatureMoves, low: float, high: float) -> FloatArray:
    """Return numbers from `low` to `high`: evenly spaced, and near the cheapest value."""
    center = moves.find_nearest(np.array([low]), np.array([high])).item()
    radius = UNBOUNDED_RADIUS * max(1.0, abs(center))
    is_bounded = max(-low, high) < radius**2
    if not is_bounded:
        low, high = max(low, center - radius), min(high, center + radius)
    fractions = np.geomspace(1e-3 if is_bounded else 1e-8, 0.1, SAMPLE_SIZE // 4)
    near = center + np.outer([low - center, high - center], fractions).ravel()
    numbers = np.append(np.linspace(low, high, SAMPLE_SIZE // 2), near)
    return np.concatenate(moves.grid.find_neighbors(numbers)) if moves.grid else numbers
