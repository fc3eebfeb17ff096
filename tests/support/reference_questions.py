"""Each question by its definition, evaluated on the model's own scores over a small space."""

import functools
import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np

from tests.support.brute_force import list_subsets


def select_minimal_sets(feature_sets):
    """Return the sets that have no proper subset among `feature_sets`."""
    feature_sets = list(feature_sets)
    return {
        features
        for features in feature_sets
        if not any(set(other) < set(features) for other in feature_sets)
    }


class ReferenceQuestion:
    """A question that is answered by enumeration. Subclasses define `evaluate_outcome`.

    A box is a list of the allowed values of each feature. A set of features is a tuple of indices
    or, with `separate`, of pairs such as `("A", 0)`.

    Parameters
    ----------
    values
        The list of values of each feature.
    table
        The score of every point, with one axis for each feature.
    rows
        The rows of the question.
    varied
        The indices of the rows whose free features vary. By default, all.
    given, separate, offsets, families
        As for `Explainer` and its methods.
    allowed
        The box that a scope allows each row. By default, `values`.
    constraint_mask
        Whether the constraints allow each point, with one axis for each feature.

    Attributes
    ----------
    subjects
        The indices of the rows that the claim is about.
    features
        The features that an explanation may contain.
    """

    subjects = (0,)

    def __init__(
        self,
        values,
        table,
        rows,
        *,
        varied=None,
        given=(),
        separate=False,
        offsets=None,
        families=None,
        allowed=None,
        constraint_mask=None,
    ):
        self.values = values
        self.table = table
        self.rows = [tuple(row) for row in rows]
        self.varied = range(len(rows)) if varied is None else varied
        self.given = set(given)
        self.separate = separate
        self.offsets = offsets or [0] * len(rows)
        self.allowed = allowed or [values] * len(rows)
        self.constraint_mask = constraint_mask
        if constraint_mask is None:
            self.constraint_mask = np.ones([*map(len, values)], bool)
        self.family_by_member = {
            member: name for name, members in (families or {}).items() for member in members
        }
        free = [feature for feature in range(len(values)) if feature not in self.given]
        self.features = list(dict.fromkeys(self.family_by_member.get(f, f) for f in free))
        if separate:
            self.features = list(itertools.product("AB", self.features))
        self.is_sufficient = functools.cache(self.is_sufficient)

    def evaluate_outcome(self, scores):
        """Return whether the outcome holds, and its margin, given each row's array of scores."""
        raise NotImplementedError

    def get_name(self, row_index, feature):
        """Return the name under which an explanation lists a feature of one row."""
        name = self.family_by_member.get(feature, feature)
        return ("AB"[row_index], name) if self.separate else name

    def get_table_entry(self, row):
        """Return the entry of `table` for `row`."""
        return self.table[tuple(map(list.index, self.values, row, strict=True))]

    def obeys_constraints(self, row):
        """Return whether the constraints allow `row`."""
        return self.constraint_mask[tuple(map(list.index, self.values, row, strict=True))]

    def get_score(self, row_index, row=None):
        """Return the score and offset of the row at `row_index`, or of `row` replacing it."""
        return self.get_table_entry(row or self.rows[row_index]) + self.offsets[row_index]

    def add_offsets(self, scores):
        """Return each row's `scores` plus its offset."""
        pairs = zip(scores, self.offsets, strict=True)
        return [row_scores + offset for row_scores, offset in pairs]

    def build_boxes(self, features, *, ignores_scope=False):
        """Return the box of each row while `features` are fixed."""
        allowed = [self.values] * len(self.rows) if ignores_scope else self.allowed

        def is_fixed(row_index, feature):
            name = self.get_name(row_index, feature)
            return name in features or feature in self.given or row_index not in self.varied

        return [
            [
                [value] if is_fixed(row_index, feature) else allowed[row_index][feature]
                for feature, value in enumerate(row)
            ]
            for row_index, row in enumerate(self.rows)
        ]

    def get_box_scores(self, box):
        """Return the entries of `table` for the allowed points of `box`, without offsets."""
        indices = [
            list(map(values.index, allowed))
            for values, allowed in zip(self.values, box, strict=True)
        ]
        return self.table[np.ix_(*indices)][self.constraint_mask[np.ix_(*indices)]]

    def holds_in(self, boxes):
        """Return whether the outcome holds throughout `boxes`."""
        holds, _ = self.evaluate_outcome(list(map(self.get_box_scores, boxes)))
        return holds

    def compute_margin_in(self, boxes):
        """Return the worst-case margin over `boxes`."""
        _, margin = self.evaluate_outcome(list(map(self.get_box_scores, boxes)))
        return margin

    def is_sufficient(self, features):
        """Return whether fixing `features` guarantees the outcome."""
        return self.holds_in(self.build_boxes(features))

    def compute_margin(self, features):
        """Return the worst-case margin while `features` are fixed."""
        return self.compute_margin_in(self.build_boxes(features))

    def preserves_outcome(self, rows):
        """Return whether `rows` have the same outcome as the question's own."""
        assert all(map(self.obeys_constraints, rows))
        return self.holds_in([[[value] for value in row] for row in rows])

    @functools.cached_property
    def sufficient(self):
        """Every abductive explanation."""
        return select_minimal_sets(filter(self.is_sufficient, list_subsets(self.features)))

    @functools.cached_property
    def contrastive(self):
        """Every contrastive explanation."""

        def can_change_outcome(free):
            fixed = tuple(feature for feature in self.features if feature not in free)
            return not self.is_sufficient(fixed)

        return select_minimal_sets(filter(can_change_outcome, list_subsets(self.features)))

    def compute_error(self, features, background=None):
        """Return the error of `features` as a `Fraction`, and the number of mistakes.

        Free features are uniform, or are resampled from the rows of `background`. Every combination
        of the rows' distinct scores is evaluated once, and is weighted by its count.
        """
        histograms = []
        for box in self.build_boxes(features, ignores_scope=background is not None):
            samples = filter(self.obeys_constraints, _list_samples(box, background))
            histograms.append(Counter(map(self._get_hashable_entry, samples)).items())
        mistake_count = total_count = 0
        for combination in itertools.product(*histograms):
            weight = math.prod(count for _, count in combination)
            holds, _ = self.evaluate_outcome([np.array([score]) for score, _ in combination])
            total_count += weight
            if not holds:
                mistake_count += weight
        return Fraction(mistake_count, total_count), mistake_count

    def _get_hashable_entry(self, row):
        """Return the entry of `table` for `row`: a number, or a tuple of numbers."""
        entry = self.get_table_entry(row)
        return tuple(entry) if isinstance(entry, np.ndarray) else entry


def _list_samples(box, background):
    """Return the points of `box`, or the rows of `background` with the fixed values of `box`."""
    if background is None:
        return list(itertools.product(*box))
    return [
        [
            allowed[0] if len(allowed) == 1 else value
            for allowed, value in zip(box, row, strict=True)
        ]
        for row in background
    ]


class ReferencePair(ReferenceQuestion):
    """The reference for `why_above`."""

    subjects = (0, 1)

    def evaluate_outcome(self, scores):
        scores_a, scores_b = self.add_offsets(scores)
        margin = scores_a.min() - scores_b.max()
        return margin >= 0, margin


class ReferenceClass(ReferenceQuestion):
    """The reference for `why_class`.

    An entry of `table` is the index of the predicted class, followed by each class's probability.
    """

    def evaluate_outcome(self, scores):
        (entries,) = scores
        predictions, probabilities = entries[:, 0], entries[:, 1:]
        class_index = int(self.get_table_entry(self.rows[0])[0])
        best_rivals = np.delete(probabilities, class_index, axis=1).max(axis=1)
        margins = probabilities[:, class_index] - best_rivals
        return bool((predictions == class_index).all()), margins.min()


class ReferenceCutoff(ReferenceQuestion):
    """The reference for `why_cutoff`."""

    def __init__(self, values, table, row, threshold, **options):
        super().__init__(values, table, [row], **options)
        self.threshold = threshold

    def evaluate_outcome(self, scores):
        (row_scores,) = self.add_offsets(scores)
        if self.get_score(0) >= self.threshold:
            return row_scores.min() >= self.threshold, row_scores.min() - self.threshold
        return row_scores.max() < self.threshold, self.threshold - row_scores.max()


class ReferenceInterval(ReferenceQuestion):
    """The reference for `why_in_range`."""

    def __init__(self, values, table, row, low, high, **options):
        super().__init__(values, table, [row], **options)
        self.low, self.high = low, high

    def evaluate_outcome(self, scores):
        (row_scores,) = self.add_offsets(scores)
        margin = min(row_scores.min() - self.low, self.high - row_scores.max())
        return margin >= 0, margin


class ReferenceTopK(ReferenceQuestion):
    """The reference for `why_top`."""

    def __init__(self, values, table, rows, position, k, vary, **options):
        varied = [position] if vary == "item" else None
        super().__init__(values, table, rows, varied=varied, **options)
        self.subjects = (position,)
        self.k = k
        item_score = self.get_score(position)
        self.inside = sum(self.get_score(index) > item_score for index in range(len(rows))) < k

    def evaluate_outcome(self, scores):
        (position,) = self.subjects
        rival_scores = self.add_offsets(scores)
        item_scores = rival_scores.pop(position)
        extremes = [rival.max() if self.inside else rival.min() for rival in rival_scores]
        extremes.sort(reverse=True)
        kth_score = extremes[self.k - 1] if self.k <= len(extremes) else -math.inf
        if self.inside:
            return item_scores.min() >= kth_score, item_scores.min() - kth_score
        return kth_score > item_scores.max(), kth_score - item_scores.max()
