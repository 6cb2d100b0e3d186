"""Walks a JSON value beside its schema, to mend it for code that does not know our rules.

A property that `cycles` made optional gets its blank (TYPE-4). A number on its way to pydantic, or
to a function with a dict for its declaration, gets the type that its place calls for (TYPE-5).
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..wire import Json
from .digits import EXACT_INTEGERS
from .mismatch import Mismatch
from .number_rules import NUMBERS, to_decimal, to_float, to_int, to_plain
from .subschemas import alternatives, types_of

# Two keywords of our own, which are never sent.
DECIMAL = "$decimal"  # The value is for a Decimal of pydantic's.
BLANKS = "$blanks"  # By key, the value that stands in for a property that the model left out.


class Mender:
    """Mends what stands at one place in a value, given the schemas that could apply there.

    There is more than one inside a union. The places below it are worked out when first reached.
    """

    def __init__(self, root: Json, schemas: list[Json], known: dict[Any, Mender]) -> None:
        self._root, self._schemas = root, schemas
        self._known = known  # All the menders of one root, so that a recursive type has an end.
        self._objects = [one for one in schemas if "properties" in one or "object" in types_of(one)]
        self._blanks: Json = self._objects[0].get(BLANKS, {}) if self._objects else {}
        self._keys = {key for one in schemas for key in one.get("properties", ())}
        self._prefix = max((len(one.get("prefixItems", ())) for one in schemas), default=0)
        self._types = {
            name for one in schemas for name in ([DECIMAL] if DECIMAL in one else types_of(one))
        }
        self._below: dict[str | int | None, Mender] = {}

    @classmethod
    def of(cls, root: Json) -> Mender:
        """Return the mender of a whole value."""
        return cls(root, list(alternatives(root, root)), {})

    def mend(self, value: Any, numbers: bool) -> Any:
        """Return a copy of the value with its blanks filled in and, if asked, its numbers typed."""
        if type(value) is list:
            return self._mend_items(value.copy(), enumerate(value), numbers)
        if type(value) is dict:
            here = self._narrowed(value) if len(self._objects) > 1 else self
            return here._mend_items({**here._blanks, **value}, value.items(), numbers)
        return self._number(value) if numbers and type(value) in NUMBERS else value

    def _mend_items(self, mended: Any, items: Iterable[tuple[Any, Any]], numbers: bool) -> Any:
        for step, item in items:
            if type(item) is not str:
                try:
                    mended[step] = (self._below.get(step) or self._step(step)).mend(item, numbers)
                except Mismatch as mismatch:
                    mismatch.inside(step)
                    raise
        return mended

    def _narrowed(self, value: Json) -> Mender:
        """In a union of objects, keep those that the value's keys and tags allow."""
        possible = [each for each in self._objects if _could_be(value, each)]
        # The one that knows the most of the value's keys comes first.
        possible.sort(key=lambda each: len(value.keys() - each.get("properties", ())))
        return self._mender(possible or self._objects)

    def _step(self, step: str | int | None) -> Mender:
        # All items past a tuple's own share one mender, and so do all keys that are not listed.
        if isinstance(step, int):
            step = min(step, self._prefix)
        elif step not in self._keys:
            step = None
        if step not in self._below:
            inners = [inner for one in self._schemas for inner in _schemas_for(step, one)]
            plain = [each for inner in inners for each in alternatives(inner, self._root)]
            self._below[step] = self._mender(plain)
        return self._below[step]

    def _mender(self, schemas: list[Json]) -> Mender:
        by_id = {id(each): each for each in schemas}
        if tuple(by_id) not in self._known:
            self._known[tuple(by_id)] = Mender(self._root, list(by_id.values()), self._known)
        return self._known[tuple(by_id)]

    def _number(self, number: Any) -> Any:
        types = self._types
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


def _schemas_for(step: str | int | None, schema: Json) -> list[Any]:
    """Return the schemas that may apply at an index, at a key, or for None at any other key."""
    if isinstance(step, int):
        return schema.get("prefixItems", [])[step : step + 1] or [schema.get("items")]
    if step in schema.get("properties", ()):
        return [schema["properties"][step]]
    return [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]


def _could_be(value: Json, schema: Json) -> bool:
    if any(key not in value for key in schema.get("required", ())):
        return False
    for key, child in schema.get("properties", {}).items():
        if type(value.get(key)) in (str, int) and isinstance(child, dict):
            tags = [child["const"]] if "const" in child else child.get("enum")
            if tags is not None and value[key] not in tags:
                return False
    return True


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
