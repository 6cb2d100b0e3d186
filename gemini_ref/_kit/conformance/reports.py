"""Writes a run as JSON or JUnit XML, and several runs as Markdown tables."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from ..._errors import printable
from ..simulator.call import Json
from . import explain
from .cases import KINDS
from .results import Result, Run

FORMAT = 1
_MARKS = {"passed": "pass", "unsupported": "-", "error": "adapter error"}


def as_json(run: Run) -> Json:
    """Return the report that `--json` writes. `docs/conformance.md` lists its fields."""
    return {
        "format": FORMAT,
        "client": run.client,
        "version": run.version,
        "ok": run.ok,
        "allowed": list(run.allowed),
        "results": [_json_result(result) for result in run.results],
    }


def as_junit(run: Run, invocation: Sequence[str]) -> str:
    """Return JUnit XML with a suite for each kind. A known failure shows as skipped."""
    root = ElementTree.Element("testsuites", name=printable(run.client))
    for kind in KINDS:
        suite = ElementTree.SubElement(root, "testsuite", name=kind)
        for result in run.results:
            if result.case.kind == kind:
                suite.append(_junit_case(run, result, invocation))
        suite.set("tests", str(len(suite)))
        for total, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    data: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return data.decode() + "\n"


def as_markdown(reports: Sequence[Json]) -> str:
    """Compare clients, given their JSON reports: their scores, then each case that one fails."""
    sections = [_score_table(reports)]
    for kind in KINDS:
        if table := _failure_table(reports, kind):
            verb = "differs" if kind == "policy" else "fails"
            sections += [f"### {kind.title()} cases where a client {verb}\n", table]
    return "\n".join(sections)


def _score_table(reports: Sequence[Json]) -> str:
    """Return a row for each client. A score is out of the cases that its adapter supports."""
    rows = []
    for report in reports:
        row = [_client(report)]
        for kind in KINDS:
            counts = Counter(r["status"] for r in report["results"] if r["kind"] == kind)
            row.append(f"{counts['passed']} of {counts['passed'] + counts['failed']}")
        counts = Counter(result["status"] for result in report["results"])
        rows.append([*row, str(counts["unsupported"]), str(counts["error"])])
    headings = ["Client", "Protocol", "Robustness", "Same policy", "Unsupported", "Adapter errors"]
    return _table(headings, rows)


def _failure_table(reports: Sequence[Json], kind: str) -> str:
    """Return a row for each case of a kind that some client fails, or "" if there is none."""
    rules = {}
    for report in reports:
        for result in report["results"]:
            if result["kind"] == kind and result["status"] in ("failed", "error"):
                rules[result["case"]] = result["rule"]
    if not rules:
        return ""

    columns = [{result["case"]: result for result in report["results"]} for report in reports]
    rows = []
    for name, rule in sorted(rules.items()):
        rows.append([_cell(name), _cell(rule), *(_mark(column.get(name)) for column in columns)])
    return _table(["Case", "Rule", *map(_client, reports)], rows)


def _json_result(result: Result) -> Json:
    entry = {
        "case": result.case.name,
        "kind": result.case.kind,
        "rule": result.case.rule,
        "status": result.status,
        "known_failure": result.listed is not None,
        "flaky": result.flaky,
        "problems": [str(problem) for problem in result.problems],
        "raw_finish": (result.observed or {}).get("raw_finish"),
        "seconds": round(result.seconds, 3),
    }
    if result.status in ("failed", "error"):
        entry["cause"] = result.problems[0].cause
        entry["faults"] = result.faults
        entry["exchange"] = [f"{label} {text}" for label, text in explain.exchange(result)]
    return entry


def _junit_case(run: Run, result: Result, invocation: Sequence[str]) -> ElementTree.Element:
    element = ElementTree.Element(
        "testcase",
        classname=result.case.kind,
        name=printable(result.case.name),
        time=f"{result.seconds:.3f}",
    )
    message = printable("; ".join(map(str, result.problems)) or "a known failure passes")
    if result.spoils_run:
        tag = "error" if result.status == "error" else "failure"
        failure = ElementTree.SubElement(element, tag, message=message)
        failure.text = explain.explanation(run, result, invocation)
    elif result.status != "passed":
        ElementTree.SubElement(element, "skipped", message=message)
    return element


def _mark(result: Json | None) -> str:
    if result is None:
        return "-"
    if result["status"] != "failed":
        return _MARKS[result["status"]]
    if result.get("flaky"):
        return "flaky"
    if result["kind"] == "policy":
        return "differs"
    return "**fail**"


def _client(report: Json) -> str:
    return _cell(f"{report['client']} {report['version']}")


def _cell(text: str) -> str:
    """Escape text, so that Markdown shows it as it is."""
    return re.sub(r"[\\|<>\[\]*`&]", r"\\\g<0>", printable(text).strip())


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
