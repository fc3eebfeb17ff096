"""Text for counterexamples, contrastive explanations and counterfactuals."""

from collections.abc import Iterator

from suffice.rendering.blocks import Block, ItemList, Paragraph, Table
from suffice.rendering.formatting import (
    MAX_LISTED_ITEMS,
    describe_stop_reason,
    format_change,
    format_count,
    format_domain,
    format_feature,
    format_features,
    format_item,
    format_label,
    truncate_lines,
)
from suffice.rendering.parameters import ParameterNames, format_parameter
from suffice.rendering.text import claims, constraints
from suffice.rendering.text.phrases import (
    describe_new_outcome,
    format_scores,
    get_limits,
    get_phrases,
)
from suffice.results.claims import Claim, ClassClaim, TopKClaim
from suffice.results.counterfactuals import Change, WhatIf
from suffice.results.explanations import Contrast
from suffice.results.verdicts import Verdict
from suffice.space.space import Row

MAX_LISTED_CHANGES = 40  # in a counterexample


def render_counterexample(verdict: Verdict, *introduction: str) -> Iterator[Block]:
    """Render the counterexample of a refutation.

    Parameters
    ----------
    verdict
        The refutation.
    *introduction
        The text after the outcome. It must end with the word that precedes "these changes".

    Yields
    ------
    Block
    """
    claim = verdict.claim
    new_rows = verdict.counterexample_values
    change_count = sum(
        old_value != new_value
        for old_row, new_row in zip(claim.rows, new_rows, strict=True)
        for old_value, new_value in zip(old_row, new_row, strict=True)
    )
    changes = "these changes" if change_count > 1 else "this change"
    new_outcome = describe_new_outcome(
        claim, verdict.counterexample_scores, verdict.counterexample_class
    )
    outcome = get_phrases(claim).outcome_sentence
    yield Paragraph(outcome, *introduction, f"{changes} {new_outcome}.")
    if isinstance(claim, TopKClaim) and claim.vary == "all":
        header, *rows = _list_changes_by_item(claim, new_rows)
    else:
        header, *rows = _list_changes_by_feature(claim, new_rows)
    yield Table([header, *rows[:MAX_LISTED_CHANGES]])
    if len(rows) > MAX_LISTED_CHANGES:
        omitted_count = len(rows) - MAX_LISTED_CHANGES
        yield Paragraph(f"`counterexample` has the other {omitted_count:,} changes.")


def render_contrast(contrast: Contrast) -> Iterator[Block]:
    """Yield the blocks of a contrastive explanation and its counterexample."""
    claim = contrast.claim
    features = claims.summarize_features(claim, contrast.features)
    outcome_noun = get_phrases(claim).outcome_noun
    sentences = [f"Other values of {features} alone can change that {outcome_noun}."]
    if contrast.undecided:
        stop_reason = describe_stop_reason(contrast.timed_out)
        undecided = format_features(contrast.undecided)
        sentences.append(f"{stop_reason}, so it may not take {undecided}.")
    elif len(contrast.features) > 1:
        qualifier = claims.format_qualifier(claim)
        sentences.append(f"None of them can be left out{qualifier}.")
    yield from render_counterexample(contrast.verdict, *sentences, "With")
    yield from claims.render_context(claim)


def render_what_if(what_if: WhatIf, parameter_names: ParameterNames | None) -> Iterator[Block]:
    """Yield the blocks of counterfactuals, with the outcome and the given features."""
    claim = what_if.claim
    yield from render_changes(what_if, parameter_names, get_phrases(claim).outcome_sentence)
    yield from claims.render_context(claim)


def render_changes(
    what_if: WhatIf, parameter_names: ParameterNames | None, *introduction: str
) -> Iterator[Block]:
    """Render the changes that give another outcome.

    Parameters
    ----------
    what_if
        The counterfactuals.
    parameter_names
        The front end's names for the library's parameters.
    *introduction
        Sentences for the start of the first paragraph.

    Yields
    ------
    Block
    """
    claim = what_if.claim
    sentences = [*introduction, _describe_changes(what_if)]
    if what_if.timed_out:
        sentence = "Time ran out"
        if what_if.undecided:
            sentence += f" before {format_features(what_if.undecided)} could be tried"
        sentences.append(f"{sentence}: raise {format_parameter('timeout', parameter_names)}.")
    elif not what_if.optimal:
        sentences.append(
            "A feature with too many values to try them all is tried at a sample of them."
        )
    yield Paragraph(*sentences)
    if what_if.changes:
        header = ["feature", "value", *format_outcome_cells(claim, what_if.changes[0])]
        rows = [row for change in what_if.changes for row in _build_change_rows(claim, change)]
        yield Table([header, *rows])
    if any(change.forced for change in what_if.changes):
        yield Paragraph("The constraints force each change with a + to accompany the one above it.")
    # That no single change is enough holds only for the values that were searched.
    if what_if.optimal and (what_if.is_joint or not what_if.changes):
        yield from _render_searched_domains(what_if)


def _list_changes_by_item(claim: TopKClaim, new_rows: tuple[Row, ...]) -> list[list[str]]:
    """Return a header, and a row for each changed value of a list, the claim's item first."""
    rival_indices = [index for index in range(len(claim.rows)) if index != claim.position]
    rows = []
    for index in [claim.position, *rival_indices]:
        item = format_item(claim.ids[index]) if claim.ids else str(index)
        values = zip(claim.space.names, claim.rows[index], new_rows[index], strict=True)
        rows += [
            [item, format_feature(feature), format_change(old_value, new_value)]
            for feature, old_value, new_value in values
            if old_value != new_value
        ]
    return [["item", "feature", "value"], *rows]


def _list_changes_by_feature(claim: Claim, new_rows: tuple[Row, ...]) -> list[list[str]]:
    """Return a header, and a row for each changed feature with a column for each displayed row."""
    row_indices = get_phrases(claim).column_headers
    rows = []
    for index, feature in enumerate(claim.space.names):
        changes = [(claim.rows[row][index], new_rows[row][index]) for row in row_indices]
        if any(old_value != new_value for old_value, new_value in changes):
            rows.append([format_feature(feature), *(format_change(*change) for change in changes)])
    return [claims.build_table_header(claim), *rows]


def _describe_changes(what_if: WhatIf) -> str:
    """Return the sentences on which changes were found, and on what is proved about them."""
    claim = what_if.claim
    phrases = get_phrases(claim)
    subject = phrases.subject
    qualifier = claims.format_qualifier(claim)
    if what_if.changes and not what_if.is_joint:
        is_plural = len(what_if.changes) > 1
        changes = "any one of these changes" if is_plural else "this change"
        nearest = "nearest" if what_if.optimal else "nearest that was found"
        return (
            f"With {changes} to {subject}, {phrases.change_clause}. "
            f"{'Each' if is_plural else 'It'} is the {nearest} for its feature{qualifier}."
        )
    if len(what_if.features) < len(claim.space.names) - len(claim.given):
        names = format_features(what_if.features)
        if len(what_if.features) > MAX_LISTED_ITEMS:
            names = f"the {len(what_if.features):,} that may change"
        subject += f"'s {names}" if len(what_if.features) == 1 else f" among {names}"
    if what_if.changes:
        is_proved = what_if.optimal or (what_if.timed_out and not what_if.undecided)
        predicate = "is enough" if is_proved else "was found to be enough"
        minimality = "Fewer are not enough" if what_if.optimal else "Fewer may be enough"
        return (
            f"No change to one feature of {subject} {predicate}{qualifier}. With these changes "
            f"together, {phrases.change_clause}. {minimality}{qualifier}."
        )
    if what_if.optimal:
        limits = "the scope and the range" if claim.scope else "the range"
        return (
            f"No change to {subject}, within {limits} of each feature, gives another "
            f"{phrases.outcome_noun}{constraints.format_qualifier(claim)}."
        )
    return (
        f"No change to {subject} was found{qualifier} that gives another {phrases.outcome_noun}, "
        "but there may be one."
    )


def _render_searched_domains(what_if: WhatIf) -> Iterator[Block]:
    """Yield the list of the searched domains that are narrower than those of the claim."""
    claim = what_if.claim
    changeable_features = set(what_if.features)
    decimals = dict(what_if.decimals)
    lines = []
    for name, full_domain, searched_domain in zip(
        claim.space.names,
        claim.get_domains(claim.subject_index),
        what_if.space.domains,
        strict=True,
    ):
        is_rounded = name in decimals
        is_narrowed = full_domain.size > 1 and (searched_domain != full_domain or is_rounded)
        if name in changeable_features and is_narrowed:
            precision = f", to {format_count(decimals[name], 'decimal')}" if is_rounded else ""
            lines.append(f"{format_feature(name)}: {format_domain(searched_domain)}{precision}")
    if lines:
        lines = truncate_lines(lines, claims.MAX_LISTED_DOMAINS)
        yield ItemList("Only these values were tried:", lines)


def _build_change_rows(claim: Claim, change: Change) -> Iterator[list[str]]:
    """Yield a table row for each feature of a change. The last one has the new outcome."""
    original_row = claim.rows[claim.subject_index]
    outcome_cells = list(format_outcome_cells(claim, change).values())
    empty_cells = [""] * len(outcome_cells)
    for count, (feature, new_value) in enumerate(change.values.items(), 1):
        old_value = original_row[claim.space.index_by_name[feature]]
        cells = outcome_cells if count == len(change.values) else empty_cells
        name = format_feature(feature)
        if feature in change.forced:
            name = f"+ {name}"
        yield [name, format_change(old_value, new_value), *cells]


def format_outcome_cells(claim: Claim, change: Change) -> dict[str, str]:
    """Return the cells that state the outcome of a change, by their column headers."""
    if isinstance(claim, ClassClaim):
        return {"new class": format_label(change.label)}
    assert change.score is not None
    (score,) = format_scores(claim, [change.score], distinct_from=get_limits(claim))
    cells = {"new class" if claim.levels else "new score": score}
    if change.rank:
        cells["new rank"] = str(change.rank)
    return cells
