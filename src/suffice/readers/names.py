"""Looking up names that a user may have typed in another letter case or spacing."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from suffice.exceptions import SufficeError, format_values

MAX_LISTED_NAMES = 20  # in an error message
_ZERO_WIDTH_PATTERN = re.compile("[\u200b-\u200f\ufeff]")


class NameIndex:
    """An index that prefers an exact match, and falls back to looser ones.

    The first level that has a match decides: the stripped text; then ignoring letter case and
    treating a space as an underscore; then `normalize_name`.

    Parameters
    ----------
    names
        The names to index, which are compared as strings.
    """

    def __init__(self, names: Iterable[Any]) -> None:
        self.names = list(names)
        self._indices_by_key: dict[tuple[int, str], list[int]] = {}
        for index, name in enumerate(self.names):
            for key in _build_lookup_keys(name):
                self._indices_by_key.setdefault(key, []).append(index)

    def find_all(self, name: Any) -> list[int]:
        """Return the indices of the names that match `name` best; empty if none matches."""
        for key in _build_lookup_keys(name):
            if key in self._indices_by_key:
                return self._indices_by_key[key]
        return []

    def find_index(self, name: Any) -> int | None:
        """Look up a name that may be absent.

        Parameters
        ----------
        name
            The name to find.

        Returns
        -------
        int or None
            The index of the best match, or None.

        Raises
        ------
        SufficeError
            If several names match equally well.
        """
        indices = self.find_all(name)
        if len(indices) > 1:
            matches = format_values(self.names[index] for index in indices)
            raise SufficeError(f"{name!r} could be any of {matches}. Rename all but one.")
        return indices[0] if indices else None

    def get_index(self, name: Any, noun: str) -> int:
        """Look up a name that must be present.

        Parameters
        ----------
        name
            The name to find.
        noun
            What the names identify, such as "column", for the error message.

        Returns
        -------
        int
            The index of the best match.

        Raises
        ------
        SufficeError
            If no name matches, or several match equally well.
        """
        index = self.find_index(name)
        if index is None:
            available = format_values(self.names, MAX_LISTED_NAMES)
            raise SufficeError(f"There is no {noun} {name!r}. There are {available}.")
        return index


def normalize_name(name: Any) -> str:
    """Return `name` in NFKC, case-folded, without spaces, underscores or a trailing `.` or `:`."""
    text = _ZERO_WIDTH_PATTERN.sub("", unicodedata.normalize("NFKC", str(name)))
    return "".join(text.casefold().replace("_", " ").split()).rstrip(".:")


def _build_lookup_keys(name: Any) -> Iterable[tuple[int, str]]:
    """Return each matching level with the key of `name` at that level, strictest first."""
    text = str(name).strip()
    return enumerate([text, text.casefold().replace(" ", "_"), normalize_name(name)])
