"""Turns arguments, files and piped input into a client, options and contents."""

import argparse
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import tools
from .._client import Client, session_of
from .._errors import InvalidRequest
from .._request import media
from .._request.options import OPTIONS, combine
from .._request.prepare import check_options
from .._rules.tables import Tables
from ..wire import Json
from . import _attachments as attachments
from . import _terminal as terminal
from ._arguments import STANDARD_INPUT
from ._failures import flag_for

# Options for which a value such as 42 or true is text. Only a JSON string, list or object is not.
_TEXT_OPTIONS = ("system", "stop", "stop_sequences", "cached_content", "continuation_token")


def tables(args: argparse.Namespace) -> Tables:
    """Return the bundled tables, or those in the folder that --tables names."""
    if args.tables is None:
        return Tables()
    names = ("models", "thinking", "prices", "outcomes")
    paths = {name: args.tables / f"{name}.json" for name in names}
    found = {name: path for name, path in paths.items() if path.exists()}
    if not found:
        expected = ", ".join(path.name for path in paths.values())
        raise InvalidRequest(f"{args.tables} holds none of {expected}")
    for other in args.tables.glob("*.[jJ][sS][oO][nN]*"):
        for name in paths.keys() - found.keys():
            if other.name.lower().startswith(name.removesuffix("s")):  # Such as price.json.
                raise InvalidRequest(f"{other} would not be read; name it {name}.json, or move it")
    return Tables(**found)


def client(args: argparse.Namespace, *, sends: bool = True) -> Client:
    """Return a client for the back end that the arguments choose.

    One that never `sends` a request needs no credential, so none is read.
    """
    shared: Json = {"base_url": args.base_url, "tables": tables(args), "timeout": args.timeout}
    stand_in = None if sends else "unused"
    if args.express and (args.vertex is not None or args.location is not None):
        raise InvalidRequest("--express has no project or location; drop --vertex and --location")
    if args.vertex is not None:
        return Client.vertex(stand_in or _token(args), args.vertex, args.location, **shared)
    for flag, value in (("--location", args.location), ("--token-command", args.token_command)):
        if value is not None:
            raise InvalidRequest(f"{flag} is for Vertex; add --vertex PROJECT")
    if args.express:
        about = "your API key for Vertex's express mode"
        return Client.vertex(
            api_key=stand_in or _variable("GEMINI_REF_VERTEX_KEY", about), **shared
        )
    return Client(stand_in, **shared)


def _token(args: argparse.Namespace) -> str | Callable[[], str]:
    if args.token_command is None:
        about = 'an access token, or add --token-command "gcloud auth print-access-token"'
        return _variable("GEMINI_REF_VERTEX_TOKEN", about)
    from ._token import TokenCommand  # It needs `subprocess`, which is slow to import.

    return TokenCommand(args.token_command)


def _variable(name: str, about: str) -> str:
    if not os.environ.get(name):
        raise InvalidRequest(f"set {name} to {about}")
    return os.environ[name]


def options(args: argparse.Namespace) -> Json:
    """Return the options of the call, from their own flags and from -o, under their main names."""
    given: Json = {}
    if args.system_file is not None:
        data = attachments.read_bytes(args.system_file)
        given["system"] = media.decode_text(data, args.system_file)
    if args.system is not None:
        given["system"] = argument_text(args.system, "--system")
    if args.thinking is not None:
        given["thinking_level"] = args.thinking
    if args.max_tokens is not None:
        given["max_output_tokens"] = args.max_tokens
    if args.timeout is not None:
        given["timeout"] = args.timeout
    if args.schema is not None:
        given["response_schema"] = _schema(args.schema)

    for typed_name, text in args.option:
        name = typed_name.replace("-", "_")
        if name == "response_schema":
            raise InvalidRequest("give the schema with --schema")
        if name in OPTIONS:
            _check_is_new(name, given)
        given[name] = _option_value(name, argument_text(text, f"-o {name}"))

    hosted = []
    if args.search:
        hosted.append(tools.google_search())
    if args.code:
        hosted.append(tools.code_execution())
    if hosted:
        others = given.get("tools") or []
        if not isinstance(others, list):
            raise InvalidRequest("-o tools must be a JSON list")
        given["tools"] = others + hosted
    return combine({}, given)


def _check_is_new(name: str, given: Json) -> None:
    """Refuse an option that one of those `given` has settled already."""
    flag = flag_for(name)
    if flag in map(flag_for, given):
        raise InvalidRequest(f"{flag} is given twice; give it once")
    if OPTIONS[name].rival in given:
        raise InvalidRequest(f"give {flag_for(OPTIONS[name].rival)} or {flag}, not both")


def _option_value(name: str, text: str) -> Any:
    """Read the value of -o: JSON if it is JSON, and otherwise the text itself."""
    opens_json = text.lstrip().startswith(("{", "[", '"'))
    if name in _TEXT_OPTIONS:
        try:
            return json.loads(text) if opens_json else text
        except (ValueError, RecursionError):
            return text
    if opens_json:
        return _parse_json(text, f"the value of -o {name}")
    if text.lower() in ("true", "false", "null"):
        return json.loads(text.lower())
    if re.fullmatch(r"[-+]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        return float(text)
    return text


def _schema(given: str) -> Json:
    if given in STANDARD_INPUT or os.path.exists(given):
        schema = _parse_json(attachments.read_bytes(given), given)
    elif "{" in given:
        schema = _parse_json(argument_text(given, "--schema"), "--schema")
    else:
        raise InvalidRequest(
            f"cannot read {given!r}: --schema takes a file that exists, or JSON such as "
            """'{"type": "integer"}'"""
        )
    if not isinstance(schema, dict):
        raise InvalidRequest(f"{given} must hold a JSON Schema, which is an object")
    return schema


def contents(args: argparse.Namespace, client: Client, options: Json) -> list[Json]:
    """Return the attachments, the piped input and the prompt as parts, in that order.

    The `options` are checked first, so that a slip in one costs no upload and no piped input.
    """
    check(args, client, options)
    prompt = argument_text(" ".join(args.prompt), "the prompt")
    if prompt == "-":  # It asks for the piped input, which is read in any case.
        prompt = ""
    loaded = attachments.load(args.attach, args.encoding)
    if len(loaded) > 1:
        terminal.inform(f"attached {len(loaded)} files")
    otherwise = ". If it is no text, attach a file with -a FILE, or the input with -a -"
    piped = attachments.decode(attachments.read_bytes("-"), args.encoding, "the input", otherwise)
    texts = [text for text in (piped, prompt) if text.strip()]
    if not texts and not loaded:
        raise InvalidRequest("there is no prompt: give one in quotes, or pipe it in")
    parts = attachments.as_parts(loaded, client, can_upload=can_upload(args))
    return parts + [{"text": text} for text in texts]


def check(args: argparse.Namespace, client: Client, options: Json) -> None:
    """Refuse options that the model does not take."""
    session = session_of(client)
    check_options(session.endpoint, session.tables, args.model, options)


def can_upload(args: argparse.Namespace) -> bool:
    """Return whether the back end has the Files API. Vertex does not."""
    return args.vertex is None and not args.express


def argument_text(text: str, what: str) -> str:
    """Return text from the command line, under the same rule as text from a file or a pipe."""
    # Python keeps the bytes that the locale cannot decode as surrogates. This gets them back.
    try:
        return media.decode_text(text.encode("utf-8", "surrogateescape"), what)
    except (InvalidRequest, UnicodeEncodeError):
        raise InvalidRequest(f"{what} is not UTF-8 text; check the terminal's encoding") from None


def read_json(path: Path) -> Any:
    """Return the value in a JSON file."""
    with media.open_file(path) as file:
        return _parse_json(file.read(), str(path))


def _parse_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{what} is not valid JSON: {error}") from None
