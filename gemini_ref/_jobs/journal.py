"""The journal: an SQLite file of what a job has bought, and of the batches that it has at Google.

Each change is one transaction, so a kill leaves it made or not made (JOB-10). The journal holds
answers, errors and costs. Of a request it holds only a hash, and so no credential (JOB-11).
spec/jobs.md describes the format.
"""

import contextlib
import functools
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .. import _files
from .._errors import GeminiError, InvalidRequest
from .._http.session import Session
from .._turn.reply import Reply, essentials
from .._turn.saved import error_as_json, error_from_json
from ..pricing import Cost, Item
from . import identity, layout
from .saved import NO_ROOM, Room, Saved, is_answer, priced_anew

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=str).encode
# A simulator's try at a row stands in for the real one, and includes its cost.
_COSTS = """SELECT key, cost FROM rows WHERE key LIKE '%' || :here
    OR (key NOT LIKE '%@%' AND key || :here NOT IN (SELECT key FROM rows))"""
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


class JournalError(GeminiError):
    """The journal could not be read or written, as when the disk is full."""


class Batch(NamedTuple):
    """A batch that we have asked Google for, and not yet cleared away.

    `label` is the display name that we gave it. `name` is Google's, or None while we do not know
    whether the request arrived. It has `ended` once only its input `file` is left to delete.
    That is empty if its upload did not finish.
    """

    label: str
    model: str
    hosted_tools: str  # Separated by commas.
    file: str
    sent_at: float  # Unix time.
    name: str | None = None
    ended: bool = False


class Journal:
    """An open journal, which threads can share. With no `path` it vanishes when it is closed.

    One that is opened for `looking` has no `cost`, and keeps no change, not even its upgrade.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, session: Session, *, looking: bool = False
    ) -> None:
        self.path = None if path is None else os.path.abspath(path)  # ":memory:" is a file too.
        self.name = "the temporary journal" if path is None else os.fspath(path)
        self._session = session
        # JOB-9: this ends the key of a row that was answered here, if this is a simulator.
        self._here = "@" + identity.hidden(session.endpoint.origin)
        self._is_simulator = functools.cache(lambda: identity.is_simulator(session))
        self._lock = threading.RLock()
        self._costs: list[Item] = []  # Of all the rows. Items of one kind are joined now and then.
        self._under_way: dict[str, Cost] = {}  # Of the turns that have not ended, by key.
        with contextlib.ExitStack() as resources:
            if path is not None:
                resources.enter_context(_files.lock(path))
                layout.check_or_create(self.name)
            try:
                self._db = sqlite3.connect(
                    self.path or "", timeout=0, isolation_level=None, check_same_thread=False
                )
                resources.callback(self._db.close)
                layout.set_up(self._db, self.name, temporary=path is None)
                if not looking:
                    self._count_earlier_runs()
                    self._db.commit()
            except (sqlite3.Error, JournalError) as error:
                raise InvalidRequest(f"cannot open the journal {self.name}: {error}") from None
            self._release = weakref.finalize(self, resources.pop_all().close)

    def close(self) -> None:
        """Release the file. `cost` still works."""
        with self._lock:
            self._release()

    @property
    def closed(self) -> bool:
        with self._lock:
            return not self._release.alive

    # Rows

    def has(self, table: str) -> bool:
        return bool(self._query(f"SELECT 1 FROM {table} LIMIT 1"))

    def old_keys(self) -> list[str]:
        """Return the keys of format 1, which have a dash."""
        keys = "SELECT key FROM rows UNION ALL SELECT key FROM pending WHERE answers = 0"
        return [key for (key,) in self._query(f"SELECT key FROM ({keys}) WHERE key LIKE '%-%'")]

    def load(self, key: str) -> tuple[Saved | None, int]:
        """Return what is saved of a row, if anything, and the size of its reply."""
        found = "SELECT * FROM rows WHERE key IN (?, ?) ORDER BY key DESC"  # The simulator's first.
        for stored_key, settled, cost, reply_text, error_text, *room in self._query(
            found, key, key + self._here
        ):
            reply = error = None
            try:
                if reply_text is not None:
                    reply = Reply.from_dict(json.loads(reply_text), tables=self._session.tables)
                if error_text is not None:
                    error = error_from_json(json.loads(error_text), reply)
                cost = priced_anew(layout.read_cost(cost), reply)
            except _DAMAGE as cause:
                raise JournalError(f"row {key} of {self.name} is damaged: {cause}") from None
            had, simulated = Room(*room), stored_key != key
            if had == NO_ROOM and reply is not None:  # Format 1 has only the simulator's own mark.
                simulated |= str(reply.raw.get("responseId")).startswith("simulated-")
            if not simulated or self._is_simulator():
                answered = bool(settled) and is_answer(reply, error)  # Format 1 settled refusals.
                return Saved(answered, cost, reply, error, had, simulated), len(reply_text or "")
        return None, 0

    def save(self, key: str, saved: Saved, spent: Cost, *, under_way: bool = False) -> int:
        """Store a row, and return the size of its reply.

        `spent` is the part of its cost that its latest turn has added. A turn that is `under_way`
        will be saved again.
        """
        with self._lock:
            self._under_way[key] = spent  # It was spent, even if it cannot be written down.
            if not under_way:
                self._count(self._under_way.pop(key))
        return self._write(key, saved, saved.simulated or self._session.simulated)

    def move(self, old_key: str, key: str, saved: Saved) -> None:
        """Store a row of format 1 under its present key, and no longer under its old one."""
        with self.transaction():
            self._change("DELETE FROM rows WHERE key IN (?, ?)", old_key, old_key + self._here)
            self._write(key, saved, saved.simulated)

    def _write(self, key: str, saved: Saved, simulated: bool) -> int:
        reply = saved.reply and _encode(essentials(saved.reply))
        error = saved.error and _encode(error_as_json(saved.error, whole=True))
        stored_key = key + self._here if simulated else key
        values = (stored_key, saved.answered, _encode(saved.cost.items), reply, error, *saved.room)
        self._change("REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", *values)
        return len(reply or "")

    def note_content(self, name: str, content: str) -> None:
        """Remember what an upload or a cache holds, for a run that has only its name."""
        self._change("REPLACE INTO contents VALUES (?, ?)", identity.hidden(name), content)

    def content_of(self, name: str) -> str | None:
        found = self._query("SELECT content FROM contents WHERE name = ?", identity.hidden(name))
        return str(found[0][0]) if found else None

    def cost(self) -> Cost:
        """Return what every row of the journal has cost, in every run."""
        with self._lock:
            self._costs = list(Cost(self._costs).items)
            return sum(self._under_way.values(), Cost(self._costs))

    def _count_earlier_runs(self) -> None:
        has_trial = self._query("SELECT 1 FROM rows WHERE key LIKE ? LIMIT 1", f"%{self._here}")
        here = self._here if has_trial and self._is_simulator() else "@nowhere"
        try:
            for key, text in self._db.execute(_COSTS, {"here": here}):
                cost = layout.read_cost(text)
                saved = None if cost.complete else self.load(key)[0]
                self._count(saved.cost if saved else cost)  # Its price may be known by now.
        except _DAMAGE as cause:
            raise JournalError(f"a cost in it is damaged: {cause}") from None

    def _count(self, cost: Cost) -> None:
        self._costs += cost.items
        if len(self._costs) > 1000:
            self.cost()

    # Batches

    def batches(self, *, ended: bool) -> list[Batch]:
        found = self._query("SELECT * FROM batches WHERE ended = ? ORDER BY sent_at", ended)
        return [Batch(*values) for values in found]

    def answers(self, key: str) -> int | None:
        """Return how many answers a row's batch has given it, or None if it is in no batch."""
        found = self._query("SELECT answers FROM pending WHERE key = ?", key)
        return int(found[0][0]) if found else None

    def begin_upload(self, label: str) -> None:
        """Note that a file of this display name may come to exist, and must then be deleted."""
        self._change("INSERT INTO batches VALUES (?, '', '', '', 0, NULL, 1)", label)

    def begin_batch(self, batch: Batch, rows: Iterable[tuple[str, Room]]) -> None:
        """Note a batch and its rows. This comes before the request that creates it (JOB-14)."""
        with self.transaction():
            self._change("REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)", *batch)
            for key, room in rows:
                values = (key, batch.label, key, *room)
                self._change("REPLACE INTO pending VALUES (?, ?, 0, ?, ?, ?)", *values)
        self._query("PRAGMA wal_checkpoint(FULL)")  # This one must outlast a power cut too.

    def move_pending(self, old_key: str, key: str, room: Room) -> None:
        """Have a batch of format 1 answer a row under its present key."""
        changes = "key = ?, output_tokens = ?, response_bytes = ?"
        self._change(f"UPDATE OR REPLACE pending SET {changes} WHERE key = ?", key, *room, old_key)

    def name_batch(self, label: str, name: str) -> None:
        self._change("UPDATE batches SET name = ? WHERE label = ?", name, label)

    def pending(self, label: str, line: str) -> tuple[str, Room, int] | None:
        """Return the key and room of the row that a batch knows as `line`, and its answers."""
        found = self._query("SELECT * FROM pending WHERE batch = ? AND line = ?", label, line)
        if not found:
            return None
        key, _, answers, _, *room = found[0]
        return key, Room(*room), answers

    def note_answer(self, key: str) -> None:
        self._change("UPDATE pending SET answers = answers + 1 WHERE key = ?", key)

    def unanswered(self, label: str) -> list[str]:
        """Return the rows that a batch has yet to answer, each as the batch knows it."""
        found = self._query("SELECT line FROM pending WHERE batch = ? AND answers = 0", label)
        return [line for (line,) in found]

    def end_batch(self, label: str) -> None:
        """Free a batch's rows. Those that it answered stay noted until the last batch has ended."""
        with self.transaction():
            self._change("UPDATE batches SET ended = 1 WHERE label = ?", label)
            self._change("DELETE FROM pending WHERE batch = ? AND answers = 0", label)
            if not self.batches(ended=False):
                self._change("DELETE FROM pending")

    def forget_batch(self, label: str) -> None:
        self._change("DELETE FROM batches WHERE label = ?", label)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Make all the block's changes or none."""
        with self._lock:
            before = list(self._costs)
            self._change("BEGIN")
            try:
                yield
                self._change("COMMIT")
            except BaseException:
                self._db.rollback()  # It does nothing if SQLite has done so already.
                self._costs = before
                raise

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise JournalError(f"cannot read {self.name}: {error}") from None

    def _change(self, statement: str, *values: object) -> None:
        with self._lock:
            try:
                self._db.execute(statement, values)
            except sqlite3.Error as error:
                raise JournalError(f"cannot write to {self.name}: {error}") from None
