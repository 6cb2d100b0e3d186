"""Runs cases against an adapter, and judges what the server saw and what the client reported.

What holds in a run:

1. Every case gets exactly one result, however many copies of the adapter run.
2. A case's result depends on no other case. Each has servers of its own, and an adapter that hung,
   exited or broke the protocol is replaced before the next.
3. Only an adapter that no longer starts can leave a case unrun, and that is an "error".
4. No process that the run started outlives it.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..._rules.tables import spec_files
from ..simulator.server import Server
from ..simulator.validate import Json
from .adapter import Adapter, AdapterError, NoAnswer
from .cases import Case, KitError
from .patterns import differences
from .results import Result, Run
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
    on_result: Callable[[Result], None] = lambda result: None,
) -> Run:
    """Grade the adapter that `command` starts, in up to `jobs` copies of it.

    Each case is tried `repeat` times, and `on_result` is told of each try. `timeout` replaces the
    default seconds for a case and for a greeting. Raise `KitError` if the adapter does not greet.
    """
    tries = list(cases) * repeat
    workers = _Workers(command, tries, timeout, on_result)
    with ThreadPoolExecutor(jobs) as pool, contextlib.closing(workers):
        try:
            first, hello = workers.start()
        except AdapterError as error:
            raise KitError(f"the adapter does not work: {error}") from None
        features = set(hello["features"])
        running = [pool.submit(workers.work, features, first)]
        for _ in range(min(jobs, len(tries)) - 1):
            running.append(pool.submit(workers.work, features, None))
        for worker in running:
            worker.result()
    results = [_combine(workers.results[case.name]) for case in cases]
    return Run(hello["name"], str(hello.get("version", "")), command, results)


def judge(case: Case, requests: list[Json], observed: Json) -> list[str]:
    """Return what is wrong. Of several acceptable outcomes, the nearest is the one reported."""
    problems = []
    if not any(outcome.get("refused") for outcome in case.accept):
        for number, request in enumerate(requests, 1):
            if "refused" in request:
                problems.append(f"the server refused request {number}: {request['refused']}")
                break  # Later refusals are mostly retries of this one.

    for number, (pattern, request) in enumerate(zip(case.receive, requests, strict=False), 1):
        problems += differences(pattern, request, f"request {number}")

    # Unless an outcome says otherwise, the client must have got as far as the case looks.
    reached = {"requests": {"$min": max(len(case.receive), 1)}}
    distances = []
    for outcome in case.accept:
        pattern = {**reached, **outcome}
        pattern.pop("refused", None)
        distances.append(differences(pattern, observed))
    return problems + min(distances, key=len)


class _Workers:
    """The queue of cases, and the copies of the adapter that take cases from it."""

    def __init__(
        self,
        command: Sequence[str],
        cases: Sequence[Case],
        timeout: float | None,
        on_result: Callable[[Result], None],
    ) -> None:
        self.results: dict[str, list[Result]] = collections.defaultdict(list)
        self._command = command
        self._case_seconds = timeout or CASE_SECONDS
        self._greeting_seconds = timeout or GREETING_SECONDS
        self._on_result = on_result
        self._lock = threading.Lock()
        self._waiting = collections.deque(cases)
        self._adapters: list[Adapter] = []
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

    def work(self, features: set[str], adapter: Adapter | None) -> None:
        """Run cases until none is left. An adapter is started when one is needed."""
        while case := self._next_case():
            lacking = case.needs - features
            if all(feature.startswith(_OPTIONAL_FIELD) for feature in lacking):
                result, adapter = self._try(case, adapter)
                # A field that the adapter did not promise is graded only if it came all the same.
                lacking = frozenset(each for each in lacking if _was_left_out(each, result))
            if lacking:
                result = Result(case, "unsupported", [f"needs {', '.join(sorted(lacking))}"])
            with self._lock:
                self.results[case.name].append(result)
                if not self._closed:
                    self._on_result(result)

    def close(self) -> None:
        """Stop every adapter, which also ends the cases that are running."""
        with self._lock:
            self._closed = True
        for adapter in self._adapters:
            adapter.stop()

    def _next_case(self) -> Case | None:
        with self._lock:
            if self._closed or not self._waiting:
                return None
            return self._waiting.popleft()

    def _try(self, case: Case, adapter: Adapter | None) -> tuple[Result, Adapter | None]:
        """Return the result of a case, and the adapter if it is fit for another."""
        if adapter is None:
            try:
                adapter, _ = self.start()
            except AdapterError as error:
                return Result(case, "error", [f"the adapter did not start again: {error}"]), None
        result = _run_case(adapter, case, self._case_seconds)
        if result.observed is not None:
            return result, adapter
        if adapter.calls > 1 and not result.requests:
            # This case had not begun. What an earlier one left running may be to blame.
            return self._try(case, None)
        return result, None


def _run_case(adapter: Adapter, case: Case, timeout: float) -> Result:
    """Run one case. If no report comes, stop the adapter."""
    start = time.monotonic()
    with Server(refuse) as other:
        script = Script(case, {"credential": CREDENTIAL, "other-origin": other.url}, ())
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
                result = _without_report(case, error, script.log, adapter.last_words())
                return dataclasses.replace(result, seconds=time.monotonic() - start)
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
    problems = judge(case, script.log, observed)
    status = "failed" if problems else "passed"
    if script.lacking:
        status, problems = "unsupported", [f"needs {', '.join(sorted(script.lacking))}"]
    return Result(case, status, problems, script.log, observed, seconds=time.monotonic() - start)


def _without_report(
    case: Case, error: AdapterError, requests: list[Json], last_words: list[str]
) -> Result:
    if isinstance(error, NoAnswer):
        status, problem = "failed", f"the client hung or crashed: {error}"
    else:
        status, problem = "error", f"the adapter broke the protocol: {error}"
    return Result(case, status, [problem], requests, last_words=last_words)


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


def _combine(tries: list[Result]) -> Result:
    """Return one result for all the tries of a case: the worst."""
    worst = max(tries, key=lambda result: (result.status == "error", result.status == "failed"))
    passes = sum(result.status == "passed" for result in tries)
    if worst.status == "failed" and passes:
        problem = f"it is flaky: it passed {passes} of {len(tries)} tries"
        return dataclasses.replace(worst, flaky=True, problems=[*worst.problems, problem])
    return worst
