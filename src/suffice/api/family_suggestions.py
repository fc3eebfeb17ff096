"""Suggestion of feature families, by hierarchical clustering of rank correlations."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from suffice.exceptions import SufficeError, validate_count
from suffice.space.domains import normalize_value
from suffice.space.space import FeatureName
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.associations import compute_associations
from suffice.tabular.conventions import InputConventions
from suffice.tabular.table import Table

# Words end at punctuation, at a space, and at a change from lower to upper case.
_WORD_SEPARATOR = re.compile(r"([\W_]+|(?<=[a-z0-9])(?=[A-Z]))")


def suggest_families(
    data: Any, count: int, *, feature_names: Iterable[FeatureName] | None = None
) -> dict[str, list[FeatureName]]:
    """Group correlated columns into families, for the `families` of an `Explainer`.

    The columns are clustered by Ward's method on their absolute Spearman correlations, which gives
    families of similar sizes. A text or categorical column is compared by Cramér's V or by the
    correlation ratio. The same table always gives the same result.

    Parameters
    ----------
    data
        A pandas or Polars frame, a 2-D array or a sparse matrix, with the model's features as its
        columns: at most 2,048. Of more than 5,000 rows, a seeded sample is used.
    count
        The number of families in all, including the features that stand alone.
    feature_names
        The name of each column. By default they are a frame's labels, or else the indices.

    Returns
    -------
    dict
        The members of each family of two or more, in column order. A family is named after the
        first or last words that its members, and no other columns, share. Otherwise it is named
        after its most central member, as in `"income_etc"`. No name is that of a column.
        Constant columns are grouped with each other first.

    Raises
    ------
    SufficeError
        If `data` is not a table or is too wide, if `count` is not from 1 to the number of columns,
        or if `feature_names` does not have one distinct name for each column.

    Examples
    --------
    >>> import pandas as pd
    >>> import suffice
    >>> data = pd.DataFrame(
    ...     {"bm25_title": [1, 2, 3, 4], "age": [9, 2, 7, 5], "bm25_body": [10, 30, 40, 90]}
    ... )
    >>> suffice.suggest_families(data, 2)
    {'bm25': ['bm25_title', 'bm25_body']}
    """
    table = Table(data)
    names = resolve_column_names(table, feature_names)
    return cluster_features(AlignedTable.from_table(table, InputConventions()), names, count)


def cluster_features(
    data: AlignedTable, names: Sequence[FeatureName], count: int
) -> dict[str, list[FeatureName]]:
    """Compute `suggest_families` for the features `names` of `data`, such as those of a model."""
    validate_count("count", count, 1)
    if count > len(names):
        raise SufficeError(
            f"`count` must be at most the number of features, {len(names)}; got {count}."
        )
    associations = compute_associations(data, len(names))
    is_constant = associations.diagonal() == 0
    associations[np.ix_(is_constant, is_constant)] = 1
    labels = [f"feature_{name}" if isinstance(name, int) else str(name) for name in names]
    reserved_names = {*labels, *map(str, names)}
    families = {}
    for members in _cluster_columns(associations, count):
        if len(members) == 1:
            continue
        name = None if isinstance(names[members[0]], int) else _find_stem(labels, members)
        if name is None or name in reserved_names:
            centrality = associations[np.ix_(members, members)].sum(axis=1).round(6)
            name = f"{labels[members[centrality.argmax()]]}_etc"
        while name in reserved_names:
            name += "_family"
        reserved_names.add(name)
        families[name] = [names[member] for member in members]
    return families


def resolve_column_names(
    table: Table, feature_names: Iterable[FeatureName] | None
) -> Sequence[Any]:
    """Return the name of each column of `table`."""
    if feature_names is None:
        return table.names or range(table.column_count)
    if isinstance(feature_names, str) or not isinstance(feature_names, Iterable):
        raise SufficeError(f"`feature_names` must be a list of names; got {feature_names!r}.")
    names = list(map(normalize_value, feature_names))
    if not len(names) == len(set(names)) == table.column_count:
        raise SufficeError(
            f"`feature_names` needs a distinct name for each of the {table.column_count} columns; "
            f"got {len(names)}, of which {len(set(names))} are distinct."
        )
    return names


def _cluster_columns(associations: NDArray[np.float64], count: int) -> list[list[int]]:
    """Return `count` clusters of column indices, in ascending order."""
    column_count = len(associations)
    clusters = {index: [index] for index in range(column_count)}
    if count < column_count:
        # Up to a factor, this is the Euclidean distance between two columns' standardized ranks.
        distances = squareform(np.sqrt(1 - associations), checks=False)
        # A cut at a height would give fewer than `count` clusters if distances are tied.
        merges = linkage(distances, "ward")[: column_count - count, :2].astype(int).tolist()
        for cluster_index, (first, second) in enumerate(merges, column_count):
            clusters[cluster_index] = clusters.pop(first) + clusters.pop(second)
    return sorted(map(sorted, clusters.values()))


def _find_stem(labels: list[str], members: list[int]) -> str | None:
    """Return the longest run of first, or else last, words that exactly the `members` share."""
    for step in (1, -1):
        # Words and separators alternate.
        member_tokens = [_WORD_SEPARATOR.split(labels[member])[::step] for member in members]
        shared_tokens = []
        for tokens in zip(*member_tokens, strict=False):
            if len(set(tokens)) > 1:
                break
            shared_tokens.append(tokens[0])
        if len(shared_tokens) % 2 == 0:
            shared_tokens = shared_tokens[:-1]
        stem = "".join(shared_tokens[::step])
        if not any(map(str.isalpha, stem)):
            continue
        match_count = sum(
            _WORD_SEPARATOR.split(label)[::step][: len(shared_tokens)] == shared_tokens
            for label in labels
            if stem in label
        )
        if match_count == len(members):
            return stem
    return None
