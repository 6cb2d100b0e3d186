"""Reports an outcome in the shell's terms: a line that names flags, a JSON object, and a status."""

import signal

from .._errors import GeminiError, InvalidRequest, StopError
from .._request.options import OPTIONS
from .._turn.reply import Reply, Stop
from .._turn.saved import error_as_json
from .._turn.usage import Usage
from ..wire import Json

# The library's keywords that have a flag of their own. Every other option of a call is given by -o.
_FLAGS = {
    "max_output_tokens": "--max-tokens",
    "thinking_level": "--thinking",
    "response_schema": "--schema",
    "project": "--vertex PROJECT",
    "mime_type": "--at FILE TYPE",
    "wait": "--no-wait",
}
# The flags of these are spelt as the keywords are.
JOB_LIMITS = ("concurrency", "requests_per_minute", "tokens_per_minute", "max_cost")
_OF_A_JOB = (*JOB_LIMITS, "batch", "journal", "retry_failed", "give_up")
_OF_A_CALL = ("system", "max_tokens", "timeout", "base_url", "location", "tables")
_FLAGS |= {name: "--" + name.replace("_", "-") for name in (*_OF_A_JOB, *_OF_A_CALL)}
_NO_ANSWER: Json = {
    "ok": False,
    "stop": "error",
    **dict.fromkeys(("finish_reason", "error_message", "error", "model", "cost")),
    "text": "",
    "sources": [],
    "citations": [],
    "hops": 0,
    "usage": Usage()._asdict(),
    "discarded_usage": Usage()._asdict(),
}


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, its argument, arrived. What tidies up after Ctrl-C does so for it too."""


def exit_status(error: BaseException) -> int:
    """Return the status that a command ends with. For a signal, shells use 128 plus its number."""
    if isinstance(error, Terminated):
        return 128 + int(error.args[0])
    if isinstance(error, KeyboardInterrupt):
        return 130
    if isinstance(error, BrokenPipeError):
        return 141
    if isinstance(error, InvalidRequest):
        return 2
    return 1


def message(error: BaseException) -> str:
    """Return what went wrong, and the flag that it is about. No word of it is changed."""
    if isinstance(error, Terminated):
        return f"stopped by {signal.Signals(error.args[0]).name}"
    if isinstance(error, KeyboardInterrupt):
        return "stopped by Ctrl-C"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, StopError) and error.partial is not None:
        return why_not_ok(error.partial)
    if not isinstance(error, GeminiError):
        return str(error)
    hints = []
    if flag := flag_for(error.option):
        hints.append(f"see {flag}")
    if isinstance(error, InvalidRequest) and error.overridable:
        hints.append("-o strict false sends it all the same")
    return f"{error.problem} ({'; '.join(hints)})" if hints else error.problem


def why_not_ok(reply: Reply) -> str:
    """Return what is wrong with a reply that is not `ok`."""
    why = reply.error_message
    if reply.stop is Stop.LENGTH:
        why = (
            "the budget for thinking and output ran out; raise --max-tokens, or think less with -t"
        )
    return f"the answer is not complete ({reply.stop}): {why}"


def flag_for(option: str | None) -> str | None:
    """Return how the command line spells one of the library's keywords, if it has a way."""
    if option in _FLAGS:
        return _FLAGS[option]
    return f"-o {option}" if option in OPTIONS else None


def as_json(error: BaseException) -> Json:
    """Return the fields that --json prints for a failure."""
    shown = {**error_as_json(error), "message": message(error)}
    if isinstance(error, KeyboardInterrupt):
        shown["type"] = "Interrupted"
    return {"ok": False, "error_message": shown["message"], "error": shown}


def answer_json(reply: Reply | None, error: BaseException | None) -> Json:
    """Return what --json prints for an answer. Every field is there however early it failed."""
    shown = dict(_NO_ANSWER)
    if reply is not None:
        shown.update(reply.to_dict())
    if error is not None and not (reply and reply.ok):
        shown.update(as_json(error))
    return shown
