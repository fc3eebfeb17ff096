"""A parser for the JSON dialect of search engines.

It accepts comments, single quotes, unquoted words, and repeated or trailing commas.
"""

import json
import re
from typing import Any

_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|\#[^\n]*|/\*.*?(?:\*/|\Z))
    |(?P<string>"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?)
    |(?P<word>[\w.+$-]+)
    |\S""",
    re.VERBOSE | re.DOTALL,
)


def loads(content: bytes | str) -> Any:
    """Parse a document.

    Parameters
    ----------
    content
        The JSON text.

    Returns
    -------
    object
        The document. Floats remain strings, so that they can be rounded to float32 in one step.

    Raises
    ------
    json.JSONDecodeError
        If `content` is invalid even in the lenient dialect.
    """
    try:
        return json.loads(content, parse_float=str, strict=False)
    except json.JSONDecodeError as error:
        try:
            return json.loads(_convert_to_strict(error.doc), parse_float=str, strict=False)
        except json.JSONDecodeError:
            raise error from None  # this error's position refers to the original text


def _convert_to_strict(text: str) -> str:
    """Rewrite lenient JSON as standard JSON."""
    tokens: list[str] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if match["comment"]:
            continue
        if token[0] == "'" and token[-1] == "'":
            token = '"' + re.sub(r'\\.|"', _convert_escape, token[1:-1]) + '"'
        elif match["word"] and not re.fullmatch(r"true|false|null|-?(0|[1-9]\d*)", token):
            token = f'"{token}"'
        elif token in ",]}" and tokens[-1:] == [","]:
            tokens.pop()
        tokens.append(token)
    return " ".join(tokens)


def _convert_escape(match: re.Match[str]) -> str:
    """Convert an escape or a quote in a single-quoted string for a double-quoted one."""
    return {"\\'": "'", '"': '\\"'}.get(match[0], match[0])
