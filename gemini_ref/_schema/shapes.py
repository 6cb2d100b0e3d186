"""Describes a Python type as JSON Schema, and turns JSON that fits it back into that type."""

from __future__ import annotations

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from ..wire import Json

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_DATES = {datetime.datetime: "date-time", datetime.date: "date"}
_ARRAYS: dict[type, type] = {
    **{kind: kind for kind in (list, set, frozenset, tuple)},
    **dict.fromkeys((collections.abc.Sequence, collections.abc.Iterable), list),
}


class Mismatch(ValueError):
    """A JSON value does not fit the type."""


class Shape(NamedTuple):
    schema: Json
    convert: Callable[[Any, str], Any]  # Takes a JSON value, and its name for errors.


class Field(NamedTuple):
    annotation: Any
    required: bool
    notes: Mapping[str, Any] = types.MappingProxyType({})  # Further keywords for its schema.


def describe(annotation: Any) -> Shape:
    """Return the shape of a type, or raise `InvalidRequest` if JSON cannot express it."""
    if hasattr(annotation, "model_json_schema"):  # Its own schema goes out as it is.
        return _model(annotation, annotation.model_json_schema())
    describer = _Describer()
    return describer.with_definitions(describer.shape(annotation))


def describe_fields(fields: Mapping[str, Field]) -> Shape:
    """Return the shape of an object with these fields, which converts to a dict."""
    describer = _Describer()
    return describer.with_definitions(describer.record(fields, dict))


def type_hints(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except Exception as error:  # A postponed annotation is arbitrary code.
        raise InvalidRequest(
            f"an annotation cannot be resolved ({error}); define its type at module level"
        ) from None


def default_note(value: Any) -> Json:
    value = value.value if isinstance(value, enum.Enum) else value
    plain = type(value) in _SCALARS and value not in (None, float("inf"), float("-inf"))
    return {"default": value} if plain else {}


class _Describer:
    def __init__(self) -> None:
        self._definitions: Json = {}  # Those of nested models, whose references start at the root.
        self._open: list[type] = []

    def with_definitions(self, shape: Shape) -> Shape:
        if not self._definitions:
            return shape
        return shape._replace(schema={**shape.schema, "$defs": self._definitions})

    def shape(self, annotation: Any) -> Shape:
        origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if annotation is Any or annotation is object:
            return Shape({}, lambda value, name: value)
        if origin is typing.Annotated:
            inner = self.shape(args[0])
            note = " ".join(extra for extra in args[1:] if isinstance(extra, str))
            return inner._replace(schema={**inner.schema, "description": note}) if note else inner
        if _qualifier(annotation):
            return self.shape(args[0])
        if origin is typing.Union or origin is types.UnionType:
            return _union([self.shape(arg) for arg in args])
        if origin is typing.Literal:
            return _choice(list(args))
        if hasattr(annotation, "__supertype__"):  # A NewType.
            return self.shape(annotation.__supertype__)
        if annotation is None:
            return _scalar(type(None))
        if isinstance(origin, type):
            return self._class(origin, args)
        raise InvalidRequest(f"{annotation!r} is not a type that JSON Schema can describe")

    def _class(self, kind: type, args: tuple[Any, ...]) -> Shape:
        if kind in _SCALARS:
            return _scalar(kind)
        if kind is decimal.Decimal:
            number = _scalar(float)
            return Shape(
                number.schema, lambda v, name: decimal.Decimal(repr(number.convert(v, name)))
            )
        if kind in _DATES:
            return _date(kind)
        if kind is tuple and args and args[-1] is not ...:
            return _fixed([self.shape(arg) for arg in args])
        if kind in _ARRAYS:
            return _array(self.shape(args[0] if args else Any), _ARRAYS[kind])
        if kind in (dict, collections.abc.Mapping):
            if args and args[0] is not str:
                raise InvalidRequest("the keys of a JSON object are strings; use dict[str, ...]")
            return _mapping(self.shape(args[1] if args else Any))
        if issubclass(kind, enum.Enum):
            return _choice(list(kind))
        if hasattr(kind, "model_json_schema"):
            schema = dict(kind.model_json_schema())
            for name, definition in schema.pop("$defs", {}).items():
                if self._definitions.setdefault(name, definition) != definition:
                    raise InvalidRequest(f"two different models are named {name}")
            return _model(kind, schema)
        if kind in self._open:
            raise InvalidRequest(f"{kind.__name__} contains itself; write its JSON Schema by hand")
        self._open.append(kind)
        shape = self.record(_fields(kind), kind)
        self._open.pop()
        return shape

    def record(self, fields: Mapping[str, Field], build: Callable[..., Any]) -> Shape:
        shapes = {}
        for key, field in fields.items():
            try:
                shapes[key] = self.shape(field.annotation)
            except InvalidRequest as error:
                raise InvalidRequest(f"{key}: {error}") from None
        required = [key for key, field in fields.items() if field.required]

        def convert(value: Any, name: str) -> Any:
            _expect(value, dict, name, "an object")
            problems = [f"lacks {key!r}" for key in required if key not in value]
            problems += [f"has an unknown {key!r}" for key in value if key not in fields]
            if problems:
                raise Mismatch(f"{name} {' and '.join(problems)}")
            values = {
                key: shapes[key].convert(item, f"{name}.{key}") for key, item in value.items()
            }
            return _built(lambda: build(**values), name)

        properties = {key: {**shapes[key].schema, **field.notes} for key, field in fields.items()}
        schema = {"type": "object", "properties": properties}
        return Shape({**schema, "required": required} if required else schema, convert)


def _fields(kind: Any) -> dict[str, Field]:
    if dataclasses.is_dataclass(kind):
        hints, missing = type_hints(kind), dataclasses.MISSING
        return {
            f.name: Field(
                hints[f.name],
                f.default is missing and f.default_factory is missing,
                default_note(f.default),
            )
            for f in dataclasses.fields(kind)
            if f.init
        }
    if hasattr(kind, "__required_keys__"):  # A TypedDict, from typing or typing_extensions.
        # With postponed annotations, __required_keys__ overlooks Required and NotRequired.
        marks = {"Required": True, "NotRequired": False}
        return {
            key: Field(hint, marks.get(_qualifier(hint), key in kind.__required_keys__))
            for key, hint in type_hints(kind).items()
        }
    raise InvalidRequest(
        f"{kind.__name__} is not a type that JSON Schema can describe; "
        "use a dataclass, a TypedDict, an enum or a JSON type"
    )


def _qualifier(annotation: Any) -> str:
    name = getattr(typing.get_origin(annotation), "_name", "")
    return name if name in ("Required", "NotRequired", "ReadOnly") else ""


def _scalar(kind: type) -> Shape:
    def convert(value: Any, name: str) -> Any:
        # JSON has one kind of number, and Google sends 3 as 3.0 at times.
        if type(value) is float and kind is int and value.is_integer():
            return int(value)
        if type(value) is int and kind is float:
            return _built(lambda: float(value), name)
        return _expect(value, kind, name, f"of type {_SCALARS[kind]}")

    return Shape({"type": _SCALARS[kind]}, convert)


def _date(kind: Any) -> Shape:
    def convert(value: Any, name: str) -> Any:
        text = _expect(value, str, name, "a string").replace("Z", "+00:00")
        return _built(lambda: kind.fromisoformat(text), name)

    return Shape({"type": "string", "format": _DATES[kind]}, convert)


def _choice(members: list[Any]) -> Shape:
    values = [member.value if isinstance(member, enum.Enum) else member for member in members]
    kinds = {_SCALARS.get(type(value)) for value in values}
    if None in kinds or not values:
        raise InvalidRequest("the values of an enum or a Literal must be strings or numbers")

    def convert(value: Any, name: str) -> Any:
        for allowed, member in zip(values, members, strict=True):
            if value == allowed and isinstance(value, bool) == isinstance(allowed, bool):
                return member
        raise Mismatch(f"{name} must be one of {values}")

    return Shape({**({"type": kinds.pop()} if len(kinds) == 1 else {}), "enum": values}, convert)


def _union(shapes: list[Shape]) -> Shape:
    def convert(value: Any, name: str) -> Any:
        problems = []
        for shape in shapes:
            try:
                return shape.convert(value, name)
            except Mismatch as mismatch:
                problems.append(str(mismatch))
        raise Mismatch(", or ".join(problems))

    return Shape({"anyOf": [shape.schema for shape in shapes]}, convert)


def _array(item: Shape, build: Any) -> Shape:
    def convert(value: Any, name: str) -> Any:
        values = enumerate(_expect(value, list, name, "a list"))
        items = [item.convert(each, f"{name}[{index}]") for index, each in values]
        return _built(lambda: build(items), name)

    return Shape({"type": "array", "items": item.schema}, convert)


def _fixed(items: list[Shape]) -> Shape:
    def convert(value: Any, name: str) -> Any:
        if len(_expect(value, list, name, "a list")) != len(items):
            raise Mismatch(f"{name} must have {len(items)} items")
        return tuple(item.convert(value[i], f"{name}[{i}]") for i, item in enumerate(items))

    size = {"minItems": len(items), "maxItems": len(items)}
    return Shape({"type": "array", "prefixItems": [i.schema for i in items], **size}, convert)


def _mapping(item: Shape) -> Shape:
    def convert(value: Any, name: str) -> Any:
        pairs = _expect(value, dict, name, "an object").items()
        return {key: item.convert(each, f"{name}[{key!r}]") for key, each in pairs}

    values = {"additionalProperties": item.schema} if item.schema else {}
    return Shape({"type": "object", **values}, convert)


def _model(kind: Any, schema: Json) -> Shape:
    validate = getattr(kind, "model_validate", lambda value: value)
    return Shape(schema, lambda value, name: _built(lambda: validate(value), name))


def _expect(value: Any, kind: type, name: str, wanted: str) -> Any:
    if type(value) is not kind:
        raise Mismatch(f"{name} must be {wanted}")
    return value


def _built(build: Callable[[], Any], name: str) -> Any:
    try:
        return build()
    except Exception as error:  # A class checks its values however it likes.
        raise Mismatch(f"{name} is not valid: {error}") from None
