"""The backgrounds of Shapley values: the rows that the features outside a coalition come from."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice._utils.bitsets import list_members
from suffice.engines.base import Engine
from suffice.engines.points import Point
from suffice.engines.shapley import BackgroundRows
from suffice.explain.sampling.background import EmpiricalBackground, EncodedTable
from suffice.explain.sampling.distributions import DeadlineCheck
from suffice.explain.sampling.uniform import UniformBackground
from suffice.space.domains import is_countable

MAX_LISTED_POINTS = 2**14  # a larger uniform background is sampled
MAX_CACHED_SELECTIONS = 4  # of one table

# For each table, the `BackgroundRows.summaries` of each selection of its rows.
_SUMMARIES = WeakKeyDictionary[EncodedTable, dict[bytes, dict[Hashable, Any]]]()


@dataclass(frozen=True)
class ListedBackground:
    """Equally likely rows.

    Attributes
    ----------
    rows
        Their codes.
    outputs
        Their raw outputs, of shape (outputs, rows).
    """

    rows: BackgroundRows
    outputs: FloatArray

    @classmethod
    def from_points(cls, engine: Engine, points: Point) -> Self:
        """List the rows of a matrix of shape (points, features)."""
        codes = points.T[list_members(engine.masked_evaluator.used_features)]
        rows = BackgroundRows(lambda indices: codes[:, indices], len(points), {})
        return cls(rows, engine.compute_outputs(points).T)

    @classmethod
    def from_empirical(
        cls, engine: Engine, point: Point, source: EmpiricalBackground, check: DeadlineCheck
    ) -> Self:
        """List the rows of `source`, given any `point`. Scoring them calls `check`."""
        table, selection = source.table, source.selection
        outputs = table.get_outputs(engine.masked_evaluator, point, check)[:, selection]
        read_codes, key = table.get_codes, b""
        if not isinstance(selection, slice):
            read_codes, key = partial(_read_selected, table, selection), selection.tobytes()
        summaries = _SUMMARIES.setdefault(table, {})
        if key not in summaries and len(summaries) >= MAX_CACHED_SELECTIONS:
            summaries.clear()
        rows = BackgroundRows(read_codes, source.row_count, summaries.setdefault(key, {}))
        return cls(rows, outputs)


type SampledBackground = Callable[[np.random.Generator, int], Point]
"""Draws that many independent rows, as codes of shape (used features, rows)."""

type ShapleyBackground = ListedBackground | SampledBackground


def convert_uniform(engine: Engine, point: Point, source: UniformBackground) -> ShapleyBackground:
    """List the points of a small finite space, or else return a sampler. `point` is any point."""
    evaluator = engine.masked_evaluator
    features = list_members(evaluator.used_features)
    domains = [source.space.domains[feature] for feature in features]
    sizes = [float(domain.size) if is_countable(domain) else math.inf for domain in domains]
    if math.prod(sizes) > MAX_LISTED_POINTS:
        return partial(source.draw_samples, evaluator)
    points = point[None]
    for feature, domain in zip(features, domains, strict=True):
        codes, masses = evaluator.partition_domain(feature, domain)
        axis = codes.repeat(masses.astype(np.intp))
        points = points.repeat(len(axis), axis=0)
        points[:, feature] = np.resize(axis, len(points))
    return ListedBackground.from_points(engine, points)


def _read_selected(table: EncodedTable, selection: Any, indices: Any) -> Point:
    """Return the codes of the rows `selection[indices]` of `table`."""
    return table.get_codes(selection[indices])
