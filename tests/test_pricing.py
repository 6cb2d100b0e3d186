import datetime
import decimal
import json
import time
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FLASH, counts, table

import gemini_ref as g
from gemini_ref import pricing

PRICES, DAY = table("prices"), datetime.date(2026, 12, 31)
MODELS = [row["id"] for row in table("models")["rows"]]
number = st.integers(0, 2_000_000)
details = st.lists(
    st.fixed_dictionaries({"modality": st.sampled_from(["AUDIO", "IMAGE"]), "tokenCount": number}),
    max_size=2,
)
usages = st.fixed_dictionaries(
    {
        **dict.fromkeys(["promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount"], number),
        **dict.fromkeys(["cachedContentTokenCount", "toolUsePromptTokenCount"], number),
        **dict.fromkeys(
            ["promptTokensDetails", "cacheTokensDetails", "candidatesTokensDetails"], details
        ),
    }
)
terms = st.fixed_dictionaries(
    {
        "at": st.dates(),
        "backend": st.sampled_from(["developer", "vertex"]),
        "location": st.sampled_from(["global", "eu"]),
        "tier": st.sampled_from([None, "flex", "batch", "priority"]),
    }
)


@given(st.sampled_from(MODELS), usages, terms)
def test_each_token_is_in_one_item_and_the_items_sum_to_the_total(model, usage, terms):
    cost = pricing.calculate(PRICES, model, usage, **terms)
    tokens = sum(v for k, v in usage.items() if k.endswith("Count") and "cached" not in k)
    assert sum(item.quantity for item in cost.items) == tokens
    assert all(item.quantity > 0 for item in cost.items)
    priced = [item for item in cost.items if item.rate is not None]
    assert all(item.amount * 10**6 == item.rate * item.quantity for item in priced)
    assert cost.total == sum(item.amount for item in priced)


@given(st.sampled_from(MODELS), usages, terms)
def test_the_callers_decimal_context_changes_nothing(model, usage, terms):
    expected = pricing.calculate(PRICES, model, usage, **terms)
    with decimal.localcontext(decimal.Context(prec=1, traps=[decimal.Inexact, decimal.Rounded])):
        cost = pricing.calculate(PRICES, model, usage, **terms)
        doubled, text = cost + cost, str(cost)
    assert (cost, text, doubled.total) == (expected, str(expected), 2 * expected.total)


def test_costs_add_up_item_by_item():
    old = g.cost(FLASH, counts(1_000_000), DAY)
    new = g.cost(FLASH, counts(1_000_000), datetime.date(2027, 1, 1))
    assert sum([old, old, new]).items == (
        pricing.Item("input", 2_000_000, "tokens", Decimal("0.75"), Decimal("1.5")),
        pricing.Item("input", 1_000_000, "tokens", Decimal("1.5"), Decimal("1.5")),
    )
    assert old != new and old != old.total
    for mistake in (lambda: old + 1, lambda: 1 + old):
        with pytest.raises(TypeError):
            mistake()


@given(st.lists(st.tuples(st.sampled_from(MODELS), usages), max_size=4), st.randoms())
def test_a_sum_is_the_same_in_any_order(requests, chance):
    costs = [pricing.calculate(PRICES, model, usage, at=DAY) for model, usage in requests]
    assert sum(costs) == sum(chance.sample(costs, len(costs)))


def test_a_cost_prints_plainly_and_says_what_is_missing():
    assert repr(g.cost("gemini-4-argon", counts(0, 1_000_000), DAY)) == "<Cost $20>"
    assert str(g.cost("gemini-4-argon", counts(0, 1_000_000), DAY).total) == "20"
    assert str(g.cost(FLASH, counts(1), DAY)) == "$0.00000075"
    cost = g.cost("gemma-4-31b-it", counts(1, 1), DAY, search_queries=2)
    assert str(cost) == "$0 (incomplete: no price for input, output, search)"
    assert cost.items[-1] == ("search", 2, "queries", None, None)
    assert g.cost(FLASH, {}, DAY).items == (("unreported usage", 1, "requests", None, None),)


def test_the_default_date_is_today():
    today = datetime.datetime.now(datetime.timezone.utc)
    assert g.cost(FLASH, counts(5)) == g.cost(FLASH, counts(5), today)


@pytest.mark.parametrize(
    ("usage", "options", "cause"),
    [
        (counts(1), {"at": "2026-12-31"}, "must be a date"),
        (g.Usage(), {}, "must be a dict"),
        ({"input_tokens": 5}, {"search_queries": -1}, "whole number"),
        (counts("1"), {}, "whole number"),
        (counts(2**63), {}, "whole number"),
        (counts(1, promptTokensDetails={"a": 1}), {}, "must be a list"),
        (counts(1), {"backend": "Vertex"}, "backend must be"),
        ({1: 2}, {}, "keys of a usage"),
        (counts(1), {"location": None}, "must be strings"),
        (counts(1), {"tier": ["flex"]}, "must be strings"),
        (counts(1), {"hosted_tools": "urlContext"}, "list of names"),
        (counts(1), {"hosted_tools": [{"urlContext": {}}]}, "list of names"),
        (counts(1), {"hosted_tools": 1}, "list of names"),
    ],
)
def test_bad_arguments_are_named(usage, options, cause):
    with pytest.raises(g.InvalidRequest, match=cause):
        g.cost(FLASH, usage, **options)


def test_a_total_below_its_parts_gives_no_negative_input():
    cost = g.cost(FLASH, {"totalTokenCount": 1, "candidatesTokenCount": 5}, DAY)
    assert [item.name for item in cost.items] == ["output"]


def test_overlapping_rows_are_refused_rather_than_guessed_between():
    with pytest.raises(pricing.PricingError, match="2 rows"):
        pricing.calculate({**PRICES, "rows": PRICES["rows"] * 2}, FLASH, counts(1), at=DAY)


def test_an_exceptions_factor_replaces_the_tiers():
    rule = {"models": [FLASH], "backend": "developer", "tiers": ["flex"], "items": ["input"]}
    prices = {**PRICES, "tier_exceptions": [{**rule, "factor": "2"}]}
    assert pricing.calculate(prices, FLASH, counts(10**6), at=DAY, tier="flex").total == Decimal(
        "1.5"
    )


@given(st.sampled_from(MODELS), usages, terms, st.integers(0, 3))
def test_a_cost_survives_json(model, usage, terms, queries):
    cost = pricing.calculate(PRICES, model, usage, search_queries=queries, **terms)
    cost += pricing.calculate(PRICES, model, {"thoughtsTokenCount": queries}, **terms)
    back = g.Cost.from_dict(json.loads(json.dumps(cost.to_dict())))
    assert (back, back.total, str(back)) == (cost, cost.total, str(cost))


def test_the_json_form_of_a_cost():
    item = {
        "name": "input",
        "quantity": 1,
        "unit": "tokens",
        "rate": "0.75",
        "amount": "0.00000075",
    }
    data = {"total": "0.00000075", "complete": True, "items": [item]}
    assert g.cost(FLASH, counts(1), DAY).to_dict() == data
    slips = [{"rate": 0.75}, {"rate": "NaN"}, {"quantity": "1"}, {"amount": "1"}, {"name": None}]
    damaged = [None, {}, {**data, "total": "1"}, {**data, "complete": False}]
    for wrong in damaged + [{**data, "items": [{**item, **slip}]} for slip in slips]:
        with pytest.raises(pricing.PricingError, match="not a cost"):
            g.Cost.from_dict(wrong)


@given(st.lists(st.integers(1, 999), min_size=4, max_size=4), st.sets(st.integers(0, 4)))
def test_a_complete_cost_of_an_answer_misses_no_token(parts, left_out):
    names = ["prompt", "candidates", "thoughts", "toolUsePrompt", "total"]
    if 4 in left_out:  # With no total, an absent count of these two can only mean 0.
        left_out -= {2, 3}
    whole = {f"{name}TokenCount": n for name, n in zip(names, [*parts, sum(parts)], strict=True)}
    usage = {key: n for index, (key, n) in enumerate(whole.items()) if index not in left_out}
    cost = pricing.calculate(PRICES, FLASH, usage, at=DAY, answered=True)
    if left_out in (set(), {0}, {4}):
        assert cost == pricing.calculate(PRICES, FLASH, whole, at=DAY)
        assert pricing.prompt_tokens(usage) == parts[0]
    if cost.complete:
        assert sum(item.quantity for item in cost.items) == sum(parts)


@pytest.mark.parametrize(
    ("usage", "gap"),
    [
        ({"candidatesTokenCount": 20}, "unreported input"),
        ({"promptTokenCount": 6}, "unreported output"),
        ({"promptTokenCount": 6, "totalTokenCount": 9}, "unexplained tokens"),
        ({"promptTokenCount": 6, "thoughtsTokenCount": 3, "totalTokenCount": 9}, None),
    ],
)
def test_a_reply_is_complete_only_if_its_input_and_output_were_told(gemini, client, usage, gap):
    gemini.reply("Hi", usage=usage)
    assert client.generate(FLASH, "Hi").cost().unpriced == ((gap,) if gap else ())


def test_a_saved_quantity_is_not_negative():
    def saved(quantity):
        return pricing.Cost([pricing.Item("input", quantity, "tokens", None, None)]).to_dict()

    assert pricing.Cost.from_dict(saved(0)).unpriced == ("input",)
    with pytest.raises(pricing.PricingError):
        pricing.Cost.from_dict(saved(-1))


@pytest.mark.parametrize(
    ("usage", "gaps"),
    [
        ({"thoughtsTokenCount": 5}, [("unreported input", 1, "requests")]),
        ({"promptTokenCount": 5}, [("unreported output", 1, "requests")]),
        ({"promptTokenCount": 5, "totalTokenCount": 6}, [("unexplained tokens", 1, "tokens")]),
        ({"promptTokenCount": 5, "totalTokenCount": 5}, []),
        ({"thoughtsTokenCount": 5, "totalTokenCount": 6}, []),
    ],
)
def test_what_an_answers_usage_leaves_untold(usage, gaps):
    cost = pricing.calculate(PRICES, FLASH, usage, at=DAY, answered=True)
    assert [item[:3] for item in cost.items if item.amount is None] == gaps


def test_a_row_is_the_developer_apis_by_default_and_a_missing_one_is_named():
    assert pricing.find_row(PRICES, "gemini-3.5-flash", at=DAY)[0] == "gemini-3.6-flash"
    with pytest.raises(pricing.PricingError) as caught:
        pricing.find_row(PRICES, "models/New", at=DAY)
    assert caught.value.unpriced == "new"


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="cannot set the machine's time zone")
def test_the_machines_time_zone_does_not_move_the_day(monkeypatch):
    last_second = datetime.datetime(2026, 12, 31, 23, 59, 59, tzinfo=datetime.timezone.utc)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-12")
        time.tzset()
        _, row = pricing.find_row(PRICES, FLASH, at=last_second)
    time.tzset()
    assert row["before"] == "2027-01-01"
