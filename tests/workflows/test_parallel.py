"""Worker processes and Dask clusters give the answers of a serial run, and survive failures."""

import logging
import os
import pickle
import threading
from collections import Counter

import dask
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.neural_network import MLPRegressor
from typer.testing import CliRunner

import suffice
from suffice.cli.app import app
from tests.support.hiring import (
    CATEGORICAL_DTYPES,
    FEATURES,
    VALUES,
    fit_booster,
    fit_pipeline,
    generate_applicants,
)

ROWS = generate_applicants(60)[FEATURES]


def create_cluster(worker_count, **settings):
    """Return a cluster on the loopback interface, with one thread for each worker."""
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # any free port
        **settings,
    )


@pytest.fixture(scope="module")
def shared_cluster():
    with create_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Return the shared cluster, once a worker that an earlier test killed has restarted."""
    shared_cluster.wait_for_workers(2, timeout=60)
    return shared_cluster


def iter_explainers():
    """Yield an explainer of each kind of model, with some rows."""
    yield suffice.Explainer(fit_pipeline(), ROWS), ROWS
    yield suffice.Explainer(fit_pipeline("linear"), ROWS, ordinal=True), ROWS
    yield suffice.Explainer(fit_booster(), ROWS.astype(CATEGORICAL_DTYPES)), ROWS
    yield suffice.Explainer(lambda X: X["test"] + X["years worked"], ROWS, domains=VALUES), ROWS
    X = np.random.default_rng(0).random((60, 3))
    network = MLPRegressor(hidden_layer_sizes=4, tol=1, random_state=0).fit(X, X[:, 0])
    yield suffice.Explainer(network, X), X


def iter_questions():
    """Yield questions that use every argument that has to survive pickling."""
    for explainer, table in iter_explainers():
        rows = explainer.bound_model.read_rows(table[:8])
        scores = explainer.scores(rows)
        best, worst = rows[scores.argmax()], rows[scores.argmin()]
        yield explainer.why_above(best, worst, separate=True).named(["a", "b"], "q")
        yield explainer.why_top(rows, 2, 3, vary="all", given=explainer.space.names[:1])
        if not explainer.bound_model.score.ordinal_classes:
            yield explainer.why_cutoff(best, 0.3, offset=0.125)


def build_instrumented_explainer(directory, *, kills_worker):
    """Return an explainer whose model logs each process that unpickles it to `directory`.

    With `kills_worker`, the first worker that calls the model exits.
    """
    parent_pid = os.getpid()

    def log_unpickling():
        with (directory / "unpickled").open("a") as file:
            print(os.getpid(), file=file)

    class UnpicklingHook:
        def __reduce__(self):
            return log_unpickling, ()

    def score_rows(X, hook=UnpicklingHook()):  # noqa: B008
        if kills_worker and os.getpid() != parent_pid:
            try:
                (directory / "killed").touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os._exit(1)
        return X["test"] / 500 + X["years worked"] + (X["sex"] == "m")

    return suffice.Explainer(score_rows, ROWS, domains=VALUES)


@pytest.mark.parametrize(
    "kind",
    ["sufficient", "contrastive"]
    + [pytest.param(kind, marks=pytest.mark.slow) for kind in ("short", "what_if")],
)
def test_processes_give_serial_records(kind):
    questions = [*iter_questions(), 3]
    parallel, serial = (suffice.answer_all(questions, kind, n_jobs=n_jobs) for n_jobs in (2, 1))
    assert [result.status for result in parallel] == [result.status for result in serial]
    expected_records = [result.answer.to_json() for result in serial[:-1]]
    assert [result.answer.to_json() for result in parallel[:-1]] == expected_records


def test_question_survives_pickling():
    for question in iter_questions():
        assert pickle.loads(pickle.dumps(question)).sufficient() == question.sufficient()


def test_unpicklable_model_runs_on_threads_only():
    lock = threading.Lock()
    explainer = suffice.Explainer(lambda X: lock and X[:, 0], domains={0: [0, 1], 1: [0, 1]})
    questions = [explainer.why_above([1, 0], [0, 0])] * 3
    with pytest.raises(suffice.SufficeError, match="threading"):
        suffice.answer_all(questions, n_jobs=2)
    with joblib.parallel_config(backend="threading"):
        results = suffice.answer_all(questions, n_jobs=2)
    assert [result.features for result in results] == [(0,)] * 3


@pytest.mark.slow
@pytest.mark.parametrize("kills_worker", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_cluster_loads_model_once_per_worker_and_gives_serial_log(cluster, tmp_path, kills_worker):
    explainer = build_instrumented_explainer(tmp_path, kills_worker=kills_worker)
    remote_path, local_path = tmp_path / "remote", tmp_path / "local"
    address = cluster.scheduler_address
    suffice.audit(explainer, ROWS, protected=["sex"], path=remote_path, scheduler=address)
    suffice.audit(explainer, ROWS, protected=["sex"], path=local_path)
    assert remote_path.read_bytes() == local_path.read_bytes()
    assert (tmp_path / "killed").exists() == kills_worker
    load_counts = Counter((tmp_path / "unpickled").read_text().split())
    assert set(load_counts.values()) == {1}
    assert len(load_counts) >= 2


def test_answer_all_runs_on_joblib_dask_backend(cluster, tmp_path):
    explainer = build_instrumented_explainer(tmp_path, kills_worker=False)
    questions = [explainer.why_cutoff(row, 4) for row in explainer.bound_model.read_rows(ROWS)]
    with Client(cluster) as client, joblib.parallel_config(backend="dask"):
        results = suffice.answer_all(questions, n_jobs=-1)
        assert not client.list_datasets()
    assert results == suffice.answer_all(questions)
    assert str(os.getpid()) not in (tmp_path / "unpickled").read_text().split()


@pytest.mark.slow
def test_audit_command_runs_on_scheduler(cluster, tmp_path):
    model_path, rows_path = tmp_path / "model.txt", tmp_path / "rows.csv"
    fit_booster().save_model(model_path)
    ROWS.to_csv(rows_path)

    def run_audit_command(*options):
        arguments = ["audit", str(model_path), str(rows_path), "--json", *options]
        return CliRunner().invoke(app, arguments)

    remote = run_audit_command("--scheduler", cluster.scheduler_address)
    assert (remote.exit_code, remote.stdout) == (0, run_audit_command().stdout)
    assert "Cannot reach" in run_audit_command("--scheduler", "127.0.0.1:invalid").stderr


@pytest.mark.slow
def test_cluster_of_one_thread_reports_question_that_kills_each_worker(tmp_path):
    parent_pid = os.getpid()

    def score_rows(X):
        if os.getpid() != parent_pid and (X[:, 0] == 9).any():
            os._exit(1)
        return X[:, 0] + X[:, 1]

    rows = np.array([[9, 0], [2, 1], [1, 1], [0, 1], [0, 0]])
    path = tmp_path / "audit.jsonl"
    explainer = suffice.Explainer(score_rows, rows[1:])
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        create_cluster(1, silence_logs=logging.CRITICAL) as cluster,
    ):
        remote = suffice.audit(explainer, rows, path=path, scheduler=cluster.scheduler_address)
    failed, *others = remote.entries
    assert (failed.status, failed.subject.ids) == ("error", (0, 1))
    assert "died" in failed.message
    assert others == suffice.audit(explainer, rows).entries[1:]
    assert suffice.verify(path, score_rows).holds is None


def test_cluster_without_workers_raises_after_timeout(monkeypatch):
    monkeypatch.setattr("suffice.workflows.cluster.WORKER_TIMEOUT", 0.1)
    explainer = suffice.Explainer(fit_pipeline(), ROWS)
    with create_cluster(0) as cluster, pytest.raises(suffice.SufficeError, match="no worker"):
        suffice.audit(explainer, ROWS, scheduler=cluster.scheduler_address)


def test_audit_raises_if_local_worker_dies(tmp_path):
    explainer = build_instrumented_explainer(tmp_path, kills_worker=True)
    with pytest.raises(suffice.SufficeError, match="worker died"):
        suffice.audit(explainer, ROWS, n_jobs=2)
