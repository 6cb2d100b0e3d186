"""Paid work is saved as it arrives (JOB-10, JOB-13)."""

import contextlib

import pytest
from job_support import DAILY, LONG, ROW_COST, USAGE, outcomes, until_stopped
from support import FLASH, chunk, document, events

import gemini_ref as g
from gemini_ref._jobs import pacing
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY


@pytest.mark.parametrize("token_expires", [False, True])
def test_a_long_answer_goes_on_from_its_checkpoint(gemini, client, journal, token_expires):
    scripted = gemini.long_answer(70_000, token_bytes=100)
    gemini.raw(document({"error": DAILY}, 429))
    options = {"journal": journal, "max_output_tokens": 100_000}
    _, stopped = until_stopped(client.map(LONG, ["Count."], **options))
    gemini.requests.clear()
    if token_expires:
        gemini.error(400, "The token has expired.")
        gemini.long_answer(70_000, token_bytes=100)
    [result] = client.map(LONG, ["Count."], **options)
    assert result.ok and result.reply.text == scripted.text
    resumes = ["continuationToken" in request.body for request in gemini.requests]
    assert resumes == ([True, False, True] if token_expires else [True])
    assert result.cost == stopped.spent + result.reply.cost()


class Hops:
    """A server whose answer takes three hops. `fault(hop)` may return a response in its place."""

    def __init__(self):
        self.bought, self.fault = [], lambda hop: None

    def answer(self, request):
        hop = int(request.body.get("continuationToken", 0))
        if response := self.fault(hop):
            return response
        self.bought.append(hop)
        finish, token = ("CONTINUATION", str(hop + 1)) if hop < 2 else ("STOP", None)
        return events(chunk(str(hop), finish, USAGE, token))


@pytest.fixture
def hops(journal):
    hops = Hops()
    with Server(hops.answer) as server, g.Client(DUMMY_KEY, server.url, backoff=0) as hops.client:
        hops.run = lambda **options: list(hops.client.map(FLASH, ["a"], None, journal, **options))
        yield hops


def refusal(code):
    return document({"error": {"code": code, "message": "The token is not valid."}}, code)


def test_each_hop_is_in_the_journal_before_the_next_is_sent(hops, journal):
    seen = []
    hops.fault = lambda hop: (
        hops.client.plan(FLASH, ["a"], None, journal, each=seen.append) and None
    )
    [result] = hops.run()
    assert [each.reply and each.reply.text for each in seen] == [None, "0", "01"]
    assert [each.cost.total for each in (*seen, result)] == [n * ROW_COST for n in range(4)]


@pytest.mark.parametrize("code", [400, 401, 403, 404, 429, 503])
def test_a_checkpoint_outlasts_a_refusal_of_every_request(hops, code, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_PAUSES", 1)
    hops.fault = lambda hop: hop == 2 and refusal(503)
    hops.run()
    hops.fault = lambda hop: refusal(code)
    with contextlib.suppress(g.JobStopped):
        hops.run(retry_failed=True)
    hops.fault = lambda hop: None
    [result] = hops.run()
    assert result.reply.text == "012" and hops.bought == [0, 1, 2]
    assert result.cost.total == 3 * ROW_COST


@pytest.mark.parametrize("code", [401, 429, 503])
def test_a_fault_that_cannot_be_the_tokens_starts_nothing_anew(hops, code, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_PAUSES", 1)
    hops.fault = lambda hop: hop == 2 and refusal(code)
    for _ in range(2):
        with contextlib.suppress(g.JobStopped):
            hops.run()
    assert hops.bought == [0, 1]


@pytest.mark.parametrize(
    "response",
    [
        refusal(400),
        refusal(404),
        events({"error": {"code": 400}}),
        events(chunk("again", "CONTINUATION", USAGE, "1")),
    ],
    ids=["400", "404", "in the stream", "in a circle"],
)
def test_a_token_that_leads_nowhere_does_not_block_its_row_for_good(hops, response):
    hops.fault = lambda hop: hop == 1 and refusal(503)
    hops.run()
    hops.fault = lambda hop: hop == 1 and hops.bought == [0] and response
    [result] = hops.run()
    assert result.reply.text == "012" and hops.bought == [0, 0, 1, 2]


def test_the_jobs_cost_has_both_the_try_with_a_token_and_that_without(hops, journal):
    hops.fault = lambda hop: hop == 1 and refusal(503)
    hops.run()
    circle = events(chunk("again", "CONTINUATION", USAGE, "1"))
    hops.fault = lambda hop: hop == 1 and hops.bought == [0] and circle
    job = hops.client.map(FLASH, ["a"], journal=journal)
    assert [result.cost.total for result in job] == [job.cost().total] == [5 * ROW_COST]


def test_a_row_that_fails_shows_the_hops_that_are_paid_for(hops):
    hops.fault = lambda hop: hop == 2 and refusal(503)
    assert [hops.run(max_retries=0)[0].reply.text for _ in range(2)] == ["01", "01"]


def test_a_hop_over_the_size_limit_starts_nothing_anew(hops):
    hops.fault = lambda hop: hop == 1 and refusal(503)
    hops.run()
    hops.fault = lambda hop: hop == 1 and events(chunk("x" * 5000, "STOP", USAGE))
    assert hops.run(max_response_bytes=1000)[0].error.over_limit and hops.bought == [0]


def test_a_last_hop_that_was_whole_before_a_refusal_starts_nothing_anew(hops):
    hops.fault = lambda hop: hop == 1 and refusal(503)
    hops.run()
    whole = events(chunk("1", "STOP", USAGE), {"error": {"code": 400}})
    hops.fault = lambda hop: hop == 1 and whole
    assert hops.run()[0].reply.text == "01" and hops.bought == [0]


def test_a_run_that_got_further_keeps_its_new_checkpoint(hops):
    for failing, code in [(1, 503), (2, 400), (None, None)]:
        hops.fault = lambda hop, failing=failing, code=code: hop == failing and refusal(code)
        [result] = hops.run()
    assert result.reply.text == "012" and hops.bought == [0, 1, 2]


def test_a_higher_budget_goes_on_from_where_a_long_answer_ran_out(gemini, client, journal):
    scripted = gemini.long_answer(3000, token_bytes=100)
    assert outcomes(client.map(LONG, ["Count."], journal=journal, max_tokens=1000)) == "-"
    [result] = client.map(LONG, ["Count."], journal=journal, max_tokens=5000)
    assert result.reply.text == scripted.text and result.reply.usage.output_tokens == 2000


def test_retry_failed_goes_on_from_a_pause(hops):
    assert outcomes(hops.run(automatic_continuation=False)) == "-" and outcomes(hops.run()) == "f"
    assert hops.run(retry_failed=True)[0].reply.text == "012" and hops.bought == [0, 1, 2]
