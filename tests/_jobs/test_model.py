"""Whole jobs against the server's own books: the six rules, whatever happens between the runs."""

import collections
import copy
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
from job_support import WAIT
from support import FLASH, chunk, counts, document, events

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server

# A prompt "w" needs a budget of 2,000, "h" takes three hops, and "v" comes with a video.
PROMPTS = "abcwhhv"
WORDS = ["API key not valid.", "Try again later.", "The model is not found.", "Invalid argument."]
REFUSALS = st.tuples(st.sampled_from([400, 401, 403, 404, 413, 429, 503]), st.sampled_from(WORDS))
FAULTS = st.sampled_from(["none"] * 3 + ["dear", "drop", "empty"]) | st.just("none") | REFUSALS
VIDEO_TOKENS = 4000
UNIT = g.cost(FLASH, counts(0, 300)).total


def contents(prompt):
    return [g.part("https://example.com/a.mp4"), prompt] if prompt == "v" else prompt


class Books:
    """What the server has done."""

    def __init__(self):
        self.bill = []  # The cost of each request that got a 200.
        self.whole = collections.Counter()  # Whole answers, by prompt.
        self.answers = collections.Counter()  # Those, and answers that are not ok.
        self.hops = collections.Counter()  # Finished hops, by the token that was sent.
        self.begun = self.refused_tokens = self.drops = 0


class Gemini:
    """Answers with the next of `faults`, and keeps the books. Each answer is unique."""

    def __init__(self):
        self.lock = threading.Lock()
        self.books, self.faults, self.requests = Books(), iter(()), 0
        self.on_request = None

    def answer(self, request):
        if request.path.endswith(":countTokens"):
            return document({"totalTokens": VIDEO_TOKENS})
        with self.lock:
            if self.on_request:
                self.on_request()
            self.requests += 1
            return self.generate(request, next(self.faults, "none"), self.books)

    def generate(self, request, fault, books):
        prompt, token = request.prompt, request.body.get("continuationToken")
        if isinstance(fault, tuple):
            books.refused_tokens += token is not None
            return document({"error": {"code": fault[0], "message": fault[1]}}, fault[0])
        budget = request.body.get("generationConfig", {}).get("maxOutputTokens", 3000)
        hop = int(token.split()[1]) if token else 0
        output = budget - 40 if fault == "dear" else 1 + self.requests % 7
        finish, next_token, text = "STOP", None, f"{prompt} {self.requests} "
        if fault == "drop":
            finish = None
            books.drops += 1
        elif prompt == "w" and budget < 2000:
            finish, output = "MAX_TOKENS", budget
        elif prompt == "h" and hop < 2:
            finish, output, next_token = "CONTINUATION", 20, f"{self.requests} {hop + 1}"
            books.begun += not hop
        elif fault == "empty" and prompt != "h":
            text = ""
        usage = counts((VIDEO_TOKENS if prompt == "v" else 10) + 20 * hop, output)
        books.bill.append(g.cost(FLASH, usage).total)
        books.hops[token] += bool(token and finish)
        books.answers[prompt] += finish in ("STOP", "MAX_TOKENS")
        books.whole[prompt] += finish == "STOP" and bool(text)
        return events(chunk(text, finish, usage, next_token), end="finish" if finish else "drop")


def test_the_six_rules_hold_by_the_servers_own_bill():
    happened = collections.Counter()
    current = []

    class Jobs(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = Path(tempfile.mkdtemp())
            self.journal = Path(tempfile.mkdtemp(dir=self.folder)) / "job.db"
            self.gemini = Gemini()
            current[:] = [self.gemini]
            self.known = {}  # Each answer that was delivered and its budget, by prompt and repeat.
            self.repeats = collections.Counter()  # The most of each prompt that a run has had.
            self.unrecorded = 0  # The dollars that kills have kept out of the journal.
            self.lost = 0  # How many requests they may have kept out.

        def teardown(self):
            """Whatever went wrong has passed, so one run mends every row."""
            try:
                self.run(list(self.repeats.elements()), [], 4, 3000, True, "whole", 0, "standard")
                assert all(ok for ok, *_ in self.known.values())
            finally:
                shutil.rmtree(self.folder)

        @rule(
            items=st.lists(st.sampled_from(PROMPTS), min_size=4, max_size=14),
            faults=st.lists(FAULTS, min_size=4, max_size=16),
            concurrency=st.integers(1, 4),
            budget=st.sampled_from([100, 300, 3000]),
            retry_failed=st.sampled_from([False, False, True]),
            ending=st.sampled_from(["whole", "break", "cap", "cap", "kill"]),
            moment=st.integers(0, 5),
            label=st.sampled_from(["x", "y"]),
        )
        def run(self, items, faults, concurrency, budget, retry_failed, ending, moment, label):
            gemini, before = self.gemini, copy.deepcopy(self.gemini.books)
            gemini.faults = iter(faults)
            self.repeats |= collections.Counter(items)
            cap = self.spent() + moment * UNIT / 4 if ending == "cap" else None
            arguments = (FLASH, items, contents, self.journal, concurrency)
            options = {"max_output_tokens": budget, "labels": {"run": label}}
            options.update(max_cost=cap, retry_failed=retry_failed)
            requests = gemini.requests
            plan = client.plan(*arguments, **options)
            assert gemini.requests == requests and plan.rows == len(items)  # Rule 6

            job, killed, results = client.map(*arguments, **options), [], []
            if ending == "kill":
                countdown = itertools.count(moment, -1)
                gemini.on_request = lambda: next(countdown) or killed.append(self.freeze(job))
            try:
                for result in job:
                    results.append(result)
                    if ending == "break" and result.index == moment:
                        break
                else:
                    assert len(results) == len(items)
                    assert sum(result.reused for result in results) == plan.reused + plan.failed
            except g.JobStopped as stopped:  # Rule 3
                assert stopped.error.code == 401 if stopped.error else stopped.spent.total >= cap
                happened["refused" if stopped.error else "capped"] += 1
            gemini.on_request = None

            assert [(r.index, r.item) for r in results] == list(enumerate(items))[: len(results)]
            assert job.cost().total == self.spent()  # Rule 1
            self.check_books(before, plan, cap)
            self.compare(results, budget, retry_failed, remember=not killed)
            if killed:
                self.recover(*killed[0], concurrency)

        def spent(self):
            return sum(self.gemini.books.bill) - self.unrecorded

        def check_books(self, before, plan, cap):
            books = self.gemini.books
            billed = books.bill[len(before.bill) :]
            assert (books.answers - before.answers).total() <= plan.to_buy
            if books.drops == before.drops and books.refused_tokens == before.refused_tokens:
                assert sum(billed) <= plan.highest_cost + 2 * plan.to_buy * UNIT / 10  # With hops.
            if billed and cap is not None:
                assert self.spent() - max(billed) < cap  # Rule 4
            assert (books.whole - self.repeats).total() <= self.lost  # Rule 2
            # Rule 5: no hop is bought twice, and no answer begun anew unless its token is refused.
            assert sum(max(count - 1, 0) for count in books.hops.values()) <= self.lost
            assert books.begun <= self.repeats["h"] + books.refused_tokens + self.lost

        def compare(self, results, budget, retry_failed, remember):
            seen, texts = collections.Counter(), []
            for result in results:
                key = result.item, seen[result.item]
                seen[result.item] += 1
                if result.ok:
                    texts.append(result.reply.text)
                    hops = 3 if result.item == "h" else 1
                    assert result.reply.text.split()[::2] == [result.item] * hops
                is_answer = result.ok or isinstance(result.error, g.StopError)
                assert is_answer or not result.reused  # Rule 1
                if key in self.known:
                    ok, text, had = self.known[key]
                    is_raised = not ok and result.item == "w" and had < min(budget, 2000)
                    if ok or not (retry_failed or is_raised):
                        # A run that was left early may have mended a row that it never delivered.
                        assert result.reused and (not ok or result.reply.text == text)
                        happened["reused"] += 1
                    elif not result.reused:
                        happened["mended"] += result.ok
                if is_answer and remember and (not result.reused or result.ok):
                    self.known[key] = result.ok, result.reply.text, budget
            assert len(set(texts)) == len(texts)

        def freeze(self, job):
            """Copy the files as `kill -9` would leave them now, and the server's books too."""
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            with job._journal._lock:  # A copy takes time, and a kill takes none.
                for path in self.journal.parent.glob("job.db*"):
                    shutil.copy(path, folder)
            return folder, copy.deepcopy(self.gemini.books)

        def recover(self, folder, books, concurrency):
            """Go on from the kill, as if nothing after it had happened."""
            self.journal, self.gemini.books = folder / "job.db", books
            with client.map(FLASH, [], journal=self.journal) as job:
                lost = self.spent() - job.cost().total
            assert 0 <= lost <= sum(sorted(books.bill)[-concurrency:])  # Rule 5
            self.unrecorded += lost
            self.lost += concurrency if lost else 0
            happened["killed"] += 1

    with (
        Server(lambda request: current[0].answer(request)) as server,
        g.Client("dummy", server.url, backoff=0) as client,
    ):
        run_state_machine_as_test(Jobs, settings=settings(max_examples=15, stateful_step_count=5))
    assert all(happened[what] for what in ("killed", "refused", "capped", "reused", "mended"))


CHILD = """
import sys, gemini_ref as g
client = g.Client("dummy", sys.argv[1])
items = map(str, range(90))
for result in client.map("gemini-3.8-flash", items, journal=sys.argv[2], concurrency=4):
    print(result.reply.text, flush=True)
"""


def test_kill_9_loses_only_the_rows_in_flight(gemini, client, tmp_path):
    server, journal = Gemini(), tmp_path / "job.db"
    gemini.answer_with(server.answer)
    printed, kills = set(), (17, 55)
    for kill_at in kills:
        due = threading.Event()
        server.on_request = lambda at=kill_at, due=due: server.requests >= at and due.set()
        command = [sys.executable, "-c", CHILD, gemini.url, journal]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            assert due.wait(WAIT)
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
    assert len(server.books.bill) <= 90 + 4 * len(kills)
    kept = {int(result.reply.text.split()[1]) for result in results}
    assert job.cost().total == sum(c for n, c in enumerate(server.books.bill, 1) if n in kept)
