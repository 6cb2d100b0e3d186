"""Makes up a value that fits a schema: a JSON Schema, or one in Google's subset of OpenAPI.

It proposes values from what the schema says, and returns the first that `fits` confirms. So a
value that it returns always fits, and where it finds none it says so.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from .fitting import Fitting, bounds, exact, kinds, same
from .patterns import matches_of
from .server import Refusal

_MAX_DEPTH = 40
_MAX_TRIES = 30  # Proposals in a row that do not fit, for one part of a schema.
_MAX_SIZE = 10_000  # Of one array or string.
_FULL_DEPTH = 12
_FULL_STEPS = 5_000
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
        value = next(_Sampler(schema).values(schema, ()), _NOTHING)
    except (
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        re.error,
    ) as error:
        # The schema is a client's data, and any keyword may hold a value of the wrong kind.
        raise Refusal(f"The simulator cannot make a value for this schema: {error}") from None
    if value is _NOTHING:
        raise Refusal("The simulator finds no value that fits this schema. Script the answer.")
    return value


class _Sampler:
    """In each method, `trail` has the `$ref` of each level above, or "" for a level with none."""

    def __init__(self, root: Any) -> None:
        self._fitting = Fitting(root)

    def values(self, schema: Any, trail: tuple[str, ...]) -> Iterator[Any]:
        """Yield values that fit `schema`, the most natural first."""
        self._fitting.step()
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
            if self._fitting.fits(value, schema):
                misses = 0
                yield value
            else:
                misses += 1

    def _keeps_it_small(self, trail: tuple[str, ...]) -> bool:
        """Whether to leave out what is optional: far down, in a recursion, or late in the work."""
        references = [each for each in trail if each]
        recurs = len(set(references)) < len(references)
        return recurs or len(trail) > _FULL_DEPTH or self._fitting.steps > _FULL_STEPS

    def _proposals(self, schema: dict[str, Any], trail: tuple[str, ...]) -> Iterator[Any]:
        def without(keyword: str) -> dict[str, Any]:
            return {key: value for key, value in schema.items() if key != keyword}

        reference = next((key for key in ("$ref", "ref") if key in schema), None)
        choice = next((key for key in ("anyOf", "oneOf") if key in schema), None)
        if "const" in schema:
            yield schema["const"]
        elif "enum" in schema:
            yield from self._fitting.choices(schema)
        elif reference:
            target = schema[reference]
            if trail.count(target) < 2:  # Unroll a recursive schema once, and no more.
                merged = _merged(without(reference), self._fitting.resolve(target))
                yield from self.values(merged, (*trail, target))
        elif "allOf" in schema:
            merged = without("allOf")
            for each in schema["allOf"]:
                if isinstance(each, dict) and "$ref" in each:  # One schema holds only one.
                    merged = _merged(merged, self._fitting.resolve(each["$ref"]))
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
        prefix = schema.get("prefixItems", [])
        least = schema.get("minItems", 0)
        natural = max(least, len(prefix), 0 if self._keeps_it_small(trail) else 1)
        natural = min(natural, schema.get("maxItems", natural))
        if natural > _MAX_SIZE:
            return
        rest = schema.get("items", True)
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
                items.append(items[-1])
                continue
            for value in sources.setdefault(id(schema), self.values(schema, trail)):
                if not unique or not any(same(value, item) for item in items):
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
        return sorted(kinds(schema), key=lambda kind: kind == "null")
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
    """Return a schema to propose from when both must hold. `fits` checks the originals."""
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
    least, most = bounds(schema)
    step = exact(schema.get("multipleOf", 1))
    if whole:
        step = exact(step.numerator)  # The least multiple of it that is a whole number.
    elif "multipleOf" not in schema:
        step = exact(1.5)
        if least is not None and most is not None and most - least < 100:
            step = (most - least) / 128 or least or step
    # Start at one step, or as near to it as the bounds allow, and go outwards.
    start = 1
    if least is not None:
        start = max(start, math.ceil(least / step))
    if most is not None:
        start = min(start, math.floor(most / step))
    for distance in range(_MAX_SIZE):
        for multiple in dict.fromkeys([start + distance, start - distance]):
            number = multiple * step
            if (least is None or least <= number) and (most is None or number <= most):
                yield int(number) if number.denominator == 1 else float(number)
        if least is not None and most is not None and distance * abs(step) > most - least:
            return
