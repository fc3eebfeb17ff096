"""The table of answer kinds agrees with the methods of `Question`."""

import inspect
import subprocess
import sys

import pytest

from suffice import Question, SufficeError
from suffice.api.answer_kinds import ANSWER_KINDS, SUMMARY_OPTIONS, get_answer_kind


def get_parameters(method_name):
    parameters = dict(inspect.signature(getattr(Question, method_name)).parameters)
    del parameters["self"]
    return parameters


@pytest.mark.parametrize("kind", ANSWER_KINDS.values(), ids=list(ANSWER_KINDS))
def test_answer_kind_matches_method_signature(kind):
    parameters = get_parameters(kind.method_name)
    required = [name for name, value in parameters.items() if value.default is value.empty]
    assert kind.options == tuple(parameters)
    assert required == ([kind.subject] if kind.requires_subject else [])


def test_answer_kinds_cover_every_method_with_a_timeout():
    methods = [name for name, _ in inspect.getmembers(Question, inspect.isfunction)]
    public = [name for name in methods if not name.startswith("_")]
    timed = {name for name in public if "timeout" in get_parameters(name)}
    assert timed == {kind.method_name for kind in ANSWER_KINDS.values()} | {"summary"}
    assert tuple(get_parameters("summary")) == (*SUMMARY_OPTIONS, "changeable", "protected")


@pytest.mark.parametrize("name", ["claim", "what-if", None, ["check"]])
def test_get_answer_kind_rejects_unknown_name(name):
    with pytest.raises(SufficeError, match="`kind` must be one of"):
        get_answer_kind(name)


def test_validate_options_requires_subject_unless_partial():
    kind = get_answer_kind("check")
    kind.validate_options({"features": [0], "timeout": 1})
    kind.validate_options({}, is_partial=True)
    with pytest.raises(SufficeError, match="required argument: 'features'"):
        kind.validate_options({})
    with pytest.raises(SufficeError, match="unexpected keyword argument 'seed'"):
        kind.validate_options({"seed": 0}, is_partial=True)


def test_answer_kinds_import_without_numpy():
    code = "import sys, suffice.api.answer_kinds; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
