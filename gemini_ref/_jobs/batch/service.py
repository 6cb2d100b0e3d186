"""The requests of Google's Batch service on the Developer API, and the reading of their answers."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from ..._errors import APIError, ProtocolError
from ..._http.session import Session
from ..._resources.collections import Files, pages
from ..._rules.tables import BUNDLED
from ..._turn.retries import Retries
from ..._turn.status import api_error
from ...wire import Json, field

_T = TypeVar("_T")
_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_MAX_LINE_BYTES = 64 * 1024 * 1024


class Status(NamedTuple):
    """What Google says of one batch. `state` has no prefix, and `results` names a file."""

    name: str
    state: str
    results: str | None
    problem: str

    @property
    def done(self) -> bool:
        """Whether Google has stopped working on it. JOB-15: only the state says so."""
        return self.state in _ENDED

    @property
    def ended(self) -> bool:
        """Whether it can be collected. SUCCEEDED can come before the file of results does."""
        return self.done and (self.state != "SUCCEEDED" or self.results is not None)


def read_status(operation: Json) -> Status:
    """Read the operation that creating or getting a batch returns."""
    name = operation.get("name")
    if not isinstance(name, str) or not re.fullmatch(r"batches/[\w-]+", name, re.ASCII):
        raise ProtocolError("the response is not Gemini's: the batch has no name")
    metadata = operation.get("metadata")
    state = str(field(metadata, "state") or "").rpartition("_STATE_")[2]
    if operation.get("done") is True and state not in _ENDED:
        state = "FAILED" if "error" in operation else "SUCCEEDED"
    results = None
    for output in (field(metadata, "output"), operation.get("response")):
        if isinstance(file := field(output, "responsesFile"), str):
            results = file
    return Status(name, state, results, str(field(operation.get("error"), "message") or ""))


class BatchService:
    """The Batch service, as one client with its options reaches it."""

    def __init__(self, session: Session, options: Mapping[str, Any]) -> None:
        self._session = session
        self._options = options
        self.files = Files(session, options, {})
        self.redactor = session.redactor(options)

    def delete_input(self, name: str, label: str) -> None:
        """Delete a batch's input. If its `name` never reached us, it is found by its label."""
        if not name:
            for file in self.files.list():
                if file.get("displayName") == label:
                    self.files.delete(file)
            return
        try:
            self.files.delete(name)
        except APIError as error:
            if error.code not in (403, 404):  # It has expired, or we have deleted it before.
                raise

    def create(self, model: str, file: str, label: str) -> Status:
        """Ask for a batch, once. The request has no id, so a repeat would make a second batch."""
        url = self._session.endpoint.model_url(model) + ":batchGenerateContent"
        body = {"batch": {"displayName": label, "inputConfig": {"fileName": file}}}
        options = {**self._options, "retry_rate_limits": False}
        return read_status(self._session.call("POST", url, body, options, repeatable=False))

    def find(self, file: str, label: str) -> str | None:
        """Return the name of the batch that was made from `file` or has this label, if any."""
        url = self._session.endpoint.resource_url("batches")
        for operation in pages(self._session, url, "operations", self._options):
            metadata = operation.get("metadata")
            made_from = field(field(metadata, "inputConfig"), "fileName")
            if field(metadata, "displayName") == label or made_from == file:
                return read_status(operation).name
        return None

    def get(self, name: str) -> Status:
        """Return a batch's state. The list cannot stand in for this: its entries are stale."""
        url = self._session.endpoint.resource_url("batches", name)
        return read_status(self._session.call("GET", url, None, self._options))

    def cancel(self, name: str) -> None:
        url = self._session.endpoint.resource_url("batches", name) + ":cancel"
        self._session.call("POST", url, {}, self._options)

    def download(self, file: str, take: Callable[[Iterator[list[bytes]], bool], _T]) -> _T:
        """Give a file of results to `take`, and anew if that raises for a cut download.

        It gets the lines in the pieces in which they come, and whether the body is delimited: if
        not, its end looks the same as a lost connection. The last line is what follows the last
        line feed.
        """
        # JOB-16: without /download the server redirects, and redirects are not followed.
        root, _, version = self._session.endpoint.base_url.rpartition("/")
        name = self._session.endpoint.resource_name("files", file)
        url = f"{root}/download/{version}/{name}:download?alt=media"
        # The limit on a response's size holds for each line, not for the file.
        policy = self._session.policy({**self._options, "max_response_bytes": 2**62})
        headers = self._options.get("headers", {})

        def attempt(retries: Retries) -> _T:
            response = self._session.open("GET", url, headers, None, policy, retries, self.redactor)
            with contextlib.closing(response):
                return take(self._lines(response.read), response.delimited)

        return self._session.retrying(attempt, self._options, repeatable=True)

    def _lines(self, read: Callable[[], bytes]) -> Iterator[list[bytes]]:
        """Split at line feeds only: an answer can hold any other kind of line break."""
        limit = self._options.get("max_response_bytes", _MAX_LINE_BYTES)
        unfinished = bytearray()
        while data := read():
            *whole, rest = data.split(b"\n")
            if whole:
                whole[0] = bytes(unfinished) + whole[0]
                unfinished.clear()
                yield whole
            unfinished += rest
            if len(unfinished) > limit:
                error = ProtocolError(
                    f"a row of the batch is over the limit of {limit:,} bytes",
                    option="max_response_bytes",
                    advice="max_response_bytes sets another",
                )
                error.over_limit = True
                raise error
        yield [bytes(unfinished)]

    def row_error(self, described: Any) -> APIError:
        """Return the error of one row, with the HTTP code that the same request would have got."""
        # It has a gRPC code and no status. The table has the mapping of google/rpc/code.proto.
        for row in BUNDLED["codes"]["rows"]:
            if isinstance(described, dict) and described.get("code") == row["grpc"]:
                described = {"status": row["status"], **described, "code": row["http"]}
        return api_error({"error": described}, self.redactor, tables=self._session.tables)
