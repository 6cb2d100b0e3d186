# From gemini_ref (gemini_ref/response.py). Copyright (c) 2026 the gemini_ref authors.
# SPDX-License-Identifier: MIT
"""Assembles the chunks of a Gemini response into one answer, and says whether it is whole.

To vendor it, copy this file and `spec/tables/outcomes.json`. It needs only the standard library.

>>> import json, pathlib
>>> table = json.loads(pathlib.Path("outcomes.json").read_bytes())
>>> assembler = Assembler(table)
>>> assembler.add({"candidates": [{"content": {"parts": [{"text": "Blue"}]}}]})
[{'text': 'Blue'}]
>>> assembler.is_whole()
False
>>> last = {"content": {"parts": [{"text": " light."}]}, "finishReason": "STOP"}
>>> _ = assembler.add({"candidates": [last], "usageMetadata": {"totalTokenCount": 9}})
>>> answer = assembler.finish()
>>> answer.text, answer.stop, answer.usage_metadata
('Blue light.', 'stop', {'totalTokenCount': 9})

A chunk is one parsed `GenerateContentResponse`: the data of one event, or the whole body of a
unary call. Chunks are never changed, but the answer shares values with them. Ids such as END-2
name rules in `spec/responses.md`.

`Assembler` is all that a caller needs. Below it are its steps, in the order in which a chunk meets
them: it is checked (1), merged with the others (2), judged (5) and counted for its price (6).
On a first reading, skip 3 and 4, which merge two rare kinds of content.
"""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

__all__ = ["Answer", "Assembler", "ResponseError"]

Json = dict[str, Any]
_Table = Mapping[str, Any]


class ResponseError(ValueError):
    """The answer is cut, a chunk is not Gemini's, or the server sent an error in its place.

    If the answer is cut, `partial` is what had arrived. If the server sent an error, `error` is
    that object, with its `code`, `status` and `message`.
    """

    partial: Answer | None = None
    error: Any = None


class Answer(NamedTuple):
    """What the model said in one response, and why it stopped."""

    text: str  # Without the thoughts.
    stop: str  # "stop" or "tool_use"; else "empty", "length", "refusal", "error", "provider_pause".
    error_message: str | None  # Why it is no success.
    message: Json  # The model's turn, to be sent back in the next request as it is.
    raw: Json  # The response as a unary call would have returned it.
    usage_metadata: Json  # Empty if the server reported no counts.
    continuation_token: str | None  # Resumes an answer that has paused or run out of budget.
    pricing_options: Json  # Keyword arguments for `pricing.calculate`.

    @property
    def ok(self) -> bool:
        """Whether the model finished, with an answer or with calls to run."""
        return self.stop in ("stop", "tool_use")


class Assembler:
    """Collects the chunks of one response. Call `add` with each, and then `finish`.

    `hosted_tools` names the hosted tools that the request offered, such as "googleSearch". They
    matter to the price only when a response counts tool tokens but shows no trace of a tool.
    """

    def __init__(self, table: _Table, hosted_tools: Collection[str] = ()) -> None:
        self.parts: list[Json] = []  # As they came.
        self.token: str | None = None  # Resumes the answer at the end of `parts`.
        self.finish_reason: str | None = None
        self.stop: str | None = None  # What the table makes of it; "refusal" for a blocked prompt.
        self._table = table
        self._hosted_tools = hosted_tools
        self._fields: Json = {}
        self._candidate: Json = {}
        self._extras: list[_Extra] = []
        self._usage: Json = {}
        self._block: Json = {}  # The promptFeedback that refused the prompt, under that name.
        self._finished_at = 0  # How many parts there were when the finish reason came.

    def add(self, chunk: Any) -> list[Json]:
        """Take in a chunk and return its parts. Raises `ResponseError` if it is no answer."""
        # Check everything first, so that a bad chunk leaves nothing behind (END-6).
        chunk = _checked(chunk, _RESPONSE, "a response")
        if "error" in chunk:  # ERR-4
            raise _server_error(chunk["error"])
        if type(chunk.get("modelVersion", "")) is not str:
            chunk = _without(chunk, "modelVersion")  # No reason to lose an answer.
        candidate, parts, others = _checked_candidates(chunk)
        reason = candidate.get("finishReason")
        stop = stop_for(self._table, reason) if reason else None
        usage = chunk.get("usageMetadata")
        if usage and (stop or self.stop):  # An earlier one is checked only if it is ever read.
            _check_usage(usage)

        # The order matters to a caller who is interrupted here: the old token goes before the
        # parts grow, and the answer is marked as finished only when all the rest is in.
        if self.token and ((stop and reason != self.finish_reason) or any(map(has_content, parts))):
            self.token = None  # LONG-16
        self.parts += parts
        if others or not _GROWING.isdisjoint(candidate):
            place = range(len(self.parts) - len(parts), len(self.parts))
            growing = {name: value for name, value in candidate.items() if name in _GROWING}
            self._extras.append(_Extra(growing, place, others))
        self._fields |= chunk
        self._candidate |= candidate
        if usage and _has_counts(usage):
            self._usage = usage
        if candidate.get("continuationToken"):
            self.token = candidate["continuationToken"]
        if stop:  # END-1: the last one wins.
            self.finish_reason, self._finished_at, self.stop = reason, len(self.parts), stop
        if "promptFeedback" in chunk and not self._block and block_reason(chunk):
            self._block = {"promptFeedback": chunk["promptFeedback"]}
        if self._block:  # OUT-4: it is a refusal, whatever other chunks say.
            self.stop = "refusal"
        return parts

    @property
    def usage_metadata(self) -> Json:
        """The last usage that had counts (USAGE-1), or {} if there is none that can be read."""
        try:
            _check_usage(self._usage)
        except ResponseError:
            return {}
        return self._usage

    @property
    def continuation_token(self) -> str | None:
        """The token for the rest of an answer that has stopped. After STOP there is no rest."""
        return None if self.stop in ("stop", None) else self.token  # LONG-16

    def is_whole(self, dropped: bool = False) -> bool:
        """Whether the model was done when the body ended.

        `dropped` means that the connection broke, so that more may have been on its way.
        """
        if self.stop != "stop":
            return self.stop is not None  # END-2, END-3
        # END-4: STOP also ends each round of code execution, in the middle of the answer.
        more_followed = any(map(has_content, self.parts[self._finished_at :]))
        before = filter(has_content, reversed(self.parts[: self._finished_at]))
        stopped_on_code = "executableCode" in next(before, {})
        if dropped:
            return not (stopped_on_code or more_followed)
        return not (stopped_on_code and more_followed)

    def finish(self, dropped: bool = False) -> Answer:
        """Return the answer once the body has ended. Raises `ResponseError` if it is cut.

        Pass `dropped=True` if the connection broke or timed out. An answer that was refused or ran
        out of budget is returned, not raised (OUT-6): check its `ok`.
        """
        if self.is_whole(dropped):
            raw = merge([self.snapshot()], self.finish_reason)
            return self._answer(raw, *judge(self._table, raw))
        error = ResponseError("the response ended before the answer was finished")
        error.partial = self._answer(merge([self.snapshot()], None), "error", str(error))
        raise error

    def snapshot(self) -> Snapshot:
        """Return what has arrived so far. Later chunks do not change it."""
        fields = _without({**self._fields, **self._block}, "candidates", "usageMetadata")
        merged_apart = ("content", "finishReason", "continuationToken", *_GROWING)
        candidate = _without(self._candidate, *merged_apart)
        parts, extras, usage = self.parts, self._extras, self.usage_metadata
        return Snapshot(parts, len(parts), extras, len(extras), fields, candidate, usage)

    def _answer(self, raw: Json, stop: str, error_message: str | None) -> Answer:
        message = raw["candidates"][0]["content"]
        return Answer(
            text=answer_text(message["parts"]),
            stop=stop,
            error_message=error_message,
            message=message,
            raw=raw,
            usage_metadata=self.usage_metadata,
            continuation_token=self.continuation_token,
            pricing_options=pricing_options(raw, self._hosted_tools),
        )


# 1. Checking a chunk

_COUNTS = (
    "promptTokenCount",
    "candidatesTokenCount",
    "thoughtsTokenCount",
    "toolUsePromptTokenCount",
    "cachedContentTokenCount",
    "totalTokenCount",
)
# END-6: the objects in a chunk, and the type of each field that is read. Others may hold anything.
_RESPONSE = {"candidates": list, "usageMetadata": dict, "promptFeedback": dict}
_CANDIDATE = {"content": dict, "finishReason": str, "continuationToken": str}
_CONTENT = {"parts": list}
_PART = {"text": str, "functionCall": dict}
_CALL = {"name": str, "id": str, "args": dict, "partialArgs": list}
_USAGE = {"serviceTier": str, "trafficType": str}
_DETAIL = {"modality": str}
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a count"}


def _checked(value: Any, kinds: Mapping[str, type], what: str) -> Json:
    """Return an object less its nulls, which in Google's JSON mean that a field is not set."""
    if type(value) is not dict:
        raise _not_geminis(what, dict)
    for name in value:
        field = value[name]
        if field is None:
            return _checked({k: v for k, v in value.items() if v is not None}, kinds, what)
        if name in kinds and type(field) is not kinds[name]:
            raise _not_geminis(f"{name} in {what}", kinds[name])
    return value


def _not_geminis(what: str, kind: type) -> ResponseError:
    return ResponseError(f"the response is not Gemini's: {what} is not {_KINDS[kind]}")


def _server_error(sent: Any) -> ResponseError:
    said = sent
    if isinstance(sent, dict) and "message" in sent:
        said = " ".join(str(sent[key]) for key in ("code", "status", "message") if key in sent)
    error = ResponseError(f"the server sent an error: {said!r}")
    error.error = sent
    return error


def _checked_candidates(chunk: Json) -> tuple[Json, list[Json], list[Json]]:
    """Return the candidate that is the answer (OUT-1), its parts, and any other candidates."""
    first: Json = {}
    others = []
    for candidate in chunk.get("candidates", ()):
        candidate = _checked(candidate, _CANDIDATE, "a candidate")
        if first or candidate.get("index"):  # OUT-2: an index of 0 may be left out.
            others.append(candidate)
        else:
            first = candidate
    parts = []
    for part in _checked(first.get("content", {}), _CONTENT, "the content").get("parts", ()):
        part = _checked(part, _PART, "a part")
        if "functionCall" in part:
            _check_call(part["functionCall"])
        parts.append(part)
    return first, parts, others


def _check_call(call: Json) -> None:
    for item in _checked(call, _CALL, "a functionCall").get("partialArgs", ()):
        if type(item) is not dict or not re.fullmatch(_PATH, str(item.get("jsonPath"))):
            raise ResponseError("the response streams an argument with an unreadable jsonPath")


def _check_usage(usage: Json) -> None:
    for name, value in _checked(usage, _USAGE, "usageMetadata").items():
        counts = [value] if name in _COUNTS else []
        if name.endswith("TokensDetails"):
            if type(value) is not list:
                raise _not_geminis(name, list)
            details = [_checked(detail, _DETAIL, f"an item of {name}") for detail in value]
            counts = [detail.get("tokenCount", 0) for detail in details]
        for count in counts:
            if type(count) is not int or not 0 <= count < 2**53:
                raise _not_geminis(f"a number in {name}", int)


def _has_counts(usage: Json) -> bool:
    """Whether a usage counts anything. On Vertex, only that of the last chunk does."""
    for name in _COUNTS:  # noqa: SIM110 (`any` would add a tenth to the time of an event)
        if usage.get(name) is not None:
            return True
    return False


# 2. Merging the chunks

# Fields of a candidate that arrive a piece at a time. Any other field replaces its earlier value.
_GROWING = {"groundingMetadata", "citationMetadata", "urlContextMetadata"}
_BARE = {"text", "thought"}
_NOT_CONTENT = {*_BARE, "thoughtSignature", "partMetadata"}


class Snapshot(NamedTuple):
    """What one response had said at one moment. `merge` makes an answer from one or several.

    The two lists belong to the assembler and only ever grow, so a snapshot needs no copy of them:
    it notes how long each was.
    """

    parts: Sequence[Json]
    part_count: int
    extras: Sequence[_Extra]
    extra_count: int
    fields: Json  # The latest value of each field at the top of a chunk.
    candidate: Json  # The latest value of each plain field of the first candidate.
    usage_metadata: Json

    @classmethod
    def of_parts(cls, parts: Sequence[Json]) -> Snapshot:
        """Return the snapshot of a response of which only the parts are known."""
        return cls(parts, len(parts), (), 0, {}, {}, {})


class _Extra(NamedTuple):
    """What a chunk adds to the answer beside its parts."""

    growing: Json  # Its fields that are in _GROWING.
    chunk_parts: range  # Where its parts stand among those of the response.
    other_candidates: list[Json]


def merge(snapshots: Sequence[Snapshot], finish_reason: str | None) -> Json:
    """Return one response, in Google's shape, for the responses that make up an answer.

    There are several when an answer is written in hops, or is resumed from a checkpoint (LONG-2).
    """
    parts: list[Json] = []
    fields: Json = {}
    candidate: Json = {}
    others = []
    text_before = counted = 0  # The bytes of text in so many parts. Only grounding needs them.
    for snapshot in snapshots:
        own_parts = snapshot.parts[: snapshot.part_count]
        fields.update(snapshot.fields)
        candidate.update(snapshot.candidate)
        if snapshot.usage_metadata:
            fields["usageMetadata"] = snapshot.usage_metadata
        if snapshot.extra_count:
            text_before += len(_utf8(answer_text(parts[counted:])))
            counted = len(parts)
            sources_before = len(objects(candidate.get("groundingMetadata"), "groundingChunks"))
            placer = _Placer(own_parts, text_before, sources_before)
            for growing, chunk_parts, other_candidates in snapshot.extras[: snapshot.extra_count]:
                others += other_candidates
                for name, piece in growing.items():
                    if isinstance(piece, dict) and piece:
                        _grow(candidate.setdefault(name, {}), placer.placed(piece, chunk_parts))
        parts += own_parts

    for name, queries in candidate.get("groundingMetadata", {}).items():
        if name.endswith("Queries") and isinstance(queries, list):  # Chunks repeat them.
            queries[:] = dict.fromkeys(query for query in queries if isinstance(query, str))
    candidate = {"content": {"role": "model", "parts": join_parts(parts)}, **candidate}
    if finish_reason:
        candidate["finishReason"] = finish_reason
    return {"candidates": [candidate, *others], **fields}


def join_parts(parts: Sequence[Json]) -> list[Json]:
    """Return the parts of a stream as the parts of one turn (OUT-8).

    A run of bare text becomes one part, and so does a run of bare thought. A part with a signature
    or any other field stays as it is, even if its text is empty (SIG-2).
    """
    joined: list[Json] = []
    for kind, run in itertools.groupby(parts, _kind):
        if kind == "other":
            joined += run
        elif text := "".join([part.get("text", "") for part in run]):
            joined.append({"text": text, "thought": True} if kind == "thought" else {"text": text})
    return _with_whole_calls(joined)


def answer_text(parts: Sequence[Json]) -> str:
    """Return the text of some parts, without the thoughts (OUT-1)."""
    return "".join([part.get("text", "") for part in parts if not part.get("thought")])


def has_content(part: Json) -> bool:
    """Whether a part holds more than empty text or a signature."""
    return bool(part.get("text")) or not part.keys() <= _NOT_CONTENT


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _kind(part: Json) -> str:
    if not part.keys() <= _BARE:
        return "other"
    return "thought" if part.get("thought") else "text"


# 3. Joining the pieces of a call (OUT-9)

# The path of a streamed argument, such as $.stops[0].city or $['first name']. With [] or {} after
# it, it marks the end of a list or an object.
_PATH_STEP = r"""\.([^.\[]+)|\[([0-9]{1,9})\]|\['([^']*)'\]|\["([^"]*)"\]"""
_PATH = rf"\$(?:{_PATH_STEP}){{0,100}}(\[\]|\{{\}})?"


def is_fragment(call: Json) -> bool:
    """Whether a `functionCall` is only a piece of a call whose arguments Vertex is streaming."""
    return bool(call.get("willContinue") or call.get("partialArgs") or not call.get("name"))


def _with_whole_calls(parts: list[Json]) -> list[Json]:
    """Return the parts, with one in place of each call's fragments."""
    whole: list[Json] = []
    latest = None  # Where the latest call stands in `whole`. A fragment with no name is its.
    fragments: dict[int, list[Json]] = {}
    for part in parts:
        call = part.get("functionCall")
        if call is None:
            whole.append(part)
        elif call.get("name"):
            latest = len(whole)
            whole.append(part)
            if is_fragment(call):
                fragments[latest] = [part]
        elif latest is not None and (latest in fragments or call.get("partialArgs")):
            fragments.setdefault(latest, [whole[latest]]).append(part)
        elif call.get("partialArgs") or call.get("args"):
            whole.append(part)  # It belongs to no call. `judge` will find it unfinished.
    for index, of_one_call in fragments.items():
        whole[index] = _one_call(of_one_call)
    return whole


def _one_call(fragments: list[Json]) -> Json:
    part: Json = {}
    call: Json = {}
    by_path: dict[str, list[Json]] = {}  # The items of `partialArgs`.
    for fragment in fragments:
        part.update(fragment)
        call.update({name: value for name, value in fragment["functionCall"].items() if value})
        for item in fragment["functionCall"].get("partialArgs") or ():
            path = item["jsonPath"].removesuffix("[]").removesuffix("{}")
            by_path.setdefault(path, []).append(item)

    call = _without(call, "partialArgs", "willContinue")
    call["args"] = copy.deepcopy(call.get("args", {}))
    for path, items in by_path.items():
        value, steps = _value_of(items), _path_steps(path)
        if steps and isinstance(steps[0], str):  # The arguments are an object, never a list.
            _put(call["args"], steps, value)
        if items[-1].get("willContinue") and items[-1]["jsonPath"] == path:
            # It stays a fragment, which the rest of the answer can complete.
            so_far = {"stringValue": value} if isinstance(value, str) else {}
            call["willContinue"] = True
            call.setdefault("partialArgs", []).append({**items[-1], **so_far})
    return {**part, "functionCall": call}


def _value_of(items: list[Json]) -> Any:
    """Return the value that the items for one path spell."""
    strings = [item["stringValue"] for item in items if isinstance(item.get("stringValue"), str)]
    if strings:
        return "".join(strings)
    for item in reversed(items):
        if item.keys() & {"numberValue", "boolValue", "nullValue"}:
            value = item.get("numberValue", item.get("boolValue"))
            return value if isinstance(value, (int, float)) else None
    return [] if any(item["jsonPath"].endswith("[]") for item in items) else {}


def _path_steps(path: str) -> list[str | int]:
    return [
        int(index) if index else name or single_quoted or double_quoted
        for name, index, single_quoted, double_quoted in re.findall(_PATH_STEP, path)
    ]


def _put(container: Any, steps: Sequence[str | int], value: Any) -> Any:
    """Return `container` with `value` at the end of a path, making lists and objects on the way."""
    if not steps:
        only_marks_the_end = container is not None and value in ([], {})
        return container if only_marks_the_end else value
    step = steps[0]
    if isinstance(step, str):
        if not isinstance(container, dict):
            container = {}
        container[step] = _put(container.get(step), steps[1:], value)
        return container
    if not isinstance(container, list):
        container = []
    if step < len(container):
        container[step] = _put(container[step], steps[1:], value)
    else:  # Never padded: a huge index must not make a huge list.
        container.append(_put(None, steps[1:], value))
    return container


# 4. Joining the grounding (OUT-7, OUT-10)


def objects(container: Any, key: str) -> list[Json]:
    """Return the objects in the list `container[key]`, skipping whatever has another shape."""
    if not isinstance(container, dict) or not isinstance(container.get(key), list):
        return []
    return [item for item in container[key] if isinstance(item, dict)]


def _grow(merged: Json, piece: Json) -> None:
    """Add a piece of metadata to what came before: a list grows, and the rest is replaced."""
    for name, value in piece.items():
        if isinstance(value, list) and isinstance(merged.get(name), list):
            merged[name] += value
        else:
            merged[name] = copy.copy(value)


class _Placer:
    """Makes the grounding supports of one response refer to the merged answer.

    A support says that a segment of the text rests on some sources. Each response numbers its own
    sources from 0. A segment's offsets count from the start of the answer, or from the start of
    the response, or from that of the part named by `partIndex`.
    """

    def __init__(self, parts: Sequence[Json], text_before: int, sources_before: int) -> None:
        self._text = _utf8(answer_text(parts))
        self._text_before = text_before
        self._sources_before = sources_before
        self._starts = _starts(parts)
        self._joined_starts = _starts(join_parts(parts))

    def placed(self, metadata: Json, chunk_parts: range) -> Json:
        if "groundingSupports" not in metadata:
            return metadata
        supports = [dict(support) for support in objects(metadata, "groundingSupports")]
        for support in supports:
            indices = support.get("groundingChunkIndices")
            if self._sources_before and isinstance(indices, list):
                valid = [index for index in indices if type(index) is int and index >= 0]
                support["groundingChunkIndices"] = [self._sources_before + i for i in valid]
            if isinstance(support.get("segment"), dict):
                support["segment"] = self._segment(support["segment"], chunk_parts)
        return {**metadata, "groundingSupports": supports}

    def _segment(self, segment: Json, chunk_parts: range) -> Json:
        start, end, index = (segment.get(key, 0) for key in ("startIndex", "endIndex", "partIndex"))
        if not all(type(number) is int and number >= 0 for number in (start, end, index)):
            return segment
        # Each place where the offsets may start, in bytes from the start of this response.
        origins = []
        if index:
            origins += [self._starts[place] for place in chunk_parts[index : index + 1]]
            origins += self._joined_starts[index : index + 1]
        origins += [-self._text_before, 0]
        if isinstance(segment.get("text"), str):  # The first place that has the quote is meant.
            quote = _utf8(segment["text"])
            fit = [o for o in origins if o + start >= 0 and self._text.startswith(quote, o + start)]
            origins = fit or origins
        shift = self._text_before + origins[0]
        if not shift and not index:
            return segment
        moved = {"startIndex": start + shift, "endIndex": end + shift}
        return {**_without(segment, "partIndex"), **moved}


def _starts(parts: Sequence[Json]) -> list[int]:
    sizes = [len(_utf8(answer_text([part]))) for part in parts]
    return list(itertools.accumulate(sizes, initial=0))[:-1]


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


# 5. Judging the answer


def judge(table: _Table, response: Json, *, resumed: bool = False) -> tuple[str, str | None]:
    """Return the outcome of a merged response that is whole, and why if it is no success.

    `resumed` says that the response holds only the end of an answer.
    """
    candidate = response["candidates"][0]
    reason = block_reason(response)
    if reason:  # OUT-4
        stop, meaning = "refusal", "the prompt was blocked"
        said = response["promptFeedback"].get("blockReasonMessage")
    else:  # OUT-3
        reason = candidate["finishReason"]
        row = _row(table, reason)
        stop, meaning = row["stop"], row["meaning"]
        said = candidate.get("finishMessage")

    if stop == "stop":
        parts = candidate["content"]["parts"]
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        if any(map(is_fragment, calls)):  # OUT-9
            stop, meaning = "error", "the arguments of a call were left unfinished"
        elif calls:  # TOOL-1
            return "tool_use", None
        elif resumed or any(map(_is_answer, parts)):  # LONG-15
            return "stop", None
        else:  # OUT-5
            stop, meaning = "empty", "the model finished without an answer"
    if said:
        return stop, f"{reason}: {meaning}. {said}"
    return stop, f"{reason}: {meaning}"


def stop_for(table: _Table, finish_reason: str) -> str | None:
    """Return the table's outcome for a finish reason. None means that the model is not done."""
    stop: str | None = _row(table, finish_reason)["stop"]
    return stop


def block_reason(response: Json) -> str | None:
    """Return why the prompt was blocked, or None if it was not."""
    reason = response.get("promptFeedback", {}).get("blockReason")
    if not reason or str(reason).endswith("_REASON_UNSPECIFIED"):
        return None
    return str(reason)


def _row(table: _Table, finish_reason: str) -> Json:
    rows: list[Json] = table["rows"]
    for row in rows:
        if row["reason"] == finish_reason:
            return row
    return {"stop": "error", "meaning": "the model stopped for a reason that is not known"}


def _is_answer(part: Json) -> bool:
    return has_content(part) and not part.get("thought") and not part.get("text", "").isspace()


# 6. Counting what its price depends on

_TOOL_OF_TYPE = {
    "GOOGLE_SEARCH_WEB": "googleSearch",
    "GOOGLE_SEARCH_IMAGE": "googleSearch",
    "GOOGLE_MAPS": "googleMaps",
}


def pricing_options(response: Json, offered: Collection[str] = ()) -> Json:
    """Return what the price of a merged response depends on, beside its usage (USAGE-4, USAGE-5).

    The result has `hosted_tools`, `search_queries`, `maps_queries` and `answered`, as
    `pricing.calculate` takes them. `offered` names the hosted tools in the request.
    """
    candidate = response["candidates"][0]
    grounding = candidate.get("groundingMetadata", {})
    source_kinds = {kind for source in objects(grounding, "groundingChunks") for kind in source}

    used = set()
    if "maps" in source_kinds:
        used.add("googleMaps")
    if "retrievedContext" in source_kinds:
        used.add("fileSearch")
    if "urlContextMetadata" in candidate:
        used.add("urlContext")
    for part in candidate["content"]["parts"]:
        if "executableCode" in part:
            used.add("codeExecution")
        if isinstance(part.get("toolCall"), dict):
            used.add(_TOOL_OF_TYPE.get(str(part["toolCall"].get("toolType")), "other"))

    queries = 0
    for name in ("webSearchQueries", "imageSearchQueries"):
        if isinstance(grounding.get(name), list):
            queries += sum(1 for query in grounding[name] if query)
    # Maps lists its queries under the same name as Search, and either may list none.
    if "googleMaps" in used and not source_kinds & {"web", "image"}:
        search_queries, maps_queries = 0, max(queries, 1)
    else:
        searched = "web" in source_kinds and "urlContext" not in used
        search_queries, maps_queries = max(queries, int(searched)), int("googleMaps" in used)
    if search_queries:
        used.add("googleSearch")

    if not used:
        used = set(offered)  # Nothing shows, so any tool tokens came from a tool on offer.
    elif "mcpServers" in offered:
        used.add("mcpServers")  # It leaves no known trace.
    return {
        "hosted_tools": sorted(used),
        "search_queries": search_queries,
        "maps_queries": maps_queries,
        "answered": any(map(has_content, candidate["content"]["parts"])),
    }
