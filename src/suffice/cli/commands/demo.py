"""The `demo` command: the case study, with its results beside the published ones."""

import math
import time
from collections import Counter
from types import SimpleNamespace
from typing import Any

from sklearn.metrics import accuracy_score, f1_score

from suffice.api.explainer import Explainer
from suffice.api.question import Question
from suffice.cli import case_study
from suffice.cli.output import PARAMETER_NAMES
from suffice.rendering.blocks import Table
from suffice.rendering.text.summary import format_summary
from suffice.results.explanations import Explanation

TARGET_CLASS = "recurrence-events"
# The number of the paper's 1,000 pairs whose explanation has each size.
PUBLISHED_SIZE_COUNTS = {4: 1, 5: 62, 6: 259, 7: 393, 8: 236, 9: 49}
INTRODUCTION = """\
A 43-64-32-1 network, trained on 80% of 286 breast-cancer patients, ranks patients by
the probability that the cancer comes back. Of {pairs:,} random pairs of the {profiles:,}
possible profiles, this one has the shortest explanation."""
MARGIN_TABLE_CAPTION = """\
These are all the explanations of that pair. The margin is the least lead that A keeps,
which the paper calls the score."""
DEFAULT_ANSWER_CAPTION = "A why-above command gives this default answer for the same pair."
CREDITS = """\
Paper: Chiariello and Marques-Silva, Formal Explanations of Black-Box Ranking Functions.
Its network's weights are not published, and its times are from its authors' machine.
Data: M. Zwitter and M. Soklic, Institute of Oncology, Ljubljana (1988); UCI, CC BY 4.0."""


def run_demo(pair_count: int, seed: int) -> str:
    """Train the case study's network, and explain random pairs of profiles as the paper does.

    Parameters
    ----------
    pair_count
        The number of pairs.
    seed
        For the split, the network and the pairs.

    Returns
    -------
    str
        The text to print.
    """
    X, y = case_study.load_patients()
    model, X_test, y_test = case_study.train_model(X, y, seed)
    profiles = case_study.sample_profiles(X, 2 * pair_count, seed)
    rows, scores = profiles.rows(), model.predict_proba(profiles)[:, 1]

    # As in the paper, the model is a black box, and proofs come from deletion in column order.
    start_time = time.perf_counter()
    black_box = SimpleNamespace(predict_proba=model.predict_proba, classes_=model.classes_)
    explainer = Explainer(black_box, data=X, target=TARGET_CLASS)
    proofs: list[Explanation] = []
    questions = []
    for first in range(0, len(rows), 2):
        lower, higher = sorted((first, first + 1), key=scores.__getitem__)
        question = explainer.why_above(rows[higher], rows[lower])
        proof = question.sufficient(order=X.columns, method="deletion")
        assert proof is not None
        proofs.append(proof)
        questions.append(question)
    seconds = time.perf_counter() - start_time

    sizes = [len(proof.features) for proof in proofs]
    shortest = sizes.index(min(sizes))
    profile_count = math.prod(domain.size for domain in explainer.space.domains)
    sections = [
        INTRODUCTION.format(pairs=pair_count, profiles=profile_count),
        proofs[shortest],
        MARGIN_TABLE_CAPTION,
        _build_margin_table(questions[shortest]),
        _build_comparison_table(y_test, model.predict(X_test), sizes, seconds),
        CREDITS,
        DEFAULT_ANSWER_CAPTION,
        format_summary(questions[shortest].summary(), PARAMETER_NAMES),
    ]
    return "\n\n".join(map(str, sections))


def _build_margin_table(question: Question) -> Table:
    """Tabulate every abductive explanation of `question`, by descending margin."""
    proofs = question.enumerate(timeout=None).sufficient
    margins = {proof.features: question.margin(proof, timeout=None) for proof in proofs}
    rows = [
        [f"{margins[features]:.3f}", ", ".join(map(str, features))]
        for features in sorted(margins, key=margins.__getitem__, reverse=True)
    ]
    return Table([["margin", "features"], *rows])


def _build_comparison_table(y_true: Any, y_pred: Any, sizes: list[int], seconds: float) -> Table:
    """Tabulate the test metrics, the explanations' `sizes` and the time beside the paper's."""
    actual, predicted = y_true == TARGET_CLASS, y_pred == TARGET_CLASS
    rows = [
        ["", "here", "paper"],
        ["accuracy", f"{accuracy_score(actual, predicted):.0%}", "72%"],
        ["F1", f"{f1_score(actual, predicted, zero_division=0):.0%}", "53%"],
        ["pairs explained", f"{len(sizes):,}", "1,000"],
    ]
    size_counts = Counter(sizes)
    for size in sorted({*size_counts, *PUBLISHED_SIZE_COUNTS}):
        counts = size_counts[size], PUBLISHED_SIZE_COUNTS.get(size, 0)
        rows.append([f"  by {size} of the 9 features", *map(str, counts)])
    rows.append(["time for all", f"{seconds:.2f} s", "23,010 s"])
    rows.append(["time a pair", f"{1000 * seconds / len(sizes):.2f} ms", "23.01 s"])
    return Table(rows)
