"""The most that a request can use and cost, known before it is sent (JOB-7)."""

from __future__ import annotations

import re
from decimal import Context, Decimal
from typing import NamedTuple

from .._errors import InvalidRequest
from .._request.prepare import Request
from .._rules import lookup, profiles
from ..pricing import Cost
from ..wire import Json, field
from .arguments import Arguments
from .saved import UNKNOWN_MODEL, Room

EXACT = Context(prec=60)
# Input whose size says nothing of its tokens: a URI, a cache, or inline data that is not text.
_MEDIA = re.compile(
    rb'"(?:file_?[Dd]ata":|cached_?[Cc]ontent":|mime_?[Tt]ype":"(?!text/|application/json))'
)
_STEP = 32  # Input is priced in steps of so many tokens, so that few sizes need pricing.


class Bound(NamedTuple):
    """The most tokens that one request can be billed for."""

    input_tokens: int
    output_tokens: int
    has_media: bool

    def of_hop(self) -> Bound:
        """Return the bound of a later hop, which is billed for the answer so far as input."""
        return self._replace(input_tokens=self.input_tokens + self.output_tokens)


class Bounds:
    """Works out the bounds of one job's requests, and prices them."""

    def __init__(self, arguments: Arguments) -> None:
        self._session, self._model = arguments.session, arguments.model
        endpoint, options = self._session.endpoint, arguments.options
        self.profile = profiles.profile(
            self._model, backend=endpoint.backend, tables=self._session.tables
        )
        self._window = self.profile.input_limit or self._session.tables["models"]["assumed_window"]
        tier = options.get("service_tier") or field(options.get("extra_body"), "serviceTier")
        self.tier = "batch" if arguments.batch else str(tier or "standard")
        self._prices: dict[Bound, Decimal] = {}
        self._is_capped = arguments.max_cost is not None
        try:
            self.reservation(Bound(1, 1, has_media=False), hop=False)
        except InvalidRequest as error:
            problem = f"a cap on cost needs a model with a price: {error.problem}"
            raise InvalidRequest(problem, option=error.option, advice=error.advice) from None

    def room(self, request: Request, options: Json) -> Room:
        """Return what the answer is allowed. With no budget, that is all that the model has."""
        budget = field(field(options, "generationConfig"), "maxOutputTokens")
        if type(budget) is not int or budget < 1:
            budget = self.profile.output_limit or self._window
        return Room(budget, request.policy.max_response_bytes)

    def of(self, request: Request, options: Json, room: Room) -> Bound:
        """Return the bound of a row's first request. A token of text takes at least one byte."""
        has_media = _MEDIA.search(request.body) is not None
        candidates = field(field(options, "generationConfig"), "candidateCount")
        output = room.output_tokens * (candidates if type(candidates) is int else 1)
        return Bound(self._window if has_media else len(request.body), output, has_media)

    def reservation(self, first: Bound, *, hop: bool) -> int:
        """Return what a request of a row reserves, in `units`. With no cap, that is nothing."""
        return units(self.price(first.of_hop() if hop else first)) if self._is_capped else 0

    def price(self, bound: Bound) -> Decimal:
        """Return a bound in dollars. Raises `InvalidRequest` if the model has no price."""
        steps = -(-bound.input_tokens // _STEP)
        bound = Bound(min(steps * _STEP, self._window), bound.output_tokens, bound.has_media)
        if bound not in self._prices:
            self._prices[bound] = self._dearest(bound)
        return self._prices[bound]

    def _dearest(self, bound: Bound) -> Decimal:
        """Price every token as the dearest kind for which the model has a rate."""
        costs = [
            self._cost(bound, heard, made)
            for heard in (("TEXT", "AUDIO") if bound.has_media else ("TEXT",))
            for made in ("TEXT", "IMAGE", "AUDIO")
        ]
        totals = [cost.total for cost in costs if cost.complete]
        if not totals:
            raise InvalidRequest(f"{self._model} has no price for {', '.join(costs[0].unpriced)}")
        return max(totals)

    def _cost(self, bound: Bound, heard: str, made: str) -> Cost:
        usage = {
            "promptTokenCount": bound.input_tokens,
            "promptTokensDetails": [{"modality": heard, "tokenCount": bound.input_tokens}],
            "candidatesTokenCount": bound.output_tokens,
            "candidatesTokensDetails": [{"modality": made, "tokenCount": bound.output_tokens}],
        }
        endpoint = self._session.endpoint
        return lookup.cost(
            self._model,
            usage,
            backend=endpoint.backend,
            location=endpoint.location,
            tier=self.tier,
            tables=self._session.tables,
        )


def unreported(cost: Cost) -> int:
    """Return how many requests in a cost were accepted, and did not say what they used."""
    return sum(item.quantity for item in cost.items if item.unit == "requests")


def has_no_price(cost: Cost) -> bool:
    """Whether a cost holds counts for which no rate is known."""
    return any(
        item.rate is None and (item.unit != "requests" or item.name == UNKNOWN_MODEL.name)
        for item in cost.items
    )


def units(dollars: Decimal) -> int:
    """Return an amount in the scheduler's unit, which is small enough for any rate."""
    return int(dollars.scaleb(18, EXACT))
