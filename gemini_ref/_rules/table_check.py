"""Checks a caller's rule table, so that a slip in it is named when it is loaded, never skipped.

There are two steps. First the table must have the shape of its kind: every field known, none
missing, and each value of the right type. Then its rows must agree with each other: no reference
to something that is not there, and no two rows for the same thing.
"""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from .extending import NEEDED, extended, share_a_day
from .profiles import BACKENDS, INPUT_KINDS, LISTED_TOOLS, model_name
from .tables import Table

FORMAT = 1


def checked(name: str, table: Any, bundled: Table) -> Table:
    """Return the whole table that stands in for `bundled`, or raise with the place of its slip."""
    if not isinstance(table, Mapping) or table.get("format") != FORMAT:
        raise InvalidRequest(f'the {name} table must be a JSON object with "format": {FORMAT}')
    if "extends" in table:
        [row_shape] = _SHAPES[name]["rows"]
        short_row = {
            field if field in NEEDED[name] else field.removesuffix("?") + "?": shape
            for field, shape in row_shape.items()
        }
        _fit(table, {**_HEAD, "extends": {"bundled"}, "rows": [short_row]}, name)
        table = extended(name, bundled, table["rows"])
    elif name != "outcomes" and table.keys() == {"format", "rows"}:
        raise _slip(name, 'has only rows; to add them to ours, write "extends": "bundled"')
    _fit(table, _SHAPES[name], name)
    if name == "models":
        _check_models(table)
    elif name == "thinking":
        _check_thinking(table)
    elif name == "prices":
        _check_prices(table)
        _check_tiers(table, bundled)
    else:
        _check_outcomes(table)
    return dict(table)


# The shape of each table. A shape is one of these:
#   str, bool          a value of that type
#   _Value(...)        a value that passes a test
#   {"a", "b"}         one of those strings
#   [shape]            a list of values of that shape
#   _OrNull(shape)     null, or a value of that shape
#   {"name": shape}    an object with those fields and no others. "name?" may be left out, and
#                      "*" stands for fields of any name.


class _Value(NamedTuple):
    wanted: str
    test: Callable[[Any], object]


class _OrNull(NamedTuple):
    shape: Any


def _each_optional(names: Iterable[str], shape: Any) -> dict[str, Any]:
    return {f"{name}?": shape for name in names}


def _text_like(wanted: str, pattern: str) -> _Value:
    return _Value(wanted, lambda value: re.fullmatch(pattern, value))


_MONEY = _text_like('a number in a string, such as "0.75"', r"[0-9]{1,9}(\.[0-9]{1,12})?")
_CAPITALS = _text_like('a name in capitals, such as "MAX_TOKENS"', "[A-Z][A-Z0-9_]*")
_MIME_TYPE = _text_like('a MIME type in lower case, such as "image/png"', r"[a-z]+/[a-z0-9.+-]+")
_LEVEL = _text_like('a word in lower case, other than "off"', "(?!off$)[a-z0-9_-]+")
_DAY = _Value('a date such as "2027-01-01"', lambda day: date.fromisoformat(day).isoformat() == day)
_REGEX = _Value("a regular expression", re.compile)
_COUNT = _Value("a whole number", lambda value: type(value) is int and value >= 0)
_LIMIT = _Value("a whole number above 0", lambda value: type(value) is int and value > 0)
_BUDGET = _Value("a number of tokens or -1", lambda value: type(value) is int and value >= -1)
_HTTP_ERROR = _Value("an HTTP status from 400 to 599", lambda code: code in range(400, 600))
_RANGE = _Value(
    "the least and the greatest, such as [128, 32768]",
    lambda pair: [type(end) for end in pair] == [int, int] and pair[0] <= pair[1],
)
_MODEL = _Value(
    'an id in lower case, with no "models/", "@version" or "-001"',
    lambda value: isinstance(value, str) and value and model_name(value) == value,
)

_THINKING_LEVELS = {"MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH"}
_THINKING_FIELDS = {"thinkingLevel", "thinkingBudget"}
_TOKEN_KINDS = {
    *("input", "audio input", "cached", "cached audio"),
    *("output", "image output", "audio output"),
}
_HEAD = {"format": _LIMIT, "about?": str, "note?": str}
_REMARKS = {"source?": str, "read?": _DAY, "note?": str, "unconfirmed?": [str]}
_RATES = _each_optional(sorted(_TOKEN_KINDS), _MONEY)
_ACCEPTS = {
    "input_limit": _OrNull(_LIMIT),
    "output_limit": _OrNull(_LIMIT),
    "shared_window": bool,
    "hop_limit": _OrNull({"streamed": _LIMIT, "unary": _LIMIT}),
    "inputs": [set(INPUT_KINDS)],
    "hosted_tools": [{*LISTED_TOOLS, "mcpServers"}],
    "lacks_tools?": [set(LISTED_TOOLS)],
    "thinking_levels": _OrNull([_THINKING_LEVELS]),
    "thinking_budget": bool,
    "zero_budget?": bool,
    "budget_range?": _OrNull(_RANGE),
    "sampling": bool,
    "penalties?": bool,
    "explicit_cache": bool,
    "prefill?": bool,
    "result_media?": [_MIME_TYPE],
}
_OVERRIDES = {name.removesuffix("?") + "?": shape for name, shape in _ACCEPTS.items()}

_MODEL_ROW = {
    "id": _MODEL,
    "released?": _OrNull(_DAY),
    **_ACCEPTS,
    "by_backend?": _each_optional(BACKENDS, {**_OVERRIDES, **_REMARKS}),
    "served_by": _each_optional(BACKENDS, str),
    "retires": _each_optional(BACKENDS, _DAY),
    **_REMARKS,
}
_THINKING_ROW = {
    "name": str,
    "pattern": _REGEX,
    "min_major?": _COUNT,
    "scale": _OrNull(str),
    "default?": _OrNull(_THINKING_LEVELS),
    **_REMARKS,
}
_PRICE_ROW = {
    "models": [_MODEL],
    "backends": [set(BACKENDS)],
    "from": _OrNull(_DAY),
    "before": _OrNull(_DAY),
    "billed_as?": str,
    "rates?": _RATES,
    "long_prompt?": {"above": _COUNT, "rates": _RATES},
    "grounding?": _OrNull(str),
    "regional?": bool,
    **_REMARKS,
}
_TIER_EXCEPTION = {
    "models": [_MODEL],
    "backend": set(BACKENDS),
    "tiers": [str],
    "items": [_TOKEN_KINDS],
    "factor?": _MONEY,
    "rate?": _OrNull(_MONEY),
    **_REMARKS,
}
_GROUNDING = {"name": str, "unit": {"queries", "prompts"}, "search": _MONEY, "maps": _MONEY}
_STOPS = _text_like(
    "one of stop, length, refusal, error, provider_pause",
    "stop|length|refusal|error|provider_pause",
)

_SHAPES: dict[str, Any] = {
    "models": {
        **_HEAD,
        "default?": _MODEL,
        "assumed_window": _LIMIT,
        "unsigned_calls": {"pattern": _REGEX, **_REMARKS},
        "result_media?": {"types": [_MIME_TYPE], **_REMARKS},
        "rows": [_MODEL_ROW],
    },
    "thinking": {
        **_HEAD,
        "levels": [_LEVEL],
        "scales": {"*": {"field": _THINKING_FIELDS, "values": {"*": object}, **_REMARKS}},
        "forced": {
            "level": {"field": {"thinkingLevel"}, "scale": str},
            "budget": {"field": {"thinkingBudget"}, "scale": str},
        },
        "rows": [_THINKING_ROW],
    },
    "prices": {
        **_HEAD,
        "rows": [_PRICE_ROW],
        "tiers": [{"name": str, "reported_as": [str], "factor": _MONEY, **_REMARKS}],
        "tier_exceptions": [_TIER_EXCEPTION],
        "regional": {"factor": _MONEY, "from": _DAY, **_REMARKS},
        "grounding": [{**_GROUNDING, **_REMARKS}],
    },
    "outcomes": {
        **_HEAD,
        "rows": [{"reason": _CAPITALS, "stop": _OrNull(_STOPS), "meaning": str, **_REMARKS}],
        "retried?": [{"code": _HTTP_ERROR, "status?": _OrNull(_CAPITALS), **_REMARKS}],
    },
}


def _fit(value: Any, shape: Any, where: str) -> None:
    """Raise unless `value` has that shape. `where` is its path, such as "prices.rows[3]"."""
    if isinstance(shape, _OrNull):
        if value is not None:
            _fit(value, shape.shape, where)
    elif isinstance(shape, _Value):
        if not _passes(shape.test, value):
            raise _slip(where, f"is {value!r}; it must be {shape.wanted}")
    elif isinstance(shape, set):
        _check_among(value, sorted(shape), where)
    elif isinstance(shape, list):
        _fit(value, list, where)
        for index, item in enumerate(value):
            _fit(item, shape[0], f"{where}[{index}]")
    elif isinstance(shape, dict):
        _fit_fields(value, shape, where)
    elif not isinstance(value, shape):
        raise _slip(where, f"is {value!r:.80}; it must be of type {shape.__name__}")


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


def _passes(test: Callable[[Any], object], value: Any) -> bool:
    try:
        return bool(test(value))
    except (TypeError, ValueError, LookupError, OverflowError, re.error):
        return False


# How the rows of each table must agree.


def _check_models(table: Table) -> None:
    _check_distinct("models.rows", [[row["id"]] for row in table["rows"]])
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
    _check_distinct("thinking.levels", [[level] for level in levels])
    # A level that Google adds later can be sent once it is among the table's own levels.
    sendable = _THINKING_LEVELS | {level.upper() for level in levels}
    a_level = _Value(
        f"one of {', '.join(sorted(_THINKING_LEVELS))}", lambda sent: str(sent).upper() in sendable
    )
    for name, scale in scales.items():
        value = a_level if scale["field"] == "thinkingLevel" else _BUDGET
        _fit(scale["values"], dict.fromkeys(levels, value), f"thinking.scales.{name}.values")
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
    _check_distinct("prices.grounding", [[name] for name in plans])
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


def _check_tiers(table: Table, bundled: Table) -> None:
    tiers = [tier["name"] for tier in table["tiers"]]
    _check_distinct("prices.tiers", [[name] for name in tiers])
    spellings = [{name.lower() for name in tier["reported_as"]} for tier in table["tiers"]]
    _check_distinct("prices.tiers", spellings)

    # An exception for a real model whose rows were cut from the copy does no harm.
    models = {name for row in (*table["rows"], *bundled["rows"]) for name in row["models"]}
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


def _check_outcomes(table: Table) -> None:
    _check_distinct("outcomes.rows", [[row["reason"]] for row in table["rows"]])
    retried = [[(row["code"], row.get("status"))] for row in table.get("retried", ())]
    _check_distinct("outcomes.retried", retried)


# Saying what is wrong.


def _check_distinct(where: str, keys_of_each_row: Iterable[Iterable[object]]) -> None:
    first: dict[object, int] = {}
    for index, keys in enumerate(keys_of_each_row):
        for key in keys:
            if first.setdefault(key, index) != index:
                raise _slip(f"{where}[{index}]", f"repeats {key!r} from entry [{first[key]}]")


def _check_among(value: object, allowed: Collection[str], where: str) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise _slip(where, f"is {value!r}; it must be one of {', '.join(map(str, allowed))}")


def _nearest(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _slip(where: str, problem: str) -> InvalidRequest:
    return InvalidRequest(f"in the table, {where} {problem}", option="tables")
