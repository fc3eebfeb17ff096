"""The default answer to a question, and the contents of its page."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suffice._utils.deadline import Deadline, validate_timeout
from suffice.exceptions import SufficeError, Timeout, format_values
from suffice.explain.attribution.shapley import has_large_trees
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from suffice.explain.problems.factory import rebuild_problem
from suffice.explain.progress import open_deadline
from suffice.importers.detection import is_model_file
from suffice.results.attribution import Attribution
from suffice.results.base import Answer
from suffice.results.claims import ModelProvenance, PairwiseClaim
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import AbductiveExplanation, ProbabilisticExplanation
from suffice.results.recourse import Recourse
from suffice.results.summaries import ReportData, Summary
from suffice.results.verdicts import Ranges, Verdict
from suffice.space.families import ExactFeatures, FamilyPartition
from suffice.space.space import FeatureName
from suffice.space.universe import build_feature_copies

if TYPE_CHECKING:
    from suffice.api.question import Question

# In seconds.
SUMMARY_PROOF_TIMEOUT = 1.0
REPORT_PROOF_TIMEOUT = 10.0
PART_TIMEOUT = 3.0  # for each of the contributions, the short set and the nearest change
RANGES_TIMEOUT = 2.0

MAX_SHORT_CANDIDATES = 6  # of the greatest contributions towards the outcome
MAX_SHORT_SIZE = 4


def compute_summary(
    question: Question, over: Any, timeout: float | None, changeable: Any, protected: Any
) -> Summary:
    """Compute what printing a question shows. See `Question.summary`."""
    validate_timeout(timeout)
    question.bound_model.validate_unchanged()
    claim = question.claim
    allowed = _list_changeable_features(question, changeable, protected)

    proof = _compute_part(question.sufficient, timeout=timeout)
    other_proof = None
    if claim.scope:
        other_proof = _compute_part(question.with_scope(None).sufficient, timeout=timeout)
    elif isinstance(claim, PairwiseClaim):
        other_proof = _compute_part(question.with_scope("between").sufficient, timeout=timeout)
    attribution = _compute_attribution(question, over)
    what_if, is_change_outside_data = _find_nearest_changes(question, allowed)
    return Summary(
        claim=claim,
        short=_find_short(question, over, attribution),
        proof=proof,
        other_proof=other_proof,
        attribution=attribution,
        leading_members=_find_leading_members(question, over, attribution),
        what_if=what_if,
        is_change_outside_data=is_change_outside_data,
    )


def build_report_data(
    question: Question, answer: Any, changeable: Any, protected: Any, rows_path: Any
) -> ReportData:
    """Compute the contents of a question's page. See `Question.report`."""
    is_answer = isinstance(answer, Answer | Summary) and answer.claim == question.claim
    if not (answer is None or is_answer):
        raise SufficeError("`answer` is not an answer to this question.")
    if isinstance(answer, Recourse):
        _validate_not_protected(question, answer, protected)
        changeable = ()  # the page omits the nearest change, which would ignore the actions
    if isinstance(answer, Summary):
        summary, answer = answer, None
        allowed = _list_changeable_features(question, changeable, protected)
        if isinstance(summary.what_if, WhatIf) and set(summary.what_if.features) - set(allowed):
            what_if, is_outside_data = _find_nearest_changes(question, allowed)
            summary = replace(summary, what_if=what_if, is_change_outside_data=is_outside_data)
    else:
        timeout = REPORT_PROOF_TIMEOUT if answer is None else SUMMARY_PROOF_TIMEOUT
        summary = compute_summary(question, None, timeout, changeable, protected)
    if isinstance(answer, WhatIf):
        answer = _exclude_protected(question, answer, protected)
    return ReportData(
        summary=summary,
        answer=answer,
        ranges=_compute_ranges(question, summary.leading_proof if answer is None else answer),
        model_path=_get_model_path(question.claim.origin),
        rows_path=None if rows_path is None else Path(rows_path),
    )


def _get_model_path(origin: ModelProvenance) -> Path | None:
    """Return the model's file. A model in memory can have a feature map as its only input path."""
    paths = origin.input_paths
    if paths and (origin.feature_names is None or is_model_file(paths[0])):
        return paths[0]
    return None


def _compute_attribution(question: Question, over: Any) -> Attribution | SufficeError:
    """Compute Shapley values against B, the reference row, or else the background `over`."""
    claim = question.claim
    if isinstance(claim, PairwiseClaim):
        over = None
    elif claim.scope and claim.scope.reference:
        over = "reference"
    elif (
        over is None and question.bound_model.loaded.table and has_large_trees(question.bound_model)
    ):
        over = "sample"
    return _compute_part(question.compute_attribution, over=over)


def _find_leading_members(
    question: Question, over: Any, attribution: Attribution | SufficeError
) -> dict[FeatureName, FeatureName]:
    """Find the member of each family whose own Shapley value goes furthest in its direction."""
    claim = question.claim
    if claim.families.is_trivial or isinstance(attribution, SufficeError) or not attribution.exact:
        return {}
    bound_model = question.bound_model.replace_families(FamilyPartition(claim.space.names))
    problem = rebuild_problem(bound_model, claim, question.problem.all_rows)
    by_member = _compute_attribution(type(question)(problem), over)
    if isinstance(by_member, SufficeError) or not by_member.exact:
        return {}
    leading_members = {}
    for name, members in claim.families.declared:
        if value := attribution.values[name]:
            select = max if value > 0 else min
            leading_members[name] = select(members, key=by_member.values.__getitem__)
    return leading_members


def _find_short(
    question: Question, over: Any, attribution: Attribution | SufficeError
) -> ProbabilisticExplanation | SufficeError:
    """Find a probabilistic explanation among the greatest contributions towards the outcome."""
    within = None
    if isinstance(attribution, Attribution):
        families, given = question.claim.families, set(question.claim.given)
        strengths = {
            name: value * attribution.direction
            for name, value in attribution.values.items()
            if value * attribution.direction > 0 and families.get_member_names(name)[0] not in given
        }
        strongest = sorted(strengths, key=strengths.__getitem__, reverse=True)
        within = tuple(strongest[:MAX_SHORT_CANDIDATES])
        if question.claim.has_row_copies:
            within = build_feature_copies(within)
    find_short = partial(question.short, MAX_SHORT_SIZE, within=within, method="ascent")
    short = _compute_part(find_short, over=over)
    if isinstance(short, Timeout) and over is None:
        short = _compute_part(find_short, over="data")
    return short


def _list_changeable_features(question: Question, changeable: Any, protected: Any) -> ExactFeatures:
    """Return the model's features that the nearest change may use, of which there may be none."""
    problem = question.problem
    protected_features = _resolve_protected(question, protected)
    if changeable is None:
        features = CounterfactualExplainer(problem, Deadline(None)).resolve_changeable(None)
    else:
        features = question.bound_model.families.resolve_features(changeable)
    given = problem.space.get_bitset(question.claim.given)
    return ExactFeatures(problem.space.get_names(features & ~protected_features & ~given))


def _resolve_protected(question: Question, protected: Any) -> int:
    """Return the set of the model's features that `protected` names, with whole families."""
    return question.bound_model.families.resolve_features(() if protected is None else protected)


def _validate_not_protected(question: Question, recourse: Recourse, protected: Any) -> None:
    """Raise `SufficeError` if a plan of `recourse` changes a feature that `protected` names."""
    names = question.problem.space.get_names(_resolve_protected(question, protected))
    if changed := [name for name in names if any(name in plan.values for plan in recourse.plans)]:
        raise SufficeError(
            f"A plan of `answer` changes {format_values(changed)}, which `protected` names. Find "
            "the recourse with `actions` that omit the protected features."
        )


def _exclude_protected(question: Question, what_if: WhatIf, protected: Any) -> WhatIf | None:
    """Return `what_if`, or if it may change a protected feature, the same search without those."""
    space = question.problem.space
    features = space.get_bitset(what_if.features)
    allowed = features & ~_resolve_protected(question, protected)
    if allowed == features:
        return what_if
    result = _compute_part(question.what_if, features=ExactFeatures(space.get_names(allowed)))
    return result if isinstance(result, WhatIf) else None


def _find_nearest_changes(
    question: Question, features: ExactFeatures
) -> tuple[WhatIf | SufficeError, bool]:
    """Find plausible changes of `features`, or else any; also return whether it is the latter."""
    if not features:
        return SufficeError("No feature is allowed to change."), False
    problem = (question.with_scope(None) if question.claim.scope else question).problem

    def find_changes(*, anywhere: bool, timeout: float) -> WhatIf:
        with open_deadline(timeout) as deadline:
            explainer = CounterfactualExplainer(problem, deadline, is_quick=True)
            if anywhere:
                return explainer.find_changes_anywhere(features)
            return explainer.find_plausible_changes(features)

    plausible = _compute_part(find_changes, anywhere=False)
    if isinstance(plausible, SufficeError) or plausible.changes or plausible.timed_out:
        return plausible, False
    unrestricted = _compute_part(find_changes, anywhere=True)
    return unrestricted, isinstance(unrestricted, WhatIf) and bool(unrestricted.changes)


def _compute_ranges(question: Question, answer: Any) -> Ranges | SufficeError | None:
    """Compute the score ranges within the scope of `answer`, if it is a proof."""
    match answer:
        case AbductiveExplanation() | Verdict(holds=True):
            problem = rebuild_problem(question.bound_model, answer.claim, question.problem.all_rows)
            compute_ranges = type(question)(problem).ranges
            return _compute_part(compute_ranges, features=answer.features, timeout=RANGES_TIMEOUT)
    return None


def _compute_part[T](
    method: Callable[..., T | None], *, timeout: float | None = PART_TIMEOUT, **options: Any
) -> T | SufficeError:
    """Return a method's result or its error. It is retried while compilation makes it time out."""
    from suffice._utils.jit.decorators import notify_on_compile  # Numba is slow to import.

    while True:
        compilations: list[bool] = []
        with notify_on_compile(partial(compilations.append, True)):
            result = _call_or_return_error(method, timeout=timeout, **options)
        assert result is not None  # These arguments leave every method an answer.
        timed_out = isinstance(result, Timeout) or getattr(result, "timed_out", False)
        if not (compilations and timed_out):
            return result


def _call_or_return_error[T](method: Callable[..., T], **options: Any) -> T | SufficeError:
    """Return a method's result, or a copy of its error: a traceback would keep searches alive."""
    try:
        return method(**options)
    except Timeout as error:
        return type(error)(str(error))
    except SufficeError as error:
        return SufficeError(str(error))
