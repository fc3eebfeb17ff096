"""From the user's `actions` to the moves of one row."""

from collections.abc import Mapping, Sequence
from typing import Any

from suffice.exceptions import SufficeError, format_feature_name
from suffice.explain.context import BoundModel, ProblemContext, validate_not_given
from suffice.space.actions import Action, ColumnProfile
from suffice.space.constraints.validation import validate_known_values
from suffice.space.families import expand_family_keys
from suffice.space.moves import FeatureMoves, MoveSpace
from suffice.space.space import FeatureName

DEFAULT_ACTION = Action()


def resolve_actions(
    context: ProblemContext, actions: Any, profiles: Sequence[ColumnProfile]
) -> dict[FeatureName, Action]:
    """Return the result of `read_actions` for a question, whose `given` features have none."""
    resolved, given = read_actions(context.bound_model, actions, profiles), context.given_names
    if actions is not None:
        validate_not_given(tuple(name for name in resolved if name in given))
    return {name: action for name, action in resolved.items() if name not in given}


def read_actions(
    bound_model: BoundModel, actions: Any, profiles: Sequence[ColumnProfile]
) -> dict[FeatureName, Action]:
    """Validate the argument of `Question.find_recourse`, and expand its families.

    Returns
    -------
    dict
        The action of each of the model's features that may change, in column order.

    Raises
    ------
    SufficeError
        If a feature is unknown, or its action does not suit it.
    """
    space = bound_model.space
    if actions is None:
        return dict.fromkeys(space.names, DEFAULT_ACTION)
    if not isinstance(actions, Mapping):
        raise SufficeError(
            f"`actions` must be a dict from features to suffice.Action; got {actions!r}."
        )
    actions = expand_family_keys(actions, bound_model.provenance.families)
    features = sorted(space.get_indices(list(actions)))
    for feature in features:
        name = space.names[feature]
        try:
            _validate_action(name, actions[name], profiles[feature])
        except SufficeError as error:
            subject = f"The action for {format_feature_name(name)}"
            raise SufficeError(f"{subject} is invalid. {error}") from None
    return {space.names[feature]: actions[space.names[feature]] for feature in features}


def build_move_space(
    context: ProblemContext,
    row_index: int,
    actions: Mapping[FeatureName, Action],
    profiles: Sequence[ColumnProfile],
) -> MoveSpace:
    """Return the moves that resolved `actions` and the scope leave one row of `context`."""
    row = context.rows[row_index].values
    moves = MoveSpace(
        actions[name].build_moves(profile, value) if name in actions else FeatureMoves(value)
        for name, profile, value in zip(context.space.names, profiles, row, strict=True)
    )
    scoped = moves.restrict_values(context.get_domains(row_index)) if context.scope else moves
    assert scoped is not None  # a scope contains its row
    return scoped


def _validate_action(name: FeatureName, action: Any, profile: ColumnProfile) -> None:
    """Raise `SufficeError` unless `action` is an `Action` that suits the feature `name`."""
    if not isinstance(action, Action):
        raise SufficeError(f"It must be a suffice.Action; got {action!r}.")
    if profile.width is None and (action.direction or action.step):
        raise SufficeError("A category has no `direction` or `step`. List its `allowed` values.")
    if action.allowed and profile.domain:
        validate_known_values(name, action.allowed, profile.domain)
