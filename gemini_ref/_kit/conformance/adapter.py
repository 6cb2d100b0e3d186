"""Runs an adapter as a child process, and speaks the JSON-lines protocol with it.

`spec/adapters/README.md` defines the protocol. Only threads touch the pipes, so nothing that the
adapter does, or fails to do, can block the runner beyond a time-out.
"""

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
from typing import IO

from ..simulator.call import Json
from .case_check import misfits, schema
from .patterns import show

PROTOCOL = 1

_MAX_LINE_BYTES = 128 * 1024 * 1024
_LAST_WORDS = 12  # Lines of standard error to keep: enough for the end of a stack trace.
# A client under test must not pick up a real credential, or be sent anywhere but the case's server.
_WITHHELD = ("GEMINI_", "GOOGLE_", "VERTEX", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class AdapterError(Exception):
    """The adapter broke the protocol. This says nothing about its client."""


class NoAnswer(AdapterError):
    """The adapter hung or exited. Once it has greeted, that counts against its client."""

    def __init__(self, reason: str, exited: bool) -> None:
        super().__init__(reason)
        self.exited = exited


class Adapter:
    """One running copy of an adapter. Call `greet` first and `stop` last."""

    def __init__(self, command: Sequence[str]) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(_WITHHELD)
        }
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # So that `stop` can end its children too.
            )
        except OSError as error:
            raise AdapterError(f"cannot start {command[0]!r}: {error.strerror}") from None
        self.calls = 0
        self._stopping = threading.Lock()
        # In both directions, an empty line stands for the end of the pipe.
        self._input: queue.Queue[bytes] = queue.Queue()
        self._output: queue.Queue[bytes] = queue.Queue()
        self._errors: collections.deque[bytes] = collections.deque(maxlen=_LAST_WORDS)
        pipes = (self._process.stdin, self._process.stdout)
        self._threads = [
            threading.Thread(target=self._converse, args=pipes, daemon=True),
            threading.Thread(target=self._read_errors, args=(self._process.stderr,), daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def greet(self, timeout: float) -> Json:
        """Return the adapter's name, version and features."""
        return self._ask({"op": "hello", "protocol": PROTOCOL}, schema("greeting"), timeout)

    def call(self, message: Json, timeout: float) -> Json:
        """Have the client make one call, and return the adapter's report of it."""
        self.calls += 1
        self._errors.clear()
        shape = schema("call-report")
        shape = {**shape, "properties": {"id": {"const": self.calls}, **shape["properties"]}}
        return self._ask({"id": self.calls, **message}, shape, timeout)

    def last_words(self) -> list[str]:
        """Return the last lines that it wrote to standard error, since the latest call began."""
        text = b"".join(self._errors.copy()).decode("utf-8", "replace")
        return [line for line in text.splitlines() if line.strip()]

    def stop(self) -> None:
        """End the adapter and every process that it started."""
        with self._stopping:
            if self._process.returncode is not None:  # Only this method waits for it.
                return
            self._input.put(b"")
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(0.5)
            if sys.platform == "win32":
                kill = ["taskkill", "/F", "/T", "/PID", str(self._process.pid)]
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    subprocess.run(kill, capture_output=True, check=False, timeout=10)
            else:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()  # `taskkill` can fail, and then the wait would never end.
            self._process.wait()
            for thread in self._threads:
                thread.join(2)

    def _ask(self, message: Json, shape: Json, timeout: float) -> Json:
        """Send a message, and return the answer if it fits the JSON Schema `shape`."""
        self._input.put(json.dumps(message).encode() + b"\n")
        try:
            line = self._output.get(timeout=timeout)
        except queue.Empty:
            raise NoAnswer(f"it gave no answer in {timeout:g} s", exited=False) from None
        if not line:
            self.stop()
            status = self._process.returncode
            raise NoAnswer(f"it exited with status {status} without answering", exited=True)
        try:
            answer = json.loads(line)
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict):
            printed = show(line[:200].decode("utf-8", "replace").strip())
            raise AdapterError(
                f"it printed {printed}, not a JSON object (logs go to standard error)"
            )
        if wrong := misfits(answer, shape, "its answer"):
            raise AdapterError(f"{'; '.join(wrong)}, in {show(answer)}")
        return answer

    def _converse(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        """Read one line for each that is written, so that endless printing fills no memory."""
        with contextlib.suppress(OSError), stdout, stdin:
            while line := self._input.get():
                # A broken pipe needs no report: the adapter has gone, so its output ends too.
                with contextlib.suppress(OSError):
                    stdin.write(line)
                    stdin.flush()
                self._output.put(stdout.readline(_MAX_LINE_BYTES))
        self._output.put(b"")  # Wakes a thread that is still asking.

    def _read_errors(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(4096):
                self._errors.append(line)
