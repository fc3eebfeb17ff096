"""Results are written atomically, and never over a file that their model was read from."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import skops.io

import suffice
from tests.support.audit_logs import DATA_DIRECTORY

MODEL_PATH = DATA_DIRECTORY / "format1" / "model.txt"
ROWS = np.arange(8.0).reshape(2, 4)


def test_writers_refuse_model_file_and_links_to_it(tmp_path):
    model_path = Path(shutil.copy(MODEL_PATH, tmp_path))
    (tmp_path / "symbolic").symlink_to(model_path)
    (tmp_path / "hard").hardlink_to(model_path)
    explainer = suffice.Explainer(model_path)
    question = explainer.why_top(ROWS, 0, 1)
    writers = [
        question.sufficient().to_json,
        pickle.loads(pickle.dumps(question)).sufficient().to_json,  # as from a worker
        question.report,
        suffice.audit(explainer, ROWS, 1).report,
        lambda target: suffice.audit(explainer, ROWS, 1, csv=target),
        lambda target: suffice.audit(explainer, ROWS, 1, path=target),
    ]
    for write_result in writers:
        for target in (model_path, tmp_path / "symbolic", tmp_path / "hard"):
            with pytest.raises(suffice.SufficeError, match="is a file that was read"):
                write_result(target)
    assert model_path.read_bytes() == MODEL_PATH.read_bytes()


def test_loaded_record_refuses_model_file(tmp_path):
    model_path, skops_path = tmp_path / "model", tmp_path / "model.skops"
    model_path.write_bytes(MODEL_PATH.read_bytes())
    skops.io.dump([1], skops_path)
    proof = suffice.load(suffice.Explainer(model_path).why_top(ROWS, 0, 1).sufficient().to_json())
    for path in (model_path, skops_path):
        original = path.read_bytes()
        with pytest.raises(suffice.SufficeError, match="is a model file"):
            proof.to_json(path)
        assert path.read_bytes() == original


@pytest.mark.parametrize(
    "content", ["", "notes", "{damaged", '{"format": 1, "model": "definition"}']
)
def test_writer_replaces_file_that_is_no_model(content, tmp_path):
    path = tmp_path / "record"
    path.write_text(content)
    record = suffice.Explainer(MODEL_PATH).why_top(ROWS, 0, 1).sufficient().to_json(path)
    assert path.read_text() == record


def test_writer_refuses_feature_map(tmp_path):
    path = tmp_path / "features.fmap"
    path.write_text("".join(f"{index} {name} q\n" for index, name in enumerate("abcd")))
    proof = suffice.Explainer(MODEL_PATH, feature_names=path).why_top(ROWS, 0, 1).sufficient()
    with pytest.raises(suffice.SufficeError, match="is a file that was read"):
        proof.to_json(path)


def test_failed_write_keeps_old_file(tmp_path, monkeypatch):
    def write_until_disk_is_full(path, text, *_):
        path.write_bytes(text[:9].encode())
        raise OSError(28, "No space left on device")

    question = suffice.Explainer(MODEL_PATH).why_top(ROWS, 0, 1)
    path = tmp_path / "record"
    original = question.sufficient().to_json(path)
    monkeypatch.setattr(Path, "write_text", write_until_disk_is_full)
    for write_result in (question.what_if(anywhere=True).to_json, question.report):
        with pytest.raises(suffice.SufficeError, match="No space left"):
            write_result(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == [original]
