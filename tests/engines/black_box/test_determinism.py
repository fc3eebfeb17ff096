"""A black box whose score is not a function of the row alone is rejected before any proof."""

import numpy as np
import pytest
from scipy.stats import rankdata

import suffice

DOMAINS = {index: [0, 1, 2] for index in range(4)}
WEIGHTS = np.array([9.0, 1.0, 0.7, 0.3])
HIGH, LOW = [2, 1, 1, 1], [0, 1, 2, 0]
QUESTIONS = {
    "pair": lambda explainer: explainer.why_above(HIGH, LOW),
    "cutoff": lambda explainer: explainer.why_cutoff(HIGH, -100),
}


def create_noisy_models():
    rng = np.random.default_rng(0)
    return {
        "everywhere": lambda X: X @ WEIGHTS + rng.normal(0, 0.1, len(X)),
        "float32 offset": lambda X: np.float32(1e6 + X @ WEIGHTS + rng.normal(0, 1, len(X))),
        "small": lambda X: X @ WEIGHTS + rng.normal(0, 1e-6, len(X)),
        "large offset": lambda X: 1e6 + X @ WEIGHTS + rng.normal(0, 0.1, len(X)),
        "away from the rows": lambda X: X @ WEIGHTS + (X[:, 1] != 1) * rng.random(len(X)),
        "once for each call": lambda X: X @ WEIGHTS + rng.random(),
    }


BATCH_DEPENDENT_MODELS = {
    "centered": lambda X: X @ WEIGHTS - (X @ WEIGHTS).mean(),
    "scaled": lambda X: (1 + X @ WEIGHTS) / (1 + X @ WEIGHTS).max(),
    "with sentinel": lambda X: np.where(X[:, 3] == 2, -1e6, X @ WEIGHTS + 0.01 * len(X)),
    "with offset": lambda X: 1e5 + X @ WEIGHTS - (X @ WEIGHTS).mean(),
    "ranked": lambda X: rankdata(X @ WEIGHTS),
    "by index": lambda X: X @ WEIGHTS - 0.01 * np.arange(len(X)),
    "seeded": lambda X: X @ WEIGHTS + np.random.default_rng(0).random(len(X)),
}


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("name", create_noisy_models())
def test_black_box_with_noise_is_rejected(name, question):
    explainer = suffice.Explainer(create_noisy_models()[name], domains=DOMAINS)
    with pytest.raises(suffice.SufficeError, match="not deterministic"):
        QUESTIONS[question](explainer).sufficient()


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("name", BATCH_DEPENDENT_MODELS)
def test_black_box_that_depends_on_its_batch_is_rejected_permanently(name, question):
    explainer = suffice.Explainer(BATCH_DEPENDENT_MODELS[name], domains=DOMAINS)
    for _ in range(2):
        with pytest.raises(suffice.SufficeError, match="other rows of its batch"):
            QUESTIONS[question](explainer).sufficient()


def test_batch_dependence_shows_in_first_rows_of_question():
    explainer = suffice.Explainer(BATCH_DEPENDENT_MODELS["centered"], domains=DOMAINS)
    with pytest.raises(suffice.SufficeError, match="other rows of its batch"):
        explainer.why_above(HIGH, LOW).check([*DOMAINS])


def test_rejected_black_box_gives_no_answer_from_cached_scores():
    explainer = suffice.Explainer(create_noisy_models()["away from the rows"], domains=DOMAINS)
    question = explainer.why_above(HIGH, LOW)
    assert question.check([*DOMAINS]).holds
    for answer in question.sufficient, lambda: question.check([*DOMAINS]):
        with pytest.raises(suffice.SufficeError, match="not deterministic"):
            answer()


def test_black_box_with_random_labels_is_rejected():
    rng = np.random.default_rng(0)
    explainer = suffice.Explainer(
        lambda X: (X[:, 0] > 0) ^ (rng.random(len(X)) < 0.1), domains=DOMAINS
    )
    with pytest.raises(suffice.SufficeError, match=r"not deterministic|two different classes"):
        explainer.why_class(HIGH).sufficient()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_black_box_may_differ_between_batches_in_its_last_bit(dtype):
    def score_rows(X):
        scores = (0.1 + X @ WEIGHTS).astype(dtype)
        return np.where(np.arange(len(X)) % 2, np.nextafter(scores, dtype(np.inf)), scores)

    proof = suffice.Explainer(score_rows, domains=DOMAINS).why_above(HIGH, LOW).sufficient()
    assert proof.features == (0,)
