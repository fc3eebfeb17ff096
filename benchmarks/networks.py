"""Proofs of a ReLU network's class, against deletion loops over HiGHS and Marabou."""

import time
import warnings
from functools import partial
from importlib.util import find_spec
from statistics import median

from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import read_binary_task
from benchmarks.measurement import format_milliseconds, run_in_new_process
from benchmarks.peers import network_solvers
from suffice import Explainer, Range

# The data set, the number of its leading features to use, and the hidden layers' widths.
MODELS = [
    ("pendigits", 16, (32, 32)),
    ("segmentation", 19, (64, 32)),
    ("ionosphere", 30, (64, 32)),
    ("sonar", 25, (48, 48)),
    ("biodegradation", 30, (64, 64)),
]
TIMEOUT_SECONDS = 10
PEER_QUESTION_COUNT = 3
PEERS = {"HiGHS": (network_solvers.solve_with_highs, 60)}  # each with its timeout
if find_spec("maraboupy"):
    PEERS["Marabou"] = network_solvers.solve_with_marabou, 20


def measure_cpu_time(function, *arguments):
    """Return the result of a call, and its CPU seconds."""
    start_time = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start_time


def summarize_runs(runs):
    median_seconds = median(seconds for _, seconds in runs)
    unfinished_count = sum(not proof.optimal for proof, _ in runs)
    return f"{format_milliseconds(median_seconds)} ({unfinished_count})"


def format_ratio(proof, peer_features, ratio):
    if not proof.optimal:
        return "unfinished"
    if peer_features is None:
        return f">{ratio:.0f}"
    return f"{ratio:.0f}" if peer_features == proof.features else f"other set: {ratio:.0f}"


def compare_on_network(data_directory, name, feature_count, hidden_widths, question_count):
    X, y = read_binary_task(data_directory, name)
    X = StandardScaler().fit_transform(X[:, :feature_count])
    training_rows, rows, y, _ = train_test_split(X, y, test_size=0.2, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        model = MLPClassifier(hidden_widths, random_state=0).fit(training_rows, y)
    lows, highs = X.min(axis=0), X.max(axis=0)
    explainer = Explainer(model, domains=dict(enumerate(map(Range, lows, highs, strict=True))))

    def prove_class(row, order):
        return explainer.why_class(row).sufficient(timeout=TIMEOUT_SECONDS, order=order)

    rows = rows[:question_count]
    ordered_runs = [measure_cpu_time(prove_class, row, range(feature_count)) for row in rows]
    default_runs = [measure_cpu_time(prove_class, row, None) for row in rows]
    shape = "-".join(map(str, (feature_count, *hidden_widths)))
    cells = [f"{name}, {shape}", summarize_runs(ordered_runs), summarize_runs(default_runs)]
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    for solve, timeout in PEERS.values():
        ratios = []
        for row, (proof, seconds) in zip(rows, ordered_runs[:PEER_QUESTION_COUNT], strict=False):
            has_counterexample = partial(solve, layers, 1 if model.predict([row])[0] else -1)
            peer_features, peer_seconds = measure_cpu_time(
                network_solvers.run_deletion, has_counterexample, row, lows, highs, timeout
            )
            ratios.append(format_ratio(proof, peer_features, peer_seconds / seconds))
        cells.append(", ".join(ratios))
    return cells


def benchmark_networks(data_directory, question_count):
    """Time proofs on standardized features, each free over its whole range."""
    header = ["network", "median ms (unfinished)", "with no order"]
    header += [f"times {name}" for name in PEERS]
    rows = [
        run_in_new_process(compare_on_network, data_directory, *settings, question_count)
        for settings in MODELS
    ]
    return [header, *rows]
