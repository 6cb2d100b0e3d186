import _thread
import threading

import pytest
from job_support import USAGE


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
