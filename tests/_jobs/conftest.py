import pytest
from job_support import USAGE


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
