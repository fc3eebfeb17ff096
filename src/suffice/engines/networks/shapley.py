"""The `ShapleySolver` of linear models, whose raw outputs are sums of one term for each feature."""

from functools import partial

import numpy as np

from suffice._utils.arrays import FloatArray, IntArray
from suffice.engines.networks.encoding import PiecewiseEncoder
from suffice.engines.networks.kernels.layout import COORDINATE, PIECE
from suffice.engines.points import MAX_BATCH_CODES, Point
from suffice.engines.shapley import BackgroundRows, ProgressCheck
from suffice.models.outputs.objectives import LinearObjective


class LinearShapleySolver:
    """A feature's Shapley value is its term, minus the mean of that term over the background.

    Parameters
    ----------
    encoder
        The map from features to the model's inputs.
    weights
        The model's coefficients, of shape (inputs, outputs).
    """

    def __init__(self, encoder: PiecewiseEncoder, weights: FloatArray) -> None:
        self._encoder, self._weights = encoder, weights

    def compute_values(
        self,
        objective: LinearObjective,
        players: IntArray,
        points: Point,
        background: BackgroundRows,
        check_progress: ProgressCheck,
    ) -> FloatArray:
        entries, piece_sizes = self._encoder.entries, np.diff(self._encoder.piece_starts)
        entry_pieces = np.arange(len(piece_sizes)).repeat(piece_sizes)
        entry_weights = (self._weights @ objective)[entries["input"]]
        offsets, factors = (
            np.bincount(entry_pieces, entry_weights * entries[name], len(piece_sizes))
            for name in ("offset", "factor")
        )
        compute_terms = partial(self._compute_terms, offsets, factors)

        def compute_mean_terms() -> FloatArray:
            totals = np.zeros(len(players))
            for chunk in background.iter_chunks(MAX_BATCH_CODES // len(players) + 1):
                check_progress(chunk.start / background.row_count)
                totals += compute_terms(background.read_codes(chunk).T).sum(axis=0)
            return totals / background.row_count

        mean_terms = background.get_summary((self, objective), compute_mean_terms)
        values = np.zeros((players.max() + 1, len(points)))
        np.add.at(values, players, (compute_terms(points) - mean_terms).T)
        return values.T

    def compile_kernels(self) -> None:
        """Do nothing, since this solver has no kernel."""

    def _compute_terms(self, offsets: FloatArray, factors: FloatArray, points: Point) -> FloatArray:
        """Return each feature's term at each point, given the affine function of each piece."""
        encoded = self._encoder.encode_points(points)
        pieces = encoded[:, PIECE].astype(np.intp)
        slopes = factors[pieces]
        # A feature that the model ignores may have no finite coordinate.
        return np.asarray(offsets[pieces] + slopes * np.where(slopes, encoded[:, COORDINATE], 0))
