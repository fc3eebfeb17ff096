"""Warnings and remarks as data, which a front end presents in its own way."""

from enum import StrEnum, auto
from typing import NamedTuple

from suffice.rendering.formatting import escape_control_characters
from suffice.rendering.parameters import ParameterNames, format_message


class NoticeKind(StrEnum):
    """What a notice is about."""

    READER_WARNING = auto()
    INVALID_ROWS = auto()
    SCORE_COMPARISON = auto()
    SCORE_MISMATCH = auto()
    QUERY_FEATURES = auto()
    CONSTANT_FEATURES = auto()
    DEFAULT_DATA = auto()


class Notice(NamedTuple):
    """Something that the user should know, and that does not stop the work.

    Attributes
    ----------
    kind
        What it is about.
    text
        The first part, which is shown verbatim. It may hold the user's own text, unquoted.
    message
        The rest, in the form of an error message: it names parameters in code spans.
    """

    kind: NoticeKind
    text: str
    message: str = ""

    def format_text(self, parameter_names: ParameterNames | None = None) -> str:
        """Return the whole notice, with a front end's `parameter_names` in its message."""
        text = escape_control_characters(self.text)
        if not self.message:
            return text
        return f"{text} {format_message(self.message, parameter_names)}"
