"""Turns the arguments of a call into a request that is ready to send, or refuses them."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import _schema, wire
from .._errors import InvalidRequest, is_secret_header
from .._rules import lookup, profiles
from .._rules.tables import Tables
from ..wire import Json, field
from . import media, tool_entries
from .contents import Target, fit
from .encoding import Body, serialize
from .endpoints import Endpoint
from .options import To, going_to
from .policy import Policy, answer_policy

_SERVER_TIMEOUT = 600  # Google's own default, in seconds.


class Request(NamedTuple):
    """A request for an answer. Every retry and hop sends this, with another token at most."""

    model: str
    url: str
    headers: dict[str, str]  # Without the credential, which is added to each attempt.
    body: bytes  # Without a continuation token.
    token: str | None  # The continuation token that the caller gave.
    policy: Policy
    hosted_tools: frozenset[str]
    secrets: list[str]  # What the options hold that must stay out of errors and logs.
    head: Sequence[Json] = ()  # The answer's parts before `token`, if they are known.

    def body_with(self, token: str | None) -> Body:
        """Return the original bytes plus a token, so that hops differ in nothing else."""
        if token is None:
            return self.body
        addition = serialize({"continuationToken": token})
        return [memoryview(self.body)[:-1], b"," + addition[1:]]  # Two objects become one.


def messages_in(contents: object) -> list[Json]:
    """Return the contents of a call as messages in Google's shape, with their files read."""
    try:
        return wire.encode_contents(contents, media.part)
    except wire.WireError as error:
        raise InvalidRequest(str(error), option=error.option) from None


def request_for(
    endpoint: Endpoint, tables: Tables, model: str, messages: list[Json], options: Mapping[str, Any]
) -> Request:
    """Return the request for an answer. `messages_in` and `combine` make the last two arguments."""
    url = endpoint.model_url(model)
    profile = profiles.profile(model, backend=endpoint.backend, tables=tables)
    options = {**options, **endpoint.fixed_options}
    policy = answer_policy(options, long_decode=bool(profile.hop_limit))
    fields, headers = body_for(endpoint, tables, model, messages, options, generates=True)

    token = fields.pop("continuationToken", None) or fields.pop("continuation_token", None)
    if profile.hop_limit and policy.automatic_continuation:
        fields = _with_total_budget(fields, profile.hop_limit, policy)
    if policy.timeout > _SERVER_TIMEOUT:
        headers["x-server-timeout"] = str(math.ceil(policy.timeout))  # LIMIT-3
    headers.update(options.get("headers", ()))
    url += ":generateContent" if policy.unary else ":streamGenerateContent?alt=sse"

    tools = fields.get("tools", ())
    hosted, secrets = tool_entries.hosted_in(tools), secrets_in(options, tools)
    return Request(model, url, headers, serialize(fields), token, policy, hosted, secrets)


def check_options(
    endpoint: Endpoint, tables: Tables, model: str, options: Mapping[str, Any]
) -> None:
    """Refuse a model or options that `request_for` would refuse whatever the contents."""
    endpoint.model_url(model)
    if options:
        serialize(body_for(endpoint, tables, model, [], options)[0])


def prepare_count(
    endpoint: Endpoint, tables: Tables, model: str, contents: object, options: Mapping[str, Any]
) -> tuple[str, bytes]:
    """Return the URL and body that count the tokens of the same request (COUNT-4)."""
    url = endpoint.model_url(model) + ":countTokens"
    fields, _ = body_for(endpoint, tables, model, messages_in(contents), options)
    serialize({**fields, "contents": []})  # Fields that are not counted must be sendable too.
    return url, serialize(endpoint.count_body(model, fields))


def body_for(
    endpoint: Endpoint,
    tables: Tables,
    model: str,
    messages: list[Json],
    options: Mapping[str, Any],
    *,
    generates: bool = False,
) -> tuple[Json, dict[str, str]]:
    """Return the checked body that answering, counting and caching have in common.

    With it come the headers that this back end takes in place of some fields. Unless the request
    `generates`, its messages may end with a turn of the model's, or there may be none.
    """
    profile = profiles.profile(model, backend=endpoint.backend, tables=tables)
    fields: Json = {}
    if arguments := _wire_arguments(endpoint, tables, model, options):
        try:
            fields = tool_entries.allow_mixing(wire.encode_options(**arguments))
        except wire.WireError as error:
            raise InvalidRequest(str(error), option=error.option) from None
    if messages:
        functions = tool_entries.functions_beside_computer_use(fields.get("tools", ()))
        target = Target(endpoint.backend == "vertex", profile.result_media, functions)
        fields = {"contents": fit(messages, target), **fields}
    if options.get("strict", True):
        from_level = "thinking_level" in options
        profiles.check(profile, fields, from_level=from_level, generates=generates)  # REQ-13
    return endpoint.adapt(fields)


def secrets_in(options: Mapping[str, Any], tools: Sequence[Any]) -> list[str]:
    """Return the values in a call's headers and tools that may be credentials (SECRET-2)."""
    secrets = tool_entries.credentials_in(tools)
    for name, value in options.get("headers", {}).items():
        if is_secret_header(name):
            secrets.append(value)
    return secrets


def _wire_arguments(
    endpoint: Endpoint, tables: Tables, model: str, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the options for the body, with Python's own objects turned into plain JSON."""
    arguments = going_to(To.BODY, options)
    if "system" in arguments:
        arguments["system"] = system_text(arguments["system"])
    if "tools" in arguments:
        arguments["tools"], _ = tool_entries.declare(arguments["tools"])
    if not isinstance(arguments.get("response_schema", {}), Mapping):
        converter = _schema.describer.describe(arguments["response_schema"])
        arguments["response_schema"] = converter.schema
    if "cached_content" in arguments:
        cache = arguments["cached_content"]
        arguments["cached_content"] = endpoint.resource_name("cachedContents", cache)
    if thinking := going_to(To.THINKING, options):
        try:
            arguments["thinking_config"] = lookup.thinking_config(
                model,
                thinking.get("thinking_level"),
                budget=thinking.get("thinking_budget"),
                include_thoughts=thinking.get("include_thoughts"),
                force=thinking.get("thinking_force"),
                tables=tables,
            )
        except InvalidRequest as error:  # `combine` has left only a level or a budget to check.
            error.option = "thinking_budget" if "thinking_budget" in thinking else "thinking_level"
            raise
    return arguments


def system_text(system: Any) -> Any:
    """Return a system instruction with its files read as text, which is all that Google takes."""
    if isinstance(system, os.PathLike):
        return media.read_text(system)
    if isinstance(system, (list, tuple)):
        return [system_text(item) for item in system]
    if isinstance(system, Mapping) and "parts" in system:  # A whole message.
        return {**system, "parts": system_text(system["parts"])}
    return system


def _with_total_budget(fields: Json, hop_limit: Mapping[str, int], policy: Policy) -> Json:
    """Return a body with an output budget. Without one, hops could spend the whole window."""
    if field(field(fields, "generationConfig"), "maxOutputTokens") is not None:
        return fields
    budget = hop_limit["unary" if policy.unary else "streamed"]
    return wire.merge(fields, {"generationConfig": {"maxOutputTokens": budget}})
