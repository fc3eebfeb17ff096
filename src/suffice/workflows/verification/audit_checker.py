"""Verification that an audit's records, each true in itself, are those that its plan requires."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from suffice.results.attribution import Reasons
from suffice.results.audit import AuditDecision
from suffice.results.audit_plan import AuditPlan, RecourseOptions
from suffice.results.base import Answer
from suffice.results.claims import Claim, PairwiseClaim, ThresholdClaim, TopKClaim
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import AbductiveExplanation, ProbabilisticExplanation
from suffice.results.recourse import Recourse
from suffice.results.verdicts import Verdict
from suffice.space.actions import ColumnProfile
from suffice.space.space import Row
from suffice.workflows.audit.decisions import (
    RecordedList,
    compute_ranks,
    describe_items,
    get_rival_index,
    reconstruct_lists,
)
from suffice.workflows.audit.log import AuditResult
from suffice.workflows.audit.tasks import MAX_RIVAL_COUNT
from suffice.workflows.verification.assertions import RefutationError, check_condition, is_close

_MISMATCH_MESSAGE = "The record does not match the entry's subject or the audit's plan."


class RecordedItem(NamedTuple):
    """An item as the records show it."""

    row: Row
    offset: float
    score: float


class CheckedList(NamedTuple):
    """A list whose ranks agree with its scores.

    Attributes
    ----------
    size
        The number of its items.
    items
        Those that its records have, by id, from the best. They are a prefix of the list.
    """

    size: int
    items: dict[int | str, RecordedItem]


@dataclass
class _QueryEvidence:
    """What the records of one query state about its items, by id."""

    items: dict[int | str, RecordedItem] = field(default_factory=dict)
    thresholds: list[tuple[int | str, float]] = field(default_factory=list)  # set by a rival
    boundary_ids: list[tuple[int | str, ...]] = field(default_factory=list)  # rows of each record


class AuditChecker:
    """Derives each list's ranks, neighbours and boundary again from the rows in its records.

    Call `add_result` for each line of the log, and then `check_lists`.

    Parameters
    ----------
    plan
        The untrusted plan in the log's header.

    Attributes
    ----------
    decisions
        The subjects of the lines so far.

    Raises
    ------
    RefutationError
        If the plan contradicts itself.
    """

    def __init__(self, plan: AuditPlan) -> None:
        check_condition(
            set(plan.query_features) <= set(plan.given), "A query-level feature is not given."
        )
        check_condition(plan.adverse in ("low", "high"), "The adverse side is invalid.")
        check_condition(
            (plan.kind == "recourse") == (plan.recourse is not None),
            "The options of a recourse are missing or unexpected.",
        )
        check_condition(
            not plan.recourse or dict(plan.recourse.actions).keys().isdisjoint(plan.protected),
            "A plan may change a protected column.",
        )
        self._plan = plan
        self._protected_inputs = set(plan.protected_inputs)
        self._profiles: tuple[ColumnProfile, ...] = ()  # those of the first recourse
        self.decisions: list[AuditDecision] = []
        self._evidence: defaultdict[str | None, _QueryEvidence] = defaultdict(_QueryEvidence)

    def add_result(self, result: AuditResult, claim: Claim | None) -> None:
        """Check that one record answers the decision that its line names, and collect its rows.

        Parameters
        ----------
        result
            The line.
        claim
            The claim of its answer, rebuilt from the model. None if it has no answer.

        Raises
        ------
        RefutationError
            If the line contradicts the plan or an earlier line.
        """
        plan, decision, answer = self._plan, result.decision, result.answered.answer
        self.decisions.append(decision)
        self._check_relevance(result)
        self._check_recourse(result)
        if answer is None or claim is None:
            check_condition(result.answered.message, "The entry has no answer and no message.")
            return
        ids = claim.ids[claim.position :][:1] if isinstance(claim, TopKClaim) else claim.ids
        check_condition(ids and ids == decision.ids, _MISMATCH_MESSAGE)
        check_condition(claim.query == decision.query, _MISMATCH_MESSAGE)
        check_condition(set(claim.given) == set(plan.given), _MISMATCH_MESSAGE)
        check_condition(claim.score_name == plan.score_name, _MISMATCH_MESSAGE)
        if decision.kind == "protected":
            self._add_what_if(decision, answer, claim)
        else:
            self._check_answer_type(answer, claim)
            self._check_scope(decision, claim)
            self._add_explanation(decision, claim)
        self._add_items(claim)
        attributed_ids = {item_id for item_id, _ in result.attributions}
        check_condition(attributed_ids <= set(ids), "An attribution is about another item.")

    def check_lists(self) -> dict[str | None, CheckedList]:
        """Check the entries as a whole against the lists that their rows and scores imply.

        Returns
        -------
        dict
            The list of each query that has entries, and a record for each item of those.

        Raises
        ------
        InconsistentAuditError
            If an entry is missing, repeated or out of order.
        RefutationError
            If a rank or a boundary contradicts the scores.
        """
        lists = {}
        for query, recorded in reconstruct_lists(self._plan, self.decisions).items():
            # If an item is in no record, its entries have no answer, and the audit is unsettled.
            if all(
                item_id in self._evidence[query].items for item_id, _ in recorded.items.values()
            ):
                lists[query] = self._check_list(query, recorded)
        for decision in self.decisions:
            ranked_items = self._evidence[decision.query].items
            if decision.kind == "row" and any(item_id in ranked_items for item_id in decision.ids):
                item = describe_items(decision.query, *decision.ids)
                raise RefutationError(f"The item {item} is both ranked and excluded.")
        return lists

    def _check_relevance(self, result: AuditResult) -> None:
        """Check which protected columns have a relevance, and the values that need no search."""
        has_relevance = self._plan.has_relevance(result.decision.kind)
        expected_names = self._plan.protected if has_relevance else ()
        check_condition(
            tuple(name for name, _ in result.relevance) == expected_names,
            "A protected column's relevance is missing or unexpected.",
        )
        for name, relevance in result.relevance:
            if name not in self._protected_inputs:
                check_condition(relevance == "never", "An unread feature is marked as relevant.")
            elif result.answered.answer is None:
                check_condition(not relevance, "The entry states a relevance, but has no record.")

    def _check_recourse(self, result: AuditResult) -> None:
        """Check that exactly the adverse outcomes have a recourse, with the plan's options."""
        options, answer = self._plan.recourse, result.answered.answer
        recourse = result.recourse.answer if result.recourse else None
        if answer is None:  # the entry is unsettled
            return
        check_condition(
            bool(result.recourse) == bool(options and isinstance(answer, Reasons)),
            "The entry's recourse is missing or unexpected.",
        )
        if options and isinstance(recourse, Recourse):
            actions = tuple(recourse.actions.items())
            actual = RecourseOptions(actions, recourse.count, recourse.margin, recourse.robust)
            check_condition(actual == options and recourse.claim == answer.claim, _MISMATCH_MESSAGE)
            self._profiles = self._profiles or recourse.profiles
            check_condition(
                recourse.profiles == self._profiles, "The data's ranges differ by line."
            )

    def _add_what_if(self, decision: AuditDecision, answer: Answer, claim: Claim) -> None:
        """Check the record of a protected decision, and collect its threshold."""
        if not isinstance(answer, WhatIf) or claim.scope:
            raise RefutationError(_MISMATCH_MESSAGE)
        check_condition(set(answer.features) == self._protected_inputs, _MISMATCH_MESSAGE)
        if not answer.changes:
            space = answer.claim.space
            suggested = space.restrict_to_suggestions(space.domains, answer.claim.rows[0])
            is_exhaustive = answer.space.domains in (space.domains, suggested)
            check_condition(
                is_exhaustive and not answer.decimals, "Not all the values of the space were tried."
            )
        self._add_threshold(decision, claim)

    def _add_threshold(self, decision: AuditDecision, claim: Claim) -> None:
        """Check a claim on one item's side of the cut-off, and collect a rival's score."""
        if not isinstance(claim, ThresholdClaim | TopKClaim):
            raise RefutationError(_MISMATCH_MESSAGE)
        if isinstance(claim, TopKClaim):
            check_condition(claim.position == 0 and claim.vary == "item", _MISMATCH_MESSAGE)
        if self._plan.k is None:
            check_condition(claim.threshold == self._plan.threshold, _MISMATCH_MESSAGE)
        else:
            self._evidence[decision.query].thresholds.append((decision.ids[0], claim.threshold))

    def _check_answer_type(self, answer: Answer, claim: Claim) -> None:
        """Check that an explanation is of the plan's kind."""
        plan = self._plan
        if not plan.has_reasons:
            expected = ProbabilisticExplanation if plan.kind == "short" else AbductiveExplanation
            is_expected = isinstance(answer, expected)
        elif plan.is_adverse(claim.is_above_boundary):
            is_expected = isinstance(answer, Reasons) and answer.count == plan.max_reason_count
        else:
            is_expected = isinstance(answer, Verdict) and answer.holds is not False
        check_condition(is_expected, _MISMATCH_MESSAGE)

    def _check_scope(self, decision: AuditDecision, claim: Claim) -> None:
        """Check that an explanation has the plan's scope."""
        expected = self._plan.scope
        is_boundary = decision.kind == "boundary"
        if expected and expected.kind == "between" and is_boundary and isinstance(claim, TopKClaim):
            rival_rows = claim.rows[get_rival_index(claim.position, claim.k) :][:1]
            expected = replace(expected, kind="reference", reference=next(iter(rival_rows), ()))
        actual = claim.scope and replace(claim.scope, bounds=())
        check_condition(actual == expected, "The record has another scope than the audit's plan.")

    def _add_explanation(self, decision: AuditDecision, claim: Claim) -> None:
        """Check the claim of a pair, a boundary or a cut-off, and collect a boundary's list."""
        if decision.kind == "cutoff":
            self._add_threshold(decision, claim)
        elif decision.kind == "boundary" and isinstance(claim, TopKClaim):
            check_condition(claim.k == self._plan.k and claim.vary == "item", _MISMATCH_MESSAGE)
            check_condition((claim.rank,) == decision.ranks, _MISMATCH_MESSAGE)
            self._evidence[decision.query].boundary_ids.append(claim.ids)
        else:
            is_pair = decision.kind == "pair" and isinstance(claim, PairwiseClaim)
            check_condition(is_pair and not claim.has_row_copies, _MISMATCH_MESSAGE)

    def _add_items(self, claim: Claim) -> None:
        """Collect the rows of `claim`, and check that each id has only one row in its query."""
        items = self._evidence[claim.query].items
        offsets = claim.offsets or (0.0,) * len(claim.rows)
        for item_id, row, offset, score in zip(
            claim.ids, claim.rows, offsets, claim.scores, strict=True
        ):
            item = items.setdefault(item_id, RecordedItem(row, offset, score))
            if (item.row, item.offset) != (row, offset):
                raise RefutationError(
                    f"The item {describe_items(claim.query, item_id)} has another row in an "
                    "earlier line. If that id repeats in the list, run the audit again, which "
                    "numbers the repeats."
                )

    def _check_list(self, query: str | None, recorded: RecordedList) -> CheckedList:
        """Check one list's ranks, thresholds and boundary records against its items' scores."""
        k, evidence = self._plan.k, self._evidence[query]
        id_by_index = {index: item_id for index, (item_id, _) in recorded.items.items()}
        for boundary_ids in evidence.boundary_ids:
            is_same_list = all(
                id_by_index.setdefault(index, item_id) == item_id
                for index, item_id in enumerate(boundary_ids)
            )
            check_condition(
                is_same_list and min(recorded.size, MAX_RIVAL_COUNT) <= len(boundary_ids),
                "The record of a boundary has another list than the pairs.",
            )
        ids = [id_by_index[index] for index in sorted(id_by_index)]
        items = {item_id: evidence.items[item_id] for item_id in ids}
        check_condition(len(items) == len(ids) <= recorded.size, "An item is listed twice.")
        scores = [item.score for item in items.values()]
        check_condition(scores == sorted(scores, reverse=True), "A list is not in order of score.")
        ranks = dict(zip(ids, compute_ranks(scores), strict=True))
        for item_id, rank in recorded.items.values():
            check_condition(
                rank == ranks[item_id],
                f"The item {describe_items(query, item_id)} has rank {ranks[item_id]:,}, and not "
                f"{rank:,}.",
            )
        index_by_id = {item_id: index for index, item_id in enumerate(ids)}
        for item_id, threshold in evidence.thresholds:
            assert k is not None
            has_rival = len(scores) > k
            expected = scores[get_rival_index(index_by_id[item_id], k)] if has_rival else -math.inf
            check_condition(
                is_close(threshold, expected),
                f"The item {describe_items(query, item_id)} was tested against another boundary "
                "than its list's.",
            )
        top_size = sum(rank <= (k or 0) for rank in ranks.values())
        check_condition(
            all(min(recorded.size, top_size + 1) <= len(ids) for ids in evidence.boundary_ids),
            "The record of a boundary ends inside the top.",
        )
        return CheckedList(recorded.size, items)
