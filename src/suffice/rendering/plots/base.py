"""The interface of a plot, and the styles that all plots share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from rich.cells import cell_len

from suffice.rendering import colors
from suffice.rendering.formatting import truncate_text

MAX_LABEL_LENGTH = 40
MAX_ROWS = 25  # on a page or in a notebook

TOWARDS_COLOR = colors.TOWARDS
AGAINST_COLOR = colors.AGAINST
NEUTRAL_COLOR = colors.NEUTRAL

# A "$" in the user's text is not mathematics.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

# These cover scripts that Matplotlib's default font lacks.
_FALLBACK_FONTS = (
    "Noto Sans",
    "Noto Sans CJK JP",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Nirmala UI",
)


class Plot(ABC):
    """A chart with one labeled row for each feature or score.

    Parameters
    ----------
    row_labels
        The labels of the vertical axis, from the top down. Row `i` is at `y = i`.

    Attributes
    ----------
    alt_text : str
        The alternative text of the image.
    """

    alt_text: str

    def __init__(self, row_labels: Sequence[str]) -> None:
        self._row_labels = [truncate_text(label, MAX_LABEL_LENGTH) for label in row_labels]

    @property
    def figure_size(self) -> tuple[float, float]:
        """The width and the height in inches that fit the rows and their labels."""
        label_width = max(map(cell_len, self._row_labels), default=0)
        return 5.6 + 0.08 * label_width, 1.3 + 0.26 * (len(self._row_labels) + 1)

    def draw(self, ax: Axes) -> Axes:
        """Draw the chart on `ax`, and return `ax`."""
        self._draw_data(ax)
        labels = self._row_labels
        ax.set_yticks(range(len(labels)), labels, **get_user_text_style())
        ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
        ax.spines[["top", "right"]].set_visible(False)
        return ax

    @abstractmethod
    def _draw_data(self, ax: Axes) -> None:
        """Draw everything but the vertical axis."""


def get_user_text_style() -> dict[str, Any]:
    """Return the keyword arguments for a Matplotlib text that contains the user's text."""
    return {"family": [*rcParams["font.family"], *_find_fallback_fonts()], **LITERAL_TEXT}


@cache
def _find_fallback_fonts() -> list[str]:
    """Return the installed fonts among `_FALLBACK_FONTS`."""
    installed_fonts = set(font_manager.get_font_names())
    return [font for font in _FALLBACK_FONTS if font in installed_fonts]
