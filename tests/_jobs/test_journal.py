"""The journal as a file (JOB-11, JOB-12, JOB-22)."""

import os
import shutil
import sqlite3
from decimal import Decimal

import pytest
from job_support import asked, prompts, until_stopped
from support import FLASH, ROOT

import gemini_ref as g
from gemini_ref.testing import DUMMY_KEY


def test_the_journal_is_private_and_holds_no_credential(gemini, client, journal):
    gemini.error(400, f"Rejected {DUMMY_KEY} and sesame-1234.")
    headers = {"x-proxy-token": "sesame-1234"}
    list(client.map(FLASH, ["a private prompt", "b"], journal=journal, headers=headers))
    data = journal.read_bytes()
    assert data[18] == 2  # It has a write-ahead log, so a kill in a commit cannot damage it.
    assert b"Rejected" in data and os.listdir(journal.parent) == ["job.db"]
    assert not [s for s in (DUMMY_KEY, "sesame-1234", "private prompt") if s.encode() in data]
    assert os.name == "nt" or journal.stat().st_mode & 0o777 == 0o600


def test_an_open_journal_needs_no_shared_memory(client, journal):
    """A folder on the network has none."""
    for _ in client.map(FLASH, ["a"], journal=journal):
        assert journal.with_name("job.db-wal").exists()
        assert not journal.with_name("job.db-shm").exists()


def test_what_is_no_journal_of_ours_is_refused_and_left_alone(client, tmp_path, journal):
    (tmp_path / "rows.csv").write_text("id,text\n")
    (tmp_path / "byte").write_text("x")
    list(client.map(FLASH, ["a"], journal=tmp_path / "later.db"))
    list(client.map(FLASH, ["a"], journal=tmp_path / "damaged.db"))
    for name, statement in {
        "other.db": "CREATE TABLE rows (a)",
        "later.db": "PRAGMA user_version = 3",
        "damaged.db": "UPDATE rows SET cost = '['",
    }.items():
        database = sqlite3.connect(tmp_path / name, isolation_level=None)
        database.execute(statement)
        database.close()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    words = r"not a journal|format 3|damaged|cannot save"
    for path in [*before, tmp_path, tmp_path / "no" / "folder.db"]:
        with pytest.raises(g.InvalidRequest, match=words) as caught:
            client.map(FLASH, ["a"], journal=path)
        if path.name in ("rows.csv", "later.db"):
            assert caught.value.option == "journal" and str(path) in str(caught.value)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_damaged_row_stops_the_job_and_is_not_bought_again(gemini, client, journal):
    list(client.map(FLASH, ["a"], journal=journal))
    database = sqlite3.connect(journal, isolation_level=None)
    database.execute("UPDATE rows SET reply = '{}'")
    database.close()
    _, stopped = until_stopped(client.map(FLASH, ["a"], journal=journal))
    assert "is damaged" in str(stopped) and len(gemini.requests) == 1


def test_a_full_disk_stops_the_job_and_the_paid_row_is_delivered(gemini, client, journal, caplog):
    gemini.answer_with(lambda request: "x" * 50_000)
    job = client.map(FLASH, prompts(5), journal=journal, concurrency=1)
    job._rows.journal._db.execute("PRAGMA max_page_count = 1")
    results, stopped = until_stopped(job)
    assert len(results) == len(gemini.requests) == 1 and "full" in str(stopped)
    assert f"row 1 is not saved: {stopped.error}" in caplog.text


def test_a_journal_of_format_1_opens_whole(gemini, client, journal):
    shutil.copy(ROOT / "tests" / "stored" / "journal-1.db", journal)
    job = client.map(FLASH, ["twice", "cut off", "twice", "refused", "busy"], journal=journal)
    assert job.cost().total == Decimal("0.009")
    first, cut, second, refused, busy = job
    assert (first.reply.text, second.reply.text) == ("One é", "Two")
    assert first.cost == first.reply.cost() and first.reply.usage.input_tokens == 1000
    assert cut.reply.stop == "length" and cut.reused
    assert refused.ok and busy.ok and sorted(asked(gemini)) == ["busy", "refused"]
