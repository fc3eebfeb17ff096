"""`short` on search rankers, against plain greedy ascent through the model's own `predict`."""

from functools import partial
from statistics import geometric_mean, mean, median

import numpy as np

from benchmarks import datasets
from benchmarks.measurement import (
    format_milliseconds,
    get_peak_megabytes,
    run_in_new_process,
    time_call,
    time_per_item,
)
from suffice import Explainer

RANKERS = [("mq2008", 100, 31), ("mslr", 100, 31), ("mslr", 1000, 63)]
BACKGROUND_ROW_COUNT, MAX_SIZE = 500, 5


def run_plain_ascent(model, background, pair):
    """Return the least error, with one `predict` for each row and step, on the used features."""
    feature_count = background.shape[1]
    is_fixed, min_error = np.zeros(feature_count, bool), 1.0
    candidates = np.flatnonzero(model.feature_importances_).tolist()

    def predict_sorted(masks, row):
        samples = np.where(masks[:, None], row, background).reshape(-1, feature_count)
        return np.sort(model.predict(samples).reshape(len(masks), -1))

    for _ in range(MAX_SIZE):
        masks = is_fixed | np.eye(feature_count, dtype=bool)[candidates]
        scores_a, scores_b = (predict_sorted(masks, row) for row in pair)
        mistakes = [a.searchsorted(b).sum() for a, b in zip(scores_a, scores_b, strict=True)]
        is_fixed[candidates.pop(np.argmin(mistakes))] = True
        min_error = min(min_error, min(mistakes) / len(background) ** 2)
        if not min_error:
            break
    return min_error


def compare_on_ranker(data_directory, question_count, settings):
    model, X, pairs = datasets.fit_ranker_with_pairs(data_directory, *settings)
    background = X[np.random.default_rng(0).choice(len(X), BACKGROUND_ROW_COUNT, replace=False)]
    explainer = Explainer(model, data=background)
    pairs = pairs[: question_count if model.n_estimators <= 100 else 3]
    plain_errors, plain_seconds = time_per_item(partial(run_plain_ascent, model, background), pairs)

    def compute_error(method, pair):
        return explainer.why_above(*pair).short(MAX_SIZE, method=method).error.value

    rows = []
    for method in ("auto", "ascent"):
        errors, seconds = time_per_item(partial(compute_error, method), pairs)
        better_count = sum(np.less(errors, plain_errors))
        worse_count = sum(np.greater(errors, plain_errors))
        rows.append(
            [
                datasets.describe_ranker(*settings),
                method,
                format_milliseconds(median(seconds), 1),
                format_milliseconds(max(seconds), 1),
                format_milliseconds(median(plain_seconds)),
                f"{geometric_mean(np.divide(plain_seconds, seconds)):.1f}",
                f"{mean(errors):.4f}",
                f"{mean(plain_errors):.4f}",
                f"{better_count} and {worse_count} of {len(pairs)}",
            ]
        )
    return rows


def benchmark_against_plain_ascent(data_directory, question_count):
    """Compare times and errors on the same background rows."""
    header = ["model", "method", "median ms", "worst ms", "plain median ms", "ratio", "mean error"]
    table = [[*header, "plain's", "better and worse"]]
    for settings in RANKERS:
        table += run_in_new_process(compare_on_ranker, data_directory, question_count, settings)
    return table


def measure_background_size(data_directory, row_count):
    model, X, pairs = datasets.fit_ranker_with_pairs(data_directory, "mslr", 100, 31)
    rng = np.random.default_rng(0)
    background = X[rng.integers(len(X), size=row_count)]
    for column in background.T:
        column *= rng.normal(1, 0.01, row_count)
    explainer, setup_seconds = time_call(Explainer, model, background)
    questions = (explainer.why_above(*pair) for pair in pairs[:11])
    answers, seconds = time_per_item(lambda question: question.short(), questions)
    return [
        f"{row_count:,}",
        f"{background.nbytes / 2**20:.0f}",
        *map(format_milliseconds, (setup_seconds, seconds[0], median(seconds[1:]))),
        "yes" if all(answer.error.exact for answer in answers) else "no",
        f"{get_peak_megabytes():.0f}",
    ]


def benchmark_background_sizes(data_directory):
    """Time `short` over up to a million noisy copies of MSLR's rows."""
    header = ["rows", "data MB", "Explainer ms", "first short ms", "later ms", "exact", "peak MB"]
    rows = [
        run_in_new_process(measure_background_size, data_directory, 10**exponent)
        for exponent in (3, 4, 5, 6)
    ]
    return [header, *rows]
