"""`client.map` on this machine, through real sockets."""

import dataclasses
import itertools
import os
import shutil
import socket
import sqlite3
import threading
import time
from decimal import Decimal

import pytest
from support import FLASH, ROOT, chunk, counts, document, events

import gemini_ref as g
from gemini_ref._jobs import faults, pacing, workers
from gemini_ref.testing import DUMMY_KEY

LONG = "gemini-4-carbon"
USAGE = counts(1000, 200)
ROW_COST = g.cost(FLASH, USAGE).total
WAIT = 20  # Only a test that is failing waits this long.


@dataclasses.dataclass
class Ticket:
    urgent: bool


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "job.db"


@pytest.fixture
def script(gemini):
    """Answer a prompt in capitals, unless this dict has a function for it."""
    special = {}

    def answer(request):
        if request.prompt in special:
            return special[request.prompt]()
        return gemini.reply(request.prompt.upper(), usage=USAGE)

    gemini.answer_with(answer)
    return special


def prompts(count):
    return [f"p{number}" for number in range(count)]


def asked(gemini):
    found = [request.prompt for request in gemini.requests]
    gemini.requests.clear()
    return found


def until_stopped(job):
    results = []
    with pytest.raises(g.JobStopped) as caught:
        results.extend(job)
    return results, caught.value


def test_results_come_in_order_while_workers_run_far_ahead_of_a_slow_row(gemini, client, script):
    last_asked = threading.Event()
    script["p0"] = lambda: "P0" if last_asked.wait(WAIT) else "the rest waited for this row"
    script["p149"] = lambda: last_asked.set() or "P149"
    items = [{"text": text} for text in prompts(150)]
    results = list(client.map(FLASH, iter(items), prompt=lambda row: row["text"], concurrency=3))
    assert [r.reply.text for r in results] == [text.upper() for text in prompts(150)]
    assert all(r.ok and r.item is items[r.index] and not r.reused for r in results)
    assert len({request.connection for request in gemini.requests}) <= 3


def test_a_row_is_the_request_that_generate_sends(gemini, client):
    options = {"system": "Be brief.", "response_schema": Ticket, "thinking_level": "low"}
    reply = client.generate(FLASH, "Hi", **options)
    [result] = client.map(FLASH, ["Hi"], **options)
    first, second = gemini.requests
    assert (first.target, first.data, first.headers) == (second.target, second.data, second.headers)
    assert result.cost == result.reply.cost() == reply.cost() and "JobResult 0" in repr(result)


def test_leaving_an_endless_job_keeps_what_was_in_flight(gemini, client, script, journal):
    numbers = itertools.count()
    job = client.map(FLASH, (f"p{n}" for n in numbers), journal=journal, concurrency=4)
    assert not gemini.requests
    for result in job:
        if result.index == 5:
            break
    bought = asked(gemini)
    assert not [t for t in threading.enumerate() if t.name.startswith("gemini_ref job")]
    assert job.cost().total == len(bought) * ROW_COST
    assert all(result.reused for result in client.map(FLASH, bought, journal=journal))
    with pytest.raises(g.InvalidRequest, match="only once"):
        iter(job)


def test_a_row_that_fails_is_a_result_and_only_passing_failures_are_bought_again(
    gemini, client, script, journal
):
    script.update(
        good=lambda: '{"urgent": true}',
        refused=lambda: gemini.reply("", finish_reason="SAFETY"),
        long=lambda: gemini.reply('{"urgent": true}', finish_reason="MAX_TOKENS"),
        unfit=lambda: '{"urgent": "very"}',
        bad=lambda: gemini.error(400, "Too many tokens."),
        busy=lambda: gemini.error(503),
        cut=lambda: gemini.cut("{"),
    )
    items = [*script, 42]
    expected = [type(None), g.StopError, g.StopError, g.SchemaError, g.APIError, g.APIError]
    expected += [g.NetworkError, g.InvalidRequest]
    runs = []
    for _ in range(2):
        asked(gemini)
        reports = []
        job = client.map(
            FLASH, items, journal=journal, response_schema=Ticket, progress=reports.append
        )
        results = list(job)
        assert [type(result.error) for result in results] == expected
        assert [bool(r.reply and r.reply.ok) for r in results] == [r.ok for r in results]
        assert results[0].reply.json(Ticket) == Ticket(True)
        assert (results[4].error.code, results[4].error.message) == (400, "Too many tokens.")
        assert sum(result.cost for result in results) == job.cost() == reports[-1].cost
        runs.append([str(result.error) for result in results[:6]])
    assert runs[0] == runs[1] and set(asked(gemini)) == {"busy", "cut"}
    assert reports[-1] == g.JobProgress(done=8, failed=7, reused=5, cost=job.cost(), total=8)


def test_a_plain_schema_is_checked_too(client, script):
    script.update(a=lambda: '{"n": 1}', b=lambda: '{"n": 11}', c=lambda: "{", d=lambda: "{}")
    schema = {"type": "object", "properties": {"n": {"maximum": 10}}, "required": ["n"]}
    results = list(client.map(FLASH, list("abcd"), response_schema=schema))
    assert [type(r.error) for r in results] == [type(None), *[g.SchemaError] * 3]
    assert "above 10" in str(results[1].error) and not results[1].reply.ok


def test_an_answer_that_was_whole_before_an_error_is_not_bought_twice(gemini, client, journal):
    gemini.raw(events(chunk("All of it", "STOP", USAGE), {"error": {"code": 503}}))
    for _ in range(2):
        [result] = client.map(FLASH, ["a"], journal=journal)
        assert result.error.code == 503 and result.error.partial.text == "All of it"
    assert len(gemini.requests) == 1


DAILY = {"code": 429, "details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]}


@pytest.mark.parametrize(
    "error",
    [
        {"code": 400, "message": "API key not valid. Please pass a valid API key."},
        {"code": 400, "status": "FAILED_PRECONDITION", "message": "Not in your country."},
        {"code": 401},
        {"code": 403, "message": "CachedContent not found (or permission denied)"},
        {"code": 404, "message": "models/x is not found"},
        {"code": 302},
        {"code": 429, "details": [{"retryDelay": "7200s"}]},
        DAILY,
    ],
)
def test_a_fault_that_every_row_would_share_stops_the_job(gemini, client, script, journal, error):
    refused = threading.Event()
    script["p1"] = lambda: (
        (refused.wait(WAIT) and time.sleep(0.02)) or gemini.reply("1", usage=USAGE)
    )
    script["p2"] = lambda: refused.set() or document({"error": error}, error["code"])
    script.update(dict.fromkeys(prompts(50)[3:], script["p2"]))
    results, stopped = until_stopped(client.map(FLASH, prompts(50), journal=journal, concurrency=2))
    assert [result.ok for result in results] == [True, True]  # The one in flight was waited for.
    assert (stopped.error.code, stopped.rows_done, stopped.rows_left) == (error["code"], 2, 48)
    assert stopped.spent.total == 2 * ROW_COST and len(asked(gemini)) <= 4
    script.clear()
    assert [r.reused for r in client.map(FLASH, prompts(4), journal=journal)] == [1, 1, 0, 0]


def test_a_400_for_each_of_the_first_rows_is_every_rows_fault(gemini, client, script):
    script.update(dict.fromkeys(prompts(200), lambda: gemini.error(400, "Too many states.")))
    results, stopped = until_stopped(client.map(FLASH, prompts(200), concurrency=2))
    assert 25 <= len(results) < 50 and stopped.error.message == "Too many states."
    del script["p3"]
    assert sum(result.ok for result in client.map(FLASH, prompts(60))) == 1


def test_a_file_that_one_row_cannot_read_is_that_rows_fault(gemini, client, script):
    script["a"] = lambda: gemini.error(403, "You do not have permission to access the File abc.")
    file = g.part("https://example.com/v1beta/files/abc", "image/png")
    assert [result.ok for result in client.map(FLASH, [[file, "a"], "b"])] == [False, True]


def test_a_dead_network_or_a_closed_client_stops_the_job(client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with g.Client(DUMMY_KEY, f"http://127.0.0.1:{unused.getsockname()[1]}", backoff=0) as dead:
            results, stopped = until_stopped(dead.map(FLASH, (p for p in prompts(1000))))
    assert not results and type(stopped.error) is g.NetworkError and stopped.rows_left is None
    job = client.map(FLASH, ["a"])
    client.close()
    assert "closed" in str(until_stopped(job)[1])


def test_an_outage_stops_the_job_but_rows_that_always_fail_do_not(gemini, client, script, journal):
    script.update(dict.fromkeys(prompts(15), lambda: gemini.error(500)))
    options = {"journal": journal, "concurrency": 1, "max_retries": 0}
    results, stopped = until_stopped(client.map(FLASH, prompts(20), **options))
    assert len(results) == 10 and stopped.error.code == 500
    assert [r.ok for r in client.map(FLASH, prompts(20), **options)] == [False] * 15 + [True] * 5


def test_a_429_slows_every_row_and_spends_no_retry(gemini, client, script):
    for _ in range(3):
        gemini.error(429, retry_after=0.05)
    assert all(r.ok for r in client.map(FLASH, prompts(3), concurrency=1, max_retries=0))
    times = [request.time for request in gemini.requests]
    assert len(times) == 6 and all(b - a >= 0.05 for a, b in itertools.pairwise(times[:4]))
    gemini.error(429, retry_after=0)
    with pytest.raises(g.APIError, match="429"):
        client.generate(FLASH, "A single call still does not wait.")


def test_a_429_that_never_passes_stops_the_job(gemini, client, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_PAUSES", 3)
    gemini.answer_with(lambda request: gemini.error(429))
    results, stopped = until_stopped(client.map(FLASH, prompts(50)))
    assert not results and stopped.error.code == 429


def test_retries_and_hops_are_paced_as_requests(gemini, client):
    gemini.error(503)
    scripted = gemini.long_answer(70_000, token_bytes=100)
    began = time.monotonic()
    results = client.map(LONG, ["a", "b"], requests_per_minute=1200, max_output_tokens=100_000)
    assert scripted.text in [result.reply.text for result in results]
    times = sorted(request.time for request in gemini.requests)
    assert len(times) == 4 and all(at - began >= n * 0.05 - 0.02 for n, at in enumerate(times))


def test_tokens_are_paced_by_what_the_server_counted(gemini, client, script):
    began = time.monotonic()
    list(client.map(FLASH, prompts(5), tokens_per_minute=1_200_000, concurrency=1))
    assert gemini.requests[-1].time - began >= 3 * 0.05


@pytest.mark.parametrize("concurrency", [1, 8, 50])
def test_the_cap_covers_every_run(gemini, client, script, journal, concurrency):
    options = {"journal": journal, "concurrency": concurrency}
    for cap, rows, bought in [(0, 0, 0), (10, 10, 10), (10, 10, 0), (Decimal("14.5"), 15, 5)]:
        job = client.map(FLASH, prompts(60), max_cost=cap * ROW_COST, **options)
        results, stopped = until_stopped(job)
        assert (len(results), len(asked(gemini))) == (rows, bought)
        assert (stopped.spent.total, stopped.rows_left) == (rows * ROW_COST, 60 - rows)
        assert f"Spent: {stopped.spent}" in str(stopped) and stopped.error is None
    assert len(list(client.map(FLASH, prompts(15), max_cost=0, **options))) == 15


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
    job = client.map("my-alias", ["a"])
    assert all(result.ok for result in job) and not job.cost().complete
    results, stopped = until_stopped(client.map(FLASH, prompts(9), max_cost=1, concurrency=1))
    assert len(results) == 1 and "max_cost cannot be kept" in str(stopped)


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


def test_cancel_ends_a_wait_and_starts_no_retry(gemini, client):
    asked_once = threading.Event()
    gemini.answer_with(lambda request: asked_once.set() or gemini.error(503, retry_after=50))
    job = client.map(FLASH, prompts(5), concurrency=1)
    canceller = threading.Thread(target=lambda: asked_once.wait(WAIT) and job.cancel())
    canceller.start()
    began = time.monotonic()
    assert list(job) == [] and len(gemini.requests) == 1 and time.monotonic() - began < 40
    canceller.join()


def test_ctrl_c_does_not_wait_for_a_slow_row_and_still_saves_it(
    gemini, client, script, journal, monkeypatch
):
    monkeypatch.setattr(workers, "_GRACE_SECONDS", 0)
    slow_asked, release = threading.Event(), threading.Event()
    script["p0"] = lambda: slow_asked.set() or ("slow" if release.wait(WAIT) else "waited for")
    script["p1"] = lambda: slow_asked.wait(WAIT) and "quick"

    def interrupt(progress):
        if progress.done:
            raise KeyboardInterrupt

    before = set(threading.enumerate())
    with (
        pytest.raises(KeyboardInterrupt),
        client.map(FLASH, prompts(2), None, journal, progress=interrupt) as job,
    ):
        list(job)
    release.set()
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon:
            thread.join()
    results = client.map(FLASH, prompts(2), journal=journal)
    assert [(r.reused, r.reply.text) for r in results] == [(True, "slow"), (True, "quick")]


def test_the_callers_own_exception_comes_after_the_rows_before_it(client, script, journal):
    results = []
    with pytest.raises(KeyError, match="text"):
        items = [{"text": "a"}, {"text": "b"}, {}, {"text": "c"}]
        results.extend(client.map(FLASH, items, lambda row: row["text"], journal))
    assert [result.reply.text for result in results] == ["A", "B"]


def test_a_row_is_known_by_its_request_and_its_repeat(gemini, client, journal):
    numbers = itertools.count()
    gemini.answer_with(lambda request: f"{request.prompt}{next(numbers)}")

    def run(items, model=FLASH, **options):
        job = client.map(model, items, journal=journal, concurrency=1, **options)
        return [result.reply.text for result in job]

    assert run(["a", "b", "a"]) == ["a0", "b1", "a2"]
    assert run(["c", "a", "a", "a", "b"], timeout=5) == ["c3", "a0", "a2", "a4", "b1"]
    assert run(["a"], "models/" + FLASH) == ["a0"]
    assert run(["a"], system="Be brief.") == ["a5"] and run(["a"], "gemini-3.6-flash") == ["a6"]


def test_a_simulators_answer_never_passes_for_googles(gemini, client, journal, monkeypatch):
    list(client.map(FLASH, ["a"], journal=journal))
    monkeypatch.setattr("gemini_ref._jobs.rows.is_loopback", lambda host: False)
    assert [result.reused for result in client.map(FLASH, ["a"], journal=journal)] == [False]


def test_the_journal_is_private_and_holds_no_credential(gemini, client, journal):
    gemini.error(400, f"Rejected {DUMMY_KEY} and sesame-1234.")
    headers = {"x-proxy-token": "sesame-1234"}
    list(client.map(FLASH, ["a private prompt", "b"], journal=journal, headers=headers))
    data = journal.read_bytes()
    assert b"Rejected" in data and os.listdir(journal.parent) == ["job.db"]
    assert not [s for s in (DUMMY_KEY, "sesame-1234", "private prompt") if s.encode() in data]
    assert os.name == "nt" or journal.stat().st_mode & 0o077 == 0


def test_what_is_no_journal_of_ours_is_refused_and_left_alone(client, tmp_path, journal):
    (tmp_path / "rows.csv").write_text("id,text\n")
    (tmp_path / "byte").write_text("x")
    list(client.map(FLASH, ["a"], journal=tmp_path / "later.db"))
    list(client.map(FLASH, ["a"], journal=tmp_path / "damaged.db"))
    for name, statement in {
        "other.db": "CREATE TABLE rows (a)",
        "later.db": "PRAGMA user_version = 2",
        "damaged.db": "UPDATE rows SET cost = '['",
    }.items():
        database = sqlite3.connect(tmp_path / name, isolation_level=None)
        database.execute(statement)
        database.close()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in [*before, tmp_path, tmp_path / "no" / "folder.db"]:
        with pytest.raises(g.InvalidRequest, match=r"not a journal|format 2|damaged|cannot save"):
            client.map(FLASH, ["a"], journal=path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}

    with client.map(FLASH, ["a"], journal=journal), pytest.raises(g.InvalidRequest, match="in use"):
        client.map(FLASH, ["a"], journal=journal)
    client.map(FLASH, ["a"], journal=journal)  # A job that is dropped lets go of it too.
    client.map(FLASH, ["a"], journal=journal).cancel()


def test_a_full_disk_stops_the_job_and_the_paid_row_is_delivered(gemini, client, journal):
    gemini.answer_with(lambda request: "x" * 50_000)
    job = client.map(FLASH, prompts(5), journal=journal, concurrency=1)
    job._rows.journal._db.execute("PRAGMA max_page_count = 1")
    results, stopped = until_stopped(job)
    assert len(results) == len(gemini.requests) == 1 and "full" in str(stopped)


def test_a_journal_of_format_1_opens_whole(gemini, client, journal):
    shutil.copy(ROOT / "tests" / "stored" / "journal-1.db", journal)
    job = client.map(FLASH, ["twice", "cut off", "twice", "refused", "busy"], journal=journal)
    assert job.cost().total == Decimal("0.009")
    first, cut, second, refused, busy = job
    assert (first.reply.text, second.reply.text) == ("One é", "Two")
    assert first.cost == first.reply.cost() and first.reply.usage.input_tokens == 1000
    assert cut.reply.stop == "length" and refused.error.code == 400
    assert busy.ok and asked(gemini) == ["busy"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"items": "one prompt"}, "iterable of rows"),
        ({"items": 3}, "iterable of rows"),
        ({"prompt": "Classify: {text}"}, "function"),
        ({"progress": True}, "function"),
        ({"journal": True}, "path"),
        ({"concurrency": 0}, "concurrency"),
        ({"requests_per_minute": 0}, "above 0"),
        ({"tokens_per_minute": "1M"}, "above 0"),
        ({"max_cost": float("nan")}, "0 or more"),
        ({"batch": "yes"}, "True or False"),
        ({"max_cost": 5, "model": "my-alias"}, "needs a model with a price"),
        ({"temperature": 0.5}, "temperature"),
        ({"continuation_token": "abcd"}, "one answer"),
        ({"response_schema": {"unevaluatedItems": False}}, "cannot be checked"),
    ],
)
def test_a_bad_argument_is_refused_at_once(client, journal, arguments, words):
    with pytest.raises(g.InvalidRequest, match=words):
        client.map(**{"model": FLASH, "items": ["a"], "journal": journal, **arguments})
    assert not journal.exists()
