"""The cap is a bound (JOB-7)."""

import contextlib
import logging
import os
import threading
from decimal import Context, Decimal, localcontext

import pytest
from job_support import (
    LONG,
    ROW_COST,
    USAGE,
    WAIT,
    asked,
    gateway,
    outcomes,
    priced,
    prompts,
    until_stopped,
)
from support import FLASH, chunk, counts, document, events, until

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY


@pytest.mark.parametrize("concurrency", [1, 8, 50])
def test_the_cap_covers_every_run(gemini, client, script, journal, concurrency):
    options = {"journal": journal, "concurrency": concurrency}
    for cap, rows, bought in [(0, 0, 0), (10, 10, 10), (10, 10, 0), (Decimal("14.5"), 15, 5)]:
        job = client.map(FLASH, prompts(60), max_cost=cap * ROW_COST, **options)
        results, stopped = until_stopped(job)
        assert (len(results), len(asked(gemini))) == (rows, bought)
        assert (stopped.spent.total, stopped.rows_left) == (rows * ROW_COST, 60 - rows)
        assert f"Spent: {stopped.spent}. Rows done: {rows}. Left: {60 - rows}." in str(stopped)
        assert stopped.option == "max_cost" and stopped.error is None
    assert len(list(client.map(FLASH, prompts(15), max_cost=0, **options))) == 15


def test_the_callers_decimal_context_does_not_round_the_cap(client, script):
    cap = Decimal("2.001") * ROW_COST
    with localcontext(Context(prec=2)):
        results, _ = until_stopped(client.map(FLASH, prompts(9), max_cost=cap, concurrency=1))
    assert len(results) == 3


def test_a_cheap_first_answer_does_not_let_every_worker_overrun_the_cap(gemini, client):
    dear = counts(5, 60_000)

    def answer(request):
        if request.prompt == "p0":
            return gemini.reply("", finish_reason="SAFETY", usage=counts(5, 0))
        return gemini.reply("An essay.", usage=dear, pause=0.05)

    gemini.answer_with(answer)
    row_cost = g.cost(FLASH, dear).total
    _, stopped = until_stopped(client.map(FLASH, prompts(60), max_cost=row_cost, concurrency=50))
    assert stopped.spent.total < 3 * row_cost


def test_failed_attempts_count_against_the_cap(gemini, client, journal):
    gemini.answer_with(lambda request: events(chunk("Hal", usage=USAGE), end="drop"))
    [result] = client.map(FLASH, ["a"], journal=journal, max_retries=1)
    assert result.cost.total == 2 * ROW_COST
    [result] = client.map(FLASH, ["a"], journal=journal, max_retries=1)
    assert result.cost.total == 4 * ROW_COST
    assert not until_stopped(client.map(FLASH, ["b"], journal=journal, max_cost=4 * ROW_COST))[0]


def test_what_has_no_price_is_never_free(gemini, client):
    gemini.answer_with(lambda request: events(chunk("An answer with no counts.", "STOP")))
    job = client.map("my-alias", ["a", "b"], concurrency=1)
    assert outcomes(job) == "++" and not job.cost().complete
    results, stopped = until_stopped(client.map(FLASH, prompts(9), max_cost=1, concurrency=1))
    assert len(results) == 1 and "cannot be kept" in str(stopped) and stopped.option == "max_cost"


def slowly(gemini, usage):
    """Answer so slowly that every row which may start does."""
    gemini.answer_with(lambda request: gemini.reply("An answer.", usage=usage, pause=0.02))


def generated(gemini):
    return sum("countTokens" not in request.path for request in gemini.requests)


def test_costs_that_jump_late_pass_the_cap_by_one_request_at_most(gemini, client):
    dear = counts(5, 1000)

    def answer(request):
        is_late = int(request.prompt[1:]) >= 60
        return gemini.reply("A", usage=dear if is_late else counts(5, 1), pause=0.02 * is_late)

    gemini.answer_with(answer)
    each = g.cost(FLASH, dear).total
    job = client.map(FLASH, prompts(200), max_cost=3 * each, concurrency=40, max_tokens=1000)
    assert 3 * each <= until_stopped(job)[1].spent.total < 4 * each


@pytest.mark.parametrize(
    "tier", [{"service_tier": "priority"}, {"extra_body": {"serviceTier": "priority"}}]
)
def test_the_cap_goes_by_the_tier(gemini, client, tier):
    usage = counts(5, 1000, serviceTier="priority")
    slowly(gemini, usage)
    each = g.cost(FLASH, usage).total
    job = client.map(FLASH, prompts(40), max_cost=5 * each, concurrency=40, max_tokens=1000, **tier)
    assert until_stopped(job)[1].spent.total == 5 * each


@pytest.mark.parametrize(
    ("text", "usage", "options"),
    [
        ("語" * 30_000, counts(90_000, 1), {"max_tokens": 1}),
        ("a", counts(1, 4000), {"max_tokens": 1000, "generation_config": {"candidateCount": 4}}),
    ],
    ids=["text", "candidates"],
)
def test_the_cap_goes_by_the_size_of_the_text_and_by_the_candidates(text, usage, options):
    each = g.cost(FLASH, usage).total
    server = Server(lambda request: events(0.02, chunk("A", "STOP", usage)))
    with server, g.Client(DUMMY_KEY, server.url, strict=False) as client:
        job = client.map(FLASH, [text] * 12, max_cost=2 * each, **options)
        assert until_stopped(job)[1].spent.total == 2 * each


VIDEO = counts(900_000, 300)


@pytest.mark.parametrize("kind", ["uri", "inline", "snake_case", "cache"])
@pytest.mark.parametrize("count", [900_000, None, 0], ids=["counted", "refused", "zero"])
def test_input_whose_size_says_nothing_is_counted_or_reserves_the_window(kind, count):
    def answer(request):
        if "countTokens" not in request.path:
            return events(0.02, chunk("A", "STOP", VIDEO))
        return document({"error": {}}, 400) if count is None else document({"totalTokens": count})

    media, options = {
        "uri": ([g.part("https://example.com/a.mp4")], {}),
        "inline": ([g.part(b"%PDF-1.7", "application/pdf")], {}),
        "snake_case": ([{"inline_data": {"mime_type": "audio/wav", "data": "AAAA"}}], {}),
        "cache": ([], {"cached_content": "cachedContents/a"}),
    }[kind]
    each = g.cost(FLASH, VIDEO).total
    with Server(answer) as server, g.Client(DUMMY_KEY, server.url) as client:
        items = [[*media, text] for text in prompts(12)]
        job = client.map(FLASH, items, max_cost=each * 3 / 2, max_tokens=500, **options)
        assert until_stopped(job)[1].spent.total == 2 * each and generated(server) == 2


@pytest.mark.parametrize(
    "response",
    [document({"error": {}}, 503), document({"totalTokens": "5"}), document({"totalTokens": -1})],
)
def test_a_count_that_fails_is_not_repeated_and_the_window_stays_reserved(response):
    def answer(request):
        return response if "countTokens" in request.path else events(chunk("Hal"), end="drop")

    with Server(answer) as server, g.Client(DUMMY_KEY, server.url, backoff=0) as client:
        video = g.part("https://example.com/a.mp4")
        stopped = until_stopped(client.map(FLASH, [video], max_cost=0.5, max_tokens=1))[1]
    assert stopped.option == "max_cost" and len(server.requests) == 2


def test_small_media_is_counted_so_that_rows_run_at_once(gemini, client, caplog):
    together = threading.Barrier(4, timeout=WAIT)
    gemini.answer_with(lambda request: str(together.wait()))
    items = [[g.part(b"\x89PNG", "image/png"), text] for text in prompts(4)]
    assert outcomes(client.map(FLASH, items, max_cost=0.5, max_tokens=100)) == "++++"
    assert "cap" not in caplog.text
    gemini.requests.clear()
    list(client.map(FLASH, items, max_cost=500)), list(client.map(FLASH, items))
    assert len(gemini.requests) == generated(gemini) == 8  # With room to spare, nothing is counted.


def test_each_retry_and_hop_has_to_pass_the_cap(gemini, client, journal):
    gemini.answer_with(lambda request: events(chunk("Hal", usage=USAGE), end="drop"))
    _, stopped = until_stopped(client.map(FLASH, ["a"], max_cost=4 * ROW_COST, max_retries=9))
    assert stopped.spent.total == 4 * ROW_COST and stopped.option == "max_cost"

    scripted = gemini.long_answer(140_000, token_bytes=100)
    gemini.requests.clear()
    options = {"journal": journal, "max_output_tokens": 200_000}
    until_stopped(client.map(LONG, ["Count."], max_cost=0.01, **options))
    assert len(gemini.requests) == 1
    [result] = client.map(LONG, ["Count."], max_cost=99, **options)
    assert result.reply.text == scripted.text and len(gemini.requests) == 3


def test_a_hop_reserves_the_answer_so_far_as_input():
    """Two rows fit under the cap, and each then sends its whole budget back as input."""
    hop, both_began = counts(1000, 1), threading.Barrier(2, timeout=WAIT)

    def answer(request):
        if "continuationToken" in request.body:
            return events(0.02, chunk("B", "STOP", counts(1000, 1000)))
        both_began.wait()
        return events(chunk("A", "CONTINUATION", hop, "token"))

    cap = (2 * g.cost(FLASH, hop).total) + g.cost(FLASH, counts(900, 1000)).total
    with Server(answer) as server, g.Client(DUMMY_KEY, server.url) as client:
        until_stopped(client.map(FLASH, ["a", "b"], max_cost=cap, max_tokens=1000))
    assert len(server.requests) == 3


def test_an_attempt_with_no_counts_stands_at_its_whole_budget(gemini, client, journal):
    gemini.answer_with(lambda request: events(chunk("Hal"), end="drop"))
    cap = g.cost(FLASH, counts(0, 2500)).total
    options = {"journal": journal, "max_cost": cap, "max_tokens": 1000, "max_retries": 9}
    for _ in range(2):
        _, stopped = until_stopped(client.map(FLASH, ["a"], **options))
        assert len(gemini.requests) == 3 and "3 requests with no counts" in str(stopped)


@pytest.mark.parametrize("item", ["a", g.part("https://example.com/a.mp4")], ids=["text", "media"])
@pytest.mark.parametrize("resumes", [False, True])
def test_only_a_row_with_a_checkpoint_starts_by_reserving_its_budget_as_input(
    journal, item, resumes
):
    """A token of input costs $1, so only an attempt that stands at the budget reaches the cap."""

    def answer(request):
        if "countTokens" in request.path:
            return document({"totalTokens": 5})
        return next(responses, events(chunk("Hal"), end="drop"))

    hop = events(chunk("A", "CONTINUATION", counts(1, 1), "dG9r"))
    responses = iter([hop] * resumes + [document({"error": {}}, 400)])
    options = {"journal": journal, "max_tokens": 5000, "max_retries": 1, "backoff": 0}
    tables = priced(FLASH, 10**6)
    with Server(answer) as server, g.Client(DUMMY_KEY, server.url, tables=tables) as client:
        list(client.map(FLASH, [item], **options))
        server.requests.clear()
        with contextlib.suppress(g.JobStopped):
            list(client.map(FLASH, [item], max_cost=4000, **options))
    assert generated(server) == (1 if resumes else 2)


def test_a_journal_with_rows_that_have_no_price_refuses_a_cap(gemini, client, journal):
    gemini.answer_with(lambda request: events(chunk("A", "STOP", USAGE)))
    list(client.map("my-alias", ["a"], journal=journal))
    with pytest.raises(g.InvalidRequest, match="cannot be kept") as caught:
        client.map(FLASH, ["b"], journal=journal, max_cost=5)
    assert caught.value.option == "max_cost" and os.listdir(journal.parent) == ["job.db"]


@pytest.mark.parametrize("is_trial", [False, True])
def test_rows_get_their_price_once_the_tables_have_it(gemini, journal, is_trial):
    gemini.answer_with(lambda request: events(chunk("A", "STOP", USAGE)))
    with gateway() as (url, _), g.Client(DUMMY_KEY, gemini.url if is_trial else url) as client:
        job = client.map("my-alias", ["a", "b"], journal=journal)
        assert outcomes(job) == "++"
    assert job.cost().items == (("unknown model", 2, "requests", None, None),)
    for rate in (1000, 2000):  # Until a cost is saved with a price, it follows the tables.
        with gemini.client(tables=priced("my-alias", rate)) as client:
            job = client.map("my-alias", ["a", "b"], journal=journal, max_cost=9)
            assert [result.cost.total for result in job] == [rate / 1000] * 2
            assert job.cost().total == rate / 500


def test_an_answer_with_no_counts_does_not_hide_the_cost_of_an_earlier_try(gemini, client, journal):
    gemini.raw(events(chunk("Hal", usage=USAGE), end="drop"))
    gemini.raw(events(chunk("An answer with no counts.", "STOP")))
    for _ in range(3):
        job = client.map(FLASH, ["a"], journal=journal, max_retries=0)
        assert [result.cost.total for result in job] == [job.cost().total] == [ROW_COST]


def test_a_saved_cost_does_not_change_with_the_tables(gemini, client, script, journal):
    list(client.map(FLASH, ["a"], journal=journal))
    with gemini.client(tables=priced(FLASH, 1000)) as later:
        [result] = later.map(FLASH, ["a"], journal=journal)
    assert result.cost.total == ROW_COST


def test_a_cap_that_holds_rows_back_says_so_once_and_names_the_cure(gemini, client, caplog):
    slowly(gemini, USAGE)
    assert outcomes(client.map(FLASH, prompts(8), max_cost=0.1, max_tokens=300)) == "+" * 8
    assert not caplog.records
    assert outcomes(client.map(FLASH, prompts(4), max_cost=0.1)) == "+" * 4
    [record] = caplog.records
    assert record.args[0].option == "max_output_tokens" and "max_output_tokens" in caplog.text


def test_that_notice_reaches_a_script_that_has_no_logging(gemini, client, monkeypatch):
    slowly(gemini, USAGE)
    monkeypatch.setattr(logging.root, "handlers", [])
    with pytest.warns(UserWarning, match="max_output_tokens"):
        list(client.map(FLASH, prompts(4), max_cost=0.1))


def test_a_job_that_is_cancelled_during_a_count_buys_nothing(monkeypatch):
    monkeypatch.setattr("gemini_ref._http.waiting.NAP", 0.01)

    def answer(request):
        job.cancel()
        until(ended.is_set)
        return document({"totalTokens": 5})

    ended = threading.Event()

    with Server(answer) as server, g.Client(DUMMY_KEY, server.url) as client:
        job = client.map(FLASH, [g.part("https://example.com/a.mp4")], max_cost=0.5)
        assert list(job) == [] and generated(server) == 0
        ended.set()
