"""What the calls of one client share: a back end, the tables, and the connections.

`Session.open` sends one request. `loop.py` builds an answer on it; `Session.call` is for the
simple calls, whose request and response are each one JSON object.
"""

from __future__ import annotations

import contextlib
import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import APIError, GeminiError, InvalidRequest, NetworkError, ProtocolError, Redactor
from .._request.encoding import Body, serialize
from .._request.endpoints import Endpoint, checked_credential
from .._request.policy import Policy, answer_policy
from .._request.prepare import secrets_in
from .._rules.tables import Tables
from .._turn.parsing import parse
from .._turn.retries import Retries
from .._turn.status import api_error, retry_after_seconds
from .._version import __version__
from ..wire import Json
from . import tokens
from .waiting import Allowance, Scope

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


_diversions: list[tuple[str, str]] = []  # An origin and a credential each. The last is in force.


@contextlib.contextmanager
def diverted(origin: str, credential: str) -> Iterator[None]:
    """Make the clients of this process talk to a test's server, by way of `Session.endpoint`."""
    _diversions.append((origin, credential))
    try:
        yield
    finally:
        _diversions.remove((origin, credential))


class Session:
    """One back end and its connections. It holds no state of any call, so threads can share it."""

    def __init__(self, endpoint: Endpoint, tables: Tables) -> None:
        from . import environment  # urllib3 is not imported until there is a client.

        environment.check_urllib3()
        from .transport import Transport

        self._endpoint = endpoint
        self.tables = tables
        self.transport = Transport()
        self.scope = Scope("client")
        self.simulated = False  # A response has said that a simulator wrote it.
        self.check_descriptors = environment.check_descriptors

    @property
    def endpoint(self) -> Endpoint:
        """Where requests go now. Under `diverted` it is another object, so do not keep it."""
        if _diversions and not self._endpoint.was_given_loopback:
            return self._endpoint.stand_in(*_diversions[-1])
        return self._endpoint

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return bool(self.scope.closed)

    def close(self) -> None:
        """End every call, whatever it is waiting for (LIMIT-7)."""
        self.scope.close()
        self.transport.close()

    @contextlib.contextmanager
    def through(self, transport: Any) -> Iterator[None]:
        """Send by way of another transport during the block, such as one that records."""
        usual, self.transport = self.transport, transport
        try:
            yield
        finally:
            self.transport = usual

    def policy(self, options: Mapping[str, Any]) -> Policy:
        """Return the retries and limits for a call that is not for an answer."""
        options = {**options, **self.endpoint.fixed_options, "unary": True}
        return answer_policy(options, long_decode=False)

    def redactor(self, options: Mapping[str, Any]) -> Redactor:
        """Return a redactor that knows the client's key, and the credentials in `options`."""
        redactor = Redactor(secrets_in(options, options.get("tools") or ()))
        if isinstance(key := self.endpoint.credential, str):
            redactor.add(key)
        return redactor

    def open(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        data: Body | None,
        policy: Policy,
        retries: Retries,
        redactor: Redactor,
        scope: Scope | None = None,
    ) -> Response:
        """Send one request with its credential, and return the response unread.

        Any status but a success is raised as an `APIError`. The caller must close the response.
        """
        if self.closed:
            raise InvalidRequest("the client is closed")
        endpoint = self.endpoint
        if not url.startswith(f"{endpoint.origin}/"):  # SECRET-3
            raise InvalidRequest("a call cannot begin inside a test and go on outside it, or back")
        allowance = Allowance(
            scope or self.scope, policy.timeout, retries.expires, policy.max_response_bytes
        )
        refused = None  # The token that got a 401.
        while True:
            credential = endpoint.credential
            if callable(credential):
                token = tokens.ask(credential, refused, allowance)
                credential = checked_credential("the token function's result", token)
            redactor.add(credential)  # SECRET-2
            sent = {**_HEADERS, **endpoint.header_for(credential), **headers}
            response = self.transport.send(method, url, sent, data, allowance, redactor)
            if 200 <= response.status < 300:
                self.simulated |= "x-gemini-ref-simulator" in response.headers
                return response
            error = self._refusal(response, redactor)
            if response.status != 401 or refused or not callable(endpoint.credential):
                raise error
            refused = credential  # AUTH-3: it may have expired on its way. Ask once more.
            log.info("asking for a new token after a 401")

    def call(
        self,
        method: str,
        url: str,
        body: Json | bytes | None,
        options: Mapping[str, Any],
        *,
        repeatable: bool = True,
        scope: Scope | None = None,
    ) -> Json:
        """Make a call whose request and response are each one JSON object, with its retries."""
        data = serialize(body) if isinstance(body, dict) else body
        return self.retrying(
            lambda retries: self.exchange(method, url, {}, data, options, retries, scope)[1],
            options,
            repeatable=repeatable,
            scope=scope,
        )

    def retrying(
        self,
        attempt: Callable[[Retries], _T],
        options: Mapping[str, Any],
        *,
        repeatable: bool,
        scope: Scope | None = None,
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
                if not repeatable and may_have_acted(error):
                    error.retryable = False  # RETRY-7
                wait = retries.wait_after(error, policy.max_retries)
                if wait is None:
                    raise
                log.warning("retry %d in %.1f s after: %s", retries.failures, wait, str(error))
            (scope or self.scope).sleep(wait)

    def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        data: bytes | None,
        options: Mapping[str, Any],
        retries: Retries,
        scope: Scope | None = None,
    ) -> tuple[Mapping[str, str], Json]:
        """Send one request, and return its headers and JSON body. An empty body reads as {}."""
        policy, redactor = self.policy(options), self.redactor(options)
        headers = {**options.get("headers", {}), **headers}
        response = self.open(method, url, headers, data, policy, retries, redactor, scope)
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


def may_have_acted(error: GeminiError) -> bool:
    """Whether the server may have carried out a request that failed like this (RETRY-7)."""
    if isinstance(error, APIError):  # Any 4xx is a refusal, but for a time-out or a cancel.
        return error.code is None or error.code >= 499 or error.code == 408
    if isinstance(error, NetworkError):
        return error.sent
    return not isinstance(error, InvalidRequest)


def _read_text(response: Response) -> str:
    return b"".join(iter(response.read, b"")).decode("utf-8-sig", "replace")
