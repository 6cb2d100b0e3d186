"""Writes a run as text, JSON or JUnit XML, and several runs as a Markdown table."""

from __future__ import annotations

import json
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from .._simulator.validate import Json
from .cases import KINDS, load_rules
from .patterns import show
from .runner import OWN_ADAPTER, Result, Run

FORMAT = 1
_STATUSES = ("passed", "failed", "unsupported", "error")


def as_text(run: Run, options: Sequence[str] = ()) -> str:
    """Explain each result that spoils the run, then count them all. `options` repeat the run."""
    spoiling = [result for result in run.results if result.spoils_run]
    skipped = [
        result
        for result in spoiling
        if result.problems[:1] and result.problems[0].startswith("not run")
    ]
    blocks = [_explain(run, result, options) for result in spoiling if result not in skipped]
    if skipped:
        blocks.append(f"{len(skipped)} more cases were {skipped[0].problems[0]}.")
    lines = [
        _printable(f"{run.client} {run.version}"),
        f"{'':12}passed  failed  unsupported  adapter error",
    ]
    for kind in KINDS:
        counts = Counter(result.status for result in run.results if result.case.kind == kind)
        if counts:
            cells = (f"{counts[s]:>{n}}" for s, n in zip(_STATUSES, (6, 8, 13, 15), strict=True))
            lines.append(f"{kind:12}{''.join(cells)}")
    if known := sum(result.known and result.status == "failed" for result in run.results):
        lines.append(f"{known} of the failures are known.")
    if all(result.status == "unsupported" for result in run.results):
        lines.append("Nothing was tested: the adapter lacks a feature of every case.")
    return "\n\n".join([*blocks, "\n".join(lines)]) + "\n"


def as_json(run: Run) -> Json:
    results = [
        {
            "case": result.case.name,
            "kind": result.case.kind,
            "rule": result.case.rule,
            "status": result.status,
            "known_failure": result.known,
            "problems": result.problems,
            "seconds": round(result.seconds, 3),
        }
        for result in run.results
    ]
    head = {"format": FORMAT, "client": run.client, "version": run.version}
    return {**head, "ok": run.ok, "results": results}


def as_junit(run: Run, options: Sequence[str] = ()) -> str:
    root = ElementTree.Element("testsuites", name=_printable(run.client))
    for kind in KINDS:
        suite = ElementTree.SubElement(root, "testsuite", name=kind)
        tags: Counter[str] = Counter()
        for result in (result for result in run.results if result.case.kind == kind):
            attributes = {
                "classname": kind,
                "name": result.case.name,
                "time": f"{result.seconds:.3f}",
            }
            element = ElementTree.SubElement(suite, "testcase", attributes)
            if result.spoils_run or result.status != "passed":
                tag = "error" if result.status == "error" else "failure"
                tag = tag if result.spoils_run else "skipped"
                message = _printable("; ".join(result.problems) or "a known failure passes")
                child = ElementTree.SubElement(element, tag, message=message)
                child.text = _explain(run, result, options) if result.spoils_run else None
                tags[tag] += 1
        totals = {"failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
        suite.attrib.update({name: str(n) for name, n in {"tests": len(suite), **totals}.items()})
    ElementTree.indent(root)
    data: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return data.decode() + "\n"


def as_markdown(reports: Sequence[Json]) -> str:
    """Compare clients, given their JSON reports. Each score is out of the cases it supports."""
    names = [_cell(f"{report['client']} {report['version']}") for report in reports]
    lines = [
        _row("Client", "Protocol", "Robustness", "Same policy", "Unsupported", "Adapter errors")
    ]
    lines.append(_row(*["---"] * 6))
    for name, report in zip(names, reports, strict=True):
        counts = Counter((result["kind"], result["status"]) for result in report["results"])
        scores = [
            f"{counts[k, 'passed']} of {counts[k, 'passed'] + counts[k, 'failed']}" for k in KINDS
        ]
        others = [str(sum(counts[kind, status] for kind in KINDS)) for status in _STATUSES[2:]]
        lines.append(_row(name, *scores, *others))

    by_case = [{result["case"]: result for result in report["results"]} for report in reports]
    for kind in KINDS:
        marks = {"passed": "pass", "failed": "differs" if kind == "policy" else "**fail**"}
        marks["error"] = "adapter error"
        failing = {
            name: result["rule"]
            for results in by_case
            for name, result in results.items()
            if result["kind"] == kind and result["status"] in ("failed", "error")
        }
        if failing:
            verb = "differs" if kind == "policy" else "fails"
            lines += ["", f"### {kind.title()} cases where a client {verb}", ""]
            lines += [_row("Case", "Rule", *names), _row(*["---"] * (len(names) + 2))]
            for name, rule in sorted(failing.items()):
                cells = [marks.get(results.get(name, {}).get("status"), "-") for results in by_case]
                lines.append(_row(_cell(name), _cell(rule), *cells))
    return "\n".join(lines) + "\n"


def _explain(run: Run, result: Result, options: Sequence[str]) -> str:
    case = result.case
    if result.known and result.status in ("passed", "unsupported"):
        return f"{case.name} is {result.status}: remove it from the known failures."
    rule = load_rules().get(case.rule)
    label = {"policy": "DIFFERS"}.get(case.kind, "FAILED") if result.status == "failed" else "ERROR"
    lines = [
        f"{label} {case.name} ({case.kind}): {case.about}",
        f"  rule      {case.rule}: {rule.text if rule else '(not in the spec)'}",
        f"  call      {show(case.call)}",
    ]
    for request in result.requests:
        lines.append(f"  request   {show(request['path'])} {show(request['body'])}")
        answer = (
            case.server[request["response"]] if "response" in request else request.get("refused")
        )
        lines.append(f"  response  {request.get('status')} {show(answer, 600)}")
    if result.observed is not None:
        lines.append(f"  expected  {' or '.join(show(way) for way in case.accept)}")
        lines.append(f"  actual    {show(result.observed, 600)}")
    lines += [f"  problem   {problem}" for problem in result.problems]
    adapter = [] if tuple(run.command) == OWN_ADAPTER else ["--", *run.command]
    again = ["gemini-ref", "conform", *options, "--case", case.name, *adapter]
    return "\n".join(map(_printable, [*lines, f"  repeat    {shlex.join(again)}"]))


def dump(report: Json) -> str:
    return json.dumps(report, indent=2) + "\n"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _cell(text: str) -> str:
    return re.sub(r"[\\|<>\[\]*`&]", r"\\\g<0>", _printable(text).strip())


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
