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
name rules in `spec/responses.md`. The file has four parts: collecting chunks, merging them,
judging the result, and counting what pricing needs.
"""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]
Table = Mapping[str, Any]

_COUNTS = (
    "promptTokenCount",
    "candidatesTokenCount",
    "thoughtsTokenCount",
    "toolUsePromptTokenCount",
    "cachedContentTokenCount",
    "totalTokenCount",
)
_USUAL_CHUNK = {"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"}
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}
# Fields of a candidate that arrive a piece at a time. Any other field replaces its earlier value.
_GROWING = ("groundingMetadata", "citationMetadata", "urlContextMetadata")
_NOT_CONTENT = {"text", "thought", "thoughtSignature", "partMetadata"}
# The path of a streamed argument, such as $.stops[0].city or $['first name']. With [] or {} after
# it, it marks the end of a list or an object.
_PATH_STEP = r"""\.([^.\[]+)|\[([0-9]{1,9})\]|\['([^']*)'\]|\["([^"]*)"\]"""
_PATH = rf"\$(?:{_PATH_STEP}){{0,100}}(\[\]|\{{\}})?"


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
    stop: str  # "stop" and "tool_use" are successes. `judge` lists the others.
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
    name: str  # One of _GROWING, or "candidates" for a candidate beside the first.
    value: Any
    chunk_parts: range  # Where the parts of the same chunk stand among those of the response.


# 1. Collecting chunks


class Assembler:
    """Collects the chunks of one response. Call `add` with each, and then `finish`.

    `hosted_tools` names the hosted tools that the request offered, such as "googleSearch". They
    matter to the price only when a response counts tool tokens but shows no trace of a tool.
    """

    def __init__(self, table: Table, hosted_tools: Collection[str] = ()) -> None:
        self.parts: list[Json] = []  # As they came.
        self.finish_reason: str | None = None
        self.blocked = False  # The prompt was refused.
        self.token: str | None = None  # Resumes the answer at the end of `parts`.
        self._table = table
        self._hosted_tools = hosted_tools
        self._fields: Json = {}
        self._candidate: Json = {}
        self._extras: list[_Extra] = []
        self._usage: Json = {}
        self._finished_at = 0  # How many parts there were when the finish reason came.

    def add(self, chunk: Any) -> list[Json]:
        """Take in a chunk and return its parts. Raises `ResponseError` if it is no answer."""
        # Nearly every chunk is one more piece of text and a running count. Those are taken here,
        # where it is quick. `_add_any` would do the same with them.
        try:
            (candidate,) = chunk["candidates"]
            parts: list[Json] = candidate["content"]["parts"]
            (part,) = parts
            is_usual = (
                len(part) == 1
                and type(part["text"]) is str
                and part["text"]
                and (len(candidate) == 1 or (len(candidate) == 2 and candidate["index"] == 0))
                and _USUAL_CHUNK.issuperset(chunk)
                and type(chunk.get("modelVersion", "")) is str
                and self.finish_reason is None
            )
            usage = chunk.get("usageMetadata")
            has_total = usage is not None and usage.get("totalTokenCount") is not None
        except (LookupError, TypeError, ValueError, AttributeError):
            return self._add_any(chunk)
        if not is_usual:
            return self._add_any(chunk)
        if has_total or _has_counts(usage):
            self._usage = usage
        self.token = None
        self._fields.update(chunk)
        self._candidate.update(candidate)
        self.parts.append(part)
        return parts

    @property
    def usage_metadata(self) -> Json:
        """The last usage that had counts (USAGE-1), or {} if there is none that can be read."""
        try:
            _check_usage(self._usage)
        except ResponseError:
            return {}
        return self._usage

    def is_whole(self, dropped: bool = False) -> bool:
        """Whether the model was done when the body ended.

        `dropped` means that the connection broke, so that more may have been on its way.
        """
        if self.blocked:
            return True
        if self.finish_reason is None:
            return False  # END-2
        if stop_for(self._table, self.finish_reason) != "stop":
            return True  # END-3
        # END-4: STOP also ends each round of code execution, in the middle of the answer.
        more_followed = any(map(has_content, self.parts[self._finished_at :]))
        before = (part for part in reversed(self.parts[: self._finished_at]) if has_content(part))
        stopped_on_code = "executableCode" in next(before, {})
        if dropped:
            return not (stopped_on_code or more_followed)
        return not (stopped_on_code and more_followed)

    def finish(self, dropped: bool = False) -> Answer:
        """Return the answer once the body has ended. Raises `ResponseError` if it is cut.

        Pass `dropped=True` if the connection broke or timed out. An answer that was refused or ran
        out of budget is returned, not raised (OUT-6): check its `ok`.
        """
        whole = self.is_whole(dropped)
        token = None
        if whole:
            raw = merge([self.snapshot()], self.finish_reason)
            stop, error_message = judge(self._table, raw)
            if stop not in ("stop", "tool_use", "empty"):
                token = self.token
        else:
            raw = merge([self.snapshot()], None)
            stop, error_message = "error", "the response ended before the answer was finished"
        message = raw["candidates"][0]["content"]
        answer = Answer(
            text=answer_text(message["parts"]),
            stop=stop,
            error_message=error_message,
            message=message,
            raw=raw,
            usage_metadata=self.usage_metadata,
            continuation_token=token,
            pricing_options=pricing_options(raw, self._hosted_tools),
        )
        if not whole:
            error = ResponseError(error_message)
            error.partial = answer
            raise error
        return answer

    def snapshot(self) -> Snapshot:
        """Return what has arrived so far. Later chunks do not change it."""
        fields = dict(self._fields)
        for name in ("candidates", "usageMetadata"):
            fields.pop(name, None)
        candidate = dict(self._candidate)
        for name in ("content", "finishReason", "continuationToken", *_GROWING):
            candidate.pop(name, None)
        parts, extras = self.parts, self._extras
        usage = self.usage_metadata
        return Snapshot(parts, len(parts), extras, len(extras), fields, candidate, usage)

    def _add_any(self, chunk: Any) -> list[Json]:
        # Check everything first, so that a bad chunk leaves nothing behind (END-6).
        _expect(chunk, dict, "a response")
        if chunk.get("error") is not None:
            error = ResponseError("the server sent an error in place of the answer")  # ERR-4
            error.error = chunk["error"]
            raise error
        usage = chunk.get("usageMetadata")
        if usage is not None:
            _check_usage(usage)
        feedback = _optional(chunk, "promptFeedback", dict)
        candidate, others = _split_candidates(chunk)
        parts = _checked_parts(candidate)
        finish_reason = _optional(candidate, "finishReason", str)
        token = _optional(candidate, "continuationToken", str)
        if finish_reason and stop_for(self._table, finish_reason) is None:
            finish_reason = None  # Google's name for "not set".

        # The order matters to a caller who is interrupted here: the old token goes before the
        # parts grow, and the answer is marked as finished only when all the rest is in.
        if (finish_reason and finish_reason != self.finish_reason) or any(map(has_content, parts)):
            self.token = None
        place = range(len(self.parts), len(self.parts) + len(parts))
        self.parts += parts
        self._extras += [_Extra("candidates", other, place) for other in others]
        self._extras += [_Extra(key, candidate[key], place) for key in _GROWING if key in candidate]
        self._candidate.update(candidate)
        fields = dict(chunk)
        if feedback is None or self.blocked:  # Later feedback must not hide why it was blocked.
            fields.pop("promptFeedback", None)
        if type(fields.get("modelVersion")) is not str:
            fields.pop("modelVersion", None)
        self._fields.update(fields)
        if _has_counts(usage):
            self._usage = usage
        if token:
            self.token = token
        if finish_reason:  # END-1: the last one wins.
            self.finish_reason, self._finished_at = finish_reason, len(self.parts)
        if feedback and block_reason(chunk):
            self.blocked = True
        return parts


def _split_candidates(chunk: Json) -> tuple[Json, list[Json]]:
    """Return the candidate that is the answer (OUT-1), and any others."""
    first: Json = {}
    others = []
    for candidate in _optional(chunk, "candidates", list) or ():
        _expect(candidate, dict, "a candidate")
        if first or candidate.get("index"):  # OUT-2: an index of 0 may be left out.
            others.append(candidate)
        else:
            first = candidate
    return first, others


def _checked_parts(candidate: Json) -> list[Json]:
    content = _optional(candidate, "content", dict) or {}
    parts = []
    for part in _optional(content, "parts", list) or ():
        _expect(part, dict, "a part")
        if None in part.values():  # In Google's JSON, null means that a field is not set.
            part = {name: value for name, value in part.items() if value is not None}
        _expect(part.get("text", ""), str, "a part's text")
        if "functionCall" in part:
            _check_call(part["functionCall"])
        parts.append(part)
    return parts


def _check_call(call: Any) -> None:
    _expect(call, dict, "a functionCall")
    for name, kind in (("name", str), ("id", str), ("args", dict), ("partialArgs", list)):
        if call.get(name) is not None:
            _expect(call[name], kind, f"a functionCall's {name}")
    for piece in call.get("partialArgs") or ():
        if type(piece) is not dict or not re.fullmatch(_PATH, str(piece.get("jsonPath"))):
            raise ResponseError("the response streams an argument with an unreadable jsonPath")


def _check_usage(usage: Any) -> None:
    _expect(usage, dict, "usageMetadata")
    for name, value in usage.items():
        if value is None:
            continue
        if name in _COUNTS:
            _check_count(value, name)
        elif name.endswith("TokensDetails"):
            _expect(value, list, name)
            for detail in value:
                _expect(detail, dict, f"an item of {name}")
                _optional(detail, "modality", str)
                if detail.get("tokenCount") is not None:
                    _check_count(detail["tokenCount"], f"a tokenCount in {name}")
        elif name in ("serviceTier", "trafficType"):
            _expect(value, str, name)


def _has_counts(usage: Json | None) -> bool:
    """Whether a usage counts anything. On Vertex, only that of the last chunk does."""
    if usage is None or usage.keys().isdisjoint(_COUNTS):
        return False
    return any(usage.get(name) is not None for name in _COUNTS)


def _check_count(value: Any, what: str) -> None:
    if type(value) is not int or not 0 <= value < 2**53:
        raise ResponseError(f"the response is not Gemini's: {what} is not a count")


def _optional(fields: Json, name: str, kind: type) -> Any:
    value = fields.get(name)
    if value is not None:
        _expect(value, kind, name)
    return value


def _expect(value: Any, kind: type, what: str) -> None:
    if type(value) is not kind:
        raise ResponseError(f"the response is not Gemini's: {what} is not {_KINDS[kind]}")


# 2. Merging


def merge(snapshots: Sequence[Snapshot], finish_reason: str | None) -> Json:
    """Return one response, in Google's shape, for the responses that make up an answer.

    There are several when an answer is written in hops, or is resumed from a checkpoint (LONG-2).
    """
    parts: list[Json] = []
    fields: Json = {}
    candidate: Json = {}
    others = []
    text_before = 0  # Bytes of the answer in earlier responses, counted only if needed.
    counted = 0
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
            for extra in snapshot.extras[: snapshot.extra_count]:
                if extra.name == "candidates":
                    others.append(extra.value)
                elif isinstance(extra.value, dict) and extra.value:
                    _grow(candidate.setdefault(extra.name, {}), placer.placed(extra))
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
    last_call = None  # Its index in `joined`.
    streamed: dict[int, _StreamedCall] = {}
    for kind, run in itertools.groupby(parts, _kind):
        if kind != "other":
            text = "".join([part.get("text", "") for part in run])
            if text and kind == "thought":
                joined.append({"text": text, "thought": True})
            elif text:
                joined.append({"text": text})
            continue
        for part in run:
            call = part.get("functionCall")
            if call is not None and call.get("name"):
                last_call = len(joined)
                joined.append(part)
                if is_fragment(call):
                    streamed[last_call] = _StreamedCall(part)
            elif call is None:
                joined.append(part)
            elif last_call in streamed:  # A piece with no name belongs to the latest call.
                streamed[last_call].add(part)
            elif last_call is not None and call.get("partialArgs"):  # It goes on after a resume.
                streamed[last_call] = _StreamedCall(joined[last_call])
                streamed[last_call].add(part)
            elif call.get("partialArgs") or call.get("args"):
                joined.append(part)  # It belongs to no call. `judge` will find it unfinished.
    for index, streamed_call in streamed.items():
        joined[index] = streamed_call.as_part()
    return joined


def answer_text(parts: Sequence[Json]) -> str:
    """Return the text of some parts, without the thoughts (OUT-1)."""
    return "".join([part.get("text", "") for part in parts if not part.get("thought")])


def has_content(part: Json) -> bool:
    """Whether a part holds more than empty text or a signature."""
    return bool(part.get("text")) or not part.keys() <= _NOT_CONTENT


def is_fragment(call: Json) -> bool:
    """Whether a `functionCall` is only a piece of a call whose arguments Vertex is streaming."""
    return bool(call.get("willContinue") or call.get("partialArgs") or not call.get("name"))


def objects(container: Any, key: str) -> list[Json]:
    """Return the objects in the list `container[key]`, skipping whatever has another shape."""
    if not isinstance(container, dict) or not isinstance(container.get(key), list):
        return []
    return [item for item in container[key] if isinstance(item, dict)]


def _kind(part: Json) -> str:
    if len(part) == 1 and "text" in part:
        return "text"
    if not part.keys() <= {"text", "thought"}:
        return "other"
    return "thought" if part.get("thought") else "text"


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def _grow(merged: Json, piece: Json) -> None:
    """Add a piece of metadata to what came before: a list grows, and the rest is replaced."""
    for name, value in piece.items():
        if not isinstance(value, list):
            merged[name] = value
        elif isinstance(merged.get(name), list):
            merged[name] += value
        else:
            merged[name] = list(value)


class _Placer:
    """Makes the grounding supports of one response refer to the merged answer (OUT-7, OUT-10).

    A support says that a segment of the text rests on some sources. Each response numbers its own
    sources from 0. A segment's offsets count from the start of the answer, or from the start of
    the response, or from that of the part named by `partIndex`.
    """

    def __init__(self, parts: Sequence[Json], text_before: int, sources_before: int) -> None:
        self._text = _utf8(answer_text(parts))
        self._text_before = text_before
        self._sources_before = sources_before
        self._starts = self._starts_of(parts)
        self._joined_starts = self._starts_of(join_parts(parts))

    def placed(self, extra: _Extra) -> Json:
        metadata: Json = extra.value
        if "groundingSupports" not in metadata:
            return metadata
        supports = []
        for support in objects(metadata, "groundingSupports"):
            support = dict(support)
            indices = support.get("groundingChunkIndices")
            if self._sources_before and isinstance(indices, list):
                valid = [index for index in indices if type(index) is int and index >= 0]
                support["groundingChunkIndices"] = [self._sources_before + i for i in valid]
            if isinstance(support.get("segment"), dict):
                support["segment"] = self._segment(support["segment"], extra.chunk_parts)
            supports.append(support)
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
        quoted = segment.get("text")
        if isinstance(quoted, str):
            wanted = _utf8(quoted)
            fitting = [o for o in origins if o + start >= 0 and self._holds(wanted, o + start)]
            origins = fitting or origins
        shift = self._text_before + origins[0]
        if not shift and not index:
            return segment
        moved = {**segment, "startIndex": start + shift, "endIndex": end + shift}
        moved.pop("partIndex", None)
        return moved

    def _holds(self, wanted: bytes, position: int) -> bool:
        return self._text[position : position + len(wanted)] == wanted

    @staticmethod
    def _starts_of(parts: Sequence[Json]) -> list[int]:
        sizes = [len(_utf8(answer_text([part]))) for part in parts]
        return list(itertools.accumulate(sizes, initial=0))[:-1]


class _StreamedCall:
    """A call whose arguments come in pieces, each with its path and a value (OUT-9)."""

    def __init__(self, first: Json) -> None:
        self._part: Json = {}
        self._call: Json = {}
        # By path, in order. A string is held as a list of its pieces. The type `list` or `dict`
        # stands for an empty one, unless something has been put inside it.
        self._values: dict[str, Any] = {}
        self._unfinished: set[str] = set()  # Paths of which more was promised.
        self.add(first)

    def add(self, part: Json) -> None:
        call = part["functionCall"]
        self._part.update(part)
        self._call.update({name: value for name, value in call.items() if value})
        for piece in call.get("partialArgs") or ():
            path = piece["jsonPath"]
            if path.endswith(("[]", "{}")):
                self._values.setdefault(path[:-2], list if path.endswith("[]") else dict)
                self._unfinished.discard(path[:-2])
                continue
            if piece.get("willContinue"):
                self._unfinished.add(path)
            else:
                self._unfinished.discard(path)
            if isinstance(piece.get("stringValue"), str):
                if not isinstance(self._values.get(path), list):
                    self._values[path] = []
                self._values[path].append(piece["stringValue"])
            elif piece.keys() & {"numberValue", "boolValue", "nullValue"}:
                value = piece.get("numberValue", piece.get("boolValue"))
                self._values[path] = value if isinstance(value, (int, float)) else None
            elif not piece.get("willContinue"):
                self._values.setdefault(path, dict)

    def as_part(self) -> Json:
        args = copy.deepcopy(self._call.get("args", {}))
        for path, value in self._values.items():
            steps = _path_steps(path)
            if steps and isinstance(steps[0], str):  # The arguments are an object, never a list.
                _put(args, steps, "".join(value) if isinstance(value, list) else value)
        call = {**self._call, "args": args}
        call.pop("partialArgs", None)
        call.pop("willContinue", None)
        if self._unfinished:  # It stays a fragment, which the rest of the answer can complete.
            call["willContinue"] = True
            call["partialArgs"] = [self._open_piece(path) for path in sorted(self._unfinished)]
        return {**self._part, "functionCall": call}

    def _open_piece(self, path: str) -> Json:
        piece = {"jsonPath": path, "willContinue": True}
        if isinstance(self._values.get(path), list):
            piece["stringValue"] = "".join(self._values[path])
        return piece


def _path_steps(path: str) -> list[str | int]:
    steps: list[str | int] = []
    for name, index, single_quoted, double_quoted in re.findall(_PATH_STEP, path):
        if index:
            steps.append(int(index))
        else:
            steps.append(name or single_quoted or double_quoted)
    return steps


def _put(container: Any, steps: Sequence[str | int], value: Any) -> Any:
    """Return `container` with `value` at the end of a path, making lists and objects on the way."""
    if not steps:
        if value is list or value is dict:
            return value() if container is None else container
        return value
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


# 3. Judging


def judge(table: Table, response: Json, *, resumed: bool = False) -> tuple[str, str | None]:
    """Return the outcome of a merged response that is whole, and why if it is no success.

    The successes are "stop" and "tool_use". The others are "empty", "length", "refusal", "error"
    and "provider_pause". `resumed` says that the response holds only the end of an answer.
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


def stop_for(table: Table, finish_reason: str) -> str | None:
    """Return the table's outcome for a finish reason. None means that the model is not done."""
    stop: str | None = _row(table, finish_reason)["stop"]
    return stop


def block_reason(response: Json) -> str | None:
    """Return why the prompt was blocked, or None if it was not."""
    reason = response.get("promptFeedback", {}).get("blockReason")
    if not reason or str(reason).endswith("_REASON_UNSPECIFIED"):
        return None
    return str(reason)


def _row(table: Table, finish_reason: str) -> Json:
    rows: list[Json] = table["rows"]
    for row in rows:
        if row["reason"] == finish_reason:
            return row
    return {"stop": "error", "meaning": "the model stopped for a reason that is not known"}


def _is_answer(part: Json) -> bool:
    return has_content(part) and not part.get("thought") and not part.get("text", "").isspace()


# 4. Counting what pricing needs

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
