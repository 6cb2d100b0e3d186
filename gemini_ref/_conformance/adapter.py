"""Runs an adapter as a child process, and speaks the JSON-lines protocol with it."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import IO, Any

from .._simulator.validate import Json
from .patterns import show

PROTOCOL = 1
FINISHES = ("stop", "length", "refusal", "pause", "other", None)
_MAX_LINE = 128 * 1024 * 1024
_REPORT_TYPES = {"text": str, "thoughts": str, "calls": list, "usage": dict, "error": dict}
# A client under test must not pick up a real credential, or be sent anywhere but the case's server.
_WITHHELD = ("GEMINI_", "GOOGLE_", "VERTEX", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class AdapterError(Exception):
    """The adapter broke the protocol. This says nothing about its client."""


class Adapter:
    def __init__(self, command: Sequence[str]) -> None:
        environment = {k: v for k, v in os.environ.items() if not k.upper().startswith(_WITHHELD)}
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise AdapterError(f"cannot start {command[0]!r}: {error.strerror}") from None
        self._lines: queue.Queue[bytes] = queue.Queue(maxsize=1)
        self._errors: collections.deque[bytes] = collections.deque(maxlen=5)
        self._stopped = False
        self._number = 0
        self._threads = [
            threading.Thread(target=self._read_output, args=(self._process.stdout,), daemon=True),
            threading.Thread(target=self._read_errors, args=(self._process.stderr,), daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def greet(self, timeout: float) -> Json:
        """Return the adapter's name, version and features."""
        hello = self._ask({"op": "hello", "protocol": PROTOCOL}, timeout)
        if hello.get("protocol") != PROTOCOL:
            raise AdapterError(f'its greeting must have "protocol": {PROTOCOL}; got {show(hello)}')
        features = hello.get("features")
        named = isinstance(hello.get("name"), str) and isinstance(features, list)
        if not named or not all(isinstance(feature, str) for feature in features or ()):
            raise AdapterError(
                f"its greeting needs a name and a list of features; got {show(hello)}"
            )
        return hello

    def call(self, message: Json, timeout: float) -> Json:
        self._number += 1
        report = self._ask({"id": self._number, **message}, timeout)
        if report.get("id") != self._number:
            raise AdapterError(f'its report must have "id": {self._number}; got {show(report)}')
        for name, kind in _REPORT_TYPES.items():
            if not isinstance(report.get(name), (kind, type(None))):
                raise AdapterError(
                    f"{name} in its report must be a {kind.__name__}: {show(report)}"
                )
        if report.get("finish") not in FINISHES:
            raise AdapterError(f"finish must be one of {show(FINISHES)}; got {show(report)}")
        return report

    def stop(self) -> None:
        """End the adapter and every process that it started."""
        if self._stopped:
            return
        self._stopped = True
        self._hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        if sys.platform == "win32":
            kill = ["taskkill", "/F", "/T", "/PID", str(self._process.pid)]
            subprocess.run(kill, capture_output=True, check=False)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        for thread in self._threads:
            thread.join(2)

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            assert self._process.stdin is not None
            self._process.stdin.close()

    def _ask(self, message: Json, timeout: float) -> Json:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # If it has gone, its output ends too.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()
        try:
            line = self._lines.get(timeout=timeout)
        except queue.Empty:
            raise self._broke(
                f"it gave no answer in {timeout:g} s (is its output flushed?)"
            ) from None
        if not line:
            self.stop()
            raise self._broke(f"it exited with status {self._process.returncode} without answering")
        answer: Any = None
        with contextlib.suppress(ValueError, RecursionError):
            answer = json.loads(line)
        if not isinstance(answer, dict):
            printed = show(line[:200].decode("utf-8", "replace").strip())
            raise self._broke(
                f"it printed {printed}, not a JSON object (logs go to standard error)"
            )
        return answer

    def _broke(self, problem: str) -> AdapterError:
        said = b"".join(list(self._errors)).decode("utf-8", "replace").strip().splitlines()
        return AdapterError(f"{problem}; its last words: {show(said[-1])}" if said else problem)

    def _read_output(self, stream: IO[bytes]) -> None:
        with stream:
            while True:
                line = stream.readline(_MAX_LINE)
                while not self._stopped:
                    with contextlib.suppress(queue.Full):
                        self._lines.put(line, timeout=0.05)
                        break
                if not line or self._stopped:
                    with contextlib.suppress(queue.Full):
                        self._lines.put_nowait(b"")  # Wakes a thread that is still asking.
                    return

    def _read_errors(self, stream: IO[bytes]) -> None:
        with stream:
            self._errors.extend(iter(lambda: stream.readline(4096), b""))
