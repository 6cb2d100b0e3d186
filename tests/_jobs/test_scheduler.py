"""The scheduler's invariants, by the numbers that they have at the top of its file."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from gemini_ref._jobs import scheduler as module
from gemini_ref._jobs.scheduler import Scheduled, Scheduler


def add_finished(scheduler, row):
    row.finished = True
    scheduler.add(row)


def row_of(reserved=0, size=0):
    row = Scheduled()
    row.reserved, row.size = reserved, size
    return row


USUAL = ["add", "start", "charge", "repeat", "finish", "deliver"]
STEP = st.tuples(st.sampled_from([*USUAL * 3, "reuse", "count", "lose"]), st.integers(0, 50))


@settings(max_examples=80)
@given(
    st.integers(1, 4),
    st.just(math.inf) | st.integers(0, 200),
    st.lists(STEP, min_size=40, max_size=120),
    st.integers(0, 240),
)
def test_the_invariants_hold_whatever_happens(concurrency, cap, steps, stop_at):
    scheduler = Scheduler(concurrency, cap, 0, 0)
    added, to_buy, started, finished, delivered = [], [], [], [], []
    most, sending, resting = {}, [], []  # Of the rows in flight, with a request under way or not.
    spent = 0

    for position, (step, number) in enumerate(steps):
        if position == stop_at:
            scheduler.stop()
        is_stopped = position >= stop_at
        in_flight = len(sending) + len(resting)
        could_start = len(started) < len(to_buy) and in_flight < concurrency and not is_stopped
        under_way = sum(most[row] for row in sending)
        has_room = spent + under_way < cap
        assert scheduler.is_tight() != has_room  # 3
        assert scheduler.can_start() == (could_start and has_room)  # 2, 4
        assert scheduler.is_held_back() == (could_start and not has_room and spent < cap)
        assert not (is_stopped and scheduler.wants_row())
        # It never gives up, or sits idle, while a row could still be bought.
        is_capped = spent >= cap and len(started) < len(to_buy)
        assert scheduler.stuck() == (not in_flight and (is_stopped or is_capped))
        assert scheduler.spent == spent and len(scheduler.waiting) <= 4 * concurrency  # 5
        assert spent + under_way < cap + max(most.values(), default=1)  # 3

        if step == "add" and scheduler.wants_row():
            added.append(row := row_of(number + 1))
            most[row] = number + 1
            to_buy.append(row)
            scheduler.add(row)
        elif step == "reuse" and scheduler.wants_row():
            added.append(row := row_of())
            finished.append(row)
            add_finished(scheduler, row)
        elif step == "start" and scheduler.can_start():
            sending.append(row := scheduler.start())
            started.append(row)
            assert started == to_buy[: len(started)]  # 2
        elif step == "count" and sending and most[sending[-1]] < max(most.values()):
            most[sending[-1]] //= 2
            scheduler.reserve(sending[-1], most[sending[-1]])
        elif step in ("charge", "lose") and sending:
            resting.append(row := sending.pop(number % len(sending)))
            cost = min(number, most[row]) if step == "charge" else 0
            spent += cost if step == "charge" else most[row]
            scheduler.charge(row, cost, unreported=step == "lose")
        elif step == "repeat" and resting and has_room and not is_stopped:
            sending.append(row := resting.pop(number % len(resting)))
            most[row] += number
            scheduler.reserve(row, most[row])
        elif step == "finish" and resting:
            finished.append(row := resting.pop(number % len(resting)))
            scheduler.finish(row, size=number)
        elif step == "deliver":
            row = scheduler.deliver()
            due = added[len(delivered) : len(delivered) + 1]
            assert row is (due[0] if due and due[0] in finished else None)  # 1
            delivered += [row] if row else []


def test_the_window_is_bounded_in_rows_and_in_bytes():
    scheduler = Scheduler(2, math.inf, 0, 0)
    scheduler.add(row_of())
    while scheduler.wants_row():
        add_finished(scheduler, row_of(size=20_000))  # A long answer.
    assert len(scheduler.window) == module.WINDOW_ROWS + 2

    scheduler = Scheduler(2, math.inf, 0, 0)
    while scheduler.wants_row():
        scheduler.add(row_of(size=2 * module.WINDOW_BYTES))
    assert len(scheduler.window) == 2
    for row in [scheduler.start(), scheduler.start()]:
        scheduler.finish(row, size=module.WINDOW_BYTES // 4)
    assert scheduler.wants_row()
    add_finished(scheduler, row_of(size=module.WINDOW_BYTES // 2))
    assert not scheduler.wants_row()
    assert scheduler.deliver() and scheduler.wants_row()
    add_finished(scheduler, row_of(size=module.WINDOW_BYTES // 4 - 1))
    assert scheduler.wants_row()
    add_finished(scheduler, row_of(size=1))
    assert not scheduler.wants_row()


def test_four_rows_wait_for_each_worker_until_the_job_stops():
    scheduler = Scheduler(3, math.inf, 0, 0)
    while scheduler.wants_row():
        scheduler.add(row_of())
    assert len(scheduler.waiting) == 12 and scheduler.start() and scheduler.wants_row()
    scheduler.stop()
    assert not scheduler.wants_row()


def test_a_request_that_has_ended_reserves_nothing():
    scheduler = Scheduler(1, 10, 0, 0)
    scheduler.add(row_of(10))
    row = scheduler.start()
    assert scheduler.is_tight()
    scheduler.charge(row, 9, unreported=0)
    assert not scheduler.is_tight()


def test_an_abandoned_row_stops_the_job():
    scheduler = Scheduler(2, math.inf, 0, 0)
    scheduler.add(row_of())
    scheduler.add(row_of())
    scheduler.start()
    scheduler.abandon()
    assert scheduler.stuck() and scheduler.deliver() is None


def test_the_unreported_requests_of_earlier_runs_count_once():
    scheduler = Scheduler(2, 100, spent=5, unreported=3)
    scheduler.add(row_of(10))
    scheduler.add(row_of(20))
    assert scheduler.spent == 35
