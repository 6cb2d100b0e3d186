"""`demo`: five short scenes in which the real client talks to the simulator, over loopback."""

import argparse
import os
import tempfile

from .._client import Client
from .._errors import JobStopped, NetworkError
from .._rules.tables import BUNDLED
from .._turn.events import Progress, Text
from ..testing import Simulator
from ._arguments import DEFAULT_MODEL
from ._display import summary
from ._terminal import write

ABOUT = "watch the client handle faults, with no key"
EXAMPLES = ["gemini-ref demo"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing: the demo takes no arguments."""


def run(args: argparse.Namespace) -> int:
    """Play the scenes. The last two check their own outcome, and return 1 if it is wrong."""
    with Simulator() as gemini, gemini.client(backoff=0.3) as client:
        write(
            f"The real client talks over HTTP to a simulator at {gemini.url}.\n"
            "The answers and token counts are scripted: nothing goes to Google or is billed.\n"
        )
        _streamed_answer(gemini, client)
        _retry(gemini, client)
        _cut_stream(gemini, client)
        answer_is_whole = _long_answer(gemini, client)
        bought_once = _resumed_job(gemini, client)
    return 0 if answer_is_whole and bought_once else 1


def _streamed_answer(gemini: Simulator, client: Client) -> None:
    write("\n1. A streamed answer, and what it would cost\n   ")
    gemini.reply(
        "Air scatters blue light more than red, so blue reaches you from all over the sky.",
        thoughts="The question is about Rayleigh scattering.",
        pause=0.04,
    )
    _ask(client, "Why is the sky blue?")


def _retry(gemini: Simulator, client: Client) -> None:
    write("\n2. An overloaded server is retried\n   ")
    gemini.error(503, "The model is overloaded.")
    gemini.reply("This is the second attempt, and you see it only once.", pause=0.04)
    _ask(client, "Are you there?")


def _cut_stream(gemini: Simulator, client: Client) -> None:
    write("\n3. A stream that is cut is an error, never a short answer\n   ")
    gemini.cut("The three primary colours are red, yel")
    try:
        _ask(client, "Name the primary colours.")
    except NetworkError as error:
        write(f"\n   NetworkError: {error}\n")
        if error.partial is not None:
            write(f"   error.partial.text keeps {error.partial.text!r}\n")


def _ask(client: Client, prompt: str) -> None:
    """Show an answer as it streams, any retry on the way, and then its cost."""
    with client.stream(DEFAULT_MODEL, prompt) as stream:
        for event in stream:
            if isinstance(event, Text):
                write(event.text)
            elif isinstance(event, Progress) and event.error is not None:
                write(f"({event.error} Retry {event.retry} in {event.wait:.1f} s.)\n   ")
    write(f"\n   {summary(stream.reply)}\n")


def _long_answer(gemini: Simulator, client: Client) -> bool:
    """Return whether the text that was streamed is exactly the text that was scripted."""
    write("\n4. A 200,000-token answer takes several hops, and survives a dropped connection\n")
    scripted = gemini.long_answer(200_000, drops=[100_000])
    pieces = []
    hop = 0
    model = next(row["id"] for row in BUNDLED["models"]["rows"] if row["hop_limit"])
    with client.stream(model, "Count.", max_output_tokens=262_144) as stream:
        for event in stream:
            if isinstance(event, Text):
                pieces.append(event.text)
            elif isinstance(event, Progress) and event.error is not None:
                write(f"   dropped; resuming from the checkpoint at {event.tokens:,} tokens\n")
            elif isinstance(event, Progress) and event.hop > hop:
                hop = event.hop
                write(f"   hop {hop}\n")
    whole = "".join(pieces) == scripted.text
    verdict = "nothing lost or repeated" if whole else "NOT the scripted text"
    write(f"   {len(stream.reply.text):,} characters: {verdict}\n   {summary(stream.reply)}\n")
    return whole


def _resumed_job(gemini: Simulator, client: Client) -> bool:
    """Return whether every row got its own answer, and was bought exactly once."""
    write("\n5. A job of 40 prompts stops at its spending cap, and a second run finishes it\n")
    prompts = [f"Classify ticket {number}." for number in range(40)]
    usage = {"promptTokenCount": 1_000, "candidatesTokenCount": 200}
    gemini.answer_with(lambda request: gemini.reply(request.prompt.upper(), usage=usage))
    requests_before = len(gemini.requests)
    with tempfile.TemporaryDirectory() as folder:
        journal = os.path.join(folder, "tickets.db")
        try:  # One row at a time: the job would warn that so low a cap holds the others back.
            list(client.map(DEFAULT_MODEL, prompts, journal=journal, max_cost=0.04, concurrency=1))
        except JobStopped as stopped:
            write(f"   JobStopped: {stopped}\n")
        job = client.map(DEFAULT_MODEL, prompts, journal=journal, max_cost=10)
        results = list(job)
    reused = sum(result.reused for result in results)
    requests = len(gemini.requests) - requests_before
    answers = [result.reply.text for result in results if result.ok]
    once = requests == len(prompts) and answers == [prompt.upper() for prompt in prompts]
    verdict = "each bought once, and in order" if once else "NOT each bought once"
    write(f"   With a higher cap: {reused} rows from the journal and {len(results) - reused} new\n")
    write(f"   {requests} requests for {len(prompts)} rows: {verdict}; {job.cost()} in all\n")
    return once
