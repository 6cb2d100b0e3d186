"""`ask`."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import tempfile
from pathlib import Path

from .._errors import GeminiError, InvalidRequest
from .._files import write_atomically
from .._turn.reply import Reply, Stop
from ..wire import Json
from . import _arguments as arguments
from . import _display as display
from . import _inputs as inputs
from . import _terminal as terminal
from ._arguments import DEFAULT_MODEL

_RESUME_FORMAT = 1
_SAVED = {"model": str, "contents": list, "options": dict, "text": str, "continuation_token": str}
_SAVED_ARGUMENTS = ("vertex", "location")  # Not the base URL: a file must not say where a key goes.

NO_ANSWER: Json = {"stop": "error", "text": ""}

ABOUT = "ask one question; usage and cost go to standard error"
EXAMPLES = [
    'gemini-ref ask "Why is the sky blue?"',
    'git diff | gemini-ref ask "Review this" -t high',
    'gemini-ref ask "List the totals" -a invoice.pdf --schema totals.json',
    'gemini-ref ask "Who won the match?" --search',
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_prompt(parser)
    arguments.add_generation(parser)
    parser.add_argument(
        "--json", action="store_true", help="print the reply, usage and cost as JSON"
    )
    parser.add_argument("--resume", type=Path, metavar="FILE", help="finish an interrupted answer")


def run(args: argparse.Namespace) -> int:
    job = _resumed(args) if args.resume else {"model": args.model, "options": inputs.options(args)}
    with inputs.client(args) as client:
        if not args.resume:
            job.update(contents=inputs.contents(args, client), text="", continuation_token=None)
        options = {**job["options"], "continuation_token": job["continuation_token"]}
        if args.json:  # Nothing is shown until the end, so a dropped attempt can be retried.
            options["delivery"] = "committed"
        stream = client.stream(job["model"], job["contents"], **options)
        try:
            reply = display.follow(stream, job["text"], show_text=not args.json)
        except (GeminiError, KeyboardInterrupt, BrokenPipeError) as error:
            stream.close()
            partial = stream.partial
            # Ctrl-C and a closed pipe end quietly, unless there is an answer to resume.
            if partial and (partial.continuation_token or isinstance(error, GeminiError)):
                _finish(args, job, partial)
            raise
    if reply.stop is Stop.EMPTY and job["text"].strip():  # All but the ending had already come.
        reply.stop, reply.error_message = Stop.STOP, None
    _finish(args, job, reply)
    if not reply.ok:
        terminal.complain(f"the answer is not complete ({reply.stop}): {reply.error_message}")
    elif args.resume:
        args.resume.unlink()  # Using it again would buy the end of the answer a second time.
    return 0 if reply.ok else 1


def _finish(args: argparse.Namespace, job: Json, reply: Reply) -> None:
    text = job["text"] + reply.text
    if reply.continuation_token:
        path = _save(args, {**job, "text": text, "continuation_token": reply.continuation_token})
        again = ["gemini-ref", "ask", "--resume", str(path)]
        for name in ("base_url", "tables", "timeout"):
            if (value := getattr(args, name)) is not None:
                again += [f"--{name.replace('_', '-')}", str(value)]
        again += ["--json"] if args.json else []
        if reply.stop is Stop.LENGTH:
            spent = (
                job["options"].get("max_output_tokens")
                or reply.usage.context_tokens - reply.usage.initial_input_tokens
            )
            again += ["--max-tokens", str(min(2 * spent, 1_000_000))]
        terminal.note(f"The answer so far is saved. To finish it, run: {shlex.join(again)}")
    display.report(reply)
    if args.json:
        shown = display.reply_json(reply)
        for citation in shown["citations"]:
            citation.update({end: citation[end] + len(job["text"]) for end in ("start", "end")})
        terminal.write_json({**shown, "model": job["model"], "text": text})


def _save(args: argparse.Namespace, job: Json) -> Path:
    path = args.resume
    if path is None:
        folder = "." if os.access(".", os.W_OK) else None
        handle, name = tempfile.mkstemp(prefix="gemini-resume-", suffix=".json", dir=folder)
        os.close(handle)
        path = Path(Path(name).name if folder else name)
    where = {name: getattr(args, name) for name in _SAVED_ARGUMENTS}
    write_atomically(path, json.dumps({**job, **where, "format": _RESUME_FORMAT}))
    return Path(path)


def _resumed(args: argparse.Namespace) -> Json:
    job = inputs.read_json(args.resume)
    if (
        not isinstance(job, dict)
        or job.get("format") != _RESUME_FORMAT
        or not all(isinstance(job.get(name), kind) for name, kind in _SAVED.items())
    ):
        raise InvalidRequest(f"{args.resume} is not a saved answer of format {_RESUME_FORMAT}")
    changes = inputs.options(args)
    other_model = args.model not in (DEFAULT_MODEL, job["model"])
    if args.prompt or args.attach or other_model or changes.keys() - {"max_output_tokens"}:
        raise InvalidRequest("--resume sends the saved request again; only --max-tokens can change")
    job["options"].update(changes)
    for name in _SAVED_ARGUMENTS:
        setattr(args, name, job.get(name))
    return job
