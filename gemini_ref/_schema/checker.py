"""Checks JSON against a JSON Schema that was given as a plain dict.

Google does not always keep to a schema, least of all in a batch. These keywords of draft 2020-12
are checked (TYPE-11):

    any value   type  enum  const  allOf  anyOf  oneOf  not  if  then  else  $ref
    numbers     minimum  maximum  exclusiveMinimum  exclusiveMaximum  multipleOf
    strings     minLength  maxLength  pattern
    arrays      items  prefixItems  minItems  maxItems  uniqueItems  contains  min/maxContains
    objects     properties  required  additionalProperties  patternProperties  propertyNames
                minProperties  maxProperties  dependentRequired  dependentSchemas

A `$ref` must point into the schema itself. The spellings of Google's subset of OpenAPI are
understood too. A schema with any other constraint is refused, so that none is dropped. `format`,
like `title` and `description`, constrains nothing.
"""

import contextlib
import json
import math
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from datetime import timedelta
from fractions import Fraction
from typing import Any

from .._errors import InvalidRequest
from ..wire import Json
from .digits import WrittenNumber, as_parsed
from .mismatch import MAX_PROBLEMS, Misfit
from .subschemas import HOLDS_LIST, HOLDS_NAMED, children, resolve, types_of, walk

UNCHECKED = (
    *("unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
    *("additionalItems", "dependencies"),
)
ENDLESS = "it nests too deeply, or holds itself other than by a $ref"
_TYPES = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"}
_TYPES |= {int: "integer", float: "number", WrittenNumber: "number"}


def _is_multiple(number: Any, step: Any) -> bool:
    """Go by the digits as written: 19.99 is a multiple of 0.01, although its float is not."""
    if isinstance(number, timedelta):
        return not number % step
    return abs(number) < math.inf and Fraction(str(number)) % Fraction(str(step)) == 0


# Each limit: the type that it is for, the test of a value against it, and what is demanded.
LIMITS: dict[str, tuple[str, Callable[[Any, Any], bool], str]] = {
    "minimum": ("number", operator.ge, "be at least {}"),
    "maximum": ("number", operator.le, "be at most {}"),
    "exclusiveMinimum": ("number", operator.gt, "be more than {}"),
    "exclusiveMaximum": ("number", operator.lt, "be less than {}"),
    "multipleOf": ("number", _is_multiple, "be a multiple of {}"),
    "minLength": ("string", lambda text, n: len(text) >= n, "have at least {} characters"),
    "maxLength": ("string", lambda text, n: len(text) <= n, "have at most {} characters"),
    "minItems": ("array", lambda items, n: len(items) >= n, "have at least {} items"),
    "maxItems": ("array", lambda items, n: len(items) <= n, "have at most {} items"),
    "minProperties": ("object", lambda fields, n: len(fields) >= n, "have at least {} fields"),
    "maxProperties": ("object", lambda fields, n: len(fields) <= n, "have at most {} fields"),
}
_OF_ANY_VALUE = {*LIMITS, *HOLDS_LIST, "pattern", "$ref", "const", "enum", "not", "if"}
# Takes a wrong word and those that would be right, and returns " (did you mean ...?)" or "".
Suggest = Callable[[Any, Iterable[Any]], str]


class Checker:
    """A schema, ready to check values. Making one raises `InvalidRequest` if that is impossible.

    It never changes, so threads may share it.
    """

    def __init__(self, schema: Mapping[str, Any] | bool, suggest: Suggest | None = None) -> None:
        self.suggest = suggest or (lambda word, choices: "")
        self.targets: Json = {}  # What each `$ref` points at.
        try:
            self.schema = as_parsed(schema)
            for _, part in walk(self.schema):
                _respell(part)
            self._read(self.schema)
        except (LookupError, ValueError, RecursionError) as error:
            reason = ENDLESS if isinstance(error, RecursionError) else error
            problem = f"the schema cannot be checked: {reason}"
            raise InvalidRequest(problem, option="response_schema") from None

    def _read(self, root: Any) -> None:
        """Make sure that each part of a schema is well formed, and find what it refers to."""
        waiting = [root]
        for part in waiting:
            if isinstance(part, bool):
                continue
            if not isinstance(part, dict):
                raise ValueError(f"{_show(part)} stands where a schema is expected")
            for keyword, value in part.items():
                if keyword in UNCHECKED:
                    raise ValueError(f"{keyword} is not supported")
                if not _is_well_formed(keyword, value):
                    raise ValueError(f"{keyword} cannot be {_show(value)}")
            waiting += [child for _, child in children(part)]
            if "$ref" in part and part["$ref"] not in self.targets:
                self.targets[part["$ref"]] = resolve(root, part["$ref"])
                waiting.append(self.targets[part["$ref"]])

    def problems(self, value: Any, part: Any = None) -> list[Misfit]:
        """Return the first few ways in which parsed JSON does not fit the schema, or this part."""
        try:
            return _Check(self).problems(self.schema if part is None else part, value)
        except RecursionError:
            return [Misfit("nests too deeply to check, or its schema does")]


class _Check:
    """The check of one value. It takes time in proportion to the size of the value.

    Only by a `$ref` can one part of a schema meet one part of the value again, so that outcome is
    remembered. No outcome holds more than a few problems, and no problem quotes more than a scalar.
    """

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._outcomes: dict[tuple[str, int], list[Misfit]] = {}

    def problems(self, schema: Any, value: Any) -> list[Misfit]:
        if isinstance(schema, bool):
            return [] if schema else [Misfit("is not allowed")]
        if value is None and schema.get("nullable") is True:
            return []
        if not _has_its_type(value, schema):
            return [Misfit(f"must be of type {' or '.join(types_of(schema))}, not {_brief(value)}")]
        found = [] if _OF_ANY_VALUE.isdisjoint(schema) else list(self._any_value(schema, value))
        if type(value) is dict:
            found += self._object(schema, value)
        elif type(value) is list:
            found += self._array(schema, value)
        return list(dict.fromkeys(found))[: MAX_PROBLEMS + 1] if found else found

    def _any_value(self, schema: Json, value: Any) -> Iterator[Misfit]:
        for keyword, given in schema.items():
            if keyword in LIMITS:
                kind, holds, demand = LIMITS[keyword]
                if _is_of_type(value, kind) and not holds(value, given):
                    yield Misfit(f"must {demand.format(given)}")
            elif keyword == "pattern" and type(value) is str and not re.search(given, value):
                yield Misfit(f"must match {given}, and {_brief(value)} does not")
            elif keyword == "$ref":
                key = given, id(value)
                if key not in self._outcomes:
                    self._outcomes[key] = self.problems(self._checker.targets[given], value)
                yield from self._outcomes[key]
            elif keyword == "const" and not _is_among(value, [given]):
                yield Misfit(f"must be {_show(given)}, not {_brief(value)}")
            elif keyword == "enum" and not _is_among(value, given):
                hint = self._checker.suggest(value, given) or f"; it is one of {_show(given[:20])}"
                yield Misfit(f"cannot be {_brief(value)}{hint}")
            elif keyword == "allOf":
                for inner in given:
                    yield from self.problems(inner, value)
            elif keyword in ("anyOf", "oneOf"):
                outcomes = [self.problems(inner, value) for inner in given]
                if all(outcomes):
                    yield from _of_the_nearest(given, outcomes, value)
                elif keyword == "oneOf" and outcomes.count([]) > 1:
                    yield Misfit("fits more than one of the choices in its oneOf")
            elif keyword == "not" and not self.problems(given, value):
                yield Misfit(f"must not be {_brief(value)}")
            elif keyword == "if":
                branch = "else" if self.problems(given, value) else "then"
                yield from self.problems(schema.get(branch, True), value)

    def _array(self, schema: Json, items: list[Any]) -> Iterator[Misfit]:
        first, rest = schema.get("prefixItems", ()), schema.get("items", True)
        for index, item in enumerate(items):
            for problem in self.problems(first[index] if index < len(first) else rest, item):
                yield problem.inside(index)
        if schema.get("uniqueItems") and len(set(map(_comparable, items))) < len(items):
            yield Misfit("has the same item twice")
        if "contains" in schema:
            fitting = sum(not self.problems(schema["contains"], item) for item in items)
            if not schema.get("minContains", 1) <= fitting <= schema.get("maxContains", fitting):
                yield Misfit(f"cannot have {fitting} items that fit its `contains`")

    def _object(self, schema: Json, fields: Json) -> Iterator[Misfit]:
        for name in schema.get("required", ()):
            if name not in fields:
                yield Misfit(f"lacks {_show(name)}")
        named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        others = schema.get("additionalProperties", True)
        for name, value in fields.items():
            inners = [named[name]] if name in named else []
            for pattern, inner in patterns.items():
                if re.search(pattern, name):
                    inners.append(inner)
            if not inners and others is False:
                hint = self._checker.suggest(name, named)
                yield Misfit(f"has the unknown field {_show(name)}{hint}")
                continue
            for inner in inners or [others]:
                for problem in self.problems(inner, value):
                    yield problem.inside(name)
            if "propertyNames" in schema:
                for problem in self.problems(schema["propertyNames"], name):
                    yield Misfit(f"has a field whose name {problem.text}")
        for name, companions in schema.get("dependentRequired", {}).items():
            if name in fields:
                yield from self.problems({"required": companions}, fields)
        for name, inner in schema.get("dependentSchemas", {}).items():
            if name in fields:
                yield from self.problems(inner, fields)


def _of_the_nearest(choices: list[Any], outcomes: list[list[Misfit]], value: Any) -> list[Misfit]:
    """Return the problems of the choices that a value which fits none comes nearest to."""
    by_distance: dict[tuple[bool, int], list[list[Misfit]]] = {}
    for choice, outcome in zip(choices, outcomes, strict=True):
        has_another_type = isinstance(choice, bool) or not _has_its_type(value, choice)
        by_distance.setdefault((has_another_type, len(outcome)), []).append(outcome)
    nearest = by_distance[min(by_distance)] if choices else []
    if len(nearest) == 1:
        return nearest[0]
    return [Misfit("fits none of its choices"), *(each for outcome in nearest for each in outcome)]


def _has_its_type(value: Any, schema: Json) -> bool:
    if "type" not in schema or schema["type"] == _TYPES.get(type(value)):
        return True
    return any(_is_of_type(value, name) for name in types_of(schema))


def _is_of_type(value: Any, name: str) -> bool:
    actual = _TYPES.get(type(value))
    if name == "integer" and actual == "number":
        return bool(value.is_integer())
    return name == actual or (name == "number" and actual == "integer")


def _is_among(value: Any, options: list[Any]) -> bool:
    if type(value) not in (list, dict) and value not in (0, 1):  # Python takes True for 1.
        return value in options
    return any(value == each and _comparable(value) == _comparable(each) for each in options)


def _comparable(value: Any) -> Hashable:
    """Return a form in which values are equal as in JSON: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, _comparable(item)) for name, item in value.items())
    if isinstance(value, list):
        return ("array", *map(_comparable, value))
    return (isinstance(value, bool), value)


def _respell(schema: Json) -> None:
    """Replace Google's spellings by the standard's, but for `nullable`."""
    if isinstance(schema.get("defs"), dict):
        schema["$defs"] = schema.pop("defs")
    for keyword in ("ref", "$ref"):
        if str(schema.get(keyword)).startswith("#/defs/"):
            schema["$ref"] = schema.pop(keyword).replace("#/defs/", "#/$defs/")
    if types_of(schema) in (["integer"], ["number"], ["boolean"]) and "enum" in schema:
        with contextlib.suppress(TypeError, ValueError):  # Google writes each of these as text.
            schema["enum"] = [json.loads(each) for each in schema["enum"]]


def _is_well_formed(keyword: str, value: Any) -> bool:
    if keyword in LIMITS or keyword in ("minContains", "maxContains"):
        return _is_of_type(value, "number") and (keyword != "multipleOf" or 0 < value < math.inf)
    if keyword == "type":
        return set(types_of({"type": value})) <= set(_TYPES.values())
    if keyword in HOLDS_LIST or keyword == "enum":
        return isinstance(value, list)
    if keyword == "required":
        return isinstance(value, list) and all(isinstance(name, str) for name in value)
    if keyword == "dependentRequired":
        return isinstance(value, dict) and all(_is_well_formed("required", value[n]) for n in value)
    if keyword == "patternProperties":
        return isinstance(value, dict) and all(_is_well_formed("pattern", key) for key in value)
    if keyword in HOLDS_NAMED:
        return isinstance(value, dict)
    if keyword == "pattern":
        try:
            re.compile(value)
        except (re.error, TypeError):
            return False
    return keyword != "$ref" or isinstance(value, str)


def _brief(value: Any) -> str:
    return f"this {_TYPES[type(value)]}" if type(value) in (list, dict) else _show(value)


def _show(value: Any) -> str:
    text = json.dumps(value, default=repr)
    return text if len(text) <= 200 else text[:197] + "..."
