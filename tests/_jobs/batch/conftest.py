import pytest
from job_support import USAGE
from support import FLASH


@pytest.fixture
def batches(gemini):
    gemini.answer_with(lambda request: gemini.reply(request.prompt.upper(), usage=USAGE))
    return gemini.store.batches


@pytest.fixture
def start(client, journal):
    def start(items, model=FLASH, **options):
        return client.map(model, list(items), journal=journal, batch=True, **options)

    return start
