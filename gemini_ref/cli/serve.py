"""`serve`."""

from __future__ import annotations

import argparse
import time

from .._simulator.server import Refusal, Request, Response
from ..testing import Simulator
from . import _arguments as arguments
from . import _terminal as terminal


class _LoggingSimulator(Simulator):
    def handle(self, request: Request) -> Response:
        line = f"{request.method} {request.path}"
        try:
            response = super().handle(request)
        except Refusal as refusal:
            terminal.note(f"{line} {refusal.code} {refusal}")
            raise
        terminal.note(f"{line} {response.status}")
        return response


ABOUT = "run the simulator on loopback, for any client"
EXAMPLES = ["gemini-ref serve --port 8080"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=arguments.port, default=0, help="default: a free one")


def run(args: argparse.Namespace) -> int:
    with _LoggingSimulator(args.port, keep_requests=False) as simulator:
        terminal.write(f"{simulator.url}\n")
        terminal.note("Use that as a client's base URL, with any dummy key. Answers are scripted.")
        while True:
            time.sleep(3600)
