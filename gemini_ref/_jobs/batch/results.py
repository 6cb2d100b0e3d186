"""Saves the results of a batch that has ended: each line is matched, judged and priced.

Lines are saved as they arrive. The journal counts those that it has for each row, so a download
can be repeated, in this run or another, and nothing is counted twice.
"""

import collections
from collections.abc import Iterable
from datetime import datetime, timezone

from ..._errors import APIError, GeminiError, NetworkError, ProtocolError
from ..._rules.bills import Terms
from ..._turn.batch_row import reply_from_response
from ..._turn.parsing import parse
from ..._turn.reply import Reply, as_failure
from ...pricing import Cost, Item
from ...wire import Json
from ..faults import log
from ..journal import Batch
from ..rows import Rows
from ..saved import NO_COST, Saved, price
from .service import BatchService, Status

# Google may well have billed a row that it left out of the results.
_UNREPORTED = Cost([Item("unreported row", 1, "requests", None, None)])


class Collector:
    """Moves the results of one batch into the journal."""

    def __init__(self, rows: Rows, service: BatchService, batch: Batch, status: Status) -> None:
        self._journal = rows.journal
        self._service = service
        self._label = batch.label
        self._status = status
        self._terms = Terms(
            batch.model,
            datetime.fromtimestamp(batch.sent_at, timezone.utc),
            hosted_tools=frozenset(batch.hosted_tools.split(",")) - {""},
            tables=rows.arguments.session.tables,
            tier="batch",  # JOB-17: the rows claim the standard tier.
        )

    def collect(self) -> None:
        """Save every row of the batch, and end it. If this raises, the batch is still open."""
        journal, file = self._journal, self._status.results
        missing, before = journal.unanswered(self._label), None
        # JOB-16: a row is missing only if a second whole download lacks it too.
        while file is not None and missing and missing != before:
            before, missing = missing, self._service.download(file, self._save_download)
        with journal.transaction():
            for line in missing:
                self._save(line, 1, None, *self._why_missing())
        journal.end_batch(self._label)

    def _save_download(self, pieces: Iterable[list[bytes]], delimited: bool) -> list[str]:
        """Match the lines to the rows by key, since their order means nothing. Return the rest."""
        seen: collections.Counter[str] = collections.Counter()
        strays, ends_well = 0, True
        for lines in pieces:
            with self._journal.transaction():
                for line in lines:
                    ends_well = not line.strip() or self._save_line(line, seen)
                    strays += not ends_well
        name, missing = self._status.name, self._journal.unanswered(self._label)
        if missing and not (delimited and ends_well):
            raise NetworkError(f"the results of {name} ended before their last row")
        if not seen:  # Such as a proxy's own page. The real results are paid for, and at Google.
            raise ProtocolError(f"what was downloaded for {name} holds none of its rows")
        if strays:
            log.warning("%d lines in the results of %s belong to no row", strays, name)
        return missing

    def _save_line(self, line: bytes, seen: collections.Counter[str]) -> bool:
        """Save one line of results, and return whether it belongs to a row of the batch."""
        try:
            found = parse(line.decode("utf-8-sig", "replace"), self._service.redactor)
        except ProtocolError:
            return False
        key = found.get("key") if isinstance(found, dict) else None
        if not isinstance(key, str) or not key.isascii():
            return False
        reply, error = self._read_line(found)
        if not self._save(key, seen[key] + 1, reply, error, price(reply)):
            return False
        seen[key] += 1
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

    def _why_missing(self) -> tuple[GeminiError, Cost]:
        name, state, _, problem = self._status
        if state == "SUCCEEDED":
            return ProtocolError(f"the results of {name} lack this row"), _UNREPORTED
        text = f"{name} ended as {state} with no answer for this row"
        if state == "FAILED" and problem:
            text += ": " + self._service.redactor.excerpt(problem)
        error = APIError(text)
        error.status, error.message, error.retryable = state, text, True
        return error, NO_COST

    def _save(
        self, line: str, nth: int, reply: Reply | None, error: GeminiError | None, spent: Cost
    ) -> bool:
        """Save the `nth` answer under one key of the batch. Return whether there is such a key."""
        pending = self._journal.pending(self._label, line)
        if pending is None:
            return False
        key, room, answers = pending
        if nth > answers:
            saved = (self._journal.load(key)[0] or Saved()).after(reply, error, spent, room)
            if nth > 1:  # Nothing says which of the answers is this row's. All are billed.
                error = ProtocolError(f"the batch's results hold this row's key {nth} times")
                failed = reply and as_failure(reply, str(error))
                saved = saved._replace(answered=False, reply=failed, error=error)
            self._journal.save(key, saved, spent)
            self._journal.note_answer(key)
        return True
