"""A converter for each kind of value. Each function makes a schema and its check together."""

import datetime
import enum
import json
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from ..wire import Json
from . import digits
from .mismatch import Misfit, Mismatch, refusal

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_MAX_CHOICES_SHOWN = 20


class Converter(NamedTuple):
    """What a type means in JSON."""

    schema: Json
    # Makes a value of the type from a JSON value, which it leaves alone, or raises `Mismatch`.
    convert: Callable[[Any], Any]
    # Set for a type that is all pydantic's, which parses the text of an answer itself.
    read: Callable[[str], Any] | None = None


class Member(NamedTuple):
    """A parameter of a function, or a field of a class."""

    name: str  # In Python.
    key: str  # In JSON.
    converter: Converter
    required: bool
    make_default: Callable[[], Any] | None = None  # Set if Python would not supply the right one.


def _exactly(kind: type) -> Converter:
    def convert(value: Any) -> Any:
        if type(value) is not kind:
            raise Mismatch(f"must be of type {_JSON_TYPES[kind]}")
        return value

    return Converter({"type": _JSON_TYPES[kind]}, convert)


def text(parse: Callable[[str], Any], form: str | None, example: str) -> Converter:
    """A value that JSON holds as a string, such as a date. `form` is the schema's `format`."""

    def convert(value: Any) -> Any:
        written = SCALARS[str].convert(value)
        try:
            return parse(written)
        except (ValueError, OverflowError):
            raise Mismatch(f"must be written like {example}") from None

    return Converter({"type": "string", "format": form} if form else {"type": "string"}, convert)


def _iso(kind: type[datetime.datetime | datetime.time]) -> Callable[[str], Any]:
    def parse(written: str) -> Any:
        # Python 3.10 reads neither "Z" nor a fraction of a second that is not 3 or 6 digits long.
        written = re.sub(r"\.(\d+)", lambda match: f".{match[1]:0<6.6}", written)
        return kind.fromisoformat(written.upper().replace("Z", "+00:00"))

    return parse


def _duration(written: str) -> datetime.timedelta:
    """Read an ISO 8601 duration. Months and years have no fixed length, so they are refused."""
    amount = r"(\d+(?:\.\d+)?)"
    days = f"(?:{amount}W)?(?:{amount}D)?"
    clock = f"(?:{amount}H)?(?:{amount}M)?(?:{amount}S)?"
    match = re.fullmatch(rf"-?P(?=.){days}(?:T(?=.){clock})?", written)
    if not match:
        raise ValueError(written)
    units = ("weeks", "days", "hours", "minutes", "seconds")
    length = datetime.timedelta(**dict(zip(units, map(float, match.groups("0")), strict=True)))
    return -length if written.startswith("-") else length


ANYTHING = Converter({}, digits.to_plain)
SCALARS: dict[type, Converter] = {
    str: _exactly(str),
    bool: _exactly(bool),
    type(None): _exactly(type(None)),
    int: Converter({"type": "integer"}, digits.to_int),
    float: Converter({"type": "number"}, digits.to_float),
    Decimal: Converter({"type": "number"}, digits.to_decimal),
    datetime.datetime: text(_iso(datetime.datetime), "date-time", "2027-01-31T09:30:00Z"),
    datetime.date: text(datetime.date.fromisoformat, "date", "2027-01-31"),
    datetime.time: text(_iso(datetime.time), "time", "09:30:00"),
    datetime.timedelta: text(_duration, "duration", "P2DT3H30M"),
}


def built(inner: Converter, build: Callable[[Any], Any]) -> Converter:
    """A converter whose value is then given to the application's own code, such as a class."""
    if build in (list, dict):  # It is one already.
        return inner

    def convert(value: Any) -> Any:
        converted = inner.convert(value)
        try:
            return build(converted)
        except Exception as error:
            raise Mismatch(refusal(error)) from error

    return Converter(inner.schema, convert)


def choice(options: Sequence[Any]) -> Converter:
    """One of a fixed set of values: a `Literal` or an enum."""
    values = [each.value if isinstance(each, enum.Enum) else each for each in options]
    allowed = digits.as_parsed(values)
    if not allowed or not all(map(is_json_scalar, allowed)):
        raise InvalidRequest("the values of an enum or a Literal must be strings or numbers")
    # Python takes True for 1, and JSON does not.
    table = {(type(each) is bool, each): options[index] for index, each in enumerate(allowed)}
    floats = {each for each in allowed if type(each) is float}
    problem = f"must be one of {json.dumps(allowed[:_MAX_CHOICES_SHOWN], ensure_ascii=False)}"
    if len(allowed) > _MAX_CHOICES_SHOWN:
        problem += f" or the {len(allowed) - _MAX_CHOICES_SHOWN} others"

    def convert(value: Any) -> Any:
        if isinstance(value, float):
            nearest = digits.to_float(value)
            is_for_an_int = nearest.is_integer() and nearest not in floats
            value = digits.to_int(value) if is_for_an_int else nearest
        try:
            return table[type(value) is bool, value]
        except (KeyError, TypeError):
            raise Mismatch(problem) from None

    kinds = {_JSON_TYPES[type(each)] for each in allowed}
    if len(kinds) == 1:
        return Converter({"type": kinds.pop(), "enum": allowed}, convert)
    return Converter({"enum": allowed}, convert)


def is_json_scalar(value: Any) -> bool:
    """Whether a Python value is a JSON string, number, boolean or null just as it is."""
    return type(value) in _JSON_TYPES and (type(value) is not float or math.isfinite(value))


def union(converters: Sequence[Converter]) -> Converter:
    """The first member that fits. TYPE-6: for a number, the one that keeps it best."""

    def convert(value: Any) -> Any:
        problems: list[Misfit] = []
        numbers: list[Any] = []
        for converter in converters:
            if numbers and converter.schema.get("type") not in ("integer", "number", None):
                continue  # It cannot keep the number better, and a `Mismatch` is slow to raise.
            try:
                converted = converter.convert(value)
            except Mismatch as mismatch:
                problems += mismatch.problems
                continue
            if type(converted) in (int, float, Decimal):
                numbers.append(converted)
            elif not numbers:
                return converted
        if len(numbers) > 1:
            numbers.sort(key=lambda number: _change(value, number))
        if numbers:
            return numbers[0]
        # A problem further inside comes from the converter that was meant, so it says the most.
        deeper = [problem for problem in problems if problem.path]
        if deeper or any(problem.private for problem in problems):
            raise Mismatch(*dict.fromkeys(deeper or problems))
        raise Mismatch(", or ".join(dict.fromkeys(problem.text for problem in problems)))

    return Converter({"anyOf": [converter.schema for converter in converters]}, convert)


def _change(written: Any, number: Any) -> tuple[bool, bool]:
    """Rank a conversion: by whether it changes the number's value, and then its kind."""
    if type(written) not in digits.NUMBERS or not Decimal(str(number)).is_finite():
        return False, False  # It comes from a validator of the application's.
    other_value = digits.to_decimal(written) != Decimal(str(number))
    return other_value, (type(written) is int) != (type(number) is int)


def _items(convert: Callable[[Any], Any], value: Any) -> list[Any]:
    if type(value) is not list:
        raise Mismatch("must be a list")
    items: list[Any] = []
    try:
        for each in value:
            items.append(convert(each))
    except Mismatch as mismatch:
        mismatch.inside(len(items))
        raise
    return items


def array(item: Converter) -> Converter:
    """A list of any length."""
    schema = {"type": "array", "items": item.schema}
    return Converter(schema, lambda value: _items(item.convert, value))


def fixed(converters: Sequence[Converter]) -> Converter:
    """A tuple with one converter for each place."""

    def convert(value: Any) -> Any:
        if type(value) is not list or len(value) != len(converters):
            raise Mismatch(f"must be a list of {len(converters)} items")
        places = iter(converters)
        return tuple(_items(lambda each: next(places).convert(each), value))

    schema: Json = {"type": "array"}
    if converters:
        schema["prefixItems"] = [converter.schema for converter in converters]
    return Converter({**schema, "minItems": len(converters), "maxItems": len(converters)}, convert)


def mapping(key: Converter, item: Converter) -> Converter:
    """A dict with any number of keys."""
    key = _as_key(key)

    def convert(value: Any) -> Any:
        if type(value) is not dict:
            raise Mismatch("must be an object")
        converted = {}
        for name, each in value.items():
            try:
                converted[key.convert(name)] = item.convert(each)
            except Mismatch as mismatch:
                mismatch.inside(name)
                raise
        if len(converted) < len(value):
            raise Mismatch("has two spellings of the same key")
        return converted

    schema: Json = {"type": "object"}
    if item.schema:
        schema["additionalProperties"] = item.schema
    if key.schema not in ({}, {"type": "string"}):
        schema["propertyNames"] = key.schema
    return Converter(schema, convert)


def _as_key(converter: Converter) -> Converter:
    """Return a converter for keys. They are always strings in JSON, so 7 is written "7"."""
    branches = converter.schema.get("anyOf", [converter.schema])
    if any(each.get("type") in ("array", "object") for each in branches):
        raise InvalidRequest("the keys of a dict must be strings, numbers or the like")
    if all(each.get("type") == "string" for each in branches) or not converter.schema:
        return converter

    def convert(name: str) -> Any:
        try:
            return converter.convert(name)
        except Mismatch as as_string:
            try:
                parsed = digits.parse(name)
            except Mismatch:
                raise as_string from None
            return converter.convert(parsed)

    schema: Json = {"description": f"JSON text that fits {json.dumps(converter.schema)}"}
    if "enum" in converter.schema:
        names = converter.schema["enum"]
        schema = {"enum": [each if type(each) is str else json.dumps(each) for each in names]}
    elif converter.schema == {"type": "integer"}:
        schema = {"pattern": "^-?(0|[1-9][0-9]*)$"}
    return Converter(schema, convert)


def record(
    members: Sequence[Member], build: Callable[..., Any], *, null_is_default: bool = False
) -> Converter:
    """An object with known keys, which become the keyword arguments of `build`.

    TYPE-7: with `null_is_default`, a null that an optional member cannot take counts as absent.
    """
    properties = {member.key: member.converter.schema for member in members}
    if len(properties) < len(members):
        raise InvalidRequest("two of its names are the same once aliases are applied")
    required = [member.key for member in members if member.required]
    known_keys, required_keys = frozenset(properties), frozenset(required)
    # Tags come first, so that a union finds out at once that this is not its member.
    in_order = sorted(members, key=lambda member: "enum" not in member.converter.schema)
    steps = [(member.key, member.converter.convert) for member in in_order]
    aliases = {member.key: member.name for member in members if member.key != member.name}
    defaults = [(member.key, member.make_default) for member in members if member.make_default]

    def convert(value: Any) -> Any:
        if type(value) is not dict:
            raise Mismatch("must be an object")
        keys = value.keys()
        if keys != known_keys and not required_keys <= keys <= known_keys:
            problems = [f"lacks {key!r}" for key in required if key not in value]
            problems += [f"has an unknown {key!r}" for key in value if key not in known_keys]
            raise Mismatch(*problems)
        arguments = value.copy()
        for key, convert_member in steps:
            try:
                if key in value:
                    arguments[key] = convert_member(value[key])
            except Mismatch as mismatch:
                if value[key] is not None or not null_is_default or key in required_keys:
                    mismatch.inside(key)
                    raise
                del arguments[key]
        try:
            for key, make_default in defaults:
                if key not in arguments:
                    arguments[key] = make_default()
            if aliases:
                arguments = {aliases.get(key, key): item for key, item in arguments.items()}
            return build(**arguments)
        except Exception as error:  # A class checks its values however it likes.
            raise Mismatch(refusal(error)) from error

    schema: Json = {"type": "object", "properties": properties}
    if required:
        schema["required"] = required
    return Converter(schema, convert)
