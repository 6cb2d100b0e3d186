"""`check-live`: tests this package's assumptions against whichever server the user's key reaches.

It makes about ten small requests. Long decode is not checked, since one hop costs over a dollar.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from .. import tools
from .._chat.results import tool_result
from .._client import Client
from .._errors import APIError, GeminiError
from .._turn.reply import Reply, Stop
from ..pricing import Cost
from . import _arguments as arguments
from . import _display as display
from . import _inputs as inputs
from . import _terminal as terminal

_PROMPT = "Reply with one short sentence."


class _Checks:
    """Each check returns whether the assumption in its docstring holds."""

    def __init__(self, client: Client, model: str) -> None:
        self.replies: list[Reply] = []
        self._client, self._model = client, model

    def stream(self) -> bool:
        """a stream ends with STOP, and its token counts add up"""
        reply = self._ask(_PROMPT)
        usage = reply.usage
        parts = usage.input_tokens + usage.output_tokens + usage.reasoning_tokens
        return reply.ok and usage.total_tokens == parts + usage.tool_use_tokens > 0

    def unary(self) -> bool:
        """a unary call answers, and the price table covers what it reports"""
        reply = self._ask(_PROMPT, unary=True)
        return reply.ok and reply.cost().complete

    def count(self) -> bool:
        """countTokens takes a system instruction, and counts it"""
        plain = self._client.count_tokens(self._model, _PROMPT)
        return self._client.count_tokens(self._model, _PROMPT, system="Be brief.") > plain > 0

    def length(self) -> bool:
        """a budget that runs out is reported as MAX_TOKENS"""
        return self._ask("Count to one hundred.", max_output_tokens=5).stop is Stop.LENGTH

    def schema(self) -> bool:
        """responseJsonSchema gives JSON that fits it"""
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
        answer = self._ask("Pick a number.", response_schema=schema).json()
        return isinstance(answer, dict) and isinstance(answer.get("n"), int)

    def calls(self) -> bool:
        """a call that is sent back with its id and signature is accepted"""

        def get_time(city: str) -> str:
            """Return the time in a city."""
            return "12:00"

        question = {"role": "user", "parts": [{"text": "What is the time in Oslo?"}]}
        declared = [tools.declaration(get_time)]
        must_call = {"functionCallingConfig": {"mode": "ANY"}}
        first = self._ask([question], tools=declared, tool_config=must_call)
        if first.stop is not Stop.TOOL_USE:
            return False
        results = {
            "role": "user",
            "parts": [tool_result(c, get_time("")) for c in first.tool_calls],
        }
        return self._ask([question, first.message, results], tools=declared).ok

    def unknown_field(self) -> bool:
        """an unknown field is a 400 in Google's error shape"""
        try:
            self._ask(_PROMPT, extra_body={"noSuchField": 1})
        except APIError as error:
            return (error.code, error.status) == (400, "INVALID_ARGUMENT")
        return False

    def _ask(self, contents: Any, **options: Any) -> Reply:
        limits = {"thinking_level": "minimal", "max_output_tokens": 1000, "max_retries": 0}
        self.replies.append(self._client.generate(self._model, contents, **{**limits, **options}))
        return self.replies[-1]


ABOUT = "check our assumptions against the service, for a few cents"
EXAMPLES = ["gemini-ref check-live", "gemini-ref check-live --vertex my-project"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    with inputs.client(args) as client:
        terminal.write(f"Checking {args.model} through {client!r}\n")
        checks = _Checks(client, args.model)
        steps: list[Callable[[], bool]] = [
            *(checks.stream, checks.unary, checks.count, checks.length),
            *(checks.schema, checks.calls, checks.unknown_field),
        ]
        failures = 0
        for step in steps:
            try:
                held, detail = step(), ""
            except GeminiError as error:
                held, detail = False, f": {error}"
            failures += not held
            terminal.write(f"{'holds' if held else 'FAILS'}  {step.__doc__}{detail}\n")
    spent = display.price(lambda: sum((reply.cost() for reply in checks.replies), Cost()))
    terminal.write(f"{len(steps) - failures} of {len(steps)} hold. At list price: {spent}\n")
    return 1 if failures else 0
