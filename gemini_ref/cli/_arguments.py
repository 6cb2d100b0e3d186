"""Arguments that several subcommands take, and the types of their values."""

import argparse
import codecs
import os
import re
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from .._rules.tables import BUNDLED
from . import _shell as shell

DEFAULT_MODEL: str = BUNDLED["models"]["default"]
STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0")


class Attachment(NamedTuple):
    """A file, a URI or "-" as it was typed, and its MIME type if one was given."""

    name: str
    mime_type: str | None = None


def add_prompt(parser: argparse.ArgumentParser) -> None:
    """Add the prompt and its attachments, which `_inputs.contents` reads."""
    add = parser.add_argument
    add("prompt", nargs="*", action="extend", default=[], help="piped input goes before it")
    add(
        "-a",
        "--attach",
        nargs="+",
        action=_Attach,
        default=[],
        metavar="FILE",
        help="files, URIs, or - for standard input",
    )
    add(
        "--at",
        "--attach-as",
        nargs=2,
        action=_AttachAs,
        metavar=("FILE", "TYPE"),
        help="attach with a MIME type, such as image/png",
    )
    add_encoding(parser)


def add_encoding(parser: argparse.ArgumentParser) -> None:
    """Add --encoding, for the text of files and pipes."""
    about = "of piped and attached text, such as cp1252 or utf-16; default: utf-8"
    parser.add_argument("--encoding", type=_encoding, default="utf-8", help=about)


def add_connection(parser: argparse.ArgumentParser) -> None:
    """Add the model and the server, which `_inputs.client` reads."""
    add = parser.add_argument
    add("-m", "--model", default=DEFAULT_MODEL, help=f"default: {DEFAULT_MODEL}")
    add("--vertex", metavar="PROJECT", help="use Vertex, with the token in GEMINI_REF_VERTEX_TOKEN")
    about = "get that token from this command, and again when it expires"
    add("--token-command", metavar="COMMAND", help=about)
    add("--location", help="the Vertex location; default: global")
    add(
        "--express",
        action="store_true",
        help="use Vertex's express mode, with the key in GEMINI_REF_VERTEX_KEY",
    )
    add("--base-url", type=not_empty, metavar="URL", help="another server")
    add("--timeout", type=float, metavar="SECONDS", help="for one request; default: 1200")
    add_tables(parser)


def add_generation(parser: argparse.ArgumentParser) -> None:
    """Add the connection, -q, and the options of a call, which `_inputs.options` reads."""
    add_connection(parser)
    add = parser.add_argument
    system = parser.add_mutually_exclusive_group()
    system.add_argument("-s", "--system", metavar="TEXT", help="the system instruction")
    system.add_argument("--system-file", metavar="FILE", help="the same, from a file")
    add("-t", "--thinking", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max")
    add("--max-tokens", type=count, metavar="N", help="the budget for thinking and output")
    add("--schema", help="answer in JSON that fits this JSON Schema: a file, or the schema itself")
    add("--search", action="store_true", help="use Google Search, and list the sources")
    add("--code", action="store_true", help="let the model run Python on Google's servers")
    add(
        "-o",
        "--option",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="any option of a call, as in -o temperature 0.2; lists and objects are JSON",
    )
    add("-q", "--quiet", action="store_true", help="show no progress, sources, usage or cost")


def add_offline(parser: argparse.ArgumentParser) -> None:
    """Add what the subcommands that only read the tables have in common."""
    parser.add_argument("--vertex", action="store_true", help="for Vertex")
    add_tables(parser)
    add_json(parser)


def add_tables(parser: argparse.ArgumentParser) -> None:
    """Add --tables, which `_inputs.tables` reads."""
    about = "a folder with your own prices.json, models.json or thinking.json"
    parser.add_argument("--tables", type=Path, metavar="FOLDER", help=about)


def add_json(parser: argparse.ArgumentParser) -> None:
    """Add --json. With it, `main` prints an object for an error too."""
    parser.add_argument("--json", action="store_true", help="print JSON, for an error too")


class _Attach(argparse.Action):
    """Sorts the words after -a into attachments and the prompt.

    The shell turns `-a *.py review` into `-a a.py b.py review`. So the words are attachments for
    as long as they name files, and the rest is the prompt. Where that could be wrong, it refuses.
    """

    def __call__(self, parser: Any, args: Any, values: Any, flag: str | None = None) -> None:
        end = 1
        while end < len(values) and _can_be_attached(shell.expand(values[end])[0]):
            end += 1
        names = [name for word in values[:end] for name in shell.expand(word)]
        words = values[end:]

        advice = "put the prompt first, or put -- before it"
        prompt_is_clear = bool(args.prompt) or (len(words) == 1 and " " in words[0])
        if len(names) > 1 and names[-1].isalpha() and not prompt_is_clear:
            message = f"{names[-1]!r} could be a file or a word of the prompt; {advice}"
            raise argparse.ArgumentError(self, message)
        if words and (args.prompt or _may_open_with_a_file(words, names)):
            message = f"{words[0]!r} does not exist. If it is no file's name, {advice}"
            raise argparse.ArgumentError(self, message)

        args.attach = [*args.attach, *map(Attachment, names)]
        args.prompt = [*args.prompt, *words]


def _may_open_with_a_file(words: list[str], attached: list[str]) -> bool:
    """Whether the first of the words after the attachments may be a file's name with a slip."""
    looks_like_one = re.fullmatch(r"\S*\.[A-Za-z]\w*|\S*[*/]\S*", words[0])
    # A prompt is one word in quotes, or several without, and the files come before it.
    is_partly_quoted = len(words) > 1 and any(" " in word for word in words)
    has_more_files = any(
        os.path.isfile(word) and not word.isalpha() and word not in attached for word in words
    )
    return bool(looks_like_one) or is_partly_quoted or has_more_files


class _AttachAs(argparse.Action):
    def __call__(self, parser: Any, args: Any, values: Any, flag: str | None = None) -> None:
        pattern, mime_type = values
        found = [Attachment(name, mime_type) for name in shell.expand(pattern)]
        args.attach = [*args.attach, *found]


def is_uri(name: str) -> bool:
    """Return whether the name of an attachment is a URI rather than a path."""
    return re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]+://.+", name) is not None


def _can_be_attached(word: str) -> bool:
    return word == "-" or os.path.lexists(word) or (is_uri(word) and " " not in word)


def whole_number(low: int, high: int) -> Callable[[str], int]:
    """Return an argument type for a number in a range, written as 1000, 1,000 or 1_000."""

    def number(text: str) -> int:
        if re.fullmatch(r"[0-9]{1,18}|[0-9]{1,3}([,_][0-9]{3}){1,5}", text):
            value = int(text.replace(",", ""))
            if low <= value <= high:
                return value
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high:,}")

    return number


count = whole_number(0, 10**15)
positive = whole_number(1, 3600)
port = whole_number(0, 65535)


def not_empty(text: str) -> str:
    """The argument type that refuses an unset shell variable, which would mean the default."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _encoding(name: str) -> str:
    try:
        "text".encode(name)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{name!r} is not an encoding such as cp1252") from None
    return codecs.lookup(name).name


def day(text: str) -> date:
    """The argument type for a date."""
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2027-01-01") from None
