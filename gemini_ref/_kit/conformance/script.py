"""Plays the server's side of one case. `spec/conformance.md` defines responses and their steps."""

from __future__ import annotations

import dataclasses
import threading
import zlib
from collections.abc import Iterable, Iterator

from ..simulator import validate
from ..simulator.fields import decode_bytes
from ..simulator.server import Refusal, Request, Response, encode, event
from ..simulator.validate import Json
from .cases import Case

_MAX_REQUESTS = 12  # A client that loops is stopped with a permanent error.

Step = bytes | float  # Bytes to write at once, or seconds to pause.


class Script:
    """A handler for `Server` that gives the responses of a case.

    `log` gets an entry for each request: the fields that `receive` can match, the `status` of the
    answer, and either `response`, its index in the case, or `refused`, the reason for a refusal.
    """

    def __init__(self, case: Case, placeholders: dict[str, str]) -> None:
        self.log: list[Json] = []
        self._responses = case.server
        self._placeholders = placeholders
        self._used: set[int] = set()
        self._original_body: Json | None = None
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
            try:
                call = validate.read_call(_without_server_timeout(request))
                entry["body"] = _canonical_body(call, request)
                index = self._choose(call)
            except Refusal as refusal:
                self.log.append({**entry, **_describe(refusal)})
                raise
            streamed = call.method == "streamGenerateContent"
            response = self._render(self._responses[index], streamed)
            self.log.append({**entry, "status": response.status, "response": index})
            return response

    def _choose(self, call: validate.Call) -> int:
        """Return the index of the response that a call gets, or raise `Refusal`."""
        if len(self.log) >= _MAX_REQUESTS:
            raise Refusal(f"The client has made more than {_MAX_REQUESTS} requests.")
        if call.method == "streamGenerateContent" and not call.sse:
            raise Refusal("The cases script streams as server-sent events; add ?alt=sse.")

        # LONG-1: a continuation is the original body, unchanged, and a token.
        body = dict(call.body)
        token = body.pop("continuationToken", None)
        if token is None or self._original_body is None:
            self._original_body = body
        elif body != self._original_body:
            raise Refusal("The request differs from the one that the continuation token came from.")

        fitting = [
            index
            for index, response in enumerate(self._responses)
            if _same_token(response.get("token"), token)
        ]
        if not fitting:
            raise Refusal("The case has no answer for this request, or for its token.")
        for index in fitting:
            if index not in self._used:
                self._used.add(index)
                return index
        return fitting[-1]

    def _render(self, scripted: Json, streamed: bool) -> Response:
        headers = {"content-type": "text/event-stream" if streamed else "application/json"}
        for name, value in scripted.get("headers", {}).items():
            headers[name.lower()] = self._fill(value)
        steps: Iterable[Step] = (self._step(step, streamed) for step in scripted["body"])
        if scripted.get("gzip"):
            headers["content-encoding"] = "gzip"
            steps = _gzip(steps)
        if "cut" in scripted:
            steps = _cut(steps, scripted["cut"])
        return Response(
            steps,
            status=scripted.get("status", 200),
            headers=headers,
            framing=scripted.get("framing", "chunked"),
            end=scripted.get("end", "finish"),
        )

    def _step(self, step: Json, streamed: bool) -> Step:
        if "wait" in step:
            return float(step["wait"])
        if "hex" in step:
            return bytes.fromhex(step["hex"])
        if "text" in step:
            text = step["text"]
        elif "event" in step:
            text = event(step["event"]).decode()
        elif "json" in step:
            text = encode(step["json"]).decode()
        elif streamed:
            text = event(step["reply"]).decode()
        else:
            text = encode(step["reply"]).decode()
        return self._fill(text).encode("utf-8", "surrogatepass") * int(step.get("times", 1))

    def _fill(self, text: str) -> str:
        for name, value in self._placeholders.items():
            text = text.replace(f"<{name}>", value)
        return text


def _without_server_timeout(request: Request) -> Request:
    """Return the request as it is checked.

    Google refuses a short `X-Server-Timeout`. Cases have to use short time-outs, so that refusal
    would hide what each of them tests. A case can still find the header with a pattern.
    """
    headers = dict(request.headers)
    headers.pop("x-server-timeout", None)
    return dataclasses.replace(request, headers=headers)


def _canonical_body(call: validate.Call, request: Request) -> Json:
    """Return the body as Google reads it, inside the wrapper of a count if it came in one."""
    if call.method == "countTokens" and "contents" not in request.body:
        return {"generateContentRequest": call.body}
    return call.body


def _describe(refusal: Refusal) -> Json:
    fields: Json = {"status": refusal.code, "refused": str(refusal)}
    if refusal.part is not None:
        fields["refused_part"] = refusal.part
    return fields


def _same_token(scripted: str | None, sent: str | None) -> bool:
    """Compare two tokens as bytes, since a client may spell base64 in another way."""
    if scripted is None or sent is None:
        return scripted == sent
    return decode_bytes(scripted, "token") == decode_bytes(sent, "token")


def _cut(steps: Iterable[Step], size: int) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, bytes):
            for start in range(0, len(step), size):
                yield step[start : start + size]
                yield 0.0005  # Or the pieces would reach the client joined again.
        else:
            yield step


def _gzip(steps: Iterable[Step]) -> Iterator[Step]:
    packer = zlib.compressobj(wbits=31)  # 31 selects the gzip container.
    for step in steps:
        if isinstance(step, bytes):
            yield packer.compress(step) + packer.flush(zlib.Z_SYNC_FLUSH)
        else:
            yield step
    yield packer.flush()
