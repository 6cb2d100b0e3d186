"""Types that use pydantic. TYPE-8: it describes and validates them, in its JSON mode.

We step in only where it would change a number (TYPE-5). It reads every fraction as a float, so
1.10 loses its zero on the way to a `Decimal`, 1e999 becomes infinity, and a float that has been
rounded passes for an `int`. This module is imported only when pydantic already has been.
"""

from __future__ import annotations

import json
import re
import typing
from collections.abc import Callable
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from .._errors import InvalidRequest
from ..wire import Json
from . import values
from .cache import Sources
from .dialect import DECIMAL
from .forms import Member, Shape
from .hints import NO_DEFAULT
from .places import Place
from .values import Mismatch, Problem, refusal

_FIELD = "gemini_ref_field"
# Reduces JSON to an outline in which plain searches can find numbers: "0" is any digit, and a
# space is anything that can stand next to a number.
_OUTLINE = bytes.maketrans(b"123456789+E,:[]}\t\r\n", b"0000000000e        ")
_LONG = b"0" * 16  # More digits than a float is sure to hold.
_FAIRLY_LONG = b"0" * 11  # With fewer before the point, a float resolves six places after it.
_NEARLY_WHOLE = re.compile(rb"\.(?:000000|999999)")
_EXTREME_EXPONENT = re.compile(rb"e(?<=0e)(?:0+|-000+) ")
_LAST_ZERO = re.compile(rb"\.[0-9]*0[\s,\]}]")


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
        """Validate JSON text without parsing it first. Raises `Mismatch` if in any doubt."""
        data = text.encode(errors="surrogatepass")
        if _may_change_a_number(data, self.has_decimal):
            raise Mismatch("needs a closer look")
        return self.validate(data)

    def _convert(self, value: Any) -> Any:
        return self.validate(json.dumps(self._place.mend(value, _safe_number)))

    def validate(self, text: str | bytes) -> Any:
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
    definition: dict[str, Any] = {_FIELD: (annotation, ... if default is NO_DEFAULT else default)}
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


def dump(value: Any) -> Any:
    """RESULT-4: return the JSON form of a value of one of pydantic's own types, such as a URL."""
    return pydantic.TypeAdapter(type(value)).dump_python(value, mode="json")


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


def _may_change_a_number(data: bytes, has_decimal: bool) -> bool:
    """Whether JSON might hold a number that pydantic would change, or one that JSON forbids.

    A false alarm, such as from the inside of a string, only costs time.
    """
    # A search for one byte is much the quickest, and often settles it.
    if (b"N" in data and b"NaN" in data) or (b"I" in data and b"Infinity" in data):
        return True
    data = b" %b " % data
    outline = data.translate(_OUTLINE)
    if _EXTREME_EXPONENT.search(outline):
        return True
    if has_decimal:
        return _LONG in outline.replace(b".", b"") or bool(_LAST_ZERO.search(data))
    if _FAIRLY_LONG not in outline and b".000000" not in outline:
        return False
    # A long integer may not fit a float, and a long fraction may be rounded to an integer.
    return (
        b" " + _LONG in outline
        or b"-" + _LONG in outline
        or _FAIRLY_LONG + b"." in outline
        or bool(_NEARLY_WHOLE.search(data))
    )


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
