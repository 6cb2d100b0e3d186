"""Types that use pydantic. TYPE-8: it describes and validates them, in its JSON mode.

We step in only where it would change a number (TYPE-5). It reads every fraction as a float, so
1.10 loses its zero on the way to a `Decimal`, 1e999 becomes infinity, and a float that has been
rounded passes for an `int`. This module is imported only when pydantic already has been.
"""

from __future__ import annotations

import functools
import json
import re
import typing
from collections.abc import Callable
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticUndefined

from .._errors import InvalidRequest
from ..wire import Json
from . import values
from .cache import Sources
from .dialect import DECIMAL, alternatives, children
from .forms import Member, Shape
from .hints import NO_DEFAULT
from .places import Place
from .values import Mismatch, Problem, refusal

_FIELD = "gemini_ref_field"
_SAYS_WHAT_IT_HOLDS = {"properties", "additionalProperties", "patternProperties"}

# Patterns for finding numbers in JSON text, which is several times quicker than parsing it.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789E", b"000000000e")
_END = r"[\s,\]}]"
_NUMBER = r"(?:NaN|Infinity|[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)"
# An integer that a float holds, or a fraction that a float cannot round to an integer.
_SAFE = r"(?:[0-9]{1,10}(?:\.(?!0{6}|9{6})[0-9]+)?(?:e-[0-9]{1,2})?|[0-9]{11,15})"
# A number of up to 15 digits that does not end in a zero after the point.
_SAFE_FOR_DECIMAL = rf"(?=[0-9.]{{1,15}}{_END})[0-9]+(?:\.[0-9]*[1-9])?"


class Adapter:
    """One type, as pydantic sees it."""

    def __init__(self, annotation: Any, sources: Sources, skipped_steps: int = 0) -> None:
        self._skipped_steps = skipped_steps  # Those at the start of a path that are not the user's.
        self.has_decimal = False
        try:
            self._adapter = pydantic.TypeAdapter(annotation)
            schema = self._adapter.json_schema(schema_generator=self._generator(sources))
        except Exception as error:  # A type describes itself with any code that it likes.
            raise _undescribable(error) from error
        self.shape = Shape(schema, self._convert)
        self._place = Place.root(schema)

    @functools.cached_property
    def _unsafe_numbers(self) -> list[re.Pattern[str]]:
        return _unsafe_numbers(self.shape.schema, self.has_decimal)

    def _generator(self, sources: Sources) -> type[GenerateJsonSchema]:
        """Return pydantic's generator, changed to mark each Decimal and to watch each class."""
        adapter = self

        class Generator(GenerateJsonSchema):
            def decimal_schema(self, schema: Any) -> Json:
                adapter.has_decimal = True
                described = super().decimal_schema(schema)
                for branch in described.get("anyOf", ()):
                    branch.pop("pattern", None)  # Some versions add one that only says "a number".
                return {**described, DECIMAL: True}

            def model_schema(self, schema: Any) -> Json:
                _watch(schema["cls"], sources)
                return super().model_schema(schema)

            def emit_warning(self, kind: Any, detail: str) -> None:
                """Leave out a default that has no JSON form, and say nothing."""

        return Generator

    def read_quickly(self, text: str) -> Any:
        """Validate JSON text without parsing it first. Raises `Mismatch` if in any doubt.

        A false alarm, such as from a number inside a string, only costs time.
        """
        is_bare_value = not text[-100:].rstrip().endswith(("]", "}"))
        if is_bare_value or self._may_change_a_number(text):
            raise Mismatch("needs a closer look")
        return self.validate(text)

    def _may_change_a_number(self, text: str) -> bool:
        if not self.has_decimal and _has_only_short_numbers(text):
            return False
        return any(pattern.search(text) for pattern in self._unsafe_numbers)

    def _convert(self, value: Any) -> Any:
        return self.validate(json.dumps(self._place.mend(value, _safe_number)))

    def validate(self, text: str) -> Any:
        """Validate JSON text as it stands."""
        try:
            return self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise Mismatch(*map(self._problem, error.errors(include_url=False))) from error
        except Exception as error:  # Pydantic wraps only a ValueError or an AssertionError.
            raise Mismatch(refusal(error)) from error

    def _problem(self, detail: Any) -> Problem:
        steps = detail["loc"][self._skipped_steps :]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
        raised = detail.get("ctx", {}).get("error")
        if isinstance(raised, BaseException):
            return refusal(raised)._replace(path=path)
        return Problem(f"is not valid: {detail['msg']}", path)


def member(name: str, annotation: Any, default: Any, sources: Sources) -> tuple[Member, Adapter]:
    """Describe a parameter or field that has a `Field(...)`, as its default or in `Annotated`.

    It is made the only field of a model, so that its alias and default mean what they do there.
    """
    definition: dict[str, Any] = {_FIELD: (annotation, default)}
    if default is NO_DEFAULT:  # Unlike `...`, this leaves a default in `Annotated` in force.
        definition = {_FIELD: (annotation, PydanticUndefined)}
    try:
        model = pydantic.create_model("Arguments", **definition)
    except Exception as error:
        raise _undescribable(error) from error
    adapter = Adapter(model, sources, skipped_steps=1)
    whole = adapter.shape.schema
    if len(whole["properties"]) != 1:
        raise InvalidRequest("it is left out of the schema; bind it with functools.partial instead")
    [(key, schema)] = whole["properties"].items()
    schema = dict(schema)
    if model.model_fields[_FIELD].title is None:
        schema.pop("title", None)  # Pydantic made it up from our name for the field.
    if "$defs" in whole:
        schema["$defs"] = whole["$defs"]

    def convert(value: Any) -> Any:
        try:
            return vars(adapter.shape.convert({key: value}))[_FIELD]
        except Mismatch as mismatch:
            mismatch.problems = [
                each._replace(path=each.path.removeprefix(f".{key}")) for each in mismatch.problems
            ]
            raise

    make_default: Callable[[], Any] | None = None
    required = key in whole.get("required", ())
    # An ordinary default is left to Python, which hands over the object itself and not a copy.
    if not required and (default is NO_DEFAULT or isinstance(default, pydantic.fields.FieldInfo)):
        make_default = lambda: vars(adapter.validate("{}"))[_FIELD]  # noqa: E731
    shape = Shape(schema, convert)
    return Member(name, name if key == _FIELD else key, shape, required, make_default), adapter


def has_own_schema(kind: Any) -> bool:
    """Whether a model overrides `model_json_schema`, which pydantic's other calls would ignore."""
    method = getattr(getattr(kind, "model_json_schema", None), "__func__", None)
    return method not in (None, typing.cast(Any, pydantic.BaseModel.model_json_schema).__func__)


def dumper(kind: type) -> Callable[[Any], Any]:
    """RESULT-4: return the function that gives the JSON form of a value, such as a URL."""
    return functools.partial(pydantic.TypeAdapter(kind).dump_python, mode="json")


def _undescribable(error: Exception) -> InvalidRequest:
    reason = str(error).partition("\n")[0]
    return InvalidRequest(f"pydantic cannot describe it ({reason})")


def _watch(model: Any, sources: Sources) -> None:
    """Note what pydantic reads from a model each time that it makes a schema."""
    for name in ("__pydantic_core_schema__", "__doc__", "model_config"):
        sources.watch(vars(model), name)
    for name in ("title", "json_schema_extra"):
        sources.watch(model.model_config, name)
    extras = [field.json_schema_extra for field in model.model_fields.values()]
    has_hook = not model.__get_pydantic_json_schema__.__module__.startswith("pydantic.")
    if has_hook or any(map(callable, [*extras, model.model_config.get("json_schema_extra")])):
        sources.volatile = True


def _has_only_short_numbers(text: str) -> bool:
    """Whether no number in JSON text can have an exponent, or over 7 digits on a side of its point.

    A float holds all such numbers, and most answers have no others.
    """
    outline = text.encode("ascii", "replace").translate(_DIGITS_TO_ZERO)
    return not any(sign in outline for sign in (b"00000000", b"0e", b"NaN", b"Infinity"))


def _unsafe_numbers(schema: Json, has_decimal: bool) -> list[re.Pattern[str]]:
    """Return patterns that find any number that pydantic might change, or that JSON forbids.

    There is one for each mark that a number can follow, since a search that starts with one fixed
    character is much the quickest.
    """
    safe = _SAFE_FOR_DECIMAL if has_decimal else _SAFE
    marks = [":"]
    if _may_list_numbers(schema, schema.get("$defs", {})):
        marks += [r"\[", ","]
    # The first look-ahead only saves time, by passing over the usual values at once.
    unsafe = rf'(?! ?(?:"|{safe}{_END}))\s*-?(?!{safe}{_END}){_NUMBER}{_END}'
    return [re.compile(mark + unsafe) for mark in marks]


def _may_list_numbers(schema: Json, definitions: Json) -> bool:
    """Whether a schema allows a number directly inside a list, anywhere."""
    is_anything = not schema.keys() & {"type", "$ref", "anyOf", "oneOf", "allOf"}
    if is_anything or schema.get("additionalProperties") is True:
        return True
    if schema.get("type") == "object" and not schema.keys() & _SAYS_WHAT_IT_HOLDS:
        return True
    if schema.get("type") == "array":
        for item in (*schema.get("prefixItems", ()), schema.get("items", {})):
            kinds = [each.get("type") for each in alternatives(item, definitions)]
            if any(kind not in ("string", "object", "array", "boolean", "null") for kind in kinds):
                return True
    return any(_may_list_numbers(child, definitions) for child in children(schema))


def _safe_number(number: Any, types: frozenset[str]) -> Any:
    """Return a number in a form that pydantic will not change, for a place of these types."""
    is_int = type(number) is int
    if is_int and ("integer" in types or abs(number) < values.EXACT_INTEGERS):
        return number
    if DECIMAL in types:
        return _safe_decimal(number, types)
    if "number" in types:
        return values.to_float(number)
    # Pydantic itself refuses 3.5 for an int, unless the application has a validator that takes it.
    if "integer" in types and values.to_float(number).is_integer():
        return values.to_int(number)
    return values.to_plain(number)


def _safe_decimal(number: Any, types: frozenset[str]) -> float | str:
    exact = values.to_decimal(number)
    digits, nearest = str(exact), float(exact)
    if digits == repr(nearest) and not digits.endswith(".0"):
        return nearest
    # A string keeps every digit, but in a union it could be taken for something else.
    if types & {"number", "string"} and values.to_decimal(nearest) == exact:
        return nearest
    if "string" in types:
        raise Mismatch("has more digits than a number keeps here; write it as a string")
    return digits
