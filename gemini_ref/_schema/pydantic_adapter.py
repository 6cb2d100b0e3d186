"""Types that use pydantic. TYPE-8: it describes and validates them, in its JSON mode.

We step in only where it would change a number (TYPE-5). It reads every fraction as a float, so
1.10 loses its zero on the way to a `Decimal`, 1e999 becomes infinity, and a float that has been
rounded passes for an `int`. This module is imported only when pydantic already has been.
"""

import itertools
import json
import re
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticUndefined

from .._errors import InvalidRequest
from ..wire import Json
from .cache import Sources
from .converters import Converter, Member
from .digits import EXACT_INTEGERS, as_parsed, parse
from .hints import NO_DEFAULT
from .mending import DECIMAL, Mender
from .mismatch import Misfit, Mismatch, refusal
from .subschemas import walk

_FIELD = "gemini_ref_field"

# In the outline of JSON text, what can come before a number is ":", and a digit or a minus is "0".
_OUTLINE = bytes.maketrans(b",[ \t\r\n-123456789E", b"::::::0000000000e")
_LARGE = re.compile(rb":0(?:0{10}|[0.]*e)[0.e+]*")  # Over 10 digits before the point, or any e.
_NEARLY_WHOLE = re.compile(rb"\.(?:000000|999999)[0-9]*")
_LONG_OR_PADDED = re.compile(rb"\.(?:[0-9]{5,}|[0-9]*0\b)")
_NUMBER = re.compile(rb"[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")


def converter(annotation: Any, sources: Sources) -> Converter:
    """Return the converter of a type that pydantic describes and validates."""
    generator = _generator(sources)
    try:
        adapter = pydantic.TypeAdapter(annotation)
        schema = as_parsed(adapter.json_schema(schema_generator=generator))
    except Exception as error:  # A type describes itself with any code that it likes.
        raise _undescribable(error) from error
    mender = Mender(schema)
    # In pydantic 2.7, 3.0 does not match the 3 of a Literal or an enum.
    listed = [each for _, part in walk(schema) for each in part.get("enum", [part.get("const")])]
    minds_spelling = generator.minds_spelling or int in map(type, listed)

    def validate(text: str) -> Any:
        try:
            return adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise Mismatch(*map(_problem, error.errors())) from error
        except Exception as error:  # Pydantic wraps only a ValueError or an AssertionError.
            raise Mismatch(refusal(error)) from error

    def convert(value: Any) -> Any:
        return validate(json.dumps(mender.mend(value)))

    def read(text: str) -> Any:
        return convert(parse(text)) if _needs_mending(text, minds_spelling) else validate(text)

    return Converter(schema, convert, read)


def _needs_mending(text: str, minds_spelling: bool) -> bool:
    """Whether JSON text has a number that pydantic could change. A false alarm only costs time.

    Mending is far slower than validating, and few answers need it. A float holds a number with no
    exponent and at most 10 digits before its point, and rounds it to a whole one only if six zeros
    or nines follow the point. With `minds_spelling`, 1.10 is not 1.1, and 3.0 is not 3.
    """
    if "NaN" in text or "Infinity" in text:
        return True
    data = f":{text}".encode("ascii", "replace")
    fractions = _LONG_OR_PADDED if minds_spelling else _NEARLY_WHOLE
    large = _LARGE.finditer(data.translate(_OUTLINE))
    for found in itertools.chain(large, fractions.finditer(data)):
        # A fraction's own number starts at most 10 digits earlier, and is the last of these.
        for digits in _NUMBER.findall(data, max(found.start() - 10, 0), found.end())[-1:]:
            number = float(digits)
            is_respelt = minds_spelling and repr(number).encode() != digits
            if number >= EXACT_INTEGERS:
                return True
            if not digits.isdigit() and (number.is_integer() or is_respelt):
                return True
    return False


def _generator(sources: Sources) -> Any:
    """Return pydantic's generator of schemas, changed to take note of what it meets."""

    class Generator(GenerateJsonSchema):
        minds_spelling = False  # Set once it has met a Decimal, or anything that is strict.

        def generate_inner(self, schema: Any) -> Json:
            is_strict = schema.get("strict") or schema.get("config", {}).get("strict")
            if is_strict or schema["type"] == "decimal":
                Generator.minds_spelling = True
            if schema["type"] == "model":
                _watch(schema["cls"], sources)
            return super().generate_inner(schema)

        def decimal_schema(self, schema: Any) -> Json:
            described = super().decimal_schema(schema)
            for branch in described.get("anyOf", [described]):
                branch.pop("pattern", None)  # Some versions add one that only says "a number".
                branch[DECIMAL] = True
            return described

        def emit_warning(self, kind: Any, detail: str) -> None:
            """Leave out a default that has no JSON form, and say nothing."""

    return Generator


def _problem(detail: Any) -> Misfit:
    raised = detail.get("ctx", {}).get("error")
    problem = Misfit(f"is not valid: {detail['msg']}")
    if detail["type"] == "json_invalid":
        problem = Misfit(f"is not JSON ({raised})")
    elif isinstance(raised, BaseException):
        problem = refusal(raised)
    for step in reversed(detail["loc"]):
        problem = problem.inside(step)
    return problem


def member(name: str, annotation: Any, default: Any, sources: Sources) -> Member:
    """Describe a parameter or field that has a `Field(...)`, as its default or in `Annotated`.

    It is made the only field of a model, so that its alias and default mean what they do there.
    """
    # Unlike `...`, `PydanticUndefined` leaves a default in `Annotated` in force.
    fields: Any = {_FIELD: (annotation, PydanticUndefined if default is NO_DEFAULT else default)}
    try:
        model = pydantic.create_model("Arguments", **fields)
    except Exception as error:
        raise _undescribable(error) from error
    whole, convert_model, _ = converter(model, sources)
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
            return vars(convert_model({key: value}))[_FIELD]
        except Mismatch as mismatch:
            own_step = Misfit("").inside(key).path  # The record that holds it adds this again.
            mismatch.problems = [
                each._replace(path=each.path.removeprefix(own_step)) for each in mismatch.problems
            ]
            raise

    make_default = None
    required = key in whole.get("required", ())
    # An ordinary default is left to Python, which hands over the object itself and not a copy.
    if not required and (default is NO_DEFAULT or isinstance(default, pydantic.fields.FieldInfo)):
        make_default = lambda: vars(convert_model({}))[_FIELD]  # noqa: E731
    alias = name if key == _FIELD else key
    return Member(name, alias, Converter(schema, convert), required, make_default)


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
