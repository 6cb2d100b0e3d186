"""What a long-running agent needs: events, approval, caches and resumed answers."""

import dataclasses
import datetime
import json
import logging
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support import ARGON, FLASH, LITE, chunk, counts, event, events, model, until, user

import gemini_ref as g


def look(place: str) -> str:
    """Look somewhere."""
    if place == "vault":
        raise RuntimeError("password hunter2")
    if place == "attic":
        raise g.ToolError("The attic is locked.")
    return "hi" if place != "well" else LookupError("dry")


def test_a_stream_shows_what_came_of_each_call(gemini, client, caplog):
    places = ("note", "vault", "attic", 7, "well")
    gemini.calls(*[("look", {"place": place}) for place in places])
    with caplog.at_level(logging.WARNING, "gemini_ref"):
        seen = list(client.chat(FLASH, tools=[look]).stream("Go"))
    results = [each for each in seen if isinstance(each, g.ToolResult)]
    assert [each.call for each in results] == seen[:5]
    assert [each.value for each in results] == ["hi", None, None, None, None]
    errors = [type(each.error) for each in results]
    assert errors == [type(None), RuntimeError, g.ToolError, g.ToolError, LookupError]
    sent = gemini.requests[-1].data.decode()
    assert "hunter2" not in sent and "RuntimeError" in sent and "The attic is locked." in sent
    assert "hunter2" in caplog.text
    logged = [(each.getMessage(), bool(each.exc_info)) for each in caplog.records]
    assert logged == [  # A traceback is for what nobody expected.
        ("the tool 'look' failed with RuntimeError", True),
        *[("the tool 'look' failed with ToolError", False)] * 2,
    ]


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [("Let me look.", "Hi.", "Let me look.\n\nHi."), ("A\n", "B", "A\nB"), ("", "B", "B")],
)
def test_the_text_of_two_rounds_does_not_run_together(gemini, client, first, second, text):
    call = {"functionCall": {"name": "look", "args": {"place": "x"}}, "thoughtSignature": "QQ=="}
    gemini.raw(events(chunk(first), chunk([call], "STOP")))
    gemini.raw(events(chunk(second), chunk("!", "STOP")))
    assert "".join(client.chat(FLASH, tools=[look]).stream("Go").iter_text()) == text + "!"


def test_an_approval_waits_across_a_restart(gemini, client):
    def refund(order: str, amount: Decimal) -> str:
        """Refund an order."""
        refunded.append((order, amount))
        return "done"

    refunded, tools = [], [look, g.tools.manual(refund)]
    gemini.calls(
        ("look", {"place": "x"}), ("refund", {"order": "A", "amount": 1.1}), ("refund", {})
    )
    chat = client.chat(FLASH, tools=tools)
    assert chat.send("Refund me").stop == "tool_use" and not refunded

    chat = client.chat(FLASH, tools=tools, history=json.loads(json.dumps(chat.history)))
    assert [call.name for call in chat.pending_calls] == ["refund"]  # The other lacks arguments.
    assert chat.send([chat.run(call) for call in chat.pending_calls]).ok
    answers = [part["functionResponse"]["response"] for part in chat.history[2]["parts"]]
    assert answers[:2] == [{"output": "hi"}, {"output": "done"}] and "order" in answers[2]["error"]
    assert refunded == [("A", Decimal("1.1"))] and chat.pending_calls == []
    for wrong, cause in ((g.ToolCall("other", {}), "no Python function"), ({}, "pending_calls")):
        with pytest.raises(g.InvalidRequest, match=cause):
            chat.run(wrong)


def test_an_argument_keeps_every_digit(gemini, client):
    def pay(amount: Decimal):
        paid.append(amount)

    paid = []
    call = {"functionCall": {"name": "pay", "args": {"amount": 0.5}}, "thoughtSignature": "QQ=="}
    gemini.raw(events(event(chunk([call], "STOP")).replace(b"0.5", b"1.234567890123456789")))
    assert client.chat(FLASH, tools=[pay]).send("Go").ok
    assert paid == [Decimal("1.234567890123456789")]


def test_an_argument_that_goes_back_in_a_result_keeps_every_digit(gemini, client):
    call = {"functionCall": {"name": "echo", "args": {"value": 0.5}}, "thoughtSignature": "QQ=="}
    gemini.raw(events(event(chunk([call], "STOP")).replace(b"0.5", b"1.234567890123456789")))
    chat = client.chat(FLASH, tools=[{"name": "echo"}])
    (call,) = chat.send("Go").tool_calls
    told = g.tool_result(call, call.args)["functionResponse"]["response"]
    assert told == {"output": {"value": "1.234567890123456789"}}


def test_a_waiting_call_keeps_every_digit_in_a_new_chat(gemini, client):
    def pay(amount: Decimal):
        return amount

    call = {"functionCall": {"name": "pay", "args": {"amount": 0.5}}, "thoughtSignature": "QQ=="}
    gemini.raw(events(event(chunk([call], "STOP")).replace(b"0.5", b"1.234567890123456789")))
    tools = [g.tools.manual(pay)]
    chat = client.chat(FLASH, tools=tools)
    chat.send("Go")
    chat = client.chat(FLASH, tools=tools, history=chat.history)
    told = chat.run(*chat.pending_calls)["functionResponse"]["response"]
    assert told == {"output": "1.234567890123456789"}


def test_what_a_check_of_the_arguments_raised_goes_to_the_log_alone(gemini, client, caplog):
    @dataclasses.dataclass
    class Order:
        name: str

        def __post_init__(self):
            raise ValueError("password hunter2")

    def refund(order: Order): ...

    gemini.call("refund", order={"name": "A"})
    assert client.chat(FLASH, tools=[refund]).send("Go").ok
    assert "hunter2" in caplog.text and b"hunter2" not in gemini.requests[-1].data


def test_a_cache_can_hold_the_declarations(gemini, client):
    cache = client.caches.create(FLASH, "A manual", tools=[look])
    gemini.call("look", place="note")
    chat = client.chat(FLASH, tools=[look], cached_content=cache)
    assert chat.send("Go").ok and "tools" not in gemini.requests[-1].body
    assert chat.history[2]["parts"][0]["functionResponse"]["response"] == {"output": "hi"}
    assert chat.send("Without it", cached_content=None).ok and "tools" in gemini.requests[-1].body


@pytest.mark.parametrize("in_a_list", [False, True])
def test_a_file_is_read_once(gemini, client, tmp_path, in_a_list):
    system, notes = tmp_path / "system.txt", tmp_path / "notes.txt"
    for path in (system, notes):
        path.write_text("first")
    chat = client.chat(FLASH, system=[system] if in_a_list else system)
    chat.send([notes, "Read this"])
    system.unlink()
    notes.unlink()
    chat.send("Again", max_tokens=100)
    before, after = (request.body for request in gemini.requests)
    assert before["systemInstruction"] == after["systemInstruction"]
    assert before["contents"][0] == after["contents"][0]


def test_manual_hops_hold_the_answer_once(gemini, client):
    def peak(hops):
        tokens = iter(range(hops))
        gemini.answer_with(
            lambda request: events(chunk("x" * 50_000, "CONTINUATION", token=f"{next(tokens):04}"))
        )
        chat = client.chat("alias", automatic_continuation=False)
        tracemalloc.start()
        try:
            reply = chat.send("Go")
            for _ in range(hops - 1):
                gemini.raw(events(chunk("x" * 50_000, "CONTINUATION", token=f"{next(tokens):04}")))
                reply = chat.send(continuation_token=reply.continuation_token)
            assert len(reply.text) == hops * 50_000
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40) < 4 * 40 * 50_000


def test_an_abandoned_answer_with_no_counts_is_not_free(gemini):
    gemini.raw(events(chunk("word", usage={"trafficType": "ON_DEMAND"}), end="hang"))
    gemini.raw(events(chunk("word", "STOP", counts(5, 1))))
    with gemini.vertex_client() as client:
        chat = client.chat(FLASH)
        with chat.stream("Go") as stream:
            next(stream.iter_text())
        assert not stream.cost().complete and not chat.discarded_cost().complete
        chat.send("Again")
    assert chat.cost().complete and not chat.discarded_cost().complete


def test_a_call_that_is_streamed_across_a_resume_is_whole(gemini, client):
    def piece(**fields):
        return {"functionCall": {"partialArgs": [{"jsonPath": "$.place", **fields}]}}

    start = {"functionCall": {"name": "look", "willContinue": True}, "thoughtSignature": "QQ=="}
    first = chunk([start, piece(stringValue="no", willContinue=True)], "MAX_TOKENS", token="VDE=")
    gemini.raw(events(first))
    gemini.raw(events(chunk([piece(stringValue="te")], "STOP")))
    chat = client.chat(ARGON, tools=[look])
    assert chat.send(continuation_token=chat.send("Go").continuation_token).ok
    assert chat.history[1]["parts"][0]["functionCall"] == {
        "name": "look",
        "args": {"place": "note"},
    }


@pytest.mark.parametrize("since", ["an answer", "results"])
def test_a_token_goes_stale_when_the_history_changes(gemini, client, since):
    gemini.call("ask")
    chat = client.chat(ARGON, tools=[{"name": "ask"}])
    (call,) = chat.send("Hi").tool_calls
    gemini.raw(events(chunk("Half", "MAX_TOKENS", token="VDE=")))
    token = chat.send("Go").continuation_token
    if since == "an answer":
        assert chat.send("Something else").ok
    else:
        gemini.error(429)
        with pytest.raises(g.APIError):
            chat.send(g.tool_result(call, 1))
    with pytest.raises(g.InvalidRequest, match="does not hold"):
        chat.send(continuation_token=token)


@pytest.mark.parametrize("manual", [False, True])
def test_a_tool_from_a_schema_is_checked_run_and_bounded(gemini, client, manual):
    def add(**arguments):
        ran.append(arguments)
        return "ok"

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    ran, tool = [], g.tools.from_schema({"name": "add", "parametersJsonSchema": schema}, add)
    gemini.call("add", n="one")
    gemini.answer_with(lambda request: gemini.call("add", n=1))
    chat = client.chat(FLASH, tools=[g.tools.manual(tool) if manual else tool], max_rounds=3)
    reply = chat.send("Go")
    assert "arguments are wrong" in str(chat.history[2])
    if manual:
        chat.run(*chat.pending_calls)
    assert ran == [{"n": 1}] and reply.ok == manual


def test_numpys_numbers_are_numbers(gemini, client):
    np = pytest.importorskip("numpy")

    def mean():
        return {"n": np.int64(3), "mean": np.float32(0.5), "all": np.arange(2), "ok": np.bool_(1)}

    gemini.call("mean")
    chat = client.chat(
        LITE,
        tools=[mean],
        history=[user({"text": "Hi", "partMetadata": {"row": np.int64(7)}}), model("Ok.")],
        max_rounds=np.int64(2),
        generation_config={"seed": np.int64(5), "topP": np.float32(0.5)},
    )
    assert chat.send("Go").ok
    assert gemini.requests[-1].body["generationConfig"] == {"seed": 5, "topP": 0.5}
    saved = json.dumps(chat.history)
    assert '{"n": 3, "mean": 0.5, "all": [0, 1], "ok": true}' in saved and '"row": 7}' in saved
    day = g.tool_result(g.ToolCall("day", {}), np.datetime64("2030-01-02T03:04:05", "ns"))
    assert day["functionResponse"]["response"] == {"output": "2030-01-02T03:04:05.000000000"}
    masked = g.tool_result(g.ToolCall("f", {}), np.ma.array([1, 2], mask=[False, True]))
    assert masked["functionResponse"]["response"] == {"output": [1, None]}


def test_a_message_may_unset_the_tools(gemini, client):
    chat = client.chat(FLASH, tools=[look])
    gemini.answer_with(lambda request: "Fine.")
    chat.stream("Without them", tools=None).read()
    chat.send("With them")
    assert ["tools" in request.body for request in gemini.requests] == [False, True]


def test_a_chat_can_be_priced_at_the_rates_of_any_day(gemini, client):
    gemini.raw(events(chunk(usage=counts(1000)), end="drop"))
    gemini.raw(events(chunk("a", "STOP", counts(2000))))
    chat = client.chat(ARGON)
    chat.send("Hi")
    for day, dollars in ((datetime.date(2026, 11, 30), 2), (datetime.date(2026, 12, 1), 4)):
        assert chat.cost(day).total == Decimal("0.002") * dollars
        assert chat.discarded_cost(day).total == Decimal("0.001") * dollars


@pytest.mark.parametrize("closed", ["client", "stream"])
def test_closing_ends_a_chat_that_waits_for_the_server(gemini, client, closed):
    gemini.stall("a")
    stream = client.chat(FLASH, timeout=10).stream("Go")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(stream.read)
        until(lambda: stream.partial and stream.partial.text)
        (client if closed == "client" else stream).close()
        with pytest.raises(g.NetworkError, match=f"{closed} was closed"):
            reading.result(20)
