"""The ranking paper's case study as a black box, against scoring every profile once."""

from statistics import median

import pandas as pd

from benchmarks.measurement import get_peak_megabytes, time_call, time_per_item
from suffice import Explainer
from suffice.cli import case_study

PAIR_COUNT, REPEAT_COUNT, BATCH_SIZE = 1000, 5, 2**15


def benchmark_black_box():
    """Time proofs and enumeration, as multiples of one pass over the whole space."""
    patients, y = case_study.load_patients()
    X = pd.DataFrame(patients.to_dict(as_series=False))
    pipeline = case_study.train_model(X, y, seed=0)[0]

    def predict_risk(rows):
        return pipeline.predict_proba(rows)[:, 1]

    product = pd.MultiIndex.from_product([X[name].unique() for name in X], names=X.columns)
    profiles = product.to_frame(index=False)
    sample = profiles.sample(2 * PAIR_COUNT, random_state=0)
    rows, risks = [row for _, row in sample.iterrows()], predict_risk(sample)
    pairs = [
        (rows[i], rows[i + 1]) if risks[i] >= risks[i + 1] else (rows[i + 1], rows[i])
        for i in range(0, len(rows), 2)
    ]

    def prove_pairs(pairs):
        explainer = Explainer(predict_risk, data=X)
        return [explainer.why_above(a, b).sufficient() for a, b in pairs]

    def time_full_pass():
        """Return the seconds to score every profile, the better of one call and of batches."""
        starts = range(0, len(profiles), BATCH_SIZE)
        batches = [profiles[start : start + BATCH_SIZE] for start in starts]
        return min(
            time_call(predict_risk, profiles)[1], sum(time_per_item(predict_risk, batches)[1])
        )

    one_proof_seconds = median(time_call(prove_pairs, [pair])[1] for pair in pairs[:20])
    prove_pairs(pairs)
    megabytes = get_peak_megabytes()
    runs = [(time_full_pass(), time_call(prove_pairs, pairs)[1]) for _ in range(REPEAT_COUNT)]
    baseline_seconds, all_proofs_seconds = map(median, zip(*runs, strict=True))

    explainer = Explainer(predict_risk, data=X)

    def count_explanations(pair):
        enumeration = explainer.why_above(*pair).enumerate()
        return len(enumeration.sufficient) + len(enumeration.contrastive)

    counts = [count_explanations(pair) for pair in pairs]  # this also builds the table
    # Take the better of two, since a garbage collection of the frames above can take 0.1 s.
    seconds = [min(time_per_item(count_explanations, [pair] * 2)[1]) for pair in pairs]

    def format_with_ratio(seconds):
        return f"{seconds:.3f}", f"{seconds / baseline_seconds:.2f}"

    return [
        ["work", "seconds", "ratio", "peak MB"],
        [f"scoring the {len(profiles):,} profiles once", *format_with_ratio(baseline_seconds), ""],
        [
            f"a new Explainer and {PAIR_COUNT:,} proofs",
            *format_with_ratio(all_proofs_seconds),
            f"{megabytes:.0f}",
        ],
        ["a new Explainer and one proof", *format_with_ratio(one_proof_seconds), ""],
        [f"a pair's AXps and CXps (median {median(counts):.0f})", f"{median(seconds):.4f}", "", ""],
        [f"the same at worst (at most {max(counts)})", f"{max(seconds):.4f}", "", ""],
    ]
