"""Test an application with no key: script the simulator, or record and replay real exchanges.

>>> with Simulator() as gemini, gemini.client() as client:
...     _ = gemini.reply("Paris")
...     client.generate("gemini-3.8-flash", "Capital of France?").text
'Paris'
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from ._client import Client, session_of
from ._kit.simulator import recording, replay, simulator
from ._kit.simulator.server import Request, Response

__all__ = ["DUMMY_KEY", "Replay", "Request", "Response", "Simulator", "record"]

DUMMY_KEY = "dummy-key-for-the-simulator"


class _Clients:
    """Makes clients for a server on loopback."""

    url: str

    @property
    def vertex_url(self) -> str:
        """The `base_url` for a Vertex client."""
        return f"{self.url}/v1/projects/test-project/locations/global/publishers/google/models"

    def client(self, **options: Any) -> Client:
        """Return a client that talks to this server, and does not wait between retries."""
        return Client(DUMMY_KEY, self.url, **{"backoff": 0, **options})

    def vertex_client(self, **options: Any) -> Client:
        """Return the same kind of client for Vertex."""
        return Client.vertex(DUMMY_KEY, base_url=self.vertex_url, **{"backoff": 0, **options})


class Simulator(simulator.Simulator, _Clients):
    """A stand-in for both of Google's back ends, on a free loopback port.

    It refuses what Google refuses. Each scripting method, such as `reply`, queues the answer to one
    request. When the queue is empty, the function given to `answer_with` answers, and without one a
    request gets a stock answer. `requests` lists what it received. Use it in a `with` block.
    """


class Replay(replay.Replay, _Clients):
    """A server that plays a file that `record` wrote. Use it in a `with` block.

    A request gets the first unused exchange that has its path and body. Any other gets a 400 that
    shows how the nearest recorded request differs.
    """


@contextlib.contextmanager
def record(client: Client, path: str | os.PathLike[str]) -> Iterator[None]:
    """Write what `client` exchanges during the block to `path`, without its credentials.

    If the block raises, or gets errors in place of answers, a good recording at `path` stays as it
    is. Raises `InvalidRequest` at the start if `path` cannot be written, or holds something else.
    """
    recorder = recording.Recorder(session_of(client).transport, path)
    failed = True
    try:
        with session_of(client).through(recorder):
            yield
        failed = False
    finally:
        recorder.save(block_failed=failed)
