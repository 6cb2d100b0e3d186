"""A long-decode model that behaves like the recorded traffic of gemini-4-argon.

Chunks are small until the first checkpoint. After it they are large, and each carries a token.
The prompt count is too low until the chunk that ends a hop.
"""

import base64
import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from .answers import ChunkWriter, frame, signature, usage_of
from .call import Call, Finding, Json
from .fields import decode_bytes
from .server import Response
from .tokens import count_tokens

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
        first_token = _FIRST_CHECKPOINT + 1 if call.streamed else _HOP_LIMIT[call.method]
        return any(position < min(first_token, self.tokens) for position in self.drops)

    def respond(self, call: Call, start: int = 0) -> Response:
        """Return the hop that begins at the position `start`."""
        budget = call.config.get("maxOutputTokens", math.inf)  # For all hops together.
        stop = max(min(self.tokens, budget, start + _HOP_LIMIT[call.method]), start)
        drops = [position for position in self.drops if start <= position < stop]
        if drops:
            self.drops.remove(min(drops))
            response = frame(call, self._chunks(call, start, min(drops), None), "drop")
        else:
            if stop == self.tokens:
                reason = "STOP"
            elif stop >= budget:
                reason = "MAX_TOKENS"
            else:
                reason = "CONTINUATION"
            response = frame(call, self._chunks(call, start, stop, reason), "finish")
        if self.pause:
            response.steps = self._with_silences(iter(response.steps))
        return response

    def _chunks(self, call: Call, start: int, stop: int, reason: str | None) -> Iterator[Json]:
        """Yield the text from `start` to `stop`, and then the finish reason, if there is one."""
        writer = ChunkWriter(call)
        digest = request_digest(call)
        prompt = (self.prompt_tokens or count_tokens(call.body)) + start

        def usage(prompt: int, position: int) -> Json:
            thoughts = max(min(position, self.thinking) - start, 0)
            return usage_of(prompt, position - start - thoughts, thoughts)

        position = start
        while position < stop:
            begin = position
            size = _SMALL_CHUNK if begin < _FIRST_CHECKPOINT else _LARGE_CHUNK
            position = min(begin + size, stop)
            fields = {}
            if _FIRST_CHECKPOINT <= position < stop:
                fields["continuationToken"] = self._token(digest, position)
            provisional = usage(max(prompt - _PROVISIONAL_GAP, 1), position)
            yield writer.chunk({"text": self._words(begin, position)}, provisional, **fields)
        if reason is not None:
            part = {"text": ""}
            fields = {"finishReason": reason}
            if reason != "STOP":
                part["thoughtSignature"] = signature(stop)
                fields["continuationToken"] = self._token(digest, stop)
            yield writer.chunk(part, usage(prompt, stop), **fields)

    def _with_silences(self, steps: Iterator[bytes | float]) -> Iterator[bytes | float]:
        for step in steps:
            if isinstance(step, bytes) and b'"continuationToken"' in step:
                yield self.pause
            yield step

    def _words(self, start: int, stop: int) -> str:
        return "".join(f"{number} " for number in range(max(start, self.thinking), stop))

    def _token(self, digest: str, position: int) -> str:
        state = json.dumps([id(self), position, digest]).encode()
        return base64.b64encode(state.ljust(self.token_bytes * 3 // 4)).decode()


def resume(call: Call, answers: dict[int, LongAnswer]) -> Response:
    """Answer a request that carries a token. `answers` holds each answer under its `id`."""
    path = ("continuationToken",)
    try:
        key, position, digest = json.loads(decode_bytes(call.body["continuationToken"], "token"))
        answer = answers[key]
    except (ValueError, TypeError, KeyError):
        raise Finding("REFUSE-48", path, "The continuation token is not valid.").refusal() from None
    if digest != request_digest(call):
        reason = "The request differs from the one that the continuation token came from."
        raise Finding("REFUSE-48", path, reason).refusal()
    return answer.respond(call, position)


def request_digest(call: Call) -> str:
    """Identify a request, apart from its token and its budget, which a caller may raise."""
    config = {key: value for key, value in call.config.items() if key != "maxOutputTokens"}
    body = {**call.body, "generationConfig": config, "continuationToken": None}
    return hashlib.sha256(json.dumps([call.model, body], sort_keys=True).encode()).hexdigest()
