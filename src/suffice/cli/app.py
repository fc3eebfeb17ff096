"""The Typer application: the arguments and the help text of each command.

A command imports its implementation only when it runs, so that `--help` loads no numeric library.
"""

import gc
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from suffice.cli.audit_options import AuditOptionGroup
from suffice.cli.options import (
    AnswerOptionGroup,
    FileOptionGroup,
    IdOption,
    InputOptionGroup,
    ModelOptionGroup,
    OffsetOption,
    OutputOptionGroup,
    QueryOption,
    TimeoutOption,
    TrustPickleOption,
    expand_option_groups,
)
from suffice.cli.output import ExitCode, handle_errors, print_result

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_ROW_HELP = "A row: its position from 0, or its value in the --id column."

# With `readable=False`, an unreadable file gets the library's error message, and not Typer's.
ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file.", readable=False)
]
RowsArgument = Annotated[
    Path,
    typer.Argument(
        metavar="ROWS",
        help="A file of rows: CSV, TSV, Excel, Parquet, JSON, LETOR or a feature log.",
        readable=False,
    ),
]
RowArgument = Annotated[str, typer.Argument(metavar="A", help=_ROW_HELP)]


@app.callback()
def describe_app() -> None:
    """Explain a model's rankings and predictions with a few features that provably decide them.

    Exit codes: 0 answered, 1 record refuted, 2 invalid input, 3 timed out or undecided,
    4 answered, but the logged scores differ from the model's.
    """


@app.command()
@expand_option_groups
@handle_errors
def why_above(
    model: ModelArgument,
    rows: RowsArgument,
    a: RowArgument,
    b: Annotated[str, typer.Argument(metavar="B", help=_ROW_HELP)],
    answer_options: AnswerOptionGroup,
    output: OutputOptionGroup,
    inputs: InputOptionGroup,
    separate: Annotated[
        bool, typer.Option("--separate", help="Give each row its own copy of each feature.")
    ] = False,
) -> ExitCode:
    """Explain why row A ranks at least as high as row B."""
    from suffice.cli.commands.explain import run_explain_command
    from suffice.workflows.workspace.questions import ask_why_above

    ask_question = partial(ask_why_above, a=a, b=b, separate=separate)
    return run_explain_command(ask_question, model, rows, answer_options, output, inputs)


@app.command()
@expand_option_groups
@handle_errors
def why_class(
    model: ModelArgument,
    rows: RowsArgument,
    a: RowArgument,
    answer_options: AnswerOptionGroup,
    output: OutputOptionGroup,
    inputs: InputOptionGroup,
) -> ExitCode:
    """Explain the class that the model predicts for row A."""
    from suffice.cli.commands.explain import run_explain_command
    from suffice.workflows.workspace.questions import ask_why_class

    ask_question = partial(ask_why_class, row=a)
    return run_explain_command(ask_question, model, rows, answer_options, output, inputs)


@app.command(context_settings={"ignore_unknown_options": True})  # a threshold can be negative
@expand_option_groups
@handle_errors
def why_cutoff(
    model: ModelArgument,
    rows: RowsArgument,
    a: RowArgument,
    threshold: Annotated[
        str, typer.Argument(metavar="THRESHOLD", help="A score, or with --ordinal a class.")
    ],
    answer_options: AnswerOptionGroup,
    output: OutputOptionGroup,
    inputs: InputOptionGroup,
) -> ExitCode:
    """Explain why row A's score reaches THRESHOLD, or is below it."""
    from suffice.cli.commands.explain import run_explain_command
    from suffice.workflows.workspace.questions import ask_why_cutoff

    ask_question = partial(ask_why_cutoff, row=a, threshold=threshold)
    return run_explain_command(ask_question, model, rows, answer_options, output, inputs)


@app.command(context_settings={"ignore_unknown_options": True})  # a bound can be negative
@expand_option_groups
@handle_errors
def why_in_range(
    model: ModelArgument,
    rows: RowsArgument,
    a: RowArgument,
    low: Annotated[str, typer.Argument(metavar="LOW", help="The least score, or -inf.")],
    high: Annotated[str, typer.Argument(metavar="HIGH", help="The greatest score, or inf.")],
    answer_options: AnswerOptionGroup,
    output: OutputOptionGroup,
    inputs: InputOptionGroup,
) -> ExitCode:
    """Explain why row A's score is from LOW to HIGH, inclusive."""
    from suffice.cli.commands.explain import run_explain_command
    from suffice.workflows.workspace.questions import ask_why_in_range

    ask_question = partial(ask_why_in_range, row=a, low=low, high=high)
    return run_explain_command(ask_question, model, rows, answer_options, output, inputs)


@app.command()
@expand_option_groups
@handle_errors
def why_top(
    model: ModelArgument,
    rows: RowsArgument,
    a: RowArgument,
    k: Annotated[int, typer.Argument(metavar="K", min=1, help="Size of the top.")],
    answer_options: AnswerOptionGroup,
    output: OutputOptionGroup,
    inputs: InputOptionGroup,
    vary: Annotated[
        Literal["item", "all"], typer.Option(help="The rows whose free features vary.")
    ] = "item",
) -> ExitCode:
    """Explain why row A is in the top K of its list, or outside it."""
    from suffice.cli.commands.explain import run_explain_command
    from suffice.workflows.workspace.questions import ask_why_top

    ask_question = partial(ask_why_top, row=a, k=k, vary=vary)
    return run_explain_command(ask_question, model, rows, answer_options, output, inputs)


@app.command()
@expand_option_groups
@handle_errors
def audit(
    model: ModelArgument,
    rows: RowsArgument,
    audit_options: AuditOptionGroup,
    output: OutputOptionGroup,
    inputs: InputOptionGroup,
) -> ExitCode:
    """Explain a whole ranked list, or every query of a file. Run it again to resume."""
    from suffice.cli.commands.audit import run_audit_command

    return run_audit_command(model, rows, audit_options, output, inputs)


@app.command()
@expand_option_groups
@handle_errors
def suggest_families(
    model: ModelArgument,
    rows: RowsArgument,
    count: Annotated[
        int,
        typer.Argument(metavar="COUNT", min=1, help="Number of families, with those of one."),
    ],
    model_options: ModelOptionGroup,
    file_options: FileOptionGroup,
    id: IdOption = None,
    query: QueryOption = None,
) -> ExitCode:
    """Group correlated features, and print the JSON for --families."""
    from suffice.cli.commands.suggestions import print_suggested_families

    inputs = InputOptionGroup(**vars(model_options), **vars(file_options), id=id, query=query)
    return print_suggested_families(model, rows, count, inputs)


@app.command()
@expand_option_groups
@handle_errors
def suggest_constraints(
    model: ModelArgument,
    rows: RowsArgument,
    model_options: ModelOptionGroup,
    file_options: FileOptionGroup,
    id: IdOption = None,
    query: QueryOption = None,
) -> ExitCode:
    """Find constraints that every row obeys, and print the JSON for --constraints."""
    from suffice.cli.commands.suggestions import print_suggested_constraints

    inputs = InputOptionGroup(**vars(model_options), **vars(file_options), id=id, query=query)
    return print_suggested_constraints(model, rows, inputs)


@app.command()
@expand_option_groups
@handle_errors
def verify(
    record: Annotated[
        Path, typer.Argument(metavar="RECORD", help="A record, or an audit's file.", readable=False)
    ],
    model: ModelArgument,
    file_options: FileOptionGroup,
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The background data of an error or an attribution."),
    ] = None,
    query: QueryOption = None,
    offset: OffsetOption = None,
    timeout: TimeoutOption = 60.0,
    trust_pickle: TrustPickleOption = False,
) -> ExitCode:
    """Prove a saved record again from the model. Exit with 0 only if it holds."""
    from suffice.cli.commands.verify import print_verification
    from suffice.workflows.workspace.verification import verify_files

    reader_options = file_options.build_file_options(query_column=query, offset_column=offset)
    verification = verify_files(
        record, model, data, reader_options, timeout=timeout, trust_pickle=trust_pickle
    )
    return print_verification(verification, record)


@app.command()
def demo(
    pairs: Annotated[
        int, typer.Option(min=1, max=100_000, help="Number of pairs to explain.")
    ] = 1000,
    seed: Annotated[
        int,
        typer.Option(min=0, max=2**32 - 1, help="Random seed of the split, network and pairs."),
    ] = 0,
) -> None:
    """Run the breast-cancer case study on bundled data."""
    from suffice.cli.commands.demo import run_demo

    print_result(run_demo(pairs, seed))


def main() -> None:
    """Run the command line, with the garbage collector tuned for a short process."""
    gc.set_threshold(200_000)  # imports create many objects and little garbage
    try:
        app()
    finally:
        gc.freeze()  # skip the collection at exit
