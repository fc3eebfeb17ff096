"""The engine of each model type.

Each factory imports its engine on first use, so that a model loads only the kernels that it needs.
To add a model type, register one more factory on `create_engine`.
"""

from functools import singledispatch

from suffice.engines.base import Engine
from suffice.models.base import Model
from suffice.models.black_box import BlackBox
from suffice.models.network import Network
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.models.trees import TreeEnsemble
from suffice.space.space import Space


@singledispatch
def create_engine(
    model: Model | BlackBox, space: Space, preprocessor: Preprocessor | None
) -> Engine:
    """Create the engine that is registered for the type of `model`.

    Parameters
    ----------
    model
        An imported model.
    space
        The features and their default domains.
    preprocessor
        The map from features to the model's inputs; `None` for a black box.

    Returns
    -------
    Engine
        An engine whose kernels are compiled.

    Raises
    ------
    SufficeError
        If the model exceeds a size limit, or its own predictions differ from the engine's.
    TypeError
        If no engine is registered for the type.
    """
    raise TypeError(f"No engine is registered for `model` of type {type(model).__name__}.")


@create_engine.register
def _create_tree_engine(model: TreeEnsemble, space: Space, preprocessor: Preprocessor) -> Engine:
    from suffice.engines.trees.engine import TreeEngine

    return TreeEngine(model, space, preprocessor)


@create_engine.register
def _create_network_engine(model: Network, space: Space, preprocessor: Preprocessor) -> Engine:
    from suffice.engines.networks.engine import NetworkEngine

    return NetworkEngine(model, space, preprocessor)


@create_engine.register
def _create_black_box_engine(model: BlackBox, space: Space, preprocessor: None) -> Engine:
    from suffice.engines.black_box.engine import BlackBoxEngine

    return BlackBoxEngine(model)
