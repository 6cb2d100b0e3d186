"""How long a batch's job waits, and how often it asks Google, on a clock that sleeping moves."""

import itertools
import threading

import pytest
from job_support import DAILY, WAIT, Killed, outcomes, until_stopped
from support import document

import gemini_ref as g
from gemini_ref._jobs.batch import sender
from gemini_ref.testing import Response


class Google:
    """Notes the time of each request about batches. `on[kind]()` may return another response."""

    def __init__(self, batches, clock):
        self.times = {"create": [], "cancel": [], "list": [], "look": [], "other": []}
        self.on, self._clock, self._respond = {}, clock, batches.respond
        batches.respond = self.respond

    def respond(self, request, url):
        kinds = {":batchGen": "create", ":cancel": "cancel", "batches/": "look", "batches": "list"}
        kind = next((kinds[mark] for mark in kinds if mark in request.path), "other")
        self.times[kind].append(self._clock.now)
        return (kind in self.on and self.on[kind]()) or self._respond(request, url)


@pytest.fixture
def google(batches, clock):
    return Google(batches, clock)


def refusal(code, **more):
    return document({"error": {"code": code, **more}}, code)


def test_the_pause_between_looks_is_a_quarter_of_the_wait_so_far_and_a_minute_at_most(
    google, batches, clock, start
):
    google.on["look"] = lambda: setattr(batches.faults, "hold", clock.now < 700)
    assert outcomes(start("a", backoff=1)) == "+"
    looks = google.times["look"]
    assert looks[0] == 0 and len(looks) < 60
    for before, after in itertools.pairwise(looks):
        assert after - before == pytest.approx(min(max(before / 4, 0.02), 60))


@pytest.mark.parametrize(("is_local", "looks"), [(True, 16), (False, 11)])
def test_only_a_server_on_this_machine_is_not_spared_when_there_is_no_backoff(
    google, batches, clock, start, monkeypatch, is_local, looks
):
    monkeypatch.setattr("gemini_ref._jobs.identity.is_loopback", lambda host: is_local)
    google.on["look"] = lambda: setattr(batches.faults, "hold", clock.now < 0.29)
    assert outcomes(start("a", backoff=0)) == "+" and len(google.times["look"]) == looks


def test_a_wait_ends_at_the_tenth_failed_look_in_a_row(google, batches, start):
    batches.faults.hold = True
    answers = iter([*[503] * 9, None, *[503] * 9, None])
    google.on["look"] = lambda: next(answers, 503) and refusal(503)
    assert until_stopped(start("a", max_retries=0))[1].error.code == 503
    assert len(google.times["look"]) == 30


def test_results_may_be_named_ten_minutes_late(google, batches, clock, start):
    batches.faults.late_results = 1000
    assert "no file of results" in str(until_stopped(start("a", backoff=1))[1])
    assert google.times["look"][-2] < 600 < clock.now


def test_each_batch_has_its_own_ten_minutes(google, batches, clock, start):
    def look():
        batches.faults.hold = 0 < len(ended()) < 2 and clock.now < 700
        if (count := len(ended())) < 2:
            batches.faults.late_results = int(count == 0 or not batches.faults.hold)

    def ended():
        return [batch for batch in batches.made.values() if batch.ended]

    start("a"), start("b")
    google.on["look"] = look
    assert outcomes(start("ab", backoff=1)) == "++" and clock.now > 700


@pytest.mark.parametrize(("takes", "waiting"), [(25, 0), (40, 1)])
def test_cancel_waits_half_a_minute_for_the_end(google, batches, clock, start, takes, waiting):
    job = start("a", backoff=1)
    clock.now = 1000
    google.on["cancel"] = lambda: document({})
    google.on["look"] = lambda: setattr(batches.faults, "hold", clock.now < 1000 + takes)
    assert job.cancel() == 1 and google.times["look"][-2] < 1000 + min(takes, 30) <= clock.now
    assert start("").cancel() == waiting


@pytest.mark.parametrize("how", ["cancel", "leave"])
def test_another_thread_ends_a_wait_at_once(batches, clock, start, how):
    def end():
        with job:
            return how == "cancel" and job.cancel()

    def progress(report):
        thread = threading.Thread(target=job.cancel if how == "cancel" else end, daemon=True)
        thread.start()
        thread.join(WAIT)
        assert not thread.is_alive()

    batches.faults.hold = True
    job = start("a", progress=progress)
    assert list(job) == [] and clock.now == 0
    [batch] = batches.made.values()
    assert batch.state == ("CANCELLED" if how == "cancel" else "RUNNING")


@pytest.mark.parametrize(
    ("response", "retries", "times"),
    [
        (refusal(400), 2, [0, 0, 0]),  # Both rows, and then each alone.
        (refusal(429), 2, [0, 2, 6, 14, 22]),  # The halves have no retries of their own.
        (refusal(429), 5, [0, 2, 6, 14, 30, 62, 94, 126]),
        (refusal(429, details=[{"retryDelay": "5s"}]), 0, [0, 7, 14]),
        (refusal(429, details=[{"retryDelay": "500s"}]), 0, [0, 62, 124]),
    ],
)
def test_a_refused_batch_is_sent_again_after_a_backoff(google, start, response, retries, times):
    google.on["create"] = lambda: response
    assert outcomes(start("ab", backoff=1, max_retries=retries)) == "--"
    assert google.times["create"] == pytest.approx(times) and not google.times["list"]


def test_a_batch_whose_request_never_arrived_is_sent_again(google, batches, start):
    drops = [Response(status=0, end="drop")]
    google.on["create"] = lambda: drops and drops.pop()
    assert outcomes(start("a")) == "+" and len(batches.made) == 1 and not drops


def test_a_daily_quota_is_not_taken_for_a_batch_that_is_too_large(google, start):
    google.on["create"] = lambda: refusal(**DAILY)
    with pytest.raises(g.JobStopped, match="429"):
        start("ab")
    assert google.times["create"] == [0]


@pytest.mark.parametrize(("backoff", "patience"), [(1, 60), (0, 2), (100, 600)])
def test_a_batch_that_may_exist_is_looked_for_before_it_is_sent_again(
    google, batches, start, backoff, patience
):
    batches.faults.refused_creates = [503]
    start("a", backoff=backoff)
    looks = google.times["list"]
    assert looks[:13] == pytest.approx([patience * n / 12 for n in range(13)]) and len(looks) < 15
    assert google.times["create"] == pytest.approx([0, looks[-1] + 2 * backoff])


@pytest.mark.parametrize(("later", "looks_on"), [(159, True), (161, False)])
def test_one_look_is_enough_if_the_request_was_sent_long_ago(
    google, clock, start, monkeypatch, later, looks_on
):
    """The request cannot take longer than its time-out, nor the listing longer than a minute."""

    def die(*arguments):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(sender.BatchService, "create", die)
        start("a")
    clock.now += later
    start("a", backoff=1, timeout=100)
    assert (len(google.times["list"]) > 1) == looks_on
    assert google.times["create"] == google.times["list"][-1:]
