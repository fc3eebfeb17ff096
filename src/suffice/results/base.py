"""The base classes of results, and the lazy imports through which results render themselves."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suffice._utils.files import FilePath, save_text, validate_not_input
from suffice.exceptions import SufficeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from suffice.results.audit import Audit
    from suffice.results.claims import Claim
    from suffice.results.summaries import ReportData
    from suffice.results.verdicts import Error


class Status(StrEnum):
    """How the computation of an answer ended.

    Each member is a `str`, which equals and prints as its value.

    Attributes
    ----------
    DONE
        `"done"`: neither a timeout nor a network's rounding error left anything undecided.
    UNFINISHED
        `"unfinished"`: the answer is true, but leaves something undecided.
    TIMEOUT
        `"timeout"`: time ran out before there was any answer.
    ERROR
        `"error"`: there is no answer for another reason, such as invalid input.
    """

    DONE = "done"
    UNFINISHED = "unfinished"
    TIMEOUT = "timeout"
    ERROR = "error"

    def __repr__(self) -> str:
        return repr(self.value)


class Displayable:
    """A result that prints as text and displays itself as HTML in a notebook."""

    def __repr__(self) -> str:
        from suffice.rendering import display

        return display.render_text(self)

    def _repr_html_(self) -> str:
        from suffice.rendering import display

        return display.render_html(self)


class Answer(Displayable):
    """The base class of every result of a `Question` that has a record.

    An answer prints as text and displays itself in a notebook. It can be pickled for the same
    versions of the libraries; to keep it for longer, use `to_json`.

    Attributes
    ----------
    claim : Claim
        The outcome that the answer is about.
    """

    if TYPE_CHECKING:  # Subclasses provide it as a field or as a property.

        @property
        def claim(self) -> Claim: ...

    @property
    def status(self) -> Status:
        """`Status.UNFINISHED` if a timeout or rounding left something undecided, else `DONE`."""
        return Status.UNFINISHED if self._is_unfinished() else Status.DONE

    @property
    def measured_error(self) -> Error | None:
        """The `Error` that the answer is or has, or `None` if it is not about one error."""
        return None

    def resolve_counterexamples(self) -> None:
        """Run any deferred search for a counterexample, so that the answer needs no model.

        Raises
        ------
        Timeout
            If a search takes longer than the default timeout.
        """

    def to_json(self, path: str | PathLike[str] | None = None) -> str:
        """Return the answer's record, which `suffice.load` reads and `suffice.verify` checks.

        The record has the answer's attributes, the question, the space and a fingerprint of the
        model. For a question on the top `k`, that includes every row of the list.

        Parameters
        ----------
        path : str or path, optional
            A file to write the record to. It is written completely or not at all.

        Returns
        -------
        str
            One line of JSON.

        Raises
        ------
        SufficeError
            If `path` cannot be written or is a model file or a feature map, or if a value is
            not a number, a string, a Boolean or a date.
        """
        from suffice.results.serialization import serialize_answer  # It imports the subclasses.

        return _save_result(serialize_answer(self), path, self.claim.origin.input_paths)

    def _is_unfinished(self) -> bool:
        """Return whether the answer leaves something undecided."""
        return False


def write_report(
    result: ReportData | Audit,
    path: str | PathLike[str] | None,
    notes: Sequence[str] = (),
    parameter_names: Mapping[str, str] | None = None,
) -> str:
    """Render a self-contained HTML page, and write it to a file.

    Parameters
    ----------
    result
        The contents of a question's page, or an audit.
    path
        The file, or `None` to write nothing.
    notes
        Paragraphs for the top of the page.
    parameter_names
        A front end's names for the library's parameters; see `suffice.rendering.parameters`.

    Returns
    -------
    str
        The page.

    Raises
    ------
    SufficeError
        If `path` cannot be written, or is a model file or a feature map.
    """
    from suffice.rendering import display

    page = display.render_page(result, notes, parameter_names)
    return _save_result(page, path, result.input_paths)


def _save_result(text: str, path: FilePath | None, input_paths: Collection[Path]) -> str:
    """Call `save_text`, unless `path` is one of `input_paths` or any model's file."""
    validate_not_input(path, input_paths)
    # A loaded record has no `input_paths`, so the content is checked too.
    if isinstance(path, str | PathLike) and Path(path).is_file():
        from suffice.importers.detection import is_model_file

        if is_model_file(path):
            raise SufficeError(f"{str(path)!r} is a model file. Write to another path.")
    return save_text(text, path)


def plot_result(result: Any, ax: Axes | None) -> Axes:
    """Draw a result on `ax`, or on a new figure if that is `None`, and return the axes."""
    from suffice.rendering import display

    return display.render_plot(result, ax)
