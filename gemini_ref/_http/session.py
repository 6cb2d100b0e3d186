"""Carries out what `turn.py` decides: sends, reads, sleeps and logs."""

from __future__ import annotations

import contextlib
import logging
import random
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import APIError, GeminiError, NetworkError, ProtocolError, Redactor
from .._request.endpoints import Endpoint
from .._request.policy import Policy
from .._request.prepare import call_policy, secrets_in, serialize
from .._rules.tables import Tables
from .._turn.parsing import parse
from .._turn.status import api_error, retry_after_seconds
from .._turn.turn import Retries
from .._version import __version__
from ..wire import Json

if TYPE_CHECKING:
    from .transport import Response

_T = TypeVar("_T")
_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "gzip",
    "user-agent": f"gemini-ref/{__version__}",
}

log = logging.getLogger("gemini_ref")
log.addHandler(logging.NullHandler())


class Session:
    """One back end and its connections. It holds no state of any call, so threads can share it."""

    def __init__(self, endpoint: Endpoint, tables: Tables) -> None:
        from . import transport  # urllib3 is not imported until there is a client.

        self.endpoint = endpoint
        self.tables = tables
        self.transport = transport.Transport()
        self._limits = transport.Limits

    def call(
        self,
        method: str,
        url: str,
        body: Json | None,
        options: Mapping[str, Any],
        *,
        repeatable: bool = True,
    ) -> Json:
        """Make a call whose request and response are each one JSON object."""
        data = None if body is None else serialize(body)
        return self.retrying(
            lambda retries: self.exchange(method, url, {}, data, options, retries)[1],
            options,
            repeatable=repeatable,
        )

    def retrying(
        self, attempt: Callable[[Retries], _T], options: Mapping[str, Any], *, repeatable: bool
    ) -> _T:
        """Call `attempt` until it succeeds or the policy gives up.

        What is not `repeatable` is tried again only if the server cannot have acted on it.
        """
        policy = call_policy(options)
        retries = Retries(policy, time.monotonic, random.random)
        while True:
            try:
                return attempt(retries)
            except GeminiError as error:
                unsent = isinstance(error, NetworkError) and not error.sent
                if not (
                    repeatable or unsent or (isinstance(error, APIError) and error.rate_limited)
                ):
                    error.retryable = False
                wait = retries.wait_after(error, policy.max_retries)
                if wait is None:
                    raise
                log.warning("retry %d in %.1f s after: %s", retries.failures, wait, str(error))
            self.sleep(wait)

    def sleep(self, seconds: float) -> None:
        """Wait before a retry or a poll."""
        time.sleep(seconds)

    def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        data: bytes | None,
        options: Mapping[str, Any],
        retries: Retries,
        *,
        trusted: bool = True,
    ) -> tuple[Mapping[str, str], Json]:
        """Send one request and return its headers and JSON body. An empty body reads as {}."""
        redactor = Redactor(secrets_in(options))
        if trusted:
            headers = {**options.get("headers", {}), **headers}
        policy = call_policy(options)
        response = self.open(method, url, headers, data, policy, retries, redactor, trusted)
        with contextlib.closing(response):
            text = _read_text(response)
        document = parse(text, redactor) if text.strip() else {}
        if not isinstance(document, dict):
            raise ProtocolError("the response is not a JSON object")
        if "error" in document and "name" not in document:  # A file has an `error` of its own.
            raise api_error(document, redactor)
        return response.headers, document

    def open(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        data: bytes | None,
        policy: Policy,
        retries: Retries,
        redactor: Redactor,
        trusted: bool = True,
    ) -> Response:
        """Return a successful response, unread. Only a `trusted` URL gets credentials."""
        limits = self._limits(policy.timeout, retries.expires, policy.max_response_bytes)
        renew = self.endpoint.renewable
        while True:
            credentials = self.endpoint.authorize(redactor)
            sent = {**_HEADERS, **(credentials if trusted else {}), **headers}
            response = self.transport.send(method, url, sent, data, limits, redactor)
            if 200 <= response.status < 300:
                return response
            error = _refusal(response, redactor)
            if response.status != 401 or not renew:
                raise error
            renew = False
            log.info("asking for a new token after a 401")


def _refusal(response: Response, redactor: Redactor) -> APIError:
    document: Any = ""
    try:
        document = _read_text(response)
    except GeminiError as error:  # If the body cannot be read, the status still stands.
        if isinstance(error, ProtocolError) and error.over_limit:
            raise
    finally:
        response.close()
    with contextlib.suppress(ProtocolError):
        document = parse(document, redactor)
    wait = retry_after_seconds(response.headers.get("retry-after"), time.time())
    return api_error(document, redactor, http_status=response.status, retry_after=wait)


def _read_text(response: Response) -> str:
    return b"".join(iter(response.read, b"")).decode("utf-8-sig", "replace")
