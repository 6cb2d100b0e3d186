"""Refuses the generation requests that Google refuses. The wording of the errors is our own."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from .._rules.tables import BUNDLED
from .fields import normalize
from .server import Refusal, Request

Json = dict[str, Any]

_CALL = re.compile(
    r"/(?:v1|v1beta1?|v1alpha)/(?P<vertex>(?:projects/[^/]+/locations/[^/]+/)?publishers/google/)?"
    r"models/(?P<model>[^/]+):(?P<method>generateContent|streamGenerateContent|countTokens)"
)
_DATA = {"text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode"}
_DATA |= {"codeExecutionResult", "toolCall", "toolResponse", "thoughtSignature"}


@dataclass
class Call:
    """A request that Google would accept. `body` is in canonical spelling."""

    backend: str
    model: str
    method: str
    body: Json
    sse: bool
    cached_tokens: int = 0
    number: int = 0

    @property
    def config(self) -> Json:
        return dict(self.body.get("generationConfig", {}))

    @property
    def row(self) -> Json:
        """The models table's row for the model that answers, or {} for an id that it lacks."""
        rows = {row["id"]: row for row in BUNDLED["models"]["rows"]}
        row = rows.get(self.model, {})
        return dict(rows.get(row.get("served_by", {}).get(self.backend), row))


def is_call(request: Request) -> bool:
    return request.method == "POST" and _CALL.fullmatch(request.path) is not None


def check_credentials(request: Request) -> None:
    bearer = re.fullmatch(r"Bearer \S+", request.headers.get("authorization", ""))
    if not (bearer or request.headers.get("x-goog-api-key") or request.query.get("key")):
        vertex = "/projects/" in request.path or "/publishers/" in request.path
        raise Refusal("The request has no API key or access token.", 401 if vertex else 403)


def read_call(request: Request) -> Call:
    """Return the call that `request` makes, or raise `Refusal`."""
    match = _CALL.fullmatch(request.path)
    if not match or request.method != "POST":
        raise Refusal(f"There is no method at {request.method} {request.path}.", 404)
    check_credentials(request)
    backend, model = "vertex" if match["vertex"] else "developer", unquote(match["model"])
    if not re.fullmatch(r"[\w.-]+(@[\w.-]+)?" if match["vertex"] else r"[\w.-]+", model):
        raise Refusal("GenerateContentRequest.model: unexpected model name format")
    counts = match["method"] == "countTokens"
    kind = "CountTokensRequest" if counts else "GenerateContentRequest"
    body = normalize(request.body, kind, backend)
    if "generateContentRequest" in body:
        if "contents" in body or "model" not in body["generateContentRequest"]:
            raise Refusal("generateContentRequest needs a model, and excludes contents.")
        body = body["generateContentRequest"]
    sse = request.query.get("alt") == "sse"
    call = Call(backend, model.partition("@")[0], match["method"], body, sse)
    check_contents(body.get("contents"))
    _check_config(call)
    if not counts:
        _check_turns(call)
    return call


def check_contents(contents: list[Json] | None) -> None:
    if not contents:
        raise Refusal("contents is not specified.")
    for index, content in enumerate(contents):
        if content.get("role", "user") not in ("user", "model", ""):
            raise Refusal(f"contents[{index}].role must be user or model.")
        if not content.get("parts"):
            raise Refusal(f"contents[{index}].parts must not be empty.")
        for part in content["parts"]:
            if not part.keys() & _DATA:
                raise Refusal(f"contents[{index}] has a part with no data.")


def _check_config(call: Call) -> None:
    thinking, row = call.config.get("thinkingConfig", {}), call.row
    level = thinking.get("thinkingLevel", "THINKING_LEVEL_UNSPECIFIED")
    if level != "THINKING_LEVEL_UNSPECIFIED":
        if "thinkingBudget" in thinking:
            raise Refusal("Set thinkingLevel or thinkingBudget, not both.")
        if level not in row.get("thinking_levels", ("MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH")):
            raise Refusal(f"Thinking level {level} is not supported for this model.")
    if {"responseSchema", "responseJsonSchema"} <= call.config.keys():
        raise Refusal("Set responseSchema or responseJsonSchema, not both.")
    if call.body.get("cachedContent") and call.method != "countTokens":
        if any(call.body.get(name) for name in ("systemInstruction", "tools", "toolConfig")):
            raise Refusal("systemInstruction, tools and toolConfig belong in the cached content.")
        if not row.get("explicit_cache", True):
            raise Refusal("This model does not support cachedContent.")
    for tool in call.body.get("tools", []):
        for function in tool.get("functionDeclarations", []):
            if not re.fullmatch(r"[\w.:-]{1,128}", function.get("name", ""), re.ASCII):
                raise Refusal("A function declaration has an invalid name.")
            if {"parameters", "parametersJsonSchema"} <= function.keys():
                raise Refusal("Set parameters or parametersJsonSchema, not both.")


def _check_turns(call: Call) -> None:
    contents = call.body["contents"]
    if contents[-1].get("role") == "model" and not call.row.get("prefill", True):
        raise Refusal("Requests that end with a model turn are not supported.")
    waiting = 0
    unsigned = None
    for index, content in enumerate(contents):
        calls = [part for part in content["parts"] if "functionCall" in part]
        results = [p["functionResponse"] for p in content["parts"] if "functionResponse" in p]
        if results or content.get("role") != "model":
            if len(results) != waiting:
                raise Refusal(
                    f"contents[{index}] has {len(results)} function responses, but the turn "
                    f"before it has {waiting} function calls."
                )
            waiting = 0
            unsigned = unsigned if results else None  # A new turn; older ones are not checked.
        elif calls and not waiting and not calls[0].get("thoughtSignature"):
            unsigned = index
        waiting += len(calls)
        for result in results:
            _check_references(result)
    if unsigned is not None and not re.search(
        BUNDLED["models"]["unsigned_calls"]["pattern"], call.model
    ):
        raise Refusal(f"The function call in contents[{unsigned}] is missing a thought_signature.")


def _check_references(result: Json) -> None:
    names = [
        b.get("displayName")
        for p in result.get("parts", [])
        for b in p.values()
        if isinstance(b, dict)
    ]

    def check(fields: Json) -> Json:
        if "$ref" in fields and fields["$ref"] not in names:
            raise Refusal("A $ref in a function response matches no part's displayName.")
        return fields

    json.loads(json.dumps(result.get("response", {})), object_hook=check)
