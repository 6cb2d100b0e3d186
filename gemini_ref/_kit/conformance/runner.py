"""Runs cases against an adapter, and judges what the server saw and what the client reported.

What holds in a run:

1. Every case gets exactly one result, however many copies of the adapter run.
2. A case's result depends on no other case. Each has servers of its own, and an adapter that hung,
   exited or broke the protocol is replaced before the next.
3. Only an adapter that no longer starts can leave a case unrun, and that is an "error".
4. No process that the run started outlives it.
"""

import collections
import contextlib
import dataclasses
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..._rules.tables import spec_files
from ..simulator.call import Json
from ..simulator.server import Server
from .adapter import Adapter, AdapterError, NoAnswer
from .cases import Case, KitError
from .judge import generalized, judge
from .results import Objection, Result, Run
from .script import Script, refuse

CREDENTIAL = "dummy-credential-0123456789abcdef"
CASE_SECONDS = 20
GREETING_SECONDS = 60  # Some clients take half a minute to import on a cold, busy machine.

_PACKAGE = __name__.rsplit(".", 3)[0]
# This grades the very copy of the package that is running: installed or not, in a zip file, or
# vendored under another name.
OWN_ADAPTER = (
    sys.executable,
    "-c",
    "import importlib, runpy, sys; sys.path[:0] = sys.argv[2:]; "
    "sys.modules['gemini_ref'] = importlib.import_module(sys.argv[1]); "
    "runpy.run_module('with_gemini_ref', run_name='__main__')",
    _PACKAGE,
    os.path.normpath(str(spec_files("adapters"))),
    str(Path(__file__).parents[__name__.count(".")]),
)
_OPTIONAL_FIELD = "report."  # The feature "report.usage.cached" promises that field in reports.
_MAX_FAILED_STARTS = 3  # In a row. Each may take the whole time-out.
_CLOSE_SECONDS = 2


def run(
    command: Sequence[str],
    cases: Sequence[Case],
    *,
    jobs: int = 4,
    timeout: float | None = None,
    repeat: int = 1,
    allowed: Sequence[str] = (),
    on_result: Callable[[Result, int, int], None] = lambda result, done, total: None,
) -> Run:
    """Grade the adapter that `command` starts, in up to `jobs` copies of it.

    Each variant of each case is tried `repeat` times, and `on_result` gets each try's result, its
    number, and that of all tries. `timeout` replaces the default seconds for a case and for a
    greeting. The server does not refuse what breaks a rule in `allowed`. Raise `KitError` if the
    adapter does not greet.
    """
    tries = [variant for case in cases for variant in case.variants()] * repeat
    tried: dict[tuple[str, str], list[Result]] = collections.defaultdict(list)
    adapters = _Adapters(command, timeout, allowed)
    with ThreadPoolExecutor(jobs) as pool, contextlib.closing(adapters):
        try:
            first, hello = adapters.start()
        except AdapterError as error:
            raise KitError(f"the adapter does not work: {error}") from None
        adapters.idle.append(first)
        features = set(hello["features"])
        graded = pool.map(lambda case: adapters.grade(case, features), tries)
        for done, result in enumerate(graded, 1):
            tried[result.case.name, result.case.variant].append(result)
            on_result(result, done, len(tries))
    results = []
    for case in cases:
        labels = case.each or [""]
        results.append(_of_variants([_of_tries(tried[case.name, v]) for v in labels]))
    return Run(hello["name"], str(hello.get("version", "")), command, results, allowed)


class _Adapters:
    """The copies of the adapter, which threads share. One is started whenever none is idle."""

    def __init__(
        self, command: Sequence[str], timeout: float | None, allowed: Sequence[str]
    ) -> None:
        self._command = command
        self._case_seconds = timeout or CASE_SECONDS
        self._greeting_seconds = timeout or GREETING_SECONDS
        self._allowed = allowed
        self._lock = threading.Lock()
        self._adapters: list[Adapter] = []
        self.idle: list[Adapter] = []  # Those that are fit for another case.
        self._failed_starts: list[str] = []  # Why, for each since the last good one.
        self._closed = False

    def start(self) -> tuple[Adapter, Json]:
        """Start a copy of the adapter, and return it with its greeting."""
        with self._lock:
            if self._closed:
                raise AdapterError("the run was stopped")
            if len(self._failed_starts) >= _MAX_FAILED_STARTS:
                raise AdapterError(self._failed_starts[-1])
            adapter = Adapter(self._command)
            self._adapters.append(adapter)
        try:
            hello = adapter.greet(self._greeting_seconds)
        except AdapterError as error:
            adapter.stop()
            reason = str(error)
            if last_words := adapter.last_words():
                reason += "; its last words:\n" + "\n".join(last_words)
            elif isinstance(error, NoAnswer):
                reason += " (does it flush its output, and start within --timeout?)"
            self._failed_starts.append(reason)
            raise AdapterError(reason) from None
        self._failed_starts = []
        return adapter, hello

    def grade(self, case: Case, features: set[str]) -> Result:
        """Return the result of one try of a case, for an adapter with these features."""
        lacking = case.needs - features
        if all(feature.startswith(_OPTIONAL_FIELD) for feature in lacking):
            with self._lock:
                adapter = self.idle.pop() if self.idle else None
            result = self._try(case, adapter)
            # A field that the adapter did not promise is graded only if it came all the same.
            lacking = frozenset(each for each in lacking if _was_left_out(each, result))
        return _unsupported(case, lacking) if lacking else result

    def close(self) -> None:
        """Stop every adapter, which also ends the cases that are running."""
        with self._lock:
            self._closed = True
        for adapter in self._adapters:
            adapter.stop()

    def _try(self, case: Case, adapter: Adapter | None) -> Result:
        """Return the result of a case, with this copy of the adapter or else a new one."""
        if adapter is None:
            try:
                adapter, _ = self.start()
            except AdapterError as error:
                text = f"the adapter did not start again: {error}"
                return Result(case, "error", [Objection(text, generalized(text))])
        start = time.monotonic()
        result = _run_case(adapter, case, self._case_seconds, self._allowed)
        if result.observed is not None:
            self.idle.append(adapter)
        elif adapter.calls > 1 and not result.requests:
            # This case had not begun. What an earlier one left running may be to blame.
            return self._try(case, None)
        return dataclasses.replace(result, seconds=time.monotonic() - start)


def _run_case(adapter: Adapter, case: Case, timeout: float, allowed: Sequence[str]) -> Result:
    """Run one case. If no report comes, stop the adapter."""
    with Server(refuse) as other:
        script = Script(case, {"credential": CREDENTIAL, "other-origin": other.url}, allowed)
        with Server(script) as server:
            message = {
                **case.call,
                "origin": server.url,
                "credential": CREDENTIAL,
                "project": "test-project",
                "location": "us-central1",
            }
            try:
                report = adapter.call(message, timeout)
            except AdapterError as error:
                adapter.stop()
                return _without_report(case, error, script.log, adapter.last_words())
            closed = None
            if "leave_after" in case.call["options"] and server.requests:
                closed = server.requests[0].abandoned.wait(_CLOSE_SECONDS)

    observed: Json = {"text": "", "thoughts": "", "calls": []}
    for name, value in report.items():
        if value is not None and name != "id":
            observed[name] = value
    observed["outcome"] = _outcome(report)
    observed["requests"] = len(script.log)
    observed["closed"] = closed
    observed["leaks"] = _leaks(report, server, other)
    if script.lacking:
        return dataclasses.replace(_unsupported(case, script.lacking), observed=observed)
    if "unsupported" in observed and not script.log:
        problem = Objection(observed["unsupported"], "")
        return Result(case, "unsupported", [problem], observed=observed)
    problems = judge(case, script.log, observed)
    status = "failed" if problems else "passed"
    return Result(case, status, problems, script.log, observed)


def _without_report(
    case: Case, error: AdapterError, requests: list[Json], last_words: list[str]
) -> Result:
    if not isinstance(error, NoAnswer):
        text = f"the adapter broke the protocol: {error}"
        problem = Objection(text, generalized(text))
        return Result(case, "error", [problem], requests, last_words=last_words)
    cause = "the client crashed" if error.exited else f"the client hung ({case.rule})"
    problem = Objection(f"the client hung or crashed: {error}", cause)
    return Result(case, "failed", [problem], requests, last_words=last_words)


def _unsupported(case: Case, lacking: Collection[str]) -> Result:
    return Result(case, "unsupported", [Objection(f"needs {', '.join(sorted(lacking))}", "")])


def _was_left_out(feature: str, result: Result) -> bool:
    """Say whether a report came, and lacks the optional field that a feature names."""
    if result.observed is None:
        return False
    value: object = result.observed
    for name in feature.removeprefix(_OPTIONAL_FIELD).split("."):
        if not isinstance(value, dict):
            return True
        value = value.get(name)
    return value in (None, "", [])


def _outcome(report: Json) -> str:
    """Return how the call looked to the client's caller."""
    if report.get("error") is not None:
        return "error"
    if report.get("finish") in ("stop", None):
        return "success"
    return "flagged"


def _leaks(report: Json, server: Server, other: Server) -> list[str]:
    """Return the places where the credential showed, although it must not."""
    places = {
        "url": [request.target for request in server.requests],
        "report": report,
        "other origin": [[request.target, request.headers] for request in other.requests],
    }
    return [place for place, seen in places.items() if CREDENTIAL in json.dumps(seen)]


def _of_tries(tries: list[Result]) -> Result:
    """Return one result for all the tries of a variant: the worst."""
    worst = max(tries, key=_badness)
    others = sum((result.status, result.faults) != (worst.status, worst.faults) for result in tries)
    if worst.status != "failed" or not others:
        return worst
    text = f"it is flaky: {others} of {len(tries)} tries passed, or failed in another way"
    problem = Objection(text, worst.problems[0].cause)
    return dataclasses.replace(worst, flaky=True, problems=[*worst.problems, problem])


def _of_variants(results: list[Result]) -> Result:
    """Return one result for a case: that of its worst variant, with the problems of all such."""
    worst = max(results, key=_badness)
    problems = [
        problem._replace(variant=result.case.variant)
        for result in results
        if result.status == worst.status
        for problem in result.problems
    ]
    flaky = any(result.flaky for result in results)
    seconds = sum(result.seconds for result in results)
    return dataclasses.replace(worst, problems=problems, flaky=flaky, seconds=seconds)


def _badness(result: Result) -> int:
    return ("unsupported", "passed", "failed", "error").index(result.status)
