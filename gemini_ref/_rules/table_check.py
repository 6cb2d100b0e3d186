"""Checks the shape of a rule table, so that a slip in an edited copy is named when it is loaded."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

from .._errors import InvalidRequest

FORMAT = 1


def _money(value: Any) -> bool:
    """a number in a string, such as "0.75" """
    return re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,12})?", value) is not None


def _day(value: Any) -> bool:
    """a date such as "2027-01-01" """
    return bool(date.fromisoformat(value).isoformat() == value)


def _regex(value: Any) -> bool:
    """a regular expression"""
    return bool(re.compile(value))


def _stop(value: Any) -> bool:
    """one of stop, length, refusal, error, provider_pause"""
    return value in ("stop", "length", "refusal", "error", "provider_pause")


# A shape is a type, a test, (shape, None), [shape of each item], or a dict of fields. There "?"
# ends the name of an optional field, and "*" stands for every field.
_RATES = {"*": _money}
_PERIOD = {"models": [str], "backends": [str], "from": (_day, None), "before": (_day, None)}
_PRICED = {"rates": _RATES, "grounding": (str, None), "regional": bool}
_SHAPES: dict[str, Any] = {
    "models": {
        "assumed_window": int,
        "unsigned_calls": {"pattern": _regex},
        "rows": [
            {
                "id": str,
                **dict.fromkeys(("input_limit", "output_limit"), (int, None)),
                "hop_limit": ({"streamed": int, "unary": int}, None),
                **{name: [str] for name in ("inputs", "hosted_tools", "thinking_levels")},
                **dict.fromkeys(
                    ("shared_window", "sampling", "thinking_budget", "explicit_cache"), bool
                ),
                "served_by": {"*": str},
                "retires": {"*": _day},
            }
        ],
    },
    "thinking": {
        "levels": [str],
        "scales": {"*": {"field": str, "values": dict}},
        "forced": {kind: {"field": str, "scale": str} for kind in ("level", "budget")},
        "rows": [{"name": str, "pattern": _regex, "min_major?": int, "scale": (str, None)}],
    },
    "prices": {
        "rows": [{**_PERIOD, "billed_as?": str, "long_prompt?": {"above": int, "rates": _RATES}}],
        "tiers": [{"name": str, "reported_as": [str], "factor": _money}],
        "tier_exceptions": [{"models": [str], "backend": str, "tiers": [str], "items": [str]}],
        "regional": {"factor": _money, "from": _day},
        "grounding": [{"name": str, "unit": str, "search": _money, "maps": _money}],
    },
    "outcomes": {"rows": [{"reason": str, "stop": (_stop, None), "meaning": str}]},
}


def check(name: str, table: Any) -> None:
    """Raise `InvalidRequest`, naming the place, unless `table` has the shape of its kind."""
    if not isinstance(table, Mapping) or table.get("format") != FORMAT:
        raise InvalidRequest(f'the {name} table must be a JSON object with "format": {FORMAT}')
    _fit(table, _SHAPES[name], name)
    for index, row in enumerate(table["rows"]):
        where = f"{name}.rows[{index}]"
        if name == "prices" and "billed_as" not in row:
            _fit(row, _PRICED, where)
        elif name == "thinking" and row["scale"] is not None:
            scale = {"values": dict.fromkeys(table["levels"], object)}
            _fit(table["scales"], {row["scale"]: scale}, "thinking.scales")
        elif name == "models":
            _fit({row["id"]: row for row in table["rows"]}, _each(row["served_by"]), "models")
    for index, rule in enumerate(table.get("tier_exceptions", [])):
        shape = {"factor": _money} if "factor" in rule else {"rate": (_money, None)}
        _fit(rule, shape, f"{name}.tier_exceptions[{index}]")


def _each(references: Mapping[str, str]) -> dict[str, Any]:
    return dict.fromkeys(references.values(), object)


def _fit(value: Any, shape: Any, where: str) -> None:
    if isinstance(shape, tuple):
        if value is not None:
            _fit(value, shape[0], where)
    elif isinstance(shape, list):
        _fit(value, list, where)
        for index, item in enumerate(value):
            _fit(item, shape[0], f"{where}[{index}]")
    elif isinstance(shape, dict):
        _fit(value, dict, where)
        for key, inner in shape.items():
            for name in value if key == "*" else [key.removesuffix("?")]:
                if name in value:
                    _fit(value[name], inner, f"{where}.{name}")
                elif name == key:
                    raise InvalidRequest(f"in the table, {where} lacks {name!r}")
    elif not (isinstance(value, shape) if isinstance(shape, type) else _passes(shape, value)):
        wanted = f"of type {shape.__name__}" if isinstance(shape, type) else shape.__doc__
        raise InvalidRequest(f"in the table, {where} is {value!r}; it must be {wanted}".strip())


def _passes(test: Callable[[Any], bool], value: Any) -> bool:
    try:
        return test(value)
    except (TypeError, ValueError, re.error):
        return False
