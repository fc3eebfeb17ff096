"""Small models and rows whose answers the rendering tests print."""

import numpy as np
import pandas as pd

APPLICANTS = pd.DataFrame(
    {"years": [0, 9], "degree": ["no", "yes"], "town": ["Ely", None], "pets": [0, 1]}
)
APPLICANT_A = {"years": 9, "degree": "no", "town": "Ely", "pets": 0}
APPLICANT_B = {"years": 3, "degree": "yes", "town": None, "pets": 1}

# It has a continuous column, on which a black box cannot be proved.
CANDIDATES = pd.DataFrame(
    {"years": [0, 2, 5, 9], "degree": ["no", "yes"] * 2, "test": [0.1, 0.9, 0.5, 0.3]}
)

MARKUP = (
    '<img src=x onerror="document.title=1"></table><script>document.title=1</script>$\\x$ &amp;'
)
UNUSUAL_NAMES = [MARKUP, "点击率（过去三十天）", "معدل النقر", "covered_query_term_ratio_" * 6]  # noqa: RUF001


def score_applicants(X):
    """Score rows with the columns of `APPLICANTS`."""
    return X["years"] + 2 * (X["degree"] == "yes") + 5 * X["town"].isna() * (X["degree"] == "no")


def classify_candidates(X):
    """Classify rows with the columns of `CANDIDATES`."""
    return np.where(X["years"] + 2 * (X["degree"] == "yes") + X["test"] > 5, "hire", "pass")


def flatten_text(result):
    """Return the text of a result on one line, with single spaces."""
    return " ".join(str(result).split())
