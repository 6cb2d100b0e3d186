"""A job's rows: from an item to its request and key, and from what was saved to its result."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from .._errors import GeminiError, InvalidRequest, SchemaError
from .._http.session import Session
from .._request.names import is_loopback
from .._request.prepare import Request, prepare
from .._schema.checker import Checker
from .._turn.reply import Reply, as_failure, bills_of
from ..pricing import Cost, Item
from .journal import Journal, Saved
from .results import JobResult
from .scheduler import Entry

NO_COST = Cost()
_INLINE_DATA = re.compile(rb'"data":"[A-Za-z0-9+/=_-]{200}')
_MEDIA_TOKENS = 1100  # About one picture or page. A job corrects its guesses as answers come.


class Row(Entry):
    """One item on its way through a job.

    It has a `result` once it is finished, and until then a `request`. `earlier` is what an earlier
    run saved of a row that it could not settle.
    """

    __slots__ = ("earlier", "index", "item", "key", "request", "result")
    request: Request

    def __init__(self, index: int, item: Any) -> None:
        super().__init__()
        self.index = index
        self.item = item
        self.key = ""
        self.earlier: Saved | None = None
        self.result: JobResult[Any] | None = None


class Rows:
    """Makes the rows of one job, judges their answers, and counts them. It opens the journal."""

    def __init__(
        self,
        session: Session,
        model: str,
        options: Mapping[str, Any],
        prompt: Callable[[Any], object] | None,
        journal: str | os.PathLike[str] | None,
    ) -> None:
        self.session = session
        self.model = model
        self.options = options
        self.read = 0
        self.counts = (0, 0, 0)  # Done, failed and reused.
        self._prompt = prompt
        self._schema = options.get("response_schema")
        self._checker = Checker(self._schema) if isinstance(self._schema, Mapping) else None
        self._target = _target(session, model)
        self.journal = Journal(journal, session.tables)

    def make(self, item: Any) -> Row:
        """Return the next row. It has its result if it is invalid, or settled in the journal."""
        row = Row(self.read, item)
        try:
            contents = item if self._prompt is None else self._prompt(item)
            session = self.session
            request = prepare(session.endpoint, session.tables, self.model, contents, self.options)
        except InvalidRequest as error:
            row.result = JobResult(
                item, row.index, None, error.with_traceback(None), NO_COST, False
            )
            self.read += 1
            return row
        self.read += 1
        digest = hashlib.sha256(self._target)
        digest.update(request.body)
        row.key = self.journal.key_for(digest.hexdigest()[:32])
        if found := self.journal.earlier(row.key):
            row.earlier, row.size = found
            if row.earlier.settled:
                row.result = self.judge(row.index, item, row.earlier, reused=True)
                return row
        row.request = request
        row.size = len(request.body)
        row.guess = _guess_tokens(request.body)
        return row

    def judge(self, index: int, item: Any, saved: Saved, *, reused: bool = False) -> JobResult[Any]:
        """Return a row's result. It is `ok` only if the answer is whole and fits the schema."""
        reply, error = saved.reply, saved.error
        if error is None:
            assert reply is not None
            try:
                self._check(reply)
            except GeminiError as fault:
                reply, error = fault.partial, fault.with_traceback(None)
        return JobResult(item, index, reply, error, saved.cost, reused)

    def _check(self, reply: Reply) -> None:
        reply.raise_for_stop()
        if self._checker is not None:
            problem = self._checker.problem(reply.json())
            if problem is not None:
                error = SchemaError(problem)
                error.partial = as_failure(reply, problem)
                raise error
        elif self._schema is not None:
            reply.json(self._schema)

    def count(self, result: JobResult[Any]) -> None:
        done, failed, reused = self.counts
        self.counts = (done + 1, failed + (not result.ok), reused + result.reused)


def price(reply: Reply | None) -> Cost:
    """Return what a turn cost, its failed attempts included. An unknown price is never zero."""
    if reply is None:
        return NO_COST
    bill, discarded = bills_of(reply)
    try:
        return bill.cost() + discarded.cost() if discarded.requests else bill.cost()
    except InvalidRequest:
        return Cost([Item("unknown model", 1, "requests", None, None)])


def _target(session: Session, model: str) -> bytes:
    """Return what a row's key takes from where its request goes (JOB-9).

    The host is left out, so a job can move behind a gateway. But what a simulator on this machine
    said must never pass for Google's answer.
    """
    url = session.endpoint.model_url(model)
    where = "remote"
    if is_loopback(str(urlsplit(url).hostname)):
        where = "loopback"
    return f"{where} {session.endpoint.backend} {url.rpartition('/')[2]}\n".encode()


def _guess_tokens(body: bytes) -> int:
    """Guess a request's input tokens: one for four bytes of text, and a fixed number for media."""
    text_bytes, media, position = len(body), 0, 0
    while found := _INLINE_DATA.search(body, position):
        position = body.index(b'"', found.end())
        text_bytes -= position - found.start()
        media += 1
    return max(text_bytes // 4, 1) + media * _MEDIA_TOKENS
