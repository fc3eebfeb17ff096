"""Random questions with families, scopes and constraints, and their errors by enumeration."""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from suffice import Between, Explainer, Implies, Linked, Ordered, Radius, Range

MEMBERS = {"ad": [0, 3], "be": [1, 4], 2: [2]}
FAMILIES = {"ad": [0, 3], "be": [1, 4]}
DOMAINS = dict.fromkeys(range(5), Range(0, 2, integer=True))
POINTS = np.array(list(itertools.product(range(3), repeat=5)), float)
DATA = POINTS[np.random.default_rng(0).choice(len(POINTS), 40, replace=False)]
MODELS = ["tree", "ensemble", "network", "black_box"]
QUESTIONS = ["pair", "separate", "class", "cutoff", "range", "top_k", "top_k_all"]
SCOPES = ["none", "between", "radius"]
# Constraints, each list with its own test of a matrix of rows.
CONSTRAINTS = {
    "none": ([], lambda X: np.ones(len(X), bool)),
    "ordered": (
        [Ordered([0, 1]), Implies({4: [2]}, {3: Range(1, 2)})],
        lambda X: (X[:, 0] <= X[:, 1]) & ((X[:, 4] != 2) | (X[:, 3] >= 1)),
    ),
    "linked": (
        [Linked([0, 2], [(0, 0), (0, 1), (1, 1), (1, 2), (2, 2)]), Ordered([3, 2])],
        lambda X: np.isin(X[:, 2] - X[:, 0], [0, 1]) & (X[:, 3] <= X[:, 2]),
    ),
}


@functools.cache
def fit_classifier(model_name):
    rng = np.random.default_rng(1)
    centered = POINTS - 1
    logits = centered @ rng.normal(size=5) + centered[:, 0] * centered[:, 1] + rng.normal(size=243)
    model = {
        "tree": DecisionTreeClassifier(max_leaf_nodes=40, min_samples_leaf=4, random_state=0),
        "ensemble": GradientBoostingClassifier(n_estimators=10, random_state=0),
        "network": LogisticRegression(),
        "black_box": GradientBoostingClassifier(n_estimators=5, random_state=0),
    }[model_name]
    return model.fit(POINTS, logits > 0)


class OpaqueClassifier:
    """Exposes only the predictions of a classifier."""

    def __init__(self, model):
        self.classes_ = model.classes_
        self.predict, self.predict_proba = model.predict, model.predict_proba


@functools.cache
def build_explainer(model_name, constraint_name="none"):
    model = fit_classifier(model_name)
    if model_name == "black_box":
        model = OpaqueClassifier(model)
    constraints, _ = CONSTRAINTS[constraint_name]
    return Explainer(model, data=DATA, domains=DOMAINS, families=FAMILIES, constraints=constraints)


class ReferenceCase:
    """A random question, and its errors by enumeration."""

    def __init__(self, model_name, question_name, scope_name, seed, constraint_name="none"):
        rng = np.random.default_rng(seed)
        model, explainer = fit_classifier(model_name), build_explainer(model_name, constraint_name)
        _, self.is_allowed = CONSTRAINTS[constraint_name]
        points = POINTS[self.is_allowed(POINTS)]
        self.scores = model.predict_proba(POINTS)[:, 1].reshape([3] * 5)
        *items, reference = points[rng.choice(len(points), 4, replace=False)].astype(int)
        items.sort(key=lambda row: -self.scores[*row])
        is_pair = question_name in ("pair", "separate")
        self.rows = {"top_k_all": items}.get(question_name, items[::2] if is_pair else items[:1])
        scope = None
        self.bounds = [(0 * row, 0 * row + 2) for row in self.rows]
        if scope_name == "radius":
            scope, radii = Radius(absolute={0: 1, 1: 2, 3: 1}), np.array([1, 2, 0, 1, 0])
            self.bounds = [(row - radii, row + radii) for row in self.rows]
        elif scope_name == "between":
            scope = "between" if is_pair else Between(reference)
            others = self.rows[::-1] if is_pair else [reference] * len(self.rows)
            self.bounds = [np.sort(ends, axis=0) for ends in zip(self.rows, others, strict=True)]
        self.names = list(MEMBERS)
        if question_name == "separate":
            self.names = list(itertools.product("AB", MEMBERS))
        self.question, self.is_mistake = self._build_question(
            explainer, question_name, items, scope
        )

    def _build_question(self, explainer, question_name, items, scope):
        """Return the question, and a function from the varying rows' scores to a mistake."""
        score, rival_score = self.scores[*items[0]], self.scores[*items[1]]
        match question_name:
            case "pair" | "separate":
                separate = question_name == "separate"
                return explainer.why_above(*self.rows, separate=separate, scope=scope), np.less
            case "class":
                question = explainer.why_class(items[0], scope=scope)
                return question, lambda new: (new > 0.5) != (score > 0.5)
            case "cutoff":
                question = explainer.why_cutoff(items[0], score - 0.051, scope=scope)
                return question, lambda new: new < score - 0.051
            case "range":
                question = explainer.why_in_range(
                    items[0], score - 0.101, score + 0.051, scope=scope
                )
                return question, lambda new: (new < score - 0.101) | (new > score + 0.051)
            case "top_k":
                question = explainer.why_top(np.array(items), 0, 1, vary="item", scope=scope)
                return question, lambda new: new < rival_score
        question = explainer.why_top(np.array(items), 0, 1, vary="all", scope=scope)
        return question, lambda new, second, third: (new < second) | (new < third)

    def count_mistakes(self, names, over):
        """Return the number of mistakes, and the number of cases."""
        score_counts = []
        for label, row, (lows, highs) in zip("ABC", self.rows, self.bounds, strict=False):
            is_fixed = np.zeros(5, bool)
            for family, members in MEMBERS.items():
                is_fixed[members] = family in names or (label, family) in names
            samples = DATA
            if over == "uniform":
                is_inside = np.where(is_fixed, row == POINTS, (lows <= POINTS) & (highs >= POINTS))
                samples = POINTS[is_inside.all(axis=1)]
            mixed = np.where(is_fixed, row, samples).astype(int)
            scores = self.scores[*mixed[self.is_allowed(mixed)].T]
            score_counts.append(np.unique(scores, return_counts=True))
        scores, counts = zip(*score_counts, strict=True)
        weights = functools.reduce(np.multiply.outer, counts)
        return int(weights[self.is_mistake(*np.ix_(*scores))].sum()), int(weights.sum())

    def compute_error(self, names, over):
        """Return the error, or inf if no case is allowed."""
        mistake_count, case_count = self.count_mistakes(names, over)
        return Fraction(mistake_count, case_count) if case_count else math.inf


# The first cases cover every model, question and scope.
CASES = sorted(
    itertools.product(range(4), range(7), range(3)),
    key=lambda case: (case[0] != case[1] % 4 or case[2] != (case[1] + 1) % 3, sum(case) % 3),
)[:28]
