"""A search for counterexamples to finished proofs, through the model's own prediction."""

import lightgbm as lgb
import numpy as np
from sklearn.base import is_classifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

from benchmarks import datasets
from benchmarks.measurement import run_in_new_process
from suffice import Explainer

# Together these give over a million points for each model, and twice that for pairs.
PROOF_COUNT, GENERATION_COUNT, POPULATION_SIZE = 8, 256, 512
RANDOM_GENERATION_COUNT = 32
ELITE_SIZE = 8
CONTROL_COUNT = 3


def fit_imputing_pipeline(data_directory):
    X, y = datasets.read_binary_task(data_directory, "spambase")
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    steps = SimpleImputer(add_indicator=True), QuantileTransformer(n_quantiles=50)
    model = make_pipeline(*steps, lgb.LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1))
    return model.fit(X[1::2], y[1::2]), X, X[::2]


MODELS = {
    "MQ2008, LightGBM 500x31": (datasets.fit_ranker_with_rows, "mq2008", 500, 31),
    "MSLR, LightGBM 1000x63": (datasets.fit_ranker_with_rows, "mslr", 1000, 63),
    "spambase, forest 100xfull": (datasets.fit_classifier, "spambase", "forest", 100, None),
    "adult, XGBoost 500xd6": (datasets.fit_classifier, "adult", "xgboost", 500, 6),
    "pendigits, XGBoost 100xd4, 10 classes": (
        datasets.fit_classifier,
        "pendigits",
        "xgboost",
        100,
        4,
    ),
    "spambase with gaps, Pipeline of LightGBM 300x31": (fit_imputing_pipeline,),
    "biodegradation, network 41-32-16": (datasets.fit_network, "biodegradation", (32, 16)),
}


def iterate_candidate_values(explainer, X):
    """Yield each feature's values in `X`, with those on and just past each threshold."""
    engine = explainer.bound_model.engine
    for feature, domain in enumerate(explainer.space.domains):
        intervals = engine.get_constant_intervals(feature, domain)
        ends = np.clip(intervals[1] if intervals else [domain.low, domain.high], -1e30, 1e30)
        values = np.concatenate([np.unique(X[:, feature]), ends, np.nextafter(ends, np.inf)])
        yield np.array([v for v in values.tolist() if (None if np.isnan(v) else v) in domain])


def minimize_by_evolution(objective, row, fixed, candidate_values, rng):
    """Return the least `objective` at random points, and then at mutations of the best so far."""
    free = np.setdiff1d(np.arange(len(row)), fixed)
    elite, scores = row[None], objective(row[None])
    for generation in range(GENERATION_COUNT):
        points = elite[rng.integers(len(elite), size=POPULATION_SIZE)]
        mutation_rates = 1
        if generation >= RANDOM_GENERATION_COUNT:
            mutation_rates = rng.choice([1, 2, 4], POPULATION_SIZE) / max(1, len(free))
        for feature in free:
            is_mutated = rng.random(POPULATION_SIZE) < mutation_rates
            points[is_mutated, feature] = rng.choice(candidate_values[feature], is_mutated.sum())
        elite, scores = np.vstack([elite, points]), np.append(scores, objective(points))
        best_indices = np.unique(scores, return_index=True)[1][:ELITE_SIZE]
        elite, scores = elite[best_indices], scores[best_indices]
    return scores[0]


def falsify_proofs(label, data_directory):
    fit_model, *settings = MODELS[label]
    model, X, rows = fit_model(data_directory, *settings)
    explainer, rng = Explainer(model, X), np.random.default_rng(0)
    candidate_values = [*iterate_candidate_values(explainer, X)]

    def find_min_margin(pair, fixed):
        """Search the boxes of both rows of a ranker's pair, or of a classifier's first row."""

        def minimize_in_box(objective, row):
            return minimize_by_evolution(objective, row, fixed, candidate_values, rng)

        if not is_classifier(model):
            min_score = minimize_in_box(model.predict, pair[0])
            return min_score + minimize_in_box(lambda points: -model.predict(points), pair[1])
        class_index = model.predict_proba(pair[:1]).argmax()

        def compute_margins(points):
            probabilities = model.predict_proba(points)
            rivals = np.delete(probabilities, class_index, axis=1)
            return probabilities[:, class_index] - rivals.max(axis=1)

        return minimize_in_box(compute_margins, pair[0])

    proof_count = refuted_count = refuted_control_count = 0
    for pair in rows[: len(rows) // 2 * 2].reshape(-1, 2, X.shape[1]):
        question = (
            explainer.why_class(pair[0]) if is_classifier(model) else explainer.why_above(*pair)
        )
        proof = question.sufficient(timeout=10)
        if not proof.optimal:
            continue
        refuted_count += find_min_margin(pair, proof.features) < 0
        # As a positive control, the same search must refute a proof that lacks one feature.
        if proof_count < CONTROL_COUNT:
            refuted_control_count += find_min_margin(pair, proof.features[1:]) <= 0
        proof_count += 1
        if proof_count == PROOF_COUNT:
            break
    box_count = proof_count if is_classifier(model) else 2 * proof_count
    return [
        label,
        str(proof_count),
        f"{box_count * GENERATION_COUNT * POPULATION_SIZE:,}",
        str(refuted_count),
        f"{refuted_control_count} of {CONTROL_COUNT}",
    ]


def benchmark_falsification(data_directory):
    """Count the proofs on large models that an evolutionary search refutes."""
    header = ["model", "proofs", "points", "broken", "broken with a feature less"]
    return [
        header,
        *(run_in_new_process(falsify_proofs, label, data_directory) for label in MODELS),
    ]
