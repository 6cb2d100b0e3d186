"""The streams and signals as a parent process may leave them, and as it gets them back."""

import errno
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import chunk, events

from gemini_ref.cli import main

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's descriptors or signals")


def test_a_pipe_gets_utf_8_and_bare_newlines_whatever_the_system_prefers(gemini, run, monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    answer = chunk("€\x1b\r\n\udc80", "STOP")
    gemini.raw(events(b"data: %b\n\n" % json.dumps(answer).encode()))
    assert run("ask", "Hi", "-q")[0] == 0
    gemini.error(400, "é")
    assert run("ask", "Hi")[0] == 1
    assert sys.stdout.buffer.getvalue() == "€\x1b\r\n\\udc80\n".encode()
    assert sys.stderr.buffer.getvalue() == "gemini-ref: 400 INVALID_ARGUMENT: é\n".encode()


def test_an_output_that_works_is_left_working(gemini, run, monkeypatch):
    with open("out", "w") as output:
        monkeypatch.setattr(sys, "stdout", output)
        run("count", "1234")
        print("More")
    assert Path("out").read_text() == "1\nMore\n"


def test_an_output_that_failed_gets_nothing_more_and_does_not_fail_again_at_exit(
    gemini, run, monkeypatch
):
    gemini.answer_with(lambda request: "Yes")
    for command in ("ask", "count"):
        reading, writing = os.pipe()
        os.close(reading)
        with open(writing, "w") as output:  # To close it is to flush it.
            monkeypatch.setattr(sys, "stdout", output)
            assert run(command, "Hi", "--json")[0] == 141


def test_no_second_object_follows_one_that_was_interrupted(gemini, run, monkeypatch):
    class Output(io.StringIO):
        def flush(self):
            if self.getvalue().count("{") == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stdout", Output())
    assert run("count", "1234", "--json")[0] == 130
    assert json.loads(sys.stdout.getvalue())["total_tokens"] == 1


def test_input_that_cannot_be_read_is_one_line(gemini, capsys, monkeypatch):
    class Input(io.BytesIO):
        def read(self, size):
            raise OSError(errno.EIO, "Disk fault")

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Input()))
    assert main(["ask"]) == 1
    assert capsys.readouterr() == ("", f"gemini-ref: [Errno {errno.EIO}] Disk fault\n")


@posix
def test_closed_input_and_errors_cost_no_answer(gemini, run, capsys, monkeypatch):
    gemini.reply("Yes")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", None)
        patch.setattr(sys, "stderr", None)
        assert (main(["ask", "Hi"]), main(["chat"])) == (0, 0)
    assert (capsys.readouterr().out, len(gemini.requests)) == ("Yes\n", 1)


@posix
def test_streams_that_do_not_block_do_so_only_for_the_run(gemini, run):
    def modes():
        return [os.get_blocking(descriptor) for descriptor in range(3)]

    gemini.answer_with(lambda request: str(modes()))
    originals = [os.dup(descriptor) for descriptor in range(3)]
    try:
        for descriptor in range(3):
            stand_in = os.open(os.devnull, os.O_RDWR | os.O_NONBLOCK)
            os.dup2(stand_in, descriptor)
            os.close(stand_in)
        during, after = run("ask", "Hi")[1], modes()
    finally:
        for descriptor, original in enumerate(originals):
            os.dup2(original, descriptor)
            os.close(original)
    assert (during, after) == ("[True, True, True]\n", [False] * 3)


@posix
def test_a_write_that_the_disk_cut_short_is_a_failure_when_unbuffered_too(gemini, tmp_path):
    gemini.raw(events(chunk("x" * 3000 + "\n", "STOP")))
    done = subprocess.run(
        [
            "sh",
            "-c",
            'ulimit -f 1; exec "$0" -Bum gemini_ref ask Hi </dev/null >out',
            sys.executable,
        ],
        cwd=tmp_path,
        # The limit would spoil the file in which coverage is measured.
        env={name: value for name, value in os.environ.items() if "COVERAGE" not in name},
        capture_output=True,
        timeout=60,
    )
    assert done.returncode == 1 and b"x" * 3000 in done.stderr


@pytest.fixture
def signal_on_reading(monkeypatch):
    """Make a signal arrive while the command reads its input."""

    def arrange(number):
        class Input(io.BytesIO):
            def read(self, size):
                assert signal.getsignal(number) != signal.SIG_DFL  # That would end the tests.
                signal.raise_signal(number)
                return b"Hi"

        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Input()))

    return arrange


@pytest.mark.parametrize("command", ["ask", "count"])
@pytest.mark.parametrize(
    ("number", "status", "cause"),
    [(signal.SIGINT, 130, "Ctrl-C"), (signal.SIGTERM, 143, "SIGTERM")],
)
def test_a_signal_ends_quietly_with_one_object(
    gemini, capsys, signal_on_reading, command, number, status, cause
):
    signal_on_reading(number)
    assert main([command, "--json"]) == status
    output, errors = capsys.readouterr()
    shown = json.loads(output)
    assert (shown["ok"], shown["error"]["type"], errors) == (False, "Interrupted", "")
    assert shown["error_message"] == shown["error"]["message"] == f"stopped by {cause}"
    assert ("resume_file" in shown) == (command == "ask")


@posix
def test_a_signal_that_nohup_ignores_stays_ignored(gemini, signal_on_reading):
    signal_on_reading(signal.SIGHUP)
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert (main(["count"]), signal.getsignal(signal.SIGHUP)) == (0, signal.SIG_IGN)
    finally:
        signal.signal(signal.SIGHUP, previous)
