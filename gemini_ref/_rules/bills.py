"""A bill: all that is needed to price an answer, and none of its text."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple

from .. import pricing
from . import lookup
from .tables import BUNDLED, Tables


class Terms(NamedTuple):
    """What the price of an answer depends on, apart from the response."""

    model: str
    at: datetime  # When the request was made.
    backend: str = "developer"
    location: str = "global"
    hosted_tools: frozenset[str] = frozenset()  # Those that were offered.
    tables: Tables = BUNDLED
    tier: str | None = None  # Replaces the tier that the response reports.


class Bill(NamedTuple):
    """The requests behind one answer, and the terms on which they are priced."""

    terms: Terms
    requests: Sequence[Mapping[str, Any]]  # The usageMetadata of each; empty if none was reported.
    model_version: str | None  # The model that answered.
    pricing_options: Mapping[str, Any]  # From `response.pricing_options`.
    saved_cost: pricing.Cost | None = None  # Of a reply that was saved, with the rates of its day.

    def cost(self, at: date | datetime | None = None) -> pricing.Cost:
        """Return the list price, by default at the rates when the request was made."""
        if at is None and self.saved_cost is not None:
            return self.saved_cost
        if not self.requests:  # As with most bills for failed attempts. It spares a look-up.
            return pricing.Cost()
        terms = self.terms
        if at is None:
            at = terms.at
        model = self._priced_model(at)
        costs = []
        options = self.pricing_options
        for usage in self.requests:  # COST-10: each hop is priced as its own request.
            cost = lookup.cost(
                model,
                usage,
                at,
                backend=terms.backend,
                location=terms.location,
                tier=terms.tier,
                tables=terms.tables,
                **options,
            )
            costs.append(cost)
            options = {**options, "search_queries": 0, "maps_queries": 0}  # They are billed once.
        return _added(costs)

    def _priced_model(self, at: date | datetime) -> str:
        """Return the id that was asked for or, if that is an alias, the one that answered."""
        terms = self.terms
        if self.model_version and self.model_version != terms.model:
            try:
                pricing.find_row(terms.tables["prices"], terms.model, at=at, backend=terms.backend)
            except pricing.PricingError:
                return self.model_version  # COST-8
        return terms.model


def total(bills: Sequence[Bill], at: date | datetime | None) -> pricing.Cost:
    """Return the sum of some bills for one model id."""
    # A request that failed early never learnt what an alias stands for, but another one may have.
    versions = (bill.model_version for bill in reversed(bills) if bill.model_version)
    latest = next(versions, None)
    named = (bill._replace(model_version=bill.model_version or latest) for bill in bills)
    return _added([bill.cost(at) for bill in named])


def _added(costs: Sequence[pricing.Cost]) -> pricing.Cost:
    if len(costs) == 1:
        return costs[0]
    return pricing.Cost(item for cost in costs for item in cost.items)
