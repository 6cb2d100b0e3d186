"""The command as a real process: on a terminal, in a pipe, and under Ctrl-C."""

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support import ARGON, CODE, FLASH, chunk, counts, events, user

import gemini_ref as g
from gemini_ref.cli import main

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's terminals or signals")
PIPE = subprocess.PIPE
watchdogs = []


def start(*arguments, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stdout": PIPE, "stderr": PIPE, **streams}
    # A background job ignores Ctrl-C, and `nohup` ignores SIGHUP. A child would inherit that.
    numbers = [number for number in signal.Signals if number.name in ("SIGINT", "SIGHUP")]
    previous = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        process = subprocess.Popen([sys.executable, "-m", "gemini_ref", *arguments], **streams)
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
    # Every wait of a test is for this process, so this is the deadline of them all.
    watchdog = threading.Timer(60, process.kill)
    watchdog.start()
    watchdogs.append(watchdog)
    return process


@pytest.fixture(autouse=True)
def stop_the_watchdogs():
    yield
    while watchdogs:
        watchdogs[-1].cancel()
        watchdogs.pop().join()


def send_signal(process, number):
    """Send a signal once the process waits: Python can miss one that comes just before that."""
    state, deadline = Path(f"/proc/{process.pid}/stat"), time.monotonic() + 60
    while state.exists() and state.read_text().rpartition(") ")[2][0] == "R":
        assert time.monotonic() < deadline
        time.sleep(0.005)
    process.send_signal(number)


def on_a_terminal(*arguments, typed=b"", **options):
    ours, theirs = os.openpty()
    os.write(ours, typed)
    shown = b""
    with start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, **options):
        os.close(theirs)
        with contextlib.suppress(OSError):  # How Linux reports the end.
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    return shown.decode()


CONTROLS = "a\x1b]0;title\x07\x9b\u202eb\rc\td é\ne"


def test_a_pipe_gets_the_exact_text(gemini):
    gemini.reply(CONTROLS)
    ascii_locale = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert start("ask", "Hi", env=ascii_locale).communicate()[0].decode() == CONTROLS + "\n"


def test_json_in_a_pipe_is_ascii_on_windows_alone(gemini):
    gemini.reply("é")
    output = start("ask", "Hi", "--json").communicate()[0]
    assert (json.loads(output)["text"], output.isascii()) == ("é", sys.platform == "win32")


@posix
def test_a_terminal_gets_control_characters_escaped(gemini):
    gemini.reply(CONTROLS, parts=[CODE])
    shown = on_a_terminal("ask", "Hi")
    assert shown.startswith("code:\r\n    1\r\na\\x1b]0;title\\x07\\x9b\\u202eb\\rc\td")


def test_a_closed_pipe_ends_quietly(gemini):
    gemini.reply("word " * 200, pause=0.01)
    with start("ask", "Hi") as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(("model", "token"), [(FLASH, None), (ARGON, "VDE=")])
@posix
def test_ctrl_c_ends_quietly_or_says_how_to_resume(gemini, tmp_path, model, token):
    gemini.raw(events(chunk("A", None, counts(1, 1), token), end="hang"))
    with start("ask", "Hi", "-m", model, cwd=tmp_path) as process:
        assert process.stdout.read(1) == b"A"
        send_signal(process, signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 130 and b"Traceback" not in errors
    assert b"--resume gemini-resume-" in errors if token else errors == b""


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("SIGHUP", "waiting for a hop"),
        ("SIGKILL", "waiting for a hop"),
        ("SIGTERM", "writing to a slow reader"),
        ("SIGKILL", "writing to a slow reader"),
    ],
)
@posix
def test_a_signal_loses_nothing_that_was_bought(gemini, run, name, stage):
    number, rest = getattr(signal, name), "word " * 50_000
    gemini.raw(events(chunk("A", "CONTINUATION", counts(1, 1), "VDE=")))
    if stage == "waiting for a hop":
        gemini.raw(events(chunk("B", token="VDI="), chunk("not committed"), end="hang"))
        gemini.raw(events(chunk(rest, "STOP")))
    else:
        gemini.raw(events(chunk("B" + rest, "STOP")))
    with start("ask", "Hi", "-m", ARGON) as process:
        assert process.stdout.read(2) == b"AB"
        send_signal(process, number)
        status = process.wait()  # It must not wait for the reader.
        errors = process.stderr.read()
    assert status == (-number if name == "SIGKILL" else 128 + number)
    assert name == "SIGKILL" or b"--resume gemini-resume-" in errors
    assert run("ask", "--resume", *os.listdir())[:2] == (0, f"AB{rest}\n")
    assert (os.listdir(), gemini.unused) == ([], [])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@posix
def test_full_and_closed_outputs(gemini, run):
    gemini.answer_with(lambda request: "Paid for")
    command = f"{shlex.quote(sys.executable)} -m gemini_ref ask Hi </dev/null"
    for redirection in (">/dev/full", ">&-"):
        done = subprocess.run(
            f"{command} {redirection}", shell=True, capture_output=True, timeout=60
        )
        assert done.returncode == 1 and b"Exception" not in done.stderr
        assert run("ask", "--resume", *os.listdir())[:2] == (0, "Paid for\n")
    done = subprocess.run(f"{command} 2>/dev/full", shell=True, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, len(gemini.requests)) == (0, b"Paid for\n", 3)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@posix
def test_help_on_a_full_disk():
    with open("/dev/full", "w") as full, start("ask", "--help", stdout=full) as process:
        errors = process.communicate()[1]
    assert process.returncode == 1 and errors.startswith(b"gemini-ref: standard output: No space")


@posix
def test_the_input_that_nohup_leaves_is_no_input(gemini, run, monkeypatch):
    with os.fdopen(os.open(os.devnull, os.O_WRONLY)) as unreadable:
        monkeypatch.setattr(sys, "stdin", unreadable)
        assert (main(["ask", "Hi"]), main(["chat"]), len(gemini.requests)) == (0, 0, 1)


@posix
def test_pipes_that_do_not_block_lose_nothing(gemini):
    question, answer = "q" * 1_000_000, "a" * 1_000_000  # Each fills a pipe many times.
    gemini.reply(answer)
    (their_input, ours_to_write), (ours_to_read, their_output) = os.pipe(), os.pipe()
    os.set_blocking(their_input, False)
    os.set_blocking(their_output, False)
    with start("ask", "-q", stdin=their_input, stdout=their_output) as process:
        os.close(their_input)
        os.close(their_output)
        with open(ours_to_write, "w") as pipe:
            pipe.write(question)
        with open(ours_to_read) as pipe:
            assert (len(pipe.read()), process.wait()) == (len(answer) + 1, 0)
    assert len(gemini.requests[0].prompt) == len(question)


class Typist:
    """Runs `chat` on a pseudo-terminal, and types only when it shows its prompt."""

    def __init__(self, *arguments, inputrc=os.devnull, **streams):
        self.terminal, theirs = os.openpty()
        env = {**os.environ, "TERM": "xterm", "INPUTRC": inputrc, "LC_ALL": "C.UTF-8"}
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, **streams}
        self.process = start("chat", *arguments, env=env, **streams)
        os.close(theirs)

    def __enter__(self):
        self.opening = self.wait_for("> ")
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()
        os.close(self.terminal)

    def wait_for(self, text):
        shown, deadline = b"", time.monotonic() + 60
        while text.encode() not in shown:
            left = deadline - time.monotonic()
            assert left > 0 and select.select([self.terminal], [], [], left)[0], shown[-2000:]
            shown += os.read(self.terminal, 4096)
        return shown.decode()

    def type(self, keys, until="> "):
        os.write(self.terminal, keys.encode())
        return self.wait_for(until)


def asked(gemini):
    return [request.body["contents"][-1]["parts"][-1]["text"] for request in gemini.requests]


def needs_gnu_readline():
    if "GNU" not in pytest.importorskip("readline").__doc__:
        pytest.skip("needs GNU readline")


@posix
def test_chat_edits_lines_and_takes_a_paste_as_one_message(gemini, tmp_path):
    needs_gnu_readline()
    (tmp_path / "inputrc").write_text("TAB: menu-complete\n")
    with Typist(inputrc=str(tmp_path / "inputrc")) as typist:
        assert typist.opening.startswith(f"{FLASH}, not saved")
        assert "\x1b[?2004h" in typist.opening  # The terminal is asked to mark pastes.
        typist.type("ac\x1b[Db\r")  # Left.
        typist.type("\x1b[A é\r")  # Up.
        typist.type("\x1b[200~  if x:\r/exit\r\ty\x1b[201~\r")  # A paste that is marked.
        typist.type("one\r\ttwo\rthree\r")  # One that is not.
        typist.type('"""\r', until="... ")
        typist.type("first\r", until="... ")
        typist.type("\r", until="... ")
        typist.type('/help\r"""\r')
        typist.type('"""\r/undo\r"""\r')  # A block, pasted.
        assert "there is no /undo that" in typist.type("/undo that\r")
        assert "there is no /hlep" in typist.type("/hlep\r")
        typist.type(" /hlep\r")
        typist.type("\x04", until="in all: $")
        assert typist.process.wait() == 0
    assert asked(gemini) == [
        *("abc", "abc é", "  if x:\n/exit\n\ty", "one\n\ttwo\nthree", "first\n\n/help"),
        *("/undo", "/hlep"),
    ]


@posix
def test_chat_edits_lines_while_its_output_is_piped(gemini):
    needs_gnu_readline()
    gemini.answer_with(lambda request: request.prompt.upper())
    with Typist(stdout=PIPE) as typist:
        typist.type("one\r")
        typist.type("\x1b[A\r")
        typist.type("/exit\r", until="in all")
        assert typist.process.stdout.read() == b"ONE\nONE\n"


@posix
def test_chat_prompts_on_the_terminal_while_its_errors_are_piped(gemini):
    needs_gnu_readline()
    gemini.reply("Yes")
    with Typist(stderr=PIPE) as typist:
        assert "Yes" in typist.type("one\r")


@posix
def test_chat_survives_ctrl_c_and_has_its_file_to_itself(gemini, run):
    gemini.stall("Half")
    with Typist("c.json") as typist:
        typist.type("One\r", until="Half")
        send_signal(typist.process, signal.SIGINT)
        assert "stopped" in typist.wait_for("> ")
        assert "does not exist" in typist.type("/attach nothing.txt\r")
        typist.type("Two\r")
        status, _, errors = run("chat", "c.json", stdin=b"Refused\n")
        assert status == 2 and "c.json is in use by another process" in errors
    assert run("chat", "c.json", stdin=b"Three\n")[0] == 0  # The kill freed the file.
    assert gemini.requests[-1].body["contents"][::2] == [user("Two"), user("Three")]
    assert os.listdir() == ["c.json"]


def test_a_piped_line_that_only_starts_like_a_command_is_a_message(gemini, run):
    assert run("chat", stdin=b"One\n/undo that change\n/exit codes?\n")[0] == 0
    assert asked(gemini) == ["One", "/undo that change", "/exit codes?"]


@posix
def test_a_report_that_cannot_be_saved_fails_no_request_and_is_not_lost(tmp_path):
    (report := tmp_path / "report.txt").write_text("older")
    with start("serve", "--report", report) as process:
        with g.Client("dummy", process.stdout.readline().decode().strip()) as client:
            report.chmod(0o444)
            try:
                assert client.generate(FLASH, "Hi", temperature=1, strict=False).ok
            finally:
                process.terminate()
        errors = process.communicate()[1].decode()
    assert errors.count("the report is not saved") == 1 and "IGNORE-1" in errors


@posix
def test_serve():
    with start("serve") as process:
        with g.Client("dummy", process.stdout.readline().decode().strip()) as client:
            assert client.generate(FLASH, "Hi").ok
            with pytest.raises(g.APIError):
                client.generate(FLASH, "Hi", extra_body={"a": 1})
        send_signal(process, signal.SIGINT)
        errors = process.communicate()[1].decode()
    assert process.returncode == 130 and " 200\n" in errors and " 400 Invalid JSON" in errors
