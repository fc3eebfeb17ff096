"""Recourse: the cheapest plans that reverse an outcome."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from suffice.results.base import Answer, plot_result
from suffice.results.claims import Claim
from suffice.results.counterfactuals import Change
from suffice.space.actions import Action, ColumnProfile
from suffice.space.domains import FeatureValue, Range
from suffice.space.space import FeatureName

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Plan(Change):
    """Changes to one row that reverse the outcome, which the model's own prediction has confirmed.

    It has the attributes of a `Change`, such as `values`, `row` and `score`, and these. It
    prints as one line of advice.

    Attributes
    ----------
    cost : float
        The sum of the costs of the changes.
    ranges : dict
        For each changed feature, a `Range` or a list of values at which the plan still works. They
        hold together: any choice of one value from each works.
    original : dict
        The old value of each changed feature.
    """

    cost: float
    ranges: dict[FeatureName, Range | list[FeatureValue]]
    original: dict[FeatureName, FeatureValue]

    def __str__(self) -> str:
        from suffice.rendering.text import advice

        return advice.format_advice(self)


@dataclass(frozen=True, repr=False)
class Recourse(Answer):
    """The cheapest plans that reverse an outcome. `Question.find_recourse` returns it.

    Attributes
    ----------
    plans : tuple of Plan
        The cheapest comes first.
    optimal : bool
        Whether it is proved that no plan is cheaper or missing.
    lower_bound : float
        No plan costs less. It is infinite if none exists.
    feasible : bool or None
        Whether a plan exists. `False` is a proof, and `None` means undecided.
    limiting_features : tuple
        If no plan exists, a minimal set of features that admit one once their actions, or their
        immutability, are lifted. It is empty if no such set was found.
    timed_out : bool
        Whether time ran out.
    claim : Claim
        The original outcome.
    row_index : int
        The index in `claim.rows` of the row that changes.
    actions : dict
        The `Action` of each feature that may change.
    count, margin, robust, to_class
        The arguments of `find_recourse`.
    profiles : tuple
        The range, the cost scale and the precision of each feature, as `data` gave them.
    data_fingerprint : str
        The digest of that `data`, or "" if there is none.
    """

    plans: tuple[Plan, ...]
    optimal: bool
    lower_bound: float
    feasible: bool | None
    limiting_features: tuple[FeatureName, ...]
    timed_out: bool
    claim: Claim
    row_index: int
    actions: dict[FeatureName, Action]
    count: int
    margin: float
    robust: bool
    to_class: FeatureValue
    profiles: tuple[ColumnProfile, ...] = field(compare=False)
    data_fingerprint: str = field(compare=False)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the current value of each feature that a plan changes, and the values that work.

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
        """Return a row for each plan or, if there is none, one row that has only a `note`.

        Returns
        -------
        pandas.DataFrame
            With the columns `item` (if the rows are named), `advice`, `cost`, `score`, `class` or
            `rank` (if the outcome has one), `new <feature>` for each of `actions` (missing unless
            the plan changes it), and `note`, which says what is proved. For a class, `score` is
            the probability of the original class.
        """
        from suffice.rendering import recourse_table

        return recourse_table.build_frame(self)

    def _is_unfinished(self) -> bool:
        return self.timed_out
