"""Shapley values against LightGBM's `pred_contrib`, `shap` and, if it is installed, Woodelf."""

import contextlib
import io
from importlib.util import find_spec
from statistics import median

import numpy as np
import pandas as pd
import shap

from benchmarks import datasets
from benchmarks.measurement import format_milliseconds, time_call, time_per_item
from suffice import Explainer

RANKERS = [("mq2008", 100, 31), ("mslr", 100, 31), ("mslr", 300, 31)]
CLASSIFIERS = [("adult", "xgboost", 100, 4)]
LARGE_BACKGROUND_CLASSIFIERS = [("adult", "xgboost", 100, 6), ("adult", "xgboost", 300, 6)]
ROW_COUNT = 1000  # of the foreground, and of the background
WARM_QUESTION_COUNT = 3


def measure_pairs(model, X, pairs):
    explainer, runs = Explainer(model, data=X), []
    for pair in pairs:
        question, question_seconds = time_call(explainer.why_above, *pair)
        _, seconds = time_call(question.compute_attribution)
        _, peer_seconds = time_call(model.booster_.predict, pair, pred_contrib=True, num_threads=1)
        runs.append((question_seconds, seconds, peer_seconds))
    medians = np.median(runs, axis=0)
    cells = [format_milliseconds(seconds, 2) for seconds in medians]
    return [str(len(pairs)), *cells, f"{medians[2] / medians[1]:.1f}"]


def benchmark_pair_attribution(data_directory):
    """Time `compute_attribution()` on a new question about the first and the eighth result."""
    table = [["model", "pairs", "why_above ms", "attribution ms", "pred_contrib ms", "speedup"]]
    for settings in RANKERS:
        cells = measure_pairs(*datasets.fit_ranker_with_pairs(data_directory, *settings))
        table.append([datasets.describe_ranker(*settings), *cells])
    return table


def run_shap(model, rows, background):
    masker = shap.maskers.Independent(background, max_samples=len(background))  # the default is 100
    explainer = shap.TreeExplainer(model, masker, feature_perturbation="interventional")
    return explainer.shap_values(rows, check_additivity=False)


def run_woodelf(model, rows, background):
    from woodelf import WoodelfExplainer

    columns = [f"f{index}" for index in range(rows.shape[1])]
    rows, background = (pd.DataFrame(table, columns=columns) for table in (rows, background))
    return np.asarray(WoodelfExplainer(model, background).shap_values(rows))


def measure_matrix(model, X, rows):
    rows, background = np.concatenate([rows, X[::-1]])[:ROW_COUNT], X[:ROW_COUNT]
    Explainer(model, background).compute_attributions(rows[:1])  # loads the kernels
    values, seconds = time_call(lambda: Explainer(model, background).compute_attributions(rows))
    cells = [f"{seconds:.2f}"]
    for run_peer in run_shap, run_woodelf if find_spec("woodelf") else None:
        if run_peer is None:
            cells += ["not installed", ""]
            continue
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            run_peer(model, rows[:1], background[:2])
            peer_values, peer_seconds = time_call(run_peer, model, rows, background)
        cells.append(f"{peer_seconds:.2f} ({peer_seconds / seconds:.1f}x)")
        cells.append(f"{abs(values - peer_values).max():.0e}")
    return cells


def benchmark_matrix_attribution(data_directory):
    """Time 1,000 rows against 1,000 background rows, from the fitted model to the values."""
    table = [["model", "s", "shap s", "max difference", "woodelf s", "max difference"]]
    for settings in CLASSIFIERS:
        cells = measure_matrix(*datasets.fit_classifier(data_directory, *settings))
        table.append([datasets.describe_classifier(*settings), *cells])
    return table


def measure_large_background(model, X, rows):
    explainer = Explainer(model, np.concatenate([X, rows]))
    explainer.compute_attributions(rows[:1], over=X[:1])  # loads the kernels
    _, (first_seconds, *later_seconds) = time_per_item(
        lambda row: explainer.why_class(row).compute_attribution(timeout=None),
        rows[: 1 + WARM_QUESTION_COUNT],
    )
    row_count = f"{len(X) + len(rows):,}"
    return [row_count, *map(format_milliseconds, (first_seconds, median(later_seconds)))]


def benchmark_large_background(data_directory):
    """Time `why_class(x).compute_attribution()` against all the rows of a data set."""
    table = [["model", "background rows", "first call ms", "later calls ms"]]
    for settings in LARGE_BACKGROUND_CLASSIFIERS:
        cells = measure_large_background(*datasets.fit_classifier(data_directory, *settings))
        table.append([datasets.describe_classifier(*settings), *cells])
    return table
