"""The `gemini` fixture. pytest loads this file by itself wherever the package is installed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import Simulator

_SIMULATOR: pytest.StashKey[Simulator] = pytest.StashKey()


@pytest.fixture
def gemini(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Simulator]:
    """A scripted Gemini on loopback. While it runs, a plain `gemini_ref.Client()` talks to it."""
    from .testing import DUMMY_KEY, Simulator

    with Simulator() as simulator:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", simulator.url)
        monkeypatch.setenv("GEMINI_API_KEY", DUMMY_KEY)
        monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
        request.node.stash[_SIMULATOR] = simulator
        yield simulator


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Fail a test that has passed although its script raised, in a thread of the server."""
    if _SIMULATOR in item.stash:
        item.stash[_SIMULATOR].raise_failure()
