"""Verification of what an audit states about all its items: findings and Shapley values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from suffice.exceptions import Timeout, format_feature_name
from suffice.explain.context import BoundModel
from suffice.results.audit import AuditDecision, ItemAttribution
from suffice.results.audit_plan import AuditPlan
from suffice.results.findings import ColumnFindings
from suffice.space.domains import is_number
from suffice.space.space import Row
from suffice.tabular.table import Table
from suffice.workflows.audit.attribution import (
    attribute_rows,
    build_attribution_plan,
    compute_table_fingerprint,
    sample_background,
    select_items,
    split_chunks,
)
from suffice.workflows.audit.decisions import describe_items, mark_favourable
from suffice.workflows.audit.findings import compute_findings
from suffice.workflows.audit.log import AuditHeader
from suffice.workflows.audit.selection_rates import Grouping, compute_selection_rates
from suffice.workflows.items import ItemTable
from suffice.workflows.verification.assertions import RefutationError, check_condition, check_equal
from suffice.workflows.verification.audit_checker import CheckedList

# Relative to the greatest of all the values. It covers sums in another order, and a network's
# outputs in float32.
ATTRIBUTION_TOLERANCE = 1e-5

type CheckedLists = Mapping[str | None, CheckedList]


def check_findings(bound_model: BoundModel, header: AuditHeader, lists: CheckedLists) -> None:
    """Check the totals of each column's findings and, if the log has its values, all the rest.

    Parameters
    ----------
    bound_model
        The model.
    header
        The untrusted first line of a settled audit.
    lists
        Its lists.

    Raises
    ------
    RefutationError
        If a finding is false.
    """
    plan = header.plan
    columns = tuple(findings.column for findings in header.findings)
    check_equal("the columns with findings", columns, plan.protected if header.version > 1 else ())
    if not columns:
        return
    marks = [
        mark_favourable(plan, [item.score for item in checked.items.values()])
        if checked.items
        else np.zeros(0, np.bool)
        for checked in lists.values()
    ]
    selected_count = _count_favourable(plan, lists, marks)
    rows = _list_all_rows(plan, lists)
    inputs = [name for name in columns if name in bound_model.space.index_by_name]
    actual = {}
    if rows and inputs:
        items = ItemTable(Table(build_table(bound_model, rows)), np.arange(len(rows)))
        all_findings = compute_findings(bound_model, items, inputs, np.concatenate(marks))
        actual = dict(zip(inputs, all_findings, strict=True))
    for findings in header.findings:
        name, groups = format_feature_name(findings.column), findings.groups
        check_condition(
            sum(group.item_count for group in groups) == plan.item_count
            and sum(group.selected_count for group in groups) == selected_count
            and all(group.item_count > 0 for group in groups),
            f"The groups of {name} do not add up to the audit's items and outcomes.",
        )
        expected = actual.get(findings.column) or _recompute_ratios(findings)
        check_equal(f"the findings on {name}", astuple(findings), astuple(expected))


def check_attributions(
    bound_model: BoundModel,
    plan: AuditPlan,
    decisions: Iterable[AuditDecision],
    attributions: Mapping[AuditDecision, Sequence[ItemAttribution]],
    lists: CheckedLists,
    data: Any,
    timeout: float | None,
) -> None:
    """Compute the items' Shapley values again or, without their background rows, check their sums.

    Parameters
    ----------
    bound_model
        The model.
    plan, decisions, lists
        Those of a settled audit.
    attributions
        The untrusted attributions of each entry that has any.
    data
        The caller's rows, which are used if they are the background rows.
    timeout
        The time limit for each item.

    Raises
    ------
    RefutationError
        If an attribution is missing or false.
    Timeout
        If the values cannot be computed in time.
    """
    recorded_keys = {
        decision: [(item.query, item.id) for item in items]
        for decision, items in attributions.items()
    }
    check_condition(
        recorded_keys == select_items(plan, decisions), "An attribution is missing or unexpected."
    )
    if plan.attribution is None:
        return
    over, fingerprint = plan.attribution.over, plan.attribution.fingerprint
    check_condition(over in ("data", "items"), "The attributions' background is invalid.")
    expected_plan = build_attribution_plan(
        bound_model, plan, over, fingerprint, plan.attribution.row_count
    )
    check_equal("the plan of its attributions", plan.attribution, expected_plan)
    items = [item for entry_items in attributions.values() for item in entry_items if item.values]
    if not items:
        return

    background = None
    if over == "items" and (rows := _list_all_rows(plan, lists)):
        background = build_table(bound_model, rows)
    elif over == "data" or plan.attribution.exact:  # samples depend on the order of the rows
        is_background = (
            data is not None and compute_table_fingerprint(bound_model, data) == fingerprint
        )
        background = data if is_background else None
    recorded = np.array([item.values for item in items], float)
    check_condition(np.isfinite(recorded).all(), "An attribution is not finite.")
    if background is None:
        # Against any background, the sums of two items differ by the gap in their raw scores.
        first_row = build_table(bound_model, [items[0].row])
        actual = _attribute_items(bound_model, plan, items, first_row, timeout)
        differences = recorded.sum(axis=1) - recorded[0].sum() - actual.sum(axis=1)
    else:
        row_count = Table(background).row_count
        check_equal("the number of background rows", plan.attribution.row_count, row_count)
        background = sample_background(bound_model, background)
        actual = _attribute_items(bound_model, plan, items, background, timeout)
        differences = np.abs(recorded - actual).max(axis=1)
    scale = max(np.abs(actual).max(), np.abs(recorded[0]).max())
    for index in np.flatnonzero(np.abs(differences) > ATTRIBUTION_TOLERANCE * scale + 1e-12)[:1]:
        item = describe_items(items[index].query, items[index].id)
        raise RefutationError(f"The record is wrong about the attribution of the item {item}.")


def build_table(bound_model: BoundModel, rows: Sequence[Row]) -> Any:
    """Build a table that `bound_model` reads as these plain `rows`."""
    conventions = bound_model.conventions
    if conventions.grouping:
        rows = list(map(conventions.grouping.encode_row, rows))
    is_numeric = all(value is None or is_number(value) for row in rows for value in row)
    table = np.array(
        rows, float if is_numeric and conventions.category_encoding != "labels" else object
    )
    if conventions.requires_names:
        import polars as pl

        names = conventions.get_column_names(bound_model.space.names)
        return pl.DataFrame(table, schema=list(map(str, names)), orient="row")
    return table


def _list_all_rows(plan: AuditPlan, lists: CheckedLists) -> list[Row]:
    """Return the rows of all the items in the order of the log, or none if it lacks any."""
    rows = [item.row for checked in lists.values() for item in checked.items.values()]
    return rows if len(rows) == plan.item_count else []


def _count_favourable(plan: AuditPlan, lists: CheckedLists, marks: Sequence[Any]) -> int:
    """Count the favourable outcomes, from `marks`: those of each list's recorded items."""
    unlisted_count = plan.item_count - sum(checked.size for checked in lists.values())
    count = 0 if plan.is_adverse(inside=True) else unlisted_count  # each is a list of one
    for checked, list_marks in zip(lists.values(), marks, strict=True):
        # The records cover the top of every list that has a boundary.
        is_rest_inside = checked.size <= (plan.k or 0)
        count += int(list_marks.sum())
        if not plan.is_adverse(is_rest_inside):
            count += checked.size - len(checked.items)
    return count


def _recompute_ratios(findings: ColumnFindings) -> ColumnFindings:
    """Return `findings` with everything that follows from the counts of its groups."""
    groups = findings.groups
    codes = np.repeat(np.arange(len(groups)), [group.item_count for group in groups])
    is_selected = [np.arange(group.item_count) < group.selected_count for group in groups]
    definitions = [
        {"kind": group.kind, "value": group.value, "low": group.low, "high": group.high}
        for group in groups
    ]
    grouping = Grouping(codes, definitions)
    return replace(findings, groups=compute_selection_rates(grouping, np.concatenate(is_selected)))


def _attribute_items(
    bound_model: BoundModel,
    plan: AuditPlan,
    items: Sequence[ItemAttribution],
    background: Any,
    timeout: float | None,
) -> Any:
    """Return the Shapley values of `items` as an array, or raise `Timeout`."""
    values = []
    for chunk in split_chunks(plan, items):
        rows = [bound_model.build_row(item.row) for item in chunk]
        values += attribute_rows(bound_model, plan, rows, background, timeout)
        if not values[-1]:
            raise Timeout(
                "The attributions were not computed again: `timeout` is too low, or the model "
                "fails on a mix of two rows."
            )
    return np.array(values)
