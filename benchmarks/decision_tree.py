"""Bounia and Koriche's experiment: one decision tree, whose tests are Boolean features."""

from statistics import mean, median
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier
from sklearn.tree._tree import Tree

from benchmarks import datasets
from benchmarks.measurement import format_milliseconds, time_call
from suffice import Explainer


class PosterRow(NamedTuple):
    """One row of the poster's table, which is for k = 7."""

    accuracy: float
    test_count: int
    path_length: float
    errors: tuple[float, float, float]  # of ascent, descent and SAT
    sizes: tuple[float, float, float]
    sat_seconds: float


POSTER_ROWS = {
    "meta-data": PosterRow(87.42, 44, 5.09, (0.08, 0.08, 0.08), (3.10, 3.10, 3.10), 12.14),
    "glass": PosterRow(78.46, 31, 5.38, (0.26, 0.26, 0.26), (2.14, 2.14, 2.14), 2.36),
    "student-performance-por": PosterRow(
        91.79, 30, 5.41, (0.26, 0.26, 0.26), (2.00, 2.00, 2.00), 2.16
    ),
    "primary-tumor": PosterRow(84.31, 23, 6.23, (0.09, 0.09, 0.09), (4.22, 4.22, 4.22), 3.58),
    "liver-disorders": PosterRow(75.96, 58, 6.38, (0.18, 0.18, 0.18), (4.00, 4.00, 4.00), 27.33),
    "schizophrenia": PosterRow(80.39, 33, 6.39, (0.37, 0.37, 0.37), (1.27, 1.27, 1.27), 4.79),
    "heart-hungarian": PosterRow(62.92, 13, 6.65, (0.12, 0.12, 0.11), (3.58, 3.56, 3.56), 1.68),
    "horse-colic": PosterRow(75.68, 40, 6.73, (0.14, 0.13, 0.13), (4.03, 4.06, 4.06), 11.56),
    "indian-liver": PosterRow(64.57, 84, 8.21, (0.10, 0.10, 0.16), (5.08, 4.89, 6.12), 176.28),
    "pima-indians": PosterRow(75.32, 97, 8.30, (0.15, 0.15, 0.16), (5.85, 5.84, 6.58), 484.6),
    "loan-eligibility": PosterRow(74.31, 68, 8.47, (0.19, 0.18, 0.20), (5.60, 5.70, 6.82), 42.87),
}
POSTER_MAX_SIZE = 7
LARGER_DATA_SETS = ["german-credit", "biodegradation", "spambase", "compas", "magic-gamma", "adult"]
MAX_ROW_COUNT, OFF_PATH_ROW_COUNT = 150, 20


def fit_boolean_tree(data_directory, name):
    """Return the number of distinct tests, the accuracy, and held-out questions with paths."""
    X, y = datasets.read_binary_task(data_directory, name)
    X, rows, y, labels = train_test_split(X, y, test_size=0.3, random_state=0)
    model = DecisionTreeClassifier(random_state=0).fit(X, y)
    accuracy, rows = model.score(rows, labels), rows[:MAX_ROW_COUNT]
    node_paths, expected = model.decision_path(rows).tolil().rows, model.predict(rows)

    # Rewrite the tree so that each distinct test reads a Boolean feature of its own.
    state = model.tree_.__getstate__()
    nodes = state["nodes"] = state["nodes"].copy()
    is_split = nodes["feature"] >= 0
    tests, test_indices = np.unique(nodes[["feature", "threshold"]][is_split], return_inverse=True)
    bits = (rows[:, tests["feature"]].astype(np.float32) > tests["threshold"]).astype(int)
    nodes["feature"][is_split], nodes["threshold"][is_split] = test_indices, 0.5
    model.tree_, model.n_features_in_ = Tree(len(tests), np.array([2]), 1), len(tests)
    model.tree_.__setstate__(state)
    assert (model.predict(bits) == expected).all()

    explainer = Explainer(model, domains=dict.fromkeys(range(len(tests)), range(2)))
    paths = [nodes["feature"][node_path[:-1]].tolist() for node_path in node_paths]
    return len(tests), accuracy, list(zip(map(explainer.why_class, bits), paths, strict=True))


def benchmark_against_poster(data_directory):
    """Reproduce the poster's table. For k = 7, each cell has the poster's figure in brackets."""
    header = ["data", "k", "accuracy", "tests", "path"]
    header += [
        f"{value} {method}" for value in ("error", "size") for method in ("up", "down", "best")
    ]
    table = [[*header, "curvature", "ascent past k", "error up to k"]]
    decimals = [0, 0, 1, 2, 2, 2, 1, 1, 1]
    for name, poster in POSTER_ROWS.items():
        test_count, accuracy, cases = fit_boolean_tree(data_directory, name)
        published = [poster.accuracy, poster.test_count, poster.path_length]
        published += [*poster.errors, *poster.sizes]
        for k in (5, POSTER_MAX_SIZE, 9):
            greedy = [question.approximation(k, within=path) for question, path in cases]
            optimal = [question.short(k, within=path, method="optimal") for question, path in cases]
            limited = [question.short(k, within=path, method="ascent") for question, path in cases]
            ascents = [approximation.ascent for approximation in greedy]
            descents = [approximation.descent for approximation in greedy]
            groups = ascents, descents, optimal
            figures = [100 * accuracy, test_count, mean(len(path) for _, path in cases)]
            figures += [mean(answer.error.value for answer in group) for group in groups]
            figures += [mean(len(answer.features) for answer in group) for group in groups]
            row = [name, str(k)]
            for figure, reference, digits in zip(figures, published, decimals, strict=True):
                suffix = f" ({reference:.{digits}f})" if k == POSTER_MAX_SIZE else ""
                row.append(f"{figure:.{digits}f}{suffix}")
            row.append(f"{median(approximation.curvature for approximation in greedy):.2f}")
            row.append(f"{mean(len(answer.features) > k for answer in ascents):.0%}")
            row.append(f"{mean(answer.error.value for answer in limited):.2f}")
            table.append(row)
    return table


def time_selection(cases, method, **options):
    """Return the median time of `short` and, for the optimum, the worst and the timeout count."""
    runs = [
        time_call(question.short, POSTER_MAX_SIZE, within=within, method=method, **options)
        for question, within in cases
    ]
    times = [seconds for _, seconds in runs]
    cells = [format_milliseconds(median(times), 2)]
    if method == "optimal":
        timeout_count = sum(answer.timed_out for answer, _ in runs)
        cells += [format_milliseconds(max(times), 1), str(timeout_count)]
    return cells


def benchmark_selection_methods(data_directory):
    """Time each method on the features of a row's path, and the optimum on all the features."""
    header = ["data", "tests", "longest path", "ascent ms", "descent ms", "optimum ms", "worst ms"]
    header += ["unfinished", "off the path too: ms", "worst ms", "unfinished", "paper's s"]
    table = [header]
    for name in [*POSTER_ROWS, *LARGER_DATA_SETS]:
        test_count, _, cases = fit_boolean_tree(data_directory, name)
        row = [name, str(test_count), str(max(len(path) for _, path in cases))]
        for method in ("ascent", "descent", "optimal"):
            row += time_selection(cases, method)
        unrestricted_cases = [(question, None) for question, _ in cases[:OFF_PATH_ROW_COUNT]]
        row += time_selection(unrestricted_cases, "optimal", timeout=2)
        table.append([*row, str(POSTER_ROWS[name].sat_seconds) if name in POSTER_ROWS else ""])
    return table
