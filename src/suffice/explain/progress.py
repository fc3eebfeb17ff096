"""The connection between a call's deadline and the progress bar on the terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from suffice._utils.deadline import Deadline, Progress
from suffice.engines.base import Search

if TYPE_CHECKING:
    from suffice.rendering.progress import ProgressBar


@contextmanager
def open_deadline(timeout: float | None) -> Iterator[Deadline]:
    """Start a deadline that shows a progress bar if standard error is a terminal.

    Parameters
    ----------
    timeout
        The limit in seconds, or None for no limit.

    Yields
    ------
    Deadline
        The bar is removed when the block ends.
    """
    display = _ProgressDisplay()
    try:
        yield Deadline(timeout, display.show_progress)
    finally:
        display.close()


def summarize_progress(label: str, searches: Iterable[Search]) -> Progress:
    """Return `label` with the mean progress of those `searches` that can measure theirs."""
    fractions = [search.progress for search in searches]
    known = [fraction for fraction in fractions if fraction is not None]
    return Progress(label, sum(known) / len(known) if known else None)


class _ProgressDisplay:
    """A progress bar that is created at the first report, so that quick calls never load Rich."""

    _bar: ProgressBar | None = None
    _label = "Measuring errors"  # until a computation reports its own

    def show_progress(self, progress: Progress | None) -> None:
        if self._bar is None and sys.stderr and sys.stderr.isatty():
            from suffice.rendering.progress import ProgressBar

            if ProgressBar.can_display():
                self._bar = ProgressBar()
        if progress:
            self._label = progress.label
        if self._bar:
            self._bar.set_progress(self._label, progress.fraction if progress else None)

    def close(self) -> None:
        if self._bar:
            self._bar.close()
