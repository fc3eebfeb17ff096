"""A transient progress bar on standard error."""

import sys
import time
from collections.abc import Generator, Iterable
from multiprocessing import current_process
from typing import ClassVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

DISPLAY_DELAY_SECONDS = 1.0


class ProgressBar:
    """A progress bar that is displayed from its construction until `close`."""

    _active_bars: ClassVar[set[ProgressBar]] = set()

    @classmethod
    def can_display(cls) -> bool:
        """Return whether this is the main process, on a terminal that has no other bar."""
        is_terminal = bool(sys.stderr and sys.stderr.isatty())
        is_main_process = current_process().name == "MainProcess"
        return is_terminal and is_main_process and not cls._active_bars

    def __init__(self) -> None:
        self._active_bars.add(self)
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._progress.add_task("", total=None)
        self._progress.start()

    def set_progress(self, label: str, fraction: float | None) -> None:
        """Display `label` and the completed `fraction`, which is `None` if it is unknown."""
        total = None if fraction is None else 1
        self._progress.update(self._task, description=label, total=total, completed=fraction)

    def close(self) -> None:
        """Remove the bar from the terminal."""
        self._progress.stop()
        self._active_bars.discard(self)


def track_progress[Item](
    items: Iterable[Item], completed_count: int, total_count: int
) -> Generator[Item]:
    """Yield `items`, and count them in a progress bar once `DISPLAY_DELAY_SECONDS` have passed.

    Parameters
    ----------
    items
        The remaining work.
    completed_count
        The number of items that were completed earlier.
    total_count
        The expected number of items, including those. It is hidden once the count exceeds it.

    Yields
    ------
    Item
    """
    display_time = time.monotonic() + DISPLAY_DELAY_SECONDS
    bar = None
    try:
        for count, item in enumerate(items, completed_count + 1):
            yield item
            if not bar and time.monotonic() > display_time and ProgressBar.can_display():
                bar = ProgressBar()
            if bar and count <= total_count:
                bar.set_progress(f"{count:,} of {total_count:,}", count / total_count)
            elif bar:
                bar.set_progress(f"{count:,}", None)
    finally:
        if bar:
            bar.close()
