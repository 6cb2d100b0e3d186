"""Journals that release 0.2.0 made open whole, and nothing in them is bought again (JOB-22)."""

import contextlib
import hashlib
import json
import runpy
import shutil
import sqlite3

import pytest
from job_support import ROW_COST, USAGE, asked, gateway, outcomes
from support import FLASH, ROOT, chunk, events

import gemini_ref as g
from gemini_ref._kit.simulator.batches import Batch
from gemini_ref.testing import DUMMY_KEY

STORED = ROOT / "tests" / "stored" / "journals-0.2.0"


@pytest.fixture
def stored(journal):
    return lambda name: shutil.copy(STORED / name, journal)


@pytest.mark.parametrize("backend", ["client", "vertex_client"])
def test_every_kind_of_row_and_option_is_found(gemini, stored, journal, backend):
    made = runpy.run_path(str(STORED / "make.py"))
    stored("options.db")
    with getattr(gemini, backend)() as client:
        cost = client.map(FLASH, [], journal=journal).cost()
        for items in (made["ITEMS"][2:4], made["ITEMS"], made["ITEMS"][::-1]):
            for options in made["OPTIONS"]:
                job = client.map(**{"model": FLASH, "items": items, "journal": journal, **options})
                assert outcomes(job) == "r" * len(items), options
        assert not gemini.requests and client.map(FLASH, [], journal=journal).cost() == cost


def test_rows_that_were_bought_from_a_remote_server_are_found(
    gemini, client, stored, journal, monkeypatch
):
    """Format 1 hashes where the server is, and the stored journals were made on loopback."""
    client.generate(FLASH, "a")
    asking = b" developer %b\n%b" % (FLASH.encode(), gemini.requests[0].data)
    keys = [hashlib.sha256(at + asking).hexdigest()[:32] + "-0" for at in (b"remote", b"loopback")]
    stored("faults.db")
    with contextlib.closing(sqlite3.connect(journal)) as database, database:
        assert database.execute("UPDATE rows SET key = ? WHERE key = ?", keys).rowcount == 1
    monkeypatch.setattr("gemini_ref._jobs.identity.is_loopback", lambda host: False)
    assert outcomes(client.map(FLASH, ["a"], journal=journal)) == "r"


def test_a_new_answer_that_is_not_ok_is_kept_beside_the_old_rows(gemini, client, stored, journal):
    stored("faults.db")
    gemini.reply(finish_reason="SAFETY")
    assert [outcomes(client.map(FLASH, ["new"], journal=journal)) for _ in range(2)] == ["-", "f"]


def test_a_plan_finds_the_rows_and_leaves_the_format(client, stored, journal):
    stored("faults.db")
    plan = client.plan(FLASH, ["a", "cut", "refused", "hop"], journal=journal)
    assert plan[:5] == (4, 1, 1, 0, 2) and plan.expected_cost == 2 * ROW_COST
    assert journal.read_bytes() == (STORED / "faults.db").read_bytes()


def test_a_budget_or_label_that_is_given_only_now_buys_nothing(client, stored, journal):
    stored("faults.db")
    options = {"max_output_tokens": 100, "labels": {"team": "a"}, "service_tier": "flex"}
    assert outcomes(client.map(FLASH, ["a", "cut"], journal=journal, **options)) == "rf"
    assert outcomes(client.map(FLASH, ["a", "cut"], journal=journal, max_tokens=200)) == "rf"


@pytest.mark.parametrize("budget", [{}, {"max_output_tokens": 9000}, {"max_tokens": 70}], ids=str)
def test_rows_are_found_although_their_budget_has_changed(gemini, client, stored, journal, budget):
    stored("options.db")
    options = {"system": "Be brief.", "labels": {"team": "a"}, "seed": 1, **budget}  # It was 500.
    job = client.map(FLASH, ["new", "twice", "twice", "Zoë 😀\n"], journal=journal, **options)
    assert outcomes(job) == "+rrr"
    stored("batch.db")
    assert client.plan(FLASH, list("abcbdx"), journal=journal, **budget)[:5] == (6, 1, 0, 4, 1)


@pytest.mark.parametrize(
    ("items", "found"),
    [
        ("1234abc5de6hij", 8),  # A round budget is found for any row.
        ("abcf12g", 5),  # Another is found for the first row that is missing, and then for any.
        ("123f4g", 2),
        ("12k", 1),
        ("12f", 0),  # The limit that JOB-22 states.
    ],
)
def test_old_budgets_are_found_among_new_rows(client, stored, journal, items, found):
    stored("budgets.db")
    assert client.plan(FLASH, list(items), journal=journal).reused == found


def test_a_row_that_ran_out_of_an_old_budget_is_bought_again_only_with_a_higher_one(
    client, stored, journal
):
    stored("budgets.db")  # "cut" ran out of 300, and then of 700.
    plans = [client.plan(FLASH, ["cut"], None, journal, max_tokens=n) for n in (699, 701)]
    assert [plan.to_buy for plan in plans] == [0, 1]
    assert outcomes(client.map(FLASH, ["cut"], None, journal, max_tokens=700)) == "f"
    assert outcomes(client.map(FLASH, ["cut"], None, journal, max_tokens=701)) == "+"


def test_a_first_budget_buys_nothing_in_a_job_that_had_a_tier(client, stored, journal):
    options = runpy.run_path(str(STORED / "make.py"))["OPTIONS"][3]
    stored("options.db")
    assert options["service_tier"] == "flex" and "max_output_tokens" not in options
    assert outcomes(client.map(FLASH, ["twice"], journal=journal, max_tokens=9, **options)) == "r"


def test_a_cut_answer_gives_way_to_the_whole_one_that_a_higher_budget_bought(
    gemini, client, stored, journal
):
    stored("faults.db")  # By the advice of 0.2.0, it ran with a budget of 100, and then of 900.
    [result] = client.map(FLASH, ["raised"], journal=journal, max_tokens=100)
    assert result.ok and result.cost.total == 2 * ROW_COST and not gemini.requests


def test_its_failures_are_mended_by_the_six_rules(gemini, client, script, stored, journal):
    stored("faults.db")
    gemini.raw(events(chunk("two", "STOP", USAGE)))
    [result] = client.map(FLASH, ["hop"], journal=journal)
    assert result.reply.text == "one two" and gemini.requests[0].body["continuationToken"] == "dG9r"
    items = ["a", "cut", "refused"]
    assert outcomes(client.map(FLASH, items, journal=journal)) == "rf+"
    job = client.map(FLASH, items, journal=journal, retry_failed=True)
    assert outcomes(job) == "r+r" and len(asked(gemini)) == 3
    assert job.cost().total == 8 * ROW_COST
    with gateway() as (url, _), g.Client(DUMMY_KEY, url) as real:  # That was only a trial.
        assert outcomes(real.map(FLASH, items, journal=journal)) == "rf+"


def test_its_simulators_answers_hold_only_for_a_simulator(client, stored, journal):
    stored("simulated.db")
    assert outcomes(client.map(FLASH, ["a"], journal=journal)) == "r"
    with gateway() as (url, _), g.Client(DUMMY_KEY, url) as real:
        assert outcomes(real.map(FLASH, ["a", "b"], journal=journal)) == "++"


@pytest.mark.parametrize("first", ["abcbd", "cb", "a", "x"])
def test_its_unfinished_batch_is_collected_whichever_rows_come_first(
    gemini, client, script, stored, journal, first
):
    stored("batch.db")
    held = json.loads((STORED / "batch.json").read_bytes())
    made = gemini.store.batches.made
    made[held["name"]] = Batch(**held, headers={"x-goog-api-key": DUMMY_KEY})
    next(gemini.store.batches._numbers)
    options = {"journal": journal, "batch": True, "max_output_tokens": 500}
    assert client.plan(FLASH, list("abcbdx"), **options)[:5] == (6, 1, 0, 4, 1)

    assert all(result.ok for result in client.map(FLASH, list(first), **options))
    job = client.map(FLASH, list("abcbdx"), **options)
    assert "".join(result.reply.text for result in job) == "{}BCBDX"
    assert [len(batch.rows) for batch in made.values()] == [4, 1]
    assert job.cost().complete and len(made) == 2
    options.update(batch=False, max_output_tokens=900)
    later = client.map(FLASH, list("abcbdx"), **options)
    assert outcomes(later) == "r" * 6 and later.cost() == job.cost()
