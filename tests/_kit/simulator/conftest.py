import json

import pytest
import urllib3
from support import FLASH, user


@pytest.fixture
def post(gemini):
    """Send a body over plain HTTP, as another client would. `contents` has a default."""

    def post(body, target=f"/v1/models/{FLASH}:generateContent", method="POST", **options):
        body = {"contents": [user("Hi")], **body} if isinstance(body, dict) else body
        data = body if isinstance(body, bytes) else json.dumps(body)
        options = {"headers": {"x-goog-api-key": "dummy"}, **options}
        return pool.request(method, gemini.url + target, body=data, **options)

    with urllib3.PoolManager(retries=False) as pool:
        yield post
