"""`chat`."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .._chat.chat import Chat
from .._errors import GeminiError, InvalidRequest
from .._files import write_atomically
from . import _arguments as arguments
from . import _display as display
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "hold a conversation, one line for each message"
EXAMPLES = ["gemini-ref chat", 'gemini-ref chat trip.json -s "You plan journeys."']


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, help="resume from this file, and save to it")
    arguments.add_generation(parser)


def run(args: argparse.Namespace) -> int:
    path = args.file
    if path and not os.access(path.resolve().parent, os.W_OK):
        raise InvalidRequest(f"cannot save to {path}: its folder is missing or read-only")
    history = inputs.read_json(path) if path and path.exists() and path.stat().st_size else []
    if not isinstance(history, list):
        raise InvalidRequest(f"{path} is not a saved chat, which is a list of messages")
    with inputs.client(args) as client:
        conversation = client.chat(args.model, history=history, **inputs.options(args))
        if sys.stdin.isatty():
            earlier = f", {len(history)} earlier messages" if history else ""
            terminal.note(f"{args.model}{earlier}. End with /exit.")
        for line in _lines():
            done = _send(conversation, line)
            if path:
                write_atomically(
                    path, json.dumps(conversation.history, indent=1, ensure_ascii=False)
                )
            if not done and not sys.stdin.isatty():
                return 1  # The lines that follow were written for an answer that did not come.
    if conversation.usage.total_tokens:
        lost = f"; failed attempts may add {display.price(conversation.discarded_cost)}"
        lost = lost if conversation.discarded_usage.total_tokens else ""
        terminal.note(f"in all: {display.price(conversation.cost)}{lost}")
    return 0


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.readline()
        except UnicodeDecodeError:
            raise InvalidRequest("the input is not UTF-8 text") from None
        if not line or line.strip() == "/exit":
            return
        if line.strip():
            yield line.strip()


def _send(conversation: Chat, line: str) -> bool:
    try:
        reply = display.follow(conversation.stream(line))
        display.report(reply)
        reply.raise_for_stop()
    except GeminiError as error:
        terminal.complain(f"{error} (this exchange is not kept)")
        return False
    return True
