"""What a long-running agent needs: events, approval, caches and summaries."""

import json
import logging
import tracemalloc
from decimal import Decimal

import pytest
from support import ARGON, FLASH, LITE, chunk, counts, event, events, model, user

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
    assert "hunter2" in caplog.text and "Traceback" in caplog.text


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


def is_summary(request):
    return request.prompt.startswith("Summarise")


def test_one_long_task_is_summarised_between_its_rounds(gemini, client):
    def read(page: int) -> str:
        return "word " * 1200

    def answer(request):
        if is_summary(request):
            return "Read so far."
        sizes.append(len(request.data) // 4)
        return gemini.call("read", page=len(sizes)) if len(sizes) < 20 else "The end."

    sizes = []
    gemini.answer_with(answer)
    chat = client.chat(FLASH, tools=[read], summarize_at=5000)
    seen = list(chat.stream("Read the book"))
    assert seen[-1].reply.text == "The end." and max(sizes) < 5500
    summaries = [each for each in seen if isinstance(each, g.Summarized)]
    assert 3 <= len(summaries) <= 9 and all(each.context_tokens >= 5000 for each in summaries)
    assert "Read so far." not in [each.text for each in seen if isinstance(each, g.Text)]
    assert chat.history[1:3] == [model("Read so far."), user("Read the book")]
    assert b"skip_thought" not in b"".join(request.data for request in gemini.requests)


@pytest.mark.parametrize("task_tokens", [950, 2000])
@pytest.mark.parametrize("reloaded", [False, True])
def test_a_large_task_is_not_summarised_in_every_round(gemini, client, reloaded, task_tokens):
    def load(history):
        return client.chat(FLASH, tools=[{"name": "step"}], history=history, summarize_at=1000)

    gemini.answer_with(lambda request: "Fine." if is_summary(request) else gemini.call("step"))
    chat = load([])
    chat.send("word" * task_tokens)
    for _ in range(8):
        if reloaded:
            chat = load(chat.history)
        chat.send([g.tool_result(call, "done") for call in chat.pending_calls])
    assert 1 <= sum(map(is_summary, gemini.requests)) <= 2


def test_an_answer_that_calls_a_tool_is_no_summary(gemini, client):
    gemini.reply("Let me look.", parts=[{"functionCall": {"name": "look", "args": {}}}])
    chat = client.chat(FLASH, history=[user("Keep this."), model("Ok.")], summarize_at=1)
    assert chat.send("More").ok and is_summary(gemini.requests[0])
    assert chat.history[0] == user("Keep this.")


def test_a_step_of_a_trimmed_history_can_be_summarised(gemini, client):
    call = model({"functionCall": {"name": "look", "args": {"place": "x"}}})
    result = user({"functionResponse": {"name": "look", "response": {"output": "word " * 99}}})
    gemini.answer_with(lambda request: "Fine.")
    history = [model("Hello."), user(), call, result, call, result, call, result]
    chat = client.chat(FLASH, tools=[look], history=history, summarize_at=50)
    assert chat.send().ok and chat.history[1] == model("Fine.") and len(chat.history) == 6


@pytest.mark.parametrize("reloaded", [False, True])
@pytest.mark.parametrize("summary", ["good", "fails", "too long"])
def test_summaries_fire_and_are_not_bought_for_every_message(gemini, client, reloaded, summary):
    def answer(request):
        if not is_summary(request):
            return "Ok."
        reason = "RECITATION" if summary == "fails" else "STOP"
        return gemini.reply("word " * (1000 if summary == "too long" else 5), finish_reason=reason)

    gemini.answer_with(answer)
    chat = client.chat(FLASH, summarize_at=1000)
    for number in range(24):
        if reloaded:
            chat = client.chat(FLASH, history=chat.history, summarize_at=1000)
        assert chat.send(f"{number} " + "word " * 100).ok
    assert 1 <= sum(map(is_summary, gemini.requests)) <= 8
    assert (len(chat.history) == 48) == (summary == "fails")


@pytest.mark.parametrize(
    ("part", "at_least"),
    [
        (g.part(b"x" * 4000, "text/plain"), 900),
        (g.part(b"x", "image/png"), 900),
        (g.part(b"x" * 1_000_000, "audio/mpeg"), 1800),
        (g.part("https://example.com/a.pdf"), 900),
        ({"text": "日" * 1000}, 700),
    ],
    ids=["text", "image", "audio", "uri", "not ASCII"],
)
def test_the_size_of_a_loaded_history_is_estimated(client, part, at_least):
    for mark, fires in ((at_least, True), (2 * at_least, False)):
        chat = client.chat(FLASH, history=[user(part), model("Ok.")], summarize_at=mark)
        assert any(isinstance(each, g.Summarized) for each in chat.stream("Hi")) == fires


def test_a_summary_is_never_shown_as_the_partial_answer(gemini, client):
    def answer(request):
        if is_summary(request):
            partials.append(stream.partial)
            return gemini.cut("SUMMARY")
        return gemini.error(400)

    partials = []
    gemini.answer_with(answer)
    chat = client.chat(FLASH, history=[user("Hi"), model("Ok.")], summarize_at=1, max_retries=0)
    stream = chat.stream("More")
    with pytest.raises(g.APIError):
        stream.read()
    assert partials == [None] and stream.partial is None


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


def test_a_summary_keeps_the_settings_that_are_not_about_the_answer(gemini, client):
    settings = {"HARM_CATEGORY_HARASSMENT": "BLOCK_NONE"}
    kept = {"safety_settings": settings, "labels": {"team": "a"}, "service_tier": "flex"}
    history = [user("Hi"), model("Ok.")]
    chat = client.chat(FLASH, history=history, summarize_at=1, system="s", max_tokens=999, **kept)
    chat.send("More")
    summary, answer = (request.body for request in gemini.requests)
    for name in ("safetySettings", "labels", "serviceTier", "systemInstruction"):
        assert summary[name] == answer[name]
    assert "generationConfig" not in summary


def test_the_pause_after_a_failed_summary_doubles(gemini, client):
    def answer(request):
        if not is_summary(request):
            return "Ok."
        tried_at.append(len(chat.history))
        return gemini.reply(finish_reason="SAFETY")

    tried_at = []
    gemini.answer_with(answer)
    chat = client.chat(FLASH, summarize_at=1)
    for number in range(31):
        chat.send(f"Message {number}")
    assert tried_at == [2, 10, 26, 58]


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


def test_a_token_goes_stale_with_a_summary(gemini, client):
    call = model({"functionCall": {"name": "look", "args": {"place": "x"}}})
    result = user({"functionResponse": {"name": "look", "response": {"output": 1}}})
    chat = client.chat(ARGON, history=[user("Hi"), call, result], summarize_at=1)
    gemini.raw(events(chunk("Half", "MAX_TOKENS", token="VDE=")))
    token = chat.send().continuation_token  # One step is too little to summarise in mid-task.
    gemini.reply("A summary.")
    gemini.error(429)
    with pytest.raises(g.APIError):
        chat.send("Something else")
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


def test_calls_that_a_summary_has_replaced_are_not_open(gemini, client):
    gemini.call("ask")
    chat = client.chat(FLASH, tools=[{"name": "ask"}], summarize_at=1)
    results = [g.tool_result(call, 1) for call in chat.send("Go").tool_calls]
    gemini.answer_with(lambda request: "In short." if is_summary(request) else gemini.error(429))
    for contents in (results, "Never mind"):
        with pytest.raises(g.APIError):
            chat.send(contents)
    gemini.answer_with(None)
    assert len(chat.history) == 2 and not chat.pending_calls and chat.send("Hello?").ok
