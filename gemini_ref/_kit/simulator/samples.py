"""Makes up a value that fits a schema: a JSON Schema, or one in Google's subset of OpenAPI.

It proposes values from what the schema says, and returns the first that the client's own
checker confirms. So a value that it returns always fits, and where it finds none it says so.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import json
import math
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from ..._schema import UNCHECKED, Checker, types_of, walk
from .patterns import matches_of
from .server import Refusal

_MAX_DEPTH = 40
_MAX_TRIES = 30  # Proposals in a row that do not fit, for one part of a schema.
_MAX_SIZE = 10_000  # Of one array or string.
_FULL_DEPTH = 12
# Work is counted in the characters of all that is proposed.
_MAX_WORK = 2_000_000
_FULL_WORK = 50_000
# The formats that Python types have. `{}` takes a digit, for values that must differ.
_FORMATS = {
    "date": "2026-01-0{}",
    "date-time": "2026-01-0{}T00:00:00Z",
    "time": "12:00:0{}Z",
    "duration": "PT{}S",
    "uuid": "00000000-0000-4000-8000-00000000000{}",
    "uuid4": "00000000-0000-4000-8000-00000000000{}",
    "email": "scripted{}@example.com",
    "uri": "https://example.com/{}",
    "hostname": "host{}.example.com",
    "ipv4": "192.0.2.{}",
    "ipv6": "2001:db8::{}",
    "decimal": "{}.5",
}
_NOTED = (
    "(?:pattern|(?:min|max)(?:Length|Properties)|exclusiveM(?:in|ax)imum|multipleOf|uniqueItems"
    "|propertyNames|default|examples)"
)
_NOTHING = object()


def sample(schema: Any) -> Any:
    """Return a value that fits `schema`. Raise `Refusal` if none is found."""
    try:
        schema = copy.deepcopy(schema)
        for (_, part), keyword in itertools.product(walk(schema), UNCHECKED):
            part.pop(keyword, None)  # Google passes over these too.
        checker = Checker(schema)
        value = next(_Sampler(checker).values(checker.schema, ()), _NOTHING)
    except Exception as error:  # The schema is a client's data, and may hold anything.
        raise Refusal(f"The simulator cannot make a value for this schema: {error}") from None
    if value is _NOTHING:
        raise Refusal("The simulator finds no value that fits this schema. Script the answer.")
    return value


class _Sampler:
    """In each method, `trail` has the `$ref` of each level above, or "" for a level with none."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._work = 0

    def _count(self, value: Any) -> Any:
        self._work += len(repr(value))
        if self._work > _MAX_WORK:
            raise ValueError("it would be too large, or too hard to find")
        return value

    def values(self, schema: Any, trail: tuple[str, ...]) -> Iterator[Any]:
        """Yield values that fit `schema`, the most natural first."""
        self._count("a schema")
        if schema is False or len(trail) > _MAX_DEPTH:
            return
        if schema is True:
            schema = {}
        if notes := _notes(schema):
            heedful = self.values(_merged({**schema, "description": ""}, notes), trail)
            if (first := next(heedful, _NOTHING)) is not _NOTHING:
                yield first
                yield from heedful
                return
        misses = 0
        for value in self._proposals(schema, trail):
            if misses > _MAX_TRIES:
                return
            if not self._checker.problems(self._count(value), schema):
                misses = 0
                yield value
            else:
                misses += 1

    def _keeps_it_small(self, trail: tuple[str, ...]) -> bool:
        """Whether to leave out what is optional: far down, in a recursion, or late in the work."""
        references = [each for each in trail if each]
        recurs = len(set(references)) < len(references)
        return recurs or len(trail) > _FULL_DEPTH or self._work > _FULL_WORK

    def _proposals(self, schema: dict[str, Any], trail: tuple[str, ...]) -> Iterator[Any]:
        def without(keyword: str) -> dict[str, Any]:
            return {key: value for key, value in schema.items() if key != keyword}

        choice = next((key for key in ("anyOf", "oneOf") if key in schema), None)
        if "const" in schema:
            yield schema["const"]
        elif "enum" in schema:
            yield from schema["enum"]
        elif target := schema.get("$ref"):
            if trail.count(target) < 2:  # Unroll a recursive schema once, and no more.
                merged = _merged(without("$ref"), self._checker.targets[target])
                yield from self.values(merged, (*trail, target))
        elif "allOf" in schema:
            merged = without("allOf")
            for each in schema["allOf"]:
                if isinstance(each, dict) and "$ref" in each:  # One schema holds only one.
                    merged = _merged(merged, self._checker.targets[each["$ref"]])
                    each = {key: value for key, value in each.items() if key != "$ref"}
                merged = _merged(merged, each)
            yield from self.values(merged, (*trail, ""))
        elif choice:
            branches = [_merged(without(choice), each) for each in schema[choice]]
            yield from _in_turn([self.values(each, (*trail, "")) for each in branches])
        else:
            yield from _in_turn([self._of_kind(kind, schema, trail) for kind in _likely(schema)])
        if schema.get("nullable"):
            yield None

    def _of_kind(self, kind: str, schema: dict[str, Any], trail: tuple[str, ...]) -> Iterator[Any]:
        if kind == "object":
            yield from self._objects(schema, (*trail, ""))
        elif kind == "array":
            if "contains" in schema:
                wanted = [_merged(schema.get("items", True), schema["contains"])]
                wanted *= min(schema.get("minContains", 1), _MAX_SIZE)
                filled = {**schema, "prefixItems": schema.get("prefixItems", []) + wanted}
                yield from itertools.islice(self._arrays(filled, (*trail, "")), 1)
            yield from self._arrays(schema, (*trail, ""))
        elif kind == "string":
            yield from _strings(schema)
        elif kind in ("integer", "number"):
            yield from _numbers(schema, whole=kind == "integer")
        elif kind == "boolean":
            yield from (True, False)
        else:
            yield None

    def _objects(self, schema: dict[str, Any], trail: tuple[str, ...]) -> Iterator[Any]:
        properties = schema.get("properties", {})
        required = schema.get("required", [])
        others = schema.get("additionalProperties", True)
        result: dict[str, Any] = {}
        sources: dict[str, Iterator[Any]] = {}

        def add(name: str) -> None:
            sources[name] = self.values(properties.get(name, others), trail)
            if (value := next(sources[name], _NOTHING)) is not _NOTHING:
                result[name] = value

        for name in required:
            add(name)
            if name not in result:
                return
        least_of_all = dict(result)
        wanted = schema.get("minProperties", 0)
        if not self._keeps_it_small(trail):
            wanted = max(wanted, len(result) + len(properties))
        wanted = min(wanted, schema.get("maxProperties", wanted))
        for name in properties:
            if name not in sources and len(result) < wanted:
                add(name)
        names = self.values(_merged({"type": "string"}, schema.get("propertyNames", {})), trail)
        for name in itertools.islice(names, min(schema.get("minProperties", 0), _MAX_SIZE)):
            if name not in sources and len(result) < schema["minProperties"]:
                add(name)

        result = {name: result[name] for name in (*properties, *result) if name in result}
        yield result
        yield least_of_all
        for name in result:
            for value in sources[name]:
                yield {**result, name: value}
        for name in names:
            for value in itertools.islice(self.values(properties.get(name, others), trail), 1):
                yield {**result, name: value}

    def _arrays(self, schema: dict[str, Any], trail: tuple[str, ...]) -> Iterator[Any]:
        prefix, rest = schema.get("prefixItems", []), schema.get("items", True)
        least = schema.get("minItems", 0)
        natural = max(least, len(prefix), 0 if self._keeps_it_small(trail) else 1)
        natural = min(natural, schema.get("maxItems", natural))
        if natural > _MAX_SIZE:
            return
        for length in dict.fromkeys([natural, least, natural + 1]):
            schemas = (prefix + [rest] * length)[:length]
            items = self._items(schemas, schema.get("uniqueItems", False), trail)
            if items is None:
                continue
            yield items
            if items:
                for value in itertools.islice(self.values(schemas[-1], trail), 1, _MAX_TRIES):
                    yield [*items[:-1], value]

    def _items(self, schemas: list[Any], unique: bool, trail: tuple[str, ...]) -> list[Any] | None:
        items: list[Any] = []
        sources: dict[int, Iterator[Any]] = {}  # Shared by the items that have the same schema.
        for index, schema in enumerate(schemas):
            if index and not unique and schema is schemas[index - 1]:
                items.append(self._count(items[-1]))
                continue
            for value in sources.setdefault(id(schema), self.values(schema, trail)):
                if not unique or value not in items:
                    items.append(value)
                    break
            else:
                return None
        return items


def _notes(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that end a description, as in "A code. (minLength: 2, pattern: ^a)".

    TYPE-3: a client puts there what Google's dialect cannot say. A model heeds it, and so do we.
    """
    description = str(schema.get("description", ""))
    start = re.search(rf"\((?={_NOTED}: )", description)
    if not start or not description.endswith(")"):
        return {}
    notes = {}
    for note in re.split(rf", (?={_NOTED}: )", description[start.end() : -1]):
        keyword, _, text = note.partition(": ")
        with contextlib.suppress(ValueError, re.error):
            if keyword == "pattern":
                notes[keyword] = re.compile(text).pattern
            else:
                notes[keyword] = json.loads(text)
    return notes


def _likely(schema: dict[str, Any]) -> list[str]:
    """Return the types to try, null last. With no `type`, the other keywords give a hint."""
    if "type" in schema:
        return sorted(types_of(schema), key=lambda kind: kind == "null")
    if schema.keys() & {"items", "prefixItems", "minItems"}:
        return ["array", "object"]
    if schema.keys() & {"pattern", "minLength", "format"}:
        return ["string", "object"]
    return ["object", "string", "number", "boolean", "array", "null"]


def _in_turn(sources: list[Iterator[Any]]) -> Iterator[Any]:
    """Yield the first value of each source, then the second of each, and so on."""
    while sources:
        for source in list(sources):
            value = next(source, _NOTHING)
            if value is _NOTHING:
                sources.remove(source)
            else:
                yield value


def _merged(first: Any, second: Any) -> Any:
    """Return a schema to propose from when both must hold. The originals are checked."""
    if first is False or second is False:
        return False
    if first is True or second is True:
        return second if first is True else first
    merged = {**first, **second}
    for key in first.keys() & second.keys():
        ours, theirs = first[key], second[key]
        if key == "properties":
            merged[key] = {**ours, **theirs}
            for name in ours.keys() & theirs.keys():
                merged[key][name] = {"allOf": [ours[name], theirs[name]]}
        elif key in ("required", "allOf"):
            merged[key] = ours + theirs
        elif key in ("anyOf", "oneOf"):
            merged[key] = [{"allOf": list(pair)} for pair in itertools.product(ours, theirs)]
        elif key in ("items", "additionalProperties"):
            merged[key] = {"allOf": [ours, theirs]}
        elif key.startswith(("min", "exclusiveMin")):
            merged[key] = max(ours, theirs)
        elif key.startswith(("max", "exclusiveMax")):
            merged[key] = min(ours, theirs)
    return merged


def _strings(schema: dict[str, Any]) -> Iterator[str]:
    least = schema.get("minLength", 0)
    most = schema.get("maxLength", max(least, 100))
    if least > _MAX_SIZE:
        return
    if template := _FORMATS.get(schema.get("format", "")):
        yield from (template.format(digit) for digit in range(1, 10))
    if "pattern" in schema:
        # Numbers first: a pattern on a string is often a Decimal's, and has look-aheads.
        yield from ("1.5", "1")
        yield from matches_of(schema["pattern"], least, most)
    yield "scripted".ljust(least, "x")[:most]
    for number in range(_MAX_SIZE):
        yield f"{number}-scripted".ljust(least, "x")[:most]


def _numbers(schema: dict[str, Any], whole: bool) -> Iterator[int | float]:
    def limits(*keywords: str) -> list[Fraction]:  # As written, so 0.3 is a multiple of 0.1.
        return [Fraction(str(schema[key])) for key in keywords if key in schema]

    least = max(limits("minimum", "exclusiveMinimum"), default=None)
    most = min(limits("maximum", "exclusiveMaximum"), default=None)
    [step] = limits("multipleOf") or [Fraction(1 if whole else 1.5)]
    if whole:
        step = Fraction(step.numerator)  # The least multiple of it that is a whole number.
    elif (
        "multipleOf" not in schema and least is not None and most is not None and most - least < 100
    ):
        step = abs((most - least) / 128 or least or step)
    first = -math.inf if least is None else math.ceil(least / step)
    last = math.inf if most is None else math.floor(most / step)
    start = min(max(1, first), last)  # One step, or as near to it as the bounds allow.
    for distance in range(int(min(_MAX_SIZE, last - first + 1))):
        for multiple in dict.fromkeys([start + distance, start - distance]):
            number = multiple * step
            # The application's own checker may divide in floats, where 0.3 / 0.1 is not whole.
            is_safe = "multipleOf" not in schema or number / schema["multipleOf"] % 1 == 0
            if first <= multiple <= last and is_safe:
                yield int(number) if number % 1 == 0 else float(number)
