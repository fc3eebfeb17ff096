"""Corrupted files raise `SufficeError`: never another exception, a crash or a hang."""

import functools
import json
import re
from contextlib import suppress
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from hypothesis import given
from typer.testing import CliRunner

import suffice
from suffice.cli.app import app
from tests.support import search_engines
from tests.support.corruption import assert_rejected_or_usable, generate_corruptions
from tests.support.edge_cases import seeds

pytestmark = pytest.mark.filterwarnings("ignore")
RECORD_DIRECTORY = Path(__file__).parent.parent / "data" / "format1"
X = np.random.default_rng(0).integers(5, size=(200, 3)).astype(float)
Y = (X[:, 0] + (X[:, 1] % 2) + X[:, 2]).astype(int) % 3
FOREST = search_engines.FOREST[:2]


def fit_lightgbm():
    model = lgb.LGBMClassifier(n_estimators=1, num_leaves=4, min_data_per_group=5, verbose=-1)
    return model.fit(X, Y, categorical_feature=[1]).booster_


def serialize_lightgbm():
    """Omit most parameters, so that corruptions mostly hit the trees."""
    text = fit_lightgbm().model_to_string()
    return re.sub(r"(?m)^\[(?!categorical_feature).*\n", "", text).encode()


def serialize_xgboost(raw_format, **options):
    model = xgb.XGBClassifier(n_estimators=1, max_depth=2, feature_types=[*"qcq"], **options)
    model.set_params(enable_categorical=True).fit(X, Y)
    return bytes(model.get_booster().save_raw(raw_format))


def encode_json(document):
    return json.dumps(document).encode()


SERIALIZERS = {
    "LightGBM": serialize_lightgbm,
    "XGBoost JSON": lambda: serialize_xgboost("json"),
    "XGBoost UBJSON": lambda: serialize_xgboost("ubj"),
    "XGBoost, vector leaves": lambda: serialize_xgboost("json", multi_strategy="multi_output_tree"),
    "RankLib": lambda: search_engines.build_ranklib_text(FOREST).encode(),
    "RankLib forest": lambda: search_engines.build_ranklib_forest(6).encode(),
    "raw definition": lambda: encode_json(
        search_engines.build_raw_definition(missing_as_zero=True)
    ),
    "LightGBM dump": lambda: encode_json(fit_lightgbm().dump_model()),
    "Solr": lambda: encode_json(search_engines.build_solr_model(forest=FOREST)),
    "dump": lambda: encode_json(search_engines.build_xgboost_dump(["f0", "f1", "f2"], FOREST)),
}
QUICK_FORMATS = ("LightGBM", "XGBoost JSON", "XGBoost UBJSON", "RankLib", "Solr")


@functools.cache
def get_content(file_format):
    return SERIALIZERS[file_format]()


@pytest.mark.slow
@pytest.mark.parametrize(
    "file_format",
    [
        pytest.param(name, marks=() if name in QUICK_FORMATS else pytest.mark.slow)
        for name in SERIALIZERS
    ],
)
@given(seeds)
def test_corrupted_model_file_is_rejected_or_usable(tmp_path, file_format, seed):
    path = tmp_path / "model"
    path.write_bytes(get_content(file_format))
    assert suffice.Explainer(path).space.names
    assert_rejected_or_usable(get_content(file_format), seed, path)


def test_model_file_with_too_few_names_is_rejected(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(get_content("LightGBM").replace(b"Column_0 ", b""))
    with pytest.raises(suffice.SufficeError, match="a name for each feature"):
        suffice.Explainer(path)


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["answers.jsonl", "audit.jsonl"])
@given(seeds)
def test_corrupted_record_is_rejected_or_usable(tmp_path, file_name, seed):
    lines = (RECORD_DIRECTORY / file_name).read_bytes().splitlines(keepends=True)
    content = b"".join(lines[:3]) if file_name == "audit.jsonl" else lines[seed % len(lines)]
    path, rejected_count = tmp_path / "record", 0
    for corrupted in generate_corruptions(content, seed):
        path.write_bytes(corrupted)
        try:
            assert str(suffice.load(path))
        except suffice.SufficeError:
            rejected_count += 1
        with suppress(suffice.SufficeError):
            verification = suffice.verify(path, RECORD_DIRECTORY / "model.txt", timeout=1)
            assert verification.holds in (True, False, None)
    assert rejected_count


@pytest.mark.slow
@given(seeds)
def test_corrupted_letor_file_is_rejected_or_usable(tmp_path, seed):
    model_path, rows_path = tmp_path / "model", tmp_path / "rows"
    model_path.write_bytes(get_content("RankLib"))
    intact = b"2 qid:1 1:0.5 2:-1 3:12 # docid = a\n0 qid:1 1:0.25 3:1e-2 # b\n1 qid:2 2:3\n"
    arguments = ["why-cutoff", str(model_path), str(rows_path), "0", "0", "--kind", "sufficient"]
    for content in [intact, *generate_corruptions(intact, seed)][:9]:
        rows_path.write_bytes(content)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code in ((0,) if content == intact else (0, 2))
