"""The journal as a file: how it is recognised, its tables, and its upgrade from format 1."""

import json
import os
import sqlite3
from decimal import Decimal

from .._errors import InvalidRequest
from .._rules.tables import BUNDLED
from ..pricing import Cost, Item

FORMAT = 2
_APPLICATION_ID = b"gref"  # SQLite keeps these four bytes at offset 68, to say whose file it is.
# Each step makes the next format from the one before it. An empty file has format 0.
_STEPS = BUNDLED["journal"]["rows"]


def check_or_create(path: str) -> None:
    """JOB-12: look at the header ourselves, since SQLite may change a database by opening it."""
    with open(path, "rb", opener=lambda name, how: os.open(name, how | os.O_CREAT, 0o600)) as file:
        header = file.read(72)
    if header and not (header.startswith(b"SQLite format 3\0") and header[68:] == _APPLICATION_ID):
        raise InvalidRequest(
            f"{path} is not a journal, and was left as it is; name another file", option="journal"
        )


def set_up(database: sqlite3.Connection, name: str, *, temporary: bool) -> None:
    """Bring a journal to the present format. An upgrade is left for the caller to commit."""
    execute = database.execute
    # One process at a time: SQLite then needs no shared memory, and no system call to lock.
    execute("PRAGMA locking_mode = EXCLUSIVE")
    [version] = execute("PRAGMA user_version").fetchone()
    if not 0 <= version <= FORMAT:
        raise InvalidRequest(
            f"{name} is a journal of format {version}, and this release of gemini_ref reads up to "
            f"format {FORMAT}; upgrade it, or name another journal",
            option="journal",
        )
    statements = [statement for step in _STEPS[version:] for statement in step["statements"]]
    upgrade = f"BEGIN; {'; '.join(statements)}; PRAGMA user_version = {FORMAT};"
    if version == 0:  # Before the log is turned on, so that the file's own header is written.
        database.executescript(upgrade + "COMMIT;")
    # A commit is written at once, so a kill loses none. Only a power cut can lose the last few.
    execute("PRAGMA journal_mode = MEMORY" if temporary else "PRAGMA journal_mode = WAL")
    execute("PRAGMA synchronous = NORMAL")
    if 0 < version < FORMAT:
        database.executescript(upgrade)


def read_cost(text: str) -> Cost:
    """Return a row's cost, which is stored as a list of items, each of them a list too."""
    return Cost(
        Item(name, quantity, unit, rate and Decimal(rate), amount and Decimal(amount))
        for name, quantity, unit, rate, amount in json.loads(text)
    )
