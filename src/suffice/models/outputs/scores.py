"""The score that rows are ranked by."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_values
from suffice.models.outputs.links import Link, identity
from suffice.models.outputs.objectives import LinearObjective, Objective, RawOutputs
from suffice.space.domains import FeatureValue, normalize_value


@dataclass(frozen=True)
class Score:
    """A monotone link function applied to an objective.

    Engines optimize the objective. The link is applied afterwards, to bounds and witnesses alike.

    Attributes
    ----------
    name
        The name shown to users, such as "probability of class 1".
    objective
        The function of the raw outputs that the score increases with.
    link
        The function from the objective's value to the score.
    column
        The column of the model's own prediction that holds the score.
    ordinal_classes
        If the score is the rank of the predicted class, the classes in ascending rank.
    measure
        The kind of quantity, without the class: "score", "probability" and so on.
    """

    name: str
    objective: Objective = LinearObjective((1.0,))  # noqa: RUF009
    link: Link = identity
    column: int = 0
    ordinal_classes: tuple[FeatureValue, ...] = ()
    measure: str = "score"

    @cached_property
    def negated_objective(self) -> Objective:
        """The objective whose maximum gives the lowest score."""
        return -self.objective

    def evaluate(self, outputs: RawOutputs) -> NDArray[Any]:
        """Return the score of each point of `outputs`."""
        return self.link(self.objective.evaluate(outputs))  # type: ignore[no-any-return]

    def add_offset(self, offset: Any) -> Score:
        """Return a score that adds `offset` after the link."""
        return replace(self, link=partial(_apply_with_offset, self.link, offset))

    def get_signed_objective(self, sign: int) -> Objective:
        """Return the objective if `sign` is positive, and else its negation."""
        return self.objective if sign > 0 else self.negated_objective

    def get_signed_link(self, sign: int) -> Link:
        """Return the link from `get_signed_objective(sign)` to `sign` times the score."""
        return self.link if sign > 0 else partial(_apply_negated, self.link)


def build_class_score(
    classes: tuple[FeatureValue, ...] | None,
    target: Any,
    link: Link = identity,
    measure: str = "probability",
) -> Score:
    """Build the score of a model with one output per class, or one output and no classes.

    Parameters
    ----------
    classes
        The class labels, or None for a regressor or ranker.
    target
        The class to rank by. It defaults to 1 if the classes are 0 and 1, -1 and 1, or Boolean.
    link
        The function from a raw output to the score.
    measure
        What the score of a class is.

    Returns
    -------
    Score

    Raises
    ------
    SufficeError
        If `target` is not one of `classes`, or is None and has no default.
    """
    if classes is None:
        if target is not None:
            raise SufficeError(
                f"`target` selects the probability of a class, here {target!r}, but this model "
                "returns a single score. Leave `target` out."
            )
        return Score("score", link=link)
    if target is None and set(classes) not in ({0, 1}, {-1, 1}):
        raise SufficeError(
            "The class whose probability ranks the rows is ambiguous: pass `target`, one of "
            f"{format_values(classes)}. Or pass `ordinal=True` to rank by the predicted class."
        )
    if isinstance(target, Hashable):
        target = 1 if target is None else normalize_value(target)
    if not isinstance(target, Hashable) or target not in classes:
        raise SufficeError(
            f"`target` is {target!r}, but it must be one of the classes {format_values(classes)}."
        )
    column = classes.index(target)
    objective = LinearObjective.from_output(column, len(classes))
    name = format_score_name(classes[column], measure)
    return Score(name, objective, link, column, measure=measure)


def format_score_name(label: FeatureValue, measure: str = "probability") -> str:
    """Return the name of the score of class `label`."""
    return f"{measure} of class {label!r}"


def _apply_with_offset(link: Link, offset: Any, raw: Any) -> Any:
    """Return `link(raw) + offset`."""
    return link(raw) + offset


def _apply_negated(link: Link, raw: Any) -> Any:
    """Return the negated score, given the negated objective."""
    return 0.0 - link(-raw)
