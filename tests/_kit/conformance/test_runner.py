"""`gemini-ref conform`, with adapters good and bad."""

import json
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT, until

FAULTY = [
    "--",
    sys.executable,
    "-S",
    str(Path(__file__).with_name("faulty_client.py")),
    "sums-usage",
]
SOME = ["--case", "usage-cached", "--case", "usage-cumulative", "--case", "count-contents"]
HELLO = 'input(); print(\'{"protocol": 1, "name": "<b>|\\\\u001b", "features": %s}\', flush=True);'
READY = HELLO % '["developer", "generate", "stream"]'


def python(program):
    return ["--", sys.executable, "-S", "-c", program]


def test_our_client_passes_every_case(conform, tmp_path):
    status, output = conform("--json", tmp_path / "r.json", "--jobs", 12)
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert status == 0 and {result["status"] for result in results} == {"passed"}, output
    assert re.search(r"^(\d+)/\1 tries$", output, re.MULTILINE)


def test_a_failure_is_explained_and_can_be_repeated(conform, tmp_path):
    reports = [
        "--junit",
        tmp_path / "r.xml",
        "--json",
        tmp_path / "r.json",
        "--markdown",
        tmp_path / "r.md",
    ]
    status, output = conform(*SOME, *reports, *FAULTY)
    assert status == 1
    for piece in (
        "FAILED usage-cumulative",
        "USAGE-1: Counts are",
        "streamGenerateContent",
        "expected 15, got 28",
    ):
        assert piece in output
    again = shlex.split(output.partition("  repeat")[2].splitlines()[0])
    assert conform(*again[2:])[0] == 1

    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == [
        "3",
        "1",
        "0",
        "1",
    ]
    table = (tmp_path / "r.md").read_text()
    assert (
        "| sums-usage | 1 of 2 |" in table and "| usage-cumulative | USAGE-1 | **fail** |" in table
    )
    assert conform("--compare", tmp_path / "r.json") == (0, table)
    (tmp_path / "other.json").write_text("[]")
    status, output = conform("--compare", tmp_path / "r.json", tmp_path / "other.json")
    assert status == 2 and "other.json is not a report" in output


def test_known_failures_are_strict(conform, tmp_path):
    known = tmp_path / "known.txt"
    for content, expected, said in (
        (
            "\ufeff# Ours\r\nusage-cumulative  # why\r\nsse-bom\r\n",
            0,
            "1 of the failures are known",
        ),
        ("usage-cumulative\nusage-cached\n", 1, "usage-cached is passed: remove it"),
        ("usage-typo\n", 2, "not a case: usage-typo"),
    ):
        known.write_bytes(content.encode())
        status, output = conform(*SOME, "--known-failures", known, *FAULTY)
        assert status == expected and said in output


@pytest.mark.parametrize(
    ("adapter", "expected", "said"),
    [
        (["--", "no-such-adapter"], 2, "cannot start"),
        (python("pass"), 2, "exited with status 0"),
        (python("raise KeyError('boom')"), 2, "KeyError: 'boom'"),
        (python("while True: print('\\x1b[2Jrubbish')"), 2, "not a JSON object"),
        (python("print('{\"protocol\": 2}')"), 2, "protocol must be 1"),
        (python("print('{\"protocol\": 1}')"), 2, 'lacks "features"'),
        (python(HELLO % "[]"), 1, "Nothing was tested"),
        (python(READY), 1, "hung or crashed"),
        (python(READY + "input(); print('{}')"), 1, 'lacks "id"'),
        (python(READY + 'input(); print(\'{"id": 1, "text": 1}\')'), 1, "type string"),
        (python(READY + 'input(); print(\'{"id": 1, "finish": "STOP"}\')'), 1, "finish cannot be"),
    ],
)
def test_a_broken_adapter_gets_a_clear_message(conform, adapter, expected, said):
    status, output = conform("--case", "sse-lf", *adapter)
    assert status == expected and said in output and "\x1b" not in output


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and looks for processes in /proc")
@pytest.mark.parametrize("greeting", ["", READY])
def test_an_adapter_that_hangs_is_stopped_with_its_children(conform, tmp_path, greeting):
    pids = tmp_path / "pids"
    hang = "import os, time; os.fork(); "
    hang += f"print(os.getpid(), file=open({str(pids)!r}, 'a'), flush=True); time.sleep(99)"
    status, output = conform("--timeout", 1, "--case", "sse-lf", *python(greeting + hang))
    assert status != 0 and "no answer in 1 s" in output

    def alive(pid):
        stat = Path(f"/proc/{pid}/stat")
        return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"

    until(lambda: [alive(pid) for pid in pids.read_text().split()] == [False, False])


def test_an_adapter_sees_no_expectation_and_no_real_key(conform, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "a-real-key")
    seen = tmp_path / "seen"
    spy = f"import os; open({str(seen)!r}, 'w').write(input() + str(os.environ))"
    conform("--case", "sse-lf", *python(READY + spy))
    assert "Hello" in seen.read_text()
    assert not any(hidden in seen.read_text() for hidden in ("One two", "sse-lf", "a-real-key"))


def test_selecting_cases(conform, tmp_path):
    status, output = conform("--list", "--kind", "policy", "--case", "usage-*")
    assert status == 0 and [line.split()[0] for line in output.splitlines()] == [
        "Case",
        "usage-no-prompt-count",
    ]
    assert json.loads(conform("--case", "sse-lf", "--json", "-")[1].rpartition("}")[0] + "}")["ok"]
    for arguments in (
        ["--case", "nothing"],
        ["--case", "sse-lf", "--kind", "policy"],
        ["--cases", tmp_path],
        ["--known-failures", tmp_path / "none"],
    ):
        assert conform(*arguments)[0] == 2
    for content in ("{", '{"format": 2}'):
        (tmp_path / "a.json").write_text(content)
        assert conform("--cases", tmp_path)[0] == 2


def test_the_case_in_the_spec_passes(conform, tmp_path):
    page = (ROOT / "spec" / "conformance.md").read_text("utf-8")
    (tmp_path / "example.json").write_text(page.split("```")[1].removeprefix("json"))
    assert conform("--cases", tmp_path)[0] == 0


def test_the_ci_job_in_the_manual_uses_options_that_exist(conform):
    page = (ROOT / "docs" / "conformance.md").read_text("utf-8")
    job = page.partition("python3 gemini-ref.pyz conform")[2].partition("- uses")[0]
    status, output = conform("--list", *shlex.split(job))
    assert status == 0 and all(f" {kind} " in output for kind in ("robustness", "policy"))
