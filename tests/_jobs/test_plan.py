"""`client.plan`: what a run would do, and that looking changes nothing (JOB-21)."""

import datetime
import decimal
import os

import pytest
from job_support import LONG, ROW_COST, USAGE, asked, outcomes, priced, prompts
from support import FLASH, chunk, counts, events, table

import gemini_ref as g


def test_a_plan_tells_what_the_run_then_does(gemini, client, script, journal):
    script["cut"] = lambda: gemini.reply("cu", finish_reason="MAX_TOKENS", usage=USAGE)
    script["refused"] = lambda: gemini.error(400)
    list(client.map(FLASH, ["a", "cut", "refused"], journal=journal, max_tokens=300))
    asked(gemini)
    before = journal.read_bytes()

    items, shown = ["a", "cut", "refused", 42, "a", "b"], []
    plan = client.plan(FLASH, items, journal=journal, max_tokens=300, each=shown.append)
    assert plan[:5] == (6, 1, 2, 0, 3) and outcomes(shown) == "rf----"
    kinds = [type(None), g.StopError, g.APIError, g.InvalidRequest, g.JobStopped, g.JobStopped]
    assert [type(result.error) for result in shown] == kinds
    for more in ({"max_tokens": 300, "retry_failed": True}, {"max_tokens": 5000}):
        assert client.plan(FLASH, items, journal=journal, **more)[:5] == (6, 1, 1, 0, 4)
    client.plan(FLASH, ["cut"], journal=journal, retry_failed=True, each=shown.append)
    assert outcomes(shown[-1:]) == "f" and shown[-1].reply.text == "cu"
    assert not gemini.requests and journal.read_bytes() == before

    list(client.map(FLASH, items, journal=journal, max_tokens=300))
    assert len(gemini.requests) == plan.to_buy


def test_a_plan_notes_no_upload(client, journal):
    list(client.map(FLASH, ["a"], journal=journal))
    before, film = journal.read_bytes(), client.files.upload(b"film", mime_type="video/mp4")
    assert client.plan(FLASH, [[film, "a"]], journal=journal).to_buy == 1
    assert journal.read_bytes() == before


def test_a_plan_makes_no_journal(client, journal):
    plan = client.plan(FLASH, prompts(3), journal=journal)
    assert plan[:6] == (3, 0, 0, 0, 3, None) and not os.listdir(journal.parent)
    assert client.plan(FLASH, []) == (0,) * 7
    journal.touch()
    assert client.plan(FLASH, prompts(3), journal=journal) == plan and not journal.read_bytes()


def test_the_expected_cost_goes_by_these_rows_answers_in_the_tier_asked_for(
    gemini, client, script, journal
):
    script["other"] = lambda: gemini.reply("An essay.", usage=counts(5, 60_000))
    script["p1"] = lambda: events(chunk("An answer with no counts says nothing.", "STOP"))
    list(client.map(FLASH, ["other", *prompts(2)], journal=journal))
    with decimal.localcontext(decimal.Context(prec=2)):
        plan = client.plan(FLASH, prompts(1003), journal=journal)
    assert str(plan.expected_cost) == str((1001 * ROW_COST).normalize())
    assert (
        client.plan(FLASH, prompts(10), journal=journal, batch=True).expected_cost == 4 * ROW_COST
    )
    assert client.plan(FLASH, prompts(2), journal=journal)[-2:] == (0, 0)
    low = client.plan(FLASH, prompts(10), journal=journal, max_tokens=1)
    assert low.expected_cost == low.highest_cost < ROW_COST


def test_the_expected_cost_goes_by_todays_rates(gemini, script, journal, monkeypatch):
    class Later(datetime.datetime):
        @classmethod
        def now(cls, zone):
            return cls(2999, 1, 1, tzinfo=zone)

    rows = [
        {"models": [FLASH], "rates": {"input": rate, "output": "0"}, edge: "2999-01-01"}
        for rate, edge in [("2000", "before"), ("1000", "from")]
    ]
    tables = g.Tables(prices={"format": 1, "extends": "bundled", "rows": rows})
    with gemini.client(tables=tables) as client:
        item = "a" * 1000
        assert [result.cost.total for result in client.map(FLASH, [item], journal=journal)] == [2]
        monkeypatch.setattr("gemini_ref._jobs.plan.datetime", Later)
        assert client.plan(FLASH, [item, item], journal=journal).expected_cost == 1


def test_the_highest_cost_is_a_close_bound_for_text_and_the_window_for_media(client):
    budget = g.cost(FLASH, counts(0, 10_000)).total
    highest = client.plan(FLASH, prompts(10), max_tokens=1000).highest_cost
    assert budget < highest < budget * 11 / 10
    assert (
        client.plan(FLASH, prompts(10), None, "j", batch=True, max_tokens=1000)[-1] == highest / 2
    )
    video = client.plan(FLASH, [g.part("https://example.com/a.mp4")], max_tokens=1000)
    assert video.highest_cost >= g.cost(FLASH, counts(1_048_576, 1000)).total


@pytest.mark.parametrize("unary", [False, True])
def test_the_highest_cost_covers_every_hop(gemini, client, unary):
    gemini.long_answer(140_000, token_bytes=100)
    options = {"max_tokens": 140_000, "unary": unary}
    plan = client.plan(LONG, ["Count."], **options)
    [result] = client.map(LONG, ["Count."], **options)
    assert result.cost.total <= plan.highest_cost < 2 * result.cost.total


@pytest.mark.parametrize(
    ("options", "hops"),
    [
        ({"max_tokens": 65_536}, 1),
        ({"max_tokens": 65_537}, 2),
        ({"max_tokens": 65_537, "unary": True}, 3),
    ],
)
def test_each_of_several_hops_may_be_billed_for_the_whole_answer_as_input(gemini, options, hops):
    budget = options["max_tokens"]
    with gemini.client(tables=priced(LONG, 10**6, output=str(10**7))) as client:
        highest = client.plan(LONG, ["a"], **options).highest_cost
    prompt = (highest - 10 * budget) / hops - (budget if hops > 1 else 0)
    assert 50 < prompt < 200  # A token for each byte of the request.


def test_a_row_with_a_checkpoint_may_be_billed_for_its_answer_as_input(gemini, journal):
    gemini.raw(events(chunk("A", "CONTINUATION", USAGE, "dG9r")))
    gemini.error(400)
    with gemini.client(tables=priced(FLASH, 10**6)) as client:
        list(client.map(FLASH, ["a"], journal=journal))
        assert 5000 < client.plan(FLASH, ["a"], None, journal, max_tokens=5000).highest_cost < 5200


def test_the_highest_cost_goes_by_the_back_end_the_region_and_the_dearest_input(gemini):
    def highest(model, item, **where):
        with g.Client.vertex(lambda: "dummy", "p", base_url=gemini.url, **where) as client:
            return client.plan(model, [item], max_tokens=1).highest_cost

    assert highest(FLASH, "a", location="us") == highest(FLASH, "a") * 11 / 10
    # There, a million tokens of sound cost $1, and a million of output $2.50.
    video = g.part("https://example.com/a.mp4")
    assert highest("gemini-2.5-flash", video) == decimal.Decimal("1.0485785")
    assert highest(LONG, "a", service_tier="flex") is None  # It has no rate there.


@pytest.mark.parametrize(("backend", "limit"), [("client", 1000), ("vertex_client", 2000)])
def test_with_no_budget_the_highest_cost_goes_by_the_models_own_limit(gemini, backend, limit):
    [row] = [row for row in table("models")["rows"] if row["id"] == FLASH]
    row = {**row, "output_limit": 1000, "by_backend": {"vertex": {"output_limit": 2000}}}
    models = {"format": 1, "extends": "bundled", "rows": [row]}
    tables = g.Tables(models=models, prices=priced(FLASH, 0, output=str(10**6))["prices"])
    with getattr(gemini, backend)(tables=tables) as client:
        assert client.plan(FLASH, ["a"]).highest_cost == limit
        assert client.plan(FLASH, ["a"], max_tokens=1).highest_cost == 1


@pytest.mark.parametrize("dearest", ["output", "image output", "audio output"])
def test_the_highest_cost_goes_by_the_dearest_kind_of_output(gemini, dearest):
    rates = {"output": "1", "image output": "1", "audio output": "1", dearest: str(10**6)}
    with gemini.client(tables=priced(FLASH, 0, **rates)) as client:
        assert client.plan(FLASH, ["a"], max_tokens=7).highest_cost == 7


def test_only_media_may_be_sound_and_an_unknown_window_is_the_assumed_one(gemini):
    window, video = table("models")["assumed_window"], g.part("https://example.com/a.mp4")
    models = {"format": 1, "extends": "bundled", "rows": [{"id": FLASH, "input_limit": None}]}
    prices = priced(FLASH, 0, **{"audio input": str(10**6)})["prices"]
    with gemini.client(tables=g.Tables(models=models, prices=prices)) as client:
        assert client.plan(FLASH, ["a"]).highest_cost == 0
        assert client.plan(FLASH, [video], max_tokens=1).highest_cost == window


def test_what_cannot_be_known_is_none(client, journal):
    assert client.plan(FLASH, ["a"], tools=[g.tools.google_search()]).highest_cost is None
    list(client.map("my-alias", ["a"], journal=journal))
    assert client.plan("my-alias", ["a", "b"], journal=journal).highest_cost is None


def test_a_plan_ends_no_job(client, script, journal):
    job = client.map(FLASH, prompts(3), journal=journal)
    results = iter(job)
    next(results)
    assert client.plan(FLASH, prompts(1), journal=journal).reused == 1
    assert client.plan(FLASH, prompts(1), journal=journal).reused == 1 and outcomes(results) == "++"
