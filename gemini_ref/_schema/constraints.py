"""The extras in `Annotated[...]`: descriptions, and the constraints of annotated-types.

That package is never imported here. Its constraints are small objects, known by their classes.
"""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from ..wire import Json
from .checker import LIMITS
from .converters import Converter
from .dialect import with_note
from .digits import builtin_number
from .mismatch import Mismatch, refusal


def _is_in_zone(value: Any, zone: Any) -> bool:
    """A zone of `...` stands for any, and one of None for none."""
    return value.tzinfo is not None if zone is ... else str(value.tzinfo) == str(zone)


class _Rule(NamedTuple):
    attribute: str  # Where the constraint keeps its limit.
    keywords: tuple[str, ...]  # Those that declare it, each for its own type.
    holds: Callable[[Any, Any], bool]  # Takes the value and the limit.
    wording: str


_LEAST = ("minLength", "minItems", "minProperties")
_MOST = ("maxLength", "maxItems", "maxProperties")
_RULES = {
    "Ge": _Rule("ge", ("minimum",), *LIMITS["minimum"][1:]),
    "Gt": _Rule("gt", ("exclusiveMinimum",), *LIMITS["exclusiveMinimum"][1:]),
    "Le": _Rule("le", ("maximum",), *LIMITS["maximum"][1:]),
    "Lt": _Rule("lt", ("exclusiveMaximum",), *LIMITS["exclusiveMaximum"][1:]),
    "MultipleOf": _Rule("multiple_of", (), *LIMITS["multipleOf"][1:]),
    "MinLen": _Rule("min_length", _LEAST, LIMITS["minLength"][1], "have a length of at least {}"),
    "MaxLen": _Rule("max_length", _MOST, LIMITS["maxLength"][1], "have a length of at most {}"),
    "Predicate": _Rule("func", (), lambda value, test: test(value), "pass the check {}"),
    "Timezone": _Rule("tz", (), _is_in_zone, "have {} time zone"),
}
# An extra that sets one of these is the constraint of another library, such as msgspec or typer.
_FOREIGN_LIMITS = (
    *("ge", "gt", "le", "lt", "min", "max", "multiple_of", "min_length", "max_length"),
    *("pattern", "regex", "is_valid"),
)


def flatten(extras: Iterable[Any]) -> Iterator[Any]:
    """Yield the extras, with a group such as `Interval` replaced by its members."""
    for extra in extras:
        if getattr(extra, "__is_annotated_types_grouped_metadata__", False) is True:
            yield from flatten(extra)
        else:
            yield extra


def name_of(extra: Any) -> str | None:
    """Return the name of the annotated-types class that an extra belongs to, if it does."""
    for kind in type(extra).__mro__:
        if kind.__module__ == "annotated_types":
            return kind.__name__
    return None


def apply(converter: Converter, extras: Iterable[Any]) -> Converter:
    """TYPE-2: return the converter with each constraint declared and enforced, or refuse it."""
    notes = []
    for extra in flatten(extras):
        name = name_of(extra)
        if isinstance(extra, str):
            notes.append(extra)
        elif isinstance(getattr(extra, "documentation", None), str):  # A `Doc`.
            notes.append(extra.documentation)
        elif name == "Unit":
            notes.append(f"In {extra.unit}.")
        elif name in _RULES:
            limit = builtin_number(getattr(extra, _RULES[name].attribute))
            converter = _constrained(converter, _RULES[name], limit)
        elif name or any(getattr(extra, each, None) is not None for each in _FOREIGN_LIMITS):
            raise InvalidRequest(
                f"the constraint {extra!r} cannot be enforced; "
                "write it with annotated_types or pydantic.Field"
            )
        # Anything else is meant for another tool, and PEP 593 says to pass over it.
    if notes:
        return converter._replace(schema=with_note(converter.schema, " ".join(notes), first=True))
    return converter


def _constrained(converter: Converter, rule: _Rule, limit: Any) -> Converter:
    demand = rule.wording.format(_in_words(limit))

    def convert(value: Any) -> Any:
        converted = converter.convert(value)
        if converted is None:  # As in pydantic, the constraint of an optional value spares None.
            return None
        try:
            holds = rule.holds(*_comparable(converted, limit))
        except Exception as error:
            raise Mismatch(f"must {demand}", refusal(error)) from error
        if not holds:
            raise Mismatch(f"must {demand}")
        return converted

    return Converter(_declared(converter.schema, rule, limit, demand), convert)


def _comparable(value: Any, limit: Any) -> tuple[Any, Any]:
    """Read a float beside a `Decimal` as it was written: 0.1 is a little more than 1/10."""
    if {type(value), type(limit)} == {float, Decimal}:
        return Decimal(str(value)), Decimal(str(limit))
    return value, limit


def _in_words(limit: Any) -> str:
    if limit is None:
        return "no"
    if limit is ...:
        return "a"
    if callable(limit):  # Its repr would hold an address, and so differ from run to run.
        return str(getattr(limit, "__name__", type(limit).__name__))
    return str(limit)


def _declared(schema: Json, rule: _Rule, limit: Any, demand: str) -> Json:
    if "anyOf" in schema:
        branches = [_declared(branch, rule, limit, demand) for branch in schema["anyOf"]]
        return {**schema, "anyOf": branches}
    if schema.get("type") == "null":
        return schema
    kind = "number" if schema.get("type") == "integer" else schema.get("type")
    keyword = next((each for each in rule.keywords if LIMITS[each][0] == kind), None)
    if keyword is None or not isinstance(limit, (int, float, Decimal)):
        return with_note(schema, f"Must {demand}.")
    if isinstance(limit, Decimal):
        limit = float(limit)
    stricter = max if "min" in keyword.lower() else min
    return {**schema, keyword: stricter(limit, schema.get(keyword, limit))}
