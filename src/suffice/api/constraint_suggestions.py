"""Suggestion of constraints that hold on every row of a table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

from suffice._utils.deadline import DEFAULT_TIMEOUT, Deadline
from suffice.api.family_suggestions import resolve_column_names
from suffice.exceptions import validate_count
from suffice.rendering.blocks import Block, Paragraph
from suffice.rendering.blocks import Table as TableBlock
from suffice.rendering.display import wrap_notebook_html
from suffice.rendering.formatting import ROUND_UP, format_percent
from suffice.space.constraints.definitions import Constraint
from suffice.space.space import FeatureName
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.conventions import InputConventions
from suffice.tabular.mining.miner import find_suggestions
from suffice.tabular.mining.sample import MiningSample
from suffice.tabular.table import Table

DEFAULT_MAX_COUNT = 30


@dataclass(frozen=True, repr=False)
class ConstraintSuggestions(Sequence[Constraint]):
    """A sequence of constraints that hold on every row of a table, with the evidence for each.

    `suggest_constraints` returns it. Pass it, or some of its items, as the `constraints` of an
    `Explainer`.

    Attributes
    ----------
    constraints : tuple
        `Linked`, then `Ordered` around a mean, other `Ordered`, and `Implies`; each in descending
        order of excluded share.
    violation_rates : tuple of float
        The share of the held-out rows that violate each constraint as it was mined from the other
        rows. A `Linked` or an `Implies` is then extended to allow them. An `Ordered` that any row
        violates is dropped, so its rate is 0.
    excluded_shares : tuple of float
        The share of rows that each constraint would exclude if its columns were independent.
    row_count, held_out_row_count : int
        The number of rows in the table, and of those that were held out.
    """

    constraints: tuple[Constraint, ...]
    violation_rates: tuple[float, ...]
    excluded_shares: tuple[float, ...]
    row_count: int
    held_out_row_count: int

    @overload
    def __getitem__(self, index: int) -> Constraint: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[Constraint, ...]: ...

    def __getitem__(self, index: int | slice) -> Constraint | tuple[Constraint, ...]:
        return self.constraints[index]

    def __len__(self) -> int:
        return len(self.constraints)

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._render_blocks()))

    def _repr_html_(self) -> str:
        return wrap_notebook_html(self._render_blocks())

    def to_frame(self) -> Any:
        """Return a row for each constraint, in order.

        Returns
        -------
        pandas.DataFrame
            With the columns `constraint`, `violation_rate` and `excluded_share`.
        """
        import pandas as pd

        columns = {"violation_rate": self.violation_rates, "excluded_share": self.excluded_shares}
        return pd.DataFrame({"constraint": self.constraints, **columns})

    def _render_blocks(self) -> Iterator[Block]:
        """Yield the table of the constraints, with its legend."""
        if not self.constraints:
            yield Paragraph(f"No constraint was found in the {self.row_count:,} rows.")
            return
        yield Paragraph(
            f"Each of these constraints holds on all {self.row_count:,} rows. Use only those that "
            "you know to be rules: a proof says nothing of the rows that they exclude."
        )
        shares = zip(self.violation_rates, self.excluded_shares, self.constraints, strict=True)
        rows = [
            [str(index), format_percent(rate, ROUND_UP), format_percent(share), str(constraint)]
            for index, (rate, share, constraint) in enumerate(shares)
        ]
        yield TableBlock([["#", "violated", "excludes", "constraint"], *rows], (0, 1, 2))
        yield Paragraph(
            f'"Violated" is the share of the {self.held_out_row_count:,} rows that were held out '
            'while the constraint was mined. "Excludes" is the share of rows that would violate it '
            "if its columns were independent."
        )


def suggest_constraints(
    data: Any,
    *,
    max_count: int = DEFAULT_MAX_COUNT,
    feature_names: Iterable[FeatureName] | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> ConstraintSuggestions:
    """Find constraints that hold on every row, for the `constraints` of an `Explainer`.

    They are mined from a seeded sample of up to 20,000 rows, measured on a fifth of the rows that
    is held out, and then checked on all the rows. The same table always gives the same result.

    | Constraint | Is suggested for |
    |---|---|
    | `Linked` | A column of categories or integers, with the columns that it determines |
    | `Ordered` | A chain of correlated numeric columns, such as a minimum, a mean and a maximum |
    | `Implies` | Values of two columns of few categories or integers that never occur together |

    A constraint is omitted unless, were its columns independent, it would exclude 1% of the rows
    and 20 of the sample. No column is in two chains, and no two columns are related twice.

    Parameters
    ----------
    data
        A pandas or Polars frame, a 2-D array or a sparse matrix, with the model's features as its
        columns: at most 2,048.
    max_count
        The greatest number of constraints.
    feature_names
        The name of each column. By default they are a frame's labels, or else the indices.
    timeout
        The limit in seconds.

    Returns
    -------
    ConstraintSuggestions

    Raises
    ------
    SufficeError
        If `data` is not a table or is too wide, if `max_count` is negative, or if `feature_names`
        does not have one distinct name for each column.
    Timeout
        If the timeout expires.

    Examples
    --------
    >>> import pandas as pd
    >>> import suffice
    >>> data = pd.DataFrame({"degree": ["BSc", "PhD"] * 50, "years": [16, 21] * 50})
    >>> list(suffice.suggest_constraints(data))
    [Linked(['degree', 'years'])]
    """
    deadline, table = Deadline(timeout), Table(data)
    names = resolve_column_names(table, feature_names)
    aligned = AlignedTable.from_table(table, InputConventions())
    return mine_constraints(aligned, names, max_count, deadline)


def mine_constraints(
    data: AlignedTable, names: Sequence[FeatureName], max_count: int, deadline: Deadline
) -> ConstraintSuggestions:
    """Compute `suggest_constraints` for the features `names` of `data`, such as a model's."""
    validate_count("max_count", max_count)
    sample = MiningSample(data, names, deadline)
    suggestions = find_suggestions(sample, max_count)
    return ConstraintSuggestions(
        constraints=tuple(suggestion.constraint for suggestion in suggestions),
        violation_rates=tuple(suggestion.violation_rate for suggestion in suggestions),
        excluded_shares=tuple(suggestion.excluded_share for suggestion in suggestions),
        row_count=data.table.row_count,
        held_out_row_count=sample.held_out_count,
    )
