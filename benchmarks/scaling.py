"""How time and memory grow with the width of a model, as ratios within one run."""

import json
import tempfile
import time
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder

from benchmarks.measurement import get_peak_megabytes, run_in_new_process
from suffice import Explainer, verify

ROW_COUNT, WORDS_PER_ROW = 2000, 50
WARM_UP_WIDTH = 600


def fit_text_model(width, *steps, class_count=2):
    rng = np.random.default_rng(0)
    words = np.append(np.arange(width), rng.integers(width, size=ROW_COUNT * WORDS_PER_ROW))
    indices = rng.integers(ROW_COUNT, size=len(words)), words
    rows = sparse.csr_matrix((rng.random(len(words)), indices))
    model = make_pipeline(*steps, LogisticRegression(max_iter=20))
    return model.fit(rows, rng.integers(class_count, size=ROW_COUNT)), rows, {}


def write_solr_model(width):
    model, rows, _ = fit_text_model(width)
    weights = {f"f{index}": weight for index, weight in enumerate(model[-1].coef_[0].tolist())}
    normalizer = {
        "class": "org.apache.solr.ltr.norm.StandardNormalizer",
        "params": {"avg": "0.1", "std": "2"},
    }
    definition = {
        "class": "org.apache.solr.ltr.model.LinearModel",
        "features": [{"name": name, "norm": normalizer} for name in weights],
        "params": {"weights": weights},
    }
    Path("solr.json").write_text(json.dumps(definition))
    return "solr.json", rows, {}


def generate_cities(width):
    rng = np.random.default_rng(0)
    codes, income = np.append(np.arange(width), np.arange(width) % 200), rng.random(2 * width)
    frame = pd.DataFrame({"city": [f"c{code}" for code in codes], "income": income})
    return frame, income + codes % 2 / 2 + rng.random(2 * width) > 1.25


def fit_one_hot_model(width, estimator, *, is_sparse):
    frame, target = generate_cities(width)
    encoder = OneHotEncoder(categories=[frame.city[:width].tolist()], sparse_output=is_sparse)
    model = make_pipeline(
        make_column_transformer((encoder, ["city"]), remainder="passthrough"), estimator
    )
    # A dense matrix of all the rows would not fit in memory.
    training_rows = slice(None if is_sparse else 200)
    return model.fit(frame[training_rows], target[training_rows]), frame, {}


def fit_grouped_model(width):
    frame, target = generate_cities(width)
    encoded = OneHotEncoder().fit_transform(frame[["city"]])
    rows = sparse.hstack([encoded, frame[["income"]].to_numpy()], format="csr")
    model = LogisticRegression(max_iter=20).fit(rows, target)
    return model, rows, {"groups": {"city": range(width)}}


fit_one_hot_linear = partial(fit_one_hot_model, estimator=LogisticRegression(max_iter=20))
fit_one_hot_forest = partial(
    fit_one_hot_model, estimator=RandomForestClassifier(10, max_depth=12, random_state=0)
)
# The function that creates a model, and the smaller of its two widths.
MODELS = {
    "text": (fit_text_model, 10_000),
    "text, scaled": (lambda width: fit_text_model(width, MaxAbsScaler()), 10_000),
    "text, 4 classes": (partial(fit_text_model, class_count=4), 10_000),
    "text, Solr": (write_solr_model, 10_000),
    "one-hot, linear": (partial(fit_one_hot_linear, is_sparse=True), 5000),
    "one-hot, dense, linear": (partial(fit_one_hot_linear, is_sparse=False), 5000),
    "one-hot, forest": (partial(fit_one_hot_forest, is_sparse=True), 5000),
    "groups, linear": (fit_grouped_model, 5000),
}


def measure_seconds(model, rows, options):
    """Return the CPU time to build an Explainer, to find a proof, and to verify it."""
    times = [time.process_time()]
    explainer = Explainer(model, rows, **options)
    times.append(time.process_time())
    is_ranker = isinstance(model, str)
    question = explainer.why_cutoff(rows[:1], -100) if is_ranker else explainer.why_class(rows[:1])
    proof = question.sufficient()
    times.append(time.process_time())
    assert not proof.timed_out
    assert verify(proof, model)
    return np.diff([*times, time.process_time()])


def compare_widths(name):
    create_model, width = MODELS[name]
    with (
        warnings.catch_warnings(action="ignore"),
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
    ):
        measure_seconds(*create_model(WARM_UP_WIDTH))
        narrow, wide = (
            [*measure_seconds(*case), get_peak_megabytes()]
            for case in map(create_model, (width, 10 * width))
        )
    cells = (
        f"{round(wide_value, 2):.4g} ({wide_value / narrow_value:.1f}x)"
        for narrow_value, wide_value in zip(narrow, wide, strict=True)
    )
    return [name, f"{10 * width:,}", *cells]


def benchmark_scaling():
    """Show how each stage grows when the width is multiplied by ten."""
    header = ["model", "width", "Explainer s", "sufficient s", "verify s", "peak MB"]
    return [header, *(run_in_new_process(compare_widths, name) for name in MODELS)]
