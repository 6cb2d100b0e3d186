"""`gemini-ref map`: its flags, its advice, and the demo's job."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import FLASH, ROOT, counts, until

from gemini_ref.cli import _attachments, _meter
from gemini_ref.testing import Response

CLEAN = "id,text\n1,a\n2,b\n"


@pytest.fixture(autouse=True)
def echo(gemini):
    gemini.answer_with(lambda request: request.prompt)


def saved(content, name="rows.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def objects(output):
    return [json.loads(line) for line in output.splitlines()]


def test_it_prints_an_object_for_each_row_and_the_same_command_resumes(gemini, run):
    answers = {"a": '{"n": 0.10000000000000000001}', "b": '{"n": "x"}'}
    gemini.answer_with(lambda request: answers.get(request.prompt) or gemini.error(503))
    schema = '{"properties": {"n": {"type": "number"}}}'
    command = ["map", "{text}", "--schema", schema, saved("text\na\nb\nc\n")]
    status, output, errors = run(*command, "-o", "max_retries", "0")
    first, unfit, busy = objects(output)
    assert status == 1 and "failed: 2" in errors and "0.10000000000000000001}," in output
    assert [(row["index"], row["reused"]) for row in (first, busy)] == [(0, False), (2, False)]
    assert (first["input"], first["ok"], first["json"]) == ({"text": "a"}, True, {"n": 0.1})
    assert float(first["cost"]["total"]) > 0 and first["error"] is None
    assert (unfit["ok"], unfit["json"], unfit["error"]["type"]) == (False, None, "SchemaError")
    assert (busy["text"], busy["error"]["code"]) == (None, 503)
    answers["c"] = "{}"
    _, output, errors = run(*command)
    again = objects(output)
    summary = r"rows: 3, failed: 1, reused: 2; cost: \$[0-9.]+, for all of .rows.csv.gemini-map.db"
    assert re.match(f"gemini-ref: {summary}\n", errors)
    assert again[:2] == [first | {"reused": True}, unfit | {"reused": True}]
    assert again[2]["ok"] and len(gemini.requests) == 4


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ('{ Text } as {"a": {"b": 1}} {}', 'x as {"a": {"b": 1}} {}'),
        ('{{text}} {{"a": {text}}}', '{text} {"a": x}'),
    ],
)
def test_dry_run_shows_the_first_prompt_and_the_count(gemini, run, template, prompt):
    status, output, _ = run("map", template, saved("text\nx\ny\n"), "--dry-run")
    assert status == 0 and output.startswith(f"The first prompt:\n{prompt}\n\n2 rows: ")
    assert output.endswith("Nothing was sent.\n")
    assert not gemini.requests and not list(Path().glob(".*"))


@pytest.mark.parametrize(
    "arguments",
    [
        ["Classify", "rows.csv"],
        ["{text}", "missing.csv"],
        ["{text}", "rows.csv", "--encoding", "klingon"],
        ["{text}", "rows.csv", "--max-cost", "five"],
        ["{text}", "rows.csv", "--journal", "rows.csv"],
        ["{text}", "rows.csv", "--cancel"],
        ["{text}", "rows.csv", "--no-wait"],
        ["{text}", "rows.csv", "--limit", "0"],
        ["{text}", "rows.csv", "-o", "model", "gemini-3.6-flash"],
        ["{text}", "rows.csv", "-o", "concurrency", "2"],
        ["{text}", "rows.csv", "-o", "temperature", "1", "--output", "out.csv"],
        ["{text}", "rows.csv", "--batch", "--no-journal", "--output", "out.csv"],
        ["{text}", "rows.csv", "--output", "./rows.csv"],
        ["{text}", "rows.csv", "--output", "j.db", "--journal", "j.db"],
        ["{text}", "rows.csv", "--output", "missing/out.csv"],
        ["{text}", "rows.csv", "--output", "out.xlsx"],
        ["Sum up", "--each", "*.csv", "--output", "rows.csv"],
        ["{id}", "rows.csv", "--format", "lines"],
        ["{text}", "--each", "rows.csv"],
        ["Sum up", "--each", "rows.csv", "missing.pdf"],
        ["Sum up", "rows.csv", "--each", "rows.csv"],
    ],
)
def test_a_mistake_in_the_command(gemini, run, arguments):
    saved(CLEAN)
    assert run("map", *arguments)[:2] == (2, "") and not gemini.requests
    assert Path("rows.csv").read_bytes() == CLEAN.encode()


def test_a_row_with_nothing_to_ask_about_is_not_bought(gemini, run):
    status, output, errors = run("map", "Classify: {text}", saved("id,text\n1,a\nTotal,\n"))
    assert "failed: 1" in run("map", "Classify: {text}", "rows.csv", "-q")[2]
    assert status == 1 and len(gemini.requests) == 1 and "1 could not be sent" in errors
    assert "'text' is empty" in objects(output)[1]["error"]["message"]


def test_each_attaches_one_file_to_each_row(gemini, run):
    files = [saved(b"%PDF-1", "a.pdf"), saved("", "empty.txt"), saved("print()", "b.py")]
    status, output, _ = run("map", "Review {file}", "--each", *files, "--concurrency", "1")
    assert status == 1 and [row["ok"] for row in objects(output)] == [True, False, True]
    assert objects(output)[0]["input"] == {"file": "a.pdf"}
    parts = gemini.requests[0].body["contents"][0]["parts"]
    assert parts[1]["inlineData"]["mimeType"] == "application/pdf"
    assert parts[2] == {"text": "Review a.pdf"}


def test_a_file_is_one_row_however_it_is_spelt(gemini, run):
    os.mkdir("in")
    path = saved(b"%PDF-1", os.path.join("in", "a.pdf"))
    spellings = [path, os.path.join(".", path), os.path.abspath(path), os.path.join("in", "*.pdf")]
    assert len(objects(run("map", "Sum up", "--each", *spellings)[1])) == 1
    for spelling in spellings:
        assert objects(run("map", "Sum up", "--each", spelling)[1])[0]["reused"]
    for spelling in spellings[:2]:
        run("map", "Sum up {file}", "--each", spelling)
    assert [request.prompt.splitlines()[-1] for request in gemini.requests] == [
        "Sum up",
        f"Sum up {path}",
    ]


def test_each_can_be_repeated_and_takes_a_uri_as_it_is(run):
    uris = ["gs://bucket/a/b.pdf", "gs://bucket/a//b.pdf"]
    output = run("map", "Sum up {file}", "--each", uris[0], "--each", uris[1], uris[0])[1]
    assert [row["input"]["file"] for row in objects(output)] == uris


def test_a_dry_run_names_the_first_file_and_uploads_none(gemini, run):
    saved(b"%PDF-1".ljust(_attachments._UPLOAD_ABOVE + 1), "a.pdf")
    status, output, _ = run("map", "Sum up", "--each", "a.pdf", "--dry-run")
    assert status == 0 and output.startswith("The first prompt:\n[a.pdf]\nSum up\n\n1 row: ")
    assert not gemini.requests


def test_a_file_with_a_long_name_keeps_the_journal_that_earlier_releases_gave_it(run):
    assert run("map", "{text}", saved("a", "x" * 60 + ".txt"))[0] == 0
    assert [path.name for path in Path().glob(".*")] == [f".{'x' * 50}.gemini-map.db"]


def test_each_reads_text_in_the_encoding_that_is_named(gemini, run):
    assert run("map", "Read", "--each", saved(b"caf\xe9", "a.txt"), "--encoding", "cp1252")[0] == 0
    assert "Y2Fmw6k" in json.dumps(gemini.requests[0].body)  # "café" as UTF-8, in base64.


@pytest.mark.parametrize(
    "command",
    [
        ["Sum up", "--each", "./a.txt", "in/a.txt"],
        ["{n} {tags}", "rows.jsonl"],
        ["{text}", "rows.csv", "--max-tokens", "500"],
    ],
)
def test_a_journal_of_release_0_2_0_is_not_bought_again(gemini, run, command):
    shutil.copytree(ROOT / "tests" / "stored" / "map-0.2.0", ".", dirs_exist_ok=True)
    status, output, _ = run("map", *command, "--journal", "journal.db")
    assert status == 0 and [row["reused"] for row in objects(output)] == [True, True]
    assert not gemini.requests


def test_a_batch_that_knows_a_file_by_its_path_as_0_2_0_did_is_not_sent_again(gemini, client, run):
    gemini.store.batches.faults.hold = True
    path = os.path.join(".", saved(b"%PDF-1", "a.pdf"))
    contents = [f"File: {path}\n", Path(path), "Sum up"]
    with client.map("gemini-3.8-flash", [contents], journal="job.db", batch=True):
        pass
    command = ["map", "Sum up", "--each", path, "--journal", "job.db", "--batch", "--dry-run"]
    assert "1 waiting, 0 to buy" in run(*command)[1]


def test_concurrency_rows_are_in_flight_together(gemini, run):
    together = threading.Barrier(12, timeout=20)
    gemini.answer_with(lambda request: str(together.wait()))
    assert run("map", "{text}", "--concurrency", "12", stdin=b"a\n" * 12)[0] == 0


def test_dry_run_prints_the_plan_and_needs_no_key(gemini, run, monkeypatch):
    command = ["map", "{text}", saved("id,text\n1,a\n2,\n3,c\n4,d\n"), "--max-tokens", "1000"]
    assert "Expected cost: not known" in run(*command, "--dry-run")[1]
    assert len(objects(run(*command, "--limit", "1")[1])) == 1
    monkeypatch.delenv("GEMINI_API_KEY")
    status, output, _ = run(*command, "--dry-run", "--output", "out.csv")
    assert status == 0 and "4 rows: 1 reused, 1 failed, 0 waiting, 2 to buy." in output
    expected, highest = map(Decimal, re.findall(r"\$([0-9.]+)", output))
    assert 0 < expected < highest and len(gemini.requests) == 1 and not os.path.exists("out.csv")
    assert "1 row: 1 reused" in run(*command, "--dry-run", "--limit", "1")[1]


@pytest.mark.parametrize(
    ("fault", "advice", "flags"),
    [
        ({"finish_reason": "MAX_TOKENS"}, "a higher --max-tokens", ["--max-tokens", "2000"]),
        ({"finish_reason": "RECITATION"}, "--retry-failed", ["--retry-failed"]),
        ({"text": "no JSON"}, "--retry-failed", ["--retry-failed"]),
        ({"code": 400}, "the same command", []),
    ],
)
def test_following_the_advice_buys_only_the_failed_row(gemini, run, fault, advice, flags):
    def answer(request):
        if request.prompt != "2":
            return "1"
        return gemini.error(**fault) if "code" in fault else gemini.reply(**{"text": "1", **fault})

    gemini.answer_with(answer)
    command = ["map", "{text}", saved("text\n1\n2\n3\n"), "--schema", "{}", "--max-tokens", "200"]
    status, _, errors = run(*command)
    assert status == 1 and f"; {advice} " in errors.splitlines()[-1]
    assert advice not in run(*command, "--no-journal")[2]  # It would buy every row again.
    gemini.answer_with(lambda request: "1")
    assert run(*command, *flags)[0] == 0
    assert [request.prompt for request in gemini.requests[6:]] == ["2"]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ([], ["--retry-failed"]),
        (["--max-tokens", "65536"], ["--retry-failed"]),
        (["-m", "gemini-4-argon"], ["--max-tokens", "100000"]),
        (["--tables", ".", "--max-tokens", "50"], ["--retry-failed"]),
    ],
)
def test_a_higher_budget_is_advised_only_if_the_model_has_one(gemini, run, flags, advice):
    rows = [{"id": FLASH, "output_limit": 50}]
    saved(json.dumps({"format": 1, "extends": "bundled", "rows": rows}), "models.json")
    gemini.reply("cu", finish_reason="MAX_TOKENS")
    command = ["map", "{text}", saved("text\na\n"), *flags]
    _, output, errors = run(*command)
    assert re.findall(r"--[\w-]+| -t\b", output + errors) == advice[:1]
    assert run(*command, *advice)[0] == 0


def test_an_answer_that_an_error_follows_is_not_ok_and_needs_retry_failed(gemini, run):
    answer = {"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "STOP"}]}
    events = [answer, {"error": {"code": 500, "status": "INTERNAL", "message": "late"}}]
    gemini.raw(Response([f"data: {json.dumps(event)}\n\n".encode() for event in events]))
    command = ["map", "{text}", saved("text\na\n")]
    _, output, errors = run(*command)
    [row] = objects(output)
    assert (row["ok"], row["text"], row["error"]["code"]) == (False, "a", 500)
    assert "--retry-failed" in errors and run(*command, "--retry-failed")[0] == 0


def test_the_cap_stops_it_and_a_higher_one_goes_on(gemini, run):
    command = ["map", "{text}", saved("text\na\nb\nc\n"), "--max-cost"]
    status, output, errors = run(*command, "0.0000001")
    assert status == 1 and len(objects(output)) == 1 and "Left: 2" in errors
    assert "a higher --max-cost goes on" in errors and "the same command" not in errors
    assert run(*command, "5")[0] == 0 and len(gemini.requests) == 3


def test_a_low_cap_names_the_flag_that_lets_more_rows_run(run):
    command = ["map", "{text}", saved("text\n" + "a\n" * 9), "--max-cost", "0.1", "--no-journal"]
    assert run(*command)[2].count("--max-tokens") == 1
    assert "--max-tokens" not in run(*command, "--max-tokens", "100")[2]


def test_after_a_fault_the_same_command_goes_on(gemini, run):
    gemini.reply("a")
    gemini.error(401)
    command = ["map", "{text}", saved(CLEAN), "--concurrency", "1"]
    status, _, errors = run(*command)
    assert status == 1 and "the same command goes on" in errors
    assert run(*command)[0] == 0 and [request.prompt for request in gemini.requests] == list("abb")


def test_a_closed_pipe_stops_the_buying(gemini, run):
    reader_left = threading.Event()
    gemini.answer_with(lambda request: str(request.prompt == "0" or reader_left.wait(30)))
    rows = saved("\n".join(map(str, range(3000))), "rows.txt")
    command = [sys.executable, "-m", "gemini_ref", "map", "{text}", rows, "--concurrency", "2"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.stdout.close()
        reader_left.set()
        assert child.wait(30) == 141
    bought = len(gemini.requests)
    assert bought < 200 and f"{bought} reused" in run("map", "{text}", rows, "--dry-run")[1]


def test_a_pipe_gets_the_exact_rows_and_only_the_journal_is_left(run):
    command = [sys.executable, "-m", "gemini_ref", "map", "{text}", saved('text\n"é\n😀"\nb\n')]
    output = subprocess.run(command, capture_output=True, timeout=60, check=True).stdout
    assert b"\r" not in output and [row["text"] for row in objects(output)] == ["é\n😀", "b"]
    assert sorted(os.listdir()) == [".rows.csv.gemini-map.db", "rows.csv"]


@pytest.fixture
def clock(monkeypatch):
    """Make standard error a terminal, and return the bar's clock, which stands still."""
    clock = SimpleNamespace(now=1000, monotonic=lambda: clock.now)
    monkeypatch.setattr(_meter, "time", clock)
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda self: self is sys.stderr)
    monkeypatch.setenv("COLUMNS", "100")
    return clock


def test_the_bar_shows_the_cost_and_the_time_left_at_the_pace_of_bought_rows(gemini, run, clock):
    def answer(request):
        if request.prompt == "d":
            until(lambda: "3/4" in sys.stderr.getvalue())
        clock.now += 60
        reason = "RECITATION" if request.prompt == "b" else "STOP"
        return gemini.reply("Hi", finish_reason=reason, usage=counts(1_000_000, 0))

    gemini.answer_with(answer)
    command = ["map", "{text}", "-m", "gemini-3.5-flash-lite", "--concurrency", "1"]
    assert "[####################] 1/1, $0.3000, 0:00:00 left" in run(*command, stdin=b"a")[2]
    errors = run(*command, stdin=b"a\nb\nc\nd")[2]
    assert "[###############     ] 3/4, 1 failed, $0.9000, 0:01:00 left" in errors
    assert "Batch" not in errors


def test_the_bar_of_a_batch_shows_how_long_it_has_waited(gemini, run, clock):
    def answer(request):
        clock.now += 90
        return gemini.reply("Hi", usage=counts(1_000_000, 0))

    gemini.answer_with(answer)
    errors = run("map", "{text}", "-m", "gemini-3.5-flash-lite", "--batch", stdin=b"a\nb")[2]
    assert "it is safe to stop" in errors and "[                    ] 0/2" in errors
    assert "[####################] 2/2, $0.3000, waited 0:03:00" in errors


def test_no_rows_have_no_bar(run, clock):
    assert run("map", "{text}", "--no-journal") == (
        0,
        "",
        "rows: 0, failed: 0, reused: 0; cost: $0\n",
    )


def test_batch_and_cancel(gemini, client, run):
    command = ["map", "{text}", saved("text\na\nb\n"), "--batch", "--journal", "job.db"]
    with client.map("gemini-3.8-flash", ["a", "b"], journal="job.db", batch=True):
        pass
    told = "unfinished batches of job.db that were told to stop: 1\n"
    assert run(*command, "--cancel") == (0, "", told)
    status, output, _ = run(*command)
    assert status == 0 and [row["text"] for row in objects(output)] == ["a", "b"]
    assert [b.state for b in gemini.store.batches.made.values()] == ["CANCELLED", "SUCCEEDED"]


def test_a_cancel_that_is_refused_keeps_the_batch_until_it_is_given_up(gemini, run):
    batches = gemini.store.batches
    batches.faults.hold = True
    command = ["map", "{text}", saved(CLEAN), "--batch"]
    status, _, errors = run(*command, "--no-wait")
    assert status == 75 and "yet to answer 2 " in errors and "waiting for" not in errors
    for flag in "--cancel", "--give-up":
        assert run(*command, flag, "--dry-run")[0] == 2
    [batch] = batches.made.values()
    assert batch.ended is None
    status, _, errors = run(*command[:-1])
    assert status == 2 and "--batch" in errors

    batches.made.clear()  # As another project's key sees it.
    status, _, errors = run(*command, "--cancel")
    assert status == 1 and "--give-up" in errors and "2 waiting" in run(*command, "--dry-run")[1]
    assert run(*command, "--cancel", "--give-up")[0] == 0
    assert "2 to buy" in run(*command, "--dry-run")[1]


def test_the_demo_stops_a_job_and_resumes_it(gemini, client, capsys):
    from gemini_ref.cli import demo

    assert demo._resumed_job(gemini, client)
    output = capsys.readouterr().out
    assert "JobStopped" in output and "40 requests for 40 rows" in output
