"""The HTML page for an audit."""

import base64
import hashlib
from collections.abc import Iterator, Sequence

from suffice.rendering.blocks import Block, Foldable, Heading, Paragraph, PlotImage, Table
from suffice.rendering.formatting import (
    escape_control_characters,
    format_count,
    format_feature,
    format_percent,
)
from suffice.rendering.html.entry_table import build_entry_table
from suffice.rendering.html.templating import TEMPLATES, describe_sources, render_disclaimers
from suffice.rendering.parameters import ParameterNames
from suffice.rendering.plots.selection import SelectionRatePlot
from suffice.rendering.text import claims
from suffice.rendering.text.audit import entries, importance, overview, protected, selection
from suffice.rendering.text.constraints import render_constraints
from suffice.results.audit import Audit, AuditEntry
from suffice.space.space import FeatureName, Space

MAX_LISTED_ENTRIES = 200  # in one section
MAX_UNFOLDED_ROWS = 8


def render_audit_page(
    audit: Audit, notes: Sequence[str], parameter_names: ParameterNames | None
) -> str:
    """Render the page for an audit.

    Parameters
    ----------
    audit
        The audit.
    notes, parameter_names
        As for `render_question_page`.

    Returns
    -------
    str
    """
    plan = audit.plan
    unsettled_blocks = entries.render_unsettled_entries(audit, parameter_names, MAX_LISTED_ENTRIES)
    leading_sections = [
        ("What is missing", unsettled_blocks),
        ("Protected columns", _render_findings_summary(audit)),
        ("What the model relies on", _render_importance(audit)),
    ]
    column_sections = [
        (f"Protected column: {format_feature(name)}", list(_render_protected_column(audit, name)))
        for name in plan.protected
    ]
    script = TEMPLATES.get_template("sorting.js").render()
    item_noun = "ranked item" if plan.threshold is None else "item"
    return TEMPLATES.get_template("audit.html").render(
        title=f"An audit of {format_count(plan.item_count, item_noun)}",
        sources=describe_sources(next(iter(audit.input_paths), None), audit.rows_path),
        notes=map(escape_control_characters, notes),
        introduction=[*overview.render_overview(audit), *render_constraints(audit.constraints)],
        leading_sections=[(heading, list(blocks)) for heading, blocks in leading_sections],
        column_sections=column_sections,
        boundary_blocks=_render_boundary(audit),
        has_reasons=plan.has_reasons,
        has_recourse=plan.recourse is not None,
        code_notes=importance.describe_missing_codes(audit),
        table=build_entry_table(audit, parameter_names),
        assumptions=_render_assumptions(audit),
        plan_fingerprint=plan.fingerprint,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _render_findings_summary(audit: Audit) -> Iterator[Block]:
    """Yield a table with a row for each protected column, and the findings that concern all."""
    plan = audit.plan
    if not plan.protected:
        return
    if audit.findings:
        header = ["column", "impact ratio", "lowest rate", "alone can change", "best predictor"]
        yield Table([header, *(_build_summary_row(audit, name) for name in plan.protected)])
    yield from protected.render_unknown_categories(audit)
    if sentences := protected.describe_joint_changes(audit):
        yield Paragraph(*sentences)
        yield from _render_changed_items(audit, audit.changed, plan.protected_inputs)
    definitions = []
    if audit.findings:
        definitions.append(
            "The impact ratio is the lowest selection rate divided by the highest, leaving out "
            "small groups. Below four fifths is the conventional sign of adverse impact."
        )
    yield Paragraph(*definitions, *protected.list_caveats(audit))


def _build_summary_row(audit: Audit, name: FeatureName) -> list[str]:
    """Return the main findings on one protected column."""
    findings = audit.findings[name]
    ratio = f"unknown: {selection.describe_absent_ratio(findings)}"
    lowest_rate, proxy = "", "none found"
    if (lowest := findings.lowest_group) and lowest.ratio is not None:
        ratio = f"{selection.format_ratio(lowest.ratio)}, {selection.assess_ratio(lowest)}"
        lowest_rate = selection.format_group(lowest)
    if name in audit.plan.protected_inputs:
        verdicts = [verdict for _, verdict in protected.list_change_verdicts(audit, name) or ()]
        changes = format_count(verdicts.count(True), "outcome") if verdicts else "not tried"
        if None in verdicts:
            changes += " or more"
    else:
        changes = "never read" if name in audit.unread else "not an input"
    if findings.proxies:
        best = findings.proxies[0]
        proxy = f"{format_feature(best.feature)} ({format_percent(best.strength)})"
    return [format_feature(name), ratio, lowest_rate, changes, proxy]


def _render_protected_column(audit: Audit, name: FeatureName) -> Iterator[Block]:
    """Yield all the findings on one protected column."""
    findings = audit.findings.get(name)
    if findings:
        yield Paragraph(*selection.describe_ratio(findings))
        yield PlotImage(SelectionRatePlot(findings))
        yield from selection.render_group_table([findings])
    if sentences := protected.describe_model_use(audit, name):
        yield Heading("Its direct effect")
        yield Paragraph(*sentences)
    if name in audit.plan.protected_inputs:
        verdicts = protected.list_change_verdicts(audit, name) or ()
        changed = [entry for entry, is_changed in verdicts if is_changed]
        yield from _render_changed_items(audit, changed, [name])
    if findings:
        yield Heading("The inputs that best predict it")
        yield from protected.render_proxy_table(findings)


def _render_changed_items(
    audit: Audit, changed: Sequence[AuditEntry], columns: Sequence[FeatureName]
) -> Iterator[Block]:
    """Yield the table of the items whose outcome `columns` can change, if there are any."""
    if changed:
        blocks = entries.render_changed_items(audit.plan, changed, columns, MAX_LISTED_ENTRIES)
        yield from _fold_if_long(f"Those {len(changed):,} items", len(changed), blocks)


def _render_importance(audit: Audit) -> Iterator[Block]:
    """Yield the plot and the table of the features' importance."""
    if not (audit.explained_entries or audit.attributions):
        return
    sentences = importance.define_importance(audit)
    if audit.plan.attribution and audit.attributions:
        background = "data" if audit.plan.attribution.over == "data" else "audited items"
        sentences.append(
            "Each dot is an item. To the right of 0, the feature raises its score above the "
            f"average of the {background}; to the left, it lowers it."
        )
        if audit.plan.families:
            sentences.append("A family's colour is the mean quantile of its members.")
    yield Paragraph(*sentences, *importance.describe_missing_attributions(audit))
    yield PlotImage(audit)
    unused_blocks = map(Paragraph, importance.describe_unused_features(audit))
    yield Foldable("As a table", [*importance.render_importance_table(audit), *unused_blocks])


def _render_boundary(audit: Audit) -> Iterator[Block]:
    """Yield the items at the edge of each top."""
    item_count = len(audit.filter_entries("boundary"))
    blocks = entries.render_boundary(audit, MAX_LISTED_ENTRIES)
    yield from entries.render_boundary_ties(audit)
    yield from _fold_if_long(f"The {item_count:,} items at the edge of the top", item_count, blocks)


def _render_assumptions(audit: Audit) -> Iterator[Block]:
    """Yield the families, the domains and the disclaimers."""
    plan, space = audit.plan, audit.space
    has_proofs = plan.kind != "short" and not plan.has_reasons
    proviso = "Where the constraints allow it, " if audit.constraints else ""
    if plan.families:
        yield Foldable("The families", overview.render_families(plan))
    if plan.protected_inputs:
        searched_space = Space(space.names, space.restrict_to_suggestions(space.domains))
        excluded = [name for name in space.names if name not in plan.protected_inputs]
        blocks = claims.render_domains(
            f"{proviso}each could take:".capitalize(), searched_space, excluded
        )
        yield Foldable("The values that were tried for protected columns", blocks)
    if has_proofs:
        heading = f"{proviso}features that are not kept are free to take the rows' own values"
        heading += ", and these, within the scope:" if plan.scope else ", and these:"
        blocks = claims.render_domains(
            heading.capitalize(), space, plan.given, mention_missing=True
        )
        yield Foldable("The feature space", blocks)
    yield render_disclaimers(has_proofs=has_proofs)


def _fold_if_long(caption: str, row_count: int, blocks: Iterator[Block]) -> Iterator[Block]:
    """Yield `blocks`, collapsed under `caption` if their table has many rows."""
    if row_count > MAX_UNFOLDED_ROWS:
        yield Foldable(caption, blocks)
    else:
        yield from blocks
