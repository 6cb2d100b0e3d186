"""`check-live`: tests this package's assumptions against whichever server the user's key reaches.

First come things that the client relies on. Then come requests that spec/refusals.md says Google
refuses, which cost nothing if it does. Long decode is left out, since one hop costs over a dollar.
"""

from __future__ import annotations

import argparse
import base64
import functools
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .. import tools
from .._chat.results import tool_result
from .._client import Client, session_of
from .._errors import APIError, GeminiError, InvalidRequest
from .._kit.simulator import validate
from .._kit.simulator.call import Call
from .._request.media import part
from .._rules import lookup
from .._rules.tables import BUNDLED
from .._turn.reply import Reply, Stop
from ..pricing import Cost
from ..wire import Json
from . import _arguments as arguments
from . import _display as display
from . import _failures as failures
from . import _inputs as inputs
from . import _terminal as terminal
from ._saving import as_wav

ABOUT = "check our assumptions against the service, for a few cents"
EXAMPLES = ["gemini-ref check-live", "gemini-ref check-live --vertex my-project"]

_PROMPT = "Reply with one short sentence."
_PROBES = BUNDLED["probes"]
_QUESTION = _PROBES["foreign_history"][0]
_MUST_CALL = {"functionCallingConfig": {"mode": "ANY"}}
_LIMITS: Json = {"thinking_level": "minimal", "max_output_tokens": 1000, "max_retries": 0}


@dataclass
class _Tree:
    """A type whose schema has a one-value enum, a nullable field and a reference to itself."""

    kind: Literal["tree"]
    label: str | None
    children: list[_Tree]


def get_time(city: str, clock: Literal["12h", "24h"] = "24h", days: int | None = None) -> str:
    """Return the time in a city."""
    return "12:00"


class _Checks:
    """Each public method returns whether the assumption in its docstring holds."""

    def __init__(self, client: Client, model: str) -> None:
        self.costs: list[Callable[[], Cost]] = []
        self._client, self._model = client, model
        self._call: Reply | None = None

    def stream(self) -> bool:
        """a stream ends with STOP, and its token counts add up"""
        reply = self._ask(_PROMPT)
        usage = reply.usage
        parts = usage.input_tokens + usage.output_tokens + usage.reasoning_tokens
        totals = [counts.get("totalTokenCount") for counts in reply.usage_metadata]  # As sent.
        return reply.ok and totals == [parts + usage.tool_use_tokens] and parts > 0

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
        """the schema made from a recursive dataclass gives JSON that fits it"""
        reply = self._ask("Give a tree with no children.", response_schema=_Tree)
        return isinstance(reply.json(_Tree), _Tree)

    def utf8(self) -> bool:
        """a body is read as UTF-8, with no escapes"""
        word = "é привет 日本 🙂"
        reply = self._ask("Answer.", response_schema={"type": "string", "enum": [word]})
        return bool(reply.json() == word)

    def calls(self) -> bool:
        """a function declared from its signature is called, and its signed call can be answered"""
        return self._answer_a_call(get_time("Oslo"))

    def media_in_result(self) -> bool:
        """a tool's result can hold an image"""
        return self._answer_a_call(part(base64.b64decode(_PROBES["black_png"]), "image/png"))

    def media_beside_result(self) -> bool:
        """a tool's audio is accepted beside its result"""
        silence = as_wav(bytes(32_000), rate=16_000, channels=1)
        return self._answer_a_call(part(silence, "audio/wav"))

    def foreign_history(self) -> bool:
        """a call from elsewhere is accepted with the placeholder for its signature"""
        chat = self._client.chat(self._model, history=_PROBES["foreign_history"], **_LIMITS)
        self.costs.append(chat.cost)
        return chat.send().ok

    def attachment(self) -> bool:
        """source code is accepted inline as plain text, after its name"""
        source = part(b"FROM scratch\n", "text/plain")
        return self._ask(["File: Dockerfile\n", source, _PROMPT]).ok

    def upload(self) -> bool:
        """bytes can be uploaded, named in a request, and deleted"""
        file = self._client.files.upload(b"Some notes.\n", mime_type="text/plain")
        try:
            return self._ask([file, _PROMPT]).ok
        finally:
            self._client.files.delete(file)

    def unknown_field(self) -> bool:
        """an unknown field is a 400 in Google's error shape"""
        try:
            self._ask(_PROMPT, extra_body={"noSuchField": 1})
        except APIError as error:
            return (error.code, error.status) == (400, "INVALID_ARGUMENT")
        return False

    def batch(self) -> bool:
        """the answers of a batch keep to its schema"""
        terminal.inform("Waiting for a batch, which can take hours. Ctrl-C cancels it.")
        # The prompt does not tell the shape, so an answer fits only if the schema has arrived.
        options: Json = {**_LIMITS, "response_schema": _Tree, "max_retries": None}
        with tempfile.TemporaryDirectory() as folder:
            journal = os.path.join(folder, "check.db")
            job = self._client.map(self._model, [_PROMPT], journal=journal, batch=True, **options)
            self.costs.append(job.cost)
            with job:
                results = iter(job)
                try:
                    result = next(results)
                except KeyboardInterrupt:
                    job.cancel()
                    raise
        if result.error is not None:
            raise result.error
        return result.ok

    def accepted(self, body: Json) -> bool:
        """a body that is sent as it is gets an answer"""
        session = session_of(self._client)
        endpoint, tables = session.endpoint, session.tables
        url = endpoint.model_url(self._model) + ":generateContent"
        usage = session.call("POST", url, body, {"max_retries": 0}).get("usageMetadata") or {}
        where: Json = {"backend": endpoint.backend, "location": endpoint.location, "tables": tables}
        self.costs.append(functools.partial(lookup.cost, self._model, usage, **where))
        return True

    def refused(self, body: Json) -> bool:
        """a body that is sent as it is gets a 400"""
        try:
            return not self.accepted(body)
        except APIError as error:
            if error.code == 400:
                return True
            raise

    def _answer_a_call(self, value: object) -> bool:
        declared = [tools.declaration(get_time)]
        if self._call is None:  # One call serves every check that answers it.
            self._call = self._ask([_QUESTION], tools=declared, tool_config=_MUST_CALL)
        if self._call.stop is not Stop.TOOL_USE:
            return False
        results = [tool_result(call, value) for call in self._call.tool_calls]
        turns = [_QUESTION, self._call.message, {"role": "user", "parts": results}]
        return self._ask(turns, tools=declared).ok

    def _ask(self, contents: Any, **options: Any) -> Reply:
        try:
            reply = self._client.generate(self._model, contents, **{**_LIMITS, **options})
        except GeminiError as error:
            if error.partial is not None:
                self.costs += [error.partial.cost, error.partial.discarded_cost]
            raise
        self.costs.append(reply.cost)
        return reply


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `check-live`."""
    arguments.add_connection(parser)
    about = "also check that a batch keeps to a schema, which can take hours"
    parser.add_argument("--batch", action="store_true", help=about)


def run(args: argparse.Namespace) -> int:
    """Test each assumption, and print whether it holds. The status is 1 if any does not."""
    if args.batch and not inputs.can_upload(args):
        raise InvalidRequest("--batch needs the Developer API; leave out --vertex and --express")
    with inputs.client(args) as client:
        terminal.write(f"Checking {args.model} through {client!r}\n")
        checks = _Checks(client, args.model)
        steps = [
            *(checks.stream, checks.unary, checks.count, checks.length, checks.schema, checks.utf8),
            *(checks.calls, checks.media_in_result, checks.media_beside_result),
            *(checks.foreign_history, checks.attachment, checks.unknown_field),
        ]
        if inputs.can_upload(args):
            steps.append(checks.upload)
        verdicts = [_test(str(step.__doc__), step) for step in steps]
        # A bad key is a 400 too, so a refusal shows nothing unless a plain body is accepted.
        verdicts.append(_test("a plain body is accepted", checks.accepted, _PROBES["plain"]))
        if verdicts[-1]:
            target = Call(session_of(client).endpoint.backend, args.model, "generateContent")
            verdicts += [_probe(checks, target, row) for row in _PROBES["rows"]]
        if args.batch:
            verdicts.append(_test(str(checks.batch.__doc__), checks.batch))
    spent = display.price(lambda: sum((cost() for cost in checks.costs), Cost()))
    terminal.write(f"{sum(verdicts)} of {len(verdicts)} hold. At list price: {spent}\n")
    return 0 if all(verdicts) else 1


def _probe(checks: _Checks, target: Call, row: Json) -> bool:
    """Test that the server's verdict on one body of probes.json is the simulator's."""
    about, body = row["about"], row["body"]
    for finding in validate.examine_body(target, body)[1]:
        if finding.refused:
            return _test(f"{about} is refused ({finding.rule})", checks.refused, body)
    return _test(f"{about} is accepted", checks.accepted, body)


def _test(assumption: str, step: Callable[..., bool], *given: Json) -> bool:
    try:
        holds = step(*given)
    except GeminiError as error:
        holds = False
        assumption += f": {failures.message(error)}"
    terminal.write(f"{'holds' if holds else 'FAILS'}  {assumption}\n")
    return holds
