"""Expiry, cancellation and progress reports of a `Deadline`."""

import pytest

from suffice._utils import deadline as deadline_module
from suffice._utils.deadline import Deadline, Progress
from suffice.exceptions import RoundingTimeout, SufficeError, Timeout


class FakeClock:
    def __init__(self):
        self.seconds = 0.0

    def monotonic(self):
        return self.seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(deadline_module, "time", fake_clock := FakeClock())
    return fake_clock


@pytest.mark.parametrize("timeout", [-1, "1", float("nan")])
def test_deadline_rejects_invalid_timeout(timeout):
    with pytest.raises(SufficeError, match="`timeout` must be"):
        Deadline(timeout)


def test_deadline_records_expiry_only_when_polled(clock):
    deadline = Deadline(10)
    assert not deadline.has_expired()
    clock.seconds = 10
    assert not deadline.timed_out
    assert deadline.has_expired()
    assert deadline.timed_out


def test_limit_to_fraction_restores_timeout(clock):
    deadline = Deadline(10)
    clock.seconds = 6
    with deadline.limit_to_fraction(0.5):
        assert deadline.has_expired()
    assert not deadline.timed_out
    deadline.raise_if_expired()
    with pytest.raises(Timeout, match="in 10 s"):
        deadline.raise_if_expired(0.5)


def test_cancel_expires_unlimited_deadline_permanently():
    deadline = Deadline(None)
    with deadline.limit_to_fraction(0.5):
        deadline.cancel()
    with pytest.raises(Timeout, match="cancelled"):
        deadline.raise_if_expired()


def test_build_timeout_error_blames_rounding_unless_timed_out():
    deadline = Deadline(0)
    assert type(deadline.build_timeout_error("Undecided")) is RoundingTimeout
    assert type(deadline.build_undecided_error("Undecided")) is Timeout
    assert deadline.has_expired()
    assert type(deadline.build_timeout_error("Undecided")) is Timeout


def test_deadline_reports_progress_after_delay_and_at_intervals(clock):
    reports, progress = [], Progress("Check 1", 0.5)
    deadline = Deadline(None, reports.append)
    for clock.seconds in (0.5, 1.5, 1.501):
        deadline.has_expired(lambda: progress)
    clock.seconds = 2
    deadline.has_expired()
    assert reports == [progress, None]
