"""Loading of skops files, which store scikit-learn objects without executable code."""

import os
import re
import zipfile
from contextlib import suppress
from typing import Any

from suffice._utils.limits import MAX_SKOPS_BYTES, validate_unpacked_size
from suffice.exceptions import ModelReadError, format_values

# Types that ordinary fitted models contain, in addition to those that skops trusts by default.
_TRUSTED_TYPES = re.compile(
    r"""collections\.OrderedDict | functools\.partial | numpy\.dtype
    | (xgboost\.core|lightgbm\.basic)\.Booster
    | (xgboost|lightgbm)\.sklearn\.(XGB|XGBRF|LGBM)(Classifier|Regressor|Ranker)
    | imblearn\.pipeline\.Pipeline
    | sklearn\.(
        tree\._tree\.Tree | ensemble\._hist_gradient_boosting\.predictor\.TreePredictor
        | calibration\._(CalibratedClassifier|SigmoidCalibration|TemperatureScaling)
        | compose\._column_transformer\.make_column_selector
        | feature_selection\._univariate_selection\.(f_classif|f_regression|chi2)
        | metrics\._(classification|regression|ranking)\.[a-z0-9_]+_(score|error|loss)
        | metrics\._scorer\._(Curve|Passthrough)?Scorer
        | model_selection\._split\.[A-Za-z]*(KFold|Split)
        | neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer
        | utils\._metadata_requests\.(Method)?MetadataRequest
        | utils\.validation\.check_array
    )""",
    re.VERBOSE,
)


def is_skops_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a readable ZIP archive with a skops schema."""
    with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "schema.json" in archive.namelist()
    return False


def load_skops_file(path: str | os.PathLike[str], *, trust_all_types: bool = False) -> Any:
    """Load the object in a skops file.

    Parameters
    ----------
    path
        The file.
    trust_all_types
        Whether to also load types that ordinary fitted models do not contain.

    Returns
    -------
    object

    Raises
    ------
    ModelReadError
        If the file cannot be loaded, or contains an untrusted type.
    """
    import skops.io

    with zipfile.ZipFile(path) as archive:
        validate_unpacked_size(archive, MAX_SKOPS_BYTES, repr(str(path)))
    try:
        types = skops.io.get_untrusted_types(file=path)
        untrusted = [
            name for name in types if not (trust_all_types or _TRUSTED_TYPES.fullmatch(name))
        ]
        if not untrusted:
            return skops.io.load(path, trusted=types)
    except Exception as error:
        raise ModelReadError(
            f"Cannot load the skops file {str(path)!r}: {error!r}. Install the libraries that it "
            "was saved with, or save it again."
        ) from error
    raise ModelReadError(
        f"{str(path)!r} holds {format_values(untrusted)}, which can run code. If you trust it, "
        "pass `skops.io.load(path, trusted=...)`."
    )
