"""Counterfactuals: the smallest changes to one row that give another outcome."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from suffice.results.base import Answer
from suffice.results.claims import Claim
from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName, Space


@dataclass(frozen=True)
class Change:
    """One counterfactual, which the model's own prediction has confirmed.

    Attributes
    ----------
    values : dict
        The new value of each feature that changes, with `None` for a missing value.
    row
        The complete new row, of the type of the question's row; after `suffice.load`, a dict. To
        pass it to a model that takes categorical columns, ask with a one-row frame such as
        `X.iloc[[0]]`, since a Series loses the column types.
    score : float or None
        The score of the new row. For a class, that is the probability of the original class, or
        `None` if the model gives none.
    rank : int or None
        Its rank, from 1, in a pair or a list.
    label
        Its class, in a question on a class.
    forced : tuple
        The features that change only because the constraints require it, given the first one.
    """

    values: dict[FeatureName, FeatureValue]
    row: Any = field(compare=False, repr=False)
    score: float | None
    rank: int | None
    label: FeatureValue
    forced: tuple[FeatureName, ...] = field(default=(), kw_only=True)

    @property
    def features(self) -> tuple[FeatureName, ...]:
        """The names of the features that change."""
        return tuple(self.values)


@dataclass(frozen=True, repr=False)
class WhatIf(Answer):
    """The nearest counterfactuals of one row: the lower of a pair, or the item of a list.

    `Question.what_if` returns it. It has a change for each feature that can change the outcome
    alone, or with the changes that its constraints force. If no feature can, it has one change of
    the fewest features that can together, if any can. Iteration, indexing and `len` apply to
    `changes`.

    Attributes
    ----------
    changes : tuple of Change
        The smallest change, relative to the range of its feature, comes first.
    features : tuple
        The names of the features that were allowed to change.
    undecided : tuple
        The features that there was no time to try alone.
    optimal : bool
        Whether it is proved that no change is nearer, has fewer features, or is missing. It is
        false if a feature was tried only at a sample of its values, as on a network or a black box
        when the feature is continuous or has over 16,384 values.
    timed_out : bool
        Whether time ran out, so that `changes` has only those found so far.
    claim : Claim
        The original outcome.
    space : Space
        The domains that were searched. Its key in a record is `tried`.
    decimals : tuple of (name, int)
        The number of decimals that the search kept to, for each feature that is rounded in `data`.
    float32_features : tuple
        The features that are float32 in `data`. The search skipped their values that rounding to
        float32 would move across a tree's split.

    Examples
    --------
    >>> import suffice
    >>> explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    >>> what_if = explainer.why_cutoff([0, 0], 2).what_if()
    >>> [(change.values, change.score) for change in what_if]
    [({'a': 1}, 3.0)]
    """

    changes: tuple[Change, ...]
    features: tuple[FeatureName, ...]
    undecided: tuple[FeatureName, ...]
    optimal: bool
    timed_out: bool
    claim: Claim
    space: Space
    decimals: tuple[tuple[FeatureName, int], ...] = ()
    float32_features: tuple[FeatureName, ...] = ()

    @property
    def is_joint(self) -> bool:
        """Whether the change is of several features together, not counting forced ones."""
        return any(len(change.values) - len(change.forced) > 1 for change in self.changes)

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __getitem__(self, index: int) -> Change:
        return self.changes[index]

    def __len__(self) -> int:
        return len(self.changes)

    def _is_unfinished(self) -> bool:
        return self.timed_out or bool(self.undecided)
