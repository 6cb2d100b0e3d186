"""RETRY-7: a create is sent again only if the server cannot have acted on it."""

import pytest
from support import FLASH, document

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server


@pytest.mark.parametrize(("code", "requests"), [(408, 1), (499, 1), (500, 1), (429, 3)])
def test_creating_a_cache(code, requests):
    refusal = {"error": {"code": code, "message": "No."}}
    with Server(lambda request: document(refusal, code)) as server:
        client = g.Client("dummy", server.url, backoff=0, retry_rate_limits=True)
        with client, pytest.raises(g.APIError):
            client.caches.create(FLASH, "Some text")
    assert len(server.requests) == requests
