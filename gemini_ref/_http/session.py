"""What the calls of one client share: a back end, the tables, and the connections.

`Session.open` sends one request. `loop.py` builds an answer on it; `Session.call` is for the
simple calls, whose request and response are each one JSON object.
"""

from __future__ import annotations

import contextlib
import logging
import random
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import APIError, GeminiError, NetworkError, ProtocolError, Redactor
from .._request.encoding import Pieces, serialize
from .._request.endpoints import Endpoint
from .._request.policy import Policy, call_policy
from .._request.prepare import secrets_in, with_diversion
from .._rules.tables import Tables
from .._turn.parsing import parse
from .._turn.retries import Retries
from .._turn.status import api_error, retry_after_seconds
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
_NAP = 0.05  # Seconds. A long wait is taken in naps, to see whether the client was closed.

log = logging.getLogger("gemini_ref")
log.addHandler(logging.NullHandler())


class Session:
    """One back end and its connections. It holds no state of any call, so threads can share it."""

    def __init__(self, endpoint: Endpoint, tables: Tables) -> None:
        from . import transport  # urllib3 is not imported until there is a client.

        self.endpoint = endpoint
        self.tables = tables
        self.transport = transport.Transport()
        self.closed = False
        self._limits = transport.Limits

    def close(self) -> None:
        """End every call, whether it is connecting, reading or waiting to retry (LIMIT-7)."""
        self.transport.close()
        self.closed = True

    def sleep(self, seconds: float) -> None:
        """Wait before a retry or a poll. `close` cuts it short, and the next request then fails."""
        # Not `Event.wait`: on Windows Ctrl-C cannot interrupt that, and `fork` can catch its lock.
        end = time.monotonic() + seconds
        while not self.closed and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _NAP))

    def policy(self, options: Mapping[str, Any]) -> Policy:
        """Return the retries and limits for a call that is not for an answer."""
        return call_policy(with_diversion(self.endpoint, options))

    def redactor(self, options: Mapping[str, Any]) -> Redactor:
        """Return a redactor that knows the client's credential, and those in `options`."""
        redactor = Redactor(secrets_in(options, options.get("tools") or ()))
        self.endpoint.aim(self.endpoint.base_url, redactor)
        return redactor

    def open(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        data: bytes | Pieces | None,
        policy: Policy,
        retries: Retries,
        redactor: Redactor,
    ) -> Response:
        """Send one request with its credential, and return the response unread.

        Any status but a success is raised as an `APIError`. The caller must close the response.
        """
        limits = self._limits(policy.timeout, retries.expires, policy.max_response_bytes)
        may_renew = self.endpoint.renewable
        while True:
            target, credential = self.endpoint.aim(url, redactor)
            sent = {**_HEADERS, **credential, **headers}
            response = self.transport.send(method, target, sent, data, limits, redactor)
            if 200 <= response.status < 300:
                return response
            error = self._refusal(response, redactor)
            if response.status != 401 or not may_renew:
                raise error
            may_renew = False  # AUTH-3: the token may have expired on its way. Ask once more.
            log.info("asking for a new token after a 401")

    def call(
        self,
        method: str,
        url: str,
        body: Json | bytes | None,
        options: Mapping[str, Any],
        *,
        repeatable: bool = True,
    ) -> Json:
        """Make a call whose request and response are each one JSON object, with its retries."""
        data = serialize(body) if isinstance(body, dict) else body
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
        policy = self.policy(options)
        retries = Retries(policy, time.monotonic, random.random)
        while True:
            try:
                return attempt(retries)
            except GeminiError as error:
                if not repeatable and _may_have_worked(error):
                    error.retryable = False  # RETRY-7
                wait = retries.wait_after(error, policy.max_retries)
                if wait is None:
                    raise
                log.warning("retry %d in %.1f s after: %s", retries.failures, wait, str(error))
            self.sleep(wait)

    def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        data: bytes | None,
        options: Mapping[str, Any],
        retries: Retries,
    ) -> tuple[Mapping[str, str], Json]:
        """Send one request, and return its headers and JSON body. An empty body reads as {}."""
        redactor = Redactor(secrets_in(options, options.get("tools") or ()))
        headers = {**options.get("headers", {}), **headers}
        response = self.open(method, url, headers, data, self.policy(options), retries, redactor)
        with contextlib.closing(response):
            text = _read_text(response)
        if not text.strip():
            return response.headers, {}
        document = parse(text, redactor)
        if not isinstance(document, dict):
            raise ProtocolError("the response is not a JSON object")
        if "error" in document and "name" not in document:  # A file has an `error` of its own.
            raise api_error(document, redactor, tables=self.tables)
        return response.headers, document

    def _refusal(self, response: Response, redactor: Redactor) -> APIError:
        """Return the error for a status that is no success, whatever its body is like (ERR-3)."""
        document: Any = ""
        try:
            document = _read_text(response)
        except GeminiError as error:
            if isinstance(error, ProtocolError) and error.over_limit:
                raise  # LIMIT-4
        finally:
            response.close()
        with contextlib.suppress(ProtocolError):
            document = parse(document, redactor)
        wait = retry_after_seconds(response.headers.get("retry-after"), time.time())  # RETRY-3
        return api_error(
            document, redactor, http_status=response.status, retry_after=wait, tables=self.tables
        )


def _may_have_worked(error: GeminiError) -> bool:
    if isinstance(error, NetworkError):
        return error.sent
    return not (isinstance(error, APIError) and error.rate_limited)


def _read_text(response: Response) -> str:
    return b"".join(iter(response.read, b"")).decode("utf-8-sig", "replace")
