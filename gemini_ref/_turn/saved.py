"""The one JSON form of an error, and of a reply's sources, citations and bills.

Whatever saves or prints one of them uses these, `Reply.to_dict` or `Cost.to_dict`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from .. import _errors
from .._errors import GeminiError, InvalidRequest
from .._rules.bills import Bill, Terms
from .._rules.tables import Tables
from .._schema.digits import copied
from ..pricing import Cost
from ..response import Json
from .citations import Citation, Source

if TYPE_CHECKING:
    from .reply import Reply

FORMAT = 1


def error_as_json(error: BaseException, *, whole: bool = False) -> Json:
    """Return what a user is shown of an error or, if `whole`, all that `error_from_json` needs.

    The error's `partial` is no part of it: that is saved as a reply.
    """
    shown = {
        "type": type(error).__name__,
        "message": error.problem if isinstance(error, GeminiError) else str(error),
        "code": getattr(error, "code", None),
        "status": getattr(error, "status", None),
        "retryable": getattr(error, "retryable", False),
    }
    if whole:
        shown["fields"] = {name: value for name, value in vars(error).items() if name != "partial"}
    return shown


def error_from_json(data: Mapping[str, Any], partial: Reply | None) -> GeminiError:
    """Return the error that was saved whole. A type that is not one of ours is a `GeminiError`."""
    kind = getattr(_errors, data["type"], None)
    if not (isinstance(kind, type) and issubclass(kind, GeminiError)):
        kind = GeminiError
    # A journal of format 1 has the message under "text".
    error: GeminiError = kind(data["message"] if "message" in data else data["text"])
    vars(error).update(data["fields"], partial=partial)
    return error


def source_as_json(source: Source) -> Json:
    return {"uri": source.uri, "title": source.title, "passage": source.passage}


def citation_as_json(citation: Citation) -> Json:
    return {**citation._asdict(), "sources": list(map(source_as_json, citation.sources))}


def cost_as_json(price: Callable[[], Cost]) -> Json | None:
    try:
        return price().to_dict()
    except InvalidRequest:  # The table has no price for the model.
        return None


def bills_as_json(bill: Bill, discarded: Bill) -> Json:
    """Return all that is needed to price a reply anew."""
    terms = bill.terms
    return {
        "at": terms.at.isoformat(),
        "backend": terms.backend,
        "location": terms.location,
        "tier": terms.tier,
        "model_version": bill.model_version,
        **copied(dict(bill.pricing_options)),
        "requests": list(bill.requests),
        "discarded_requests": list(discarded.requests),
    }


def bills_from_json(reply: Mapping[str, Any], tables: Tables) -> tuple[Bill, Bill]:
    """Return the bill of a saved reply, and that of its failed attempts."""
    billing = reply["billing"]
    terms = Terms(
        model=reply["model"],
        at=datetime.fromisoformat(billing["at"]),
        backend=billing["backend"],
        location=billing["location"],
        tables=tables,
        tier=billing["tier"],
    )

    def bill(requests: str, cost: str, *pricing_options: str) -> Bill:
        return Bill(
            terms,
            [copied(dict(counts)) for counts in billing[requests]],
            billing["model_version"],
            {name: billing[name] for name in pricing_options},
            None if reply[cost] is None else Cost.from_dict(reply[cost]),
        )

    return (
        bill("requests", "cost", "hosted_tools", "search_queries", "maps_queries", "answered"),
        bill("discarded_requests", "discarded_cost", "hosted_tools", "answered"),
    )
