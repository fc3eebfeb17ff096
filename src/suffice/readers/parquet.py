"""The column types of a Parquet file, which some models need and text formats do not record."""

import json
from io import BytesIO
from typing import Any

import polars as pl

from suffice.importers.signature import UNKNOWN_ORDER
from suffice.readers.names import NameIndex
from suffice.space.space import FeatureName
from suffice.tabular.conventions import InputConventions
from suffice.tabular.table import Table

# Beside a float32 column, NumPy computes on these types in float32.
_NARROW_TYPES = (pl.Float32, pl.Boolean, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16)


class ParquetSchema:
    """The type of each column of a Parquet file.

    Parameters
    ----------
    content
        The bytes of the file.
    """

    def __init__(self, content: bytes) -> None:
        self._dtypes = dict(pl.read_parquet_schema(BytesIO(content)))
        # Only the metadata of pandas shows that a column of numbers was categorical.
        metadata = json.loads(pl.read_parquet_metadata(BytesIO(content)).get("pandas", "{}"))
        for column in metadata.get("columns", ()):
            if column.get("pandas_type") == "categorical":
                self._dtypes[column.get("field_name", column["name"])] = pl.Categorical()
        self._label_index = NameIndex(self._dtypes)

    def get_dtype(self, label: Any) -> str | None:
        """Return the type of a column, if it can affect a model's output.

        Parameters
        ----------
        label
            The label of the column, matched as by `NameIndex`.

        Returns
        -------
        str or None
            "category" or the name of a narrow NumPy type; None for any other or absent column.
        """
        indices = self._label_index.find_all(label)
        if not indices:
            return None
        dtype = self._dtypes[self._label_index.names[indices[0]]]
        if dtype in (pl.Categorical, pl.Enum):
            return "category"
        if dtype in _NARROW_TYPES:
            return str(pl.Series(dtype=dtype).to_numpy().dtype)
        return None

    def build_table(self) -> Table | None:
        """Build a one-row table that shows an importer which columns are categorical.

        Returns
        -------
        Table or None
            The table, or None if no column is categorical.
        """
        import pandas as pd

        columns: dict[str, Any] = {label: [float("nan")] for label in self._dtypes}
        categorical_labels = [label for label in columns if self.get_dtype(label) == "category"]
        for label in categorical_labels:
            # Polars reads neither the order nor the unused categories of a pandas column.
            dtype = self._dtypes[label]
            categories = dtype.categories if isinstance(dtype, pl.Enum) else UNKNOWN_ORDER
            columns[label] = pd.Categorical([None], list(categories))
        return _SchemaTable(pd.DataFrame(columns)) if categorical_labels else None


class _SchemaTable(Table):
    """A table that, like any row file, may have extra columns and other spellings of names."""

    def find_input_columns(
        self, names: tuple[FeatureName, ...] | None, count: int, conventions: InputConventions
    ) -> list[int]:
        if names is None:
            return super().find_input_columns(names, count, conventions)
        label_index = NameIndex(self.names or ())
        return [label_index.get_index(name, "Parquet column") for name in names]

    def exclude_ignored_column(self, conventions: InputConventions) -> Table:
        return self  # `find_input_columns` skips it, and a plain `Table` would reject the others
