"""The files that the command makes by itself: generated media, and an answer to be resumed.

They go in the current folder under a new name, or in the temporary folder if that fails.
"""

from __future__ import annotations

import base64
import contextlib
import io
import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .. import _schema
from .._errors import InvalidRequest, ProtocolError
from .._files import append_line, write_atomically
from .._request import media
from .._request.options import body_options
from .._rules.tables import BUNDLED, spec_files
from .._turn.reply import Media, Reply
from ..wire import Json
from . import _failures as failures
from . import _terminal as terminal

_FORMAT = 2
_REQUEST = ("model", "contents", "options", "vertex", "location", "express", "reply")
_SLACK = 4_000_000  # Characters that may always be appended before the file is written anew.


def try_to_save(what: str, path: Path, content: str | bytes, *, private: bool) -> bool:
    """Write one file, and say whether that worked. A failure must not cost the other outputs."""
    try:
        write_atomically(path, content, private=private)
    except (InvalidRequest, OSError) as error:
        terminal.complain(f"{what} is not saved: {failures.message(error)}")
        return False
    return True


def _write_somewhere(name: str, content: str | bytes, *, private: bool) -> Path:
    try:
        write_atomically(name, content, private=private)
        return Path(name)
    except (InvalidRequest, OSError):
        import tempfile

        path = Path(tempfile.gettempdir(), name)
        write_atomically(path, content)
        return path


class MediaFiles:
    """Saves the images and audio of one answer, each once.

    `entries` has an object for each, with its `mime_type` and `path`. If it could not be saved,
    `path` is None and `data` holds it in base64.
    """

    def __init__(self, earlier: Sequence[Json] = ()) -> None:
        self.entries = list(earlier)
        self.has_failed = False
        self._seen = 0
        self._stem = f"gemini-{os.urandom(4).hex()}"

    def save_new(self, reply: Reply) -> None:
        """Save those of a reply's media that have not been saved yet."""
        so_far = self._decoded(reply)
        for item in _playable(so_far[self._seen :]):
            self.entries.append(self._save(item))
        self._seen = len(so_far)

    def pass_over(self, reply: Reply) -> None:
        """Take a reply's media as saved, by an earlier run."""
        self._seen = len(self._decoded(reply))

    def with_unsaved(self, text: str) -> str:
        """Return `text`, and then a line with a `data:` URL for each that could not be saved."""
        for entry in self.entries:
            if entry["path"] is None:
                if text and not text.endswith("\n"):
                    text += "\n"
                text += f"data:{entry['mime_type']};base64,{entry['data']}\n"
        return text

    def announce(self) -> None:
        """Name the files on standard error."""
        for entry in self.entries:
            if entry["path"] is not None:
                terminal.note(f"saved {entry['mime_type']} as {entry['path']}")

    def _decoded(self, reply: Reply) -> list[Media]:
        try:
            return reply.media
        except ProtocolError as error:  # The text must still come out.
            terminal.complain(f"cannot save the answer's media: {error}")
            self.has_failed = True
            return []

    def _save(self, item: Media) -> Json:
        kind = item.mime_type.partition(";")[0].strip().lower()
        listed = (row["extensions"][0] for row in BUNDLED["media"]["rows"] if row["type"] == kind)
        extension = next(listed, kind.partition("/")[2])
        if not re.fullmatch("[a-z0-9]{1,5}", extension):  # The server must not choose a path.
            extension = "bin"
        name = f"{self._stem}-{len(self.entries) + 1}.{extension}"
        try:
            path = _write_somewhere(name, item.data, private=False)
        except (InvalidRequest, OSError) as error:
            terminal.complain(f"cannot save {kind}, so it is printed: {failures.message(error)}")
            self.has_failed = True
            data = base64.b64encode(item.data).decode()
            return {"mime_type": item.mime_type, "path": None, "data": data}
        return {"mime_type": item.mime_type, "path": str(path)}


def _playable(items: Sequence[Media]) -> list[Media]:
    """Return media as files hold it. Speech streams as bare samples, which need a WAV header."""
    files: list[Media] = []
    for mime_type, run in itertools.groupby(items, key=lambda item: item.mime_type):
        if not re.match(r"audio/(l16|pcm)\b", mime_type, re.IGNORECASE):
            files += run
            continue
        stated = dict(re.findall(r"(rate|channels)=([1-9][0-9]{0,5})", mime_type))
        rate, channels = int(stated.get("rate", 24_000)), min(int(stated.get("channels", 1)), 8)
        samples = b"".join(item.data for item in run)
        files.append(Media(as_wav(samples, rate, channels), "audio/wav"))
    return files


def as_wav(samples: bytes, rate: int, channels: int) -> bytes:
    """Return a WAV file of 16-bit samples."""
    import wave

    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((channels, 2, rate, 0, "NONE", ""))
        sound.writeframes(samples)
    return buffer.getvalue()


class _Step(NamedTuple):
    """What one checkpoint adds to an answer, and the token that resumes after it."""

    text: str
    continuation_token: str | None
    media: list[Json]


class SavedAnswer:
    """A request and its answer so far, in memory and in the file that `ask --resume` reads.

    The file's first line is a JSON object: the `request`'s fields, with `text`, `media` and the
    `continuation_token` that follows them. Each checkpoint appends a line with those three, so it
    costs no more than its own size. A kill can tear the last line, which is then ignored.

    Once there is nothing left to buy, the rest of the answer is kept whole in `reply`.

    A failure to save is reported once and never raised, since the answer has other ways out.
    """

    def __init__(self, request: Json, path: Path | None = None) -> None:
        self.request = request
        self.path = path  # None until the first save.
        self.is_current = path is not None  # Whether the file holds all that this object does.
        self._steps: list[_Step] = []
        self._room = 0  # What may still be appended.
        self._warned = False
        self._name = f"gemini-resume-{os.urandom(4).hex()}.json"

    @classmethod
    def open(cls, path: Path) -> SavedAnswer:
        """Read a file of this format, or of format 1, which is a first line alone."""
        content = media.read_text(path).lstrip()
        damaged = InvalidRequest(f"{path} is not a saved answer of format 1 or {_FORMAT}")
        try:
            first, end = json.JSONDecoder().raw_decode(content)
            whole_lines = content[end:].split("\n")[:-1]
            records = [first, *(json.loads(line) for line in whole_lines if line.strip())]
        except (ValueError, RecursionError):
            raise damaged from None
        shape = json.loads(spec_files("resume.schema.json").read_bytes())
        if _schema.checker.Checker(shape).problems(records):
            raise damaged
        saved = cls({name: first.get(name) for name in _REQUEST}, path)
        saved._steps = [
            _Step(each["text"], each["continuation_token"], each.get("media", []))
            for each in records
        ]
        if first["options"].keys() - body_options() or not (saved.token or first.get("reply")):
            raise damaged
        return saved

    @property
    def text(self) -> str:
        """The answer's text up to `token`."""
        return "".join(step.text for step in self._steps)

    @property
    def media(self) -> list[Json]:
        """The `MediaFiles` entries up to `token`."""
        return [entry for step in self._steps for entry in step.media]

    @property
    def token(self) -> str | None:
        """The latest continuation token."""
        return self._steps[-1].continuation_token if self._steps else None

    def add(self, text: str, token: str, entries: list[Json]) -> None:
        """Save a checkpoint, given the text and media since the one before."""
        step = _Step(text, token, entries)
        # In ASCII, a line that is torn inside a character cannot spoil the file's encoding.
        line = json.dumps(step._asdict())
        can_append = self.is_current and len(line) < self._room
        self.is_current = False
        self._steps.append(step)
        if can_append and self.path is not None:
            with contextlib.suppress(InvalidRequest, OSError):
                append_line(self.path, line)
                self._room -= len(line)
                self.is_current = True
                return
        self._write()

    def replace(self, text: str, token: str | None, entries: list[Json]) -> None:
        """Save the whole answer so far, and the token that resumes it."""
        self.is_current = False
        self._steps = [_Step(text, token, entries)]
        self._write()

    def end(self, earlier_text: str, reply: Reply, entries: list[Json]) -> None:
        """Save an answer that needs no further request: `earlier_text`, and then `reply`."""
        self.request = {**self.request, "contents": [], "options": {}, "reply": reply.to_dict()}
        self.replace(earlier_text, None, entries)

    def remove(self) -> None:
        """Delete the file. Resuming it again would buy the end of the answer twice."""
        try:
            (self.path or Path(self._name)).unlink()
        except OSError as error:
            if self.path is not None and self.path.exists():
                terminal.complain(f"cannot remove {failures.message(error)}")
        self.path = None

    def _write(self) -> None:
        """Write the file anew as one line, which drops the tokens that are out of date."""
        self._steps = [_Step(self.text, self.token, self.media)]
        line = json.dumps({"format": _FORMAT, **self.request, **self._steps[0]._asdict()})
        try:
            if self.path is None:
                self.path = _write_somewhere(self._name, line, private=True)
            else:
                write_atomically(self.path, line)
        except (InvalidRequest, OSError) as error:
            if not self._warned:
                terminal.complain(f"cannot save the answer: {failures.message(error)}")
            self._warned = True
            return
        # Writing anew only when the file has doubled keeps the total work linear.
        self._room = len(line) + _SLACK
        self.is_current = True
