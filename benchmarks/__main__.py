"""The command line: `python -m benchmarks DATA_DIRECTORY`."""

import argparse
import os
from pathlib import Path

# Set these before any library starts its threads. Each benchmark's process inherits them.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

from benchmarks import (  # noqa: E402
    anchors,
    answers,
    attribution,
    black_box,
    classification,
    commands,
    decision_tree,
    falsification,
    forests,
    formal_attribution,
    importing,
    networks,
    pipelines,
    probabilistic_pairs,
    rankers,
    recourse,
    scaling,
    scopes,
    stress,
    survey,
    trees,
    workers,
)
from benchmarks.measurement import run_in_new_process  # noqa: E402
from suffice.rendering.blocks import Table  # noqa: E402

# For each name that `--only` takes: its function, and the options that are passed to it.
BENCHMARKS = {
    "map": (survey.benchmark_all_answers, "data"),
    "black-box": (black_box.benchmark_black_box,),
    "rankers": (rankers.benchmark_rankers, "data"),
    "families": (scopes.benchmark_family_sizes, "data"),
    "scopes": (scopes.benchmark_scopes, "data", "questions"),
    "print": (scopes.benchmark_default_answer, "data", "questions"),
    "shapley-pairs": (attribution.benchmark_pair_attribution, "data"),
    "shapley-rows": (attribution.benchmark_matrix_attribution, "data"),
    "shapley-background": (attribution.benchmark_large_background, "data"),
    "formal": (formal_attribution.benchmark_formal_attribution, "data"),
    "recourse": (recourse.benchmark_against_peers, "data", "questions"),
    "recourse-large": (recourse.benchmark_large_model, "data", "questions"),
    "lender": (recourse.benchmark_lender, "data"),
    "constraints": (recourse.benchmark_constrained_proofs, "data"),
    "veritas": (trees.benchmark_against_veritas, "data", "questions"),
    "forests": (forests.benchmark_forests, "data", "questions"),
    "sizes": (forests.benchmark_proof_sizes, "data", "questions"),
    "workers": (workers.benchmark_workers, "data"),
    "networks": (networks.benchmark_networks, "data", "questions"),
    "pipelines": (pipelines.benchmark_pipelines, "data", "questions"),
    "scaling": (scaling.benchmark_scaling,),
    "imports": (importing.benchmark_imports, "data"),
    "commands": (commands.benchmark_commands, "data"),
    "methods": (answers.benchmark_minimizers, "data", "questions"),
    "answers": (answers.benchmark_answer_kinds, "data", "questions"),
    "lists": (answers.benchmark_top_k, "data", "questions"),
    "curves": (answers.benchmark_nonlinear_scores, "data", "questions"),
    "pyxai": (classification.benchmark_against_pyxai, "data", "questions", "pyxai"),
    "poster": (decision_tree.benchmark_against_poster, "data"),
    "one-tree": (decision_tree.benchmark_selection_methods, "data"),
    "short-pairs": (probabilistic_pairs.benchmark_against_plain_ascent, "data", "questions"),
    "anchors": (anchors.benchmark_against_anchors, "data", "questions"),
    "many-rows": (probabilistic_pairs.benchmark_background_sizes, "data"),
    "attack": (falsification.benchmark_falsification, "data"),
    "deadlines": (stress.benchmark_deadlines, "data"),
    "endurance": (stress.benchmark_long_runs, "data"),
    "growth": (stress.benchmark_model_sizes, "data"),
}
# These do all their work in one process, so they get a new one. The others start their own.
SINGLE_PROCESS_BENCHMARKS = {
    *("black-box", "sizes", "pipelines", "imports", "methods"),
    *("answers", "lists", "curves", "poster", "one-tree"),
    *("families", "scopes", "print", "formal"),
    *("recourse", "recourse-large", "lender", "constraints"),
    *("shapley-pairs", "shapley-rows", "shapley-background"),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "data", type=Path, metavar="DATA_DIRECTORY", help="with the data sets, in ltr/ and tabular/"
)
parser.add_argument("--questions", type=int, default=20, help="for each model, against a peer")
parser.add_argument("--only", choices=BENCHMARKS, nargs="+", default=[*BENCHMARKS])
parser.add_argument("--pyxai", type=Path, help="the Python of an environment that has PyXAI")
options = parser.parse_args()

for name in options.only:
    function, *option_names = BENCHMARKS[name]
    arguments = [getattr(options, option_name) for option_name in option_names]
    if name in SINGLE_PROCESS_BENCHMARKS:
        table = run_in_new_process(function, *arguments)
    else:
        table = function(*arguments)
    print(f"{name}\n\n{Table(table)}\n", flush=True)
