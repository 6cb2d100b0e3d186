"""Whole jobs under kills, faults, 429s and changed inputs, against the server's own books."""

import collections
import itertools
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from support import FLASH, chunk, counts, document, events

import gemini_ref as g

PROMPTS = "abcdefgh"
FAULTS = ["ok"] * 6 + ["503", "429", "drop", "drop", "length", "400", "401"]


class Server:
    """Answers with the next of `faults`, and keeps the bill. Each answer is unique."""

    def __init__(self):
        self.lock = threading.Lock()
        self.faults = iter(())
        self.requests = 0
        self.billed = []  # The prompt and the cost of each request that got a 200.
        self.settled = collections.Counter()  # Final answers, by prompt.
        self.on_request = None

    def answer(self, request):
        with self.lock:
            if self.on_request:
                self.on_request()
            self.requests += 1
            fault = next(self.faults, "ok")
            self.settled[request.prompt] += fault in ("ok", "length", "400")
            if fault.isdecimal():
                return document({"error": {"code": int(fault)}}, int(fault))
            usage = counts(100 + self.requests, 7 * self.requests)
            self.billed.append((request.prompt, g.cost(FLASH, usage).total))
            finish = {"ok": "STOP", "length": "MAX_TOKENS", "drop": None}[fault]
            answer = chunk(f"{request.prompt} {self.requests}", finish, usage)
            return events(answer, end="finish" if finish else "drop")


def test_each_row_is_delivered_once_in_order_and_the_journal_equals_the_bill(gemini, client):
    happened = collections.Counter()

    class Jobs(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = Path(tempfile.mkdtemp())
            self.journal = self.folder / "0" / "job.db"
            self.journal.parent.mkdir()
            self.server = Server()
            gemini.answer_with(self.server.answer)
            self.known = {}  # What was delivered for good, by prompt and repeat.
            self.unrecorded = 0  # What kills have kept out of the journal.

        def teardown(self):
            shutil.rmtree(self.folder)

        @rule(
            items=st.lists(st.sampled_from(PROMPTS), min_size=4, max_size=14),
            faults=st.lists(st.sampled_from(FAULTS), min_size=4, max_size=16),
            concurrency=st.integers(1, 4),
            ending=st.sampled_from(["whole", "whole", "break", "cap", "kill", "kill"]),
            moment=st.integers(0, 5),
        )
        def run(self, items, faults, concurrency, ending, moment):
            server = self.server
            server.faults = iter(faults)
            cap = None
            if ending == "cap":
                cap = self.bill() - self.unrecorded + moment * g.cost(FLASH, counts(300)).total
            job = client.map(FLASH, items, None, self.journal, concurrency, max_cost=cap)
            killed = []
            if ending == "kill":
                countdown = itertools.count(moment, -1)
                server.on_request = lambda: next(countdown) or killed.append(self.freeze(job))
            before = server.settled.copy()
            results = []
            try:
                for result in job:
                    results.append(result)
                    if ending == "break" and result.index == moment:
                        break
                else:
                    assert len(results) == len(items)
            except g.JobStopped as stopped:
                assert stopped.error.code == 401 if stopped.error else stopped.spent.total >= cap
                happened["stopped"] += 1
            server.on_request = None

            assert [(r.index, r.item) for r in results] == list(enumerate(items))[: len(results)]
            assert job.cost().total == self.bill() - self.unrecorded
            for prompt, bought in (server.settled - before).items():  # Nothing is bought twice.
                assert bought <= sum(
                    (prompt, n) not in self.known for n in range(items.count(prompt))
                )
            self.compare(results, remember=not killed)
            if killed:
                self.recover(*killed[0], concurrency)

        def compare(self, results, remember):
            repeats, texts = collections.Counter(), []
            for result in results:
                key = result.item, repeats[result.item]
                repeats[result.item] += 1
                text = result.reply.text if result.reply else None
                assert text is None or text.startswith(result.item) or not result.ok
                texts += [text] if result.ok else []
                outcome = (result.ok, text, str(result.error), result.cost)
                if key in self.known:
                    assert result.reused and outcome == self.known[key]
                    happened["reused"] += 1
                elif remember and not (result.error and result.error.retryable):
                    self.known[key] = outcome
            assert len(set(texts)) == len(texts)

        def bill(self):
            return sum(cost for _, cost in self.server.billed)

        def freeze(self, job):
            """Copy the files as `kill -9` would leave them now, and the server's books too."""
            copy = Path(tempfile.mkdtemp(dir=self.folder))
            with job._rows.journal._lock:  # A copy takes time, and a kill takes none.
                shutil.copytree(self.journal.parent, copy, dirs_exist_ok=True)
            return copy, list(self.server.billed), self.server.settled.copy(), job.cost()

        def recover(self, copy, billed, settled, seen_by_then, concurrency):
            """Go on from the kill, as if nothing after it had happened."""
            self.journal = copy / "job.db"
            self.server.billed, self.server.settled = billed, settled
            with client.map(FLASH, [], journal=self.journal) as job:
                lost = self.bill() - self.unrecorded - job.cost().total
            # Each row in flight may have made up to three billed attempts.
            dearest = sorted(cost for _, cost in billed)[-3 * concurrency :]
            assert 0 <= lost <= sum(dearest) and job.cost().total <= seen_by_then.total
            self.unrecorded += lost
            happened["killed"] += 1

    run_state_machine_as_test(Jobs, settings=settings(max_examples=12, stateful_step_count=5))
    assert min(happened[what] for what in ("killed", "stopped", "reused")) > 0, happened


CHILD = """
import sys, gemini_ref as g
client = g.Client("dummy", sys.argv[1])
items = map(str, range(90))
for result in client.map("gemini-3.8-flash", items, journal=sys.argv[2], concurrency=4):
    print(result.reply.text, flush=True)
"""


def test_kill_9_loses_only_the_rows_in_flight(gemini, client, tmp_path):
    server, journal = Server(), tmp_path / "job.db"
    gemini.answer_with(server.answer)
    printed, kills = set(), (17, 55)
    for kill_at in kills:
        due = threading.Event()
        server.on_request = lambda at=kill_at, due=due: server.requests >= at and due.set()
        command = [sys.executable, "-c", CHILD, gemini.url, journal]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            assert due.wait(60)
            with server.lock:  # The child cannot finish meanwhile.
                if server.requests < 80:
                    with pytest.raises(g.InvalidRequest, match="in use"):
                        client.map(FLASH, [], journal=journal)
                child.kill()
                printed.update(child.stdout.read().splitlines())
    job = client.map(FLASH, map(str, range(90)), journal=journal)
    results = list(job)
    assert [result.reply.text.split()[0] for result in results] == list(map(str, range(90)))
    assert printed <= {result.reply.text for result in results if result.reused}
    assert len(server.billed) <= 90 + 4 * len(kills)
    kept = {int(result.reply.text.split()[1]) for result in results}
    assert job.cost().total == sum(c for n, (_, c) in enumerate(server.billed, 1) if n in kept)
