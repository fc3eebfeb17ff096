"""A decoder for Universal Binary JSON (ubjson.org, draft 12), XGBoost's default format."""

from typing import Any

import numpy as np

_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_NUMERIC_DTYPES = {
    marker.encode(): np.dtype(dtype)
    for marker, dtype in zip(
        "iUIlLdD", [">i1", ">u1", ">i2", ">i4", ">i8", ">f4", ">f8"], strict=True
    )
}


def loads(content: bytes) -> Any:
    """Decode a document.

    Parameters
    ----------
    content
        The encoded bytes.

    Returns
    -------
    object
        The document, with each typed array as a NumPy array.

    Raises
    ------
    ValueError
        If `content` is truncated or has an unknown marker.
    """
    return _UbjsonDecoder(content).read_value()


class _UbjsonDecoder:
    """A recursive-descent decoder with a cursor into the content."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._offset = 0

    def read_value(self) -> Any:
        """Read a type marker and the value that follows it."""
        marker = self._read_bytes(1)
        if marker in _NUMERIC_DTYPES:
            raw = self._read_bytes(_NUMERIC_DTYPES[marker].itemsize)
            if _NUMERIC_DTYPES[marker].kind == "f":
                return np.frombuffer(raw, _NUMERIC_DTYPES[marker]).item()
            return int.from_bytes(raw, signed=marker != b"U")
        if marker == b"S":
            return self._read_string()
        if marker == b"[":
            return self._read_array()
        if marker == b"{":
            members = {}
            while not self._consume_marker(b"}"):
                key = self._read_string()
                members[key] = self.read_value()
            return members
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        raise ValueError(f"unknown marker {marker!r} at byte {self._offset - 1}")

    def _read_array(self) -> Any:
        """Read an array, which may declare its element type (`$`) and its length (`#`)."""
        dtype = _NUMERIC_DTYPES[self._read_bytes(1)] if self._consume_marker(b"$") else None
        if self._consume_marker(b"#"):
            count = self.read_value()
            if dtype is None:
                return [self.read_value() for _ in range(count)]
            return np.frombuffer(self._read_bytes(count * dtype.itemsize), dtype)
        items = []
        while not self._consume_marker(b"]"):
            items.append(self.read_value())
        return items

    def _read_string(self) -> str:
        """Read a length and that many bytes of UTF-8."""
        return self._read_bytes(self.read_value()).decode()

    def _consume_marker(self, marker: bytes) -> bool:
        """Advance past `marker` if it is next, and return whether it was."""
        is_next = self._content.startswith(marker, self._offset)
        self._offset += is_next
        return is_next

    def _read_bytes(self, count: int) -> bytes:
        """Read exactly `count` bytes."""
        if not 0 <= count <= len(self._content) - self._offset:
            raise ValueError("it ends too soon")
        self._offset += count
        return self._content[self._offset - count : self._offset]
