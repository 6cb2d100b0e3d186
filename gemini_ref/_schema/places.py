"""Walks a JSON value beside its schema, to mend it before it is converted.

Two things need this. A property that `dialect.open_cycles` made optional gets its blank, and a
number on its way to pydantic is put in a form that pydantic will not change.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from ..wire import Json
from .dialect import BLANKS, DECIMAL, alternatives
from .values import Mismatch

# Takes a number and the JSON types that its place allows, and returns what to put there.
NumberRule = Callable[[Any, frozenset[str]], Any]
_MAY_CHANGE = frozenset((dict, list, int, float, Decimal))


class Place:
    """A position in a JSON value, with the schemas that could apply there.

    There is more than one inside a union. The places below it are worked out when first reached.
    """

    def __init__(self, schemas: list[Json], definitions: Json, known: dict[Any, Place]) -> None:
        self._definitions = definitions
        self._known = known  # All the places of one root, so that a recursive type has an end.
        self._objects = [each for each in schemas if each.get("type") == "object"]
        self._arrays = [each for each in schemas if each.get("type") == "array"]
        self._keys = {key for each in self._objects for key in each.get("properties", ())}
        self._prefix = max((len(each.get("prefixItems", ())) for each in self._arrays), default=0)
        self._types = frozenset(kind for each in schemas for kind in _types(each))
        self._below: dict[str | int | None, Place] = {}

    @classmethod
    def root(cls, schema: Json) -> Place:
        """Return the place of a whole value."""
        definitions = schema.get("$defs", {})
        return cls(list(alternatives(schema, definitions)), definitions, {})

    def mend(self, value: Any, number_rule: NumberRule | None = None) -> Any:
        """Return a copy of the value, with blanks filled in and the rule applied to each number."""
        if type(value) is dict:
            return self._narrowed(value)._mend_object(value, number_rule)
        if type(value) is list:
            return self._mend_array(value, number_rule)
        if number_rule and type(value) in _MAY_CHANGE:
            return number_rule(value, self._types)
        return value

    def _mend_object(self, value: Json, number_rule: NumberRule | None) -> Json:
        mended = value.copy()
        for key, item in value.items():
            if type(item) in _MAY_CHANGE:
                place = self._below.get(key) or self._property(key)
                try:
                    mended[key] = place.mend(item, number_rule)
                except Mismatch as mismatch:
                    mismatch.inside(key)
                    raise
        if self._objects and BLANKS in self._objects[0]:
            return {**self._objects[0][BLANKS], **mended}
        return mended

    def _mend_array(self, value: list[Any], number_rule: NumberRule | None) -> list[Any]:
        mended = value.copy()
        for index, item in enumerate(value):
            if type(item) in _MAY_CHANGE:
                try:
                    mended[index] = self._item(index).mend(item, number_rule)
                except Mismatch as mismatch:
                    mismatch.inside(index)
                    raise
        return mended

    def _narrowed(self, value: Json) -> Place:
        """In a union of objects, keep those that the value's keys and tags allow."""
        if len(self._objects) < 2:
            return self
        possible = [each for each in self._objects if _could_be(value, each)]
        # The one that knows the most of the value's keys comes first.
        possible.sort(key=lambda each: len(value.keys() - each.get("properties", ())))
        return self._place(possible or self._objects)

    def _property(self, key: str) -> Place:
        step = key if key in self._keys else None  # All other keys share one place.
        if step not in self._below:
            schemas = []
            for each in self._objects:
                if step in each.get("properties", ()):
                    schemas.append(each["properties"][step])
                else:
                    schemas.append(each.get("additionalProperties"))
                    schemas += each.get("patternProperties", {}).values()
            self._below[step] = self._place(schemas)
        return self._below[step]

    def _item(self, index: int) -> Place:
        step = min(index, self._prefix)  # All items past a tuple's own share one place.
        if step not in self._below:
            schemas = []
            for each in self._arrays:
                prefix = each.get("prefixItems", ())
                schemas.append(prefix[step] if step < len(prefix) else each.get("items"))
            self._below[step] = self._place(schemas)
        return self._below[step]

    def _place(self, schemas: Iterable[Any]) -> Place:
        plain = {id(each): each for one in schemas for each in alternatives(one, self._definitions)}
        key = tuple(plain)
        if key not in self._known:
            self._known[key] = Place(list(plain.values()), self._definitions, self._known)
        return self._known[key]


def _types(schema: Json) -> list[str]:
    if DECIMAL in schema:
        return [DECIMAL]
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _could_be(value: Json, schema: Json) -> bool:
    if any(key not in value for key in schema.get("required", ())):
        return False
    for key, child in schema.get("properties", {}).items():
        if type(value.get(key)) in (str, int) and isinstance(child, dict):
            tags = [child["const"]] if "const" in child else child.get("enum")
            if tags is not None and value[key] not in tags:
                return False
    return True
