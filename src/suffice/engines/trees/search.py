"""The search for the maximum of a linear objective: the Python side of `kernels.search`."""

import math
from collections.abc import Iterator
from itertools import compress, count
from operator import is_not

import numpy as np

from suffice._utils.arrays import BoolArray, FloatArray
from suffice._utils.bitsets import from_indices, to_mask
from suffice.engines.base import Search, SearchState
from suffice.engines.points import Point
from suffice.engines.trees.buffers import SearchBuffers
from suffice.engines.trees.chains import ChainMasker
from suffice.engines.trees.ensemble import DomainCells, FlatEnsemble
from suffice.engines.trees.kernels.entry_points import (
    advance_search,
    compute_move_increases,
    start_search,
)
from suffice.engines.trees.kernels.layout import Records
from suffice.engines.trees.kernels.restoration import evaluate_restored_witness
from suffice.models.outputs.objectives import LinearObjective
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domains import Domain
from suffice.space.space import Box, Row

# The steps of one call of `tighten_bounds`. A step takes about a nanosecond.
MIN_STEP_BUDGET = 20_000
MAX_STEP_BUDGET = 10_000_000


class CellSearch(Search):
    """A search of `ensemble`, whose witness starts with one cell of each feature."""

    def __init__(self, ensemble: FlatEnsemble) -> None:
        super().__init__()
        self._ensemble = self._decoder = ensemble
        self._last_domain_cells: DomainCells | None = None
        self._row: Row = ()

    def _update_box_encoding(self, box: Box) -> None:
        """Set `_domain_mask` and `_row_point`, unless the last box had the same objects."""
        if self._last_domain_cells is None or self._last_domain_cells.domains is not box.domains:
            cells = self._ensemble.compute_domain_cells(box.domains, self._last_domain_cells)
            self._last_domain_cells, self._domain_mask = cells, cells.mask
        if self._row is not box.row:
            self._row, self._row_point = box.row, self._ensemble.encode_row(box.row)


class BranchAndBoundSearch(CellSearch):
    """The search for the maximum of a linear objective. Its `witness_point` is a traced point.

    Parameters
    ----------
    ensemble
        The trees, which also lend the search its buffers.
    objective
        The weight of each raw output.
    """

    _buffers: SearchBuffers | None = None
    _chain_masker: ChainMasker | None = None

    def __init__(self, ensemble: FlatEnsemble, objective: LinearObjective) -> None:
        super().__init__(ensemble)
        self._objective = objective
        self._mask_byte_count = len(ensemble.cells) // 8 + 1

    def add_constraints(self, constraints: ConstraintSet, domains: tuple[Domain, ...]) -> None:
        self._ensemble, chains = self._ensemble.get_penalized(constraints, domains)
        if chains:
            self._chain_masker = ChainMasker(self._ensemble.cells, chains)
            self.enforced_features = chains.features

    def tighten_bounds(self, target: float) -> None:
        assert self.witness_point is not None
        previous_bound = self.upper_bound
        if self._buffers is None:
            self._restart_search(self._fixed, self._fixed, self.witness_point, self.lower_bound)
        assert self._buffers is not None
        max_steps = min(max(MIN_STEP_BUDGET, self.step_count // 2), MAX_STEP_BUDGET)
        step_count = 0
        while True:
            self.lower_bound, upper_bound, step_count, overflow = advance_search(
                self._buffers.handle, self.witness_point, target, step_count, max_steps
            )
            if not overflow:
                break
            self._buffers.grow_buffer(overflow)
        self.upper_bound = min(previous_bound, upper_bound)
        self.step_count += step_count

    def evaluate_restored(self, features: int) -> float:
        assert self.witness_point is not None
        restored = features.to_bytes(self._mask_byte_count, "little")
        handle = (self._buffers or self._load_buffers()).handle
        return evaluate_restored_witness(handle, self.witness_point, self._row_point, restored)

    def estimate_increases(self, box: Box) -> Iterator[FloatArray]:
        self._update_box_encoding(box)
        buffers, increases = self._load_buffers(), np.empty(len(box.row), np.int64)
        point = self._ensemble.create_traced_point(self._row_point)
        compute_move_increases(buffers.handle, point, increases)
        yield increases / buffers.objective_forest.objective.scale

    def release_buffers(self) -> None:
        # Detach first, so that a KeyboardInterrupt cannot leave the buffers with two searches.
        buffers, self._buffers = self._buffers, None
        if buffers:
            self._ensemble.idle_buffers.append(buffers)

    __del__ = release_buffers

    def set_cell_box(self, cell_mask: BoolArray, fixed: int, point: Point) -> None:
        """Start the search of a box that is given in cells.

        Parameters
        ----------
        cell_mask
            The cells that free features may take.
        fixed
            The bitset of the features that keep their cells of `point`.
        point
            A point of the box, from which the search starts.
        """
        self._domain_mask, self.step_count = cell_mask, 0
        all_features = (1 << len(point)) - 1
        witness = self._ensemble.create_traced_point(point)
        self._restart_search(fixed, all_features, witness, -math.inf)

    def find_reachable_split(self) -> Records | None:
        """Return a split that divides the box, or `None` if every weighted output is constant."""
        self.tighten_bounds(math.inf)
        assert self._buffers is not None
        return self._buffers.get_first_split()

    def _initialize_bounds(self, box: Box, inner: SearchState | None) -> None:
        previous, is_same_row = self._last_domain_cells, self._row is box.row
        self._update_box_encoding(box)
        if masker := self._chain_masker:
            assert self._last_domain_cells is not None
            self._domain_mask = masker.narrow_mask(self._last_domain_cells.mask, box)
            self.enforced_features = masker.enforced_features
        has_new_domains = previous is not self._last_domain_cells
        witness = self.witness_point
        if inner and inner.point is not None:
            self._restart_search(box.fixed, inner.box.fixed, inner.point.copy(), inner.lower_bound)
        elif is_same_row and has_new_domains and previous and witness is not None:
            self._reuse_witness(box, previous.domains, witness[: len(self._row_point)])
        else:
            self.set_cell_box(self._domain_mask, box.fixed, self._row_point)
        if box.is_point:
            self.upper_bound = self.lower_bound

    def _reuse_witness(self, box: Box, old_domains: tuple[Domain, ...], witness: Point) -> None:
        """Start from the cells of `witness` in `box`: inflation changes one domain at a time."""
        is_kept = self._domain_mask[witness] & ~to_mask(box.fixed, len(witness))
        cells = np.where(is_kept, witness, self._row_point)
        if self._ensemble.is_forbidden(cells):  # the kernels must start from a finite objective
            self.set_cell_box(self._domain_mask, box.fixed, self._row_point)
            return
        point = self._ensemble.create_traced_point(cells)
        is_changed = map(is_not, old_domains, box.domains, strict=True)
        changed = from_indices([*compress(count(), is_changed)])
        self._restart_search(box.fixed, box.fixed | changed, point, -math.inf)

    def _restart_search(
        self, fixed: int, was_fixed: int, witness: Point, lower_bound: float
    ) -> None:
        """Call `start_search`, which moves `witness` along the features of `was_fixed & ~fixed`."""
        self._fixed, self.witness_point, self.upper_bound = fixed, witness, math.inf
        self.lower_bound = start_search(
            self._load_buffers().handle,
            fixed.to_bytes(self._mask_byte_count, "little"),
            was_fixed.to_bytes(self._mask_byte_count, "little"),
            witness,
            lower_bound,
        )

    def _load_buffers(self) -> SearchBuffers:
        """Return this search's buffers, acquired if necessary, with the current domain cells."""
        if self._buffers is None:
            self._buffers = self._ensemble.acquire_buffers(self._objective)
        self._buffers.set_domain_cells(self._domain_mask)
        return self._buffers
