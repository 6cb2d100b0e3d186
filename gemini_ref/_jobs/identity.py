"""What a row is known by: what the model is asked, and nothing else of its request (JOB-9)."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from urllib.parse import urlsplit

from .._errors import GeminiError, NetworkError
from .._http.session import Session
from .._request.encoding import serialize
from .._request.endpoints import Endpoint
from .._request.names import is_loopback
from .._request.prepare import Request
from .._resources.by_content import digest_by_content
from ..wire import Json, field

# The options that say how an answer is paid for, and their fields in both spellings.
PAYING_OPTIONS = ("max_output_tokens", "labels", "service_tier")
_PAYING_FIELDS = {*PAYING_OPTIONS, "maxOutputTokens", "serviceTier"}
_CONFIG = ("generationConfig", "generation_config")
_DIGITS = 32


def digest(model: str, body: Json, content_of: Callable[[str], str | None]) -> str:
    """Return the hash of what `body` asks. `content_of` knows uploads and caches by name."""
    asked = {"model": model, **_asking(body), "config": _asking(field(body, _CONFIG[0]) or {})}
    return digest_by_content(serialize(asked), content_of)[:_DIGITS]


def _asking(fields: Json) -> Json:
    # Sorted, since giving a budget can change the order in which the fields come.
    names = sorted(fields.keys() - _PAYING_FIELDS)
    return {name: fields[name] for name in names if name not in _CONFIG}


def old_digest(endpoint: Endpoint, model: str, request: Request) -> str:
    """Return the hash under which a journal of format 1 holds this request's answer."""
    where = "loopback" if is_local(endpoint) else "remote"
    hashed = hashlib.sha256(f"{where} {endpoint.backend} {model}\n".encode())
    hashed.update(request.body)
    return hashed.hexdigest()[:_DIGITS]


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
