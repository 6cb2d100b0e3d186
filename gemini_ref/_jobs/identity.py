"""What a row is known by: what the model is asked, and nothing else of its request (JOB-9)."""

import hashlib
import json
from collections.abc import Callable
from urllib.parse import urlsplit

from .._errors import GeminiError, NetworkError
from .._http.session import Session
from .._request.encoding import serialize
from .._request.endpoints import Endpoint
from .._request.names import is_loopback
from .._resources.by_content import digest_by_content
from ..wire import Json, field

# The options that say how an answer is paid for, and their fields in both spellings.
PAYING_OPTIONS = ("max_output_tokens", "labels", "service_tier")
_PAYING_FIELDS = {*PAYING_OPTIONS, "maxOutputTokens", "serviceTier"}
_CONFIG = {"generationConfig", "generation_config"}
_DIGITS = 32


class Hasher:
    """Hashes what the requests of one job ask.

    A body is its contents, which may be large, and then `options`, which the rows share. So only
    the first body is parsed, and another if a file that an option names has changed.
    """

    def __init__(self, model: str) -> None:
        self.options: Json = {}
        self._model = model
        self._tail = self._asked = b""  # The options as sent, and the hash of what they ask.

    def digest(self, body: bytes, content_of: Callable[[str], str | None]) -> str:
        """Return the hash of what `body` asks. `content_of` knows uploads and caches by name."""
        if not (self._tail and body.endswith(self._tail)):
            self.options = json.loads(body)
            self._tail = body[len(serialize({"contents": self.options.pop("contents")})) - 1 :]
            config = _asking(field(self.options, "generationConfig") or {})
            asked = serialize({"model": self._model, **_asking(self.options), "config": config})
            self._asked = digest_by_content(asked, content_of).encode()
        contents = body.removesuffix(self._tail)
        return digest_by_content(contents + self._asked, content_of)[:_DIGITS]


def _asking(fields: Json) -> Json:
    # Sorted, since giving a budget can change the order in which the fields come.
    return {name: fields[name] for name in sorted(fields.keys() - _PAYING_FIELDS - _CONFIG)}


def is_local(endpoint: Endpoint) -> bool:
    """Whether the server is on this machine."""
    return is_loopback(str(urlsplit(endpoint.origin).hostname))


def is_simulator(session: Session) -> bool:
    """Whether the server is a simulator. Another server may since have taken a simulator's port."""
    try:
        if not session.simulated and is_local(session.endpoint):
            once = {"max_retries": 0, "timeout": 10}
            session.call("OPTIONS", session.endpoint.base_url + "/", None, once)
    except GeminiError as error:
        return isinstance(error, NetworkError) and not error.sent  # Nobody has taken it.
    return session.simulated


def hidden(name: str) -> str:
    """Return a short hash of an address, which the journal may hold in its place (JOB-11)."""
    return hashlib.sha256(name.encode()).hexdigest()[:_DIGITS]
