"""Saves the results of a batch that has ended: each line is matched, judged and priced."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timezone

from ..._errors import APIError, GeminiError, ProtocolError
from ..._http.session import log
from ..._rules.bills import Terms
from ..._rules.tables import Tables
from ..._turn.batch_row import reply_from_response
from ..._turn.parsing import parse
from ..._turn.reply import Reply, as_failure
from ...pricing import Cost, Item
from ...wire import Json
from .. import faults
from ..journal import Batch, Journal, Saved
from ..rows import NO_COST, price
from .service import BatchService, Status

# Google may well have billed a row that it left out of the results.
_UNREPORTED = Cost([Item("unreported row", 1, "requests", None, None)])


class Collector:
    """Moves the results of one batch into the journal."""

    def __init__(
        self, journal: Journal, service: BatchService, tables: Tables, batch: Batch, status: Status
    ) -> None:
        self._journal = journal
        self._service = service
        self._label = batch.label
        self._status = status
        self._terms = Terms(
            batch.model,
            datetime.fromtimestamp(batch.sent_at, timezone.utc),
            hosted_tools=frozenset(batch.hosted_tools.split(",")) - {""},
            tables=tables,
            tier="batch",  # JOB-17: the rows claim the standard tier.
        )

    def collect(self) -> None:
        """Save every row of the batch and end it or, if this raises, change nothing."""
        if self._status.results is None:
            self._save_all(())
        else:
            self._service.download(self._status.results, self._save_all)

    def _save_all(self, lines: Iterable[bytes]) -> None:
        """JOB-16: match the lines to the rows by key. Their order means nothing."""
        name = self._status.name
        with self._journal.transaction():
            matched = [self._save_line(line) for line in lines if line.strip()]
            if self._status.results is not None and not any(matched):
                # Such as a proxy's own page. The real results are paid for, and still at Google.
                raise ProtocolError(f"what was downloaded for {name} holds none of its rows")
            for key in self._journal.unanswered(self._label):
                self._save_missing(key)
            self._journal.end_batch(self._label)
        if not all(matched):
            log.warning(
                "%d lines in the results of %s belong to no row", matched.count(False), name
            )

    def _save_line(self, line: bytes) -> bool:
        """Save one line of results, and return whether it belongs to a row of the batch."""
        try:
            found = parse(line.decode("utf-8-sig", "replace"), self._service.redactor)
        except ProtocolError:
            return False
        key = found.get("key") if isinstance(found, dict) else None
        if not isinstance(key, str) or not key.isascii():
            return False
        answers = self._journal.note_answer(self._label, key)
        if not answers:
            return False
        reply, error = self._read_line(found)
        if answers > 1:  # Nothing says which of the answers is this row's. All are billed.
            error = ProtocolError(f"the batch's results hold this row's key {answers} times")
        if reply is not None and error is not None:
            reply = as_failure(reply, str(error))
        self._save(key, reply, error, price(reply))
        return True

    def _read_line(self, line: Json) -> tuple[Reply | None, GeminiError | None]:
        if not isinstance(line.get("response"), dict):
            described = line.get("error") or line.get("status")
            if described:
                return None, self._service.row_error(described)
            return None, ProtocolError("the batch's line has neither a response nor an error")
        try:
            return reply_from_response(line["response"], self._terms, self._service.redactor), None
        except GeminiError as error:
            return error.partial, error

    def _save_missing(self, key: str) -> None:
        name, state, _, problem = self._status
        if state == "SUCCEEDED":
            self._save(
                key, None, ProtocolError(f"the results of {name} lack this row"), _UNREPORTED
            )
            return
        text = f"{name} ended as {state} with no answer for this row"
        if state == "FAILED" and problem:
            text += ": " + self._service.redactor.excerpt(problem)
        error = APIError(text)
        error.status, error.message, error.retryable = state, text, True
        self._save(key, None, error, NO_COST)

    def _save(self, key: str, reply: Reply | None, error: GeminiError | None, added: Cost) -> None:
        cost = added
        if earlier := self._journal.load(key):
            cost = earlier[0].cost + added
        settled = error is None or faults.is_final(error)
        self._journal.save(key, Saved(settled, cost, reply, error), added)
