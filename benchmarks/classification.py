"""`why_class(x).sufficient()` against PyXAI, which runs in an environment of its own."""

import json
import pickle
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean, mean, median

import numpy as np

from benchmarks import datasets
from benchmarks.measurement import format_milliseconds, run_in_new_process, time_per_item
from suffice import Explainer

PEER_SCRIPT = Path(__file__).parent / "peers" / "pyxai_script.py"
MODELS = [
    ("adult", "xgboost", 100, 4),
    ("german-credit", "xgboost", 100, 4),
    ("spambase", "xgboost", 100, 6),
    ("ionosphere", "xgboost", 50, 4),
    ("adult", "forest", 100, 6),
    ("german-credit", "forest", 100, 6),
    ("ionosphere", "forest", 100, None),
    ("wine-quality-red", "forest", 100, 6),
]
# The greedy methods get no time limit, since they would restart until it expires.
PEER_METHODS = {
    "xgboost": {
        "tree-specific": ("tree_specific_reason", {}),
        "the same, one try": ("tree_specific_reason", {"n_iterations": 1}),
    },
    "forest": {
        "sufficient": ("sufficient_reason", {"time_limit": 10}),
        "majoritary": ("majoritary_reason", {}),
        "the same, one try": ("majoritary_reason", {"n_iterations": 1}),
    },
}


def run_peer(python, model, rows, methods):
    """Return, for each method and row: the seconds, the feature count, and whether it timed out."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "job").write_bytes(pickle.dumps((model, rows, methods)))
        arguments = [python.absolute(), "-P", PEER_SCRIPT, directory]
        subprocess.run(arguments, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(directory, "results").read_text())


def compare_on_model(data_directory, settings, question_count, python):
    _, library, _, _ = settings
    model, X, rows = datasets.fit_classifier(data_directory, *settings)
    explainer, rows, methods = (
        Explainer(model, data=X),
        rows[:question_count],
        PEER_METHODS[library],
    )
    explainer.why_class(rows[0]).sufficient()
    proofs, seconds = time_per_item(lambda row: explainer.why_class(row).sufficient(), rows)
    leading_cells = [
        datasets.describe_classifier(*settings),
        format_milliseconds(median(seconds), 2),
        f"{mean(len(proof.features) for proof in proofs):.1f}",
    ]
    table = []
    for label, runs in zip(
        methods, run_peer(python, model, rows, [*methods.values()]), strict=True
    ):
        peer_seconds, sizes, timeouts = zip(*runs, strict=True)
        prefix = ">" if any(timeouts) else ""
        ratio = geometric_mean(np.divide(peer_seconds, seconds))
        figures = format_milliseconds(median(peer_seconds), 1), f"{mean(sizes):.1f}"
        table.append([*leading_cells, label, *figures, f"{prefix}{ratio:.1f}"])
        leading_cells = ["", "", ""]
    return table


def benchmark_against_pyxai(data_directory, question_count, python):
    """Compare times and sizes with each of PyXAI's methods, run by the interpreter `python`."""
    if python is None:
        return [["Skipped: `--pyxai` names no Python."]]
    table = [["model", "median ms", "features", "PyXAI's reason", "median ms", "features", "ratio"]]
    for settings in MODELS:
        table += run_in_new_process(
            compare_on_model, data_directory, settings, question_count, python
        )
    return table
