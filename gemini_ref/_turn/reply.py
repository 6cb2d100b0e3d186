"""The answer that a call returns."""

from __future__ import annotations

import base64
import copy
import enum
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple, TypeVar, overload

from .. import _schema
from .._errors import InvalidRequest, ProtocolError, SchemaError, StopError
from .._rules.bills import Bill
from .._rules.tables import BUNDLED, Tables
from .._schema.digits import copied
from .._schema.mismatch import Mismatch
from ..pricing import Cost
from ..response import Json, answer_text, judge
from . import citations, saved
from .usage import Usage, summed

_T = TypeVar("_T")


class Stop(str, enum.Enum):
    """Why the model stopped. Each member equals its value as a string.

    `stop` is a finished answer, and `tool_use` asks for functions to be called. The others are no
    success: `empty`, `length` (the budget ran out), `refusal`, `error`, and `provider_pause` (a
    hop has ended, in manual mode).
    """

    STOP = "stop"
    TOOL_USE = "tool_use"
    EMPTY = "empty"
    LENGTH = "length"
    REFUSAL = "refusal"
    ERROR = "error"
    PROVIDER_PAUSE = "provider_pause"

    def __str__(self) -> str:
        return str(self.value)


class ToolCall(NamedTuple):
    """A function that the model wants called. `id` is the server's, or None if it gave none."""

    name: str
    args: dict[str, Any]
    id: str | None = None


class Media(NamedTuple):
    """An image or a sound that the model made: its bytes, and a type such as "image/png"."""

    data: bytes
    mime_type: str

    def __repr__(self) -> str:
        return f"<Media {self.mime_type!r}: {len(self.data):,} bytes>"


class _Content(NamedTuple):
    raw: Json
    text: str
    tool_calls: list[ToolCall]


class Reply:
    """One answer of the model, with why it stopped and what it cost.

    A refusal or a cut-off answer is a reply too, so check `ok` or call `raise_for_stop()`.

    Attributes:
        stop: Why the model stopped, as a `Stop`.
        error_message: Why the reply is not `ok`, or None.
        hops: How many requests a long answer took, not counting retries.
        continuation_token: Resumes an answer that paused or ran out of budget, or None.
    """

    def __init__(
        self,
        raw: Json | Callable[[], Json],
        *,
        stop: Stop,
        error_message: str | None,
        hops: int,
        continuation_token: str | None,
        bill: Bill,
        discarded: Bill,
    ) -> None:
        self.stop = stop
        self.error_message = error_message
        self.hops = hops
        self.continuation_token = continuation_token
        self._bill = bill
        self._discarded = discarded
        # These three are worked out on first use. `functools.cached_property` would do that under a
        # lock, which a forked child can inherit held.
        self._source: _Content | Json | Callable[[], Json] = raw
        self._citations: list[citations.Citation] | None = None
        self._cost: Cost | None = None

    @property
    def ok(self) -> bool:
        """Whether the model finished, with an answer or with calls to run."""
        return self.stop in (Stop.STOP, Stop.TOOL_USE)

    @property
    def text(self) -> str:
        """The answer, without the thoughts. It is always a string."""
        return self._content().text

    @property
    def thoughts(self) -> str:
        """The summary of the model's thinking, if `include_thoughts` asked for one."""
        return "".join([part.get("text", "") for part in self.parts if part.get("thought")])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The functions that the model wants called. Run them only if the reply is `ok`."""
        return self._content().tool_calls

    @property
    def message(self) -> Json:
        """The model's turn, with its signatures, to be sent back in the next request as it is."""
        message: Json = self._candidate()["content"]
        return message

    @property
    def parts(self) -> list[Json]:
        """The parts of `message`, in Google's shape: text, calls, code, images and so on."""
        parts: list[Json] = self.message["parts"]
        return parts

    @property
    def media(self) -> list[Media]:
        """The images and audio in the answer, decoded. Drafts made while thinking are left out."""
        found = []
        for part in self.parts:
            inline = part.get("inlineData")
            if isinstance(inline, dict) and not part.get("thought"):
                found.append(_decoded(inline))
        return found

    @property
    def raw(self) -> Json:
        """Google's response, merged over its chunks and hops. Its usage is the last request's."""
        return self._content().raw

    @property
    def finish_reason(self) -> str | None:
        """Google's own word for why the model stopped, such as "MAX_TOKENS"."""
        return self._candidate().get("finishReason")

    @property
    def grounding_metadata(self) -> Json | None:
        """What Search, Maps or file search found, in Google's shape."""
        return self._candidate().get("groundingMetadata")

    @property
    def url_context_metadata(self) -> Json | None:
        """The URLs that the model tried to read, and how that went, in Google's shape."""
        return self._candidate().get("urlContextMetadata")

    @property
    def sources(self) -> list[citations.Source]:
        """Every page, place or document that grounding consulted."""
        return citations.sources(self.grounding_metadata)

    @property
    def citations(self) -> list[citations.Citation]:
        """Which stretches of `text` rest on which sources."""
        if self._citations is None:
            self._citations = citations.located(self.text, self._candidate())
        return self._citations

    @property
    def usage(self) -> Usage:
        """The tokens that this answer is billed for, summed over its hops."""
        return summed(self._bill.requests)

    @property
    def usage_metadata(self) -> list[Json]:
        """Google's own counts, one dict for each billed request."""
        return [dict(counts) for counts in self._bill.requests]

    @property
    def discarded_usage(self) -> Usage:
        """What failed attempts reported beyond `usage`. Google may bill that too."""
        return summed(self._discarded.requests)

    def cost(self, at: date | datetime | None = None) -> Cost:
        """Return the list price of `usage`, by default at the rates when the request was made.

        Raises `InvalidRequest` if the price table does not have the model.
        """
        bill = self._bill
        if not bill.requests:  # COST-9: a failed answer's cost is unknown, not zero.
            bill = bill._replace(requests=[{}])
        if at is not None:
            return bill.cost(at)
        if self._cost is None:
            self._cost = bill.cost()
        return self._cost

    def discarded_cost(self, at: date | datetime | None = None) -> Cost:
        """Return the list price of `discarded_usage`.

        It is not `complete` if an attempt was accepted and then failed without reporting counts.
        """
        return self._discarded.cost(at)

    def raise_for_stop(self) -> Reply:
        """Return this reply if it is `ok`. Otherwise raise `StopError`, with it as `partial`."""
        if self.ok:
            return self
        error = StopError(f"the reply is not complete ({self.stop}): {self.error_message}")
        error.partial, error.continuation_token = self, self.continuation_token
        raise error

    @overload
    def json(self) -> Any: ...
    @overload
    def json(self, into: type[_T]) -> _T: ...
    @overload
    def json(self, into: object) -> Any: ...
    def json(self, into: Any = None) -> Any:
        """Return the answer parsed as JSON or, given a type such as a dataclass, as that type.

        Given a JSON Schema as a dict, the answer is checked against it and returned as plain JSON.
        Raises `StopError` if the reply is not `ok`, and `SchemaError` if the answer does not fit.
        """
        self.raise_for_stop()
        try:
            return _schema.answers.read_answer(self.text, into)
        except Mismatch as mismatch:
            problem = str(mismatch)
        if self.tool_calls:
            problem += " (the reply calls a tool)"
        error = SchemaError(problem)
        error.partial = as_failure(self, problem)
        raise error

    def to_dict(self) -> Json:
        """Return the reply as plain JSON, with `"format": 1`. `from_dict` takes it back whole.

        It holds the answer, sources, citations, usage and cost, with money as strings, and Google's
        response under `raw`. The cost is null if the price table does not have the model.
        """
        return {
            **copied(essentials(self)),
            "ok": self.ok,
            "finish_reason": self.finish_reason,
            "text": self.text,
            "sources": [saved.source_as_json(source) for source in self.sources],
            "citations": [saved.citation_as_json(citation) for citation in self.citations],
            "usage": self.usage._asdict(),
            "discarded_usage": self.discarded_usage._asdict(),
            "cost": saved.cost_as_json(self.cost),
            "discarded_cost": saved.cost_as_json(self.discarded_cost),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, tables: Tables = BUNDLED) -> Reply:
        """Return the reply that `to_dict` described. Raises `InvalidRequest` if it is not one.

        `cost()` gives what was saved, whatever has happened to prices. `cost(at=...)` works it out
        anew from `tables`.
        """
        if not isinstance(data, Mapping) or data.get("format") != saved.FORMAT:
            raise InvalidRequest(f'a saved reply is a dict with "format": {saved.FORMAT}')
        try:
            bill, discarded = saved.bills_from_json(data, tables)
            reply = cls(
                copied(data["raw"]),
                stop=Stop(data["stop"]),
                error_message=data["error_message"],
                hops=data["hops"],
                continuation_token=data["continuation_token"],
                bill=bill,
                discarded=discarded,
            )
            reply._content()
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InvalidRequest(f"the saved reply is damaged: {error!r}") from None
        return reply

    def __repr__(self) -> str:
        return (
            f"<Reply {self.stop}: {len(self.text):,} characters, "
            f"{len(self.tool_calls)} tool calls, {self.usage.total_tokens:,} tokens>"
        )

    def _candidate(self) -> Json:
        candidate: Json = self.raw["candidates"][0]
        return candidate

    def _content(self) -> _Content:
        source = self._source
        if isinstance(source, _Content):
            return source
        raw = source() if callable(source) else source
        parts = raw["candidates"][0]["content"]["parts"]
        calls = [tool_call(part["functionCall"]) for part in parts if "functionCall" in part]
        self._source = content = _Content(raw, answer_text(parts), calls)
        return content


def essentials(reply: Reply) -> Json:
    """Return what `from_dict` needs of `to_dict`. With no costs in it, the reply is priced anew."""
    return {
        "format": saved.FORMAT,
        "stop": reply.stop.value,
        "error_message": reply.error_message,
        "model": reply._bill.terms.model,
        "hops": reply.hops,
        "continuation_token": reply.continuation_token,
        "cost": None,
        "discarded_cost": None,
        "billing": saved.bills_as_json(reply._bill, reply._discarded),
        "raw": reply.raw,
    }


def tool_call(call: Json) -> ToolCall:
    """Return the `ToolCall` for a `functionCall` in Google's shape."""
    # A copy, so that a tool that edits its arguments does not edit the history.
    args = copied(call.get("args") or {})
    return ToolCall(call.get("name") or "", args, call.get("id") or None)


def as_failure(reply: Reply, message: str) -> Reply:
    """Return a copy of a reply that is not `ok`."""
    failed = copy.copy(reply)
    failed.stop, failed.error_message = Stop.ERROR, message
    return failed


def with_calls(reply: Reply, calls: list[ToolCall]) -> Reply:
    """Return a copy of a reply whose `tool_calls` are these, which are equal to its own."""
    changed = copy.copy(reply)
    changed._source = reply._content()._replace(tool_calls=calls)
    return changed


def as_finished(partial: Reply, *, resumed: bool) -> Reply:
    """Return a copy of a `partial` that has a finish reason, judged as if it had been read out."""
    finished = copy.copy(partial)
    table = partial._bill.terms.tables["outcomes"]
    stop, finished.error_message = judge(table, partial.raw, resumed=resumed)
    finished.stop = Stop(stop)
    return finished


def spent_on(reply: Reply) -> Cost:
    """Return what a turn cost, with its failed attempts. If Google accepted none, that is $0."""
    if not reply._bill.requests:
        return reply.discarded_cost()
    if not reply._discarded.requests:
        return reply.cost()
    return reply.cost() + reply.discarded_cost()


def bills_of(reply: Reply) -> tuple[Bill, Bill]:
    """Return the bills behind `cost()` and `discarded_cost()`, for those who keep accounts."""
    return reply._bill, reply._discarded


def _decoded(inline: Json) -> Media:
    try:
        # Google's JSON allows either alphabet of base64, with or without padding.
        text = inline.get("data", "").replace("-", "+").replace("_", "/")
        data = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (AttributeError, ValueError):
        raise ProtocolError("the response is not Gemini's: inlineData is not base64") from None
    return Media(data, str(inline.get("mimeType") or "application/octet-stream"))
