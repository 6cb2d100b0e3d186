"""`gemini-ref lint` and `gemini-ref serve --report`."""

import io
import json
import os
import subprocess
import sys
import tracemalloc
import types

import pytest
import urllib3
from support import FLASH, LITE, user

from gemini_ref import cli
from gemini_ref._kit.simulator.simulator import Simulator
from gemini_ref.cli import serve as serve_command

BAD = {
    "contents": [{"parts": [{"text": "Hi"}]}],
    "generationConfig": {"maxTokens": 5, "temperature": 1, "stopSequences": list("abcdef")},
}


@pytest.fixture
def lint(tmp_path, capsys):
    def lint(body, *arguments):
        path = tmp_path / "request.json"
        path.write_bytes(body if isinstance(body, bytes) else json.dumps(body).encode())
        status = cli.main(["lint", str(path), *arguments])
        out, lint.err = capsys.readouterr()
        if "--json" in arguments:
            return status, [(each["rule"], each["effect"]) for each in json.loads(out)["rules"]]
        return status, out

    return lint


def test_lint_gives_every_finding_by_rule(lint):
    refused = [("REFUSE-5", "refused"), ("REFUSE-34", "refused")]
    assert lint(BAD, "--json") == (1, [*refused, ("IGNORE-1", "ignored")])
    assert ("REFUSE-12", "refused") in lint(BAD, "--json", "--vertex")[1]
    assert lint({**BAD, "model": f"models/{LITE}"}, "--json") == (1, refused) and LITE in lint.err
    _, text = lint(BAD)
    assert "IGNORE-1: silently ignored\n  generationConfig.temperature: " in text
    assert '"maxOutputTokens"' in text and "Source: the schemas" in " ".join(text.split())


def test_lint_passes_a_body_that_is_only_ignored_or_clean(lint, monkeypatch):
    clean = {"contents": [user("é")]}
    assert lint({**clean, "generationConfig": {"topK": 1}}, "--json") == (
        0,
        [("IGNORE-1", "ignored")],
    )
    for encoding in ("utf-8-sig", "utf-16"):
        assert lint(json.dumps(clean).encode(encoding)) == (
            0,
            "1 request checked; nothing found.\n",
        )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(BAD).encode())))
    assert "2 requests checked; Google would refuse 1." in lint(clean, "-")[1]
    assert lint(clean, "-m", "my-alias")[0] == 0 and "lacks that id" in lint.err


def test_lint_says_whose_rules_it_applies(lint):
    def said(body, *arguments):
        lint(body, *arguments)
        return lint.err.splitlines()

    wrapped = {"generate_content_request": {"model": f"models/{LITE}", "contents": [user("a")]}}
    assert said([]) == [f"Checking for {FLASH} on the Developer API."]
    assert said(wrapped) == [f"Checking for models/{LITE} on the Developer API."]
    assert said(wrapped, "--vertex", "-m", FLASH) == [f"Checking for {FLASH} on Vertex."]
    assert f"There {FLASH} answers for it" in said({}, "-m", "gemini-3.7-flash")[1]
    assert lint({}, "-m", "")[0] == lint({}, "--stream", "--count")[0] == 2


def test_lint_knows_the_method(lint):
    several = {"contents": [user("a")], "generationConfig": {"candidateCount": 2}}
    assert lint(several, "--vertex")[0] == 0 and lint(several, "--vertex", "--stream")[0] == 1
    assert lint({"generateContentRequest": {"model": FLASH, "contents": [user("a")]}})[0] == 0
    assert lint(several, "--count", "--json") == (1, [("REFUSE-5", "refused")])


def test_lint_names_what_it_cannot_read_and_keeps_keys_as_text(lint):
    status, text = lint(b'{\n"contents": }')
    assert status == 1 and "REFUSE-4" in text and "line 2" in text
    assert "\\x1b[2J\\nREFUSE-1" in lint({"\x1b[2J\nREFUSE-1": 1})[1]
    assert lint({}, "missing.json")[0] == 2 and "missing.json" in lint.err


@pytest.mark.parametrize(
    ("name", "flags", "stop"),
    [("report.json", ["-S"], "kill"), ("report.txt", [], "terminate")],  # -S hides urllib3.
)
def test_serve_reports_on_all_its_traffic_however_it_is_stopped(tmp_path, name, flags, stop):
    path = tmp_path / name
    path.write_text("An older report")
    command = [sys.executable, *flags, "-m", "gemini_ref", "serve", "--report", str(path)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **pipes) as server, urllib3.PoolManager() as pool:
        try:
            url = server.stdout.readline().strip()
            assert path.read_text() == "An older report"

            def post(body, method="generateContent"):
                target = f"{url}/v1/models/{FLASH}:{method}?key=my-secret"
                return pool.request("POST", target, json={"contents": [user("a")], **body}).status

            assert post({"generationConfig": {"temperature": 1}}) == 200
            assert "IGNORE-1" in path.read_text()
            assert [post(BAD), post({}, "embedContent"), post({})] == [400, 404, 200]
            assert post({"cachedContent": "cachedContents/a"}) == 403
            assert post({f"key{number}": 1 for number in range(30)}) == 400
        finally:
            getattr(server, stop)()
    text = path.read_text()
    assert "my-secret" not in text
    if name.endswith(".txt"):
        assert "and 11 more" in text and "6 requests checked; Google would refuse 4." in text
    else:
        counts = {each["rule"]: each["requests"] for each in json.loads(text)["rules"]}
        assert counts == {
            "REFUSE-5": 2,
            "REFUSE-34": 1,
            "REFUSE-47": 1,
            "REFUSE-49": 1,
            "IGNORE-1": 2,
        }


def test_serve_refuses_a_report_that_it_could_not_write(tmp_path, capsys):
    assert cli.main(["serve", "--report", str(tmp_path / "no" / "report.txt")]) == 2
    assert "report.txt" in capsys.readouterr().err


@pytest.fixture
def serve(monkeypatch, capsys):
    """Run `serve` in this process, and return its status and what it logged.

    The generator `script` gets a function that sends a request. Each `yield` ends one of the
    command's waits, and the end of the script is a Ctrl-C.
    """

    def serve(script, *arguments):
        def send(body, path=f"/v1/models/{FLASH}:generateContent", method="POST"):
            body = {"contents": [user("a")], **body} if method == "POST" else None
            return pool.request(method, f"{url}{path}?key=my-secret", json=body).status

        def wait(seconds):
            nonlocal url
            url = url or capsys.readouterr().out.strip()
            if next(steps, "the end"):
                raise KeyboardInterrupt

        url, steps = "", script(send)
        monkeypatch.setattr(serve_command, "time", types.SimpleNamespace(sleep=wait))
        with urllib3.PoolManager(timeout=20, retries=False) as pool:
            status = cli.main(["serve", *map(str, arguments)])
        return status, capsys.readouterr().err.splitlines()

    return serve


def test_serve_logs_each_request_without_its_key(serve):
    def script(send):
        assert [send({}), send({}, "/v1/nothing", "GET")] == [200, 404]
        yield

    assert serve(script) == (
        130,
        [
            f"POST /v1/models/{FLASH}:generateContent 200",
            "GET /v1/nothing 404 There is no method at GET /v1/nothing.",
        ],
    )


def test_two_servers_each_find_a_free_port(serve):
    def script(send):
        assert serve(lambda send: iter([]))[0] == 130
        yield

    assert serve(script)[0] == 130


def test_serve_keeps_no_request_in_memory(serve):
    def script(send):
        send({})  # The first request loads tables.
        tracemalloc.start()
        try:
            for _ in range(10):
                assert send({"contents": [user("a" * 200_000)]}) == 200
            assert tracemalloc.get_traced_memory()[0] < 2_000_000
        finally:
            tracemalloc.stop()
        yield

    assert serve(script)[0] == 130


def test_serve_saves_findings_at_once_and_mere_counts_a_moment_later(serve, tmp_path):
    def requests():
        return json.loads(path.read_bytes())["requests"]

    def script(send):
        yield
        assert requests() == 0
        assert send({}) == 200 and requests() == 1
        assert send({}) == 200 and requests() == 1
        yield
        assert requests() == 2
        path.unlink()
        yield
        assert not path.exists()  # With nothing new, the disk is left alone.
        send({})

    path = tmp_path / "report.JSON"
    assert serve(script, "--report", path)[0] == 130 and requests() == 3
    if os.name == "posix":
        (tmp_path / "usual").touch()
        assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_serve_leaves_an_older_report_if_no_request_comes(serve, tmp_path):
    (tmp_path / "report").write_text("An older report")
    serve(lambda send: iter([None]), "--report", tmp_path / "report")
    assert (tmp_path / "report").read_text() == "An older report"


def test_serve_reports_each_refusal_once_in_the_words_of_its_rule(serve, tmp_path):
    def script(send):
        assert send({"cachedContent": "cachedContents/a"}) == 403
        assert send({"generationConfig": {"stopSequences": list("abcdef")}}) == 400
        impossible = {"type": "integer", "minimum": 2, "maximum": 1}
        config = {"responseMimeType": "application/json", "responseJsonSchema": impossible}
        assert send({"generationConfig": config}) == 400  # Ours, and not Google's.
        yield

    serve(script, "--report", tmp_path / "report.json")
    rules = json.loads((tmp_path / "report.json").read_bytes())["rules"]
    found = {each["rule"]: each["findings"] for each in rules}
    assert {rule: len(findings) for rule, findings in found.items()} == {
        "REFUSE-34": 1,
        "REFUSE-47": 1,
    }
    [cache] = found["REFUSE-47"]
    assert cache["where"] == "cachedContent"
    assert not cache["reason"].startswith("cachedContent:") and "REFUSE" not in cache["reason"]


def test_serve_goes_on_when_its_report_cannot_be_saved_and_loses_no_finding(serve, tmp_path):
    def script(send):
        (tmp_path / "gone").rmdir()
        assert send({"generationConfig": {"temperature": 1}}) == 200
        yield

    (tmp_path / "gone").mkdir()
    status, lines = serve(script, "--report", tmp_path / "gone" / "report.txt")
    assert status == 130 and sum("the report is not saved" in line for line in lines) == 1
    assert "IGNORE-1: silently ignored" in lines


def test_serve_names_a_fault_of_its_own_and_goes_on(serve, monkeypatch):
    def script(send):
        with monkeypatch.context() as patch:
            patch.setattr(Simulator, "handle", lambda simulator, request: 1 / 0)
            assert send({}) == 400
        assert send({}) == 200
        yield

    status, lines = serve(script)
    assert status == 130 and "could not answer a request: ZeroDivisionError" in lines[0]
