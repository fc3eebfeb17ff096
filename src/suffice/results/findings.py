"""An audit's findings on one protected column: selection rates by group, and proxies."""

import math
from dataclasses import dataclass

from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName

FOUR_FIFTHS = 0.8  # the conventional limit for an adverse impact ratio

_NORMAL_QUANTILE = 1.959963984540054  # of a two-sided 95% confidence interval


@dataclass(frozen=True)
class GroupSelection:
    """How many items of one group of a protected column are selected.

    Attributes
    ----------
    kind : {"value", "band", "other", "missing"}
        Whether the group is one value, an interval of numbers, the pooled rare values of a column
        that has many, or the items without a value.
    item_count : int
        The size of the group.
    selected_count : int
        The number of its items that have the favourable outcome.
    value : object
        The value of a group of kind `"value"`.
    low, high : float or None
        A band has the numbers with `low <= x < high`. `None` means no bound. Dates count as years.
    is_small : bool
        Whether it has too few items to be the reference group or to set the column's `ratio`.
    ratio : float or None
        The adverse impact ratio: its `rate` divided by that of the reference group. `None` if there
        is no reference group.
    ratio_interval : tuple of float, or None
        A 95% confidence interval of `ratio`. `None` if that is, and for the reference group.
    """

    kind: str
    item_count: int
    selected_count: int
    value: FeatureValue = None
    low: float | None = None
    high: float | None = None
    is_small: bool = False
    ratio: float | None = None
    ratio_interval: tuple[float, float] | None = None

    @property
    def rate(self) -> float:
        """The fraction of its items that are selected."""
        return self.selected_count / self.item_count

    @property
    def rate_interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval of `rate`."""
        z_squared = _NORMAL_QUANTILE**2
        variance = self.selected_count * (1 - self.rate) + z_squared / 4
        center = (self.selected_count + z_squared / 2) / (self.item_count + z_squared)
        radius = _NORMAL_QUANTILE * math.sqrt(variance) / (self.item_count + z_squared)
        low = 0.0 if self.rate == 0 else center - radius
        high = 1.0 if self.rate == 1 else center + radius
        return low, high


@dataclass(frozen=True)
class Proxy:
    """An input of the model that predicts a protected column.

    Attributes
    ----------
    feature : name
        The input.
    strength : float
        The fraction of the variation between the column's groups that the input alone explains, as
        a leave-one-out R²: 0 for an unrelated input, and 1 for a copy.
    is_unread : bool
        Whether it is proved that the input changes no score.
    """

    feature: FeatureName
    strength: float
    is_unread: bool = False


@dataclass(frozen=True)
class ColumnFindings:
    """The selection rates and the proxies of one protected column, among an audit's items.

    Attributes
    ----------
    column : name
        The protected column, which need not be an input of the model.
    groups : tuple of GroupSelection
        Its values or bands in ascending order, then the pooled values, then missing.
    proxies : tuple of Proxy
        Up to five inputs that predict it better than chance, in descending order of strength.
    """

    column: FeatureName
    groups: tuple[GroupSelection, ...]
    proxies: tuple[Proxy, ...] = ()

    @property
    def reference_group(self) -> GroupSelection | None:
        """The group with the highest rate among those that are not small.

        `None` if there is no such group, or its rate is 0.
        """
        candidates = (group for group in self.groups if group.selected_count and not group.is_small)
        return max(candidates, key=lambda group: (group.rate, group.item_count), default=None)

    @property
    def lowest_group(self) -> GroupSelection | None:
        """The other group with the lowest rate among those that are not small.

        `None` if there is no such group, or no reference group.
        """
        reference = self.reference_group
        if reference is None:
            return None
        others = (group for group in self.groups if group is not reference and not group.is_small)
        return min(others, key=lambda group: (group.rate, -group.item_count), default=None)

    @property
    def ratio(self) -> float | None:
        """The adverse impact ratio of `lowest_group`, or `None` if there is none."""
        lowest = self.lowest_group
        return None if lowest is None else lowest.ratio
