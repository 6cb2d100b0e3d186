"""`gemini-ref serve`: runs the simulator for any client, and reports on what it is sent."""

import argparse
import json
import threading
import time
from pathlib import Path

from .._errors import InvalidRequest
from .._files import check_writable, write_atomically
from .._kit.simulator import validate
from .._kit.simulator.call import Finding
from .._kit.simulator.report import Report
from .._kit.simulator.server import Refusal, Request, Response
from .._kit.simulator.simulator import Simulator
from . import _arguments as arguments
from . import _failures as failures
from . import _terminal as terminal

ABOUT = "run the simulator on loopback, for any client"
EXAMPLES = ["gemini-ref serve --port 8080", "gemini-ref serve --port 8080 --report findings.txt"]

_MAX_PLACES = 20  # For each rule, so that a report stays readable however long the server runs.
_SAVE_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("--port", type=arguments.port, default=0, help="default: a free one")
    about = "keep what Google would refuse or ignore in this file; as JSON if it ends in .json"
    add("--report", type=Path, metavar="FILE", help=about)


def run(args: argparse.Namespace) -> int:
    """Serve until the process is stopped."""
    report = _ReportFile(args.report) if args.report else None
    try:
        with _WatchedSimulator(args.port, report) as simulator:
            terminal.write(f"{simulator.url}\n")
            terminal.note("Use that as a client's base URL, with any dummy key. Ctrl-C stops it.")
            while True:
                time.sleep(_SAVE_SECONDS)
                if report:
                    report.save()
    finally:
        if report:
            report.close()


class _ReportFile:
    """A report that is kept current on disk. An older one stays until the first request comes."""

    def __init__(self, path: Path) -> None:
        check_writable(path)
        self._path = path
        self._report = Report(_MAX_PLACES)
        self._stale = not path.exists()
        self._is_failing = False
        self._lock = threading.RLock()

    def add(self, origin: str, findings: list[Finding]) -> None:
        """Count a request. A new finding is on disk before the client has its response."""
        with self._lock:
            self._stale = True
            if self._report.add(origin, findings) or self._report.requests == 1:
                self.save()

    def save(self) -> None:
        """Bring the file up to date. A failure is reported, and fails no client's request."""
        with self._lock:
            if not self._stale:
                return
            try:
                write_atomically(self._path, self._text(), private=False)
                self._stale = False
            except (InvalidRequest, OSError) as error:
                if not self._is_failing:
                    terminal.complain(f"the report is not saved: {failures.message(error)}")
            self._is_failing = self._stale

    def close(self) -> None:
        """Save the report for the last time, or else write it to standard error."""
        with self._lock:
            self.save()
            if self._is_failing:
                terminal.note_lines(self._text())

    def _text(self) -> str:
        if self._path.suffix.lower() == ".json":
            return json.dumps(self._report.as_json(), indent=2)
        return self._report.as_text()


class _WatchedSimulator(Simulator):
    """Logs each request, and adds it to the report."""

    def __init__(self, port: int, report: _ReportFile | None) -> None:
        self._report = report
        super().__init__(port, keep_requests=False)

    def handle(self, request: Request) -> Response:
        origin = f"{request.method} {request.path}"  # The query may hold a key.
        try:
            response = super().handle(request)
        except Refusal as refusal:
            terminal.note(f"{origin} {refusal.code} {refusal}")
            self._add_to_report(origin, request, refusal)
            raise
        terminal.note(f"{origin} {response.status}")
        self._add_to_report(origin, request, None)
        return response

    def _add_to_report(self, origin: str, request: Request, refusal: Refusal | None) -> None:
        if self._report is None:
            return
        # A refusal names only the first finding, and an answer none.
        findings = validate.examine(request)[1] if validate.is_call(request) else []
        if refusal and not any(finding.refused for finding in findings):
            if refusal.rule:
                reason = str(refusal).removeprefix(f"{refusal.where}: ")
                reason = reason.removesuffix(f" ({refusal.rule})")
                findings.append(Finding(refusal.rule, refusal.path, reason))
            elif not validate.is_call(request):
                findings.append(Finding("REFUSE-49", (), f"{refusal.code}: {refusal}"))
        self._report.add(origin, findings)

    def _failed(self, error: BaseException) -> None:
        terminal.complain(f"could not answer a request: {error!r}")
