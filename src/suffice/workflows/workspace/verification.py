"""Verification of a record against a model file and a file of rows."""

from pathlib import Path

from suffice.readers.options import FileOptions
from suffice.results.verdicts import Verification
from suffice.workflows.audit.log import AuditLogReader
from suffice.workflows.loading import open_record
from suffice.workflows.verification.verifier import verify
from suffice.workflows.workspace.model_file import ModelFile, build_items, open_model_source


def verify_files(
    record_path: Path,
    model_path: Path,
    data_path: Path | None,
    file_options: FileOptions,
    *,
    timeout: float | None,
    trust_pickle: bool,
) -> Verification:
    """Call `verify` with a model and background data that are read from files.

    Parameters
    ----------
    record_path, model_path
        The record or the audit log, and the model file.
    data_path
        The background data of an error or an attribution, or None.
    file_options
        How to read those rows. The model's options come from the record.
    timeout
        The time limit for each answer, in seconds.
    trust_pickle
        Whether to load a model file that can run code.

    Returns
    -------
    Verification

    Raises
    ------
    SufficeError
        If a file is invalid, or as for `verify`.
    """
    with open_record(record_path) as record:
        provenance = (
            record.provenance if isinstance(record, AuditLogReader) else record.claim.origin
        )
    if data_path is None:
        source = open_model_source(model_path, trust_pickle=trust_pickle)
        return verify(record_path, source, timeout=timeout)
    model_file = ModelFile(
        model_path,
        provenance.feature_names,
        provenance.missing,
        trust_pickle=trust_pickle,
        row_paths=[data_path],
    )
    items = build_items(model_file.read_rows(data_path, file_options))
    return verify(
        record_path, model_file.source, items.table.native, queries=items.queries, timeout=timeout
    )
