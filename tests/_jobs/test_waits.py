"""When a job on this machine sends its requests, and how its threads wait for each other."""

import dataclasses
import gc
import itertools
import threading
import time
import weakref

import pytest
from job_support import USAGE, WAIT, outcomes, prompts, until_stopped
from support import FLASH, chunk, counts, document, events, until

import gemini_ref as g
from gemini_ref._jobs import gate
from gemini_ref._jobs.scheduler import Scheduler
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY


@pytest.fixture
def pauses(clock):
    """Run rows one by one against these responses. Return the pauses between the requests."""

    def run(responses, items, expected, **options):
        times, responses = [], iter(responses)
        server = Server(lambda request: times.append(clock.now) or next(responses))
        with server, g.Client(DUMMY_KEY, server.url, backoff=0) as client:
            assert outcomes(client.map(FLASH, list(items), concurrency=1, **options)) == expected
        return [after - before for before, after in itertools.pairwise(times)]

    return run


def answer(tokens=1000):
    return events(chunk("A", "STOP", counts(tokens, 1)))


def refusal(code, seconds=0):
    return document({"error": {"details": [{"retryDelay": f"{seconds}s"}]}}, code)


def test_a_429_pauses_ever_longer_and_a_row_fails_after_20_pauses(pauses):
    found = pauses([*[refusal(429)] * 20, answer()], "ab", "-+", backoff=1)
    assert found[:-1] == pytest.approx([1, 2, 4, 8, 16, 32, *[60] * 13], abs=0.001)
    assert found[-1] == pytest.approx(60 / 16)  # The next row only keeps its distance.


def test_an_answer_that_is_not_ok_also_ends_a_run_of_429s(pauses):
    whole_and_then_an_error = events(chunk("A", "STOP", USAGE), {"error": {"code": 503}})
    responses = [refusal(429), refusal(429), whole_and_then_an_error, refusal(429), answer()]
    found = pauses(responses, "ab", "-+", backoff=1)
    assert [found[0], found[1], found[3]] == pytest.approx([1, 2, 1])


def test_a_429_of_ten_minutes_is_waited_out_and_a_longer_one_is_not(gemini, client, pauses):
    assert pauses([refusal(429, 600), answer()], "a", "+", backoff=1) == pytest.approx([601])
    gemini.raw(refusal(429, 601))
    assert until_stopped(client.map(FLASH, ["a"]))[1].error.code == 429


def test_a_retry_waits_as_long_as_the_server_asks(pauses):
    assert pauses([refusal(503, 30), answer()], "a", "+") == pytest.approx([30])


def test_a_limit_of_two_requests_a_minute_is_used(pauses):
    found = pauses([answer()] * 4, "abcd", "++++", requests_per_minute=2)
    assert found == pytest.approx([30.3] * 3, abs=0.03)


@pytest.mark.parametrize("hops", [1, 3])
def test_tokens_beyond_the_guess_are_made_up_for_before_the_next_row(pauses, hops):
    hop = [events(chunk("A", "CONTINUATION", counts(100, 1), str(n))) for n in range(hops - 1)]
    found = pauses([*hop, answer(100), answer()], "ab", "++", tokens_per_minute=600)
    assert sum(found) == pytest.approx(hops * 10.1, abs=0.03)


@pytest.fixture
def no_naps(monkeypatch):
    """A thread that is not woken would now sleep until the test has failed."""
    monkeypatch.setattr(gate, "NAP", WAIT)
    began = time.monotonic()
    yield
    assert time.monotonic() - began < WAIT


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "gemini_ref job"}


def test_a_free_worker_takes_the_next_row_and_its_result_comes_at_once(client, script, no_naps):
    def slowly():
        for number, text in enumerate(prompts(4)):
            yield text
            until(lambda number=number: f"{number + 1} rows done" in repr(job))

    before = workers()
    job = client.map(FLASH, slowly())
    assert [len(workers() - before) for _ in job] == [1] * 4
    assert outcomes(client.map(FLASH, prompts(4), concurrency=1)) == "++++"


def test_the_workers_go_on_while_the_caller_is_busy_with_a_result(gemini, client, script):
    """The cap lets the first row run alone, and then the others together."""
    together = threading.Barrier(3, timeout=WAIT)
    script.update(dict.fromkeys("bcd", lambda: str(together.wait())))

    def items():
        yield [g.part("https://example.com/a.mp4"), "a"]
        yield from "bcd"
        all_read.set()
        until(lambda: "4 rows done" in repr(job))

    all_read, respond = threading.Event(), gemini.store.respond
    gemini.store.respond = lambda *request: all_read.wait(WAIT) and respond(*request)
    job = client.map(FLASH, items(), max_cost=0.5, max_tokens=100)
    assert outcomes(job) == "++++"


def test_a_job_that_waits_keeps_no_core_busy(client, script, monkeypatch):
    """Each look that the caller's thread takes follows some news, or a whole nap."""

    def look(scheduler):
        looks.append(time.monotonic())
        return deliver(scheduler)

    looks, deliver = [], Scheduler.deliver
    monkeypatch.setattr(Scheduler, "deliver", look)
    monkeypatch.setattr(gate, "NAP", 0.002)
    script["slow"] = lambda: until(lambda: len(looks) > 40) or "slow"
    assert outcomes(client.map(FLASH, ["slow", "quick"])) == "++"
    assert looks[-1] - looks[0] > 20 * 0.002


def test_the_items_are_read_four_for_each_worker_ahead(client, script):
    read = []
    job = client.map(FLASH, itertools.count(), lambda n: read.append(n) or str(n), concurrency=1)
    script["0"] = lambda: until(lambda: len(read) >= 4) or str(job.cancel())
    assert list(job) == [] and len(read) <= 5


def test_a_loop_that_is_dropped_in_a_workers_thread_ends_the_job(client, script, journal):
    """The garbage collector runs in whichever thread it likes."""

    @dataclasses.dataclass
    class Dropping:
        def __post_init__(self):
            if has_first.is_set():
                loops.clear()

    has_first = threading.Event()
    script.update(a=lambda: "{}", b=lambda: has_first.wait(WAIT) and "{}")
    options, before = {"journal": journal, "response_schema": Dropping}, workers()
    loops = [iter(client.map(FLASH, ["a", "b"], concurrency=2, **options))]
    next(loops[0])
    has_first.set()
    until(lambda: not workers() - before)
    assert not loops and outcomes(client.map(FLASH, ["a", "b"], **options)) == "rr"


def test_a_job_that_has_ended_is_not_kept_in_memory(client):
    job = client.map(FLASH, ["a"])
    list(job)
    job = weakref.ref(job)
    gc.collect()
    assert job() is None
