"""Tells a person what went wrong in a run: each cause once, with an exchange that shows it."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence

from ..simulator.validate import Json
from .cases import KINDS, load_rules
from .patterns import show
from .results import STATUSES, Result, Run
from .runner import OWN_ADAPTER

_REQUESTS_SHOWN = 6  # A client that loops can make thousands.
_BODY_WIDTH = 2000


def as_text(run: Run, invocation: Sequence[str]) -> str:
    """Explain the results that spoil the run, commonest cause first, and then count them all.

    `invocation` is the start of the command that repeats a case.
    """
    groups: dict[str, list[Result]] = {}
    for result in run.results:
        if result.spoils_run:
            groups.setdefault(cause(result) or result.case.name, []).append(result)

    blocks = []
    for first, *others in sorted(groups.values(), key=len, reverse=True):
        block = explanation(run, first, invocation)
        if others:
            names = printable(" ".join(result.case.name for result in others))
            wrapped = textwrap.wrap(names, 88, break_on_hyphens=False, break_long_words=False)
            lines = [f"{len(others)} more with the same cause:", *wrapped]
            block += "\n  also      " + "\n            ".join(lines)
        blocks.append(block)
    return "\n\n".join([*blocks, _summary(run, len(groups))]) + "\n"


def cause(result: Result) -> str | None:
    """Return words that failures with one cause share, or None if this one stands alone.

    Two cases that both got the wrong text may have nothing else in common. So a cause is only what
    points at one fault: a refusal, a wrong field in a request, or an exception's own words.
    """
    if result.status not in ("failed", "error"):
        return None
    if result.observed is None:
        if result.status == "failed" and result.requests and not result.last_words:
            return None  # A hang. Only its own exchange can tell why.
        return _without_numbers(" ".join([result.problems[0], *result.last_words]))

    first = result.problems[0]
    if first.startswith(("the server refused", "request ")):
        return _without_numbers(first)
    wanted_error = any(outcome.get("outcome") == "error" for outcome in result.case.accept)
    if result.observed["outcome"] == "error" and not wanted_error:
        message = result.observed["error"].get("message")
        if message:
            return _without_numbers(f"the client raised {show(message)}")
    return None


def explanation(run: Run, result: Result, invocation: Sequence[str]) -> str:
    """Return all that is needed to understand one result that spoils the run, and to repeat it."""
    case = result.case
    if result.status in ("passed", "unsupported"):
        return printable(f"{case.name} is {result.status}: remove it from the known failures.")

    if result.status == "error":
        label = "ERROR"
    elif case.kind == "policy":
        label = "DIFFERS"
    else:
        label = "FAILED"
    rule = load_rules().get(case.rule)
    again = [*invocation, "--case", case.name]
    if tuple(run.command) != OWN_ADAPTER:
        again += ["--", *run.command]

    rows = [("problem", problem) for problem in result.problems]
    rows.append(("rule", f"{case.rule}: {rule.text if rule else '(not in the spec)'}"))
    rows += exchange(result)
    rows.append(("repeat", shlex.join(again)))
    lines = [f"{label} {case.name} ({case.kind}): {case.about}"]
    lines += [f"  {name:10}{text}" for name, text in rows]
    return "\n".join(map(printable, lines))


def exchange(result: Result) -> list[tuple[str, str]]:
    """Return what was asked, sent, answered and reported, as labelled lines."""
    case = result.case
    rows = [("call", show(case.call))]
    for request in result.requests[:_REQUESTS_SHOWN]:
        rows.append(("request", f"{show(request['path'])} {show(request['body'], _BODY_WIDTH)}"))
        rows += _response(request, case.server)
    if len(result.requests) > _REQUESTS_SHOWN:
        rows.append(("request", f"and {len(result.requests) - _REQUESTS_SHOWN:,} more"))
    if not result.requests:
        rows.append(("request", "none reached the server"))

    rows += [("stderr", line) for line in result.last_words]
    if result.observed is not None:
        rows.append(("expected", " or ".join(show(outcome) for outcome in case.accept)))
        rows.append(("actual", show(result.observed, _BODY_WIDTH)))
    return rows


def printable(text: str) -> str:
    """Return text with an escape for each character that could steer a terminal or break XML."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _response(request: Json, responses: list[Json]) -> list[tuple[str, str]]:
    if "refused" in request:
        rows = [("response", f"{request['status']} {request['refused']}")]
        if request["part"] is not None:
            rows.append(("refused", show(request["part"], _BODY_WIDTH)))
        return rows
    scripted = responses[request["response"]]
    return [("response", f"{request['status']} {show(scripted, _BODY_WIDTH // 2)}")]


def _without_numbers(text: str) -> str:
    """Blank what differs between cases with one fault: request numbers, indexes and ports."""
    return re.sub(r"(?<=request )\d+|(?<=\[)\d+(?=\])|(?<=127\.0\.0\.1:)\d+", "N", text)


def _summary(run: Run, causes: int) -> str:
    headings = ("passed", "failed", "unsupported", "adapter error")
    lines = [printable(f"{run.client} {run.version}"), " " * 10 + "  ".join(["", *headings])]
    for kind in KINDS:
        counts = Counter(result.status for result in run.results if result.case.kind == kind)
        if counts:
            cells = [
                str(counts[status]).rjust(len(heading))
                for status, heading in zip(STATUSES, headings, strict=True)
            ]
            lines.append("  ".join([kind.ljust(10), *cells]))

    known = [r for r in run.results if r.status == "failed" and not r.spoils_run]
    if known:
        lines.append(f"{len(known)} of the failures are known.")
    unexpected = sum(result.spoils_run for result in run.results)
    if unexpected > causes:
        lines.append(f"The {unexpected} unexpected results are grouped by cause, into {causes}.")
    if not run.tested:
        lines.append("Nothing was tested: the adapter lacks a feature of every case.")
    return "\n".join(lines)
