"""A cache through which a black box scores each point once.

A model's last bits can depend on a row's index in its batch, so a second call could break a tie.
"""

import math
import threading
import time

import numpy as np
from numpy.typing import NDArray

from suffice.engines.black_box.determinism import DeterminismMonitor
from suffice.engines.grid import MAX_SPACED_CODES, GridEncoder
from suffice.engines.points import MAX_BATCH_CODES, Point
from suffice.models.black_box import BlackBox
from suffice.models.change_detection import BlackBoxMonitor

MAX_DENSE_SIZE = 2**24  # floats: 128 MB
MAX_SPARSE_BYTES = 2**27
MAX_CALL_SECONDS = 0.25
CALL_OVERHEAD_POINTS = 2048  # the fixed cost of one call, in points: typical of a Pipeline


class PredictionCache:
    """An array over the whole space if that fits, and a bounded dictionary for other points.

    It also times the model's calls, and checks that the model is deterministic and unchanged.

    Parameters
    ----------
    model
        The black box.
    grid
        The codes of its features' values.

    Attributes
    ----------
    dense
        The outputs by flat index, with NaN for a point that has not been scored; or None.
    unscored_count
        The number of such points.
    max_batch_size
        The number of points that bounds the memory of one batch.
    total_cost, total_seconds
        Of all calls so far. The cost is in points, with `CALL_OVERHEAD_POINTS` for each call.
    seconds_per_point
        The lowest of any call.
    """

    def __init__(self, model: BlackBox, grid: GridEncoder) -> None:
        feature_count, output_count = len(grid.domains), model.output_count
        self._model = model
        self.grid = grid
        self.max_batch_size = max(MAX_SPACED_CODES, min(2**15, MAX_BATCH_CODES // feature_count))

        fits_dense = grid.size * output_count <= MAX_DENSE_SIZE
        self.dense = np.full((int(grid.size), output_count), np.nan) if fits_dense else None
        self.unscored_count = grid.size
        self._sparse: dict[bytes, bytes] = {}
        self._sparse_capacity = MAX_SPARSE_BYTES // (150 + 8 * (feature_count + output_count))
        self._lock = threading.RLock()

        self.total_cost = 0
        self.total_seconds = 0.0
        self.seconds_per_point = math.inf
        self._min_call_seconds = math.inf
        self._largest_call = 0, 0.0  # its points and seconds

        self._change_monitor = BlackBoxMonitor(self._predict_points, model.mutation_detector)
        self._determinism_monitor = DeterminismMonitor(self._predict_stable_outputs)

    def compute_outputs(self, points: Point) -> NDArray[np.float64]:
        """Return the outputs at `points`, and call the model on those that are not cached.

        Parameters
        ----------
        points
            Codes of the grid, of shape (n, features). They may lie outside the space.

        Returns
        -------
        NDArray[np.float64]
            Shape (n, outputs).

        Raises
        ------
        SufficeError
            If the model fails, has changed or is not deterministic.
        """
        if self.dense is None:
            return self._compute_sparse_outputs(points)
        indices = self.grid.ravel_points(points)
        if indices.min() >= 0:
            return self.compute_indexed_outputs(indices)
        outputs = np.empty((len(points), self._model.output_count))
        is_outside = indices < 0
        outputs[is_outside] = self._compute_sparse_outputs(points[is_outside])
        outputs[~is_outside] = self.compute_indexed_outputs(indices[~is_outside])
        return outputs

    def compute_indexed_outputs(self, indices: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return `compute_outputs` for the points with these flat `indices` into `dense`."""
        assert self.dense is not None
        if self.unscored_count:
            with self._lock:
                unscored = np.sort(indices[np.isnan(self.dense[indices, 0])])
                if len(unscored):
                    unscored = unscored[np.diff(unscored, prepend=-1) > 0]  # without duplicates
                    self.dense[unscored] = self._call_model(self.grid.unravel_indices(unscored))
                    self.unscored_count -= len(unscored)
        return self.dense[indices]

    def validate_unchanged(self) -> None:
        """Raise `SufficeError` if the model has changed, or was found not to be deterministic."""
        self._determinism_monitor.raise_if_failed()
        self._change_monitor.validate_unchanged()

    def limit_batch_size(self, max_size: int) -> int:
        """Return up to `max_size`, but less for a slow model, whose calls cannot be interrupted."""
        responsive_sizes = filter(self._is_responsive, (max_size, 8192, 1024, 128))
        return min(next(responsive_sizes, 16), max_size)

    @property
    def responsive_batch_size(self) -> int:
        """The greatest number of points to pass in one call."""
        return self.limit_batch_size(self.max_batch_size)

    def _is_responsive(self, point_count: int) -> bool:
        """Return whether such a call would be short, or take little longer than any call does."""
        if point_count * self.seconds_per_point <= MAX_CALL_SECONDS:
            return True
        largest_count, largest_seconds = self._largest_call
        if point_count > 16 * largest_count:  # too far to extrapolate
            return False
        overhead = self._min_call_seconds
        extra_seconds = (largest_seconds - overhead) * point_count / largest_count
        return extra_seconds <= max(MAX_CALL_SECONDS, overhead)

    def _compute_sparse_outputs(self, points: Point) -> NDArray[np.float64]:
        """Return the outputs through the dictionary, which is cleared when it is full."""
        keys = _convert_to_bytes(points)
        with self._lock:
            outputs = {key: self._sparse.get(key, b"") for key in keys}
            if new_keys := [key for key, value in outputs.items() if not value]:
                new_outputs = _convert_to_bytes(self._call_model(_convert_from_bytes(new_keys)))
                outputs.update(zip(new_keys, new_outputs, strict=True))
                if len(self._sparse) + len(new_keys) > self._sparse_capacity:
                    self._sparse.clear()
                self._sparse.update(zip(new_keys, new_outputs, strict=True))
        return _convert_from_bytes([outputs[key] for key in keys])

    def _call_model(self, points: Point) -> NDArray[np.float64]:
        """Score `points`, record the call's cost, and report the outputs to both monitors."""
        self.validate_unchanged()
        start_time = time.perf_counter()
        outputs = self._predict_points(points)
        seconds = time.perf_counter() - start_time
        self._change_monitor.record_outputs(points, outputs)
        self.total_cost += CALL_OVERHEAD_POINTS + len(points)
        self.total_seconds += seconds
        self.seconds_per_point = min(self.seconds_per_point, seconds / len(points))
        self._min_call_seconds = min(self._min_call_seconds, seconds)
        if len(points) >= self._largest_call[0]:
            self._largest_call = len(points), seconds
        stable_outputs = outputs[:, : self._model.stable_output_count]
        self._determinism_monitor.observe_batch(points, stable_outputs, self.limit_batch_size)
        return outputs

    def _predict_points(self, points: Point) -> NDArray[np.float64]:
        """Call the model without the cache."""
        return self._model.compute_outputs(self.grid.decode_columns(points), len(points))

    def _predict_stable_outputs(self, points: Point) -> NDArray[np.float64]:
        """Call the model without the cache, for the outputs that must repeat."""
        return self._predict_points(points)[:, : self._model.stable_output_count]


def _convert_to_bytes(matrix: NDArray[np.float64]) -> list[bytes]:
    """Return the bytes of each row."""
    rows: list[bytes] = np.ascontiguousarray(matrix).view(f"V{8 * matrix.shape[1]}")[:, 0].tolist()
    return rows


def _convert_from_bytes(rows: list[bytes]) -> NDArray[np.float64]:
    """Return the writable matrix with these rows."""
    return np.frombuffer(bytearray().join(rows)).reshape(len(rows), -1)
