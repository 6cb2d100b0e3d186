"""The scheduler's invariants, on a clock that the test moves."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemini_ref._jobs import scheduler as module
from gemini_ref._jobs.scheduler import Budget, Entry, Limits, Scheduler


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def make(limits, budget=None, spent=0):
    clock = Clock()
    return Scheduler(limits, budget, spent, clock), clock


def entry(guess=1, size=0):
    row = Entry()
    row.guess, row.size = guess, size
    return row


def wait_for(scheduler, clock, row):
    while delay := scheduler.delay(row):
        clock.now += max(delay, 1e-9)


def start_next(scheduler, clock):
    wait_for(scheduler, clock, scheduler.waiting[0])
    return scheduler.start()


STEP = st.tuples(
    st.sampled_from(
        [*["add", "start", "finish", "deliver"] * 4, "reuse", "repeat", "repeat", "429", "tick"]
    ),
    st.integers(0, 50),
)


@settings(max_examples=60)
@given(
    st.builds(
        Limits,
        concurrency=st.integers(1, 4),
        requests_per_minute=st.sampled_from([math.inf, 1, 3, 600]),
        tokens_per_minute=st.sampled_from([math.inf, 40, 100]),
        backoff=st.sampled_from([0, 1]),
    ),
    st.none() | st.builds(Budget, st.integers(0, 300), st.integers(1, 60), st.integers(0, 1)),
    st.lists(STEP, min_size=30, max_size=120),
    st.integers(0, 240),
)
def test_the_invariants_hold_whatever_happens(limits, budget, steps, stop_at):
    scheduler, clock = make(limits, budget)
    added, started, flying, finished, delivered, sent, costs = [], [], [], [], [], [], []
    to_buy, paused_until = [], 0

    def note_request(row):
        assert clock.now >= paused_until  # 4
        if sent:  # 3
            assert clock.now - sent[-1][0] >= 60 / limits.requests_per_minute - 0.02
        sent.append((clock.now, row.tokens))
        minute = [tokens for at, tokens in sent if at + 60 > clock.now]
        assert len(minute) <= limits.requests_per_minute
        assert sum(minute) <= limits.tokens_per_minute or len(minute) == 1

    for position, (step, number) in enumerate(steps):
        if position == stop_at:
            scheduler.stop()
        if position >= stop_at:
            assert not scheduler.can_start() and not scheduler.wants_row()  # 6
        if step == "add" and scheduler.wants_row():
            added.append(entry(number + 1))
            to_buy.append(added[-1])
            scheduler.add(added[-1])
        elif step == "reuse" and scheduler.wants_row():
            added.append(entry())
            finished.append(added[-1])
            scheduler.add_finished(added[-1])
        elif step == "start" and scheduler.can_start():
            if budget:  # 5
                each = max(costs, default=0) or budget.worst_answer
                assert sum(costs) + len(flying) * each < budget.cap
            flying.append(start_next(scheduler, clock))
            started.append(flying[-1])
            note_request(flying[-1])
        elif step == "repeat" and flying and position < stop_at:
            row = flying[number % len(flying)]
            wait_for(scheduler, clock, row)
            scheduler.repeat(row)
            note_request(row)
        elif step == "429" and flying:
            scheduler.rate_limited(flying[number % len(flying)], number)
            paused_until = max(paused_until, clock.now + number)
        elif step == "finish" and flying:
            finished.append(flying.pop(number % len(flying)))
            costs.append(number)
            scheduler.answered(finished[-1], [finished[-1].guess] * (number % 3))
            scheduler.finish(finished[-1], number, size=number)
        elif step == "deliver":
            row = scheduler.deliver()
            due = added[len(delivered) : len(delivered) + 1]
            assert row is (due[0] if due and due[0] in finished else None)  # 1
            delivered += [row] if row else []
        elif step == "tick":
            clock.now += number / 2
        assert started == to_buy[: len(started)] and len(flying) <= limits.concurrency  # 2
        assert len(scheduler.waiting) <= 4 * limits.concurrency  # 7
        assert scheduler.spent == sum(costs)
        # It never gives up, or sits idle, while a row could still be bought.
        capped = budget is not None and sum(costs) >= budget.cap and len(started) < len(to_buy)
        assert scheduler.stuck() == (not flying and (position >= stop_at or capped))


@pytest.mark.parametrize(
    ("limits", "actual", "seconds"),
    [
        (Limits(8, requests_per_minute=600), 100, 100),
        (Limits(8, tokens_per_minute=60_000), 100, 100),
        (Limits(8, tokens_per_minute=60_000), 700, 700),  # Such as a video that is given by URI.
        (Limits(8, tokens_per_minute=60_000), 20, 20),
        (Limits(8, 600, 60_000), 20, 100),
    ],
)
def test_the_rate_is_reached_though_workers_wake_late_and_guesses_are_wrong(
    limits, actual, seconds
):
    scheduler, clock = make(limits)
    began = clock.now
    for _ in range(1000):
        scheduler.add(entry(guess=100))
        wait_for(scheduler, clock, scheduler.waiting[0])
        clock.now += 0.008
        row = scheduler.start()
        scheduler.answered(row, [actual])
        scheduler.finish(row, 0, 0)
    assert seconds <= clock.now - began <= seconds / 0.97


def test_the_window_is_bounded_in_rows_and_in_bytes():
    scheduler, _ = make(Limits(2))
    scheduler.add(entry())
    while scheduler.wants_row():
        scheduler.add_finished(entry())
    assert len(scheduler.window) == module.WINDOW_ROWS + 2

    scheduler, clock = make(Limits(2))
    while scheduler.wants_row():
        scheduler.add(entry(size=2 * module.WINDOW_BYTES))
    assert len(scheduler.window) == 2
    for row in [start_next(scheduler, clock), start_next(scheduler, clock)]:
        scheduler.finish(row, 0, size=10)
    assert scheduler.wants_row()


def test_one_pause_serves_all_the_requests_that_were_under_way_and_the_job_then_speeds_up():
    scheduler, clock = make(Limits(30))
    for _ in range(100):
        scheduler.add(entry())
    rows = [start_next(scheduler, clock) for _ in range(30)]
    clock.now += 1
    assert all(scheduler.rate_limited(row, 30) for row in rows)
    assert scheduler.delay(rows[0]) == 31
    times = []
    for row in rows:
        wait_for(scheduler, clock, row)
        scheduler.repeat(row)
        scheduler.answered(row, [])
        times.append(clock.now)
    assert times[1] - times[0] > 1 and times[-1] - times[-2] < 0.2


def test_a_429_that_never_passes_is_given_up():
    scheduler, clock = make(Limits(1))
    scheduler.add(entry())
    row, began, pauses = scheduler.start(), clock.now, 1
    while scheduler.rate_limited(row, 0):
        wait_for(scheduler, clock, row)
        scheduler.repeat(row)
        pauses += 1
    assert pauses == module.MAX_PAUSES and 600 < clock.now - began < 1200


def test_an_outage_is_failures_with_no_answer_between():
    scheduler, _ = make(Limits(2))
    assert not any(scheduler.failed() for _ in range(module.MIN_FAILURES - 1))
    scheduler.answered(entry(), [])
    assert not any(scheduler.failed() for _ in range(module.MIN_FAILURES - 1))
    assert scheduler.failed()


def test_an_abandoned_row_is_paid_for_and_stops_the_job():
    scheduler, _ = make(Limits(2), spent=5)
    scheduler.add(entry())
    scheduler.add(entry())
    scheduler.abandon(scheduler.start(), 7)
    assert scheduler.spent == 12 and scheduler.stuck() and scheduler.deliver() is None


def test_a_cheap_row_vouches_for_one_more_and_a_slow_row_is_taken_at_its_worst():
    scheduler, clock = make(Limits(50), Budget(cap=100, worst_answer=100, token_price=0))
    for _ in range(100):
        scheduler.add(entry())
    for step in range(4):
        rows = []
        while scheduler.can_start():
            rows.append(scheduler.start())
        clock.now += 1
        assert len(rows) == 2**step
        for row in rows[step == 3 :]:  # One of the last eight goes on.
            scheduler.finish(row, 1, 0)
    assert scheduler.can_start()
    clock.now += 1.5
    assert not scheduler.can_start() and not scheduler.stuck()


def test_a_large_prompt_in_flight_counts_against_the_cap():
    scheduler, _ = make(Limits(2), Budget(cap=1000, worst_answer=1, token_price=1))
    scheduler.add(entry(guess=1000))
    scheduler.add(entry())
    scheduler.start()
    assert not scheduler.can_start() and not scheduler.stuck()
