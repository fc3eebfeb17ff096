"""The names by which a front end refers to the library's parameters.

A message names a parameter, a parameter with a value, or a method in one code span, such as
`max_size`, `over="data"` or `sufficient()`, and quotes the user's values with `repr`. Messages are
stored as text, in audit files for example, and can be displayed later by another front end. So the
span is their interface: it is looked up as a whole, and the prose around it is never matched.
"""

import re
from collections.abc import Mapping

type ParameterNames = Mapping[str, str]
"""Maps the content of a code span to its replacement, as in `{"max_size": "--max-size"}`."""

_TOKEN_PATTERN = re.compile(
    r"""
    (?<![\w`]) (?: '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" )  # a quoted value, and not an apostrophe
    | `(?P<name>[^`]+)`
    """,
    re.VERBOSE,
)


def format_parameter(name: str, parameter_names: ParameterNames | None = None) -> str:
    """Return the front end's name for a parameter, or `name` as a code span if it has none."""
    if parameter_names and name in parameter_names:
        return parameter_names[name]
    return f"`{name}`"


def format_message(message: object, parameter_names: ParameterNames | None = None) -> str:
    """Format one of the library's messages for a front end.

    Parameters
    ----------
    message
        An exception, or its text. Any text of the user's in it must be quoted.
    parameter_names
        The front end's names.

    Returns
    -------
    str
        The text with its code spans translated and its control characters escaped.
    """
    # The command line imports this module on start-up, when it must not load NumPy.
    from suffice.rendering.formatting import escape_control_characters

    def translate_token(token: re.Match[str]) -> str:
        return format_parameter(token["name"], parameter_names) if token["name"] else token[0]

    return escape_control_characters(_TOKEN_PATTERN.sub(translate_token, str(message)))
