"""How a model's library reads its input, and matching the user's columns to its features."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from suffice.exceptions import SufficeError, format_values
from suffice.space.domains import is_number
from suffice.space.space import FeatureName
from suffice.tabular.one_hot import OneHotGrouping


@dataclass(frozen=True)
class InputConventions:
    """The library-specific rules by which a model reads a table.

    Indices refer to the columns of the user's table, which differ from the features if there is a
    `grouping`.

    Attributes
    ----------
    absent_is_missing
        Whether a cell that a sparse matrix does not store is missing, and not 0.
    casts_integers_to_float32
        Whether an array of integers is rounded to float32.
    is_one_based
        Whether the library numbers its features from 1.
    requires_names
        Whether the features have no known order, so that rows must name them.
    spaces_are_underscores
        Whether the library stores a space in a feature's name as an underscore.
    ignored_column
        A column that rows may have, and that is not a feature.
    missing_markers
        For each column in which the model can tell None from NaN, the one that means missing.
    has_strict_missing_markers
        Whether `missing_markers` also applies to dicts and lists, which users convert to frames.
    category_encoding
        Set if some categories are numbers other than their codes. The library then reads a number
        as a label in a frame and as a code in an array, but a space can hold only one of the two.
    float32_columns
        The float32 columns, if a Pipeline's steps compute in the columns' own types; else None.
    grouping
        The groups of one-hot columns, each of which is one feature.
    """

    absent_is_missing: bool = False
    casts_integers_to_float32: bool = False
    is_one_based: bool = False
    requires_names: bool = False
    spaces_are_underscores: bool = False
    ignored_column: FeatureName | None = None
    missing_markers: Mapping[int, Any] = field(default_factory=dict)
    has_strict_missing_markers: bool = False
    category_encoding: Literal["labels", "codes"] | None = None
    float32_columns: frozenset[int] | None = None
    grouping: OneHotGrouping | None = None

    def get_column_names(self, feature_names: tuple[FeatureName, ...]) -> tuple[FeatureName, ...]:
        """Return the columns of the user's rows: `feature_names`, with any groups expanded."""
        return self.grouping.columns if self.grouping else feature_names

    def normalize_label(self, label: FeatureName) -> str:
        """Return the name that the library stores for the column `label`."""
        return str(label).replace(" ", "_") if self.spaces_are_underscores else str(label)

    def with_categories(
        self, category_lists: Iterable[Sequence[Any]], *, as_codes: bool
    ) -> InputConventions:
        """Set `category_encoding`, if labels and codes could be confused.

        Parameters
        ----------
        category_lists
            The categories of each categorical feature, in the order of their codes.
        as_codes
            Whether the space holds codes, and not labels.

        Returns
        -------
        InputConventions
            An updated copy, or this object if every numeric category equals its code.
        """
        is_ambiguous = any(
            is_number(category) and category != code
            for categories in category_lists
            for code, category in enumerate(categories)
        )
        if not is_ambiguous:
            return self
        return replace(self, category_encoding="codes" if as_codes else "labels")

    def validate_category_encoding(self, *, is_array: bool) -> None:
        """Check that the library would read some rows in the encoding that the space has.

        Parameters
        ----------
        is_array
            Whether the rows are an array of numbers, in which the library expects codes.

        Raises
        ------
        SufficeError
            If the rows imply the other encoding.
        """
        encoding = self.category_encoding
        if encoding and is_array != (encoding == "codes"):
            expected = "arrays, like `data`" if encoding == "codes" else "Series, frames or dicts"
            raise SufficeError(
                "Some of the model's categories are numbers, which its library reads as labels in "
                f"a frame and as codes in an array. Here they are {encoding}: give rows as "
                f"{expected}."
            )


def validate_unique_labels(labels: tuple[FeatureName, ...], subject: str) -> None:
    """Check that no column label repeats.

    Parameters
    ----------
    labels
        The column labels.
    subject
        What has the columns, as the subject of the error message.

    Raises
    ------
    SufficeError
        If a label occurs more than once.
    """
    if duplicates := [label for label, count in Counter(labels).items() if count > 1]:
        raise SufficeError(
            f"{subject} has several columns named {format_values(duplicates)}. Rename them."
        )


def match_columns(
    labels: tuple[FeatureName, ...],
    names: tuple[FeatureName, ...],
    conventions: InputConventions,
    subject: str,
) -> list[int]:
    """Find the column of each of a model's inputs by name.

    Parameters
    ----------
    labels
        The column labels of the user's table or row.
    names
        The names that the model expects.
    conventions
        How the library spells names, and which extra column it ignores.
    subject
        What has the columns, as the subject of the error message.

    Returns
    -------
    list of int
        The index in `labels` of each of `names`.

    Raises
    ------
    SufficeError
        If a column is absent, unknown or duplicated.
    """
    expected = set(names)
    normalized = tuple(
        label if label in expected else conventions.normalize_label(label) for label in labels
    )
    validate_unique_labels(normalized, subject)
    index_by_label = {label: index for index, label in enumerate(normalized)}
    if conventions.ignored_column is not None:
        expected.add(conventions.ignored_column)
    problems = []
    if absent := [name for name in names if name not in index_by_label]:
        problems.append(f"lacks the column {format_values(absent)}")
    if unknown := [labels[i] for label, i in index_by_label.items() if label not in expected]:
        problems.append(f"has the unknown column {format_values(unknown)}")
    if problems:
        raise SufficeError(
            f"{subject} {', and '.join(problems)}. "
            f"Give it exactly the features {format_values(names)}."
        )
    return [index_by_label[name] for name in names]
