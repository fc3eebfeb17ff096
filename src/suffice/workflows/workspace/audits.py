"""Audits of the rows of a workspace, and the default paths of their logs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from suffice._utils.hashing import compute_digest
from suffice.exceptions import SufficeError
from suffice.readers.names import NameIndex
from suffice.space.space import FeatureName
from suffice.workflows.audit.planning import expand_protected_families, plan_audit
from suffice.workflows.audit.resuming import is_same_audit
from suffice.workflows.audit.settings import AuditSettings
from suffice.workflows.audit.tasks import AuditTaskBuilder
from suffice.workflows.workspace.actions import RECOURSE_DATA_SUBJECT
from suffice.workflows.workspace.model_file import build_items
from suffice.workflows.workspace.workspace import Workspace


def plan_workspace_audit(
    workspace: Workspace, settings: AuditSettings, protected: Iterable[str] | None
) -> AuditTaskBuilder:
    """Plan an audit of the workspace's rows, or of those of its `qid`.

    Parameters
    ----------
    workspace
        The model and the rows.
    settings
        What to audit, with the workspace's `given`.
    protected
        Typed names of features, of families, or of columns of the file that are not inputs.

    Returns
    -------
    AuditTaskBuilder

    Raises
    ------
    SufficeError
        If the query has no valid row, or as for `plan_audit`.
    """
    row_file, items = workspace.row_file, workspace.items
    selected = workspace.select_rows()
    indices = np.intersect1d(selected, row_file.valid_indices)
    protected_names = expand_protected_families(
        workspace.bound_model, workspace.resolve_protected(protected)
    )
    # These are inferred from the whole file, since one query cannot reveal them.
    named = [*protected_names, *workspace.given, *workspace.free]
    query_features = items.find_query_features(workspace.bound_model, exclude=named)

    if len(selected) < len(row_file.ids):
        if not len(indices):
            raise SufficeError(row_file.row_errors[selected[0]])
        items = build_items(row_file, indices)
        excluded_rows = tuple(row for row in items.excluded_rows if row.query == items.get_query(0))
        items = replace(items, excluded_rows=excluded_rows)
    labels = NameIndex(row_file.labels)
    protected_columns: dict[FeatureName, Any] = {
        name: row_file.read_column(name)[indices]
        for name in protected_names
        if isinstance(name, str) and labels.find_all(name) and not row_file.is_feature_column(name)
    }
    workspace.report_invalid_rows(row_file)
    if settings.kind == "recourse":
        workspace.report_default_data(RECOURSE_DATA_SUBJECT)
    return plan_audit(
        workspace.compare_logged_scores(indices),
        replace(items, protected_columns=protected_columns),
        settings,
        protected_names,
        query_features,
    )


def choose_log_path(builder: AuditTaskBuilder, rows_path: Path) -> Path:
    """Name an audit's log after its rows and a digest of its header.

    The same audit gets the same path, so that it resumes, and a different audit gets another.

    Parameters
    ----------
    builder
        The planned audit.
    rows_path
        The file of its rows.

    Returns
    -------
    Path
        Relative to the working directory.
    """
    prefix = f"{rows_path.name.partition('.')[0] or 'rows'}.audit-"
    path = Path(f"{prefix}{compute_digest([builder.header.format_line()])[:8]}.jsonl")
    if path.exists():
        return path
    # Another version has another header for the same audit, and so another digest.
    for other_path in sorted(Path().glob("*.audit-*.jsonl")):
        is_candidate = other_path.name.startswith(prefix) and other_path.is_file()
        if is_candidate and is_same_audit(builder, other_path):
            return other_path
    return path
