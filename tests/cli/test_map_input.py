"""What `gemini-ref map` reads: exactly the rows that were written, or a refusal."""

import csv
import io
import json
import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemini_ref import InvalidRequest
from gemini_ref.cli import _rows, main

TEMPLATE = "Classify {id}: {text}"
CLEAN = 'id,text,due_date\n1,"Café, {id}\nand ""more""",May\n2,b;c,\n'
ROWS = [
    {"id": "1", "text": 'Café, {id}\nand "more"', "due_date": "May"},
    {"id": "2", "text": "b;c", "due_date": ""},
]
STRAY_QUOTES = 'id\ttext\n1\t"Best ever\n2\tfine\n3\tthe 55"\n'


@pytest.fixture
def ask(gemini, run):
    """Run `map` on a file, or on a pipe if its name is "-". Each answer is its own prompt."""
    gemini.answer_with(lambda request: request.prompt)

    def ask(template, name, content, *flags):
        data = content if isinstance(content, bytes) else content.encode()
        Path(name).write_bytes(data)
        status, output, errors = run("map", template, name, *flags, stdin=data)
        return status, [json.loads(line) for line in output.split("\n") if line], errors

    return ask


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
        ('"Open tickets,,\nText, by id\n\n' + CLEAN + ",,\n\n", []),
        (CLEAN.replace("id,text,due_date", ' ID , "Text",Due Date'), []),
        (CLEAN.replace("May\n", "May,\n\n").replace("b;c,", " b;c ,,"), []),
        (CLEAN.replace("b;c,", "b;c"), []),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_result(ask, content, flags):
    status, rows, _ = ask(TEMPLATE, "rows.csv", content, *flags)
    assert status == 0 and [row["input"] for row in rows] == ROWS
    assert rows[0]["text"] == 'Classify 1: Café, {id}\nand "more"'


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "one, two\r\n\r\ntext\n {x} \n", ["one, two", "text", "{x}"]),
        ("a.csv", 'text\none, two\n"a ""b"""\nx, text, y\n', ["one, two", 'a "b"', "x, text, y"]),
        ("a.csv", "id,text\n1,text\n2,b\n", ["text", "b"]),
        ("a.csv", 'id,text\n1, "  if x:\n    go()\n" \n', ["  if x:\n    go()\n"]),
        ("a.csv", "Tickets, May\nid,text\n1,a\n", ["a"]),
        ("a.csv", "Tickets\nid,text\n1,text\n2,b\n", ["text", "b"]),
        ("a.csv", "id,text\n1,---\n--,--\n", ["---", "--"]),
        ("a.csv", "text\n-\ntext\n", ["-", "text"]),
        ("a.csv", "text,a,b\nWhich is first?,a,b\n", ["Which is first?"]),
        ("a.csv", "text\na\tb\n", ["a\tb"]),
        ("a.csv", "id;text;note, text\n1;a;b\n", ["a"]),
        ("a.tsv", '"id"\t"text"\n"1"\t"a"\n', ["a"]),
        ("a.json", '{"Text": "a", "text": "b"}', ["b"]),
        ("a.txt", "one\ntext\n", ["one", "text"]),
        ("a.csv", "\ttext\n0\ta\n", ["a"]),
        ("a.tsv", 'id\ttext\n1\t"Hi" she said\n2\t"open\n', ['"Hi" she said', '"open']),
        ("a.tsv", 'id\ttext\n1\t"a, b"\n2\t"c ""d"""\n', ["a, b", 'c "d"']),
        (
            "a.jsonl",
            '\ufeff{"Text": 1.10}\n\n\ufeff{"text": [null]}\n{"text": {"a": NaN}}',
            ["1.10", "[null]", '{"a": null}'],
        ),
        ("a.json", '[\n {"text": "a\u2028b"},\n {"text": 1e999}\n]\n', ["a\u2028b", "1e999"]),
        ("a.json", '{\n "text": "a"\n}\n[{"text": "b"}]', ["a", "b"]),
        ("-", "a,b\n[1] c\n[ ] d\n", ["a,b", "[1] c", "[ ] d"]),
        ("a.csv", "id,text\n", []),
        ("a.csv", "", []),
    ],
)
def test_each_format(ask, name, content, expected):
    status, rows, _ = ask("<{text}>", name, content)
    assert status == 0 and [row["text"] for row in rows] == [f"<{text}>" for text in expected]


@pytest.mark.parametrize("content", ["id;text\n1;a\n", '[{"id": 1, "text": "a"}]'])
def test_a_pipe_that_has_one_reading_needs_no_format(ask, content):
    assert [row["text"] for row in ask("{id} {text}", "-", content)[1]] == ["1 a"]


def test_a_field_of_a_field(ask):
    records = [{"User": {"name": "Ada"}}, {"user.name": "Bo", "user": {}}, {"user": None}]
    rows = ask("{n}{user.name}", "a.json", json.dumps([{"n": 1, **r} for r in records]))[1]
    assert [row["text"] for row in rows] == ["1Ada", "1Bo", "1"]
    for user, words in ({"id": 1}, "no field is 'name'; it has 'id'"), ("Ada", "not an object"):
        assert words in ask("{user.name}", "a.json", json.dumps({"user": user}))[2]


@pytest.mark.parametrize(
    ("name", "content", "readings"),
    [
        ("-", "id;text\n1;a\n", [["a"], ["id;text", "1;a"]]),
        ("-", "Title\ntext\na\n", [["a"], ["Title", "text", "a"]]),
        ("-", '{"text": "a"}\n', [["a"], ['{"text": "a"}']]),
        ("-", '[\n{"text": "a"}]', [["a"], ["[", '{"text": "a"}]']]),
        ("a.txt", "text\na\n", [["a"], ["text", "a"]]),
        ("a.txt", "Hello\nid\ttext\n1\ta\n", [["a"], ["Hello", "id\ttext", "1\ta"]]),
        ("a.txt", "Call, text, us\nA, b, c\n", [["b"], ["Call, text, us", "A, b, c"]]),
        (
            "a.tsv",
            STRAY_QUOTES,
            [["Best ever\n2\tfine\n3\tthe 55"], ['"Best ever', "fine", 'the 55"']],
        ),
        ("a.tsv", 'text\n"a\nb"\n', [["a\nb"], ['"a', 'b"']]),
        ("a.tsv", 'id\ttext\n1\t"Hi"\n', [["Hi"], ['"Hi"']]),
    ],
)
def test_two_readings_are_refused_and_each_format_that_is_named_gives_one(
    gemini, ask, name, content, readings
):
    status, rows, errors = ask("{text}", name, content)
    assert (status, rows, gemini.requests) == (2, [], [])
    for kind, expected in zip(re.findall(r"--format ([\w-]+)", errors), readings, strict=True):
        assert [
            row["text"] for row in ask("{text}", name, content, "--format", kind)[1]
        ] == expected


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "a.csv",
            "A title\nid,body\n1,a\n",
            "line 2: there is no column 'text', only 'id', 'body'",
        ),
        ("a.csv", 'id,text\n1,"a\nb"\n2,c,d\n', "line 4: it has 3 cell"),
        ("a.csv", "id,text,note\n1,a,\n2,b, c,\n", "line 3: it has 4 cell"),
        ("a.csv", "id,text\n1,a\n2\n", "line 3: it has 1 cell"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quote is not closed"),
        ("a.csv", '"text\n', "line 1: there is no column 'text', only '\"text'"),
        ("a.csv", "id,type,body\n1,text,a\n2,text,b\n3,image,c\n", "check the template's names"),
        ("a.csv", "id,type\n1,text\n2,text\n3,mail\n", "line 2: the columns could be"),
        ("a.csv", 'Text\nid,text\n1,"a, b"\n2,c\n', "line 1: the columns could be"),
        ("a.tsv", '\nid\ttext\tnote\n1\t"a,\tb"\n', "line 3: the quote in '\"a,' could open"),
        ("a.tsv", 'text\n"a,\nb"\n', "line 2: the quote in '\"a,' could open"),
        ("-", '{"text": "a"}', "line 1: this could be JSON"),
        ("-", "id\ttext\n", "line 1: this could be a header or a line of text; add --format tsv "),
        ("-", "id;text\n", "add --format csv "),
        ("a.csv", "text,Text\na,b\n", "two columns"),
        ("a.csv", "Text\nid,text\n1,a\n", "line 1: the columns could be ['Text'] or, from line 2"),
        ("a.csv", "a,text,b;text\n1,2,3;4\n", "the columns could be"),
        ("a.csv", "id,text\n1,a\n\ufeffid,text\n2,b\n", "line 3: it repeats the header"),
        ("a.csv", "id,text\n1,a\nText,ID\nb,2\n", "line 3: it repeats the header"),
        ("a.csv", "id,text,note\n1,a,x\ntext,id\nb,2\n", "line 3: it repeats the header"),
        ("a.csv", ",text\n0,a\n,text\n0,b\n", "line 3: it repeats the header"),
        ("a.csv", "Text\nid,text\n1,a\nid,text\n2,b\n", "line 1: the columns could be"),
        ("a.csv", "| id | text |\n|:-:|---|\n| 1 | a |\n", "line 2: this could underline"),
        ("a.csv", " text | id\n------+----\n a    |  1\n", "line 2: this could underline"),
        ("a.csv", "text\n--\na\n", "line 2: this could underline"),
        ("a.csv", "id,text\n1,a\n2,é\n".encode("cp1252"), "--encoding cp1252"),
        ("a.csv", "id,text\n".encode("utf-16-le"), "--encoding utf-16"),
        ("a.xlsx", b"PK\x03\x04...", "save the sheet as CSV"),
        ("a.jsonl", '{"text": "a"}\n{"text": }\n', "line 2: this is not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "line 2: record 2 cannot be used: no field"),
        ("a.jsonl", '\n{"body": "b"}\n', "line 2: record 1 cannot be used"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "'text' is given twice"),
        ("a.json", '[{"text": "a"}, "b"]', "record 2 cannot be used: it is not an object"),
        pytest.param("a.json", "[" * 200_000, "record 1 cannot be used", id="deep"),
    ],
)
def test_a_fault_is_reported_before_anything_is_bought(gemini, ask, name, content, words):
    status, rows, errors = ask("{text}", name, content)
    assert (status, rows, gemini.requests) == (2, [], []) and words in errors


def test_an_input_past_the_limit_is_refused(ask, monkeypatch):
    monkeypatch.setattr(_rows, "_MAX_MEGABYTES", 1)
    assert "over 1 MB; split it" in ask("{text}", "-", "\n" * 1_000_000 + "a")[2]
    assert ask("{text}", "-", "a" + " " * 999_999, "--format", "lines")[0] == 0


@pytest.mark.parametrize("line", [1, 2, 100, 101])
def test_a_header_is_among_the_first_100_lines_and_titles_are_reported(ask, line):
    status, rows, errors = ask("{text}", "a.csv", "Title\n" * (line - 1) + "id,text\n1,a\n")
    assert (status, len(rows)) == ((0, 1) if line <= 100 else (2, 0))
    assert re.findall(r"header is line (\d+)", errors) == ([str(line)] if 1 < line <= 100 else [])


def test_a_column_with_no_name_or_a_repeated_one_is_kept(ask):
    [row] = ask("{text}", "a.csv", "text,,Note,note\na,b,c,d\n")[1]
    assert row["input"] == {"text": "a", "column_2": "b", "note": "c", "note_4": "d"}


def test_rows_are_not_awaited_from_a_keyboard(gemini, tmp_path, monkeypatch, capsys):
    keyboard = io.TextIOWrapper(io.BytesIO(b"typed"))
    keyboard.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", keyboard)
    (tmp_path / "a.txt").write_text("a")
    assert main(["map", "{text}", "--no-journal"]) == 2
    assert "name a file, pipe one in" in capsys.readouterr().err
    assert main(["map", "{text}", "--no-journal", str(tmp_path / "a.txt")]) == 0
    assert [request.prompt for request in gemini.requests] == ["a"]


# Generated input. The pieces are those that a reader could take for structure.

PIECES = ["a", "é", "text", "id", " ", ",", ";", "\t", "|", '"', '"', "\n", "[", '{"', "\x0c"]
EXTENSIONS = {"csv": ".csv", "tsv": ".tsv", "raw-tsv": ".tsv", "json": ".json", "lines": ".txt"}


@st.composite
def cells(draw, without=""):
    """Return a cell. One that must do `without` some characters has no spaces around it either."""
    pieces = draw(st.lists(st.sampled_from(PIECES), max_size=4))
    text = "".join(piece for piece in pieces if piece not in without)
    return text.strip() if without else text


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Read text that was written as `kind`. Return None if that is refused."""
    folder = tmp_path_factory.mktemp("generated")

    def read(text, names, kind, told_by):
        path = os.path.join(folder, "input" + (EXTENSIONS[kind] if told_by == "extension" else ""))
        Path(path).write_bytes(text.encode())
        try:
            return _rows.read(path, names, kind if told_by == "flag" else None, "utf-8").rows
        except InvalidRequest:
            return None

    return read


TOLD_BY = st.sampled_from(["extension", "flag", "nothing"])


@st.composite
def tables(draw, cell):
    """Return a header, the names that a template uses, and rows that are not a header again."""
    header = draw(st.permutations(["text", "id", "note"][: draw(st.integers(1, 3))]))
    names = ["text", "id"] if "id" in header and draw(st.booleans()) else ["text"]
    row = st.lists(cell, min_size=len(header), max_size=len(header))
    rows = draw(st.lists(row, max_size=4))
    rows = [cells for cells in rows if any(cells) and not {"text", "id"} <= set(cells)]
    return header, names, rows


@given(tables(cells()), st.sampled_from(",;\t|"), st.booleans(), st.booleans(), TOLD_BY)
def test_a_table_gives_the_rows_that_were_written(read, table, separator, title, crlf, told_by):
    header, names, rows = table
    text = "Open tickets\n\n" if title else ""
    for cells in [[name.title() for name in header], *rows]:
        out = io.StringIO()
        needs_quotes = any(cell != cell.strip() for cell in cells)
        quoting = csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL
        csv.writer(out, delimiter=separator, quoting=quoting, lineterminator="\n").writerow(cells)
        text += out.getvalue()
    found = read(text.replace("\n", "\r\n") if crlf else text, names, "csv", told_by)
    written = [dict(zip(header, cells, strict=True)) for cells in rows]
    is_certain = len(header) > 1 and (told_by == "flag" or (separator != "\t" and len(names) > 1))
    assert found == written or (found is None and not is_certain)


@given(tables(cells(without="\t\n")), TOLD_BY)
def test_tabs_with_no_quoting_lose_no_row(read, table, told_by):
    header, names, rows = table
    found = read("\n".join(map("\t".join, [header, *rows])), names, "raw-tsv", told_by)
    written = [dict(zip(header, cells, strict=True)) for cells in rows]
    # A cell that is just what a spreadsheet would write, such as "a, b", is taken as one's.
    as_spreadsheet = any(re.fullmatch(r'"([^"]|"")*"', cell) for cells in rows for cell in cells)
    if as_spreadsheet and told_by != "flag" and found is not None:
        unquoted = [
            {name: cell[1:-1].replace('""', '"') if cell[:1] == '"' else cell for name, cell in row}
            for row in map(dict.items, written)
        ]
        assert found in (written, [row for row in unquoted if any(row.values())])
    else:
        assert found == written or found is None


@given(st.lists(cells(without="\n"), max_size=6), TOLD_BY)
def test_a_list_gives_the_lines_that_were_written(read, lines, told_by):
    found = read("\n".join(lines), ["text"], "lines", told_by)
    written = [{"text": line} for line in lines if line]
    assert found == written or (found is None and told_by != "flag")


@given(tables(cells()), st.sampled_from([None, 2]), st.booleans(), TOLD_BY)
def test_json_gives_the_records_that_were_written(read, table, indent, as_array, told_by):
    header, names, rows = table
    written = [dict(zip(header, cells, strict=True)) for cells in rows]
    values = [written] if as_array else written
    text = "\n".join(json.dumps(value, indent=indent, ensure_ascii=False) for value in values)
    found = read(text, names, "json", told_by)
    assert found == written or (found is None and told_by == "nothing" and names == ["text"])
