"""The progress bar of a long answer."""

import sys

import pytest

from suffice import Explainer
from suffice._utils import deadline


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_appears_only_on_terminal(is_terminal, monkeypatch, capsys):
    explainer = Explainer(lambda X: X @ [8, 4, 2, 1, 0], domains={name: [0, 1] for name in "abcde"})
    monkeypatch.setattr(deadline, "PROGRESS_DELAY_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    explainer.why_above([1, 1, 0, 0, 1], [0, 0, 1, 0, 1]).sufficient()
    captured = capsys.readouterr()
    assert ("Check" in captured.err) is is_terminal
    assert captured.out == ""
