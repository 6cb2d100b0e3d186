"""`count`: the size of the prompt that `ask` would send with the same arguments."""

import argparse

from . import _arguments as arguments
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "count the tokens of a prompt"
EXAMPLES = ['gemini-ref count "Hello"', "gemini-ref count -a report.pdf"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `count`."""
    arguments.add_prompt(parser)
    arguments.add_generation(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    """Print the number of tokens."""
    options = inputs.options(args)
    with inputs.client(args) as client:
        contents = inputs.contents(args, client, options)
        tokens = client.count_tokens(args.model, contents, **options)
    if args.json:
        terminal.write_json({"model": args.model, "total_tokens": tokens})
    else:
        terminal.write(f"{tokens}\n")
    return 0
