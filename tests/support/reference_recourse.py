"""Recourse by its definition: random requests on a small space, answered by enumeration."""

import functools
import itertools
import math
import warnings

import numpy as np
import pytest
from sklearn.pipeline import Pipeline

from suffice import Action, Explainer, Implies, Linked, Ordered, Range
from tests.support.reference_questions import (
    ReferenceClass,
    ReferenceCutoff,
    ReferenceInterval,
    ReferencePair,
    ReferenceTopK,
)

VALUES = [[0, 1, 2, 3, 4, 5], [0, 1], [0, 2, 5], [-1, 0, 1, 2, 3]]
DOMAINS = {0: Range(0, 5, integer=True), 1: [0, 1], 2: [0, 2, 5], 3: Range(-1, 3, integer=True)}
ROWS = list(itertools.product(*VALUES))
LINKED_PAIRS = {(0, 0), (0, 2), (1, 2), (1, 5)}
CONSTRAINTS = {  # each with its own definition
    "linked": (Linked([1, 2]), lambda row: row[1:3] in LINKED_PAIRS),
    "ordered": (Ordered([3, 0]), lambda row: row[3] <= row[0]),
    "implies": (
        Implies({0: Range(2, 3)}, {1: [1], 3: Range(0, 2)}),
        lambda row: not 2 <= row[0] <= 3 or (row[1] == 1 and 0 <= row[3] <= 2),
    ),
}
KINDS = ["above", "class", "cutoff", "range", "top"]
TOLERANCE = 1e-9


class ModelTable:
    """An estimator that is fitted to noisy labels, with its own prediction for every row."""

    def __init__(self, estimator, class_count, target=None, ordinal=False, seed=0):
        rng, X = np.random.default_rng(seed), np.array(ROWS, float)
        signal = (
            X @ rng.normal(size=4) / 2 + np.sin(2 * X[:, 0] + X[:, 3]) + rng.normal(size=len(X))
        )
        y = np.digitize(signal, np.quantile(signal, np.arange(1, class_count) / class_count))
        with warnings.catch_warnings(action="ignore"):
            scores = classes = estimator.fit(X, y).predict(X)
            if target is not None:
                classes = np.column_stack([scores, estimator.predict_proba(X)])
                scores = classes[:, 1 + target]
        shape = tuple(map(len, VALUES))
        self.scores, self.classes = scores.astype(float).reshape(shape), classes.reshape(*shape, -1)
        self.estimator, self.options = estimator, {"target": target, "ordinal": ordinal}
        self.categorical = (1, 2) if isinstance(estimator, Pipeline) else ()
        model = estimator[-1] if self.categorical else estimator
        self.is_network = type(model).__name__.startswith(("MLP", "Logistic"))
        self.build_explainer = functools.cache(self.build_explainer)

    def build_explainer(self, constraint_names):
        """Return an explainer whose `data` has every value, and only the linked pairs."""
        data = np.array([row for row in ROWS if row[1:3] in LINKED_PAIRS], float)
        constraints = [CONSTRAINTS[name][0] for name in constraint_names]
        return Explainer(
            self.estimator, data, domains=DOMAINS, constraints=constraints, **self.options
        )


class RecourseCase:
    """A random question of one of `KINDS` on a `ModelTable`, with a random request."""

    def __init__(self, table, kind, seed, **overrides):
        self.table, self.rng = table, np.random.default_rng([seed, KINDS.index(kind)])
        rng = self.rng
        self.constraint_names = tuple(name for name in CONSTRAINTS if rng.random() < 0.3)
        self.given = [int(rng.integers(4))] if rng.random() < 0.15 else []
        self.request = {
            "actions": self._draw_actions(),
            "count": int(rng.choice([1, 1, 2, 4])),
            "robust": bool(rng.random() < 0.4),
            "margin": float(rng.choice([0, 0, 0.0703, 0.31])),
        }
        self.question, self.reference = self._draw_question(kind)
        self.row_index = 0 if self.request.get("row") == "a" else self.reference.subjects[-1]
        self.original = self.reference.rows[self.row_index]
        self.request |= overrides
        self.actions = self.request["actions"]
        if self.actions is None:
            self.actions = {feature: Action() for feature in range(4) if feature not in self.given}
        self.reaches_goal = functools.cache(self.reaches_goal)

    def is_allowed(self, row):
        return all(CONSTRAINTS[name][1](row) for name in self.constraint_names)

    def reaches_goal(self, row):
        """Return whether `row` reverses the outcome, by the margin and to the class requested."""
        reference, margin = self.reference, self.request["margin"]
        if (to_class := self.request.get("to_class")) is not None:
            label, *probabilities = reference.get_table_entry(row)
            lead = probabilities.pop(to_class) - max(probabilities)
            return label == to_class and (not margin or lead >= margin)
        rows = [*reference.rows]
        rows[self.row_index] = row
        boxes = [[[value] for value in item] for item in rows]
        is_reversed = not reference.holds_in(boxes)
        return is_reversed and (not margin or -reference.compute_margin_in(boxes) >= margin)

    def list_values(self, actions, feature, *, on_steps=True):
        """List the new values that `actions` allow a feature."""
        action, old = actions.get(feature), self.original[feature]
        if action is None:
            return []
        sign = {"increase": 1, "decrease": -1, None: 0}[action.direction]
        values = [
            value
            for value in VALUES[feature]
            if sign * (value - old) >= 0 and (action.allowed is None or value in action.allowed)
        ]
        steps = [value for value in values if (value - old) % (action.step or 1) == 0]
        is_interval = isinstance(DOMAINS[feature], Range) and not hasattr(action.allowed, "values")
        if is_interval and steps and not on_steps:
            steps = [value for value in values if steps[0] <= value <= steps[-1]]
        return [value for value in steps if value != old]

    def compute_cost(self, row):
        costs = []
        for feature in self.list_changed(row):
            distance = abs(row[feature] - self.original[feature]) / np.ptp(VALUES[feature])
            is_category = feature in self.table.categorical
            costs.append(self.actions[feature].cost * (1 if is_category else distance))
        return math.fsum(costs)

    def list_changed(self, row):
        return [feature for feature in range(4) if row[feature] != self.original[feature]]

    def is_robust(self, actions, row):
        box = [[value] for value in row]
        for feature in set(self.list_changed(row)) - set(self.table.categorical):
            sign = row[feature] - self.original[feature]
            values = self.list_values(actions, feature, on_steps=False)
            box[feature] = [value for value in values if sign * (value - row[feature]) >= 0]
        return all(map(self.reaches_goal, filter(self.is_allowed, itertools.product(*box))))

    def list_plans(self, actions):
        """List every valid plan under `actions`."""
        box = [[old, *self.list_values(actions, f)] for f, old in enumerate(self.original)]
        rows = filter(self.reaches_goal, filter(self.is_allowed, itertools.product(*box)))
        return [row for row in rows if not self.request["robust"] or self.is_robust(actions, row)]

    def get_row(self, plan):
        return tuple(plan.values.get(feature, old) for feature, old in enumerate(self.original))

    def check_recourse(self, recourse, *, has_maximal_ranges=True):
        """Assert that a finished `recourse` agrees with enumeration."""
        plans = self.list_plans(self.actions)
        assert (recourse.feasible, recourse.optimal) == (bool(plans), True)
        assert not recourse.timed_out
        least_cost = min(map(self.compute_cost, plans), default=math.inf)
        assert recourse.lower_bound <= least_cost + TOLERANCE
        if not self.table.is_network:  # whose bound includes a copy of a rival, as a near tie
            assert recourse.lower_bound == pytest.approx(least_cost, abs=TOLERANCE)
        assert [plan.cost for plan in recourse.plans[:1]] == pytest.approx(
            [least_cost][: len(plans)]
        )
        for plan in recourse.plans:
            self.check_plan(plan, plans)
            if has_maximal_ranges:
                self._check_maximal_ranges(plan)
        self._check_plan_list(recourse, plans)
        if not plans:
            self._check_limiting_features(set(recourse.limiting_features))

    def check_plan(self, plan, plans):
        """Assert that `plan` is one of `plans` without a needless change, and its ranges hold."""
        row = self.get_row(plan)
        assert row in plans
        assert list(plan.values) == list(plan.ranges) == self.list_changed(row)
        assert plan.cost == pytest.approx(self.compute_cost(row), abs=TOLERANCE)
        for feature, value in plan.values.items():
            assert value in plan.ranges[feature]
            assert (*row[:feature], self.original[feature], *row[feature + 1 :]) not in plans
        assert self.holds_in_ranges(plan)

    def holds_in_ranges(self, plan):
        return self._holds_in(self._build_range_box(plan))

    def _build_range_box(self, plan):
        return [
            [value for value in values if value in plan.ranges.get(feature, [old])]
            for feature, (values, old) in enumerate(zip(VALUES, self.original, strict=True))
        ]

    def _holds_in(self, box):
        rows = list(itertools.product(*box))
        return all(map(self.is_allowed, rows)) and all(map(self.reaches_goal, rows))

    def _check_maximal_ranges(self, plan):
        box = self._build_range_box(plan)
        for feature, domain in plan.ranges.items():
            for value in set(self.list_values(self.actions, feature)) - set(box[feature]):
                values = [*box[feature], value]
                if isinstance(domain, Range):
                    values = range(min(values), max(values) + 1)
                wider = [*box[:feature], values, *box[feature + 1 :]]
                assert self.original[feature] in values or not self._holds_in(wider)

    def _check_plan_list(self, recourse, plans):
        """Assert that the plans are incomparable, and that no cheaper one is missing."""
        feature_sets = [set(plan.values) for plan in recourse.plans]
        assert not any(a <= b for a, b in itertools.permutations(feature_sets, 2))
        costs = [plan.cost for plan in recourse.plans]
        assert costs == sorted(costs)
        assert len(costs) <= self.request["count"]
        limit = costs[-1] if len(costs) == self.request["count"] else math.inf
        for row in plans:
            cost, features = self.compute_cost(row), set(self.list_changed(row))
            # A plan may be left out for a listed or a skipped plan that is at most as costly.
            subsets = [
                set(self.list_changed(other))
                for other in plans
                if set(self.list_changed(other)) <= features
                and self.compute_cost(other) <= cost + TOLERANCE
            ]
            assert cost > limit - TOLERANCE or any(
                subset <= set(plan.values) and plan.cost <= cost + TOLERANCE
                for subset in subsets
                for plan in recourse.plans
            )

    def _check_limiting_features(self, features):
        def admits_plan(lifted):
            return bool(self.list_plans(self.actions | dict.fromkeys(lifted, Action())))

        assert admits_plan(features or set(range(4)) - set(self.given)) == bool(features)
        assert not any(admits_plan(features - {feature}) for feature in features)

    def _draw_actions(self):
        rng, actions = self.rng, {}
        if rng.random() < 0.2:
            return None
        for feature, values in enumerate(VALUES):
            if feature in self.given or rng.random() < 0.15:
                continue
            options = {"cost": rng.choice([0, 0.3, 1, 1, 2.5])}
            if rng.random() < 0.2:
                options["allowed"] = rng.permutation(values)[1:].tolist()
            if feature not in self.table.categorical:
                options["direction"] = rng.choice([None, None, None, "increase", "decrease"])
                options["step"] = rng.choice([None, None, None, None, 2])
                if rng.random() < 0.15:
                    options["allowed"] = Range(*sorted(rng.choice(values, 2)))
            actions[feature] = Action(**options)
        return actions

    def _draw_question(self, kind):
        rng, table = self.rng, self.table
        explainer = table.build_explainer(self.constraint_names)
        allowed = list(filter(self.is_allowed, ROWS))
        rows = [allowed[index] for index in rng.choice(len(allowed), 5)]
        has_offsets = not table.options["ordinal"] and rng.random() < 0.3
        offsets = rng.integers(-2, 3, 5) / 8 if has_offsets else np.zeros(5)
        scores = [
            ReferencePair(VALUES, table.scores, rows).get_score(i) for i in range(5)
        ] + offsets
        given = {"given": self.given}

        def select_offsets(indices):
            return offsets[indices].tolist() if has_offsets else None

        if kind == "above":
            indices = [0, 1] if scores[0] >= scores[1] else [1, 0]
            pair = [rows[index] for index in indices]
            options = given | {"offsets": select_offsets(indices), "separate": rng.random() < 0.3}
            self.request["row"] = str(rng.choice(["a", "b"]))
            reference = ReferencePair(VALUES, table.scores, pair, **options)
            return explainer.why_above(*pair, **options), reference
        if kind == "class":
            reference = ReferenceClass(VALUES, table.classes, rows[:1])
            label, *probabilities = reference.get_table_entry(rows[0])
            if rng.random() < 0.5:
                others = [index for index in range(len(probabilities)) if index != label]
                self.request["to_class"] = int(rng.choice(others))
            return explainer.why_class(rows[0], **given), reference
        if kind == "top":
            position, k = int(rng.integers(5)), int(rng.choice([1, 2, 3, 4, 5]))
            vary, options = str(rng.choice(["item", "all"])), {"offsets": select_offsets(slice(5))}
            reference = ReferenceTopK(VALUES, table.scores, rows, position, k, vary, **options)
            return explainer.why_top(rows, position, k, vary=vary, **given, **options), reference
        # On a network, rounding would decide a score that equals a bound.
        shift = 1e-4 if table.is_network and not table.options["ordinal"] else 0
        offset, options = offsets[0] if has_offsets else None, {"offsets": select_offsets([0])}
        if kind == "cutoff":
            threshold = scores[1] + shift
            reference = ReferenceCutoff(VALUES, table.scores, rows[0], threshold, **options)
            return explainer.why_cutoff(rows[0], threshold, offset=offset, **given), reference
        low, high = min(scores[:3]) - shift, max(scores[:3]) + shift
        reference = ReferenceInterval(VALUES, table.scores, rows[0], low, high, **options)
        return explainer.why_in_range(rows[0], low, high, offset=offset, **given), reference
