"""A long-decode model that behaves like the recorded traffic of gemini-4-argon.

Chunks are small until the first checkpoint. After it they are large, and each carries a token.
The prompt count is too low until the chunk that ends a hop.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from .answers import chunk, count_tokens, frame, signature, usage_of
from .fields import decode_bytes
from .server import Refusal, Response
from .validate import Call, Json

_HOP_LIMIT = {"streamGenerateContent": 65_536, "generateContent": 32_768}
_FIRST_CHECKPOINT = 32_775
_SMALL_CHUNK, _LARGE_CHUNK = 25, 5_000
_PROVISIONAL_GAP = 36


@dataclass
class LongAnswer:
    """Counts from 0 upwards, a number for each token, so that a gap or a repeat shows.

    `tokens` includes the `thinking` that comes first. The connection drops once on passing each
    position in `drops`. `pause` is the seconds of silence before each large chunk.
    """

    tokens: int
    thinking: int = 0
    drops: list[int] = field(default_factory=list)
    pause: float = 0.0
    token_bytes: int = 100_000
    prompt_tokens: int | None = None

    @property
    def text(self) -> str:
        """The whole answer."""
        return self._words(0, self.tokens)

    def drops_before_a_checkpoint(self, call: Call) -> bool:
        """Whether a first request will be dropped with no token, so that it has to come again."""
        streams = call.method == "streamGenerateContent"
        first_token = _FIRST_CHECKPOINT + 1 if streams else _HOP_LIMIT[call.method]
        return any(at < min(first_token, self.tokens) for at in self.drops)

    def respond(self, call: Call, start: int = 0) -> Response:
        cap = _HOP_LIMIT[call.method]
        budget = int(call.config.get("maxOutputTokens", start + cap))
        stop = max(min(self.tokens, budget, start + cap), start)
        drop = next((at for at in sorted(self.drops) if start <= at < stop), None)
        if drop is not None:
            self.drops.remove(drop)
        if stop == self.tokens:
            reason = "STOP"
        else:
            spent = stop >= budget and "maxOutputTokens" in call.config
            reason = "MAX_TOKENS" if spent else "CONTINUATION"
        chunks = self._chunks(call, start, stop if drop is None else drop, reason, drop is not None)
        response = frame(call, chunks, "finish" if drop is None else "drop")
        if self.pause:
            response.steps = self._with_silences(iter(response.steps))
        return response

    def _chunks(self, call: Call, start: int, stop: int, reason: str, cut: bool) -> Iterator[Json]:
        prompt = (self.prompt_tokens or count_tokens(call.body)) + start

        def make(part: Json, position: int, prompt: int, **fields: str) -> Json:
            thoughts = max(min(position, self.thinking) - start, 0)
            usage = usage_of(prompt, position - start - thoughts, thoughts)
            return chunk(call, {"content": {"role": "model", "parts": [part]}, **fields}, usage)

        position = start
        while position < stop:
            size = _SMALL_CHUNK if position < _FIRST_CHECKPOINT else _LARGE_CHUNK
            begin, position = position, min(position + size, stop)
            checkpoint = position >= _FIRST_CHECKPOINT and position < stop
            fields = {"continuationToken": self._token(call, position)} if checkpoint else {}
            provisional = max(prompt - _PROVISIONAL_GAP, 1)
            yield make({"text": self._words(begin, position)}, position, provisional, **fields)
        if not cut:
            part, fields = {"text": ""}, {"finishReason": reason}
            if reason != "STOP":
                part["thoughtSignature"] = signature(stop)
                fields["continuationToken"] = self._token(call, stop)
            yield make(part, stop, prompt, **fields)

    def _with_silences(self, steps: Iterator[bytes | float]) -> Iterator[bytes | float]:
        for step in steps:
            if isinstance(step, bytes) and b'"continuationToken"' in step:
                yield self.pause
            yield step

    def _words(self, start: int, stop: int) -> str:
        return "".join(f"{number} " for number in range(max(start, self.thinking), stop))

    def _token(self, call: Call, position: int) -> str:
        state = json.dumps([id(self), position, request_digest(call)]).encode()
        return base64.b64encode(state.ljust(self.token_bytes * 3 // 4)).decode()


def resume(call: Call, answers: dict[int, LongAnswer]) -> Response:
    """Answer a request that carries a token. `answers` holds each answer under its `id`."""
    try:
        key, position, fingerprint = json.loads(
            decode_bytes(call.body["continuationToken"], "token")
        )
        answer = answers[key]
    except (ValueError, TypeError, KeyError):
        raise Refusal("The continuation token is not valid.") from None
    if fingerprint != request_digest(call):
        raise Refusal("The request differs from the one that the continuation token came from.")
    return answer.respond(call, position)


def request_digest(call: Call) -> str:
    """Identify a request, apart from its token and its budget, which a caller may raise."""
    config = {key: value for key, value in call.config.items() if key != "maxOutputTokens"}
    body = {**call.body, "generationConfig": config, "continuationToken": None}
    return hashlib.sha256(json.dumps([call.model, body], sort_keys=True).encode()).hexdigest()
