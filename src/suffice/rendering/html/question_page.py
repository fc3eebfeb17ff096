"""The HTML page for one question: the default answer, and then details that are folded away."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from suffice.exceptions import SufficeError
from suffice.rendering.blocks import Block, Foldable, Paragraph, PlotImage, Table
from suffice.rendering.breakdown import CONTRIBUTION_DIGITS, get_roles
from suffice.rendering.formatting import (
    escape_control_characters,
    format_count,
    format_distinct,
    format_feature,
    format_features,
)
from suffice.rendering.html.templating import TEMPLATES, describe_sources, render_disclaimers
from suffice.rendering.parameters import ParameterNames, format_message
from suffice.rendering.text import claims, families, probabilistic
from suffice.rendering.text.counterfactual import render_changes
from suffice.rendering.text.dispatch import render_blocks, render_default_plot
from suffice.rendering.text.phrases import format_title, get_phrases
from suffice.rendering.text.ranges import render_range_table
from suffice.rendering.text.summary import render_summary
from suffice.results.attribution import Attribution
from suffice.results.base import Answer
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import AbductiveExplanation, ProbabilisticExplanation
from suffice.results.recourse import Recourse
from suffice.results.summaries import ReportData, Summary
from suffice.results.verdicts import Error, Verdict
from suffice.space.space import FeatureName

MAX_EXPANDED_ROWS = 15  # of a table of the requested answer; a longer one is folded


def render_question_page(
    report: ReportData, notes: Sequence[str], parameter_names: ParameterNames | None
) -> str:
    """Render the page for one question.

    Parameters
    ----------
    report
        The answers to show.
    notes
        Paragraphs for the top of the page.
    parameter_names
        The front end's names for the library's parameters.

    Returns
    -------
    str
    """
    claim, answer = report.claim, report.answer
    if isinstance(answer, Recourse):  # The nearest change ignores the actions.
        report = replace(report, summary=replace(report.summary, what_if=None))
    return TEMPLATES.get_template("question.html").render(
        title=format_title(claim),
        sources=describe_sources(report.model_path, report.rows_path),
        notes=map(escape_control_characters, notes),
        summary=render_summary(report.summary, parameter_names),
        settings=_describe_settings(report.summary),
        answer=list(_render_answer(answer, parameter_names)) if answer is not None else [],
        answer_badge=_get_badge(answer),
        details=_render_details(report, parameter_names),
        model_fingerprint=claim.origin.fingerprint,
    )


def _describe_settings(summary: Summary) -> str:
    """Return the sentences on the scope of the leading proof, and on the families."""
    proof = summary.leading_proof
    claim = summary.claim if isinstance(proof, SufficeError) else proof.claim
    names = [name for name, _ in claim.families.declared]
    return f"{claims.define_scope(claim)} Families: {format_features(names) or 'none'}."


def _render_answer(answer: Answer, parameter_names: ParameterNames | None) -> Iterator[Block]:
    """Yield the blocks of the requested answer, with its plot, and with long tables folded."""
    for block in render_blocks(answer, parameter_names):
        if isinstance(block, Table) and block.row_count > MAX_EXPANDED_ROWS:
            yield Foldable(f"A table of {block.row_count:,} rows", [block])
        else:
            yield block
    yield from render_default_plot(answer)


def _get_badge(answer: Answer | None) -> str:
    """Return the label for the strength of an answer's guarantee, if it has one."""
    match answer:
        case AbductiveExplanation() | Verdict(holds=True):
            return "Proved"
        case Verdict(holds=False):
            return "Refuted"
        case Verdict():
            return "Undecided"
        case Recourse(optimal=True) | Recourse(feasible=False):
            return "Proved"
        case Recourse():
            return "Not proved to be the cheapest" if answer.plans else "Undecided"
        case ProbabilisticExplanation() | Error():
            return "Measured, not proved"
    return ""


def _render_details(report: ReportData, parameter_names: ParameterNames | None) -> Iterator[Block]:
    """Yield the folded sections."""
    summary, claim = report.summary, report.claim
    if not claim.families.is_trivial:
        caption = f"All {claims.format_family_count(claim, claim.families.names)}"
        yield Foldable(caption, [_build_family_table(summary)])
    caption = f"The values of all {format_count(len(claim.space.names), 'feature')}"
    yield Foldable(caption, [_build_feature_table(summary)])

    if isinstance(summary.what_if, WhatIf) and len(summary.what_if) > 1:
        yield Foldable("What would change it", render_changes(summary.what_if, parameter_names))

    caption = "How far the scores can move under the proof"
    if isinstance(report.ranges, SufficeError):
        message = format_message(report.ranges, parameter_names)
        yield Foldable(caption, [Paragraph("This cannot be shown.", message)])
    elif report.ranges is not None:
        yield Foldable(caption, [*render_range_table(report.ranges), PlotImage(report.ranges)])

    if isinstance(summary.short, ProbabilisticExplanation):
        blocks = probabilistic.render_explanation(summary.short, parameter_names)
        yield Foldable("How the failure rate was measured", blocks)

    proof = summary.leading_proof
    assumptions: list[Block] = []
    if isinstance(proof, AbductiveExplanation):
        assumptions += claims.render_assumptions(proof.claim, proof.features)
    disclaimers = render_disclaimers(has_proofs=isinstance(proof, AbductiveExplanation))
    yield Foldable("What this covers, and its limits", [*assumptions, disclaimers])


def _build_family_table(summary: Summary) -> Table:
    """Return the table of all the families, with their sizes, contributions and proofs."""
    claim = summary.claim
    header, cells_by_name = _build_answer_columns(summary)
    rows = [
        [format_feature(name), f"{len(families.get_members(claim, name)):,}", *cells]
        for name, cells in cells_by_name.items()
    ]
    return Table([["name", "members", *header], *rows], right_aligned=[1])


def _build_feature_table(summary: Summary) -> Table:
    """Return the table of the model's features, each with its family or else its answer columns."""
    claim = summary.claim
    header, cells_by_name = _build_answer_columns(summary)
    if not claim.families.is_trivial:
        header = ["family"]
        cells_by_name = {
            member: [format_feature(name) if families.is_family(claim, name) else ""]
            for name in cells_by_name
            for member in families.get_members(claim, name)
        }
    compared_rows = families.get_compared_rows(claim)
    value_headers = [*get_phrases(claim).column_headers.values(), "reference"][: len(compared_rows)]
    rows = []
    for name, cells in cells_by_name.items():
        values = [row[claim.space.index_by_name[name]] for row in compared_rows]
        rows.append([format_feature(name), *format_distinct(values), *cells])
    return Table([["feature", *value_headers, *header], *rows])


def _build_answer_columns(summary: Summary) -> tuple[list[str], dict[FeatureName, list[str]]]:
    """Return a header, and each family's contribution and proofs, by descending contribution."""
    claim, attribution = summary.claim, summary.attribution
    columns: dict[str, dict[FeatureName, str]] = {}
    names = list(claim.families.names)
    if isinstance(attribution, Attribution):
        values = attribution.values
        names.sort(key=lambda name: -abs(values[name]))
        columns["contribution"] = {
            name: f"{value:+.{CONTRIBUTION_DIGITS}g}" if value else "0"
            for name, value in values.items()
        }
    for proof in (summary.leading_proof, summary.whole_space_proof):
        if isinstance(proof, AbductiveExplanation):
            header = "in proof" if proof is summary.leading_proof else "in whole-space proof"
            columns[header] = get_roles(proof)
    cells = {name: [column.get(name, "") for column in columns.values()] for name in names}
    return list(columns), cells
