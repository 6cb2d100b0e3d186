"""CHAT-2: a saved chat goes on next week and on the other back end, and loses what it must."""

import contextlib
import http.server
import json
import logging
import threading

import pytest
from support import FLASH, chunk, counts, document, event, events, model, user

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server

OLD = "b2xk"  # A signature of the other back end's.
CALL = {"functionCall": {"name": "fetch", "args": {}}, "thoughtSignature": OLD}
RESULT = {"functionResponse": {"name": "fetch", "response": {"output": "precious"}}}


def file(name):
    return g.part(f"https://example.com/{name}.pdf?signature=hunter2")


def talk_about(*names):
    answer = model("Seen.", {"text": "", "thoughtSignature": OLD})
    return [each for name in names for each in (user(file(name), "Look."), answer)]


class Picky(http.server.BaseHTTPRequestHandler):
    """Refuses a request that holds one of the server's `words`. Its `counts` may be otherwise."""

    def do_POST(self):
        server, data = self.server, self.rfile.read(int(self.headers["content-length"]))
        server.requests += 1
        refused = any(word.encode() in data for word in server.words)
        body = event(chunk("Fine.", "STOP"))
        if "countTokens" in self.path:
            refused = {"honest": refused, "lax": False, "missing": True}[server.counts]
            body = b'{"totalTokens": 1}'
            server.counted += json.loads(data)["contents"][0]["parts"]
        elif not refused:
            server.answered.append(json.loads(data)["contents"])
        if refused:
            body = json.dumps({"error": {"code": server.code, "message": "No."}}).encode()
        self.send_response(server.code if refused else 200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), Picky) as server:
        server.words, server.code, server.counts = ["gone"], 400, "honest"
        server.requests, server.answered, server.counted = 0, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def picky(server):
    with g.Client("dummy-key", server.url) as client:
        yield client


@pytest.mark.parametrize("code", [400, 403, 404, 422])
@pytest.mark.parametrize(
    "names",
    [["gone"], ["a", "gone", "b", "gone"], ["gone1", "a", *[f"gone{n}" for n in range(2, 9)], "b"]],
)
def test_only_the_files_that_are_gone_are_left_out(server, picky, caplog, names, code):
    server.code = code
    chat = picky.chat(FLASH, history=talk_about(*names))
    with caplog.at_level(logging.WARNING, "gemini_ref"):
        assert "".join(chat.stream("And?").iter_text()) == "Fine."
    assert server.answered == [chat.history[:-1]]
    for name, asked, answer in zip(names, chat.history[::2], chat.history[1::2], strict=False):
        told = "expired" in asked["parts"][0].get("text", "")
        assert told if "gone" in name else asked["parts"][0] == file(name)
        assert answer["parts"][1]["thoughtSignature"] == OLD

    gone = dict.fromkeys(name for name in names if "gone" in name)
    assert [repair.split()[2] for repair in chat.repairs] == [
        f"https://example.com/{name}.pdf" for name in gone
    ]
    assert caplog.messages == chat.repairs
    *files, control = server.counted
    assert files == list(map(file, dict.fromkeys(names))) and control.keys() == {"text"}
    before = server.requests
    assert before <= len(names) + 5  # A count of each and of a text, and three trials.
    assert chat.send("More").ok and server.requests == before + 1


@pytest.mark.parametrize(("counts", "code"), [("lax", 403), ("lax", 404), ("missing", 400)])
@pytest.mark.parametrize("names", [["gone1", "a", "gone2"], [f"gone{n}" for n in range(6)]])
def test_the_files_are_found_by_trial_if_counts_do_not_tell(server, picky, counts, code, names):
    server.counts, server.code = counts, code
    chat = picky.chat(FLASH, history=talk_about(*names))
    assert chat.send("And?").ok and len(chat.repairs) == sum("gone" in name for name in names)


def test_a_result_keeps_all_but_its_expired_file(picky):
    result = {
        "functionResponse": {**RESULT["functionResponse"], "parts": [file("gone"), file("a")]}
    }
    chat = picky.chat(FLASH, history=[user("Go"), model(CALL), user(result), model("Done.")])
    assert chat.send("And?").ok
    kept = chat.history[2]["parts"][0]["functionResponse"]
    assert kept["parts"] == [file("a")] and kept["response"]["output"] == "precious"
    assert "expired" in kept["response"]["note"]


@pytest.mark.parametrize("in_mid_task", [False, True])
@pytest.mark.parametrize("names", [["a"], ["gone", "a"]])
def test_the_other_back_ends_signatures_are_left_out(server, in_mid_task, names):
    server.words.append(OLD)
    history = [*talk_about(*names), user("Go"), model(CALL)]
    with g.Client.vertex("dummy-token", "example", base_url=server.url) as client:
        chat = client.chat(FLASH, history=history)
        assert chat.send([RESULT] if in_mid_task else "And?").ok
    saved = json.dumps(chat.history)
    assert len(server.answered) == 1 and len(chat.repairs) == len(names)
    assert (
        ("precious" in saved) == in_mid_task
        and "a.pdf" in saved
        and chat.history[1] == model("Seen.")
    )
    signed = {**CALL, "thoughtSignature": "skip_thought_signature_validator"}
    assert chat.history[2 * len(names) + 1] == model(signed)


def test_without_its_signatures_an_answer_keeps_the_steps_of_hosted_tools(server, picky):
    def signed(signature):
        kinds = ("toolCall", "toolResponse")
        return [
            {kind: {"toolType": "URL_CONTEXT"}, "thoughtSignature": signature} for kind in kinds
        ]

    server.words.append(OLD)
    answer = model({"thoughtSignature": OLD}, *signed(OLD), "Seen.")
    chat = picky.chat(FLASH, history=[user("Look"), answer])
    assert chat.send("And?").ok
    assert chat.history[1] == model(*signed("skip_thought_signature_validator"), "Seen.")


def test_signatures_that_this_back_end_has_taken_are_no_suspects(server, picky):
    chat = picky.chat(FLASH, history=[user("Hi"), model({"text": "Ok", "thoughtSignature": OLD})])
    chat.send("More")
    server.words.append(OLD)
    with pytest.raises(g.APIError):
        chat.send("And?")
    assert server.requests == 2


@pytest.mark.parametrize("code", [400, 403])
def test_a_refusal_that_passes_costs_nothing(gemini, client, code):
    history = [*talk_about("a"), user("Go"), model(CALL), user(RESULT)]
    gemini.error(code)
    chat = client.chat(FLASH, history=history)
    assert chat.send().ok and chat.history[:-1] == history and not chat.repairs


@pytest.mark.parametrize("then", ["refused", "unavailable", "cut off"])
def test_a_repair_is_kept_only_with_an_answer(gemini, client, then):
    def answer(request):
        if b"gone" in request.data or then == "refused":
            return gemini.error(403)
        return gemini.error(503) if then == "unavailable" else events(chunk("a", "MAX_TOKENS"))

    gemini.answer_with(answer)
    chat = client.chat(FLASH, history=talk_about("gone"), max_retries=0)
    with pytest.raises(g.GeminiError):
        chat.send("And?").raise_for_stop()
    assert chat.history == talk_about("gone") and bool(chat.repairs) == (then == "cut off")


def test_a_file_in_the_new_message_is_the_callers_to_mend(server, picky):
    chat = picky.chat(FLASH, history=talk_about("a"))
    with pytest.raises(g.APIError):
        chat.send([file("gone"), "And this?"])
    assert chat.history == talk_about("a") and not server.answered


def test_a_readable_file_does_not_give_way_to_make_room(server, picky):
    server.words, server.counts = ["a.pdf"], "lax"
    for name, error in ((FLASH, g.APIError), ("gemma-4-31b-it", g.InvalidRequest)):
        with pytest.raises(error):
            picky.chat(name, history=talk_about("a")).send("And?")


@pytest.mark.parametrize(
    "response",
    [
        document({"error": {"code": 400, "details": [{"reason": "API_KEY_INVALID"}]}}, 400),
        document({"error": {"code": 400, "status": "FAILED_PRECONDITION"}}, 400),
        events(chunk(usage=counts(9, thoughtsTokenCount=99)), {"error": {"code": 400}}),
    ],
    ids=["key", "region", "after thinking"],
)
def test_what_the_history_cannot_explain_is_not_tried_again(gemini, client, response):
    gemini.raw(response)
    with pytest.raises(g.APIError):
        client.chat(FLASH, history=talk_about("a")).send("And?")
    assert len(gemini.requests) == 1


def test_two_refused_results_do_not_take_a_third_with_them(picky):
    responses = [{"output": "gone", "arguments_changed_to": {"a": 1}}, {"output": "precious" * 9}]
    responses.append({"output": "gone"})
    results = [{"functionResponse": {"name": "fetch", "response": each}} for each in responses]
    chat = picky.chat(FLASH, history=[user("Go"), model(CALL, CALL, CALL), user(*results)])
    assert chat.send().ok and chat.history[2]["parts"][1] == results[1] and len(chat.repairs) == 2
    told = chat.history[2]["parts"][0]["functionResponse"]["response"]
    assert told.pop("arguments_changed_to") == {"a": 1} and told.keys() == {"error"}


def test_a_result_that_has_given_way_is_no_suspect_again(server, picky):
    chat = picky.chat(FLASH, history=[user("Go"), *step("gone")])
    assert chat.send().ok and len(chat.repairs) == 1
    before = server.requests
    with pytest.raises(g.APIError):
        chat.send("It is gone.")
    assert server.requests == before + 1


def test_a_result_that_a_filter_blocks_gives_way_and_the_reason_is_told(gemini, client):
    gemini.raw(events({"promptFeedback": {"blockReason": "BLOCKLIST"}}))
    chat = client.chat(FLASH, history=[user("Go"), *step("rude")])
    assert chat.send().ok and b"rude" not in gemini.requests[-1].data
    (repair,) = chat.repairs
    assert "BLOCKLIST" in repair and "BLOCKLIST" in gemini.requests[-1].data.decode()


@pytest.mark.parametrize(
    ("code", "value"), [(413, "gone"), (400, ["gone", g.part(b"x", "image/png")])]
)
def test_a_result_that_may_be_too_much_is_repaired_at_once(server, picky, code, value):
    server.code = code
    chat = picky.chat(FLASH, tools=[{"name": "fetch"}], history=[user("Go"), model(CALL)])
    assert chat.send(g.tool_result(*chat.pending_calls, value)).ok and len(chat.repairs) == 1


def step(*values):
    """Return a turn of calls, and the turn that answers them with these values."""
    results = [g.tool_result(g.ToolCall("fetch", {}), value) for value in values]
    return [model(*[{"functionCall": CALL["functionCall"]}] * len(values)), user(*results)]


def padded(name, size):
    return f"<{name}>" + "." * size


def by_size(names):
    """Return a step whose results grow from each to the next."""
    return step(*[padded(name, size) for size, name in enumerate(names)])


@pytest.mark.parametrize(
    ("history", "trials"),
    [
        (step(padded("a", 1), padded("b", 2), padded("c", 0)), "b a c ab bc ac abc"),
        (by_size("abcd"), "d c b a cd abcd"),
        (by_size("abcdefghi"), "i h g f hi fghi bcdefghi abcdefghi"),
        (step(padded("a", 900), ["<b>", g.part(b"x", "image/png")]), "b a ab"),
        ([*by_size("abc"), *by_size("d")], "d c b a bc ac ab abc cd abcd"),
        ([user(file("a")), *by_size("b")], "a b ab"),
    ],
    ids=["three", "four", "nine", "media first", "new first", "file first"],
)
def test_the_trials_that_lose_least_come_first(history, trials):
    """Each word of `trials` names what one request leaves out, the largest result first."""

    def held(data):
        return {name for name in "abcdefghi" if f"<{name}>" in data or f"/{name}.pdf" in data}

    with (
        Server(lambda request: document({"error": {"code": 403}}, 403)) as server,
        g.Client("dummy-key", server.url) as client,
        pytest.raises(g.APIError),
    ):
        client.chat(FLASH, history=[user("Go"), *history]).send()
    whole, *rest = (held(r.data.decode()) for r in server.requests if "count" not in r.path)
    assert ["".join(sorted(whole - each)) for each in rest] == ["", *trials.split()]


@pytest.mark.parametrize(("size", "is_repaired"), [(9_900, False), (10_001, True)])
def test_a_new_result_is_a_suspect_at_once_only_if_it_is_large(picky, size, is_repaired):
    chat = picky.chat(FLASH, tools=[{"name": "fetch"}], history=[user("Go"), model(CALL)])
    with contextlib.nullcontext() if is_repaired else pytest.raises(g.APIError):
        chat.send(g.tool_result(*chat.pending_calls, "gone".ljust(size)))
    assert bool(chat.repairs) == is_repaired


@pytest.mark.parametrize(
    ("ending", "refusal"),
    [
        ([model("Done.")], {"promptFeedback": {"blockReason": "OTHER"}}),
        ([], chunk(None, "SAFETY")),
    ],
    ids=["blocked prompt", "refused answer"],
)
def test_a_filter_casts_no_doubt_on_what_it_has_let_pass(gemini, client, ending, refusal):
    gemini.raw(events(refusal))
    chat = client.chat(FLASH, history=[user("Go"), model(CALL), user(RESULT), *ending])
    assert chat.send("And?").stop == "refusal" and len(gemini.requests) == 1


def test_closing_the_stream_ends_the_search():
    def refuse(request):
        if "countTokens" in request.path:
            stream.close()
        return document({"error": {"code": 403}}, 403)

    with Server(refuse) as server, g.Client("dummy-key", server.url) as client:
        stream = client.chat(FLASH, history=talk_about("a", "b", "c")).stream("And?")
        with pytest.raises(g.NetworkError, match="closed"):
            stream.read()
    assert len(server.requests) == 2
