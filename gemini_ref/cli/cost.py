"""`cost`."""

from __future__ import annotations

import argparse
from datetime import datetime, timezone

from .._errors import InvalidRequest
from .._rules import lookup
from . import _arguments as arguments
from . import _display as display
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "price a request, and compare models and dates (offline)"
EXAMPLES = [
    "gemini-ref cost --input 10000 --output 2000",
    "gemini-ref cost gemini-3.8-flash gemini-4-argon --at 2026-12-31 --at 2027-01-01",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: every model")
    for name, about in (
        ("input", "prompt tokens, cached ones included"),
        ("cached", "how many of them are cached"),
        ("output", "answer and thinking tokens"),
        ("searches", "Google Search queries"),
    ):
        parser.add_argument(f"--{name}", type=arguments.count, metavar="N", help=about)
    parser.add_argument(
        "--at", type=arguments.day, action="append", metavar="DATE", help="default: today"
    )
    parser.add_argument("--tier", choices=("standard", "flex", "batch", "priority"))
    parser.add_argument("--location", default="global", help="the Vertex location")
    arguments.add_offline(parser)


def run(args: argparse.Namespace) -> int:
    tables, backend = inputs.tables(args), "vertex" if args.vertex else "developer"
    if args.location != "global" and not args.vertex:
        raise InvalidRequest("--location is for Vertex; add --vertex")
    counts = [args.input, args.cached, args.output, args.searches]
    if all(count is None for count in counts):
        counts = [10_000, 0, 1_000, 0]
    prompt, cached, output, searches = (count or 0 for count in counts)
    if cached > prompt:
        raise InvalidRequest(
            "--input includes the cached tokens, so it cannot be less than --cached"
        )
    usage = {
        "promptTokenCount": prompt,
        "cachedContentTokenCount": cached,
        "candidatesTokenCount": output,
    }
    rows = (row for row in tables["prices"]["rows"] if backend in row["backends"])
    models = args.models or list(dict.fromkeys(name for row in rows for name in row["models"]))
    days = args.at or [datetime.now(timezone.utc).date()]
    costs = {
        (model, day): lookup.cost(
            model, usage, day, backend=backend, location=args.location, tier=args.tier,
            search_queries=searches, tables=tables,
        )
        for model in models
        for day in days
    }  # fmt: skip
    if args.json:
        terminal.write_json(
            [{"model": m, "at": str(day), **display.cost_json(c)} for (m, day), c in costs.items()]
        )
        return 0
    terminal.write(
        f"One request: {prompt:,} tokens in ({cached:,} cached), {output:,} out"
        f"{f', {searches:,} searches' if searches else ''}; {args.tier or 'standard'} tier, "
        f"{f'Vertex in {args.location}' if args.vertex else 'Developer API'}.\n\n"
    )
    table = [[model, *(str(costs[model, day]) for day in days)] for model in models]
    terminal.write_table(["Model", *map(str, days)], table)
    if len(costs) == 1:
        terminal.write("\n")
        items = [
            [
                item["name"],
                f"{item['quantity']:,} {item['unit']}",
                f"${item['rate']} per {'million' if item['unit'] == 'tokens' else 'thousand'}"
                if item["rate"]
                else "unknown",
                f"${item['amount']}" if item["amount"] else "unknown",
            ]
            for item in display.cost_json(*costs.values())["items"]
        ]
        terminal.write_table(["Item", "Quantity", "Rate", "Amount"], items)
    return 0
