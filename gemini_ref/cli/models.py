"""`gemini-ref models`: what the models table says of each model."""

import argparse

from .._rules import profiles
from . import _arguments as arguments
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "list the known models and what they accept (offline)"
EXAMPLES = ["gemini-ref models", "gemini-ref models gemini-3.5-flash --vertex --json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand's arguments."""
    about = "default: every model"
    parser.add_argument("models", nargs="*", type=arguments.not_empty, metavar="MODEL", help=about)
    arguments.add_offline(parser)


def run(args: argparse.Namespace) -> int:
    """Print a line for each model, or its whole profile as JSON."""
    tables = inputs.tables(args)
    backend = "vertex" if args.vertex else "developer"
    names = args.models or [row["id"] for row in tables["models"]["rows"]]
    found = [profiles.profile(name, backend=backend, tables=tables) for name in names]
    if args.json:
        terminal.write_json([model._asdict() for model in found])
    else:
        heading = ["Model", "Input", "Output", "Thinking", "Sampling", "Cache", "Notes"]
        terminal.write_table(heading, [_row(model) for model in found])
    return 0


def _row(model: profiles.Profile) -> list[str]:
    limits = [f"{n:,}" if n else "unknown" for n in (model.input_limit, model.output_limit)]
    if not model.known:
        return [model.id, *limits, *["unknown"] * 3, "not in the table; window assumed"]
    notes = []
    if model.hop_limit:
        notes.append("long decode in one shared window")
    if model.served_by:
        notes.append(f"served by {model.served_by}")
    if model.retires:
        notes.append(f"retires {model.retires} or later")
    if model.unconfirmed:
        notes.append(f"unconfirmed: {', '.join(model.unconfirmed)}")
    levels = "unknown"
    if model.thinking_levels is not None:
        levels = " ".join(model.thinking_levels or ["budget"]).lower()
    flags = ["yes" if flag else "no" for flag in (model.sampling, model.explicit_cache)]
    return [model.id, *limits, levels, *flags, "; ".join(notes)]
