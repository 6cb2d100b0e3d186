"""Batches under kills, faults, cancels and changed inputs, against the server's own bill.

Invariants: no row is answered whole more often than it occurs; the journal never holds more than
the bill; and once all has passed, every row is ok, the two are equal, and no input file is left.
"""

import collections
import contextlib
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from job_support import ROW_COST, USAGE, Killed, dying_at
from support import FLASH

import gemini_ref as g
from gemini_ref._jobs.batch import batches, sender
from gemini_ref._kit.simulator.batches import BatchFaults

FAULTS = st.builds(
    BatchFaults,
    ending=st.sampled_from(["SUCCEEDED"] * 3 + ["EXPIRED"]),
    max_open=st.sampled_from([1, 100]),
    refused_creates=st.lists(st.sampled_from([400, 413, 429, 500]), max_size=2),
    lost_creates=st.integers(0, 1),
    late_results=st.integers(0, 1),
    cut_downloads=st.integers(0, 4),
)
RUN = st.tuples(
    st.text("abcde", min_size=2, max_size=6),
    FAULTS,
    st.lists(st.sampled_from(["whole", "whole", "empty", "refused"]), max_size=6),
    st.sampled_from(["wait", "look", "look", "leave", "cancel"]),
    st.integers(0, 40),
)


def test_the_invariants_hold_whatever_happens(gemini, client, tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "_LOOK_FOR_AT_LEAST", 0)
    monkeypatch.setattr(sender, "MAX_TOKENS", 45)  # Three rows.
    monkeypatch.setattr(batches, "_SHORTEST_POLL", 0.001)
    service = gemini.store.batches

    @settings(max_examples=20)
    @given(st.lists(RUN, min_size=2, max_size=4))
    def check(runs):
        options = {"journal": Path(tempfile.mkdtemp(dir=tmp_path)) / "job.db", "batch": True}
        billed, whole, repeats, fates = [], collections.Counter(), collections.Counter(), []

        def answer(request):
            fate = fates.pop() if fates else "whole"
            if fate == "refused":
                return gemini.error(400)
            billed.append(ROW_COST / 2)
            whole[request.prompt] += fate == "whole"
            return gemini.reply(request.prompt * (fate == "whole"), usage=USAGE)

        gemini.answer_with(answer)
        for items, service.faults, fates[:], ending, moment in runs:
            repeats |= collections.Counter(items)
            with dying_at(moment, client), contextlib.suppress(Killed, g.GeminiError):
                more = {"wait": ending == "wait", "retry_failed": moment % 2 == 0}
                with client.map(FLASH, list(items), **options, **more) as job:
                    if ending == "cancel":
                        job.cancel()
                    for index, result in enumerate(job if ending != "leave" else ()):
                        assert not result.ok or result.reply.text == items[index]
                assert job.cost().total <= sum(billed)

        service.faults, fates[:] = BatchFaults(), []
        for _ in range(2):  # The first collects batches whose rows may have failed.
            job = client.map(FLASH, list(repeats.elements()), retry_failed=True, **options)
            results = list(job)
        assert all(result.ok for result in results) and whole == repeats
        assert job.cost().total == sum(billed) and not gemini.store.files

    check()
