"""The parts that a model's fingerprint digests. An in-memory model and its file have the same.

Records store these digests, so any change to the parts requires a new record format.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any
from weakref import ProxyTypes

import numpy as np
from numpy.typing import NDArray

from suffice._utils.hashing import compute_digest
from suffice.models.base import Model
from suffice.models.introspection import get_library_name
from suffice.models.network import Network
from suffice.models.trees import TreeEnsemble
from suffice.space.domains import normalize_value

MAX_DEPTH = 20  # of nested objects
MAX_PART_COUNT = 2**17  # in the digest of an object
# Attributes of an estimator that do not affect its predictions.
_IGNORED_PARAMETERS = {
    "copy",
    "memory",
    "n_jobs",
    "verbose",
    "verbose_feature_names_out",
    "_sklearn_output_config",
    "_transformers_feature_names_out",
}
_SAMPLE_OUTPUTS = np.array([-2.0, 0.25, 3.0])  # the head is identified by its values at these


def iterate_model_parts(model: Model, steps: Any = ()) -> Iterator[Any]:
    """Iterate over everything that determines a white-box model's predictions.

    Computed values are rounded to float32, because their last bits can depend on the machine.

    Parameters
    ----------
    model
        The imported model.
    steps
        The Pipeline steps that precede it.

    Yields
    ------
    object
        Arrays and plain values, for `compute_digest`.
    """
    sample_outputs = _SAMPLE_OUTPUTS * np.arange(1, model.output_count + 1)[:, None]
    yield np.float32(model.compute_predictions(sample_outputs))
    threshold = model.head.threshold
    yield threshold and (threshold.value, threshold.is_raw)
    yield [encoding.categories for encoding in model.inputs if encoding.is_index_coded]
    is_named = all(isinstance(name, str) for name in model.feature_names or [0])
    names = np.array(model.feature_names if is_named else range(len(model.inputs)), object)
    if isinstance(model, TreeEnsemble):
        yield from _iterate_ensemble_parts(model, names)
    else:
        assert isinstance(model, Network)
        yield from _list_network_parts(model, names)
    yield from iterate_object_parts(steps)


def iterate_object_parts(node: Any, ancestor_ids: tuple[int, ...] = ()) -> Iterator[Any]:
    """Iterate depth first over an arbitrary object's parameters and fitted state.

    Parameters
    ----------
    node
        Any object. A function is identified by its name alone.
    ancestor_ids
        The `id` of each object that contains `node`, which breaks cycles.

    Yields
    ------
    object
        Numeric arrays and plain values, for `compute_digest`.
    """
    if id(node) in ancestor_ids or len(ancestor_ids) > MAX_DEPTH:
        return
    if type(node) in ProxyTypes:  # its referent may have been collected
        return
    children: Iterable[Any] = ()
    if isinstance(node, str | bytes | int | float | np.generic | None):
        yield normalize_value(node) if isinstance(node, np.number | np.bool | np.str_) else node
    elif isinstance(node, bytearray):
        yield bytes(node)
    elif isinstance(node, np.ndarray):
        if node.dtype.kind in "biuf":
            yield node
        else:
            children = [node[name] for name in node.dtype.names or ()] or node.ravel().tolist()
    elif isinstance(node, list | tuple):
        children = node
    elif isinstance(node, set | frozenset):
        children = sorted(node, key=str)
    elif isinstance(node, Mapping):
        children = sorted(node.items(), key=lambda item: str(item[0]))
    elif name := _get_attribute(node, "__name__"):
        yield str(name)
        children = [_get_attribute(node, "__self__")]
    else:
        yield type(node).__name__
        children = [_get_state(node)]
    for child in children:
        yield from iterate_object_parts(child, (*ancestor_ids, id(node)))


def compute_object_digest(instance: Any) -> str:
    """Compute a digest of an arbitrary object's parameters and fitted state.

    Objects that all refer to each other have practically unlimited parts, so only the first
    `MAX_PART_COUNT` count.

    Parameters
    ----------
    instance
        Any object.

    Returns
    -------
    str
        A hexadecimal digest.
    """
    return compute_digest(islice(iterate_object_parts(instance), MAX_PART_COUNT))


def _iterate_ensemble_parts(model: TreeEnsemble, names: NDArray[Any]) -> Iterator[Any]:
    """Yield the base scores, splits and leaves, identifying each input by its entry in `names`."""
    yield np.array(model.base_scores)
    for tree in model.trees:
        is_split = tree.feature >= 0
        yield names[tree.feature[is_split]].tolist()
        yield from (array[is_split] for array in (tree.threshold, tree.left, tree.right))
        yield tree.missing_left[is_split] & model.fingerprints_missing
        yield tree.value[~is_split]
        categorical_splits = sorted(tree.left_codes.items())
        yield [(int(node), sorted(map(int, codes))) for node, codes in categorical_splits]
    if any(np.any(tree.marker_is_missing) for tree in model.trees):
        yield model.missing_marker_range


def _list_network_parts(model: Network, names: NDArray[Any]) -> list[Any]:
    """Return the input names and the parameters of each layer."""
    parts = [names.tolist()]
    with np.errstate(over="ignore"):
        for layer in model.layers:
            parts += map(np.float32, (layer.weights, layer.bias, layer.slopes))
    return parts


def _get_attribute(instance: Any, name: str) -> Any:
    """Return an attribute, or None on failure, since `__getattr__` may raise anything."""
    try:
        return getattr(instance, name)
    except Exception:
        return None


def _get_state(instance: Any) -> Any:
    """Return the pickled state, without private scalars, which change with use and with saving."""
    try:
        state = instance.__getstate__()
    except Exception:  # an unpicklable object is identified by its class alone
        return None
    if type(instance).__name__ in ("KDTree", "BallTree") and isinstance(state, tuple):
        return state[0]  # its points; the remainder includes call counters
    if not isinstance(state, dict):
        return state
    if hasattr(type(instance), "get_params"):
        state = {key: value for key, value in state.items() if key not in _IGNORED_PARAMETERS}
        is_sklearn = get_library_name(type(instance)) == "sklearn"
        if is_sklearn and hasattr(instance, "_get_param_names"):
            # Keep parameters and fitted attributes, but no attribute that the user has added.
            parameters = instance._get_param_names()
            state = {
                key: value
                for key, value in state.items()
                if key in parameters or key.startswith("_") or key.endswith("_")
            }
    return {
        key: value
        for key, value in state.items()
        if not (str(key).startswith("_") and isinstance(value, str | int | float | None))
    }
