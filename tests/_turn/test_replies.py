"""What the caller gets for the bytes that a server sends."""

import dataclasses
import datetime
import json
import pickle
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CODE, FLASH, chunk, counts, document, event, events, model

import gemini_ref as g
from gemini_ref._turn import saved
from gemini_ref.testing import Response, Simulator

CALL = {"functionCall": {"name": "f", "args": {"a": 1}, "id": "k"}, "thoughtSignature": "a+b/"}
DAY = datetime.date(2026, 12, 31)


@pytest.fixture
def read(gemini, client):
    def read(*chunks, model=FLASH, end="finish", framing="chunked", **options):
        gemini.raw(events(*chunks, end=end, framing=framing))
        return client.generate(model, "Hi", **{"max_retries": 0, **options})

    return read


@pytest.mark.parametrize(
    ("last", "stop", "said"),
    [
        (chunk("a", "STOP"), "stop", None),
        (chunk([CALL], "STOP"), "tool_use", None),
        (chunk([{"inlineData": {"data": "AA=="}}], "STOP"), "stop", None),
        (chunk([{"text": "hm", "thought": True}, {"text": "\n"}, {}], "STOP"), "empty", "without"),
        (chunk([CALL], "MAX_TOKENS"), "length", "MAX_TOKENS"),
        (chunk("a", "SPII"), "refusal", "SPII"),
        ({"promptFeedback": {"blockReason": "NEW", "blockReasonMessage": "Why"}}, "refusal", "Why"),
        (chunk(None, "MALFORMED_FUNCTION_CALL", finishMessage="Bad\x1b"), "error", "Bad\\x1b"),
        (chunk("a", "NEW_REASON"), "error", "NEW_REASON"),
        (
            {**chunk("a", "STOP"), "promptFeedback": {"blockReason": "BLOCK_REASON_UNSPECIFIED"}},
            "stop",
            None,
        ),
    ],
)
def test_outcomes(read, last, stop, said):
    reply = read({**last, "usageMetadata": counts(3, 2)})
    assert (reply.stop, f"{reply.stop}", reply.ok, reply.usage.total_tokens) == (
        stop,
        stop,
        not said,
        5,
    )
    if said is None:
        assert reply.raise_for_stop() is reply and reply.error_message is None
        return
    assert said in reply.error_message
    for method in (reply.raise_for_stop, reply.json):
        with pytest.raises(g.StopError, match=stop) as caught:
            method()
        assert caught.value.partial is reply


def test_later_feedback_does_not_lift_a_block(read):
    reply = read({"promptFeedback": {"blockReason": "SAFETY"}}, {"promptFeedback": {}}, {})
    assert reply.stop == "refusal" and "SAFETY" in reply.error_message


def test_the_message_joins_bare_text_and_keeps_every_other_part(read):
    thought, carrier = {"text": "t", "thought": True}, {"text": "", "thoughtSignature": "QQ=="}
    signed, future = {"text": "c", "thoughtSignature": "Qg=="}, {"text": "d", "future": 1}
    reply = read(
        chunk([thought, thought]),
        chunk([{"text": "a", "thought": False}, {"text": "", "functionCall": None}, {"text": "b"}]),
        {**chunk([signed, future, CALL, {"text": ""}], safetyRatings=[]), "turnToken": "x"},
        chunk([carrier], "STOP", counts(1)),
    )
    joined = model({"text": "tt", "thought": True}, "ab", signed, future, CALL, carrier)
    assert (reply.message, reply.text, reply.thoughts) == (joined, "abcd", "tt")
    reply.tool_calls[0].args["a"] = 2
    candidate = {"content": joined, "safetyRatings": [], "finishReason": "STOP"}
    assert reply.raw == {"candidates": [candidate], "turnToken": "x", "usageMetadata": counts(1)}


def test_further_candidates_are_kept_apart(read):
    other = {"index": 1, "content": model("other"), "finishReason": "SAFETY"}
    reply = read({"candidates": [other, *chunk("a", "STOP")["candidates"]]})
    assert (reply.text, reply.ok, reply.raw["candidates"][1:]) == ("a", True, [other])


def test_the_events_of_a_stream(gemini, client):
    parts = [
        {"text": "t", "thought": True},
        {"text": "a"},
        CODE,
        CALL,
        {"thoughtSignature": "QQ=="},
    ]
    gemini.raw(events(chunk(parts, "STOP"), b"data:\n\ndata: [DONE]\n\n"))
    with client.stream(FLASH, "Hi") as stream:
        with pytest.raises(g.InvalidRequest, match="still open"):
            _ = stream.reply
        seen = list(stream)
    call = g.ToolCall("f", {"a": 1}, "k")
    assert seen == [g.Thought("t"), g.Text("a"), g.Part(CODE), call, g.Done(stream.reply)]
    assert all(isinstance(each, g.Event) for each in seen)
    assert g.Text("a") != g.Thought("a") and repr(seen[1]) == "Text('a')"
    assert stream.partial is None
    with pytest.raises(g.InvalidRequest, match="only once"):
        list(stream.iter_text())


def test_arguments_that_vertex_streams_become_one_call(gemini, client):
    def pieces(*items):
        return chunk([{"functionCall": {"partialArgs": list(items), "willContinue": True}}])

    gemini.raw(
        events(
            chunk(
                [{"functionCall": {"name": "f", "willContinue": True}, "thoughtSignature": "QQ=="}]
            ),
            pieces({"jsonPath": "$.a.b[0]", "stringValue": "x", "willContinue": True}),
            pieces({"jsonPath": "$.a.b[0]", "stringValue": "y"}, {"jsonPath": "$.a.b[0]"}),
            pieces(
                {"jsonPath": "$.a.b[1].n", "numberValue": 0},
                {"jsonPath": "$['c d']", "nullValue": None},
            ),
            chunk([{"functionCall": {}}, {"functionCall": {"name": "g", "willContinue": True}}]),
            pieces({"jsonPath": "$.ok", "boolValue": False}),
            chunk(None, "STOP"),
        )
    )
    *calls, done = client.stream(FLASH, "Hi")
    args = {"a": {"b": ["xy", {"n": 0}]}, "c d": None}
    assert calls == done.reply.tool_calls == [("f", args, None), ("g", {"ok": False}, None)]
    assert done.reply.parts[0] == {
        "functionCall": {"name": "f", "args": args},
        "thoughtSignature": "QQ==",
    }


RESULT = {"codeExecutionResult": {"output": "1"}}


@pytest.mark.parametrize(
    ("chunks", "whole_when"),
    [
        ([chunk("a")], ()),
        ([chunk("a", "FINISH_REASON_UNSPECIFIED")], ()),
        (
            [chunk("a", "STOP"), chunk([{"text": "", "thoughtSignature": "QQ=="}])],
            ("finish", "drop", "close"),
        ),
        ([chunk("a", "STOP"), b'data: {"usageMeta'], ("finish", "drop", "close")),
        ([chunk("a"), event(chunk("b", "STOP"))[:-4]], ("finish", "drop", "close")),
        ([chunk("a", "STOP"), chunk("b")], ("finish",)),
        ([chunk([CODE]), chunk("", "STOP")], ("finish",)),
        ([chunk([CODE], "STOP"), chunk([RESULT])], ()),
        ([chunk([CODE], "STOP"), chunk([RESULT]), chunk("a", "STOP")], ("finish", "drop", "close")),
        ([chunk([CODE], "MAX_TOKENS")], ("finish", "drop", "close")),
    ],
)
@pytest.mark.parametrize("end", ["finish", "drop", "close"])
def test_which_endings_are_truncations(read, chunks, whole_when, end):
    how = {"framing": "close"} if end == "close" else {"end": end}
    if end in whole_when:
        assert read(*chunks, **how).finish_reason
        return
    with pytest.raises(g.NetworkError) as caught:
        read(*chunks, **how)
    assert caught.value.retryable and caught.value.partial.parts and not caught.value.partial.ok


def test_unary_endings(read):
    whole, unfinished = (
        json.dumps(chunk("a", "STOP")).encode(),
        json.dumps(chunk("a", usage=counts(2))).encode(),
    )
    assert read(b"\xef\xbb\xbf", whole, end="drop", unary=True).ok
    with pytest.raises(g.ProtocolError, match="not valid JSON"):  # Its length shows it whole.
        read(whole[:-1], unary=True, framing="length")
    for how in ({"end": "drop"}, {"framing": "close"}):
        with pytest.raises(g.NetworkError):
            read(whole[:-1], unary=True, **how)
    for how in ({}, {"framing": "close"}):
        with pytest.raises(g.ProtocolError, match="no finish reason") as caught:
            read(unfinished, unary=True, max_retries=2, **how)
        assert (caught.value.partial.text, caught.value.partial.usage.input_tokens) == ("a", 2)


@pytest.mark.parametrize("unary", [False, True])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"{]", "not valid JSON"),
        (b"{} {}", "not valid JSON"),
        (b'{"a": NaN}', "not valid JSON"),
        (b'{"a": 1e999}', "not valid JSON"),
        (b"[" * 257 + b"]" * 257, "deeper than 256"),
        (b'{"a":' * 10**5, "deeper than 256"),
        (b"7", "a response"),
        ({"candidates": {}}, "candidates"),
        ({"candidates": [1]}, "a candidate"),
        ({"candidates": [{"content": "a"}]}, "content"),
        (chunk([1]), "a part"),
        (chunk([{"text": 1}]), "text"),
        (chunk([{"functionCall": {"name": "f", "args": "x"}}]), "functionCall"),
        (chunk([{"functionCall": {"partialArgs": [{"jsonPath": "a"}]}}]), "jsonPath"),
        (chunk("a", 1), "finishReason"),
        (chunk("a", "STOP", [1]), "usageMetadata"),
        (chunk("a", "STOP", counts(-1)), "promptTokenCount"),
        ({"promptFeedback": "no"}, "promptFeedback"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_not_the_protocol_is_named_and_not_retried(gemini, read, value, cause, unary):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    with pytest.raises(g.ProtocolError, match=cause):
        read(data if unary else b"data: %b\n\n" % data, unary=unary, max_retries=2)
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("unary", [False, True])
def test_a_page_of_html_is_quoted(read, unary):
    with pytest.raises(g.ProtocolError, match="Sign in"):
        read(b"<html>\nSign in\xff</html>", unary=unary, framing="close")


@pytest.mark.parametrize("lead", [b"", b"\xef\xbb\xbf\r\n"])
def test_a_stream_that_is_cut_before_its_first_event_is_the_networks_fault(read, lead):
    for opening in (b"dat", b'data: {"ca', b": hi", b"event: a", b"id: 1", b"retry: 9", b"{", b"["):
        with pytest.raises(g.NetworkError):
            read(lead + opening, end="drop")


@pytest.mark.parametrize("opening", [b"\n", b'\n{"candi', b'[{"candi'])
def test_so_is_a_unary_body_that_is_cut_at_its_start(read, opening):
    with pytest.raises(g.NetworkError):
        read(opening, end="drop", unary=True)


def test_a_stream_may_open_with_a_field_that_is_not_known(read):
    assert read(b"x-gateway: 1\n", chunk("a", "STOP")).text == "a"


@pytest.mark.parametrize("unary", [False, True])
def test_an_error_may_come_in_a_list(gemini, client, unary):
    listed = b'[{"error": {"code": 403, "status": "DENIED", "message": "No"}}]'
    for status in (200, 403):
        as_event = status == 200 and not unary
        gemini.raw(Response([b"data: %b\n\n" % listed if as_event else listed], status))
        with pytest.raises(g.APIError) as caught:
            client.generate(FLASH, "Hi", unary=unary)
        assert str(caught.value) == "403 DENIED: No"


KEYS = """candidates content parts text thought functionCall name args partialArgs jsonPath error
    finishReason usageMetadata promptTokenCount promptTokensDetails promptFeedback blockReason code
    details groundingMetadata groundingSupports groundingChunks segment endIndex web uri toolCall
    citationMetadata citations webSearchQueries modelVersion serviceTier totalTokens""".split()  # noqa: SIM905
junk = st.recursive(
    st.sampled_from([None, True, -1, 3, 1.5, "", "STOP", "$.a", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
)
fields = st.dictionaries(st.sampled_from(KEYS), junk, max_size=3)


def test_any_json_gives_a_reply_or_one_of_our_errors():
    @given(fields, fields, fields, st.sampled_from([200, 200, 200, 500]))
    def check(top, candidate, part, status):
        value = {
            "candidates": [{"content": model(part), "finishReason": "STOP", **candidate}],
            **top,
        }
        gemini.raw(document(value, status))
        try:
            reply = client.generate(FLASH, "Hi", unary=True, max_retries=0)
            assert all(reply.text[c.start : c.end] == c.text for c in reply.citations)
            assert reply.cost().total >= 0
        except (g.APIError, g.ProtocolError) as error:
            assert str(error).isprintable()

    with Simulator() as gemini, gemini.client() as client:
        check()


@dataclasses.dataclass
class Point:
    x: int


def test_json(read):
    reply = read(chunk([{"text": "hm", "thought": True}, {"text": '{"x": 1}'}], "STOP"))
    assert (reply.json(), reply.json(Point)) == ({"x": 1}, Point(1))
    for text, cause in (('{"y": 1}', "lacks 'x'"), ("Sure!", "not JSON"), ("NaN", "not JSON")):
        with pytest.raises(g.SchemaError, match=cause) as caught:
            read(chunk(text, "STOP")).json(Point)
        partial = caught.value.partial
        assert (partial.text, partial.ok, partial.error_message) == (text, False, str(caught.value))


def test_a_reply_that_calls_a_tool_says_so_when_json_is_expected(read):
    with pytest.raises(g.SchemaError, match="calls a tool"):
        read(chunk([CALL], "STOP")).json()


def test_usages_add_up_their_charges_but_not_their_sizes(read):
    more = {"cachedContentTokenCount": 4, "thoughtsTokenCount": 30, "toolUsePromptTokenCount": 500}
    first = read(chunk("a", "STOP", counts(10, 2, **more))).usage
    later = read(chunk("a", "STOP", {"promptTokenCount": 70})).usage
    assert first == g.Usage(10, 4, 2, 30, 500, 542, 10, 42)
    assert first + later == g.Usage(80, 4, 2, 30, 500, 612, 10, 70)
    assert g.Usage() + first + g.Usage() == first
    with pytest.raises(TypeError):
        sum([first], 5)


@pytest.mark.parametrize(("reported", "prompt"), [({}, 7), ({"promptTokenCount": 4}, 4)])
def test_reported_counts_are_believed_and_a_missing_prompt_is_worked_out(read, reported, prompt):
    usage = {**reported, "candidatesTokenCount": 2, "totalTokenCount": 9}
    assert read(chunk("a", "STOP", usage)).usage == g.Usage(
        prompt, 0, 2, 0, 0, 9, prompt, prompt + 2
    )


def test_replies_and_errors_cross_process_boundaries(read):
    with pytest.raises(g.APIError) as caught:
        read(chunk("a", usage=counts(1)), {"error": {"code": 400, "message": "No"}})
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, str(error), error.partial.text) == (400, str(caught.value), "a")


def test_an_error_survives_its_json_form(read):
    sent = {"code": 429, "status": "X", "message": "Wait", "details": [{"retryDelay": "3s"}]}
    with pytest.raises(g.APIError) as caught:
        read(chunk("a", usage=counts(1), token="T"), {"error": sent})
    late = g.NetworkError("late", option="timeout", advice="pass timeout=9")
    late.timed_out, late.sent, late.partial = True, False, None
    for error in (caught.value, late):
        data = json.loads(json.dumps(saved.error_as_json(error, whole=True)))
        back = saved.error_from_json(data, error.partial)
        assert (type(back), str(back), vars(back)) == (type(error), str(error), vars(error))
    shown = {"type": "NetworkError", "message": "late", "code": None, "status": None}
    assert saved.error_as_json(late) == {**shown, "retryable": True}
    refusal, other = saved.error_as_json(caught.value), saved.error_as_json(OSError("full"))
    assert (refusal["code"], refusal["status"]) == (429, "X")
    assert other == {**shown, "type": "OSError", "message": "full", "retryable": False}
    foreign = saved.error_from_json({"type": "Redactor", "text": "a", "fields": {}}, None)
    assert (type(foreign), str(foreign)) == (g.GeminiError, "a")


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}"), ('[{"a":', "}]")])
@pytest.mark.parametrize("text", ["a", "[" * 300, "a" * 30_000], ids=len)
def test_a_chunk_may_nest_256_levels(read, opening, closing, text):
    def nested(levels):
        times, rest = divmod(levels - 1, len(closing))
        deep = json.loads(opening * times + ("[1]" if rest else "1") + closing * times)
        return {**chunk(text, "STOP"), "deep": deep}

    assert read(nested(256)).text == text
    with pytest.raises(g.ProtocolError, match="deeper than 256"):
        read(nested(257))


def support(start, end, text, *indices):
    segment = {"startIndex": start, "endIndex": end, "text": text}
    return {"segment": segment, "groundingChunkIndices": list(indices)}


def pages(*names):
    return [{"web": {"uri": name, "title": name.upper()}} for name in names]


def test_citations_are_string_offsets_over_the_whole_stream(read):
    first = {"webSearchQueries": ["q"], "groundingChunks": pages("a")}
    supports = [support(0, 6, "é🦊", 0), support(7, 10, "日", 0, 1, 9), support(0, 3, "end", 1)]
    later = {"webSearchQueries": ["q", "r", ""], "groundingChunks": pages("b")}
    recited = {"citationSources": [{"startIndex": 8, "endIndex": 99, "uri": "c"}]}
    reply = read(
        chunk([{"text": "thought", "thought": True}, {"text": "é🦊 "}], groundingMetadata=first),
        chunk("日 end", groundingMetadata={}, citationMetadata=recited),
        chunk(
            None,
            "STOP",
            counts(0),
            groundingMetadata={**later, "groundingSupports": [*supports, support(0, 1, "gone")]},
        ),
    )
    a, b = g.Source("a", "A"), g.Source("b", "B")
    assert reply.sources == [a, b]
    assert reply.citations == [
        (0, 2, "é🦊", (a,)),
        (3, 4, "日", (a, b)),
        (5, 8, "end", (b,)),
        (3, 8, "日 end", (("c", None),)),
    ]
    assert reply.cost(DAY).total == Decimal("0.028")


def test_sources_of_each_kind_and_of_the_wrong_shape(read):
    consulted = [{"maps": {"sourceUri": "m", "title": 7}}, {"web": "no object"}]
    grounding = {"groundingChunks": consulted, "groundingSupports": [support(0, 1, "a", -1, 0, 2)]}
    on_vertex = {"citations": [{"startIndex": 2, "endIndex": 3, "uri": "v", "title": "V"}]}
    last = chunk("a\ud800b", "STOP", groundingMetadata=grounding, citationMetadata=on_vertex)
    reply = read(b"data: %b\n\n" % json.dumps(last).encode())
    assert reply.sources == [("m", None), (None, None)]
    assert reply.citations == [(0, 1, "a", (("m", None),)), (2, 3, "b", (("v", "V"),))]


def test_each_hop_numbers_its_own_sources(gemini, read):
    def grounded(text, page):
        return {"groundingChunks": pages(page), "groundingSupports": [support(0, 3, text, 0)]}

    gemini.raw(
        events(chunk("one ", "CONTINUATION", token="VDE=", groundingMetadata=grounded("one", "a")))
    )
    reply = read(chunk("two", "STOP", groundingMetadata=grounded("two", "b")))
    assert [(c.start, c.sources[0].uri) for c in reply.citations] == [(0, "a"), (4, "b")]


@pytest.fixture
def cited(read):
    """Give the places in a text at which some segments are found."""

    def cited(text, *segments):
        grounding = {"groundingSupports": [{"segment": segment} for segment in segments]}
        reply = read(chunk(text, "STOP", groundingMetadata=grounding))
        return [(citation.start, citation.end) for citation in reply.citations]

    return cited


def quoted(text, start):
    return {"startIndex": start, "endIndex": start + len(text), "text": text}


GAP = "." * 96


@pytest.mark.parametrize(
    ("text", "segments", "places"),
    [
        ("abcd", [{"endIndex": 2}, {"startIndex": 1, "endIndex": 3}], [(0, 2), (1, 3)]),
        ("abcd", [{"startIndex": -3, "endIndex": 1}, {"startIndex": 2, "endIndex": 2}], [(0, 1)]),
        ("abcd", [quoted("ab", 2)], [(0, 2)]),
        ("ab ab", [quoted("ab", 1)], [(0, 2)]),
        (f"Yes.{GAP}Yes.{GAP}Yes.", [quoted("Yes.", 105)], [(100, 104)]),
        (f"Yes.{GAP}Yes.{GAP}Yes.", [quoted("Yes.", 95)], [(100, 104)]),
        (f"Yes.{GAP}", [quoted("Yes.", 90)], [(0, 4)]),
        # As in the rest of a resumed answer, every offset is too high by the same amount.
        (f"Yes.{GAP}Yes.", [quoted("Yes.", 900), quoted("Yes.", 1000)], [(0, 4), (100, 104)]),
        (
            f"{GAP}One.Yes.{GAP}Yes.{GAP}Yes.{GAP * 3}",
            [quoted("One.", 96 + 150), quoted("Yes.", 200 + 150), quoted("Yes.", 300 + 150)],
            [(96, 100), (200, 204), (300, 304)],
        ),
    ],
    ids=lambda value: "",
)
def test_a_quote_is_believed_and_the_offsets_say_which_repeat_of_it(cited, text, segments, places):
    assert cited(text, *segments) == places


@pytest.mark.parametrize("filler", [".", "日"])
@pytest.mark.parametrize("head", [150, 100_000])
def test_repeats_are_told_apart_although_the_offsets_pass_the_end(cited, head, filler):
    """The offsets in the rest of a resumed answer count the bytes of its head too."""
    text = (filler * 96).join(["One.", "Yes.", "Yes.", "Yes."])
    places = [(0, 4), (200, 204), (300, 304)]
    segments = [quoted(text[start:end], head + len(text[:start].encode())) for start, end in places]
    assert cited(text, *segments) == places


@pytest.mark.parametrize(("absent", "far"), [(20, [(0, 3)]), (100, [])])
def test_after_many_absent_quotes_only_the_neighbourhood_is_searched(cited, absent, far):
    long = "Long " * 60
    segments = [*[quoted("Absent", 0)] * absent, quoted(long, 950), quoted("Far", 900)]
    assert cited(f"Far{GAP * 10}{long}", *segments) == [(963, 1263), *far]
    segments[absent:] = [quoted("Yes.", 5), quoted("Far", 5)]
    assert cited(f"Yes.{GAP}Yes.{GAP * 10}Far", *segments) == [(0, 4), *[(1064, 1067)] * len(far)]


SEARCHED = {"groundingMetadata": {"webSearchQueries": ["q"]}}
PLACES = {"groundingMetadata": {"groundingChunks": [{"maps": {}}]}}


@pytest.mark.parametrize(
    ("offered", "parts", "metadata", "items"),
    [
        (["googleSearch", "urlContext"], [], SEARCHED, ["search"]),
        (["googleSearch"], [], {}, []),
        (["googleSearch", "urlContext"], [], {}, ["tool use"]),
        (["googleSearch", "mcpServers"], [], SEARCHED, ["tool use", "search"]),
        (["googleSearch", "codeExecution"], [CODE], SEARCHED, ["tool use", "search"]),
        (
            ["urlContext"],
            [],
            {"urlContextMetadata": {"a": 1}, "groundingMetadata": {"groundingChunks": pages("a")}},
            ["tool use"],
        ),
        ([], [{"toolCall": {"toolType": "FILE_SEARCH"}}], SEARCHED, ["tool use", "search"]),
        (["googleMaps"], [], PLACES, ["maps"]),
    ],
)
def test_tool_tokens_are_free_only_for_search_and_maps(read, offered, parts, metadata, items):
    last = chunk([*parts, {"text": "a"}], "STOP", counts(0, toolUsePromptTokenCount=9), **metadata)
    cost = read(last, tools=[{name: {}} for name in offered]).cost()
    assert [item.name for item in cost.items] == items


def test_a_reply_prices_what_really_served_it(gemini, client, read):
    million = chunk("a", "STOP", counts(1_000_000))
    alias = read({**million, "modelVersion": f"models/{FLASH}"}, model="gemini-flash-latest")
    assert alias.cost(DAY).total == Decimal("0.75")
    assert alias.cost() == alias.cost(datetime.datetime.now(datetime.timezone.utc))
    with pytest.raises(g.InvalidRequest, match="no price for 'alias'"):
        read(million, model="alias").cost()
    assert not read(chunk("a", "STOP")).cost().complete

    gemini.raw(Response([event(million)], headers={"x-gemini-service-tier": "flex"}))
    assert client.generate(FLASH, "Hi", service_tier="priority").cost(DAY).total == Decimal("0.375")
    stated = chunk("a", "STOP", counts(1_000_000, serviceTier="standard"))
    gemini.raw(Response([event(stated)], headers={"x-gemini-service-tier": "flex"}))
    assert client.generate(FLASH, "Hi").cost(DAY).total == Decimal("0.75")
    gemini.raw(events(million))
    with g.Client.vertex("dummy", base_url=gemini.vertex_url.replace("global", "eu")) as vertex:
        assert vertex.generate(FLASH, "Hi").cost(DAY).total == Decimal("0.825")


def test_a_streamed_argument_that_never_ends_is_no_call_to_run(read):
    piece = {"jsonPath": "$.path", "stringValue": "/data", "willContinue": True}
    reply = read(chunk([{"functionCall": {"name": "remove", "partialArgs": [piece]}}], "STOP"))
    assert reply.stop == "error" and "unfinished" in reply.error_message


def test_the_cost_so_far_is_never_a_silent_zero(gemini, client):
    named = {**chunk("a"), "modelVersion": FLASH}
    hop = {**chunk("b", "CONTINUATION", counts(8), "VDE="), "modelVersion": 1}
    gemini.raw(events(named, end="hang"))
    with client.stream("alias", "Hi") as stream:
        seen = iter(stream)
        assert next(seen) == g.Text("a") and not stream.cost().complete
    gemini.raw(events(named, hop))
    gemini.raw(events(chunk("c", usage=counts(2)), end="hang"))
    with client.stream("alias", "Hi") as stream:
        seen = iter(stream)
        assert stream.cost() == g.Cost()
        assert [next(seen) for _ in range(4)] == [
            g.Text("a"),
            g.Text("b"),
            g.Checkpoint("VDE="),
            g.Progress(2, 0),
        ]
        assert stream.cost() == g.cost(FLASH, counts(8))
        assert next(seen) == g.Text("c") and stream.cost() == g.cost(FLASH, counts(10))
    assert sum([stream.partial.usage] * 2).input_tokens == 16
