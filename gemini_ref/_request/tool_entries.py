"""Reads the entries of `tools=`: Python functions, declarations, and hosted tools."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from .. import tools
from .._errors import InvalidRequest
from ..wire import Json, field, merge

if TYPE_CHECKING:
    from .._schema.functions import Function

_HOSTED = (
    *("googleSearch", "googleSearchRetrieval", "googleMaps", "urlContext", "codeExecution"),
    *("fileSearch", "mcpServers", "retrieval", "enterpriseWebSearch"),
    *("parallelAiSearch", "exaAiSearch"),
)


def declare(entries: object) -> tuple[list[Any], dict[str, Function]]:
    """Return the tools with a declaration for each Python function, and those functions by name."""
    if not isinstance(entries, (list, tuple)):
        raise InvalidRequest("tools must be a list of functions and dicts")
    declared, functions = [], {}
    for entry in entries:
        if callable(entry):
            function = _function(entry)
            functions[function.name], entry = function, function.declaration
        declared.append(entry)
    return declared, functions


def _function(function: Callable[..., Any]) -> Function:
    if getattr(function, "__module__", None) == tools.__name__:
        raise InvalidRequest(f"call the helper: write tools=[{function.__name__}(...)]")
    from .._schema.functions import Function  # It needs `inspect`, which is slow to import.

    return Function(function)


def declared_names(entries: Iterable[Any]) -> list[str]:
    """Return the names of the functions in a list of bare declarations and native tools."""
    found = [item for entry in entries for item in (entry, *_listed(entry, "functionDeclarations"))]
    return [item["name"] for item in found if isinstance(field(item, "name"), str)]


def credentials_in(entries: Iterable[Any]) -> list[str]:
    """Return the values of the headers that Google is to send to MCP servers."""
    servers = (server for entry in entries for server in _listed(entry, "mcpServers"))
    headers = (field(field(server, "streamableHttpTransport"), "headers") for server in servers)
    return [str(value) for each in headers if isinstance(each, dict) for value in each.values()]


def _listed(entry: Any, name: str) -> list[Any]:
    items = field(entry, name)
    return list(items) if isinstance(items, (list, tuple)) else []


def hosted_in(entries: Iterable[Any]) -> frozenset[str]:
    """Return the names of the tools that run on Google's side."""
    return frozenset(n for entry in entries for n in _HOSTED if field(entry, n) is not None)


def allow_mixing(body: Json) -> Json:
    """Return the body with the switch that Google needs for hosted tools beside functions."""
    switch = "includeServerSideToolInvocations"
    mixed = hosted_in(body["tools"]) and declared_names(body["tools"])
    if mixed and field(field(body, "toolConfig"), switch) is None:
        return merge(body, {"toolConfig": {switch: True}})
    return body
