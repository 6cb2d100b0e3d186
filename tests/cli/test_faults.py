"""The invariants at the top of `ask.py`, under a sweep of kills, interrupts and failed outputs."""

import base64
import errno
import io
import json
import linecache
import os
import sys
import tempfile
import wave
from pathlib import Path

import pytest
from support import ARGON, FLASH, chunk, counts, document, events

from gemini_ref import _files
from gemini_ref._http import stream
from gemini_ref.cli import _saving, ask, main

PICTURE = {"inlineData": {"mimeType": "image/png", "data": base64.b64encode(b"PICTURE").decode()}}
WHOLE = "one two three"


@pytest.fixture(autouse=True)
def long_answer(gemini, monkeypatch, tmp_path):
    """Serve an answer of three hops, with a picture in the second, unless one is scripted."""
    hops = {
        None: chunk("one ", "CONTINUATION", counts(1, 1), "VDE="),
        "VDE=": chunk([{"text": "two "}, PICTURE], "CONTINUATION", counts(2, 1), "VDI="),
        "VDI=": chunk("three", "STOP", counts(3, 1)),
    }

    def handle(request, simulate=gemini._handler):
        if gemini.unused:
            return simulate(request)
        return events(hops[request.body.get("continuationToken")])

    monkeypatch.setattr(gemini, "_handler", handle)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(os, "fsync", lambda handle: None)  # It only makes the sweeps slow.


def saved_files():
    return sorted(Path().glob("**/gemini-resume-*"))


def text_in(output, flags):
    return json.loads(output)["text"] if "--json" in flags else output.removesuffix("\n")


class AtEachLine:
    """Calls `visit` before each line of the code that saves and delivers an answer."""

    def __init__(self, visit, modules=(ask, ask.display, _saving, _files)):
        self.visit = visit
        self.files = {module.__file__ for module in modules}

    def trace(self, frame, event, argument):
        if frame.f_code.co_filename not in self.files:
            return None
        if event == "line":
            self.visit(frame)
        return self.trace

    def __enter__(self):
        self.previous = sys.gettrace()
        sys.settrace(self.trace)

    def __exit__(self, *error):
        sys.settrace(self.previous)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_kill_at_any_line_loses_at_most_the_hop_in_flight(gemini, run, monkeypatch, flags):
    states, shown = set(), io.StringIO()

    def look(frame):
        files = tuple(path.read_bytes() for path in saved_files())
        states.add((len(gemini.requests), shown.getvalue(), files))

    with monkeypatch.context() as patch, AtEachLine(look):
        patch.setattr(sys, "stdout", shown)
        assert run("ask", "Count", "-m", ARGON, *flags)[0] == 0
    assert not saved_files() and len(states) > 6

    for bought, output, files in states:
        if output == shown.getvalue() or (bought <= 1 and not output and not files):
            continue
        Path("left.json").write_bytes(*files)
        before = len(gemini.requests)
        status, resumed, _ = run("ask", "--resume", "left.json", *flags)
        assert (status, text_in(resumed, flags)) == (0, WHOLE)
        bought_twice = bought + len(gemini.requests) - before - 3
        # What has begun to be written out was saved first.
        assert bought_twice <= (0 if len(output.split()) >= bought else 1)
        assert not Path("left.json").exists()


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_an_interrupt_at_any_line_loses_nothing_that_had_come(gemini, run, flags):
    places = []

    def note_place(frame):
        if gemini.requests:
            places.append((len(gemini.requests), frame.f_code.co_filename, frame.f_lineno))

    with AtEachLine(note_place):
        run("ask", "Count", "-m", ARGON, *flags)
    places = sorted(set(places))
    assert len(places) > 200
    # Every line takes a minute, so that is left to the long run of the property tests.
    step = 1 if os.environ.get("GEMINI_REF_TEST_EXAMPLES") else 19
    for place in places[len(flags) :: step]:
        start = len(gemini.requests)

        def interrupt(frame, place=place, start=start):
            if (len(gemini.requests) - start, frame.f_code.co_filename, frame.f_lineno) == place:
                raise KeyboardInterrupt

        with AtEachLine(interrupt):
            status, output, _ = run("ask", "Count", "-m", ARGON, *flags)
        assert status == 130, place
        if files := saved_files():
            status, output, _ = run("ask", "--resume", *files, *flags)
            assert status == 0, place
        assert (text_in(output, flags), len(gemini.requests) - start) == (WHOLE, 3), place
        assert not saved_files(), place
        pictures = list(Path().glob("*.png"))
        assert pictures and {path.read_bytes() for path in pictures} == {b"PICTURE"}, place
        for path in pictures:
            path.unlink()


def test_a_chats_file_has_what_the_chat_remembers_wherever_ctrl_c_lands(gemini, run, monkeypatch):
    monkeypatch.setattr("gemini_ref.cli._keyboard.is_interactive", lambda: True)
    monkeypatch.setattr("gemini_ref.cli._keyboard._more_is_waiting", lambda: False)

    def handle(request):
        return events(chunk("Yes", "STOP")) if request.prompt == "One" else document({}, 400)

    monkeypatch.setattr(gemini, "_handler", handle)

    def chat(visit):
        """Send a message and then two that fail, and return the history that went with the last."""
        Path("c.json").write_text("[]")
        answered = len(gemini.requests) + 1
        with AtEachLine(lambda f: len(gemini.requests) == answered and visit(f), [stream]):
            assert run("chat", "c.json", stdin=b"One\nTwo\nThree\n")[0] == 0
        return gemini.requests[-1].body["contents"][:-1]

    lines = set()
    chat(lambda frame: frame.f_code.co_name == "_until_reply" and lines.add(frame.f_lineno))
    # A tracer can also raise between a `with` block and its `__exit__`, and leave a lock held.
    lines = [
        n for n in lines if not linecache.getline(stream.__file__, n).strip().startswith("with")
    ]
    assert len(lines) > 5
    for line in lines:

        def interrupt(frame, line=line):
            if frame.f_lineno == line:
                raise KeyboardInterrupt

        assert chat(interrupt) == json.loads(Path("c.json").read_bytes()), line


class Failing(io.StringIO):
    """An output that takes `writes` writes, and then fails."""

    def __init__(self, code, writes=0):
        super().__init__()
        self.code, self.writes = code, writes

    def write(self, text):
        self.writes -= 1
        if self.code and self.writes < 0:
            raise OSError(self.code, os.strerror(self.code))
        return super().write(text)


def fill_the_disk(patch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(os, "replace", fail)


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize("model", [ARGON, FLASH])
@pytest.mark.parametrize("failing", ["out", "err", "disk", "out err", "out disk", "err disk"])
def test_the_answer_reaches_whichever_output_works(gemini, run, monkeypatch, failing, model, flags):
    if model == FLASH:
        gemini.reply(WHOLE)
    out, err = (Failing(errno.ENOSPC if name in failing else None) for name in ("out", "err"))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", err)
        if "disk" in failing:
            fill_the_disk(patch)
        status = run("ask", "Count", "-m", model, *flags)[0]
    bought = len(gemini.requests)

    lost_picture = model == ARGON and "disk" in failing
    assert status == (1 if "out" in failing or lost_picture else 0)
    if "out" not in failing:
        reached = out.getvalue()
    elif "disk" in failing:
        reached = err.getvalue()
    else:
        status, reached, _ = run("ask", "--resume", *saved_files(), *flags)
        assert (status, text_in(reached, flags)) == (0, WHOLE)
        assert len(list(Path().glob("*.png"))) == (model == ARGON)
    assert WHOLE in reached and (len(gemini.requests), saved_files()) == (bought, [])
    assert not lost_picture or PICTURE["inlineData"]["data"] in reached


@pytest.mark.parametrize("writes", [0, 1, 2])
@pytest.mark.parametrize("code", [errno.EPIPE, errno.EINVAL])  # The second is Windows's.
def test_a_reader_that_leaves_stops_the_buying_and_loses_nothing(
    gemini, run, monkeypatch, writes, code
):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Failing(code, writes))
        assert run("ask", "Count", "-m", ARGON)[0] == 141
    assert len(gemini.requests) == writes + 1
    assert run("ask", "--resume", *saved_files())[:2] == (0, WHOLE + "\n")
    assert len(gemini.requests) == 3


def test_a_torn_last_line_is_ignored_and_other_damage_is_refused(gemini, run):
    request = {"format": 2, "model": ARGON, "contents": [{"text": "Count"}], "options": {}}
    first = json.dumps({**request, "text": "", "continuation_token": "VDA="})
    second = json.dumps({"text": "one ", "continuation_token": "VDE="})
    for lines in (
        [first, second[:9], second, ""],
        [first, "[]", ""],
        [first, '{"text": 1, "continuation_token": "VDE="}', ""],
        [first.replace('"format": 2', '"format": 3')],
        [first.replace("{}", '{"headers": {"a": "b"}}')],
    ):
        Path("saved").write_text("\n".join(lines))
        status, _, errors = run("ask", "--resume", "saved")
        assert (status, gemini.requests) == (2, []) and "not a saved answer" in errors
    Path("saved").write_text("\n".join([first, second, second[:-1]]))
    assert run("ask", "--resume", "saved")[:2] == (0, WHOLE + "\n")


def test_saving_is_linear_and_writes_an_attachment_once(gemini, run, monkeypatch):
    written = []
    encode = _files._encode
    monkeypatch.setattr(_files, "_encode", lambda data: written.append(len(data)) or encode(data))
    Path("large.png").write_bytes(bytes(750_000))
    checkpoints = [chunk("x" * 1000, token=f"{number:04}") for number in range(200)]
    gemini.raw(events(*checkpoints, chunk("", "STOP")))
    assert run("ask", "-a", "large.png", "-m", ARGON)[0] == 0
    assert len(written) > 200 and sum(written) < 1_000_000 + 4 * 200_000


def test_a_folder_that_cannot_be_written_gives_way_to_the_temporary_one(run, monkeypatch, tmp_path):
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, how: path != str(tmp_path) and access(path, how))
    status, output, _ = run("ask", "Count", "-m", ARGON, "--json")
    (entry,) = json.loads(output)["media"]
    assert status == 0 and Path(entry["path"]).parent == tmp_path / "temporary"


def test_an_answer_is_resumed_by_one_process_at_a_time(gemini, run):
    with _files.lock("saved"):
        status, _, errors = run("ask", "--resume", "saved")
    assert status == 2 and "in use by another process" in errors


def test_headers_are_neither_saved_nor_shown(gemini, run):
    headers = ["-o", "headers", '{"x-secret": "hunter2-hunter2"}']
    status, _, errors = run(
        "ask", "Hi", "-m", ARGON, *headers, "-o", "automatic_continuation", "false"
    )
    assert status == 1 and "-o headers YOUR-HEADERS -o automatic_continuation false" in errors
    assert "hunter2" not in errors + saved_files()[0].read_text()


@pytest.mark.parametrize("command", ["ask", "chat"])
def test_generated_media_is_saved_and_named(gemini, run, command):
    def part(mime_type, data):
        return {"inlineData": {"mimeType": mime_type, "data": base64.b64encode(data).decode()}}

    speech = "audio/L16;codec=pcm;rate=16000"
    gemini.reply(parts=[PICTURE, part(speech, b"ab"), part(speech, b"cd"), part("a/../../b", b"?")])
    status, output, errors = run(command, stdin=b"Draw\n")
    picture, sound, other = sorted(Path().glob("gemini-*"))
    assert (status, output, picture.read_bytes(), other.suffix) == (0, "", b"PICTURE", ".bin")
    assert f"saved image/png as {picture}\nsaved audio/wav as {sound}\n" in errors
    with wave.open(str(sound)) as file:
        assert (file.getframerate(), file.readframes(9)) == (16000, b"abcd")


@pytest.mark.parametrize("failing", ["out", "disk", "out disk"])
def test_a_chats_answer_reaches_whichever_output_works(gemini, run, monkeypatch, failing):
    gemini.reply(WHOLE)
    if "out" in failing:
        monkeypatch.setattr(sys, "stdout", Failing(errno.ENOSPC))
    if "disk" in failing:
        fill_the_disk(monkeypatch)
    status, output, errors = run("chat", "c.json", stdin=b"One\nTwo\n")
    assert (status, len(gemini.requests)) == (1, 1) and "No space" in errors
    if failing == "out":
        assert WHOLE in Path("c.json").read_text()
    else:
        assert WHOLE in (output if failing == "disk" else errors)


def test_main_can_run_in_a_thread(gemini, run):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        assert pool.submit(main, ["models"]).result() == 0


def test_media_that_cannot_be_decoded_costs_no_text(gemini, run):
    broken = {"inlineData": {"mimeType": "image/png", "data": "A"}}
    gemini.raw(events(chunk([{"text": WHOLE}, broken], "STOP")))
    status, output, errors = run("ask", "Draw")
    assert (status, output) == (1, WHOLE + "\n") and "not base64" in errors


def test_without_readline_an_arrow_key_is_not_sent(gemini, run, monkeypatch):
    monkeypatch.setattr("gemini_ref.cli._keyboard._start_readline", lambda: False)
    monkeypatch.setattr("gemini_ref.cli._keyboard.is_interactive", lambda: True)
    monkeypatch.setattr("gemini_ref.cli._keyboard._more_is_waiting", lambda: False)
    status, _, errors = run("chat", stdin=b"\x1b[A\n")
    assert (status, gemini.requests) == (0, []) and "> gemini-ref: this terminal has no" in errors
