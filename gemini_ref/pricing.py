# From gemini_ref (gemini_ref/pricing.py). Copyright (c) 2026 the gemini_ref authors.
# SPDX-License-Identifier: MIT
"""Prices one Gemini request: exact, itemised and dated.

To vendor it, copy this file and `spec/tables/prices.json`. It needs only the standard library.

>>> import datetime, json, pathlib
>>> table = json.loads(pathlib.Path("prices.json").read_bytes())
>>> usage = {"promptTokenCount": 1000, "candidatesTokenCount": 150, "thoughtsTokenCount": 50}
>>> cost = calculate(table, "gemini-3.8-flash", usage, at=datetime.date(2026, 12, 31))
>>> cost.total
Decimal('0.0015')
>>> [(item.name, item.quantity, str(item.rate)) for item in cost.items]
[('input', 1000, '0.75'), ('output', 200, '3.75')]

Nothing is ever silently free. An unknown model raises. An unknown rate, or a count that the
response left out, becomes an item with no amount, which makes the cost incomplete.

Ids such as COST-1 name the rules in `spec/cost.md`.
"""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import date, datetime, timezone
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any, NamedTuple

# COST-10: all arithmetic goes through this context, which is wide enough for any count times any
# rate. The caller's own decimal context is never used, so it cannot round a result.
_EXACT = Context(prec=100, Emin=-999, Emax=999, traps=[Inexact, InvalidOperation])
# A rate is for a million tokens, or for a thousand of any other unit.
_MILLIONTH, _THOUSANDTH = Decimal("0.000001"), Decimal("0.001")
# COST-6: what these tools retrieve is paid for by the query, not by the token.
_FREE_RETRIEVAL = {"googleSearch", "googleMaps"}
# COST-1: the rate that an item takes if the row has none for it. Image and audio output have no
# such fallback, since they cost many times as much as text.
_RATE_FALLBACK = {"audio input": "input", "cached audio": "cached"}

_Json = Mapping[str, Any]


class PricingError(ValueError):
    """An argument is invalid, or the table has no row for the model that `unpriced` names."""

    unpriced: str | None = None


class Item(NamedTuple):
    """One line of a cost, such as the input tokens or the Search queries."""

    name: str
    quantity: int
    unit: str  # "tokens", "queries", "prompts" or "requests".
    rate: Decimal | None  # Dollars per million tokens, or per thousand of another unit.
    amount: Decimal | None  # Dollars. None, like the rate, when it is not known.


class Cost:
    """What one or more requests cost, in exact dollars at list price.

    `items` are its lines, and `total` is the sum of those that have an amount. `unpriced` names
    the others, and `complete` is true only if there are none. Costs add up with `+` and `sum`,
    which join the items that have the same name and rate.
    """

    def __init__(self, items: Iterable[Item] = ()) -> None:
        joined: dict[tuple[str, str, Decimal | None], Item] = {}
        for item in items:
            key = (item.name, item.unit, item.rate)
            if key in joined:
                item = _item(item.name, joined[key].quantity + item.quantity, item.unit, item.rate)
            joined[key] = item
        self.items = tuple(joined.values())
        amounts = [item.amount for item in self.items if item.amount is not None]
        self.total = _plain(functools.reduce(_EXACT.add, amounts, Decimal(0)))
        self.unpriced = tuple([item.name for item in self.items if item.amount is None])
        self.complete = not self.unpriced

    def to_dict(self) -> dict[str, Any]:
        """Return the cost as JSON data. Money is written as strings, which keeps it exact."""
        items = [
            {**item._asdict(), "rate": _text(item.rate), "amount": _text(item.amount)}
            for item in self.items
        ]
        return {"total": _text(self.total), "complete": self.complete, "items": items}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Cost":
        """Return the cost that `to_dict` wrote. Raise `PricingError` if `data` is damaged."""
        try:
            cost = cls(map(_read_item, data["items"]))
            written = cost.to_dict()
            intact = all(data[key] == written[key] for key in written)
        except (LookupError, TypeError, ValueError, ArithmeticError):
            intact = False
        if not intact:
            raise PricingError("this is not a cost as to_dict writes it, or its sums do not agree")
        return cost

    def __add__(self, other: "Cost") -> "Cost":
        if not isinstance(other, Cost):
            return NotImplemented
        return Cost(self.items + other.items)

    def __radd__(self, other: int) -> "Cost":
        return self if other == 0 else NotImplemented  # `sum` starts from 0.

    def __eq__(self, other: object) -> bool:  # The order of the items does not matter.
        return isinstance(other, Cost) and set(self.items) == set(other.items)

    def __str__(self) -> str:
        if self.complete:
            return f"${self.total:f}"
        return f"${self.total:f} (incomplete: no price for {', '.join(self.unpriced)})"

    def __repr__(self) -> str:
        return f"<Cost {self}>"


def calculate(
    table: Mapping[str, Any],
    model: str,
    usage_metadata: Mapping[str, Any],
    *,
    at: date | datetime,
    backend: str = "developer",
    location: str = "global",
    tier: str | None = None,
    search_queries: int = 0,
    maps_queries: int = 0,
    hosted_tools: Collection[str] = (),
    answered: bool = False,
) -> Cost:
    """Price one request from the `usageMetadata` of its response.

    - `at` is the day of the request: a date, or a datetime with a time zone.
    - `backend` is "developer" or "vertex". `location` matters on Vertex only.
    - `tier` replaces the tier in the usage. A batch needs "batch", as its rows claim "standard".
    - `search_queries` and `maps_queries` count the queries that the model ran.
    - `hosted_tools` names the other hosted tools that it used, as the API does ("urlContext").
    - `answered` says that the response had content. A usage that does not tell how much is then
      incomplete. Otherwise it is taken to mean no output, as for a blocked prompt or an estimate.

    Raises `PricingError` if the table has no row for the model, or an argument is invalid.
    """
    name, row = find_row(table, model, at=at, backend=backend)
    usage = _camel_keys(usage_metadata)
    counts = _read_counts(usage)
    if not isinstance(location, str) or not isinstance(tier or "", str):
        raise PricingError("location and tier must be strings, such as 'eu' and 'flex'")

    rates = row["rates"]
    if "long_prompt" in row and counts.prompt > row["long_prompt"]["above"]:  # COST-3
        rates = row["long_prompt"]["rates"]
    tier_row = _find_tier(table, tier or usage.get("serviceTier") or usage.get("trafficType"))
    surcharge = "1"
    in_region = backend == "vertex" and location.lower() != "global"
    if in_region and row["regional"] and _utc_day(at) >= table["regional"]["from"]:  # COST-5
        surcharge = table["regional"]["factor"]

    tokens = _split_tokens(usage, counts)
    queries = {"search": _count(search_queries), "maps": _count(maps_queries)}
    if _retrieval_is_free(hosted_tools, any(queries.values())):
        del tokens["tool use"]

    items = []
    for item, quantity in tokens.items():
        if quantity:
            kind = "input" if item == "tool use" else item  # COST-6
            listed, factor = _rate_in_tier(table, name, backend, tier_row, kind, rates)
            items.append(_item(item, quantity, "tokens", _scaled(listed, factor, surcharge)))
    for item, quantity in queries.items():
        if quantity:
            items.append(_grounding(table, row, item, quantity))
    return Cost(items + _unreported(usage, counts, answered))


def find_row(
    table: Mapping[str, Any], model: str, *, at: date | datetime, backend: str = "developer"
) -> tuple[str, Mapping[str, Any]]:
    """Return the model whose rates apply to `model` on that day, and its row of the table."""
    day, name = _utc_day(at), model_name(model)
    if backend not in ("developer", "vertex"):
        raise PricingError(f"backend must be 'developer' or 'vertex', not {backend!r}")
    row = _row_on_day(table, name, backend, day)
    if "billed_as" in row:  # COST-8: another model answers for this id, at its own rates.
        name = row["billed_as"]
        row = {**_row_on_day(table, name, backend, day), **row}
    return name, row


def model_name(model: str) -> str:
    """Return the name under which the tables know a model id (COST-11).

    "models/Gemini-2.5-Pro-001" and "google:gemini-2.5-pro@1" are both "gemini-2.5-pro". This is
    for look-ups only: a request carries the caller's own id.
    """
    if not isinstance(model, str):
        raise PricingError(f"a model id must be a string, not {type(model).__name__}")
    name = model.strip().lower().rpartition("/")[2].removeprefix("google:").partition("@")[0]
    stem, _, revision = name.rpartition("-")
    if stem and len(revision) == 3 and revision.isdecimal():
        return stem
    return name


def prompt_tokens(usage_metadata: Mapping[str, Any]) -> int:
    """Return the size of one request's prompt, cached tokens included, from its `usageMetadata`.

    USAGE-3: Google leaves `promptTokenCount` out when media is given by URL, but the total still
    includes it. With no total either, the result is 0, and the request's cost is incomplete.
    """
    return _read_counts(_camel_keys(usage_metadata)).prompt


# Finding the rates.


def _row_on_day(table: _Json, name: str, backend: str, day: str) -> _Json:
    """Return the one row for a model, back end and day. ISO dates compare as text (COST-2)."""
    rows: list[_Json] = [
        row
        for row in table["rows"]
        if name in row["models"]
        and backend in row["backends"]
        and (row["from"] is None or row["from"] <= day)
        and (row["before"] is None or day < row["before"])
    ]
    if not rows:
        error = PricingError(f"no price for {name!r} on {day} ({backend}) in the price table")
        error.unpriced = name
        raise error
    if len(rows) > 1:
        raise PricingError(f"the price table has {len(rows)} rows for {name!r} on {day}")
    return rows[0]


def _find_tier(table: _Json, reported: object) -> _Json | None:
    """COST-4: return the tier of that name. "flex", "FLEX" and "SERVICE_TIER_FLEX" are one."""
    wanted = str(reported or "standard").lower().removeprefix("service_tier_")
    tiers: list[_Json] = table["tiers"]
    for tier in tiers:
        for spelling in tier["reported_as"]:
            if spelling.lower().removeprefix("service_tier_") == wanted:
                return tier
    return None


def _rate_in_tier(
    table: _Json, name: str, backend: str, tier: _Json | None, kind: str, rates: _Json
) -> tuple[str | None, str]:
    """COST-4: return the rate for one kind of token, or None, and the tier's factor for it."""
    listed = rates.get(kind) or rates.get(_RATE_FALLBACK.get(kind, kind))
    if listed is None or tier is None:
        return None, "1"
    for rule in table["tier_exceptions"]:
        covers_model = name in rule["models"] and backend == rule["backend"]
        if covers_model and tier["name"] in rule["tiers"] and kind in rule["items"]:
            if "factor" in rule:
                return listed, rule["factor"]
            return rule["rate"], "1"
    return listed, tier["factor"]


def _retrieval_is_free(hosted_tools: Collection[str], has_queries: bool) -> bool:
    """COST-6: whether Search or Maps was used, and no other hosted tool."""
    if not hosted_tools:
        return has_queries
    is_list = isinstance(hosted_tools, Collection) and not isinstance(hosted_tools, str)
    if not is_list or not all(isinstance(tool, str) for tool in hosted_tools):
        raise PricingError("hosted_tools must be a list of names, such as ['urlContext']")
    return _FREE_RETRIEVAL.issuperset(hosted_tools)


def _grounding(table: _Json, row: _Json, tool: str, queries: int) -> Item:
    """COST-7: price the queries of "search" or "maps", each one or once for the prompt."""
    for plan in table["grounding"]:
        if plan["name"] == row["grounding"]:
            quantity = queries if plan["unit"] == "queries" else 1
            return _item(tool, quantity, plan["unit"], _scaled(plan[tool]))
    return _item(tool, queries, "queries", None)


# Reading the counts.


class _Counts(NamedTuple):
    """The counts of one request. USAGE-2: the total is the sum of the first four."""

    prompt: int
    tool_use: int
    thoughts: int
    answer: int
    total: int


def _read_counts(usage: _Json) -> _Counts:
    tool_use = _count(usage.get("toolUsePromptTokenCount"))
    thoughts = _count(usage.get("thoughtsTokenCount"))
    answer = _count(usage.get("candidatesTokenCount"))
    total = _count(usage.get("totalTokenCount"))
    if usage.get("promptTokenCount") is None:  # USAGE-3
        prompt = max(total - tool_use - thoughts - answer, 0)
    else:
        prompt = _count(usage["promptTokenCount"])
    return _Counts(prompt, tool_use, thoughts, answer, total)


def _split_tokens(usage: _Json, counts: _Counts) -> dict[str, int]:
    """COST-12: split the counts, which overlap, into items that do not.

    Google's details do not always add up, so no share may exceed the count that it is part of.
    """
    cached = min(_count(usage.get("cachedContentTokenCount")), counts.prompt)
    uncached = counts.prompt - cached
    cached_audio = min(_by_modality(usage, "cacheTokensDetails").get("AUDIO", 0), cached)
    all_audio = _by_modality(usage, "promptTokensDetails").get("AUDIO", 0)
    audio = min(max(all_audio - cached_audio, 0), uncached)
    generated = _by_modality(usage, "candidatesTokensDetails")
    images = min(generated.get("IMAGE", 0), counts.answer)
    speech = min(generated.get("AUDIO", 0), counts.answer - images)
    return {
        "input": uncached - audio,
        "audio input": audio,
        "cached": cached - cached_audio,
        "cached audio": cached_audio,
        "tool use": counts.tool_use,
        "output": counts.answer - images - speech + counts.thoughts,
        "image output": images,
        "audio output": speech,
    }


def _unreported(usage: _Json, counts: _Counts, answered: bool) -> list[Item]:
    """COST-13: return an item with no amount for whatever the usage leaves untold."""
    has_prompt = usage.get("promptTokenCount") is not None
    has_answer = usage.get("candidatesTokenCount") is not None
    has_thoughts = usage.get("thoughtsTokenCount") is not None
    has_total = usage.get("totalTokenCount") is not None

    if not has_prompt and not has_total:
        gap = "unreported input" if has_answer or has_thoughts else "unreported usage"
        return [_item(gap, 1, "requests", None)]
    unexplained = counts.total - counts.prompt - counts.tool_use - counts.thoughts - counts.answer
    if unexplained > 0:
        return [_item("unexplained tokens", unexplained, "tokens", None)]
    # Google sometimes leaves out the answer's count although there is text. That is no gap as
    # long as a total and its parts show that nothing more was billed.
    is_itemised = has_total and (has_prompt or has_thoughts)
    if answered and not has_answer and not is_itemised:
        return [_item("unreported output", 1, "requests", None)]
    return []


def _by_modality(usage: _Json, key: str) -> dict[str, int]:
    """Read a list such as `promptTokensDetails` as, for example, {"TEXT": 9, "AUDIO": 320}."""
    details = usage.get(key)
    if not details:
        return {}
    if not isinstance(details, list):
        raise PricingError(f"{key} must be a list")
    tokens: dict[str, int] = {}
    for detail in map(_camel_keys, details):
        for modality in ("AUDIO", "IMAGE"):  # Every other one has the rate of text.
            if detail.get("modality") == modality:
                tokens[modality] = tokens.get(modality, 0) + _count(detail.get("tokenCount"))
    return tokens


def _count(value: object) -> int:
    if value is None:
        return 0
    if type(value) is not int or not 0 <= value < 2**63:
        raise PricingError(f"a count must be a whole number, not negative; got {value!r}")
    return value


def _camel_keys(fields: Any) -> _Json:
    """Return `fields` with keys as on the wire. Google's SDK writes `prompt_token_count`."""
    if not isinstance(fields, (dict, Mapping)):  # `dict` is by far the quicker to test.
        raise PricingError(f"usage must be a dict like usageMetadata, not {type(fields).__name__}")
    try:
        is_snake_case = "_" in "".join(fields)
    except TypeError:
        raise PricingError("the keys of a usage must be strings") from None
    if not is_snake_case:
        return fields
    return {re.sub("_(.)", lambda m: m[1].upper(), key): value for key, value in fields.items()}


def _utc_day(at: object) -> str:
    """COST-2: return the day in UTC, as the table writes it."""
    if isinstance(at, datetime):
        if at.utcoffset() is None:
            raise PricingError("`at` has no time zone; pass an aware datetime or a date")
        at = at.astimezone(timezone.utc).date()
    if not isinstance(at, date):
        raise PricingError(f"`at` must be a date or an aware datetime, not {at!r}")
    return at.isoformat()


# Exact money.


def _item(name: str, quantity: int, unit: str, rate: Decimal | None) -> Item:
    if rate is None:
        return Item(name, quantity, unit, None, None)
    each = _EXACT.multiply(rate, _MILLIONTH if unit == "tokens" else _THOUSANDTH)
    return Item(name, quantity, unit, rate, _plain(_EXACT.multiply(each, quantity)))


def _read_item(data: _Json) -> Item:
    name, unit, rate = data["name"], data["unit"], data["rate"]
    if rate is not None and not re.fullmatch(r"[0-9]+(\.[0-9]+)?", rate):
        raise PricingError("a rate must be a number in a string")
    if type(data["quantity"]) is not int or data["quantity"] < 0:
        raise PricingError("a quantity must be a whole number")
    return _item(str(name), data["quantity"], str(unit), _scaled(rate))


@functools.lru_cache(maxsize=256)  # It is keyed by the figures themselves, so it is never stale.
def _scaled(rate: str | None, *factors: str) -> Decimal | None:
    """Return a rate from the table times its factors, or None if the rate is not known."""
    if rate is None:
        return None
    return _plain(functools.reduce(_EXACT.multiply, map(Decimal, factors), Decimal(rate)))


def _plain(number: Decimal) -> Decimal:
    """Drop trailing zeros without turning 20 into 2E+1."""
    return _EXACT.add(_EXACT.normalize(number), 0)


def _text(number: Decimal | None) -> str | None:
    return None if number is None else f"{number:f}"
