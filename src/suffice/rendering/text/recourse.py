"""Text for recourse: the plans, what is proved about them, and the actions that they obey."""

import decimal
import math
from collections.abc import Iterable, Iterator

from suffice.rendering.blocks import Block, ItemList, Paragraph
from suffice.rendering.formatting import (
    format_exact,
    format_exact_domain,
    format_features,
    format_label,
    truncate_lines,
)
from suffice.rendering.parameters import ParameterNames, format_parameter
from suffice.rendering.text import advice, claims, constraints
from suffice.rendering.text.counterfactual import format_outcome_cells
from suffice.rendering.text.phrases import get_phrases
from suffice.results.claims import PairwiseClaim
from suffice.results.recourse import Plan, Recourse
from suffice.space.actions import Action
from suffice.space.domains import Range
from suffice.space.space import FeatureName
from suffice.space.universe import PAIR_ROW_LABELS

COST_DIGITS = 3


def render_recourse(recourse: Recourse, parameter_names: ParameterNames | None) -> Iterator[Block]:
    """Yield the blocks of the plans, or of their absence, and of what they assume."""
    claim = recourse.claim
    sentences = [get_phrases(claim).outcome_sentence, _describe_goal(recourse)]
    sentences.append(describe_status(recourse))
    if recourse.timed_out:
        sentences.append(f"Raise {format_parameter('timeout', parameter_names)} to find out more.")
    yield Paragraph(*sentences)
    for number, plan in enumerate(recourse.plans, 1):
        name = f"Plan {number}" if len(recourse.plans) > 1 else "Plan"
        cells = {"cost": format_cost(plan.cost), **format_outcome_cells(claim, plan)}
        summary = ", ".join(map(" ".join, cells.items()))
        yield ItemList(f"{name} ({summary}):", advice.list_instructions(plan))
    if any(map(_has_alternatives, recourse.plans)):
        choice = "the cheapest" if recourse.optimal else "one"
        yield Paragraph(
            f"A plan works with any values that it lists. Its figures are for {choice} of them."
        )
    yield _render_actions(recourse)
    yield from render_unscaled_costs([recourse], parameter_names)
    yield from claims.render_given_features(claim)
    if claim.scope:
        yield Paragraph(claims.define_scope(claim))
    yield from constraints.render_constraints(claim.origin.constraints)
    yield from claims.render_input_warnings(claim)


def render_unscaled_costs(
    recourses: Iterable[Recourse], parameter_names: ParameterNames | None
) -> Iterator[Block]:
    """Yield a warning if a plan of `recourses` changes a number that has no finite range."""
    changes = ((item, name) for item in recourses for plan in item.plans for name in plan.values)
    if any(_is_unscaled(recourse, name) for recourse, name in changes):
        yield Paragraph(
            "A number without a finite range is costed in its own units. Pass "
            f"{format_parameter('data', parameter_names)} to use its column's range and precision."
        )


def describe_status(recourse: Recourse) -> str:
    """Return the sentences on what is proved about the least cost, or about having no plan."""
    if recourse.feasible is False:
        qualifier = claims.format_qualifier(recourse.claim)
        return f"It is proved that no plan exists{qualifier}. {_describe_limits(recourse)}"
    if recourse.optimal:
        return _describe_optimality(recourse)
    stop_reason = "Time ran out" if recourse.timed_out else "Not every value could be checked"
    if not recourse.plans:
        sentence = f"No plan was found. {stop_reason}, so there may be one."
    elif recourse.lower_bound >= recourse.plans[0].cost:
        return f"{_describe_first_plan(recourse)}. {stop_reason}, so there may be other plans."
    else:
        sentence = f"{stop_reason}, so there may be a cheaper plan."
    if recourse.lower_bound > 0:
        bound = format_cost(recourse.lower_bound, decimal.ROUND_FLOOR)
        sentence += f" None costs less than {bound}."
    return sentence


def format_cost(cost: float, rounding: str = decimal.ROUND_HALF_EVEN) -> str:
    """Format a cost with `COST_DIGITS` significant digits, in a rounding mode of `decimal`."""
    return format_exact(float(decimal.Context(COST_DIGITS, rounding).create_decimal(repr(cost))))


def _is_unscaled(recourse: Recourse, name: FeatureName) -> bool:
    """Return whether the feature `name` has no finite range by which to scale its cost."""
    domain = recourse.profiles[recourse.claim.space.index_by_name[name]].domain
    return isinstance(domain, Range) and math.isinf(domain.high - domain.low)


def _has_alternatives(plan: Plan) -> bool:
    """Return whether a plan lists any value but its own."""
    sizes = (len(item) if isinstance(item, list) else item.size for item in plan.ranges.values())
    return any(size > 1 for size in sizes)


def _describe_goal(recourse: Recourse) -> str:
    """Return the sentence on what a plan must achieve."""
    claim = recourse.claim
    goal = get_phrases(claim).change_clause
    if recourse.to_class is not None:
        goal = f"the class becomes {format_label(recourse.to_class)}"
    if recourse.margin:
        goal += f" by a margin of {format_exact(recourse.margin)}"
    if recourse.robust:
        goal += ", even if a changed number goes further"
    if isinstance(claim, PairwiseClaim):
        return f"The goal is to change {PAIR_ROW_LABELS[recourse.row_index]} so that {goal}."
    return f"The goal is that {goal}."


def _describe_first_plan(recourse: Recourse) -> str:
    """Return the clause that no plan is cheaper than the first."""
    subject = "Plan 1" if len(recourse.plans) > 1 else "This plan"
    clause = f"{subject} is proved to be the cheapest{claims.format_qualifier(recourse.claim)}"
    if not math.isclose(recourse.lower_bound, recourse.plans[0].cost):
        clause += ", up to the model's rounding error"
    return clause


def _describe_optimality(recourse: Recourse) -> str:
    """Return the sentences on the plans of a finished search."""
    sentences = [f"{_describe_first_plan(recourse)}."]
    if len(recourse.plans) < recourse.count:
        sentences.append("No further plan qualifies as an alternative.")
    if recourse.timed_out:
        sentences.append("Time ran out, so wider ranges may work.")
    return " ".join(sentences)


def _describe_limits(recourse: Recourse) -> str:
    """Return the sentence on which actions would have to be lifted for a plan to exist."""
    limited = [name for name in recourse.limiting_features if name in recourse.actions]
    immutable = [name for name in recourse.limiting_features if name not in recourse.actions]
    conditions = []
    if immutable:
        conditions.append(f"{format_features(immutable)} could change")
    if limited:
        conditions.append(f"the limits on {format_features(limited)} were lifted")
    if conditions:
        return f"There would be one if {', and '.join(conditions)}."
    if recourse.timed_out:
        return "Time ran out before the actions that limit it were found."
    return "No wider actions were found to give one."


def _render_actions(recourse: Recourse) -> Block:
    """Return the list of the actions, with one line for all the features that share one."""
    claim = recourse.claim
    if not recourse.actions:
        return Paragraph("No feature may change.")
    features_by_action: dict[Action, list[FeatureName]] = {}
    for name, action in recourse.actions.items():
        features_by_action.setdefault(action, []).append(name)
    limits = "within the range and the precision of the data"
    if not recourse.data_fingerprint:
        limits = "within the feature space"
    is_complete = len(recourse.actions) == len(claim.space.names) - len(claim.given)
    if is_complete and list(features_by_action) == [Action()]:
        subject = "Every feature that is not given" if claim.given else "Every feature"
        return Paragraph(f"{subject} may change, {limits}.")
    lines = [
        f"{format_features(names)}: {_describe_action(action)}"
        for action, names in features_by_action.items()
    ]
    heading = f"Only these changes are allowed, {limits}:"
    return ItemList(heading, truncate_lines(lines, claims.MAX_LISTED_DOMAINS))


def _describe_action(action: Action) -> str:
    """Return the phrase for an action, such as "increase in steps of 5 to at most 60"."""
    text = action.direction or "change"
    if action.step:
        text += f" in steps of {format_exact(action.step)}"
    if action.allowed:
        text += f" to {format_exact_domain(action.allowed)}"
    if action.cost != 1:
        text += f" (cost {format_exact(action.cost)})"
    return "any change" if text == "change" else text
