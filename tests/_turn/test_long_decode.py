import datetime
import json
import logging
import tracemalloc
from decimal import Decimal

import pytest
from support import ARGON, chunk, counts, document, events

import gemini_ref as g
from gemini_ref.testing import Simulator

T1, T2 = "VDE=", "VDI="
BUDGET = {"max_output_tokens": 262_144}


def test_googles_worked_example(gemini, client, caplog):
    answer = gemini.long_answer(200_000, thinking=70_000, prompt_tokens=1_000)
    with caplog.at_level(logging.INFO, "gemini_ref"):
        reply = client.generate(ARGON, "Prove it.", **BUDGET)
    assert (reply.ok, reply.hops, reply.continuation_token) == (True, 4, None)
    assert reply.text == answer.text
    assert reply.usage == g.Usage(397_216, 0, 130_000, 70_000, 0, 597_216, 1_000, 201_000)
    assert reply.cost(datetime.date(2026, 11, 30)).total == Decimal("2.794432")
    assert sum("thoughtSignature" in part for part in reply.parts) == 3
    assert caplog.messages[-1] == "starting hop 4 after 196608 tokens"
    first, *later = (request.data for request in gemini.requests)
    assert all(data.startswith(first[:-1] + b',"continuationToken":') for data in later)
    assert all(r.headers["content-length"] == str(len(r.data)) for r in gemini.requests)


def test_each_hop_is_priced_as_its_own_request(gemini, client):
    gemini.raw(events(chunk("a", "CONTINUATION", counts(150_000), T1)))
    gemini.raw(events(chunk("b", "STOP", counts(150_000))))
    assert client.generate("gemini-3.1-pro-preview", "Hi").cost().total == Decimal("0.6")


def test_a_million_tokens_take_the_memory_of_the_answer_and_not_of_the_wire():
    with Simulator(keep_requests=False) as gemini, gemini.client() as client:
        answer = gemini.long_answer(1_000_000)
        tracemalloc.start()
        try:
            reply = client.generate(ARGON, "Count.", max_output_tokens=1_040_000)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (reply.hops, reply.text) == (16, answer.text)
    # The tokens on the wire come to three times the text. The text is held as pieces, as joined
    # parts and as `reply.text`.
    assert peak < 3.5 * len(reply.text)
    assert len(json.dumps(reply.raw)) < 1.01 * len(reply.text)


@pytest.mark.parametrize("unary", [False, True])
def test_drops_lose_and_repeat_nothing(gemini, unary):
    answer = gemini.long_answer(80_000, drops=[10, 40_000, 70_000], token_bytes=200)
    with gemini.vertex_client(unary=unary, **BUDGET) as vertex:
        stream = vertex.stream(ARGON, "Count.", max_continuation_retries=3, max_retries=0)
        assert "".join(stream.iter_text()) == stream.reply.text == answer.text
    assert stream.reply.usage.output_tokens == 80_000


@pytest.mark.parametrize(("unary", "budget"), [(False, 65_536), (True, 32_768)])
def test_the_default_budget_ends_the_turn_and_a_larger_one_resumes_it(
    gemini, client, unary, budget
):
    answer = gemini.long_answer(70_000, token_bytes=200)
    first = client.generate(ARGON, "Count.", unary=unary)
    assert (first.stop, first.usage.output_tokens, len(gemini.requests)) == ("length", budget, 1)
    rest = client.generate(ARGON, "Count.", continuation_token=first.continuation_token, **BUDGET)
    assert first.text + rest.text == answer.text


def test_manual_mode(gemini):
    answer = gemini.long_answer(70_000, token_bytes=200)
    with gemini.client(automatic_continuation=False) as client:
        first = client.generate(ARGON, "Count.")
        with pytest.raises(g.APIError, match="differs"):
            client.generate(ARGON, "Other.", continuation_token=first.continuation_token)
        rest = client.generate(
            ARGON, "Count.", extra_body={"continuation_token": first.continuation_token}
        )
    assert (first.stop, first.ok, rest.ok) == ("provider_pause", False, True)
    assert first.text + rest.text == answer.text
    assert "generationConfig" not in gemini.requests[0].body


@pytest.mark.parametrize(("delivery", "seen"), [("committed", "AB"), ("live", "ABC")])
def test_an_error_carries_what_is_committed_and_the_token_that_follows_it(
    gemini, client, delivery, seen
):
    held = chunk("C", usage=counts(10, 3))
    gemini.raw(events(chunk("A"), chunk("B", None, counts(10, 2), T1), held, end="drop"))
    gemini.raw(document({}, 400))
    pieces = []
    with pytest.raises(g.APIError if delivery == "committed" else g.NetworkError) as caught:
        pieces.extend(client.stream(ARGON, "Hi", delivery=delivery).iter_text())
    partial = caught.value.partial
    assert ("".join(pieces), partial.text, caught.value.continuation_token) == (seen, "AB", T1)
    assert (partial.usage.total_tokens, partial.discarded_usage.total_tokens) == (12, 1)
    assert len(gemini.requests) == (2 if delivery == "committed" else 1)


def test_progress_and_cost_flow_while_text_is_held_back(gemini, client):
    gemini.raw(events(chunk("A", usage=counts(0, 1_000_000)), chunk("B", "SAFETY")))
    with client.stream(ARGON, "Hi") as stream:
        seen = iter(stream)
        assert next(seen) == g.Progress(1, 1_000_000)
        assert stream.cost(datetime.date(2026, 11, 30)).total == 10
        assert stream.cost(datetime.date(2026, 12, 1)).total == 20
        assert [event.text for event in seen if isinstance(event, g.Text)] == ["A", "B"]
    assert stream.cost() == stream.reply.cost()


@pytest.mark.parametrize(
    ("second", "cause", "text", "token"),
    [
        ([chunk("B", "CONTINUATION")], "no token", "AB", None),
        ([chunk("B", token=T2), chunk("", "CONTINUATION")], "no token", "AB", None),
        ([chunk("", "CONTINUATION", token=T2), chunk("B")], "no token", "AB", None),
        ([chunk("A", "CONTINUATION", token=T1)], "already used", "A", T1),
    ],
)
def test_a_hop_that_cannot_be_continued_is_an_error(gemini, client, second, cause, text, token):
    gemini.raw(events(chunk("A", "CONTINUATION", token=T1)))
    gemini.raw(events(*second))
    with pytest.raises(g.ProtocolError, match=cause) as caught:
        client.generate(ARGON, "Hi")
    assert (caught.value.partial.text, caught.value.continuation_token) == (text, token)
    assert len(gemini.requests) == 2


def test_a_token_may_follow_the_finish_reason_and_a_block_ends_the_turn(gemini, client):
    gemini.raw(events(chunk("A", "CONTINUATION"), chunk(token=T1)))
    gemini.raw(
        events({**chunk("", "CONTINUATION", token=T2), "promptFeedback": {"blockReason": "OTHER"}})
    )
    assert (client.generate(ARGON, "Hi").stop, len(gemini.requests)) == ("refusal", 2)


def test_leaving_closes_the_connection_and_keeps_the_checkpoint(gemini, client):
    gemini.raw(events(chunk("A", token=T1), chunk("B"), end="hang"))
    with client.stream(ARGON, "Hi") as stream:
        for _ in stream.iter_text():
            break
        assert gemini.requests[0].abandoned.wait(20)
    partial = stream.partial
    assert (partial.text, partial.continuation_token, partial.ok) == ("A", T1, False)
    assert len(gemini.requests) == 1


def test_what_was_left_beyond_a_checkpoint_is_no_part_of_the_streams_cost(gemini, client):
    gemini.raw(
        events(chunk("A", None, counts(5, 1), T1), chunk("B", None, counts(5, 9)), end="hang")
    )
    with client.stream(ARGON, "Hi", delivery="live") as stream:
        texts = stream.iter_text()
        assert [next(texts), next(texts)] == ["A", "B"]
        assert stream.cost() == g.cost(ARGON, counts(5, 9))
    assert stream.cost() == stream.partial.cost() == g.cost(ARGON, counts(5, 1))


def test_a_loop_that_outlives_its_with_block_raises_with_the_checkpoint(gemini, client):
    gemini.raw(events(chunk("A", token=T1), chunk("B"), end="hang"))
    with client.stream(ARGON, "Hi") as stream:
        texts = stream.iter_text()
        assert next(texts) == "A"
    assert gemini.requests[0].abandoned.wait(20)
    with pytest.raises(g.InvalidRequest, match="closed") as caught:
        next(texts)
    assert (caught.value.partial.text, caught.value.continuation_token) == ("A", T1)


def test_leaving_at_the_very_end_still_gives_no_reply(gemini, client):
    gemini.reply("All of it")
    with client.stream(ARGON, "Hi") as stream:
        next(stream.iter_text())
    assert (stream.partial.text, stream.partial.ok) == ("All of it", False)
