"""Properties of the tables. Each is a function of them, so that damaged ones can be tried too."""

import datetime
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FLASH, counts, table

import gemini_ref as g
from gemini_ref import pricing, thinking

NAMES = ("models", "thinking", "prices", "outcomes")
ORDER = ["MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH"]
LEVELS = ["minimal", "low", "medium", "high", "xhigh", "max"]
BACKENDS = ("developer", "vertex")
KNOWN = [row["id"] for row in table("models")["rows"]]
ids = st.sampled_from(KNOWN) | st.from_regex(
    r"(gemini|gemma)-[0-9]{1,2}(\.[0-9])?(-(flash|pro|lite|image|tts|neon|latest)){0,3}",
    fullmatch=True,
)


def bundled():
    return {name: table(name) for name in NAMES}


SOUND = bundled()


def sent(tables, model):
    return [thinking.resolve(tables["thinking"], model, level) or {} for level in LEVELS]


def never_falls(tables, model):
    configs = sent(tables, model)
    assert all(len(config) <= 1 for config in configs)
    ranks = [c.get("thinkingBudget") or ORDER.index(c["thinkingLevel"]) for c in configs if c]
    assert ranks == sorted(ranks)


def level_is_accepted(tables, model):
    own = g.Tables(models=tables["models"])
    for backend in BACKENDS:
        accepted = g.profile(model, backend=backend, tables=own)
        levels = {config.get("thinkingLevel") for config in sent(tables, model)}
        if levels == {None}:  # It is sent budgets.
            least, greatest = accepted.budget_range or (1, 10**9)
            assert accepted.thinking_budget
            assert all(least <= c["thinkingBudget"] <= greatest for c in sent(tables, model))
        else:
            assert levels == set(accepted.thinking_levels)


def has_one_price(tables, model, day=None):
    rows = tables["prices"]["rows"]
    edges = [datetime.date.fromisoformat(r[k]) for r in rows for k in ("from", "before") if r[k]]
    days = [day] if day else {edge - datetime.timedelta(n) for edge in edges for n in (0, 1)}
    for backend in BACKENDS:
        for at in days:
            row = pricing.find_row(tables["prices"], model, at=at, backend=backend)[1]
            assert {"input", "cached", "output"} <= row["rates"].keys() or "No list price" in row[
                "note"
            ]


def has_sources(tables, model=None):
    for content in tables.values():
        for key in ("rows", "tiers", "tier_exceptions", "grounding"):
            for row in content.get(key, []):
                assert row["source"] and datetime.date.fromisoformat(row["read"])


def covers(outcomes, reasons):
    assert set(reasons) <= {row["reason"] for row in outcomes["rows"]}


@given(ids)
def test_the_level_sent_never_falls_as_the_asked_level_rises(model):
    never_falls(SOUND, model)


@given(
    ids,
    st.sampled_from([None, "off", *LEVELS]),
    st.none() | st.integers(-1, 99),
    st.sampled_from([None, "level", "budget"]),
)
def test_never_a_level_with_a_budget(model, level, budget, force):
    try:
        config = g.thinking_config(model, level, budget=budget, force=force) or {}
    except g.InvalidRequest:
        assert budget is not None and (level or force == "level")
    else:
        assert not {"thinkingLevel", "thinkingBudget"} <= config.keys()


@given(
    ids,
    st.sampled_from(
        ["", " google:", "models/", "projects/p/locations/l/publishers/google/models/"]
    ),
    st.sampled_from(["", " ", "@001", "@a@b"]),
    st.sampled_from([str, str.upper]),
)
def test_every_spelling_of_an_id_resolves_alike(model, prefix, suffix, case):
    spelled = prefix + case(model) + suffix
    assert sent(SOUND, spelled) == sent(SOUND, model)
    assert g.profile(spelled) == g.profile(model)
    if model in KNOWN:
        assert g.cost(spelled, counts(9, 9)) == g.cost(model, counts(9, 9))
        revised = prefix + case(model) + "-001" + suffix
        assert g.profile(revised) == g.profile(model)
        assert g.cost(revised, counts(9, 9)) == g.cost(model, counts(9, 9))


@given(st.sampled_from(SOUND["prices"]["rows"]))
def test_rates_are_in_a_sensible_order(row):
    rates = {kind: Decimal(rate) for kind, rate in row.get("rates", {}).items()}
    if rates:
        assert rates.get("cached", 0) < rates["input"] < rates["output"]
        assert rates.get("image output", rates["output"]) >= rates["output"]
    for kind, rate in row.get("long_prompt", {}).get("rates", {}).items():
        assert Decimal(rate) > rates[kind]


@given(st.sampled_from(KNOWN), st.dates())
def test_every_model_has_one_price_on_any_day_or_is_marked(model, day):
    has_one_price(SOUND, model, day)


@pytest.mark.parametrize("model", KNOWN)
def test_each_known_model(model):
    level_is_accepted(SOUND, model)
    has_one_price(SOUND, model)


def test_the_bundled_tables_pass_the_check_for_a_callers_and_name_their_sources():
    assert g.Tables(**bundled())["prices"] == table("prices")
    has_sources(bundled())


def test_every_finish_reason_in_googles_schemas_has_an_outcome(schema_folder):
    reasons = [
        reason
        for path in schema_folder.glob("*.json")
        for schema in json.loads(path.read_bytes())["schemas"].values()
        for reason in schema.get("properties", {}).get("finishReason", {}).get("enum", [])
    ]
    assert "CONTINUATION" in reasons
    covers(table("outcomes"), reasons)
    with pytest.raises(AssertionError):
        covers({"rows": table("outcomes")["rows"][1:]}, reasons)


def flash_row(tables):
    return next(row for row in tables["prices"]["rows"] if FLASH in row["models"])


def scale(tables):
    return tables["thinking"]["scales"]["low-to-high"]["values"]


@pytest.mark.parametrize(
    ("check", "damage"),
    [
        (never_falls, lambda t: scale(t).update(max="LOW")),
        (level_is_accepted, lambda t: scale(t).update(minimal="MINIMAL")),
        (has_one_price, lambda t: flash_row(t).update(before="2026-12-31")),
        (has_one_price, lambda t: flash_row(t).update(before="2027-01-02")),
        (has_one_price, lambda t: flash_row(t)["models"].remove(FLASH)),
        (has_one_price, lambda t: flash_row(t).update(rates={}, note="")),
        (has_sources, lambda t: flash_row(t).update(source="")),
    ],
)
def test_a_damaged_table_fails_its_check(check, damage):
    tables = bundled()
    check(tables, FLASH)
    damage(tables)
    with pytest.raises((AssertionError, pricing.PricingError)):
        check(tables, FLASH)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda t: flash_row(t)["rates"].update(input=0.75), r"rows\[5\].rates.input is 0.75"),
        (lambda t: flash_row(t).update(before="1/1/2027"), "a date such as"),
        (lambda t: flash_row(t).pop("grounding"), "lacks 'grounding'"),
        (lambda t: t["prices"].update(format=2), '"format": 1'),
        (lambda t: t["thinking"]["rows"][0].update(pattern="("), "regular expression"),
        (lambda t: scale(t).pop("max"), "lacks 'max'"),
        (lambda t: t["models"]["rows"][0].update(served_by={"vertex": "x"}), "lacks 'x'"),
        (lambda t: t["outcomes"]["rows"][0].update(stop="fine"), "one of stop"),
    ],
)
def test_a_slip_in_a_callers_table_is_named(damage, cause):
    tables = bundled()
    damage(tables)
    with pytest.raises(g.InvalidRequest, match=cause):
        g.Tables(**tables)


def test_a_new_price_needs_no_release(gemini, tmp_path):
    tables = bundled()
    for row in tables["prices"]["rows"]:
        row.get("rates", {}).update(input="100")
    path = tmp_path / "prices.json"
    path.write_text(json.dumps(tables["prices"], indent=1), "utf-8-sig", newline="\r\n")
    gemini.reply("a", usage=counts(1_000_000))
    with gemini.client(tables=g.Tables(prices=path)) as client:
        assert client.generate(FLASH, "Hi").cost().total == 100
    with pytest.raises(g.InvalidRequest, match="cannot read the table"):
        g.Tables(prices=tmp_path / "missing.json")


def test_a_thinking_table_with_no_row_for_a_model_says_so():
    with pytest.raises(thinking.ThinkingError, match="no row"):
        thinking.resolve({**table("thinking"), "rows": []}, FLASH, "low")
    with pytest.raises(thinking.ThinkingError, match="unknown thinking level 3"):
        thinking.resolve(table("thinking"), FLASH, 3)


def test_the_shapes_name_the_tools_and_inputs_that_a_profile_knows():
    shapes, tools = table("shapes"), table("tools")["rows"]
    usual, choices = shapes["rows"][0]["usual"], shapes["choices"]
    listed = [tool["name"] for tool in tools if tool["listed"]]
    assert usual["hosted_tools"] == listed and choices["listed tool"] == sorted(listed)
    assert set(listed) <= set(choices["hosted tool"]) <= {tool["name"] for tool in tools}
    inputs = list(g.profile("alias").inputs)
    assert usual["inputs"] == inputs and choices["kind of input"] == sorted(inputs)
