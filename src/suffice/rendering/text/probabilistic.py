"""Text for errors and probabilistic explanations. None of it may read as a proof."""

import math
from collections.abc import Iterator, Sequence

from suffice.rendering.blocks import Block, Paragraph, Table
from suffice.rendering.formatting import ROUND_UP, format_features, format_percent, format_share
from suffice.rendering.parameters import ParameterNames, format_parameter
from suffice.rendering.text import claims, constraints
from suffice.rendering.text.phrases import get_phrases
from suffice.results.claims import Claim, PairwiseClaim, TopKClaim
from suffice.results.explanations import Approximation, ProbabilisticExplanation
from suffice.results.verdicts import Error
from suffice.space.domains import Range
from suffice.space.space import FeatureName, Space

RESAMPLING_PHRASES = {  # by `Error.over`
    "uniform": "resampled uniformly",
    "data": "resampled from the data",
    "table": "resampled from the table",
    "query": "resampled from the query's rows",
    "contrast": "resampled from rows with another outcome",
}


def render_error(error: Error) -> Iterator[Block]:
    """Yield the blocks of the error of a set."""
    outcome = get_phrases(error.claim).outcome_sentence
    yield Paragraph(outcome, describe_error(error, error.features))
    yield from render_sampling_details(error, with_domains=True)


def render_explanation(
    explanation: ProbabilisticExplanation,
    parameter_names: ParameterNames | None,
    *,
    with_domains: bool = True,
    missed_target: float | None = None,
) -> Iterator[Block]:
    """Render a probabilistic explanation.

    Parameters
    ----------
    explanation
        The explanation.
    parameter_names
        The front end's names for the library's parameters.
    with_domains
        Whether to list the domains of a uniform background.
    missed_target
        The `max_error` that no set reached, if `explanation` is only the best one.

    Yields
    ------
    Block
    """
    claim = explanation.claim
    features = [feature for feature, _ in explanation.steps]
    sentences = [get_phrases(claim).outcome_sentence]
    if missed_target is not None:
        sentences.append(_describe_missed_target(explanation, missed_target))
    sentences.append(describe_error(explanation.error, features))
    if features:
        baseline = format_error(explanation.baseline)
        sentences.append(f"Keeping {_describe_nothing(claim)} fails in {baseline}.")
    elif missed_target is None and explanation.error.value <= (explanation.max_error or 0):
        sentences.append(f"{claims.describe_empty_set(claim).capitalize()} is needed for that.")
    elif not explanation.timed_out:
        sentences.append("Within the limits given, no features were found that fail less often.")
    if explanation.timed_out:
        method = format_parameter("short", parameter_names)
        timeout = format_parameter("timeout", parameter_names)
        effect = (
            ", so there may be a better choice" if features else " before any feature was chosen"
        )
        sentences.append(f"Time ran out{effect}: give {method} a longer {timeout}.")
    yield Paragraph(*sentences)
    if features:
        rows = [
            [*claims.build_feature_row(claim, feature), format_percent(error)]
            for feature, error in explanation.steps
        ]
        yield Table([[*claims.build_table_header(claim), "then fails in"], *rows])
        yield from claims.render_family_members(claim, features)
    yield from render_sampling_details(explanation.error, with_domains=with_domains)


def render_approximation(approximation: Approximation) -> Iterator[Block]:
    """Yield the blocks of the two greedy sets and their approximation factors."""
    rows = [["method", "features", "fails in", "the paper's bound"]]
    for method, explanation, factor in (
        ("descent", approximation.descent, approximation.descent_factor),
        ("ascent", approximation.ascent, approximation.ascent_factor),
    ):
        features = format_features(explanation.features) or "none"
        bound = f"{factor:.3g} times the lowest rate" if factor < math.inf else "none"
        rows.append([method, features, format_error(explanation.error), bound])
    outcome = get_phrases(approximation.claim).outcome_sentence
    yield Paragraph(outcome, f"The curvature is {approximation.curvature:.4g}.")
    yield Table(rows)
    yield from claims.render_context(approximation.claim)


def render_uniform_domains(
    claim: Claim, space: Space, fixed: Sequence[FeatureName]
) -> Iterator[Block]:
    """Yield the scope of a uniform distribution or, if there is none, its domains in `space`."""
    if claim.scope:
        sentences = [claims.define_scope(claim)]
        if space.domains != claim.space.domains:
            sentences.append("An unbounded domain is limited to the range of the data.")
        yield Paragraph(*sentences)
        return
    # A domain can stay unbounded only if its feature is fixed or the model does not use it.
    unbounded = [
        name
        for name, domain in zip(space.names, space.domains, strict=True)
        if isinstance(domain, Range) and not domain.is_bounded
    ]
    excluded = [*claims.list_model_features(claim, fixed), *claim.given, *unbounded]
    yield from claims.render_domains("The domains:", space, excluded)


def _describe_missed_target(best: ProbabilisticExplanation, max_error: float) -> str:
    """Return the sentences that no set reached `max_error`, which introduce the `best` one."""
    subject = "No set"
    if best.max_size is not None:
        subject += f" of at most {claims.format_size(best.claim, best.max_size)}"
    if best.within is not None:
        subject += " among the allowed ones"
    verb = "fails" if best.optimal else "was found that fails"
    sentence = f"{subject} {verb} in at most {format_share(max_error)} of cases."
    if best.error.value <= max_error:
        sentence += " The best one's estimate is lower, but its upper bound is not."
    return f"{sentence} Here is the best{'' if best.optimal else ' that was found'}."


def describe_error(error: Error, features: Sequence[FeatureName]) -> str:
    """Return the sentence that states an error, naming its `features` in the given order."""
    claim = error.claim
    phrases = get_phrases(claim)
    kept = format_features(features) if features else _describe_nothing(claim)
    if error.allowed_rows == 0:
        clause = (
            f"keeping {kept} has no failure rate: the constraints allow no case in which the rest "
            f"is {RESAMPLING_PHRASES[error.over]}"
        )
        return claims.format_conditional_sentence(claim, clause)
    clause = f"keeping {kept} fails in {format_error(error)} of cases"
    if free_features := claims.describe_free_features(claim, features):
        verb = "is" if len(claims.list_unfixed(claim, features)) == 1 else "are"
        clause += (
            f": that is how often {phrases.change_clause} when {free_features} {verb} "
            f"{RESAMPLING_PHRASES[error.over]}"
        )
        if claim.scope and not error.rows:
            clause += f" {claims.describe_scope(claim)}"
        if claim.constraints:
            clause += ", among the cases that the constraints allow"
    return claims.format_conditional_sentence(claim, clause)


def _describe_nothing(claim: Claim) -> str:
    """Return the object of "keeping" for the empty set."""
    return "nothing else" if claim.given else "nothing"


def format_error(error: Error) -> str:
    """Format an error as a percentage, which is marked if it is an estimate."""
    if error.allowed_rows == 0:
        return "an unknown share"
    percent = format_percent(error.value)
    return percent if error.exact else f"about {percent}"


def _describe_background(error: Error) -> str:
    """Return the noun phrase for the resampled values and their source."""
    if not error.rows:
        source = "the part of its domain in the scope" if error.claim.scope else "its domain"
        return f"each resampled value uniformly at random from {source}"
    rows = f"one of the {error.rows:,} rows" if error.rows > 1 else "the one row"
    source = error.over
    if error.over == "contrast":
        source = f"data with another {get_phrases(error.claim).outcome_noun}"
    return f"the resampled values from {rows} of the {source}"


def _describe_allowed_rows(error: Error) -> Iterator[str]:
    """Yield a sentence on how many rows of a table the constraints leave, if they remove any."""
    if error.allowed_rows in (None, error.rows):
        return
    count = f"{error.allowed_rows:,}" if error.allowed_rows else "none"
    claim = error.claim
    if isinstance(claim, PairwiseClaim) or (isinstance(claim, TopKClaim) and claim.vary == "all"):
        yield f"The constraints allow as few as {count} of those rows for one row of the question."
    else:
        yield f"With the kept values, the constraints allow {count} of those rows."


def render_sampling_details(error: Error, *, with_domains: bool) -> Iterator[Block]:
    """Yield the blocks on how an error was measured."""
    claim = error.claim
    phrases = get_phrases(claim)
    sentences = [f"In each case, {phrases.sampling_clause} {_describe_background(error)}."]
    sentences += _describe_allowed_rows(error)
    if error.exact:
        sentences.append(f"Every {'allowed ' if claim.constraints else ''}case was counted.")
    elif error.draws:
        sentences.append(
            f"The rate is estimated from {error.draws:,} independent samples, and is at most "
            f"{format_percent(error.bound, ROUND_UP)} with {error.confidence:.0%} confidence."
        )
    if error.value == 0 and error.rows and claims.describe_free_features(claim, error.features):
        sentences.append(
            f"Values that those rows do not have could still change the {phrases.outcome_noun}."
        )
    if error.rows and claim.scope:
        sentences.append(
            f"The rate ignores the scope, which is {claims.describe_scope(claim)}: those rows "
            "can have values outside it."
        )
    yield Paragraph(*sentences)
    yield from claims.render_given_features(claim)
    yield from constraints.render_constraints(claim.origin.constraints)
    if error.space and with_domains:
        yield from render_uniform_domains(claim, error.space, error.features)
    yield from claims.render_input_warnings(claim)
