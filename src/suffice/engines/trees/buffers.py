"""The memory of one search. Kernels allocate nothing: they report an overflow, and this grows."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from suffice._utils.arrays import BoolArray
from suffice._utils.jit.handles import create_handle
from suffice.engines.trees.kernels import layout
from suffice.engines.trees.kernels.layout import FlatForest, Records, SearchContext
from suffice.engines.trees.quantization import ObjectiveForest
from suffice.exceptions import ExecutionError

INITIAL_CAPACITY = 2**14
MAX_CAPACITY = 2**26  # 512 MB of entries, or of stack
_NO_CELLS = np.empty(0, np.bool)


class SearchBuffers:
    """A `SearchContext` that searches of one ensemble can use in turn.

    Parameters
    ----------
    forest
        The whole ensemble, which determines the sizes of the arrays.
    objective_forest
        The first objective.

    Attributes
    ----------
    handle
        The context with the current objective, as the kernels' entry points take it.
    """

    def __init__(self, forest: FlatForest, objective_forest: ObjectiveForest) -> None:
        self._forest, self._domain_mask = forest, _NO_CELLS
        self._domain = np.empty(forest.features["stop"][-1], np.bool)
        objective = objective_forest.objective
        self._context = _allocate_context(forest, objective, self._domain, INITIAL_CAPACITY)
        self._handles: WeakKeyDictionary[ObjectiveForest, Any] = WeakKeyDictionary()
        self.set_objective(objective_forest)

    def set_objective(self, objective_forest: ObjectiveForest) -> None:
        """Point `handle` at `objective_forest`."""
        self.objective_forest, self.handle = objective_forest, self._handles.get(objective_forest)
        if self.handle is None:
            context = self._context._replace(
                forest=objective_forest.forest, objective=objective_forest.objective
            )
            self.handle = self._handles[objective_forest] = create_handle(context)

    def set_domain_cells(self, mask: BoolArray) -> None:
        """Copy `mask` to `box.in_domain`, unless it is the same object as the last time."""
        if mask is not self._domain_mask:
            self._domain_mask = _NO_CELLS  # in case a KeyboardInterrupt follows the copy
            self._domain[:], self._domain_mask = mask, mask

    def get_first_split(self) -> Records | None:
        """Return the node of the first reachable split, if there is one."""
        context = self._context
        if not context.status["split_count"]:
            return None
        return context.forest.nodes[context.subtrees.splits["node"][0]]

    def grow_buffer(self, overflow: int) -> None:
        """Enlarge the graph or the stack. The search continues as if it had never overflowed.

        Parameters
        ----------
        overflow
            `GRAPH_FULL` or `STACK_FULL`.

        Raises
        ------
        ExecutionError
            If the buffer would exceed `MAX_CAPACITY`.
        """
        context, is_graph_full = self._context, overflow == layout.GRAPH_FULL
        capacity = 4 * len(context.graph.entries if is_graph_full else context.stack)
        if capacity > MAX_CAPACITY:
            raise ExecutionError(
                f"The tree search exceeds its memory limit of {MAX_CAPACITY * 8 // 2**20} MB per "
                "buffer with this many free features. Fix more of them, or narrow their `domains`."
            )
        self._handles.clear()  # first, so that a KeyboardInterrupt leaves none to the old arrays
        if is_graph_full:
            grown = _allocate_context(self._forest, context.objective, self._domain, capacity)
            self._context = grown._replace(
                box=context.box, stack=context.stack, status=context.status
            )
        else:
            self._context = context._replace(stack=np.empty(capacity, np.int64))
            self._context.stack[: len(context.stack)] = context.stack
        self.set_objective(self.objective_forest)


def _allocate_context(
    forest: FlatForest, objective: layout.QuantizedObjective, domain: BoolArray, capacity: int
) -> SearchContext:
    """Return a context whose graph holds `capacity` entries and links."""
    feature_count, cell_count = len(forest.features), len(domain)
    tree_count = len(forest.first_outputs)
    leaf_count = len(forest.nodes) // 2 + tree_count
    # A split adds at most three conditions, and two segments besides those of unordered cells.
    max_unordered = (forest.features["stop"] - forest.features["unordered_start"]).max().item()
    condition_count = min(capacity, 3 * leaf_count)
    segment_count = min(capacity, (2 + max_unordered) * leaf_count)
    groups = np.empty(feature_count, layout.GROUP)
    return SearchContext(
        forest=forest,
        objective=objective,
        box=layout.CellBox(
            in_domain=domain,
            is_free=np.empty(feature_count, np.bool),
            in_node=np.empty(cell_count, np.bool),
            spans=np.empty(feature_count, layout.SPAN),
        ),
        subtrees=layout.ReachableSubtrees(
            leaves=np.empty(leaf_count, np.uint32),
            tree_starts=np.empty(tree_count + 1, np.uint32),
            splits=np.empty(leaf_count, layout.SPLIT),
            pending=np.empty(leaf_count, np.int64),
            by_feature=np.empty(leaf_count, np.uint32),
            feature_ends=np.empty(feature_count, np.uint32),
        ),
        graph=layout.FactorGraph(
            groups=groups,
            entries=np.empty(capacity, layout.ENTRY),
            links=np.empty(capacity, layout.LINK),
            conditions=np.empty(condition_count, layout.CONDITION),
            segments=np.empty(segment_count, layout.SEGMENT),
            model_cells=np.empty(cell_count, np.int32),
            merged_cells=np.empty(cell_count, np.int32),
        ),
        state=layout.DualState(
            scores=np.empty(leaf_count, np.int64),
            terms=np.empty(condition_count, np.int64),
            messages=np.empty(segment_count, np.int64),
            unary=np.empty(cell_count, np.int64),
            peaks=np.empty(feature_count, np.int64),
            groups=groups.view(np.int64),
        ),
        scratch=layout.ScratchArrays(
            by_condition=np.empty(condition_count + 1, np.int64),
            by_segment=np.empty(segment_count, np.int64),
            by_slot=np.empty(tree_count, layout.SLOT),
            totals=np.empty((cell_count.bit_length() + 1, cell_count), np.int64),
            by_cell=np.empty(cell_count + 2, np.int64),
            point=np.empty(feature_count + tree_count, np.int32),
        ),
        stack=np.empty(INITIAL_CAPACITY, np.int64),
        status=np.zeros(1, layout.STATUS),
    )
