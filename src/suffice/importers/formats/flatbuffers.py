"""A schemaless reader for FlatBuffers, the binary format of CatBoost.

A damaged buffer raises `ValueError` or `struct.error`.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class FlatTable(NamedTuple):
    """A FlatBuffers table. Methods address a field by its index in the schema.

    Attributes
    ----------
    content
        The whole buffer.
    offset
        The table's byte offset in `content`.
    """

    content: bytes
    offset: int

    @classmethod
    def from_root(cls, content: bytes) -> FlatTable:
        """Return the root table of the buffer `content`."""
        return cls(content, struct.unpack_from("<I", content)[0])

    def read_scalar(self, field: int, type_code: str, default: Any = 0) -> Any:
        """Return a scalar with the `struct` format `type_code`, or `default` if it is absent."""
        offset = self._find_field_offset(field)
        return self._unpack_scalar(type_code, offset) if offset else default

    def read_vector(self, field: int, dtype: str) -> NDArray[Any]:
        """Return a read-only view of a vector of scalars, which is empty if it is absent."""
        return self._locate_vector(field, dtype)[1]

    def read_string(self, field: int) -> str:
        """Return a string, which is empty if it is absent."""
        return self.read_vector(field, "u1").tobytes().decode()

    def read_table(self, field: int) -> FlatTable:
        """Return a nested table, which must be present."""
        offset = self._find_field_offset(field)
        if not offset:
            raise ValueError("it lacks a required table")
        return FlatTable(self.content, offset + self._unpack_scalar("I", offset))

    def read_tables(self, field: int) -> list[FlatTable]:
        """Return a vector of tables, which is empty if it is absent."""
        start, relative_offsets = self._locate_vector(field, "<u4")
        return [
            FlatTable(self.content, start + 4 * index + relative_offset)
            for index, relative_offset in enumerate(relative_offsets.tolist())
        ]

    def _locate_vector(self, field: int, dtype: str) -> tuple[int, NDArray[Any]]:
        """Return the byte offset of a vector's first element, and its elements."""
        if not self._find_field_offset(field):
            return 0, np.empty(0, dtype)
        offset = self.read_table(field).offset
        length = self._unpack_scalar("I", offset)
        return offset + 4, np.frombuffer(self.content, dtype, length, offset + 4)

    def _find_field_offset(self, field: int) -> int:
        """Return the byte offset of a field in `content`, or 0 if it is absent."""
        vtable = self.offset - self._unpack_scalar("i", self.offset)
        entry = 4 + 2 * field  # the vtable begins with its own size and the table's
        if entry >= self._unpack_scalar("H", vtable):
            return 0
        relative_offset = self._unpack_scalar("H", vtable + entry)
        return self.offset + relative_offset if relative_offset else 0

    def _unpack_scalar(self, type_code: str, offset: int) -> Any:
        """Return the little-endian scalar at byte `offset`."""
        return struct.unpack_from("<" + type_code, self.content, offset)[0]
