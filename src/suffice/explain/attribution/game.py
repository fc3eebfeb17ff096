"""Shapley values of one game: by the engine's solver, by enumeration, or by sampling.

The players are the families. A coalition's payoff is the mean raw score of the points that take
its features from the row, and the others from a background row.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import BoolArray, FloatArray, IntArray
from suffice._utils.bitsets import list_members
from suffice.engines.base import Engine
from suffice.engines.points import MAX_BATCH_CODES, Point
from suffice.engines.shapley import BackgroundRows, ProgressCheck
from suffice.exceptions import Timeout
from suffice.explain.attribution.background import ListedBackground, ShapleyBackground
from suffice.explain.sampling.distributions import DeadlineCheck
from suffice.models.outputs.raw_scores import RawScore
from suffice.space.families import FamilyPartition

MAX_ENUMERATED_POINTS = 2**17
MAX_ENUMERATED_CODES = 2**22  # of the background, which is searched for duplicates
SAMPLED_POINTS = 2**15  # in all the rounds together, unless the players are too many
ROUND_COUNT = 32  # independent estimates, whose spread gives the standard errors
MIN_ROUND_COUNT = 4  # for an estimate that a timeout cuts short
RELATIVE_NOISE = 1e-13  # of the payoffs; a smaller value is what cancellation left of 0


class ShapleyValues(NamedTuple):
    """Each player's value, and the payoffs of the empty and the full coalition.

    If the values are sampled, `draws` orders of the players gave them, with `standard_errors`.
    """

    values: FloatArray
    baseline: float
    raw_score: float
    standard_errors: FloatArray | None = None
    draws: int = 0
    timed_out: bool = False


class ShapleyGame:
    """The game of moving from a background to any row.

    Parameters
    ----------
    engine, raw_score
        The payoff.
    families
        The players.
    background
        Where the features outside a coalition come from.
    budget_fraction
        Scales `MAX_ENUMERATED_POINTS` and `SAMPLED_POINTS`.
    """

    def __init__(
        self,
        engine: Engine,
        raw_score: RawScore,
        families: FamilyPartition,
        background: ShapleyBackground,
        budget_fraction: float = 1.0,
    ) -> None:
        self._max_enumerated_points = MAX_ENUMERATED_POINTS * budget_fraction
        self._sampled_points = int(SAMPLED_POINTS * budget_fraction)
        self._engine, self._raw_score, self._background = engine, raw_score, background
        self._players = families.family_indices.astype(np.int64)
        self._player_count = len(families.names)
        self._used_features = np.array(list_members(engine.masked_evaluator.used_features), np.intp)
        self._background_scores = np.zeros(0)
        if isinstance(background, ListedBackground):
            self._background_scores = raw_score.evaluate(background.outputs)

    def compute_exact(self, points: Point, check: ProgressCheck) -> list[ShapleyValues] | None:
        """Compute the values of each point with the engine's solver, if it applies."""
        solver, weights = self._engine.shapley_solver, self._raw_score.weights
        if not (solver and weights and isinstance(self._background, ListedBackground)):
            return None
        matrix = solver.compute_values(weights, self._players, points, self._background.rows, check)
        baseline, scores = self._background_scores.mean(), self._evaluate(points)
        matrix = _remove_noise(matrix, baseline, scores[:, None])
        return [
            ShapleyValues(values, float(baseline), score)
            for values, score in zip(matrix, scores.tolist(), strict=True)
        ]

    def enumerate_coalitions(self, point: Point, check: ProgressCheck) -> ShapleyValues | None:
        """Compute the values of `point` from every coalition, if those are few enough."""
        if not isinstance(self._background, ListedBackground):
            return None
        rows = self._background.rows
        if rows.row_count * len(point) > MAX_ENUMERATED_CODES:
            return None
        codes, counts = rows.get_summary(_count_distinct_rows, partial(_count_distinct_rows, rows))
        others = self._expand_codes(point, codes)
        # A player with the same codes in both rows adds nothing, and needs no coalitions.
        is_active = self._find_differing_players(point, others)
        sizes = is_active.sum(axis=1)
        point_counts = 2.0 ** sizes.clip(max=64)
        if point_counts.sum() > self._max_enumerated_points:
            return None
        values = np.zeros(self._player_count)
        for size in np.unique(sizes[sizes > 0]).tolist():
            group = sizes == size
            # Each active player's bit in a coalition. Others take any bit, which changes no code.
            bits = np.maximum(is_active[group].cumsum(axis=1) - 1, 0)
            first_index = point_counts[sizes < size].sum()
            check_index = partial(_check_index, check, first_index, point_counts.sum())
            payoffs = self._evaluate_coalitions(point, others[group], bits, 1 << size, check_index)
            row_values = _apply_shapley_formula(payoffs, size) * counts[group, None]
            np.add.at(values, np.nonzero(is_active[group])[1], row_values.ravel())
        baseline, score = self._background_scores.mean(), self._evaluate(point[None])[0]
        values = _remove_noise(values / rows.row_count, baseline, score)
        return ShapleyValues(values, float(baseline), float(score))

    def sample_orders(
        self, point: Point, seed: int, check: DeadlineCheck, max_draws: float = math.inf
    ) -> ShapleyValues:
        """Estimate the values of `point` from random orders of the players (Castro et al., 2009).

        Each round takes a sample of the background, and for each of its rows one order and the
        reverse. What the values then lack of the gap is shared in proportion to their magnitudes,
        so that a player who never raises the payoff never gets a positive value.

        Parameters
        ----------
        point, seed
            The row, and the seed of the draws.
        check
            Raises `Timeout` to end the sampling. It propagates before `MIN_ROUND_COUNT` rounds.
        max_draws
            Ends the sampling as a timeout did.

        Returns
        -------
        ShapleyValues
        """
        row_rng, order_rng = np.random.default_rng(seed).spawn(2)
        row_count = max(1, self._sampled_points // (2 * ROUND_COUNT * (self._player_count + 1)))
        score = float(self._evaluate(point[None])[0])
        is_listed = isinstance(self._background, ListedBackground)
        rounds: list[FloatArray] = []
        try:
            while len(rounds) < min(ROUND_COUNT, max(MIN_ROUND_COUNT, max_draws / row_count / 2)):
                others = self._expand_codes(point, self._draw_rows(row_rng, row_count))
                rounds.append(self._average_marginals(point, others, order_rng, check))
        except Timeout:
            if len(rounds) < MIN_ROUND_COUNT:
                raise
        estimates = np.array(rounds)
        gaps, means = estimates.sum(axis=1), estimates.mean(axis=0)
        baseline = self._background_scores.mean() if is_listed else score - gaps.mean()
        shares = abs(means) if means.any() else np.ones(len(means))
        residuals = score - baseline - gaps if is_listed else np.zeros(len(gaps))
        estimates += np.outer(residuals, shares / shares.sum())
        values = estimates.mean(axis=0)
        errors = np.hypot(estimates.std(axis=0, ddof=1) / math.sqrt(len(rounds)), values - means)
        return ShapleyValues(
            _remove_noise(values, baseline, score),
            float(baseline),
            score,
            errors,
            draws=2 * row_count * len(rounds),
            timed_out=len(rounds) < ROUND_COUNT,
        )

    @cached_property
    def _ranked_rows(self) -> NDArray[np.intp]:
        """The indices of a listed background's rows, in ascending order of raw score."""
        return np.argsort(self._background_scores, kind="stable")

    def _draw_rows(self, rng: np.random.Generator, count: int) -> Point:
        """Draw rows' codes: of a list, one from each of `count` equal strata by raw score."""
        if not isinstance(self._background, ListedBackground):
            return self._background(rng, count)
        size = len(self._ranked_rows)
        ranks = (np.arange(count) * size + rng.integers(size, size=count)) // count
        return self._background.rows.read_codes(self._ranked_rows[ranks])

    def _average_marginals(
        self, point: Point, others: Point, rng: np.random.Generator, check: DeadlineCheck
    ) -> FloatArray:
        """Return the mean marginal contributions, over an order and its reverse for each row."""
        active = np.flatnonzero(self._find_differing_players(point, others).any(axis=0))
        forward = rng.permuted(np.tile(np.arange(len(active)), (len(others), 1)), axis=1)
        steps = np.zeros((2 * len(others), self._player_count), np.intp)  # at which each one joins
        steps[:, active] = np.vstack([forward, len(active) - 1 - forward])
        others, count = np.vstack([others, others]), len(active) + 1
        payoffs = self._evaluate_coalitions(
            point, others, steps, count, lambda _: check(), are_prefixes=True
        )
        marginals = np.zeros(self._player_count)
        marginals[active] = np.take_along_axis(np.diff(payoffs), steps[:, active], 1).mean(axis=0)
        return marginals

    def _evaluate_coalitions(
        self,
        point: Point,
        others: Point,
        positions: NDArray[Any],
        count: int,
        check_index: Callable[[int], None],
        *,
        are_prefixes: bool = False,
    ) -> FloatArray:
        """Return the raw scores of `count` coalitions for each of the points `others`.

        `positions` has the shape (others, players). Coalition `c` has the players whose position is
        a set bit of `c` or, if `are_prefixes`, is less than `c`. `check_index` takes the number of
        scores so far.
        """
        scores, start = np.empty(len(others) * count), 0
        positions = positions[:, self._players]
        while start < len(scores):
            check_index(start)
            limit = self._engine.masked_evaluator.max_points_per_call  # a slow model lowers it
            stop = min(len(scores), start + min(limit, MAX_BATCH_CODES // len(point) + 1))
            rows, coalitions = np.divmod(np.arange(start, stop), count)
            if are_prefixes:
                is_member = positions[rows] < coalitions[:, None]
            else:
                is_member = coalitions[:, None] >> positions[rows] & 1
            scores[start:stop] = self._evaluate(np.where(is_member, point, others[rows]))
            start = stop
        return scores.reshape(len(others), count)

    def _evaluate(self, points: Point) -> FloatArray:
        """Return the raw score of each point."""
        return self._raw_score.evaluate(self._engine.compute_outputs(points).T)

    def _expand_codes(self, point: Point, codes: Point) -> Point:
        """Convert codes of the used features to points, with those of `point` in the others."""
        points = np.tile(point, (codes.shape[1], 1))
        points[:, self._used_features] = codes.T
        return points

    def _find_differing_players(self, point: Point, others: Point) -> BoolArray:
        """Return whether each of the points `others` differs from `point` in each player."""
        is_same = (others == point) | (np.isnan(others) & np.isnan(point))
        order = np.argsort(self._players, kind="stable")
        starts = np.searchsorted(self._players[order], np.arange(self._player_count))
        return np.logical_or.reduceat(~is_same[:, order], starts, axis=1)


def _count_distinct_rows(rows: BackgroundRows) -> tuple[Point, IntArray]:
    """Return the codes of the distinct `rows`, and how often each occurs."""
    codes = rows.read_codes(slice(None))
    keys = np.zeros((rows.row_count, len(codes) + 1))  # not empty, even if no feature is used
    keys[:, 1:] = codes.T
    row_bytes = keys.view(np.dtype((np.void, keys[0].nbytes)))[:, 0]
    _, indices, counts = np.unique(row_bytes, return_index=True, return_counts=True)
    return codes[:, indices], counts


def _check_index(check: ProgressCheck, first_index: float, count: float, index: int) -> None:
    """Report that `first_index + index` of `count` points are scored."""
    check((first_index + index) / count)


def _apply_shapley_formula(payoffs: FloatArray, size: int) -> FloatArray:
    """Return the values of `size` players in each game, from payoffs indexed by coalition."""
    size_weights = np.array([1 / (size * math.comb(size - 1, count)) for count in range(size)])
    weights = size_weights[np.bitwise_count(np.arange(1 << (size - 1)))]
    values = np.empty((len(payoffs), size))
    for player in range(size):
        marginals = np.diff(payoffs.reshape(len(payoffs), -1, 2, 1 << player), axis=2)
        values[:, player] = (marginals.reshape(len(payoffs), -1) * weights).sum(axis=1)
    return values


def _remove_noise(values: FloatArray, baseline: Any, scores: Any) -> FloatArray:
    """Return `values` with 0 in place of those that are mere rounding errors."""
    magnitudes = abs(values).sum(axis=-1, keepdims=True) + abs(baseline) + abs(scores)
    return np.where(abs(values) <= RELATIVE_NOISE * magnitudes, 0.0, values)
