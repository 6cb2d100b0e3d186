"""The thinking and pricing leaves, bound to the bundled tables and to this package's errors."""

import json
from collections.abc import Collection, Mapping
from datetime import date, datetime, timezone
from typing import Any

from .. import pricing, thinking
from .._errors import InvalidRequest
from .tables import BUNDLED, Tables, check_tables


def thinking_config(
    model: str,
    level: str | None = None,
    *,
    budget: int | None = None,
    include_thoughts: bool | None = None,
    force: str | None = None,
    tables: Tables = BUNDLED,
) -> dict[str, Any] | None:
    """Return the `thinkingConfig` that a call would send to `model`, or None if it sends none.

    `level`, `budget`, `include_thoughts` and `force` are a call's options `thinking_level`,
    `thinking_budget`, `include_thoughts` and `thinking_force`. Raises `InvalidRequest` if one is
    invalid, or two contradict each other.
    """
    check_tables(tables)
    try:
        return thinking.resolve(
            tables["thinking"],
            model,
            level,
            budget=budget,
            include_thoughts=include_thoughts,
            force=force,
        )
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
    answered: bool = False,
    tables: Tables = BUNDLED,
) -> pricing.Cost:
    """Return the cost of one request with these counts, by default at today's rates.

    `usage_metadata` is in Google's form, such as `{"promptTokenCount": 900, "candidatesTokenCount":
    50}`. The other arguments are those of `pricing.calculate`. Raises `InvalidRequest` if the
    model has no price, or an argument is invalid.
    """
    check_tables(tables)
    if at is None:
        at = datetime.now(timezone.utc)
    try:
        return pricing.calculate(
            tables["prices"],
            model,
            usage_metadata,
            at=at,
            backend=backend,
            location=location,
            tier=tier,
            search_queries=search_queries,
            maps_queries=maps_queries,
            hosted_tools=hosted_tools,
            answered=answered,
        )
    except pricing.PricingError as error:
        if error.unpriced is None:
            raise InvalidRequest(str(error)) from None
        row = {"models": [error.unpriced], "rates": {"input": "?", "cached": "?", "output": "?"}}
        table = json.dumps({"format": 1, "extends": "bundled", "rows": [row]})
        problem = f"{error}; in prices.json, put its dollars per million tokens in {table}"
        advice = 'then pass tables=gemini_ref.Tables(prices="prices.json")'
        raise InvalidRequest(problem, option="tables", advice=advice) from None
