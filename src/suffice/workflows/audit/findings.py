"""The findings on each protected column that follow from the items and their outcomes alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from suffice.explain.context import BoundModel
from suffice.results.findings import ColumnFindings
from suffice.space.space import FeatureName
from suffice.workflows.audit.protected import rank_columns, read_protected_column
from suffice.workflows.audit.proxies import find_proxies
from suffice.workflows.audit.selection_rates import compute_selection_rates, group_rows
from suffice.workflows.items import ItemTable


def compute_findings(
    bound_model: BoundModel,
    items: ItemTable,
    protected: Sequence[FeatureName],
    is_selected: NDArray[np.bool],
) -> tuple[ColumnFindings, ...]:
    """Compute the selection rates and the proxies of each protected column.

    Parameters
    ----------
    bound_model
        The model.
    items
        The rows that were scored.
    protected
        Features, or names in `items.protected_columns`.
    is_selected
        For each row, whether it has the favourable outcome.

    Returns
    -------
    tuple of ColumnFindings
        In the order of `protected`. They do not depend on the order of the rows.
    """
    if not protected:
        return ()
    feature_indices = bound_model.space.index_by_name
    table = bound_model.align_table(items.table.native)
    inputs = rank_columns(table, feature_indices)
    unread = set(bound_model.unused_features)
    findings = []
    for name in protected:
        grouping = group_rows(read_protected_column(name, items, table, feature_indices))
        other_inputs = {feature: column for feature, column in inputs.items() if feature != name}
        groups = compute_selection_rates(grouping, is_selected)
        proxies = find_proxies(grouping.codes, other_inputs, unread)
        findings.append(ColumnFindings(name, groups, proxies))
    return tuple(findings)
