"""`demo`: the real client against the simulator, over HTTP on loopback."""

from __future__ import annotations

import argparse

from .._client import Client
from .._errors import NetworkError
from .._turn.events import Progress, Text
from ..testing import Simulator
from ._arguments import DEFAULT_MODEL
from ._display import summary
from ._terminal import write

ABOUT = "watch the client handle faults, with no key"
EXAMPLES = ["gemini-ref demo"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    with Simulator() as gemini, gemini.client(backoff=0.3) as client:
        write(
            f"The real client talks over HTTP to a simulator at {gemini.url}.\n"
            "The answers and token counts are scripted: nothing goes to Google or is billed.\n"
        )
        write("\n1. A streamed answer, and what it would cost\n   ")
        gemini.reply(
            "Air scatters blue light more than red, so blue reaches you from all over the sky.",
            thoughts="The question is about Rayleigh scattering.",
            pause=0.04,
        )
        _show(client, "Why is the sky blue?")

        write("\n2. An overloaded server is retried\n   ")
        gemini.error(503, "The model is overloaded.")
        gemini.reply("This is the second attempt, and you see it only once.", pause=0.04)
        _show(client, "Are you there?")

        write("\n3. A stream that is cut is an error, never a short answer\n   ")
        gemini.cut("The three primary colours are red, yel")
        try:
            _show(client, "Name the primary colours.")
        except NetworkError as error:
            kept = error.partial.text if error.partial else ""
            write(f"\n   NetworkError: {error}\n   error.partial.text keeps {kept!r}\n")

        write("\n4. A 200,000-token answer takes several hops, and survives a dropped connection\n")
        return 0 if _long_decode(gemini, client) else 1


def _show(client: Client, prompt: str) -> None:
    with client.stream(DEFAULT_MODEL, prompt) as stream:
        for event in stream:
            if isinstance(event, Text):
                write(event.text)
            elif isinstance(event, Progress):
                write(f"({event.error} Retry {event.retry} in {event.wait:.1f} s.)\n   ")
    write(f"\n   {summary(stream.reply)}\n")


def _long_decode(gemini: Simulator, client: Client) -> bool:
    scripted = gemini.long_answer(200_000, drops=[100_000], prompt_tokens=1_000)
    pieces, hop = [], 0
    with client.stream("gemini-4-argon", "Count.", max_output_tokens=262_144) as stream:
        for event in stream:
            if isinstance(event, Text):
                pieces.append(event.text)
            elif isinstance(event, Progress) and event.error:
                write(f"   dropped; resuming from the checkpoint at {event.tokens:,} tokens\n")
            elif isinstance(event, Progress) and event.hop > hop:
                hop = event.hop
                write(f"   hop {hop}\n")
    whole = "".join(pieces) == scripted.text
    verdict = "nothing lost or repeated" if whole else "NOT the scripted text"
    write(f"   {len(stream.reply.text):,} characters: {verdict}\n   {summary(stream.reply)}\n")
    return whole
