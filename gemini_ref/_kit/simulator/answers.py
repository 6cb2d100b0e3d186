"""Writes answers as Google frames them, with the fields that real ones carry."""

import base64
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any, Literal
from urllib.parse import urlsplit

from .call import Call, Json
from .models import answering_model
from .server import Response, document, encode, event
from .tokens import count_tokens

_THREE_WORDS = re.compile(r"\s*\S+(?:\s+\S+){0,2}\s*|\s+")
_MAX_PIECES = 500  # Of one text. A longer one comes in larger pieces.


@dataclass
class Answer:
    """The parts of one answer, and how it ends."""

    parts: list[Json]
    finish_reason: str | None = "STOP"
    end: Literal["finish", "drop", "hang"] = "finish"
    pause: float = 0.0  # Seconds of silence before each chunk of a stream.
    candidate: Json = field(default_factory=dict)  # More fields for the last chunk's candidate.
    usage: Json | None = None  # Replaces the made-up counts.
    hidden_thoughts: int = 0  # Tokens of thinking that no part shows.
    max_tokens: int = sys.maxsize  # The made-up counts of output and thinking stay within it.

    def respond(self, call: Call) -> Response:
        """Return this answer in the form that `call` asks for."""
        return frame(call, self._chunks(call), self.end, self.pause)

    def _chunks(self, call: Call) -> Iterator[Json]:
        parts = self._signed(self._pieces())
        prompt = sum(call.prompt_tokens.values())
        details = _details(call.prompt_tokens)
        writer = ChunkWriter(call)
        output, thoughts = 0, self.hidden_thoughts
        for index, part in enumerate(parts):
            if part.get("thought"):
                thoughts += count_tokens(part)
            else:
                output += count_tokens(part)
            output = min(output, self.max_tokens - thoughts)
            usage = self.usage
            if not usage:
                usage = usage_of(prompt, output, thoughts, call.cached_tokens)
                usage["promptTokensDetails"] = details
            if index == len(parts) - 1 and self.finish_reason is not None:
                yield writer.chunk(part, usage, **self.candidate, finishReason=self.finish_reason)
            elif call.vertex:  # Vertex gives counts only at the end.
                yield writer.chunk(part, {})
            else:
                yield writer.chunk(part, usage)

    def _pieces(self) -> list[Json]:
        """Return a copy of the parts, with text cut into the pieces that a stream brings."""
        pieces: list[Json] = []
        for part in self.parts:
            if _is_plain_text(part):
                triples = _THREE_WORDS.findall(part["text"])
                step = len(triples) // _MAX_PIECES + 1
                for start in range(0, len(triples), step):
                    pieces.append({**part, "text": "".join(triples[start : start + step])})
            else:
                pieces.append(dict(part))
        return pieces

    def _signed(self, parts: list[Json]) -> list[Json]:
        """SIG-1 and SIG-2: Google signs the first call, or else an empty last part."""
        carrier = next((part for part in parts if "functionCall" in part), None)
        if carrier is None and self.finish_reason is not None:
            carrier = {"text": ""}
            parts.append(carrier)
        if carrier is not None:
            carrier.setdefault("thoughtSignature", signature(self.parts))
        return parts


class ChunkWriter:
    """Makes the chunks of one response, which all have the same id."""

    def __init__(self, call: Call) -> None:
        version = answering_model(call)
        self._top = {"modelVersion": version, "responseId": f"simulated-{call.number:012}"}
        self._index: Json = {}
        if call.vertex:
            self._tier = {"trafficType": "ON_DEMAND"}
            self._top["createTime"] = f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"
        else:
            self._tier = {"serviceTier": call.body.get("serviceTier", "standard")}
            self._index = {"index": 0}

    def chunk(self, part: Json, usage: Json, **fields: Any) -> Json:
        """Return a chunk with one part. `fields` go in its candidate."""
        candidate = {"content": {"role": "model", "parts": [part]}, **fields, **self._index}
        return {"candidates": [candidate], "usageMetadata": {**self._tier, **usage}, **self._top}


def frame(
    call: Call, chunks: Iterable[Json], end: Literal["finish", "drop", "hang"], pause: float = 0
) -> Response:
    """Return the chunks as events, as a JSON array, or merged into one document, as asked."""
    if call.streamed and call.sse:
        headers = {"content-type": "text/event-stream"}
        return Response(_events(chunks, pause), headers=headers, end=end)
    items = list(chunks)
    if call.streamed or not items:
        data = encode(items)
    else:
        parts = [part for item in items for part in item["candidates"][0]["content"]["parts"]]
        items[-1]["candidates"][0]["content"]["parts"] = _joined(parts)
        data = encode(items[-1])
    if end != "finish":
        data = data[: len(data) // 2]
    return replace(document(None), steps=[data], end=end)


def _events(chunks: Iterable[Json], pause: float) -> Iterator[bytes | float]:
    for chunk in chunks:
        if pause:
            yield pause
        yield event(chunk)


def _joined(pieces: list[Json]) -> list[Json]:
    """Join a stream's pieces of text, as a unary answer has them: signed on the text itself."""
    parts: list[Json] = []
    for piece in pieces:
        previous = parts[-1] if parts else {}
        continues = (
            _is_plain_text(previous)
            and piece.get("thought") == previous.get("thought")
            and (_is_plain_text(piece) or piece.get("text") == "")
        )
        if continues:
            parts[-1] = {**piece, "text": previous["text"] + piece["text"]}
        else:
            parts.append(piece)
    return parts


def _is_plain_text(part: Json) -> bool:
    return "text" in part and part.keys() <= {"text", "thought"}


def grounded(text: str, sources: Mapping[str, str]) -> Json:
    """Return the candidate's field that cites a URL for each quoted piece of `text`."""
    pages = []
    supports = []
    for index, (quoted, url) in enumerate(sources.items()):
        if not isinstance(quoted, str) or quoted not in text:
            raise ValueError(f"sources quotes {quoted!r}, which is not a piece of the text")
        if not isinstance(url, str) or not urlsplit(url).netloc:
            raise ValueError(f"sources must map each piece of the text to a URL, not to {url!r}")
        pages.append({"web": {"uri": url, "title": urlsplit(url).netloc}})
        # Offsets count UTF-8 bytes, and one that is zero is left out.
        start = len(text[: text.index(quoted)].encode())
        segment = {"startIndex": start, "endIndex": start + len(quoted.encode()), "text": quoted}
        segment = {key: value for key, value in segment.items() if value}
        supports.append({"segment": segment, "groundingChunkIndices": [index]})
    found = {"groundingChunks": pages, "groundingSupports": supports}
    return {"groundingMetadata": {"webSearchQueries": ["a scripted query"], **found}}


def token_count(call: Call) -> Json:
    """Return the answer to `countTokens`."""
    counts = call.prompt_tokens
    return {"totalTokens": sum(counts.values()), "promptTokensDetails": _details(counts)}


def usage_of(prompt: int, output: int, thoughts: int, cached: int = 0) -> Json:
    """Return `usageMetadata`. Like Google's, it leaves out a count of zero."""
    counts = {
        "promptTokenCount": prompt,
        "cachedContentTokenCount": cached,
        "candidatesTokenCount": output,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": prompt + output + thoughts,
    }
    return {name: count for name, count in counts.items() if count}


def _details(counts: dict[str, int]) -> list[Json]:
    return [{"modality": name, "tokenCount": count} for name, count in counts.items() if count]


def signature(value: Any) -> str:
    """Make up a thought signature, which is the same for the same value."""
    return base64.b64encode(hashlib.sha256(encode(value)).digest()).decode()
