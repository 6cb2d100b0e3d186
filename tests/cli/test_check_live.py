"""`gemini-ref check-live`, against servers that keep to our assumptions and servers that do not."""

import _thread
import json
import re
from decimal import Decimal

import pytest
from support import FLASH, chunk, counts, document, events

from gemini_ref._kit.simulator import validate
from gemini_ref.testing import Response, Simulator


class Deviant(Simulator):
    """Has its own response to the requests whose method, path and body fit a pattern."""

    def __init__(self, pattern, response):
        self.pattern, self.response = pattern, response
        super().__init__()

    def handle(self, request):
        if re.search(self.pattern, f"{request.method} {request.path} {request.data.decode()}"):
            return self.response(request) if callable(self.response) else self.response
        response = super().handle(request)
        if request.path.startswith("/upload"):  # So that no run has to wait for its file.
            response.steps = [step.replace(b"PROCESSING", b"ACTIVE") for step in response.steps]
        return response


@pytest.fixture
def check(gemini, run):
    def check(pattern, response, *flags):
        with Deviant(pattern, response) as check.server:
            return run("check-live", "--base-url", check.server.url, *flags)

    return check


def failed(output):
    return re.findall(r"^FAILS  (.*)", output, re.MULTILINE)


@pytest.mark.parametrize("model", ["gemini-3.8-flash", "gemini-3.1-pro-preview", "gemini-2.5-pro"])
@pytest.mark.parametrize("vertex", [False, True])
def test_every_assumption_holds_for_the_simulator(gemini, run, monkeypatch, model, vertex):
    monkeypatch.setenv("GEMINI_REF_VERTEX_TOKEN", "a-token")
    flags = ["--vertex", "test-project", "--base-url", gemini.vertex_url] if vertex else []
    status, output, _ = run("check-live", "-m", model, *flags)
    total = 27 if vertex else 28
    assert (status, failed(output)) == (0, []) and gemini.url in output
    assert f"{total} of {total} hold. At list price: $0.0" in output
    calls = [request for request in gemini.requests if "enerateContent" in request.path]
    assert sum(call.body["generationConfig"]["maxOutputTokens"] for call in calls) < 13_000


def answer(parts="Hi", finish="STOP", usage=None):
    return events(chunk(parts, finish, usage or counts(1, 1, totalTokenCount=2)))


def error(code, status):
    return document({"error": {"code": code, "status": status, "message": "No."}}, code)


STREAM = r'stream.*"parts":\[{"text":"Reply(?!.*noSuchField)'
UNARY = r':generateContent .*"Reply(?!.*"tools")'
BLOCKED, BAD = answer(finish="SAFETY"), error(400, "INVALID_ARGUMENT")
SIGNED_CALL = {"functionCall": {"name": "get_time"}, "thoughtSignature": "QQ=="}
CALLS = ["a function declared", "a tool's result", "a tool's audio"]


def a_count(plain, with_system):
    def count(request):
        return document({"totalTokens": with_system if b"Be brief" in request.data else plain})

    return count


@pytest.mark.parametrize(
    ("pattern", "response", "failures"),
    [
        (STREAM, BLOCKED, ["a stream ends"]),
        (STREAM, answer(usage=counts(1, 1, totalTokenCount=3)), ["a stream ends"]),
        (STREAM, answer(usage=counts(1, 1)), ["a stream ends"]),
        (STREAM, answer(usage=counts(0, totalTokenCount=0)), ["a stream ends"]),
        (STREAM, answer(usage=counts(1, 2, toolUsePromptTokenCount=4, totalTokenCount=7)), []),
        (UNARY, document(chunk("Hi", "SAFETY", counts(1, 1))), ["a unary call"]),
        (UNARY, document(chunk("Hi", "STOP")), ["a unary call"]),
        (":countTokens", a_count(5, 5), ["countTokens"]),
        (":countTokens", a_count(0, 5), ["countTokens"]),
        (":countTokens", a_count(1, 2), []),
        ('"maxOutputTokens":5,', answer(), ["a budget"]),
        (r'stream.*"\$ref"', answer('{"kind": "bush"}'), ["the schema made"]),
        ("привет", answer('"Ã©"'), ["a body is read as UTF-8"]),
        ('stream.*"mode":"ANY"', answer(), CALLS),
        ('stream.*"mode":"ANY"', answer([SIGNED_CALL], "MALFORMED_FUNCTION_CALL"), CALLS),
        ('stream.*"output":"12:00".*"tools"', BLOCKED, CALLS[:1]),
        ('stream.*"parts":.{"inlineData":{"mimeType":"image/png"', BAD, CALLS[1:2]),
        ('stream.*"audio/wav"', BAD, CALLS[2:]),
        ("stream.*skip_thought_signature", BLOCKED, ["a call from elsewhere"]),
        ('Dockerfile.*"text/plain"', BLOCKED, ["source code"]),
        ("noSuchField", answer(), ["an unknown field"]),
        ("noSuchField", error(422, "INVALID_ARGUMENT"), ["an unknown field"]),
        ("noSuchField", Response([b"<h1>Bad Request</h1>"], 400), ["an unknown field"]),
        ('"fileUri"', BLOCKED, ["bytes can be uploaded"]),
        ("DELETE", BAD, ["bytes can be uploaded"]),
        ('"text":"It is"', error(500, "INTERNAL"), ["a last turn of the model's is refused"]),
    ],
)
def test_an_assumption_fails_on_a_server_that_breaks_it(check, pattern, response, failures):
    status, output, _ = check(pattern, response)
    assert len(failed(output)) == len(failures), output
    assert all(map(str.startswith, failed(output), failures)), output
    assert status == bool(failures) and f"\n{28 - len(failures)} of 28 hold. " in output


def test_nothing_is_asked_twice_and_a_failure_says_why(check):
    output = check("Count to one hundred|It is", error(503, "UNAVAILABLE"))[1]
    sent = [(request.target, request.data) for request in check.server.requests]
    assert len(sent) == len(set(sent)) and len(failed(output)) == 2
    assert failed(output)[-1].endswith("(REFUSE-18): 503 UNAVAILABLE: No.")


def test_a_server_that_takes_what_we_think_it_refuses(gemini, run, monkeypatch):
    monkeypatch.setattr(validate, "_raise_first", lambda findings: None)
    gemini.answer_with(
        lambda request: (
            gemini.raw(document(chunk("Hi", "STOP", counts(1, 1))))
            if request.path.endswith(":generateContent")
            else gemini.stock()
        )
    )
    status, output, _ = run("check-live")
    assert status == 1 and "a last turn of the model's is refused (REFUSE-18)" in failed(output)
    assert not re.search(r"holds .* is refused", output)


def test_a_hosted_tool_beside_functions_is_tried_on_vertex(gemini, run, monkeypatch):
    def answer(request):
        return (
            gemini.error(400, "No.") if len(request.body.get("tools", ())) > 1 else gemini.stock()
        )

    monkeypatch.setenv("GEMINI_REF_VERTEX_TOKEN", "a-token")
    gemini.answer_with(answer)
    output = run("check-live", "--vertex", "test-project", "--base-url", gemini.vertex_url)[1]
    plain, with_switch = failed(output)
    assert plain.startswith("a hosted tool beside functions is accepted: 400")
    assert "with the switch that the client adds is accepted: 400" in with_switch


def test_a_batch_with_a_schema_is_tried_only_when_asked_for(gemini, run, monkeypatch):
    monkeypatch.setenv("GEMINI_REF_VERTEX_TOKEN", "a-token")
    assert run("check-live", "--batch", "--vertex", "p")[:2] == (2, "") and not gemini.requests
    status, output, errors = run("check-live", "--batch")
    assert status == 0 and "holds  the answers of a batch keep to its schema" in output
    assert "can take hours" in errors


def test_a_batch_that_ignores_its_schema_fails_and_is_paid_for(gemini, run, a_dollar_a_million):
    def ignore_the_schema(rows):
        return [{**rows[0], "response": chunk('"A sentence."', "STOP", MILLION)}]

    gemini.store.batches.faults.edit_results = ignore_the_schema
    output = run("check-live", "--batch", *a_dollar_a_million)[1]
    [failure] = failed(output)
    assert failure.startswith("the answers of a batch keep to its schema: ")
    assert dollars(output) == Decimal("0.5")


def test_ctrl_c_cancels_the_batch(check):
    def interrupt(request):
        check.server.pattern = "^$"
        _thread.interrupt_main()
        return Simulator.handle(check.server, request)

    assert check("GET .*/batches/", interrupt, "--batch")[0] == 130
    assert [batch.state for batch in check.server.store.batches.made.values()] == ["CANCELLED"]


def test_a_bad_key_is_not_taken_for_a_refusal(gemini, run):
    gemini.answer_with(lambda request: gemini.error(400, "API key not valid."))
    status, output, _ = run("check-live")
    assert status == 1 and "is refused" not in output
    assert failed(output)[-1].endswith("API key not valid.")


MILLION = counts(1_000_000, totalTokenCount=1_000_000)


@pytest.fixture
def a_dollar_a_million(tmp_path):
    row = {"models": [FLASH], "rates": {"input": "1", "output": "0"}, "regional": True}
    prices = {"format": 1, "extends": "bundled", "rows": [row]}
    (tmp_path / "prices.json").write_text(json.dumps(prices))
    return "--tables", tmp_path


def dollars(output):
    return round(Decimal(re.search(r"At list price: \$([\d.]+)", output)[1]), 1)


@pytest.mark.parametrize(
    ("pattern", "response"),
    [
        (STREAM, answer(usage=MILLION)),
        (STREAM, answer(finish=None, usage=MILLION)),
        (STREAM, events(chunk("Hi", "STOP", MILLION), {"error": {"code": 500}})),
        ("stream.*skip_thought_signature", answer(usage=MILLION)),
        ('"text":"It is"', document(chunk("Hi", "STOP", MILLION))),
    ],
)
def test_every_answer_is_in_the_total(check, a_dollar_a_million, pattern, response):
    assert dollars(check(pattern, response, *a_dollar_a_million)[1]) == 1


def test_an_answer_with_no_counts_leaves_the_total_incomplete(check):
    assert "incomplete" in check('"text":"It is"', document(chunk("Hi", "STOP")))[1]
