"""The simulator: checks each request, and answers it from a script.

What holds, from any number of threads:

- A request that is refused uses up no answer.
- Each queued answer goes to exactly one request, in the order of the queue.
- An answer that an `answer_with` function makes goes to that function's own request.
"""

import collections
import itertools
import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from . import answers, long_decode, store, validate
from .answers import Answer
from .call import Call, Finding, Json
from .long_decode import LongAnswer
from .server import Refusal, Request, Response, Server, document
from .stock import StockAnswer

Scripted = Answer | LongAnswer | Refusal | Response | StockAnswer
_Scripted = TypeVar("_Scripted", bound=Scripted)

_DIRECTIVE = re.compile(r"\[simulate long=([0-9]{1,7})(?: drop=([0-9]{1,7}))?\]")


class Simulator(Server):
    """A stand-in for both of Google's back ends, on loopback.

    Each scripting method, such as `reply`, queues the answer to one generation request. When the
    queue is empty, the function given to `answer_with` answers. Without one, a request gets a stock
    answer of the kind that it asks for. Caches, files, batches and models need no script.

    `requests` lists what was received, and `unused` what was queued but never asked for.
    """

    def __init__(self, port: int = 0, **server_options: Any) -> None:
        self.store = store.Store(self.handle)
        self._queue: collections.deque[Scripted] = collections.deque()
        self._has_a_script = False
        self._function: Callable[[Request], str | Scripted | None] | None = None
        self._thread = threading.local()  # Has `made` while that function runs in the thread.
        self._long_answers: dict[int, LongAnswer] = {}  # By `id`, which their tokens hold.
        self._restarts: dict[str, LongAnswer] = {}  # Dropped before any token, by request.
        self._call_numbers = itertools.count(1)
        self._response_numbers = itertools.count(1)
        self._lock = threading.RLock()
        super().__init__(self.handle, port, **server_options)

    @property
    def unused(self) -> list[Scripted]:
        """The queued answers that no request has asked for."""
        with self._lock:
            return list(self._queue)

    def answer_with(self, function: Callable[[Request], str | Scripted | None] | None) -> None:
        """Answer each request from its content, whenever the queue is empty.

        `function` gets the `Request`, and returns text or the result of a scripting method, such
        as `gemini.call("refund", order=7)`. Called inside it, those methods queue nothing. It runs
        in the server's threads, several at a time. If it raises, the test fails.

        `answer_with(None)` goes back to stock answers.
        """
        if function is not None and not callable(function):
            raise TypeError(f"answer_with takes a function of the request, not {function!r}")
        self._function = function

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
    ) -> Answer:
        """Queue an answer: `thoughts`, then any other `parts`, then `text`.

        `sources` maps pieces of the text to the URLs that they cite. `usage` replaces the made-up
        `usageMetadata`. `pause` is the seconds of silence before each chunk of a stream.
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {text!r}; for JSON, give json.dumps(value)")
        _expect("thoughts", thoughts, str)
        _expect("parts", parts, list, tuple)
        for part in parts:
            _expect("each of parts", part, dict)
            _expect("a part's text", part.get("text", ""), str)
        _expect("finish_reason", finish_reason, str, type(None))
        _expect("sources", sources, Mapping, type(None))
        _expect("usage", usage, dict, type(None))
        _expect_amount("pause", pause, int, float)

        whole = [*_as_json("parts", parts), {"text": text}]
        if thoughts:
            whole.insert(0, {"text": thoughts, "thought": True})
        answer = Answer(whole, finish_reason, pause=pause, usage=_as_json("usage", usage))
        if sources:
            answer.candidate = answers.grounded(text, sources)
        return self._add(answer)

    def call(self, name: str, /, **args: Any) -> Answer:
        """Queue a function call."""
        return self.calls((name, args))

    def calls(self, *calls: tuple[str, Json]) -> Answer:
        """Queue parallel function calls, each a pair of a name and its arguments."""
        if not calls:
            raise TypeError("calls needs at least one (name, arguments) pair")
        parts = []
        for call in calls:
            if not isinstance(call, (tuple, list)) or len(call) != 2:
                raise TypeError(f"each call must be a (name, arguments) pair, not {call!r}")
            name, args = call
            _expect("a function's name", name, str)
            _expect("a function's arguments", args, dict)
            wanted = {"name": name, "args": _as_json("the arguments", args)}
            parts.append({"functionCall": {**wanted, "id": f"call-{next(self._call_numbers)}"}})
        return self._add(Answer(parts))

    def error(
        self, code: int, message: str = "A scripted error.", *, retry_after: float | None = None
    ) -> Refusal:
        """Queue an HTTP error in Google's shape. `retry_after` is in seconds."""
        _expect("code", code, int)
        if not 300 <= code <= 599:
            raise ValueError(f"code must be the HTTP status of an error, not {code}")
        _expect("message", message, str)
        _expect_amount("retry_after", 0 if retry_after is None else retry_after, int, float)
        refusal = Refusal(message, code)
        refusal.retry_after = retry_after
        return self._add(refusal)

    def cut(self, text: str = "") -> Answer:
        """Queue an answer whose connection drops after `text`."""
        _expect("text", text, str)
        return self._add(Answer([{"text": text}], finish_reason=None, end="drop"))

    def stall(self, text: str = "") -> Answer:
        """Queue an answer that falls silent for good after `text`."""
        _expect("text", text, str)
        return self._add(Answer([{"text": text}], finish_reason=None, end="hang"))

    def long_answer(self, tokens: int, *, drops: Sequence[int] = (), **details: Any) -> LongAnswer:
        """Queue an answer that takes several hops. `LongAnswer` explains the arguments."""
        answer = LongAnswer(tokens, drops=list(drops), **details)
        _expect_amount("tokens", tokens, int)
        _expect_amount("thinking", answer.thinking, int)
        _expect_amount("token_bytes", answer.token_bytes, int)
        _expect_amount("prompt_tokens", answer.prompt_tokens or 0, int)
        _expect_amount("pause", answer.pause, int, float)
        for position in answer.drops:
            _expect_amount("each of drops", position, int)
        return self._add(answer)

    def stock(self) -> StockAnswer:
        """Queue the answer that a request gets when there is no script."""
        return self._add(StockAnswer())

    def raw(self, response: Response) -> Response:
        """Queue exact bytes and pauses."""
        _expect("response", response, Response)
        _expect("status", response.status, int)
        _expect("headers", response.headers, dict)
        _expect("steps", response.steps, Iterable)
        if isinstance(response.steps, (bytes, str)):
            raise TypeError("steps must be a list of bytes and pauses, such as [b'{}']")
        if isinstance(response.steps, Sequence):  # To look at a generator would use it up.
            for step in response.steps:
                _expect("each step", step, bytes, int, float)
        if response.framing not in ("chunked", "length", "close"):
            raise ValueError(f"framing must be chunked, length or close, not {response.framing!r}")
        if response.end not in ("finish", "drop", "hang"):
            raise ValueError(f"end must be finish, drop or hang, not {response.end!r}")
        return self._add(response)

    def handle(self, request: Request) -> Response:
        """Return the response to any request, or raise `Refusal`."""
        if not validate.is_call(request):
            with self._lock:
                return self.store.respond(request, self.url)
        call = validate.read_call(request)
        if call.body.get("cachedContent"):
            self._add_cache(call)
        if call.method == "countTokens":
            return document(answers.token_count(call))
        call.number = next(self._response_numbers)
        call.prompt = request.prompt

        scripted = self._choose(request, call)
        if isinstance(scripted, Refusal):
            raise scripted.with_traceback(None)  # `answer_with` may return it again.
        if isinstance(scripted, Response):
            return scripted
        if not isinstance(scripted, LongAnswer):
            return scripted.respond(call)
        with self._lock:
            self._long_answers[id(scripted)] = scripted
            if scripted.drops_before_a_checkpoint(call):
                self._restarts[long_decode.request_digest(call)] = scripted
            return scripted.respond(call)

    def _add(self, scripted: _Scripted) -> _Scripted:
        if hasattr(self._thread, "made"):
            self._thread.made.append(scripted)
        else:
            with self._lock:
                self._queue.append(scripted)
                self._has_a_script = True
        return scripted

    def _choose(self, request: Request, call: Call) -> Scripted:
        """Return the answer to a request."""
        with self._lock:
            if "continuationToken" in call.body:  # Of the queue, only a fault can interrupt it.
                if self._queue and isinstance(self._queue[0], (Refusal, Response)):
                    return self._queue.popleft()
                return long_decode.resume(call, self._long_answers)
            if self._restarts and long_decode.request_digest(call) in self._restarts:
                return self._restarts.pop(long_decode.request_digest(call))
            if self._queue:
                return self._queue.popleft()
        function = self._function
        if function is not None:
            return self._ask(function, request)
        if directive := _DIRECTIVE.search(request.prompt):
            drops = [int(directive[2])] if directive[2] else []
            return LongAnswer(int(directive[1]), drops=drops)
        # A test with a script decides which tools run, also once the script has run out.
        return StockAnswer(starts_tool_loops=not self._has_a_script)

    def _ask(self, function: Callable[[Request], object], request: Request) -> Scripted:
        made: list[Scripted] = []
        self._thread.made = made
        try:
            result = function(request)
        finally:
            del self._thread.made
        if result is None and len(made) == 1:  # It called `reply` or the like, with no `return`.
            return made[0]
        if isinstance(result, str):
            return Answer([{"text": result}])
        if isinstance(result, Scripted):
            return result
        raise TypeError(
            "an answer_with function must return text, or the result of a scripting method such as "
            f"reply or call; for the prompt {request.prompt[:80]!r} it returned {result!r}"
        )

    def _add_cache(self, call: Call) -> None:
        """Tell a call what is in the cache that it refers to."""
        name = call.body["cachedContent"]
        with self._lock:
            cache = self.store.caches.get(name)
            call.cached_body = self.store.cache_bodies.get(name, {})
        path = ("cachedContent",)
        if cache is None:
            missing = store.missing(name, call.vertex)
            raise Finding("REFUSE-47", path, str(missing), missing.code, name).refusal()
        model = cache.get("model", call.model).rpartition("/")[2].partition("@")[0]
        if model != call.model:
            reason = f"The cache was created for {model}, not for {call.model}."
            raise Finding("REFUSE-47", path, reason, part=name).refusal()
        call.cached_tokens = cache["usageMetadata"]["totalTokenCount"]


# A script is checked where it is written. Later, in a server's thread, a mistake has no line.


def _expect(what: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        names = " or ".join(kind.__name__.replace("NoneType", "None") for kind in kinds)
        raise TypeError(f"{what} must be {names}, not {value!r}")


def _expect_amount(what: str, value: Any, *kinds: type) -> None:
    _expect(what, value, *kinds)
    if not 0 <= value < float("inf"):
        raise ValueError(f"{what} must be 0 or more, and finite, not {value!r}")


def _as_json(what: str, value: Any) -> Any:
    """Return a copy of `value`, which a later change to the original cannot reach."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} cannot be written as JSON: {error}") from None
