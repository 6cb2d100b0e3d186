"""`gemini-ref lint` and `gemini-ref serve --report`."""

import io
import json
import subprocess
import sys

import pytest
import urllib3
from support import FLASH, LITE, user

from gemini_ref import cli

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
