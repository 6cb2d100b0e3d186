"""Finds what in a history, if anything, a request is refused for (CHAT-2).

What is in the history goes with every request, so one thing that Google refuses would block every
later message. There are three suspects: a file that has expired, signatures from the other back
end, and a tool's result. Google's errors seldom say which is at fault, and their words change, so
it is found by trial: the request is sent again without some suspects. A refused request is not
billed, and the first trial that is answered ends the search.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, TypeVar

from .. import response
from .._errors import APIError, GeminiError, printable
from .._turn.reply import Reply, ToolCall
from ..wire import Json, field
from .history import SKIP_SIGNATURE, is_result, with_signature
from .results import EDITS, UNSENDABLE, tool_result

_FEW = 4  # Of fewer suspects, every set is tried. Of more, so many are tried alone.
_LARGE = 10_000  # Characters of a result.
_FILE_IS_GONE = "[A file was attached here. It has expired or cannot be read, so it is left out.]"

_T = TypeVar("_T")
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
    partial = outcome.partial
    if partial and (partial.parts or (partial.usage + partial.discarded_usage).total_tokens):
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


def sets_of(suspects: Sequence[_T]) -> list[Sequence[_T]]:
    """Return the sets of suspects to try without, from the smallest up to all of them."""
    if len(suspects) < _FEW:
        sizes = range(1, len(suspects) + 1)
        return [each for size in sizes for each in combinations(suspects, size)]
    return [*combinations(suspects[:_FEW], 1), *_doubling(suspects, 1)]


def trials(
    history: list[Json],
    refusal: Reply | GeminiError,
    files: Sequence[Sequence[str]],
    *,
    signatures: bool,
    fresh: bool,
) -> Iterator[Trial]:
    """Yield the histories to try after a refusal, starting with those that lose the least.

    `files` are the sets of URIs under suspicion, and `signatures` says whether those are. `fresh`
    says that the newest results were sent for the first time.
    """
    choices: list[Sequence[_Suspect]] = [*files]
    for results in _suspect_results(history, refusal, fresh):
        earlier = choices[-1] if choices else ()  # The last choice holds every suspect so far.
        choices += sets_of(results)
        if earlier:
            choices += _doubling([*earlier, *results], len(earlier))
    signatures = signatures and _unsigned(Trial(history)).history != history
    if isinstance(refusal, APIError) and (choices or signatures):
        yield Trial(history)  # A refusal that passes by itself must cost nothing.
    if signatures:
        yield _unsigned(Trial(history))
    reason = str(refusal.error_message) if isinstance(refusal, Reply) else refusal.problem
    for suspects in choices:
        trial = _without(history, set(suspects), reason)
        yield trial
        if signatures:
            yield _unsigned(trial)


def _doubling(suspects: Sequence[_T], tried: int) -> Iterator[Sequence[_T]]:
    """Yield twice as many of the first suspects each time, until all of them have been tried."""
    while tried < len(suspects):
        tried *= 2
        yield suspects[:tried]


def _suspect_results(
    history: list[Json], refusal: Reply | GeminiError, fresh: bool
) -> list[list[_Place]]:
    """Return the places of the new results, and of the old: those with media, then the largest.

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
    if isinstance(refusal, Reply):  # A filter on the prompt, which has let the old ones pass.
        return [] if fresh else [new]
    # RETRY-1: the first refusal of small, plain results is the caller's to hear.
    is_heavy = any(weights[place] > (False, _LARGE) for place in new)
    if fresh and isinstance(refusal, APIError) and refusal.code != 413 and not is_heavy:
        return []
    return [new, old]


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
                part = tool_result(call, error=UNSENDABLE + reason[:200])
                if edits := field(field(answer, "response"), EDITS):  # CHAT-8
                    part["functionResponse"]["response"][EDITS] = edits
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
