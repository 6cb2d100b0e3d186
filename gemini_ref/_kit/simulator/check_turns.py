"""The rules of spec/refusals.md about `contents`: turns, parts, media, calls and their results."""

import re
from collections.abc import Iterator

from .call import Call, Finding, Json
from .fields import LIMITS, TABLE, within
from .models import refuses
from .server import Path, encode

_MIME_TYPE = re.compile(r"[\w.+-]+/\S+.*")


def check(call: Call) -> Iterator[Finding]:
    """Yield the findings in a call's contents and system instruction."""
    yield from check_contents(call)
    for index, part in enumerate(call.body.get("systemInstruction", {}).get("parts", [])):
        if "text" not in part:
            path = ("systemInstruction", "parts", index)
            yield Finding("REFUSE-16", path, "A system instruction holds only text.")
    if call.method == "countTokens" or not call.body.get("contents"):
        return  # Any piece of a conversation can be counted.
    yield from _check_calls_and_results(call)
    yield from _check_signatures(call)
    yield from _check_last_turn(call)
    yield from _check_length(call)


def check_contents(call: Call) -> Iterator[Finding]:
    """Yield the findings that each turn shows on its own."""
    if not call.body.get("contents"):
        yield Finding("REFUSE-10", ("contents",), "contents is not specified.")
        return
    for index, turn in enumerate(call.body["contents"]):
        role = turn.get("role")
        if role == "function":  # The role that function responses once had.
            if reason := refuses(call, "the role function"):
                yield Finding("REFUSE-12", ("contents", index, "role"), f"{reason} Use user.")
        elif role and role not in ("user", "model"):
            reason = f"The role must be user or model, not {role!r}."
            yield Finding("REFUSE-12", ("contents", index, "role"), reason)
        elif not role and call.vertex:
            reason = "Vertex needs a role, user or model, on every turn."
            yield Finding("REFUSE-12", ("contents", index, "role"), reason)
        if not turn.get("parts"):
            yield Finding("REFUSE-10", ("contents", index, "parts"), "parts must not be empty.")
        elif call.vertex and all(part == {"text": ""} for part in turn["parts"]):
            yield Finding("REFUSE-53", ("contents", index), "The turn holds only empty text.")
        for position, part in enumerate(turn.get("parts", [])):
            if len(part) != 1 or "text" not in part:  # Most parts are text alone, and fine.
                yield from _check_part(call, part, ("contents", index, "parts", position))


def _check_part(call: Call, part: Json, path: Path) -> Iterator[Finding]:
    kinds = sorted(part.keys() & TABLE["part_data"])  # A part holds exactly one of these.
    if len(kinds) > 1:
        yield Finding("REFUSE-11", path, f"A part holds one thing, not {' and '.join(kinds)}.")
    elif not kinds and "thoughtSignature" not in part:
        yield Finding("REFUSE-11", path, "The part has no data.")
    elif not kinds and (reason := refuses(call, "a part with only a signature")):
        yield Finding("REFUSE-17", path, reason)

    for kind in kinds:
        value = part[kind]
        where = (*path, kind)
        if kind in ("inlineData", "fileData"):
            yield from _check_media(call, kind, value, where)
        elif kind in ("toolCall", "toolResponse") and "toolType" not in value:
            yield Finding("REFUSE-17", where, "A step with no toolType cannot be sent back.")
        elif kind in ("functionCall", "functionResponse") and not value.get("name"):
            yield Finding("REFUSE-21", (*where, "name"), "The name must not be empty.")
        if kind == "functionResponse":
            yield from _check_result(call, value, where)
    if not 0 < part.get("videoMetadata", {}).get("fps", 1) <= 24:
        reason = "It must be above 0, and at most 24."
        yield Finding("REFUSE-34", (*path, "videoMetadata", "fps"), reason)


def _check_media(call: Call, kind: str, media: Json, path: Path) -> Iterator[Finding]:
    source = "data" if kind == "inlineData" else "fileUri"
    if not media.get(source):
        yield Finding("REFUSE-13", (*path, source), f"{source} must not be empty.")
    mime_type = media.get("mimeType", "").lower()
    where = (*path, "mimeType")
    if not mime_type:
        if kind == "inlineData" or call.vertex:  # The Developer API knows the type of its files.
            yield Finding("REFUSE-13", where, "mimeType must not be empty.")
    elif not _MIME_TYPE.fullmatch(mime_type) or mime_type in TABLE["unreadable_types"]:
        yield Finding("REFUSE-14", where, f"Unsupported MIME type: {mime_type}.")
    input_kind = mime_type.partition("/")[0]
    if mime_type == "application/pdf":
        input_kind = "pdf"
        if not call.vertex and len(media.get("data", "")) * 3 // 4 > LIMITS["developer_pdf_bytes"]:
            yield Finding("REFUSE-8", path, "The PDF is larger than 50 MB.")
    if input_kind in ("image", "audio", "video", "pdf") and input_kind not in call.profile.inputs:
        yield Finding("REFUSE-15", where, f"This model takes no {input_kind} input.")


def _check_result(call: Call, result: Json, path: Path) -> Iterator[Finding]:
    if "response" not in result:
        yield Finding("REFUSE-21", (*path, "response"), "A function response needs a response.")
    if result.keys() & {"scheduling", "willContinue"}:
        yield Finding("IGNORE-5", path, "scheduling and willContinue are for the Live API.")

    taken = call.profile.result_media
    names = []
    for index, part in enumerate(result.get("parts", [])):
        kind = "inlineData" if "inlineData" in part else "fileData"
        media = part.get(kind, {})
        where = (*path, "parts", index, kind)
        names.append(media.get("displayName"))
        yield from _check_media(call, kind, media, where)
        mime_type = media.get("mimeType", "").lower()
        if not taken:
            reason = "This model takes no media in a function response."
            yield Finding("REFUSE-23", where, reason)
        elif mime_type and mime_type not in taken:
            reason = f"A function response cannot hold {mime_type}, only {', '.join(taken)}."
            yield Finding("REFUSE-23", (*where, "mimeType"), reason)

    objects = [value for value in within(result.get("response")) if isinstance(value, dict)]
    references = [each["$ref"] for each in objects if "$ref" in each]
    if any(name is None or name not in names for name in references):
        reason = "A $ref in a function response matches no part's displayName."
        yield Finding("REFUSE-22", (*path, "response"), reason)


def _parts_with(kind: str, turn: Json) -> list[Json]:
    return [part for part in turn.get("parts", []) if kind in part]


def _check_calls_and_results(call: Call) -> Iterator[Finding]:
    """Check that calls follow a user's turn, and that the turn after them answers them all.

    Several model turns in a row count as one, since some clients keep each chunk as a turn.
    """
    continues_a_cache = bool(call.body.get("cachedContent"))  # Which may hold the earlier turns.
    user_has_spoken = continues_a_cache
    waiting: list[Json] = []
    for index, turn in enumerate(call.body["contents"]):
        path = ("contents", index)
        calls = [part["functionCall"] for part in _parts_with("functionCall", turn)]
        results = [part["functionResponse"] for part in _parts_with("functionResponse", turn)]
        if calls and not user_has_spoken:
            reason = "A function call must come after a user's turn or a function response."
            yield Finding("REFUSE-19", path, reason)
        if results or turn.get("role") != "model":
            if len(results) == len(waiting):
                yield from _check_pairs(waiting, results, path)
            elif index > 0 or not continues_a_cache:
                reason = (
                    f"This turn has {len(results)} function responses, but the turn before it "
                    f"has {len(waiting)} function calls."
                )
                yield Finding("REFUSE-20", path, reason)
            user_has_spoken = True
            waiting = []
        waiting += calls


def _check_pairs(calls: list[Json], results: list[Json], path: Path) -> Iterator[Finding]:
    """Check that each call is answered under its name, and under its id if it has one."""
    answered = {(result.get("name"), result.get("id")) for result in results}
    answered |= {(name, None) for name, _ in answered}
    for function_call in calls:
        name, call_id = function_call.get("name"), function_call.get("id") or None
        if (name, call_id) not in answered:
            wanted = f"the name {name!r}"
            if call_id:
                wanted += f" and the id {call_id!r}"
            yield Finding("IGNORE-4", path, f"No response has {wanted}; the answer may be empty.")


def _check_signatures(call: Call) -> Iterator[Finding]:
    """SIG-1: since the user last spoke, the first call of each step must have its signature."""
    if not call.profile.signed_calls:
        return
    unsigned: list[Finding] = []
    step_has_a_call = False
    for index, turn in enumerate(call.body["contents"]):
        if _parts_with("functionResponse", turn):
            step_has_a_call = False
        elif turn.get("role") != "model":
            step_has_a_call = False
            unsigned = []  # The user speaks again, and older steps are not checked.
        for position, part in enumerate(turn.get("parts", [])):
            is_first_call = "functionCall" in part and not step_has_a_call
            step_has_a_call |= is_first_call
            if part.get("thoughtSignature"):
                continue
            path = ("contents", index, "parts", position)
            if is_first_call:
                reason = "The function call is missing a thought_signature, which this model needs."
                unsigned.append(Finding("REFUSE-25", path, reason))
            elif "toolCall" in part:
                reason = "The tool call is missing a thought_signature, which this model needs."
                unsigned.append(Finding("REFUSE-51", path, reason))
    yield from unsigned


def _check_length(call: Call) -> Iterator[Finding]:
    limit = call.profile.input_limit
    tokens = sum(call.body_tokens.values())
    if not call.profile.known or not limit or tokens <= limit:
        return
    # Our count is made up, so refuse only what is surely too long. A word is at least one token.
    if tokens > 2 * limit or encode(call.body).count(b" ") > limit:
        reason = f"The input token count (about {tokens}) exceeds the model's limit ({limit})."
        yield Finding("REFUSE-8", ("contents",), reason)


def _check_last_turn(call: Call) -> Iterator[Finding]:
    if call.profile.prefill:
        return
    index = len(call.body["contents"]) - 1
    turn = call.body["contents"][index]
    if turn.get("role") == "model":
        reason = "This model takes no request that ends with a model turn."
        yield Finding("REFUSE-18", ("contents", index), reason)
    elif call.vertex and _parts_with("functionResponse", turn):
        position = len(turn["parts"]) - 1
        if "functionResponse" not in turn["parts"][position]:
            reason = "For this model on Vertex, what follows the results needs a turn of its own."
            yield Finding("REFUSE-24", ("contents", index, "parts", position), reason)
