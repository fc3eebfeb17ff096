"""The `demo` command runs the case study, whose proofs match brute force."""

import itertools
import re

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from suffice import Explainer
from suffice.cli import case_study
from suffice.cli.app import app
from tests.support.brute_force import BruteForceScorer


@pytest.mark.parametrize(
    ("options", "pair_count"),
    [(["--pairs", "100"], 100), pytest.param([], 1000, marks=pytest.mark.slow)],
)
def test_demo_prints_results_beside_published_ones(options, pair_count):
    result = CliRunner().invoke(app, ["demo", *options])
    assert result.exit_code == 0
    assert "299,376" in result.output
    assert "It is proved" in " ".join(result.output.split())
    assert re.search(r"accuracy +\d\d% +72%", result.output)
    margins = list(map(float, re.findall(r"^  (0\.\d{3})  ", result.output, re.MULTILINE)))
    assert len(margins) > 1
    assert margins == sorted(margins, reverse=True)
    counts = re.findall(r"by \d of the 9 features +(\d+) +(\d+)", result.output)
    assert np.array(counts, int).sum(axis=0).tolist() == [pair_count, 1000]


@pytest.mark.slow
def test_case_study_proofs_match_brute_force():
    X, y = case_study.load_patients()
    model, _, _ = case_study.train_model(X, y, seed=0)
    assert [weights.shape for weights in model[-1].coefs_] == [(43, 64), (64, 32), (32, 1)]

    def predict_risk(rows):
        frame = pl.DataFrame(rows, X.schema, orient="row")
        return np.concatenate([model.predict_proba(batch)[:, 1] for batch in frame.iter_slices()])

    domains = [column.unique(maintain_order=True).to_list() for column in X]
    reference = BruteForceScorer(domains, predict_risk)
    explainer = Explainer(model, data=X, target="recurrence-events")
    for a, b in itertools.islice(reference.sample_pairs(40), 0, None, 2):
        proof = explainer.why_above(a, b).sufficient(order=X.columns)
        expected = tuple(X.columns[index] for index in reference.run_deletion(a, b, range(9)))
        assert proof.features == expected
