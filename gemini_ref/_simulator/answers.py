"""Writes scripted answers as Google frames them."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from .server import Response, document, encode, error_response, event
from .validate import Call, Json

STOCK_TEXT = "This is a scripted answer from the gemini_ref simulator."
_SAMPLES = {"string": "scripted", "integer": 1, "number": 1.5, "boolean": True, "null": None}
_FORMATS = {"date": "2026-01-01", "date-time": "2026-01-01T00:00:00Z"}


@dataclass
class Answer:
    parts: list[Json]
    finish_reason: str | None = "STOP"
    end: Literal["finish", "drop", "hang"] = "finish"
    pause: float = 0.0
    candidate: Json = field(default_factory=dict)  # More fields for the last chunk's candidate.
    usage: Json | None = None

    def respond(self, call: Call) -> Response:
        return frame(call, self._chunks(call), self.end, self.pause)

    def _chunks(self, call: Call) -> Iterator[Json]:
        parts: list[Json] = []
        for part in self.parts:
            if part.keys() <= {"text", "thought"}:
                words = re.findall(r"\s*\S+\s*|\s+", part["text"])
                starts = range(0, len(words), 3)
                parts += [{**part, "text": "".join(words[i : i + 3])} for i in starts]
            else:
                parts.append(dict(part))
        # Google signs the first call, or else an empty last part.
        first_call = next((part for part in parts if "functionCall" in part), None)
        if first_call is None and self.finish_reason is not None:
            parts.append({"text": ""})
        if first_call or self.finish_reason is not None:
            (first_call or parts[-1]).setdefault("thoughtSignature", signature(self.parts))

        prompt = count_tokens(call.body) + call.cached_tokens
        counts = {"answer": 0, "thought": 0}
        for index, part in enumerate(parts):
            counts["thought" if part.get("thought") else "answer"] += count_tokens(part)
            candidate: Json = {"content": {"role": "model", "parts": [part]}}
            last = index == len(parts) - 1 and self.finish_reason is not None
            if last:
                candidate.update(self.candidate, finishReason=self.finish_reason)
            usage = self.usage or usage_of(
                prompt, counts["answer"], counts["thought"], call.cached_tokens
            )
            yield chunk(call, candidate, usage if last or call.backend == "developer" else {})


@dataclass
class Failure:
    """An HTTP error."""

    body: Json

    def respond(self, call: Call) -> Response:
        return error_response(self.body, streamed=call.sse)


@dataclass
class StockAnswer:
    """Whatever kind of answer the request asks for."""

    def respond(self, call: Call) -> Response:
        return stock_answer(call).respond(call)


def token_count(call: Call) -> Json:
    return {"totalTokens": count_tokens(call.body) + call.cached_tokens}


def stock_answer(call: Call) -> Answer:
    """Return an answer of the kind that the request asks for: a call, JSON, or cited text."""
    tools = call.body.get("tools", [])
    functions = [function for tool in tools for function in tool.get("functionDeclarations", [])]
    mode = call.body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
    if functions and mode == "ANY":
        schema = functions[0].get("parametersJsonSchema") or functions[0].get("parameters") or {}
        wanted = {"name": functions[0]["name"], "args": _sample(schema, schema) or {}}
        return Answer([{"functionCall": wanted}])
    if call.config.get("responseMimeType") == "application/json":
        schema = call.config.get("responseJsonSchema") or call.config.get("responseSchema") or {}
        return Answer([{"text": json.dumps(_sample(schema, schema))}])
    answer = Answer([{"text": STOCK_TEXT}])
    if call.config.get("maxOutputTokens", 1000) < count_tokens(STOCK_TEXT):
        return Answer(
            [{"text": STOCK_TEXT[: int(call.config["maxOutputTokens"]) * 4]}], "MAX_TOKENS"
        )
    if any("googleSearch" in tool for tool in tools):
        answer.candidate = grounded(STOCK_TEXT, {STOCK_TEXT: "https://example.com/scripted"})
    return answer


def grounded(text: str, sources: Any) -> Json:
    """Return the candidate's field that cites a URL for each quoted piece of `text`."""
    supports = []
    for index, quoted in enumerate(sources):
        start = len(text[: text.index(quoted)].encode())
        segment = {"startIndex": start, "endIndex": start + len(quoted.encode()), "text": quoted}
        segment = {key: value for key, value in segment.items() if value}
        supports.append({"segment": segment, "groundingChunkIndices": [index]})
    pages = [{"web": {"uri": url, "title": url.split("/")[2]}} for url in sources.values()]
    found = {"groundingChunks": pages, "groundingSupports": supports}
    return {"groundingMetadata": {"webSearchQueries": ["a scripted query"], **found}}


def frame(
    call: Call, chunks: Iterable[Json], end: Literal["finish", "drop", "hang"], pause: float = 0
) -> Response:
    """Return the chunks as events, as a JSON array, or merged into one document, as asked."""
    if call.method == "streamGenerateContent" and call.sse:
        steps: Iterator[bytes | float] = (
            step for item in chunks for step in ((pause, event(item)) if pause else (event(item),))
        )
        return Response(steps, headers={"content-type": "text/event-stream"}, end=end)
    items = list(chunks)
    if call.method == "streamGenerateContent" or not items:
        data = encode(items)
    else:
        parts = [part for item in items for part in item["candidates"][0]["content"]["parts"]]
        items[-1]["candidates"][0]["content"]["parts"] = parts
        data = encode(items[-1])
    response = document(None)
    response.steps, response.end = [data if end == "finish" else data[: len(data) // 2]], end
    return response


def chunk(call: Call, candidate: Json, usage: Json) -> Json:
    if call.backend == "developer":
        tier = {"serviceTier": call.body.get("serviceTier", "standard")}
    else:
        tier = {"trafficType": "ON_DEMAND"}
    return {
        "candidates": [candidate],
        "usageMetadata": {**tier, **usage},
        "modelVersion": call.row.get("id", call.model),
    }


def usage_of(prompt: int, answer: int, thoughts: int, cached: int = 0) -> Json:
    counts = {
        "promptTokenCount": prompt,
        "cachedContentTokenCount": cached,
        "candidatesTokenCount": answer,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": prompt + answer + thoughts,
    }
    return {name: count for name, count in counts.items() if count}


def count_tokens(value: Any) -> int:
    """Make up a count: a token for every four characters of text, and 258 for a piece of media."""
    if isinstance(value, str):
        return (len(value) + 3) // 4
    if isinstance(value, list):
        return sum(map(count_tokens, value))
    if not isinstance(value, dict):
        return 0
    if "inlineData" in value or "fileData" in value:
        return 258
    skipped = ("role", "model", "thoughtSignature", "continuationToken", "generationConfig")
    return sum(count_tokens(item) for key, item in value.items() if key not in skipped)


def signature(value: Any) -> str:
    return base64.b64encode(hashlib.sha256(encode(value)).digest()).decode()


def _sample(schema: Any, root: Any, depth: int = 0) -> Any:
    if not isinstance(schema, dict) or depth > 8:
        return None
    if "$ref" in schema:
        name = str(schema["$ref"]).rpartition("/")[2]
        return _sample(root.get("$defs", {}).get(name), root, depth + 1)
    if schema.get("enum"):
        return schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _sample(choices[0], root, depth + 1)
    kind = schema.get("type") or "object"
    kind = str(kind[0] if isinstance(kind, list) else kind).lower()
    if kind == "object":
        return {k: _sample(v, root, depth + 1) for k, v in schema.get("properties", {}).items()}
    if kind == "array":
        return [
            _sample(item, root, depth + 1)
            for item in schema.get("prefixItems") or [schema.get("items")]
        ]
    return _FORMATS.get(schema.get("format", ""), _SAMPLES.get(kind))
