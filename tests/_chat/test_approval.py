"""CHAT-3: a call that waits is run once, and each result answers its own call."""

import json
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
