"""Scopes and families: the size of their proofs and their time, and the default answer's time."""

from functools import partial
from statistics import median

import numpy as np

from benchmarks import datasets
from benchmarks.measurement import format_median_and_worst, format_milliseconds, measure_cpu_time
from suffice import Between, Explainer, Radius, suggest_families

FAMILY_COUNTS = [36, 15]
QUANTILE = 0.1
RADIUS_IN_DEVIATIONS = 0.25  # the absolute radius of each feature, in standard deviations
REPEAT_COUNT = 3
RANKERS = [("mq2008", 100, 31), ("mslr", 100, 31), ("mslr", 300, 31)]
CLASSIFIERS = [
    ("adult", "xgboost", 100, 4),
    ("german-credit", "xgboost", 100, 4),
    ("spambase", "xgboost", 100, 6),
    ("biodegradation", "forest", 100, 6),
]


def benchmark_family_sizes(data_directory):
    """Measure the median proof of the first result against the eighth, by scope and families."""
    table = [["model", "families", "largest", "whole space", "between", "its features"]]
    for settings in RANKERS[:2]:
        model, X, pairs = datasets.fit_ranker_with_pairs(data_directory, *settings)
        for count in [X.shape[1], *FAMILY_COUNTS]:
            families = suggest_families(X, count)
            sizes = {name: len(members) for name, members in families.items()}
            ask = Explainer(model, data=X, families=families).why_above
            whole, between = (
                [ask(*pair, scope=scope).sufficient().features for pair in pairs]
                for scope in (None, "between")
            )
            feature_counts = [sum(sizes.get(name, 1) for name in proof) for proof in between]
            table.append(
                [
                    datasets.describe_ranker(*settings),
                    str(count),
                    str(max(sizes.values(), default=1)),
                    f"{median(map(len, whole)):g}",
                    f"{median(map(len, between)):g}",
                    f"{median(feature_counts):g}",
                ]
            )
    return table


def compare_scopes(model, X, method_name, cases):
    """Return the median time over the whole space, and the ratio to it of each variant.

    A case is the rows of a question, and its scope of two rows.
    """
    families = suggest_families(X, min(FAMILY_COUNTS[-1], X.shape[1] // 2))
    plain, grouped = Explainer(model, data=X), Explainer(model, data=X, families=families)
    distances = Radius(absolute=dict(enumerate((RADIUS_IN_DEVIATIONS * X.std(axis=0)).tolist())))

    def prove(explainer, rows, scope):
        return getattr(explainer, method_name)(*rows, scope=scope).sufficient()

    seconds = []
    for rows, between in cases:
        variants = [
            (plain, None),
            (plain, between),
            (plain, Radius(quantile=QUANTILE)),
            (plain, distances),
            (grouped, None),
            (grouped, between),
        ]
        seconds.append(
            [measure_cpu_time(prove, explainer, rows, scope)[1] for explainer, scope in variants]
        )
    return np.median(seconds, axis=0)


def benchmark_scopes(data_directory, question_count):
    """Time a question and its proof with each scope, as a multiple of that over the whole space."""
    header = ["model", "question", "whole space ms", "between", "quantile", "absolute"]
    table = [[*header, "families", "between and families"]]

    def add_row(label, question, *arguments):
        # Each repetition has new explainers, so that nothing is cached for its rows.
        whole, *others = np.min([compare_scopes(*arguments) for _ in range(REPEAT_COUNT)], axis=0)
        ratios = (f"{seconds / whole:.2f}" for seconds in others)
        table.append([label, question, format_milliseconds(whole, 2), *ratios])

    for settings in RANKERS:
        model, X, pairs = datasets.fit_ranker_with_pairs(data_directory, *settings)
        cases = [(pair, "between") for pair in pairs[:question_count]]
        add_row(datasets.describe_ranker(*settings), "pair", model, X, "why_above", cases)
    for settings in CLASSIFIERS:
        model, X, rows = datasets.fit_classifier(data_directory, *settings)
        labels = model.predict(rows)
        cases = [
            ([rows[index]], Between(rows[labels != labels[index]][index]))
            for index in range(question_count)
        ]
        add_row(datasets.describe_classifier(*settings), "class", model, X, "why_class", cases)
    return table


def benchmark_default_answer(data_directory, question_count):
    """Time `print(question)` from the rows, with all the training rows as `data`."""
    model, X, rankings = datasets.fit_ranker(data_directory, *RANKERS[-1])
    questions = {
        "1st above 8th": lambda explainer, items: explainer.why_above(items[0], items[7]),
        "1st above last": lambda explainer, items: explainer.why_above(items[0], items[-1]),
        "1st in the top 5": lambda explainer, items: explainer.why_top(items, 0, 5),
    }

    def render(ask, items):
        return str(ask(items))

    table = [["question", "families", "median (worst) ms", "most lines"]]
    for count in (X.shape[1], FAMILY_COUNTS[-1]):
        explainer = Explainer(model, data=X, families=suggest_families(X, count))
        for label, ask in questions.items():
            render(partial(ask, explainer), rankings[-1])  # loads the kernels
            runs = [
                measure_cpu_time(render, partial(ask, explainer), items)
                for items in rankings[:question_count]
            ]
            line_count = max(len(text.splitlines()) for text, _ in runs)
            times = format_median_and_worst([seconds for _, seconds in runs])
            table.append([label, str(count), times, str(line_count)])
    return table
