"""Verification of abductive and contrastive explanations, verdicts and enumerations."""

import math
from typing import Any

from suffice._utils.bitsets import list_members
from suffice._utils.deadline import Deadline
from suffice.exceptions import format_feature_name
from suffice.explain.methods.abductive import AbductiveExplainer
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from suffice.explain.methods.oracle_cache import OracleCache
from suffice.explain.problems.base import ExplanationProblem
from suffice.results.explanations import AbductiveExplanation, Contrast, Enumeration
from suffice.results.verdicts import Verdict
from suffice.space.space import FeatureName, Row
from suffice.workflows.verification.assertions import (
    RefutationError,
    check_condition,
    check_equal,
    check_row_allowed,
    check_row_in_space,
)

# For engines with rounding error, whose results depend on the path of the search.
EFFECT_TOLERANCE = 1e-11  # relative to the scores, since an effect is a difference of two
MARGIN_ERROR_FACTOR = 8  # times the engine's error bound
MIN_MARGIN_TOLERANCE = 1e-8


class ProofChecker:
    """Checks the answers that are proved statements about sets of features.

    Each `check_*` method raises `RefutationError` if its argument is false, and `Timeout` if that
    cannot be decided.

    Parameters
    ----------
    problem
        The question, built from the model.
    deadline
        The time limit of all the checks together.
    """

    def __init__(self, problem: ExplanationProblem, deadline: Deadline) -> None:
        self._problem = problem
        self._deadline = deadline
        self.abductive_explainer = AbductiveExplainer(
            problem, OracleCache(), deadline, needs_witness=True
        )

    def check_proof(self, proof: AbductiveExplanation) -> None:
        """Check that `proof` is sufficient, subset-minimal and optimal for its goal."""
        features = self._read_feature_set(proof.features)
        self._check_sufficient(features, tie=proof.tie)
        self._check_optimal_flag(proof)
        undecided = self._read_feature_set(proof.undecided)
        necessary = self.abductive_explainer.find_necessary(features)
        for feature in list_members(features & ~undecided & ~necessary):
            if self.is_sufficient(features & ~(1 << feature)):
                raise RefutationError(f"The features suffice without {self._format_name(feature)}.")
        self._check_effects(proof, features)
        if proof.margin is not None:
            self.check_margin(proof.margin, self.abductive_explainer.compute_margin(features))
        if proof.goal in ("minimal", "strongest"):
            has_cost = proof.cost is not None or proof.lower_bound is not None
            check_condition(not has_cost, "The proof has a cost, but does not minimize one.")
        else:
            self._check_minimum_cost(proof)
        if proof.goal == "strongest":
            self._check_maximum_margin(proof)

    def check_verdict(self, verdict: Verdict) -> None:
        """Check that the features of `verdict` suffice, or that its counterexample is valid."""
        features = self._read_feature_set(verdict.features)
        if verdict.holds is None:
            raise self._deadline.build_undecided_error("The recorded check was undecided")
        if verdict.holds:
            self._check_sufficient(features, tie=verdict.tie)
        else:
            self._check_counterexample(verdict, features)

    def check_contrast(self, contrast: Contrast) -> None:
        """Check that freeing the features of `contrast` changes the outcome, and no subset does."""
        free = self._read_feature_set(contrast.features)
        fixed = self._problem.all_features & ~free
        verdict = contrast.verdict
        check_condition(
            verdict.holds is False and verdict.features == self._problem.get_feature_names(fixed),
            "The verdict of the contrast does not refute its other features.",
        )
        self._check_counterexample(verdict, fixed)
        self._check_optimal_flag(contrast)
        for feature in list_members(free & ~self._read_feature_set(contrast.undecided)):
            is_only_feature = free == 1 << feature
            if not (is_only_feature or self.is_sufficient(fixed | 1 << feature)):
                name = self._format_name(feature)
                raise RefutationError(f"The outcome can change without {name}.")

    def check_enumeration(self, enumeration: Enumeration) -> None:
        """Check each explanation and, if `enumeration` is complete, that there is no other."""
        for family in (enumeration.sufficient, enumeration.contrastive):
            distinct_sets = {explanation.features for explanation in family}
            check_condition(len(distinct_sets) == len(family), "An explanation is repeated.")
            is_minimal = all(explanation.optimal for explanation in family)
            check_condition(is_minimal, "An enumerated explanation is not minimal.")
        for proof in enumeration.sufficient:
            self.check_proof(proof)
        for contrast in enumeration.contrastive:
            self.check_contrast(contrast)
        if not enumeration.complete:
            return
        counts = len(enumeration.sufficient), len(enumeration.contrastive)
        actual = self.abductive_explainer.enumerate_explanations(max(counts))
        if actual.timed_out or actual.rounded:
            raise self._deadline.build_timeout_error("The enumeration's completeness was undecided")
        check_condition(
            actual.complete and counts == (len(actual.sufficient), len(actual.contrastive)),
            "There are more explanations than the record lists.",
        )

    def check_margin(self, recorded: Any, actual: Any, description: str = "the margin") -> None:
        """Check that two margins are equal, up to the engine's rounding error."""
        problem = self._problem
        error_bound = problem.engine.compute_error_bounds(problem.points).max()
        if error_bound and type(recorded) is float:
            tolerance = max(MARGIN_ERROR_FACTOR * error_bound, MIN_MARGIN_TOLERANCE)
            if abs(recorded - actual) <= tolerance:
                return
        check_equal(description, recorded, actual)

    def is_sufficient(self, features: int) -> bool:
        """Return whether the bitset `features` suffices, or raise `Timeout`."""
        holds = self.abductive_explainer.is_sufficient(features)
        if holds is None:
            raise self._deadline.build_timeout_error("A sufficiency check was undecided")
        return holds

    def _format_name(self, feature: int) -> str:
        """Return the name of `feature` for an error message."""
        return format_feature_name(self._problem.universe.names[feature])

    def _read_feature_set(self, names: tuple[FeatureName, ...]) -> int:
        """Return `names` as a bitset, and check that they are listed as an answer lists them."""
        features = self._problem.resolve_features(names)
        check_condition(
            self._problem.get_feature_names(features) == names,
            "The list of features is out of order, or has a repeated or given feature.",
        )
        return features

    def _check_sufficient(self, features: int, *, tie: bool) -> None:
        """Check that `features` suffice, and whether they do so only through a tie."""
        verdict = self.abductive_explainer.check_features(features)
        if verdict.holds is None:
            raise self._deadline.build_timeout_error("Whether the features suffice was undecided")
        check_condition(verdict.holds, "The features do not suffice.")
        check_equal("a tie", tie, verdict.tie)

    @staticmethod
    def _check_optimal_flag(explanation: AbductiveExplanation | Contrast) -> None:
        """Check that an optimal explanation has no undecided feature."""
        if explanation.optimal and explanation.undecided:
            raise RefutationError("The explanation is both optimal and undecided.")

    def _check_effects(self, proof: AbductiveExplanation, features: int) -> None:
        """Check the effect of each feature. A recorded NaN states nothing."""
        problem = self._problem
        effects = problem.compute_effects(list_members(features), self._deadline)
        check_equal("the number of effects", len(proof.effects), len(effects))
        tolerance = 0.0
        if problem.engine.has_rounding_error:
            tolerance = EFFECT_TOLERANCE * max([1.0, *map(abs, problem.claim.scores)])
        for recorded, actual in zip(proof.effects, effects, strict=True):
            if math.isnan(recorded):
                continue
            if math.isnan(actual):
                raise self._deadline.build_timeout_error("The effects were not computed")
            if not abs(recorded - actual) < tolerance:
                check_equal("an effect", recorded, actual)

    def _check_minimum_cost(self, proof: AbductiveExplanation) -> None:
        """Check the cost of a result of `smallest`, and its lower bound on any proof's."""
        is_known_goal = proof.goal == "cheapest" or (proof.goal == "fewest" and not proof.costs)
        check_condition(is_known_goal, f"The goal {proof.goal!r} is unknown, or takes no costs.")
        if proof.cost is None or proof.lower_bound is None:
            raise RefutationError("The proof lacks its cost or its lower bound.")
        costs = dict(proof.costs)
        actual_cost = sum(costs.get(name, 1) for name in proof.features)
        check_equal("the cost", float(proof.cost), float(actual_cost))
        if proof.optimal and proof.lower_bound != proof.cost:
            raise RefutationError("The proof is optimal, but its lower bound is not its cost.")

        smallest = self.abductive_explainer.find_smallest(costs)
        assert smallest.cost is not None
        assert smallest.lower_bound is not None
        check_condition(
            smallest.cost >= proof.lower_bound, f"There is a proof of size or cost {smallest.cost}."
        )
        if smallest.lower_bound < proof.lower_bound:
            raise self._deadline.build_timeout_error("Whether a smaller proof exists was undecided")

    def _check_maximum_margin(self, proof: AbductiveExplanation) -> None:
        """Check the size of a result of `strongest` and, if it is optimal, its margin."""
        check_condition(
            len(proof.features) <= (proof.max_size or 0),
            "The proof has more than `max_size` features.",
        )
        if not proof.optimal:
            return
        strongest = self.abductive_explainer.find_strongest(proof.max_size)
        if strongest is None or not strongest.optimal:
            raise self._deadline.build_timeout_error(
                "Whether a stronger proof exists was undecided"
            )
        self.check_margin(proof.margin, strongest.margin, "the greatest margin")

    def _check_counterexample(self, verdict: Verdict, fixed: int) -> None:
        """Check that the counterexample agrees on the features `fixed` and changes the outcome."""
        witnesses = self._read_witnesses(verdict.counterexample_values, fixed)
        explainer = CounterfactualExplainer(self._problem, self._deadline)
        check_condition(
            witnesses and explainer.evaluate_if_changed(witnesses) is not None,
            "The counterexample does not change the outcome.",
        )
        actual = explainer.build_refutation(fixed, witnesses)
        check_equal("the new scores", verdict.counterexample_scores, actual.counterexample_scores)
        check_equal("the new class", verdict.counterexample_class, actual.counterexample_class)

    def _read_witnesses(self, new_rows: tuple[Row, ...], fixed: int) -> dict[int, Row]:
        """Return the rows that differ from the claim's, by their index among the varying rows."""
        problem, universe = self._problem, self._problem.universe
        old_rows = problem.claim.rows
        has_same_shape = list(map(len, new_rows)) == list(map(len, old_rows))
        check_condition(has_same_shape, "The counterexample has the wrong shape.")
        witnesses = {}
        for claim_index, (old_row, new_row) in enumerate(zip(old_rows, new_rows, strict=True)):
            if old_row == new_row:
                continue
            row_index = claim_index - problem.first_varying_index
            check_condition(
                0 <= row_index < len(problem.points),
                "The counterexample changes a row that does not vary.",
            )
            fixed_features = list_members(
                universe.get_row_features(fixed | universe.given, row_index)
            )
            check_condition(
                all(old_row[feature] == new_row[feature] for feature in fixed_features),
                "The counterexample changes a fixed feature.",
            )
            check_row_in_space(problem.context.get_row_space(row_index), new_row)
            check_row_allowed(problem.context.constraints, new_row, "The counterexample")
            witnesses[row_index] = new_row
        return witnesses
