"""Detection of a model that was refitted or modified after it was loaded.

A prediction costs more than most proofs, so there are two levels. Before every answer, a
`MutationDetector` compares the model's attributes with a snapshot, which takes microseconds. For
changes that attributes do not show, a monitor occasionally repeats known predictions:
`ProbeMonitor` for a white-box model, and `BlackBoxMonitor` for a black box.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from operator import is_
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any
from weakref import ProxyTypes

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.exceptions import ModelChangedError, SufficeError
from suffice.models.fingerprint import compute_object_digest
from suffice.models.introspection import get_library_name

MAX_OBJECT_COUNT = 512  # objects in one snapshot
MAX_COMPARED_ITEMS = 1024  # of a longer container, only the length is compared
MAX_TRAVERSED_ITEMS = 32  # of a longer container, only the tuples are traversed
MAX_COMPARED_BYTES = 2**15  # the values of a larger array are not compared

PROBE_TIME_FRACTION = 0.02  # of the elapsed time
MAX_PROBE_INTERVAL = 5.0  # seconds
PROBE_TOLERANCE = 1e-5  # relative to each prediction

IDLE_SECONDS = 5.0  # after a longer pause, a black box's external state may have changed
MAX_REFERENCE_COUNT = 64
MAX_REFERENCES_PER_CALL = 16
REFERENCE_TOLERANCE = 1e-4  # relative to the largest output

_MODEL_METHODS = ("fit", "predict", "predict_proba", "transform", "forward")
_ESTIMATOR_LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm", "catboost")
_LEAF_TYPES = {str, float, int, bool, NoneType, *ProxyTypes}
# A booster keeps its state in native code, where only these methods reveal it.
_BOOSTER_GETTERS = ("num_boosted_rounds", "current_iteration", "attributes")


class MutationDetector:
    """Detects mutations of a model object, or of the objects that a function refers to.

    A mutation alone does not imply a change, since a model may keep counters or caches, or be
    refitted to the same parameters. It only triggers a slower comparison.

    Parameters
    ----------
    model
        The user's object or function.
    is_equivalent
        The slower comparison, which returns whether `model` still has its original parameters. By
        default, it compares digests of the library estimators and tensors that `model` refers to.

    Attributes
    ----------
    mutation_count
        The number of times that a mutation was detected and passed that comparison.
    """

    def __init__(self, model: Any, is_equivalent: Callable[[], bool] | None = None) -> None:
        self.mutation_count = 0
        self._model, self._is_equivalent = model, is_equivalent
        self._snapshot = _Snapshot(model)
        self._digests = None if is_equivalent else self._snapshot.compute_digests()

    def __reduce__(self) -> tuple[Any, ...]:
        # A snapshot compares identities, so a copy of the model needs its own.
        return MutationDetector, (self._model, self._is_equivalent)

    def validate_unchanged(self) -> None:
        """Raise `ModelChangedError` if a mutation has changed the model's parameters."""
        if not self._snapshot.has_changed():
            return
        snapshot = _Snapshot(self._model)
        if self._is_equivalent:
            is_equivalent = self._is_equivalent()
        else:
            is_equivalent = snapshot.compute_digests() == self._digests
        if not is_equivalent:
            raise ModelChangedError
        self._snapshot = snapshot
        self.mutation_count += 1

    @contextmanager
    def ignore_mutations(self) -> Iterator[None]:
        """Validate the model, then accept any mutation that it makes while it is called."""
        self.validate_unchanged()
        yield
        if self._snapshot.has_changed():
            self._snapshot = _Snapshot(self._model)


class ProbeMonitor:
    """Repeats a white-box model's predictions on fixed inputs, in a small fraction of the time.

    Parameters
    ----------
    predict
        The library's own prediction function. It reports a failure as a `SufficeError`.
    codes
        The encoded probe rows, of shape (rows, inputs).
    """

    def __init__(self, predict: Callable[[FloatArray], Any], codes: FloatArray) -> None:
        self._predict, self._codes = predict, codes
        self._next_check_time = 0.0
        self._expected = self._predict_probes()

    def validate_unchanged(self) -> None:
        """Raise `ModelChangedError` if a check is due and a prediction differs or fails."""
        if time.monotonic() < self._next_check_time:
            return
        with suppress(SufficeError, ValueError):
            actual = self._predict_probes()
            if np.allclose(actual, self._expected, PROBE_TOLERANCE, atol=0, equal_nan=True):
                return
        self._next_check_time = 0.0
        raise ModelChangedError

    def _predict_probes(self) -> FloatArray:
        """Return the current predictions, and schedule the next check by their duration."""
        start_time = time.monotonic()
        predictions = np.asarray(self._predict(self._codes.copy()), float)
        interval = (time.monotonic() - start_time) / PROBE_TIME_FRACTION
        self._next_check_time = start_time + min(interval, MAX_PROBE_INTERVAL)
        return predictions


class BlackBoxMonitor:
    """Repeats some of a black box's earlier predictions after a mutation or an idle period.

    Parameters
    ----------
    predict
        Maps points of shape (points, features) to outputs, bypassing any cache.
    mutation_detector
        The black box's detector, which several monitors may share.
    """

    def __init__(
        self, predict: Callable[[FloatArray], FloatArray], mutation_detector: MutationDetector
    ) -> None:
        mutation_detector.validate_unchanged()
        self._predict, self._detector = predict, mutation_detector
        self._references: list[tuple[FloatArray, FloatArray]] = []  # each a point and its outputs
        self._mutation_count = mutation_detector.mutation_count
        self._last_use_time = time.monotonic()

    def record_outputs(self, points: FloatArray, outputs: FloatArray) -> None:
        """Keep a few `points` of one call as references, and restart the idle period."""
        capacity = MAX_REFERENCE_COUNT - len(self._references)
        count = min(capacity, MAX_REFERENCES_PER_CALL, len(points))
        if count > 0:
            indices = np.linspace(0, len(points) - 1, count).astype(int)
            self._references += zip(points[indices], outputs[indices], strict=True)
        self._last_use_time = time.monotonic()

    def validate_unchanged(self) -> None:
        """Raise `ModelChangedError` if the parameters or the reference outputs have changed."""
        self._detector.validate_unchanged()
        mutation_count = self._detector.mutation_count
        is_idle = time.monotonic() >= self._last_use_time + IDLE_SECONDS
        if self._references and (is_idle or mutation_count != self._mutation_count):
            points, expected = map(np.array, zip(*self._references, strict=True))
            errors = np.abs(self._predict(points) - expected)
            if (errors > REFERENCE_TOLERANCE * np.abs(expected).max()).any():
                raise ModelChangedError
        self._mutation_count, self._last_use_time = mutation_count, time.monotonic()


class _Snapshot:
    """The state of the objects that are reachable from a model, traversed breadth first."""

    def __init__(self, model: Any) -> None:
        self._identity_readers: list[Callable[[], Iterable[Any]]] = []  # compared with `is`
        self._value_readers: list[Callable[[], Any]] = []  # compared with `==`
        self._estimators: list[Any] = []  # the outermost library estimators
        self._tensors: list[Any] = []
        queue, visited_ids = [(model, False)], {id(model)}
        for node, is_in_estimator in islice(queue, MAX_OBJECT_COUNT):
            if not is_in_estimator and _is_library_estimator(node):
                self._estimators.append(node)
                is_in_estimator = True
            for child in self._track_object(node, is_in_estimator):
                if id(child) not in visited_ids and type(child) not in _LEAF_TYPES:
                    visited_ids.add(id(child))
                    queue.append((child, is_in_estimator))
        self._objects, self._values = self._read_state()

    def compute_digests(self) -> list[str]:
        """Return a digest of the current parameters of each estimator and tensor."""
        digests = map(compute_object_digest, self._estimators)
        return [*digests, *map(_compute_checksum, self._tensors)]

    def has_changed(self) -> bool:
        """Return whether any tracked state differs from the snapshot."""
        objects, values = self._read_state()
        if len(objects) != len(self._objects) or values != self._values:
            return True
        return not all(map(is_, objects, self._objects, strict=True))

    def _read_state(self) -> tuple[list[Any], list[Any]]:
        """Return the current results of the identity readers and of the value readers."""
        objects: list[Any] = []
        for read in self._identity_readers:
            objects += read()
        return objects, [read() for read in self._value_readers]

    def _track_object(self, node: Any, is_in_estimator: bool) -> Iterable[Any]:
        """Register the readers of `node`, and return its children to traverse."""
        if isinstance(node, np.ndarray):
            if node.nbytes <= MAX_COMPARED_BYTES:
                self._value_readers.append(node.tobytes)
        elif isinstance(node, list | tuple | dict):
            if len(node) <= MAX_COMPARED_ITEMS:
                items = self._track_items(node.values if isinstance(node, dict) else node.__iter__)
                is_short = len(items) <= MAX_TRAVERSED_ITEMS
                # The steps of a Pipeline are tuples, so even a long list of them is traversed.
                return [item for item in items if is_short or type(item) is tuple]
            self._value_readers.append(node.__len__)
        elif isinstance(node, MethodType):
            return [node.__self__]
        elif isinstance(node, partial):
            return [node.func, *node.args, *node.keywords.values()]
        elif isinstance(node, FunctionType):
            names = [name for name in _iterate_names(node.__code__) if name in node.__globals__]
            return [
                *self._track_items(partial(map, node.__globals__.get, names)),
                *self._track_items(partial(map, _get_cell_contents, node.__closure__ or ())),
                *self._track_items((node.__defaults__ or ()).__iter__),
            ]
        elif _has_model_method(node) or not (
            is_in_estimator or isinstance(node, ModuleType | type)
        ):
            return self._track_attributes(node)
        return []

    def _track_items(self, read: Callable[[], Iterable[Any]]) -> list[Any]:
        """Register an identity reader, and return its current items."""
        self._identity_readers.append(read)
        return list(read())

    def _track_attributes(self, node: Any) -> list[Any]:
        """Register the readers of an instance, and return its children to traverse."""
        node_type = type(node)
        if node_type.__name__ == "Booster":
            getters = [name for name in _BOOSTER_GETTERS if hasattr(node_type, name)]
            self._value_readers += [getattr(node, name) for name in getters]
        if hasattr(node_type, "named_buffers"):  # a PyTorch module
            tensors = [*node.parameters(), *node.buffers()]
            attributes = [vars(module).values() for module in node.modules()]
            self._tensors += tensors
            self._identity_readers += node.parameters, node.modules, lambda: chain(*attributes)
            self._value_readers.append(lambda: [*map(_get_tensor_state, tensors)])
        elif node_type.__dictoffset__:
            return self._track_items(lambda: vars(node).values())
        return []


def _is_library_estimator(node: Any) -> bool:
    """Return whether `node` is an estimator of a library whose state can be digested."""
    return hasattr(type(node), "fit") and get_library_name(type(node)) in _ESTIMATOR_LIBRARIES


def _has_model_method(node: Any) -> bool:
    """Return whether `node` looks like a model or a transformer."""
    return any(hasattr(type(node), name) for name in _MODEL_METHODS)


def _get_cell_contents(cell: CellType) -> Any:
    """Return the contents of a closure cell, or None if it is empty."""
    with suppress(ValueError):
        return cell.cell_contents
    return None


def _iterate_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _get_tensor_state(tensor: Any) -> Any:
    """Return PyTorch's version counter, and a checksum, since fused optimizers skip the counter."""
    return tensor.is_inference() or tensor._version, _compute_checksum(tensor)


def _compute_checksum(tensor: Any) -> str:
    """Return the sum of a small tensor as text, in which NaN equals NaN."""
    if tensor.nbytes > MAX_COMPARED_BYTES or tensor.is_meta:
        return ""
    return repr(tensor.sum().item())
