"""The option `constraints`: a JSON list with an object such as `{"linked": [...]}` for each."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from suffice.exceptions import SufficeError
from suffice.explain.context import BoundModel
from suffice.space.constraints.definitions import Constraint, Implies, Linked, Ordered
from suffice.space.constraints.validation import read_constraints
from suffice.space.domains import Choices, Domain
from suffice.space.space import FeatureName
from suffice.workflows.workspace import parsing

_CONSTRAINT_TYPES = {"linked": Linked, "ordered": Ordered, "implies": Implies}


def apply_constraints(bound_model: BoundModel, text: str) -> BoundModel:
    """Parse the JSON of `constraints`, and return the model under them.

    Parameters
    ----------
    bound_model
        The model, over a space that has the categories of the rows.
    text
        The JSON, or the path of a file that holds it. One constraint needs no list around it.

    Returns
    -------
    BoundModel

    Raises
    ------
    SufficeError
        If an entry is invalid, or some contradict one another. It names the file and the entry.
    """
    content = parsing.load_json(text, "constraints")
    constraints: list[Constraint] = []
    for number, entry in enumerate(content if isinstance(content, list) else [content], 1):
        with parsing.locate_errors(text, "constraints", number):
            constraint = _parse_constraint(entry, bound_model.space.names)
            constraints += read_constraints([constraint], bound_model.space)
    with parsing.locate_errors(text, "constraints"):
        return bound_model.replace_constraints(constraints)


def format_constraint(constraint: Constraint) -> str:
    """Return the JSON entry of `constraint`, without any combinations."""
    arguments: Any = constraint.features
    if isinstance(constraint, Implies):
        arguments = [
            {str(name): _encode_domain(domain) for name, domain in condition.items()}
            for condition in (constraint.condition, constraint.consequence)
        ]
    return json.dumps({type(constraint).__name__.lower(): arguments}, default=str)


def _parse_constraint(entry: Any, names: Sequence[FeatureName]) -> Constraint:
    """Convert an object whose one key is a class's name, and whose value has its arguments."""
    entry = parsing.parse_arguments(entry, list(_CONSTRAINT_TYPES))
    if len(entry) != 1:
        raise SufficeError(f"Each constraint needs an object of its own; got {entry!r}.")
    ((kind, value),) = entry.items()
    if kind == "implies":
        keys = ["condition", "consequence"]
        if isinstance(value, dict):
            value = list(map(parsing.parse_arguments(value, keys).get, keys))
        if not (isinstance(value, list) and list(map(type, value)) == [dict, dict]):
            raise SufficeError(
                f"'implies' needs two objects, a condition and a consequence; got {value!r}."
            )
        return Implies(*(_parse_condition(condition, names) for condition in value))
    arguments = {"features": value}
    if isinstance(value, dict):
        keys = ["features", "combinations"] if kind == "linked" else ["features"]
        arguments = parsing.parse_arguments(value, keys)
    features = arguments.pop("features", None)
    if isinstance(features, list):
        features = parsing.match_names(features, names)
    constraint: Constraint = _CONSTRAINT_TYPES[kind](features, **arguments)
    return constraint


def _parse_condition(content: dict[str, Any], names: Sequence[FeatureName]) -> dict[Any, Any]:
    """Convert one argument of `Implies`."""
    return {
        name: parsing.parse_domain(f"The values of {name!r}", values, allow_unbounded=True)
        for name, values in parsing.match_keys(content, names).items()
    }


def _encode_domain(domain: Domain) -> Any:
    """Return `domain` as `parsing.parse_domain` reads it. JSON has no infinity."""
    if isinstance(domain, Choices):
        return domain.values
    return {
        key: value
        for key, value in asdict(domain).items()
        if value is not False and math.isfinite(value)
    }
