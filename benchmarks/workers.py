"""Two processes against one, beside the machine's speedup on work that shares nothing."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks import datasets
from benchmarks.measurement import time_per_item
from suffice import Explainer, answer_all, audit

# The data set, the number of trees and of leaves, and the number of rows to explain.
RANKERS = [("mq2008", 100, 31, 5000), ("mq2008", 500, 31, 2000), ("mslr", 1000, 63, 500)]


def run_busy_loop(n_jobs):
    Parallel(n_jobs)(delayed(sum)(range(10**7)) for _ in range(40))


def answer_adjacent_pairs(explainer, rows, n_jobs):
    ranked = rows[np.argsort(-explainer.scores(rows))]
    answer_all(map(explainer.why_above, ranked[:-1], ranked[1:], strict=True), n_jobs=n_jobs)


def audit_queries(explainer, rows, n_jobs):
    with tempfile.TemporaryDirectory() as directory:
        queries = np.arange(len(rows)) // 50
        audit(explainer, rows, queries=queries, path=Path(directory, "audit"), n_jobs=n_jobs)


def benchmark_workers(data_directory):
    """Take the better of two times, so that the workers' start-up does not count."""
    tasks = {"a bare loop": run_busy_loop}
    for name, tree_count, leaf_count, row_count in RANKERS:
        model, X, _ = datasets.fit_ranker(data_directory, name, tree_count, leaf_count)
        explainer = Explainer(model, X)
        size = f"{name.upper()} {tree_count}x{leaf_count}, {row_count:,} rows"
        tasks[f"answer_all, {size}"] = partial(answer_adjacent_pairs, explainer, X[:row_count])
        tasks[f"audit, {size}"] = partial(audit_queries, explainer, X[:row_count])
    table = [["work", "one process s", "two s", "ratio"]]
    for label, run_task in tasks.items():
        serial, parallel = np.min([time_per_item(run_task, (1, 2))[1] for _ in range(2)], axis=0)
        table.append([label, f"{serial:.1f}", f"{parallel:.1f}", f"{serial / parallel:.2f}"])
    return table
