"""A front end's names replace the library's parameter names, and never the user's text."""

import pytest

from suffice import Explainer
from suffice.rendering.display import render_text
from suffice.rendering.parameters import format_message

PARAMETER_NAMES = {"timeout": "--timeout", "domains": "--domains", 'over="data"': "--over data"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('Raise `timeout`, or use `over="data"`.', "Raise --timeout, or use --over data."),
        ("`seed` is not a timeout.", "`seed` is not a timeout."),
        ("'`timeout`' is not in `domains`.", "'`timeout`' is not in --domains."),
        ('"it\'s `timeout`" is unknown.', '"it\'s `timeout`" is unknown.'),
        ("The model's `timeout` isn't set.", "The model's --timeout isn't set."),
        ("\x1b[2J", r"\x1b[2J"),
    ],
)
def test_format_message_translates_only_unquoted_code_spans(message, expected):
    assert format_message(message, PARAMETER_NAMES) == expected


def test_render_text_translates_hints_and_not_feature_names():
    explainer = Explainer(lambda X: X.sum(axis=1), domains={"`timeout`": [0, 1], "b": [0, 1]})
    proof = explainer.why_cutoff([1, 1], 1).sufficient(timeout=0)
    text = " ".join(render_text(proof, PARAMETER_NAMES).split())
    assert "values of `timeout` and b" in text
    assert "raise --timeout or narrow --domains" in text
    assert "raise `timeout` or narrow `domains`" in " ".join(str(proof).split())
