"""Comparing the scores that a search engine logged with those that the model computes."""

import numpy as np
from numpy.typing import NDArray

from suffice.rendering.formatting import (
    format_count,
    format_distinct,
    format_item,
    format_query_suffix,
)
from suffice.rendering.text.claims import describe_mismatch
from suffice.results.claims import ScoreMismatch
from suffice.workflows.items import ItemTable
from suffice.workflows.workspace.notices import Notice, NoticeKind

# Relative to the largest score: the search engine may add in float32, in another order.
FLOAT32_TOLERANCE = 1e-5
# The decimals that a log is assumed to keep. Fewer than two are not attributed to rounding.
MIN_LOGGED_DECIMALS = 2
MAX_LOGGED_DECIMALS = 9

type Scores = NDArray[np.float64]


def compare_scores(
    items: ItemTable, logged_scores: Scores, model_scores: Scores, score_name: str
) -> tuple[ScoreMismatch | None, Notice]:
    """Compare two scores of each item, up to the rounding of the log.

    Parameters
    ----------
    items
        The rows, with their ids and queries.
    logged_scores, model_scores
        One for each row. A row is skipped unless both are finite.
    score_name
        What the model's score is called.

    Returns
    -------
    mismatch : ScoreMismatch or None
        None if no compared row differs.
    notice : Notice
        The outcome of the comparison, for the user.
    """
    is_compared = np.isfinite(logged_scores) & np.isfinite(model_scores)
    compared = np.flatnonzero(is_compared)
    if not len(compared):
        text = "These rows have no logged scores to compare with the model's."
        return None, Notice(NoticeKind.SCORE_COMPARISON, text)
    differences = logged_scores[compared] - model_scores[compared]
    distances = np.abs(differences)
    tolerance = _estimate_rounding_error(logged_scores[compared])
    tolerance += FLOAT32_TOLERANCE * np.abs(model_scores[compared]).max()
    differing_count = int(np.count_nonzero(distances > tolerance))
    if not differing_count:
        text = f"The logged scores match the model's on {format_count(len(compared), 'row')}."
        return None, Notice(NoticeKind.SCORE_COMPARISON, text)

    groups = (indices[is_compared[indices]] for indices in items.group_by_query())
    is_reordered = any(
        not _has_same_order(logged_scores[indices], model_scores[indices]) for indices in groups
    )
    mismatch = ScoreMismatch(len(compared), differing_count, float(distances.max()), is_reordered)

    furthest = compared[distances.argmax()]
    item = format_item(items.ids[furthest]) + format_query_suffix(items.get_query(furthest))
    logged, computed = format_distinct([logged_scores.item(furthest), model_scores.item(furthest)])
    text = (
        f"{describe_mismatch(mismatch)} The furthest is {item}: {logged} was logged, and the "
        f"{score_name} is {computed}."
    )
    if len(compared) > 2 and np.ptp(differences) <= 2 * tolerance:
        advice = (
            "All differ by the same amount, such as the base score that an XGBoost dump leaves out."
        )
    else:
        advice = (
            "Check that it is the one that was served, on these values, and pass `offset_column` "
            "if a first-pass score was added."
        )
    return mismatch, Notice(NoticeKind.SCORE_MISMATCH, text, advice)


def _has_same_order(first: Scores, second: Scores) -> bool:
    """Return whether two arrays of scores give the same ranks, with the same ties."""
    first_ranks = np.unique_inverse(first).inverse_indices
    return np.array_equal(first_ranks, np.unique_inverse(second).inverse_indices)


def _estimate_rounding_error(logged_scores: Scores) -> float:
    """Return half a unit in the last decimal that the log keeps."""
    for decimals in range(MIN_LOGGED_DECIMALS, MAX_LOGGED_DECIMALS + 1):
        if (logged_scores.round(decimals) == logged_scores).all():
            break
    return 0.5 * 10.0**-decimals
