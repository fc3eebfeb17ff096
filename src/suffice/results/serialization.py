"""Records: answers as JSON objects.

A record has two parts. Its *context* is the space and the model, which all the entries of an audit
share. The rest is the answer with its question.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from suffice.exceptions import SufficeError, describe_parse_error
from suffice.results.attribution import Attribution, Reasons
from suffice.results.base import Answer
from suffice.results.claims import (
    Claim,
    ClassClaim,
    IntervalClaim,
    ModelProvenance,
    PairwiseClaim,
    ThresholdClaim,
    TopKClaim,
)
from suffice.results.codec import decode_dataclass, decode_value, encode_value
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import (
    AbductiveExplanation,
    Approximation,
    Contrast,
    Enumeration,
    ProbabilisticExplanation,
    Rule,
)
from suffice.results.recourse import Recourse
from suffice.results.verdicts import Error, Fact, Ranges, Verdict
from suffice.space.constraints.validation import read_constraints
from suffice.space.domains import FeatureValue
from suffice.space.families import validate_families
from suffice.space.space import FeatureName, Space

FORMAT_VERSION = 2  # every record of format 1 is also valid in this one
ANSWER_TYPES: dict[str, type[Answer]] = {
    "explanation": AbductiveExplanation,  # or ProbabilisticExplanation, if it has an error
    "verdict": Verdict,
    "contrast": Contrast,
    "what-if": WhatIf,
    "rule": Rule,
    "enumeration": Enumeration,
    "error": Error,
    "approximation": Approximation,
    "ranges": Ranges,
    "fact": Fact,
    "attribution": Attribution,
    "reasons": Reasons,
    "recourse": Recourse,
}
CLAIM_TYPES: dict[str, type[Claim]] = {
    "above": PairwiseClaim,
    "class": ClassClaim,
    "cutoff": ThresholdClaim,
    "top": TopKClaim,
    "range": IntervalClaim,
}
_TYPE_TAGS: dict[type, str] = {
    **{answer_type: tag for tag, answer_type in ANSWER_TYPES.items()},
    **{claim_type: tag for tag, claim_type in CLAIM_TYPES.items()},
    ProbabilisticExplanation: "explanation",
}

# A record stores the claim once, and the decoder rebuilds the other three.
_EXCLUDED_ANSWER_FIELDS = frozenset({"claim", "find_verdict", "counterexample", "row"})
_CONTEXT_FIELDS = frozenset({"space", "origin"})

# What decoding arbitrary JSON can raise.
_CORRUPTION_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def serialize_answer(answer: Answer) -> str:
    """Return the complete record of an answer, as a line of JSON."""
    content = encode_answer(answer)
    context = encode_context(answer.claim.space, answer.claim.origin)
    return format_json_line({"format": FORMAT_VERSION, **content, **context})


def format_json_line(content: Mapping[str, Any]) -> str:
    """Return `content` as one line of standard JSON, with its newline."""
    return json.dumps(content, allow_nan=False) + "\n"


def encode_context(space: Space, origin: ModelProvenance) -> dict[str, Any]:
    """Return the keys of a record that answers about one model can share."""
    return {"space": encode_value(space), "model": encode_value(origin)}


def encode_answer(answer: Answer) -> dict[str, Any]:
    """Return the keys of a record that hold an answer and its question."""
    content = encode_value(answer, _EXCLUDED_ANSWER_FIELDS)
    if "space" in content:  # That key belongs to the context.
        content["tried"] = content.pop("space")
    claim = answer.claim
    question = {"kind": _TYPE_TAGS[type(claim)], **encode_value(claim, _CONTEXT_FIELDS)}
    return {"answer": _TYPE_TAGS[type(answer)], **content, "question": question}


def decode_context(content: Mapping[str, Any]) -> tuple[Space, ModelProvenance]:
    """Decode the context of a record. Call it within `translate_read_errors`.

    Parameters
    ----------
    content
        A record, or the first line of an audit's file.

    Returns
    -------
    space : Space
    origin : ModelProvenance

    Raises
    ------
    SufficeError
        If the record has a later format.
    """
    version = content["format"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its format is {version!r}")
    if version > FORMAT_VERSION:
        raise SufficeError(
            f"This record has format {version}, and the latest supported one is {FORMAT_VERSION}. "
            "Upgrade suffice to read it."
        )
    space = decode_value(Space, content["space"], {})
    if not len(space.index_by_name) == len(space.names) == len(space.domains):
        raise ValueError("its space does not have one domain for each feature")
    origin = decode_value(ModelProvenance, content["model"], {})
    try:
        validate_families(origin.families, space)
        read_constraints(origin.constraints, space)
    except SufficeError:
        raise ValueError("its families or constraints do not fit its space") from None
    return space, origin


def decode_answer(content: Mapping[str, Any], space: Space, origin: ModelProvenance) -> Answer:
    """Decode the answer of a record, without verifying it. Call it within `translate_read_errors`.

    Parameters
    ----------
    content
        A record, or an entry of an audit's file.
    space, origin
        Its context.

    Returns
    -------
    Answer
        The rows of its counterexamples and its changes are dicts.
    """
    claim = _decode_claim(content["question"], space, origin)

    def decode_verdict(contrast: Mapping[str, Any]) -> Callable[[], Verdict]:
        verdict = decode_value(Verdict, contrast["verdict"], overrides)
        return lambda: verdict

    def decode_counterexample(verdict: Mapping[str, Any]) -> tuple[Any, ...] | None:
        rows = decode_value(list[tuple[Any, ...]], verdict["counterexample_values"], {})
        return tuple(dict(zip(space.names, row, strict=True)) for row in rows) or None

    def decode_changed_row(change: Mapping[str, Any]) -> dict[FeatureName, FeatureValue]:
        row_index = content.get("row_index", claim.subject_index)
        row = dict(zip(space.names, claim.rows[row_index], strict=True))
        row.update(decode_value(dict[Any, Any], change["values"], {}))
        return row

    overrides = {
        "claim": claim,
        "find_verdict": decode_verdict,
        "counterexample": decode_counterexample,
        "row": decode_changed_row,
    }
    answer_type = ANSWER_TYPES[content["answer"]]
    if answer_type is AbductiveExplanation and content.get("error") is not None:
        answer_type = ProbabilisticExplanation
    answer_content = {**content, "space": content.get("tried")}
    answer: Answer = decode_dataclass(answer_type, answer_content, overrides)
    return answer


@contextmanager
def translate_read_errors(source_name: str) -> Iterator[None]:
    """Convert the errors of reading and decoding a record.

    Parameters
    ----------
    source_name
        What the message calls the record.

    Raises
    ------
    SufficeError
        If the block cannot read the record, or finds it malformed.
    """
    try:
        yield
    except OSError as error:
        raise SufficeError(f"Cannot read {source_name}: {error.strerror}.") from error
    except _CORRUPTION_ERRORS as error:
        cause = describe_parse_error(error)
        raise SufficeError(f"{source_name} is not a record, or is damaged ({cause}).") from error


def _decode_claim(question: Mapping[str, Any], space: Space, origin: ModelProvenance) -> Claim:
    """Decode the `question` key of a record."""
    context = {"space": space, "origin": origin}
    claim: Claim = decode_dataclass(CLAIM_TYPES[question["kind"]], question, context)
    _validate_claim(claim)
    if isinstance(claim, ClassClaim):
        # A record has no key for the measure, and stores it as "<measure> of class <label>".
        claim = replace(claim, measure=claim.score_name.partition(" of class")[0])
    space = space.include_rows(claim.rows)
    if claim.scope and claim.scope.reference:
        space = space.include_rows([claim.scope.reference])
    claim = replace(claim, space=space)
    if claim.scope:  # a scope that does not fit the rows raises here
        is_joint = not isinstance(claim, TopKClaim) or claim.vary == "all"
        for row_index in range(len(claim.rows)) if is_joint else [claim.subject_index]:
            claim.get_domains(row_index)
    return claim


def _validate_claim(claim: Claim) -> None:
    """Raise `ValueError` unless the rows, scores, offsets and ids of a claim have valid lengths."""
    row_count = len(claim.rows)
    if isinstance(claim, TopKClaim):
        has_valid_row_count = 0 <= claim.position < row_count
    else:
        has_valid_row_count = row_count == (2 if isinstance(claim, PairwiseClaim) else 1)
    is_unscored_class = isinstance(claim, ClassClaim) and not claim.scores
    if not (
        has_valid_row_count
        and all(len(row) == len(claim.space.names) for row in claim.rows)
        and (len(claim.scores) == row_count or is_unscored_class)
        and len(claim.offsets) in (0, row_count)
        and len(claim.ids) in (0, row_count)
    ):
        raise ValueError("its rows do not fit its question")
