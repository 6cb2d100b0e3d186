"""Makes up a value that fits a schema: a JSON Schema, or one in Google's subset of OpenAPI.

It makes numbered proposals from what the schema says, and returns the first that the client's own
checker confirms. So a value that it returns always fits, and where it finds none it says so.
Proposal 0 is the most natural one, and the others differ from it in as many ways as they can.
"""

import contextlib
import itertools
import json
import math
import re
from collections.abc import Container
from fractions import Fraction
from typing import Any

from ..._rules.tables import BUNDLED
from ..._schema.checker import UNCHECKED, Checker
from ..._schema.digits import copied
from ..._schema.subschemas import types_of, walk
from .call import Json
from .patterns import likely_match
from .server import Refusal

_MAX_TRIES = 60  # For one part of a schema.
_MAX_SIZE = 10_000  # Of one array or string.
# Work is counted in the characters of all that is proposed, and so many more for each proposal.
_WORK_OF_A_PROPOSAL = 40
_MAX_WORK = 2_000_000
_FULL_WORK = 100_000  # After this, what is optional is left out.
_ALL_TYPES = ["object", "string", "number", "boolean", "array", "null"]
# The formats that Python types have. `{}` takes a digit, for values that must differ.
_FORMATS = BUNDLED["simulator"]["formats"]
_NOTED = f"(?:{'|'.join(BUNDLED['simulator']['noted_keywords'])})"


class _NoValue(Exception):
    """Nothing was found for a part of a schema, so it is no use to ask for that part again."""


def sample(schema: Any) -> Any:
    """Return a value that fits `schema`. Raise `Refusal` if none is found."""
    try:
        schema = copied(schema)
        for (_, part), keyword in itertools.product(walk(schema), UNCHECKED):
            part.pop(keyword, None)  # Google passes over these too.
        checker = Checker(schema)
        return _Sampler(checker).value(checker.schema, (), 0)
    except _NoValue:
        message = "The simulator finds no value that fits this schema. Script the answer."
    except Exception as error:  # The schema is a client's data, and may hold anything.
        message = f"The simulator cannot make a value for this schema: {error}"
    raise Refusal(message)


class _Sampler:
    """In each method, `refs` has each `$ref` that was followed, and `n` numbers the proposal."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._work = 0

    def value(self, schema: Any, refs: tuple[str, ...], n: int, taken: Container[Any] = ()) -> Any:
        """Return the first proposal from the nth on that fits, and is not taken."""
        if schema is False:
            raise _NoValue
        if schema is True:
            schema = {}
        if notes := _notes(schema):
            with contextlib.suppress(_NoValue):
                return self.value({**schema, "description": "", **notes}, refs, n, taken)
        for attempt in range(n, n + _MAX_TRIES):
            self._work += _WORK_OF_A_PROPOSAL
            if self._work > _MAX_WORK:
                raise ValueError("it would be too large, or too hard to find")
            value = self._proposal(schema, refs, attempt)
            self._work += len(repr(value))
            if value not in taken and not self._checker.problems(value, schema):
                return value
        raise _NoValue

    def _proposal(self, schema: Json, refs: tuple[str, ...], n: int) -> Any:
        def without(keyword: str) -> Json:
            return {key: value for key, value in schema.items() if key != keyword}

        if "const" in schema:
            return schema["const"]
        if options := schema.get("enum"):
            return options[n % len(options)]
        if schema.get("nullable"):
            return self._one_of([without("nullable"), {"type": "null"}], refs, n)
        if target := schema.get("$ref"):
            if refs.count(target) == 2:  # Unroll a recursive schema once, and no more.
                raise _NoValue
            merged = _merged(without("$ref"), self._checker.targets[target])
            return self.value(merged, (*refs, target), n)
        if parts := schema.get("allOf"):
            return self.value(_merged({**schema, "allOf": parts[1:]}, parts[0]), refs, n)
        for choice in ("anyOf", "oneOf"):
            if choice in schema:
                branches = [_merged(without(choice), each) for each in schema[choice]]
                return self._one_of(branches, refs, n)
        kinds = sorted(types_of(schema), key=lambda kind: kind == "null") or _ALL_TYPES
        if len(kinds) != 1:
            return self._one_of([{**schema, "type": kind} for kind in kinds], refs, n)
        if kinds == ["object"]:
            return self._object(schema, refs, n)
        if kinds == ["array"]:
            return self._array(schema, refs, n)
        if kinds == ["string"]:
            return _string(schema, n)
        if kinds == ["boolean"]:
            return n % 2 == 0
        return None if kinds == ["null"] else _number(schema, n, whole=kinds == ["integer"])

    def _one_of(self, branches: list[Any], refs: tuple[str, ...], n: int) -> Any:
        """The branches take turns, and one that has no value passes."""
        for turn in range(n, n + len(branches)):
            with contextlib.suppress(_NoValue):
                return self.value(branches[turn % len(branches)], refs, n // len(branches))
        raise _NoValue

    def _is_full(self, refs: tuple[str, ...], n: int) -> bool:
        """Whether to add what is optional: every other time, but not in a recursion or too late."""
        return n % 2 == 0 and len(set(refs)) == len(refs) and self._work < _FULL_WORK

    def _object(self, schema: Json, refs: tuple[str, ...], n: int) -> Json:
        properties = schema.get("properties", {})
        others = schema.get("additionalProperties", True)
        fields = {}
        for name in schema.get("required", ()):
            fields[name] = self.value(properties.get(name, others), refs, n)
        least = schema.get("minProperties", 0)
        wanted = len(fields) + len(properties) if self._is_full(refs, n) else 0
        wanted = min(max(wanted, least), schema.get("maxProperties", math.inf))
        for name in properties:
            if name not in fields and len(fields) < wanted:
                with contextlib.suppress(_NoValue):
                    fields[name] = self.value(properties[name], refs, n)
        if n and not properties:  # Only by a name can it differ from the first.
            least = max(least, 1)
        with contextlib.suppress(_NoValue):
            while len(fields) < least:
                names = _merged({"type": "string"}, schema.get("propertyNames", True))
                name = self.value(names, refs, n + len(fields), taken=fields)
                fields[name] = self.value(others, refs, n)
        return {name: fields[name] for name in (*properties, *fields) if name in fields}

    def _array(self, schema: Json, refs: tuple[str, ...], n: int) -> list[Any]:
        prefix, rest = schema.get("prefixItems", []), schema.get("items", True)
        least = schema.get("minItems", 0)
        if "contains" in schema:
            wanted = min(schema.get("minContains", 1), _MAX_SIZE)
            prefix = prefix + [_merged(rest, schema["contains"])] * wanted
        length = max(least, len(prefix), 1) if self._is_full(refs, n) else least
        length = min(length, schema.get("maxItems", math.inf))
        if length > _MAX_SIZE:
            raise _NoValue
        items: list[Any] = []
        taken = items if schema.get("uniqueItems") else ()
        # A set may be declared as a plain list, so strings and integers differ where they can.
        is_plain = isinstance(rest, dict) and rest.get("type") in ("string", "integer")
        step = 1 if is_plain or taken is items else 0
        try:
            for index in range(length):
                inner = prefix[index] if index < len(prefix) else rest
                items.append(self.value(inner, refs, n + step * index, taken))
        except _NoValue:
            if len(items) < least:
                raise
        return items


def _notes(schema: Json) -> Json:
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
                merged[key][name] = _merged(ours[name], theirs[name])
        elif key in ("required", "allOf"):
            merged[key] = ours + theirs
        elif key.startswith(("min", "exclusiveMin")):
            merged[key] = max(ours, theirs)
        elif key.startswith(("max", "exclusiveMax")):
            merged[key] = min(ours, theirs)
    return merged


def _string(schema: Json, n: int) -> str:
    least, most = schema.get("minLength", 0), schema.get("maxLength", _MAX_SIZE)
    if least > _MAX_SIZE:
        raise _NoValue
    if "pattern" in schema:
        return likely_match(schema["pattern"], least, n)
    text = f"{n}-scripted" if n else "scripted"
    if schema.get("format") in _FORMATS:
        text = _FORMATS[schema["format"]].format(n % 9 + 1)
    return text.ljust(least, "x")[:most]


def _number(schema: Json, n: int, whole: bool) -> int | float | None:
    """Return a multiple of a step. They go up from one step, or near it, and then down."""

    def limits(*keywords: str) -> list[Fraction]:  # As written, so 0.3 is a multiple of 0.1.
        return [Fraction(str(schema[key])) for key in keywords if key in schema]

    least = max(limits("minimum", "exclusiveMinimum"), default=None)
    most = min(limits("maximum", "exclusiveMaximum"), default=None)
    step = Fraction(1 if whole else 1.5)
    if "multipleOf" in schema:
        [step] = limits("multipleOf")
    elif not whole and least is not None and most is not None and most - least < 100:
        step = abs((most - least) / 128 or least or step)
    if whole:
        step = Fraction(step.numerator)  # The least multiple of it that is a whole number.
    first = -math.inf if least is None else math.ceil(least / step)
    last = math.inf if most is None else math.floor(most / step)
    start = min(max(1, first), last)
    n = int(n % max(last - first + 1, 1))
    number = int(start + n if start + n <= last else last - n) * step
    if "multipleOf" in schema and number / schema["multipleOf"] % 1:
        return None  # The application's checker may divide in floats, where 0.3 / 0.1 is not whole.
    return int(number) if number % 1 == 0 else float(number)
