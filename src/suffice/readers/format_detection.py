"""Detecting the format of a row file from its content, and dispatching to its parser."""

import csv
import gzip
import zlib
from contextlib import suppress
from functools import partial
from io import BytesIO, TextIOWrapper
from itertools import accumulate, islice
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import polars as pl

from suffice._utils.limits import (
    MAX_CELL_COUNT,
    MAX_ROW_FILE_BYTES,
    read_limited_bytes,
    validate_size,
    validate_unpacked_size,
)
from suffice.exceptions import SufficeError, describe_parse_error
from suffice.importers.signature import ModelSignature
from suffice.readers.csv import read_delimited
from suffice.readers.excel import read_workbook
from suffice.readers.json import JSON_START_PATTERN, read_json
from suffice.readers.letor import LETOR_LINE_PATTERN, read_letor
from suffice.readers.options import FileOptions
from suffice.readers.parquet import ParquetSchema
from suffice.readers.raw_table import RawColumn, RawTable, iter_content_lines

# What the parsers and their libraries raise for a damaged file.
_PARSE_ERRORS = (
    *(ValueError, LookupError, TypeError, AttributeError, EOFError, OSError, RecursionError),
    *(csv.Error, zlib.error, BadZipFile, ParseError, pl.exceptions.PolarsError),
)
_GZIP_MAGIC = b"\x1f\x8b"
_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # an .xls file, or an encrypted .xlsx file
_SUPPORTED_FORMATS = "CSV, TSV, Excel (.xlsx), Parquet, JSON, JSON Lines or LETOR text"


def read_raw_table(path: Path, signature: ModelSignature, options: FileOptions) -> RawTable:
    """Parse a row file of any supported format, which may be compressed with gzip.

    Parameters
    ----------
    path
        The file or pipe to read.
    signature
        What the model expects, which helps to find the header and the delimiter.
    options
        The encoding, the worksheet and the value of omitted features.

    Returns
    -------
    RawTable
        A table with at least one row.

    Raises
    ------
    SufficeError
        If the file is unreadable, too large, damaged, ambiguous or empty. The message does not
        include `path`.
    """
    try:
        content = read_limited_bytes(path, MAX_ROW_FILE_BYTES, "The file")
    except OSError as error:
        raise SufficeError(f"Cannot read it: {error.strerror}.") from error
    try:
        table = _parse_content(_decompress_gzip(content), signature, options)
    except UnicodeError:
        raise SufficeError(
            f"The file is not {options.encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16. Rows can be "
            f"{_SUPPORTED_FORMATS}."
        ) from None
    except _PARSE_ERRORS as error:
        raise SufficeError(
            f"The file is damaged, or is not {_SUPPORTED_FORMATS} ({describe_parse_error(error)})."
        ) from error
    if not table.row_count:
        raise SufficeError("The file has no rows.")
    return table


def read_parquet_schema(path: Path) -> ParquetSchema | None:
    """Read the column types of a file, if it is Parquet.

    Parameters
    ----------
    path
        A row file of any format.

    Returns
    -------
    ParquetSchema or None
        None for another format, for a pipe, which can be read only once, and for an unreadable
        file, which `read_raw_table` reports.
    """
    with suppress(SufficeError, *_PARSE_ERRORS):
        if not path.is_file():
            return None
        with path.open("rb") as file:
            magic = file.read(len(_PARQUET_MAGIC))
        if magic.startswith(_GZIP_MAGIC):
            with gzip.open(path) as decompressed:
                magic = decompressed.read(len(_PARQUET_MAGIC))
        if magic == _PARQUET_MAGIC:
            content = read_limited_bytes(path, MAX_ROW_FILE_BYTES, "The file")
            return ParquetSchema(_decompress_gzip(content))
    return None


def _decompress_gzip(content: bytes) -> bytes:
    """Return `content` decompressed if it is gzip, and otherwise unchanged."""
    if not content.startswith(_GZIP_MAGIC):
        return content
    with gzip.open(BytesIO(content)) as file:  # check the size first, in constant memory
        chunks = iter(partial(file.read, 2**20), b"")
        for size in accumulate(map(len, chunks)):
            validate_size(size, MAX_ROW_FILE_BYTES, "The file, unpacked,")
    return gzip.decompress(content)


def _parse_content(content: bytes, signature: ModelSignature, options: FileOptions) -> RawTable:
    """Parse the decompressed bytes of a file with the parser of their format."""
    if content.startswith(_PARQUET_MAGIC) and b"\0" in content:  # text can begin with "PAR1" too
        return _read_parquet(content)
    if content.startswith(_ZIP_MAGIC):
        with ZipFile(BytesIO(content)) as archive:
            validate_unpacked_size(archive, MAX_ROW_FILE_BYTES, "The file")
        return read_workbook(content, signature, options.sheet)
    if content.startswith(_OLE_MAGIC):
        raise SufficeError("The file is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    text = TextIOWrapper(BytesIO(content), options.encoding or "utf-8-sig", newline="")
    first_lines = [line for _, line in islice(iter_content_lines(text), 3)]
    text.seek(0)
    if any("\0" in line for line in first_lines):  # UTF-16 can decode as UTF-8 without an error
        raise UnicodeError
    if JSON_START_PATTERN.match("".join(first_lines)):
        return read_json(text, signature, options.absent)
    if any(map(LETOR_LINE_PATTERN.fullmatch, first_lines)):
        return read_letor(text, max(signature.column_count, *signature.numeric_names, 1))
    return read_delimited(text, signature)


def _read_parquet(content: bytes) -> RawTable:
    """Parse a Parquet file, after checking its number of cells."""
    lazy_frame = pl.scan_parquet(BytesIO(content))
    row_count = lazy_frame.select(pl.len()).collect().item()
    validate_size(row_count * len(lazy_frame.collect_schema()), MAX_CELL_COUNT, "The file", "cells")
    frame = lazy_frame.collect()
    columns = list(map(_convert_parquet_column, frame.get_columns()))
    return RawTable(frame.columns, columns, frame.height, schema=ParquetSchema(content))


def _convert_parquet_column(column: pl.Series) -> RawColumn:
    """Return a Parquet column as numbers if it has a numeric type, and otherwise as text."""
    if column.dtype.is_float() or column.dtype.is_integer():
        return RawColumn(text=None, numbers=column)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Boolean):
        return RawColumn.from_values(column.to_list())
    if column.dtype.is_decimal():  # converting through text rounds only once
        return RawColumn(text=None, numbers=column.cast(pl.String).cast(pl.Float64))
    return RawColumn(column.cast(pl.String))
