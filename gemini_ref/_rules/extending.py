"""Joins the rows of a table that says `"extends": "bundled"` to the bundled ones.

A row needs only what differs from the usual. The caller's rows come first in the result, so an
error's index is theirs, and they win: whatever a bundled row says of the same thing is left out.
"""

from __future__ import annotations

from typing import Any

from .profiles import BACKENDS, INPUT_KINDS, LISTED_TOOLS
from .tables import Table

# The fields without which a row would be about nothing.
NEEDED = {
    "models": {"id"},
    "thinking": {"pattern", "scale"},
    "prices": {"models"},
    "outcomes": {"reason", "stop"},
}
# A model of which nothing is known has nothing refused.
_USUAL_MODEL: Table = {
    "input_limit": None,
    "output_limit": None,
    "shared_window": False,
    "hop_limit": None,
    "inputs": list(INPUT_KINDS),
    "hosted_tools": list(LISTED_TOOLS),
    "thinking_levels": None,
    "thinking_budget": True,
    "sampling": True,
    "explicit_cache": True,
    "served_by": {},
    "retires": {},
}


def extended(name: str, bundled: Table, rows: list[Table]) -> Table:
    """Return the bundled table of that name with these rows."""
    theirs: list[Table] = bundled["rows"]
    if name == "prices":
        own = [_price_row(row, theirs) for row in rows]
        for row in own:
            theirs = [piece for other in theirs for piece in _not_priced_by(row, other)]
        return {**bundled, "rows": own + theirs}

    if name == "models":
        key, own = "id", [_model_row(row, theirs) for row in rows]
    elif name == "thinking":
        key, own = "pattern", [{"name": row["pattern"], **row} for row in rows]
    else:
        key, own = "reason", [{"meaning": row["reason"], **row} for row in rows]
    taken = {row[key] for row in own} - {""}  # The empty pattern is that of the last resorts.
    return {**bundled, "rows": own + [row for row in theirs if row[key] not in taken]}


def _model_row(row: Table, bundled: list[Table]) -> Table:
    """Lay a row over the bundled one for its model. What it says holds on both back ends."""
    usual: Table = next((other for other in bundled if other["id"] == row["id"]), _USUAL_MODEL)

    def without_its_fields(fields: Table) -> dict[str, Any]:
        rest = {name: value for name, value in fields.items() if name not in row}
        rest["unconfirmed"] = [name for name in fields.get("unconfirmed", ()) if name not in row]
        return rest

    by_backend = {
        backend: without_its_fields(fields)
        for backend, fields in usual.get("by_backend", {}).items()
    }
    return {**without_its_fields(usual), "by_backend": by_backend, **row}


def _price_row(row: Table, bundled: list[Table]) -> Table:
    """Fill a row in: both back ends, every day, and grounding and regions as its model has them."""
    filled = {"backends": list(BACKENDS), "from": None, "before": None}
    if "billed_as" not in row:
        known = (other for other in bundled if set(other["models"]) & set(row["models"]))
        like = next((other for other in known if "rates" in other), {})
        filled["grounding"] = like.get("grounding", "per-query")
        filled["regional"] = like.get("regional", True)
    return {**filled, **row}


def _not_priced_by(own: Table, row: Table) -> list[Table]:
    """Return what is left of a bundled row without the models, back ends and days of `own`."""
    left: list[Table] = []
    shared = dict(row)
    for name in ("models", "backends"):
        if others := [each for each in row[name] if each not in own[name]]:
            left.append({**shared, name: others})
        shared[name] = [each for each in row[name] if each in own[name]]
    if not (shared["models"] and shared["backends"] and share_a_day(own, row)):
        return [row]
    if own["from"] and share_a_day(row, {"from": None, "before": own["from"]}):
        left.append({**shared, "before": own["from"]})
    if own["before"] and share_a_day(row, {"from": own["before"], "before": None}):
        left.append({**shared, "from": own["before"]})
    return left


def share_a_day(one: Table, other: Table) -> bool:
    """Whether the periods of two price rows have a day in common. ISO dates compare as text."""
    start: str = max(one["from"] or "0000", other["from"] or "0000")
    end: str = min(one["before"] or "9999-99", other["before"] or "9999-99")
    return start < end
