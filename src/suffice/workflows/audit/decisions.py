"""The decisions that an audit makes of one ranked list, and their order.

Planning lists them from the scores. Loading and verification list them again from a log's own
entries, to detect entries that are missing, repeated or altered.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from suffice.exceptions import SufficeError
from suffice.results.audit import AuditDecision
from suffice.results.audit_plan import AuditPlan


class InconsistentAuditError(SufficeError):
    """An audit's entries are not exactly the decisions of its lists."""


class RankedList(NamedTuple):
    """The ids and the ranks of one query's items, from the best to the worst."""

    ids: list[int | str]
    ranks: list[int]


class RecordedList(NamedTuple):
    """One query's list as the entries of a log show it.

    Attributes
    ----------
    size
        The number of its items.
    items
        The id and the rank of each item that an entry is about, by its index in the list.
    """

    size: int
    items: dict[int, tuple[int | str, int]]


def compute_ranks(scores: ArrayLike) -> list[int]:
    """Return the ranks, from 1, of descending `scores`. Equal scores share the better rank."""
    ascending = -np.asarray(scores)
    return list((1 + ascending.searchsorted(ascending)).tolist())


def mark_favourable(plan: AuditPlan, scores: ArrayLike) -> NDArray[np.bool]:
    """Return whether each of one list's descending `scores` gets the favourable outcome."""
    scores = np.asarray(scores)
    threshold = plan.threshold if plan.k is None else scores[: plan.k][-1]
    return np.asarray((scores >= threshold) != plan.is_adverse(inside=True))


def get_rival_index(index: int, k: int) -> int:
    """Return the index of the item whose score that at `index` must reach to be in the top `k`."""
    return k if index < k else k - 1


def describe_items(query: str | None, *ids: int | str) -> str:
    """Format the `ids` of one or two items, and their query, for an error message."""
    query_suffix = "" if query is None else f" in query {query!r}"
    return " and ".join(map(repr, ids)) + query_suffix


def iter_decisions(
    plan: AuditPlan, query: str | None, ranked: RankedList
) -> Iterator[tuple[AuditDecision, tuple[int, ...]]]:
    """Yield the decisions of one list, in the order of the audit's entries.

    Parameters
    ----------
    plan
        Gives the cut-off, the depth and the protected features.
    query
        The id of the list.
    ranked
        Its items.

    Yields
    ------
    decision : AuditDecision
    indices : tuple of int
        The indices in `ranked` of the decision's one or two items.
    """
    top_size = bisect_right(ranked.ranks, plan.k or 0)  # ties can make it greater than k
    for kind, indices in _iter_decision_indices(plan, len(ranked.ids), top_size):
        ids = tuple(ranked.ids[index] for index in indices)
        ranks = tuple(ranked.ranks[index] for index in indices)
        yield AuditDecision(kind, query, ids, ranks), indices


def reconstruct_lists(
    plan: AuditPlan, decisions: Iterable[AuditDecision]
) -> dict[str | None, RecordedList]:
    """Derive each query's ranked list from `decisions`.

    Parameters
    ----------
    plan
        The plan in the log's header.
    decisions
        The subjects of the log's entries, in order.

    Returns
    -------
    dict
        The `RecordedList` of each query, except those of one item that have no decision.

    Raises
    ------
    InconsistentAuditError
        Unless `decisions` are exactly the decisions of those lists, in order.
    """
    decisions_by_query = defaultdict[str | None, list[AuditDecision]](list)
    for decision in decisions:
        if decision.kind == "row":
            continue
        if not 0 < len(decision.ids) == len(decision.ranks):
            raise InconsistentAuditError("An entry lacks an id or a rank.")
        decisions_by_query[decision.query].append(decision)
    sizes = _find_list_sizes(plan, decisions_by_query)
    if len(sizes) > plan.list_count or not sizes.keys() >= decisions_by_query.keys():
        raise InconsistentAuditError("The audit has more queries than its plan states.")
    if plan.list_count != 1 and None in sizes:
        raise InconsistentAuditError("The audit has fewer queries than its plan states.")
    return {
        query: _reconstruct_list(plan, query, size, decisions_by_query[query])
        for query, size in sizes.items()
    }


def _find_list_sizes(
    plan: AuditPlan, decisions_by_query: dict[str | None, list[AuditDecision]]
) -> dict[str | None, int]:
    """Return the number of items in each list, and check their total against the plan."""
    sizes = dict(plan.list_sizes)
    if plan.depth is None:
        for query, decisions in decisions_by_query.items():
            counts = Counter(decision.kind for decision in decisions)
            sizes[query] = counts["pair"] + 1 if plan.has_pairs else counts["cutoff"]
    unlisted_count = plan.list_count - len(sizes)  # a list of one item has no pair
    can_omit_lists = plan.has_pairs and plan.depth is None
    is_total_right = sum(sizes.values()) + unlisted_count == plan.item_count
    if not is_total_right or (unlisted_count > 0 and not can_omit_lists):
        decision_name = "pairs" if plan.has_pairs else "items"
        raise InconsistentAuditError(f"Some {decision_name} are missing or repeated.")
    return sizes


def _reconstruct_list(
    plan: AuditPlan, query: str | None, size: int, decisions: list[AuditDecision]
) -> RecordedList:
    """Check that `decisions` are those of one list of `size` items, and collect the items."""
    boundaries = [decision for decision in decisions if decision.kind == "boundary"]
    top_size = boundaries[1].ranks[0] - 1 if len(boundaries) > 1 else size
    items: dict[int, tuple[int | str, int]] = {}
    expected_decisions = _iter_decision_indices(plan, size, top_size)
    for expected, decision in zip_longest(expected_decisions, decisions):
        if decision is None:
            where = "" if query is None else f" of query {query!r}"
            raise InconsistentAuditError(f"A {expected[0]} entry{where} is missing.")
        kind, indices = expected or ("", ())
        is_expected = (kind, len(indices)) == (decision.kind, len(decision.ids))
        for index, item_id, rank in zip(indices, decision.ids, decision.ranks, strict=False):
            is_expected &= items.setdefault(index, (item_id, rank)) == (item_id, rank)
            is_expected &= 1 <= rank <= index + 1
            if boundaries and plan.k is not None:
                is_expected &= (rank <= plan.k) == (index < top_size)
        if not is_expected:
            raise InconsistentAuditError(
                f"The {decision.kind} entry of {describe_items(query, *decision.ids)} follows a "
                "missing one, is repeated, or has other ids or ranks than the rest of its list."
            )
    return RecordedList(size, items)


def _iter_decision_indices(
    plan: AuditPlan, item_count: int, top_size: int
) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the kind of each decision of a list, with the indices of its items."""
    has_boundary = plan.k is None or item_count > plan.k
    if has_boundary and plan.protected_inputs:
        for index in range(item_count):
            yield "protected", (index,)
    if not plan.has_pairs:
        for index in range(item_count):
            yield "cutoff", (index,)
        return
    if has_boundary:
        yield "boundary", (top_size - 1,)
        if top_size < item_count:
            yield "boundary", (top_size,)
    for index in range(min(item_count, plan.depth or item_count) - 1):
        yield "pair", (index, index + 1)
