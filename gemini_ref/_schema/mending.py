"""Walks a JSON value beside its schema, to mend it for code that does not know our rules.

A property that `dialect` made optional gets its blank (TYPE-4). A number on its way to pydantic, or
to a function with a dict for its declaration, gets the type that its place calls for (TYPE-5).
"""

from typing import Any

from ..wire import Json
from .digits import EXACT_INTEGERS, NUMBERS, to_decimal, to_float, to_int, to_plain
from .mismatch import Mismatch
from .subschemas import alternatives, types_of

# Two keywords of our own, which are never sent.
DECIMAL = "$decimal"  # The value is for a Decimal of pydantic's.
BLANKS = "$blanks"  # By key, the value that stands in for a property that the model left out.


class Mender:
    """Mends the values of one schema: their blanks and, if `numbers` is set, their numbers."""

    def __init__(self, root: Json, *, numbers: bool = True) -> None:
        self._root, self._numbers = root, numbers
        self._alternatives: dict[int, list[Json]] = {}  # Of each part of the root, by its id.

    def mend(self, value: Any, parts: list[Any] | None = None) -> Any:
        """Return a mended copy of the whole value, or of one that these parts may apply to."""
        schemas: list[Json] = []
        for part in [self._root] if parts is None else parts:
            if id(part) not in self._alternatives:
                self._alternatives[id(part)] = list(alternatives(part, self._root))
            schemas += self._alternatives[id(part)]
        if len(schemas) > 1:  # A recursive union reaches one schema in ever more ways.
            schemas = list({id(each): each for each in schemas}.values())

        mended: Any
        items: Any
        if type(value) is list:
            mended, items = value.copy(), enumerate(value)
        elif type(value) is dict:
            schemas = _narrowed(value, schemas) if len(schemas) > 1 else schemas
            blanks = schemas[0].get(BLANKS, {}) if schemas else {}
            mended, items = {**blanks, **value}, value.items()
        else:
            return _number(value, schemas) if self._numbers and type(value) in NUMBERS else value
        for step, item in items:
            if type(item) is str or (type(item) is int and abs(item) < EXACT_INTEGERS):
                continue  # Nothing could change it.
            try:
                mended[step] = self.mend(item, _schemas_for(step, schemas))
            except Mismatch as mismatch:
                mismatch.inside(step)
                raise
        return mended


def _schemas_for(step: str | int, schemas: list[Json]) -> list[Any]:
    """Return the schemas that may apply at an index or a key."""
    inners: list[Any] = []
    for schema in schemas:
        if isinstance(step, int):
            inners += schema.get("prefixItems", [])[step : step + 1] or [schema.get("items")]
        elif step in schema.get("properties", ()):
            inners.append(schema["properties"][step])
        else:
            inners.append(schema.get("additionalProperties"))
            inners += schema.get("patternProperties", {}).values()
    return inners


def _narrowed(value: Json, schemas: list[Json]) -> list[Json]:
    """In a union, keep the objects that the value's keys and tags allow."""
    objects = [each for each in schemas if "properties" in each or "object" in types_of(each)]
    possible = [each for each in objects if _could_be(value, each)] or objects
    # The one that knows the most of the value's keys comes first.
    return sorted(possible, key=lambda each: len(value.keys() - each.get("properties", ())))


def _could_be(value: Json, schema: Json) -> bool:
    if any(key not in value for key in schema.get("required", ())):
        return False
    for key, child in schema.get("properties", {}).items():
        if type(value.get(key)) in (str, int) and isinstance(child, dict):
            tags = [child["const"]] if "const" in child else child.get("enum")
            if tags is not None and value[key] not in tags:
                return False
    return True


def _number(number: Any, schemas: list[Json]) -> Any:
    types = {name for one in schemas for name in ([DECIMAL] if DECIMAL in one else types_of(one))}
    if type(number) is int and ("integer" in types or abs(number) < EXACT_INTEGERS):
        return number
    if DECIMAL in types:
        return _for_decimal(number, types)
    if "number" in types:
        return to_float(number)
    # Pydantic itself refuses 3.5 for an int, unless the application's validator takes it.
    if "integer" in types and to_float(number).is_integer():
        return to_int(number)
    return to_plain(number)


def _for_decimal(number: Any, types: set[str]) -> float | str:
    """Return a form in which pydantic, which reads each fraction as a float, gets every digit."""
    if type(number) is float and number % 1 > 0:  # It was written as Python writes it.
        return number
    exact = to_decimal(number)
    # A string keeps every digit, but in a union it could be taken for something else.
    if types & {"number", "string"} and to_decimal(float(exact)) == exact:
        return float(exact)
    if "string" in types:
        raise Mismatch("has more digits than a number keeps here; write it as a string")
    return str(exact)
