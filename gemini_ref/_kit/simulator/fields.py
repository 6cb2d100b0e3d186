"""Reads a body as Google's JSON parser does, into one canonical spelling.

That parser takes camelCase or snake_case names, enums in any letter case, numbers in quotes, null
for "unset", and one value for a list of one. It refuses what it does not know (REFUSE-4 to 7).
What it knows is in spec/tables/fields.json.
"""

import base64
import difflib
import functools
import math
import re
import string
from collections.abc import Iterable
from typing import Any

from ..._rules.tables import BUNDLED
from .call import Finding
from .server import Path, path_text

TABLE = BUNDLED["fields"]
MESSAGES: dict[str, dict[str, str]] = TABLE["messages"]
ENUMS: dict[str, list[str]] = TABLE["enums"]
LIMITS: dict[str, int] = TABLE["limits"]

_MAX_DEPTH = 100
_PLAIN_TYPES: dict[str, type] = {"text": str, "flag": bool, "object": dict, "any": object}
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_DURATION = re.compile(r"-?[0-9]+(\.[0-9]{1,9})?s")
_BASE64_DIGITS = (string.ascii_letters + string.digits + "+/-_").encode()
_UNREADABLE = object()  # Stands for a value that has been reported, and is left out.


@functools.cache
def fields(message: str, backend: str) -> dict[str, str]:
    """Return the type of each field that `message` has on a back end."""
    return {name: MESSAGES[message][entry] for entry, name in _on(backend, MESSAGES[message])}


@functools.cache
def enum_values(enum: str, backend: str) -> dict[str, str]:
    """Return the values of an enum on a back end, each under its spelling in upper case."""
    return {name.upper(): name for _, name in _on(backend, ENUMS[enum])}


def _on(backend: str, entries: Iterable[str]) -> list[tuple[str, str]]:
    """Return the table's entries that a back end has, each with its name."""
    own, other = ("V.", "D.") if backend == "vertex" else ("D.", "V.")
    return [(entry, entry.removeprefix(own)) for entry in entries if not entry.startswith(other)]


def read(value: Any, message: str, backend: str) -> tuple[Any, list[Finding]]:
    """Return a message in canonical spelling, without what is wrong in it, and what that was."""
    reader = _Reader(backend)
    result = reader.read(value, message, ())
    if result is _UNREADABLE:
        return {}, reader.findings
    return result, reader.findings


def normalize(value: Any, message: str, backend: str) -> Any:
    """Return a message in canonical spelling, or raise `Refusal`."""
    result, findings = read(value, message, backend)
    if findings:
        raise findings[0].refusal()
    return result


def decode_bytes(text: str, where: str) -> bytes:
    """Read base64 in either alphabet, padded or not. Raise `Refusal` if it is something else."""
    if not _is_base64(text):
        raise Finding("REFUSE-6", (), f"{where}: Base64 decoding failed.").refusal()
    digits = text.rstrip("=").replace("-", "+").replace("_", "/")
    return base64.b64decode(digits + "=" * (-len(digits) % 4))


def within(value: Any) -> list[Any]:
    """Return a JSON value and everything inside it, at any depth."""
    found = [value]
    for item in found:
        if isinstance(item, dict):
            found.extend(item.values())
        elif isinstance(item, list):
            found.extend(item)
    return found


def _is_base64(text: str) -> bool:
    digits = text.encode("ascii", "replace").rstrip(b"=")
    return len(digits) % 4 != 1 and not digits.translate(None, _BASE64_DIGITS)


class _Reader:
    def __init__(self, backend: str) -> None:
        self.findings: list[Finding] = []
        self._backend = backend

    def read(self, value: Any, kind: str, path: Path) -> Any:
        """Return `value` as the type that the table calls `kind`."""
        if kind in MESSAGES and isinstance(value, dict):
            return self._message(value, kind, path)
        if kind in _PLAIN_TYPES and isinstance(value, _PLAIN_TYPES[kind]):
            return value
        if kind.startswith("["):
            return self._list(value, kind[1:-1], path)
        if kind.startswith("{") and isinstance(value, dict):
            items = {key: self.read(item, kind[1:-1], (*path, key)) for key, item in value.items()}
            return {key: item for key, item in items.items() if item is not _UNREADABLE}
        if kind in ENUMS:
            return self._enum(value, kind, path)
        if kind in ("number", "whole"):
            return self._number(value, kind, path)
        if kind == "bytes" and isinstance(value, str):
            if _is_base64(value):
                return value
            return self._report("REFUSE-6", path, value, "Base64 decoding failed.")
        if kind == "duration" and isinstance(value, str) and _DURATION.fullmatch(value):
            return value
        if not path:
            return self._report("REFUSE-4", path, value, f"Not a JSON object: expected {kind}.")
        expected = 'a duration such as "1.5s"' if kind == "duration" else kind
        return self._report("REFUSE-6", path, value, f"Invalid value: expected {expected}.")

    def _message(self, value: dict[str, Any], message: str, path: Path) -> Any:
        if len(path) > _MAX_DEPTH:
            return self._report("REFUSE-4", path, None, "The request nests too deeply.")
        known = fields(message, self._backend)
        result = {}
        for key, item in value.items():
            name = key if key in known else _camel_case(key)
            if name not in known:
                self._report("REFUSE-5", (*path, key), item, self._unknown(key, message, path))
            elif name in result:
                reason = _about_a_name(f'"{name}" is set twice', path)
                self._report("REFUSE-5", (*path, name), item, reason)
            elif item is not None:
                item = self.read(item, known[name], (*path, name))
                if item is not _UNREADABLE:
                    result[name] = item
        return result

    def _unknown(self, key: str, message: str, path: Path) -> str:
        reason = _about_a_name(f'Unknown name "{key}"', path)
        name = _camel_case(key)
        if name in fields(message, "vertex"):
            return f"{reason} Only Vertex has it."
        if name in fields(message, "developer"):
            return f"{reason} Only the Developer API has it."
        if message == "Schema":
            return (
                f"{reason} A full JSON Schema goes in parametersJsonSchema or responseJsonSchema."
            )
        if similar := difflib.get_close_matches(name[:100], fields(message, self._backend), 1):
            return f'{reason} The nearest is "{similar[0]}".'
        return reason

    def _list(self, value: Any, kind: str, path: Path) -> list[Any]:
        result = []
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            item = self.read(item, kind, (*path, index))
            if item is not _UNREADABLE:
                result.append(item)
            elif kind in MESSAGES:
                result.append({})  # So that later findings have the right indexes.
        return result

    def _enum(self, value: Any, enum: str, path: Path) -> Any:
        values = enum_values(enum, self._backend)
        if type(value) is int:  # An enum may go by its number, and an unknown one is no error.
            return dict(enumerate(values.values())).get(value, _UNREADABLE)
        if isinstance(value, str) and value.upper() in values:
            return values[value.upper()]
        choices = ", ".join(each for key, each in values.items() if "UNSPECIFIED" not in key)
        reason = f"Invalid value {value!r:.80}: expected one of {choices}."
        return self._report("REFUSE-7", path, value, reason)

    def _number(self, value: Any, kind: str, path: Path) -> Any:
        number = value
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            number = float(value)
        if type(number) not in (int, float) or not abs(number) < math.inf:
            return self._report("REFUSE-6", path, value, "Invalid value: expected a number.")
        if kind == "number":
            return number
        if number != int(number) or abs(number) > 2**63:
            return self._report("REFUSE-6", path, value, "Invalid value: expected a whole number.")
        return int(number)

    def _report(self, rule: str, path: Path, value: Any, reason: str) -> Any:
        self.findings.append(Finding(rule, path, reason, part=value))
        return _UNREADABLE


def _about_a_name(fault: str, path: Path) -> str:
    return f"Invalid JSON payload received. {fault} at '{path_text(path) or 'the request'}'."


@functools.lru_cache(maxsize=1024)
def _camel_case(name: str) -> str:
    return re.sub("(?<=[a-z])_([a-z])", lambda match: match[1].upper(), name)
