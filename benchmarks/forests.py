"""scikit-learn's default forest on every data set, and how far a proof is from the smallest."""

from functools import partial
from statistics import mean, median

import numpy as np

from benchmarks import datasets
from benchmarks.measurement import (
    format_milliseconds,
    get_peak_megabytes,
    run_in_new_process,
    time_per_item,
)
from suffice import Explainer

DATA_SETS = """adult ann-thyroid bank-marketing biodegradation compas german-credit glass ionosphere
magic-gamma obesity online-shoppers pendigits pima-indians segmentation sonar spambase
students-dropout wine-quality-red wine-quality-white"""
SIZE_DATA_SETS = ["adult", "german-credit", "compas", "magic-gamma", "ionosphere", "pima-indians"]
TIMEOUT_SECONDS = 10


def create_question_factories(model, X, rows, question_count):
    """Return factories of class questions, and of pairs by the most common class's probability."""
    explainer = Explainer(model, X, target=np.bincount(model.predict(X)).argmax())
    pairs = np.random.default_rng(0).choice(rows, (question_count, 2))
    pairs = [pair[np.argsort(-explainer.scores(pair))] for pair in pairs]
    class_factories = [partial(explainer.why_class, row) for row in rows[:question_count]]
    return class_factories, [partial(explainer.why_above, *pair) for pair in pairs]


def measure_forest(data_directory, name, question_count):
    model, X, rows = datasets.fit_classifier(data_directory, name, "forest", 100, None)
    cells = [name, str(X.shape[1]), str(len(model.classes_))]
    for factories in create_question_factories(model, X, rows, question_count):
        _, times = time_per_item(lambda ask: ask().sufficient(timeout=TIMEOUT_SECONDS), factories)
        cells += [format_milliseconds(median(times)), format_milliseconds(max(times))]
        cells.append(str(sum(seconds > 2 for seconds in times)))
    return [*cells, f"{get_peak_megabytes():.0f}"]


def benchmark_forests(data_directory, question_count):
    """Time proofs of classes and of pairs on fully grown forests."""
    header = ["data", "features", "classes", "class: median ms", "worst", "over 2 s"]
    header += ["pair: median ms", "worst", "over 2 s", "peak MB"]
    rows = [
        run_in_new_process(measure_forest, data_directory, name, question_count)
        for name in DATA_SETS.split()
    ]
    return [header, *rows]


def benchmark_proof_sizes(data_directory, question_count):
    """Compare the sizes of proofs, on the questions whose smallest proof is found in time."""
    table = [["data", "questions", "in column order", "with no order", "smallest", "most over it"]]
    for name in SIZE_DATA_SETS:
        model, X, rows = datasets.fit_classifier(data_directory, name, "xgboost", 100, 4)
        class_factories, pair_factories = create_question_factories(model, X, rows, question_count)
        sizes = []
        for ask in class_factories + pair_factories:
            proofs = [ask().sufficient(order=order) for order in ([], None)]
            smallest = ask().smallest(timeout=TIMEOUT_SECONDS)
            if smallest.optimal:
                sizes.append([len(proof.features) for proof in (*proofs, smallest)])
        means = (f"{mean(column):.1f}" for column in zip(*sizes, strict=True))
        max_excess = max(default_size - min_size for _, default_size, min_size in sizes)
        table.append([name, str(len(sizes)), *means, str(max_excess)])
    return table
