"""Runs cases against an adapter, and judges what the server saw and what the client reported."""

from __future__ import annotations

import collections
import contextlib
import json
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from .._rules.tables import spec_path
from .._simulator.server import Refusal, Request, Response, Server
from .._simulator.validate import Json
from .adapter import Adapter, AdapterError
from .cases import Case, KitError
from .patterns import differences
from .script import Script

CREDENTIAL = "dummy-credential-0123456789abcdef"
# The path is set so that it grades this very copy of the package, even one that is not installed.
OWN_ADAPTER = (
    *(sys.executable, "-c"),
    "import runpy, sys; sys.path[:0] = sys.argv[1:]; "
    "runpy.run_module('with_gemini_ref', run_name='__main__')",
    *(spec_path("adapters"), str(Path(__file__).parents[2])),
)
_MAX_ERRORS_IN_A_ROW = 3
_CLOSE_SECONDS = 2


@dataclass
class Result:
    case: Case
    status: str  # "passed", "failed", "unsupported" or "error" (the adapter's).
    problems: list[str] = field(default_factory=list)
    requests: list[Json] = field(default_factory=list)
    observed: Json | None = None
    seconds: float = 0.0
    known: bool = False  # Listed as a known failure.

    @property
    def spoils_run(self) -> bool:
        return self.status == "error" or (self.status == "failed") != self.known


@dataclass
class Run:
    client: str
    version: str
    command: Sequence[str]
    results: list[Result]

    @property
    def ok(self) -> bool:
        tested = any(result.status != "unsupported" for result in self.results)
        return tested and not any(result.spoils_run for result in self.results)


def run(
    command: Sequence[str],
    cases: Sequence[Case],
    *,
    known_failures: Collection[str] = (),
    jobs: int = 4,
    timeout: float = 30,
    on_result: Callable[[Result], None] = lambda result: None,
) -> Run:
    """Grade the adapter that `command` starts, in up to `jobs` copies of it."""
    workers = _Workers(command, cases, timeout)

    def finish(result: Result) -> None:
        result.known = result.case.name in known_failures
        with workers.lock:
            workers.results[result.case.name] = result
            on_result(result)

    with ThreadPoolExecutor(jobs) as pool, contextlib.closing(workers):
        try:
            first, hello = workers.start()
        except AdapterError as error:
            raise KitError(f"the adapter does not work: {error}") from None
        starters = [first, *[None] * (min(jobs, len(cases)) - 1)]
        for job in [pool.submit(workers.work, a, set(hello["features"]), finish) for a in starters]:
            job.result()
    results = [workers.results[case.name] for case in cases]
    return Run(hello["name"], str(hello.get("version", "")), command, results)


class _Workers:
    def __init__(self, command: Sequence[str], cases: Sequence[Case], timeout: float) -> None:
        self.lock = threading.Lock()
        self.results: dict[str, Result] = {}
        self._command, self._timeout = command, timeout
        self._waiting = collections.deque(cases)
        self._adapters: list[Adapter] = []
        self._errors_in_a_row = 0
        self._closed = False

    def start(self) -> tuple[Adapter, Json]:
        with self.lock:
            if self._closed:
                raise AdapterError("the run was stopped")
            adapter = Adapter(self._command)
            self._adapters.append(adapter)
        try:
            return adapter, adapter.greet(self._timeout)
        except AdapterError:
            adapter.stop()
            raise

    def work(
        self, adapter: Adapter | None, features: set[str], finish: Callable[[Result], None]
    ) -> None:
        while True:
            with self.lock:
                if self._closed or not self._waiting:
                    return
                case = self._waiting.popleft()
            if lacking := case.needs - features:
                finish(Result(case, "unsupported", [f"needs {', '.join(sorted(lacking))}"]))
            elif self._errors_in_a_row >= _MAX_ERRORS_IN_A_ROW:
                finish(Result(case, "error", ["not run, because the adapter keeps failing"]))
            else:
                try:
                    adapter = adapter or self.start()[0]
                    finish(_run_case(adapter, case, self._timeout))
                    self._errors_in_a_row = 0
                except AdapterError as error:
                    self._errors_in_a_row += 1
                    if adapter is not None:
                        adapter.stop()
                    adapter = None
                    finish(Result(case, "error", [f"the adapter failed: {error}"]))

    def close(self) -> None:
        with self.lock:
            self._closed = True
        for adapter in self._adapters:
            adapter.stop()


def _run_case(adapter: Adapter, case: Case, timeout: float) -> Result:
    start = time.monotonic()
    with Server(_elsewhere) as other:
        script = Script(case, {"credential": CREDENTIAL, "other-origin": other.url})
        with Server(script) as server:
            where = {"project": "test-project", "location": "us-central1"}
            message = {**case.call, "origin": server.url, "credential": CREDENTIAL, **where}
            report = adapter.call(message, timeout)
            closed = None
            if "leave_after" in case.call["options"] and server.requests:
                closed = server.requests[0].abandoned.wait(_CLOSE_SECONDS)

    places = {
        "url": [request.target for request in server.requests],
        "report": report,
        "other origin": [[request.target, request.headers] for request in other.requests],
    }
    if report.get("error") is not None:
        outcome = "error"
    else:
        outcome = "success" if report.get("finish") in ("stop", None) else "flagged"
    observed = {
        "text": "",
        "thoughts": "",
        "calls": [],
        **{key: value for key, value in report.items() if value is not None and key != "id"},
        "outcome": outcome,
        "requests": len(script.log),
        "closed": closed,
        "leaks": [place for place, seen in places.items() if CREDENTIAL in json.dumps(seen)],
    }
    problems = judge(case, script.log, observed)
    status = "failed" if problems else "passed"
    return Result(case, status, problems, script.log, observed, time.monotonic() - start)


def judge(case: Case, requests: list[Json], observed: Json) -> list[str]:
    """Return what is wrong. Of several acceptable outcomes, the nearest is the one reported."""
    problems = [
        f"the server refused request {number}: {request['refused']}"
        for number, request in enumerate(requests, 1)
        if "refused" in request and not any(way.get("refused") for way in case.accept)
    ]
    for number, (pattern, request) in enumerate(zip(case.receive, requests, strict=False), 1):
        problems += differences(pattern, request, f"request {number}")
    # Unless an outcome says otherwise, the client must have got as far as the case looks.
    reached = {"requests": {"$min": max(len(case.receive), 1)}}
    ways = ({**reached, **{k: v for k, v in way.items() if k != "refused"}} for way in case.accept)
    return problems + min((differences(way, observed) for way in ways), key=len)


def _elsewhere(request: Request) -> Response:
    raise Refusal("This is another origin, which a client has no business with.", 403)
