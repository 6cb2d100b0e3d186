"""Turns a call's arguments into a request that is ready to send, or refuses them."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import thinking, wire
from .._errors import InvalidRequest
from .._rules import profiles
from .._rules.tables import Tables
from ..wire import Json, field
from . import media, tool_entries
from .endpoints import Endpoint
from .policy import Policy

_UNARY_BYTES = 5_000_000
_SERVER_TIMEOUT = 600  # Google's own default, in seconds.
_WIRE_OPTIONS = (
    *("system", "max_output_tokens", "stop_sequences", "temperature", "top_p", "top_k", "seed"),
    *("tool_config", "safety_settings", "labels", "service_tier", "continuation_token"),
    *("generation_config", "extra_body"),
)
_THINKING_OPTIONS = {"thinking_level", "thinking_budget", "thinking_force", "include_thoughts"}
_SECRET_HEADER = "auth|key|token|secret|cookie"
_POLICY_OPTIONS = ("max_retries", "backoff", "retry_rate_limits", "timeout", "deadline")
_encode_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Request(NamedTuple):
    model: str
    url: str
    headers: dict[str, str]
    body: bytes  # Without a continuation token.
    token: str | None
    policy: Policy
    hosted_tools: frozenset[str]
    secrets: list[str]
    head: Sequence[Json] = ()  # The answer's parts before `token`, if they are known.

    def body_with(self, token: str | None) -> bytes:
        """Return the original bytes plus the token, so that hops differ in nothing else."""
        if token is None:
            return self.body
        return b'%b,"continuationToken":%b}' % (self.body[:-1], serialize(token))


def prepare(
    endpoint: Endpoint,
    tables: Tables,
    model: str,
    contents: object,
    options: Mapping[str, Any],
) -> Request:
    url = endpoint.model_url(model)
    profile = profiles.profile(model, backend=endpoint.backend, tables=tables)
    body = build_body(endpoint, tables, profile, model, contents, options)
    headers = endpoint.adapt(body)
    token = body.pop("continuationToken", None) or body.pop("continuation_token", None)

    unary = options.get("unary", False)
    automatic = options.get("automatic_continuation", True)
    long_decode = profile.hop_limit is not None
    has_budget = field(field(body, "generationConfig"), "maxOutputTokens") is not None
    if profile.hop_limit and automatic and not has_budget:
        # Without a total, following hops could spend the whole window on one call.
        budget = profile.hop_limit["unary" if unary else "streamed"]
        body = wire.merge(body, {"generationConfig": {"maxOutputTokens": budget}})

    policy = call_policy(options, large=not unary or (long_decode and automatic))._replace(
        unary=unary,
        long_decode=long_decode,
        automatic_continuation=automatic,
        delivery=options.get("delivery", "committed" if long_decode else "live"),
    )
    if policy.timeout > _SERVER_TIMEOUT:
        headers["x-server-timeout"] = str(math.ceil(policy.timeout))
    headers.update(options.get("headers", ()))
    url += ":generateContent" if unary else ":streamGenerateContent?alt=sse"
    hosted = tool_entries.hosted_in(body.get("tools", ()))
    return Request(model, url, headers, serialize(body), token, policy, hosted, secrets_in(options))


def call_policy(options: Mapping[str, Any], *, large: bool = False) -> Policy:
    """Return the retries and limits that the options ask for."""
    policy = Policy(**{name: options[name] for name in _POLICY_OPTIONS if name in options})
    return policy._replace(
        max_continuation_retries=options.get("max_continuation_retries", policy.max_retries),
        max_response_bytes=options.get(
            "max_response_bytes", policy.max_response_bytes if large else _UNARY_BYTES
        ),
    )


def build_body(
    endpoint: Endpoint,
    tables: Tables,
    profile: profiles.Profile,
    model: str,
    contents: object,
    options: Mapping[str, Any],
) -> Json:
    """Return the body that generation and counting have in common."""
    fields = {name: options[name] for name in _WIRE_OPTIONS if name in options}
    if isinstance(options.get("system"), os.PathLike):  # Google takes only text there.
        fields["system"] = media.read_text(options["system"])
    if "tools" in options:
        fields["tools"], _ = tool_entries.declare(options["tools"])
    if "response_schema" in options:
        fields["response_schema"] = _schema(options["response_schema"])
    if "cached_content" in options:
        name = resource_name(options["cached_content"])
        fields["cached_content"] = endpoint.resource_name("cachedContents", name)
    level = options.get("thinking_level")
    try:
        if options.keys() & _THINKING_OPTIONS:
            fields["thinking_config"] = thinking.resolve(
                tables["thinking"],
                model,
                level,
                budget=options.get("thinking_budget"),
                include_thoughts=options.get("include_thoughts"),
                force=options.get("thinking_force"),
            )
        body = wire.encode_request(contents, convert=media.part, **fields)
        if "tools" in body:
            body = tool_entries.allow_mixing(body)
    except (wire.WireError, thinking.ThinkingError) as error:
        raise InvalidRequest(str(error)) from None
    if options.get("strict", True):
        from_level = level is not None and "thinkingBudget" in (fields["thinking_config"] or ())
        profiles.check(profile, body, budget_from_level=from_level)
    return body


def secrets_in(options: Mapping[str, Any]) -> list[str]:
    """Return the header values among the options that may hold a credential."""
    headers = options.get("headers", {})
    ours = [value for name, value in headers.items() if re.search(_SECRET_HEADER, name)]
    return ours + tool_entries.credentials_in(options.get("tools") or ())


def resource_name(resource: Any) -> Any:
    """Accept a cache or a file, as the API describes it, in place of its name."""
    return resource.get("name") if isinstance(resource, Mapping) else resource


def serialize(body: object) -> bytes:
    try:
        data = _encode_json(body).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from None
    if len(data) > media.MAX_REQUEST_BYTES:
        raise InvalidRequest(
            f"the request has {len(data):,} bytes, over the inline limit of "
            f"{media.MAX_REQUEST_BYTES:,}; {media.UPLOAD_ADVICE}"
        )
    return data


def _schema(schema: object) -> object:
    if isinstance(schema, Mapping):
        return schema
    from .._schema.shapes import describe

    return describe(schema).schema
