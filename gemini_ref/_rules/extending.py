"""Joins the rows of a table that says `"extends": "bundled"` to the bundled ones.

A row needs only what differs from the usual. The caller's rows come first in the result, so an
error's index is theirs, and they win: whatever a bundled row says of the same thing is left out.
"""

from typing import Any

from .tables import BUNDLED, Table


def extended(kind: Table, rows: list[Table]) -> Table:
    """Return a bundled table with these rows. `kind` is that table's row in `shapes.json`."""
    name, bundled = kind["table"], BUNDLED[kind["table"]]
    theirs: list[Table] = bundled["rows"]
    if name == "prices":
        own = [_price_row({**kind["usual"], **row}, theirs) for row in rows]
        for row in own:
            theirs = [piece for other in theirs for piece in _not_priced_by(row, other)]
        return {**bundled, "rows": own + theirs}

    if name == "models":
        key, own = "id", [_model_row(row, theirs, kind["usual"]) for row in rows]
    elif name == "thinking":
        key, own = "pattern", [{"name": row["pattern"], **row} for row in rows]
    else:
        key, own = "reason", [{"meaning": row["reason"], **row} for row in rows]
    taken = {row[key] for row in own} - {""}  # The empty pattern is that of the last resorts.
    return {**bundled, "rows": own + [row for row in theirs if row[key] not in taken]}


def _model_row(row: Table, bundled: list[Table], unknown: Table) -> Table:
    """Lay a row over the bundled one for its model. What it says holds on both back ends."""
    usual: Table = next((other for other in bundled if other["id"] == row["id"]), unknown)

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
    """Fill a row in with grounding and regions as its model has them."""
    if "billed_as" in row:
        return row
    known = (other for other in bundled if set(other["models"]) & set(row["models"]))
    like = next((other for other in known if "rates" in other), {})
    grounding, regional = like.get("grounding", "per-query"), like.get("regional", True)
    return {"grounding": grounding, "regional": regional, **row}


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
