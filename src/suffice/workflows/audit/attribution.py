"""The Shapley values of an audit's items: which items get them, and their computation."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np

from suffice._utils.deadline import Deadline
from suffice.exceptions import SufficeError
from suffice.explain.attribution.shapley import (
    compile_shapley_kernels,
    compute_shapley_matrix,
    get_shapley_units,
    has_exact_shapley,
    has_large_trees,
)
from suffice.explain.context import BoundModel
from suffice.explain.sampling.background import SAMPLE_SIZE, list_sample_indices
from suffice.results.audit import AuditDecision
from suffice.results.audit_plan import AttributionPlan, AuditPlan
from suffice.space.families import FamilyPartition
from suffice.tabular.rows import UserRow
from suffice.tabular.table import Table
from suffice.workflows.items import CHUNK_SIZE, ItemTable, RowIndices

# Samples bound the time of an audit's attributions, and the size of its log.
MAX_ITEM_COUNT = 5000
MAX_COSTLY_ITEM_COUNT = 100
BUDGET_FRACTION = 1 / 8  # of the predictions for one question, since importance averages the items
_HASH_MULTIPLIER = 2654435761  # Knuth's, for 32 bits

type ItemKey = tuple[str | None, int | str]  # a query and an id
type ShapleyValues = tuple[float, ...]


class ItemAttributor:
    """Computes the Shapley values of an audit's items on demand, a chunk at a time.

    The chunks depend only on the plan, so a resumed run gets the same values.

    Parameters
    ----------
    bound_model, plan, items
        Those of the audit.
    order
        The indices of the items, in the order of their lists and ranks.
    decisions
        All the decisions of the audit, in order.
    timeout
        The time limit for each item.
    """

    def __init__(
        self,
        bound_model: BoundModel,
        plan: AuditPlan,
        items: ItemTable,
        order: RowIndices,
        decisions: Iterable[AuditDecision],
        timeout: float | None,
    ) -> None:
        self._bound_model = bound_model
        self._plan = plan
        self._items = items
        self._order = order
        self._timeout = timeout
        self._has_failed = False
        self._keys_by_decision = select_items(plan, decisions)
        self._values: dict[ItemKey, ShapleyValues] = {}
        keys = [key for keys in self._keys_by_decision.values() for key in keys]
        self._chunks = {key: chunk for chunk in split_chunks(plan, keys) for key in chunk}

    def attribute_items(
        self, decision: AuditDecision
    ) -> tuple[tuple[int | str, ShapleyValues], ...]:
        """Return the id and the values of each item that the entry of `decision` carries."""
        keys = self._keys_by_decision.get(decision, ())
        for key in keys:
            if key not in self._values:
                self._attribute_chunk(self._chunks[key])
        return tuple((item_id, self._values[query, item_id]) for query, item_id in keys)

    @cached_property
    def _index_by_key(self) -> dict[ItemKey, int]:
        keys = ((self._items.get_query(index), id_) for index, id_ in enumerate(self._items.ids))
        return {key: index for index, key in enumerate(keys) if key in self._chunks}

    @cached_property
    def _background(self) -> Any:
        """The background rows. Items are in the order of the log, as verification has them."""
        assert self._plan.attribution is not None
        is_over_items = self._plan.attribution.over == "items"
        table = self._items.take_rows(self._order) if is_over_items else None
        return sample_background(self._bound_model, table)

    def _attribute_chunk(self, keys: Sequence[ItemKey]) -> None:
        """Compute and store the values of the items with these `keys`."""
        values: list[ShapleyValues] = [()] * len(keys)
        if not self._has_failed:  # the other items would probably time out or fail too
            indices = np.array([self._index_by_key[key] for key in keys])
            rows = self._bound_model.read_rows(self._items.take_rows(indices))
            values = attribute_rows(
                self._bound_model, self._plan, rows, self._background, self._timeout
            )
            self._has_failed = not values[0]
        self._values.update(zip(keys, values, strict=True))


def plan_attribution(bound_model: BoundModel, plan: AuditPlan, items: ItemTable) -> AttributionPlan:
    """Choose the background rows of an audit's attributions: `data`, or else its `items`."""
    items_fingerprint = compute_table_fingerprint(bound_model, items.table.native)
    fingerprint = bound_model.data_fingerprint or items_fingerprint
    over = "items" if fingerprint == items_fingerprint else "data"
    row_count = (bound_model.loaded.table or items.table).row_count
    return build_attribution_plan(bound_model, plan, over, fingerprint, row_count)


def build_attribution_plan(
    bound_model: BoundModel, plan: AuditPlan, over: str, fingerprint: str, row_count: int
) -> AttributionPlan:
    """Complete the attributes of the background rows with those that the audit implies."""
    is_costly = _is_costly(bound_model)
    is_background_sampled = is_costly and row_count > SAMPLE_SIZE
    item_count = plan.item_count
    if plan.depth is not None:
        item_count = sum(min(size, plan.depth) for _, size in plan.list_sizes)
    return AttributionPlan(
        names=FamilyPartition(bound_model.space.names, plan.families).names,
        units=get_shapley_units(bound_model),
        exact=has_exact_shapley(bound_model) and not is_background_sampled,
        over=over,
        fingerprint=fingerprint,
        row_count=row_count,
        stride=math.ceil(item_count / (MAX_COSTLY_ITEM_COUNT if is_costly else MAX_ITEM_COUNT)),
    )


def sample_background(bound_model: BoundModel, rows: Any) -> Any:
    """Return the table `rows`, or None for `data`, or a sample of either if the model is costly."""
    table = bound_model.loaded.table if rows is None else Table(rows)
    assert table is not None
    if table.row_count <= SAMPLE_SIZE or not _is_costly(bound_model):
        return rows
    return table.take_rows(list_sample_indices(table.row_count)).native


def compute_table_fingerprint(bound_model: BoundModel, table: Any) -> str:
    """Return the digest that `table` has as background rows."""
    return str(bound_model.background_factory.build_empirical("rows", table).fingerprint)


def select_items(
    plan: AuditPlan, decisions: Iterable[AuditDecision]
) -> dict[AuditDecision, list[ItemKey]]:
    """Assign each item to attribute to the first pair or cut-off that is about it.

    Parameters
    ----------
    plan
        Gives the stride.
    decisions
        All the decisions of the audit, in order.

    Returns
    -------
    dict
        The items of each decision that has any, in order.
    """
    selected: dict[AuditDecision, list[ItemKey]] = {}
    if plan.attribution is None:
        return selected
    stride = plan.attribution.stride
    for block_index, block in enumerate(batched(_iter_items(decisions), stride, strict=False)):
        # A constant offset would select the same ranks in all lists of one length.
        offset = (block_index * _HASH_MULTIPLIER % 2**32 * stride) >> 32
        for decision, item_id in block[offset : offset + 1]:
            selected.setdefault(decision, []).append((decision.query, item_id))
    return selected


def split_chunks[Item](plan: AuditPlan, items: Iterable[Item]) -> Iterator[tuple[Item, ...]]:
    """Split items into those that are attributed together. A sampled item is costly, and alone."""
    is_exact = plan.attribution is not None and plan.attribution.exact
    return batched(items, CHUNK_SIZE if is_exact else 1, strict=False)


def attribute_rows(
    bound_model: BoundModel,
    plan: AuditPlan,
    rows: Sequence[UserRow],
    background: Any,
    timeout: float | None,
) -> list[ShapleyValues]:
    """Compute the Shapley values of some rows, by the families of the audit's questions.

    Parameters
    ----------
    bound_model, plan
        Those of the audit.
    rows
        The rows to attribute.
    background
        A table, or None for the model's `data`.
    timeout
        The time limit for each row.

    Returns
    -------
    list of tuple
        The values of each row. All are empty after a timeout, or if the model fails on a row that
        mixes one of `rows` with a background row.
    """
    bound_model = bound_model.replace_families(
        FamilyPartition(bound_model.space.names, plan.families)
    )
    compile_shapley_kernels(bound_model)
    deadline = Deadline(None if timeout is None else timeout * len(rows))
    try:
        matrix = compute_shapley_matrix(bound_model, rows, deadline, background, 0, BUDGET_FRACTION)
    except SufficeError:
        return [()] * len(rows)
    return list(map(tuple, np.asarray(matrix, float).tolist()))


def _is_costly(bound_model: BoundModel) -> bool:
    """Return whether attributing a row takes time for each background row, or needs sampling."""
    return has_large_trees(bound_model) or not has_exact_shapley(bound_model)


def _iter_items(decisions: Iterable[AuditDecision]) -> Iterator[tuple[AuditDecision, int | str]]:
    """Yield the id of each item of a pair or a cut-off once, after its first such decision."""
    previous_key = None
    for decision in decisions:
        if decision.kind in ("pair", "cutoff"):
            for item_id in decision.ids:
                if (decision.query, item_id) != previous_key:
                    yield decision, item_id
                previous_key = decision.query, item_id
