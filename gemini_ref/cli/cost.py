"""`gemini-ref cost`: what an answer of a given size would cost, by model and date."""

import argparse
from datetime import date, datetime, timezone

from .._errors import InvalidRequest
from .._rules import lookup, profiles
from .._rules.tables import Tables
from ..pricing import Cost, Item
from ..wire import Json
from . import _arguments as arguments
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "price a request, and compare models and dates (offline)"
EXAMPLES = [
    "gemini-ref cost --input 10000 --output 2000",
    "gemini-ref cost gemini-3.8-flash gemini-helium --at 2026-12-31 --at 2027-01-01",
    "gemini-ref cost gemini-4-carbon --input 1000 --output 300000",
]
_MOST_HOPS = 1000  # A whole window takes 16. Only a table with no limits allows more.
_COUNTS = {
    "input": "prompt tokens, cached ones included",
    "cached": "how many of them are cached",
    "output": "answer and thinking tokens; a long answer is priced hop by hop",
    "image_output": "tokens of generated images, besides those",
    "searches": "Google Search queries",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand's arguments."""
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: every model")
    for name, about in _COUNTS.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, type=arguments.count, metavar="N", help=about)
    parser.add_argument(
        "--at", type=arguments.day, action="append", metavar="DATE", help="default: today"
    )
    parser.add_argument("--tier", type=str.lower, choices=("standard", "flex", "batch", "priority"))
    parser.add_argument("--location", default="global", help="the Vertex location")
    arguments.add_offline(parser)


def run(args: argparse.Namespace) -> int:
    """Print the cost for each model and date, and its items if there is only one."""
    tables = inputs.tables(args)
    _settle_counts(args)
    backend = "vertex" if args.vertex else "developer"
    if args.location != "global" and not args.vertex:
        raise InvalidRequest("--location is for Vertex; add --vertex")
    days = args.at or [datetime.now(timezone.utc).date()]
    models = args.models or _priced_models(tables, backend, days)
    found = {model: profiles.profile(model, backend=backend, tables=tables) for model in models}
    hops = {model: _hops(found[model], args) for model in models}

    def price(model: str, day: date) -> Cost:
        total = Cost()
        for index, usage in enumerate(hops[model]):  # COST-10: each hop is its own request.
            total += lookup.cost(
                model,
                usage,
                day,
                backend=backend,
                location=args.location,
                tier=args.tier,
                search_queries=args.searches if index == 0 else 0,
                tables=tables,
            )
        return total

    costs = {(model, day): price(model, day) for model in models for day in days}
    if args.json:
        terminal.write_json(
            [
                {"model": model, "at": str(day), "hops": len(hops[model]), **cost.to_dict()}
                for (model, day), cost in costs.items()
            ]
        )
        return 0

    terminal.write(f"{_heading(args)}\n\n")
    heading = ["Model", *map(str, days)]
    rows = [[model, *(str(costs[model, day]) for day in days)] for model in models]
    notes = [_note(found[model], args, len(hops[model])) for model in models]
    if any(notes):
        heading.append("Notes")
        rows = [[*row, note] for row, note in zip(rows, notes, strict=True)]
    terminal.write_table(heading, rows)
    if len(costs) == 1:
        terminal.write("\n")
        items = [_item_row(item) for item in costs[models[0], days[0]].items]
        terminal.write_table(["Item", "Quantity", "Rate", "Amount"], items)
    return 0


def _settle_counts(args: argparse.Namespace) -> None:
    """Make each count that was not given 0. With none at all, price a typical answer."""
    if all(getattr(args, name) is None for name in _COUNTS):
        args.input, args.output = 10_000, 1_000
    for name in _COUNTS:
        setattr(args, name, getattr(args, name) or 0)
    if args.cached > args.input:
        raise InvalidRequest("--cached is a part of --input, so it cannot be more")


def _priced_models(tables: Tables, backend: str, days: list[date]) -> list[str]:
    """Return the models that have a row on each of the days, in the table's order."""
    named = [name for row in tables["prices"]["rows"] for name in row["models"]]
    models = []
    for name in dict.fromkeys(named):
        try:
            for day in days:
                lookup.cost(name, {}, day, backend=backend, tables=tables)
        except InvalidRequest:
            continue
        models.append(name)
    return models


def _hops(model: profiles.Profile, args: argparse.Namespace) -> list[Json]:
    """Return the `usageMetadata` of each request that a streamed answer of this size takes.

    Each hop after the first has the prompt and all earlier output as its input. Recorded hops got
    no cache discount on that, so none is assumed.
    """
    per_hop = args.output
    if model.hop_limit and _fits(model, args):
        per_hop = min(model.hop_limit["streamed"], args.output)
    if args.output > per_hop * _MOST_HOPS:
        raise InvalidRequest(f"--output would take {model.id} more than {_MOST_HOPS:,} hops")
    first = {
        "promptTokenCount": args.input,
        "cachedContentTokenCount": args.cached,
        "candidatesTokenCount": per_hop + args.image_output,
        "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": args.image_output}],
    }
    hops: list[Json] = [first]
    written = per_hop
    while written < args.output:
        more = min(per_hop, args.output - written)
        hops.append({"promptTokenCount": args.input + written, "candidatesTokenCount": more})
        written += more
    return hops


def _fits(model: profiles.Profile, args: argparse.Namespace) -> bool:
    """Whether one answer can be this large, as far as the model's limits are known."""
    if not model.known:
        return True
    in_window = args.input + args.output if model.shared_window else args.input
    if model.input_limit and in_window > model.input_limit:
        return False
    return not model.output_limit or args.output <= model.output_limit


def _note(model: profiles.Profile, args: argparse.Namespace, hops: int) -> str:
    if not _fits(model, args):
        return "too large for one answer; priced as if it were one request"
    if hops > 1:
        return f"{hops} hops, each billed for all before it"
    return ""


def _heading(args: argparse.Namespace) -> str:
    counts = f"{args.input:,} tokens in ({args.cached:,} cached), {args.output:,} out"
    if args.image_output:
        counts += f", {args.image_output:,} of images"
    if args.searches:
        counts += f", {args.searches:,} searches"
    where = f"Vertex in {args.location}" if args.vertex else "Developer API"
    return f"One answer: {counts}; {args.tier or 'standard'} tier, {where}."


def _item_row(item: Item) -> list[str]:
    quantity = f"{item.quantity:,} {item.unit}"
    if item.rate is None:
        return [item.name, quantity, "unknown", "unknown"]
    per = "million" if item.unit == "tokens" else "thousand"
    return [item.name, quantity, f"${item.rate:f} per {per}", f"${item.amount:f}"]
