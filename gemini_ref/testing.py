"""Test an application with no key: script the simulator, or record and replay real exchanges.

with Simulator() as gemini, gemini.client() as client:
    gemini.reply("Paris")
    assert client.generate("gemini-3.8-flash", "Capital of France?").text == "Paris"
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from ._client import Client
from ._errors import InvalidRequest
from ._simulator import recording, simulator
from ._simulator.server import Request, Response

__all__ = ["DUMMY_KEY", "Replay", "Request", "Response", "Simulator", "record"]

DUMMY_KEY = "dummy-key-for-the-simulator"


class _Clients:
    url: str

    @property
    def vertex_url(self) -> str:
        """The `base_url` for a Vertex client."""
        return f"{self.url}/v1/projects/test-project/locations/global/publishers/google/models"

    def client(self, **options: Any) -> Client:
        """Return a client that talks to this server, and does not wait between retries."""
        return Client(DUMMY_KEY, self.url, **{"backoff": 0, **options})

    def vertex_client(self, **options: Any) -> Client:
        return Client.vertex(DUMMY_KEY, base_url=self.vertex_url, **{"backoff": 0, **options})


class Simulator(simulator.Simulator, _Clients):
    """A scripted Gemini on a free loopback port."""


class Replay(recording.Replay, _Clients):
    """Serves a file that `record` wrote. `unused` lists the exchanges not yet asked for."""


@contextlib.contextmanager
def record(client: Client, path: str | os.PathLike[str]) -> Iterator[None]:
    """Write what `client` exchanges during the block to `path`, without its credentials."""
    if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise InvalidRequest(f"the folder for {os.fspath(path)!r} does not exist")
    session: Any = client._session
    recorder = session.transport = recording.Recorder(session.transport)
    try:
        yield
    finally:
        session.transport = recorder.transport
        recorder.save(path)
