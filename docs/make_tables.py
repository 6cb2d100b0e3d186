"""Rewrites the manual's tables of models, thinking levels and prices from spec/tables.

Run it after changing a table. Each function yields the heading, and then the rows.
"""

import json
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent
BACKENDS = {"developer": "Developer API", "vertex": "Vertex"}
MAIN_RATES = ("input", "cached", "output")


def models(table):
    yield "Model", "Input", "Output", "Sampling", "Budget", "Last turn", "Cache", "Notes"
    for row in table["rows"]:
        notes = []
        if row["hop_limit"]:
            notes.append("Long decode.")
        if len(row["inputs"]) < 5:
            notes.append(f"Takes {' and '.join(row['inputs'])} only.")
        for backend, model in row["served_by"].items():
            notes.append(f"{BACKENDS[backend]}: acts as `{model}`.")
        yield (
            f"`{row['id']}`",
            f"{row['input_limit']:,}",
            f"{row['output_limit']:,}",
            _cell(table, row, "sampling"),
            _cell(table, row, "thinking_budget"),
            _cell(table, row, "prefill"),
            _cell(table, row, "explicit_cache"),
            " ".join(notes),
        )


def _cell(table, row, fact):
    """Describe a fact once, or for each back end if they differ."""
    rows = {row["id"]: row for row in table["rows"]}
    texts = []
    for backend in BACKENDS:
        server = rows[row["served_by"].get(backend, row["id"])]
        here = {**server, **server.get("by_backend", {}).get(backend, {})}
        text = _budgets(here) if fact == "thinking_budget" else _yes(here[fact])
        is_doubtful = not here[fact] and fact in here.get("unconfirmed", ())
        texts.append(f"{text}?" if is_doubtful else text)
    developer, vertex = texts
    if developer == vertex:
        return developer
    return f"{developer} (Vertex: {vertex})"


def _yes(flag):
    return "yes" if flag else "no"


def _budgets(row):
    zero = row.get("zero_budget", row["thinking_budget"])
    if not row["thinking_budget"]:
        return "only 0" if zero else "no"
    if row.get("budget_range"):
        span = "{:,} to {:,}".format(*row["budget_range"])
        return f"0, or {span}" if zero else span
    return "yes" if zero else "not 0"


def thinking(table):
    yield "Models", *table["levels"], "Default"
    for row in table["rows"]:
        values = table["scales"][row["scale"]]["values"] if row["scale"] else {}
        sent = (str(values.get(level, "nothing")) for level in table["levels"])
        yield row["name"], *sent, row["default"] or ""


def prices(table):
    yield "Model", "When", "Input", "Cached", "Output", "Notes"
    profiled = {row["id"] for row in _table("models")["rows"]}
    for row in (row for row in table["rows"] if profiled & set(row["models"])):
        when = [BACKENDS[row["backends"][0]]] if len(row["backends"]) == 1 else []
        when += [f"{edge} {row[edge]}" for edge in ("from", "before") if row[edge]]
        rates, notes = row.get("rates", {}), []
        if "billed_as" in row:
            notes.append(f"Billed as `{row['billed_as']}`.")
        for name, rate in rates.items():
            if name not in MAIN_RATES:
                notes.append(f"{name.capitalize()} {rate}.")
        if long := row.get("long_prompt"):
            higher = ", ".join(f"{name} {rate}" for name, rate in long["rates"].items())
            notes.append(f"Above {long['above']:,} in: {higher}.")
        if "billed_as" in row.get("unconfirmed", ()):
            notes.append("Unconfirmed.")
        names = ", ".join(f"`{name}`" for name in row["models"])
        cells = (rates.get(name, "") for name in MAIN_RATES)
        yield names, ", ".join(when), *cells, " ".join([*notes, row.get("note", "")]).strip()


def _table(name):
    return json.loads((DOCS.parent / "spec" / "tables" / f"{name}.json").read_bytes())


def refreshed(page):
    """Return the text of a page with its tables brought up to date."""

    def render(match):
        table = _table(match[1])
        head, *rows = {"models": models, "thinking": thinking, "prices": prices}[match[1]](table)
        lines = "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
        return f"<!-- table: {match[1]} -->\n{lines}<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", render, page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(refreshed(path.read_text("utf-8")), "utf-8", newline="\n")
