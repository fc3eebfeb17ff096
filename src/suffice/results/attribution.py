"""Attributions, which give every feature a number, and the reasons that are selected by them."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from suffice._utils.hashing import Fingerprint
from suffice.results.base import Answer, plot_result
from suffice.results.claims import Claim
from suffice.results.verdicts import Error
from suffice.space.space import FeatureName, Space

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Attribution(Answer):
    """A number for each feature or family: its Shapley value, or its share of the minimal proofs.

    `Question.compute_attribution` returns it. Shapley values sum to `raw_score - baseline`.

    Attributes
    ----------
    values : dict
        The number of every feature or family, in column order, including the given ones.
    units : str
        What the numbers measure, such as "log-odds of class '>50K'".
    exact : bool
        Whether every coalition and background row, or every minimal proof, was counted.
    method : {"shapley", "formal"}
        The argument of that name.
    claim : Claim
        The outcome that the attribution is about.
    baseline : float or None
        For Shapley values, B's raw score, or the mean raw score of the background.
    raw_score : float or None
        For Shapley values, the raw score of A, or of the row. It includes no offset.
    direction : {1, -1}
        The sign of a value that works towards the outcome.
    standard_errors : dict
        The standard error of each sampled Shapley value. Otherwise it is empty.
    over : {"data", "contrast", "uniform", "sample", "list", "reference", "table", "query"}
        The background of one row's Shapley values, as for `Error`. "list" is the other items of
        the question's list, and "reference" the row of its `Between` scope. `None` for a pair.
    rows : int or None
        The number of rows in that background.
    fingerprint : str, Fingerprint or None
        A digest of the table that the rows came from. A record stores it in place of the rows.
    space : Space or None
        For "uniform", the domains. Its key in a record is `tried`.
    draws : int
        The number of orders of the features behind sampled Shapley values, or 0.
    seed : int
        The seed of those draws.
    proof_count : int or None
        For "formal", the number of minimal proofs that were found.
    timed_out : bool
        Whether time ran out, so that there are fewer draws or proofs than there would be.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> explainer.why_above([1, 0], [0, 1]).compute_attribution().values
    {'a': 3.0, 'b': -1.0}
    """

    values: dict[FeatureName, float]
    units: str
    exact: bool
    method: str
    claim: Claim
    _: KW_ONLY
    baseline: float | None = None
    raw_score: float | None = None
    direction: int = 1
    standard_errors: dict[FeatureName, float] = field(default_factory=dict)
    over: str | None = None
    rows: int | None = None
    fingerprint: Fingerprint | str | None = None
    space: Space | None = None
    draws: int = 0
    seed: int = 0
    proof_count: int | None = None
    timed_out: bool = False

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw Shapley values as a waterfall chart, and shares of proofs as bars.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_result(self, ax)

    def to_frame(self) -> Any:
        """Return a row for each feature or family, in descending order of absolute value.

        Returns
        -------
        pandas.DataFrame
            With the columns `feature`, `attribution` and, for sampled values, `standard_error`.
        """
        import pandas as pd

        names = sorted(self.values, key=lambda name: -abs(self.values[name]))
        columns: dict[str, list[Any]] = {"feature": names}
        columns["attribution"] = [self.values[name] for name in names]
        if self.standard_errors:
            columns["standard_error"] = [self.standard_errors[name] for name in names]
        return pd.DataFrame(columns)

    def _is_unfinished(self) -> bool:
        return self.timed_out or (self.method == "formal" and not self.exact)


@dataclass(frozen=True, repr=False)
class Reasons(Answer):
    """The features or families whose Shapley values work most towards the outcome.

    `Question.list_reasons` returns it.

    Attributes
    ----------
    features : tuple
        Their names, in descending order of contribution. A given feature is never among them.
    contributions : tuple of float
        How far each moves the raw score towards the outcome, in `units`. All are positive.
    error : Error
        How often the outcome differs when only these features are fixed.
    attribution : Attribution
        The Shapley values that they were selected by.
    count : int
        The number of reasons that was requested. There may be fewer.
    claim : Claim
        The outcome that they are reasons for.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> reasons = explainer.why_above([1, 0], [0, 1]).list_reasons()
    >>> reasons.features, reasons.contributions, reasons.error.value
    (('a',), (3.0,), 0.0)
    """

    features: tuple[FeatureName, ...]
    contributions: tuple[float, ...]
    error: Error
    attribution: Attribution
    count: int
    claim: Claim

    @property
    def units(self) -> str:
        """What the contributions measure."""
        return self.attribution.units

    @property
    def measured_error(self) -> Error:
        return self.error

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each reason's contribution as a bar.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_result(self, ax)

    def to_frame(self) -> Any:
        """Return a row for each reason, in order.

        Returns
        -------
        pandas.DataFrame
            With the columns `feature` and `contribution`.
        """
        import pandas as pd

        return pd.DataFrame({"feature": self.features, "contribution": self.contributions})

    def _is_unfinished(self) -> bool:
        return self.attribution.timed_out
