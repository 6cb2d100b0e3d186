"""What release 0.2.0 saved opens whole. It wrote the files in stored/files-0.2.0 itself.

Its journals are tested with the jobs, and its cases and reports with the conformance runner.
"""

import json
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
from support import ARGON, FLASH, ROOT, chunk, counts, events, user

import gemini_ref as g
from gemini_ref.testing import Replay


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests" / "stored" / "files-0.2.0", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def read(name):
    return json.loads(Path(name).read_bytes())


def command(*arguments, stdin=""):
    words = [sys.executable, "-m", "gemini_ref", *arguments]
    return subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=60)


def weather(city: str, days: int = 1) -> dict:
    """Return the weather in a city."""
    return {"city": city, "degrees": 21.5}


def test_a_chat_file_goes_on(gemini):
    before = read("chat.json")
    assert command("chat", "chat.json", stdin="Encore\n").returncode == 0
    assert gemini.requests[0].body["contents"] == [*before, user("Encore")]
    assert len(before) == 4 and read("chat.json")[:5] == [*before, user("Encore")]


def test_a_history_with_a_tools_round_goes_on(gemini, client):
    history = read("history.json")
    assert client.chat(FLASH, history=history).send("Thanks").ok
    assert len(history) == 4 and gemini.requests[0].body["contents"][:-1] == history


def test_a_resume_file_buys_only_the_rest(gemini):
    gemini.raw(events(chunk("three", "STOP", counts(7, 1))))
    done = command("ask", "--resume", "resume.json")
    assert (done.returncode, done.stdout) == (0, "One two three\n")
    [request] = gemini.requests
    assert ARGON in request.path and request.body["continuationToken"] == "dDI="


@pytest.mark.parametrize("name", ["reply.json", "ask.json"])
def test_a_saved_reply_keeps_every_field(name):
    saved = read(name)
    again = g.Reply.from_dict(saved).to_dict()
    assert saved["text"] and saved["cost"]["complete"]
    assert again == {field: saved[field] for field in again}
    assert saved.keys() - again.keys() <= {"error", "media", "resume_file"}  # The command's own.


def test_a_recording_replays():
    with Replay("recording.json") as server, server.client() as client:
        chat = client.chat(FLASH, tools=[weather], system="Be brief.", thinking_level="low")
        assert chat.send("Weather in Oslo?").text == "It is 21.5 degrees."
        file = client.files.upload(b"Some notes\n", mime_type="text/plain")
        assert client.generate(FLASH, [file, "What is this?"]).text == "Notes."
        assert chat.history == read("history.json") and not server.unused


def test_the_tables_work(gemini):
    tables = g.Tables(**{path.stem: path for path in Path("tables").iterdir()})
    gemini.reply("Hi", usage=counts(1_000_000, 0))
    with gemini.client(tables=tables) as client:
        reply = client.generate(FLASH, "Hi", thinking_level="minimal")
    assert str(reply.cost(date(2027, 1, 1))) == "$1.5"
    assert gemini.requests[0].body["generationConfig"] == {
        "thinkingConfig": {"thinkingLevel": "LOW"}
    }
    assert g.profile(FLASH, tables=tables) == g.profile(FLASH)
    assert command("models", "--tables", "tables").returncode == 0
