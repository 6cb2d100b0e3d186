"""`client.plan`: what a run would do, and that looking changes nothing (JOB-21)."""

import decimal
import os

import pytest
from job_support import LONG, ROW_COST, USAGE, asked, outcomes, prompts
from support import FLASH, counts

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
    assert not gemini.requests and journal.read_bytes() == before

    list(client.map(FLASH, items, journal=journal, max_tokens=300))
    assert len(gemini.requests) == plan.to_buy


def test_a_plan_makes_no_journal(client, journal):
    plan = client.plan(FLASH, prompts(3), journal=journal)
    assert plan[:6] == (3, 0, 0, 0, 3, None) and not os.listdir(journal.parent)
    journal.touch()
    assert client.plan(FLASH, prompts(3), journal=journal) == plan and not journal.read_bytes()


def test_the_expected_cost_goes_by_these_rows_answers_in_the_tier_asked_for(
    gemini, client, script, journal
):
    script["other"] = lambda: gemini.reply("An essay.", usage=counts(5, 60_000))
    list(client.map(FLASH, ["other", *prompts(2)], journal=journal))
    with decimal.localcontext(decimal.Context(prec=2)):
        plan = client.plan(FLASH, prompts(1003), journal=journal)
    assert plan.expected_cost == 1001 * ROW_COST
    assert (
        client.plan(FLASH, prompts(10), journal=journal, batch=True).expected_cost == 4 * ROW_COST
    )
    assert client.plan(FLASH, prompts(2), journal=journal)[-2:] == (0, 0)
    low = client.plan(FLASH, prompts(10), journal=journal, max_tokens=1)
    assert low.expected_cost == low.highest_cost < ROW_COST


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
