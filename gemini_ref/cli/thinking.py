"""`thinking`."""

from __future__ import annotations

import argparse
import json

from .._rules import lookup
from ..thinking import find_row
from . import _arguments as arguments
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "show what a thinking level sends, and why (offline)"
EXAMPLES = ["gemini-ref thinking gemini-3.8-flash minimal", "gemini-ref thinking gemini-2.5-flash"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("level", nargs="?", metavar="LEVEL", help="default: every level")
    parser.add_argument("--force", choices=("level", "budget"), help="the field to send")
    arguments.add_tables(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    tables = inputs.tables(args)
    levels = [args.level.lower()] if args.level else ["off", *tables["thinking"]["levels"]]
    sends = {
        level: lookup.thinking_config(args.model, level, force=args.force, tables=tables)
        for level in levels
    }
    row = find_row(tables["thinking"], args.model)
    scale = tables["thinking"]["scales"].get(row["scale"])
    takes = "no thinkingConfig"
    if scale:
        takes = f"{scale['field']} {', '.join(map(str, dict.fromkeys(scale['values'].values())))}"
    why = f'The id falls under "{row["name"]}", where the table sends {takes}.'
    if args.force:
        why += f" --force asks for a {args.force}."
    if row.get("default"):
        why += f" With nothing sent, the model thinks at {row['default']}."
    if args.json:
        about = {name: row.get(name) for name in ("default", "source", "read")}
        terminal.write_json({"model": args.model, "sends": sends, "why": why, **about})
        return 0
    rows = [[level, json.dumps(config) if config else "nothing"] for level, config in sends.items()]
    terminal.write_table(["Level", "thinkingConfig sent"], rows)
    terminal.write(f"\n{why}\nSource: {row.get('source')}, read {row.get('read')}.\n")
    return 0
