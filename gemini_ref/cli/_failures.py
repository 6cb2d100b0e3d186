"""Reports a failure in the shell's terms: a line that names flags, a JSON object, and a status."""

from __future__ import annotations

import re
import signal

from .._errors import APIError, GeminiError, InvalidRequest, SchemaError, StopError
from .._request.options import Options
from .._turn.reply import Reply, Stop
from ..wire import Json

# The library's messages advise a Python programmer. These two tables give the shell's equivalents.
_FLAGS = {
    "system": "--system",
    "max_output_tokens": "--max-tokens",
    "max_tokens": "--max-tokens",
    "thinking_level": "--thinking",
    "response_schema": "--schema",
    "timeout": "--timeout",
    "base_url": "--base-url",
    "project": "--vertex",
    "location": "--location",
    "tables": "--tables",
    "mime_type": "--at FILE TYPE",
    "history": "the chat's file",
    "max_cost": "--max-cost",
    "journal": "--journal",
    "concurrency": "--concurrency",
    "requests_per_minute": "--requests-per-minute",
    "tokens_per_minute": "--tokens-per-minute",
}
_PHRASES = {
    r"gemini_ref\.part\(\w+, '([^']*)'\)": r"--at FILE \1",
    r"to gemini_ref\.part\(\)": "with -a",
    r"a string given to part\(\) must be a URI; for a file, pass a Path": (
        "-a takes the path of a file, or a URI such as gs://bucket/name"
    ),
    r"through client\.files\.upload\(\)": "with -a",
    r"; client\.files\.get\(\) shows its state": "",
    r"client\.stream\(\.\.\.\)": "nothing, since answers always stream",
    r"each option as a keyword": "each option as -o NAME VALUE",
    r"use Client\.vertex(\(\))?": "add --vertex PROJECT",
    r"use Client\(\)": "leave out --vertex and --express",
    r"\bbatch=True": "--batch",
    r"make a client with": "use",
    r", or pass api_key=?": "",
    r"(?<=a project's id or number), as a string": "; check --vertex",
    r"a list of (functions and )?dicts": "a JSON list of objects",
    r"(?<=must be )a dict": "a JSON object",
}
_QUOTED = r"""(?<!\w)'[^']*'|"[^"]*\""""
_NAME_AND_VALUE = r"(?<![\w./-])(?<!-o )(\w+)(?:(=)(\w+|'[^']*'|\"[^\"]*\"|\.\.\.)?|(?![\w/]|\.\w))"


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP arrived. Whatever tidies up after Ctrl-C does so for these too."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def exit_status(error: BaseException) -> int:
    """Return the status that a command ends with. For a signal, shells use 128 plus its number."""
    if isinstance(error, Terminated):
        return 128 + error.number
    if isinstance(error, KeyboardInterrupt):
        return 130
    if isinstance(error, BrokenPipeError):
        return 141
    if isinstance(error, InvalidRequest):
        return 2
    return 1


def message(error: BaseException) -> str:
    """Return what went wrong, with flags in place of Python's keywords."""
    if isinstance(error, Terminated):
        return f"stopped by {signal.Signals(error.number).name}"
    if isinstance(error, KeyboardInterrupt):
        return "stopped by Ctrl-C"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, StopError) and error.partial is not None:
        return why_not_ok(error.partial)
    if isinstance(error, (APIError, SchemaError)) or not isinstance(error, GeminiError):
        return str(error)  # These hold words that are not ours.
    return with_flags(str(error))


def why_not_ok(reply: Reply) -> str:
    """Return what is wrong with a reply that is not `ok`."""
    why = reply.error_message
    if reply.stop is Stop.LENGTH:
        why = "the budget for thinking and output ran out; raise --max-tokens"
    return f"the answer is not complete ({reply.stop}): {why}"


def with_flags(text: str) -> str:
    """Return one of the library's messages with `strict=False` as `-o strict false`, and so on."""
    for phrase, replacement in _PHRASES.items():
        text = re.sub(phrase, replacement, text)
    return re.sub(f"{_QUOTED}|{_NAME_AND_VALUE}", _as_flag, text)


def flag_for(option: str) -> str:
    """Return how the command line spells one of the library's keywords."""
    return _FLAGS.get(option, f"-o {option}")


def _as_flag(match: re.Match[str]) -> str:
    name, equals, value = match.groups()
    if name in ("True", "False"):
        return name.lower()
    if name not in _FLAGS and name not in Options.__annotations__:
        return match[0]  # An ordinary word, or quoted text, which is the user's.
    is_subject = match.string.startswith(" must ", match.end())
    if not equals and "_" not in name and not is_subject:
        return match[0]  # Such as "stop" or "system" in a sentence.
    flag = flag_for(name)
    if value in ("True", "False", "None"):
        return f"{flag} {value.lower().replace('none', 'null')}"
    if value:
        return f"{flag} {value}"
    return flag


def as_json(error: BaseException) -> Json:
    """Return the fields that --json prints for a failure."""
    kind = type(error).__name__
    if isinstance(error, KeyboardInterrupt):
        kind = "Interrupted"
    return {
        "ok": False,
        "error_message": message(error),
        "error": {
            "type": kind,
            "message": message(error),
            "code": getattr(error, "code", None),
            "status": getattr(error, "status", None),
            "retryable": getattr(error, "retryable", False),
        },
    }
