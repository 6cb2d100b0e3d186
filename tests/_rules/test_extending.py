"""Tables that extend the bundled ones."""

import datetime
import json
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ARGON, FLASH, chunk, counts, events

import gemini_ref as g

NEW = "gemini-3.9-flash"
MILLION_IN = counts(1_000_000, 0)


def extending(name, *rows, **more):
    return g.Tables(**{name: {"format": 1, "extends": "bundled", "rows": list(rows), **more}})


def test_one_row_prices_a_new_model_and_the_others_keep_their_prices():
    tables = extending("prices", {"models": [NEW], "rates": {"input": "2", "output": "8"}})
    assert g.cost(NEW, counts(1_000_000, 500_000), tables=tables).total == 6
    assert g.cost(NEW, MILLION_IN, tier="batch", tables=tables).total == 1
    regional = g.cost(NEW, MILLION_IN, backend="vertex", location="eu", tables=tables)
    assert regional.total == Decimal("2.2")
    assert g.cost(NEW, counts(0, 0), search_queries=2, tables=tables).total == Decimal("0.028")
    assert g.cost(NEW, {**MILLION_IN, "cachedContentTokenCount": 1}, tables=tables).unpriced
    assert g.cost(FLASH, MILLION_IN, tables=tables) == g.cost(FLASH, MILLION_IN)


def test_the_error_for_an_unknown_price_shows_the_row_to_paste(client):
    with pytest.raises(g.InvalidRequest) as caught:
        client.generate(f"models/{NEW}", "Hi").cost()
    assert caught.value.option == "tables" and 'Tables(prices="prices.json")' in str(caught.value)
    shown = re.search(r"\{.*\}", str(caught.value))[0]
    with pytest.raises(g.InvalidRequest, match="a number in a string"):  # It is no price of ours.
        g.Tables(prices=json.loads(shown))
    tables = g.Tables(prices=json.loads(shown.replace("?", "3")))
    assert g.cost(NEW, MILLION_IN, tables=tables).total == 3


def test_a_bad_argument_does_not_ask_for_a_row():
    with pytest.raises(g.InvalidRequest, match=r"not 'azure'$") as caught:
        g.cost(FLASH, MILLION_IN, backend="azure")
    assert caught.value.option != "tables"


def test_a_new_price_for_a_known_model_keeps_its_grounding_and_regions():
    old = "gemini-2.5-flash-lite"
    tables = extending("prices", {"models": [old], "rates": {"input": "1"}})
    terms = {"backend": "vertex", "location": "eu", "search_queries": 2, "tables": tables}
    assert g.cost(old, MILLION_IN, **terms).total == Decimal("1.035")


def test_an_alias_can_be_billed_as_a_model():
    terms = {"backend": "vertex", "location": "eu", "search_queries": 2}
    for model in ARGON, "gemini-2.5-flash-lite":
        tables = extending("prices", {"models": ["ours"], "billed_as": model})
        assert g.cost("ours", MILLION_IN, tables=tables, **terms) == g.cost(
            model, MILLION_IN, **terms
        )


def test_an_alias_with_a_price_on_one_back_end_goes_by_the_model_that_answered_on_the_other(gemini):
    row = {"models": ["ours"], "backends": ["vertex"], "rates": {"input": "7"}}
    tables = extending("prices", row)
    answer = {**chunk("Hi", "STOP", MILLION_IN), "modelVersion": "gemini-3.5-flash-lite"}
    for connect, dollars in (gemini.vertex_client, "7"), (gemini.client, "0.3"):
        gemini.raw(events(answer))
        with connect(tables=tables) as client:
            assert client.generate("ours", "Hi").cost().total == Decimal(dollars)


def test_a_reply_is_priced_on_the_day_of_its_request_and_a_saved_one_as_it_was(gemini, monkeypatch):
    class Later(datetime.datetime):
        @classmethod
        def now(cls, zone):
            return cls(2999, 1, 1, tzinfo=zone)

    rows = [
        {"models": [FLASH], "before": "2999-01-01", "rates": {"input": "7"}},
        {"models": [FLASH], "from": "2999-01-01", "rates": {"input": "9"}},
    ]
    tables = extending("prices", *rows)
    gemini.reply("Hi", usage=MILLION_IN)
    with gemini.client(tables=tables) as client:
        reply = client.generate(FLASH, "Hi")
    monkeypatch.setattr("gemini_ref._rules.lookup.datetime", Later)
    assert (reply.cost().total, g.cost(FLASH, MILLION_IN, tables=tables).total) == (7, 9)
    saved = g.Reply.from_dict(reply.to_dict())
    assert (saved.cost().total, saved.cost(datetime.date(2027, 1, 1)).total) == (7, Decimal("1.5"))


def test_a_prompt_alone_has_a_complete_cost():
    only_prompt = {"promptTokenCount": 5}
    assert g.cost(FLASH, only_prompt).complete
    assert not g.cost(FLASH, only_prompt, answered=True).complete


DAYS = ["2026-11-30", "2026-12-01", "2026-12-15", "2027-01-01", "2027-02-01"]
MODELS = [FLASH, "gemini-3.6-flash", ARGON, "gemini-4-carbon"]
BACKENDS = ["developer", "vertex"]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(MODELS), min_size=1, unique=True),
    st.lists(st.sampled_from(BACKENDS), min_size=1, unique=True),
    st.lists(st.sampled_from(["0", *DAYS, "9"]), min_size=2, max_size=2, unique=True).map(sorted),
)
def test_a_row_wins_exactly_where_it_applies(models, backends, period):
    start, end = (edge if edge in DAYS else None for edge in period)
    row = {"models": models, "backends": backends, "from": start, "before": end}
    tables = extending("prices", {**row, "rates": {"input": "99"}})
    for model in MODELS:
        for backend in BACKENDS:
            for day in ["2020-01-01", *DAYS]:
                asked = {"at": datetime.date.fromisoformat(day), "backend": backend}
                applies = model in models and backend in backends and period[0] <= day < period[1]
                expected = 99 if applies else g.cost(model, MILLION_IN, **asked).total
                assert g.cost(model, MILLION_IN, tables=tables, **asked).total == expected


def test_a_model_row_says_only_what_differs():
    pro = "gemini-3.1-pro-preview"
    rows = [{"id": NEW, "output_limit": 9}, {"id": pro, "penalties": True}]
    tables = extending("models", *rows, {"id": ARGON, "prefill": False})
    new = g.profile(NEW, tables=tables)
    assert (new.known, new.output_limit, new.sampling, new.lacks_tools) == (True, 9, True, ())
    assert g.profile(pro, tables=tables) == g.profile(pro)._replace(penalties=True)
    assert g.profile(ARGON, tables=tables) == g.profile(ARGON)._replace(unconfirmed=())
    assert g.profile(FLASH, tables=tables) == g.profile(FLASH)


def test_a_range_of_budgets_may_be_one_number():
    tables = extending("models", {"id": NEW, "budget_range": [5, 5]})
    assert g.profile(NEW, tables=tables).budget_range == (5, 5)


def test_a_thinking_row_that_an_earlier_one_hides_is_refused():
    row = {"pattern": "ours", "scale": "budget"}
    extending("thinking", {**row, "min_major": 1}, row)
    with pytest.raises(g.InvalidRequest, match=r"rows\[1\] is never reached"):
        extending("thinking", row, {**row, "min_major": 1})


def test_rows_for_thinking_and_outcomes(gemini):
    rows = [{"pattern": pattern, "scale": "minimal-to-xhigh"} for pattern in (NEW, "^gemma-4-")]
    tables = extending("thinking", *rows)
    for model, level in ((NEW, "XHIGH"), ("gemma-4-31b-it", "XHIGH"), (FLASH, "HIGH")):
        assert g.thinking_config(model, "max", tables=tables) == {"thinkingLevel": level}
    rows = [{"reason": reason, "stop": "refusal"} for reason in ("NEW_FILTER", "OTHER")]
    with gemini.client(tables=extending("outcomes", *rows)) as client:
        for reason, stop in (("NEW_FILTER", "refusal"), ("OTHER", "refusal"), ("STOP", "stop")):
            gemini.reply("Hi", finish_reason=reason)
            assert client.generate(FLASH, "Hi").stop == stop


ROW = {"models": [NEW], "rates": {"input": "1"}}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"rows": [ROW]}, 'write "extends": "bundled"'),
        ({"extends": "ours", "rows": [ROW]}, "must be one of bundled"),
        ({"extends": "bundled", "rows": [ROW], "tiers": []}, "unknown field 'tiers'"),
        ({"extends": "bundled", "rows": [ROW, ROW]}, rf"rows\[1\] overlaps rows\[0\].*{NEW}"),
        ({"extends": "bundled", "rows": [{"models": [NEW]}]}, r"rows\[0\] lacks 'rates'"),
        ({"extends": "bundled", "rows": [{"rates": {}}]}, "lacks 'models'"),
        ({"extends": "bundled", "rows": [{**ROW, "from": 2027}]}, "a date such as"),
    ],
)
def test_a_slip_is_named(table, cause):
    with pytest.raises(g.InvalidRequest, match=cause) as caught:
        g.Tables(prices={"format": 1, **table})
    assert caught.value.option == "tables"
