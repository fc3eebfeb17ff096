"""The `ShapleySolver` of tree ensembles, which assigns each tree to one of two kernels."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from suffice._utils.arrays import BoolArray, FloatArray, IntArray
from suffice._utils.bitsets import list_members
from suffice.engines.points import Point
from suffice.engines.shapley import BackgroundRows, ProgressCheck
from suffice.engines.trees.kernels.layout import FlatForest, Records
from suffice.engines.trees.shapley.kernels.game import TreeGame
from suffice.engines.trees.shapley.kernels.patterns import (
    LANE_COUNT,
    MAX_SLOT_COUNT,
    PATH_SPLIT,
    PATTERN_COUNT,
    PatternTable,
    add_from_patterns,
    count_patterns,
)
from suffice.engines.trees.shapley.kernels.traversal import VISIT, add_by_traversal
from suffice.models.outputs.objectives import LinearObjective

type _Check = Callable[[], None]  # raises to cancel the computation

MIN_TABULATED_ROWS = 16  # fewer background rows are traversed
MAX_TABULATED_SPLITS = 512  # in one tree, since counting visits every split for every row
MAX_TABULATED_DEPTH = 64
MAX_TABLE_ENTRIES = 2**24  # of all the tables of one background: 100 MB
MAX_CHUNK_ROWS = 2**16  # background rows at a time
MAX_CHUNK_CODES = 2**24
MAX_BLOCK_ROWS = 2**10  # foreground rows at a time
MAX_TRAVERSAL_STEPS = 2**27  # nodes times pairs of rows, between two checks of the deadline


class _TreeBatch(NamedTuple):
    """Small trees that share a table, and their splits."""

    trees: IntArray
    splits: Records


class TreeShapleySolver:
    """Tabulates the background for small trees, once, and traverses the other trees on each call.

    Parameters
    ----------
    forest
        The ensemble.
    used_features
        The bitset of the features that a split tests.
    level_count
        The number of levels of the deepest tree.
    """

    _is_compiled = False

    def __init__(self, forest: FlatForest, used_features: int, level_count: int) -> None:
        self._forest, self._level_count = forest, level_count
        self._used_features = np.array(list_members(used_features), np.intp)
        self._cell_rows = np.zeros(len(forest.features), np.int64)
        self._cell_rows[self._used_features] = np.arange(len(self._used_features))
        self._node_counts = np.diff(forest.roots).astype(np.int64)
        self._order_fractions = _compute_order_fractions(min(level_count, len(forest.features)) + 1)
        self._get_batches = lru_cache(4)(partial(_build_batches, forest))
        self._chunk_size = min(MAX_CHUNK_ROWS, MAX_CHUNK_CODES // len(forest.features) + 1)

    def compute_values(
        self,
        objective: LinearObjective,
        players: IntArray,
        points: Point,
        background: BackgroundRows,
        check_progress: ProgressCheck,
    ) -> FloatArray:
        game = TreeGame(players, self._cell_rows, np.array(objective), self._order_fractions)
        cells = points[:, self._used_features].T
        totals = np.zeros((len(points), players.max() + 1))
        outputs = self._forest.first_outputs[:, None] + np.arange(self._forest.values.shape[1])
        has_payoff = game.weights[outputs].any(axis=1) & (self._node_counts > 1)
        has_many_rows = background.row_count >= MIN_TABULATED_ROWS
        batches = self._get_batches(players.tobytes()) if has_many_rows else []
        tables: dict[tuple[int, int], PatternTable]
        tables = background.get_summary((self, players.tobytes()), dict)
        entry_count = 0
        for chunk in background.iter_chunks(self._chunk_size):
            read_cells = cache(partial(_read_contiguous, background, chunk))
            is_pending = has_payoff.copy()
            check = partial(_check_chunk, check_progress, background, chunk, has_payoff, is_pending)
            for index, batch in enumerate(batches):
                if entry_count > MAX_TABLE_ENTRIES:
                    break
                key = chunk.start, index
                if key not in tables:
                    tables[key] = self._count_patterns(game, batch.splits, read_cells())
                entry_count += len(tables[key].counts)
                self._add_from_table(game, tables[key], cells, totals, check)
                is_pending[batch.trees] = False
            for trees in self._split_trees(np.flatnonzero(is_pending), chunk.stop - chunk.start):
                self._add_by_traversal(game, trees, cells, read_cells(), totals, check)
                is_pending[trees] = False
        return totals / background.row_count

    def compile_kernels(self) -> None:
        if self._is_compiled:
            return
        weights = np.zeros(len(self._forest.base_scores))
        game = TreeGame(self._cell_rows, self._cell_rows, weights, self._order_fractions)
        cells, totals = np.zeros((1, 1), np.int32), np.zeros((1, 1))
        table = self._count_patterns(game, np.zeros(0, PATH_SPLIT), cells)
        self._add_from_table(game, table, cells, totals, lambda: None)
        self._add_by_traversal(game, np.zeros(0, np.int64), cells, cells, totals, lambda: None)
        self._is_compiled = True

    def _count_patterns(self, game: TreeGame, splits: Records, cells: Point) -> PatternTable:
        """Build the table of `splits` for the background rows `cells`."""
        capacity = np.minimum(2 * LANE_COUNT << splits["slot_count"], cells.shape[1]).sum()
        starts = np.zeros(len(splits) + 1, np.int64)
        patterns, counts = np.empty(capacity, np.uint16), np.empty(capacity, np.int32)
        table = PatternTable(splits, starts, patterns, counts)
        path_patterns = _allocate_path(splits, cells.shape[1])
        histogram = np.zeros(PATTERN_COUNT * LANE_COUNT, np.int32)
        count_patterns(self._forest, game, table, cells, path_patterns, histogram)
        size = starts[-1]
        return table._replace(patterns=patterns[:size].copy(), counts=counts[:size].copy())

    def _add_from_table(
        self, game: TreeGame, table: PatternTable, cells: Point, totals: FloatArray, check: _Check
    ) -> None:
        """Add the values of the trees of `table` for the foreground rows `cells`."""
        first_rows = np.zeros(PATTERN_COUNT, np.int32)
        slot_players = np.empty(MAX_SLOT_COUNT, np.int64)
        for block, block_totals in _iter_blocks(cells, totals, MAX_BLOCK_ROWS, check):
            path_patterns = _allocate_path(table.splits, len(block_totals))
            slot_values = np.empty((len(block_totals), MAX_SLOT_COUNT))
            scratch = path_patterns, first_rows, slot_players, slot_values
            add_from_patterns(self._forest, game, table, block, *scratch, block_totals)

    def _split_trees(self, trees: IntArray, row_count: int) -> list[IntArray]:
        """Divide `trees` into batches that `row_count` background rows traverse quickly."""
        batch_indices = np.cumsum(self._node_counts[trees]) * row_count // MAX_TRAVERSAL_STEPS
        return np.split(trees, np.flatnonzero(np.diff(batch_indices)) + 1) if len(trees) else []

    def _add_by_traversal(
        self,
        game: TreeGame,
        trees: IntArray,
        cells: Point,
        background: Point,
        totals: FloatArray,
        check: _Check,
    ) -> None:
        """Add the values of `trees` for the foreground rows `cells`."""
        stack = np.empty(2 * self._level_count + 1, VISIT)
        order = np.arange(background.shape[1], dtype=np.int32)
        block_size = (
            MAX_TRAVERSAL_STEPS // (int(self._node_counts[trees].sum()) * len(order) + 1) + 1
        )
        for block, block_totals in _iter_blocks(cells, totals, block_size, check):
            scratch = stack, np.zeros((2, totals.shape[1]), np.int64), order
            add_by_traversal(self._forest, game, trees, block, background, *scratch, block_totals)


def _iter_blocks(
    cells: Point, totals: FloatArray, size: int, check: _Check
) -> Iterator[tuple[Point, FloatArray]]:
    """Yield the cells and the totals of `size` foreground rows at a time, after a `check`."""
    for start in range(0, len(totals), size):
        check()
        yield np.ascontiguousarray(cells[:, start : start + size]), totals[start : start + size]


def _check_chunk(
    check_progress: ProgressCheck,
    background: BackgroundRows,
    chunk: slice,
    has_payoff: BoolArray,
    is_pending: BoolArray,
) -> None:
    """Report the progress, given the trees that are pending for the current `chunk` of rows."""
    pending_fraction = int(is_pending.sum()) / max(1, int(has_payoff.sum()))
    pending_rows = pending_fraction * (chunk.stop - chunk.start)
    check_progress((chunk.stop - pending_rows) / background.row_count)


def _read_contiguous(background: BackgroundRows, chunk: slice) -> Point:
    """Return the cells of some background rows, in the layout that the kernels are compiled for."""
    return np.ascontiguousarray(background.read_codes(chunk))


def _allocate_path(splits: Records, row_count: int) -> Any:
    """Return the `path_patterns` of the pattern kernels."""
    return np.zeros((splits["depth"].max(initial=0) + 2, row_count), np.uint16)


def _compute_order_fractions(size: int) -> FloatArray:
    """Return `TreeGame.order_fractions`, of shape (`size`, `size`)."""
    before, after = np.arange(size)[:, None], np.arange(1, size)
    factors = np.hstack([1 / (before + 1), after / (before + after + 1)])
    return np.asarray(factors.cumprod(axis=1))


def _build_batches(forest: FlatForest, player_bytes: bytes) -> list[_TreeBatch]:
    """Group the trees that can be tabulated, given the bytes of the array of players."""
    players = np.frombuffer(player_bytes, np.int64).tolist()
    groups: list[list[tuple[int, ...]]] = []
    for tree in np.flatnonzero(np.diff(forest.roots) <= 2 * MAX_TABULATED_SPLITS + 1).tolist():
        splits = _list_splits(forest, players, tree)
        if groups and len(groups[-1]) + len(splits) <= MAX_TABULATED_SPLITS:
            groups[-1] += splits
        elif splits:
            groups.append(splits)
    records = (np.array(group, PATH_SPLIT) for group in groups)
    return [_TreeBatch(np.unique(splits["tree"]), splits) for splits in records]


def _list_splits(forest: FlatForest, players: list[int], tree: int) -> list[tuple[int, ...]]:
    """Return the `PATH_SPLIT` fields of each split of `tree`, or none if a path is too long."""
    root, stop = forest.roots[tree : tree + 2].tolist()
    nodes = forest.nodes[root:stop]
    features, lefts, rights = (nodes[name].tolist() for name in ("feature", "left", "right"))
    splits: list[tuple[int, ...]] = []
    stack: list[tuple[int, int, tuple[int, ...], int, bool]] = [(root, 0, (), 0, False)]
    while stack:
        node, depth, path_players, parent_slot, is_left_child = stack.pop()
        if features[node - root] < 0:
            continue
        player, left, right = (
            players[features[node - root]],
            lefts[node - root],
            rights[node - root],
        )
        if player not in path_players:
            path_players += (player,)
        slot, slot_count = path_players.index(player), len(path_players)
        if slot_count > MAX_SLOT_COUNT or depth > MAX_TABULATED_DEPTH:
            return []
        has_leaf = features[left - root] < 0 or features[right - root] < 0
        splits.append((tree, node, depth, slot, slot_count, parent_slot, is_left_child, has_leaf))
        stack.append((right, depth + 1, path_players, slot, False))
        stack.append((left, depth + 1, path_players, slot, True))
    return splits
