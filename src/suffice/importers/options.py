"""Options that supply what a model does not store: feature names, dtypes and missing values."""

import os
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from suffice._utils.files import resolve_input_paths
from suffice.exceptions import SufficeError, format_values
from suffice.space.domains import normalize_value
from suffice.space.space import FeatureName
from suffice.tabular.conventions import validate_unique_labels
from suffice.tabular.table import Table

MISSING_RULES = ("zero", "right", "learned")
MAX_MISSING_MARKER = 1e38  # XGBoost stores the marker as a float32


class ImportOptions(NamedTuple):
    """The user's arguments that affect how a model is imported.

    Attributes
    ----------
    table
        The rows that the model receives, or None.
    feature_names
        Names for a model that only numbers its features, or None.
    missing
        One of `MISSING_RULES` for a search engine, XGBoost's marker for missing values, or None.
    input_paths
        The feature map that `feature_names` was read from, if any.
    """

    table: Table | None = None
    feature_names: tuple[FeatureName, ...] | None = None
    missing: str | float | None = None
    input_paths: tuple[Path, ...] = ()

    @classmethod
    def from_arguments(cls, data: Any, feature_names: Any, missing: Any) -> ImportOptions:
        """Parse and validate the user's arguments.

        Parameters
        ----------
        data, feature_names, missing
            As for `Explainer`. Each may be None.

        Returns
        -------
        ImportOptions

        Raises
        ------
        SufficeError
            If an argument is invalid, or a feature map cannot be read.
        """
        names = None if feature_names is None else _parse_feature_names(feature_names)
        table = None if data is None else Table(data)
        return cls(table, names, _parse_missing(missing), resolve_input_paths(feature_names))

    def get_missing_rule(self) -> str | None:
        """Return `missing` for a search engine's file, raising `SufficeError` for a number."""
        if isinstance(self.missing, float):
            raise _build_missing_error(self.missing)
        return self.missing

    def get_missing_marker(self) -> float | None:
        """Return `missing` for an XGBoost file or Booster, raising `SufficeError` for a rule."""
        if isinstance(self.missing, str):
            raise _build_missing_error(self.missing)
        return self.missing

    def validate_no_missing(self) -> None:
        """Raise `SufficeError` if `missing` is set."""
        if self.missing is not None:
            raise _build_missing_error(self.missing)


def resolve_feature_names(
    stored_names: tuple[FeatureName, ...] | None,
    feature_count: int,
    requested_names: tuple[FeatureName, ...] | None,
) -> tuple[FeatureName, ...] | None:
    """Combine a model's feature names with the user's, which may replace only numbers.

    Parameters
    ----------
    stored_names
        The names in the model, or None.
    feature_count
        The number of features that the model takes.
    requested_names
        The user's `feature_names`, or None.

    Returns
    -------
    tuple or None
        None if there are no names at all.

    Raises
    ------
    SufficeError
        If `requested_names` contradicts the model's names, or has the wrong length.
    """
    if requested_names is None or requested_names == stored_names:
        return stored_names
    if stored_names and not all(isinstance(name, int) for name in stored_names):
        raise SufficeError(
            f"The model has its own feature names, {format_values(stored_names)}. "
            "Omit `feature_names`."
        )
    if len(requested_names) != feature_count:
        raise SufficeError(
            f"`feature_names` has {len(requested_names)} names, but the model takes "
            f"{feature_count} features."
        )
    return requested_names


def _parse_missing(missing: Any) -> str | float | None:
    """Return `missing` as None, a rule or a float."""
    if missing is None or (isinstance(missing, str) and missing in MISSING_RULES):
        return missing
    is_number = isinstance(missing, Real) and not isinstance(missing, bool)
    if is_number and abs(missing) < MAX_MISSING_MARKER:
        return float(missing)
    raise SufficeError(
        f"`missing` must be one of {format_values(MISSING_RULES)} or a finite number; "
        f"got {missing!r}."
    )


def _build_missing_error(missing: str | float) -> SufficeError:
    """Return the error for a value of `missing` that does not apply to the model."""
    if isinstance(missing, str):
        return SufficeError(
            f"`missing` is for a search engine's model file, so {missing!r} does not apply to this "
            "model. Omit it."
        )
    return SufficeError(
        f"`missing` can be a number, here {missing:g}, only for XGBoost's own file or Booster. A "
        f"search engine's file takes one of {format_values(MISSING_RULES)}, and other models "
        "store their own rule."
    )


def _parse_feature_names(feature_names: Any) -> tuple[FeatureName, ...]:
    """Return unique names from a sequence, or from the path of a feature map."""
    if isinstance(feature_names, str | os.PathLike):
        feature_names = _read_feature_map(Path(feature_names))
    is_unordered = isinstance(feature_names, Mapping | set | frozenset)
    if is_unordered or not isinstance(feature_names, Iterable):
        raise SufficeError(
            "`feature_names` must be a list of names in the model's order, or the path of a "
            f"feature map; got a {type(feature_names).__name__}."
        )
    names = tuple(map(normalize_value, feature_names))
    validate_unique_labels(names, "`feature_names`")
    return names


def _read_feature_map(path: Path) -> list[str]:
    """Read XGBoost's feature map, in which each line has an index from 0, a name and a type."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise SufficeError(f"Cannot read the feature map {str(path)!r}: {error}.") from error
    names = []
    for index, line in enumerate(filter(str.strip, lines)):
        fields = line.split()
        if len(fields) < 3 or fields[0] != str(index):
            raise SufficeError(
                f"The feature map {str(path)!r} has {line!r} where it should have the number "
                f"{index}, a name and a type, as in '{index} title q'."
            )
        names.append(line.strip().removeprefix(fields[0]).removesuffix(fields[-1]).strip())
    return names
