import re

import pytest
from support import chunk, counts, document

from gemini_ref._kit.simulator import validate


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


def test_each_check_can_fail(gemini, run):
    gemini.answer_with(lambda request: gemini.reply("Cut", finish_reason="SAFETY"))
    status, output, _ = run("check-live")
    assert status == 1 and len(failed(output)) == 11 and "17 of 28 hold" in output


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


def test_a_batch_with_a_schema_is_tried_only_when_asked_for(gemini, run):
    assert run("check-live", "--batch", "--vertex", "p")[0] == 2
    assert "batch" not in run("check-live")[1]
    status, output, _ = run("check-live", "--batch")
    assert status == 0 and "holds  the answers of a batch keep to its schema" in output
    gemini.answer_with(lambda request: '"A sentence."')
    assert failed(run("check-live", "--batch")[1])[-1].startswith("the answers of a batch")


def test_a_bad_key_is_not_taken_for_a_refusal(gemini, run):
    gemini.answer_with(lambda request: gemini.error(400, "API key not valid."))
    status, output, _ = run("check-live")
    assert status == 1 and "is refused" not in output
    assert failed(output)[-1].endswith("API key not valid.")


def test_what_the_answers_cost_is_in_the_total(gemini, run):
    gemini.reply("Hi", usage=counts(100_000_000, 1))
    assert float(run("check-live")[1].rpartition("$")[2].split()[0]) > 70
