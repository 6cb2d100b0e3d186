"""What a job hands to its caller: the result of each row, reports of its progress, and its plan."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Generic, NamedTuple, TypeVar

from .._errors import GeminiError
from .._turn.reply import Reply
from ..pricing import Cost

_Item = TypeVar("_Item")


@dataclass(eq=False)
class JobResult(Generic[_Item]):
    """What came of one item of a job.

    `item` is the item itself, and `index` its place in the input, from 0. If the result is `ok`,
    `reply` is the answer. If not, `error` says why, and `reply` is what there was of an answer, or
    None. `cost` covers all the row's attempts, in every run. `reused` says that the result came
    from the journal, and cost nothing this time.
    """

    item: _Item
    index: int
    reply: Reply | Any  # Any, so that a type checker takes `reply.text` once `ok` has been tested.
    error: GeminiError | None
    cost: Cost
    reused: bool

    @property
    def ok(self) -> bool:
        """Whether the answer is whole, and fits `response_schema` if there is one."""
        return self.error is None

    def __repr__(self) -> str:
        return f"<JobResult {self.index}: {self.error or self.reply!r}>"


class JobProgress(NamedTuple):
    """How far a job has come, as its `progress` function is told.

    `done` counts the rows that have a result. Of those, `failed` are not `ok`, and `reused` came
    from the journal. `cost` is that of the whole journal. `total` is the number of items, or None
    while that is not known.
    """

    done: int
    failed: int
    reused: int
    cost: Cost
    total: int | None


class Plan(NamedTuple):
    """What a job would do, as `Client.plan` tells it. Each of its `rows` is one of four kinds.

    `reused` have an answer that is `ok`. `failed` have one that is not and would be kept, or cannot
    be sent. `waiting` are in a batch, and the others are `to_buy`.

    Those can cost `highest_cost` dollars at most, if no attempt is lost. `expected_cost` goes by
    the rows that have answers. Each is None if it cannot be known, as with hosted tools' fees.
    """

    rows: int
    reused: int
    failed: int
    waiting: int
    to_buy: int
    expected_cost: Decimal | None
    highest_cost: Decimal | None
