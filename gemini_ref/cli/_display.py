"""Shows a turn: its text as it comes, progress while there is none, and then what it cost."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable

from .._errors import InvalidRequest
from .._http.stream import Stream
from .._turn.events import Progress, Text
from .._turn.reply import Reply
from ..pricing import Cost
from ..wire import Json
from . import _terminal as terminal

_QUIET_SECONDS = 0.5  # Progress shows once the answer has been silent for this long.


def follow(stream: Stream, head: str = "", *, show_text: bool = True) -> Reply:
    """Show `head`, then a stream. However that ends, the text is left on a finished line."""
    start = last_text = time.monotonic()
    progress, spent, ending = Progress(1, 0), "", "\n"
    priced_at = 0.0

    def line() -> str:
        now = time.monotonic()
        if now - last_text < _QUIET_SECONDS:
            return ""
        return f"hop {progress.hop}, {progress.tokens:,} tokens, {now - start:.0f} s{spent}"

    try:
        with stream, terminal.ticking(line):
            for event in itertools.chain([Text(head)] if head else [], stream):
                if isinstance(event, Text) and show_text:
                    last_text, ending = time.monotonic(), event.text[-1]
                    terminal.write(event.text)
                elif isinstance(event, Progress):
                    progress = event
                    if event.tokens and time.monotonic() - priced_at > 0.1:
                        spent, priced_at = f", {price(stream.cost)} so far", time.monotonic()
                    if event.error is not None:
                        terminal.status(f"retry {event.retry} in {event.wait:.0f} s: {event.error}")
                        last_text = time.monotonic() + event.wait
    finally:
        if ending != "\n":
            terminal.write("\n")
    return stream.reply


def price(cost: Callable[[], Cost]) -> str:
    try:
        return str(cost())
    except InvalidRequest:
        return "cost unknown (the model is not in the price table)"


def summary(reply: Reply) -> str:
    usage = reply.usage
    counts = {
        "cached": usage.cached_tokens,
        "thinking": usage.reasoning_tokens,
        "tool use": usage.tool_use_tokens,
        "hops": reply.hops if reply.hops > 1 else 0,
    }
    items = [f"{usage.input_tokens:,} tokens in", f"{usage.output_tokens:,} out"]
    items += [f"{count:,} {name}" for name, count in counts.items() if count]
    line = f"{', '.join(items)}: {price(reply.cost)}"
    if lost := reply.discarded_usage.total_tokens:
        also = f"{lost:,} tokens of failed attempts may be billed: {price(reply.discarded_cost)}"
        return f"{line}; {also}" if usage.total_tokens else also
    return line


def report(reply: Reply) -> None:
    """Write the sources, usage and cost to standard error."""
    for number, source in enumerate(reply.sources, 1):
        terminal.note(f"[{number}] {source.title or ''} {source.uri or ''}")
    if reply.usage_metadata or reply.discarded_usage.total_tokens:
        terminal.note(summary(reply))


def cost_json(cost: Cost) -> Json:
    """Money is written as strings, which keeps it exact."""
    items = [
        {
            **item._asdict(),
            "rate": None if item.rate is None else f"{item.rate:f}",
            "amount": None if item.amount is None else f"{item.amount:f}",
        }
        for item in cost.items
    ]
    return {"total": f"{cost.total:f}", "complete": cost.complete, "items": items}


def reply_json(reply: Reply) -> Json:
    try:
        cost = cost_json(reply.cost())
    except InvalidRequest:
        cost = None
    return {
        "ok": reply.ok,
        "stop": reply.stop.value,
        "finish_reason": reply.finish_reason,
        "error_message": reply.error_message,
        "text": reply.text,
        "sources": [source._asdict() for source in reply.sources],
        "citations": [
            {**citation._asdict(), "sources": [source._asdict() for source in citation.sources]}
            for citation in reply.citations
        ],
        "hops": reply.hops,
        "usage": reply.usage._asdict(),
        "discarded_usage": reply.discarded_usage._asdict(),
        "cost": cost,
    }
