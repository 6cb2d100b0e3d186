"""The commands of docs/jobs.md and docs/batches.md, as they are printed, judged by the bill."""

import csv
import json
import os
import re
import shlex
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
from support import ROOT

TICKETS = int(os.environ.get("GEMINI_REF_TEST_TICKETS", 250))


def commands(page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return [shlex.split(line) for line in re.findall(r"^gemini-ref (.*)", text, re.MULTILINE)]


class Server:
    """Some tickets need a large budget, and some are blocked or refused the first time."""

    def __init__(self, gemini):
        self.gemini = gemini
        self.asked, self.whole = Counter(), Counter()
        self.key_fails_at = None
        gemini.answer_with(self.answer)

    def answer(self, request):
        number = int(re.search(r"#(\d+)", request.prompt)[1])
        if number == self.key_fails_at:
            return self.gemini.error(401)
        self.asked[number] += 1
        budget = request.body["generationConfig"].get("maxOutputTokens", 65_536)
        if number % 50 == 25 and budget < 8000:
            return self.gemini.reply('{"topic": "cu', finish_reason="MAX_TOKENS")
        if number % 50 == 26 and self.asked[number] == 1:
            return self.gemini.reply("", finish_reason="RECITATION")
        if number % 50 == 27 and self.asked[number] == 1:
            return self.gemini.error(400)
        self.whole[number] += 1
        return json.dumps({"topic": f"topic {number}", "urgent": number % 2 == 0})


@pytest.fixture
def server(gemini, run):
    manual = (ROOT / "docs" / "jobs.md").read_text("utf-8")
    Path("ticket.json").write_text(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])
    with open("tickets.csv", "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows(
            [["Open tickets", ""], ["Ticket ID", "Text"], *tickets(), ["", ""]]
        )
    return Server(gemini)


def tickets():
    return [[f"T{n}", f'Café #{n}, "broken"\nagain'] for n in range(TICKETS)]


def result():
    with open("sorted.csv", newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header == ["Ticket ID", "Text", "topic", "urgent", "ok", "error", "cost"]
    assert [row[:2] for row in rows] == tickets()
    assert all(row[2] == f"topic {n}" for n, row in enumerate(rows) if row[4] == "true")
    return rows


def answered():
    return {n for n, row in enumerate(result()) if row[4] == "true"}


def test_try_plan_run_stop_resume_mend_and_export(run, server):
    try_20, plan, run_all, mend = commands("jobs.md")
    assert run(*try_20)[1].count("\n") == 20 == server.asked.total()
    shown = run(*plan)[1]
    assert f"20 reused, 0 failed, 0 waiting, {TICKETS - 20:,} to buy" in shown

    server.key_fails_at = TICKETS // 2 + 10
    assert run(*run_all)[0] == 1 and answered() == set(server.whole) and len(server.whole) < TICKETS
    server.key_fails_at = None
    assert run(*run_all)[0] == 1 and answered() == set(server.whole)
    status, _, errors = run(*mend)
    assert status == 0 and server.whole == Counter(range(TICKETS)) and len(answered()) == TICKETS

    total = sum(Decimal(row[-1]) for row in result())
    expected, highest = map(Decimal, re.findall(r"\$([0-9.]+)", shown))
    assert total < highest and 0.7 < total / expected < 1.4
    assert abs(total - Decimal(re.search(r"cost: \$([0-9.]+)", errors)[1])) < 0.0001


def test_the_same_as_a_batch_from_cron(gemini, run, server):
    [cron] = commands("batches.md")

    def repeat_while_75():
        return next(status for _ in range(10) if (status := run(*cron)[0]) != 75)

    run(*commands("jobs.md")[0])
    gemini.store.batches.faults.hold = True
    assert [run(*cron)[0], run(*cron)[0]] == [75, 75] and answered() == set(range(20))
    assert f"{TICKETS - 20:,} waiting, 0 to buy" in run(*cron, "--dry-run")[1]
    gemini.store.batches.faults.hold = False
    assert repeat_while_75() == 1 and answered() == set(server.whole)
    assert run(*cron, "--retry-failed")[0] in (0, 75) and repeat_while_75() == 0
    assert server.whole == Counter(range(TICKETS)) and len(answered()) == TICKETS
