"""The `gemini` fixture. pytest loads this file by itself wherever the package is installed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import Simulator

_running: list[Simulator] = []


@pytest.fixture
def gemini(monkeypatch: pytest.MonkeyPatch) -> Iterator[Simulator]:
    """A `Simulator` that every client in the process talks to while the test runs.

    That includes Vertex clients, and clients made before the test. They send a dummy credential,
    and do not wait between retries. Only a client given a loopback `base_url` is left as it is.
    """
    from ._http.session import diverted
    from ._request.endpoints import VERTEX_VARIABLES
    from .testing import DUMMY_KEY, Simulator

    with Simulator() as simulator, diverted(simulator.url, DUMMY_KEY):
        # These are for clients made from now on, for subprocesses, and for other libraries.
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", simulator.url)
        monkeypatch.setenv("GEMINI_API_KEY", DUMMY_KEY)
        for name in ("GOOGLE_API_KEY", *VERTEX_VARIABLES):
            monkeypatch.delenv(name, raising=False)
        _running.append(simulator)
        yield simulator
        _running.remove(simulator)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call() -> None:
    """Fail a test that has passed although its script raised, in a thread of the server."""
    for simulator in _running:
        simulator.raise_failure()
