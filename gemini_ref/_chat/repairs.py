"""Finds what in a history, if anything, a request is refused for (CHAT-2).

What is in the history goes with every request, so one thing that Google refuses would block every
later message. There are three suspects: a file that has expired, signatures from the other back
end, and a tool's result. Google's errors seldom say which is at fault, and their words change, so
it is found by trial: the request is sent again without some suspects. A refused request is not
billed, and the first trial that is answered ends the search.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from .. import response
from .._errors import APIError, GeminiError, printable
from .._turn.reply import Reply, ToolCall
from ..wire import Json, field
from .history import SKIP_SIGNATURE, is_result, with_signature
from .results import UNSENDABLE, tool_result, unmarked

_SINGLE_TRIALS = 4  # Of each kind of suspect. Further trials leave out several at once.
_FILE_IS_GONE = "[A file was attached here. It has expired or cannot be read, so it is left out.]"

_Place = tuple[int, int]  # The index of a message, and of a part in it.
_Suspect = str | _Place  # The URI of a file, or the place of a result.


class Trial(NamedTuple):
    """A history to try, and a sentence for the caller about each thing that it lacks."""

    history: list[Json]
    repairs: Sequence[str] = ()


def is_refusal(outcome: Reply | GeminiError | None) -> bool:
    """Whether the server turned a request down in a way that its contents could explain."""
    if isinstance(outcome, Reply):
        return outcome.stop == "refusal" and bool(response.block_reason(outcome.raw))
    if not isinstance(outcome, APIError) or outcome.code not in (400, 403, 404, 413, 422):
        return False
    if outcome.partial and (outcome.partial.parts or outcome.partial.usage.total_tokens):
        return False  # The model had begun to work, so the request was accepted.
    # ERR-1: a bad key is a 400 too, and so is a country that is not served.
    bad_key = any(field(detail, "reason") == "API_KEY_INVALID" for detail in outcome.details)
    return not bad_key and outcome.status != "FAILED_PRECONDITION"


def files_in(history: list[Json]) -> dict[str, Json]:
    """Return a part for each file that the history gives by URI, in a tool's result or not."""
    files = {}
    for message in history:
        for part in message["parts"]:
            for each in (part, *_attachments(part)):
                if uri := _uri(each):
                    files[uri] = each
    return files


def trials(
    history: list[Json], refusal: Reply | GeminiError, files: list[str], *, signatures: bool
) -> Iterator[Trial]:
    """Yield the histories to try after a refusal, starting with those that lose the least.

    `files` are the URIs under suspicion, and `signatures` says whether those are.
    """
    new, old = _results_in(history)
    if isinstance(refusal, Reply):  # A filter on the prompt. It has let the older results pass.
        reason, old = str(refusal.error_message), []
    else:
        reason = refusal.problem
    signatures = signatures and _unsigned(Trial(history)).history != history
    if isinstance(refusal, APIError) and (files or new or old or signatures):
        yield Trial(history)  # A refusal that passes by itself must cost nothing.
    if signatures:
        yield _unsigned(Trial(history))
    for suspects in _choices(files, new, old):
        trial = _without(history, set(suspects), reason)
        yield trial
        if signatures:
            yield _unsigned(trial)


def _choices(*kinds: Sequence[_Suspect]) -> Iterator[Sequence[_Suspect]]:
    """Yield the first few suspects of each kind alone, and then ever more of them together."""
    everything: list[_Suspect] = []
    for kind in kinds:
        for suspect in kind[:_SINGLE_TRIALS]:
            yield [suspect]
        count = max(len(everything), 1)
        everything += kind
        while count < len(everything):
            count *= 2
            yield everything[:count]


def _results_in(history: list[Json]) -> tuple[list[_Place], list[_Place]]:
    """Return the places of the new results and of the old: those with media, then the largest.

    New results are those that no answer has followed. Old ones were accepted once, but the
    conversation may have outgrown the model's window since.
    """
    new: list[_Place] = []
    old: list[_Place] = []
    weights = {}
    for index, message in enumerate(history):
        if message.get("role") == "model":
            old += new
            new = []
        for position, part in enumerate(message["parts"]):
            answer = field(part, "functionResponse")
            error = field(field(answer, "response"), "error")
            if is_result(part) and not str(error).startswith(UNSENDABLE):
                new.append((index, position))
                weights[index, position] = (bool(_attachments(part)), len(str(answer)))
    for places in (new, old):
        places.sort(key=weights.__getitem__, reverse=True)
    return new, old


def _without(history: list[Json], suspects: Collection[_Suspect], reason: str) -> Trial:
    """Return the history with a note for the model in place of each suspect."""
    lighter, repairs = [], []
    for uri in filter(suspects.__contains__, files_in(history)):
        shown = printable(uri.partition("?")[0])  # A signed URL has a credential in its query.
        repairs.append(f"the file {shown} has expired or cannot be read, so it was left out")
    for index, message in enumerate(history):
        parts = []
        for position, part in enumerate(message["parts"]):
            answer = field(part, "functionResponse")
            kept = [each for each in _attachments(part) if _uri(each) not in suspects]
            if (index, position) in suspects:
                call = ToolCall(field(answer, "name"), {}, field(answer, "id"))
                part = unmarked(tool_result(call, error=UNSENDABLE + reason[:200]))
                repairs.append(f"a result of {call.name!r} was refused, and left out: {reason}")
            elif _uri(part) in suspects:
                part = {"text": _FILE_IS_GONE}
            elif len(kept) < len(_attachments(part)):
                told = {**(field(answer, "response") or {}), "note": _FILE_IS_GONE}
                part = {"functionResponse": {**answer, "response": told, "parts": kept}}
            parts.append(part)
        lighter.append({**message, "parts": parts})
    return Trial(lighter, repairs)


def _unsigned(trial: Trial) -> Trial:
    """Return a trial with no real signatures. A call needs one, and gets that of SIG-4."""
    history = []
    for message in trial.history:
        parts = []
        for part in message["parts"]:
            if field(part, "thoughtSignature"):
                kinds = ("functionCall", "toolCall", "toolResponse")
                needs_one = any(field(part, kind) for kind in kinds)
                part = with_signature(part, SKIP_SIGNATURE if needs_one else None)
                if part in ({}, {"text": ""}):  # It was there only to carry the signature.
                    continue
            parts.append(part)
        if parts:
            history.append({**message, "parts": parts})
    repair = "the signatures of the model's earlier thoughts were refused, and left out"
    return Trial(history, [*trial.repairs, repair])


def _attachments(part: Json) -> Sequence[Json]:
    return field(field(part, "functionResponse"), "parts") or ()


def _uri(part: Json) -> str:
    return str(field(field(part, "fileData"), "fileUri") or "")
