"""Checks a caller's rule table, so that a slip in it is named when it is loaded, never skipped.

There are two steps. First the table must have the shape that `shapes.json` gives for its kind:
every field known, none missing, and each value of the right type. Then its rows must agree with
each other: no reference to something that is not there, and no two rows for the same thing.
"""

import difflib
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from typing import Any

from .._errors import InvalidRequest
from ..pricing import model_name
from .extending import extended, share_a_day
from .tables import BUNDLED, Table

FORMAT = 1
_SHAPES = BUNDLED["shapes"]


def checked(name: str, table: Any) -> Table:
    """Return the whole table of that name, or raise with the place of its slip."""
    if not isinstance(table, Mapping) or table.get("format") != FORMAT:
        raise InvalidRequest(f'the {name} table must be a JSON object with "format": {FORMAT}')
    [kind] = [row for row in _SHAPES["rows"] if row["table"] == name]
    if "extends" in table:
        short_row = _optional(_fields(kind["shape"]["rows"][0]), but=kind["needs"])
        _fit(table, {"...": ["head"], "extends": "bundled", "rows": [short_row]}, name)
        table = extended(kind, table["rows"])
    elif name != "outcomes" and table.keys() == {"format", "rows"}:
        raise _slip(name, 'has only rows; to add them to ours, write "extends": "bundled"')
    _fit(table, kind["shape"], name)
    for section, fields in kind["distinct"].items():
        keys = [[tuple(map(row.get, fields))] for row in table.get(section, ())]
        _check_distinct(f"{name}.{section}", keys)
    if name == "models":
        _check_models(table)
    elif name == "thinking":
        _check_thinking(table)
    elif name == "prices":
        _check_prices(table)
        _check_tiers(table)
    return dict(table)


# Fitting a value to a shape. "The shape of a table" in spec/README.md has the notation.

# The values that the table describes in words only.
_TESTS: dict[str, Callable[[Any], object]] = {
    "anything": lambda value: True,
    "text": lambda value: isinstance(value, str),
    "flag": lambda value: isinstance(value, bool),
    "day": lambda day: date.fromisoformat(day).isoformat() == day,
    "regular expression": re.compile,
    "range": lambda pair: [type(end) for end in pair] == [int, int] and pair[0] <= pair[1],
    "model id": lambda value: value and model_name(value) == value,
}


def _fit(value: Any, shape: Any, where: str) -> None:
    """Raise unless `value` has that shape. `where` is its path, such as "prices.rows[3]"."""
    if isinstance(shape, dict):
        _fit_fields(value, _fields(shape), where)
    elif isinstance(shape, list):
        if not isinstance(value, list):
            raise _slip(where, f"is {value!r:.80}; it must be of type list")
        for index, item in enumerate(value):
            _fit(item, shape[0], f"{where}[{index}]")
    elif shape.endswith(" or null"):
        if value is not None:
            _fit(value, shape.removesuffix(" or null"), where)
    elif shape in _SHAPES["shapes"]:
        _fit(value, _SHAPES["shapes"][shape], where)
    elif shape in _SHAPES["choices"]:
        _check_among(value, _SHAPES["choices"][shape], where)
    elif not _is_a(shape, value):
        raise _slip(where, f"is {value!r:.80}; it must be {_SHAPES['values'][shape]['is']}")


def _fit_fields(value: Any, shape: dict[str, Any], where: str) -> None:
    if not isinstance(value, Mapping):
        raise _slip(where, f"is {value!r:.80}; it must be an object")
    fields = {name.removesuffix("?"): inner for name, inner in shape.items()}
    for name, inner in value.items():
        if name not in fields and "*" not in fields:
            advice = _nearest(name, fields) or f"; its fields are {', '.join(fields)}"
            raise _slip(where, f"has an unknown field {name!r}{advice}")
        _fit(inner, fields.get(name, fields.get("*")), f"{where}.{name}")
    for name in shape:
        if name != "*" and not name.endswith("?") and name not in value:
            raise _slip(where, f"lacks {name!r}")
    if "unconfirmed" in fields:
        for name in value.get("unconfirmed", ()):
            _check_among(name, fields, f"{where}.unconfirmed")


def _fields(shape: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an object's shape, with those that it takes from other shapes."""
    fields = dict(shape)
    for name in fields.pop("...", ()):
        taken = _SHAPES["shapes"][name.removesuffix("?")]
        fields |= _optional(taken) if name.endswith("?") else taken
    return fields


def _optional(fields: dict[str, Any], but: Collection[str] = ()) -> dict[str, Any]:
    return {name if name in but else name.rstrip("?") + "?": fields[name] for name in fields}


def _is_a(name: str, value: Any) -> object:
    wanted = _SHAPES["values"][name]
    try:
        if "pattern" in wanted:
            return re.fullmatch(wanted["pattern"], value)
        if "least" in wanted:
            return type(value) is int and wanted["least"] <= value <= wanted.get("greatest", value)
        return _TESTS[name](value)
    except (TypeError, ValueError, LookupError, OverflowError, re.error):
        return False


# How the rows of each table must agree.


def _check_models(table: Table) -> None:
    rows = {row["id"]: row for row in table["rows"]}
    for index, row in enumerate(table["rows"]):
        for backend, server in row["served_by"].items():
            where = f"models.rows[{index}].served_by.{backend}"
            if server not in rows:
                raise _slip(where, f"names a row, but the table lacks {server!r}")
            if backend in rows[server]["served_by"]:
                raise _slip(where, f"is {server!r}, which is itself served by another model")
        for fields in (row, *row.get("by_backend", {}).values()):
            has = fields.get("hosted_tools", row["hosted_tools"])
            for tool in fields.get("lacks_tools", ()):
                if tool in has:
                    raise _slip(f"models.rows[{index}]", f"both has and lacks {tool!r}")


def _check_thinking(table: Table) -> None:
    levels, scales = table["levels"], table["scales"]
    _check_distinct("thinking.levels", [[(level,)] for level in levels])
    # A level that Google adds later can be sent once it is among the table's own levels.
    known = _SHAPES["choices"]["sent level"]
    sendable = {*known, *map(str.upper, levels)}
    for name, scale in scales.items():
        where, is_budget = f"thinking.scales.{name}.values", scale["field"] == "thinkingBudget"
        _fit(scale["values"], dict.fromkeys(levels, "budget" if is_budget else "anything"), where)
        for level, sent in scale["values"].items():
            if not is_budget and str(sent).upper() not in sendable:
                _check_among(sent, known, f"{where}.{level}")
    for kind, forced in table["forced"].items():
        fitting = [name for name in scales if scales[name]["field"] == forced["field"]]
        _check_among(forced["scale"], fitting, f"thinking.forced.{kind}.scale")

    for index, row in enumerate(table["rows"]):
        where = f"thinking.rows[{index}]"
        if row["scale"] is not None:
            _check_among(row["scale"], scales, f"{where}.scale")
        for earlier in table["rows"][:index]:
            matches_as_much = earlier["pattern"] in ("", row["pattern"])
            if matches_as_much and earlier.get("min_major", 0) <= row.get("min_major", 0):
                raise _slip(where, f"is never reached; put it before {earlier['name']!r}")


def _check_prices(table: Table) -> None:
    plans = [plan["name"] for plan in table["grounding"]]
    rows = table["rows"]
    indexes: dict[tuple[str, str], list[int]] = {}  # Of the rows for each model and back end.
    for index, row in enumerate(rows):
        where = f"prices.rows[{index}]"
        _check_price_row(row, plans, where)
        for key in itertools.product(row["models"], row["backends"]):
            for other in indexes.setdefault(key, []):
                if share_a_day(row, rows[other]):
                    raise _slip(where, f"overlaps rows[{other}]: both price {key[0]!r} on one day")
            indexes[key].append(index)

    for index, row in enumerate(rows):
        if "billed_as" not in row:
            continue
        for backend in row["backends"]:
            targets = [rows[other] for other in indexes.get((row["billed_as"], backend), [])]
            targets = [target for target in targets if share_a_day(row, target)]
            if not targets or any("billed_as" in target for target in targets):
                problem = f"is {row['billed_as']!r}, which has no rates of its own then ({backend})"
                raise _slip(f"prices.rows[{index}].billed_as", problem)


def _check_price_row(row: Table, plans: list[str], where: str) -> None:
    for name in ("models", "backends"):
        if not row[name]:
            raise _slip(f"{where}.{name}", "is empty")
    if not share_a_day(row, row):
        raise _slip(where, "has no days: 'from' must be earlier than 'before'")
    if "billed_as" not in row:
        for name in ("rates", "grounding", "regional"):
            if name not in row:
                raise _slip(where, f"lacks {name!r}")
    if row.get("grounding") is not None:
        _check_among(row["grounding"], plans, f"{where}.grounding")


def _check_tiers(table: Table) -> None:
    tiers = [tier["name"] for tier in table["tiers"]]
    spellings = [{(name.lower(),) for name in tier["reported_as"]} for tier in table["tiers"]]
    _check_distinct("prices.tiers", spellings)

    # An exception for a real model whose rows were cut from the copy does no harm.
    rows = table["rows"] + BUNDLED["prices"]["rows"]
    models = {name for row in rows for name in row["models"]}
    covered = []
    for index, rule in enumerate(table["tier_exceptions"]):
        where = f"prices.tier_exceptions[{index}]"
        if ("factor" in rule) == ("rate" in rule):
            raise _slip(where, "must have either 'factor' or 'rate'")
        for name in rule["tiers"]:
            _check_among(name, tiers, f"{where}.tiers")
        for name in rule["models"]:
            if name not in models:
                raise _slip(where, f"names {name!r}, which has no row{_nearest(name, models)}")
        cases = itertools.product(rule["models"], [rule["backend"]], rule["tiers"], rule["items"])
        covered.append(list(cases))
    _check_distinct("prices.tier_exceptions", covered)


# Saying what is wrong.


def _check_distinct(where: str, keys_of_each_row: Iterable[Iterable[tuple[Any, ...]]]) -> None:
    first: dict[object, int] = {}
    for index, keys in enumerate(keys_of_each_row):
        for key in keys:
            if first.setdefault(key, index) != index:
                shown = ", ".join(map(repr, key))
                raise _slip(f"{where}[{index}]", f"repeats {shown} from entry [{first[key]}]")


def _check_among(value: object, allowed: Collection[str], where: str) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise _slip(where, f"is {value!r}; it must be one of {', '.join(map(str, allowed))}")


def _nearest(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known))
    return f"; did you mean {close[0]!r}?" if close else ""


def _slip(where: str, problem: str) -> InvalidRequest:
    return InvalidRequest(f"in the table, {where} {problem}", option="tables")
