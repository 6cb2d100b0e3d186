"""A stand-in for both back ends, which refuses what Google refuses and answers from a script."""

from __future__ import annotations

import collections
import itertools
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from . import answers, long_decode, store, validate
from .answers import Answer
from .long_decode import LongAnswer
from .server import Request, Response, Server, document, error_body
from .validate import Call, Json

_DIRECTIVE = re.compile(r"\[simulate long=([0-9]{1,7})(?: drop=([0-9]{1,7}))?\]")


class Simulator(Server):
    """Each scripting method queues the answer to one generation request, in order.

    With nothing queued it gives a stock answer of the kind that was asked for. `requests` lists
    what it received. Caches, files and models work without a script.
    """

    def __init__(self, port: int = 0, **server_options: Any) -> None:
        self.store = store.Store(self.handle)
        self._script: collections.deque[Answer | LongAnswer | Response] = collections.deque()
        self._long_answers: dict[int, LongAnswer] = {}
        self._call_numbers = itertools.count(1)
        self._lock = threading.RLock()
        super().__init__(self.handle, port, **server_options)

    def reply(
        self,
        text: str = "",
        *,
        thoughts: str = "",
        parts: Sequence[Json] = (),
        finish_reason: str = "STOP",
        sources: Mapping[str, str] | None = None,
        usage: Json | None = None,
        pause: float = 0.0,
    ) -> None:
        """Queue an answer. `sources` maps pieces of `text` to the URLs that they cite."""
        thought = [{"text": thoughts, "thought": True}] if thoughts else []
        cited = answers.grounded(text, dict(sources)) if sources else {}
        whole = [*thought, *parts, {"text": text}]
        self._script.append(Answer(whole, finish_reason, "finish", pause, cited, usage))

    def call(self, name: str, /, **args: Any) -> None:
        """Queue a function call."""
        self.calls((name, args))

    def calls(self, *calls: tuple[str, Json]) -> None:
        """Queue parallel function calls, each a name and its arguments."""
        wanted = [
            {"name": n, "args": a, "id": f"call-{next(self._call_numbers)}"} for n, a in calls
        ]
        self._script.append(Answer([{"functionCall": call} for call in wanted]))

    def error(
        self, code: int, message: str = "A scripted error.", *, retry_after: float | None = None
    ) -> None:
        """Queue an HTTP error in Google's shape."""
        body = error_body(code, message)
        if retry_after is not None:
            kind = "type.googleapis.com/google.rpc.RetryInfo"
            body["error"]["details"] = [{"@type": kind, "retryDelay": f"{retry_after:g}s"}]
        self._script.append(document(body, code))

    def cut(self, text: str = "") -> None:
        """Queue an answer whose connection drops after `text`."""
        self._script.append(Answer([{"text": text}], None, "drop"))

    def stall(self, text: str = "") -> None:
        """Queue an answer that falls silent for good after `text`."""
        self._script.append(Answer([{"text": text}], None, "hang"))

    def long_answer(self, tokens: int, *, drops: Sequence[int] = (), **details: Any) -> LongAnswer:
        """Queue an answer that takes several hops. `LongAnswer` explains the arguments."""
        answer = LongAnswer(tokens, drops=list(drops), **details)
        self._script.append(answer)
        return answer

    def raw(self, response: Response) -> None:
        """Queue exact bytes."""
        self._script.append(response)

    def handle(self, request: Request) -> Response:
        if not validate.is_call(request):
            with self._lock:
                return self.store.respond(request, self.url)
        call = validate.read_call(request)
        cached = self._cached_tokens(call)
        if call.method == "countTokens":
            return document({"totalTokens": answers.count_tokens(call.body) + cached})
        with self._lock:
            if "continuationToken" in call.body:
                if self._script and isinstance(self._script[0], Response):
                    return self._script.popleft()  # type: ignore[return-value]
                return long_decode.resume(call, self._long_answers)
            scripted = self._script.popleft() if self._script else _unscripted(call)
            if isinstance(scripted, LongAnswer):
                self._long_answers[id(scripted)] = scripted
                if scripted.drops_before_a_checkpoint(call):
                    self._script.appendleft(scripted)
            elif isinstance(scripted, Answer):
                scripted.cached_tokens = cached
            return scripted if isinstance(scripted, Response) else scripted.respond(call)

    def _cached_tokens(self, call: Call) -> int:
        name = call.body.get("cachedContent")
        if not name:
            return 0
        cache = self.store.caches.get(name)
        if cache is None:
            raise store.missing(name, call.backend == "vertex")
        return int(cache["usageMetadata"]["totalTokenCount"])


def _unscripted(call: Call) -> Answer | LongAnswer:
    prompt = " ".join(part.get("text", "") for part in call.body["contents"][-1]["parts"])
    if directive := _DIRECTIVE.search(prompt):
        return LongAnswer(int(directive[1]), drops=[int(directive[2])] if directive[2] else [])
    return answers.stock_answer(call)
