"""Scripting the simulator: answers by content, what is left over, and mistakes."""

import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ARGON, FLASH, chunk, events, model, user

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response, Simulator


def test_threads_each_get_the_answer_to_their_own_request(gemini, client):
    together = threading.Barrier(4, timeout=30)

    def answer(request):
        together.wait()  # So the function runs in four threads at once.
        if request.results:
            return f"{request.prompt} gives {request.results[0]['response']['output']}"
        return gemini.call("double", number=int(request.prompt))

    def double(number: int):
        return 2 * number

    gemini.answer_with(answer)
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda n: client.chat(FLASH, tools=[double]).send(str(n)), range(8))
        assert [reply.text for reply in replies] == [f"{n} gives {2 * n}" for n in range(8)]
    assert gemini.unused == []


def test_the_function_can_give_any_answer_that_can_be_scripted(gemini, client):
    def forgets_to_return():
        gemini.reply("Short", finish_reason="MAX_TOKENS")

    script = {
        "raw": lambda: events(chunk("Raw", "STOP")),
        "short": forgets_to_return,
        "busy": lambda: gemini.error(429),
        "cut": lambda: gemini.cut("Ha"),
        "long": lambda: gemini.long_answer(70_000, drops=[9, 40_000], token_bytes=200),
        "stock": gemini.stock,
    }
    gemini.answer_with(lambda request: script[request.prompt]())
    assert client.generate(FLASH, "raw").text == "Raw"
    assert client.generate(FLASH, "short").stop == "length"
    assert client.generate(ARGON, "long", max_tokens=99_999).text.endswith(" 69999 ")
    with pytest.raises(g.APIError, match="429"):
        client.generate(FLASH, "busy")
    with pytest.raises(g.NetworkError):
        client.generate(FLASH, "cut")
    stock = client.generate(FLASH, "stock").text
    gemini.answer_with(None)
    assert client.generate(FLASH, "unknown").text == stock


@pytest.mark.parametrize(
    ("body", "prompt"),
    [
        ({"contents": [user("a"), model("b"), user("c", "d"), model("e")]}, "c\nd"),
        ({"contents": {"parts": {"text": "a"}}}, "a"),
        ({"generateContentRequest": {"contents": [user("a")]}}, "a"),
        ({"contents": [7, user({"text": 7})]}, ""),
        (b"no JSON", ""),
    ],
)
def test_the_prompt_is_the_last_text_of_the_user(gemini, post, body, prompt):
    post(body)
    assert gemini.requests[0].prompt == prompt


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["queue", "ask", "refused", "count"]), max_size=12))
def test_each_queued_answer_goes_to_one_accepted_request_in_order(steps):
    numbers, queued = itertools.count(), []
    with Simulator() as gemini, gemini.client() as client:
        gemini.answer_with(lambda request: gemini.reply("From the function"))
        for step in steps:
            if step == "queue":
                text = str(next(numbers))
                queued.append((text, gemini.reply(text)))
            elif step == "ask":
                expected = queued.pop(0)[0] if queued else "From the function"
                assert client.generate(FLASH, "Hi").text == expected
            elif step == "count":
                client.count_tokens(FLASH, "Hi")
            else:
                with pytest.raises(g.APIError, match="REFUSE-5"):
                    client.generate(FLASH, "Hi", extra_body={"unknown": 1})
            assert gemini.unused == [answer for _, answer in queued]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reply({'a': 1})", "json.dumps"),
        ("reply('a', thoughts=['b'])", "thoughts must be str"),
        ("reply(parts={'text': 'a'})", "parts must be list"),
        ("reply(parts=['a'])", "each of parts"),
        ("reply(parts=[{'text': 1}])", "text must be str"),
        ("reply(parts=[{'inlineData': {'data': b'a'}}])", "cannot be written as JSON"),
        ("reply('a', finish_reason=1)", "finish_reason"),
        ("reply('a', sources={'b': 'https://example.com'})", "not a piece of the text"),
        ("reply('a', sources={'a': 'example'})", "to a URL"),
        ("reply('a', sources=['https://example.com'])", "sources must be"),
        ("reply('a', usage=5)", "usage must be"),
        ("reply('a', pause=-1)", "pause must be 0 or more"),
        ("call(print)", "name must be str"),
        ("call('f', a={1})", "cannot be written as JSON"),
        ("calls()", "at least one"),
        ("calls('f', {})", "pair"),
        ("calls(('f', [1]))", "arguments must be dict"),
        ("error('503')", "code must be int"),
        ("error(200)", "status of an error"),
        ("error(500, {'a': 1})", "message must be str"),
        ("error(429, retry_after='1s')", "retry_after"),
        ("cut(1)", "text must be str"),
        ("stall(1)", "text must be str"),
        ("long_answer('many')", "tokens must be int"),
        ("long_answer(9, drops=['a'])", "each of drops"),
        ("raw(b'a')", "must be Response"),
        ("raw(Response(b'a'))", "a list of bytes"),
        ("raw(Response(['a']))", "each step"),
        ("raw(Response(end='cut'))", "end must be"),
        ("raw(Response(framing='none'))", "framing must be"),
        ("answer_with('a')", "a function"),
    ],
)
def test_a_mistake_in_a_script_raises_at_its_line(gemini, line, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        eval(f"gemini.{line}", {"gemini": gemini, "Response": Response})
    assert gemini.unused == []


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda request: {}["gone"], KeyError),
        (lambda request: open("no such file"), FileNotFoundError),  # noqa: SIM115
        (lambda request: pytest.fail("wrong prompt"), pytest.fail.Exception),
        (lambda request: {"a": 1}, TypeError),
        (lambda request: None, TypeError),
    ],
)
def test_a_function_that_fails_is_not_retried_and_fails_the_block(function, kind):
    with pytest.raises(kind), Simulator() as gemini, gemini.client() as client:
        gemini.answer_with(function)
        with pytest.raises(g.APIError, match="script raised"):
            client.generate(FLASH, "Hi")
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("handler", [lambda _: "text", lambda _: Response(len(1) for _ in "a")])
def test_any_handlers_mistake_fails_the_block(handler):
    with (
        pytest.raises(TypeError),
        Server(handler) as server,
        g.Client(DUMMY_KEY, server.url, max_retries=0) as client,
        pytest.raises((g.APIError, g.NetworkError)),
    ):
        client.generate(FLASH, "Hi")


def test_closing_waits_for_a_function_that_the_client_has_given_up_on():
    def late(request):
        entered.set()
        client.close()
        assert closing.wait(30)
        threading.Event().wait(0.1)  # A `close` that does not wait has ended by now.
        raise KeyError

    def ask():
        with pytest.raises(g.GeminiError):
            client.generate(FLASH, "Hi", max_retries=0)

    entered, closing = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool, pytest.raises(KeyError), Simulator() as gemini:
        client = gemini.client()
        gemini.answer_with(late)
        pool.submit(ask)
        assert entered.wait(30)
        closing.set()


APPLICATION = """
import contextlib, gemini_ref as g

def test_that_swallows_errors(gemini):
    gemini.answer_with(lambda request: 1 / 0)
    with contextlib.suppress(g.APIError), g.Client() as client:
        client.generate("gemini-3.8-flash", "Hi")
"""


def test_under_pytest_the_test_itself_fails(tmp_path, monkeypatch):
    (tmp_path / "test_application.py").write_text(APPLICATION)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "gemini_ref.pytest_plugin"]
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # The others are slow to load.
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=False
    ).stdout
    assert "ZeroDivisionError" in output and output.splitlines()[-1].startswith("1 failed in")
