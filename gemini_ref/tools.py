"""Entries for `tools=`: the tools that Google hosts, and other ways to declare a Python function.

A function that a chat should run needs nothing from here. Put it in the list as it is.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

from . import _schema
from ._errors import InvalidRequest
from .wire import Json

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def google_search(**fields: Any) -> Json:
    """Return the tool that lets the model search Google.

    `fields` are Google's own, such as `excludeDomains` on Vertex, and are sent as they are.
    """
    return {"googleSearch": fields}


def url_context() -> Json:
    """Return the tool that lets the model read the URLs in the prompt."""
    return {"urlContext": {}}


def google_maps(**fields: Any) -> Json:
    """Return the tool that lets the model search Google Maps.

    To say where the user is, also pass `tool_config=near(latitude, longitude)`.
    """
    return {"googleMaps": fields}


def near(latitude: float, longitude: float) -> Json:
    """Return the `tool_config` that tells Maps where the user is."""
    return {"retrievalConfig": {"latLng": {"latitude": latitude, "longitude": longitude}}}


def code_execution() -> Json:
    """Return the tool that lets the model run Python on Google's side."""
    return {"codeExecution": {}}


def file_search(stores: str | Sequence[str], **fields: Any) -> Json:
    """Return the tool that lets the model search your file search stores.

    `stores` is one name such as "fileSearchStores/abc", or several. Developer API only.
    """
    names = [stores] if isinstance(stores, str) else list(stores)
    return {"fileSearch": {"fileSearchStoreNames": names, **fields}}


def mcp_server(name: str, url: str, headers: Mapping[str, str] | None = None) -> Json:
    """Return the tool that lets the model use an MCP server, over streamable HTTP.

    It is Google that connects to `url` and sends it `headers`. Developer API only.
    """
    transport: Json = {"url": url}
    if headers:
        transport["headers"] = dict(headers)
    return {"mcpServers": [{"name": name, "streamableHttpTransport": transport}]}


def computer_use(
    environment: Literal["browser", "mobile", "desktop"] = "browser", **fields: Any
) -> Json:
    """Return the tool that lets the model operate a browser, a phone or a desktop.

    Its actions come as function calls, which the application carries out and answers.
    """
    if environment not in ("browser", "mobile", "desktop"):
        raise InvalidRequest(
            f"environment is 'browser', 'mobile' or 'desktop', not {environment!r}"
        )
    return {"computerUse": {"environment": f"ENVIRONMENT_{environment.upper()}", **fields}}


def declaration(function: Callable[..., Any]) -> Json:
    """Return the declaration that a Python function's signature and docstring make.

    The dict is yours to read or change. As an entry of `tools=` it only declares the function, and
    the calls come back unchecked. Raises `InvalidRequest` if the signature cannot be described.
    """
    return copy.deepcopy(_schema.functions.Function(function).declaration)


def from_schema(declaration: Mapping[str, Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a tool that is declared by a dict, such as one from MCP, and runs `function`.

    The dict has a `name`, a `description`, and a schema under `parametersJsonSchema`, `inputSchema`
    or `parameters`. Arguments that fit it are passed by keyword. Raises `InvalidRequest` if the
    schema cannot be checked.
    """
    return _schema.declarations.with_declaration(declaration, function)


def manual(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Return a function that a chat declares as usual, but does not run by itself.

    Its calls wait in `chat.pending_calls` until the application answers them. `chat.run(call)`
    checks the arguments and runs one. It also works as a decorator.
    """
    if not callable(function):
        raise InvalidRequest("manual() takes a function; the calls of a dict are manual already")
    return _schema.wrappers.marked(function, manual=True)
