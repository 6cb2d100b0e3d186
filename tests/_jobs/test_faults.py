"""One row's fault is one row's (JOB-4)."""

import contextlib
import dataclasses
import itertools
import socket
import threading

import pytest
from job_support import DAILY, ROW_COST, USAGE, WAIT, asked, outcomes, prompts, until_stopped
from support import FLASH, document, until

import gemini_ref as g
from gemini_ref._jobs import faults, pacing, purchase
from gemini_ref.testing import DUMMY_KEY


def reason(name):
    return [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": name}]


@pytest.mark.parametrize(
    "error",
    [
        {"code": 400, "details": reason("API_KEY_INVALID")},
        {"code": 403, "details": reason("SERVICE_DISABLED")},
        {"code": 403, "details": reason("ACCESS_TOKEN_SCOPE_INSUFFICIENT")},
        {"code": 403, "details": reason("CREDENTIALS_MISSING")},
        {"code": 403, "details": reason("CONSUMER_SUSPENDED")},
        {"code": 401},
        {"code": 402},
        {"code": 407},
        {"code": 429, "details": [{"retryDelay": "7200s"}]},
        DAILY,
    ],
)
def test_a_fault_that_every_row_would_share_stops_the_job(gemini, client, script, journal, error):
    job = client.map(FLASH, prompts(50), journal=journal, concurrency=2)
    script["p1"] = lambda: until(lambda: job._scheduler.stopped) or gemini.reply("1", usage=USAGE)
    script["p2"] = lambda: document({"error": error}, error["code"])
    results, stopped = until_stopped(job)
    assert [result.ok for result in results] == [True, True]  # The one in flight was waited for.
    assert (stopped.error.code, stopped.rows_done, stopped.rows_left) == (error["code"], 2, 48)
    assert stopped.rows == (2,) and "(row 3)" in str(stopped)
    assert stopped.spent.total == 2 * ROW_COST and len(asked(gemini)) == 3
    script.clear()
    assert outcomes(client.map(FLASH, prompts(4), journal=journal)) == "rr++"


@pytest.mark.parametrize("code", [302, 400, 403, 404, 409, 413, 422, 500, 501])
def test_any_other_refusal_is_its_rows_own_whatever_it_says(gemini, client, script, journal, code):
    words = ["API key not valid.", "models/x is not found", "User location is not supported"]
    script.update({text: lambda text=text: gemini.error(code, text) for text in words})
    items = ["a", *words, "b"]
    assert outcomes(client.map(FLASH, items, journal=journal, max_retries=0)) == "+---+"
    script.clear()
    assert outcomes(client.map(FLASH, items, journal=journal)) == "r+++r"


@pytest.mark.parametrize("code", [400, 404, 500])
def test_a_long_run_of_failures_stops_the_job_but_not_for_good(
    gemini, client, script, journal, code
):
    bad = prompts(100)[1:-1]
    script.update(dict.fromkeys(bad, lambda: gemini.error(code)))
    options = {"journal": journal, "concurrency": 1, "max_retries": 0}
    results, stopped = until_stopped(client.map(FLASH, prompts(100), **options))
    assert 21 <= len(results) < 40 and stopped.error.code == code
    assert stopped.rows == tuple(range(1, 21)) and "20 rows, from row 2 to row 21" in str(stopped)
    for _ in range(4):
        with contextlib.suppress(g.JobStopped):
            results = list(client.map(FLASH, prompts(100), **options))
    assert len(results) == 100 and results[-1].ok


def test_any_answer_ends_a_run_of_failures_and_an_invalid_row_is_no_part_of_one(
    gemini, client, script
):
    script.update(bad=lambda: gemini.error(400), cut=lambda: gemini.reply(finish_reason="SAFETY"))
    items = [*["bad"] * 19, "cut", *["bad"] * 19, *[42] * 30, *["good"] * 50]
    assert outcomes(client.map(FLASH, items, concurrency=2)) == "-" * 69 + "+" * 50


def test_a_row_over_the_quota_of_a_minute_fails_alone(gemini, client, script, journal, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_PAUSES", 3)
    script["p1"] = lambda: gemini.error(429)
    assert outcomes(client.map(FLASH, prompts(4), journal=journal)) == "+-++"
    assert outcomes(client.map(FLASH, prompts(4), journal=journal)) == "r-rr"


def test_a_row_that_is_refused_while_others_pass_is_given_up(gemini, client, script, monkeypatch):
    monkeypatch.setattr(purchase, "MAX_PAUSES", 2)
    script["a"] = lambda: gemini.error(429)
    assert outcomes(client.map(FLASH, ["a"])) == "-" and len(gemini.requests) == 4


def test_a_429_is_not_waited_out_past_the_deadline(gemini, client):
    gemini.error(429, retry_after=300)
    assert outcomes(client.map(FLASH, ["a"], deadline=100)) == "-"


def test_a_429_that_never_passes_stops_the_job(gemini, client, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_PAUSES", 3)
    gemini.answer_with(lambda request: gemini.error(429))
    results, stopped = until_stopped(client.map(FLASH, prompts(200)))
    assert not any(result.ok for result in results) and stopped.error.code == 429


def test_a_dead_network_or_a_closed_client_stops_the_job(client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with g.Client(DUMMY_KEY, url, max_retries=0) as dead:
            results, stopped = until_stopped(dead.map(FLASH, (p for p in prompts(1000))))
    assert not results and type(stopped.error) is g.NetworkError and stopped.rows_left is None
    assert "Left: at least" in str(stopped)
    job = client.map(FLASH, ["a"])
    client.close()
    assert "closed" in str(until_stopped(job)[1])


def test_a_token_function_that_fails_is_a_fault_of_the_network(gemini):
    failures = {5, 9}
    calls = itertools.count()

    def token():
        if next(calls) in failures:
            raise ConnectionError
        return "a-dummy-token"

    url = f"http://127.0.0.1:{gemini.port}"
    with g.Client.vertex(token, "p", base_url=url, backoff=0) as client:
        assert outcomes(client.map(FLASH, prompts(20))) == "+" * 20
        failures = range(1000)
        assert type(until_stopped(client.map(FLASH, ["a"]))[1].error) is g.NetworkError
        failures, token_is_no_text = (), g.Client.vertex(lambda: 5, "p", base_url=url)
    with token_is_no_text as client:
        assert type(until_stopped(client.map(FLASH, ["a"]))[1].error) is g.InvalidRequest


def test_a_fault_in_the_callers_type_ends_the_job_and_the_answer_is_kept(client, script, journal):
    @dataclasses.dataclass
    class Fussy:
        def __post_init__(self):
            if raises:
                raise KeyboardInterrupt

    raises, script["a"] = True, lambda: "{}"
    with pytest.raises(KeyboardInterrupt):
        list(client.map(FLASH, ["a"], journal=journal, response_schema=Fussy))
    raises = False
    assert outcomes(client.map(FLASH, ["a"], journal=journal, response_schema=Fussy)) == "r"


def test_a_job_that_feeds_another_keeps_its_own_figures(client, script):
    first = client.map(FLASH, prompts(5), concurrency=1, max_cost=2 * ROW_COST)
    results, stopped = until_stopped(client.map(FLASH, first, lambda result: result.reply.text))
    assert len(results) == 2 and stopped.rows_left == 3 and str(stopped).count("Spent") == 1


def test_the_error_says_what_is_done_and_left_although_the_items_have_no_length(client, script):
    def items():
        yield from prompts(4)
        has_read.set()
        until(lambda: job._scheduler.stopped)
        yield 42

    has_read = threading.Event()
    script["p2"] = lambda: has_read.wait(WAIT) and document({"error": {}}, 401)
    job = client.map(FLASH, items(), concurrency=1)
    stopped = until_stopped(job)[1]
    assert str(stopped).endswith(f"Spent: {stopped.spent}. Rows done: 3. Left: at least 2.")
    assert "3 rows done" in repr(job)


def test_an_error_names_the_first_and_last_of_its_rows(gemini, client, monkeypatch):
    monkeypatch.setattr(faults, "LONG_RUN", 2)
    gemini.answer_with(lambda request: gemini.error(400))
    stopped = until_stopped(client.map(FLASH, map(str, itertools.count()), concurrency=1))[1]
    assert "(2 rows, from row 1 to row 2)" in str(stopped)
