"""What a person at a terminal sees: the answer, the notes, and the status line between them."""

import _thread
import io
import re
import sys
import threading
import types
from pathlib import Path

import pytest
from support import ARGON, CODE, chunk, counts, event, events, until

from gemini_ref.testing import Response

ASK = ("ask", "-m", "gemini-3.5-flash-lite")
BILL = "1,000 tokens in, 200 out: $0.0008"


def last(text):
    return chunk(text, "STOP", counts(1000, 200))


class Screen:
    """A terminal whose cursor starts on its last row, as it does after some use."""

    def __init__(self):
        self.rows, self.row, self.column = [""], 0, 0
        self.frames = []  # What it has shown, after each write.
        self.ctrl_c_at = None  # The user presses Ctrl-C on seeing this.

    @property
    def text(self):
        return "\n".join(row.rstrip() for row in self.rows).rstrip("\n")

    def take(self, text):
        for code in re.findall(r"\x1b\[?.|.", text, re.DOTALL):
            line = self.rows[self.row].ljust(self.column)
            if code in ("\n", "\x1bD"):  # Only these scroll.
                self.row += 1
                self.rows += [""] * (self.row == len(self.rows))
                self.column = 0 if code == "\n" else self.column
            elif code == "\r":
                self.column = 0
            elif code == "\x1b[A":
                self.row -= 1
            elif code == "\x1b[B":
                self.row = min(self.row + 1, len(self.rows) - 1)
            elif code == "\x1b[K":
                self.rows[self.row] = line[: self.column]
            elif code == "\x1b7":
                self.saved = self.row, self.column
            elif code == "\x1b8":
                self.row, self.column = self.saved
            else:
                self.rows[self.row] = line[: self.column] + code + line[self.column + 1 :]
                self.column += 1
        if self.frames[-1:] != [self.text]:
            self.frames.append(self.text)
        if self.ctrl_c_at and self.ctrl_c_at in self.text:
            self.ctrl_c_at = None
            _thread.interrupt_main()


class Wire(io.RawIOBase):
    def __init__(self, screen, encoding):
        self.screen, self.encoding = screen, encoding

    def writable(self):
        return True

    def isatty(self):
        return True

    def write(self, data):
        self.screen.take(bytes(data).decode(self.encoding))
        return len(data)


@pytest.fixture
def screen():
    return Screen()


@pytest.fixture
def watch(run, screen, monkeypatch):
    """Run the command with the named streams on the screen. The others are pipes."""
    monkeypatch.setenv("COLUMNS", "80")

    def watch(*arguments, streams=("stdout", "stderr"), encoding="utf-8", **more):
        with monkeypatch.context() as patch:
            for name in streams:
                wire = io.BufferedWriter(Wire(screen, encoding))
                patch.setattr(sys, name, io.TextIOWrapper(wire, encoding, newline="\n"))
            return run(*arguments, **more)

    return watch


class Clock:
    """The status line's clock, which stands still until a test moves it."""

    def __init__(self):
        self.now, self.looks = 1000.0, 0
        self._command = threading.current_thread()

    def monotonic(self):
        now = self.now
        self.looks += threading.current_thread() is not self._command
        return now

    def wait_until_it_is_seen(self):
        before = self.looks
        until(lambda: self.looks > before + 2)


@pytest.fixture
def clock(monkeypatch):
    class Hasty(threading.Event):
        def wait(self, seconds):
            return super().wait(seconds / 100)

    hasty = types.SimpleNamespace(Event=Hasty, Thread=threading.Thread)
    monkeypatch.setattr("gemini_ref.cli._terminal.threading", hasty)
    monkeypatch.setattr("gemini_ref.cli._display.time", clock := Clock())
    return clock


def test_progress_shows_while_the_answer_is_held_back(gemini, watch, screen, clock):
    def first_hop():
        clock.now += 3
        until(lambda: screen.text == "hop 1, 0 tokens, 3 s")
        yield event(chunk("", usage=counts(0, 40_000)))
        until(lambda: screen.text == "hop 1, 40,000 tokens, 3 s, $0.8 so far")
        clock.now += 0.25
        yield event(chunk("", usage=counts(0, 50_000)))
        until(lambda: screen.text == "hop 1, 50,000 tokens, 3 s, $1 so far")
        yield event(chunk("", "CONTINUATION", counts(0, 50_000), "VDE="))

    def second_hop():
        until(lambda: screen.text == "hop 2, 50,000 tokens, 3 s, $1 so far")
        yield event(chunk("Done", "STOP", counts(0, 0)))

    gemini.raw(Response(first_hop()))
    gemini.raw(Response(second_hop()))
    assert watch("ask", "Hi", "-m", ARGON)[0] == 0
    assert screen.text == "Done\n0 tokens in, 50,000 out, 2 hops: $1"


@pytest.mark.parametrize("gap", [" ", "\n"])
def test_progress_shows_below_an_answer_only_when_that_falls_silent(
    gemini, watch, screen, clock, gap
):
    def has_fallen_silent():
        clock.now += 1
        return re.fullmatch(r"One two\nhop 1, 0 tokens, \d+ s", screen.text)

    def answer():
        clock.now += 0.4
        yield event(chunk("One "))
        yield event(chunk("two" + gap))
        until(lambda: screen.text == "One two")
        clock.now += 0.4
        clock.wait_until_it_is_seen()
        seen.extend(screen.frames)
        until(has_fallen_silent)
        clock.wait_until_it_is_seen()
        assert len(screen.rows) == 2
        yield event(last("three"))

    seen = []
    gemini.raw(Response(answer()))
    assert watch(*ASK, "Hi")[0] == 0
    assert (seen, screen.text) == (["One", "One two"], f"One two{gap}three\n{BILL}")


def test_a_wait_to_retry_is_shown_with_its_cause_for_as_long_as_it_lasts(
    gemini, watch, screen, clock
):
    def answer():
        clock.now += 0.51  # Long enough for progress to show, but for the wait.
        clock.wait_until_it_is_seen()
        seen.append(screen.text)
        clock.now += 2
        until(lambda: screen.text == "hop 1, 0 tokens, 3 s")
        yield event(last("Yes"))

    seen = []
    gemini.error(503, "Busy\n\x1b[2J" + "x" * 100)
    gemini.raw(Response(answer()))
    assert watch(*ASK, "Hi", "-o", "backoff", "0.04", "--base-url", gemini.url)[0] == 0
    # On one row, and short of the last column, where some terminals start a new one.
    assert seen == ["retry 1 in 0 s: 503 UNAVAILABLE: Busy \\x1b[2J".ljust(79, "x")]
    assert screen.text == f"Yes\n{BILL}"


@pytest.mark.parametrize(("streams", "flags"), [(["stdout"], []), (["stdout", "stderr"], ["-q"])])
def test_there_is_no_status_line_in_a_pipe_or_with_quiet(
    gemini, watch, screen, monkeypatch, streams, flags
):
    monkeypatch.setattr("gemini_ref.cli._attachments._UPLOAD_ABOVE", 1)
    Path("a.png").write_bytes(b"PNG")
    gemini.error(503)
    gemini.raw(events(last("Yes")))
    status, _, errors = watch(*ASK, "-a", "a.png", *flags, streams=streams)
    assert (status, screen.frames) == (0, ["Yes"]) and "\r" not in errors


def test_the_status_line_is_gone_when_the_answer_went_to_a_pipe(gemini, watch, screen):
    gemini.error(503)
    gemini.raw(events(last("Yes")))
    assert watch(*ASK, "Hi", streams=["stderr"])[:2] == (0, "Yes\n")
    assert screen.frames[0].startswith("retry 1") and screen.text == BILL


def test_an_upload_shows_a_bar_that_a_note_replaces(gemini, watch, screen):
    Path("films").mkdir()
    with open("films/a.mp4", "wb") as file:
        file.truncate(2**24)
    gemini.raw(events(last("Yes")))
    assert watch(*ASK, "-a", "films/a.mp4")[0] == 0
    assert "[##########          ]  50% a.mp4" in screen.frames
    assert "[####################] 100% a.mp4" in screen.frames
    note, *rest = screen.text.splitlines()
    assert note.startswith("uploaded a.mp4 as files/") and rest == ["Yes", BILL]


@pytest.mark.parametrize("sight", ["100% a.mp4", "retry 2"])
def test_ctrl_c_leaves_no_status_line_behind(gemini, watch, screen, sight):
    with open("a.mp4", "wb") as file:
        file.truncate(2**24)
    gemini.answer_with(lambda request: gemini.error(503))
    screen.ctrl_c_at = sight
    status = watch(*ASK, *(["-a", "a.mp4"] if "mp4" in sight else ["Hi"]))[0]
    assert (status, screen.text) == (130, "")


def test_a_note_takes_the_place_of_the_status_line(gemini, watch, screen):
    gemini.error(503)
    gemini.raw(events(chunk([CODE]), last("Yes")))
    watch(*ASK, "Hi")
    assert screen.text == f"code:\n    1\nYes\n{BILL}"


def test_a_command_with_no_quiet_flag_shows_its_bar(watch, screen):
    assert watch("conform", "--case", "request-text")[0] == 0
    assert "[####################] 100% 1/1 request-text" in screen.frames


def test_a_note_starts_its_own_line_only_where_it_shares_the_screen(gemini, watch, screen):
    answer = [chunk("Let me see."), chunk([CODE, CODE]), chunk("One\n"), chunk([CODE])]
    for _ in range(2):
        gemini.raw(events(*answer, last("Two")))
    note = "code:\n    1\n"
    watch(*ASK, "Hi")
    assert screen.text == f"Let me see.\n{note}{note}One\n{note}Two\n{BILL}"
    assert watch(*ASK, "Hi", streams=["stdout"])[2] == note * 3 + BILL + "\n"


def test_nothing_from_the_model_steers_the_terminal(gemini, watch, screen):
    gemini.reply("a\x1b]0;title\x07\x9b\u202eb\rc\td\r\né", thoughts="\x1b[2J")
    watch(*ASK, "Hi", "-o", "include_thoughts", "true")
    shown = "thoughts:\n    \\x1b[2J\na\\x1b]0;title\\x07\\x9b\\u202eb\\rc\td\né"
    assert screen.text.startswith(shown)


@pytest.mark.parametrize(("encoding", "shown"), [("utf-8", "é€"), ("latin-1", "é\\u20ac")])
def test_a_terminal_keeps_its_encoding_and_no_character_stops_the_answer(
    gemini, watch, screen, encoding, shown
):
    gemini.raw(events(last("é€")))
    assert (watch(*ASK, "Hi", encoding=encoding)[0], screen.text) == (0, f"{shown}\n{BILL}")


@pytest.mark.parametrize(("text", "shown"), [("é", "é"), ("\x7f", "\\u007f")])
def test_json_on_a_terminal_is_indented_readable_and_harmless(gemini, watch, screen, text, shown):
    gemini.reply(text)
    watch(*ASK, "Hi", "--json", "-q")
    assert f'\n  "text": "{shown}",\n' in screen.text
