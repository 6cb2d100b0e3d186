"""`timeout` and `deadline`, on a clock that the server speeds up once it has had its say.

The limits are a minute, so a slow machine cannot trip one in the wrong place.
"""

import gzip
import socket
import threading
import time

import pytest
from support import ARGON, FLASH, chunk, counts, event, events

import gemini_ref as g
from gemini_ref._http import waiting
from gemini_ref.testing import DUMMY_KEY, Response

MINUTE = 60
TOKEN = "VDE="
HEAD = b"HTTP/1.1 200 OK\r\n"
CHUNKED = HEAD + b"transfer-encoding: chunked\r\n\r\n"
EMPTY_DEFLATE_BLOCK = b"\x00\x00\x00\xff\xff"


class Clock:
    """Stands in for the module `time` where the client waits."""

    def __init__(self):
        self.ahead = self.jumps = 0
        self.sleeps = []

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.ahead += seconds

    def monotonic(self):
        if self.jumps:
            self.jumps -= 1
            self.ahead += 5
        return time.monotonic() + self.ahead

    def spend_a_minute(self):
        """Let each of the next twelve reads or naps take five seconds."""
        self.jumps = 2 * 12  # The clock is read before and after each.

    def silent_after(self, *items, **fields):
        """Return a response that goes silent for a minute after these events."""

        def steps():
            yield from events(*items).steps
            self.spend_a_minute()

        return Response(steps(), end="hang", **fields)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(waiting, "time", Clock())
    return waiting.time


@pytest.fixture
def silent_after(clock, monkeypatch):
    monkeypatch.setattr(waiting, "NAP", 0.001)
    return clock.silent_after


@pytest.mark.parametrize("option", ["timeout", "deadline"])
@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (HEAD + b"x-slow: ", b"a"),
        (CHUNKED, b"0"),
        (CHUNKED, b"2\r\n:\n\r\n"),
        (HEAD + b"content-encoding: gzip\r\n\r\n" + gzip.compress(b"")[:10], EMPTY_DEFLATE_BLOCK),
        (b"", b"H"),
        (b"", b"HTTP/1.1 103 Early Hints\r\n\r\n"),
    ],
    ids=["header", "chunk size", "comments", "gzip", "status line", "early hints"],
)
def test_a_drip_is_timed_out_wherever_it_is(gemini, client, clock, start, piece, option):
    def drip():
        yield start
        clock.spend_a_minute()
        for _ in range(10_000):
            yield from (0.002, piece)

    gemini.raw(Response(drip(), status=0, end="drop"))
    with pytest.raises(g.NetworkError, match="timed out waiting") as caught:
        client.generate(FLASH, "Hi", max_retries=0, **{option: MINUTE})
    assert caught.value.timed_out and caught.value.sent


def test_a_server_that_does_not_read_is_timed_out():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        client = g.Client(DUMMY_KEY, f"http://127.0.0.1:{deaf.getsockname()[1]}", max_retries=0)
        with pytest.raises(g.NetworkError, match="timed out"):  # At whichever step it has reached.
            client.generate(FLASH, "x" * 30_000_000, timeout=0.2)


def test_the_callers_own_time_counts_for_the_deadline_only(gemini, client, clock):
    def slowly(**options):
        def steps():
            yield event(chunk("a"))
            assert back.wait(MINUTE)
            yield event(chunk("b", "STOP"))

        back = threading.Event()
        gemini.raw(Response(steps()))
        texts = client.stream(FLASH, "Hi", **options).iter_text()
        first = next(texts)
        clock.ahead += MINUTE
        back.set()
        return [first, *texts]

    assert slowly(timeout=MINUTE) == ["a", "b"]
    clock.ahead = 0
    with pytest.raises(g.NetworkError, match="timed out") as caught:
        slowly(deadline=MINUTE)
    assert caught.value.partial.text == "a"


def test_a_silence_before_any_status_is_retried(gemini, client, silent_after):
    gemini.raw(silent_after(status=0))
    assert client.generate(FLASH, "Hi", timeout=MINUTE).ok and len(gemini.requests) == 2


@pytest.mark.parametrize(
    ("arrived", "unary"), [(b"", False), (b": ping\n\n", False), (chunk("a"), False), (b"\n", True)]
)
def test_a_silence_after_a_200_is_not_retried(gemini, client, silent_after, arrived, unary):
    gemini.raw(silent_after(arrived))
    with pytest.raises(g.NetworkError, match="timed out") as caught:
        client.generate(FLASH, "Hi", timeout=MINUTE, unary=unary)
    assert len(gemini.requests) == 1 and not caught.value.partial.discarded_cost().complete


@pytest.mark.parametrize(("hop", "text", "token"), [(1, "", None), (2, "A", TOKEN)])
def test_a_hop_that_goes_silent_before_a_checkpoint_is_bought_once(
    gemini, client, silent_after, hop, text, token
):
    if hop == 2:
        gemini.raw(events(chunk("A", "CONTINUATION", counts(1, 1), TOKEN)))
    gemini.raw(silent_after(chunk("B", usage=counts(2, 7))))
    with pytest.raises(g.NetworkError, match="timed out") as caught:
        client.generate(ARGON, "Hi", timeout=MINUTE)
    partial = caught.value.partial
    assert (partial.text, caught.value.continuation_token) == (text, token)
    assert (len(gemini.requests), partial.discarded_usage.output_tokens) == (hop, 7)


def test_a_timeout_after_a_checkpoint_resumes(gemini, client, silent_after):
    gemini.raw(silent_after(chunk("A", token=TOKEN), chunk("B")))
    gemini.raw(events(chunk("B", "STOP", token="VDI=")))
    reply = client.generate(ARGON, "Hi", timeout=MINUTE)
    assert (reply.text, reply.continuation_token) == ("AB", None)


def test_a_retry_comes_no_sooner_than_asked_and_sleeps_in_short_naps(gemini, client, clock):
    gemini.error(503, retry_after=50)
    start = clock.monotonic()
    assert client.generate(FLASH, "Hi").ok
    assert clock.monotonic() - start >= 50
    assert 0 < max(clock.sleeps) < 1  # On Windows, Ctrl-C is noticed only between two.
