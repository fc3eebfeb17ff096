"""Raw scores: what a model computes before a sigmoid, a softmax or an exponential."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.models.outputs import links
from suffice.models.outputs.decisions import ClassDecision
from suffice.models.outputs.objectives import LinearObjective, RawOutputs
from suffice.models.outputs.scores import Score
from suffice.models.outputs.softmax import SoftmaxObjective


@dataclass(frozen=True)
class RawScore:
    """The quantity that Shapley values divide among the features.

    Attributes
    ----------
    units
        Its name, such as "log-odds of class 1".
    evaluate
        Maps raw outputs to it.
    weights
        The weight of each raw output, if it is their weighted sum plus a constant.
    link
        Maps it to the score, if the score depends on nothing else.
    """

    units: str
    evaluate: Callable[[RawOutputs], NDArray[Any]]
    weights: LinearObjective | None = None
    link: links.Link | None = None


class _SplitLink(NamedTuple):
    """A link as `scale * raw + bias`, and then a nonlinear function, or None if there is none."""

    scale: float
    bias: float
    outer: links.Link | None


def build_raw_score(score: Score) -> RawScore:
    """Return the raw score of `score`, which has no offset."""
    objective = score.objective
    class_suffix = score.name.removeprefix(score.measure)
    if isinstance(objective, SoftmaxObjective):
        weights = LinearObjective(
            weight / objective.softmax.divisor for weight in objective.weights
        )
        return RawScore(f"logit{class_suffix}", weights.evaluate, weights)
    if not isinstance(objective, LinearObjective):
        return RawScore("rank of the predicted class", objective.evaluate, link=links.identity)
    scale, bias, outer = _split_link(score.link)
    units = score.name if outer is None else _name_input(outer, class_suffix)
    return RawScore(
        units,
        lambda outputs: scale * objective.evaluate(outputs) + bias,
        LinearObjective(scale * weight for weight in objective),
        lambda raw: score.link((raw - bias) / scale),
    )


def build_class_raw_score(decision: ClassDecision) -> RawScore:
    """Return the raw score of a class or, if it has no score, the indicator of its prediction."""
    if decision.probability:
        return build_raw_score(decision.probability)
    return RawScore(
        f"indicator of class {decision.label!r}",
        lambda outputs: np.asarray(decision.is_predicted(outputs), float),
    )


def _split_link(link: links.Link) -> _SplitLink:
    """Separate the affine steps at the start of `link` from the rest."""
    if not isinstance(link, partial) or link.func is links.sigmoid:
        return _SplitLink(1.0, 0.0, None if link is links.identity else link)
    arguments = link.keywords
    if link.func is links.complement_probability:
        scale, bias, outer = _split_link(arguments["link"])
        return _SplitLink(scale, float(outer is None) - bias, outer)
    scale, bias, outer = _split_link(arguments.get("then", links.identity))
    if link.func is links.divide_by_count:
        return _SplitLink(scale / arguments["count"], bias, outer)
    if link.func is links.affine:
        return _SplitLink(scale * arguments["scale"], scale * arguments["bias"] + bias, outer)
    assert link.func is links.round_to_float32
    return _SplitLink(scale, bias, outer)


def _name_input(link: links.Link, class_suffix: str) -> str:
    """Return the name of the argument of a nonlinear link."""
    function, slope = (
        (link.func, link.keywords["slope"]) if isinstance(link, partial) else (link, 1)
    )
    name = getattr(function, "input_name", "raw score") + class_suffix
    return name if slope == 1 else f"{name}, divided by {slope:g}"
