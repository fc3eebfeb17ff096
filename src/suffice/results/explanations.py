"""Explanations: abductive, contrastive, probabilistic and inflated, and collections of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from suffice.exceptions import SufficeError
from suffice.results.base import Answer, plot_result
from suffice.results.claims import Claim
from suffice.results.verdicts import Error, Verdict
from suffice.space.domains import FeatureValue, Range
from suffice.space.space import FeatureName

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, kw_only=True)
class Explanation(Answer):
    """A set of features that explains an outcome.

    It is the base class of `AbductiveExplanation`, `ProbabilisticExplanation` and `Contrast`. Each
    prints as a sentence, a table and its assumptions, and can be passed wherever a method takes
    features.

    Attributes
    ----------
    features : tuple
        The names of the features, in column order and without the given ones.
    optimal : bool
        Whether what the method promises was proved. Each subclass says what that is.
    timed_out : bool
        Whether time ran out, so that there may be a better answer.
    claim : Claim
        The outcome that is explained.
    """

    features: tuple[FeatureName, ...]
    optimal: bool
    timed_out: bool = False
    claim: Claim

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the effects of a proof, or the error of a probabilistic explanation by feature.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        SufficeError
            If this is a `Contrast`, which has no plot.
        """
        return plot_result(self, ax)

    def _is_unfinished(self) -> bool:
        return self.timed_out


@dataclass(frozen=True, repr=False, kw_only=True)
class AbductiveExplanation(Explanation):
    """A proof: features whose values guarantee the outcome, whatever the others are.

    `Question.sufficient`, `smallest` and `strongest` return it. The set is always sufficient, even
    if time ran out. With no `undecided` features it is also subset-minimal: an abductive
    explanation (AXp) in the strict sense.

    Attributes
    ----------
    features, timed_out, claim
        As for `Explanation`.
    optimal : bool
        Whether the set is proved to meet its `goal`.
    undecided : tuple
        The features that were kept only because time ran out or, unless `timed_out`, because their
        check fell within a network's rounding error.
    tie : bool
        Whether the margin is exactly 0, so that the proof depends on how a tie is broken.
    effects : tuple of float
        One for each of `features`. For a pair, how much of A's lead is lost if the rows swap their
        values of the feature; a positive effect favors A. For one row or item, how much of its lead
        is lost if that feature alone takes its worst value; for the class of a softmax, in
        log-odds. NaN if time ran out on very wide rows.
    hindrance : str
        Why the model was treated as a black box, if the proof ran out of time on one.
    goal : {"minimal", "fewest", "cheapest", "strongest"}
        What was asked for: no redundant feature (`sufficient`), the least size or total cost
        (`smallest`, without or with `costs`), or the greatest margin (`strongest`).
    cost : float or None
        From `smallest`: the size of the set, or its total cost.
    lower_bound : float or None
        From `smallest`: a lower bound on the cost of every sufficient set. It equals `cost` if the
        set is `optimal`.
    costs : tuple of (name, float)
        From `smallest`: the costs that differ from 1.
    margin : float or None
        From `strongest`: the margin of the set, in the units of the score.
    max_size : int or None
        From `strongest`: the limit on the size of the sets that were compared.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> proof = explainer.why_above([1, 0], [0, 1]).sufficient()
    >>> proof.features, proof.effects, proof.optimal, proof.status
    (('a',), (6.0,), True, 'done')
    """

    undecided: tuple[FeatureName, ...] = ()
    tie: bool = False
    effects: tuple[float, ...]
    hindrance: str = ""
    goal: str = "minimal"
    cost: float | None = None
    lower_bound: float | None = None
    costs: tuple[tuple[FeatureName, float], ...] = ()
    margin: float | None = None
    max_size: int | None = None

    def _is_unfinished(self) -> bool:
        return self.timed_out or bool(self.undecided)


@dataclass(frozen=True, repr=False, kw_only=True)
class ProbabilisticExplanation(Explanation):
    """A short explanation: a few features that keep the outcome, up to a measured error.

    `Question.short` returns it. It is not a proof, even if its error over some rows is 0.

    Attributes
    ----------
    features, timed_out, claim
        As for `Explanation`.
    optimal : bool
        Whether it is proved on exact errors that no allowed set has a lower error or, with
        `max_error`, fewer features.
    error : Error
        The error with `features` fixed.
    baseline : Error
        The error with no feature fixed.
    steps : tuple of (name, float)
        Each feature with the error once it is added, in greedy order: the one that lowers the error
        most comes first. If the set was selected on a sample, all the errors but the last are from
        that sample, and `suffice.verify` does not check them. NaN if time ran out.
    max_error : float or None
        The argument of that name.
    max_size : int or None
        The limit on the size of the set.
    within : tuple or None
        The features that it was selected from, or `None` for all of them.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> short = explainer.why_cutoff([1, 1], 4).short(max_size=1)
    >>> len(short.features), short.error.value, short.baseline.value
    (1, 0.5, 0.75)
    """

    error: Error
    baseline: Error
    steps: tuple[tuple[FeatureName, float], ...] = ()
    max_error: float | None = None
    max_size: int | None = None
    within: tuple[FeatureName, ...] | None = None

    @property
    def measured_error(self) -> Error:
        return self.error


@dataclass(frozen=True, repr=False, kw_only=True)
class Contrast(Explanation):
    """A contrastive explanation (CXp): features whose other values alone can change the outcome.

    `Question.contrastive` returns it. Every sufficient set contains one of its features. Those
    from `Question.enumerate` search for their counterexample when it is first used.

    Attributes
    ----------
    features, timed_out, claim
        As for `Explanation`.
    optimal : bool
        Whether it is proved that no feature can be left out.
    undecided : tuple
        The features that were kept only because time ran out or, unless `timed_out`, because their
        check fell within a network's rounding error.
    find_verdict : callable
        Computes `verdict`. Use that property, which caches it.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> contrast = explainer.why_cutoff([1, 1], 2).contrastive()
    >>> contrast.features, contrast.verdict.counterexample_scores
    (('a',), (1.0,))
    """

    undecided: tuple[FeatureName, ...] = ()
    find_verdict: Callable[[], Verdict] = field(compare=False)

    @cached_property
    def verdict(self) -> Verdict:
        """The refutation of the set of all other features, with the counterexample's scores."""
        return self.find_verdict()

    @property
    def counterexample(self) -> tuple[Any, ...]:
        """Rows with another outcome, as in `Verdict.counterexample`.

        They differ from the question's rows only in `features`, each of which takes the nearest
        value that the others allow. Every row that varies in the question may change.
        """
        return self.verdict.counterexample or ()

    def resolve_counterexamples(self) -> None:
        _ = self.verdict

    def plot(self, ax: Axes | None = None) -> Axes:
        raise SufficeError("A contrastive explanation has no plot. Print it to see its changes.")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the verdict in place of `find_verdict`, which can refer to the model."""
        return vars(self) | {"verdict": self.verdict, "find_verdict": None}

    def _is_unfinished(self) -> bool:
        return self.timed_out or bool(self.undecided)


@dataclass(frozen=True, repr=False)
class Enumeration(Answer):
    """The abductive and the contrastive explanations of an outcome.

    `Question.enumerate` returns it. Every listed set is proved minimal.

    Attributes
    ----------
    sufficient : list of AbductiveExplanation
        In order of size. If `limit` cut the list short, they need not be the smallest ones.
    contrastive : list of Contrast
        In order of size.
    complete : bool
        Whether there are no others. Each list is then the minimal hitting sets of the other.
    timed_out : bool
        Whether the lists were cut short by the timeout.
    rounded : bool
        Whether they were cut short by a check that fell within a network's rounding error.
    claim : Claim
        The outcome that is explained.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> enumeration = explainer.why_cutoff([1, 1], 1).enumerate()
    >>> [proof.features for proof in enumeration.sufficient]
    [('a',), ('b',)]
    >>> [contrast.features for contrast in enumeration.contrastive]
    [('a', 'b')]
    """

    sufficient: list[AbductiveExplanation]
    contrastive: list[Contrast]
    complete: bool
    timed_out: bool
    rounded: bool
    claim: Claim

    def resolve_counterexamples(self) -> None:
        for contrast in self.contrastive:
            contrast.resolve_counterexamples()

    def _is_unfinished(self) -> bool:
        return self.timed_out or self.rounded


@dataclass(frozen=True, repr=False)
class Approximation(Answer):
    """The sets of greedy descent and greedy ascent, with their approximation factors.

    `Question.approximation` returns it. The factors are those of Bounia and Koriche, "Approximating
    Probabilistic Explanations via Supermodular Minimization" (2023), which puts the error of each
    set within its factor of the least error. They are not among this library's guarantees.

    Attributes
    ----------
    curvature : float
        The paper's `c`, from 0 to 1: one minus the least ratio of the mistakes that a feature
        removes when it is added last to those that it removes when it is added first. The factors
        are infinite at 1 and say little near it, which is the usual case.
    descent : ProbabilisticExplanation
        The set of greedy descent.
    descent_factor : float
        `(e**p - 1) / p`, with `p = c / (1 - c)`.
    ascent : ProbabilisticExplanation
        The set of greedy ascent with the paper's stopping rule, which can exceed `max_size`.
    ascent_factor : float
        `1 / (1 - c)`.
    """

    curvature: float
    descent: ProbabilisticExplanation
    descent_factor: float
    ascent: ProbabilisticExplanation
    ascent_factor: float

    @property
    def claim(self) -> Claim:
        """The outcome that is explained."""
        return self.descent.claim


@dataclass(frozen=True, repr=False)
class Rule(Answer):
    """An inflated explanation: a proof that holds for a set of values of each of its features.

    `Question.widen` returns it. The outcome is the same wherever all the conditions hold together.
    Other maximal rules can exist. In a list, only the values of the item itself are widened.

    Attributes
    ----------
    features : tuple
        The names of the features of the proof.
    domains : tuple of dict
        One dict for the row, or one for each row of a pair, with a `Range` or a list of values for
        each feature. These endpoints are exact. The printed ones are rounded inward, so that they
        are true too.
    undecided : tuple
        The features that might be widened further, had time not run out.
    optimal : bool
        Whether it is proved that no condition can take one more value.
    tie : bool
        Whether the rule allows a tie, so that it depends on how that is broken.
    claim : Claim
        The outcome that is explained.
    integer_features : tuple
        The features that have only integers in `data`, whose endpoints print as integers. Its key
        in a record is `whole`.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X[:, 0], domains={"a": [1, 2, 3, 4]})
    >>> explainer.why_cutoff([4], 3).widen(["a"]).domains
    ({'a': [3, 4]},)
    """

    features: tuple[FeatureName, ...]
    domains: tuple[dict[FeatureName, Range | list[FeatureValue]], ...]
    undecided: tuple[FeatureName, ...]
    optimal: bool
    tie: bool
    claim: Claim
    integer_features: tuple[FeatureName, ...] = field(default=(), metadata={"record_key": "whole"})

    def _is_unfinished(self) -> bool:
        return bool(self.undecided)
