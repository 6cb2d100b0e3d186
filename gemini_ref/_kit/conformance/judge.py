"""Says what is wrong in one exchange, and gives each problem a cause.

A cause names the fault and leaves out what is particular to the case. Failures are grouped by it,
and a known failure is held to it.
"""

import re

from ..simulator.call import Json
from .cases import Case
from .patterns import Difference, differences, show
from .results import Objection

# Indexes, ports, times, addresses and ids differ between cases, or runs, that have one fault.
_INCIDENTAL = re.compile(r"(?<=\[)\d+(?=\])|\d+\.\d+|\b(?=[a-z-]*\d)[0-9a-fx-]{4,}\b")


def judge(case: Case, requests: list[Json], observed: Json) -> list[Objection]:
    """Return the problems, with the one that came about first at the head."""
    refusals = _refusals(case, requests)
    problems = list(refusals)
    for number, (pattern, request) in enumerate(zip(case.receive, requests, strict=False), 1):
        for found in differences(pattern, request, f"request {number}"):
            place = found.where.replace(f"request {number}", "request")
            problems.append(Objection(str(found), _wrong_field(case, place, found.actual)))

    # Unless an outcome says otherwise, the client must have got as far as the case looks.
    reached = {"requests": {"$min": max(len(case.receive), 1)}}
    misses = []
    for outcome in case.accept:
        pattern = {**reached, **outcome}
        pattern.pop("refused", None)
        misses.append(differences(pattern, observed))
    nearest = min(misses, key=len)
    others = [_in_words(missed) for missed in misses if missed is not nearest]
    for found in nearest:
        text = str(found)
        if others and found is nearest[0]:
            text += f"; it would also pass with {', or with '.join(others)}"
        # What a client reports after a refusal is no fault of its own.
        cause = refusals[0].cause if refusals else _cause(case, found, misses, observed)
        problems.append(Objection(text, cause))
    return problems


def generalized(text: str) -> str:
    """Return the first line of a text, without what differs from one case or run to the next."""
    return _INCIDENTAL.sub("N", text[:1000].partition("\n")[0])[:200]


def _refusals(case: Case, requests: list[Json]) -> list[Objection]:
    """Return why the first refused request was. Later ones are mostly retries of it."""
    if any(outcome.get("refused") for outcome in case.accept):
        return []
    for number, request in enumerate(requests, 1):
        problems = {}
        for refusal in request.get("refusals", ()):
            cause = generalized(str(refusal))
            if refusal.rule:
                names = [step for step in refusal.path if isinstance(step, str)] or ["the request"]
                cause = f"Google refuses {names[-1]} ({refusal.rule})"
            problems[cause] = Objection(f"the server refused request {number}: {refusal}", cause)
        if problems:
            return list(problems.values())
    return []


def _cause(case: Case, found: Difference, misses: list[list[Difference]], observed: Json) -> str:
    """Return the cause of a difference in the report. `misses` are those from each outcome."""
    wrong = [{each.where for each in missed} for missed in misses]
    error_is_unwanted = all(places & {"outcome", "requests"} for places in wrong)
    retried = found.where == "requests" and observed["requests"] > len(case.receive) + 1
    if observed["outcome"] == "error" and error_is_unwanted and not retried:
        return generalized(f"the client raised {observed['error'].get('message')}")

    flag_would_pass = any(
        outcome.get("outcome") == "flagged" and places <= {"outcome", "finish", "raw_finish"}
        for outcome, places in zip(case.accept, wrong, strict=True)
    )
    if flag_would_pass and observed["outcome"] == "success":
        if "finish" not in observed:
            return "the client gives no finish reason, so an abnormal end looks like a success"
        return "the client calls an abnormal end a normal stop"
    return _wrong_field(case, found.where, found.actual)


def _wrong_field(case: Case, place: str, actual: object) -> str:
    """Return a cause. A field that is missing is one fault, but a wrong one only under one rule."""
    if actual is None or actual == []:
        return generalized(f"the client gives no {place}")
    return generalized(f"the client gets {place} wrong ({case.rule})")


def _in_words(missed: list[Difference]) -> str:
    return " and ".join(f"{each.where} {show(each.expected, 200)}" for each in missed)
