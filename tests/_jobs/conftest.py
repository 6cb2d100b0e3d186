import _thread
import threading

import pytest
from job_support import USAGE

from gemini_ref._http.waiting import Scope


@pytest.fixture(autouse=True)
def deadline():
    """End a job that hangs as Ctrl-C would, which ends the test run too."""
    timer = threading.Timer(100, _thread.interrupt_main)
    timer.daemon = True
    timer.start()
    yield
    timer.cancel()
    timer.join()


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "job.db"


@pytest.fixture
def script(gemini):
    """Answer a prompt in capitals, unless this dict has a function for it."""
    special = {}

    def answer(request):
        if request.prompt in special:
            return special[request.prompt]()
        return gemini.reply(request.prompt.upper(), usage=USAGE)

    gemini.answer_with(answer)
    return special


class Clock:
    """Time that passes only when the client sleeps."""

    def __init__(self):
        self.now, self._readings = 0.0, 0

    def monotonic(self):
        self._readings += 1
        assert self._readings < 300, "the job waits without sleeping"
        return self.now

    def time(self):
        return 1_800_000_000 + self.now

    def sleep(self, seconds):
        self.now += max(seconds, 1e-9) if seconds > 0 else 0
        self._readings = 0


@pytest.fixture
def clock(monkeypatch):
    """Give a job that clock. It suits one thread at a time: a batch, or a single worker."""
    clock = Clock()
    monkeypatch.setattr(Scope, "sleep", lambda scope, wait: scope.closed or clock.sleep(wait))
    for module in ("gate", "batch.batches", "batch.sender"):
        monkeypatch.setattr(f"gemini_ref._jobs.{module}.time", clock)
    return clock
