"""`gemini-ref map`, and the demo's job."""

import json
import sys
from pathlib import Path

import pytest

TEMPLATE = "Classify {id}: {text}"
CLEAN = 'id,text,due_date\n1,"Café, {id}\nand ""more""",May\n2,b;c,\n'
ROWS = [
    {"id": "1", "text": 'Café, {id}\nand "more"', "due_date": "May"},
    {"id": "2", "text": "b;c", "due_date": ""},
]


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
    assert list(first) == ["input", "ok", "text", "json", "error", "cost"]
    assert (first["input"], first["ok"], first["json"]) == ({"text": "a"}, True, {"n": 0.1})
    assert float(first["cost"]["total"]) > 0 and first["error"] is None
    assert (unfit["ok"], unfit["json"], unfit["error"]["type"]) == (False, None, "SchemaError")
    assert (busy["text"], busy["error"]["code"]) == (None, 503)
    answers["c"] = "{}"
    again = objects(run(*command)[1])
    assert again[:2] == [first, unfit] and again[2]["ok"] and len(gemini.requests) == 4


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN, []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace("\n", "\r").rstrip(), []),
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        ('sep=;\nid;text;due_date\n1;"Café, {id}\nand ""more""";May\n2;"b;c";\n', []),
        ('id\ttext\tdue_date\n1\t"Café, {id}\nand ""more"""\tMay\n2\tb;c\t\n', []),
        ('Open "tickets,,\nText, id\n\n' + CLEAN + ",,\n\n", []),
        (CLEAN.replace("id,text,due_date", ' ID , "Text",Due Date'), []),
        (CLEAN.replace("May\n", "May,,\n\nid,text,due_date\n"), []),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_result(run, content, flags):
    status, output, _ = run("map", TEMPLATE, saved(content), *flags)
    assert status == 0 and [row["input"] for row in objects(output)] == ROWS
    assert objects(output)[0]["text"] == 'Classify 1: Café, {id}\nand "more"'


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "one, two\r\n\r\ntext\n {x} \n", ["one, two", "text", "{x}"]),
        ("a.csv", 'text\none, two\n"a ""b"""\nx, text, y\n', ["one, two", 'a "b"', "x, text, y"]),
        ("a.csv", "Text\nid,text\n1,a\n", ["a"]),
        ("a.tsv", 'id\ttext\n1\t"Hi" she said\n2\t"open\n', ['"Hi" she said', '"open']),
        (
            "a.jsonl",
            '\ufeff{"Text": 1.10}\n\n{"text": [null]}\n{"text": {"a": NaN}}',
            ["1.10", "[null]", '{"a": null}'],
        ),
        ("-", '{"text": "a\u2028b"}\n', ["a\u2028b"]),
        ("-", "id;text\n1;a\n", ["a"]),
        ("-", "a,b\nc\n", ["a,b", "c"]),
        ("a.csv", "id,text\n", []),
        ("a.csv", "", []),
    ],
)
def test_each_format(run, name, content, expected):
    files = [] if name == "-" else [saved(content, name)]
    status, output, _ = run("map", "<{text}>", *files, stdin=content.encode())
    shown = [json.loads(line)["text"] for line in output.split("\n") if line]
    assert status == 0 and shown == [f"<{text}>" for text in expected]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "a.csv",
            "A title\nid,body\n1,a\n2,b\n",
            "line 2: there is no column 'text', only 'id', 'body'",
        ),
        ("a.csv", 'id,text\n1,"a\nb"\n2,c,d\n', "line 4: it has 3 cell"),
        ("a.csv", "id,text\n1,a\n2\n", "line 3: it has 1 cell"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quote is not closed"),
        ("a.csv", "text,Text\na,b\n", "two columns"),
        ("a.csv", "id,text\n1,a\n2,é\n".encode("cp1252"), "line 3: this is not utf-8 text"),
        ("a.csv", "id,text\n".encode("utf-16"), "--encoding"),
        ("a.xlsx", b"PK\x03\x04...", "save the sheet as CSV"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2: each line must be a JSON object"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "line 2: no field is 'text'"),
        ("a.json", '[{"text": "a"}]', "line 1: each line must be a JSON object"),
        ("a.txt", "Hello\nid,text\n1,a\n", "--format"),
    ],
)
def test_a_fault_is_reported_before_anything_is_bought(gemini, run, name, content, words):
    status, output, errors = run("map", "{text}", saved(content, name))
    assert (status, output, gemini.requests) == (2, "", []) and words in errors


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ('{ Text } as {"a": {"b": 1}} {}', 'x as {"a": {"b": 1}} {}'),
        ('{{text}} {{"a": {text}}}', '{text} {"a": x}'),
    ],
)
def test_dry_run_shows_the_first_prompt_and_the_count(gemini, run, template, prompt):
    status, output, _ = run("map", template, saved("text\nx\ny\n"), "--dry-run")
    assert status == 0 and f"\n{prompt}\n" in output and "2 rows" in output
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
    status, output, _ = run("map", "Classify: {text}", saved("id,text\n1,a\nTotal,\n"))
    assert status == 1 and len(gemini.requests) == 1
    assert "'text' is empty" in objects(output)[1]["error"]["message"]


def test_each_attaches_one_file_to_each_row(gemini, run):
    files = [saved(b"%PDF-1", "a.pdf"), saved("", "empty.txt"), saved("print()", "b.py")]
    status, output, _ = run("map", "Review {file}", "--each", *files, "--concurrency", "1")
    assert status == 1 and [row["ok"] for row in objects(output)] == [True, False, True]
    assert objects(output)[0]["input"] == {"file": "a.pdf"}
    parts = gemini.requests[0].body["contents"][0]["parts"]
    assert parts[1]["inlineData"]["mimeType"] == "application/pdf"
    assert parts[2] == {"text": "Review a.pdf"}


def test_generated_media_and_sources_are_not_dropped(gemini, run):
    image = {"inlineData": {"mimeType": "image/png", "data": "AAEC"}}
    gemini.reply("Here", parts=[image], sources={"Here": "https://example.com/a"})
    [row] = objects(run("map", "{text}", "--no-journal", stdin=b"a\n")[1])
    assert row["media"] == [{"mime_type": "image/png", "data": "AAEC"}]
    assert row["sources"][0]["uri"] == "https://example.com/a" and not list(Path().iterdir())


def test_the_cap_stops_it_and_says_how_to_go_on(run):
    status, output, errors = run("map", "{text}", "--max-cost", "0.0000001", stdin=b"a\nb\nc\n")
    assert status == 1 and len(objects(output)) == 1
    assert "Left: 2" in errors and "the same command" in errors


def test_a_terminal_shows_a_bar_with_the_cost_and_the_time_left(run, monkeypatch):
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda self: self is sys.stderr)
    errors = run("map", "{text}", stdin=b"a\n")[2]
    assert "[####################] 1/1, $0.0000, 0 s left" in errors


def test_batch_and_cancel(gemini, client, run):
    command = ["map", "{text}", saved("text\na\nb\n"), "--batch", "--journal", "job.db"]
    with client.map("gemini-3.8-flash", ["a", "b"], journal="job.db", batch=True):
        pass
    assert run(*command, "--cancel")[:2] == (0, "")
    status, output, _ = run(*command)
    assert status == 0 and [row["text"] for row in objects(output)] == ["a", "b"]
    assert [b.state for b in gemini.store.batches.made.values()] == ["CANCELLED", "SUCCEEDED"]


def test_the_demo_stops_a_job_and_resumes_it(gemini, client, capsys):
    from gemini_ref.cli import demo

    assert demo._resumed_job(gemini, client)
    output = capsys.readouterr().out
    assert "JobStopped" in output and "40 requests for 40 rows" in output
