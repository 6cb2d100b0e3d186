"""What a turn has committed and been billed for, and the `Reply` that this makes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import response
from .._errors import Redactor
from .._rules.bills import Bill, Terms
from ..response import Json, Snapshot
from . import usage
from .reply import Reply, Stop


class Ledger(NamedTuple):
    """The committed answer, the token that resumes it, and its usage.

    A ledger never changes. Each method returns a new one, so the three cannot disagree.
    """

    terms: Terms
    redactor: Redactor
    token: str | None = None
    resumed: bool = False  # The turn began with a token.
    head: Sequence[Json] = ()  # The parts before that token, if they are known.
    hops: int = 1
    finish_reason: str | None = None  # Set once no hop is to follow.
    kept: tuple[Snapshot, ...] = ()  # One for each attempt that added to the answer.
    billed: tuple[Json, ...] = ()  # The usageMetadata of those attempts.
    discarded: tuple[Json, ...] = ()  # What failed attempts reported beyond that.

    def keeping(self, snapshot: Snapshot, token: str | None) -> Ledger:
        """Add a response, or its start up to a checkpoint, to the answer and to the bill."""
        billed = (*self.billed, snapshot.usage_metadata)
        return self._replace(token=token, kept=(*self.kept, snapshot), billed=billed)

    def discarding(self, last: Snapshot, checkpoint: Snapshot | None) -> Ledger:
        """Note what a failed attempt reported after its checkpoint, if it had one (LONG-10)."""
        counts, parts = last.usage_metadata, last.parts
        if checkpoint is not None:
            counts = usage.excess(counts, checkpoint.usage_metadata)
            parts = parts[checkpoint.part_count :]
            if not counts and not parts:
                return self
        # COST-9: an empty report is unknown, and not zero. Output that the counts omit gets one.
        lost = [counts]
        has_output = any(response.has_content(part) and not part.get("thought") for part in parts)
        if counts and has_output and "candidatesTokenCount" not in last.usage_metadata:
            lost.append({})
        return self._replace(discarded=(*self.discarded, *lost))

    def showing(self, snapshot: Snapshot) -> Ledger:
        """Add a failed attempt's output to the answer, but not to the bill."""
        return self._replace(kept=(*self.kept, snapshot._replace(usage_metadata={})))

    def parts(self) -> list[Json]:
        """Return the parts before `token`, from the start of the answer."""
        parts = [part for each in self.kept for part in each.parts[: each.part_count]]
        return [*self.head, *response.join_parts(parts)]

    def reply(self, failure: str | None = None) -> Reply:
        """Return the reply. With a `failure` it is an error, and otherwise it is judged.

        With a `head` the reply is the whole answer, but its usage is still this turn's.
        """
        terms, redactor = self.terms, self.redactor
        table = terms.tables["outcomes"]
        kept = [_scrubbed(snapshot, redactor) for snapshot in self.kept]
        finish_reason = redactor.scrub(self.finish_reason)
        own = response.merge(kept, finish_reason)
        whole: Json | Callable[[], Json] = own
        if self.head:
            # Joined only if someone reads it, or each hop of a long answer would copy all of it.
            snapshots = [Snapshot.of_parts(self.head), *kept]
            whole = functools.partial(response.merge, snapshots, finish_reason)

        stop, error_message = "error", failure
        if failure is None:
            judged = own
            if callable(whole) and response.stop_for(table, finish_reason or "") == "stop":
                judged = whole = whole()  # Whether it is empty, or has calls, depends on all of it.
            only_the_end = self.resumed and not self.head
            stop, error_message = response.judge(table, judged, resumed=only_the_end)
            if error_message is not None:
                error_message = redactor.excerpt(error_message)

        version = own.get("modelVersion")
        pricing_options = response.pricing_options(own, terms.hosted_tools)
        without_queries = {**pricing_options, "search_queries": 0, "maps_queries": 0}
        return Reply(
            whole,
            stop=Stop(stop),
            error_message=error_message,
            hops=self.hops,
            continuation_token=self.token,
            bill=Bill(terms, self.billed, version, pricing_options),
            discarded=Bill(terms, self.discarded, version, without_queries),
        )


def _scrubbed(snapshot: Snapshot, redactor: Redactor) -> Snapshot:
    """Remove credentials from the server's own remarks (SECRET-2). The answer is never altered."""
    if "finishMessage" in snapshot.candidate:
        message = redactor.scrub(snapshot.candidate["finishMessage"])
        snapshot = snapshot._replace(candidate={**snapshot.candidate, "finishMessage": message})
    if "promptFeedback" in snapshot.fields:
        feedback = redactor.scrub(snapshot.fields["promptFeedback"])
        snapshot = snapshot._replace(fields={**snapshot.fields, "promptFeedback": feedback})
    return snapshot
