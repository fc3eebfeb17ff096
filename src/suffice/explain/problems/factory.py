"""Construction of each explanation problem, from parsed rows or from a recorded claim."""

from collections.abc import Iterable, Sequence
from typing import Any

from suffice.engines.base import Engine
from suffice.exceptions import SufficeError, validate_count
from suffice.explain.context import BoundModel, ProblemContext
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.classification import ClassificationProblem
from suffice.explain.problems.cutoff import CutoffProblem, parse_threshold
from suffice.explain.problems.interval import IntervalProblem, parse_interval
from suffice.explain.problems.pairwise import PairwiseProblem
from suffice.explain.problems.top_k import JointTopKProblem, TopKProblem
from suffice.results.claims import Claim, IntervalClaim, PairwiseClaim, ThresholdClaim, TopKClaim
from suffice.space.families import ExactFeatures
from suffice.space.space import FeatureName
from suffice.tabular.rows import UserRow

type GivenFeatures = Iterable[FeatureName] | None


def create_pairwise_problem(
    bound_model: BoundModel,
    a: Any,
    b: Any,
    given: GivenFeatures,
    separate: bool,
    offsets: Any,
    scope: Any,
) -> ExplanationProblem:
    """Create the problem of `Explainer.why_above`, from its arguments."""
    engine = bound_model.ranking.engine
    rows = [bound_model.read_row(a), bound_model.read_row(b)]
    return PairwiseProblem(
        ProblemContext.from_rows(
            bound_model, engine, rows, given, separate=separate, offsets=offsets, scope=scope
        )
    )


def create_classification_problem(
    bound_model: BoundModel, x: Any, given: GivenFeatures, scope: Any
) -> ExplanationProblem:
    """Create the problem of `Explainer.why_class`, from its arguments."""
    context = _create_row_context(bound_model, bound_model.engine, x, given, None, scope)
    return ClassificationProblem(context)


def create_cutoff_problem(
    bound_model: BoundModel,
    x: Any,
    threshold: Any,
    given: GivenFeatures,
    offset: float | None,
    scope: Any,
) -> ExplanationProblem:
    """Create the problem of `Explainer.why_cutoff`, from its arguments."""
    engine, score = bound_model.ranking
    context = _create_row_context(bound_model, engine, x, given, offset, scope)
    return CutoffProblem(context, parse_threshold(threshold, score))


def create_interval_problem(
    bound_model: BoundModel,
    x: Any,
    low: Any,
    high: Any,
    given: GivenFeatures,
    offset: float | None,
    scope: Any,
) -> ExplanationProblem:
    """Create the problem of `Explainer.why_in_range`, from its arguments."""
    engine, score = bound_model.ranking
    context = _create_row_context(bound_model, engine, x, given, offset, scope)
    return IntervalProblem(context, *parse_interval(low, high, score))


def create_top_k_problem(
    bound_model: BoundModel,
    items: Any,
    position: int,
    k: int,
    vary: str,
    given: GivenFeatures,
    offsets: Any,
    scope: Any,
) -> ExplanationProblem:
    """Create the problem of `Explainer.why_top`, from its arguments."""
    validate_count("position", position)
    validate_count("k", k, minimum=1)
    if not (isinstance(vary, str) and vary in ("item", "all")):
        raise SufficeError(f'`vary` must be "item" or "all"; got {vary!r}.')
    engine = bound_model.ranking.engine
    rows = bound_model.read_rows(items)
    if position >= len(rows):
        raise SufficeError(
            f"`position` is {position}, but `items` has {len(rows)} rows. It counts from 0, "
            "whatever the index says."
        )
    _validate_not_between(scope)
    is_joint = vary == "all" and k < len(rows)  # with a greater k, the other items cannot matter
    varying_index = None if is_joint else int(position)
    context = ProblemContext.from_rows(
        bound_model, engine, rows, given, offsets=offsets, scope=scope, varying_index=varying_index
    )
    problem_type = JointTopKProblem if is_joint else TopKProblem
    return problem_type(context, int(position), int(k))


def rebuild_problem(
    bound_model: BoundModel, claim: Claim, rows: Sequence[UserRow] = ()
) -> ExplanationProblem:
    """Create the problem that a claim came from.

    Only the arguments of the question are taken from the claim. Its scores and its outcome are
    computed again.

    Parameters
    ----------
    bound_model
        The model to ask.
    claim
        The claim of an earlier answer, or of a record.
    rows
        The claim's rows in the user's own types. By default they are built from its plain values.

    Returns
    -------
    ExplanationProblem

    Raises
    ------
    SufficeError
        If those arguments are invalid for this model.
    """
    rows = list(rows or map(bound_model.build_row, claim.rows))
    given, offsets, scope = ExactFeatures(claim.given), claim.offsets or None, claim.scope
    offset = offsets[0] if offsets else None

    def get_bound(value: float) -> Any:
        return claim.levels[int(value)] if claim.levels else value

    match claim:
        case PairwiseClaim(separate=separate):
            a, b = rows
            problem = create_pairwise_problem(bound_model, a, b, given, separate, offsets, scope)
        case TopKClaim(position=position, k=k, vary=vary):
            problem = create_top_k_problem(
                bound_model, rows, position, k, vary, given, offsets, scope
            )
        case ThresholdClaim():
            threshold = get_bound(claim.threshold)
            problem = create_cutoff_problem(bound_model, rows[0], threshold, given, offset, scope)
        case IntervalClaim():
            low, high = get_bound(claim.low), get_bound(claim.high)
            problem = create_interval_problem(bound_model, rows[0], low, high, given, offset, scope)
        case _:
            (row,) = rows
            problem = create_classification_problem(bound_model, row, given, scope)
    if claim.ids:
        problem.name_rows(claim.ids, claim.query)
    return problem


def _create_row_context(
    bound_model: BoundModel,
    engine: Engine,
    x: Any,
    given: GivenFeatures,
    offset: float | None,
    scope: Any,
) -> ProblemContext:
    """Create the context of a question about the one row `x`."""
    _validate_not_between(scope)
    rows, offsets = [bound_model.read_row(x)], None if offset is None else [offset]
    return ProblemContext.from_rows(bound_model, engine, rows, given, offsets=offsets, scope=scope)


def _validate_not_between(scope: Any) -> None:
    """Raise `SufficeError` if `scope` is the one that only a pair has."""
    kind = getattr(scope, "kind", scope)
    if isinstance(kind, str) and kind == "between":
        raise SufficeError(
            '`scope="between"` needs the two rows of a pair, and this question is about one row. '
            "Name the other row with `Between(reference_row)`."
        )
