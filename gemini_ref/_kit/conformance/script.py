"""Plays the server's side of one case. `spec/conformance.md` defines responses and their steps."""

import threading
import zlib
from collections.abc import Collection, Iterable, Iterator

from ..simulator import answers, validate
from ..simulator.call import Call, Json
from ..simulator.fields import decode_bytes
from ..simulator.server import Refusal, Request, Response, document, encode, error_body
from ..simulator.store import Store
from .cases import Case

_MAX_REQUESTS = 12  # A client that loops is stopped with a permanent error.
# Cases have to use short time-outs, so this refusal would hide what each of them tests.
_SHORT_SERVER_TIMEOUT = "REFUSE-3"

Step = bytes | float  # Bytes to write at once, or seconds to pause.


class Script:
    """A handler for `Server` that gives the responses of a case.

    `log` gets an entry for each request that is the case's own or is refused: the fields that
    `receive` can match, the `status` of the answer, and either `response`, its index in the case,
    or `refusals`, every reason for refusing it. Other requests get the simulator's answer.

    `lacking` names what the case takes for granted, and the client has rightly done without.
    """

    def __init__(self, case: Case, placeholders: dict[str, str], allowed: Collection[str]) -> None:
        self.log: list[Json] = []
        self.lacking: set[str] = set()
        self._case = case
        self._placeholders = placeholders
        self._allowed = {_SHORT_SERVER_TIMEOUT, *allowed}
        self._store = Store(refuse)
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
            call = None
            try:
                if not validate.is_call(request):
                    return self._about_a_resource(request)
                call, findings = validate.examine(request)
                if call.method == "countTokens" and self._case.call["op"] != "count":
                    return document(answers.token_count(call))
                self._previous = request
                entry["body"] = _canonical_body(call, request)
                refused = [f for f in findings if f.refused and f.rule not in self._allowed]
                if refused:
                    entry["refusals"] = [finding.refusal() for finding in refused]
                    raise refused[0].refusal()
                index = self._choose(call)
            except Refusal as refusal:
                self.log.append({"refusals": [refusal], **entry, "status": refusal.code})
                if call is not None and call.in_array:
                    return document([error_body(refusal.code, str(refusal))], refusal.code)
                raise
            response = self._render(self._case.server[index], call)
            self.log.append({**entry, "status": response.status, "response": index})
            return response

    def _about_a_resource(self, request: Request) -> Response:
        """Answer a request about models, files or caches, which some clients make unasked."""
        try:
            response = self._store.respond(request, f"http://{request.headers.get('host')}")
        except Refusal:
            name = f"models/{self._case.call['model']}"
            if request.method != "GET" or not request.path.endswith(name):
                raise
            return document({"name": name})  # The case's model exists, whatever the table says.
        if request.method == "POST":
            self.lacking.add("a request that holds its content, not an upload or a cache")
        return response

    def _choose(self, call: Call) -> int:
        """Return the index of the response that a call gets, or raise `Refusal`."""
        if len(self.log) >= _MAX_REQUESTS:
            raise Refusal(f"The client has made more than {_MAX_REQUESTS} requests.")

        # LONG-1: a continuation is the original body, unchanged, and a token.
        body = dict(call.body)
        token = body.pop("continuationToken", None)
        if token is None or self._original_body is None:
            self._original_body = body
        elif body != self._original_body:
            raise Refusal("The request differs from the one that the continuation token came from.")

        fitting = [
            index
            for index, response in enumerate(self._case.server)
            if _same_token(response.get("token"), token)
        ]
        if not fitting:
            raise Refusal("The case has no answer for this request, or for its token.")
        index = next((index for index in fitting if index not in self._used), fitting[-1])
        self._used.add(index)
        return index

    def _render(self, scripted: Json, call: Call) -> Response:
        if scripted.get("sse_only") and not call.sse:
            self.lacking.add("server-sent events")
            raise Refusal("This response exists only as server-sent events.")
        if not call.streamed and any("event" in step for step in scripted["body"]):
            self.lacking.add("a streamed request")
            raise Refusal("This response exists only as a stream.")

        headers = {"content-type": "text/event-stream" if call.sse else "application/json"}
        for name, value in scripted.get("headers", {}).items():
            headers[name.lower()] = self._fill(value)
        steps: Iterable[Step] = self._steps(scripted, call)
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

    def _steps(self, scripted: Json, call: Call) -> Iterator[Step]:
        """Yield the body, with its chunks as events, as the items of a JSON array, or bare."""
        opening, closing = "", ""
        if call.sse:
            opening, closing = "data: ", "\r\n\r\n"
        elif call.in_array:
            opening = "["
        chunk_is_whole = False

        for step in scripted["body"]:
            if "wait" in step:
                yield float(step["wait"])
            elif "hex" in step:
                yield bytes.fromhex(step["hex"])
            else:
                text = self._fill(_text(step, call)) * int(step.get("times", 1))
                while "<chunk>" in text:
                    text = text.replace("<chunk>", opening, 1)
                    if call.in_array:
                        opening = ",\r\n"
                chunk_is_whole = text.endswith("</chunk>")
                yield text.replace("</chunk>", closing).encode("utf-8", "surrogatepass")
        if call.in_array and chunk_is_whole and scripted.get("end", "finish") == "finish":
            yield b"\n]"

    def _fill(self, text: str) -> str:
        for name, value in self._placeholders.items():
            text = text.replace(f"<{name}>", value)
        return text


def refuse(request: Request) -> Response:
    """Answer a request that no case has any use for."""
    raise Refusal("A client has no business here.", 403)


def _text(step: Json, call: Call) -> str:
    if "text" in step:
        return str(step["text"])
    [(kind, value)] = step.items()
    # In a stream that is a JSON array, an error is the one item of such an array.
    if kind == "json" and not (call.in_array and isinstance(value, dict)):
        return encode(value).decode()
    return f"<chunk>{encode(value).decode()}</chunk>"


def _canonical_body(call: Call, request: Request) -> Json:
    """Return the body as Google reads it, inside the wrapper of a count if it came in one."""
    turns = []
    for turn in call.body.get("contents", []):
        # Where Google takes no role, or `function`, the turn is the user's.
        role = "model" if turn.get("role", "").lower() in ("model", "assistant") else "user"
        turns.append({**turn, "role": role})
    body = {**call.body, "contents": turns}
    if call.method == "countTokens" and "contents" not in (request.body or ()):
        return {"generateContentRequest": body}
    return body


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
