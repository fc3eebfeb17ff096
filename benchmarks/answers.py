"""The proved answers other than the default one, and the questions other than pairs."""

from functools import partial
from statistics import geometric_mean, median

import numpy as np

from benchmarks import datasets
from benchmarks.measurement import (
    format_median_and_worst,
    format_milliseconds,
    time_call,
    time_per_item,
)
from suffice import Explainer

DATA_SETS = ["adult", "german-credit", "compas"]
METHODS = ["deletion", "progression", "quickxplain"]
METHOD_MODELS = {
    "MQ2008, LightGBM 100x31": (datasets.fit_ranker_with_pairs, "mq2008", 100, 31),
    "MSLR, LightGBM 100x31": (datasets.fit_ranker_with_pairs, "mslr", 100, 31),
    "spambase, forest 100xd6": (datasets.fit_classifier_with_pairs, "spambase", "forest", 100, 6),
    "adult, XGBoost 100xd4": (datasets.fit_classifier_with_pairs, "adult", "xgboost", 100, 4),
}
ANSWERS = {
    "sufficient": lambda question: question.sufficient(),
    "smallest": lambda question: question.smallest(),
    "strongest": lambda question: question.strongest(),
    "enumerate": lambda question: question.enumerate(),
    "contrastive": lambda question: question.contrastive(),
    "what_if": lambda question: question.what_if(),
    "widen": lambda question: question.widen(question.sufficient()),
}
ITEM_COUNT, TOP_K = 100, 10
# The settings of a classifier, and the class whose probability is the score, if any.
NONLINEAR_MODELS = [
    (("wine-quality-red", "forest", 100, None), None),
    (("adult", "forest", 100, 6), None),
    (("wine-quality-white", "xgboost", 100, 4), None),
    (("students-dropout", "lightgbm", 100, 4), 0),
    (("obesity", "xgboost", 100, 4), 2),
]


def prove_pair(explainer, pair, **options):
    return explainer.why_above(*pair).sufficient(**options)


def benchmark_minimizers(data_directory, question_count):
    """Time each `method` of `sufficient`: the best of three, each on a new question."""
    table = [["model", *(f"{method} ms" for method in METHODS)]]
    for label, (fit_model, *settings) in METHOD_MODELS.items():
        model, X, pairs = fit_model(data_directory, *settings)
        ask = Explainer(model, data=X).why_above
        row = [label]
        for method in METHODS:
            seconds = (
                min(time_call(ask(*pair).sufficient, method=method)[1] for _ in range(3))
                for pair in pairs[:question_count]
            )
            row.append(format_milliseconds(geometric_mean(seconds), 2))
        table.append(row)
    return table


def benchmark_answer_kinds(data_directory, question_count):
    """Time each kind of answer on a new question, and `relevance` for every feature in turn."""
    columns = [["answer", *ANSWERS, "relevance", "smallest after enumerate", "unfinished"]]
    for name in DATA_SETS:
        model, X, pairs = datasets.fit_classifier_with_pairs(
            data_directory, name, "xgboost", 100, 4
        )
        explainer = Explainer(model, data=X)
        factories = [partial(explainer.why_above, *pair) for pair in pairs[:question_count]]
        factories[0]().enumerate(limit=1)  # loads PySAT
        column, unfinished_count = [f"{name} ms"], 0
        for compute_answer in ANSWERS.values():
            answers, seconds = time_per_item(compute_answer, (ask() for ask in factories))
            unfinished_count += sum(answer.status != "done" for answer in answers)
            column.append(format_median_and_worst(seconds))

        features = range(X.shape[1])
        runs = [time_call(ask().relevance, feature) for ask in factories for feature in features]
        unfinished_count += sum(relevance is None for relevance, _ in runs)
        column.append(format_median_and_worst([seconds for _, seconds in runs]))

        questions = [ask() for ask in factories]
        for question in questions:
            question.enumerate()
        _, seconds = time_per_item(ANSWERS["smallest"], questions)
        columns.append([*column, format_median_and_worst(seconds), str(unfinished_count)])
    return list(zip(*columns, strict=True))


def compare_top_k_with_pairs(data_directory, name, question_count):
    model, X, pairs = datasets.fit_classifier_with_pairs(data_directory, name, "xgboost", 100, 4)
    explainer, rng = Explainer(model, data=X), np.random.default_rng(0)

    def time_top_k(item_count, rank):
        items = X[rng.choice(len(X), item_count)]
        index = np.argsort(-model.predict_proba(items)[:, 1])[rank]
        return time_call(lambda: explainer.why_top(items, index, TOP_K, vary="all").sufficient())[1]

    pair_seconds = median(time_per_item(partial(prove_pair, explainer), pairs)[1])
    list_seconds = median(time_top_k(ITEM_COUNT, rank) for rank in range(ITEM_COUNT))
    seconds_by_rank = [
        median(time_top_k(ITEM_COUNT, rank) for _ in range(question_count))
        for rank in (0, TOP_K - 1, TOP_K, -1)
    ]
    long_seconds = median(time_top_k(1000, rank) for rank in range(0, 1000, 1000 // question_count))
    ratios = [seconds / pair_seconds for seconds in (list_seconds, *seconds_by_rank, long_seconds)]
    times = format_milliseconds(pair_seconds, 2), format_milliseconds(list_seconds, 1)
    return [name, *times, *(f"{ratio:.1f}" for ratio in ratios)]


def benchmark_top_k(data_directory, question_count):
    """Time a list's proof from its rows, as a multiple of the same for a pair."""
    header = [
        "model",
        "pair ms",
        "list ms",
        "ratio",
        "first",
        "10th",
        "11th",
        "last",
        "1,000 items",
    ]
    rows = [compare_top_k_with_pairs(data_directory, name, question_count) for name in DATA_SETS]
    return [header, *rows]


def benchmark_nonlinear_scores(data_directory, question_count):
    """Time proofs for pairs that are ranked by their class, or by one probability of a softmax."""
    table = [["model", "ranked by", "median (worst) ms", "unfinished"]]
    for settings, target in NONLINEAR_MODELS:
        model, X, rows = datasets.fit_classifier(data_directory, *settings)
        explainer = Explainer(model, data=X, target=target, ordinal=target is None)
        scores = model.predict(rows) if target is None else model.predict_proba(rows)[:, target]
        index_pairs = np.random.default_rng(0).choice(len(rows), (question_count, 2), replace=False)
        pairs = [rows[indices[np.argsort(-scores[indices])]] for indices in index_pairs]
        proofs, seconds = time_per_item(partial(prove_pair, explainer, timeout=10), pairs)
        table.append(
            [
                datasets.describe_classifier(*settings),
                "class" if target is None else "probability",
                format_median_and_worst(seconds),
                str(sum(proof.timed_out for proof in proofs)),
            ]
        )
    return table
