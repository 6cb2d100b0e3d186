"""Prices a turn: one call of the pricing leaf for each of its requests."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import NamedTuple

from .. import pricing
from .._rules import lookup
from .._rules.tables import BUNDLED, Tables
from ..wire import Json
from .parsing import objects

_TOOL_TYPES = {
    "GOOGLE_SEARCH_WEB": "googleSearch",
    "GOOGLE_SEARCH_IMAGE": "googleSearch",
    "GOOGLE_MAPS": "googleMaps",
}
_CHUNK_KINDS = {"maps": "googleMaps", "retrievedContext": "fileSearch"}


class Terms(NamedTuple):
    """What the price of a turn depends on, apart from its response."""

    model: str
    at: datetime
    backend: str = "developer"
    location: str = "global"
    hosted_tools: frozenset[str] = frozenset()  # Those that were offered.
    tables: Tables = BUNDLED


class Bill(NamedTuple):
    """All that is needed to price a turn, and none of its text."""

    terms: Terms
    requests: Sequence[Json]  # The usageMetadata of each.
    model_version: str | None = None
    hosted_tools: frozenset[str] = frozenset()  # Those that were used.
    search_queries: int = 0
    maps_queries: int = 0

    def cost(self, at: date | datetime | None = None) -> pricing.Cost:
        table = self.terms.tables["prices"]
        at = self.terms.at if at is None else at
        model = self.terms.model
        try:
            pricing.find_row(table, model, at=at, backend=self.terms.backend)
        except pricing.PricingError:
            model = self.model_version or model  # An alias, as far as the table knows.
        costs = (
            lookup.cost(
                model,
                usage,
                at,
                backend=self.terms.backend,
                location=self.terms.location,
                hosted_tools=self.hosted_tools,
                search_queries=0 if index else self.search_queries,
                maps_queries=0 if index else self.maps_queries,
                tables=self.terms.tables,
            )
            for index, usage in enumerate(self.requests)
        )
        return pricing.Cost(item for cost in costs for item in cost.items)


def bill(terms: Terms, requests: Sequence[Json], response: Json) -> Bill:
    """Return the bill for `requests`, reading the hosted tools' work from the merged response."""
    candidate = response["candidates"][0]
    metadata = candidate.get("groundingMetadata", {})
    kinds = {kind for chunk in objects(metadata, "groundingChunks") for kind in chunk}
    used = {tool for kind, tool in _CHUNK_KINDS.items() if kind in kinds}
    if "urlContextMetadata" in candidate:
        used.add("urlContext")
    for part in candidate["content"]["parts"]:
        if "executableCode" in part:
            used.add("codeExecution")
        if isinstance(part.get("toolCall"), dict):
            used.add(_TOOL_TYPES.get(str(part["toolCall"].get("toolType")), "other"))

    # Maps reports its queries under the same name as Search, and both cost the same per query.
    lists = (metadata.get("webSearchQueries"), metadata.get("imageSearchQueries"))
    queries = sum(bool(query) for items in lists if isinstance(items, list) for query in items)
    search = maps = 0
    if "googleMaps" in used and not kinds & {"web", "image"}:
        maps = max(queries, 1)
    else:
        grounded_on_web = "web" in kinds and "urlContext" not in used
        search, maps = max(queries, int(grounded_on_web)), int("googleMaps" in used)
    if search:
        used.add("googleSearch")
    # An MCP server leaves no known trace. With no trace at all, tokens are from a tool on offer.
    used = used | (terms.hosted_tools & {"mcpServers"}) if used else set(terms.hosted_tools)
    return Bill(terms, requests, response.get("modelVersion"), frozenset(used), search, maps)


def total(bills: Sequence[Bill], at: date | datetime | None) -> pricing.Cost:
    """Sum bills for one model id. A failed turn may not have learnt what an alias stands for."""
    known = next((each.model_version for each in reversed(bills) if each.model_version), None)
    costs = (each._replace(model_version=each.model_version or known).cost(at) for each in bills)
    return pricing.Cost(item for cost in costs for item in cost.items)
