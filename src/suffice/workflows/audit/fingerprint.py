"""The fingerprint of an audit's items and options, by which a run recognizes its own log.

The hashed parts and their order are those of format 1. Changing them stops stored audits from
resuming. The plan states the other options, and is compared as a whole.
"""

from collections import namedtuple
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.hashing import compute_digest
from suffice.explain.context import BoundModel
from suffice.models.fingerprint import iterate_object_parts
from suffice.workflows.batch import MethodOptions
from suffice.workflows.items import ItemTable

# An excluded row is hashed through its `repr`, which has these type and field names in format 1.
_HashedRow = namedtuple("LeftOut", ["id", "query", "reason"])  # type: ignore[name-match]


def compute_audit_fingerprint(
    bound_model: BoundModel, items: ItemTable, scores: NDArray[np.float64], options: MethodOptions
) -> str:
    """Hash everything that determines an audit's entries and is not stated in its header.

    Parameters
    ----------
    bound_model, items, scores, options
        As the attributes of `AuditTaskBuilder`.

    Returns
    -------
    str
        A hexadecimal SHA-256 digest.
    """
    return compute_digest(_iter_parts(bound_model, items, scores, options))


def _iter_parts(
    bound_model: BoundModel, items: ItemTable, scores: NDArray[np.float64], options: MethodOptions
) -> Iterator[Any]:
    """Yield the hashed parts, in the order of format 1."""
    feature_count = len(bound_model.space.names)
    yield items.ids.tolist()
    yield tuple(_HashedRow(row.id, row.query, row.reason) for row in items.excluded_rows)
    yield np.float32(scores)  # the fingerprint of a function covers only its name
    yield bound_model.data_fingerprint
    background = options.get("over")
    if not isinstance(background, str | None):
        yield from bound_model.align_table(background).iter_fingerprint_parts(feature_count)
        options = options | {"over": None}
    yield from iterate_object_parts(options)
    for column in (items.queries, items.offsets):
        yield None if column is None else column.tolist()
    yield from bound_model.align_table(items.table.native).iter_fingerprint_parts(feature_count)
