"""Recognition of file formats that have no importer, with advice for each."""

import re

from suffice.exceptions import ModelReadError

_PASS_ORIGINAL = "Pass the model that it was exported from, or that library's own model file."

# From a pattern for the first bytes to the error message that follows the file's name.
_UNSUPPORTED_FORMATS = {
    rb"binf|bs64|CONFIG-offset:|.{136}.\x00{7}[\w:]+[\x04\x06\x08]\x00{7}(gbtree|gblinear|dart)": (
        "is in XGBoost's old binary format. Convert it with XGBoost 3.0 or earlier: "
        '`xgboost.Booster(model_file=path).save_model("model.json")`.'
    ),
    rb"booster\[0\]:|0:(\[|leaf=)": (
        'is an XGBoost dump as text. Save the model with `save_model("model.json")`, or for a '
        'search engine dump it with `dump_format="json"`.'
    ),
    rb"\x1f\x8b": "is compressed with gzip. Run `gunzip` on it, and pass the result.",
    rb"BZh\d": "is compressed with bzip2. Run `bunzip2` on it, and pass the result.",
    rb"\xfd7zXZ": "is compressed with xz. Run `unxz` on it, and pass the result.",
    rb"\x28\xb5\x2f\xfd": "is compressed with Zstandard. Run `unzstd` on it, and pass the result.",
    rb"version https://git-lfs": "is a Git LFS pointer. Run `git lfs pull` to fetch the model.",
    rb"(<\?xml.*)?<PMML": f"is PMML, which is not supported. {_PASS_ORIGINAL}",
    rb'\{.*"(trained_model|trained_model_configs|compressed_definition)"\s*:': (
        f"is in Elasticsearch's inference format, which is not supported. {_PASS_ORIGINAL}"
    ),
    rb"\x80|PK\x03\x04|\x89HDF": (
        "is a pickle or an archive, which can run code when it is loaded. If you trust it, load "
        "it yourself and pass the object."
    ),
}


def validate_file_format(prefix: bytes, file_name: str) -> None:
    """Check that a file is not in a recognized format that has no importer.

    Parameters
    ----------
    prefix
        The first bytes of the file.
    file_name
        The file's name, for the message.

    Raises
    ------
    ModelReadError
        If it is. The message names the format and how to obtain a supported file.
    """
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, prefix, re.DOTALL):
            raise ModelReadError(f"{file_name!r} {description}")
