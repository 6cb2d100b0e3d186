"""`gemini-ref thinking`: what each thinking level sends to a model, and why."""

import argparse
import json

from .._rules import lookup
from .._rules.tables import Table
from ..thinking import find_row
from . import _arguments as arguments
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "show what a thinking level sends, and why (offline)"
EXAMPLES = ["gemini-ref thinking gemini-3.8-flash minimal", "gemini-ref thinking gemini-2.5-flash"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand's arguments."""
    parser.add_argument("model", type=arguments.not_empty, metavar="MODEL")
    parser.add_argument("level", nargs="?", metavar="LEVEL", help="default: every level")
    parser.add_argument("--force", choices=("level", "budget"), help="the field to send")
    arguments.add_tables(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    """Print the `thinkingConfig` for one level or for all, and the row that decided it."""
    tables = inputs.tables(args)
    levels = ["off", *tables["thinking"]["levels"]]
    if args.level is not None:
        levels = [args.level.lower()]
    sends = {
        level: lookup.thinking_config(args.model, level, force=args.force, tables=tables)
        for level in levels
    }
    row = find_row(tables["thinking"], args.model)  # The look-ups above have found it.
    why = _explain(tables["thinking"], row, args.force)
    if args.json:
        about = {name: row.get(name) for name in ("default", "source", "read")}
        terminal.write_json({"model": args.model, "sends": sends, "why": why, **about})
        return 0
    rows = [[level, json.dumps(config) if config else "nothing"] for level, config in sends.items()]
    terminal.write_table(["Level", "thinkingConfig sent"], rows)
    terminal.write(f"\n{why}\n")
    if "source" in row and "read" in row:
        terminal.write(f"Source: {row['source']}, read {row['read']}.\n")
    return 0


def _explain(table: Table, row: Table, force: str | None) -> str:
    takes = "no thinkingConfig"
    if row["scale"] is not None:
        scale = table["scales"][row["scale"]]
        distinct = dict.fromkeys(scale["values"].values())
        takes = f"{scale['field']} {', '.join(map(str, distinct))}"
    why = f'The id falls under "{row["name"]}", where the table sends {takes}.'
    if force:
        why += f" --force asks for a {force}."
    if row.get("default"):
        why += f" With nothing sent, the model thinks at {row['default']}."
    return why
