"""Exception types, and helpers that format their messages."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any


class SufficeError(Exception):
    """Base class of every error that the package raises for invalid input.

    The message states the cause and how to fix it. It names each parameter or method in one code
    span, such as `max_size`, `over="data"` or `sufficient()`, and quotes values with `repr`. A
    front end may replace a code span with its own name for the parameter. Code must distinguish
    errors by their type, and never by the rest of the message.

    Examples
    --------
    >>> from suffice import Explainer
    >>> try:
    ...     Explainer("no-such-file.json")
    ... except SufficeError as error:
    ...     print(error)
    Cannot read the model file 'no-such-file.json': No such file or directory.
    """


class Timeout(SufficeError):
    """The timeout expired before any valid result was available."""


class RoundingTimeout(Timeout):
    """The model's rounding error leaves the result undecided, so a longer timeout cannot help."""


class ExecutionError(SufficeError):
    """The model failed or a resource limit was reached. This does not refute an answer."""


class InvalidDataError(SufficeError):
    """The background data is absent or invalid. This does not refute an answer."""


class InvalidConstraintError(SufficeError):
    """The `constraints` of an explainer do not fit its space, or contradict one another."""


class ModelReadError(SufficeError):
    """The model is unusable regardless of the other arguments.

    For example, its file is absent, damaged or in an unknown format, or it is not fitted.
    """


class MissingCategoriesError(SufficeError):
    """The model does not store its categories, so they must come from the dtypes of `data`.

    Attributes
    ----------
    feature_name
        The feature whose categories are required, or None if the model does not identify it.
    """

    def __init__(self, message: str, feature_name: object = None) -> None:
        super().__init__(message)
        self.feature_name = feature_name


class ModelChangedError(SufficeError):
    """The model was refitted or modified after it was loaded."""

    def __str__(self) -> str:
        return (
            "The model has been refitted or changed since this Explainer was created. "
            "Create a new Explainer."
        )


class UnsupportedModelError(SufficeError):
    """A component of the model cannot be represented exactly, so no proof is possible.

    Attributes
    ----------
    component
        A description of the component, worded as the subject of a sentence.
    """

    def __init__(self, component: str) -> None:
        super().__init__(component)
        self.component = component

    def __str__(self) -> str:
        return (
            f"{self.component} cannot be followed exactly, so nothing is proved about this model. "
            "Train without it, or pass a function that returns the model's prediction: that "
            "supports `short`, and proofs if every feature has a small finite domain."
        )


class BlackBoxFallback(UnsupportedModelError):
    """An unsupported component that makes an in-memory model load as a black box.

    Attributes
    ----------
    fallback_model
        The object to call instead of the model, or None to call the model itself.
    """

    fallback_model: Any = None


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Format values as a comma-separated list for a message.

    Parameters
    ----------
    values
        The values, each of which is shown by its `repr`.
    max_count
        The maximum number of values to show. The remainder is only counted.

    Returns
    -------
    str
        For example, `1, 2 and 3 more`.
    """
    texts = [repr(value) for value in values]
    remainder = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + remainder


def format_feature_name(name: object) -> str:
    """Return a feature's name for a message, in which a bare index would look like a value."""
    return f"feature {name}" if isinstance(name, int) else repr(name)


def validate_count(name: str, value: object, minimum: int = 0) -> None:
    """Check that an argument is an integer of at least `minimum`.

    Parameters
    ----------
    name
        The parameter's name, for the message.
    value
        The argument. Booleans are rejected.
    minimum
        The smallest valid value.

    Raises
    ------
    SufficeError
        If `value` is not an integer, or is less than `minimum`.
    """
    if not isinstance(value, Integral) or isinstance(value, bool) or value < minimum:
        actual = f"a {type(value).__name__}" if getattr(value, "shape", ()) else repr(value)
        raise SufficeError(f"`{name}` must be an integer of at least {minimum}; got {actual}.")


def describe_parse_error(error: Exception) -> str:
    """Return a clause that explains why a file is damaged, given the parser's exception."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)
