"""Training sets with numeric edge cases, and brute-force checks of every answer on them."""

import itertools
import math
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from suffice import Explainer
from tests.support.brute_force import list_subsets
from tests.support.importing import list_thresholds
from tests.support.reference_questions import (
    ReferenceClass,
    ReferenceCutoff,
    ReferencePair,
    ReferenceTopK,
)

ROW_COUNT = 60
FLOAT32_EPSILON = 2.0**-23
ORDINARY_LEVELS = [[0.0, 1.0], [0.0, 1.0, 2.0, 3.0], [-0.7, 0.0, 0.1, 0.3], [5.0]]
EXTREME_LEVELS = [
    [-3e30, 1.0, 1e30, 2e37],
    [-1e-36, 0.0, 1e-42, 1e-35, 1e-30],
    [1.0, 1 + FLOAT32_EPSILON, 1 + 2 * FLOAT32_EPSILON, 1 + 5 * FLOAT32_EPSILON],
    [0.1, math.nextafter(0.1, 1), float(np.float32(0.1)), 0.2],
    [2.0**24, 2.0**24 + 1, 2.0**24 + 2, 2.0**24 + 5],
]
seeds = st.integers(0, 2**16)


class TrainingSet(NamedTuple):
    """Features and targets, with the generator for the test's further random choices."""

    X: Any
    y: Any
    class_count: int  # 0 for a regressor
    rng: Any


@st.composite
def draw_training_set(draw, *, missing=True, extreme=True, classes=(0, 2, 3), widths=(3, 1, 2, 4)):
    """Draw columns that may be constant, duplicated, huge, tiny or one ULP apart.

    Integer targets are included, because they produce ties.
    """
    rng, columns = np.random.default_rng(draw(seeds)), []
    level_sets = ORDINARY_LEVELS + EXTREME_LEVELS if extreme else ORDINARY_LEVELS
    for _ in range(draw(st.sampled_from(widths))):
        is_duplicate = bool(columns) and rng.random() < 0.15
        levels = draw(st.sampled_from(level_sets))
        column = columns[-1].copy() if is_duplicate else rng.choice(levels, ROW_COUNT)
        if missing and draw(st.booleans()):
            column[1:][rng.random(ROW_COUNT - 1) < 0.2] = np.nan
        columns.append(column)
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    y = sum(rng.normal(size=9)[column] for column in codes) + rng.normal(0, 0.3, ROW_COUNT)
    y += rng.normal(size=(9, 9))[codes[0], codes[-1]]
    class_count = draw(st.sampled_from(classes))
    if class_count:
        y = np.argsort(np.argsort(y)) * class_count // ROW_COUNT
    else:
        y = y.round(draw(st.sampled_from([0, 9]))) * draw(st.sampled_from([1, 1e-12, 1e12]))
    return TrainingSet(np.column_stack(columns), y, class_count, rng)


def assert_trees_agree(source, model, training_set, *, include_missing=True, **options):
    """Check `source`, a tree model or its file, against the predictions of `model`.

    The features include missing values if `include_missing` is true.
    """
    target = _choose_target(training_set)
    unbounded = Explainer(source, training_set.X, target=target, **options)
    values = [
        _sample_boundary_values(
            column, thresholds, training_set.rng, include_missing=include_missing
        )
        for column, thresholds in zip(training_set.X.T, list_thresholds(unbounded), strict=True)
    ]
    domains = dict(zip(unbounded.space.names, values, strict=True))
    finite = Explainer(source, training_set.X, domains=domains, target=target, **options)
    for build_question, reference in generate_questions(model, values, training_set, target):
        assert_every_answer(build_question(finite), reference)
        _assert_sound_on_unbounded_space(build_question(unbounded), reference, model)


def assert_network_agrees(source, model, training_set, *, tolerance):
    """Check a network on a grid and on its ranges. Only rounding may leave a check undecided."""
    target = _choose_target(training_set)
    values = [np.unique(column).tolist() for column in training_set.X.T]
    finite = Explainer(source, domains=dict(enumerate(values)), target=target)
    continuous = Explainer(source, training_set.X, target=target)
    for build_question, reference in generate_questions(model, values, training_set, target):
        absolute_tolerance = tolerance * max(1, np.abs(reference.table).max())
        margins = map(reference.compute_margin, list_subsets(reference.features))
        if min(map(abs, margins)) > absolute_tolerance:
            assert_every_answer(build_question(finite), reference, tolerance=absolute_tolerance)
        elif reference.compute_margin(reference.features) <= absolute_tolerance:
            continue  # the model's own outcome is not reproducible
        for question in build_question(finite), build_question(continuous):
            for features in list_subsets(reference.features):
                assert reference.is_sufficient(features) or not question.check(features).holds


def generate_questions(model, values, training_set, target):
    """Yield each kind of question, as a function of an Explainer and as a brute-force reference."""
    rows, rng = list(itertools.product(*values)), training_set.rng
    points, shape = np.array(rows, float), list(map(len, values))
    scores = labels = np.ravel(model.predict(points)).astype(float)
    if training_set.class_count:
        probabilities = model.predict_proba(points).astype(float)
        scores = probabilities[:, target]
    indices = rng.integers(len(rows), size=4)
    indices = indices[np.argsort(-scores[indices], kind="stable")]
    items, table = [list(rows[index]) for index in indices], scores.reshape(shape)
    pair, threshold = [items[0], items[rng.integers(1, 4)]], rng.choice(scores)
    position, k = int(rng.integers(4)), int(rng.integers(1, 4))
    vary = ["item", "all"][rng.integers(2)]
    yield methodcaller("why_above", *pair), ReferencePair(values, table, pair)
    yield (
        methodcaller("why_cutoff", items[1], threshold),
        ReferenceCutoff(values, table, items[1], threshold),
    )
    yield (
        methodcaller("why_top", items, position, k, vary=vary),
        ReferenceTopK(values, table, items, position, k, vary),
    )
    if training_set.class_count:
        class_table = np.column_stack([labels, probabilities]).reshape(*shape, -1)
        yield methodcaller("why_class", items[2]), ReferenceClass(values, class_table, [items[2]])


def assert_every_answer(question, reference, tolerance=0.0):
    """Check every kind of answer to `question` against its brute-force `reference`."""
    names = question.claim.space.names

    def get_names(features):
        return tuple(names[feature] for feature in features)

    # The library computes a class's margin in its own precision.
    margin_tolerance = tolerance + (1e-6 if isinstance(reference, ReferenceClass) else 0)
    for features in list_subsets(reference.features):
        verdict = question.check(get_names(features))
        assert verdict.holds == reference.is_sufficient(features)
        assert verdict.holds or not reference.preserves_outcome(verdict.counterexample_values)
        actual, expected = question.margin(get_names(features)), reference.compute_margin(features)
        assert math.isclose(actual, expected, rel_tol=0, abs_tol=margin_tolerance)

    sufficient_sets = set(map(get_names, reference.sufficient))
    contrastive_sets = set(map(get_names, reference.contrastive))
    enumeration, proof = question.enumerate(), question.sufficient()
    assert {answer.features for answer in enumeration.sufficient} == sufficient_sets
    assert {answer.features for answer in enumeration.contrastive} == contrastive_sets
    assert proof.features in sufficient_sets
    for smallest in question.smallest(), question.strongest():
        assert smallest.features in sufficient_sets
        assert len(smallest.features) == min(map(len, sufficient_sets))
    if contrastive_sets:
        assert question.contrastive().features in contrastive_sets
    else:
        assert not question.contrastive()
    memberships = [names[0] in features for features in sufficient_sets]
    relevance = "always" if all(memberships) else "sometimes" if any(memberships) else "never"
    assert question.relevance(names[0]) == relevance
    _assert_counterfactuals_and_rule(question, reference, proof)

    if len(reference.varied) <= 2:
        errors = {
            get_names(features): float(reference.compute_error(features)[0])
            for features in list_subsets(reference.features)
            if len(features) < 2
        }
        short = question.short(1, over="uniform", method="optimal")
        if not tolerance:
            assert math.isclose(short.error.value, errors[short.features], abs_tol=1e-12)
            assert math.isclose(short.error.value, min(errors.values()), abs_tol=1e-12)


def _choose_target(training_set):
    """Return a random class, or None for a regressor."""
    if not training_set.class_count:
        return None
    return int(training_set.rng.integers(training_set.class_count))


def _sample_boundary_values(column, thresholds, rng, *, include_missing):
    """Sample observed values, thresholds, their float32 and float64 neighbors, and extremes."""
    observed = np.unique(column[column == column])
    midpoints = (observed[1:] + observed[:-1]) / 2
    cuts = np.clip([*thresholds, *midpoints, *observed], -1e38, 1e38)
    below, above, *float32_neighbors = [
        np.nextafter(array, array.dtype.type(direction))
        for array in (cuts, np.float32(cuts))
        for direction in (-9e37, 9e37)
    ]
    others = np.concatenate([*float32_neighbors, [-1e38, -0.0, 1e38]])
    cut_index = rng.integers(len(cuts))  # the float64 neighbors surround the same cut
    samples = [
        pool[cut_index if len(pool) == len(cuts) else rng.integers(len(pool))]
        for pool in (observed, cuts, below, above, others)
    ]
    samples[1] = rng.choice(cuts)
    values = sorted({float(sample) + 0.0 for sample in samples})
    return [*values, None] if include_missing else values


def _assert_counterfactuals_and_rule(question, reference, proof):
    """Check that each counterfactual changes the outcome, and that the widened proof holds."""
    names, subject = question.claim.space.names, reference.subjects[-1]
    for change in question.what_if():
        rows = list(reference.rows)
        original = zip(names, rows[subject], strict=True)
        rows[subject] = [change.values.get(name, value) for name, value in original]
        assert not reference.preserves_outcome(rows)
    boxes = reference.build_boxes([names.index(name) for name in proof.features])
    for row_index, domains in zip(reference.subjects, question.widen(proof).domains, strict=True):
        for name, domain in domains.items():
            boxes[row_index][names.index(name)] = [*domain]
    assert reference.holds_in(boxes)


def _assert_sound_on_unbounded_space(question, reference, model):
    """Check that each proof holds on the grid, and that the model confirms a changed class."""
    space = question.claim.space
    never_missing = {
        feature
        for feature, values in enumerate(reference.values)
        if None in values and None not in space.domains[feature]
    }
    for features in list_subsets(reference.features):
        verdict = question.check([space.names[feature] for feature in features])
        if verdict.holds:
            boxes = reference.build_boxes(features)
            for box, feature in itertools.product(boxes, never_missing):
                box[feature] = [value for value in box[feature] if value is not None]
            assert reference.holds_in(boxes)
        elif isinstance(reference, ReferenceClass):
            labels = model.predict(np.array(verdict.counterexample_values, float))
            assert np.ravel(labels)[0] != question.claim.label
