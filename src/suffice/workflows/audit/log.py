"""The format of an audit log, in JSON Lines.

The first line is a header with the plan, the space, the model and the findings. Each entry has one
line, with the whole record of its answer, and that of any recourse under the key `recourse`. A
finished audit ends with `END_MARKER`.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

from suffice.results.audit import AuditDecision, AuditEntry, ItemAttribution
from suffice.results.audit_plan import AuditPlan
from suffice.results.base import Status
from suffice.results.batch import Answered
from suffice.results.claims import ModelProvenance
from suffice.results.codec import decode_value, encode_value
from suffice.results.findings import ColumnFindings
from suffice.results.recourse import Recourse
from suffice.results.serialization import (
    FORMAT_VERSION,
    decode_answer,
    decode_context,
    encode_answer,
    encode_context,
    format_json_line,
)
from suffice.space.space import FeatureName, Space

END_MARKER = format_json_line({"complete": True})


class AuditHeader(NamedTuple):
    """The first line of an audit log. It identifies the audit."""

    plan: AuditPlan
    space: Space
    provenance: ModelProvenance
    findings: tuple[ColumnFindings, ...]
    version: int = FORMAT_VERSION

    @classmethod
    def from_content(cls, content: Any) -> Self:
        """Decode the parsed line. Call it within `translate_read_errors`."""
        space, provenance = decode_context(content)
        plan: AuditPlan = decode_value(AuditPlan, content["plan"], {})
        counts = (plan.k, plan.depth, plan.attribution.stride if plan.attribution else None)
        if (plan.k is None) == (plan.threshold is None) or any(
            count is not None and count < 1 for count in counts
        ):
            raise ValueError("its plan has an invalid cut-off or count")
        findings = decode_value(tuple[ColumnFindings, ...], content.get("findings", []), {})
        return cls(plan, space, provenance, findings, content["format"])

    def format_line(self) -> str:
        """Return the line."""
        content = {"format": self.version, "answer": "audit", "plan": encode_value(self.plan)}
        content |= encode_context(self.space, self.provenance)
        return format_json_line(content | {"findings": encode_value(self.findings)})


class AuditResult(NamedTuple):
    """One line of an audit log, after the header.

    Attributes
    ----------
    decision
        What was asked.
    answered
        The answer, or the reason why there is none.
    relevance
        As in `AuditEntry`.
    changed_alone
        As in `AuditEntry`, for the protected inputs that were searched again, each alone.
    attributions
        The ids of some rows of the answer, with their Shapley values.
    recourse
        With `kind="recourse"`, the second answer of an item with the adverse outcome.
    """

    decision: AuditDecision
    answered: Answered
    relevance: tuple[tuple[FeatureName, str | None], ...] = ()
    changed_alone: tuple[tuple[FeatureName, bool | None], ...] = ()
    attributions: tuple[tuple[int | str, tuple[float, ...]], ...] = ()
    recourse: Answered | None = None

    def to_entry(self) -> AuditEntry:
        """Return the summary that an `Audit` keeps in memory."""
        entry = AuditEntry.from_answered(self.decision, self.answered, self.relevance)
        if self.recourse:
            entry = entry.add_recourse(self.recourse)
        answer = self.answered.answer
        if answer is None or not (self.changed_alone or self.attributions):
            return entry
        claim = answer.claim
        attributions = tuple(
            ItemAttribution(item_id, claim.query, claim.rows[claim.ids.index(item_id)], values)
            for item_id, values in self.attributions
        )
        changed_alone = dict(entry.changed_alone) | dict(self.changed_alone)
        is_undecided = any(is_changed is None for _, is_changed in self.changed_alone)
        return replace(
            entry,
            status=Status.UNFINISHED if is_undecided else entry.status,
            changed_alone=tuple(changed_alone.items()),
            attributions=attributions,
        )

    def format_line(self) -> str:
        """Return the line."""
        answered = self.answered
        content = {
            "subject": encode_value(self.decision),
            "status": answered.status,
            "message": answered.message,
            "relevance": encode_value(self.relevance),
        }
        if answered.answer is not None:
            content |= encode_answer(answered.answer)
            optional = {"changed_alone": self.changed_alone, "attributions": self.attributions}
            content |= {key: encode_value(value) for key, value in optional.items() if value}
        if recourse := self.recourse:
            content["recourse"] = {"status": recourse.status, "message": recourse.message}
            if recourse.answer is not None:
                content["recourse"] |= encode_answer(recourse.answer)
        return format_json_line(content)


class AuditLogReader:
    """An iterable over the results in an audit log. It ignores a truncated last line.

    Parameters
    ----------
    header
        The first line.
    lines
        The remaining lines, with their terminators.

    Attributes
    ----------
    header
    plan, space, provenance
        From the header.
    is_complete
        Whether `END_MARKER` follows the last entry that was read.
    last_entry_span
        The byte offsets of that entry, counted from the end of the header.
    """

    def __init__(self, header: AuditHeader, lines: Iterable[bytes]) -> None:
        self.header = header
        self.plan, self.space, self.provenance = header.plan, header.space, header.provenance
        self.is_complete = False
        self.last_entry_span = range(0)
        self._lines = lines

    def __iter__(self) -> Iterator[AuditResult]:
        end_marker = END_MARKER.strip().encode()
        offset = 0
        for line in self._lines:
            offset += len(line)
            if line.strip() == end_marker:
                self.is_complete = True
            elif line.strip() and line.endswith(b"\n"):
                self.is_complete = False
                self.last_entry_span = range(offset - len(line), offset)
                yield self._decode_entry(json.loads(line))

    def _decode_answered(self, content: dict[str, Any]) -> Answered:
        """Decode an answer, whose status is derived from it and is not read, or its absence."""
        if "answer" in content:
            return Answered.from_answer(decode_answer(content, self.space, self.provenance))
        status = Status.TIMEOUT if content["status"] == Status.TIMEOUT else Status.ERROR
        return Answered(status, None, str(content["message"]))

    def _decode_entry(self, content: dict[str, Any]) -> AuditResult:
        """Decode one line."""
        recourse = self._decode_answered(content["recourse"]) if "recourse" in content else None
        if recourse and not isinstance(recourse.answer, Recourse | None):
            raise ValueError("the recourse of an entry is another kind of answer")
        result = AuditResult(
            decode_value(AuditDecision, content["subject"], {}),
            self._decode_answered(content),
            _decode_pairs(FeatureName, str | None, content["relevance"]),
            _decode_pairs(FeatureName, bool | None, content.get("changed_alone", [])),
            _decode_pairs(int | str, tuple[float, ...], content.get("attributions", [])),
            recourse,
        )
        names = {name for name, _ in result.relevance + result.changed_alone}
        if not names <= set(self.plan.protected):
            raise ValueError("an entry has a feature that is not protected")
        value_count = len(self.plan.attribution.names) if self.plan.attribution else 0
        if any(len(values) not in (0, value_count) for _, values in result.attributions):
            raise ValueError("an attribution does not have one value for each feature")
        return result


def _decode_pairs(key_type: Any, value_type: Any, content: Any) -> Any:
    """Decode a tuple of pairs of a key and a value."""
    return decode_value(tuple[tuple[key_type, value_type], ...], content, {})
