"""The subcommands. Each is the file of its name, with `EXAMPLES`, `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib

from .._version import __version__

_COMMANDS = {
    "ask": "ask one question; usage and cost go to standard error",
    "chat": "hold a conversation, one line for each message",
    "count": "count the tokens of a prompt",
    "cost": "price a request, and compare models and dates (offline)",
    "thinking": "show what a thinking level sends, and why (offline)",
    "models": "list the known models and what they accept (offline)",
    "demo": "watch the client handle faults, with no key",
    "serve": "run the simulator on loopback, for any client",
    "conform": "grade a client against the conformance suite",
    "check-live": "check our assumptions against the service, for a few cents",
}


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """Return the parser. With `only`, no other subcommand is imported, which starts faster."""
    parser = argparse.ArgumentParser(
        prog="gemini-ref",
        description="Call Google's Gemini API, price it, or test a client of it.",
        epilog="Start with 'gemini-ref demo', which needs no key. Each command has --help.",
    )
    parser.add_argument("--version", action="version", version=f"gemini-ref {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, about in _COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=about,
            description=f"{about[0].upper()}{about[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if only in (None, name):
            module = importlib.import_module("." + name.replace("-", "_"), __package__)
            subparser.epilog = "examples:\n" + "\n".join(f"  {line}" for line in module.EXAMPLES)
            subparser.set_defaults(run=module.run)
            module.add_arguments(subparser)
    return parser
