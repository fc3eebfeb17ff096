"""Finding the rows that a question names, by id or by position, and the list that they are in."""

from collections.abc import Sequence

import numpy as np

from suffice.exceptions import SufficeError, format_values
from suffice.readers.names import NameIndex
from suffice.readers.row_file import RowFile
from suffice.workflows.items import RowIndices

MAX_POSITION_DIGITS = 18  # a longer number may not fit in 64 bits


def find_rows(
    row_file: RowFile, candidates: RowIndices, names: Sequence[str], *, by_id: bool
) -> tuple[RowIndices, RowIndices]:
    """Find one or two rows, which must be valid and in the same query.

    Parameters
    ----------
    row_file
        The rows.
    candidates
        The indices of the rows to search, among which positions count.
    names
        The ids or the positions. Ids are looked up in the one query that has all of them.
    by_id
        Whether `names` are ids.

    Returns
    -------
    indices : ndarray
        The row of each name.
    list_indices : ndarray
        All the rows of their query, including invalid rows that may belong to it.

    Raises
    ------
    SufficeError
        If a name matches no row or several, or an invalid one, or the rows share no query.
    """
    find_matches = _find_by_id if by_id else _find_by_position
    matches = [find_matches(row_file, candidates, name) for name in names]
    queries = np.zeros(len(row_file.ids)) if row_file.queries is None else row_file.queries
    queries_by_name = [dict.fromkeys(queries[indices]) for indices in matches]
    common_queries = [
        query for query in queries_by_name[0] if all(query in other for other in queries_by_name)
    ]
    if not common_queries:
        first, second = map(format_values, queries_by_name)
        raise SufficeError(
            f"A is in query {first}, and B in query {second}. Only the rows of one query are "
            "ranked against each other. With `qid`, positions count within a query."
        )
    if len(common_queries) > 1:
        raise SufficeError(
            f"The queries {format_values(common_queries)} each have {format_values(names)}. "
            "Choose one with `qid`."
        )

    is_in_list = queries == common_queries[0]
    row_indices = []
    for name, indices in zip(names, matches, strict=True):
        indices = indices[is_in_list[indices]].tolist()
        if len(indices) > 1:
            raise SufficeError(f"The rows {format_values(indices)} all have the id {name!r}.")
        if indices[0] in row_file.row_errors:
            raise SufficeError(f"{row_file.path}: {row_file.row_errors[indices[0]]}")
        row_indices.append(indices[0])
    if row_file.queries is not None:
        is_in_list |= queries == ""  # a row without a query could belong to any list
    return np.array(row_indices), np.flatnonzero(is_in_list)


def find_reference_row(
    row_file: RowFile,
    candidates: RowIndices,
    name: str,
    list_indices: RowIndices | None,
    *,
    by_id: bool,
) -> RowIndices:
    """Find the reference row of a scope, which may be in any query.

    Parameters
    ----------
    row_file, candidates, by_id
        As for `find_rows`.
    name
        Its id or position.
    list_indices
        The rows of the question's list, which take precedence if several queries have the id.

    Returns
    -------
    ndarray of shape (1,)
        Its index.

    Raises
    ------
    SufficeError
        If `name` matches no row or several, or an invalid one.
    """
    try:
        if by_id and list_indices is not None:
            in_list = np.intersect1d(_find_by_id(row_file, candidates, name), list_indices)
            candidates = in_list if len(in_list) else candidates
        return find_rows(row_file, candidates, [name], by_id=by_id)[0]
    except SufficeError as error:
        raise SufficeError(f"The reference row of `scope` is invalid. {error}") from None


def _find_by_id(row_file: RowFile, candidates: RowIndices, name: str) -> RowIndices:
    """Return the candidates with the id `name`: exactly, or else up to case and punctuation."""
    ids = row_file.ids[candidates]
    positions = np.flatnonzero(ids == name).tolist()
    if not positions:
        index = NameIndex(row_id if isinstance(row_id, str) else "" for row_id in ids)
        positions = index.find_all(name)
    if not positions:
        raise SufficeError(f"No row has the id {name!r}. The ids are {format_values(ids)}.")
    return candidates[positions]


def _find_by_position(row_file: RowFile, candidates: RowIndices, name: str) -> RowIndices:
    """Return the candidate at the position `name`, as an array of one index."""
    advice = "To select rows by id, pass `id_column`."
    if not (name.isdecimal() and len(name) <= MAX_POSITION_DIGITS):
        raise SufficeError(f"{name!r} is not a position from 0. {advice}")
    position = int(name)
    if position >= len(candidates):
        raise SufficeError(
            f"There is no row {position}: the {len(candidates):,} rows count from 0. {advice}"
        )
    # The user may not have counted an earlier line that is no row at all, such as one of units.
    subheaders = row_file.possible_subheaders.intersection(candidates[:position].tolist())
    if subheaders:
        reason = row_file.row_errors[min(subheaders)]
        raise SufficeError(f"{row_file.path}: {reason} Correct it, or pass `id_column`.")
    return candidates[[position]]
