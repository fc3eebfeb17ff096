"""A schemaless reader for the wire format of Protocol Buffers, which ONNX uses.

A damaged message raises `ValueError`.
"""

import re
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5  # wire types
_VALUE_PATTERNS = {_VARINT: rb"[\x80-\xff]{0,9}[\x00-\x7f]", _FIXED64: rb".{8}", _FIXED32: rb".{4}"}


class ProtobufMessage:
    """A decoded message. Methods address a field by its number in the schema.

    Consecutive values of an unpacked repeated field are stored as one run and decoded with NumPy,
    because a tree ensemble can have millions of them.

    Parameters
    ----------
    content
        The serialized message.
    """

    def __init__(self, content: bytes) -> None:
        # Each entry is (tag_size, payload). In a run, every value is preceded by its tag. A
        # length-delimited payload has no tags, so its `tag_size` is 0.
        self._fields: defaultdict[int, list[tuple[int, bytes]]] = defaultdict(list)
        offset = 0
        while offset < len(content):
            tag, tag_end = _decode_varint(content, offset)
            number, wire_type = tag >> 3, tag & 7
            if wire_type == _LENGTH_DELIMITED:
                size, start = _decode_varint(content, tag_end)
                stop, tag_size = start + size, 0
            elif wire_type in _VALUE_PATTERNS:
                pattern = _compile_run_pattern(content[offset:tag_end], wire_type)
                run = pattern.match(content, offset)
                if run is None:
                    raise ValueError("it ends too soon")
                start, stop = run.span()
                tag_size = tag_end - offset
            else:
                raise ValueError(f"it has a field of the unknown wire type {wire_type}")
            if stop > len(content):
                raise ValueError("it ends too soon")
            self._fields[number].append((tag_size, content[start:stop]))
            offset = stop

    def has_field(self, number: int) -> bool:
        """Return whether the field is present."""
        return bool(self._fields[number])

    def read_byte_strings(self, number: int) -> list[bytes]:
        """Return the values of a repeated length-delimited field."""
        return [payload for _, payload in self._fields[number]]

    def read_string(self, number: int) -> str:
        """Return the last value of a string field, or an empty string if it is absent."""
        return b"".join(self.read_byte_strings(number)[-1:]).decode()

    def read_messages(self, number: int) -> list[ProtobufMessage]:
        """Return the values of a repeated message field."""
        return list(map(ProtobufMessage, self.read_byte_strings(number)))

    def read_message(self, number: int) -> ProtobufMessage:
        """Return a message field, with all its occurrences merged."""
        return ProtobufMessage(b"".join(self.read_byte_strings(number)))

    def read_integers(self, number: int) -> NDArray[np.int64]:
        """Return the values of a repeated varint field, packed or not."""
        runs = [np.empty(0, np.int64)]
        for tag_size, payload in self._fields[number]:
            varints = _decode_varints(payload)
            runs.append(varints[1::2] if tag_size else varints)
        return np.concatenate(runs)

    def read_integer(self, number: int) -> int:
        """Return the last value of a varint field, or 0 if it is absent."""
        values = self.read_integers(number)
        return int(values[-1]) if len(values) else 0

    def read_floats(self, number: int, dtype: str = "<f4") -> NDArray[Any]:
        """Return the values of a repeated floating-point field, packed or not."""
        runs = (
            np.frombuffer(payload, np.dtype([("tag", f"V{tag_size}"), ("value", dtype)]))["value"]
            for tag_size, payload in self._fields[number]
        )
        return np.concatenate([np.empty(0, dtype), *runs])


@cache
def _compile_run_pattern(tag: bytes, wire_type: int) -> re.Pattern[bytes]:
    """Return a pattern that matches consecutive values with the same `tag`."""
    return re.compile(b"(?:" + re.escape(tag) + _VALUE_PATTERNS[wire_type] + b")++", re.DOTALL)


def _decode_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at byte `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(content[offset : offset + 10]):
        value |= (byte & 127) << (7 * index)
        if byte < 128:
            return value, offset + index + 1
    raise ValueError("it ends too soon")


def _decode_varints(content: bytes) -> NDArray[np.int64]:
    """Decode a sequence of varints with vectorized operations."""
    octets = np.frombuffer(content, np.uint8)
    is_first = np.append(True, octets[:-1] < 128)[: len(octets)]
    starts = np.flatnonzero(is_first)
    shifts = 7 * (np.arange(len(octets)) - starts[is_first.cumsum() - 1])
    return np.add.reduceat((octets & 127).astype(np.int64) << shifts, starts)
