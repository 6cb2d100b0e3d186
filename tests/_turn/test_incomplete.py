"""Nothing incomplete looks complete, and what was paid for can be had."""

import base64
import datetime
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ARGON, FLASH, ROOT, chunk, counts, document, event, events, table

import gemini_ref as g
from gemini_ref.testing import Simulator


@pytest.mark.parametrize("reason", ["MAX_TOKENS", "SAFETY", "NEW_REASON"])
@pytest.mark.parametrize("in_a_chat", [False, True])
def test_iter_text_raises_after_the_last_piece(gemini, client, reason, in_a_chat):
    gemini.raw(events(chunk("half "), chunk("an", reason)))
    stream = client.chat(FLASH).stream("Hi") if in_a_chat else client.stream(FLASH, "Hi")
    pieces = []
    with pytest.raises(g.StopError, match=reason) as caught:
        pieces.extend(stream.iter_text())
    assert pieces == ["half ", "an"] and caught.value.partial is stream.reply
    assert stream.partial is stream.reply


def test_a_whole_answer_is_partial_until_the_loop_has_had_all_of_it(gemini, client):
    gemini.raw(events(chunk("All", "STOP")))
    stream = client.stream(ARGON, "Hi")
    texts = stream.iter_text()
    assert next(texts) == stream.partial.text == "All" and not stream.partial.ok
    assert list(texts) == [] and stream.partial is None


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [("a", "b c", "a\n\nb c"), ("a ", "b", "a b"), ("a", " b", "a b")],
)
def test_the_texts_of_two_rounds_do_not_run_together(gemini, client, first, second, joined):
    def look():
        """Look."""

    call = {"functionCall": {"name": "look"}, "thoughtSignature": "QQ=="}
    gemini.raw(events(chunk([{"text": first}, call], "STOP")))
    gemini.raw(events(chunk(second, "STOP")))
    assert "".join(client.chat(FLASH, tools=[look]).stream("Hi").iter_text()) == joined


def test_iter_text_lets_a_pause_that_was_asked_for_pass(gemini, client):
    gemini.raw(events(chunk("a", "CONTINUATION", token="VDE=")))
    assert list(client.stream(ARGON, "Hi", automatic_continuation=False).iter_text()) == ["a"]


def test_a_resume_that_adds_nothing_is_finished(gemini, client):
    for _ in range(2):
        gemini.raw(events(chunk("", "STOP")))
    assert client.generate(ARGON, "Hi", continuation_token="VDE=").stop == "stop"
    assert client.generate(ARGON, "Hi").stop == "empty"


def test_a_checkpoint_event_comes_with_a_partial_that_resumes(gemini, client):
    answer = gemini.long_answer(80_000, token_bytes=200)
    saved, text = [], ""
    with client.stream(ARGON, "Count.", max_tokens=99_999) as stream:
        assert stream.partial is None
        for each in stream:
            if isinstance(each, g.Text):
                text += each.text
            elif isinstance(each, g.Checkpoint):
                saved += [
                    (text, each.token),
                    (stream.partial.text, stream.partial.continuation_token),
                ]
    assert len(saved) > 4
    for head, token in (*saved[:2], *saved[-2:]):
        rest = client.generate(ARGON, "Count.", max_tokens=99_999, continuation_token=token)
        assert head + rest.text == answer.text


def test_a_token_that_comes_twice_is_one_checkpoint(gemini, client):
    gemini.raw(events(chunk("A", token="VDE="), chunk("B", token="VDE="), end="drop"))
    gemini.raw(events(chunk("B", "STOP")))
    assert client.generate(ARGON, "Hi").text == "AB"


ATTEMPTS = {
    "503": (lambda: document({"error": {"code": 503}}, 503), True),
    "counted": (lambda: events(chunk("a", usage=counts(5, 1)), end="drop"), True),
    "uncounted": (
        lambda: events(chunk("a", usage={"trafficType": "ON_DEMAND"}), end="drop"),
        False,
    ),
    "nothing": (lambda: events(end="drop"), False),
    "output only": (
        lambda: events(chunk("a", usage={"candidatesTokenCount": 1}), end="drop"),
        False,
    ),
}


def test_a_cost_is_complete_only_if_every_accepted_request_was_counted():
    @given(st.lists(st.sampled_from(list(ATTEMPTS)), max_size=3), st.booleans())
    def check(failures, last_is_counted):
        for name in failures:
            gemini.raw(ATTEMPTS[name][0]())
        gemini.raw(events(chunk("a", "STOP", counts(5, 1) if last_is_counted else None)))
        reply = client.generate(FLASH, "Hi", max_retries=3)
        assert reply.cost().complete == last_is_counted
        assert reply.discarded_cost().complete == all(ATTEMPTS[name][1] for name in failures)

    with Simulator() as gemini, gemini.client() as client:
        check()


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize(
    ("parts", "output", "thoughts", "complete"),
    [
        ("B", 2, 3, True),
        ("B", 0, 3, True),
        ([{"text": "hm", "thought": True}], None, 3, True),
        ("B", None, 3, False),
        ("B", None, 0, False),
        ([{"inlineData": {"mimeType": "image/png", "data": "AA=="}}], None, 3, False),
    ],
)
def test_lost_output_that_was_not_counted_is_not_free(
    gemini, client, checkpoint, parts, output, thoughts, complete
):
    before = {"promptTokenCount": 5, "thoughtsTokenCount": 0, "totalTokenCount": 5}
    start = [chunk("A", None, before, "VDE=")] * checkpoint
    usage = {**before, "thoughtsTokenCount": thoughts, "totalTokenCount": 5 + thoughts}
    if output is not None:
        usage.update(candidatesTokenCount=output, totalTokenCount=5 + thoughts + output)
    gemini.raw(events(*start, chunk(parts, None, usage), end="drop"))
    gemini.raw(events(chunk("B", "STOP", counts(6, 1))))
    reply = client.generate(ARGON, "Hi")
    lost = reply.discarded_usage
    assert (lost.output_tokens, lost.reasoning_tokens) == (output or 0, thoughts)
    assert lost.input_tokens == (0 if checkpoint else 5) and reply.cost().complete
    unknown = [item.quantity for item in reply.discarded_cost().items if item.amount is None]
    assert unknown == ([] if complete else [1])


@pytest.mark.parametrize("tier", [{"serviceTier": "flex"}, {"trafficType": "ON_DEMAND_FLEX"}])
def test_what_is_lost_after_a_checkpoint_is_priced_at_its_tier_and_date(gemini, client, tier):
    first, last = (counts(5, n, toolUsePromptTokenCount=10 * n, **tier) for n in (1, 3))
    gemini.raw(events(chunk("A", None, first, "VDE="), chunk("B", None, last), end="drop"))
    gemini.raw(events(chunk("B", "STOP", counts(6, 1))))
    reply = client.generate(FLASH, "Hi")
    lost = counts(0, 2, toolUsePromptTokenCount=20)
    for day in (datetime.date(2026, 12, 31), datetime.date(2027, 1, 1)):
        assert reply.discarded_cost(day) == g.cost(FLASH, lost, day, tier="flex")


def test_thinking_that_moved_no_count_after_a_checkpoint_is_not_free(gemini, client):
    thought = chunk([{"text": "hm", "thought": True}])
    gemini.raw(events(chunk("A", None, counts(5, 1), "VDE="), thought, end="drop"))
    gemini.raw(events(chunk("B", "STOP", counts(6, 1))))
    assert not client.generate(ARGON, "Hi").discarded_cost().complete


@pytest.mark.parametrize("details", [7, [7], [{"modality": "AUDIO", "tokenCount": "7"}]])
def test_malformed_details_are_the_servers_fault(gemini, client, details):
    usage = counts(5, 1, totalTokenCount=6, promptTokensDetails=details)
    gemini.raw(events(chunk("a", "STOP", usage)))
    with pytest.raises(g.ProtocolError, match="promptTokensDetails"):
        client.generate(FLASH, "Hi")
    gemini.raw(events(chunk("a", usage=usage), chunk("b", "STOP")))
    assert not client.generate(FLASH, "Hi").cost().complete


def test_what_gateways_add_is_skipped_but_not_their_errors(gemini, client):
    names = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")
    added = b"".join(b"event: %b\ndata: {oops\n\n" % name for name in names)
    added += b"event: x\ndata: 7\n\nevent: x\ndata: [DONE]\n\n"
    gemini.raw(events(added + b"event: chunk\n" + event(chunk("a", "STOP"))))
    assert client.generate(FLASH, "Hi").text == "a"
    gemini.raw(events(b"event: error\ndata: upstream is gone\n\n"))
    with pytest.raises(g.APIError, match="upstream is gone"):
        client.generate(FLASH, "Hi")
    gemini.raw(events(b'event: chunk\ndata: {"candidates": \n\n', chunk("a", "STOP")))
    with pytest.raises(g.ProtocolError, match="not valid JSON"):
        client.generate(FLASH, "Hi")


def test_generated_media_comes_as_bytes(gemini, client):
    def inline(data, **more):
        return {"inlineData": {"mimeType": "image/png", "data": data}, **more}

    picture = bytes(range(250, 256)) + b"!"
    spellings = base64.b64encode(picture), base64.urlsafe_b64encode(picture).rstrip(b"=")
    gemini.reply(
        "Here.", parts=[inline("AA==", thought=True), *(inline(s.decode()) for s in spellings)]
    )
    media = client.generate(FLASH, "Draw").media
    assert media == [g.Media(picture, "image/png")] * 2 and "7 bytes" in repr(media[0])
    gemini.reply(parts=[{"inlineData": {"data": "AAAX"}}, {"inlineData": {"mimeType": "a/b"}}])
    sparse = [(b"\0\0\x17", "application/octet-stream"), (b"", "a/b")]
    assert client.generate(FLASH, "Draw").media == sparse
    gemini.reply(parts=[inline("AAAA!!!!")])
    with pytest.raises(g.ProtocolError, match="base64"):
        _ = client.generate(FLASH, "Draw").media


PASSAGE = {"retrievedContext": {"title": "handbook.md", "text": "25 days of leave."}}
GROUNDING = {
    "webSearchQueries": ["leave"],
    "groundingChunks": [PASSAGE],
    "groundingSupports": [{"segment": {"endIndex": 2}, "groundingChunkIndices": [0]}],
}
FIELDS = """text thoughts stop ok error_message finish_reason message raw tool_calls usage hops
    usage_metadata discarded_usage continuation_token citations sources"""


def test_a_saved_reply_loses_nothing(gemini):
    prices = json.loads(json.dumps(table("prices")).replace('"1.50"', '"7.77"'))
    call = {"functionCall": {"name": "f", "args": {"a": [1.5]}}, "thoughtSignature": "QQ=="}
    gemini.raw(events(chunk("lost", usage=counts(9, 9)), end="drop"))
    gemini.raw(
        events(chunk([{"text": "hm", "thought": True}], "CONTINUATION", counts(5, 1), "VDE="))
    )
    gemini.raw(
        events(
            chunk(
                [{"text": "25"}, call],
                "MAX_TOKENS",
                counts(6, 2),
                "VDI=",
                groundingMetadata=GROUNDING,
            )
        )
    )
    with gemini.vertex_client(tables=g.Tables(prices=prices)) as client:
        reply = client.generate(FLASH, "Leave?")
    data = json.loads(json.dumps(reply.to_dict()))
    for copy in (g.Reply.from_dict(data), pickle.loads(pickle.dumps(reply))):
        for name in FIELDS.split():
            assert getattr(copy, name) == getattr(reply, name), name
        assert (copy.cost(), copy.discarded_cost()) == (reply.cost(), reply.discarded_cost())
        assert copy.to_dict() == data
        assert copy.citations[0].sources[0].passage == "25 days of leave."
    day = datetime.date(2027, 1, 1)
    assert g.Reply.from_dict(data, tables=g.Tables(prices=prices)).cost(day) == reply.cost(day)
    assert g.Reply.from_dict(data).cost(day) != reply.cost(day)


@pytest.mark.parametrize(
    ("terms", "total"), [({}, "0.75"), ({"location": "eu"}, "0.825"), ({"tier": "batch"}, "0.375")]
)
def test_a_saved_reply_is_priced_anew_on_its_own_terms(gemini, terms, total):
    gemini.raw(events(chunk("a", "STOP", counts(1_000_000))))
    with gemini.vertex_client() as client:
        data = client.generate(FLASH, "Hi").to_dict()
    data["billing"].update(terms)
    assert f"{g.Reply.from_dict(data).cost(datetime.date(2026, 12, 31)).total}" == total


def test_a_rows_cost_includes_its_failed_attempts(gemini, client):
    gemini.raw(events(chunk("a", usage=counts(100, 1)), end="drop"))
    gemini.raw(events(chunk("a", "STOP", counts(100, 2))))
    [result] = client.map(FLASH, ["Hi"])
    assert result.cost == g.cost(FLASH, counts(200, 3))


def test_a_reply_with_no_price_can_be_saved(gemini, client):
    gemini.raw(events(chunk("a", "STOP", counts(1, 1))))
    data = client.generate("alias", "Hi").to_dict()
    assert data["cost"] is None and g.Reply.from_dict(data).text == "a"


def test_a_stored_reply_opens_and_a_damaged_one_is_refused():
    data = json.loads((ROOT / "tests" / "stored" / "reply-1.json").read_bytes())
    reply = g.Reply.from_dict(data)
    assert (reply.text, f"{reply.cost().total:f}") == (data["text"], data["cost"]["total"])
    damage = [{"format": 2}, {"raw": {}}, {"stop": "fine"}, {"billing": None}, {"cost": {}}]
    for damaged in (None, *({**data, **each} for each in damage)):
        with pytest.raises(g.InvalidRequest, match="saved reply"):
            g.Reply.from_dict(damaged)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_citation_honours_its_part(gemini, client, streamed):
    thought, parts = (
        {"text": "hm", "thought": True},
        [{"text": "Opens at 9? "}, {"text": "Opens at 9."}],
    )
    segment = {"partIndex": 2, "endIndex": 10, "text": "Opens at 9"}
    grounding = {"groundingSupports": [{"segment": segment}]}
    if streamed:
        parts[0]["thoughtSignature"] = "QQ=="
        gemini.raw(
            events(
                chunk([thought]),
                chunk(parts[:1]),
                chunk(parts[1:], "STOP", groundingMetadata=grounding),
            )
        )
    else:
        gemini.raw(events(chunk([thought, *parts], "STOP", groundingMetadata=grounding)))
    assert client.generate(FLASH, "Hi").citations == [(12, 22, "Opens at 9", ())]
