"""The answer to one turn."""

import copy
import enum
import functools
import json
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, NamedTuple, TypeVar, overload

from .._errors import ProtocolError, StopError
from ..pricing import Cost
from ..wire import Json
from . import billing, grounding
from .parsing import refuse_constant
from .usage import summarize

_T = TypeVar("_T")


class Stop(str, enum.Enum):
    """Why a turn ended. Each member equals its value as a string."""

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

    @classmethod
    def from_wire(cls, call: Json) -> "ToolCall":
        # A copy, so that a tool that edits its arguments does not edit the history.
        return cls(call.get("name") or "", copy.deepcopy(call.get("args") or {}), call.get("id"))


class Reply:
    """All the hops of a turn as one answer. Check `ok`, or call `raise_for_stop()`.

    `raw` is the response in Google's shape, merged over chunks and hops. `usage_metadata` lists
    Google's own counts for each billed request, and `usage` sums them. `discarded_usage` is what
    failed attempts reported beyond that, which Google may also bill.
    """

    def __init__(
        self,
        raw: Json,
        *,
        stop: Stop,
        error_message: str | None,
        hops: int,
        continuation_token: str | None,
        billed: Sequence[Json],
        discarded: Sequence[Json],
        terms: billing.Terms,
    ) -> None:
        candidate = raw["candidates"][0]
        self.raw = raw
        self.message: Json = candidate["content"]
        self.parts: list[Json] = self.message["parts"]
        self.text = "".join(p.get("text", "") for p in self.parts if not p.get("thought"))
        self.thoughts = "".join(p.get("text", "") for p in self.parts if p.get("thought"))
        calls = (part["functionCall"] for part in self.parts if "functionCall" in part)
        self.tool_calls = [ToolCall.from_wire(call) for call in calls]
        self.stop = stop
        self.finish_reason: str | None = candidate.get("finishReason")
        self.error_message = error_message
        self.hops = hops
        self.continuation_token = continuation_token
        self.usage_metadata = list(billed)
        self.usage = summarize(billed)
        self.discarded_usage = summarize(discarded)
        self.grounding_metadata: Json | None = candidate.get("groundingMetadata")
        self.url_context_metadata: Json | None = candidate.get("urlContextMetadata")
        self._discarded = list(discarded)
        self._terms = terms

    @property
    def ok(self) -> bool:
        """Whether the model finished, with an answer or with calls to run."""
        return self.stop in (Stop.STOP, Stop.TOOL_USE)

    @functools.cached_property
    def citations(self) -> list[grounding.Citation]:
        return grounding.citations(self.text, self.raw["candidates"][0])

    @property
    def sources(self) -> list[grounding.Source]:
        """Every page, place or document that grounding consulted."""
        return grounding.sources(self.grounding_metadata)

    def raise_for_stop(self) -> "Reply":
        """Return this reply if it is `ok`, and otherwise raise `StopError`."""
        if self.ok:
            return self
        error = StopError(f"the reply is not complete ({self.stop}): {self.error_message}")
        error.partial, error.continuation_token = self, self.continuation_token
        raise error

    @overload
    def json(self) -> Any: ...
    @overload
    def json(self, into: type[_T]) -> _T: ...
    def json(self, into: Any = None) -> Any:
        """Parse the text of a finished answer; with `into`, as that dataclass or other type."""
        self.raise_for_stop()
        from .._schema.shapes import Mismatch, describe

        convert = describe(Any if into is None else into).convert
        try:
            return convert(json.loads(self.text, parse_constant=refuse_constant), "the answer")
        except Mismatch as mismatch:
            problem = str(mismatch)
        except (ValueError, RecursionError) as cause:
            hint = "it calls a tool" if self.tool_calls else "response_schema= asks for JSON"
            problem = f"the answer is not JSON ({cause}); {hint}"
        error = ProtocolError(problem)
        error.partial = self.as_failure(problem)
        raise error

    def cost(self, at: date | datetime | None = None) -> Cost:
        """Return the list price of `usage`, by default at the rates when the request was made."""
        return self.bill().cost(at)

    def discarded_cost(self, at: date | datetime | None = None) -> Cost:
        """Return the list price of `discarded_usage`."""
        return self.bill(discarded=True).cost(at)

    def bill(self, *, discarded: bool = False) -> billing.Bill:
        """Return what `cost` needs, for callers that keep accounts but not replies."""
        bill = billing.bill(self._terms, self.usage_metadata or [{}], self.raw)
        if discarded:
            return bill._replace(requests=self._discarded, search_queries=0, maps_queries=0)
        return bill

    def as_failure(self, message: str) -> "Reply":
        """Return a copy that is not `ok`."""
        failed = copy.copy(self)
        failed.stop, failed.error_message = Stop.ERROR, message
        return failed

    def __repr__(self) -> str:
        return (
            f"<Reply {self.stop}: {len(self.text):,} characters, "
            f"{len(self.tool_calls)} tool calls, {self.usage.total_tokens:,} tokens>"
        )
