"""Drives `Turn` against an independent model of the server, with no sockets."""

import collections
import datetime
import random

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import ARGON, CODE, chunk, counts, event

import gemini_ref as g
from gemini_ref._errors import Redactor
from gemini_ref._request.policy import Policy
from gemini_ref._rules.bills import Terms
from gemini_ref._turn import turn as turns
from gemini_ref._turn.batch_row import reply_from_response
from gemini_ref._turn.reply import as_finished
from gemini_ref._turn.retries import Retries

PROMPT = 7
TERMS = Terms(ARGON, datetime.datetime(2026, 12, 31, tzinfo=datetime.timezone.utc))
# What the server model knows about each event that it writes. `end` is where its JSON ends.
Written = collections.namedtuple("Written", "end position usage token finish")


def new_turn(
    clock=lambda: 0, jitter=lambda: 0, token=None, head=(), live=True, delivers=True, **policy
):
    policy = Policy(delivery="live" if live else "committed", **policy)
    return turns.Turn(
        policy,
        TERMS,
        retries=Retries(policy, clock, jitter),
        redactor=Redactor(),
        token=token,
        head=head,
        delivers=delivers,
    )


def api_error(code):
    error = g.APIError(str(code))
    error.retryable = code == 503
    return error


class Machine(RuleBasedStateMachine):
    """The true answer is a list of words, and a token stands for a position in it."""

    @initialize(
        size=st.integers(1, 12),
        hop=st.integers(1, 6),
        retries=st.integers(0, 3),
        live=st.booleans(),
        delivers=st.booleans(),
        automatic=st.sampled_from([True, True, True, False]),
        final=st.sampled_from(["STOP", "STOP", "MAX_TOKENS", "SAFETY"]),
    )
    def start(self, size, hop, retries, live, delivers, automatic, final):
        self.words = [f"{n}é🦊 " for n in range(size)]
        self.hop_size, self.retries, self.final = hop, retries, final
        self.live, self.delivers, self.automatic = live, delivers, automatic
        self.turn = new_turn(
            max_retries=9, max_continuation_retries=retries, long_decode=True, live=live,
            delivers=delivers, automatic_continuation=automatic,
        )  # fmt: skip
        self.delivered = ""
        self.positions = {None: 0}
        self.latest = None  # The latest token that has fully arrived.
        self.billed, self.reported = [], []
        self.requests = self.hops = self.failures = 0
        self.must_end = self.finished = self.unreported = False

    def write(self, start, checkpoints):
        stop = min(start + self.hop_size, len(self.words))
        finish = self.final if stop == len(self.words) else "CONTINUATION"
        data, written = b"", []
        for position in [*range(start + 1, stop + 1), None]:
            last = position is None
            token = None
            if (finish in ("CONTINUATION", "MAX_TOKENS")) if last else position in checkpoints:
                token = f"T{len(self.positions)}"
                self.positions[token] = position or stop
            usage = (PROMPT + start - (not last), (position or stop) - start)
            text = "" if last else self.words[position - 1]
            data += event(chunk(text, last and finish, counts(*usage), token))
            written.append(Written(len(data) - 4, position or stop, usage, token, last and finish))
        return data, written

    @precondition(lambda self: not self.turn.over)
    @rule(
        checkpoints=st.sets(st.integers(1, 12)),
        fault=st.sampled_from(
            [*["none", "drop", 503] * 4, "eof", "timeout", "cancel", 400, "503", "400"]
        ),
        seed=st.integers(0, 2**16),
    )
    def attempt(self, checkpoints, fault, seed):
        turn, chance = self.turn, random.Random(seed)
        assert turn.token == self.latest
        self.requests += 1
        turn.begin()
        start = self.positions[turn.token]
        data, written = self.write(start, checkpoints)
        if isinstance(fault, int):  # An HTTP status.
            data = b""
        elif fault in ("503", "400", "cancel"):  # These fall between events.
            data = data[: chance.choice([0, *(w.end + 4 for w in written)])]
        elif fault != "none":
            data = data[: chance.randint(0, len(data))]
        arrived = [w for w in written if w.end <= len(data)]
        if not isinstance(fault, int):
            turn.accept()
        if fault in ("503", "400"):
            data += (
                chance.choice([b"data: ", b""]) + b'{"error": {"code": %b}}\n\n' % fault.encode()
            )
        while data and turn.reading:
            size = chance.choice([1, 7, 100, 10_000])
            self.take(turn.receive(data[:size]))
            data = data[size:]

        if fault == "cancel":
            turn.cancel()
        elif isinstance(fault, int):
            self.take(turn.end(api_error(fault)))
        elif fault in ("drop", "timeout"):
            error = g.NetworkError(fault)
            error.timed_out = fault == "timeout"
            self.take(turn.end(error))
        else:
            self.take(turn.end())
        self.predict(fault, start, arrived)

    def predict(self, fault, start, arrived):
        """Work out from the rules what the turn must now have done."""
        kept = [w for w in arrived if w.token or w.finish]
        self.billed += [kept[-1].usage] if kept else []
        self.reported += [arrived[-1].usage] if arrived else []
        self.unreported |= not arrived and not isinstance(fault, int)
        self.latest = kept[-1].token if kept else self.latest
        finish = arrived[-1].finish if arrived else None
        failed = str(fault) in ("503", "400") or not finish
        if finish == "CONTINUATION" and self.automatic:
            self.hops, self.failures = self.hops + 1, 0
        elif finish:
            self.must_end, self.finished = True, not failed and fault != "cancel"
        beyond = arrived and arrived[-1].position > (kept[-1].position if kept else start)
        if failed:
            self.failures += 1
            self.must_end |= self.failures > self.retries or str(fault) == "400"
            self.must_end |= bool(self.live and self.delivers and beyond)
            self.must_end |= fault == "timeout" and not kept
        self.must_end |= fault == "cancel"

    @rule()
    def cancel_between_attempts(self):
        if self.requests > 8:  # Earlier, it would end most runs before they got anywhere.
            self.turn.cancel()
            self.must_end = True

    def take(self, events):
        assert self.delivers or all(isinstance(e, g.Progress) for e in events)
        for each in events:
            if isinstance(each, g.Text):
                self.delivered += each.text
            elif isinstance(each, g.Checkpoint):
                assert self.delivered == "".join(self.words[: self.positions[each.token]])

    @invariant()
    def delivered_text_is_a_prefix_of_the_answer(self):
        assert "".join(self.words).startswith(self.delivered)

    @invariant()
    def it_ends_exactly_when_it_must(self):
        assert self.turn.over == self.must_end
        assert (self.turn.reply is not None) == self.finished
        assert self.requests <= (self.hops + 1) * (self.retries + 1)

    @invariant()
    def the_result_is_whole_or_resumable(self):
        reply = self.turn.reply or self.turn.partial
        if reply is None:
            assert not (self.turn.over and self.reported)
            return
        truth = "".join(self.words)
        assert truth.startswith(reply.text) and reply.continuation_token == self.latest
        assert reply.ok == (self.finished and reply.finish_reason == "STOP")
        if self.finished and self.delivers:
            assert self.delivered == reply.text
        if reply.ok:
            assert reply.text == truth
        if self.latest is not None:
            assert reply.text == "".join(self.words[: self.positions[self.latest]])
        usage, lost = reply.usage, reply.discarded_usage
        assert usage.input_tokens == sum(prompt for prompt, _ in self.billed)
        assert usage.output_tokens == sum(output for _, output in self.billed)
        assert usage.total_tokens + lost.total_tokens == sum(map(sum, self.reported))
        assert reply.discarded_cost().complete != self.unreported


TestMachine = Machine.TestCase


def fail(turn, error):
    turn.begin()
    return turn.end(error)


def hop(turn, *chunks):
    turn.begin()
    turn.accept()
    return turn.receive(b"".join(map(event, chunks))) + turn.end()


@pytest.mark.parametrize(("jitter", "first"), [(0, 0.5), (1, 1)])
def test_backoff_doubles_up_to_a_limit(jitter, first):
    turn, waits = new_turn(jitter=lambda: jitter, max_retries=8), []
    for number in range(1, 9):
        error = api_error(503)
        assert fail(turn, error) == [g.Progress(1, 0, number, error, turn.wait)]
        waits.append(turn.wait / first)
    assert waits == [1, 2, 4, 8, 16, 32, 32, 32]


@pytest.mark.parametrize(("asked", "wait"), [(7.25, 7.75), (60, 60), (60.1, None)])
def test_the_servers_wait_is_honoured_up_to_a_minute(asked, wait):
    turn, error = new_turn(), api_error(503)
    error.retry_after = asked
    fail(turn, error)
    assert (turn.error, turn.wait) == ((error, 0) if wait is None else (None, wait))


@pytest.mark.parametrize(("deadline", "over"), [(0.5, True), (0.6, False)])
def test_a_wait_that_would_pass_the_deadline_is_not_begun(deadline, over):
    turn = new_turn(clock=lambda: 100, deadline=deadline)
    fail(turn, api_error(503))
    assert turn.over is over


def test_no_hop_starts_after_the_deadline():
    now = [0]
    turn = new_turn(clock=lambda: now[0], deadline=5)
    now[0] = 4.5
    hop(turn, chunk("A", "CONTINUATION", token="T1"))
    assert not turn.over
    now[0] = 5
    assert hop(turn, chunk("B", "CONTINUATION", token="T2")) == [g.Text("B"), g.Checkpoint("T2")]
    assert turn.error.timed_out and "deadline" in str(turn.error)
    assert (turn.error.partial.text, turn.error.continuation_token) == ("AB", "T2")


def test_fresh_tokens_for_ever_do_not_make_an_endless_turn():
    turn, number = new_turn(), 0
    while not turn.over:
        number += 1
        hop(turn, chunk("a", "CONTINUATION", token=f"T{number}"))
    assert number == turn.error.partial.hops == 1024
    assert isinstance(turn.error, g.ProtocolError) and not turn.reading


def test_an_ordinary_model_spends_max_retries_until_it_holds_a_token():
    for token, requests in ((None, 2), ("T", 4)):
        turn = new_turn(token=token, max_retries=1, max_continuation_retries=3)
        for _ in range(requests):
            assert not turn.over
            fail(turn, api_error(503))
        assert turn.over and turn.error.partial is None


def test_progress_counts_the_tokens_of_all_hops():
    turn = new_turn(live=False)
    first = hop(turn, chunk("A", "CONTINUATION", counts(1, 5, thoughtsTokenCount=2), "T1"))
    assert first == [g.Text("A"), g.Checkpoint("T1"), g.Progress(1, 7), g.Progress(2, 7)]
    assert turn.wait == first[-1].wait == 0
    second = hop(turn, chunk("B", "CONTINUATION", counts(1, 3), "T2"))
    assert second[-2:] == [g.Progress(2, 10), g.Progress(3, 10)]


def test_each_hop_has_retries_of_its_own():
    turn = new_turn(long_decode=True)
    for token in ("T1", "T2"):
        assert [fail(turn, api_error(503))[0].retry for _ in range(2)] == [1, 2]
        hop(turn, chunk("a", "CONTINUATION", token=token))
        assert turn.wait == 0
    for _ in range(3):
        assert not (turn.over or turn.reading)
        fail(turn, api_error(503))
    assert turn.over


def test_a_network_error_waits_only_for_the_backoff():
    turn = new_turn(backoff=4)
    fail(turn, g.NetworkError())
    assert turn.wait == 2


def test_nothing_is_read_after_a_fault():
    turn = new_turn()
    turn.begin()
    turn.receive(event({"error": {"code": 400}}) + event(chunk("late", "STOP"))[:-4])
    assert not turn.reading and turn.end() == [] and turn.error.code == 400

    turn = new_turn()
    turn.begin()
    turn.accept()
    turn.receive(event(chunk("over the limit", "STOP"))[:-4])
    assert turn.end(g.ProtocolError()) == [] and turn.partial.parts == []


def test_an_error_after_the_stop_of_a_code_round_is_retried():
    turn = new_turn(delivers=False)
    assert hop(turn, chunk([CODE], "STOP"), {"error": {"code": 503}})[0].retry == 1


@pytest.mark.parametrize(
    ("policy", "chunks", "text", "billed"),
    [
        ({}, [chunk("a", usage=counts(5))], "a", 0),
        ({"live": False}, [chunk("a", usage=counts(5))], "", 0),
        ({}, [chunk("a"), chunk([CODE], "STOP", counts(5))], "a", 0),
        ({"live": False}, [chunk("a", "STOP", counts(5))], "a", 5),
        ({"token": "T"}, [chunk("a", usage=counts(5))], "", 0),
    ],
)
def test_what_a_cancelled_turn_keeps(policy, chunks, text, billed):
    turn = new_turn(**policy)
    turn.begin()
    assert [bill.cost() for bill in turn.bills()] == [g.Cost()]
    turn.accept()
    turn.receive(b"".join(map(event, chunks)))
    turn.cancel()
    partial = turn.partial
    assert (partial.text, partial.usage.input_tokens, turn.reading) == (text, billed, False)
    assert partial.discarded_usage.input_tokens == 5 - billed
    assert partial.finish_reason == ("STOP" if billed else None)
    assert ("usageMetadata" in partial.raw) == bool(billed)
    assert turn.bills()[0].cost() == partial.cost() and turn.token == policy.get("token")


@pytest.mark.parametrize(
    ("last", "billed", "discarded"),
    [
        (chunk(None, usage=counts(5)), 0, 5),
        (chunk(None, "CONTINUATION", counts(5)), 5, 0),
        (chunk("again", "CONTINUATION", counts(5), "T"), 0, 5),
    ],
)
def test_a_failure_with_no_text_still_reports_its_tokens(last, billed, discarded):
    turn = new_turn(token="T", max_continuation_retries=0)
    hop(turn, last)
    partial = turn.error.partial
    assert (partial.usage.input_tokens, partial.discarded_usage.input_tokens) == (billed, discarded)


def test_a_resumed_turn_may_end_with_the_token_that_it_was_given():
    turn = new_turn(token="T", live=False, delivers=False)
    searched = {"webSearchQueries": ["q"]}
    last = chunk("a", "MAX_TOKENS", token="T", groundingMetadata=searched)
    assert hop(turn, last, {"promptFeedback": {}}) == []
    assert (turn.reply.stop, turn.reply.continuation_token) == ("length", "T")
    assert "usageMetadata" not in turn.reply.raw
    assert turn.bills()[0].pricing_options["search_queries"] == 1


def test_feedback_finishes_a_turn_only_if_it_blocks():
    turn = new_turn()
    hop(turn, {"promptFeedback": {"safetyRatings": []}})
    assert not turn.over
    turn.begin()
    turn.receive(event({**chunk([CODE], "STOP"), "promptFeedback": {"blockReason": "OTHER"}}))
    turn.end(g.NetworkError())
    assert turn.reply.stop == "refusal"


def test_a_token_is_not_forgotten_for_a_later_chunk_without_content():
    turn = new_turn()
    hop(turn, chunk("a", "CONTINUATION", token="T"), {"usageMetadata": counts(1)})
    assert (turn.over, turn.token) == (False, "T")


def test_a_stop_with_no_content_at_all_survives_a_drop():
    turn = new_turn()
    turn.begin()
    turn.receive(event(chunk(None, "STOP")))
    turn.end(g.NetworkError())
    assert turn.reply.stop == "empty"


def test_a_whole_unary_body_with_nothing_in_it_is_not_retried():
    turn = new_turn(unary=True)
    turn.begin()
    turn.receive(b"{}")
    turn.end()
    assert isinstance(turn.error, g.ProtocolError)


def test_cancelling_between_hops_keeps_the_token_for_the_next():
    turn = new_turn()
    hop(turn, chunk("a", "CONTINUATION", counts(5), "T"))
    turn.cancel()
    assert (turn.over, turn.partial.text, turn.partial.continuation_token) == (True, "a", "T")
    assert (turn.partial.ok, turn.partial.usage.input_tokens) == (False, 5)
    assert turn.partial.finish_reason is None


def test_an_error_after_a_hop_is_retried_from_its_token_or_raised_with_it():
    for code, over in ((503, False), (400, True)):
        turn = new_turn()
        seen = hop(turn, chunk("a", "CONTINUATION", token="T"), {"error": {"code": code}})
        assert (turn.over, turn.token, turn.partial.text) == (over, "T", "a")
        if over:
            assert turn.partial.error_message == str(turn.error)
        else:
            assert (seen[-1].error.code, seen[-1].wait, turn.wait) == (503, 0.5, 0.5)


def test_live_text_that_a_checkpoint_has_come_to_cover_does_not_bar_a_retry():
    turn = new_turn()
    turn.begin()
    turn.accept()
    assert turn.receive(event(chunk("a"))) == [g.Text("a")]
    assert turn.receive(event(chunk(token="T"))) == [g.Checkpoint("T")]
    turn.end(g.NetworkError())
    assert (turn.over, turn.token) == (False, "T")


@pytest.mark.parametrize("live", [False, True])
def test_a_token_that_comes_again_covers_nothing_more(live):
    turn = new_turn(live=live)
    seen = hop(turn, chunk("a", token="T"), chunk("b", token="T"))
    expected = [g.Text("a"), g.Checkpoint("T"), *[g.Text("b")] * live]
    assert [each for each in seen if type(each) is not g.Progress] == expected
    assert turn.over == live


def test_the_token_of_a_finished_answer_is_no_checkpoint():
    assert hop(new_turn(), chunk("a", "STOP", token="T")) == [g.Text("a")]


@pytest.mark.parametrize("delivers", [False, True])
def test_a_resumed_answer_holds_its_head_but_delivers_only_what_is_new(delivers):
    turn = new_turn(token="T", head=[{"functionCall": {"name": "old"}}], delivers=delivers)
    pieces = [{"functionCall": {"name": "new", "willContinue": True}}, {"functionCall": {}}]
    assert hop(turn, chunk(pieces, "STOP")) == [g.ToolCall("new", {})] * delivers
    assert [call.name for call in turn.reply.tool_calls] == ["old", "new"]


def test_a_resumed_answer_that_is_cut_off_holds_its_head_too():
    turn = new_turn(token="T", head=[{"text": "a"}])
    hop(turn, chunk("b", "MAX_TOKENS"))
    assert (turn.reply.stop, turn.reply.text) == ("length", "ab")


@pytest.mark.parametrize(
    ("reason", "resumed", "stop"),
    [("STOP", False, "empty"), ("STOP", True, "stop"), ("MAX_TOKENS", True, "length")],
)
def test_a_turn_that_was_left_after_its_finish_reason_can_still_be_judged(reason, resumed, stop):
    turn = new_turn()
    turn.begin()
    turn.receive(event(chunk("", reason)))
    turn.cancel()
    assert (turn.partial.stop, as_finished(turn.partial, resumed=resumed).stop) == ("error", stop)


def test_an_error_never_carries_the_text_of_another_turn():
    first, second = new_turn(), new_turn(max_retries=0)
    hop(first, chunk("Theirs"))
    fail(second, first.error)  # As from a token function that itself asks a model.
    assert second.error.partial is None


def test_a_whole_response_is_judged_as_a_unary_one():
    def read(response):
        return reply_from_response(response, TERMS._replace(tier="batch"), Redactor())

    reply = read(chunk("a", "STOP", counts(10), "T"))
    assert (reply.ok, reply.continuation_token) == (True, None)
    assert reply.cost() == g.cost(ARGON, counts(10), TERMS.at, tier="batch")
    paused = read(chunk("a", "CONTINUATION", token="T"))
    assert (paused.stop, paused.continuation_token) == ("provider_pause", "T")
    with pytest.raises(g.ProtocolError, match="no finish reason") as caught:
        read(chunk("a"))
    partial = caught.value.partial
    assert (partial.text, partial.error_message) == ("a", str(caught.value))
    with pytest.raises(g.ProtocolError, match="candidates"):
        read({"candidates": 1})
