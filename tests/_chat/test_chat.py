import copy
import json
from unittest.mock import ANY

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ARGON, FLASH, chunk, counts, events, model, table, user

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import Simulator


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def answers(message):
    return [part["functionResponse"]["response"] for part in message["parts"]]


def sent(gemini):
    return gemini.requests[-1].body["contents"]


def call(name, signature=None, **fields):
    signed = {"thoughtSignature": signature} if signature else {}
    return {"functionCall": {"name": name, **fields}, **signed}


def result(name, value, **fields):
    return {"functionResponse": {"name": name, "response": {"output": value}, **fields}}


@pytest.mark.parametrize("streamed", [False, True])
def test_the_loop_answers_every_call_in_one_turn(gemini, client, streamed):
    def fail():
        raise KeyError("gone")

    def opaque():
        return object()

    calls = [call("add", "a+b/", args={"a": 2.0}, id="z"), call("add", args={"a": "x"}, id="a")]
    calls += [call("nope"), call("fail"), call("opaque")]
    gemini.raw(events(chunk("Wait. "), chunk(calls, "STOP", counts(10, 5))))
    gemini.reply("Three.", usage=counts(20, 2))
    chat = client.chat(FLASH, system="s", tools=[add, fail, opaque, g.tools.google_search()])
    if streamed:
        with chat.stream("Go") as stream:
            assert "".join(stream.iter_text()) == "Wait. Three."
        assert stream.cost() == chat.cost()
    reply = stream.reply if streamed else chat.send("Go")

    assert reply.text == "Three." and chat.history == [*sent(gemini), reply.message]
    assert sent(gemini)[:2] == [user("Go"), model("Wait. ", *calls)]
    results = [part["functionResponse"] for part in sent(gemini)[2]["parts"]]
    assert [each.get("id") for each in results] == ["z", "a", None, None, None]
    good, *bad = answers(sent(gemini)[2])
    assert good == {"output": 3}
    causes = ["a must be of type integer", "no tool 'nope'", "KeyError", "ran, but"]
    assert all(cause in each["error"] for cause, each in zip(causes, bad, strict=True))
    assert (chat.usage.total_tokens, chat.context_tokens) == (37, 22)
    assert chat.cost() == g.cost(FLASH, counts(30, 7))


def test_the_history_is_plain_json_that_a_new_chat_takes_back(gemini, client):
    gemini.call("add", a=1)
    chat, message = client.chat(FLASH, tools=[add]), user("Go")
    reply = chat.send(message)
    saved = json.dumps(chat.history)
    for theirs in (message["parts"], reply.message["parts"], chat.history[1]["parts"]):
        theirs.clear()
    assert json.dumps(chat.history) == saved
    resumed = client.chat(FLASH, tools=[add], history=json.loads(saved))
    resumed.send("More")
    assert sent(gemini) == [*json.loads(saved), user("More")]


def test_the_cap_is_no_success_and_the_turn_can_go_on(gemini, client):
    for number in range(3):
        gemini.call("add", a=number)
    chat = client.chat(FLASH, tools=[add], max_rounds=3)
    reply = chat.send("Go")
    assert (reply.ok, len(gemini.requests)) == (False, 3) and "3 rounds" in reply.error_message
    assert [answers(message) for message in chat.history[2::2]] == [
        [{"output": 1}],
        [{"output": 2}],
    ]
    assert chat.send().ok
    with pytest.raises(g.InvalidRequest, match="nothing to carry on"):
        chat.send()
    with pytest.raises(g.InvalidRequest, match="for 'add' answers no call"):
        chat.send(result("add", 1))


def test_ctrl_c_in_a_tool_keeps_what_ran(gemini, client):
    def slow():
        raise KeyboardInterrupt

    gemini.calls(("add", {"a": 1}), ("slow", {}), ("add", {"a": 2}))
    chat = client.chat(FLASH, tools=[add, slow])
    with pytest.raises(KeyboardInterrupt):
        chat.send("Go")
    assert chat.send("Never mind").ok
    ran, interrupted, skipped = answers(sent(gemini)[2])
    assert ran == {"output": 2}
    assert "interrupted" in interrupted["error"] and "not run" in skipped["error"]


def test_a_manual_loop_beside_python_tools(gemini, client):
    gemini.calls(("ask", {"q": 1}), ("add", {"a": 1}), ("ask", {"q": 2}))
    chat = client.chat(FLASH, tools=[add, {"name": "ask"}])
    assert chat.send("Go").stop == "tool_use"
    results = [g.tool_result(each, each.args["q"]) for each in reversed(chat.pending_calls)]
    for wrong, cause in (
        (results[:1], "needs a result"),
        ([*results, result("other", 1)], "for 'other' answers no call"),
        (None, "needs a result"),
        ([model("a")], "user's turns only"),
    ):
        with pytest.raises(g.InvalidRequest, match=cause):
            chat.send(wrong)
    gemini.error(400)
    with pytest.raises(g.APIError):
        chat.send([*results, "And be quick"])
    assert chat.send([*results, "And be quick"]).ok
    assert answers(sent(gemini)[2]) == [{"output": 1}, {"output": 2}, {"output": 2}]
    assert sent(gemini)[3:] == [user("And be quick")]


def test_changing_the_subject_closes_open_calls(gemini, client):
    gemini.call("click_at", x=1)
    chat = client.chat(FLASH, tools=[add, g.tools.computer_use()])
    chat.send("Go")
    assert [each.name for each in chat.pending_calls] == ["click_at"]
    assert chat.send("Stop that").ok and "not run" in answers(sent(gemini)[2])[0]["error"]


def test_a_new_turn_closes_a_stream_that_is_still_open(gemini, client):
    gemini.stall("a")
    chat = client.chat(FLASH)
    stream = chat.stream("First")
    texts = stream.iter_text()
    assert next(texts) == stream.partial.text == "a"
    chat.send("Second")
    assert gemini.requests[0].abandoned.wait(5) and len(chat.history) == 2
    with pytest.raises(g.InvalidRequest, match="closed"):
        list(texts)


FOREIGN = [
    user("Go"),
    {"role": "assistant", "parts": ["Wait. "]},
    model(call("add", args={"a": 1}), call("add", args={"a": 2})),
    user(result("add", 2)),
    user(result("add", 3)),
    model(),
    model({**call("add", args={"a": 3}), "thought_signature": "cmVhbA=="}),
]


@pytest.mark.parametrize(
    ("name", "signature"),
    [(FLASH, "skip_thought_signature_validator"), ("gemini-2.5-flash-lite", None)],
)
def test_another_vendors_history_can_be_continued(gemini, client, name, signature):
    before = copy.deepcopy(FOREIGN)
    assert client.chat(name, tools=[add], history=FOREIGN).send().ok
    assert sent(gemini) == [
        user("Go"),
        model("Wait. ", call("add", signature, args={"a": 1}), call("add", args={"a": 2})),
        user(result("add", 2), result("add", 3)),
        FOREIGN[-1],
        user(result("add", 4)),
    ]
    assert before == FOREIGN


def test_only_the_calls_of_the_latest_task_get_a_stand_in_signature(gemini, client):
    history = [user("Go"), model(call("add")), user(result("add", 2)), model("Two.")]
    client.chat(FLASH, history=history).send("Thanks")
    assert sent(gemini) == [*history, user("Thanks")]


def test_the_clients_own_table_says_which_models_want_signatures(gemini):
    models = {**table("models"), "unsigned_calls": {"pattern": "^my-"}}
    history = [user("Go"), model(call("add")), user(result("add", 2))]
    with (
        Server(lambda request: events(chunk("Two.", "STOP"))) as proxy,
        g.Client("dummy-key", proxy.url, tables=g.Tables(models=models)) as client,
    ):
        client.chat("my-proxy", history=history).send()
    assert sent(proxy) == history


@pytest.mark.parametrize(
    ("options", "cause", "option"),
    [
        ({"history": {"a": 1}}, "list of messages", "history"),
        ({"history": [{"role": "user", "content": "a"}]}, "list of messages", "history"),
        ({"history": [user({"inlineData": {"data": b"bytes"}})]}, "JSON", None),
        ({"history": [user(result("add", 1))]}, "if you trim a history", None),
        ({"tools": [add, {"name": "add"}]}, "add", ANY),
        ({"tools": [{"functionDeclarations": 1}]}, "functionDeclarations", ANY),
        ({"tools": [lambda: 1]}, "lambda", ANY),
        ({"max_rounds": 0}, "above 0", "max_rounds"),
        ({"summarize_at": "1"}, "whole number", "summarize_at"),
        ({"temperature": 1}, "sampling", "temperature"),
    ],
)
def test_a_chat_that_could_not_work_is_refused_when_it_is_made(client, options, cause, option):
    with pytest.raises(g.InvalidRequest, match=cause) as refused:
        client.chat(FLASH, **options)
    assert refused.value.option == option


def test_a_long_answer_resumes_into_the_history_and_is_sized_by_its_context(gemini, client):
    answer = gemini.long_answer(140_000, prompt_tokens=1_000, token_bytes=200)
    chat = client.chat(ARGON, summarize_at=200_000)
    first = chat.send("Count.")
    second = chat.send("Count.", continuation_token=first.continuation_token, max_tokens=100_000)
    chat.send("Count.", continuation_token=second.continuation_token, max_tokens=200_000)
    assert "".join(part["text"] for part in chat.history[1]["parts"]) == answer.text
    assert chat.context_tokens == 141_000 < 200_000 < chat.usage.total_tokens
    chat.send("More")
    assert len(chat.history) == 4


@pytest.mark.parametrize("summary", ["good", "refused", "error", "no text"])
def test_summarising(gemini, client, summary):
    chat = client.chat(FLASH, tools=[add], summarize_at=100, response_schema=int)
    gemini.reply("1", usage=counts(98, 1))
    chat.send("Old")
    gemini.call("add", a=1)
    gemini.reply("2", usage=counts(99, 1))
    chat.send("Recent")
    before = chat.history
    {
        "good": lambda: gemini.reply("In short", usage=counts(1000)),
        "refused": lambda: gemini.reply("In sh", finish_reason="SAFETY"),
        "error": lambda: gemini.error(400),
        "no text": lambda: gemini.call("add", a=1),
    }[summary]()
    assert "".join(chat.stream("New").iter_text()) == "1"
    asked = gemini.requests[-2].body
    assert asked.keys() == {"contents"} and asked["contents"][:-1] == before[:2]
    if summary == "good":
        assert sent(gemini)[1:] == [model("In short"), *before[2:], user("New")]
        assert chat.usage.input_tokens > 1000
    else:
        assert sent(gemini) == [*before, user("New")]


FAULTS = [
    "text",
    "calls",
    "calls",
    "refusal",
    "cut-off calls",
    "empty",
    "error",
    "cut",
    "interrupt",
]
turns = st.tuples(
    st.sampled_from(["send", "stream", "leave", "carry on", "reload"]),
    st.lists(st.sampled_from(FAULTS), max_size=4),
)


def test_the_history_stays_acceptable_and_each_tool_runs_once():
    def queue(fault):
        numbers.append(number := len(numbers))
        {
            "text": lambda: gemini.reply("one two three four five", thoughts="hm"),
            "calls": lambda: gemini.calls(("note", {"n": number}), ("note", {"n": number + 0.5})),
            "interrupt": lambda: gemini.calls(("note", {"n": number}), ("stop", {})),
            "refusal": lambda: gemini.reply(finish_reason="SAFETY"),
            "cut-off calls": lambda: gemini.reply(
                parts=[call("note", args={"n": -1})], finish_reason="MAX_TOKENS"
            ),
            "empty": gemini.reply,
            "error": lambda: gemini.error(500),
            "cut": lambda: gemini.cut("one"),
        }[fault]()

    def note(n: float):
        ran.append(n)
        return n

    def stop():
        raise KeyboardInterrupt

    @settings(max_examples=50)
    @given(st.lists(turns, max_size=4))
    def check(conversation):
        ran.clear()
        options = {"tools": [note, stop], "max_rounds": 3, "max_retries": 0}
        chat = client.chat(FLASH, **options)
        for how, faults in conversation:
            for fault in faults:
                queue(fault)
            if how == "reload":
                chat = client.chat(FLASH, history=json.loads(json.dumps(chat.history)), **options)
            try:
                if how == "leave":
                    next(chat.stream("Hi").iter_text(), None)
                elif how == "stream":
                    chat.stream("Hi").read()
                else:
                    waiting = chat.history and chat.history[-1]["role"] == "user"
                    chat.send(None if how == "carry on" and waiting else "Hi")
            except (g.NetworkError, g.StopError, KeyboardInterrupt):
                pass
            except g.APIError as error:
                assert error.code == 500  # A 400 would be the simulator refusing the history.
        assert judge.generate(FLASH, [*chat.history, user("Hi")]).ok
        results = [
            p["functionResponse"]
            for m in chat.history
            for p in m["parts"]
            if "functionResponse" in p
        ]
        assert [r["response"]["output"] for r in results if "output" in r["response"]] == ran
        assert len(set(ran)) == len(ran) and -1 not in ran

    numbers, ran = [], []
    with (
        Simulator() as gemini,
        gemini.client() as client,
        Simulator() as other,
        other.client() as judge,
    ):
        gemini.answer_with(lambda request: "Done.")  # A stock answer would repeat its call.
        check()


def test_a_resumed_answer_is_judged_and_run_as_a_whole(gemini, client):
    chat = client.chat(ARGON, tools=[add], max_retries=0)
    head = chunk([{"text": "Head "}, call("add", "QQ==", args={"a": 1})], token="VDE=")
    gemini.raw(events(head, end="drop"))
    gemini.raw(events(chunk("lost ", token="VDI="), end="drop"))
    for arguments in ({"contents": "Go"}, {"continuation_token": "VDE="}):
        with pytest.raises(g.NetworkError):
            chat.send(**arguments)
    for wrong, cause in ((("Other", "VDE="), "same message"), (("Go", "VDM="), "does not hold")):
        with pytest.raises(g.InvalidRequest, match=cause):
            chat.send(wrong[0], continuation_token=wrong[1])

    gemini.raw(events(chunk("", "STOP")))
    gemini.raw(events(chunk("Two", token="VDM="), end="drop"))
    with pytest.raises(g.NetworkError):
        chat.send("Go", continuation_token="VDE=")
    gemini.raw(events(chunk("", "STOP")))
    assert chat.send("Go", continuation_token="VDM=").raise_for_stop().text == "Two"
    said = head["candidates"][0]["content"]
    assert chat.history == [user("Go"), said, user(result("add", 2)), model("Two")]
    assert sent(gemini) == chat.history[:-1]
    tokens = [request.body.get("continuationToken") for request in gemini.requests]
    assert tokens == [None, "VDE=", "VDE=", None, "VDM="]


def test_failed_attempts_are_priced_apart_even_on_an_alias(gemini, client):
    chat = client.chat("alias", max_retries=1)
    gemini.raw(events(chunk("a", usage=counts(10)), end="drop"))
    gemini.error(503)
    with pytest.raises(g.APIError):
        chat.send("Hi")
    gemini.raw(events({**chunk("a", "STOP", counts(20)), "modelVersion": FLASH}))
    chat.send("Hi")
    assert (chat.cost(), chat.discarded_cost()) == (
        g.cost(FLASH, counts(20)),
        g.cost(FLASH, counts(10)),
    )


def test_a_failed_change_of_subject_leaves_the_calls_of_that_requests_tools_open(gemini, client):
    gemini.call("ask")
    gemini.error(400)
    chat = client.chat(FLASH, tools=[add], summarize_at=1)
    chat.send("Go", tools=[add, {"name": "ask"}])
    with pytest.raises(g.APIError):
        chat.send("Something else")
    assert chat.send([g.tool_result(each, 1) for each in chat.pending_calls]).ok
    assert answers(chat.history[2]) == [{"output": 1}]


@pytest.mark.parametrize("after_an_error", [False, True])
def test_a_result_that_cannot_be_sent_does_not_block_the_chat(gemini, client, after_an_error):
    def scan():
        return g.part(b"%PDF", "application/pdf")

    chat = client.chat("gemma-4-31b-it", tools=[scan, {"name": "add"}])
    gemini.calls(("scan", {}), ("add", {"a": 1}))
    chat.send("Go")
    if after_an_error:
        gemini.error(429)
        with pytest.raises(g.APIError):
            chat.send("Never mind")
    assert chat.send(g.tool_result(*chat.pending_calls, 2)).ok
    refused, fine = answers(sent(gemini)[2])
    assert "takes no pdf" in refused["error"] and fine == {"output": 2}
