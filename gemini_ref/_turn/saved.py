"""The JSON forms of a reply's citations, costs and bills, for `Reply.to_dict` and `from_dict`."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from .._errors import InvalidRequest
from .._rules.bills import Bill, Terms
from .._rules.tables import Tables
from ..pricing import Cost
from ..response import Json
from .citations import Citation, Source
from .parsing import copied

FORMAT = 1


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
        "hosted_tools": list(bill.pricing_options["hosted_tools"]),
        "search_queries": bill.pricing_options["search_queries"],
        "maps_queries": bill.pricing_options["maps_queries"],
        "answered": bill.pricing_options["answered"],
        "requests": copied(list(bill.requests)),
        "discarded_requests": copied(list(discarded.requests)),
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
