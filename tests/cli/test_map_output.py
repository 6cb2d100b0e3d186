"""What `gemini-ref map` writes: its JSON rows, and the file of --output."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from decimal import Decimal
from pathlib import Path

import pytest

SCHEMA = json.dumps({"properties": {"id": {}, "score": {}, "tags": {}, "ok": {}}})


@pytest.fixture(autouse=True)
def echo(gemini):
    gemini.answer_with(lambda request: request.prompt)


def objects(text):
    return [json.loads(line) for line in text.split("\n") if line]


def table(separator=","):
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open("out.csv", newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter=separator))


@pytest.mark.parametrize("finish_reason", ["STOP", "MAX_TOKENS"])
def test_a_row_shows_a_reply_as_ask_does(gemini, run, finish_reason):
    sources = {"Here": "https://example.com/a"}
    gemini.answer_with(lambda _: gemini.reply("Here", sources=sources, finish_reason=finish_reason))
    asked = json.loads(run("ask", "a", "--json")[1])
    same = asked.keys() - {"resume_file", "billing", "raw", "error"}
    for _ in "bought", "reused":
        [row] = objects(run("map", "{text}", stdin=b"a")[1])
        assert {name: row[name] for name in same} == {name: asked[name] for name in same}
        assert row["citations"] and row["raw"]["candidates"] == asked["raw"]["candidates"]


def test_generated_media_are_not_dropped(gemini, run):
    gemini.reply("Here", parts=[{"inlineData": {"mimeType": "image/png", "data": "AAEC"}}])
    [row] = objects(run("map", "{text}", "--no-journal", stdin=b"a\n")[1])
    assert row["media"] == [{"mime_type": "image/png", "data": "AAEC"}]
    assert not list(Path().iterdir())


ODD_ANSWERS = [
    '"\\ud800"',
    '"\x9b2J"',
    "1e999",
    "9" * 5000,
    "[" * 700 + "]" * 700,
    "\ufeff1",
    "NaN",
]


@pytest.mark.parametrize("flags", [[], ["--output", "out.jsonl"], ["--output", "out.csv"]])
def test_no_row_stops_the_others(gemini, run, flags):
    broken_media = [{"inlineData": {"mimeType": "image/png", "data": "?"}}]
    answers = [*ODD_ANSWERS, f'{{"tags": {ODD_ANSWERS[4]}}}', None, "1"]
    gemini.answer_with(
        lambda request: answers[int(request.prompt)] or gemini.reply("1", parts=broken_media)
    )
    records = [json.dumps({"text": n, "note": "\ud800"}) for n in range(len(answers))]
    records.insert(0, f'{{"text": 2, "deep": {ODD_ANSWERS[4]}}}')
    Path("in.jsonl").write_text("\n".join(records))
    output = run("map", "{text}", "in.jsonl", "--schema", SCHEMA, *flags)[1]
    if "out.csv" in flags:
        assert len(table()) == len(records) + 1 and table()[-1][-3] == "true"
    else:
        lines = (Path("out.jsonl").read_text("utf-8") if flags else output).split("\n")
        assert len(lines) == len(records) + 1 and json.loads(lines[-2])["json"] == 1
        assert all(line.startswith(f'{{"index": {n}, ') for n, line in enumerate(lines[:-1]))


def test_a_row_that_cannot_be_shown_has_its_text_in_its_error(gemini, run):
    gemini.reply("Paid for", parts=[{"inlineData": {"mimeType": "image/png", "data": "?"}}])
    status, output, _ = run("map", "{text}", stdin=b"a")
    [row] = objects(output)
    assert (status, row["ok"]) == (1, False) and row["error"]["message"].endswith("was: Paid for")


def test_redirected_on_windows_the_rows_are_ascii(run, monkeypatch):
    from gemini_ref.cli import _terminal

    monkeypatch.setattr(_terminal, "os", type("os", (), {**vars(os), "name": "nt"}))
    output = run("map", "{text}", "--format", "json", stdin='{"text": "é😀", "é": 1.10}'.encode())[
        1
    ]
    assert output.isascii() and objects(output)[0]["text"] == "é😀" and "1.10" in output


def test_a_csv_has_the_inputs_columns_then_the_answer(gemini, run):
    answers = {"a": '{"id": 7, "score": 0.50, "tags": ["é"], "ok": null}', "b": "no JSON"}
    gemini.answer_with(lambda request: answers[request.prompt])
    Path("in.csv").write_text("Report\nID,Ticket Text,,Cost\n1,a,x,9\n2,b\n")
    status, output, _ = run(
        "map", "{ticket_text}", "in.csv", "--schema", SCHEMA, "--output", "out.csv"
    )
    header, good, unfit = table()
    assert (status, output) == (1, "")
    assert header[:4] == ["ID", "Ticket Text", "", "Cost"]
    assert header[4:] == ["answer_id", "score", "tags", "answer_ok", "ok", "error", "answer_cost"]
    assert good[:-1] == ["1", "a", "x", "9", "7", "0.50", '["é"]', "", "true", ""]
    assert unfit[:-2] == ["2", "b", *[""] * 6, "false"] and unfit[-2].endswith("was: no JSON")
    assert Decimal(good[-1]) > 0 and "E" not in good[-1]


def test_a_text_follows_its_error_only_if_no_column_shows_it(run):
    def errors(*flags):
        run("map", "{n}", "--output", "out.csv", *flags, stdin=b"id,n\n1,5\n2,\n")
        return [row[-2] for row in table()[1:]]

    unsent = "nothing was sent, since 'n' is empty in this row"
    assert errors() == ["", unsent]
    assert errors("--schema", SCHEMA) == ["it has no fields. The answer was: 5", unsent]


def test_fields_that_the_schema_does_not_list_are_not_lost(run):
    schema = '{"properties": {"a": {}}, "additionalProperties": true}'
    flags = ["--format", "lines", "--schema", schema, "--output", "out.csv"]
    run("map", "{text}", *flags, stdin=b'{"a": 1, "b": 2}')
    assert [row[1:3] for row in table()] == [["a", "answer"], ["1", '{"a": 1, "b": 2}']]


def test_semicolons_come_back_with_decimal_commas(gemini, run):
    gemini.reply('{"score": -1.5, "id": "1.5"}')
    Path("in.csv").write_text("n;text\n2,5;a\n")
    run("map", "{text}", "in.csv", "--schema", SCHEMA, "--output", "out.csv")
    row = table(";")[1]
    assert row[:4] == ["2,5", "a", "1.5", "-1,5"] and row[-1].startswith("0,0")


def test_no_text_runs_as_a_formula(run):
    formulas = ["=1+1", "+A1", "-1+A1", "@SUM(1)", "\t=1", "\r=1", " =1", "\uff1d1"]
    texts = ["-5", "-1.5e3", 'a,"=1"\n=2', "é"]
    Path("in.json").write_text(json.dumps([{"text": t, "=x": 1} for t in formulas + texts]))
    run("map", "{text}", "in.json", "--output", "out.csv")
    header, *rows = table()
    assert header == ["text", "'=x", "answer", "ok", "error", "cost"]
    for column in 0, 2:
        assert [row[column] for row in rows] == ["'" + text for text in formulas] + texts


def test_a_cell_that_excel_would_spill_is_cut_and_says_so(gemini, run):
    gemini.reply("😀" * 20_000)
    errors = run("map", "{text}", "--output", "out.csv", "-q", stdin=b"a")[2]
    cell = table()[1][1]
    assert 32_760 < len(cell.encode("utf-16-le")) / 2 <= 32_767 and "cut to fit" in cell
    assert "cut to fit" in errors
    assert objects(run("map", "{text}", stdin=b"a")[1])[0]["text"] == "😀" * 20_000
    run("map", "{text}", "--output", "out.csv", stdin=b"b" * 32_767)
    assert table()[1][1] == "b" * 32_767
    run("map", "{text}", "--output", "out.csv", stdin=b"b" * 32_768)
    assert len(table()[1][1]) == 32_767 and "cut to fit" in table()[1][1]


def test_a_stopped_job_writes_every_row_with_every_answer_that_it_has(gemini, run):
    run("map", "{text}", stdin=b"d\nb")
    gemini.error(401)
    command = ["map", "{text}", "--output", "out.jsonl", "--concurrency", "1"]
    assert run(*command, stdin=b"a\nb\nc\nd")[:2] == (1, "")
    rows = objects(Path("out.jsonl").read_text())
    assert [(row["index"], row["text"]) for row in rows] == list(enumerate([None, "b", None, "d"]))
    assert [row["ok"] for row in rows] == [False, True, False, True] and rows[2]["error"]
    assert [row["reused"] for row in rows] == [False, True, False, True]


def test_a_limit_takes_no_answer_out_of_the_output(gemini, run):
    run("map", "{text}", stdin=b"c")
    assert run("map", "{text}", "--limit", "1", "--output", "out.csv", stdin=b"a\nb\nc")[0] == 0
    assert [row[1] for row in table()[1:]] == ["a", "", "c"] and len(gemini.requests) == 2


@pytest.mark.parametrize("flags", [[], ["--no-journal"]])
def test_ctrl_c_writes_the_rows_that_finished_behind_a_slow_one(gemini, run, flags):
    over = threading.Event()

    def answer(request):
        if request.prompt == "c":  # The same worker has saved b.
            signal.raise_signal(signal.SIGINT)
        return str(request.prompt == "b" or over.wait(30))

    gemini.answer_with(answer)
    command = ["map", "{text}", "--output", "out.jsonl", "--concurrency", "2", *flags]
    status = run(*command, stdin=b"a\nb\nc")[0]
    over.set()
    rows = objects(Path("out.jsonl").read_text())
    assert status == 130 and [row["ok"] for row in rows] == [False, True, False]
    assert not any(row["reused"] for row in rows)


def test_ctrl_c_while_a_row_is_written_leaves_it_whole_and_once(run, monkeypatch):
    class Interrupted(io.BytesIO):
        def write(self, line):
            if b'"b"' in line and not interrupts:
                interrupts.append(super().write(line[:20]))
                raise KeyboardInterrupt
            return super().write(line)

    interrupts = []
    monkeypatch.setattr(tempfile, "TemporaryFile", Interrupted)
    assert run("map", "{text}", "--output", "out.jsonl", stdin=b"a\nb")[0] == 130
    assert [row["text"] for row in objects(Path("out.jsonl").read_text())] == ["a", "b"]


def test_the_old_file_stays_until_the_new_one_is_whole(gemini, run):
    Path("out.csv").write_text("old")
    gemini.answer_with(lambda request: Path("out.csv").read_text())
    command = ["map", "{text}", "--output", "out.csv", "--concurrency", "1", "--no-journal"]
    assert run(*command, "-o", "max_retries", "-1", stdin=b"a")[0] == 2
    assert run(*command, stdin=b"a\nb")[0] == 0
    assert [row[1] for row in table()[1:]] == ["old", "old"] and os.listdir() == ["out.csv"]


def test_a_new_output_has_the_permissions_of_any_new_file(run):
    Path("plain").touch()
    run("map", "{text}", "--output", "out.csv", stdin=b"a")
    assert os.stat("out.csv").st_mode == os.stat("plain").st_mode


def test_the_output_does_not_replace_a_file_that_the_shell_opened_as_input(run):
    Path("in.csv").write_text("id,text\n1,a\n")
    command = [sys.executable, "-m", "gemini_ref", "map", "{id} {text}", "--output", "in.csv"]
    with open("in.csv") as source:
        done = subprocess.run(command, stdin=source, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "name another file with --output" in done.stderr
    assert Path("in.csv").read_text() == "id,text\n1,a\n"
