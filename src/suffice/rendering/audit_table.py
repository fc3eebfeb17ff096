"""The entries of an audit as the rows of a table, for its CSV file, its frame and its HTML page."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from suffice.rendering.formatting import escape_control_characters, format_change, format_feature
from suffice.rendering.parameters import ParameterNames, format_message
from suffice.rendering.text.advice import format_advice
from suffice.rendering.text.recourse import describe_status
from suffice.results.audit import Audit, AuditEntry, FeatureChange
from suffice.results.audit_plan import AuditPlan, RecourseOptions
from suffice.results.recourse import Recourse
from suffice.space.space import FeatureName, Space

if TYPE_CHECKING:
    import pandas as pd

LEADING_COLUMNS = ("decision", "query", "item", "rank", "score")  # of every audit's table

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_VERDICT_LABELS = {True: "yes", False: "no", None: "undecided"}

type Cell = str | int | float | None


def build_header(plan: AuditPlan) -> list[str]:
    """Return the column names for an audit with this plan."""
    header = [*LEADING_COLUMNS]
    header += ["next item", "next score"] if plan.has_pairs else ["outcome"]
    header.append("status")
    if plan.has_reasons:
        recourse_columns = _list_recourse_columns(plan.recourse) if plan.recourse else []
        return [*header, *_list_reason_columns(plan), *recourse_columns, "note"]
    header += ["size", "features"]
    if plan.kind == "short":
        header.append("error")
    header += map(_name_relevance_column, plan.protected)
    return [*header, "note", *map(_name_change_column, plan.protected_inputs)]


def has_row(entry: AuditEntry, plan: AuditPlan) -> bool:
    """Return whether the table has a row for `entry`.

    A table of reasons has one for each item, and one of recourse omits the favourable outcomes.
    """
    if plan.recourse and is_favourable(entry, plan):
        return False
    return not plan.has_reasons or entry.subject.kind != "protected"


def is_favourable(entry: AuditEntry, plan: AuditPlan) -> bool:
    """Return whether an entry's item is known to have the favourable outcome."""
    return entry.inside is not None and not plan.is_adverse(entry.inside)


def build_row(
    entry: AuditEntry,
    plan: AuditPlan,
    space: Space,
    parameter_names: ParameterNames | None = None,
) -> list[Cell]:
    """Build the cells of one entry.

    Parameters
    ----------
    entry
        The entry.
    plan, space
        Those of its audit.
    parameter_names
        The front end's names for the parameters in the entry's message.

    Returns
    -------
    list
        A cell for each column of `build_header`. An empty one is `None`.
    """
    decision = entry.subject
    cells: dict[str, Cell] = {
        "decision": decision.kind,
        "query": decision.query,
        "status": str(entry.status),
        "size": len(entry.features) if entry.is_explained else None,
        "features": _join_features(entry.features),
        "error": entry.error,
        "note": format_message(entry.message, parameter_names) or format_changes(entry.changes),
    }
    cells.update(zip(["item", "next item"], decision.ids, strict=False))
    cells.update(zip(["score", "next score"], entry.scores, strict=False))
    cells.update(zip(["rank"], decision.ranks, strict=False))
    if entry.inside is not None:
        cells["outcome"] = "adverse" if plan.is_adverse(entry.inside) else "favourable"
    for name, relevance in entry.relevance:
        is_input = name in space.index_by_name
        label = (relevance or "undecided") if is_input else "not an input"
        cells[_name_relevance_column(name)] = label
    for name, is_changed in entry.changed_alone:
        cells[_name_change_column(name)] = _VERDICT_LABELS[is_changed]
    if plan.has_reasons:
        cells.update(_build_reason_cells(entry, plan))
    if entry.recourse is not None:
        cells.update(_build_recourse_cells(entry.recourse))
        if not (entry.recourse.plans and entry.recourse.optimal):
            cells["note"] = cells["note"] or describe_status(entry.recourse)
    return [None if cell == "" else cell for cell in map(cells.get, build_header(plan))]


def build_frame(audit: Audit) -> pd.DataFrame:
    """Return the table as a frame."""
    import pandas as pd  # It is slow to import.

    plan = audit.plan
    rows = [build_row(entry, plan, audit.space) for entry in audit.entries if has_row(entry, plan)]
    return pd.DataFrame(rows, columns=build_header(plan))


def classify_recourse(recourse: Recourse) -> str:
    """Return one word for what is known: "cheapest", "found", "impossible" or "undecided"."""
    if recourse.plans:
        return "cheapest" if recourse.optimal else "found"
    return "undecided" if recourse.feasible is None else "impossible"


def format_changes(changes: Iterable[Sequence[FeatureChange]]) -> str:
    """Format the alternative changes to protected features that change an item's outcome."""
    alternatives = [
        " and ".join(
            f"{format_feature(feature)}: {format_change(old_value, new_value)}"
            for feature, old_value, new_value in change
        )
        for change in changes
    ]
    return "; or ".join(alternatives)


def escape_formula(cell: Cell) -> Cell:
    """Prefix an apostrophe to text that a spreadsheet would otherwise evaluate as a formula."""
    if not isinstance(cell, str):
        return cell
    text = escape_control_characters(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def _list_reason_columns(plan: AuditPlan) -> list[str]:
    """Return the names of the columns that describe an item's reasons."""
    fields = ["reason", "code", "contribution"] if plan.reason_codes else ["reason", "contribution"]
    numbers = range(1, (plan.max_reason_count or 0) + 1)
    columns = [f"{field} {number}" for field in fields for number in numbers]
    columns.append("failure rate")
    return [*columns, "protected reasons"] if plan.protected_inputs else columns


def _build_reason_cells(entry: AuditEntry, plan: AuditPlan) -> dict[str, Cell]:
    """Return the cells of `_list_reason_columns`. Reasons that share a code give it once."""
    cells: dict[str, Cell] = {
        "failure rate": entry.error,
        "protected reasons": _join_features(plan.list_protected(entry.features)),
    }
    reasons = zip(entry.features, entry.contributions, strict=True)
    for number, (feature, contribution) in enumerate(reasons, 1):
        cells[f"reason {number}"] = format_feature(feature)
        cells[f"contribution {number}"] = contribution
    for number, code in enumerate(plan.list_codes(entry.features), 1):
        cells[f"code {number}"] = code
    return cells


def _list_recourse_columns(options: RecourseOptions) -> list[str]:
    """Return the names of the columns that describe an item's first plan, and then its others."""
    columns = ["recourse", "advice", "cost", "score after"]
    columns += [f"new {format_feature(name)}" for name, _ in options.actions]
    numbers = range(2, options.count + 1)
    return columns + [f"{field} {number}" for number in numbers for field in ("advice", "cost")]


def _build_recourse_cells(recourse: Recourse) -> dict[str, Cell]:
    """Return the cells of `_list_recourse_columns`. A feature that does not change has none."""
    cells: dict[str, Cell] = {"recourse": classify_recourse(recourse)}
    for number, plan in enumerate(recourse.plans, 1):
        suffix = f" {number}" if number > 1 else ""
        cells |= {f"advice{suffix}": format_advice(plan), f"cost{suffix}": plan.cost}
    for plan in recourse.plans[:1]:
        cells["score after"] = plan.score
        cells |= {f"new {format_feature(name)}": value for name, value in plan.values.items()}
    return cells


def _join_features(features: Iterable[FeatureName]) -> str:
    """Format any number of features as one cell."""
    return "; ".join(map(format_feature, features))


def _name_relevance_column(protected: FeatureName) -> str:
    """Return the name of the column with the relevance of a protected column."""
    return f"relevance of {format_feature(protected)}"


def _name_change_column(protected: FeatureName) -> str:
    """Return the name of the column that says whether a protected input changes the outcome."""
    return f"changed by {format_feature(protected)} alone"
