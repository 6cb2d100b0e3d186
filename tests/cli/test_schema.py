"""With --schema, an answer that does not fit is delivered, but is no success."""

import json
import os
from pathlib import Path

import pytest
from support import ARGON, chunk, counts, events, user

SCHEMA = ("--schema", '{"type": "array", "items": {"type": "integer", "maximum": 5}}')


@pytest.mark.parametrize("text", ["Sure! [1]", "[1, 9]", '["1"]'])
def test_an_answer_that_does_not_fit(gemini, run, text):
    gemini.answer_with(lambda request: text)
    status, output, errors = run("ask", "Hi", *SCHEMA)
    assert (status, output) == (1, text + "\n") and "--schema is not met" in errors
    status, output, _ = run("ask", "Hi", *SCHEMA, "--json")
    shown = json.loads(output)
    assert (status, shown["ok"], shown["text"]) == (1, False, text)
    assert shown["error"]["type"] == "SchemaError"


@pytest.mark.parametrize(("rest", "status"), [("2]", 0), ("9]", 1)])
def test_a_resumed_answer_is_checked_whole_and_leaves_no_file(gemini, run, rest, status):
    gemini.raw(events(chunk("[1, ", "MAX_TOKENS", counts(1, 1), "VDE=")))
    gemini.raw(events(chunk(rest, "STOP", counts(2, 1))))
    assert run("ask", "Hi", "-m", ARGON, *SCHEMA)[0] == 1
    assert run("ask", "--resume", *os.listdir(), "-m", "gemini-3.8-flash")[0] == 2
    assert run("ask", "--resume", *os.listdir())[:2] == (status, f"[1, {rest}\n")
    assert os.listdir() == []


def test_a_chat_does_not_keep_an_answer_that_does_not_fit(gemini, run):
    gemini.reply("[1]")
    gemini.reply("[9]")
    status, output, errors = run("chat", "c.json", *SCHEMA, stdin=b"One\nTwo\nThree\n")
    assert (status, output) == (1, "[1]\n[9]\n") and "not kept" in errors
    assert json.loads(Path("c.json").read_text())[::2] == [user("One")]
