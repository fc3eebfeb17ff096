"""Construction of background distributions from an explainer's space and `data`."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from suffice._utils.bitsets import from_indices, list_members
from suffice.engines.masking import MaskedEvaluator
from suffice.engines.points import Point
from suffice.exceptions import SufficeError, Timeout, format_values
from suffice.explain.sampling.background import (
    BackgroundDistribution,
    EmpiricalBackground,
    EncodedTable,
    is_bounded,
)
from suffice.explain.sampling.distributions import DeadlineCheck
from suffice.explain.sampling.evaluation import ZeroOneLoss
from suffice.explain.sampling.uniform import RowDomains, UniformBackground
from suffice.space.domains import Domain, Range
from suffice.space.precision import count_decimals, is_exact_in_float32
from suffice.space.space import Row, Space
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.conventions import InputConventions
from suffice.tabular.inference import infer_bounded_domain
from suffice.tabular.table import Table


class BackgroundSpec(NamedTuple):
    """A value of `over` that has both a name and its own background data.

    Attributes
    ----------
    name
        The name of the distribution, as in `Error.over`.
    table
        The rows to use in place of the explainer's `data`, if any.
    """

    name: str
    table: Any = None


class _DefaultUniform(NamedTuple):
    """The uniform distribution on the explainer's space, bounded by `data` where possible."""

    background: UniformBackground
    data_bounded_features: int
    unbounded_features: int  # only those that the model uses


class BackgroundFactory:
    """Builds the background distributions of one explainer. Everything is computed on demand.

    Parameters
    ----------
    evaluator
        Defines the codes of the background data.
    space
        The explainer's space.
    data
        The explainer's background data, if it has any.
    conventions
        How the model reads a table.
    """

    def __init__(
        self,
        evaluator: MaskedEvaluator,
        space: Space,
        data: Table | None,
        conventions: InputConventions,
    ) -> None:
        self._evaluator = evaluator
        self._space = space
        self._conventions = conventions
        self._data = AlignedTable.from_table(data, conventions) if data else None
        self._last_table: EncodedTable | None = None
        self._is_float32: dict[int, bool] = {}
        self._decimals: dict[int, int | None] = {}

    @property
    def has_data(self) -> bool:
        """Whether the explainer has background data."""
        return self._data is not None

    @property
    def fingerprint(self) -> str:
        """The digest of the background data, or an empty string if there is none."""
        return str(self._encoded_data.fingerprint) if self._data else ""

    @cached_property
    def constant_features(self) -> int:
        """The used features that are constant in `data` and that `domains` does not list."""
        if self._data is None:
            return 0
        space = self._space
        inferred_features = self._evaluator.used_features & ~space.get_bitset(space.declared)
        constant_features = []
        for feature in list_members(inferred_features):
            domain = space.domains[feature]
            # An inferred finite range is that of `data`, which saves a scan of the column.
            spans_data = isinstance(domain, Range) and 0 < domain.high - domain.low < math.inf
            if not spans_data and self._data.is_constant(feature):
                constant_features.append(feature)
        return from_indices(constant_features)

    def get_decimals(self, feature: int) -> int | None:
        """Return the precision of a numeric feature in `data`, or `None` if it has none."""
        if self._data is None or not isinstance(self._space.domains[feature], Range):
            return None
        if feature not in self._decimals:
            numbers = self._data.observe_feature(feature).numbers
            self._decimals[feature] = None if numbers is None else count_decimals(numbers)
        return self._decimals[feature]

    def is_float32(self, feature: int) -> bool:
        """Return whether a feature has float32 fractions in `data`."""
        domain = self._space.domains[feature]
        if self._data is None or not isinstance(domain, Range) or self.get_decimals(feature) == 0:
            return False
        if feature not in self._is_float32:
            numbers = self._data.observe_feature(feature).numbers
            self._is_float32[feature] = numbers is not None and is_exact_in_float32(
                numbers[np.isfinite(numbers)]
            )
        return self._is_float32[feature]

    def get_bounded_domains(self, space: Space, rows: tuple[Row, ...]) -> tuple[Domain, ...]:
        """Return a question's domains, with the range of `data` in place of unbounded ones.

        Parameters
        ----------
        space
            The question's space.
        rows
            The question's rows. The ranges of `data` are extended to contain them.

        Returns
        -------
        tuple of Domain
            The same object for every question that extends no domain.
        """
        data_bounded = self._default_uniform.data_bounded_features
        domains = self._default_uniform.background.space.domains
        if space is not self._space:
            domains = tuple(
                domains[feature] if data_bounded >> feature & 1 else domain
                for feature, domain in enumerate(space.domains)
            )
        for feature in list_members(data_bounded):
            for value in dict.fromkeys(row[feature] for row in rows):
                if value not in domains[feature] and (value is None or math.isfinite(value)):
                    extended_domain = domains[feature].include_value(value)
                    domains = (*domains[:feature], extended_domain, *domains[feature + 1 :])
        return domains

    def build_uniform(
        self, space: Space, rows: tuple[Row, ...], fixed: int, row_domains: RowDomains = ()
    ) -> UniformBackground:
        """Build the uniform distribution on a question's bounded domains.

        Parameters
        ----------
        space, rows
            As for `get_bounded_domains`.
        fixed
            The features that are never resampled, and so may stay unbounded.
        row_domains
            The question's scope, which may bound a feature too.

        Returns
        -------
        UniformBackground

        Raises
        ------
        SufficeError
            If a resampled feature that the model uses is unbounded.
        """
        default = self._default_uniform
        unbounded = [
            feature
            for feature in list_members(default.unbounded_features & ~fixed)
            if not (row_domains and all(is_bounded(domains[feature]) for domains in row_domains))
        ]
        if unbounded_names := space.get_names(from_indices(unbounded)):
            raise SufficeError(
                "Uniform sampling needs a bounded domain for each feature, and there is none for "
                f"{format_values(unbounded_names)}. Pass `Explainer(data=...)`, or bound them in "
                "`domains`."
            )
        domains = self.get_bounded_domains(space, rows)
        if domains is default.background.space.domains and not row_domains:
            return default.background
        return UniformBackground(replace(space, domains=domains), self._evaluator, row_domains)

    def build_empirical(self, over: str, table: Any = None) -> EmpiricalBackground:
        """Build the distribution of the rows of a table.

        Parameters
        ----------
        over
            The name of the distribution, as in `Error.over`. "sample" takes only some of the rows.
        table
            The user's table, or `None` for `data`.

        Returns
        -------
        EmpiricalBackground

        Raises
        ------
        SufficeError
            If there is neither `table` nor `data`, or `table` does not fit the model.
        """
        encoded = self._get_encoded_table(over, table)
        return EmpiricalBackground(over, encoded.sample if over == "sample" else encoded)

    def encode_table(self, table: Any) -> EncodedTable:
        """Convert the user's table once, to pass it in its place to many questions."""
        names = self._space.names
        rows = AlignedTable.from_user_rows(table, names, self._conventions, "`over`")
        return EncodedTable(rows, self._evaluator, len(names))

    def build_contrast(
        self,
        evaluator: MaskedEvaluator,
        instance: Point,
        loss: ZeroOneLoss,
        check_deadline: DeadlineCheck,
        table: Any,
    ) -> BackgroundDistribution | None:
        """Build the distribution of the rows that get a different outcome from the instance.

        Parameters
        ----------
        evaluator
            Evaluates the question's model.
        instance
            The codes of the question's varying row.
        loss
            Defines which outputs change the outcome.
        check_deadline
            Called between batches.
        table
            The user's table, or `None` for `data`.

        Returns
        -------
        BackgroundDistribution or None
            `None` if every row gets the instance's outcome.

        Raises
        ------
        SufficeError
            If more than one row of the question varies, or there is no background data.
        Timeout
            If the deadline expires before every row is scored.
        """
        if loss.is_mistake is None:
            raise SufficeError(
                '`over="contrast"` requires a question in which one row varies. Use `over="data"`.'
            )
        encoded_table = self._get_encoded_table("contrast", table)
        try:
            outputs = encoded_table.get_outputs(evaluator, instance, check_deadline)
        except Timeout:
            raise Timeout(
                f"Timed out while finding which of the {encoded_table.row_count:,} rows of `data` "
                'get another outcome. Raise `timeout`, or use `over="data"`, which can sample them.'
            ) from None
        row_indices = np.flatnonzero(loss.is_mistake(outputs))
        if len(row_indices) == 0:
            return None
        return EmpiricalBackground("contrast", encoded_table, row_indices)

    def _get_encoded_table(self, over: str, table: Any) -> EncodedTable:
        """Return `table` in the engine's codes, or `data` if `table` is `None`."""
        if isinstance(table, EncodedTable):
            return table
        if table is not None:
            encoded, last = self.encode_table(table), self._last_table
            # Audits and batches pass one table to many questions, which share its caches.
            if (
                last
                and last.row_count == encoded.row_count
                and last.fingerprint == encoded.fingerprint
            ):
                return last
            self._last_table = encoded
            return encoded
        if self._data is None:
            raise SufficeError(
                f'`over="{over}"` needs rows. Pass `Explainer(data=...)`, or a table as `over`.'
            )
        return self._encoded_data

    @cached_property
    def _encoded_data(self) -> EncodedTable:
        """`data` in the engine's codes."""
        assert self._data is not None
        return EncodedTable(self._data, self._evaluator, len(self._space.names))

    @cached_property
    def _default_uniform(self) -> _DefaultUniform:
        """The uniform distribution that questions share unless they extend a domain."""
        space = self._space
        domains = list(space.domains)
        data_bounded: list[int] = []
        unbounded: list[int] = []
        for feature, domain in enumerate(space.domains):
            if not isinstance(domain, Range) or domain.is_bounded:
                continue
            observed = self._data.observe_feature(feature) if self._data else None
            is_declared = space.names[feature] in space.declared
            if bounded_domain := infer_bounded_domain(domain, observed, is_declared):
                domains[feature] = bounded_domain
                data_bounded.append(feature)
            else:
                unbounded.append(feature)
        return _DefaultUniform(
            background=UniformBackground(replace(space, domains=tuple(domains)), self._evaluator),
            data_bounded_features=from_indices(data_bounded),
            unbounded_features=from_indices(unbounded) & self._evaluator.used_features,
        )
