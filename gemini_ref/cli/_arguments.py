"""Arguments that several subcommands take, and the types of their values."""

from __future__ import annotations

import argparse
import re
from datetime import date
from pathlib import Path
from typing import Any

DEFAULT_MODEL = "gemini-3.8-flash"


def add_prompt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="*", help="piped input goes before it")
    parser.add_argument(
        "-a", "--attach", action="append", default=[], metavar="FILE", help="a file or a URI"
    )


def add_connection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--model", default=DEFAULT_MODEL, help="default: %(default)s")
    add("--vertex", metavar="PROJECT", help="use Vertex, with the token in GEMINI_REF_VERTEX_TOKEN")
    add("--location", help="the Vertex location; default: global")
    add("--base-url", metavar="URL", help="another server")
    add("--timeout", type=float, metavar="SECONDS", help="for one request; default: 1200")
    add_tables(parser)


def add_generation(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)
    add = parser.add_argument
    system = parser.add_mutually_exclusive_group().add_argument
    system("-s", "--system", metavar="TEXT", help="the system instruction")
    system("--system-file", type=Path, metavar="FILE", help="the same, from a file")
    add("-t", "--thinking", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max")
    add("--max-tokens", type=count, metavar="N", help="the budget for thinking and output")
    add("--schema", type=Path, metavar="FILE", help="answer in JSON that fits this JSON Schema")
    add("--search", action="store_true", help="use Google Search, and list the sources")


def add_offline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--vertex", action="store_true", help="for Vertex")
    add_tables(parser)
    add_json(parser)


def add_tables(parser: argparse.ArgumentParser) -> None:
    about = "a folder with your own prices.json, models.json or thinking.json"
    parser.add_argument("--tables", type=Path, metavar="FOLDER", help=about)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _whole(low: int, high: int) -> Any:
    def number(text: str) -> int:
        if re.fullmatch(r"[0-9]{1,15}|[0-9]{1,3}([,_][0-9]{3}){1,4}", text):
            value = int(text.replace(",", ""))
            if low <= value <= high:
                return value
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high:,}")

    return number


count, positive, port = _whole(0, 10**15), _whole(1, 3600), _whole(0, 65535)


def day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2027-01-01") from None
