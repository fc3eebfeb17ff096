"""The sidecar files of query sizes that LightGBM (`.query`) and XGBoost (`.group`) use."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.limits import MAX_ROW_FILE_BYTES, read_limited_bytes
from suffice.exceptions import SufficeError

SIDECAR_SUFFIXES = (".query", ".group")


def find_sidecars(path: Path) -> list[Path]:
    """Return the existing sidecars of the row file `path`, named with or without its `.gz`."""
    names = dict.fromkeys([path.name, path.name.removesuffix(".gz")])
    paths = (path.parent / f"{name}{suffix}" for name in names for suffix in SIDECAR_SUFFIXES)
    return [sidecar for sidecar in paths if sidecar.is_file()]


def read_queries(sidecar: Path, row_count: int) -> NDArray[Any]:
    """Assign consecutive rows to queries by the sizes in a sidecar.

    Parameters
    ----------
    sidecar
        A file of whitespace-separated sizes.
    row_count
        The number of rows in the row file.

    Returns
    -------
    ndarray of object
        The query of each row: "1", "2", and so on.

    Raises
    ------
    SufficeError
        If the file is unreadable, or its sizes are invalid or do not sum to `row_count`.
    """
    try:
        text = read_limited_bytes(sidecar, MAX_ROW_FILE_BYTES, sidecar.name).decode("utf-8-sig")
        sizes = np.array(text.split(), float)  # NumPy's `savetxt` writes 12 as 1.2e+01
    except (OSError, ValueError) as error:
        raise SufficeError(f"Cannot read the query sizes in {sidecar.name}: {error}.") from error
    invalid_sizes = sizes[(sizes < 0) | (sizes != sizes.round())]
    if len(invalid_sizes):
        raise SufficeError(
            f"{sidecar.name} has {invalid_sizes[0]:g}, but a query size must be a nonnegative "
            "integer."
        )
    if sizes.sum() != row_count:
        raise SufficeError(
            f"The file has {row_count:,} rows, but the query sizes in {sidecar.name} sum to "
            f"{sizes.sum():,.0f}. Correct that file, or remove it."
        )
    query_ids = np.array([str(number) for number in range(1, len(sizes) + 1)], object)
    return query_ids.repeat(sizes.astype(np.intp))


def has_same_boundaries(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Return whether two arrays of query ids change value at the same rows."""
    return np.array_equal(first[1:] != first[:-1], second[1:] != second[:-1])
