"""Terminal output: the two streams, the exit codes, and the options' names in messages."""

import sys
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import wraps
from typing import TYPE_CHECKING, Any, TextIO

import typer

from suffice.api.answer_kinds import ANSWER_KINDS
from suffice.exceptions import SufficeError, Timeout
from suffice.rendering.parameters import format_message

if TYPE_CHECKING:
    from suffice.workflows.workspace.notices import Notice


class ExitCode(IntEnum):
    """How a command ended."""

    ANSWERED = 0
    REFUTED = 1
    BAD_INPUT = 2
    UNFINISHED = 3
    SCORE_MISMATCH = 4
    INTERRUPTED = 130


# The parameters, besides those of the answer kinds, that are options with the same name.
_OPTION_PARAMETERS = (
    *("data", "domains", "groups", "target", "ordinal", "feature_names", "missing", "trust_pickle"),
    *("scope", "families", "qid", "given", "free", "kind", "vary", "protected", "scheduler"),
    *("depth", "adverse", "reason_codes", "reason_count", "constraints"),
    *("sheet", "decimal", "encoding", "ignore", "first_index", "absent"),
)
_OPTION_CHOICES = {
    "over": ("uniform", "data", "contrast", "query", "list", "reference", "sample"),
    "vary": ("item", "all"),
    "method": ("auto", "ascent", "descent", "optimal", "shapley", "formal"),
    "scope": ("between",),
    "absent": ("zero", "missing"),
    "row": ("a", "b"),
}


def _build_parameter_names() -> dict[str, str]:
    """Map each code span in the library's messages to its spelling on the command line."""
    names = {
        "items": "the rows",
        "n_jobs": "--jobs",
        "ordinal=True": "--ordinal",
        "threshold": "THRESHOLD",
        "k": "-k",
        "low": "LOW",
        "high": "HIGH",
        "quantile": "--scope quantile",
        "absolute": "--scope absolute",
        "Between(reference_row)": "--scope between=ROW",
        "scope=suffice.Between(reference_row)": "--scope between=ROW",
        "suggest_families": "suggest-families",
        "suggest_constraints": "suggest-constraints",
        "robust=True": "--robust",
        "skops.io.load(path, trusted=...)": "--trust-pickle",
    }
    parameters = [*_OPTION_PARAMETERS, "features", "timeout"]
    for kind in ANSWER_KINDS.values():
        spans = (kind.name, kind.method_name, f"{kind.method_name}()", f'kind="{kind.name}"')
        names |= dict.fromkeys(spans, f"--kind {kind.cli_name}")
        parameters += [name for name in kind.parameters if name != "anywhere"]  # not an option
    for name in parameters:
        names[name] = names[f"Explainer({name}=...)"] = f"--{name.replace('_', '-')}"
    for name, choices in _OPTION_CHOICES.items():
        names |= {f'{name}="{choice}"': f"--{name} {choice}" for choice in choices}
    for question in ("above", "class", "cutoff", "in_range", "top"):
        names[f"why_{question}"] = f"why-{question.replace('_', '-')}"
    for role in ("id", "query", "score", "offset"):
        names[f"{role}_column"] = f"--{role}"
    return names


PARAMETER_NAMES = _build_parameter_names()


def print_result(text: str) -> None:
    """Write `text` to standard output."""
    _write_line(sys.stdout, text)


def print_diagnostic(text: str) -> None:
    """Write `text` to standard error, with its control characters escaped."""
    from suffice.rendering.formatting import escape_control_characters

    _write_line(sys.stderr, escape_control_characters(text))


def print_notice(notice: Notice) -> None:
    """Write `notice` to standard error."""
    print_diagnostic(notice.format_text(PARAMETER_NAMES))


def format_report_notes(notices: Iterable[Notice]) -> list[str]:
    """Return the notes for an HTML report, which shows a score mismatch by itself."""
    from suffice.workflows.workspace.notices import NoticeKind

    return [
        notice.format_text(PARAMETER_NAMES)
        for notice in notices
        if notice.kind is not NoticeKind.SCORE_MISMATCH
    ]


def handle_errors(command: Callable[..., ExitCode]) -> Callable[..., None]:
    """Make `command` exit with the code that it returns, or print its error and exit with that."""

    @wraps(command)
    def run_and_exit(**arguments: Any) -> None:
        try:
            from suffice._utils.jit.decorators import notify_on_compile

            with notify_on_compile(_announce_compilation):
                exit_code = command(**arguments)
        except SufficeError as error:
            print_diagnostic(f"Error: {format_message(error, PARAMETER_NAMES)}")
            exit_code = ExitCode.UNFINISHED if isinstance(error, Timeout) else ExitCode.BAD_INPUT
        except KeyboardInterrupt:
            exit_code = ExitCode.INTERRUPTED
        raise typer.Exit(int(exit_code))

    return run_and_exit


def _announce_compilation() -> None:
    """Explain the delay of the first run."""
    print_diagnostic("Compiling, once on this machine: about 20 seconds.")


def _write_line(stream: TextIO, text: str) -> None:
    """Write a line, and escape the characters that the stream cannot encode."""
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
