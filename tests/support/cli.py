"""Fixtures that run the command line in a temporary directory. Import them in a conftest.py."""

import json
import shlex
import shutil
from typing import NamedTuple

import joblib
import pytest
import skops.io
from typer.testing import CliRunner

from suffice.cli.app import app
from tests.support.hiring import fit_booster, fit_pipeline, generate_applicants


class CommandResult(NamedTuple):
    """The exit code and the output of one command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def record(self):
        """The JSON record that a successful command printed."""
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def rows(self):
        """The rows of the record's question."""
        return self.record["question"]["rows"]

    @property
    def text(self):
        """Standard output with each run of whitespace collapsed to one space."""
        return " ".join(self.stdout.split())

    @property
    def error_message(self):
        """Standard error of a command that rejected its input and printed no result."""
        assert (self.exit_code, self.stdout) == (2, "")
        return self.stderr


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """Return a directory with the hiring models and rows.csv."""
    directory = tmp_path_factory.mktemp("models")
    fit_booster().save_model(directory / "model.txt")
    skops.io.dump(fit_pipeline(), directory / "model.skops")
    joblib.dump(fit_pipeline(), directory / "model.joblib")
    joblib.dump(fit_pipeline("linear"), directory / "linear.joblib", compress=3)
    generate_applicants().to_csv(directory / "rows.csv", index=False)
    return directory


@pytest.fixture
def run_command(model_directory, tmp_path, monkeypatch):
    """Return a function that runs a command line in a copy of `model_directory`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_directory, tmp_path, dirs_exist_ok=True)

    def invoke_app(command_line):
        result = CliRunner().invoke(app, shlex.split(command_line), catch_exceptions=False)
        return CommandResult(result.exit_code, result.stdout, result.stderr)

    return invoke_app
