"""The files that `ask` leaves, when it leaves them, and the command that takes them up again."""

import base64
import errno
import io
import json
import os
import re
import shutil
import sys
import tempfile
import wave
from pathlib import Path

import pytest
from support import ARGON, FLASH, ROOT, chunk, counts, document, event, events

from gemini_ref.cli import _shell as shell
from gemini_ref.testing import Response

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's permissions")


@pytest.fixture(autouse=True)
def a_quick_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def media(mime_type, data):
    return {"inlineData": {"mimeType": mime_type, "data": base64.b64encode(data).decode()}}


def saved_files():
    return [path.name for path in Path().glob("gemini-resume-*")]


def advice(errors):
    """Return what the note offers to do, and the words that follow `--resume FILE` in it."""
    [(verb, line)] = re.findall(r"To (finish|print) it, run: (.*)", errors)
    words = shell.split(line, "the note")
    assert words[:4] == ["gemini-ref", "ask", "--resume", *saved_files()]
    return verb, words[4:]


def fails_after_a_checkpoint(gemini, parts="A"):
    gemini.raw(events(chunk(parts, "CONTINUATION", counts(1, 1), "VDE=")))
    gemini.raw(document({}, 402))


class Output(io.StringIO):
    """Standard output that calls `before` with each piece that it is given."""

    def __init__(self, before):
        super().__init__()
        self.before = before

    def write(self, text):
        if text:
            self.before(text)
        return super().write(text)


@pytest.fixture
def run_with(run, monkeypatch):
    """Run the command with an output that raises `error` when it is given `at`."""

    def run_with(error, *arguments, at=""):
        def fail(text):
            if at in text:
                raise error

        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", Output(fail))
            status, _, errors = run(*arguments)
        return status, errors

    return run_with


FULL = OSError(errno.ENOSPC, "No space left on device")
CLOSED = OSError(errno.EPIPE, "Broken pipe")


def test_the_command_to_resume_repeats_what_the_file_does_not_hold(gemini, run):
    Path("my $tables").mkdir()
    Path("my $tables/models.json").write_bytes((ROOT / "spec/tables/models.json").read_bytes())
    fails_after_a_checkpoint(gemini)
    flags = ["--base-url", gemini.url, "--tables", "my $tables", "--json"]
    status, output, errors = run("ask", "Hi", "-m", ARGON, "-s", "Count", "--timeout", 9.5, *flags)
    assert (status, advice(errors)) == (1, ("finish", [*flags, "-o", "timeout", "9.5"]))
    assert ('"my $tables"' if sys.platform == "win32" else "'my $tables'") in errors
    shown = json.loads(output)
    assert (shown["text"], shown["model"], [shown["resume_file"]]) == ("A", ARGON, saved_files())

    gemini.raw(events(chunk("B", "STOP")))
    shown = json.loads(run("ask", "--resume", shown["resume_file"], *flags)[1])
    assert (shown["text"], shown["model"], shown["resume_file"]) == ("AB", ARGON, None)


@pytest.mark.parametrize(
    ("flags", "budget"),
    [([], "600"), (["--max-tokens", 400], "800"), (["--max-tokens", 600_000], "1000000")],
)
def test_a_spent_budget_is_offered_twice_over_within_the_window(gemini, run, flags, budget):
    gemini.raw(events(chunk("A", "MAX_TOKENS", counts(50, 300), "VDE=")))
    errors = run("ask", "Hi", "-m", ARGON, *flags)[2]
    assert advice(errors) == ("finish", ["--max-tokens", budget])
    assert "raise --max-tokens" in errors.splitlines()[-1]
    gemini.raw(events(chunk("B", "STOP")))
    assert run("ask", "--resume", *saved_files(), "--max-tokens", budget)[:2] == (0, "AB\n")
    assert gemini.requests[-1].body["generationConfig"] == {"maxOutputTokens": int(budget)}


@pytest.mark.parametrize(
    "change",
    ["More", "-a gs://b/a.png", "-m other", "--vertex p", "--location eu", "--express", "-t low"],
)
def test_a_saved_request_cannot_be_changed(gemini, run, change):
    fails_after_a_checkpoint(gemini)
    run("ask", "Hi", "-m", ARGON)
    status, _, errors = run("ask", "--resume", *saved_files(), *change.split())
    assert (status, len(gemini.requests)) == (2, 2) and "only --max-tokens can change" in errors


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("back_end", ["--vertex my-project --location europe-west4", "--express"])
def test_an_answer_is_resumed_on_its_own_back_end(gemini, run, monkeypatch, back_end, repeated):
    monkeypatch.setenv("GEMINI_REF_VERTEX_TOKEN", "a-token")
    monkeypatch.setenv("GEMINI_REF_VERTEX_KEY", "an-express-key")
    flags = ["-m", ARGON, *back_end.split()]
    fails_after_a_checkpoint(gemini)
    gemini.raw(events(chunk("B", "STOP")))
    run("ask", "Hi", *flags)
    assert run("ask", "--resume", *saved_files(), *flags * repeated)[:2] == (0, "AB\n")
    assert gemini.requests[-1].path == gemini.requests[0].path


def test_a_resumed_answer_that_fails_again_keeps_its_file_and_its_text(gemini, run):
    fails_after_a_checkpoint(gemini)
    run("ask", "Hi", "-m", ARGON)
    [name] = saved_files()
    gemini.raw(document({}, 402))
    status, output, errors = run("ask", "--resume", name)
    assert (status, output, advice(errors)) == (1, "A\n", ("finish", []))
    gemini.raw(events(chunk("B", "CONTINUATION", counts(2, 1), "VDI=")))
    gemini.raw(document({}, 402))
    assert (run("ask", "--resume", name)[:2], saved_files()) == ((1, "AB\n"), [name])
    gemini.raw(events(chunk("C", "STOP")))
    assert run("ask", "--resume", name)[:2] == (0, "ABC\n")
    assert gemini.requests[-1].body["continuationToken"] == "VDI="


def test_what_the_file_already_holds_is_not_repeated_on_standard_error(gemini, run, run_with):
    fails_after_a_checkpoint(gemini, "Paid for")
    run("ask", "Hi", "-m", ARGON)
    gemini.raw(events(chunk("Held back"), end="drop"))
    status, errors = run_with(FULL, "ask", "--resume", *saved_files(), "-o", "max_retries", "0")
    assert (status, advice(errors)[0]) == (1, "finish") and "Paid for" not in errors


def test_an_answer_that_was_saved_whole_is_printed_with_no_key(gemini, run, run_with, monkeypatch):
    gemini.reply("Whole", usage=counts(3, 2))
    status, errors = run_with(FULL, "ask", "Secret question", "-o", "max_retries", "1")
    assert (status, advice(errors)) == (1, ("print", []))
    assert errors.endswith("gemini-ref: standard output: No space left on device\n")
    assert "Whole" not in errors and "Secret" not in Path(*saved_files()).read_text()
    status, output, errors = run("ask", "--resume", *saved_files(), "--base-url", "nowhere")
    assert (status, output, saved_files(), len(gemini.requests)) == (0, "Whole\n", [], 1)
    assert re.fullmatch(r".*nothing more is bought.*\n3 tokens in, 2 out: .*\n", errors)


@pytest.mark.parametrize(
    ("error", "text", "finish", "status", "is_kept"),
    [
        (CLOSED, "Half", None, 141, False),  # As with `| head`.
        (CLOSED, "Whole", "STOP", 141, True),
        (KeyboardInterrupt(), "Half", None, 130, False),
        (KeyboardInterrupt(), "x" * 4000, None, 130, False),
        (KeyboardInterrupt(), "x" * 4001, None, 130, True),  # A slow reader has missed much.
        (KeyboardInterrupt(), "Whole", "STOP", 130, True),
        (FULL, "Half", None, 1, True),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_the_output_did_not_take_is_kept_unless_it_is_not_wanted(
    gemini, run, run_with, error, text, finish, status, is_kept
):
    gemini.raw(events(chunk(text, finish, counts(3, 2)), end="drop"))
    result = run_with(error, "ask", "Hi")
    if is_kept:
        assert (result[0], advice(result[1])) == (status, ("print", []))
        assert ("3 tokens in, 2 out" if finish else "5 tokens of failed attempts") in result[1]
        assert ("gemini-ref:" in result[1]) == (error is FULL)
        assert run("ask", "--resume", *saved_files())[:2] == (0 if finish else 1, text + "\n")
    else:
        assert result == (status, "")
    assert (saved_files(), len(gemini.requests)) == ([], 1)


def test_an_answer_with_nothing_in_it_is_not_kept(gemini, run_with):
    gemini.error(400)
    gemini.raw(events(chunk(finish="SAFETY")))
    for _ in range(2):
        assert (run_with(FULL, "ask", "Hi", "--json")[0], saved_files()) == (1, [])


def test_a_last_hop_with_no_text_ends_an_answer_whose_output_failed(gemini, run, run_with):
    fails_after_a_checkpoint(gemini)
    run("ask", "Hi", "-m", ARGON)
    gemini.raw(events(chunk(finish="STOP")))
    assert run_with(FULL, "ask", "--resume", *saved_files())[0] == 1
    assert run("ask", "--resume", *saved_files())[:2] == (0, "A\n")
    assert len(gemini.requests) == 3


@pytest.mark.parametrize(
    ("model", "length", "is_saved"),
    [(ARGON, 4000, False), (ARGON, 4001, True), (FLASH, 9000, False)],
)
def test_held_text_that_may_not_fit_in_a_pipe_is_saved_before_it_is_written(
    gemini, run, monkeypatch, model, length, is_saved
):
    seen = []
    monkeypatch.setattr(sys, "stdout", Output(lambda text: seen.append(bool(saved_files()))))
    gemini.raw(events(chunk("x" * length, "STOP")))
    assert run("ask", "Hi", "-m", model)[0] == 0
    assert (seen, saved_files()) == ([is_saved] * 2, [])  # The text, and its newline.


def test_a_model_that_only_ones_own_table_knows_is_saved_before_it_is_shown(
    gemini, run, monkeypatch
):
    row = {"id": "mine", "hop_limit": {"streamed": 100, "unary": 100}}
    Path("models.json").write_text(json.dumps({"format": 1, "extends": "bundled", "rows": [row]}))
    seen = []
    monkeypatch.setattr(sys, "stdout", Output(lambda text: seen.append(bool(saved_files()))))
    gemini.raw(events(chunk("A", token="VDE="), chunk("", "STOP")))
    assert (run("ask", "Hi", "-m", "mine", "--tables", ".")[0], seen) == (0, [True, True])


def test_old_tokens_do_not_pile_up_in_the_file(gemini, run, monkeypatch):
    monkeypatch.setattr("gemini_ref.cli._saving._SLACK", 4000)
    sizes = []
    watching = Output(lambda text: sizes.append(os.path.getsize(*saved_files())))
    monkeypatch.setattr(sys, "stdout", watching)
    checkpoints = [chunk("x", token=f"{number:01000}") for number in range(30)]
    gemini.raw(events(*checkpoints, chunk("", "STOP")))
    assert run("ask", "Hi", "-m", ARGON)[0] == 0
    assert len(sizes) > 30 and max(sizes) < 8000


def refuse(monkeypatch, owner, name):
    def fail(path, *more):
        raise OSError(errno.EIO, "Disk fault", str(path))

    monkeypatch.setattr(owner, name, fail)


@pytest.mark.parametrize("mishap", ["none", "removed", "unwritable"])
def test_the_file_holds_all_that_came_before_its_last_checkpoint(gemini, run, monkeypatch, mishap):
    def before(text):
        if text == "A" and mishap == "removed":
            os.remove(*saved_files())
        if mishap == "unwritable" and text in ("A", "B"):
            os.chmod(*saved_files(), 0o400 if text == "A" else 0o600)
        if text == "C":  # This is what a kill would leave.
            shutil.copy(*saved_files(), "left.json")

    picture = [media("image/png", b"PNG"), {"text": "C"}]
    checkpoints = [chunk(parts, token=f"VD{n}=") for n, parts in enumerate(["A", "B", picture])]
    gemini.raw(events(*checkpoints, chunk("", "STOP")))
    gemini.raw(events(chunk("D", "STOP")))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Output(before))
        run("ask", "Hi", "-m", ARGON)
    shown = json.loads(run("ask", "--resume", "left.json", "--json")[1])
    assert (shown["text"], gemini.requests[-1].body["continuationToken"]) == ("ABCD", "VD2=")
    assert [Path(entry["path"]).read_bytes() for entry in shown["media"]] == [b"PNG"]


def test_a_checkpoint_whose_saving_was_interrupted_is_saved_at_the_end(gemini, run, monkeypatch):
    def interrupt(*paths, replace=os.replace):
        monkeypatch.setattr(os, "replace", replace)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt)
    gemini.raw(events(chunk("A", token="VDE="), end="hang"))
    gemini.raw(events(chunk("B", "STOP")))
    assert run("ask", "Hi", "-m", ARGON)[:2] == (130, "A\n")
    assert run("ask", "--resume", *saved_files())[:2] == (0, "AB\n")


def test_a_file_that_cannot_be_saved_is_reported_once_and_never_offered(gemini, run, monkeypatch):
    refuse(monkeypatch, os, "replace")
    gemini.raw(events(chunk("A", token="VDE="), chunk("B", token="VDI="), end="drop"))
    gemini.raw(document({}, 402))
    status, output, errors = run("ask", "Hi", "-m", ARGON, "--json")
    assert (status, json.loads(output)["text"], json.loads(output)["resume_file"]) == (
        1,
        "AB",
        None,
    )
    assert errors.count("cannot save the answer") == 1 and "--resume" not in errors


def test_an_end_that_cannot_be_saved_goes_to_standard_error(gemini, run, run_with, monkeypatch):
    def last_hop():
        refuse(monkeypatch, os, "replace")
        yield event(chunk(" two", "STOP"))

    gemini.raw(events(chunk("one", "CONTINUATION", counts(1, 1), "VDE=")))
    gemini.raw(Response(last_hop()))
    status, errors = run_with(FULL, "ask", "Hi", "-m", ARGON)
    assert (status, advice(errors)) == (1, ("finish", [])) and "\none two\n" in errors


def test_only_a_file_that_is_left_behind_is_reported(gemini, run, monkeypatch):
    refuse(monkeypatch, Path, "unlink")
    gemini.raw(events(chunk("A", "STOP")))
    assert run("ask", "Hi", "-q") == (0, "A\n", "")
    gemini.raw(events(chunk("A", token="VDE="), chunk("B", "STOP")))
    result = run("ask", "Hi", "-m", ARGON, "-q")
    assert result == (0, "AB\n", f"gemini-ref: cannot remove {saved_files()[0]}: Disk fault\n")


@posix
def test_prompts_are_saved_for_their_owner_alone_and_media_and_reports_for_anyone(gemini, run):
    fails_after_a_checkpoint(gemini, [media("image/png", b"PNG")])
    previous = os.umask(0o022)
    try:
        run("ask", "Hi", "-m", ARGON)
        run("chat", "talk", stdin=b"Hi\n")
        run("conform", "--case", "request-text", "--junit", "report.xml")
    finally:
        os.umask(previous)
    modes = {path.suffix: path.stat().st_mode & 0o777 for path in Path().iterdir()}
    assert modes == {".json": 0o600, "": 0o600, ".png": 0o644, ".xml": 0o644}


def test_media_is_saved_once_and_listed_whole_over_checkpoints_and_runs(gemini, run):
    def picture(data):
        return [media("image/png", data)]

    first = [chunk(picture(b"1"), token="VDE="), chunk(picture(b"2"), token="VDI=")]
    gemini.raw(events(*first, chunk("Text", token="VDM="), end="drop"))
    gemini.raw(document({}, 402))
    gemini.raw(events(chunk(picture(b"3"), "STOP")))
    run("ask", "Draw", "-m", ARGON)
    entries = json.loads(run("ask", "--resume", *saved_files(), "--json")[1])["media"]
    found = [(entry["path"][-6:], Path(entry["path"]).read_bytes()) for entry in entries]
    assert found == [("-1.png", b"1"), ("-2.png", b"2"), ("-3.png", b"3")]
    assert len(os.listdir()) == 3


@pytest.mark.parametrize(
    ("mime_type", "suffix"),
    [
        ("audio/mpeg", ".mp3"),
        ("Audio/MPEG ; q=1", ".mp3"),
        ("image/jxl", ".jxl"),
        ("image/x-unheard-of", ".bin"),
    ],
)
def test_media_gets_the_extension_of_its_type(gemini, run, mime_type, suffix):
    gemini.reply(parts=[media(mime_type, b"data")])
    assert run("ask", "Draw")[0] == 0
    assert [(path.suffix, path.read_bytes()) for path in Path().iterdir()] == [(suffix, b"data")]


@pytest.mark.parametrize(
    ("mime_type", "rate", "channels"),
    [
        ("audio/pcm", 24_000, 1),  # What Google's speech models give.
        ("audio/l16; rate=8000; channels=2", 8000, 2),
        ("audio/L16;rate=999999;channels=999999", 999_999, 8),
    ],
)
def test_bare_samples_become_a_wav_file(gemini, run, mime_type, rate, channels):
    gemini.reply(parts=[media(mime_type, bytes(range(32)))])
    assert run("ask", "Speak")[0] == 0
    with wave.open(*os.listdir()) as sound:
        assert sound.getparams()[:4] == (channels, 2, rate, 16 // channels)
        assert sound.readframes(99) == bytes(range(32))


@pytest.mark.parametrize(("text", "before"), [("", ""), ("See", "See\n"), ("See\n", "See\n")])
def test_media_that_cannot_be_saved_is_printed_as_data_urls(gemini, run, monkeypatch, text, before):
    refuse(monkeypatch, os, "replace")
    gemini.reply(text, parts=[media("image/png", b"abc")] * 2)
    status, output, errors = run("ask", "Draw", "-q")
    assert (status, output) == (1, before + "data:image/png;base64,YWJj\n" * 2)
    assert re.fullmatch(r"(gemini-ref: cannot save image/png.*Disk fault\n){2}", errors)
