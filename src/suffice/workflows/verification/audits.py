"""Verification of an audit's log: its plan, each line, its lists, and its items' statistics."""

from collections.abc import Callable
from typing import Any

from suffice.api.question import Question
from suffice.exceptions import (
    ExecutionError,
    InvalidDataError,
    ModelReadError,
    SufficeError,
    Timeout,
    UnsupportedModelError,
    format_feature_name,
)
from suffice.explain.context import BoundModel
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.factory import rebuild_problem
from suffice.results.audit import AuditEntry
from suffice.results.base import Answer
from suffice.results.verdicts import Fact
from suffice.workflows.audit.answering import build_plain_problem, decide_change_alone
from suffice.workflows.audit.log import AuditHeader, AuditLogReader, AuditResult
from suffice.workflows.audit.protected import find_relevant_features
from suffice.workflows.verification.assertions import (
    RefutationError,
    check_condition,
    check_equal,
)
from suffice.workflows.verification.audit_checker import AuditChecker
from suffice.workflows.verification.audit_statistics import check_attributions, check_findings

# These errors are caused by the caller's arguments, so they do not refute the record.
MODEL_ERRORS = (ModelReadError, UnsupportedModelError)
INPUT_ERRORS = (*MODEL_ERRORS, InvalidDataError, ExecutionError)

type AnswerVerifier = Callable[[Answer, ExplanationProblem], None]


class AuditVerifier:
    """Checks audit logs against one model.

    Parameters
    ----------
    bound_model
        The model, as the log's header describes it.
    verify_answer
        Raises unless an answer is a true answer to a problem.
    data
        The caller's background rows, or None.
    timeout
        The time limit for each answer.
    """

    def __init__(
        self,
        bound_model: BoundModel,
        verify_answer: AnswerVerifier,
        data: Any,
        timeout: float | None,
    ) -> None:
        self._bound_model = bound_model
        self._verify_answer = verify_answer
        self._data = data
        self._timeout = timeout

    def verify_log(self, reader: AuditLogReader) -> None:
        """Raise unless the log is complete, true and settled. A refutation takes precedence."""
        header = reader.header
        checker = AuditChecker(header.plan)
        self._check_plan(header)
        first_timeout = None
        attributions = {}
        for line_number, result in enumerate(reader, start=2):
            try:
                entry = self._verify_entry(header, result, checker)
                if entry.attributions:
                    attributions[entry.subject] = entry.attributions
            except INPUT_ERRORS:
                raise
            except Timeout as error:
                first_timeout = first_timeout or Timeout(f"Line {line_number:,}: {error}")
            except SufficeError as error:
                raise RefutationError(f"Line {line_number:,}: {error}") from error
        if not reader.is_complete:
            raise Timeout("The audit was interrupted. Run it again to resume.")
        lists = checker.check_lists()
        if first_timeout:
            raise first_timeout
        bound_model = self._bound_model
        check_findings(bound_model, header, lists)
        check_attributions(
            bound_model,
            header.plan,
            checker.decisions,
            attributions,
            lists,
            self._data,
            self._timeout,
        )

    def _check_plan(self, header: AuditHeader) -> None:
        """Check the statements of the plan that follow from the model."""
        bound_model, plan = self._bound_model, header.plan
        check_condition(
            find_relevant_features(bound_model).isdisjoint(plan.unread),
            "The model reads a feature that the audit lists as unread.",
        )
        families = bound_model.families.split_off(bound_model.space.get_bitset(plan.given))
        check_equal("the families", plan.families, families.declared)
        if header.version > 1:
            check_equal("the classes", plan.levels, bound_model.score.ordinal_classes)

    def _verify_entry(
        self, header: AuditHeader, result: AuditResult, checker: AuditChecker
    ) -> AuditEntry:
        """Check one line, and return its entry. Raise `Timeout` if it is true but unsettled."""
        answer = result.answered.answer
        if answer is None:
            checker.add_result(result, None)
        else:
            problem = rebuild_problem(self._bound_model, answer.claim)
            checker.add_result(result, problem.claim)
            self._verify_answer(answer, problem)
            self._check_relevance(header, result, problem)
            self._check_changes_alone(header, result, problem)
        entry = result.to_entry()
        if entry.recourse is not None:
            problem = rebuild_problem(self._bound_model, entry.recourse.claim)
            self._verify_answer(entry.recourse, problem)
        if not entry.is_settled:
            cause = entry.message or "Its answer is true, but unfinished."
            raise Timeout(f"The audit did not settle this entry. {cause}")
        return entry

    def _check_relevance(
        self, header: AuditHeader, result: AuditResult, problem: ExplanationProblem
    ) -> None:
        """Check the relevance of each protected input, over the whole space."""
        if header.plan.scope or header.plan.families:
            problem = build_plain_problem(self._bound_model, problem.claim)
        for name, relevance in result.relevance:
            if relevance is not None and name not in header.plan.unread:
                self._verify_answer(Fact("relevance", relevance, (name,), problem.claim), problem)

    def _check_changes_alone(
        self, header: AuditHeader, result: AuditResult, problem: ExplanationProblem
    ) -> None:
        """Check what each protected input can do alone, unless the verified answer shows it."""
        check_condition(
            result.decision.kind == "protected" or not result.changed_alone,
            "Only a protected decision has changes.",
        )
        entry = result.to_entry()
        single_changes = {change[0][0] for change in entry.changes if len(change) == 1}
        undecided = []
        for name, is_changed in entry.changed_alone:
            actual = is_changed
            if name in single_changes:
                actual = True
            elif is_changed is not None and (entry.changes or result.changed_alone):
                actual = decide_change_alone(Question(problem), name, self._timeout)
            subject = f"a change to {format_feature_name(name)} alone"
            if actual is None:
                undecided.append(subject)
            else:
                check_equal(subject, is_changed, actual)
        if undecided and header.version > 1:  # format 1 makes no statement on single columns
            raise Timeout(f"The audit did not settle this entry: {undecided[0]} is undecided.")
