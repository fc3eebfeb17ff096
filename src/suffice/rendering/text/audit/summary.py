"""The printed summary of an audit, which leaves the long tables to the page."""

from collections.abc import Iterator

from suffice.rendering.blocks import Block, ItemList, Paragraph
from suffice.rendering.formatting import format_feature
from suffice.rendering.parameters import ParameterNames
from suffice.rendering.text.audit import entries, importance, overview, protected, selection
from suffice.rendering.text.constraints import render_constraints
from suffice.results.audit import Audit

MAX_FEATURE_ROWS = 10
MAX_FEATURE_ROWS_WITH_FINDINGS = 5
MAX_GROUP_ROWS = 14  # beyond it, each protected column shows the two groups of its ratio
MAX_MESSAGES = 5
MAX_RECOURSE_ITEMS = 10


def render_audit(audit: Audit, parameter_names: ParameterNames | None) -> Iterator[Block]:
    """Yield the blocks of the summary."""
    plan = audit.plan
    yield from overview.render_overview(audit)
    yield from render_constraints(audit.constraints)
    yield from entries.render_recourse(audit, parameter_names, MAX_RECOURSE_ITEMS)
    if plan.protected:
        yield from _render_protected_columns(audit)
    max_rows = MAX_FEATURE_ROWS_WITH_FINDINGS if plan.protected else MAX_FEATURE_ROWS
    yield from importance.render_importance(audit, max_rows)
    if plan.list_count == 1 and not plan.protected:
        yield from entries.render_boundary(audit, max_rows)
    yield from entries.render_boundary_ties(audit)
    yield from entries.render_unsettled_entries(audit, parameter_names, MAX_MESSAGES)


def _render_protected_columns(audit: Audit) -> Iterator[Block]:
    """Yield the findings on each protected column, and then one table of all their groups."""
    for name in audit.plan.protected:
        findings = audit.findings.get(name)
        sentences = selection.describe_ratio(findings) if findings else []
        sentences += protected.describe_model_use(audit, name)
        if findings:
            sentences.append(protected.describe_proxies(findings))
        yield ItemList(f"Protected column {format_feature(name)}:", sentences)
    if joint_sentences := protected.describe_joint_changes(audit):
        yield Paragraph(*joint_sentences)
    yield from protected.render_unknown_categories(audit)
    all_findings = list(audit.findings.values())
    if all_findings:
        yield from selection.render_group_table(all_findings, MAX_GROUP_ROWS)
    yield Paragraph(*protected.list_caveats(audit))
