"""--token-command: when it runs, and what it may not do."""

import json
import os
import sys
from pathlib import Path

import pytest

from gemini_ref.cli._shell import join

COUNTING = """
import pathlib, sys
runs = pathlib.Path("runs")
runs.write_text(runs.read_text() + "+" if runs.exists() else "+")
if sys.stdin.read() or runs.read_text() in sys.argv:
    sys.exit("no network")
print("token-number-" + str(len(runs.read_text())))
"""


@pytest.fixture
def vertex(gemini, run):
    def flags(program, *more):
        Path("get token.py").write_text(program)
        command = join([sys.executable, "-S", "get token.py", *more])
        where = ["--vertex", "test-project", "--base-url", gemini.vertex_url]
        return [*where, "-o", "backoff", "0", "--token-command", command]

    return flags


def tokens(gemini):
    return [request.headers["authorization"][-1] for request in gemini.requests]


def test_it_runs_at_the_start_and_again_after_a_401(gemini, run, vertex):
    gemini.reply("A")
    gemini.error(401)
    assert run("chat", *vertex(COUNTING), stdin=b"One\nTwo\nThree\n")[0] == 0
    assert (tokens(gemini), Path("runs").read_text()) == (["1", "1", "2", "2"], "++")


def test_a_renewal_that_fails_once_is_retried(gemini, run, vertex):
    gemini.error(401)
    assert run("ask", "Hi", *vertex(COUNTING, "++"))[0] == 0
    assert tokens(gemini) == ["1", "3"]


def test_rows_that_are_refused_together_renew_it_once(gemini, run, vertex):
    def answer(request):
        return gemini.error(401) if request.headers["authorization"].endswith("1") else "Yes"

    gemini.answer_with(answer)
    Path("rows.txt").write_text("".join(f"row {number}\n" for number in range(20)))
    status, output, _ = run("map", "{text}", "rows.txt", *vertex(COUNTING))
    assert (status, Path("runs").read_text()) == (0, "++")
    assert [json.loads(line)["ok"] for line in output.splitlines()] == [True] * 20


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's descriptors")
def test_it_cannot_take_the_piped_input(gemini, run, vertex):
    Path("piped").write_text("The prompt")
    original = os.dup(0)
    try:
        with open("piped") as piped:
            os.dup2(piped.fileno(), 0)
        assert run("ask", "Hi", *vertex(COUNTING))[0] == 0
    finally:
        os.dup2(original, 0)
        os.close(original)


def test_no_shell_reads_it(gemini, run, vertex):
    flags = vertex("import sys; print('-'.join(sys.argv[1:]))")
    flags[-1] += " $HOME ; > out"
    assert run("ask", "Hi", *flags)[0] == 0
    assert gemini.requests[0].headers["authorization"] == "Bearer $HOME-;->-out"


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("print('secret-1'); raise SystemExit('log\\x1b in')", "status 1: log\\x1b in"),
        ("print('Warning: secret-1')", "a token, and nothing else"),
        ("import sys; sys.stdout.buffer.write(b'secret-\\xff')", "a token, and nothing else"),
        ("print('secret-\\x1b')", "a token, and nothing else"),
        ("import os; os.write(2, b'\\xff' + b'x' * 600); os._exit(3)", f"3: \ufffd{'x' * 499}\n"),
        ("", "a token, and nothing else"),
    ],
)
def test_a_command_that_fails_at_the_start_is_a_mistake(gemini, run, vertex, program, said):
    status, _, errors = run("ask", "Hi", *vertex(program))
    assert (status, gemini.requests) == (2, []) and said in errors and "secret" not in errors


def test_a_command_that_hangs_is_given_up(gemini, run, vertex, monkeypatch):
    monkeypatch.setattr("gemini_ref.cli._token._SECONDS", 0.05)
    status, _, errors = run("ask", "Hi", *vertex("import time; time.sleep(30)"))
    assert (status, gemini.requests) == (2, []) and "did not end in" in errors


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--token-command", "gcloud"], "add --vertex"),
        (["--vertex", "p", "--token-command", " "], "is empty"),
        (["--vertex", "p", "--token-command", "'' x"], "is empty"),
        (["--vertex", "p", "--token-command", "a 'b"], "cannot read --token-command"),
        (["--vertex", "p", "--token-command", "no-such-program x"], "no program 'no-such-program'"),
    ],
)
def test_other_mistakes(gemini, run, flags, said):
    status, _, errors = run("ask", "Hi", *flags)
    assert (status, gemini.requests) == (2, []) and said in errors
