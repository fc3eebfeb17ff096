"""The entry point of verification: binding the model as a record states, and checking it."""

import os
from functools import cached_property
from typing import Any

from suffice._utils.deadline import DEFAULT_TIMEOUT, validate_timeout
from suffice.api.explainer import Explainer
from suffice.exceptions import (
    InvalidDataError,
    SufficeError,
    Timeout,
)
from suffice.explain.context import BoundModel
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.factory import rebuild_problem
from suffice.explain.recourse.profiles import build_column_profiles
from suffice.explain.sampling.background import EncodedTable
from suffice.results.attribution import Attribution
from suffice.results.base import Answer
from suffice.results.claims import ModelProvenance
from suffice.results.recourse import Recourse
from suffice.results.verdicts import Verification
from suffice.space.actions import ColumnProfile
from suffice.space.space import Row
from suffice.tabular.aligned_table import AlignedTable
from suffice.workflows.audit.log import AuditLogReader
from suffice.workflows.items import ItemTable, RowIndices
from suffice.workflows.loading import open_record
from suffice.workflows.verification.answers import check_answer
from suffice.workflows.verification.audits import INPUT_ERRORS, AuditVerifier
from suffice.workflows.verification.binding import bind_explainer, bind_model, check_combinations
from suffice.workflows.verification.recourse import check_profiles


def verify(
    record: Any,
    model: Any,
    data: Any = None,
    *,
    queries: Any = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> Verification:
    """Prove a record again from the model, trusting none of its conclusions.

    This compares the model's fingerprint, scores the recorded rows, and checks each statement:
    that a set suffices, that it is minimal or the smallest if the record says so, that a
    counterexample changes the outcome, that a plan works and is the cheapest. All of that is under
    the record's constraints. An exact error is counted again. An estimated error is tested against
    new samples, which misjudge it about once in 10,000 times.

    In an audit, each id must also have one row throughout its query, and the ranks, the neighbours
    and the boundary are derived again from those rows.

    Parameters
    ----------
    record : str, path-like or Answer
        The path of a record or of an audit's file, the text of a record, or an answer.
    model : object
        The model, in any form that `Explainer` takes. Its other arguments come from the record.
        Or an `Explainer`, whose space, settings and constraints the record must then have.
    data : data frame, 2-D array or sparse matrix, optional
        The rows that an error was measured over, of which a record holds only a digest. Needed
        for every error that is not over the uniform distribution. If the record took a `Linked`'s
        combinations or the ranges and cost scales of a recourse from these rows, they are checked.
    queries : column name or sequence, optional
        The query of each row of `data`, if the error was measured over one query's rows.
    timeout : float or None, default=60.0
        The time limit for each answer, in seconds. None means no limit.

    Returns
    -------
    Verification
        `holds` is True, False, or None if that was not settled, and `reason` says why. It is None
        after a timeout, and for an audit that was interrupted or has an unsettled entry.

    Raises
    ------
    SufficeError
        If the record is unreadable, the model cannot be loaded or fails when it is called, or
        `data` is needed and is absent or invalid. None of these refutes the record.

    Notes
    -----
    Verification cannot establish:

    - that the rows and their ids are those of the real case, nor without an `Explainer` the space
      and the constraints;
    - that an audit was given the whole list, or how many of its queries had only one item;
    - an audit's Shapley values beyond their sums, unless it or `data` has their background rows;
    - an audit's findings on a column beyond their totals, unless it has all the column's values;
    - the errors of a short explanation's earlier `steps`;
    - that a black-box function is the recorded one, beyond its name. The claim is still proved on
      the function that you pass.

    Examples
    --------
    >>> import suffice
    >>> def model(X):
    ...     return 3 * X[:, 0] + X[:, 1]
    >>> explainer = suffice.Explainer(model, domains={0: [0, 1], 1: [0, 1, 2]})
    >>> record = explainer.why_above([1, 2], [0, 1]).sufficient().to_json()
    >>> suffice.verify(record, model).holds
    True
    >>> forged = record.replace('"features": [0]', '"features": [1]')
    >>> suffice.verify(forged, model).reason
    'The features do not suffice.'
    """
    validate_timeout(timeout)
    if isinstance(record, Answer):
        record = record.to_json()
    if not isinstance(record, str | os.PathLike):
        raise SufficeError(
            "`record` must be a path, the text of a record, or an answer; "
            f"got {type(record).__name__}."
        )
    with open_record(record) as content:
        rows: tuple[Row, ...] = ()
        if isinstance(content, AuditLogReader):
            space, provenance = content.space, content.provenance
        else:
            space, provenance, scope = (
                content.claim.space,
                content.claim.origin,
                content.claim.scope,
            )
            rows = (*content.claim.rows, *([scope.reference] if scope and scope.reference else []))
        try:
            if is_explainer := isinstance(model, Explainer):
                bound_model = bind_explainer(model, space, provenance, rows)
            else:
                bound_model = bind_model(model, space, provenance)
            verifier = _RecordVerifier(bound_model, data, queries, timeout, is_explainer)
            verifier.verify_constraints(provenance)
            if isinstance(content, AuditLogReader):
                verifier.verify_audit(content)
            else:
                verifier.verify_answer(content, rebuild_problem(bound_model, content.claim))
        except INPUT_ERRORS:
            raise
        except Timeout as error:
            return Verification(None, str(error))
        except SufficeError as error:
            return Verification(False, str(error))
    return Verification(True)


class _RecordVerifier:
    """Checks the answers of one record or audit log, each over its own background rows."""

    def __init__(
        self,
        bound_model: BoundModel,
        data: Any,
        queries: Any,
        timeout: float | None,
        is_explainer: bool,
    ) -> None:
        self._is_explainer = is_explainer  # otherwise `bound_model` has only a sample table
        self._bound_model = bound_model
        self._timeout = timeout
        self._data: ItemTable | None = None
        self._table: AlignedTable | None = None
        self._indices_by_query: dict[str | None, RowIndices] = {}
        if data is None:
            return
        try:
            self._data = ItemTable.from_rows(bound_model, data, queries=queries, parameter="data")
            self._table = bound_model.align_table(self._data.table.native, "data")
        except SufficeError as error:
            raise InvalidDataError(str(error)) from None
        for indices in self._data.group_by_query():
            self._indices_by_query[self._data.get_query(indices[0])] = indices

    def verify_constraints(self, provenance: ModelProvenance) -> None:
        """Raise unless the recorded constraints that came from `data` agree with it."""
        if self._table is not None and any(provenance.constraint_sources):
            fingerprint = str(self._encoded_data.fingerprint)
            check_combinations(provenance, self._bound_model.space, self._table, fingerprint)

    def verify_answer(self, answer: Answer, problem: ExplanationProblem) -> None:
        """Raise unless `answer` is a true answer to `problem`."""
        if isinstance(answer, Recourse) and (profiles := self._find_profiles(answer)):
            check_profiles(answer, profiles)
        check_answer(answer, problem, self._get_background_rows(answer), self._timeout)

    def verify_audit(self, reader: AuditLogReader) -> None:
        """Raise unless the log is complete, true and settled. A refutation takes precedence."""
        data = None if self._data is None else self._data.table.native
        AuditVerifier(self._bound_model, self.verify_answer, data, self._timeout).verify_log(reader)

    def _find_profiles(self, recourse: Recourse) -> tuple[ColumnProfile, ...] | None:
        """Return the profiles that `recourse` must have, unless their rows are not available."""
        bound_model = self._bound_model
        if self._is_explainer:
            return bound_model.column_profiles
        if not recourse.data_fingerprint:
            return build_column_profiles(bound_model.space, None, bound_model.discrete_features)
        if self._data is None or recourse.data_fingerprint != str(self._encoded_data.fingerprint):
            return None
        return self._data_profiles

    @cached_property
    def _data_profiles(self) -> tuple[ColumnProfile, ...]:
        """The profiles of `data`."""
        bound_model = self._bound_model
        return build_column_profiles(bound_model.space, self._table, bound_model.discrete_features)

    def _get_background_rows(self, answer: Answer) -> Any:
        """Return the rows of `data` that `answer` or its error is over, or None."""
        measured = answer if isinstance(answer, Attribution) else answer.measured_error
        query = answer.claim.query
        if self._data is None or measured is None:
            return None
        if measured.over == "query" and query in self._indices_by_query:
            return self._data.take_rows(self._indices_by_query[query])
        return self._encoded_data

    @cached_property
    def _encoded_data(self) -> EncodedTable:
        """All of `data`, which is hashed and scored once for all the answers of a log."""
        assert self._data is not None
        return self._bound_model.background_factory.encode_table(self._data.table.native)
