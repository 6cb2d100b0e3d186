"""Plays the server's side of one case."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Iterable, Iterator

from .._simulator import validate
from .._simulator.fields import decode_bytes
from .._simulator.server import Refusal, Request, Response, encode, event
from .._simulator.validate import Json
from .cases import Case

_MAX_REQUESTS = 12  # A client that loops is stopped with a permanent error.


class Script:
    """A handler for `Server`. `log` gets one entry for each request, as cases describe them."""

    def __init__(self, case: Case, placeholders: dict[str, str]) -> None:
        self.log: list[Json] = []
        self._responses = case.server
        self._placeholders = placeholders
        self._used: set[int] = set()
        self._first: Json | None = None
        self._previous: Request | None = None
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Response:
        with self._lock:
            entry = {
                "path": request.path,
                "query": request.query,
                "headers": request.headers,
                "body": request.body,
                "after": round(request.time - (self._previous or request).time, 3),
            }
            self._previous = request
            self.log.append(entry)
            try:
                response = self._respond(request, entry)
            except Refusal as refusal:
                entry.update(status=refusal.code, refused=str(refusal))
                raise
            entry["status"] = response.status
            return response

    def _respond(self, request: Request, entry: Json) -> Response:
        call = validate.read_call(request)
        if call.method != "countTokens" or "generateContentRequest" not in request.body:
            entry["body"] = call.body
        else:
            entry["body"] = {"generateContentRequest": call.body}
        if len(self.log) > _MAX_REQUESTS:
            raise Refusal(f"The client has made more than {_MAX_REQUESTS} requests.")
        token = call.body.get("continuationToken")
        original = {key: value for key, value in call.body.items() if key != "continuationToken"}
        self._first = self._first or original
        if token is not None and original != self._first:
            raise Refusal("The request differs from the one that the continuation token came from.")

        fitting = [i for i, r in enumerate(self._responses) if _same_token(r.get("token"), token)]
        if not fitting:
            raise Refusal("The case has no answer for this request, or for its token.")
        index = entry["response"] = next((i for i in fitting if i not in self._used), fitting[-1])
        self._used.add(index)
        streamed = call.method == "streamGenerateContent"
        if streamed and not call.sse:
            raise Refusal("The cases script streams as server-sent events; add ?alt=sse.")
        return self._render(self._responses[index], streamed)

    def _render(self, script: Json, streamed: bool) -> Response:
        headers = {"content-type": "text/event-stream" if streamed else "application/json"}
        headers.update({k: self._fill(v) for k, v in script.get("headers", {}).items()})
        steps: Iterable[bytes | float] = (self._step(s, streamed) for s in script.get("body", []))
        if script.get("gzip"):
            headers["content-encoding"] = "gzip"
            steps = _gzip(steps)
        if "cut" in script:
            steps = _cut(steps, script["cut"])
        framing, end = script.get("framing", "chunked"), script.get("end", "finish")
        return Response(steps, script.get("status", 200), headers, framing, end)

    def _step(self, step: Json, streamed: bool) -> bytes | float:
        if "wait" in step:
            return float(step["wait"])
        if "hex" in step:
            return bytes.fromhex(step["hex"])
        if "text" in step:
            data = step["text"].encode()
        elif "event" in step or ("reply" in step and streamed):
            data = event(step.get("event", step.get("reply")))
        else:
            data = encode(step.get("json", step.get("reply")))
        return self._fill(data.decode()).encode() * int(step.get("times", 1))

    def _fill(self, text: str) -> str:
        for name, value in self._placeholders.items():
            text = text.replace(f"<{name}>", value)
        return text


def _same_token(scripted: str | None, sent: str | None) -> bool:
    if scripted is None or sent is None:
        return scripted == sent
    return decode_bytes(scripted, "token") == decode_bytes(sent, "token")


def _cut(steps: Iterable[bytes | float], size: int) -> Iterator[bytes | float]:
    for step in steps:
        if isinstance(step, bytes):
            for start in range(0, len(step), size):
                yield step[start : start + size]
                yield 0.0005  # Or the pieces would reach the client joined again.
        else:
            yield step


def _gzip(steps: Iterable[bytes | float]) -> Iterator[bytes | float]:
    packer = zlib.compressobj(wbits=31)
    for step in steps:
        flushed = (
            packer.compress(step) + packer.flush(zlib.Z_SYNC_FLUSH)
            if isinstance(step, bytes)
            else step
        )
        yield flushed
    yield packer.flush()
