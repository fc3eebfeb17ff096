"""Pairwise explanations with the default options, on rankers of production size."""

from statistics import mean, median

from benchmarks import datasets
from benchmarks.measurement import (
    format_milliseconds,
    get_peak_megabytes,
    run_in_new_process,
    time_per_item,
)
from suffice import Explainer

RANKERS = [("mq2008", 100, 31), ("mq2008", 500, 31), ("mslr", 100, 31), ("mslr", 1000, 63)]
RANK_PAIRS = {"1st, 2nd": [0, 1], "1st, 8th": [0, 7], "1st, last": [0, -1]}
SHORT_PAIR_COUNT = 10


def measure_ranker(data_directory, settings):
    model, X, rankings = datasets.fit_ranker(data_directory, *settings)
    explainer, rows = Explainer(model, data=X), []

    def time_answers(pairs, kind, **options):
        return time_per_item(lambda pair: explainer.why_above(*pair).ask(kind, **options), pairs)

    for label, ranks in RANK_PAIRS.items():
        pairs = [items[ranks] for items in rankings]
        proofs, seconds = time_answers(pairs, "sufficient")
        column_order_proofs, _ = time_answers(pairs, "sufficient", order=[])
        _, short_seconds = time_answers(pairs[:SHORT_PAIR_COUNT], "short")
        short_median = format_milliseconds(median(short_seconds))
        rows.append(
            [
                datasets.describe_ranker(*settings),
                f"{len(pairs)} of {label}",
                format_milliseconds(median(seconds), 1),
                format_milliseconds(max(seconds), 1),
                str(sum(not proof.optimal for proof in proofs)),
                f"{mean(len(proof.features) for proof in proofs):.1f} of {X.shape[1]}",
                f"{mean(len(proof.features) for proof in column_order_proofs):.1f}",
                f"{short_median} ({format_milliseconds(max(short_seconds))})",
                f"{get_peak_megabytes():.0f}",
            ]
        )
    return rows


def benchmark_rankers(data_directory):
    """Time `sufficient` and `short` for the top result of each test query against three others."""
    header = ["model", "pairs", "median ms", "worst ms", "unfinished", "mean size"]
    table = [[*header, "in column order", "short ms (worst)", "peak MB"]]
    for settings in RANKERS:
        table += run_in_new_process(measure_ranker, data_directory, settings)
    return table
