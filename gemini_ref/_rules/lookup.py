"""The thinking and pricing leaves, bound to the bundled tables and to this package's errors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import date, datetime, timezone
from typing import Any

from .. import pricing, thinking
from .._errors import InvalidRequest
from .tables import BUNDLED, Tables


def thinking_config(
    model: str,
    level: str | None = None,
    *,
    budget: int | None = None,
    include_thoughts: bool | None = None,
    force: str | None = None,
    tables: Tables = BUNDLED,
) -> dict[str, Any] | None:
    """Return the `thinkingConfig` that a call would send. See `thinking.resolve`."""
    try:
        return thinking.resolve(
            tables["thinking"], model, level, budget=budget, include_thoughts=include_thoughts,
            force=force,
        )  # fmt: skip
    except thinking.ThinkingError as error:
        raise InvalidRequest(str(error)) from None


def cost(
    model: str,
    usage_metadata: Mapping[str, Any],
    at: date | datetime | None = None,
    *,
    backend: str = "developer",
    location: str = "global",
    tier: str | None = None,
    search_queries: int = 0,
    maps_queries: int = 0,
    hosted_tools: Collection[str] = (),
    tables: Tables = BUNDLED,
) -> pricing.Cost:
    """Price one request, by default at today's rates. See `pricing.calculate`."""
    try:
        return pricing.calculate(
            tables["prices"],
            model,
            usage_metadata,
            at=datetime.now(timezone.utc) if at is None else at,
            backend=backend,
            location=location,
            tier=tier,
            search_queries=search_queries,
            maps_queries=maps_queries,
            hosted_tools=hosted_tools,
        )
    except pricing.PricingError as error:
        raise InvalidRequest(str(error)) from None
