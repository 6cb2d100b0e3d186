"""Tells a person what went wrong in a run: each cause once, with an exchange that shows it."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence

from ..._errors import printable
from ..simulator.call import Json
from ..simulator.report import rule_texts
from .cases import KINDS
from .patterns import show
from .results import STATUSES, Result, Run
from .runner import OWN_ADAPTER

_REQUESTS_SHOWN = 6  # A client that loops can make thousands.
_BODY_WIDTH = 2000


def as_text(run: Run, invocation: Sequence[str]) -> str:
    """Explain the results that spoil the run, commonest cause first, and then count them all.

    `invocation` is the start of the command that repeats a case.
    """
    groups: dict[object, list[Result]] = {}
    for result in run.results:
        if result.spoils_run:
            failed = result.status in ("failed", "error")
            cause = result.problems[0].cause if failed else result.case.name
            groups.setdefault((cause, result.flaky, result.listed), []).append(result)

    blocks = []
    for first, *others in sorted(groups.values(), key=len, reverse=True):
        block = explanation(run, first, invocation)
        if others:
            names = printable(" ".join(result.case.name for result in others))
            wrapped = textwrap.wrap(names, 88, break_on_hyphens=False, break_long_words=False)
            lines = [f"{len(others)} more with the same cause:", *wrapped]
            block += "\n  also      " + "\n            ".join(lines)
            for rule in _waivable(first):
                block += f"\n  advice    --allow {rule} shows the faults that this refusal hides"
        blocks.append(block)
    return "\n\n".join([*blocks, _summary(run, len(groups))]) + "\n"


def explanation(run: Run, result: Result, invocation: Sequence[str]) -> str:
    """Return all that is needed to understand one result that spoils the run, and to repeat it."""
    case = result.case
    if result.status in ("passed", "unsupported"):
        return printable(f"{case.name} is {result.status}: remove it from the known failures.")

    if result.status == "error":
        label = "ERROR"
    elif case.kind == "policy" and not _waivable(result):
        label = "DIFFERS"
    else:
        label = "FAILED"
    again = [*invocation, "--case", case.name]
    if tuple(run.command) != OWN_ADAPTER:
        again += ["--", *run.command]

    rows = [("cause", result.faults)]
    if result.listed and result.listed.faults:
        rows.append(("known as", result.listed.faults))
    rows += [("problem", str(problem)) for problem in result.problems]
    rows.append(("rule", f"{case.rule}: {rule_texts().get(case.rule, '(not in the spec)')}"))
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


def _waivable(result: Result) -> list[str]:
    """Return the rules by which Google would refuse a request of this result."""
    refusals = [refusal for request in result.requests for refusal in request.get("refusals", ())]
    return sorted({refusal.rule for refusal in refusals if refusal.rule})


def _response(request: Json, responses: list[Json]) -> list[tuple[str, str]]:
    if "refusals" in request:
        refusal = request["refusals"][0]
        rows = [("response", f"{request['status']} {refusal}")]
        if refusal.part is not None:
            rows.append(("refused", show(refusal.part, _BODY_WIDTH)))
        return rows
    scripted = responses[request["response"]]
    return [("response", f"{request['status']} {show(scripted, _BODY_WIDTH // 2)}")]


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

    if run.allowed:
        lines.append(f"These refusals were waived, as Google's are not: {', '.join(run.allowed)}.")
    known = [r for r in run.results if r.status == "failed" and not r.spoils_run]
    if known:
        lines.append(f"{len(known)} of the failures are known.")
    unexpected = sum(result.spoils_run for result in run.results)
    if unexpected > causes:
        lines.append(f"The {unexpected} unexpected results are grouped by cause, into {causes}.")
    if not run.tested:
        lines.append("Nothing was tested: the adapter lacks a feature of every case.")
    return "\n".join(lines)
