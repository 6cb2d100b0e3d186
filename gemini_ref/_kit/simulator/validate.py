"""Checks a request against spec/refusals.md. The wording of the errors is our own.

This file has the rules about the address and the headers. `fields` reads the body, and the
`check_*` files have the rules about what it says.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from . import check_config, check_tools, check_turns, fields
from .call import Call, Finding, Json
from .server import Path, Request

_PARENT = r"projects/[^/]+/locations/[^/]+/"
_CALL = re.compile(
    rf"""/(v1|v1beta1?|v1alpha)/
    (
        (models|tunedModels)/
      | (?P<vertex> ({_PARENT})? publishers/[^/]+/models/  # Express mode names no project.
                  | {_PARENT} (endpoints|models)/ )         # A tuned model.
    )
    (?P<model>[^/]+):(?P<method>generateContent|streamGenerateContent|countTokens)""",
    re.VERBOSE,
)


def is_call(request: Request) -> bool:
    """Whether `request` asks a model to generate or to count."""
    return request.method == "POST" and _CALL.fullmatch(request.path) is not None


def read_call(request: Request) -> Call:
    """Return the call that `request` makes, or raise the first `Refusal` that applies to it."""
    call, findings = examine(request)
    _raise_first(findings)
    return call


def examine(request: Request) -> tuple[Call, list[Finding]]:
    """Return the call that `request` makes, and all findings. It must pass `is_call`."""
    match = _CALL.fullmatch(request.path)
    assert match, "ask is_call first"
    backend = "vertex" if match["vertex"] else "developer"
    model = unquote(match["model"])
    sse = match["method"] == "streamGenerateContent" and _parameter(request, "alt") == "sse"
    call = Call(backend, model.partition("@")[0], match["method"], sse=sse)
    findings = [*_check_credentials(request), *_check_head(request, call, model)]
    call, in_body = examine_body(call, request.body)
    return call, findings + in_body


def examine_body(target: Call, body: Any) -> tuple[Call, list[Finding]]:
    """Return the call that sends `body` to the model and method of `target`, and all findings."""
    counts = target.method == "countTokens"
    message = "CountTokensRequest" if counts else "GenerateContentRequest"
    whole, unreadable = fields.read(body, message, target.backend)

    findings = []
    prefix: Path = ()
    inner = whole
    if "generateContentRequest" in whole:
        prefix = ("generateContentRequest",)
        inner = whole["generateContentRequest"]
        if "contents" in whole or "model" not in inner:
            findings.append(Finding("REFUSE-9", prefix, "It needs a model, and excludes contents."))
    call = dataclasses.replace(target, body=inner)
    for check in (check_turns.check, check_tools.check, check_config.check):
        findings += [each._replace(path=prefix + each.path) for each in check(call)]

    # What the reader had to leave out is not reported a second time, as missing.
    left_out = {finding.path for finding in unreadable}
    parents = {path[:-1] for path in left_out}
    findings = [
        finding._replace(part=_value_at(whole, finding.path))
        for finding in findings
        if finding.path not in parents
        and not any(finding.path[:end] in left_out for end in range(len(finding.path) + 1))
    ]
    return call, unreadable + findings


def check_credentials(request: Request) -> None:
    """Raise `Refusal` unless the request has a key or a token. Any value will do."""
    _raise_first(_check_credentials(request))


def check_cache(body: Json, backend: str) -> None:
    """Raise `Refusal` for a new cache that Google would refuse. `body` is in canonical spelling."""
    call = Call(backend, body.get("model", ""), "cachedContents", body)
    if "contents" in body:
        _raise_first(check_turns.check_contents(call))
    _raise_first(check_tools.check(call))
    if "ttl" in body and "expireTime" in body:
        raise Finding("REFUSE-49", ("ttl",), "Set ttl or expireTime, not both.").refusal()
    if not call.profile.explicit_cache:
        raise Finding("REFUSE-45", ("model",), "This model has no explicit caches.").refusal()


def _check_credentials(request: Request) -> Iterator[Finding]:
    bearer = re.fullmatch(r"(?i)Bearer \S+", request.headers.get("authorization", ""))
    in_query = _parameter(request, "key") or _parameter(request, "access_token")
    if not (bearer or request.headers.get("x-goog-api-key") or in_query):
        vertex = "/projects/" in request.path or "/publishers/" in request.path
        reason = "The request has no API key or access token."
        yield Finding("REFUSE-2", (), reason, 401 if vertex else 403)


def _parameter(request: Request, name: str) -> str | None:
    """Return a parameter that all of Google's APIs have. Its name may start with `$`."""
    return request.query.get(name) or request.query.get(f"${name}")


def _check_head(request: Request, call: Call, model: str) -> Iterator[Finding]:
    name = r"[\w.-]+(@[\w.-]+)?" if call.vertex else r"[\w.-]+"
    if not re.fullmatch(name, model):
        yield Finding("REFUSE-1", (), "GenerateContentRequest.model: unexpected model name format")
    if call.vertex:
        return
    timeout = request.headers.get("x-server-timeout", "")
    least = fields.LIMITS["least_server_timeout"]
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", timeout) and float(timeout) < least:
        reason = f"X-Server-Timeout is {timeout}, but the least is {least} seconds."
        yield Finding("REFUSE-3", (), reason)
    if len(request.data) > fields.LIMITS["developer_request_bytes"]:
        yield Finding("REFUSE-8", (), "The request is larger than 100 MB. Upload its files.")


def _raise_first(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.refused:
            raise finding.refusal()


def _value_at(value: Any, path: Path) -> Any:
    """Follow `path` as far as it leads."""
    for step in path:
        try:
            value = value[step]
        except LookupError:
            break
    return value
