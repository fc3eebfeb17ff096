"""An outcome of a model, with one method for each kind of answer about it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from inspect import signature
from os import PathLike
from typing import Any, Literal, Self

from suffice._utils.deadline import DEFAULT_TIMEOUT, Deadline
from suffice.api import summaries
from suffice.api.answer_kinds import get_answer_kind
from suffice.exceptions import SufficeError
from suffice.explain.attribution.reasons import list_reasons
from suffice.explain.attribution.shapley import compile_shapley_kernels, compute_shapley_attribution
from suffice.explain.context import BoundModel
from suffice.explain.methods.abductive import AbductiveExplainer, compile_enumeration_kernels
from suffice.explain.methods.contrastive import find_contrastive
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from suffice.explain.methods.formal_attribution import compute_formal_attribution
from suffice.explain.methods.inflated import InflatedExplainer
from suffice.explain.methods.oracle_cache import OracleCache
from suffice.explain.methods.probabilistic import ProbabilisticExplainer
from suffice.explain.methods.score_ranges import compute_score_ranges
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.factory import rebuild_problem
from suffice.explain.progress import open_deadline
from suffice.explain.recourse.planner import find_recourse
from suffice.results.attribution import Attribution, Reasons
from suffice.results.base import Answer, write_report
from suffice.results.claims import Claim
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import (
    AbductiveExplanation,
    Approximation,
    Contrast,
    Enumeration,
    Explanation,
    ProbabilisticExplanation,
    Rule,
)
from suffice.results.recourse import Recourse
from suffice.results.summaries import ReportData, Summary
from suffice.results.verdicts import Error, Fact, Ranges, Verdict
from suffice.space.actions import Action
from suffice.space.scope import Scope
from suffice.space.space import FeatureName
from suffice.tabular.rows import UserRow

type Features = Iterable[FeatureName] | Explanation


class Question:
    """An outcome of a model to explain. The `why_` methods of an `Explainer` create these.

    A set of features *suffices* if fixing them at their values guarantees the outcome, whatever
    values of the space the other features take.

    Printed, or shown in a notebook, a question gives its `summary()`, which it computes once: the
    outcome, signed contributions, a proof and the nearest change, in at most 36 lines.

    Notes
    -----
    Wherever a method takes features, pass a list of names, one name, or an earlier explanation.

    Every answer method takes `timeout` in seconds: 60 by default, or `None` for no limit. An answer
    that was cut short says so, and is not `optimal`. A method with nothing true to return raises
    `Timeout`, or its subclass `RoundingTimeout` if a network's rounding error is the cause. After a
    second, a progress bar appears if standard error is a terminal. Ctrl-C stops a method as
    promptly as its timeout, and the question can be asked again. Compilation, and one call of a
    black box, cannot be interrupted.

    Every answer method raises `SufficeError` for an invalid argument, or if the model has changed.

    A question caches the sets that were proved or refuted, so keep it: a second answer is cheaper
    than the first, and a retry after a timeout gets further. That changes no finished answer.

    Examples
    --------
    >>> from suffice import Explainer
    >>> domains = {"x": [0, 1], "y": [0, 1], "z": [0, 1, 2]}
    >>> question = Explainer(lambda X: X @ [4, 2, 1], domains=domains).why_cutoff([1, 1, 2], 4)
    >>> question.smallest().features
    ('x',)
    >>> question.check(["y", "z"]).holds
    True
    >>> question.relevance("z")
    'sometimes'
    """

    def __init__(self, problem: ExplanationProblem) -> None:
        self._problem = problem
        self._cache = OracleCache()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_question, (self.bound_model, self.claim, self._problem.all_rows)

    def __str__(self) -> str:
        return str(self._summary)

    def __repr__(self) -> str:  # lists and debuggers call this, so it does no work
        return f"<{type(self).__name__}: print it for an answer>"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """Give IPython the summary of a question on its own, and the `repr` of one in a list."""
        printer.text(str(self) if len(printer.stack) == 1 else repr(self))

    def _repr_html_(self) -> str:
        return self._summary._repr_html_()

    @property
    def claim(self) -> Claim:
        """The outcome: its rows, their scores, the space and the `given` features."""
        return self._problem.claim

    @property
    def problem(self) -> ExplanationProblem:
        """The `ExplanationProblem` behind this question. It is not part of the stable API."""
        return self._problem

    @property
    def bound_model(self) -> BoundModel:
        """The `bound_model` of the explainer that created this question."""
        return self._problem.context.bound_model

    def named(self, ids: Iterable[int | str], query: str | None = None) -> Self:
        """Set the names by which later answers refer to the rows.

        Parameters
        ----------
        ids
            A name for each row. An `int` is shown as a row number.
        query
            The name of the query that the rows belong to.

        Returns
        -------
        Question
            This question.

        Raises
        ------
        SufficeError
            If the number of `ids` is not that of the rows.
        """
        self._problem.name_rows(ids, query)
        vars(self).pop("_summary", None)
        return self

    def with_scope(self, scope: Scope) -> Question:
        """Ask the same question within another scope.

        Parameters
        ----------
        scope
            As for the `why_` methods. `None` is the whole space.

        Returns
        -------
        Question
            A new question, with the same rows, names and other arguments.

        Raises
        ------
        SufficeError
            If `scope` is invalid for this question.

        Examples
        --------
        >>> from suffice import Explainer
        >>> explainer = Explainer(lambda X: X @ [3, 1], domains={"x": range(4), "y": range(9)})
        >>> question = explainer.why_above([2, 4], [1, 5])
        >>> question.sufficient().features, question.with_scope("between").sufficient().features
        (('x', 'y'), ('x',))
        """
        claim = replace(self.claim, scope=scope)  # type: ignore[arg-type]
        return _rebuild_question(self.bound_model, claim, self._problem.all_rows)

    def sufficient(
        self,
        *,
        within: Features | None = None,
        order: Iterable[FeatureName] | None = None,
        method: str = "auto",
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> AbductiveExplanation | None:
        """Find an abductive explanation (AXp): a subset-minimal set of features that suffices.

        Parameters
        ----------
        within
            The features that the explanation may use. By default, all.
        order
            Return exactly the set that deletion in this order leaves. Features that it omits are
            tried last, in column order. By default, those that cost the least margin are tried
            first.
        method
            `"deletion"`, `"progression"` and `"quickxplain"` give the same set, in more or less
            time. `"auto"` is progression, or deletion for an `order` of at most 256 features.
            `"ascent"` adds the features that most reduce the uniform error until they suffice, and
            then deletes, last first. It is slower, its set can be smaller or larger, and `order`
            overrides it.
        timeout
            When it expires the set still suffices, and `undecided` names the features that may be
            redundant. If one check is still running after 60% of the time, the other features are
            tried with a brief search each before it resumes, so that one hard feature does not
            leave them all undecided.

        Returns
        -------
        AbductiveExplanation or None
            `None` if `within` does not suffice.

        Raises
        ------
        Timeout
            If it stays undecided whether `within` suffices.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1], "z": [0, 1, 2]}
        >>> question = Explainer(lambda X: X @ [4, 2, 1], domains=domains).why_cutoff([1, 1, 2], 4)
        >>> question.sufficient().features
        ('x',)
        >>> question.sufficient(order=["x"]).features
        ('y', 'z')
        >>> question.sufficient(within=["z"]) is None
        True
        """
        with self._start_deadline(timeout) as deadline:
            explainer = AbductiveExplainer(self._problem, self._cache, deadline)
            return explainer.find_minimal(self._resolve_within(within), order, method)

    def smallest(
        self,
        *,
        costs: Mapping[FeatureName, float] | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> AbductiveExplanation:
        """Find an abductive explanation of minimum cardinality, or of minimum cost.

        Parameters
        ----------
        costs
            A finite cost, 0 or more, for any features. The others cost 1.
        timeout
            When it expires the set still suffices, and no sufficient set costs less than its
            `lower_bound`. With dozens of relevant features, that bound seldom meets the cost in
            time.

        Returns
        -------
        AbductiveExplanation
            With its `cost` and `lower_bound`.

        Raises
        ------
        Timeout
            If rounding could change the outcome itself.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1], "z": [0, 1, 2]}
        >>> question = Explainer(lambda X: X @ [4, 2, 1], domains=domains).why_cutoff([1, 1, 2], 4)
        >>> cheapest = question.smallest(costs={"x": 5})
        >>> cheapest.features, cheapest.cost
        (('y', 'z'), 2)
        """
        with self._start_deadline(timeout) as deadline:
            return AbductiveExplainer(self._problem, self._cache, deadline).find_smallest(costs)

    def strongest(
        self, *, max_size: int | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> AbductiveExplanation | None:
        """Find the abductive explanation with the greatest margin.

        It needs the exact margin of every candidate, so it is the slowest answer.

        Parameters
        ----------
        max_size
            The maximum number of features. By default, the size of the smallest explanation.
        timeout
            When it expires, the result is the strongest explanation so far.

        Returns
        -------
        AbductiveExplanation or None
            With its `margin`. `None` if no explanation has at most `max_size` features.

        Raises
        ------
        Timeout
            If none within `max_size` was found in time.
        """
        with self._start_deadline(timeout) as deadline:
            return AbductiveExplainer(self._problem, self._cache, deadline).find_strongest(max_size)

    def check(self, features: Features, *, timeout: float | None = DEFAULT_TIMEOUT) -> Verdict:
        """Decide whether some features suffice, that is, form a weak abductive explanation.

        Parameters
        ----------
        features
            The features to fix.
        timeout
            When it expires, `holds` is `None`.

        Returns
        -------
        Verdict
            If they do not suffice, it has a counterexample that the model has confirmed.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1], domains=domains).why_cutoff([1, 1], 2)
        >>> question.check("x").holds
        True
        >>> question.check("y").counterexample_values
        ((0, 1),)
        """
        fixed = self._problem.resolve_features(features)
        with self._start_deadline(timeout) as deadline:
            explainer = AbductiveExplainer(self._problem, self._cache, deadline, needs_witness=True)
            return explainer.check_features(fixed)

    def margin(self, features: Features, *, timeout: float | None = DEFAULT_TIMEOUT) -> float:
        """Compute the worst-case distance from a change of the outcome, with some features fixed.

        This is the `score` of a set in the ranking paper. It needs the exact extremes, so with many
        free features it can take far longer than `check`, which stops once it knows the sign.

        Parameters
        ----------
        features
            The features to fix.
        timeout
            The limit in seconds.

        Returns
        -------
        float
            In the units of the score: probabilities, for a classifier. The features suffice if it
            is positive. 0 is enough too, except below a threshold or outside the top `k`, or where
            a tie goes to another class.

        Raises
        ------
        Timeout
            If the timeout expires.
        """
        with self._start_deadline(timeout) as deadline:
            explainer = AbductiveExplainer(self._problem, self._cache, deadline)
            return explainer.compute_margin(self._problem.resolve_features(features))

    def ranges(self, features: Features, *, timeout: float | None = DEFAULT_TIMEOUT) -> Ranges:
        """Compute the lowest and the highest score of each row, with some features fixed.

        Parameters
        ----------
        features
            The features to fix.
        timeout
            When it expires the ranges may be too wide, but no score is outside them.

        Returns
        -------
        Ranges
            The bounds are in `ends`, and `plot()` draws them.

        Raises
        ------
        SufficeError
            If the model gives a class and no score.
        """
        with self._start_deadline(timeout) as deadline:
            fixed = self._problem.resolve_features(features)
            return compute_score_ranges(self._problem, fixed, deadline)

    def widen(self, explanation: Features, *, timeout: float | None = DEFAULT_TIMEOUT) -> Rule:
        """Compute an inflated explanation: a rule with a maximal domain for each fixed feature.

        All the conditions hold together, and none can take one more value. Features that can reach
        an end of their domain do so first, and the others share the remaining margin, so other
        maximal rules exist. In a list, only the item's own values are widened. On a network, a
        continuous range grows in round steps of at most a thousandth of its domain.

        Parameters
        ----------
        explanation
            Any features that suffice.
        timeout
            When it expires the rule is still true, but could be wider in its `undecided` features.

        Returns
        -------
        Rule

        Raises
        ------
        SufficeError
            If the features do not suffice.
        Timeout
            If it stays undecided whether they do.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1, 2, 3], "y": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1], domains=domains).why_cutoff([3, 0], 4)
        >>> question.widen(question.sufficient()).domains
        ({'x': [2, 3]},)
        """
        with self._start_deadline(timeout) as deadline:
            fixed = self._problem.resolve_features(explanation)
            return InflatedExplainer(self._problem, fixed, deadline).find_rule()

    def contrastive(self, *, timeout: float | None = DEFAULT_TIMEOUT) -> Contrast | None:
        """Find a contrastive explanation (CXp): a subset-minimal set that can change the outcome.

        Every row that varies may change, anywhere in the space. The `counterexample` changes only
        these features, each to the nearest value that the others allow.

        Parameters
        ----------
        timeout
            When it expires the set can still change the outcome, and `undecided` names the features
            that may be redundant.

        Returns
        -------
        Contrast or None
            `None` if nothing can change the outcome.

        Raises
        ------
        Timeout
            If it stays undecided whether the outcome can change.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1], domains=domains).why_cutoff([1, 1], 2)
        >>> question.contrastive().features
        ('x',)
        """
        with self._start_deadline(timeout) as deadline:
            return find_contrastive(self._problem, self._cache, deadline)

    def what_if(
        self,
        features: Features | None = None,
        *,
        anywhere: bool = False,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> WhatIf:
        """Find counterfactuals: for each feature, the nearest value that changes the outcome alone.

        If no feature does, find the fewest that do together, each as near as the others allow. One
        row changes: the lower of a pair, or the item of a list. The model confirms every change.

        Parameters
        ----------
        features
            The features that may change. By default, all but those that are constant in `data`, as
            a query's are over its own rows, unless `domains` names them.
        anywhere
            Leave the range and the precision of `data` where a change would otherwise be missed.
            Audits and reports use this.
        timeout
            When it expires, the result has the best changes so far. On a wide model, proving that
            no fewer than about six features will do can take all of it. The change itself is found
            early, so try `timeout=1`.

        Returns
        -------
        WhatIf

        Raises
        ------
        SufficeError
            If `features` is empty, or one of them is `given`.

        Notes
        -----
        - Values keep to `domains`, or else to the range of `data`, and have no more decimals than
          its column. Ranges are extended to contain the question's rows. With neither, a tree
          model's values can be any number.
        - A value may pass the exact boundary by a thousandth of the change, to end on fewer digits.
          If the precision is unknown and the row lies on a split threshold, it may pass it by a
          hundredth of the range, or of the value.
        - Every change is allowed by the constraints. If no value of a feature works alone, its
          change may have `forced` ones, of the features in `features` that must change with it.
        - Of several categories that would do, the first is shown. Missing, or a category that the
          model has not seen, is suggested only if `domains` lists it, and missing only if no value
          will do.
        - On a network or a black box, a feature that is continuous or has over 16,384 values is
          tried at 512 of them, and then more finely. The result is then not `optimal`. Several
          features of a black box together are tried at a sample of their values.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1, 2, 3], "y": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1], domains=domains).why_cutoff([0, 0], 4)
        >>> [change.values for change in question.what_if()]
        [{'x': 2}]
        """
        with self._start_deadline(timeout) as deadline:
            explainer = CounterfactualExplainer(self._problem, deadline)
            if anywhere:
                return explainer.find_changes_anywhere(features)
            return explainer.find_plausible_changes(features)

    def find_recourse(
        self,
        actions: Mapping[Any, Action] | None = None,
        *,
        count: int = 1,
        margin: float = 0,
        robust: bool = False,
        row: Literal["a", "b"] = "b",
        to_class: Any = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Recourse:
        """Find the cheapest changes to one row that reverse the outcome: algorithmic recourse.

        A plan costs the sum of `cost * |new - old| / (max - min in data)` over its numbers, and
        `cost` for each category. Its values keep to the range and the precision of `data`, to the
        scope and to the constraints, and are never missing. The model confirms every plan.

        Parameters
        ----------
        actions
            `{feature: Action(...)}`. Other features are immutable. By default, every feature that
            is not `given` may change, at a cost of 1.
        count
            The most plans to return. No plan's features include all those of another.
        margin
            The distance by which to pass the boundary, in the units of `margin()`.
        robust
            Whether a plan must also work if each changed number goes further in its direction, up
            to the end of its allowed range.
        row
            For a pair: `"b"` promotes B, and `"a"` demotes A.
        to_class
            For a class: the class to reach. By default, any other.
        timeout
            When it expires, the result has the best plans so far, and a lower bound on the cost.

        Returns
        -------
        Recourse

        Raises
        ------
        SufficeError
            If a feature is unknown or `given`, its action does not suit it, or another argument is
            invalid for this question.

        Examples
        --------
        >>> from suffice import Action, Explainer
        >>> domains = {"income": range(11), "debts": range(5)}
        >>> question = Explainer(lambda X: X @ [1, -2], domains=domains).why_cutoff([5, 2], 3)
        >>> actions = {"income": Action(direction="increase"), "debts": Action(cost=5)}
        >>> plan = question.find_recourse(actions).plans[0]
        >>> plan.values, plan.cost
        ({'income': 7}, 0.2)
        """
        with self._start_deadline(timeout) as deadline:
            return find_recourse(
                self._problem,
                deadline,
                actions,
                count=count,
                margin=margin,
                robust=robust,
                row=row,
                to_class=to_class,
            )

    def enumerate(
        self, *, limit: int | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> Enumeration:
        """List all the abductive and all the contrastive explanations.

        Each family consists of the minimal hitting sets of the other. A wide model can have
        millions. A contrastive explanation searches for its counterexample at the first access.

        Parameters
        ----------
        limit
            The maximum length of each list. The search stops at that many sufficient sets, which
            need not be the smallest.
        timeout
            When it expires, the lists are not `complete`.

        Returns
        -------
        Enumeration
            With the lists `sufficient` and `contrastive`, each in order of size.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1], "z": [0, 1, 2]}
        >>> question = Explainer(lambda X: X @ [4, 2, 1], domains=domains).why_cutoff([1, 1, 2], 4)
        >>> enumeration = question.enumerate()
        >>> [explanation.features for explanation in enumeration.sufficient]
        [('x',), ('y', 'z')]
        >>> [explanation.features for explanation in enumeration.contrastive]
        [('x', 'y'), ('x', 'z')]
        """
        compile_enumeration_kernels()
        with self._start_deadline(timeout) as deadline:
            explainer = AbductiveExplainer(self._problem, self._cache, deadline)
            return explainer.enumerate_explanations(limit)

    def relevance(
        self, feature: FeatureName, *, timeout: float | None = DEFAULT_TIMEOUT
    ) -> Literal["always", "sometimes", "never"] | None:
        """Decide whether a feature is in every abductive explanation, in some, or in none.

        The literature calls such a feature necessary, relevant or irrelevant. The first answer
        takes one check, and the second ends at the first example. `"never"` is about this outcome
        alone, and does not rule out a proxy.

        Parameters
        ----------
        feature
            The name of one feature.
        timeout
            When it expires, the result is `None`.

        Returns
        -------
        {"always", "sometimes", "never"} or None

        Raises
        ------
        SufficeError
            If the feature is `given`.
        """
        with self._start_deadline(timeout) as deadline:
            explainer = AbductiveExplainer(self._problem, self._cache, deadline)
            return explainer.decide_relevance(feature)

    def short(
        self,
        max_size: int = 5,
        *,
        max_error: float | None = None,
        within: Features | None = None,
        over: Any = None,
        method: str = "auto",
        seed: int = 0,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> ProbabilisticExplanation | None:
        """Find a probabilistic explanation: a few features with as little `error` as possible.

        Of equal errors, the smaller set wins. An error can rise when a feature is added, so the set
        may be smaller than `max_size`.

        Parameters
        ----------
        max_size
            The maximum number of features.
        max_error
            Find instead the fewest features, up to `max_size`, whose error's `bound` is at most
            this. None of them is redundant.
        within
            The features that the explanation may use. By default, all.
        over, seed
            As for `error`.
        method
            `"ascent"` starts from no features, and adds the one that leaves the least error.
            `"descent"` starts from all of `within`, and drops the one whose loss leaves the least.
            In both, the best set on the way wins. `"optimal"` is branch and bound: it prunes for a
            single row on one tree over `"uniform"`, and elsewhere may have to try every set.
            `"auto"` is `"optimal"` where that takes about 0.1 s of work or less. Otherwise it is
            ascent and descent improved by swaps, and so never worse than ascent; on large models,
            descent and swaps keep to the features that ascent ranked best.
        timeout
            When it expires, the result is the best set so far, with its true error.

        Returns
        -------
        ProbabilisticExplanation or None
            `None` if no set was found that reaches `max_error`. Only `"optimal"` on exact errors
            shows that there is none. `ask("short", ...)` then returns a `Fact` with the best set.

        Raises
        ------
        Timeout
            If the timeout expires before a set reaches `max_error`, or before the rows of
            `"contrast"` are found.

        Notes
        -----
        Sets are compared on every case where those are few, as with up to 2,048 rows. Otherwise
        they are compared on 1,024 draws, and the winner's error is then counted in full, or
        estimated from fresh draws. Both numbers are halved for a model that takes over about 20 ms
        to try each feature on those draws. `"optimal"` compares on every case wherever the error
        can be exact. The result is `optimal` only if the least error was proved on every case, or
        the exact error is 0.

        With `max_error`:

        - Wherever the draws leave a doubt, the set is measured again without that feature.
        - A small `max_error` gets more draws: 20 / `max_error` to choose, up to 2^15, and
          100 / `max_error` to measure, from 40,000 up to 2^20. Where mistakes are rarer still,
          every case is compared if possible. Trees over `"uniform"` fall back on a proof, whose
          error is 0.
        - A set that fails on fresh draws leads to another search, up to eight. Each measurement
          takes half of the remaining risk, so the confidence is still 99%, and the bound is a
          little above that of `error`.
        - Once ascent has reached the error, `"auto"` searches a twentieth as long for the optimum,
          and on large models omits descent.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1], "z": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1, 1], domains=domains).why_cutoff([1, 1, 1], 3)
        >>> explanation = question.short(1)
        >>> explanation.features, explanation.error.value
        (('x',), 0.25)
        """
        answer = self._find_short(max_size, max_error, within, over, method, seed, timeout)
        return None if isinstance(answer, Fact) else answer

    def error(
        self,
        features: Features,
        *,
        over: Any = None,
        seed: int = 0,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Error:
        """Measure the probability of a different outcome when the other features are resampled.

        This is the error of a probabilistic explanation. Each row of the question is resampled
        independently.

        Parameters
        ----------
        features
            The features to fix.
        over
            The distribution of the free features:

            - `"uniform"`: each independently and uniformly from its domain. This is the default
              without `data`.
            - `"data"`: together from one row of `data`. A pair takes any two rows, or the same one
              twice. This is the default for a pair, and for a list with `vary="all"`.
            - `"contrast"`: from one of the rows of `data` that get a different outcome. This is the
              default where one row varies, if there are such rows. It scores all of `data` once, in
              at most half of `timeout`.
            - A table with the columns of `data`: from one of its rows, even if that lies outside
              `domains`.

            With a `scope`, `"uniform"` keeps to it, and the other distributions ignore it.
        seed
            Selects the draws, if there are too many cases to count.
        timeout
            When it expires, the result is an estimate from at most 256 draws.

        Returns
        -------
        Error

        Raises
        ------
        SufficeError
            If `over` needs `data` or a bounded domain that is absent, or `"contrast"` has no rows.
        Timeout
            If the rows of `"contrast"` are not found in time.

        Notes
        -----
        Over `"uniform"`, missing is one value of a finite domain, and has no weight in a continuous
        one. An unbounded domain of a tree model takes the range in `data`, extended to contain the
        question's rows, with only integers if all are integers. Without `data`, bound it in
        `domains`.

        Under constraints, the error is conditional on every resampled row being allowed, and fewer
        uniform errors are exact. If no row of a table is allowed, `Error.allowed_rows` is 0.

        The error is exact:

        - Over `"uniform"` on one tree: always.
        - Over `"uniform"` otherwise: up to 2^19 points and about 0.2 s of work, counting as one the
          values that the trees cannot distinguish. Also where a brief search proves that it is 0.
        - Over rows: up to a million calls of a black box, or for trees about 0.2 s of work, and
          always up to 2,048 rows.
        - With `vary="all"`: only if, besides, the number of items times `k` is at most 512.

        Volumes, and fractions of more than 2^40 cases, are exact up to floating-point rounding.
        Errors that differ by less than one part in 10^12 count as equal.

        Otherwise the error is estimated from 10,000 draws for each row, or fewer on very wide rows,
        and its `bound` holds with 99% confidence. It inverts the Chernoff bound, which holds for a
        pair too: all 10^8 pairs of draws are counted, but credited as 10,000. With `vary="all"` and
        more than 16 items, the other items share the draws of 16, and the bound counts only the
        draws that each of them gets: 160 in a list of 1,000.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1], "z": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1, 1], domains=domains).why_cutoff([1, 1, 1], 3)
        >>> error = question.error("y")
        >>> error.value, error.exact
        (0.5, True)
        """
        fixed = self._problem.resolve_features(features) & ~self._problem.universe.given
        with self._start_deadline(timeout) as deadline:
            explainer = ProbabilisticExplainer(self._problem, deadline)
            return explainer.create_estimator(over, seed, fixed).measure_error(fixed)

    def mistakes(self, features: Features, *, timeout: float | None = DEFAULT_TIMEOUT) -> int:
        """Count the points, or pairs, that agree on some features and get a different outcome.

        This is the supermodular function `μ` of Bounia and Koriche, over the domains of
        `over="uniform"`. It counts only the points that the constraints allow.

        Parameters
        ----------
        features
            The features to fix.
        timeout
            The limit in seconds.

        Returns
        -------
        int
            The exact count, of any size.

        Raises
        ------
        SufficeError
            If a free feature's domain is not finite, or there are too many cases to count.
        Timeout
            If the timeout expires.
        """
        with self._start_deadline(timeout) as deadline:
            fixed = self._problem.resolve_features(features)
            return ProbabilisticExplainer(self._problem, deadline).count_mistakes(fixed)

    def approximation(
        self,
        max_size: int = 5,
        *,
        within: Features | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Approximation:
        """Run greedy descent and ascent as their paper does, with its approximation factors.

        The paper is Bounia and Koriche, "Approximating Probabilistic Explanations via Supermodular
        Minimization" (2023). The factors are its bounds, and not guarantees of this library. They
        say little in practice, since the curvature is nearly always close to 1. A family may have
        several Boolean features; if families differ in size, both factors are infinite.

        Parameters
        ----------
        max_size
            The paper's size limit `k`. Its stopping rule lets ascent exceed it.
        within
            The paper's set `I`, which must suffice. By default, all the features.
        timeout
            The limit in seconds.

        Returns
        -------
        Approximation

        Raises
        ------
        SufficeError
            Unless there is one row, the features are Boolean and unconstrained, uniform errors are
            exact and `within` suffices. The message says which of those fails.
        Timeout
            If the timeout expires.
        """
        with self._start_deadline(timeout) as deadline:
            explainer = ProbabilisticExplainer(self._problem, deadline)
            return explainer.compute_approximation(max_size, self._resolve_within(within))

    def compute_attribution(
        self,
        method: str = "shapley",
        *,
        over: Any = None,
        seed: int = 0,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Attribution:
        """Give each feature or family a number for its part in the outcome.

        Parameters
        ----------
        method
            `"shapley"` divides a gap in the raw score, which is the sum before a sigmoid, softmax
            or exponential, and otherwise the prediction. For a pair, the gap is from B to A. For
            one row, it is from the mean of a background, and the values are interventional. They
            ignore the scope and any offset, and are exact on trees and linear models. Elsewhere
            they are exact if there are at most 2^17 coalitions, and otherwise sampled.

            `"formal"` gives the share of the minimal proofs, within the scope, that contain each
            one (Yu, Ignatiev and Stuckey). It is exact once all of them are enumerated.
        over
            The background of one row's Shapley values: as for `error`, but `"data"` by default.
            For the top `k`, `"list"` is the other items, which is the default without `data`.
            With a `Between` scope, `"reference"` is its row. `"sample"` is 200 evenly spaced rows
            of `data`, which is far quicker on a fully grown forest.
        seed
            Selects the draws, if the values are sampled.
        timeout
            If exact Shapley values would not finish in it, they are sampled instead.
            Formal shares are of the proofs that were found in time, and all 0 if none was.

        Returns
        -------
        Attribution

        Raises
        ------
        SufficeError
            If one row has neither `data` nor `over`, or a pair or `"formal"` has `over`.
        Timeout
            If there is not even an estimate of Shapley values in time.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1], domains=domains).why_cutoff([1, 0], 1.5)
        >>> question.compute_attribution(over=[[0, 0], [0, 1]]).values
        {'x': 2.0, 'y': -0.5}
        >>> question.compute_attribution("formal").values
        {'x': 1.0, 'y': 0.0}
        """
        if not (isinstance(method, str) and method in ("shapley", "formal")):
            raise SufficeError(f'`method` must be "shapley" or "formal"; got {method!r}.')
        if method == "formal":
            if over is not None:
                raise SufficeError(
                    "Formal attribution counts proofs, which have no background. Omit `over`."
                )
            compile_enumeration_kernels()
            with self._start_deadline(timeout) as deadline:
                return compute_formal_attribution(self._problem, self._cache, deadline)
        compile_shapley_kernels(self.bound_model)
        with self._start_deadline(timeout) as deadline:
            return compute_shapley_attribution(self._problem, deadline, over, seed)

    def list_reasons(
        self,
        count: int = 4,
        *,
        over: Any = None,
        seed: int = 0,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Reasons:
        """List the features or families whose Shapley values work most towards the outcome.

        Parameters
        ----------
        count
            The maximum number of reasons. There are fewer if fewer features work towards the
            outcome. A `given` feature is never a reason.
        over
            The background of the Shapley values of one row, and the distribution of the error. By
            default each has its own, as in `compute_attribution` and `error`.
        seed, timeout
            As for those methods.

        Returns
        -------
        Reasons
            With their `contributions`, in descending order, and the `error` of the set.

        Raises
        ------
        SufficeError
            If one row has neither `data` nor `over`.
        Timeout
            If there is not even an estimate of the Shapley values in time.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1], domains=domains).why_cutoff([0, 1], 1.5)
        >>> reasons = question.list_reasons(over="uniform")
        >>> reasons.features, reasons.contributions
        (('x',), (1.0,))
        """
        compile_shapley_kernels(self.bound_model)
        with self._start_deadline(timeout) as deadline:
            return list_reasons(self._problem, deadline, count, over, seed)

    def ask(self, kind: str, **options: Any) -> Any:
        """Call an answer method by its name, and return a result that has a record.

        Parameters
        ----------
        kind
            The name of the method, such as `"sufficient"` or `"what_if"`.
        **options
            Its arguments.

        Returns
        -------
        Answer
            The method's result. A number, a string or `None` is wrapped in a `Fact`.

        Raises
        ------
        SufficeError
            If `kind` is unknown, or the method raises it.

        Examples
        --------
        >>> from suffice import Explainer
        >>> domains = {"x": [0, 1], "y": [0, 1]}
        >>> question = Explainer(lambda X: X @ [2, 1], domains=domains).why_cutoff([1, 1], 1.5)
        >>> question.ask("margin", features=["x"]).value
        0.5
        """
        answer_kind = get_answer_kind(kind)
        if answer_kind.name == "short":
            arguments = signature(self.short).bind(**options)
            arguments.apply_defaults()
            return self._find_short(**arguments.arguments)
        value = getattr(self, answer_kind.method_name)(**options)
        if isinstance(value, Answer):
            return value
        names = options.get(answer_kind.subject or "within")
        features = self._resolve_within([names] if answer_kind.subject == "feature" else names)
        space = None
        if kind == "mistakes":
            space = ProbabilisticExplainer(self._problem, Deadline(None)).uniform_space
        return Fact(
            method=kind,
            value=value,
            features=self._problem.get_feature_names(features),
            claim=self.claim,
            max_size=options.get("max_size"),
            space=space,
        )

    def summary(
        self,
        *,
        over: Any = None,
        timeout: float | None = summaries.SUMMARY_PROOF_TIMEOUT,
        changeable: Features | None = None,
        protected: Features = (),
    ) -> Summary:
        """Compute what printing the question shows: contributions, a proof and the nearest change.

        A pair without a scope leads with the proof for `scope="between"`. The contributions, the
        short explanation and the nearest change get 3 s each.

        Parameters
        ----------
        over
            The background of the short explanation, as for `error`, and of one row's contributions.
            If the former's default `"contrast"` takes too long, `"data"` is used.
        timeout
            The limit for each of the two proofs: within a scope, and over the whole space.
        changeable, protected
            As for `report`.

        Returns
        -------
        Summary
            A part that fails holds its exception, and prints the reason.

        Raises
        ------
        SufficeError
            If the model has changed, or `changeable` or `protected` has an unknown name.
        """
        return summaries.compute_summary(self, over, timeout, changeable, protected)

    def report(
        self,
        path: str | PathLike[str] | None = None,
        answer: Any = None,
        *,
        notes: Sequence[str] = (),
        changeable: Features | None = None,
        protected: Features = (),
        rows_path: str | PathLike[str] | None = None,
    ) -> str:
        """Render one self-contained HTML page: the `summary()` with a waterfall chart, and details.

        Parameters
        ----------
        path
            Also write the page to this file.
        answer
            An answer to this question, to show after the summary; or a `Summary` to lead with.
            Without either, each of the summary's proofs gets 10 s.
        notes
            Paragraphs to put at the top of the page.
        changeable
            The features that the nearest change may use. By default, as for `what_if`.
        protected
            Features or families that it never uses, even if they are `changeable`.
        rows_path
            The file that the rows came from. The page has its base name.

        Returns
        -------
        str
            The page.

        Raises
        ------
        SufficeError
            If `answer` is about another question, or the file cannot be written.
        """
        report_data = summaries.build_report_data(self, answer, changeable, protected, rows_path)
        return write_report(report_data, path, notes)

    def build_report_data(
        self,
        answer: Any = None,
        *,
        changeable: Features | None = None,
        protected: Features = (),
        rows_path: str | PathLike[str] | None = None,
    ) -> ReportData:
        """Compute the contents of `report`, without rendering them.

        Parameters
        ----------
        answer, changeable, protected, rows_path
            As for `report`.

        Returns
        -------
        ReportData
            The score ranges get 2 s. A part that fails holds its exception.

        Raises
        ------
        SufficeError
            If `answer` is about another question.
        """
        return summaries.build_report_data(self, answer, changeable, protected, rows_path)

    @cached_property
    def _summary(self) -> Summary:
        return self.summary()

    def _find_short(
        self,
        max_size: int,
        max_error: float | None,
        within: Features | None,
        over: Any,
        method: str,
        seed: int,
        timeout: float | None,
    ) -> ProbabilisticExplanation | Fact:
        """Run `short`, and return a `Fact` with the best set if none reaches `max_error`."""
        with self._start_deadline(timeout) as deadline:
            explainer = ProbabilisticExplainer(self._problem, deadline)
            candidates = self._resolve_within(within)
            return explainer.find_short(max_size, max_error, candidates, over, method, seed)

    def _start_deadline(self, timeout: float | None) -> AbstractContextManager[Deadline]:
        """Check that the model is unchanged, and open the deadline of one call."""
        self.bound_model.validate_unchanged()
        return open_deadline(timeout)

    def _resolve_within(self, within: Features | None) -> int:
        """Return the set of features that `within` names, or all of them if it is None."""
        if within is None:
            return self._problem.all_features
        return self._problem.resolve_features(within)


def _rebuild_question(bound_model: BoundModel, claim: Claim, rows: Sequence[UserRow]) -> Question:
    """Rebuild a pickled question."""
    return Question(rebuild_problem(bound_model, claim, rows))
