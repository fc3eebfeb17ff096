"""The wording that depends on whether an audit has a top `k` or a threshold, and on its kind."""

from typing import NamedTuple

from suffice.rendering.formatting import format_exact, format_label
from suffice.results.audit_plan import REASON_KINDS, AuditPlan

_EXPLANATION_NOUNS = {"short": "short explanation", **dict.fromkeys(REASON_KINDS, "reason list")}


class BoundaryPhrases(NamedTuple):
    """How to refer to the two sides of an audit's boundary.

    Attributes
    ----------
    inside, outside
        Predicates that follow "is".
    enter, leave
        Verbs that follow "could".
    boundary
        The object of those verbs.
    """

    inside: str
    outside: str
    enter: str
    leave: str
    boundary: str


def get_boundary_phrases(plan: AuditPlan) -> BoundaryPhrases:
    """Return the phrases for the top `k` or the threshold of `plan`."""
    if plan.threshold is None:
        top = f"the top {plan.k:,}"
        return BoundaryPhrases(f"in {top}", f"outside {top}", "enter", "leave", top)
    cutoff = "the cut-off"
    return BoundaryPhrases(f"at or above {cutoff}", f"below {cutoff}", "reach", "miss", cutoff)


def describe_side(plan: AuditPlan, *, is_adverse: bool) -> str:
    """Return the predicate for the items with the adverse outcome, or with the favourable one."""
    phrases = get_boundary_phrases(plan)
    return phrases.inside if plan.is_adverse(True) == is_adverse else phrases.outside


def format_threshold(plan: AuditPlan) -> str:
    """Format the threshold: a number, or a class if the classes are ordinal."""
    assert plan.threshold is not None
    if plan.levels:
        return format_label(plan.levels[int(plan.threshold)])
    return format_exact(plan.threshold)


def get_explanation_noun(plan: AuditPlan) -> str:
    """Return the singular noun for the answer to one decision."""
    return _EXPLANATION_NOUNS.get(plan.kind, "proof")
