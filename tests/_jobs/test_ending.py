"""How a job ends, and how another takes its journal over (JOB-8, JOB-12)."""

import _thread
import os
import subprocess
import sys
import threading
import time

import pytest
from job_support import (
    WAIT,
    asked,
    outcomes,
    prompts,
    until_stopped,
)
from support import FLASH, until

import gemini_ref as g
from gemini_ref._jobs import workers


def test_cancel_ends_a_wait_and_starts_no_retry(gemini, client):
    asked_once = threading.Event()
    gemini.answer_with(lambda request: asked_once.set() or gemini.error(503, retry_after=50))
    job = client.map(FLASH, prompts(5), concurrency=1)
    canceller = threading.Thread(target=lambda: asked_once.wait(WAIT) and job.cancel())
    canceller.start()
    began = time.monotonic()
    assert list(job) == [] and len(gemini.requests) == 1 and time.monotonic() - began < 40
    canceller.join()


def test_ctrl_c_does_not_wait_for_a_slow_row_and_still_saves_it(
    gemini, client, script, journal, monkeypatch
):
    monkeypatch.setattr(workers, "_GRACE_SECONDS", 0)
    slow_asked, release = threading.Event(), threading.Event()
    script["p0"] = lambda: slow_asked.set() or ("slow" if release.wait(WAIT) else "waited for")
    script["p1"] = lambda: slow_asked.wait(WAIT) and "quick"

    def interrupt(progress):
        if progress.done:
            raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        client.map(FLASH, prompts(2), None, journal, progress=interrupt) as job,
    ):
        list(job)
    release.set()
    assert client.plan(FLASH, prompts(2), journal=journal).reused == 2
    results = client.map(FLASH, prompts(2), journal=journal)
    assert [(r.reused, r.reply.text) for r in results] == [(True, "slow"), (True, "quick")]


@pytest.mark.parametrize("wait", ["an answer", "a retry", "a pause", "its turn", "a batch"])
@pytest.mark.parametrize("how", ["close", "Ctrl-C"])
def test_closing_the_client_or_ctrl_c_ends_every_wait(gemini, client, journal, wait, how):
    """Each of these waits would take 50 seconds or more."""
    options = {"a batch": {"batch": True}, "its turn": {"requests_per_minute": 1}}.get(wait, {})
    gemini.store.batches.faults.hold = True
    if wait == "an answer":
        gemini.stall()
    elif not options:
        gemini.error(429 if wait == "a pause" else 503, retry_after=50)
    job = client.map(FLASH, ["a", "b"], journal=journal, concurrency=1, **options)
    sent, ended, results = len(gemini.requests), [], []

    def end():
        until(lambda: len(gemini.requests) > sent)
        ended.append(time.monotonic())
        client.close() if how == "close" else _thread.interrupt_main()

    thread = threading.Thread(target=end)
    with pytest.raises(g.JobStopped if how == "close" else KeyboardInterrupt) as caught:
        thread.start()
        results.extend(job)
    thread.join(WAIT)
    assert all(result.ok for result in results)  # A row that was cut short has not failed.
    assert time.monotonic() - ended[0] < 10
    assert how != "close" or ("closed" in str(caught.value) and "give" not in str(caught.value))
    client.close()
    until(lambda: job._journal.closed)


SCRIPT = """
import sys, gemini_ref as g
def progress(report):
    if report.done:
        raise KeyboardInterrupt
client = g.Client("dummy", sys.argv[1])
list(client.map("gemini-3.8-flash", ["p0", "p1"], journal=sys.argv[2], progress=progress))
"""


def test_a_script_that_ends_says_why_it_waits_and_saves_its_rows(gemini, client, script, journal):
    slow_asked, release = threading.Event(), threading.Event()
    script["p0"] = lambda: slow_asked.set() or (release.wait(WAIT) and "slow")
    script["p1"] = lambda: slow_asked.wait(WAIT) and "quick"
    command = [sys.executable, "-c", SCRIPT, gemini.url, journal]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        assert any("Ctrl-C gives them up" in line for line in child.stderr)
        release.set()
        child.communicate(timeout=WAIT)
    assert outcomes(client.map(FLASH, prompts(2), journal=journal)) == "rr"


def test_a_new_job_takes_over_from_an_idle_one_and_waits_for_its_rows(
    gemini, client, script, journal, monkeypatch
):
    monkeypatch.setattr(workers, "_GRACE_SECONDS", 0)  # Only Ctrl-C limits the wait.
    old = client.map(FLASH, prompts(4), journal=journal)
    script["p0"] = lambda: until(lambda: len(gemini.requests) == 4) or "quick"
    script["p1"] = lambda: until(lambda: old._closing) or "slow"
    results = iter(old)
    next(results)
    assert outcomes(client.map(FLASH, prompts(4), journal=journal)) == "rrrr"
    stopped = until_stopped(results)[1]  # It never ends as if it were whole.
    assert "taken over" in str(stopped) and stopped.option == "journal"


def test_a_job_that_has_given_its_last_row_loses_nothing_to_a_new_one(client, journal):
    results = iter(client.map(FLASH, prompts(2), journal=journal))
    next(results), next(results)
    assert outcomes(client.map(FLASH, prompts(2), journal=journal)) == "rr" and not list(results)


def test_a_job_that_was_dropped_cancelled_or_never_begun_lets_go(client, journal):
    client.map(FLASH, ["a"], journal=journal)
    assert os.listdir(journal.parent) == ["job.db"]
    kept = client.map(FLASH, ["a"], journal=journal)
    job = client.map(FLASH, ["a"], journal=journal)
    assert job.cancel() == 0 and os.listdir(journal.parent) == ["job.db"] and list(job) == []
    until_stopped(kept)
    assert "0 rows done, $0" in repr(job)


def test_ctrl_c_while_a_job_is_made_releases_its_journal(client, journal, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        patch.setattr("gemini_ref._jobs.journal.Journal.has", interrupt)
        client.map(FLASH, ["a"], journal=journal)
    assert kept.tb and outcomes(client.map(FLASH, ["a"], journal=journal)) == "+"


def test_a_job_that_another_thread_reads_is_not_taken_over(client, script, journal):
    has_a_row, go_on = threading.Event(), threading.Event()
    job = client.map(FLASH, prompts(3), journal=journal)
    results = []

    def read():
        for result in job:
            results.append(result)
            has_a_row.set()
            go_on.wait(WAIT)

    thread = threading.Thread(target=read)
    thread.start()
    assert has_a_row.wait(WAIT)
    with pytest.raises(g.InvalidRequest, match="running in this process") as caught:
        client.map(FLASH, prompts(3), journal=journal)
    go_on.set()
    thread.join(WAIT)
    assert outcomes(results) == "+++" and caught.value.option == "journal"


def test_a_job_is_not_taken_over_from_its_own_prompt(client, journal):
    def prompt(item):
        return client.map(FLASH, [item], journal=journal)

    errors = [str(result.error) for result in client.map(FLASH, ["a", "b", "c"], prompt, journal)]
    assert ["running in this process" in error for error in errors] == [True] * 3


def test_a_cell_can_be_run_again_in_a_real_kernel(gemini, script, tmp_path, monkeypatch):
    pytest.importorskip("ipykernel")
    manager = pytest.importorskip("jupyter_client.manager")
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    release = threading.Event()
    script["p9"] = lambda: release.wait(WAIT) and "slow"
    kernel, cells = manager.start_new_kernel(cwd=tmp_path, startup_timeout=60)

    def run(code, meanwhile=lambda: None):
        cells.execute(code, stop_on_error=False)
        meanwhile()
        content = cells.get_shell_msg(timeout=WAIT)["content"]
        return content.get("ename", content["status"])

    def interrupt():
        until(lambda: "p9" in [request.prompt for request in gemini.requests])
        kernel.interrupt_kernel()

    def cell(count, attribute):
        return (
            f"job = client.map('{FLASH}', [f'p{{n}}' for n in range({count})], journal='job.db')\n"
            f"texts = [result.reply.{attribute} for result in job]\n"
        )

    try:
        assert run(f"import gemini_ref as g; client = g.Client('dummy', '{gemini.url}')") == "ok"
        assert run(cell(5, "txt")) == run(cell(5, "txt")) == "AttributeError"
        assert run(cell(12, "text"), interrupt) == "KeyboardInterrupt"
        assert run(cell(12, "text") + "assert texts[9] == 'slow'", release.set) == "ok"
    finally:
        cells.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert sorted(asked(gemini)) == sorted(prompts(12))
