"""The journal: an SQLite file of what a job has bought, and of the batches that it has at Google.

Each change is one transaction, so a kill leaves it made or not made (JOB-10). The journal holds
answers, errors and costs. Of a request it holds only a hash, and so no credential (JOB-11).
docs/jobs.md describes the format.
"""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from .. import _errors, _files
from .._errors import GeminiError, InvalidRequest
from .._rules.tables import Tables
from .._turn.reply import Reply, bills_of
from .._turn.saved import bills_as_json
from ..pricing import Cost, Item

FORMAT = 1
_APPLICATION_ID = b"gref"  # SQLite keeps these four bytes at offset 68, to say whose file it is.
_TABLES = f"""
    BEGIN;
    PRAGMA application_id = {int.from_bytes(_APPLICATION_ID, "big")};
    PRAGMA user_version = {FORMAT};
    CREATE TABLE rows (
        key TEXT PRIMARY KEY, settled INTEGER NOT NULL, cost TEXT NOT NULL, reply TEXT, error TEXT
    );
    CREATE TABLE batches (
        label TEXT PRIMARY KEY, model TEXT NOT NULL, hosted_tools TEXT NOT NULL,
        file TEXT NOT NULL, sent_at REAL NOT NULL, name TEXT, ended INTEGER NOT NULL
    );
    CREATE TABLE pending (key TEXT PRIMARY KEY, batch TEXT NOT NULL, answers INTEGER NOT NULL);
    CREATE INDEX pending_by_batch ON pending (batch);
    COMMIT;
"""
# `default` writes each Decimal as a string, which keeps it exact.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=str).encode


class JournalError(GeminiError):
    """The journal could not be read or written, as when the disk is full."""


class Saved(NamedTuple):
    """What came of a row. `cost` is that of all its attempts, in every run.

    A row that is not `settled` failed for a passing reason, and the next run tries it again.
    `reply` is the answer, or with an `error` as much of it as had come.
    """

    settled: bool
    cost: Cost
    reply: Reply | None = None
    error: GeminiError | None = None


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
    """An open journal, which threads can share. With no `path` it vanishes when it is closed."""

    def __init__(self, path: str | os.PathLike[str] | None, tables: Tables) -> None:
        self.path = None if path is None else os.path.abspath(path)
        self._tables = tables
        self.name = "the temporary journal"
        self._lock = threading.RLock()
        self._costs: list[Item] = []  # Of all the rows. Items of one kind are joined now and then.
        with contextlib.ExitStack() as resources:
            location = ""  # SQLite's name for a temporary file.
            if path is not None:
                self.name = os.fspath(path)
                resources.enter_context(_files.lock(path))
                _check_or_create(self.name)
                location = os.path.abspath(path)  # So that ":memory:" is a file like any other.
            try:
                self._db = sqlite3.connect(
                    location, timeout=0, isolation_level=None, check_same_thread=False
                )
                resources.callback(self._db.close)
                self._set_up(temporary=path is None)
            except (sqlite3.Error, JournalError) as error:
                raise InvalidRequest(f"cannot open the journal {self.name}: {error}") from None
            self._release = weakref.finalize(self, resources.pop_all().close)

    def _set_up(self, temporary: bool) -> None:
        execute = self._db.execute
        # One process at a time: SQLite then needs no shared memory, and no system call to lock.
        execute("PRAGMA locking_mode = EXCLUSIVE")
        version = execute("PRAGMA user_version").fetchone()[0]
        if version == 0:
            self._db.executescript(_TABLES)
        elif version != FORMAT:
            raise InvalidRequest(
                f"{self.name} is a journal of format {version}, and this release of gemini_ref "
                f"reads format {FORMAT}; upgrade it, or name another journal"
            )
        # A commit is written at once, so a kill loses none. Only a power cut can lose the last few.
        execute("PRAGMA journal_mode = MEMORY" if temporary else "PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")
        # How often each request has come up in this run. On disk, so that memory stays flat.
        execute("CREATE TEMP TABLE seen (digest TEXT PRIMARY KEY, repeats INTEGER) WITHOUT ROWID")
        execute("PRAGMA temp.journal_mode = OFF")
        self._was_empty = not self._query("SELECT 1 FROM rows LIMIT 1")
        self._add_up()

    def close(self) -> None:
        """Release the file. `cost` still works."""
        with self._lock:
            self._release()

    @property
    def closed(self) -> bool:
        return not self._release.alive

    # Rows

    def key_for(self, digest: str) -> str:
        """Return the key of the next row whose request has this hash (JOB-9)."""
        if self._change("INSERT OR IGNORE INTO seen VALUES (?, 0)", digest):
            return digest + "-0"
        self._change("UPDATE seen SET repeats = repeats + 1 WHERE digest = ?", digest)
        [(repeats,)] = self._query("SELECT repeats FROM seen WHERE digest = ?", digest)
        return f"{digest}-{repeats}"

    def earlier(self, key: str) -> tuple[Saved, int] | None:
        """Like `load`, for a row that this run has not saved. A new journal is not even asked."""
        return None if self._was_empty else self.load(key)

    def load(self, key: str) -> tuple[Saved, int] | None:
        """Return what is saved of a row, and the size of its reply, or None."""
        found = self._query("SELECT settled, cost, reply, error FROM rows WHERE key = ?", key)
        if not found:
            return None
        settled, cost, reply_text, error_text = found[0]
        reply = error = None
        try:
            if reply_text is not None:
                reply = Reply.from_dict(json.loads(reply_text), tables=self._tables)
            if error_text is not None:
                error = _error_from(json.loads(error_text), reply)
            saved = Saved(bool(settled), Cost(_items_from(cost)), reply, error)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as cause:
            raise JournalError(f"row {key} of {self.name} is damaged: {cause}") from None
        return saved, len(reply_text or "")

    def save(self, key: str, saved: Saved, added: Cost) -> int:
        """Store a row, and return the size of its reply. `added` is what is new in its cost."""
        reply_text = error_text = None
        if saved.reply is not None:
            reply_text = _encode(_reply_to_dict(saved.reply))
        if saved.error is not None:
            error_text = _encode(_error_to_dict(saved.error))
        values = (key, saved.settled, _encode(saved.cost.items), reply_text, error_text)
        with self._lock:
            self._count(added.items)  # It was spent, even if it cannot be written down.
            self._change("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", *values)
        return len(reply_text or "")

    def cost(self) -> Cost:
        """Return what every row of the journal has cost, in every run."""
        with self._lock:
            total = Cost(self._costs)
            self._costs = list(total.items)
        return total

    def _add_up(self) -> None:
        try:
            for (text,) in self._db.execute("SELECT cost FROM rows"):
                self._count(_items_from(text))
        except (ValueError, TypeError, ArithmeticError) as cause:
            raise JournalError(f"a cost in it is damaged: {cause}") from None

    def _count(self, items: Iterable[Item]) -> None:
        self._costs += items
        if len(self._costs) > 1000:
            self.cost()

    # Batches

    def batches(self) -> list[Batch]:
        return [Batch(*found) for found in self._query("SELECT * FROM batches ORDER BY sent_at")]

    def batch_of(self, key: str) -> str | None:
        """Return the label of the batch that is to answer a row, if there is one."""
        found = self._query("SELECT batch FROM pending WHERE key = ?", key)
        return str(found[0][0]) if found else None

    def begin_upload(self, label: str) -> None:
        """Note that a file of this display name may come to exist, and must then be deleted."""
        self._change("INSERT INTO batches VALUES (?, '', '', '', 0, NULL, 1)", label)

    def begin_batch(self, batch: Batch, keys: Iterable[str]) -> None:
        """Note a batch and its rows. This comes before the request that creates it (JOB-14)."""
        with self.transaction(durable=True):
            self._change("REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)", *batch)
            for key in keys:
                self._change("INSERT INTO pending VALUES (?, ?, 0)", key, batch.label)

    def name_batch(self, label: str, name: str) -> None:
        self._change("UPDATE batches SET name = ? WHERE label = ?", name, label)

    def note_answer(self, label: str, key: str) -> int:
        """Count an answer under `key`. Return how many it has, or 0 if it is not the batch's."""
        where = "WHERE key = ? AND batch = ?"
        if not self._change(f"UPDATE pending SET answers = answers + 1 {where}", key, label):
            return 0
        return int(self._query(f"SELECT answers FROM pending {where}", key, label)[0][0])

    def unanswered(self, label: str) -> list[str]:
        found = self._query("SELECT key FROM pending WHERE batch = ? AND answers = 0", label)
        return [key for (key,) in found]

    def end_batch(self, label: str) -> None:
        """Free a batch's rows. Call it inside the transaction that saves them."""
        self._change("DELETE FROM pending WHERE batch = ?", label)
        self._change("UPDATE batches SET ended = 1 WHERE label = ?", label)

    def forget_batch(self, label: str) -> None:
        self._change("DELETE FROM batches WHERE label = ?", label)

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Make all the block's changes or none. If `durable`, they survive a power cut too."""
        with self._lock:
            before = list(self._costs)
            self._change("BEGIN")
            try:
                yield
                self._change("COMMIT")
            except BaseException:
                if self._db.in_transaction:  # Else SQLite has rolled it back, or it was committed.
                    self._db.rollback()
                self._costs = before
                raise
            if durable:
                self._query("PRAGMA wal_checkpoint(FULL)")

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise JournalError(f"cannot read {self.name}: {error}") from None

    def _change(self, statement: str, *values: object) -> int:
        """Return the number of records that the statement changed."""
        with self._lock:
            try:
                return self._db.execute(statement, values).rowcount
            except sqlite3.Error as error:
                raise JournalError(f"cannot write to {self.name}: {error}") from None


def _check_or_create(path: str) -> None:
    """JOB-12: look at the header ourselves, since SQLite may change a database by opening it."""
    with open(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600), "rb") as file:
        header = file.read(72)
    if header and not (header.startswith(b"SQLite format 3\0") and header[68:] == _APPLICATION_ID):
        raise InvalidRequest(f"{path} is not a journal, and was left as it is; name another file")


def _items_from(text: str) -> Iterator[Item]:
    for name, quantity, unit, rate, amount in json.loads(text):
        if rate is None:
            yield Item(name, quantity, unit, None, None)
        else:
            yield Item(name, quantity, unit, Decimal(rate), Decimal(amount))


def _reply_to_dict(reply: Reply) -> dict[str, Any]:
    """Return the part of `reply.to_dict()` that `from_dict` reads, which is far quicker to make.

    The costs are left out, since the row has its own. `reply.cost()` works them out again, at the
    rates of the day of the request.
    """
    bill, discarded = bills_of(reply)
    return {
        "format": 1,
        "stop": reply.stop.value,
        "error_message": reply.error_message,
        "model": bill.terms.model,
        "hops": reply.hops,
        "continuation_token": reply.continuation_token,
        "cost": None,
        "discarded_cost": None,
        "billing": bills_as_json(bill, discarded),
        "raw": reply.raw,
    }


def _error_to_dict(error: GeminiError) -> dict[str, Any]:
    fields = {name: value for name, value in vars(error).items() if name != "partial"}
    return {"type": type(error).__name__, "text": str(error), "fields": fields}


def _error_from(data: dict[str, Any], partial: Reply | None) -> GeminiError:
    kind = getattr(_errors, data["type"], None)
    if not (isinstance(kind, type) and issubclass(kind, GeminiError)):
        kind = GeminiError
    error: GeminiError = kind(data["text"])
    vars(error).update(data["fields"], partial=partial)
    return error
