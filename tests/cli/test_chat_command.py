"""`chat`: what becomes a message, what it says about itself, and what a failure leaves."""

import errno
import io
import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from support import FLASH, chunk, counts, events, model, user

from gemini_ref.cli import main

CHEAP = ("-m", "gemini-3.5-flash-lite")  # At which 1,000 tokens in and 200 out cost $0.0008.


class Keys(io.RawIOBase):
    """A keyboard with no line editing. An entry is typed or pasted at once, or is a function."""

    def __init__(self, entries):
        self.entries, self.lines = list(entries), []

    def readable(self):
        return True

    def isatty(self):
        return True

    def readinto(self, buffer):
        while self.entries and not self.lines:
            if callable(entry := self.entries.pop(0)):
                entry()
            else:
                self.lines = entry.encode("utf-8", "surrogateescape").split(b"\n")
        line = self.lines.pop(0) + b"\n" if self.lines else b""
        buffer[: len(line)] = line
        return len(line)


@pytest.fixture
def typed(run, capsys, monkeypatch):
    """Run `chat` for a person who types `entries`, and return its status, output and errors."""

    def typed(entries, *arguments):
        keys = Keys(entries)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(keys), "utf-8"))
        monkeypatch.setattr("gemini_ref.cli._keyboard._more_is_waiting", lambda: bool(keys.lines))
        return main(["chat", *arguments]), *capsys.readouterr()

    return typed


def asked(gemini):
    return [request.body["contents"][-1]["parts"][-1]["text"] for request in gemini.requests]


def saved():
    return [message["parts"][0]["text"] for message in json.loads(Path("c.json").read_bytes())]


@pytest.mark.parametrize(
    ("entries", "messages"),
    [
        (["  One  ", "", "Two"], ["One", "Two"]),
        (["\n  if x:\n    y\n"], ["  if x:\n    y"]),
        (["One\nTwo\n/cost\nThree"], ["One\nTwo", "Three"]),
        (["/usr\n/var"], ["/usr\n/var"]),
        (['"""\nOne\n/exit\n"""'], ["One\n/exit"]),
        (['"""\nOne\n"""\n/exit', "Not sent"], ["One"]),
        (['"""', "One", '/exit\n"""', "Two"], ["One\n/exit", "Two"]),
        (['"""\n"""', '"""', '"""', "One"], ["One"]),
        (['"""\nOne\n"""\nTwo'], ['"""\nOne\n"""\nTwo']),
        (['One\n"""'], ['One\n"""']),
        (["/exit  ", "Not sent"], []),
        (["caf\udce9", "\x1b[A", "café"], ["café"]),
    ],
)
def test_what_is_typed_or_pasted_becomes_these_messages(gemini, typed, entries, messages):
    assert (typed(entries)[0], asked(gemini)) == (0, messages)


def test_piped_lines_are_each_a_message_whatever_they_look_like(gemini, run):
    status, _, errors = run(
        "chat", "-q", stdin=b"\xef\xbb\xbf/attach gs://b/a.png\n/usr\n\x1b[1mBold\rOld Mac\n"
    )
    assert (status, errors, asked(gemini)) == (0, "", ["/usr", "\x1b[1mBold", "Old Mac"])


def test_the_encoding_of_files_is_not_the_keyboards(gemini, typed):
    assert (typed(["café"], "--encoding", "cp1252")[0], asked(gemini)) == (0, ["café"])


def test_a_terminal_works_where_python_has_no_readline(gemini, typed, monkeypatch):
    monkeypatch.setitem(sys.modules, "readline", None)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    gemini.reply("Yes")
    assert typed(["One"], "-q") == (0, "Yes\n", "> > ")


def test_a_person_is_told_the_model_and_the_file_and_is_prompted(gemini, typed):
    ending = ". /help lists the commands; /exit ends.\n"
    assert typed(['"""', '"""']) == (0, "", f"{FLASH}, not saved{ending}> ... > ")
    Path("c.json").touch()
    assert typed([], "c.json")[2] == f"{FLASH}, saved in 'c.json'{ending}> "
    Path("c.json").write_text(json.dumps([user("Hi"), model("Yes")]))
    assert typed([], "c.json")[2] == f"{FLASH}, 2 earlier messages, saved in 'c.json'{ending}> "


def test_each_command_says_what_it_did(gemini, run):
    gemini.reply("Yes", usage=counts(1000, 200))
    Path("my notes.txt").write_text("a")
    lines = ["One", "/undo", "/attach my notes.txt", "/undo", "/undo", "/attach my*", "/cost"]
    status, output, errors = run("chat", *CHEAP, stdin="\n".join(lines).encode())
    assert (status, output) == (0, "Yes\n")
    assert errors.splitlines() == [
        "1,000 tokens in, 200 out: $0.0008",
        "dropped the last exchange",
        "my notes.txt: goes with the next message",
        "dropped the attachments",
        "there is nothing to undo",
        "my notes.txt: goes with the next message",
        "so far: $0.0008",
        "the attachments were not sent, since no message followed them",
        "in all: $0.0008",
    ]


@pytest.mark.parametrize(
    ("line", "types"),
    [
        ("a.txt b.txt text/csv", ["text/csv", "text/csv"]),
        ("a.txt text/csv", ["text/csv"]),
        ("a.txt text/c.md", ["text/plain", "text/markdown"]),
        ("a.txt text/*.md", ["text/plain", "text/markdown"]),
        ("'#1.txt' #1.txt", ["text/plain", "text/plain"]),
        ("text/**/d.txt", ["text/plain", "text/plain"]),
        ("[t]ext/**/d.txt", ["text/plain", "text/plain"]),
        ("'old [2]/**/d.txt'", ["text/plain", "text/plain"]),
        ("a.txt [ab].txt", ["text/plain", "text/plain", "text/plain"]),
        ("text/csv", "'text/csv' does not exist"),
        ("a.txt typo.txt", "'typo.txt' does not exist"),
        ("a.txt -", "needs the name of a file"),
    ],
)
def test_attach_reads_names_and_a_type_as_a_shell_would(gemini, run, line, types):
    deep = [f"{top}/{rest}d.txt" for top in ("text", "old [2]") for rest in ("", "x/y/")]
    for name in ("a.txt", "b.txt", "#1.txt", "text/c.md", *deep):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("Text")
    status, _, errors = run("chat", stdin=f"/attach {line}\nGo\n".encode())
    if isinstance(types, str):
        assert (status, gemini.requests) == (2, []) and types in errors and "not kept" not in errors
    else:
        parts = gemini.requests[0].body["contents"][0]["parts"]
        assert [part["inlineData"]["mimeType"] for part in parts[1::2]] == types


def test_a_mistake_in_an_option_is_not_blamed_on_the_file(gemini, run):
    Path("c.json").write_text(json.dumps([user("Hi"), model("Yes")]))
    status, _, errors = run("chat", "c.json", "-t", "lots")
    assert status == 2 and "thinking level" in errors and "c.json" not in errors


def test_the_file_has_a_readable_line_for_each_message(gemini, run):
    gemini.reply("Oui")
    run("chat", "c.json", stdin="Été ?\n".encode())
    opening, question, answer, closing = Path("c.json").read_text("utf-8").splitlines()
    assert (opening, closing) == ("[", "]") and "Été ?" in question and "Oui" in answer


@pytest.mark.parametrize(
    ("flags", "shown"), [([], False), (["-o", "include_thoughts", "true"], True)]
)
def test_thoughts_are_shown_only_to_those_who_ask(gemini, run, flags, shown):
    for command in ("ask", "chat"):
        gemini.raw(events(chunk([{"text": "Hm", "thought": True}]), chunk("Yes", "STOP")))
        _, output, errors = run(command, *flags, stdin=b"Hi\n")
        assert (output, errors.startswith("thoughts:\n    Hm\n")) == ("Yes\n", shown)


def test_an_answer_that_breaks_off_is_shown_and_priced_but_not_kept(gemini, typed):
    gemini.raw(events(chunk("Half", usage=counts(1000, 200)), end="drop"))
    gemini.reply("Whole", usage=counts(1000, 200))
    status, output, errors = typed(["One", "Two"], "c.json", *CHEAP)
    assert (status, output, saved()) == (0, "Half\nWhole\n", ["Two", "Whole"])
    assert "> 1,200 tokens of failed attempts may be billed: $0.0008\ngemini-ref: " in errors
    assert errors.endswith("in all: $0.0008; failed attempts may add $0.0008\n")


def test_an_answer_that_is_not_whole_says_why_and_keeps_the_attachments(gemini, typed):
    Path("a.txt").write_text("a")
    gemini.reply("Half", finish_reason="MAX_TOKENS")
    errors = typed(["/attach a.txt", "One", "Two", "Three"])[2]
    assert re.search(r"not complete \(length\).*--max-tokens.*not kept", errors)
    assert [len(request.body["contents"][-1]["parts"]) for request in gemini.requests] == [3, 3, 1]


class Output(io.StringIO):
    """Standard output that calls `act` in place of taking `text`, the first time."""

    def __init__(self, text, act):
        super().__init__()
        self.text, self.act = text, act

    def write(self, text):
        if text == self.text:
            self.text = None
            self.act()
        return super().write(text)


def ctrl_c():
    raise KeyboardInterrupt


def disk_full(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_ctrl_c_stops_an_answer_for_a_person_and_the_run_for_a_pipe(
    gemini, run, typed, monkeypatch
):
    for _ in range(2):
        gemini.raw(events(chunk("Half", usage=counts(1, 1)), end="hang"))
    monkeypatch.setattr(sys, "stdout", Output("Half", ctrl_c))
    status, _, errors = run("chat", stdin=b"One\nNot sent\n")
    assert status == 130 and "2 tokens of failed attempts" in errors
    monkeypatch.setattr(sys, "stdout", Output("Half", ctrl_c))
    status, _, errors = typed(["Two", "Three"])
    assert (status, asked(gemini)) == (0, ["One", "Two", "Three"]) and "stopped" in errors


def interrupt_the_next_save(monkeypatch):
    def interrupt(*paths, replace=os.replace):
        monkeypatch.setattr(os, "replace", replace)
        ctrl_c()

    monkeypatch.setattr(os, "replace", interrupt)


def test_an_exchange_that_had_ended_before_ctrl_c_is_in_the_file(gemini, run, monkeypatch):
    gemini.reply("Whole")
    interrupt_the_next_save(monkeypatch)
    assert run("chat", "c.json", stdin=b"One\n")[:2] == (130, "Whole\n")
    assert saved() == ["One", "Whole"]


def test_an_undo_whose_saving_was_interrupted_is_saved_at_the_end(gemini, typed, monkeypatch):
    Path("c.json").write_text(json.dumps([user("Hi"), model("Yes")]))
    interrupt_the_next_save(monkeypatch)
    assert (typed(["/undo"], "c.json")[0], saved()) == (0, [])


def test_sigterm_ends_even_a_persons_chat_and_is_handed_back(gemini, typed, monkeypatch):
    def terminate():
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    gemini.stall("Half")
    monkeypatch.setattr(sys, "stdout", Output("Half", terminate))
    assert (typed(["One", "Not sent"])[0], asked(gemini)) == (143, ["One"])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_file_that_fell_behind_is_tried_again_at_the_end(gemini, typed, monkeypatch, is_mended):
    def make_room(replace=os.replace):
        if is_mended:
            monkeypatch.setattr(os, "replace", replace)

    gemini.answer_with(lambda request: "Yes")
    monkeypatch.setattr(os, "replace", disk_full)
    status, _, errors = typed(["One", "Two", make_room], "c.json")
    assert (status, errors.count("the chat is not saved")) == ((0, 2) if is_mended else (1, 3))
    assert not is_mended or saved() == ["One", "Yes", "Two", "Yes"]


@pytest.mark.parametrize(
    ("file", "finish", "is_repeated"),
    [(["c.json"], "STOP", False), (["c.json"], "MAX_TOKENS", True), ([], "STOP", True)],
)
def test_an_answer_goes_to_standard_error_only_if_nothing_else_has_it(
    gemini, run, monkeypatch, file, finish, is_repeated
):
    gemini.raw(events(chunk("Paid for", finish)))
    monkeypatch.setattr(sys, "stdout", Output("Paid for", disk_full))
    status, _, errors = run("chat", *file, stdin=b"One\n")
    assert (status, "Paid for\n" in errors) == (1, is_repeated)
