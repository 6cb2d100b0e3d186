"""Says whether a value fits a schema: a JSON Schema, or one in Google's subset of OpenAPI.

The package does not depend on jsonschema, and the simulator does not share the client's checker.
"""

from __future__ import annotations

import json
import math
import re
from fractions import Fraction
from typing import Any
from urllib.parse import unquote

_MAX_STEPS = 200_000
_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}


class Fitting:
    """Checks values against the parts of one schema, in which references are resolved."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self.steps = 0

    def step(self) -> None:
        """Count one piece of work. Raise `ValueError` when one schema has taken too many."""
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise ValueError("it would be too large, or too hard to find")

    def resolve(self, reference: str) -> Any:
        """Return the part of the schema that a `$ref` names, by a pointer, an anchor or an id."""
        if reference == "#" or reference.startswith("#/"):
            target = self._root
            try:
                for step in unquote(reference).split("/")[1:]:
                    step = step.replace("~1", "/").replace("~0", "~")
                    target = target[int(step) if isinstance(target, list) else step]
                return target
            except (LookupError, TypeError):
                raise ValueError(f"nothing is at {reference!r}") from None
        waiting = [self._root]
        for target in waiting:
            if isinstance(target, dict):
                if reference in (target.get("$id"), f"#{target.get('$anchor')}"):
                    return target
                waiting += target.values()
        raise ValueError(f"nothing is named {reference!r}")

    def choices(self, schema: dict[str, Any]) -> list[Any]:
        """Return the values of an enum. OpenAPI's are written as text, whatever their type."""
        if schema.get("type") in ("INTEGER", "NUMBER", "BOOLEAN"):
            return [json.loads(str(each).lower()) for each in schema["enum"]]
        return list(schema["enum"])

    def fits(self, value: Any, schema: Any) -> bool:
        """Whether `value` is valid under `schema`."""
        self.step()
        if isinstance(schema, bool):
            return schema
        if value is None and schema.get("nullable") and "type" in schema:
            return True
        if "type" in schema and not any(_is_a(value, kind) for kind in kinds(schema)):
            return False
        if "const" in schema and not same(value, schema["const"]):
            return False
        if "enum" in schema and not any(same(value, each) for each in self.choices(schema)):
            return False
        return self._fits_own_keywords(value, schema) and self._fits_other_schemas(value, schema)

    def _fits_other_schemas(self, value: Any, schema: dict[str, Any]) -> bool:
        needed = list(schema.get("allOf", []))
        needed += [self.resolve(schema[key]) for key in ("$ref", "ref") if key in schema]
        if "if" in schema:
            needed.append(schema.get("then" if self.fits(value, schema["if"]) else "else", True))
        return (
            all(self.fits(value, each) for each in needed)
            and any(self.fits(value, each) for each in schema.get("anyOf", [True]))
            and sum(self.fits(value, each) for each in schema.get("oneOf", [True])) == 1
            and not self.fits(value, schema.get("not", False))
        )

    def _fits_own_keywords(self, value: Any, schema: dict[str, Any]) -> bool:
        if isinstance(value, str):
            matches = re.search(schema.get("pattern", ""), value) is not None
            return matches and _has_size(value, schema, "Length")
        if isinstance(value, list):
            return self._array_fits(value, schema)
        if isinstance(value, dict):
            return self._object_fits(value, schema)
        if type(value) in (int, float):
            return _number_fits(value, schema)
        return True

    def _array_fits(self, items: list[Any], schema: dict[str, Any]) -> bool:
        prefix = schema.get("prefixItems", [])
        schemas = prefix + [schema.get("items", True)] * (len(items) - len(prefix))
        if schema.get("uniqueItems") and len(set(map(_key, items))) < len(items):
            return False
        if "contains" in schema and not any(self.fits(each, schema["contains"]) for each in items):
            return False
        return _has_size(items, schema, "Items") and all(map(self.fits, items, schemas))

    def _object_fits(self, value: dict[str, Any], schema: dict[str, Any]) -> bool:
        required = list(schema.get("required", []))
        for name, item in value.items():
            required += schema.get("dependentRequired", {}).get(name, [])
            patterns = schema.get("patternProperties", {})
            schemas = [each for pattern, each in patterns.items() if re.search(pattern, name)]
            if name in schema.get("properties", {}):
                schemas.append(schema["properties"][name])
            if not schemas:
                schemas.append(schema.get("additionalProperties", True))
            if not all(self.fits(item, each) for each in schemas):
                return False
            if not self.fits(name, schema.get("propertyNames", True)):
                return False
        return _has_size(value, schema, "Properties") and value.keys() >= set(required)


def kinds(schema: dict[str, Any]) -> list[str]:
    """Return the types that a schema allows, in lower case."""
    names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return [name.lower() for name in names]


def same(first: Any, second: Any) -> bool:
    """Whether two values are equal as JSON, in which `true` is not 1."""
    return bool(first == second) and _key(first) == _key(second)


def exact(number: float) -> Fraction:
    """Return a number as it was written in JSON, so that 0.3 is a multiple of 0.1."""
    return Fraction(str(number))


def bounds(schema: dict[str, Any]) -> tuple[Fraction | None, Fraction | None]:
    """Return the lower and the upper bound of a number, whether or not they are exclusive."""
    lower = [exact(schema[key]) for key in ("minimum", "exclusiveMinimum") if key in schema]
    upper = [exact(schema[key]) for key in ("maximum", "exclusiveMaximum") if key in schema]
    return max(lower, default=None), min(upper, default=None)


def _is_a(value: Any, kind: str) -> bool:
    if kind == "integer" and isinstance(value, float):
        return value.is_integer()
    return type(value) in _TYPES.get(kind, ())


def _has_size(value: Any, schema: dict[str, Any], unit: str) -> bool:
    return bool(schema.get(f"min{unit}", 0) <= len(value) <= schema.get(f"max{unit}", math.inf))


def _number_fits(number: float, schema: dict[str, Any]) -> bool:
    if "multipleOf" in schema:
        # Checkers differ: some divide exactly and some in floats. The number must pass both ways.
        step = schema["multipleOf"]
        if exact(number) % exact(step) or (isinstance(step, float) and (number / step) % 1):
            return False
    return bool(
        schema.get("minimum", -math.inf) <= number <= schema.get("maximum", math.inf)
        and schema.get("exclusiveMinimum", -math.inf) < number
        and number < schema.get("exclusiveMaximum", math.inf)
    )


def _key(value: Any) -> Any:
    """Return something hashable that is equal for values that are equal as JSON."""
    if isinstance(value, list):
        return ("array", *map(_key, value))
    if isinstance(value, dict):
        return frozenset((name, _key(item)) for name, item in value.items())
    return (isinstance(value, bool), value)
