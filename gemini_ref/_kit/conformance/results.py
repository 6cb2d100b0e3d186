"""What came of one case, and of a whole run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._errors import printable
from ..simulator.call import Json
from .cases import Case

STATUSES = ("passed", "failed", "unsupported", "error")


class Objection(NamedTuple):
    """One thing that is wrong in a case."""

    text: str
    cause: str  # Words that stay the same wherever, and whenever, the same fault shows.
    variant: str = ""

    def __str__(self) -> str:
        return f"for {self.variant}, {self.text}" if self.variant else self.text


class Listing(NamedTuple):
    """What the known failures say of a case."""

    flaky: bool = False  # It may pass or fail.
    faults: str = ""  # It must fail with exactly these. If there are none, any will do.


@dataclass(frozen=True)
class Result:
    """What came of one case. The status "error" blames the adapter, and "failed" its client."""

    case: Case
    status: str
    problems: list[Objection] = field(default_factory=list)
    requests: list[Json] = field(default_factory=list)  # As `Script.log` has them.
    observed: Json | None = None  # What `accept` is matched against. None if no report came.
    last_words: list[str] = field(default_factory=list)  # Standard error, if no report came.
    seconds: float = 0.0
    flaky: bool = False  # It was run several times, and not always with this result.
    listed: Listing | None = None

    @property
    def faults(self) -> str:
        """Every cause and the variants that show it, as one line with no comment mark in it."""
        variants: dict[str, list[str]] = {}
        for problem in self.problems:
            variants.setdefault(problem.cause, []).append(problem.variant)
        faults = []
        for cause, names in variants.items():
            listed = ", ".join(dict.fromkeys(names))
            faults.append(f"{cause} (for {listed})" if listed else cause)
        return printable(" ".join("; ".join(faults).replace("#", "").split()))

    @property
    def spoils_run(self) -> bool:
        """Whether this is not what the known failures say that it should be."""
        if self.status == "error":
            return True
        if self.listed is None:
            return self.status == "failed"
        if self.listed.flaky:
            return False
        return self.status != "failed" or self.flaky or self.listed.faults not in ("", self.faults)


@dataclass(frozen=True)
class Run:
    """The results of one adapter, in the order of the cases."""

    client: str
    version: str
    command: Sequence[str]
    results: list[Result]
    allowed: Sequence[str] = ()  # The rules whose refusals were waived.

    @property
    def tested(self) -> bool:
        """Whether the adapter had the features for any case at all."""
        return any(result.status != "unsupported" for result in self.results)

    @property
    def ok(self) -> bool:
        """Whether something was tested, and every result is as expected."""
        return self.tested and not any(result.spoils_run for result in self.results)
