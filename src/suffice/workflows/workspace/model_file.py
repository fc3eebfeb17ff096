"""A model file, opened so that files of rows can be read in the form that the model takes."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from suffice.api.explainer import Explainer
from suffice.exceptions import MissingCategoriesError, ModelReadError, SufficeError
from suffice.explain.context import BoundModel
from suffice.importers.detection import ModelSource, detect_model
from suffice.importers.options import ImportOptions
from suffice.importers.signature import read_signature
from suffice.importers.sklearn.skops import is_skops_file, load_skops_file
from suffice.readers.format_detection import read_parquet_schema
from suffice.readers.options import FileOptions
from suffice.readers.row_file import RowFile, read_row_file
from suffice.space.space import FeatureName
from suffice.workflows.items import ExcludedRow, ItemTable, RowIndices

MAX_PROBE_ROWS = 200  # ordinary rows that serve as `data` while the unusual ones are probed

# The start of a pickle: uncompressed, or compressed by joblib with zlib, gzip, bzip2, xz, LZMA or
# LZ4.
_PICKLE_MAGIC = re.compile(
    rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\0|\x04\x22M\x18"
)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
_CATEGORY_HINT = (
    "Among files of rows, only Parquet keeps that type. XGBoost also needs the order of the "
    "categories, so write those columns as a Polars Enum."
)


class ModelFile:
    """A model and its signature, which tells the readers what its columns are.

    Parameters
    ----------
    path
        The model file.
    feature_names, missing
        As for `Explainer`.
    trust_pickle
        Whether to load a file that can run code.
    row_paths
        The files of rows that will be read. The first Parquet file among them supplies the column
        types of those that have none.

    Attributes
    ----------
    source : ModelSource
        What to pass to `Explainer`, so that the file is read only once.
    signature : ModelSignature

    Raises
    ------
    SufficeError
        If the model cannot be loaded, or `feature_names` or `missing` is invalid.
    """

    def __init__(
        self,
        path: Path,
        feature_names: Any = None,
        missing: Any = None,
        *,
        trust_pickle: bool,
        row_paths: Iterable[Path] = (),
    ) -> None:
        self.source = open_model_source(path, trust_pickle=trust_pickle)
        import_options = ImportOptions.from_arguments(None, feature_names, missing)
        self._schema = next(filter(None, map(read_parquet_schema, row_paths)), None)
        schema_table = self._schema.build_table() if self._schema else None
        try:
            self.signature = read_signature(self.source, import_options, schema_table)
        except MissingCategoriesError as error:
            raise MissingCategoriesError(f"{error} {_CATEGORY_HINT}", error.feature_name) from error
        self._feature_names: tuple[FeatureName, ...] | None = import_options.feature_names
        self._missing = missing
        self._first_row_file: RowFile | None = None

    def read_rows(self, path: Path, options: FileOptions, *, is_data: bool = False) -> RowFile:
        """Read a file of rows, and reject those rows that the model cannot score.

        A model without feature names takes those of the first file that has any.

        Parameters
        ----------
        path, options, is_data
            As for `read_row_file`.

        Returns
        -------
        RowFile

        Raises
        ------
        SufficeError
            If the file is unreadable, does not match the model, or has too many invalid rows.
        """
        row_file = read_row_file(
            path, self.signature, options, is_data=is_data, schema=self._schema
        )
        self._first_row_file = self._first_row_file or row_file
        names = row_file.feature_names
        if self._feature_names is None and names:
            self._feature_names = names
            if all(isinstance(name, str) for name in names):
                self.signature = replace(self.signature, names=names, is_renamed=True)
        self._probe_unusual_rows(row_file)
        return row_file

    def bind_model(self, data: Any, **arguments: Any) -> BoundModel:
        """Load the model as an `Explainer` does.

        Parameters
        ----------
        data
            The background data, or None. A model that needs `data` to tell its categorical columns
            then gets the first file's rows.
        **arguments
            Other keyword arguments of `Explainer`.

        Returns
        -------
        BoundModel
        """
        if data is None and self.signature.needs_data and self._first_row_file:
            data = self._first_row_file.build_table().native
        explainer = Explainer(
            self.source, data, feature_names=self._feature_names, missing=self._missing, **arguments
        )
        return explainer.bound_model

    def _probe_unusual_rows(self, row_file: RowFile) -> None:
        """Reject the rows that the model cannot score, before their values enter the space."""
        valid = row_file.valid_indices
        unusual = valid[row_file.is_unusual[valid]]
        if not len(unusual):
            return
        ordinary = valid[~row_file.is_unusual[valid]][:MAX_PROBE_ROWS]
        classes = self.signature.classes
        with suppress(SufficeError):  # loading the model with the user's options raises it again
            data = row_file.build_table(ordinary).native if len(ordinary) else None
            bound_model = self.bind_model(data, target=classes[0] if classes else None)
            items = ItemTable(row_file.build_table(unusual), row_file.ids[unusual])
            _, reasons = items.score_rows(bound_model)
            for index, reason in reasons.items():
                row_file.reject_row(int(unusual[index]), reason)
        row_file.validate_error_count()


def build_items(row_file: RowFile, indices: RowIndices | None = None) -> ItemTable:
    """Return the rows of a file with their ids, queries and offsets.

    Parameters
    ----------
    row_file
        The file.
    indices
        The rows to take; by default, all the valid ones.

    Returns
    -------
    ItemTable
        Its `excluded_rows` are all the invalid rows of the file.
    """
    if indices is None:
        indices = row_file.valid_indices
    ids, queries, offsets = row_file.ids, row_file.queries, row_file.offsets
    excluded_rows = tuple(
        ExcludedRow(ids[index], None if queries is None else queries[index], reason)
        for index, reason in sorted(row_file.row_errors.items())
    )
    return ItemTable(
        table=row_file.build_table(indices),
        ids=ids[indices],
        queries=None if queries is None else queries[indices],
        offsets=None if offsets is None else offsets[indices],
        excluded_rows=excluded_rows,
    )


def open_model_source(path: Path, *, trust_pickle: bool) -> ModelSource:
    """Read a model file. Unlike `detect_model`, this also takes a trusted pickle or joblib file.

    Parameters
    ----------
    path
        The model file.
    trust_pickle
        Whether to load a pickle, or a skops file with unknown types. Both can run code.

    Returns
    -------
    ModelSource

    Raises
    ------
    ModelReadError
        If the file is untrusted or damaged, or does not hold a fitted model.
    """
    magic = b""
    with suppress(OSError), path.open("rb") as file:  # `detect_model` reports an unreadable file
        magic = file.read(8)
    is_text_pickle = path.suffix in _PICKLE_SUFFIXES and magic.startswith((b"c", b"("))
    if _PICKLE_MAGIC.match(magic) or is_text_pickle:
        model = _load_pickle(path, trust_pickle)
    elif not magic.startswith(b"PK"):
        return detect_model(path)
    elif is_skops_file(path):
        model = load_skops_file(path, trust_all_types=trust_pickle)
    else:
        raise ModelReadError(
            f"{str(path)!r} is a ZIP archive, but not a skops file. The model comes before the "
            "rows, and a PyTorch or Keras network must be exported to ONNX."
        )
    return replace(detect_model(model), path=path)


def _load_pickle(path: Path, trust_pickle: bool) -> Any:
    """Load a pickle or joblib file, only if the user trusts it."""
    if not trust_pickle:
        raise ModelReadError(
            f"{str(path)!r} looks like a pickle or joblib file, which runs code when it is loaded. "
            "If you trust it, pass `trust_pickle`. Otherwise, save the model with skops."
        )
    import joblib

    try:
        return joblib.load(path)
    except Exception as error:  # unpickling can raise anything
        raise ModelReadError(
            f"Cannot load {str(path)!r}: {error!r}. Install the libraries that it was saved with, "
            "or save it again."
        ) from error
