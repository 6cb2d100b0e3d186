"""What the Python adapters share: the JSON-lines loop, and the tools and types of README.md."""

import base64
import contextlib
import dataclasses
import datetime
import json
import sys
from typing import Literal


def _loopback_only(event, args):
    if event == "socket.getaddrinfo" and args[0] not in ("127.0.0.1", b"127.0.0.1", "localhost"):
        raise OSError(f"a client under test may not reach {args[0]!r}")


# Some clients look for updates, prices or credentials on the network.
sys.addaudithook(_loopback_only)


def serve(name, version, features, handle):
    """Call `handle(call, report)` for each call. It fills in `report`, and may raise midway."""
    output, sys.stdout = sys.stdout, sys.stderr  # Some clients print.
    for line in sys.stdin.buffer:
        call = json.loads(line)
        if call["op"] == "hello":
            report = {"protocol": 1, "name": name, "version": version, "features": features.split()}
        else:
            report = {"id": call["id"], "text": "", "thoughts": "", "calls": []}
            try:
                handle(call, report)
            except Exception as error:
                report["error"] = _describe(error)
        print(json.dumps(report, default=str), file=output, flush=True)


def _describe(error):
    codes = (getattr(error, name, None) for name in ("status_code", "code"))
    return {
        "message": f"{type(error).__name__}: {error}",
        "code": next((code for code in codes if isinstance(code, int)), None),
        "details": getattr(error, "details", None) or getattr(error, "body", None),
    }


def pick(options, *same, **renamed):
    """Return those of the named options that are set. Each keyword is `theirs="ours"`."""
    names = {**{name: name for name in same}, **renamed}
    return {theirs: options[ours] for theirs, ours in names.items() if ours in options}


def turns(call):
    """Yield each message of a chat, with a context manager to send it in.

    With `keep_going`, that swallows the error of every message but the last.
    """
    *earlier, last = call["messages"]
    swallowed = [Exception] if call["options"].get("keep_going") else []
    for message in earlier:
        yield message, contextlib.suppress(*swallowed)
    yield last, contextlib.nullcontext()


def media_report(data, mime_type):
    """Return an entry for the report's `media`."""
    return {"mimeType": mime_type, "data": base64.b64encode(data).decode()}


@dataclasses.dataclass
class Stop:
    city: str
    nights: int


@dataclasses.dataclass
class Trip:
    title: str
    stops: list[Stop]
    note: str | None


def models(base):
    """Return `Stop` and `Trip` as subclasses of pydantic's `BaseModel`, which is `base`."""

    class Stop(base):
        city: str
        nights: int

    class Trip(base):
        title: str
        stops: list[Stop]
        note: str | None

    return Stop, Trip


def weather_tool(result):
    """Return the tool `get_weather`, which always gives `result`."""
    return _weather(lambda: result)


def _weather(answer):
    def get_weather(city: str):
        """Return the weather in a city."""
        return answer()

    return get_weather


def tool_for(options, *, media=None, error=RuntimeError, stop=Stop):
    """Return the function that a chat's options offer to the model, or None.

    `media(data, mime_type)` makes what a tool of this client returns for a file, `error` is what
    it raises to tell the model of a failure, and `stop` is the class to use for `Stop`.
    """
    if "tool_result" in options:
        return weather_tool(options["tool_result"])
    if file := options.get("tool_media"):
        return weather_tool(media(base64.b64decode(file["data"]), file["mimeType"]))
    if "tool_error" in options:

        def fail():
            raise error(options["tool_error"])

        return _weather(fail)
    return _typed_tools(stop).get(options.get("typed_tool"))


def _typed_tools(stop):
    def now():
        """Return the time."""
        return "noon"

    def paint(color: Literal["red", "green"]):
        """Paint the door."""
        return f"painted {color}"

    def total(numbers: list[int]):
        """Add up numbers."""
        return f"total {sum(numbers)}"

    def scale(factor: float):
        """Scale the drawing."""
        return "scaled"

    def find(key: int | str):
        """Find a record by its number or name."""
        return f"found {key}"

    def greet(name: str | None = None):
        """Greet someone."""
        return f"hello {name or 'you'}"

    def ship(stops: list[stop]):
        """Ship a parcel along a route."""
        return f"shipped to {stops[0].city}"

    def remind(day: datetime.date):
        """Set a reminder."""
        return f"reminder in {day.year}"

    def double(number: "int"):  # As under `from __future__ import annotations`.
        """Double a number."""
        return f"doubled {number * 2}"

    tools = (now, paint, total, scale, find, greet, ship, remind, double)
    return {tool.__name__: tool for tool in tools}
