"""The options that commands share, in the groups that `--help` shows.

Each field of a group becomes an option with its name. `--help` imports this module, so it must not
import NumPy, even indirectly.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from suffice.api.answer_kinds import ANSWER_KINDS
from suffice.readers.options import FileOptions
from suffice.workflows.workspace.options import WorkspaceOptions

# Plain assignments, since Typer does not resolve `type` statements.
OptionalString = str | None
OptionalStrings = list[str] | None


def _build_option_factory(panel: str) -> Callable[..., Any]:
    """Return a function that declares an option in the help panel `panel`."""

    def declare_option(metavar: str | None, help_text: str, *flags: str, **limits: Any) -> Any:
        return typer.Option(
            *flags,
            help=help_text,
            metavar=metavar,
            rich_help_panel=panel,
            show_default=False,
            **limits,
        )

    return declare_option


_scope_option = _build_option_factory("Scope and families")
_model_option = _build_option_factory("Model and feature space")
_column_option = _build_option_factory("Columns")
_file_option = _build_option_factory("File parsing")
answer_option = _build_option_factory("Answer")
_recourse_option = _build_option_factory("Recourse, with --kind recourse")
output_option = _build_option_factory("Output")

_KIND_NAMES = ", ".join(kind.cli_name for kind in ANSWER_KINDS.values())

TrustPickleOption = Annotated[
    bool, _model_option(None, "Load a pickle or joblib file, which can run code.", "--trust-pickle")
]
IdOption = Annotated[
    OptionalString, _column_option("COLUMN", "Row ids, to use instead of positions.")
]
QueryOption = Annotated[OptionalString, _column_option("COLUMN", "Query ids. Default: qid.")]
OffsetOption = Annotated[
    OptionalString, _column_option("COLUMN", "First-pass scores, added to the model's and fixed.")
]
TimeoutOption = Annotated[
    float | None, answer_option("SECONDS", "Time limit for each answer.", min=0)
]
MaxSizeOption = Annotated[int | None, answer_option("N", "Maximum number of features.", min=0)]
ActionsOption = Annotated[
    OptionalString,
    _recourse_option(
        "JSON",
        'What may change, as text or a file: {"income": {"direction": "increase", "step": 100, '
        '"cost": 2}, "job": {"allowed": ["a", "b"]}}. Default: every feature.',
    ),
]
MarginOption = Annotated[
    float | None, _recourse_option("NUMBER", "Required distance beyond the boundary. Default: 0.")
]
RobustOption = Annotated[
    bool | None,
    _recourse_option(None, "A plan must still work if its changes go further.", "--robust"),
]
CountOption = Annotated[
    int | None, answer_option("N", "Maximum number of reasons (4), or of plans (1).", min=1)
]


@dataclass(frozen=True)
class ScopeOptionGroup:
    """The options that make proofs shorter: where features move, and which move together."""

    scope: Annotated[
        OptionalString,
        _scope_option(
            "SCOPE",
            "Where free features may move. Default: anywhere.\n\n"
            "between: from one row of a pair to the other.\n\n"
            "between=ROW: from A to that row, by id or position.\n\n"
            "quantile=0.1: past that share of the data, either way.\n\n"
            "absolute='{\"income\": 500}': by those distances only.",
            "--scope",
        ),
    ] = None
    families: Annotated[
        OptionalString,
        _scope_option(
            "JSON|COUNT",
            'Features that count as one, as text or a file: {"bm25": "bm25_*"}. '
            "Or a number of families to suggest.",
        ),
    ] = None


@dataclass(frozen=True)
class ModelOptionGroup:
    """The options that load the model and define its space."""

    data: Annotated[
        Path | None, _model_option("FILE", "Background data: sets the space, and measures errors.")
    ] = None
    domains: Annotated[
        OptionalString,
        _model_option(
            "JSON",
            'Feature domains, as text or a file: {"age": {"low": 18, "high": 90}, '
            '"job": ["a", "b"]}.',
        ),
    ] = None
    constraints: Annotated[
        OptionalString,
        _model_option(
            "JSON",
            'Exclude impossible rows, as text or a file: [{"linked": ["a", "b"]}, '
            '{"ordered": ["min", "max"]}, {"implies": [{"a": [1]}, {"b": [2, 3]}]}].',
        ),
    ] = None
    groups: Annotated[
        OptionalString,
        _model_option("JSON", 'One-hot columns of each feature: {"job": ["job_a", "job_b"]}.'),
    ] = None
    target: Annotated[
        OptionalString, _model_option("CLASS", "The class whose probability is the score.")
    ] = None
    ordinal: Annotated[bool, _model_option(None, "Rank by predicted class.", "--ordinal")] = False
    classes: Annotated[
        OptionalStrings, _model_option("CLASSES", "Rank by predicted class, in ascending order.")
    ] = None
    feature_names: Annotated[
        OptionalString,
        _model_option("NAMES", "For a model without names: its names in order, or a feature map."),
    ] = None
    missing: Annotated[
        OptionalString,
        _model_option(
            "RULE|NUMBER",
            "How the search engine treats a missing value: zero, right or learned. "
            "For XGBoost, the number that marks a missing value.",
        ),
    ] = None
    trust_pickle: TrustPickleOption = False


@dataclass(frozen=True)
class ColumnOptionGroup:
    """The options that give columns and features their roles."""

    id: IdOption = None
    query: QueryOption = None
    qid: Annotated[
        OptionalString, _column_option("QUERY", "Use only this query. Positions count within it.")
    ] = None
    score: Annotated[
        OptionalString, _column_option("COLUMN", "Logged scores, to compare with the model's.")
    ] = None
    offset: OffsetOption = None
    given: Annotated[
        OptionalStrings, _column_option("NAMES", "Features that stay fixed and are not counted.")
    ] = None
    free: Annotated[
        OptionalStrings, _column_option("NAMES", "Query-level features that may vary anyway.")
    ] = None


@dataclass(frozen=True)
class FileOptionGroup:
    """The options that control how a file of rows is parsed."""

    sheet: Annotated[OptionalString, _file_option("NAME", "Excel worksheet.")] = None
    decimal: Annotated[Literal[".", ","] | None, _file_option(None, "Decimal separator.")] = None
    encoding: Annotated[OptionalString, _file_option("NAME", "Default: UTF-8.")] = None
    ignore: Annotated[
        OptionalStrings, _file_option("COLUMNS", "Non-feature columns, for a model without names.")
    ] = None
    first_index: Annotated[
        int | None,
        _file_option("0|1", "Index of the model's first feature in LETOR text.", min=0, max=1),
    ] = None
    absent: Annotated[
        Literal["zero", "missing"] | None,
        _file_option(None, "Value of a feature that LETOR text or a feature log omits."),
    ] = None

    def build_file_options(self, **columns: Any) -> FileOptions:
        """Return these options for the readers, with the metadata `columns`."""
        return FileOptions(
            sheet=self.sheet,
            decimal=self.decimal,
            encoding=self.encoding,
            ignore=self.ignore or (),
            first_index=self.first_index,
            absent=self.absent,
            **columns,
        )


@dataclass(frozen=True)
class InputOptionGroup(FileOptionGroup, ColumnOptionGroup, ModelOptionGroup, ScopeOptionGroup):
    """All the options that define a workspace."""

    @property
    def workspace_options(self) -> WorkspaceOptions:
        """The options of the workspace itself."""
        names = [field.name for field in fields(WorkspaceOptions)]
        return WorkspaceOptions(**{name: getattr(self, name) for name in names})

    @property
    def file_options(self) -> FileOptions:
        """The options of its readers."""
        return self.build_file_options(
            id_column=self.id,
            query_column=self.query,
            score_column=self.score,
            offset_column=self.offset,
        )


@dataclass(frozen=True)
class AnswerOptionGroup:
    """The options of the `why` commands. `ANSWER_KINDS` says which of them each kind takes."""

    kind: Annotated[OptionalString, answer_option("KIND", f"One of {_KIND_NAMES}.")] = None
    features: Annotated[
        OptionalStrings,
        answer_option("NAMES", "The features that the answer is about.", "--features", "--feature"),
    ] = None
    within: Annotated[
        OptionalStrings, answer_option("NAMES", "Choose only among these features.")
    ] = None
    order: Annotated[
        OptionalStrings, answer_option("NAMES", "The order in which to try deleting features.")
    ] = None
    costs: Annotated[
        OptionalString, answer_option("JSON", 'For smallest: feature costs, as in {"age": 3}.')
    ] = None
    max_size: MaxSizeOption = None
    max_error: Annotated[
        float | None, answer_option("RATE", "For short: maximum error, from 0 to 1.")
    ] = None
    limit: Annotated[
        int | None, answer_option("N", "For enumerate: maximum count of each kind.", min=0)
    ] = None
    count: CountOption = None
    over: Annotated[
        OptionalString,
        answer_option(
            "ROWS",
            "Background: query, data, contrast, uniform or a file. "
            "For attribution and reasons, also sample, list or reference.",
        ),
    ] = None
    method: Annotated[
        OptionalString,
        answer_option(
            "NAME", "For attribution: shapley or formal. For sufficient and short: the algorithm."
        ),
    ] = None
    seed: Annotated[int | None, answer_option("N", "Random seed for sampling.", min=0)] = None
    timeout: TimeoutOption = None
    protected: Annotated[
        OptionalStrings, answer_option("COLUMNS", "Never suggest a change of these.")
    ] = None
    actions: ActionsOption = None
    margin: MarginOption = None
    robust: RobustOption = None
    row: Annotated[
        OptionalString, _recourse_option("a|b", "For why-above: the row to change. Default: b.")
    ] = None
    to_class: Annotated[
        OptionalString, _recourse_option("CLASS", "For why-class: the class to reach.")
    ] = None


@dataclass(frozen=True)
class OutputOptionGroup:
    """The options that say where results go."""

    json: Annotated[bool, output_option(None, "Print only the JSON record.", "--json")] = False
    out: Annotated[
        Path | None, output_option("FILE", "Save the JSON record.", "--out", "--output", "-o")
    ] = None
    report: Annotated[Path | None, output_option("FILE.html", "Write an HTML report.")] = None
    force: Annotated[
        bool,
        output_option(None, "Overwrite a file that is not an output of the same kind.", "--force"),
    ] = False


def expand_option_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Present each dataclass parameter of a command to Typer as one option for each field.

    Parameters
    ----------
    command
        A function whose parameters are Typer's arguments and options, or groups of them.

    Returns
    -------
    callable
        A function with the flattened signature, which builds the groups and calls `command`.
    """
    group_types: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            group_types[name] = parameter.annotation
            parameters += inspect.signature(group_types[name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_with_groups(**arguments: Any) -> Any:
        groups = {}
        for name, group_type in group_types.items():
            values = {field.name: arguments.pop(field.name) for field in fields(group_type)}
            groups[name] = group_type(**values)
        return command(**groups, **arguments)

    # Only keyword-only parameters may mix those with and without defaults in any order.
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(run_with_groups)["__signature__"] = inspect.Signature(parameters)
    run_with_groups.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return run_with_groups
