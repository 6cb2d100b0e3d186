"""Entries for `tools=`: the tools that Google hosts, and declarations of functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ._errors import InvalidRequest
from .wire import Json


def google_search(**fields: Any) -> Json:
    """Google Search. Native fields, such as `excludeDomains` on Vertex, pass through."""
    return {"googleSearch": fields}


def url_context() -> Json:
    """Lets the model read the URLs in the prompt."""
    return {"urlContext": {}}


def google_maps(**fields: Any) -> Json:
    """Google Maps. For the user's position, pass `tool_config=near(latitude, longitude)`."""
    return {"googleMaps": fields}


def near(latitude: float, longitude: float) -> Json:
    """Return the `tool_config` that tells Maps where the user is."""
    return {"retrievalConfig": {"latLng": {"latitude": latitude, "longitude": longitude}}}


def code_execution() -> Json:
    """Lets the model run Python on Google's side."""
    return {"codeExecution": {}}


def file_search(stores: str | Sequence[str], **fields: Any) -> Json:
    """Searches file search stores ("fileSearchStores/..."). Developer API only."""
    names = [stores] if isinstance(stores, str) else list(stores)
    return {"fileSearch": {"fileSearchStoreNames": names, **fields}}


def mcp_server(name: str, url: str, headers: Mapping[str, str] | None = None) -> Json:
    """An MCP server that Google calls over streamable HTTP. Developer API only."""
    transport = {"url": url, **({"headers": dict(headers)} if headers else {})}
    return {"mcpServers": [{"name": name, "streamableHttpTransport": transport}]}


def computer_use(
    environment: Literal["browser", "mobile", "desktop"] = "browser", **fields: Any
) -> Json:
    """Declares computer use. Its actions come as function calls, for the application to run."""
    if environment not in ("browser", "mobile", "desktop"):
        raise InvalidRequest(
            f"environment is 'browser', 'mobile' or 'desktop', not {environment!r}"
        )
    return {"computerUse": {"environment": f"ENVIRONMENT_{environment.upper()}", **fields}}


def declaration(function: Callable[..., Any]) -> Json:
    """Return the function declaration that a Python function's signature and docstring make."""
    from ._schema.functions import Function  # It needs `inspect`, which is slow to import.

    return Function(function).declaration


def manual(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function as one that a chat declares but does not run by itself.

    Its calls wait in `chat.pending_calls`, and `chat.run(call)` runs one.
    """
    from ._schema.functions import Manual

    return Manual(function)
