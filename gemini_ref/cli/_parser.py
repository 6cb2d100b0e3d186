"""Finds the subcommands, and builds the parser of the command line.

Each is the file of its name in this folder, with `ABOUT`, `EXAMPLES`, `add_arguments` and `run`.
"""

import argparse
import importlib
import pkgutil
import sys
from typing import NoReturn

from .._errors import InvalidRequest
from .._version import __version__
from . import _terminal as terminal


class _Parser(argparse.ArgumentParser):
    """Raises for a mistake in the arguments, so that it is reported like any other mistake."""

    def error(self, message: str) -> NoReturn:
        raise InvalidRequest(f"{message} (see '{self.prog} --help')")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        terminal.end_output()  # The text of --help can meet a full disk or a closed pipe too.
        super().exit(status, message)


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """Return the parser. With `only`, no other subcommand is imported, which starts faster."""
    parser = _Parser(
        prog="gemini-ref",
        description="Call Google's Gemini API, price it, or test a client of it.",
        epilog="Start with 'gemini-ref demo', which needs no key. Each command has --help.",
    )
    parser.add_argument("--version", action="version", version=f"gemini-ref {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    files = pkgutil.iter_modules(sys.modules[__package__].__path__)
    names = [file.name.replace("_", "-") for file in files if not file.name.startswith("_")]
    if only in names:
        names = [only]
    for name in names:
        module = importlib.import_module("." + name.replace("-", "_"), __package__)
        subparser = commands.add_parser(
            name,
            help=module.ABOUT,
            description=f"{module.ABOUT[0].upper()}{module.ABOUT[1:]}.",
            epilog="examples:\n" + "\n".join(f"  {line}" for line in module.EXAMPLES),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(run=module.run)
        module.add_arguments(subparser)
    return parser
