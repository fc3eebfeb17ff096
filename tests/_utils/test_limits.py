"""Input that exceeds a size limit is rejected with a message that names the limit."""

import gzip
import json
import zipfile

import numpy as np
import polars as pl
import pytest
import xgboost as xgb
from scipy import sparse

import suffice
from suffice.engines import grid
from suffice.importers import file_detection
from suffice.importers.sklearn import skops
from suffice.readers import format_detection
from suffice.readers.options import FileOptions
from suffice.workflows import loading


def expect_limit_error(pattern="which is the limit"):
    return pytest.raises(suffice.SufficeError, match=pattern)


def test_model_and_record_files_have_size_limits(tmp_path, monkeypatch):
    for module, name in (
        (file_detection, "MAX_MODEL_BYTES"),
        (loading, "MAX_RECORD_BYTES"),
        (skops, "MAX_SKOPS_BYTES"),
    ):
        monkeypatch.setattr(module, name, 999)
    path = tmp_path / "file"
    path.write_text(" " * 1000)
    for read in suffice.Explainer, suffice.load:
        with expect_limit_error():
            read(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("schema.json", " " * 1000)
    with expect_limit_error("unpacked, has more than 999"):
        suffice.Explainer(path)


@pytest.mark.parametrize("kind", ["plain", "gzip", "zip", "parquet"])
def test_row_files_have_size_limits(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(format_detection, "MAX_ROW_FILE_BYTES", 999)
    monkeypatch.setattr(format_detection, "MAX_CELL_COUNT", 999)
    path, text = tmp_path / "rows", b"1\n" * 500
    if kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("sheet", text)
    elif kind == "parquet":
        pl.DataFrame({"a": [1] * 1000}).write_parquet(path)
    else:
        path.write_bytes(gzip.compress(text) if kind == "gzip" else text)
    assert path.stat().st_size < 999 or kind == "plain"
    with expect_limit_error():
        format_detection.read_raw_table(path, None, FileOptions())


@pytest.mark.parametrize("prefix", [b'{"learner":[', b"{i\x01a"])
def test_deeply_nested_model_file_is_rejected(prefix, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(prefix * 10**6)
    with expect_limit_error("nested too deeply"):
        suffice.Explainer(path)


@pytest.mark.parametrize("parameter", ["num_feature", "num_class"])
def test_model_file_with_huge_declared_size_is_rejected(parameter, tmp_path):
    model = xgb.XGBClassifier(n_estimators=1).fit(np.eye(3), [0, 1, 2])
    document = json.loads(model.get_booster().save_raw("json"))
    document["learner"]["learner_model_param"][parameter] = str(10**11)
    path = tmp_path / "file"
    path.write_text(json.dumps(document))
    with expect_limit_error():
        suffice.Explainer(path)


def test_feature_count_has_limit():
    with expect_limit_error():
        suffice.Explainer(len, sparse.csr_array((2, 2**24)))


def test_unseen_value_count_has_limit(monkeypatch):
    monkeypatch.setattr(grid, "MAX_UNSEEN_VALUES", 2)
    explainer = suffice.Explainer(lambda X: X[:, 0] == "a", np.array([["a"], ["b"]], object))
    assert explainer.scores([["c"], ["d"], ["a"]]).tolist() == [0, 0, 1]
    with expect_limit_error("limit of 2 distinct values"):
        explainer.scores([["e"]])
