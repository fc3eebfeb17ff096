"""Exact formal attribution, against the same enumeration by MARCO."""

import sys
from statistics import geometric_mean, median

from benchmarks import datasets
from benchmarks.answers import DATA_SETS
from benchmarks.measurement import format_median_and_worst, measure_cpu_time
from suffice import Explainer

QUESTION_COUNT = 50
MARCO_QUESTION_COUNT = 10
SETTINGS = ("xgboost", 100, 4)


def attribute_formally(ask, rows):
    return ask(*rows).compute_attribution("formal")


def enumerate_by_marco(ask, rows):
    return ask(*rows).enumerate(limit=sys.maxsize)


def measure_questions(ask, cases):
    """Return the cells of one row of the table, after its labels."""
    attribute_formally(ask, cases[-1])  # loads the kernels and PySAT
    attributions, seconds, ratios, same_count = [], [], [], 0
    for index, rows in enumerate(cases[:QUESTION_COUNT]):
        attribution, attribution_seconds = measure_cpu_time(attribute_formally, ask, rows)
        attributions.append(attribution)
        seconds.append(attribution_seconds)
        if index < MARCO_QUESTION_COUNT:
            enumeration, marco_seconds = measure_cpu_time(enumerate_by_marco, ask, rows)
            ratios.append(marco_seconds / attribution_seconds)
            same_count += len(enumeration.sufficient) == attribution.proof_count
    counts = [attribution.proof_count for attribution in attributions]
    return [
        format_median_and_worst(seconds),
        f"{median(counts):g} ({max(counts):,})",
        f"{sum(attribution.exact for attribution in attributions)} of {len(attributions)}",
        f"{geometric_mean(ratios):.1f}",
        f"{same_count} of {len(ratios)}",
    ]


def benchmark_formal_attribution(data_directory):
    """Time a new question and its formal attribution, for classes and for pairs."""
    header = ["data", "question", "median (worst) ms", "median (most) proofs", "exact"]
    table = [[*header, "times as fast as MARCO", "same count"]]
    for name in DATA_SETS:
        model, X, pairs = datasets.fit_classifier_with_pairs(data_directory, name, *SETTINGS)
        explainer = Explainer(model, data=X)
        # A pair is in ranked order, so either row alone would favor one class.
        single_rows = [pair[[index % 2]] for index, pair in enumerate(pairs)]
        table.append([name, "class", *measure_questions(explainer.why_class, single_rows)])
        table.append([name, "pair", *measure_questions(explainer.why_above, pairs)])
    return table
