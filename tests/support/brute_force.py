"""Brute-force references: every point of a small space, scored by the model's own prediction."""

import functools
import itertools
from fractions import Fraction

import numpy as np


def list_subsets(items):
    """Return every subset of `items` as a tuple, in order of size."""
    items = list(items)
    sizes = range(len(items) + 1)
    return [subset for size in sizes for subset in itertools.combinations(items, size)]


def is_same_value(first, second):
    """Return whether two values are equal, or are both NaN."""
    return first == second or (first != first and second != second)


class BruteForceScorer:
    """The score of every point of a finite space.

    Parameters
    ----------
    values
        The list of values of each feature.
    score
        A function from a list of rows to their scores.
    """

    def __init__(self, values, score):
        self.values = values
        self.rows = list(itertools.product(*values))
        shape = [len(feature_values) for feature_values in values]
        self.scores = np.asarray(score(self.rows), float).reshape(shape)

    def get_box_scores(self, row, fixed):
        """Return the scores of the points that agree with `row` on the `fixed` features."""
        index = [slice(None)] * len(row)
        for feature in fixed:
            matches = [is_same_value(value, row[feature]) for value in self.values[feature]]
            index[feature] = matches.index(True)
        return self.scores[tuple(index)]

    def get_score(self, row):
        """Return the score of `row`."""
        return float(self.get_box_scores(row, range(len(row))))

    def compute_margin(self, a, b, fixed):
        """Return the lowest score in the box of `a` minus the highest in the box of `b`."""
        return float(np.min(self.get_box_scores(a, fixed)) - np.max(self.get_box_scores(b, fixed)))

    def run_deletion(self, a, b, order):
        """Return the features that deletion in `order` keeps, for `a` ranking above `b`."""
        fixed = set(range(len(a)))
        for feature in order:
            if self.compute_margin(a, b, fixed - {feature}) >= 0:
                fixed.remove(feature)
        return tuple(sorted(fixed))

    def sample_pairs(self, count, seed=0):
        """Yield `count` pairs of rows, each with the higher score first.

        The first pair is the two extremes. The others alternate between neighbors in the
        ranking, which often tie, and random rows.
        """
        rng = np.random.default_rng(seed)
        ranking = np.argsort(self.scores, axis=None, kind="stable")
        yield self.rows[ranking[-1]], self.rows[ranking[0]]
        for pair_index in range(count - 1):
            low, high = sorted(rng.choice(len(ranking), 2, replace=False))
            if pair_index % 2 == 0:
                high = low + 1
            yield self.rows[ranking[high]], self.rows[ranking[low]]


def assert_pairs_match_brute_force(explainer, scorer, score, *, pairs=4, seed=0, as_row=list):
    """Check `why_above` on every subset of features: verdict, margin, counterexample and proof.

    Parameters
    ----------
    explainer
        The `Explainer` under test.
    scorer
        The `BruteForceScorer` of its space.
    score
        A function from a list of rows to the model's own scores.
    pairs
        The number of pairs to check.
    seed
        The seed of the pairs and of the deletion orders.
    as_row
        Converts a tuple of values to a row that `explainer` accepts.
    """
    names = explainer.space.names
    rng = np.random.default_rng(seed)
    for a, b in scorer.sample_pairs(pairs, seed):
        question = explainer.why_above(as_row(a), as_row(b))
        assert question.claim.scores == (scorer.get_score(a), scorer.get_score(b))
        for fixed in list_subsets(range(len(names))):
            features = [names[i] for i in fixed]
            margin = scorer.compute_margin(a, b, fixed)
            verdict = question.check(features)
            assert question.margin(features) == margin
            assert verdict.holds is (margin >= 0)
            assert verdict.tie is (margin == 0)
            if not verdict.holds:
                _assert_counterexample_reverses_pair(verdict, a, b, fixed, score)

        order = rng.permutation(len(names)).tolist()
        proof = question.sufficient(order=[names[i] for i in order])
        assert proof.features == tuple(names[i] for i in scorer.run_deletion(a, b, order))
        for method in ("auto", "ascent"):
            proof = question.sufficient(method=method)
            fixed = {names.index(name) for name in proof.features}
            assert proof.optimal
            assert scorer.compute_margin(a, b, fixed) >= 0
            assert proof.tie is (scorer.compute_margin(a, b, fixed) == 0)
            assert all(scorer.compute_margin(a, b, fixed - {i}) < 0 for i in fixed)


def _assert_counterexample_reverses_pair(verdict, a, b, fixed, score):
    """Check that the counterexample is in the boxes of `a` and `b`, and reverses their order."""
    new_a, new_b = map(list, verdict.counterexample)
    score_a, score_b = score([new_a, new_b])
    assert score_a < score_b
    assert all(is_same_value(new_a[i], a[i]) and is_same_value(new_b[i], b[i]) for i in fixed)
    domains = verdict.claim.space.domains
    for row in verdict.counterexample_values:
        assert all(value in domain for value, domain in zip(row, domains, strict=True))


def assert_classes_match_brute_force(
    explainer, model, values, *, rows=6, seed=0, as_table=np.array
):
    """Check `why_class` on every subset of features: verdict, margin, counterexample and proof.

    Parameters
    ----------
    explainer
        The `Explainer` under test.
    model
        Its classifier, with `predict`, `predict_proba` and `classes_`.
    values
        The list of values of each feature.
    rows
        The number of rows to check. Half of them are near a decision boundary.
    seed
        The seed of the rows.
    as_table
        Converts a list of rows to a table that `model` accepts.
    """
    points = list(itertools.product(*values))
    labels = model.predict(as_table(points))
    probabilities = model.predict_proba(as_table(points))
    names = explainer.space.names
    rng = np.random.default_rng(seed)
    top_two_gaps = np.diff(np.sort(probabilities))[:, -1]
    near_boundary = np.argsort(top_two_gaps, kind="stable")[: 4 * rows]
    for index in [*rng.choice(near_boundary, rows // 2), *rng.choice(len(points), rows // 2)]:
        row, label = points[index], labels[index]
        class_index = list(model.classes_).index(label)
        best_rivals = np.delete(probabilities, class_index, axis=1).max(axis=1)
        point_margins = probabilities[:, class_index] - best_rivals
        has_label = BruteForceScorer(values, lambda _, scores=labels == label: scores)
        margins = BruteForceScorer(values, lambda _, scores=point_margins: scores)
        question = explainer.why_class(list(row))
        assert question.claim.label == label
        assert question.claim.scores == (probabilities[index, class_index],)
        for fixed in list_subsets(range(len(names))):
            features = [names[i] for i in fixed]
            margin = margins.get_box_scores(row, fixed).min()
            verdict = question.check(features)
            assert verdict.holds is bool(has_label.get_box_scores(row, fixed).all())
            assert abs(question.margin(features) - margin) < 1e-6
            assert verdict.tie == (verdict.holds and margin == 0)
            if not verdict.holds:
                (counterexample,) = verdict.counterexample
                assert model.predict(as_table([counterexample])) == verdict.counterexample_class
                assert verdict.counterexample_class != label
                assert all(is_same_value(counterexample[i], row[i]) for i in fixed)
        for method in ("deletion", "ascent"):
            fixed = {names.index(name) for name in question.sufficient(method=method).features}
            assert has_label.get_box_scores(row, fixed).all()
            assert not any(has_label.get_box_scores(row, fixed - {i}).all() for i in fixed)


class BruteForceErrors:
    """A function from a set of features to its exact error, as a `Fraction`.

    Parameters
    ----------
    predict
        The model's own prediction: classes if `rows` has one row, and scores if it has two.
    rows
        The row or the pair of rows to explain.
    background
        The rows from which free features are resampled.
    given
        Features that are always fixed.
    """

    def __init__(self, predict, rows, background, given=()):
        self.predict = predict
        self.rows = np.array(rows, float)
        self.background = np.array(background, float)
        self.given = set(given)
        self._compute_error = functools.cache(self._compute_error)

    def __call__(self, features):
        return self._compute_error(frozenset(features))

    def _compute_error(self, features):
        """Return the fraction of background rows, or of their pairs, that change the outcome."""
        is_fixed = np.isin(range(self.rows.shape[1]), [*features, *self.given])
        outcomes = [self.predict(np.where(is_fixed, row, self.background)) for row in self.rows]
        if len(outcomes) == 1:
            is_mistake = outcomes[0] != self.predict(self.rows)
        else:
            is_mistake = np.less.outer(*outcomes)
        return Fraction(int(is_mistake.sum()), is_mistake.size)


def select_best_set(error, feature_sets):
    """Return the set with the lowest `error`, and among those the smallest."""
    return min(feature_sets, key=lambda features: (error(features), len(features)))


def run_reference_ascent(error, within, max_size):
    """Return the best set that greedy ascent visits within `max_size` steps."""
    visited = [()]
    while len(visited) <= min(max_size, len(within)):
        current = visited[-1]
        supersets = [(*current, feature) for feature in within if feature not in current]
        visited.append(select_best_set(error, supersets))
    return tuple(sorted(select_best_set(error, visited)))


def run_reference_descent(error, within, max_size):
    """Return the best set of at most `max_size` features that greedy descent visits."""
    visited = [tuple(within)]
    while current := visited[-1]:
        subsets = [current[:i] + current[i + 1 :] for i in range(len(current))]
        visited.append(select_best_set(error, subsets))
    return select_best_set(error, [features for features in visited if len(features) <= max_size])


def find_minimum_error_set(error, within, max_size):
    """Return the best of all sets of at most `max_size` features."""
    candidates = [features for features in list_subsets(within) if len(features) <= max_size]
    return select_best_set(error, candidates)
