"""The single file runs on a Python that has no package installed."""

import json
import subprocess
import sys
import urllib.request
import zipfile

import pytest

from gemini_ref.cli import main


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    path = tmp_path_factory.mktemp("with a space") / "gemini-ref.pyz"
    assert main(["conform", "--build-pyz", str(path)]) == 0
    return path


def start(pyz, *arguments):
    """Start it with no site-packages, no PYTHONPATH and no checkout in reach."""
    command = [sys.executable, "-I", "-S", pyz, *arguments]
    return subprocess.Popen(command, cwd=pyz.parent, stdout=subprocess.PIPE, text=True)


def finish(process):
    output, _ = process.communicate(timeout=60)
    return process.returncode, output


def test_conform_grades_the_client_inside_it(pyz):
    status, output = finish(start(pyz, "conform", "--case", "long-hop", "--json", "-"))
    assert status == 0 and json.loads(output)["results"][0]["status"] == "passed"


def test_a_failure_cites_its_rule_and_repeats_with_the_same_file(pyz):
    greeting = {"protocol": 1, "name": "x", "features": ["developer", "stream"]}
    adapter = [sys.executable, "-S", "-c", f"input(); print({json.dumps(greeting)!r})"]
    status, output = finish(start(pyz, "conform", "--case", "sse-lf", "--", *adapter))
    assert status == 1 and "not in the spec" not in output
    assert "gemini-ref.pyz' conform --case sse-lf --" in output


def test_serve_answers(pyz):
    with start(pyz, "serve") as process:
        try:
            url = process.stdout.readline().strip()
            request = urllib.request.Request(
                f"{url}/v1beta/models/gemini-3.8-flash:generateContent",
                json.dumps({"contents": [{"parts": [{"text": "Hello"}]}]}).encode(),
                {"x-goog-api-key": "dummy", "content-type": "application/json"},
            )
            with urllib.request.urlopen(request, timeout=30) as response:
                assert json.load(response)["candidates"][0]["finishReason"] == "STOP"
        finally:
            process.terminate()


def test_lint_cites_the_rule(pyz):
    body = {"contents": [{"parts": [{"text": "Hello"}]}], "temprature": 1}
    pyz.with_name("request.json").write_text(json.dumps(body))
    status, output = finish(start(pyz, "lint", "request.json"))
    assert status == 1 and "temprature" in output and "REFUSE-" in output


def test_a_copy_under_another_name_grades_itself(pyz, tmp_path):
    with zipfile.ZipFile(pyz) as archive:
        archive.extractall(tmp_path)
    (tmp_path / "app").mkdir()
    (tmp_path / "gemini_ref").rename(tmp_path / "app" / "gemini")
    command = [sys.executable, "-E", "-S", "-m", "app.gemini", "conform", "--case", "sse-lf"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_it_holds_the_licence_of_urllib3_and_rebuilds_itself_byte_for_byte(pyz):
    with zipfile.ZipFile(pyz) as archive:
        assert b"MIT License" in archive.read("urllib3/LICENSE.txt")
    assert finish(start(pyz, "conform", "--build-pyz", "again.pyz"))[0] == 0
    assert pyz.with_name("again.pyz").read_bytes() == pyz.read_bytes()
