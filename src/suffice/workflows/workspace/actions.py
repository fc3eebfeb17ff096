"""The option `actions`: a JSON object with the arguments of an `Action` for each feature."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from suffice.explain.context import BoundModel
from suffice.explain.recourse.actions import read_actions
from suffice.space.actions import DIRECTIONS, Action
from suffice.space.space import FeatureName
from suffice.workflows.workspace import parsing

RECOURSE_DATA_SUBJECT = "The ranges that limit the plans and scale their costs"  # of a notice


def parse_actions(
    text: str, bound_model: BoundModel, names: Sequence[FeatureName]
) -> dict[FeatureName, Action]:
    """Parse the JSON of `actions`.

    Parameters
    ----------
    text
        The JSON, or the path of a file that holds it.
    bound_model
        The model.
    names
        The features and families that its keys are matched to.

    Returns
    -------
    dict
        The action of each of the model's features that may change.

    Raises
    ------
    SufficeError
        If an entry is invalid, or does not suit its feature. It names the file and the entry.
    """
    content = parsing.load_json_object(text, "actions")
    with parsing.locate_errors(text, "actions"):
        entries = parsing.match_keys(content, names)
    actions = {}
    for name, entry in entries.items():
        with parsing.locate_errors(text, "actions", name):
            actions[name] = _parse_action(entry)
    with parsing.locate_errors(text, "actions"):
        return read_actions(bound_model, actions, bound_model.column_profiles)


def _parse_action(entry: Any) -> Action:
    """Convert one JSON object."""
    arguments = parsing.parse_arguments(entry, [field.name for field in fields(Action)])
    if (allowed := arguments.get("allowed")) is not None:
        arguments["allowed"] = parsing.parse_domain("'allowed'", allowed, allow_unbounded=True)
    if (direction := arguments.get("direction")) is not None:
        (arguments["direction"],) = parsing.match_names([direction], DIRECTIONS, "direction")
    return Action(**arguments)
