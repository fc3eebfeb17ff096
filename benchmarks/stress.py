"""Timeouts and Ctrl-C on hard questions, very many questions, and ten times the usual size."""

import os
import signal
import subprocess
import time
from functools import partial
from statistics import median

import lightgbm as lgb
import numpy as np

from benchmarks import datasets, survey
from benchmarks.measurement import (
    format_milliseconds,
    get_peak_megabytes,
    run_in_new_process,
    time_call,
)
from suffice import Explainer, Range
from suffice.workflows.batch import answer_question

TIMEOUT_SECONDS = 0.3


def fit_slow_black_box(data_directory):
    model, X, rows = datasets.fit_black_box(data_directory, 14)

    def predict_slowly(batch):
        time.sleep(len(batch) / 2500)
        return model(batch)

    return predict_slowly, X, rows


EASY_LABELS = ["XGBoost 100xd4, 20 features", "network 8-16", "black box, 3^8 points"]
HARD_MODELS = {
    **{label: recipe for label, recipe in survey.MODELS.items() if label not in EASY_LABELS},
    "softmax of 10 classes": (datasets.fit_classifier, "pendigits", "xgboost", 200, 6),
    "black box, 0.4 ms a row": (fit_slow_black_box,),
}


def measure_interrupt_latency(function):
    """Return the seconds from a real SIGINT until it is raised, or 0 if `function` ends first."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start_time = time.perf_counter()
    sender = subprocess.Popen(["sh", "-c", f"sleep {TIMEOUT_SECONDS}; kill -INT {os.getpid()}"])
    try:
        function()
        sender.kill()
        sender.wait()
    except KeyboardInterrupt:
        return time.perf_counter() - start_time - TIMEOUT_SECONDS
    return 0


def measure_overruns(label, data_directory):
    fit_model, *settings = HARD_MODELS[label]
    model, X, rows = fit_model(data_directory, *settings)
    explainer = Explainer(model, X, target=1 if hasattr(model, "classes_") else None)
    factories = survey.create_question_factories(explainer, model, rows)
    factories["top of all"] = [partial(explainer.why_top, rows[:100], 0, 10, vary="all")]
    overruns, latencies = {}, {}
    for question_type, (ask, *_) in factories.items():
        proof = ask().sufficient(timeout=TIMEOUT_SECONDS)
        for kind in survey.KINDS:
            options, task = survey.build_options(kind, proof), f"{question_type}, {kind}"
            if kind in ("margin", "ranges", "error"):
                options["features"] = []
            options.pop("limit", None)
            short_options = options | {"timeout": TIMEOUT_SECONDS}
            _, seconds = time_call(answer_question, ask(), kind, **short_options)
            overruns[task] = seconds - TIMEOUT_SECONDS
            if seconds > TIMEOUT_SECONDS / 2:
                answer = partial(answer_question, ask(), kind, **options)
                latencies[task] = measure_interrupt_latency(answer)
    cells = [label, str(len(latencies))]
    for delays in (overruns, latencies):
        worst_task = max(delays, key=delays.get)
        cells += [f"{delays[worst_task]:.2f}", worst_task]
    return cells


def benchmark_deadlines(data_directory):
    """Find the longest delay after a timeout, and after Ctrl-C."""
    header = ["model", "hard calls", "past `timeout`, s", "in", "after Ctrl-C, s", "in"]
    rows = [run_in_new_process(measure_overruns, label, data_directory) for label in HARD_MODELS]
    return [header, *rows]


def measure_long_run(label, data_directory):
    fit_model, *settings = survey.MODELS[label]
    model, X, _ = fit_model(data_directory, *settings)
    explainer, rng, cells = Explainer(model, X), np.random.default_rng(0), [label]
    threshold = explainer.scores(X).mean()
    for question_count in (10_000, 90_000):
        start_time = time.perf_counter()
        for _ in range(question_count):
            row = X[rng.integers(len(X), size=X.shape[1]), np.arange(X.shape[1])]
            explainer.why_cutoff(row, threshold).sufficient()
        seconds = (time.perf_counter() - start_time) / question_count
        cells += [format_milliseconds(seconds, 2), f"{get_peak_megabytes():.0f}"]
    return cells


def benchmark_long_runs(data_directory):
    """Show whether time or memory grows over 100,000 questions to one `Explainer`."""
    header = ["model", "first 10,000: ms each", "peak MB", "up to 100,000: ms each", "peak MB"]
    rows = [run_in_new_process(measure_long_run, label, data_directory) for label in EASY_LABELS]
    return [header, *rows]


def measure_model_size(data_directory, tree_count, copy_count, value_count):
    """Fit to `copy_count` noisy copies of Spambase's columns, and list the first one's values."""
    X, y = datasets.read_binary_task(data_directory, "spambase")
    rng = np.random.default_rng(0)
    X = np.hstack([X * rng.uniform(0.5, 1.5, X.shape) for _ in range(copy_count)])
    model = lgb.LGBMRegressor(
        n_estimators=tree_count, learning_rate=10 / tree_count, n_jobs=1, verbose=-1
    ).fit(X, y)
    domains = {0: np.linspace(0, 5, value_count).tolist(), 1: Range(0, 99)}
    X[:, 0] = 0
    Explainer(model)  # loads the kernels
    explainer, setup_seconds = time_call(Explainer, model, X[:1000], domains=domains)
    pairs = [pair[np.argsort(-model.predict(pair))] for pair in X[rng.choice(len(X), (9, 2))]]
    answer_seconds = [
        median(time_call(explainer.why_above(*pair).ask, kind)[1] for pair in pairs)
        for kind in ("sufficient", "short")
    ]
    sizes = f"{tree_count:,}", str(X.shape[1]), f"{value_count:,}"
    times = map(format_milliseconds, (setup_seconds, *answer_seconds))
    return [*sizes, *times, f"{get_peak_megabytes():.0f}"]


def benchmark_model_sizes(data_directory):
    """Multiply the trees, the features and the listed values by ten, one at a time."""
    sizes = [(300, 1, 10**4), (3000, 1, 10**4), (300, 10, 10**4), (300, 1, 10**5)]
    header = ["trees", "features", "listed values"]
    header += ["Explainer ms", "proof ms", "short ms", "peak MB"]
    return [
        header,
        *(run_in_new_process(measure_model_size, data_directory, *size) for size in sizes),
    ]
