"""A small audit of a black box, and functions to edit its log."""

import json
from pathlib import Path

import numpy as np

import suffice
from suffice.workflows.audit import runner

DATA_DIRECTORY = Path(__file__).parents[1] / "data"

ROWS = np.array([[a, b, a % 2 ^ b % 2] for a, b in zip(range(10), [3, 1, 2, 0] * 3, strict=False)])
IDS = [f"p{index}" for index in range(len(ROWS))]


def score_rows(X):
    return X[:, 0] + 0.25 * X[:, 1] + 2.125 * X[:, 2]


def run_audit(path, k=4, ids=IDS, **options):
    """Audit `ROWS` under `score_rows`, with feature 2 protected."""
    explainer = suffice.Explainer(score_rows, ROWS)
    return suffice.audit(explainer, ROWS, k, protected=[2], ids=ids, path=path, **options)


def read_lines(path):
    """Return the parsed lines of a log."""
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, lines):
    """Write parsed lines as a log, and return `path`."""
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def record_tasks(monkeypatch, interrupt_after=None):
    """Return a list that collects the tasks of serial audits.

    The task after the first `interrupt_after` raises `KeyboardInterrupt` instead of running.
    """
    tasks = []
    run_task = runner.run_task

    def record_and_run(plan, task):
        tasks.append(task)
        if len(tasks) - 1 == interrupt_after:
            raise KeyboardInterrupt
        return run_task(plan, task)

    monkeypatch.setattr(runner, "run_task", record_and_run)
    return tasks
