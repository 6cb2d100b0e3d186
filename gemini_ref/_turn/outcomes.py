"""Decides how a finished turn ended, by the outcomes table."""

from __future__ import annotations

from .._errors import Redactor
from .._rules.tables import Table
from ..wire import Json
from .parts import has_content, is_fragment
from .reply import Stop


def is_finish(table: Table, reason: str) -> bool:
    """Whether a `finishReason` says that the model has stopped. The unset value does not."""
    return _row(table, reason)["stop"] is not None


def block_reason(response: Json) -> str | None:
    """Return why the prompt was blocked, if it was."""
    reason = response.get("promptFeedback", {}).get("blockReason")
    return str(reason) if reason and not str(reason).endswith("_REASON_UNSPECIFIED") else None


def judge(table: Table, response: Json, redactor: Redactor) -> tuple[Stop, str | None]:
    """Return the outcome of a merged response, and for one that is not `ok`, a line on why."""
    candidate = response["candidates"][0]
    if reason := block_reason(response):
        stop, meaning = Stop.REFUSAL, "the prompt was blocked"
        said = response["promptFeedback"].get("blockReasonMessage")
    else:
        reason = candidate["finishReason"]
        row = _row(table, reason)
        stop, meaning, said = Stop(row["stop"]), row["meaning"], candidate.get("finishMessage")
    if stop is Stop.STOP:
        parts = candidate["content"]["parts"]
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        answer = [p for p in parts if not p.get("thought") and not p.get("text", "").isspace()]
        if any(map(is_fragment, calls)):
            stop, meaning = Stop.ERROR, "the arguments of a call were left unfinished"
        elif calls or any(map(has_content, answer)):
            return (Stop.TOOL_USE if calls else Stop.STOP), None
        else:
            stop, meaning = Stop.EMPTY, "the model finished without an answer"
    return stop, redactor.excerpt(f"{reason}: {meaning}" + (f". {said}" if said else ""))


def _row(table: Table, reason: str) -> Json:
    unknown = {"stop": "error", "meaning": "the model stopped for a reason that is not known"}
    return next((row for row in table["rows"] if row["reason"] == reason), unknown)
