"""SHA-256 digests of plain values and arrays."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np


class Fingerprint:
    """A lazily computed digest, which compares, prints and pickles as its hexadecimal string.

    Parameters
    ----------
    get_parts
        Returns the values to hash. It is called on first use.
    """

    def __init__(self, get_parts: Callable[[], Iterable[Any]]) -> None:
        self._get_parts = get_parts

    @cached_property
    def _hex_digest(self) -> str:
        return compute_digest(self._get_parts())

    def __str__(self) -> str:
        return self._hex_digest

    def __repr__(self) -> str:
        return repr(self._hex_digest)

    def __eq__(self, other: object) -> bool:
        return self is other or self._hex_digest == str(other)

    def __hash__(self) -> int:
        return hash(self._hex_digest)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (self._hex_digest,)


def compute_digest(parts: Iterable[Any]) -> str:
    """Hash a sequence of values. Records store the result, so the encoding must not change.

    Parameters
    ----------
    parts
        Arrays, which are hashed as float64 whatever their dtype; bytes; and other objects, which
        are hashed by their `repr`.

    Returns
    -------
    str
        The SHA-256 digest, in hexadecimal.
    """
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            canonical = np.where(part == part, part + 0.0, np.nan)  # one NaN payload, and no -0.0
            content = canonical.astype("<f8").tobytes()
        else:
            content = part if isinstance(part, bytes) else ascii(part).encode()
        hasher.update(b"%d:" % len(content))
        hasher.update(content)
    return hasher.hexdigest()
