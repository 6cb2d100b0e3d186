"""`chat`: a conversation, typed or piped in.

An answer goes to standard output and, with a file, to that file. If one of them fails, the other
still gets it, and if there is no other it goes to standard error.
"""

import argparse
import contextlib
import json
import os
from pathlib import Path

from .._chat.chat import Chat
from .._chat.history import task_index
from .._client import Client
from .._errors import GeminiError, InvalidRequest
from .._files import lock
from .._http.stream import Stream
from ..pricing import Cost
from ..wire import Json
from . import _arguments as arguments
from . import _attachments as attachments
from . import _display as display
from . import _failures as failures
from . import _inputs as inputs
from . import _keyboard as keyboard
from . import _shell as shell
from . import _terminal as terminal
from ._saving import MediaFiles, try_to_save
from ._schema import AnswerCheck

ABOUT = "hold a conversation; /help lists its commands"
EXAMPLES = ["gemini-ref chat", 'gemini-ref chat trip.json -s "You plan journeys."']


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `chat`."""
    parser.add_argument("file", nargs="?", type=Path, help="resume from this file, and save to it")
    arguments.add_generation(parser)
    arguments.add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    """Hold the conversation. Its file is locked meanwhile, so a second chat on it is refused."""
    with contextlib.ExitStack() as stack:
        if args.file is not None:
            stack.enter_context(lock(args.file))
        history = _read_history(args.file)
        talk = _Talk(args, stack.enter_context(inputs.client(args)), history)
        if keyboard.is_interactive():
            earlier = f", {len(history)} earlier messages" if history else ""
            kept = f"saved in {str(args.file)!r}" if args.file else "not saved"
            terminal.inform(f"{args.model}{earlier}, {kept}. /help lists the commands; /exit ends.")
        try:
            return talk.converse()
        finally:
            if talk.has_sent:
                terminal.inform(f"in all: {talk.cost()}")


def _read_history(path: Path | None) -> list[Json]:
    if path is None or not path.exists() or not path.stat().st_size:
        return []
    history = inputs.read_json(path)
    if not isinstance(history, list):
        raise InvalidRequest(f"{path} is not a saved chat, which is a list of messages")
    return history


class _Talk:
    """One run of the command: the chat, its file, and the attachments that wait to be sent."""

    def __init__(self, args: argparse.Namespace, client: Client, history: list[Json]) -> None:
        self.has_sent = False
        self._args, self._client = args, client
        self._options = inputs.options(args)
        self._chats: list[Chat] = []  # /undo starts another. The earlier ones hold their costs.
        inputs.check(args, client, self._options)  # So what the chat refuses next is its history.
        self._check = AnswerCheck(self._options)
        try:
            self._start_chat(history)
        except InvalidRequest as error:
            raise InvalidRequest(f"{args.file} is not a chat that can go on: {error}") from None
        self._waiting: list[Json] = []
        self._file_is_behind = False

    def converse(self) -> int:
        """Act on each entry, and return the exit status."""
        for command, text in keyboard.Keyboard(self._args.encoding):
            if command == "/exit":
                break
            try:
                if command is None:
                    self._send(keyboard.checked(text))
                else:
                    self._obey(command, text)
            except GeminiError as error:
                aside = " (this exchange is not kept)" if command is None else ""
                terminal.complain(failures.message(error) + aside)
                # Piped lines that follow were written for an answer that did not come.
                if not keyboard.is_interactive():
                    return failures.exit_status(error)
            except KeyboardInterrupt as interrupt:
                if isinstance(interrupt, failures.Terminated) or not keyboard.is_interactive():
                    raise
                terminal.note("stopped; /exit ends the chat")
            if self._file_is_behind and not keyboard.is_interactive():
                return 1
        if self._waiting:
            terminal.note("the attachments were not sent, since no message followed them")
        if self._file_is_behind and not self._save():
            return 1
        return 0

    def cost(self) -> str:
        """Return the cost of this run, with the exchanges that were undone."""
        text = display.price(lambda: sum((chat.cost() for chat in self._chats), Cost()))
        if any(chat.discarded_usage.total_tokens for chat in self._chats):
            lost = display.price(lambda: sum((c.discarded_cost() for c in self._chats), Cost()))
            text += f"; failed attempts may add {lost}"
        return text

    def _obey(self, command: str, rest: str) -> None:
        if command == "/attach":
            self._attach(rest)
        elif command == "/undo":
            self._undo()
        elif command == "/cost":
            terminal.note(f"so far: {self.cost()}")
        elif command == "/help":
            fence = {keyboard.FENCE: "on a line of its own, opens and closes several lines"}
            for name, about in {**keyboard.COMMANDS, **fence}.items():
                terminal.note(f"{name:8} {about}")
        else:
            terminal.complain(f"there is no {command}; see /help, or start the line with a space")

    def _attach(self, rest: str) -> None:
        loaded = attachments.load(_attachments_in(rest), self._args.encoding)
        can_upload = inputs.can_upload(self._args)
        self._waiting += attachments.as_parts(loaded, self._client, can_upload=can_upload)
        terminal.inform(f"{', '.join(item.name for item in loaded)}: goes with the next message")

    def _undo(self) -> None:
        if self._waiting:
            self._waiting = []
            terminal.inform("dropped the attachments")
        elif self._drop_last_exchange():
            terminal.inform("dropped the last exchange")
        else:
            terminal.note("there is nothing to undo")

    def _drop_last_exchange(self) -> bool:
        history = self._chats[-1].history
        question = task_index(history)
        if not history or history[question].get("role") == "model":
            return False
        self._start_chat(history[:question])
        self._save()
        return True

    def _send(self, text: str) -> None:
        attached = self._waiting
        chat = self._chats[-1]
        known_repairs = len(chat.repairs)
        stream = chat.stream([*attached, {"text": text}])
        self.has_sent = True
        printer, media = display.Printer(), MediaFiles()
        try:
            with_thoughts = bool(self._options.get("include_thoughts"))
            display.follow(stream, printer.write, with_thoughts=with_thoughts)
            self._deliver(stream, printer, media)
        except GeminiError:
            self._deliver(stream, printer, media)
            raise
        except KeyboardInterrupt:
            self._save()  # The chat may have taken the exchange just before.
            self._deliver(stream, printer, media)
            raise
        finally:
            for repair in chat.repairs[known_repairs:]:
                terminal.note(repair)
        if printer.failure is not None:
            raise printer.failure
        reply = stream.reply.raise_for_stop()
        if misfit := self._check.misfit(reply, reply.text):
            self._drop_last_exchange()
            self._waiting = attached
            raise misfit

    def _deliver(self, stream: Stream, printer: display.Printer, media: MediaFiles) -> None:
        """Save and show what came, whole or not. If Ctrl-C cuts this short, it can run again."""
        reply = display.outcome(stream)
        if reply is None:
            return
        is_saved = False
        if reply.ok:
            self._waiting = []
            is_saved = self._save()
        media.save_new(reply)
        output = media.with_unsaved(reply.text)
        if not printer.finish(output) and not is_saved:
            terminal.note_lines(output)
        media.announce()
        display.report(reply)

    def _start_chat(self, history: list[Json]) -> None:
        self._chats.append(self._client.chat(self._args.model, history=history, **self._options))

    def _save(self) -> bool:
        """Write the history to the file, a message to a line. Return whether that worked."""
        if self._args.file is None:
            return False
        self._file_is_behind = True
        lines = map(json.JSONEncoder(ensure_ascii=False).encode, self._chats[-1].history)
        text = "[\n" + ",\n".join(lines) + "\n]"
        self._file_is_behind = not try_to_save("the chat", self._args.file, text, private=True)
        return not self._file_is_behind


def _attachments_in(line: str) -> list[arguments.Attachment]:
    """Read the rest of an /attach line as a shell would: with quotes, ~ and patterns."""
    if os.path.exists(line):
        return [arguments.Attachment(line)]
    words = shell.split(line, "the names after /attach")
    if not words or "-" in words:
        raise InvalidRequest("/attach needs the name of a file, as in /attach notes.txt")

    mime_type = None
    kinds = ("application/", "audio/", "image/", "text/", "video/")
    ends_with_a_file = os.path.exists(shell.expand(words[-1])[0])
    if len(words) > 1 and words[-1].startswith(kinds) and not ends_with_a_file:
        mime_type = words.pop()
    names = [name for word in words for name in shell.expand(word)]
    return [arguments.Attachment(name, mime_type) for name in names]
