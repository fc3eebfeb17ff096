"""The combinations of values that a `Linked` constraint takes from a table."""

import numpy as np

from suffice.exceptions import InvalidConstraintError
from suffice.space.constraints.definitions import Constraint, Linked
from suffice.space.space import Space
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.columns import as_dictionary_column

MAX_COMBINATIONS = 10_000  # of one constraint; every record stores them


def fill_combinations(
    constraint: Constraint, space: Space, table: AlignedTable | None
) -> Constraint:
    """Return `constraint`, with the combinations in `table` if it is a `Linked` that lists none.

    Raises
    ------
    SufficeError
        If there is no table, or it has more than `MAX_COMBINATIONS`.
    """
    if not isinstance(constraint, Linked) or constraint.combinations:
        return constraint
    if table is None:
        raise InvalidConstraintError(
            f"{constraint} allows the combinations in `data`, and there is none. Pass `data`, or "
            "list its `combinations`."
        )
    features = space.get_indices(list(constraint.features))
    columns = [as_dictionary_column(table.read_column(feature)) for feature in features]
    keys = np.zeros(len(columns[0].codes), np.intp)
    for dictionary, codes in columns:
        _, rows, keys = np.unique(
            keys * len(dictionary) + codes, return_index=True, return_inverse=True
        )
    if len(rows) > MAX_COMBINATIONS:
        raise InvalidConstraintError(
            f"{constraint} has {len(rows):,} combinations in `data`; the limit is "
            f"{MAX_COMBINATIONS:,}. Link fewer features, or use `Ordered` or `Implies`."
        )
    rows.sort()  # so that the order does not depend on the table's library
    values = [[dictionary[code] for code in codes[rows]] for dictionary, codes in columns]
    return Linked(constraint.features, zip(*values, strict=True))
