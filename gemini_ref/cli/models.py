"""`models`."""

from __future__ import annotations

import argparse

from .._rules import profiles
from . import _arguments as arguments
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "list the known models and what they accept (offline)"
EXAMPLES = ["gemini-ref models", "gemini-ref models gemini-3.5-flash --vertex --json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: every model")
    arguments.add_offline(parser)


def run(args: argparse.Namespace) -> int:
    tables, backend = inputs.tables(args), "vertex" if args.vertex else "developer"
    names = args.models or [row["id"] for row in tables["models"]["rows"]]
    found = [profiles.profile(name, backend=backend, tables=tables) for name in names]
    if args.json:
        terminal.write_json([profile._asdict() for profile in found])
        return 0
    rows = []
    for model in found:
        notes = {
            "not in the table; window assumed": not model.known,
            "long decode in one shared window": model.hop_limit,
            f"served by {model.served_by}": model.served_by,
            f"retires {model.retires} or later": model.retires,
        }
        limits = [f"{n:,}" if n else "unknown" for n in (model.input_limit, model.output_limit)]
        levels = " ".join(model.thinking_levels or ["budget" if model.known else "unknown"]).lower()
        flags = ["yes" if flag else "no" for flag in (model.sampling, model.explicit_cache)]
        rows.append([model.id, *limits, levels, *flags, "; ".join(n for n in notes if notes[n])])
    terminal.write_table(
        ["Model", "Input", "Output", "Thinking", "Sampling", "Cache", "Notes"], rows
    )
    return 0
