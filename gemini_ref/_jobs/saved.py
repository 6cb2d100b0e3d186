"""What the journal holds of a row, and how one more try changes it (JOB-3, JOB-13)."""

from __future__ import annotations

from typing import NamedTuple

from .._errors import GeminiError, InvalidRequest, ProtocolError
from .._turn.reply import Reply, Stop, spent_on
from ..pricing import Cost, Item

NO_COST = Cost()
UNKNOWN_MODEL = Item("unknown model", 1, "requests", None, None)


class Room(NamedTuple):
    """The two limits that an answer can run into."""

    output_tokens: int
    response_bytes: int


NO_ROOM = Room(0, 0)  # Format 1 does not say what an answer was allowed.


class Saved(NamedTuple):
    """What has come of a row. `cost` is that of all its tries, in every run.

    If it is not `answered`, `error` says why, and `reply` is what there is of an answer. `room` is
    what the answer was allowed.
    """

    answered: bool = False
    cost: Cost = NO_COST
    reply: Reply | None = None
    error: GeminiError | None = None
    room: Room = NO_ROOM
    simulated: bool = False  # It came from a simulator, and holds for no other server.

    @property
    def token(self) -> str | None:
        """The checkpoint from which a long answer can go on, if there is one."""
        return self.reply.continuation_token if self.reply else None

    @property
    def is_whole(self) -> bool:
        """Whether the model finished its answer."""
        return self.error is None and self.reply is not None and self.reply.ok

    def ran_out_below(self, room: Room) -> bool:
        """Whether the answer ran into a limit, and `room` has raised that limit."""
        if _is_over_limit(self.error):
            return room.response_bytes > self.room.response_bytes
        ran_out = self.reply is not None and self.reply.stop is Stop.LENGTH
        return ran_out and room.output_tokens > self.room.output_tokens

    def resumes(self, room: Room) -> bool:
        """Whether the next try goes on from the checkpoint. A refused answer starts afresh."""
        if self.reply is None or self.token is None:
            return False
        paused = self.reply.stop is Stop.PROVIDER_PAUSE
        return not self.answered or paused or self.ran_out_below(room)

    def after(
        self, reply: Reply | None, error: GeminiError | None, spent: Cost, room: Room
    ) -> Saved:
        """Return what to hold after a try that `spent` so much, and ended like this.

        What was paid for gives way only to an answer, or to a new checkpoint.
        """
        cost = self.cost + spent if self.cost.items else spent
        new = Saved(is_answer(reply, error), cost, reply, error, room, self.simulated)
        if new.answered or new.token not in (None, self.token):
            return new
        if self.answered:
            return self._replace(cost=cost)
        if self.token is not None:
            return new._replace(reply=self.reply)
        return new


def is_answer(reply: Reply | None, error: GeminiError | None) -> bool:
    """Whether the model answered, even if an error followed (ERR-4) or it was too much to read."""
    return error is None or bool(reply and reply.finish_reason) or _is_over_limit(error)


def _is_over_limit(error: GeminiError | None) -> bool:
    return isinstance(error, ProtocolError) and error.over_limit


def price(reply: Reply | None) -> Cost:
    """Return what a turn cost, its failed attempts included. An unknown price is never zero."""
    try:
        return NO_COST if reply is None else spent_on(reply)
    except InvalidRequest:
        return Cost([UNKNOWN_MODEL])


def priced_anew(cost: Cost, reply: Reply | None) -> Cost:
    """Return a row's cost, with any price that its only try lacked and the tables have by now."""
    if cost.complete or reply is None:
        return cost
    anew = price(reply)
    same_counts = [item[:3] for item in anew.items] == [item[:3] for item in cost.items]
    return anew if same_counts or cost.items == (UNKNOWN_MODEL,) else cost
