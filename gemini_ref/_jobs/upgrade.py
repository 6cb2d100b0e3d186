"""Finds the rows of a journal of format 1, and moves them to their present keys (JOB-22).

A key there is the hash of a whole request, with its budget, labels and tier. The journal holds no
requests, so the key can only be found from the row: by hashing the requests that it may have had.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator

from .._request.prepare import Request
from ..wire import Json
from . import identity
from .arguments import Arguments
from .bounds import Bounds
from .journal import Journal
from .saved import NO_COST, Room, Saved

_BUDGET = re.compile(rb'(.*"(?:maxOutputTokens|max_output_tokens)":)[0-9]+(.*)', re.DOTALL)
_ANY_BUDGET = range(1, 65_537)  # All that a model of one hop takes.
# Those that people choose: two digits and then zeros, a power of two, or one less than that.
_ROUND_BUDGETS = {digits * 10**zeros for digits in range(1, 100) for zeros in range(4)}
_ROUND_BUDGETS |= {2**power - less for power in range(1, 17) for less in (0, 1)}


class OldRows:
    """The rows of format 1 in one journal. If it is only `looking`, it moves none."""

    def __init__(
        self, arguments: Arguments, bounds: Bounds, journal: Journal, looking: bool
    ) -> None:
        self._arguments, self._bounds, self._journal = arguments, bounds, journal
        self._looking = looking
        endpoint = arguments.session.endpoint
        where = "loopback" if identity.is_local(endpoint) else "remote"
        self._target = f"{where} {endpoint.backend} {arguments.model_id}\n".encode()
        self.hashes = {key.partition("-")[0] for key in journal.old_keys()}
        self._likely = set(_ROUND_BUDGETS)  # And each that the job turns out to have had.
        self._misses = 0

    def find(
        self, key: str, saved: Saved | None, request: Request, messages: list[Json]
    ) -> tuple[Saved | None, bool]:
        """Return the best of what is `saved` and what format 1 has, and whether the row waits."""
        journal, repeat = self._journal, key.partition(".")[2]
        for body, room in self._requests(request, messages):
            old_key = f"{hashlib.sha256(self._target + body).hexdigest()[:32]}-{repeat}"
            old, _ = journal.load(old_key)
            if old is not None and (saved is None or old.is_whole):
                saved = old._replace(cost=old.cost + (saved.cost if saved else NO_COST), room=room)
                if not self._looking:
                    journal.move(old_key, key, saved)
            if saved and saved.is_whole:
                break
            if journal.answers(old_key) == 0:
                if not self._looking:
                    journal.move_pending(old_key, key, room)
                return saved, True
        return saved, False

    def _requests(self, request: Request, messages: list[Json]) -> Iterator[tuple[bytes, Room]]:
        """Yield the row's body as it is, with other budgets, with none, and with no way to pay."""
        room = self._bounds.room(request, json.loads(request.body))
        yield request.body, room

        options = self._arguments.options
        with_budget = _BUDGET.match(request.body) or _BUDGET.match(
            self._arguments.request(messages, {**options, "max_output_tokens": 1}).body
        )
        assert with_budget is not None
        before, after = with_budget.groups()
        for budget in self._budgets(before, after):
            yield b"%b%d%b" % (before, budget, after), room._replace(output_tokens=budget)

        for left_out in (["max_output_tokens"], identity.PAYING_OPTIONS):
            plain = {name: options[name] for name in options if name not in left_out}
            request = self._arguments.request(messages, plain)
            yield request.body, self._bounds.room(request, json.loads(request.body))

    def _budgets(self, before: bytes, after: bytes) -> Iterator[int]:
        """Yield the budgets that, between these halves of a body, give a key of the journal."""
        yield from self._search(before, after, self._likely)
        self._misses += 1
        # Trying all takes a tenth of a second, and the row may be new. So ever fewer rows get that.
        if self._misses.bit_count() == 1:
            found = self._search(before, after, _ANY_BUDGET)
            self._likely.update(found)
            yield from found

    def _search(self, before: bytes, after: bytes, budgets: Iterable[int]) -> list[int]:
        start, found = hashlib.sha256(self._target + before), []
        for budget in sorted(budgets, reverse=True):  # Of two cut answers, the longer is kept.
            hashed = start.copy()
            hashed.update(b"%d%b" % (budget, after))
            if hashed.hexdigest()[:32] in self.hashes:
                found.append(budget)
        return found
