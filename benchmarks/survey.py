"""Every question and answer, on small and large models of each type, through each interface."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.commands import run_command
from benchmarks.measurement import (
    format_milliseconds,
    get_peak_megabytes,
    run_in_new_process,
    time_call,
)
from suffice import Explainer, answer_all
from suffice.api.answer_kinds import ANSWER_KINDS
from suffice.workflows.batch import answer_question

TIMEOUT_SECONDS, CASE_COUNT, ITEM_COUNT = 2, 5, 30
# The two that are left out need a finite space.
KINDS = [kind for kind in ANSWER_KINDS if kind not in ("mistakes", "approximation")]
# The parameter through which a kind gets the features of a proof.
PROOF_PARAMETERS = dict.fromkeys(["check", "margin", "ranges", "error"], "features")
PROOF_PARAMETERS["widen"] = "explanation"
MODELS = {
    "XGBoost 100xd4, 20 features": (datasets.fit_classifier, "german-credit", "xgboost", 100, 4),
    "forest 100xfull, 57 features": (datasets.fit_classifier, "spambase", "forest", 100, None),
    "ranker 1000x63, 136 features": (datasets.fit_ranker_with_rows, "mslr", 1000, 63),
    "network 8-16": (datasets.fit_network, "pima-indians", (16,)),
    "network 34-64-32": (datasets.fit_network, "ionosphere", (64, 32)),
    "black box, 3^8 points": (datasets.fit_black_box, 8),
    "black box, 3^14 points": (datasets.fit_black_box, 14),
}


class Measurement(NamedTuple):
    task: str
    seconds: list[float]  # of each case
    unfinished_count: int
    megabytes: float


def create_question_factories(explainer, model, rows):
    """Return, for each type of question, functions that each ask one case of it anew."""
    scores, rng = explainer.scores(rows), np.random.default_rng(0)
    samples = [rng.choice(len(rows), ITEM_COUNT, replace=False) for _ in range(CASE_COUNT)]
    pairs = [rows[indices[:2][np.argsort(-scores[indices[:2]])]] for indices in samples]
    first_rows = [rows[indices[0]] for indices in samples]
    factories = {
        "above": [partial(explainer.why_above, *pair) for pair in pairs],
        "cutoff": [partial(explainer.why_cutoff, row, scores.mean()) for row in first_rows],
        "top": [partial(explainer.why_top, rows[indices], 0, 10) for indices in samples],
    }
    if hasattr(model, "classes_"):
        factories["class"] = [partial(explainer.why_class, row) for row in first_rows]
    return factories


def build_options(kind, proof):
    """Return the arguments for one kind of answer, with features of `proof` if it needs any."""
    options = {"timeout": TIMEOUT_SECONDS}
    if kind in PROOF_PARAMETERS:
        options[PROOF_PARAMETERS[kind]] = proof.features
    elif kind == "relevance":
        options["feature"] = next(iter(proof.features), 0)
    elif kind == "enumerate":
        options["limit"] = 100
    return options


def measure_model(label, data_directory):
    fit_model, *settings = MODELS[label]
    model, X, rows = fit_model(data_directory, *settings)
    factories = create_question_factories(Explainer(model, X), model, rows)
    results = []
    for question_type, cases in factories.items():
        proofs = [ask().sufficient(timeout=TIMEOUT_SECONDS) for ask in cases]
        for kind in KINDS:
            runs = [
                time_call(answer_question, ask, kind, **build_options(kind, proof))
                for ask, proof in zip(cases, proofs, strict=True)
            ]
            statuses = [answered.status for answered, _ in runs]
            assert "error" not in statuses, runs
            times = [seconds for _, seconds in runs]
            results.append((f"{question_type}, {kind}", times, CASE_COUNT - statuses.count("done")))
    batch, seconds = time_call(answer_all, factories["above"], timeout=TIMEOUT_SECONDS)
    unfinished_count = sum(answered.status != "done" for answered in batch)
    times = [seconds / CASE_COUNT] * CASE_COUNT
    results.append(("answer_all, for each pair", times, unfinished_count))
    measurements = [Measurement(*result, get_peak_megabytes()) for result in results]
    if hasattr(model, "fit"):
        measurements += measure_commands(model, X, rows)
    return measurements


def measure_commands(model, X, rows):
    measurements = []
    options = f"--data data --trust-pickle --timeout {TIMEOUT_SECONDS}"
    with tempfile.TemporaryDirectory() as directory:
        joblib.dump(model, Path(directory, "model"))
        for name, table in {"data": X, "rows": rows[:ITEM_COUNT]}.items():
            pd.DataFrame(table).add_prefix("f").to_csv(Path(directory, name), index=False)
        question = "why-top model rows 0 10"
        for command in (question, f"{question} --report r", "audit model rows"):
            result = run_command(directory, f"{command} {options}")
            task = f"suffice {command}".replace(" model rows", "")
            unfinished_count = 0 if result.is_finished else 1
            measurements.append(
                Measurement(task, [result.seconds], unfinished_count, result.megabytes)
            )
    return measurements


def benchmark_all_answers(data_directory):
    """List the worst first: by the fraction that is unfinished, and then by the median time."""

    def get_severity(result):
        _, measurement = result
        return measurement.unfinished_count / len(measurement.seconds), median(measurement.seconds)

    results = [
        (label, measurement)
        for label in MODELS
        for measurement in run_in_new_process(measure_model, label, data_directory)
    ]
    rows = [
        [
            label,
            measurement.task,
            format_milliseconds(median(measurement.seconds), 1),
            format_milliseconds(max(measurement.seconds), 1),
            f"{measurement.unfinished_count} of {len(measurement.seconds)}",
            f"{measurement.megabytes:.0f}",
        ]
        for label, measurement in sorted(results, key=get_severity, reverse=True)
    ]
    return [["model", "work", "median ms", "worst ms", "unfinished", "peak MB"], *rows]
