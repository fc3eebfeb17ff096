"""A cancellable time limit, which long computations poll between steps."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import NamedTuple

from suffice.exceptions import RoundingTimeout, SufficeError, Timeout

DEFAULT_TIMEOUT = 60.0
PROGRESS_DELAY_SECONDS = 1.0  # before the first progress report
PROGRESS_INTERVAL_SECONDS = 0.05  # between two reports


class Progress(NamedTuple):
    """The state of a running computation."""

    label: str
    fraction: float | None = None  # completed, from 0 to 1; None if unknown


type ProgressCallback = Callable[[Progress | None], None]


def validate_timeout(timeout: float | None) -> None:
    """Raise `SufficeError` unless `timeout` is None or a non-negative number."""
    if timeout is not None and not (isinstance(timeout, (float, Real)) and timeout >= 0):
        raise SufficeError(
            f"`timeout` must be a non-negative number of seconds, or None; got {timeout!r}."
        )


class Deadline:
    """The time limit of one call. It starts when it is constructed.

    Parameters
    ----------
    timeout
        The limit in seconds, or None for no limit.
    on_progress
        Called periodically once `PROGRESS_DELAY_SECONDS` have elapsed, with the `Progress` of the
        computation that polls the deadline, or with None if that computation reports none.

    Attributes
    ----------
    timed_out : bool
        Whether a poll has found the deadline expired, so that some work was cut short.

    Raises
    ------
    SufficeError
        If `timeout` is invalid.
    """

    def __init__(self, timeout: float | None, on_progress: ProgressCallback | None = None) -> None:
        validate_timeout(timeout)
        self._start_time = time.monotonic()
        self._timeout = math.inf if timeout is None else timeout
        self._is_cancelled = False
        self._on_progress = on_progress
        self._next_report_time = PROGRESS_DELAY_SECONDS
        self.timed_out = False

    def cancel(self) -> None:
        """Make the deadline expire at once. Any thread may call this."""
        self._is_cancelled = True

    def has_expired(
        self, get_progress: Callable[[], Progress] | None = None, fraction: float = 1.0
    ) -> bool:
        """Poll the deadline, and set `timed_out` if it has expired.

        Parameters
        ----------
        get_progress
            Describes the caller's state. It is called only when a progress report is due.
        fraction
            The fraction of the timeout to test against.

        Returns
        -------
        bool
            Whether that time has elapsed, or the deadline was cancelled.
        """
        elapsed = time.monotonic() - self._start_time
        if elapsed > self._next_report_time and self._on_progress:
            self._next_report_time = elapsed + PROGRESS_INTERVAL_SECONDS
            self._on_progress(get_progress() if get_progress else None)
        if elapsed >= fraction * self._timeout or self._is_cancelled:
            self.timed_out = True
            return True
        return False

    def raise_if_expired(self, fraction: float = 1.0) -> None:
        """Raise `Timeout` if `fraction` of the timeout has elapsed."""
        if self.has_expired(fraction=fraction):
            raise self.build_timeout_error("Nothing was found")

    @contextmanager
    def limit_to_fraction(self, fraction: float) -> Iterator[None]:
        """Shorten the timeout to `fraction` of itself inside a block, then reset `timed_out`."""
        full_timeout = self._timeout
        self._timeout = fraction * full_timeout
        try:
            yield
        finally:
            self._timeout = full_timeout
            self.timed_out = False

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Exclude the time of a block, such as one that compiles kernels, from the timeout."""
        pause_time = time.monotonic()
        try:
            yield
        finally:
            self._start_time += time.monotonic() - pause_time

    def build_timeout_error(self, subject: str, advice: str = "") -> Timeout:
        """Build the exception for a check that an oracle left undecided.

        Such a check has one of two causes: the deadline, or the model's rounding error.

        Parameters
        ----------
        subject
            The start of the message, such as "The margin was not found".
        advice
            An alternative to a longer timeout, such as ", or use `check`".

        Returns
        -------
        Timeout
            A `RoundingTimeout` unless `timed_out` is set.
        """
        if not self.timed_out:
            return RoundingTimeout(
                f"{subject}: the scores come so close that the model's own rounding could decide "
                "either way. More time would not help."
            )
        if self._is_cancelled:
            return Timeout(f"{subject} before the call was cancelled.")
        return Timeout(f"{subject} in {self._timeout} s. Raise `timeout`{advice}.")

    def build_undecided_error(self, subject: str) -> Timeout:
        """Build a `Timeout` that starts with `subject`, and names a cause only if `timed_out`."""
        return self.build_timeout_error(subject) if self.timed_out else Timeout(f"{subject}.")
