"""The question that an audit asks for each decision."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.api.explainer import Explainer
from suffice.api.question import Question
from suffice.explain.context import BoundModel
from suffice.results.audit import AuditDecision
from suffice.results.audit_plan import AuditPlan
from suffice.results.findings import ColumnFindings
from suffice.space.families import ExactFeatures
from suffice.space.scope import Between
from suffice.tabular.rows import UserRow
from suffice.workflows.audit.answering import AuditTask
from suffice.workflows.audit.attribution import ItemAttributor
from suffice.workflows.audit.decisions import (
    RankedList,
    compute_ranks,
    get_rival_index,
    iter_decisions,
    mark_favourable,
)
from suffice.workflows.audit.findings import compute_findings
from suffice.workflows.audit.log import AuditHeader
from suffice.workflows.batch import MethodOptions
from suffice.workflows.items import CHUNK_SIZE, ItemTable, RowIndices

# The record of a boundary keeps this many items, or as many as reach past the boundary. Lower
# items cannot affect it.
MAX_RIVAL_COUNT = 1000


@dataclass(frozen=True)
class AuditTaskBuilder:
    """A planned audit, which lists its decisions and builds their tasks lazily.

    Attributes
    ----------
    bound_model
        The model, over a space that contains the items.
    items
        The rows that could be scored, with unique ids.
    scores
        The score of each item.
    plan
        What the log's header states.
    options
        Keyword arguments of the method that explains a decision, including `timeout`.
    scope
        The user's scope, for the explanations.
    """

    bound_model: BoundModel
    items: ItemTable
    scores: NDArray[np.float64]
    plan: AuditPlan
    options: MethodOptions
    scope: Any = None

    @cached_property
    def decisions(self) -> list[AuditDecision]:
        """The subjects of all the entries, in order. The excluded rows come first."""
        decisions = [AuditDecision("row", row.query, (row.id,)) for row in self.items.excluded_rows]
        for order in self._orders:
            decisions += [decision for decision, _ in self._iter_decisions(order)]
        return decisions

    @cached_property
    def findings(self) -> tuple[ColumnFindings, ...]:
        """The selection rates and the proxies of each protected column."""
        is_selected = np.empty(self.items.row_count, np.bool)
        for order in self._orders:
            is_selected[order] = mark_favourable(self.plan, self.scores[order])
        return compute_findings(self.bound_model, self.items, self.plan.protected, is_selected)

    @cached_property
    def header(self) -> AuditHeader:
        """The first line of the log."""
        bound_model = self.bound_model
        return AuditHeader(self.plan, bound_model.space, bound_model.provenance, self.findings)

    def iter_tasks(self, finished: Container[AuditDecision]) -> Iterator[AuditTask]:
        """Yield the task of each decision that is not in `finished`, except excluded rows."""
        for order in self._orders:
            options = self._get_list_options(np.sort(order))
            # Decisions move down the list, so that two chunks of parsed rows are enough.
            read_chunk = lru_cache(2)(partial(self._read_chunk, order))
            for decision, positions in self._iter_decisions(order):
                if decision in finished:
                    continue
                if decision.kind == "boundary":
                    yield self._build_boundary_task(decision, order, positions[0], options)
                    continue
                rows = [
                    read_chunk(position // CHUNK_SIZE)[position % CHUNK_SIZE]
                    for position in positions
                ]
                if decision.kind == "pair":
                    task = self._build_pair_task(decision, order[list(positions)], rows, options)
                else:
                    task = self._build_cutoff_task(decision, order, positions[0], rows[0], options)
                yield task._replace(attributions=self.attributor.attribute_items(decision))

    @cached_property
    def attributor(self) -> ItemAttributor:
        """The source of the items' Shapley values."""
        return ItemAttributor(
            self.bound_model,
            self.plan,
            self.items,
            np.concatenate(self._orders),
            self.decisions,
            self.options["timeout"],
        )

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer.from_bound_model(self.bound_model)

    @cached_property
    def _orders(self) -> list[RowIndices]:
        """The indices of each list's items, by descending score. Ties keep their order."""
        lists = self.items.group_by_query()
        return [indices[np.argsort(-self.scores[indices], kind="stable")] for indices in lists]

    def _iter_decisions(self, order: RowIndices) -> Iterator[tuple[AuditDecision, tuple[int, ...]]]:
        """Yield the decisions of one sorted list, with their items' positions in `order`."""
        ranked = RankedList(self.items.ids[order].tolist(), compute_ranks(self.scores[order]))
        return iter_decisions(self.plan, self.items.get_query(order[0]), ranked)

    def _get_list_options(self, indices: RowIndices) -> MethodOptions:
        """Return the options for one list, with the default background rows of its answers."""
        plan = self.plan
        if not (plan.kind == "short" or plan.has_reasons) or self.options.get("over") is not None:
            return self.options
        # The other items of a query matter to a rank, but not to a threshold.
        over: Any = None if plan.k is None else self.items.get_query_background(indices)
        has_data = self.bound_model.background_factory.has_data
        if over is None and not (plan.has_pairs or has_data):
            over = self.items.table.native
        return self.options | {"over": over}

    def _read_rows(self, indices: RowIndices) -> list[UserRow]:
        """Parse the items at `indices`."""
        rows = self.bound_model.read_rows(self.items.take_rows(indices))
        if self.plan.recourse:  # a frame for the row of each plan would take longer than its search
            return [self.bound_model.build_row(row.values) for row in rows]
        return rows

    def _read_chunk(self, order: RowIndices, chunk_index: int) -> list[UserRow]:
        """Parse one chunk of the items in `order`."""
        return self._read_rows(order[chunk_index * CHUNK_SIZE :][:CHUNK_SIZE])

    def _build_pair_task(
        self, decision: AuditDecision, pair: RowIndices, rows: list[UserRow], options: MethodOptions
    ) -> AuditTask:
        """Ask why the first item of `pair` ranks above the second."""
        offsets = self.items.get_offsets(pair)
        build_question = self._defer_question(
            self._explainer.why_above, self.scope, *rows, offsets=offsets
        )
        return AuditTask(decision, build_question, options)

    def _build_boundary_task(
        self, decision: AuditDecision, order: RowIndices, position: int, options: MethodOptions
    ) -> AuditTask:
        """Ask why the item at `position` of `order` is in the top k, or outside it."""
        k = self.plan.k
        assert k is not None
        top_size = int(np.count_nonzero(self.scores[order] >= self.scores[order[k - 1]]))
        prefix = order[: max(top_size + 1, MAX_RIVAL_COUNT)]
        rows = self._read_rows(prefix)
        scope = self.scope
        if self.plan.scope and self.plan.scope.kind == "between":
            scope = Between(rows[get_rival_index(position, k)])
        build_question = self._defer_why_top(scope, prefix, rows, position, k)
        return AuditTask(decision, build_question, options, tuple(self.items.ids[prefix]))

    def _build_cutoff_task(
        self,
        decision: AuditDecision,
        order: RowIndices,
        position: int,
        row: UserRow,
        options: MethodOptions,
    ) -> AuditTask:
        """Ask why the item at `position` is on its side of the threshold, or of the top k."""
        scope, k, threshold = self.scope, self.plan.k, self.plan.threshold
        if decision.kind == "protected":
            scope, options = None, {"timeout": options["timeout"]}
        classes = self.plan.levels
        indices = order[[position]]
        if k is not None:
            has_rival = len(order) > k
            if has_rival:
                indices = order[[position, get_rival_index(position, k)]]
            # An exact tie can be proved from the rival's row, but not from its rounded score.
            if not has_rival or (self.bound_model.has_rounding_error and not classes):
                rows = [row, *self._read_rows(indices[1:])] if has_rival else [row]
                build_question = self._defer_why_top(scope, indices, rows, 0, 1)
                return AuditTask(decision, build_question, options, tuple(self.items.ids[indices]))
            threshold = self.scores.item(indices[1])
        assert threshold is not None
        offsets = self.items.get_offsets(indices)
        build_question = self._defer_question(
            self._explainer.why_cutoff,
            scope,
            row,
            classes[int(threshold)] if classes else threshold,
            offset=offsets[0] if offsets else None,
        )
        return AuditTask(decision, build_question, options)

    def _defer_why_top(
        self, scope: Any, indices: RowIndices, rows: list[UserRow], position: int, k: int
    ) -> Callable[[], Question]:
        """Defer `why_top` of `rows`, which are the items at `indices`."""
        offsets = self.items.get_offsets(indices)
        return self._defer_question(
            self._explainer.why_top, scope, rows, position, k, offsets=offsets
        )

    def _defer_question(
        self, ask: Callable[..., Question], scope: Any, *arguments: Any, **options: Any
    ) -> Callable[[], Question]:
        """Bind a `why_` method to its arguments, to `scope` and to the given features."""
        given = ExactFeatures(self.plan.given)
        return partial(ask, *arguments, given=given, scope=scope, **options)
