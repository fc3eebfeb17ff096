"""Results that evaluate a given set of features or a given record, and do not search for one."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from suffice._utils.hashing import Fingerprint
from suffice.exceptions import Timeout
from suffice.results.base import Answer, plot_result
from suffice.results.claims import Claim
from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName, Row, Space

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from suffice.results.explanations import ProbabilisticExplanation


@dataclass(frozen=True, repr=False)
class Verdict(Answer):
    """Whether a set of features is sufficient: a proof, a refutation, or neither.

    `Question.check` returns it. In the literature, a sufficient set is a weak abductive
    explanation. `bool(verdict)` is `holds`, and raises `Timeout` if that is `None`.

    Attributes
    ----------
    holds : bool or None
        Whether the features are sufficient. `None` if time ran out, or if a network's rounding
        error could decide either way; `timed_out` tells which.
    features : tuple
        The names of the checked features, in column order and without the given ones.
    claim : Claim
        The outcome that was checked.
    tie : bool
        Whether the margin is exactly 0, so that the proof depends on how a tie is broken.
    timed_out : bool
        Whether `holds` is `None` because time ran out.
    counterexample : tuple or None
        If `holds` is `False`, rows that agree with the question's on `features` and that the model
        gives another outcome. They have the order and the type of the question's rows; a column's
        type is widened if a value does not fit it. For the top `k` they are the whole list. After
        `suffice.load` they are dicts.
    counterexample_values : tuple of tuple
        The same rows as plain values in column order, with `None` for a missing value.
    counterexample_scores : tuple of float
        Their scores. For a class, that is still the probability of the original class.
    counterexample_class
        For a class, the one that the counterexample gets.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> question = explainer.why_cutoff([1, 1], 2)
    >>> question.check(["a"]).holds
    True
    >>> verdict = question.check(["b"])
    >>> verdict.holds, verdict.counterexample_values
    (False, ((0, 1),))
    """

    holds: bool | None
    features: tuple[FeatureName, ...]
    claim: Claim
    tie: bool = False
    timed_out: bool = False
    counterexample: tuple[Any, ...] | None = field(default=None, compare=False)
    counterexample_values: tuple[Row, ...] = ()
    counterexample_scores: tuple[float, ...] = ()
    counterexample_class: FeatureValue = None

    def __bool__(self) -> bool:
        if self.holds is None:
            cause = "ran out of time" if self.timed_out else "depends on the model's rounding"
            raise Timeout(f"This check {cause}, so it is neither true nor false. See `.holds`.")
        return self.holds

    def _is_unfinished(self) -> bool:
        return self.holds is None or self.timed_out


@dataclass(frozen=True, repr=False)
class Error(Answer):
    """The probability of another outcome when all but some features are resampled.

    `Question.error` returns it. Each row of the question is resampled independently.
    Under constraints, the probability is conditional on every resampled row being allowed.
    `float(error)` is `value`. It is a result, and not an exception.

    Attributes
    ----------
    value : float
        The probability, or its estimate.
    bound : float
        An upper bound on the probability. It equals `value` if that is exact.
    exact : bool
        Whether every case was counted, or the error was proved to be 0.
    confidence : float
        The confidence level of `bound`: 0.99, or 1 if `value` is exact.
    draws : int
        The number of samples for each row behind an estimate, or 0 if `value` is exact. They played
        no part in selecting the features.
    over : {"uniform", "data", "contrast", "table", "query"}
        The background distribution: uniform on `space`, or the rows of `data`, of `data` with
        another outcome, of a table, or of the question's query.
    rows : int or None
        The number of those rows, or `None` for "uniform".
    space : Space or None
        For "uniform", the domains, in which unbounded features have their range in `data`. With a
        scope, each row is resampled from the part of them inside `claim.get_domains`. The other
        distributions ignore the scope.
    features : tuple
        The names of the fixed features, in column order and without the given ones.
    claim : Claim
        The outcome that the error is about.
    fingerprint : str, Fingerprint or None
        A digest of the table that the rows came from. A record stores it in place of the rows.
    allowed_rows : int or None
        Under constraints, how many of `rows` give an allowed row together with the fixed features;
        if several rows vary, the least such number. If it is 0, the probability is undefined:
        `value` and `bound` are then 1, and `exact` is false. `None` for "uniform".

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> error = explainer.why_cutoff([1, 1], 2).error(["b"])
    >>> error.value, error.exact, error.over
    (0.5, True, 'uniform')
    """

    value: float
    bound: float
    exact: bool
    confidence: float
    draws: int
    over: str
    rows: int | None
    space: Space | None
    features: tuple[FeatureName, ...]
    claim: Claim
    fingerprint: Fingerprint | str | None = None
    allowed_rows: int | None = None

    @property
    def measured_error(self) -> Error:
        return self

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True, repr=False)
class Ranges(Answer):
    """Bounds on each score that hold for all values of the features that are not fixed.

    `Question.ranges` returns it.

    Attributes
    ----------
    features : tuple
        The names of the fixed features, in column order and without the given ones.
    ends : tuple of (float, float)
        The lowest and the highest score of the row, or of each row of a pair. With `vary="all"`,
        of the item and then of the `k`-th best of the others.
    timed_out : bool
        Whether time ran out, so that the ranges may be wider than necessary.
    claim : Claim
        The outcome that the scores belong to.
    """

    features: tuple[FeatureName, ...]
    ends: tuple[tuple[float, float], ...]
    timed_out: bool
    claim: Claim

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each range, with the row's current score and any threshold.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_result(self, ax)

    def _is_unfinished(self) -> bool:
        return self.timed_out


@dataclass(frozen=True, repr=False)
class Fact(Answer):
    """A method's plain return value, wrapped so that it has a record.

    `Question.ask` returns it for a margin, a count of mistakes, a relevance, or `None`.

    Attributes
    ----------
    method : str
        The name of the `Question` method.
    value : float, int, str or None
        What the method returned.
    features : tuple
        The names of the features that it was asked about. For a search, those of `within`.
    claim : Claim
        The outcome that it was asked about.
    max_size : int or None
        The argument of that name, if there was one.
    space : Space or None
        For "mistakes", the domains that were counted over, as in `Error.space`.
    max_error : float or None
        For "short", the argument of that name, which no set was found to reach.
    best : ProbabilisticExplanation or None
        For "short", the set with the least error that was found. If it is `optimal`, no allowed set
        reaches `max_error`.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> fact = explainer.why_cutoff([1, 1], 2).ask("margin", features=["a"])
    >>> suffice.load(fact.to_json()).value
    1.0
    """

    method: str
    value: FeatureValue
    features: tuple[FeatureName, ...]
    claim: Claim
    max_size: int | None = None
    space: Space | None = None
    max_error: float | None = None
    # `explanations` imports this module, so the codec resolves the quoted name.
    best: "ProbabilisticExplanation | None" = None  # noqa: UP037

    @property
    def measured_error(self) -> Error | None:
        return None if self.best is None else self.best.error

    def _is_unfinished(self) -> bool:
        if self.best is not None:
            return self.best.timed_out
        return self.method == "relevance" and self.value is None


@dataclass(frozen=True)
class Verification:
    """Whether a record holds for a model. `suffice.verify` returns it.

    `bool(verification)` is `holds`, and raises `Timeout` if that is `None`.

    Attributes
    ----------
    holds : bool or None
        `True` if every part of the record was proved again, `False` if one is wrong, and `None` if
        that was not settled, as for an audit with an unsettled entry.
    reason : str
        Why `holds` is not `True`, or an empty string if it is.
    """

    holds: bool | None
    reason: str = ""

    def __bool__(self) -> bool:
        if self.holds is None:
            raise Timeout(f"{self.reason} See `.holds`.")
        return self.holds
