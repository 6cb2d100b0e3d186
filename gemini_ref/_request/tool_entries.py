"""Reads the entries of `tools=`: Python functions, declarations, and hosted tools.

A hosted tool, such as Search, is one that Google runs on its own side.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from .. import _schema, tools
from .._errors import InvalidRequest
from .._rules.tables import BUNDLED
from ..wire import Json, field, merge


def declare(entries: Iterable[Any]) -> tuple[list[Any], dict[str, _schema.functions.Function]]:
    """Return the tools with a declaration for each Python function, and those functions by name."""
    declared = list(entries)
    functions = {}
    for index, entry in enumerate(declared):
        if callable(entry):
            _refuse_uncalled_helper(entry)
            function = _schema.functions.Function(entry)
            functions[function.name] = function
            declared[index] = function.declaration

    names = declared_names(declared)
    if len(set(names)) < len(names):  # A call could not say which of the two it means.
        twice = next(name for name in names if names.count(name) > 1)
        raise InvalidRequest(f"two tools are named {twice}; rename one", option="tools")
    return declared, functions


def automatic_names(entries: Iterable[Any]) -> list[str]:
    """Return the names of the Python functions that a chat would run: those that are not manual."""
    _, functions = declare(entries)
    return [name for name, function in functions.items() if not function.manual]


def declared_names(entries: Iterable[Any]) -> list[str]:
    """Return the names of the functions in a list of bare declarations and native tools."""
    declarations = []
    for entry in entries:
        if isinstance(entry, dict) and "name" in entry:
            declarations.append(entry)
        else:
            declarations += _listed(entry, "functionDeclarations")
    return [item["name"] for item in declarations if isinstance(item.get("name"), str)]


def hosted_in(entries: Iterable[Any]) -> frozenset[str]:
    """Return the names of the hosted tools among a body's `tools`."""
    found = []
    for entry in entries:
        if list(entry) != ["functionDeclarations"]:  # The usual entry, and the quick answer.
            found += [name for name in _hosted() if field(entry, name) is not None]
    return frozenset(found)


def functions_beside_computer_use(entries: list[Any]) -> list[str] | None:
    """Return the names of the functions among a body's `tools`, or None without computer use."""
    for entry in entries:
        if field(entry, "computerUse") is not None:
            return declared_names(entries)
    return None


def credentials_in(entries: Iterable[Any]) -> list[str]:
    """Return the values of the headers that Google is to send to MCP servers."""
    values = []
    for entry in entries:
        for server in _listed(entry, "mcpServers"):
            headers = field(field(server, "streamableHttpTransport"), "headers")
            if isinstance(headers, dict):
                values += [str(value) for value in headers.values()]
    return values


def allow_mixing(body: Json) -> Json:
    """Return the body with the switch that hosted tools need beside functions (REQ-12)."""
    switch = "includeServerSideToolInvocations"
    if "tools" not in body or field(field(body, "toolConfig"), switch) is not None:
        return body
    if hosted_in(body["tools"]) and declared_names(body["tools"]):
        return merge(body, {"toolConfig": {switch: True}})
    return body


@functools.cache
def _hosted() -> list[str]:
    return [tool["name"] for tool in BUNDLED["tools"]["rows"] if tool["hosted"]]


def _refuse_uncalled_helper(function: Callable[..., Any]) -> None:
    name = getattr(function, "__name__", "")
    if getattr(tools, name, None) is function:
        advice = f"call the helper: write tools=[{name}(...)]"
        raise InvalidRequest(f"{name} is not a tool", advice=advice)


def _listed(entry: Any, name: str) -> list[Json]:
    """Return the objects in a field that should be a list. `wire` refuses any other shape."""
    items = field(entry, name)
    if not isinstance(items, (list, tuple)):
        return []
    return [item for item in items if isinstance(item, dict)]
