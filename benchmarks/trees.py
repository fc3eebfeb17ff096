"""`sufficient` on tree ensembles, against deletion over Veritas."""

from contextlib import suppress
from functools import partial
from statistics import geometric_mean, median

import numpy as np

from benchmarks import datasets
from benchmarks.measurement import (
    format_milliseconds,
    get_peak_megabytes,
    run_in_new_process,
    time_best_call,
)
from suffice import Explainer

PEER_TIMEOUT_SECONDS = 10
RANKERS = [("mq2008", 100, 31), ("mslr", 100, 31)]
CLASSIFIERS = [
    ("spambase", "XGBoost", 100, 6),
    ("biodegradation", "LightGBM", 300, 6),
    ("ionosphere", "XGBoost", 100, 4),
    ("german-credit", "XGBoost", 200, 4),
    ("adult", "LightGBM", 100, 6),
    ("magic-gamma", "XGBoost", 300, 6),
    ("pima-indians", "LightGBM", 100, 4),
    ("sonar", "forest", 100, 6),
    ("compas", "forest", 100, 6),
]
MODELS = {
    datasets.describe_ranker(*settings): (datasets.fit_ranker_with_pairs, *settings)
    for settings in RANKERS
} | {
    datasets.describe_classifier(name, library, *size): (
        datasets.fit_classifier_with_pairs,
        name,
        library.lower(),
        *size,
    )
    for name, library, *size in CLASSIFIERS
}


def time_peer(peer, model, rows, order):
    """Return the peer's features, or None if it timed out, and its faster formulation's seconds."""
    if len(rows) == 1:
        checks = [partial(peer.check_class, bool(model.predict(rows)[0]))]
    else:
        checks = [peer.check_pair_separately, peer.check_pair_jointly]
    features, min_seconds = None, PEER_TIMEOUT_SECONDS
    for check in checks:
        with suppress(TimeoutError):
            features, seconds = time_best_call(peer.run_deletion, check, rows, order, min_seconds)
            min_seconds = min(min_seconds, seconds)
    return features, min_seconds


def compare_on_model(label, data_directory, question_count):
    """Return a row for pairs and, for a classifier, one for classes."""
    fit_model, *settings = MODELS[label]
    model, X, pairs = fit_model(data_directory, *settings)
    explainer, order = Explainer(model, data=X), range(X.shape[1])
    cases = {"pair": pairs[:question_count]}
    if hasattr(model, "classes_"):  # take the higher and the lower row in turn
        cases["class"] = [pair[[index % 2]] for index, pair in enumerate(cases["pair"])]

    def find_proof(rows):
        ask = explainer.why_above if len(rows) == 2 else explainer.why_class
        return ask(*rows).sufficient(order=order)

    for group in cases.values():
        find_proof(group[0])  # warms the caches
    runs = {name: [time_best_call(find_proof, rows) for rows in cases[name]] for name in cases}
    megabytes = get_peak_megabytes()

    # Import the peer only now, so that it does not count towards the peak memory.
    from benchmarks.peers.veritas_deletion import VeritasExplainer

    peer, table = VeritasExplainer(explainer.bound_model.model), []
    for name, group in cases.items():
        proofs, seconds = zip(*runs[name], strict=True)
        peer_runs = [time_peer(peer, model, rows, order) for rows in group]
        peer_sets, peer_seconds = zip(*peer_runs, strict=True)
        prefix = ">" if None in peer_sets else ""
        same_count = sum(
            features == proof.features for features, proof in zip(peer_sets, proofs, strict=True)
        )
        table.append(
            [
                label,
                name,
                format_milliseconds(median(seconds), 2),
                format_milliseconds(max(seconds), 1),
                format_milliseconds(median(peer_seconds), 1),
                f"{prefix}{geometric_mean(np.divide(peer_seconds, seconds)):.1f}",
                f"{same_count} of {len(peer_sets) - peer_sets.count(None)}",
                str(sum(not proof.optimal for proof in proofs)),
                f"{megabytes:.0f}",
            ]
        )
    return table


def benchmark_against_veritas(data_directory, question_count):
    """Compare deletion in column order, which must give both tools the same set."""
    header = ["model", "question", "median ms", "worst ms", "Veritas median ms", "ratio"]
    header += ["same sets", "unfinished", "peak MB"]
    rows = []
    for label in MODELS:
        rows += run_in_new_process(compare_on_model, label, data_directory, question_count)
    mean_ratio = geometric_mean(float(row[header.index("ratio")].lstrip(">")) for row in rows)
    return [header, *rows, ["geometric mean", *[""] * 4, f">{mean_ratio:.1f}", *[""] * 3]]
