"""CHAT-3: a call that waits is run once, and each result answers its own call."""

import copy
import dataclasses
import itertools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import FLASH, chunk, events

import gemini_ref as g


@pytest.fixture
def ran():
    return []


@pytest.fixture(params=["ids", "no ids"])
def waiting(request, gemini, client, ran):
    """Return a function that makes a chat in which a refund waits for each of some orders."""

    def refund(order: str) -> str:
        ran.append(order)
        if order == "slow":
            raise KeyboardInterrupt
        return order

    def make(*orders, finish="STOP"):
        parts = []
        for number, order in enumerate(orders):
            call = {"name": "refund", "args": {"order": order}}
            if request.param == "ids":
                call["id"] = str(number)
            parts.append({"functionCall": call, "thoughtSignature": "QQ=="})
        gemini.raw(events(chunk(parts, finish)))
        chat = client.chat(FLASH, tools=[g.tools.manual(refund)], max_retries=0)
        return chat, chat.send("Refund them").tool_calls

    return make


def told(chat):
    answers = [part["functionResponse"] for part in chat.history[2]["parts"]]
    assert all(type(answer) is dict for answer in answers)
    return [next(iter(answer["response"].values())) for answer in answers]


def test_approving_twice_runs_once(gemini, waiting, ran):
    chat, calls = waiting("A", "B")
    first = json.dumps(chat.run(calls[0]))
    chat.run(calls[0])["functionResponse"]["response"].clear()
    assert json.dumps(chat.run(calls[0])) == first
    gemini.error(503)
    with pytest.raises(g.APIError):
        chat.send([chat.run(call) for call in calls])
    assert chat.send([chat.run(call) for call in calls]).ok
    with pytest.raises(g.InvalidRequest, match="not waiting"):
        chat.run(calls[0])
    assert ran == told(chat) == ["A", "B"]


def test_equal_calls_each_run(waiting, ran):
    chat, calls = waiting(*"AB" * 20)
    with ThreadPoolExecutor(4) as pool:
        assert chat.send(list(pool.map(chat.run, calls))).ok
    assert sorted(ran) == sorted(told(chat)) and told(chat) == list("AB" * 20)


def test_a_call_that_was_cut_off_or_declined_is_not_run(gemini, waiting, ran):
    cut_off, declined = waiting("A", finish="MAX_TOKENS"), waiting("A")
    gemini.error(503)
    with pytest.raises(g.APIError):
        declined[0].send(g.tool_result(declined[1][0], error="No."))
    for chat, (call,) in (cut_off, declined):
        with pytest.raises(g.InvalidRequest, match="not waiting"):
            chat.run(call)
    assert not ran


def test_what_ran_is_kept_when_the_subject_changes(gemini, waiting):
    chat, calls = waiting("A", "B", "slow")
    chat.run(calls[1])
    with pytest.raises(KeyboardInterrupt):
        chat.run(calls[2])
    gemini.error(503)
    with pytest.raises(g.APIError):
        chat.send("Never mind")
    skipped, done, interrupted = told(chat)
    assert "not run" in skipped and done == "B" and "interrupted" in interrupted


def test_results_may_come_in_any_order_and_arguments_may_be_corrected(waiting, ran):
    chat, (a, b, c) = waiting("A", "B", "C")
    results = [chat.run(c), chat.run(a._replace(args={"order": "a"}))]
    assert chat.send([g.tool_result(b, error="No."), *results]).ok
    assert told(chat) == ["a", "No.", "C"] and ran == ["C", "a"]


def test_a_chat_that_is_at_work_refuses_another_message(gemini, client):
    def ask_again():
        return chat.send("Inside").text

    gemini.call("ask_again")
    chat = client.chat(FLASH, tools=[ask_again])
    (result,) = (each for each in chat.stream("Go") if isinstance(each, g.ToolResult))
    assert isinstance(result.error, g.InvalidRequest) and len(chat.history) == 4


@pytest.mark.parametrize("source", ["reply", "pending", "pickled"])
def test_an_edited_call_is_not_taken_for_its_twin(waiting, ran, source):
    chat, calls = waiting("A", "b")
    if source != "reply":
        calls = chat.pending_calls if source == "pending" else pickle.loads(pickle.dumps(calls))
    assert calls[0] == g.ToolCall("refund", {"order": "A"}, calls[0].id)
    assert repr(calls[0]).startswith("ToolCall(")
    chat.send([chat.run(calls[1]._replace(args={"order": "B"})), chat.run(calls[0])])
    assert ran == ["B", "A"]
    assert [part["functionResponse"]["response"] for part in chat.history[2]["parts"]] == [
        {"output": "A"},
        {"output": "B", "arguments_changed_to": {"order": "B"}},
    ]


@pytest.mark.skipif(not hasattr(copy, "replace"), reason="copy.replace came with Python 3.13")
def test_a_call_that_is_edited_by_copy_replace_keeps_its_place(waiting):
    chat, (a, b) = waiting("A", "B")
    chat.send([chat.run(copy.replace(b, args={"order": "A"})), g.tool_result(a, error="No.")])
    assert told(chat) == ["No.", "A"]


def test_results_with_no_id_answer_the_calls_in_order(waiting):
    chat, _ = waiting("A", "B")
    chat.send([{"functionResponse": {"name": "refund", "response": {"a": n}}} for n in (1, 2)])
    assert told(chat) == [1, 2]


def test_a_call_that_is_edited_in_place_keeps_its_place(waiting):
    chat, _ = waiting("A", "B")
    first, second = chat.pending_calls
    second.args["order"] = "A"
    assert chat.pending_calls[1].args == {"order": "B"}
    chat.send([chat.run(second), g.tool_result(first, error="No.")])
    assert told(chat) == ["No.", "A"]


def test_a_call_that_was_built_anew_is_found_or_refused(waiting, ran):
    chat, (_, b) = waiting("A", "B")
    edited = g.ToolCall("refund", {"order": "C"}, b.id)
    if b.id is None:
        with pytest.raises(g.InvalidRequest, match="any of 2 calls"):
            chat.run(edited)
    chat.run(edited if b.id else g.ToolCall(*b))
    chat.send("Never mind")
    assert told(chat) == ["This call was not run.", *ran] and len(ran) == 1


def test_one_result_does_not_answer_two_calls(waiting):
    chat, (a, _) = waiting("A", "B")
    with pytest.raises(g.InvalidRequest, match="for 'refund' answers no call"):
        chat.send([chat.run(a), chat.run(a)])


def test_a_call_of_an_earlier_round_is_not_run_again(gemini, waiting, ran):
    chat, (old,) = waiting("A")
    call = {"name": "refund", "args": {"order": "B"}}
    gemini.raw(events(chunk([{"functionCall": call, "thoughtSignature": "QQ=="}], "STOP")))
    chat.send(chat.run(old))
    with pytest.raises(g.InvalidRequest, match="not waiting"):
        chat.run(old)
    assert ran == ["A"]


def test_a_call_that_cannot_run_does_not_wait(gemini, client):
    def refund(order: str):
        raise AssertionError

    gemini.answer_with(lambda request: gemini.call("refund", order_id="A"))
    chat = client.chat(FLASH, tools=[g.tools.manual(refund)], max_rounds=3)
    *seen, done = chat.stream("Go")
    assert [type(each.error) for each in seen if isinstance(each, g.ToolResult)] == [
        g.ToolError
    ] * 2
    assert not done.reply.ok and not chat.pending_calls and "arguments are wrong" in told(chat)[0]


@pytest.mark.parametrize("saved_first", [False, True])
def test_a_result_goes_to_the_call_that_waited_for_it(client, waiting, saved_first):
    def refund(order: str):
        raise AssertionError

    chat, _ = waiting(7, "B")
    (call,) = chat.pending_calls
    results = json.loads(json.dumps([g.tool_result(call, "B")]))
    if saved_first:
        history = [*chat.history, {"role": "user", "parts": results}]
        chat, results = client.chat(FLASH, tools=[g.tools.manual(refund)], history=history), None
    assert chat.send(results).ok and "not run" in told(chat)[0] and told(chat)[1] == "B"


@pytest.mark.parametrize("waiting", ["no ids"], indirect=True)
def test_saved_results_for_every_call_are_taken_in_order_whichever_waited(waiting):
    chat, calls = waiting(7, "B")
    chat.send(json.loads(json.dumps([g.tool_result(call, call.args["order"]) for call in calls])))
    assert told(chat) == [7, "B"]


def test_a_check_that_changes_its_mind_approves_nothing(gemini, client, ran):
    @dataclasses.dataclass
    class Order:
        name: str

        def __post_init__(self):
            if next(checks) == 0:
                raise ValueError

    def refund(order: Order):
        ran.append(order)

    checks = itertools.count()
    gemini.call("refund", order={"name": "A"})
    chat = client.chat(FLASH, tools=[g.tools.manual(refund)])
    assert chat.send("Go").ok and not ran and "not run" in told(chat)[0]


def test_results_that_went_through_json_still_find_their_calls(waiting):
    chat, (a, b) = waiting("A", "B")
    chat.send(json.loads(json.dumps([chat.run(b), chat.run(a)])))
    assert told(chat) == ["A", "B"]


@pytest.mark.parametrize(
    "answers",
    [
        [{"name": "other", "id": "1"}],
        [{"name": "refund", "id": "2"}],
        [{"name": "refund", "id": "1"}] * 2,
    ],
    ids=["name", "id", "twice"],
)
def test_a_saved_result_must_be_for_the_call_before_it(client, answers):
    results = [{"functionResponse": {**answer, "response": {}}} for answer in answers]
    history = [
        {"role": "model", "parts": [{"functionCall": {"name": "refund", "id": "1"}}]},
        {"role": "user", "parts": results},
    ]
    with pytest.raises(g.InvalidRequest, match="answers no call"):
        client.chat(FLASH, history=history)


def test_saved_results_are_put_in_the_order_of_their_calls(client):
    calls = [{"functionCall": {"name": name}} for name in "abc"]
    a, b, c = ({"functionResponse": {"name": name, "response": {}}} for name in "abc")
    history = [{"role": "model", "parts": calls}, {"role": "user", "parts": [a, c, b]}]
    assert client.chat(FLASH, history=history).history[-1]["parts"] == [a, b, c]


def test_an_edit_that_does_not_fit_can_be_corrected(waiting, ran):
    chat, (call,) = waiting("A")
    assert "not run" in str(chat.run(call._replace(args={"order": 7}))) and not ran
    chat.send([chat.run(call._replace(args={"order": "B"}))])
    assert len(ran) == 1 and told(chat) == ["B"]


def test_a_tool_that_started_is_not_run_again_whatever_it_raises(gemini, client, ran):
    def refund():
        ran.append(1)
        raise g.ToolError("The arguments are wrong.")

    gemini.call("refund")
    chat = client.chat(FLASH, tools=[g.tools.manual(refund)])
    (call,) = chat.send("Go").tool_calls
    assert chat.run(call) == chat.run(call) and ran == [1]


def test_a_tool_that_only_makes_a_coroutine_is_not_said_to_have_run(gemini, client):
    async def refund():
        pass

    gemini.call("refund")
    client.chat(FLASH, tools=[g.tools.from_schema({"name": "refund"}, lambda: refund())]).send("Go")
    assert gemini.requests[-1].results[0]["response"]["error"].startswith("The tool was not run")
