"""The options of the `audit` command. `--help` imports this module, so it must not import NumPy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from suffice.cli.options import (
    ActionsOption,
    CountOption,
    MarginOption,
    MaxSizeOption,
    OptionalString,
    OptionalStrings,
    RobustOption,
    TimeoutOption,
    answer_option,
    output_option,
)


@dataclass(frozen=True)
class AuditOptionGroup:
    """The options of `audit`."""

    k: Annotated[
        int | None, answer_option("N", "Size of the top. Default: 10.", "--k", "-k", "--top", min=1)
    ] = None
    threshold: Annotated[
        OptionalString,
        answer_option("SCORE", "Audit this cut-off instead of a top. With --ordinal, a class."),
    ] = None
    depth: Annotated[
        int | None, answer_option("N", "Explain only the pairs among the first N items.", min=1)
    ] = None
    adverse: Annotated[
        Literal["low", "high"],
        answer_option(None, "The scores that get the adverse outcome. Default: low."),
    ] = "low"
    protected: Annotated[
        OptionalStrings, answer_option("COLUMNS", "Report whether these affect any decision.")
    ] = None
    kind: Annotated[
        Literal["sufficient", "smallest", "short", "reasons", "recourse"],
        answer_option(None, "Kind of explanation. Default: sufficient."),
    ] = "sufficient"
    max_size: MaxSizeOption = None
    count: CountOption = None
    reason_count: Annotated[
        int | None, answer_option("N", "For recourse: maximum number of reasons (4).", min=1)
    ] = None
    reason_codes: Annotated[
        OptionalString,
        answer_option("JSON", 'For reasons: their codes, as text or a file: {"income": "R01"}.'),
    ] = None
    no_attribution: Annotated[
        bool, answer_option(None, "Compute no Shapley values or importance.", "--no-attribution")
    ] = False
    timeout: TimeoutOption = 10.0
    jobs: Annotated[
        int, answer_option("N", "Worker processes, or -1 for all cores.", "--jobs", "--n-jobs")
    ] = 1
    scheduler: Annotated[
        OptionalString, answer_option("ADDRESS", "Run on the cluster of this Dask scheduler.")
    ] = None
    actions: ActionsOption = None
    margin: MarginOption = None
    robust: RobustOption = None
    csv: Annotated[Path | None, output_option("FILE", "Also write the entries as CSV.")] = None
