"""`short` with `max_error`, against Anchors at the same target precision."""

from statistics import geometric_mean, mean, median

import numpy as np

from benchmarks import datasets
from benchmarks.measurement import format_milliseconds, run_in_new_process, time_per_item
from suffice import Explainer

MODELS = [
    ("german-credit", "forest", 100, None),
    ("pima-indians", "forest", 100, None),
    ("spambase", "forest", 100, None),
    ("adult", "forest", 100, 8),
    ("german-credit", "xgboost", 100, 4),
    ("spambase", "xgboost", 100, 6),
    ("biodegradation", "lightgbm", 100, 6),
    ("adult", "lightgbm", 100, 6),
]
MAX_ERROR = 0.05
TEST_SAMPLE_COUNT = 20_000


def create_peer(X, categories):
    from anchor.anchor_tabular import AnchorTabularExplainer

    class RuleKeepingExplainer(AnchorTabularExplainer):
        def add_names_to_exp(self, row, explanation, conditions):
            explanation["rule"] = explanation["feature"]  # which the base class overwrites
            super().add_names_to_exp(row, explanation, conditions)

    return RuleKeepingExplainer("01", list(map(str, range(X.shape[1]))), X, categories)


def compare_on_model(data_directory, question_count, settings):
    model, X, rows = datasets.fit_classifier(data_directory, *settings)
    _, _, categories = datasets.read_coded_task(data_directory, settings[0])
    rows, rng = rows[:question_count], np.random.default_rng(0)
    explainer, peer = Explainer(model, data=X), create_peer(X, categories)

    def select_features(row):
        return explainer.why_class(row).short(len(row), max_error=MAX_ERROR, over="data").features

    def find_anchor(row):
        return peer.explain_instance(row, model.predict, 1 - MAX_ERROR)

    def estimate_error(row, features):
        is_fixed = np.isin(range(len(row)), features)
        samples = np.where(is_fixed, row, rng.choice(X, TEST_SAMPLE_COUNT))
        return np.mean(model.predict(samples) != model.predict([row]))

    def estimate_anchor_error(row, anchor):
        """Use the peer's own way of sampling rows that satisfy a rule."""
        sample_rows, _ = peer.get_sample_fn(row, model.predict)
        _, _, is_same_class = sample_rows(anchor.exp_map["rule"], TEST_SAMPLE_COUNT)
        return 1 - np.mean(is_same_class)

    def estimate_anchor_error_on_real_rows(row, anchor):
        """Use the rows that satisfy the rule as they are; NaN if there are none."""
        sample_rows, _ = peer.get_sample_fn(row, model.predict)
        _, conditions, is_same_class = sample_rows([], TEST_SAMPLE_COUNT)
        is_same_class = is_same_class[conditions[:, anchor.exp_map["rule"]].all(axis=1)]
        return 1 - is_same_class.mean() if len(is_same_class) else np.nan

    np.random.seed(0)  # the peer samples from NumPy's global generator
    feature_sets, seconds = time_per_item(select_features, rows)
    anchors, peer_seconds = time_per_item(find_anchor, rows)
    errors = list(map(estimate_error, rows, feature_sets, strict=True))
    peer_errors = list(map(estimate_anchor_error, rows, anchors, strict=True))
    real_errors = list(map(estimate_anchor_error_on_real_rows, rows, anchors, strict=True))
    summaries = mean(errors), mean(peer_errors), max(errors), max(peer_errors)
    return [
        datasets.describe_classifier(*settings),
        format_milliseconds(median(seconds), 1),
        format_milliseconds(max(seconds)),
        format_milliseconds(median(peer_seconds)),
        f"{geometric_mean(np.divide(peer_seconds, seconds)):.1f}",
        f"{mean(map(len, feature_sets)):.1f}",
        f"{mean(len(set(anchor.features())) for anchor in anchors):.1f}",
        *(f"{error:.3f}" for error in (*summaries, np.nanmean(real_errors))),
    ]


def benchmark_against_anchors(data_directory, question_count):
    """Compare times, sizes, and errors on fresh samples."""
    header = ["model", "median ms", "worst ms", "Anchors median ms", "ratio", "size", "Anchors'"]
    header += ["mean error", "Anchors'", "worst error", "Anchors'", "Anchors' on real rows"]
    rows = [
        run_in_new_process(compare_on_model, data_directory, question_count, settings)
        for settings in MODELS
    ]
    mean_ratio = geometric_mean(float(row[header.index("ratio")]) for row in rows)
    return [header, *rows, ["geometric mean", "", "", "", f"{mean_ratio:.1f}", *[""] * 7]]
