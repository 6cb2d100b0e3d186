"""The pacer's invariants, on a clock that the test moves."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemini_ref._jobs.pacing import MAX_PAUSES, Pacer, guess_tokens


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def make(requests=math.inf, tokens=math.inf, backoff=1):
    clock = Clock()
    return Pacer(requests, tokens, backoff, clock), clock


def send(pacer, clock, tokens=1, late=0):
    while delay := pacer.delay(tokens):
        clock.now += max(delay, 1e-9)
    clock.now += late
    return pacer.send(tokens)


STEP = st.tuples(st.sampled_from([*["send"] * 4, "answer", "429", "tick"]), st.integers(0, 50))


@settings(max_examples=60)
@given(
    st.sampled_from([math.inf, 1, 3, 600]),
    st.sampled_from([math.inf, 40, 100]),
    st.sampled_from([0, 1]),
    st.lists(STEP, min_size=20, max_size=60),
)
def test_the_invariants_hold_whatever_happens(requests, tokens, backoff, steps):
    pacer, clock = make(requests, tokens, backoff)
    sent, paused_until = [], 0
    for step, number in steps:
        if step == "send":
            amount = pacer.estimate(number + 1)
            now = send(pacer, clock, amount)
            assert now >= paused_until  # 2
            assert not sent or now - sent[-1][0] >= 60 / requests - 0.02  # 1
            sent.append((now, amount))
            minute = [used for at, used in sent if at + 60 > now]
            assert len(minute) <= requests and (sum(minute) <= tokens or len(minute) == 1)
        elif step == "answer" and sent:
            pacer.answered(sent[-1][1], sent[-1][1], [sent[-1][1]] * (number % 3))
        elif step == "429" and sent:
            pacer.rate_limited(sent[number % len(sent)][0], number)
            paused_until = max(paused_until, clock.now + number)
        elif step == "tick":
            clock.now += number / 2


@pytest.mark.parametrize(
    ("limits", "actual", "seconds"),
    [
        ({"requests": 600}, 100, 100),
        ({"tokens": 60_000}, 100, 100),
        ({"tokens": 60_000}, 700, 700),  # Such as a video that is given by URI.
        ({"tokens": 60_000}, 20, 20),
        ({"requests": 600, "tokens": 60_000}, 20, 100),
    ],
)
def test_the_rate_is_reached_though_workers_wake_late_and_guesses_are_wrong(
    limits, actual, seconds
):
    pacer, clock = make(**limits)
    began = clock.now
    for _ in range(1000):
        tokens = pacer.estimate(100)
        send(pacer, clock, tokens, late=0.008)
        pacer.answered(100, tokens, [actual])
    assert seconds <= clock.now - began <= seconds / 0.97


def test_one_pause_serves_all_the_requests_that_were_under_way_and_the_job_then_speeds_up():
    pacer, clock = make()
    under_way = [send(pacer, clock) for _ in range(30)]
    clock.now += 1
    assert all(pacer.rate_limited(sent_at, 30) for sent_at in under_way)
    assert pacer.delay(1) == 31
    times = []
    for _ in under_way:
        times.append(send(pacer, clock))
        pacer.answered(1, 1, [])
    assert times[1] - times[0] > 1 and times[-1] - times[-2] < 0.2


def test_a_429_that_never_passes_is_given_up_until_there_is_an_answer():
    pacer, clock = make()
    began, pauses = clock.now, 1
    while pacer.rate_limited(send(pacer, clock), 0):
        pauses += 1
    assert pauses == MAX_PAUSES and 600 < clock.now - began < 1200
    pacer.answered(1, 1, [])
    assert pacer.rate_limited(send(pacer, clock), 0)


def test_tokens_that_fill_a_minute_exactly_may_all_be_sent_in_it():
    pacer, clock = make(tokens=100)
    began = clock.now
    times = [send(pacer, clock, tokens) - began for tokens in (50, 50, 50)]
    assert times == pytest.approx([0, 30.3, 60.6], abs=0.03) and pacer.estimate(7) == 7


def test_a_late_request_is_not_followed_by_a_burst():
    pacer, clock = make(requests=60_600)  # One each millisecond.
    send(pacer, clock)
    late = send(pacer, clock, late=5)
    assert send(pacer, clock) - late == pytest.approx(0.0005, rel=0.01)


def test_inline_media_is_not_guessed_by_its_size():
    picture = b'{"data":"%b"}' % (b"A" * 4_000_000)
    assert guess_tokens(b"x" * 4000) == 1000 and 2200 <= guess_tokens(picture * 2) < 2210
    assert 2100 <= guess_tokens(b"x" * 4000 + picture) < 2105
