"""What came of one case, and of a whole run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..simulator.validate import Json
from .cases import Case

STATUSES = ("passed", "failed", "unsupported", "error")


@dataclass(frozen=True)
class Result:
    """What came of one case. The status "error" blames the adapter, and "failed" its client."""

    case: Case
    status: str
    problems: list[str] = field(default_factory=list)
    requests: list[Json] = field(default_factory=list)  # As `Script.log` has them.
    observed: Json | None = None  # What `accept` is matched against. None if no report came.
    last_words: list[str] = field(default_factory=list)  # Standard error, if no report came.
    seconds: float = 0.0
    flaky: bool = False  # It was run several times, and passed only some of them.
    listed: str | None = None  # In the known failures: as "failing", as "flaky", or not at all.

    @property
    def spoils_run(self) -> bool:
        """Whether this is not what the known failures say that it should be."""
        if self.status == "error":
            return True
        if self.listed == "flaky":
            return False
        if self.listed == "failing":
            return self.status != "failed" or self.flaky
        return self.status == "failed"


@dataclass(frozen=True)
class Run:
    """The results of one adapter, in the order of the cases."""

    client: str
    version: str
    command: Sequence[str]
    results: list[Result]

    @property
    def tested(self) -> bool:
        """Whether the adapter had the features for any case at all."""
        return any(result.status != "unsupported" for result in self.results)

    @property
    def ok(self) -> bool:
        """Whether something was tested, and every result is as expected."""
        return self.tested and not any(result.spoils_run for result in self.results)
