"""`ask`: one question, whose answer is never lost once it has been paid for.

What holds, whatever signal arrives and whichever output fails:

1. A checkpoint is in the saved file before the next request is sent. So even `kill -9` loses only
   what followed the last checkpoint.
2. Text that was held back is saved before it is written out, because a write can wait for ever.
3. The file is removed only when the whole answer has been written out. Until then, `--resume`
   prints the whole answer, and buys only what the file lacks.
4. If standard output fails, the answer goes to the file, and if that fails too, to standard error.
   If the file or standard error fails, the answer still goes to standard output.
"""

import argparse
import contextlib
import json
from pathlib import Path

from .._client import Client
from .._errors import GeminiError, InvalidRequest
from .._files import lock
from .._http.stream import Stream
from .._request.options import body_options
from .._request.policy import answer_policy
from .._rules import profiles
from .._turn.reply import Reply, Stop, as_finished
from ..wire import Json
from . import _arguments as arguments
from . import _display as display
from . import _failures as failures
from . import _inputs as inputs
from . import _shell as shell
from . import _terminal as terminal
from ._saving import MediaFiles, SavedAnswer
from ._schema import AnswerCheck

ABOUT = "ask one question; usage and cost go to standard error"
EXAMPLES = [
    'gemini-ref ask "Why is the sky blue?"',
    'git diff | gemini-ref ask "Review this" -t high',
    'gemini-ref ask "List the totals" -a invoice.pdf --schema totals.json',
    'gemini-ref ask "Who won the match?" --search',
    'gemini-ref ask "What is the 90th prime?" --code -o seed 7',
]

# What --json prints for `ask` alone, where there is nothing to say in them.
OWN_FIELDS: Json = {"media": [], "resume_file": None}

_BACK_END = ("vertex", "location", "express")  # Not the URL: a file must not say where a key goes.
_PIPE_BUFFER = 4000  # Characters that an empty pipe takes at once, so writing them cannot wait.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ask`."""
    arguments.add_prompt(parser)
    arguments.add_generation(parser)
    arguments.add_json(parser)
    parser.add_argument("--resume", type=Path, metavar="FILE", help="finish an interrupted answer")
    parser.set_defaults(model=None)  # So that --resume can tell whether -m was given.


def run(args: argparse.Namespace) -> int:
    """Ask the question, or finish the saved one, and return the exit status."""
    options = inputs.options(args)
    token = options.pop("continuation_token", None)
    # Only what goes in the body is saved. The rest says how to send it, and may hold a credential.
    body = {name: options.pop(name) for name in body_options() if name in options}
    with contextlib.ExitStack() as stack:
        if args.resume is None:
            if args.model is None:
                args.model = arguments.DEFAULT_MODEL
            client = stack.enter_context(inputs.client(args))
            contents = inputs.contents(args, client, {**body, **options})
            back_end = {name: getattr(args, name) for name in _BACK_END}
            request = {"model": args.model, "contents": contents, "options": body, **back_end}
            return _Answer(args, SavedAnswer(request), options).buy(client, token)

        stack.enter_context(lock(args.resume))
        saved = _reopen(args, body)
        if saved.request["reply"] is not None:
            return _Answer(args, saved, options).replay()
        client = stack.enter_context(inputs.client(args))
        return _Answer(args, saved, options).buy(client, saved.token)


def _reopen(args: argparse.Namespace, changes: Json) -> SavedAnswer:
    """Open the file of --resume, and point `args` at the model and back end that it names."""
    saved = SavedAnswer.open(args.resume)
    request = saved.request
    other_model = args.model not in (None, request["model"])
    other_back_end = any(getattr(args, n) not in (None, False, request[n]) for n in _BACK_END)
    other_options = changes.keys() - {"max_output_tokens"}
    if args.prompt or args.attach or other_model or other_back_end or other_options:
        raise InvalidRequest("--resume sends the saved request again; only --max-tokens can change")
    request["options"].update(changes)
    for name in ("model", *_BACK_END):
        setattr(args, name, request[name])
    return saved


class _Answer:
    """Brings one answer to its outputs: standard output, the saved file, and files of media."""

    def __init__(self, args: argparse.Namespace, saved: SavedAnswer, sending: Json) -> None:
        self._args, self._saved = args, saved
        self._sending = sending  # The options that are not in the saved request.
        self._tables = inputs.tables(args)
        self._earlier_text = saved.text  # What earlier runs bought.
        self._check = AnswerCheck(saved.request["options"])
        self._media = MediaFiles(saved.media)
        self._printer = display.Printer()
        self._holds_back = False
        self._json: str | None = None

    def buy(self, client: Client, token: str | None) -> int:
        """Send the request, from `token` if there is one, and deliver what comes of it."""
        request = self._saved.request
        options = {**request["options"], **self._sending, "continuation_token": token}
        if self._args.json:  # Nothing is shown until the end, so a dropped attempt can be retried.
            options.setdefault("delivery", "committed")
        profile = profiles.profile(request["model"], tables=self._tables)
        policy = answer_policy(options, long_decode=bool(profile.hop_limit))
        self._holds_back = policy.delivery == "committed"

        stream = client.stream(request["model"], request["contents"], **options)
        try:
            error = self._follow(stream)
            return self._deliver(self._outcome(stream, error), error)
        except KeyboardInterrupt as interrupt:
            stream.close()
            return self._deliver(self._outcome(stream, interrupt), interrupt)

    def replay(self) -> int:
        """Deliver an answer that had all come, but could not be written out."""
        reply = Reply.from_dict(self._saved.request["reply"])
        self._media.pass_over(reply)
        terminal.inform("This answer was saved whole, so nothing more is bought.")
        return self._deliver(reply, None)

    def _follow(self, stream: Stream) -> BaseException | None:
        """Run the stream, and return the error that ended it, if one did."""

        def show_live(text: str) -> None:
            if not self._holds_back:
                self._show(text)

        def at_checkpoint(token: str, text: str, has_media: bool) -> None:
            known = len(self._media.entries)
            if has_media and (partial := stream.partial):
                self._media.save_new(partial)
            self._saved.add(text, token, self._media.entries[known:])
            if self._holds_back:
                self._show(text)

        try:
            self._show(self._earlier_text)
            with_thoughts = bool(self._saved.request["options"].get("include_thoughts"))
            display.follow(stream, show_live, at_checkpoint, with_thoughts=with_thoughts)
        except (GeminiError, BrokenPipeError) as error:
            return error
        return None

    def _outcome(self, stream: Stream, error: BaseException | None) -> Reply | None:
        """Return what a stream that is over has brought, whole or not."""
        reply = display.outcome(stream)
        we_left = isinstance(error, (KeyboardInterrupt, BrokenPipeError))
        if we_left and reply is not None and reply.finish_reason:
            # The model had finished. Taken as a `partial`, --resume would buy the last hop again.
            return as_finished(reply, resumed=bool(self._earlier_text))
        return reply

    def _show(self, text: str) -> None:
        if not self._args.json:
            self._printer.write(text)
        # A reader that has left wants no more. After any other failure, the file gets the rest.
        if isinstance(self._printer.failure, BrokenPipeError):
            raise self._printer.failure

    def _deliver(self, reply: Reply | None, error: BaseException | None) -> int:
        """Save, write out and report. If a signal cuts this short, it can safely run again."""
        saved = self._saved
        text = self._earlier_text
        if reply is not None:
            text += reply.text
            self._media.save_new(reply)
            if reply.continuation_token and not reply.ok:
                saved.replace(text, reply.continuation_token, self._media.entries)
        is_whole = reply is not None and reply.ok
        more_to_buy = saved.token is not None and not is_whole
        if misfit := self._check.misfit(reply, text):
            reply, error = misfit.partial, error or misfit

        if self._args.json:
            self._json = self._json or self._as_json(reply, error, more_to_buy)
            output = self._json
        else:
            output = self._media.with_unsaved(text)
        # Invariant 2. A short answer that needed no file so far does not get one now.
        may_wait = self._holds_back and len(output) > _PIPE_BUFFER
        if reply and not more_to_buy and (saved.path or may_wait):
            saved.end(self._earlier_text, reply, self._media.entries)

        if self._printer.finish(output):
            if not more_to_buy:  # Invariant 3.
                saved.remove()
        else:
            self._rescue(output, reply, more_to_buy)
        return self._report(reply, error or self._printer.failure)

    def _rescue(self, output: str, reply: Reply | None, more_to_buy: bool) -> None:
        """Keep an answer that standard output did not take (invariant 4)."""
        if reply is None or not (reply.parts or self._earlier_text):
            return
        if not more_to_buy:
            failure = self._printer.failure
            reader_left = isinstance(failure, BrokenPipeError)
            user_stopped = failure is None and self._printer.behind(output) <= _PIPE_BUFFER
            if (reader_left or user_stopped) and not reply.finish_reason:
                return  # As with `| head`, the rest is not wanted, and cannot be resumed anyway.
            self._saved.end(self._earlier_text, reply, self._media.entries)
        if not self._saved.is_current:
            terminal.note_lines(output)

    def _report(self, reply: Reply | None, error: BaseException | None) -> int:
        """Say what there is to say on standard error, and return the exit status."""
        self._media.announce()
        if self._saved.path is not None:
            terminal.note(self._how_to_resume(reply))
        # Ctrl-C and a closed pipe end quietly, unless there is an answer to resume.
        is_quiet_end = isinstance(error, (KeyboardInterrupt, BrokenPipeError))
        if reply is not None and (self._saved.path or not is_quiet_end):
            display.report(reply)
        if error is not None:
            if not is_quiet_end:
                terminal.complain(failures.message(error))
            return failures.exit_status(error)
        assert reply is not None
        if not reply.ok:
            terminal.complain(failures.why_not_ok(reply))
            return 1
        if self._media.has_failed:
            return 1
        return 0

    def _how_to_resume(self, reply: Reply | None) -> str:
        args = self._args
        words = ["gemini-ref", "ask", "--resume", str(self._saved.path)]
        for name in ("base_url", "tables", "token_command"):
            if (value := getattr(args, name)) is not None:
                words += [f"--{name.replace('_', '-')}", str(value)]
        if args.json:
            words.append("--json")
        if self._saved.token is None and self._saved.is_current:
            return f"The answer is saved. To print it, run: {shell.join(words)}"

        for name, value in self._sending.items():
            words += ["-o", name, "YOUR-HEADERS" if name == "headers" else json.dumps(value)]
        if reply is not None and reply.stop is Stop.LENGTH:  # LONG-3: the budget is the total.
            used = reply.usage.context_tokens - reply.usage.initial_input_tokens
            budget = self._saved.request["options"].get("max_output_tokens") or used
            words += ["--max-tokens", str(min(2 * budget, 1_000_000))]
        return f"The answer so far is saved. To finish it, run: {shell.join(words)}"

    def _as_json(self, reply: Reply | None, error: BaseException | None, more_to_buy: bool) -> str:
        shown = {**failures.answer_json(reply, error), **OWN_FIELDS}
        shown.update(model=self._args.model, media=self._media.entries)
        # What earlier runs bought comes first, and moves the citations.
        shown["text"] = self._earlier_text + shown["text"]
        for citation in shown["citations"]:
            citation["start"] += len(self._earlier_text)
            citation["end"] += len(self._earlier_text)
        if more_to_buy and self._saved.path is not None:
            shown["resume_file"] = str(self._saved.path)
        return terminal.json_text(shown)
