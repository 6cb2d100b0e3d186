"""Shows a turn: its text as it comes, progress while there is none, and then what it cost."""

import json
import time
from collections.abc import Callable

from .._errors import GeminiError, InvalidRequest
from .._http.stream import Stream
from .._turn.events import Checkpoint, Done, Part, Progress, Text, Thought
from .._turn.reply import Reply
from ..pricing import Cost
from ..wire import Json
from . import _failures as failures
from . import _terminal as terminal

_QUIET_SECONDS = 0.5  # Progress shows once the answer has been silent for this long.


class Printer:
    """Standard output for one answer. It knows how much has gone out, and whether it has failed.

    After a write that failed or was interrupted, nobody knows what the reader got, so it writes
    nothing more. The failure is kept in `failure` rather than raised.
    """

    def __init__(self) -> None:
        self.failure: OSError | None = None
        self.stuck = False
        self._length = 0
        self._mid_line = False

    def write(self, text: str) -> None:
        """Write the next piece."""
        if self.stuck or not text:
            return
        self.stuck = True  # It stays so unless the last line below is reached.
        try:
            terminal.write(text)
        except OSError as error:
            self.failure = error
            return
        self._length += len(text)
        self._mid_line = not text.endswith("\n")
        self.stuck = False

    def behind(self, whole: str) -> int:
        """Return how many characters of `whole` are not known to have gone out."""
        return max(len(whole) - self._length, 0)

    def finish(self, whole: str) -> bool:
        """Write the rest of `whole` and end the line. Return whether all of it has gone out."""
        self.write(whole[self._length :])
        if self._mid_line:
            self.write("\n")
        return not self.behind(whole)


class _Meter:
    """The status line of a turn: its hop, tokens, time and cost, or the retry that it waits for."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._start = self.busy_until = time.monotonic()
        self._progress = Progress(1, 0)
        self._spent = ""
        self._priced_at = 0.0

    def update(self, progress: Progress) -> None:
        now = time.monotonic()
        self._progress = progress
        # Not in `line`: that runs in another thread, while this one changes the stream.
        if progress.tokens and now - self._priced_at > 0.1:
            self._spent, self._priced_at = f", {price(self._stream.cost)} so far", now
        if progress.error is not None:
            cause = failures.message(progress.error)
            terminal.status(f"retry {progress.retry} in {progress.wait:.0f} s: {cause}")
            self.busy_until = now + progress.wait

    def line(self) -> str:
        now = time.monotonic()
        if now - self.busy_until < _QUIET_SECONDS:
            return ""
        hop, tokens = self._progress.hop, self._progress.tokens
        return f"hop {hop}, {tokens:,} tokens, {now - self._start:.0f} s{self._spent}"


def follow(
    stream: Stream,
    show: Callable[[str], None],
    at_checkpoint: Callable[[str, str, bool], None] | None = None,
    *,
    with_thoughts: bool,
) -> None:
    """Run a stream to its end, and close it however that comes.

    `show` gets each piece of the answer's text. `at_checkpoint` gets the token, the text since the
    checkpoint before, and whether an image or a sound came with that text.
    """
    meter = _Meter(stream)
    metered = terminal.shows_status()
    pieces: list[str] = []
    thoughts: list[str] = []
    has_media = False
    with stream, terminal.ticking(meter.line):
        for event in stream:
            if thoughts and type(event) in (Text, Part, Done):
                _aside("thoughts", "".join(thoughts))
                thoughts = []
            if type(event) is Text:
                pieces.append(event.text)
                show(event.text)
                if metered:
                    meter.busy_until = time.monotonic()
            elif type(event) is Progress and metered:
                meter.update(event)
            elif type(event) is Thought and with_thoughts:
                thoughts.append(event.text)
            elif type(event) is Part:
                has_media = has_media or "inlineData" in event.part
                _show_code(event.part)
            elif type(event) is Checkpoint and at_checkpoint is not None:
                at_checkpoint(event.token, "".join(pieces), has_media)
                pieces, has_media = [], False


def _show_code(part: Json) -> None:
    if "executableCode" in part:
        _aside("code", part["executableCode"].get("code"))
    elif "codeExecutionResult" in part:
        result = part["codeExecutionResult"]
        _aside("result", result.get("output") or result.get("outcome"))


def _aside(title: str, text: object) -> None:
    """Write what is not the answer itself to standard error, indented under a title."""
    if not terminal.quiet:
        lines = str(text or "").strip("\n").split("\n")
        terminal.note_lines("\n    ".join([f"{title}:", *lines]))


def price(cost: Callable[[], Cost]) -> str:
    """Return what `cost()` returns as text, or say that the model has no price."""
    try:
        return str(cost())
    except InvalidRequest:
        return "cost unknown (the model is not in the price table)"


def summary(reply: Reply) -> str:
    """Return one line with a reply's tokens and cost."""
    usage = reply.usage
    items = [f"{usage.input_tokens:,} tokens in", f"{usage.output_tokens:,} out"]
    counts = {
        "cached": usage.cached_tokens,
        "thinking": usage.reasoning_tokens,
        "tool use": usage.tool_use_tokens,
    }
    items += [f"{count:,} {name}" for name, count in counts.items() if count]
    if reply.hops > 1:
        items.append(f"{reply.hops:,} hops")
    kept = f"{', '.join(items)}: {price(reply.cost)}"

    lost_tokens = reply.discarded_usage.total_tokens
    if not lost_tokens:
        return kept
    lost = f"{lost_tokens:,} tokens of failed attempts may be billed: {price(reply.discarded_cost)}"
    if not usage.total_tokens:
        return lost
    return f"{kept}; {lost}"


def report(reply: Reply) -> None:
    """Write a reply's function calls, sources, usage and cost to standard error."""
    for call in reply.tool_calls:
        terminal.note(f"the model calls {call.name} with {json.dumps(call.args)}")
    for number, source in enumerate(reply.sources, 1):
        terminal.inform(f"[{number}] {source.title or ''} {source.uri or ''}")
    if reply.usage_metadata or reply.discarded_usage.total_tokens:
        terminal.inform(summary(reply))


def outcome(stream: Stream) -> Reply | None:
    """Return the reply of a stream that is over, or else what it had committed, if anything."""
    try:
        return stream.reply
    except GeminiError:
        return stream.partial
