"""Answering the question of one decision of an audit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from suffice.api.question import Question
from suffice.exceptions import SufficeError, format_values
from suffice.explain.context import BoundModel
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.factory import rebuild_problem
from suffice.results.audit import AuditDecision
from suffice.results.audit_plan import AuditPlan
from suffice.results.base import Status
from suffice.results.batch import Answered
from suffice.results.claims import Claim
from suffice.results.counterfactuals import WhatIf
from suffice.results.verdicts import Fact
from suffice.space.families import ExactFeatures, FamilyPartition
from suffice.space.space import FeatureName
from suffice.workflows.audit.log import AuditResult
from suffice.workflows.batch import MethodOptions, answer_question


class AuditTask(NamedTuple):
    """The work for one decision, which can be sent to a worker.

    Attributes
    ----------
    decision
        What is asked.
    build_question
        Creates the question. It is deferred, so that it runs on the worker and fails alone.
    options
        Keyword arguments of the answer method.
    ids
        The ids of the question's rows, if it has more rows than the decision has items.
    attributions
        As in `AuditResult`. They are computed beforehand, for many items at once.
    """

    decision: AuditDecision
    build_question: Callable[[], Question]
    options: MethodOptions
    ids: tuple[int | str, ...] = ()
    attributions: tuple[tuple[int | str, tuple[float, ...]], ...] = ()


def run_task(plan: AuditPlan, task: AuditTask) -> AuditResult:
    """Answer the question of one decision.

    Parameters
    ----------
    plan
        Gives the kind of explanation and the protected features.
    task
        The decision and its question.

    Returns
    -------
    AuditResult
        A what-if for a `"protected"` decision. Otherwise an explanation, with the relevance of
        each protected feature, or with a recourse. A `SufficeError` becomes the result's status.
    """
    decision, timeout = task.decision, task.options["timeout"]
    relevance = _build_default_relevance(plan, decision)
    try:
        question = task.build_question().named(task.ids or decision.ids, decision.query)
    except SufficeError as error:
        return AuditResult(decision, Answered.from_error(error), tuple(relevance.items()))
    if decision.kind == "protected":
        return _change_protected_features(plan, decision, question, timeout)

    claim = question.claim
    recourse = None
    if plan.has_reasons and not plan.is_adverse(claim.is_above_boundary):
        # There are no reasons to list, so the record states only the outcome.
        answered = answer_question(
            question, "check", features=claim.families.names, timeout=timeout
        )
    elif plan.recourse:
        answered = answer_question(question, "reasons", count=plan.max_reason_count, **task.options)
        options = vars(plan.recourse) | {"actions": dict(plan.recourse.actions)}
        recourse = answer_question(question, "recourse", timeout=timeout, **options)
    else:
        answered = answer_question(question, plan.kind, **task.options)
    if isinstance(answered.answer, Fact):  # the method returned None
        answered = Answered(Status.ERROR, None, _describe_absence(answered.answer))
    if answered.answer is not None and relevance:
        plain_question = cache(lambda: _build_plain_question(question))
        for name in plan.protected_inputs:
            fact = answer_question(plain_question, "relevance", feature=name, timeout=timeout)
            relevance[name] = fact.value
    return AuditResult(
        decision, answered, tuple(relevance.items()), (), task.attributions, recourse
    )


def build_failure(plan: AuditPlan, decision: AuditDecision, message: str) -> AuditResult:
    """Return the result of a decision, or an excluded row, that failed with `message`."""
    relevance = _build_default_relevance(plan, decision)
    return AuditResult(decision, Answered(Status.ERROR, None, message), tuple(relevance.items()))


def build_plain_problem(bound_model: BoundModel, claim: Claim) -> ExplanationProblem:
    """Create the problem of `claim` over the whole space, and without families.

    A scope can pin a protected feature, and a family hides which of its members matters.
    """
    plain_model = bound_model.replace_families(FamilyPartition(bound_model.space.names))
    return rebuild_problem(plain_model, replace(claim, scope=None))


def decide_change_alone(
    question: Question, name: FeatureName, timeout: float | None
) -> bool | None:
    """Decide whether a change to one feature alone can change an outcome.

    Parameters
    ----------
    question
        The outcome, over the whole space.
    name
        One of the model's features.
    timeout
        The time limit for each of up to two searches.

    Returns
    -------
    bool or None
        None if that is undecided.
    """
    features = ExactFeatures([name])
    answered = answer_question(
        question, "what_if", features=features, anywhere=True, timeout=timeout
    )
    what_if = answered.answer
    if isinstance(what_if, WhatIf) and (what_if.changes or what_if.optimal):
        return bool(what_if.changes)
    # A what-if tries only a sample of a continuous feature's values on a network.
    others = [other for other in question.claim.space.names if other != name]
    verdict = answer_question(
        lambda: _build_plain_question(question), "check", features=others, timeout=timeout
    ).value
    return False if verdict is not None and verdict.holds else None


def _change_protected_features(
    plan: AuditPlan, decision: AuditDecision, question: Question, timeout: float | None
) -> AuditResult:
    """Search the whole space for changes to the protected inputs, together and each alone."""
    features = ExactFeatures(plan.protected_inputs)
    answered = answer_question(
        question, "what_if", features=features, anywhere=True, timeout=timeout
    )
    result = AuditResult(decision, answered)
    if answered.status != Status.DONE or len(features) == 1:
        return result
    entry = result.to_entry()
    if entry.is_settled and not entry.changes:
        return result
    # The answer's changes may come from narrower domains, which prove nothing about other features.
    changed_alone = tuple(
        (name, decide_change_alone(question, name, timeout))
        for name, is_changed in entry.changed_alone
        if not is_changed
    )
    return result._replace(changed_alone=changed_alone)


def _describe_absence(fact: Fact) -> str:
    """Return the message for a method that found no explanation, with any best set."""
    message = "No features were found that meet the options."
    if fact.best is None:
        return message
    features = format_values(fact.best.features) or "no feature"
    return f"{message} The best set, {features}, fails in {fact.best.error.value:.1%} of cases."


def _build_plain_question(question: Question) -> Question:
    """Return `question` without its scope and its families."""
    if question.claim.scope is None and question.bound_model.families.is_trivial:
        return question
    return Question(build_plain_problem(question.bound_model, question.claim))


def _build_default_relevance(
    plan: AuditPlan, decision: AuditDecision
) -> dict[FeatureName, str | None]:
    """Return "never" for each protected column that the model does not read, else None."""
    names = plan.protected if plan.has_relevance(decision.kind) else ()
    return {name: "never" if name in plan.unread else None for name in names}
