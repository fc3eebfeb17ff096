"""Size limits on input, which turn an eventual out-of-memory failure into an immediate error."""

import os
import zipfile
from pathlib import Path

from suffice.exceptions import ExecutionError

MAX_MODEL_BYTES = 2**30
MAX_RECORD_BYTES = 2**30
MAX_ROW_FILE_BYTES = 2**32
MAX_SKOPS_BYTES = 2**32
MAX_CELL_COUNT = 2**30
MAX_FEATURE_COUNT = 2**20
MAX_CATEGORY_COUNT = 2**20
MAX_CLASS_COUNT = 2**14


def validate_size(count: int, limit: int, subject: str, unit: str = "bytes") -> None:
    """Check that `count` does not exceed `limit`.

    Parameters
    ----------
    count
        The actual size.
    limit
        The greatest size that is allowed.
    subject
        What is measured, as the subject of the error message.
    unit
        The unit of both sizes, in the plural.

    Raises
    ------
    ExecutionError
        If `count` is greater than `limit`.
    """
    if count > limit:
        raise ExecutionError(f"{subject} has more than {limit:,} {unit}, which is the limit.")


def read_limited_bytes(path: str | os.PathLike[str], max_bytes: int, subject: str) -> bytes:
    """Read a file or a pipe, unless it has more than `max_bytes`.

    Parameters
    ----------
    path
        The file to read.
    max_bytes
        The greatest size that is allowed.
    subject
        The description of the file in the error message.

    Returns
    -------
    bytes
        The whole content.

    Raises
    ------
    ExecutionError
        If the content is larger than `max_bytes`.
    OSError
        If the file cannot be read.
    """
    with Path(path).open("rb") as file:
        validate_size(os.fstat(file.fileno()).st_size, max_bytes, subject)
        # A pipe reports no size, so the read itself must be limited.
        content = file.read(-1 if Path(path).is_file() else max_bytes + 1)
    validate_size(len(content), max_bytes, subject)
    return content


def validate_unpacked_size(archive: zipfile.ZipFile, max_bytes: int, subject: str) -> None:
    """Check the total uncompressed size of a ZIP archive, without unpacking it.

    Parameters
    ----------
    archive
        The open archive.
    max_bytes
        The greatest total size that is allowed.
    subject
        The description of the archive in the error message.

    Raises
    ------
    ExecutionError
        If the members declare more than `max_bytes` in total.
    """
    unpacked_size = sum(member.file_size for member in archive.infolist())
    validate_size(unpacked_size, max_bytes, f"{subject}, unpacked,")


def validate_feature_count(count: int, subject: str = "The model") -> int:
    """Check that `count` does not exceed `MAX_FEATURE_COUNT`.

    Parameters
    ----------
    count
        The number of features.
    subject
        What has the features, as the subject of the error message.

    Returns
    -------
    int
        `count`, unchanged.

    Raises
    ------
    ExecutionError
        If there are too many features.
    """
    validate_size(count, MAX_FEATURE_COUNT, subject, "features")
    return count
