"""Attachments, options and text: what the command sends, and how it refuses."""

import base64
import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from support import CODE, LITE

import gemini_ref as g

PNG = b"\x89PNG\r\n\x1a\n\xff"


def sent(gemini):
    """Return the parts of the last request: text, or the type and bytes of inline data."""
    parts = []
    for part in gemini.requests[-1].body["contents"][-1]["parts"]:
        if inline := part.get("inlineData"):
            parts.append((inline["mimeType"], base64.b64decode(inline["data"])))
        else:
            parts.append(part.get("text", part))
    return parts


@pytest.fixture
def sources(run):
    for name in ("a.py", "b.py", "Makefile"):
        Path(name).write_text(name)


@pytest.mark.parametrize(
    "line",
    [
        "-a a.py b.py review it",
        "review it -a a.py b.py",
        "-a a.py -a b.py review it",
        "-a a.py b.py -- review it",
        "-a a.py b.py review -t low it",
    ],
)
def test_every_file_of_a_pattern_is_attached_after_its_name(gemini, run, sources, line):
    assert run("ask", *line.split())[0] == 0
    assert sent(gemini) == [
        *("File: a.py\n", ("text/x-python", b"a.py")),
        *("File: b.py\n", ("text/x-python", b"b.py")),
        "review it",
    ]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-a a.py typo.py b.py review", "'typo.py' does not exist"),
        ("-a a.py *.md review", "'*.md' does not exist"),
        ("review -a a.py Makefil", "'Makefil' does not exist"),
        ("-a a.py Makefil b.py review", "'Makefil' does not exist"),
        ("-a a.py 'my typo.py' 'review it'", "'my typo.py' does not exist"),
        ("-a a.py src/typo review", "'src/typo' does not exist"),
        ("-a a.py typo.py", "'typo.py' does not exist"),
        ("-a a.py Makefile 'review it' now", "could be a file or a word"),
        ("-a a.py b.py Makefile", "'Makefile' could be a file or a word"),
        ("review -a - /dev/stdin", "only once"),
        ("-a a.py Makefile review", "could be a file or a word"),
        ("review -a a.py .", "is a folder"),
        ("review -a - -", "only once"),
        ("review -a -", "standard input is empty"),
        ("review --at a.py python", "not a MIME type"),
    ],
)
def test_doubtful_attachments_are_refused(gemini, run, sources, line, said):
    status, _, errors = run("ask", *shlex.split(line))
    assert (status, gemini.requests) == (2, []) and said in errors


@pytest.mark.parametrize(
    ("line", "files", "prompt"),
    [
        ("-a Makefile review", ["Makefile"], "review"),
        ("review -a a.py Makefile", ["a.py", "Makefile"], "review"),
        ("-a a.py Makefile 'review it'", ["a.py", "Makefile"], "review it"),
        ("-a Makefile a.py review", ["Makefile", "a.py"], "review"),
        ("-a a.py explain a.py", ["a.py"], "explain a.py"),
        ("-a a.py write a Makefile", ["a.py"], "write a Makefile"),
        ("-a a.py 'https://a.example/ is what?'", ["a.py"], "https://a.example/ is what?"),
        ("-a a.py gs://b/c.png compare", ["a.py", "gs://b/c.png"], "compare"),
        (
            "--at a.py text/csv -a b.py --at Makefile text/csv Go",
            ["a.py", "b.py", "Makefile"],
            "Go",
        ),
    ],
)
def test_words_that_leave_no_doubt_are_sorted_into_files_and_a_prompt(
    gemini, run, sources, line, files, prompt
):
    status, _, errors = run("ask", *shlex.split(line))
    assert (status, sent(gemini)[::2]) == (0, [*(f"File: {name}\n" for name in files), prompt])
    assert errors.startswith(f"attached {len(files)} files\n") == (len(files) > 1)
    assert ("attached" in errors) == (len(files) > 1)


def test_a_file_whose_name_looks_like_a_pattern_is_that_file(gemini, run, sources):
    if sys.platform == "win32":
        pytest.skip("Windows allows no such name")
    Path("?.py").write_text("?")
    assert run("ask", "Go", "-a", "?.py")[0] == 0
    assert sent(gemini) == ["File: ?.py\n", ("text/x-python", b"?"), "Go"]


@pytest.mark.parametrize(
    ("sizes", "uploaded"),
    [([7, 8], []), ([7, 9], [9]), ([8, 9, 7], [9]), ([9, 10, 7], [9, 10])],
)
def test_only_as_many_of_the_largest_are_uploaded_as_must_be(
    gemini, run, monkeypatch, sizes, uploaded
):
    monkeypatch.setattr("gemini_ref.cli._attachments._UPLOAD_ABOVE", 15)
    for size in sizes:
        Path(f"{size}.bin").write_bytes(b"\xff" * size)
    flags = [word for size in sizes for word in ("--at", f"{size}.bin", "image/png")]
    assert run("ask", "-a", "gs://b/c.png", *flags)[0] == 0
    files = [(file["displayName"], file["mimeType"]) for file in gemini.store.files.values()]
    assert files == [(f"{size}.bin", "image/png") for size in uploaded]
    assert [type(part) is dict for part in sent(gemini)[3::2]] == [s in uploaded for s in sizes]


@pytest.mark.parametrize(("size", "uploads"), [(15_000_000, 0), (15_000_001, 1)])
def test_uploads_start_beyond_15_mb(gemini, run, size, uploads):
    with open("big.mp4", "wb") as file:
        file.truncate(size)
    assert (run("count", "-a", "big.mp4")[0], len(gemini.store.files)) == (0, uploads)


@pytest.mark.parametrize("back_end", ["--vertex my-project", "--express"])
def test_nothing_is_uploaded_on_vertex(gemini, run, sources, monkeypatch, back_end):
    monkeypatch.setattr("gemini_ref.cli._attachments._UPLOAD_ABOVE", 1)
    monkeypatch.setenv("GEMINI_REF_VERTEX_TOKEN", "a-token")
    monkeypatch.setenv("GEMINI_REF_VERTEX_KEY", "an-express-key")
    for command, stdin in ((["ask", "-a", "a.py"], b"Go"), (["chat"], b"/attach a.py\nGo\n")):
        assert run(*command, *back_end.split(), stdin=stdin)[0] == 0
        assert sent(gemini)[1] == ("text/x-python", b"a.py")


@pytest.mark.parametrize("slip", ["-t lots", "--at b.py python"])
def test_a_slip_costs_no_upload(gemini, run, sources, monkeypatch, slip):
    monkeypatch.setattr("gemini_ref.cli._attachments._UPLOAD_ABOVE", 1)
    assert (run("ask", "-a", "a.py", *slip.split())[0], gemini.requests) == (2, [])


def test_an_unknown_extension_is_text_and_an_empty_file_among_others_is_named(gemini, run, sources):
    Path("__init__.py").touch()
    assert run("ask", "-a", "__init__.py", "./Makefile", "What is this?")[0] == 0
    assert sent(gemini)[:3] == [
        "File: __init__.py (empty)\n",
        "File: ./Makefile\n",
        ("text/plain", b"Makefile"),
    ]
    assert run("ask", "-a", "__init__.py")[0] == 2


@pytest.mark.parametrize(
    ("flags", "stdin", "part"),
    [
        (["-a", "-"], PNG, ("image/png", PNG)),
        (["-a", "-"], b"%PDF-1.4\r\n", ("application/pdf", b"%PDF-1.4\r\n")),
        (["-a", "-"], b"\xef\xbb\xbfa\r\nb", ("text/plain", b"a\nb")),
        (["--at", "-", "image/webp"], PNG, ("image/webp", PNG)),
        (["--at", "-", "text/csv"], b"\xef\xbb\xbfa\r\nb", ("text/csv", b"a\nb")),
        (["--at", "-", "audio/mpeg"], b"\xff\xfb", ("audio/mpeg", b"\xff\xfb")),
    ],
)
def test_standard_input_as_an_attachment(gemini, run, flags, stdin, part):
    assert run("ask", "Go", *flags, stdin=stdin)[0] == 0
    assert sent(gemini) == ["File: standard input\n", part, "Go"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_process_substitution(gemini, run):
    names = []
    for content in (b"one", b'{"type": "integer"}', b"Be brief."):
        reading, writing = os.pipe()
        os.write(writing, content)
        os.close(writing)
        names.append(f"/dev/fd/{reading}")
    result = run("ask", "Go", "-a", names[0], "--schema", names[1], "--system-file", names[2])
    for name in names:
        os.close(int(Path(name).name))
    assert result[:2] == (0, "1\n")
    assert sent(gemini) == [f"File: {names[0]}\n", ("text/plain", b"one"), "Go"]


def test_an_empty_pipe_is_a_mistake_even_among_other_files(gemini, run, sources):
    status, _, errors = run("ask", "Go", "-a", "a.py", "-")
    assert (status, errors) == (2, "gemini-ref: standard input is empty\n")


def test_only_reading_tells_whether_a_file_is_empty(gemini, run, sources):
    Path("notepad.txt").write_bytes(b"\xef\xbb\xbf")
    assert run("ask", "Go", "-a", "notepad.txt", "a.py")[0] == 0
    assert sent(gemini)[0] == "File: notepad.txt (empty)\n"
    if (sizeless := Path("/proc/version")).exists():
        assert run("ask", "Go", "-a", sizeless, "a.py")[0] == 0
        assert sent(gemini)[1] == ("text/plain", sizeless.read_bytes())


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
@pytest.mark.parametrize("flag", ["-a", "--system-file", "--schema"])
def test_standard_input_is_sent_once_under_any_name(gemini, run, flag, name):
    assert run("ask", "Go", flag, name, stdin=b'{"title": "once"}')[0] == 0
    body = {**gemini.requests[0].body, "contents": sent(gemini)}
    assert str(body).count("once") == 1


def test_a_dash_is_no_prompt(gemini, run):
    assert run("ask", "-", stdin=b"Piped")[0] == 0
    assert sent(gemini) == ["Piped"]


def test_a_table_with_a_slip_in_its_name_is_not_passed_over(run):
    bundled = Path(__file__).parents[2] / "spec" / "tables"
    Path("models.json").write_bytes((bundled / "models.json").read_bytes())
    Path("package.json").write_text("{}")
    assert run("cost", "--tables", ".")[0] == 0
    Path("price.json").write_text("{}")
    status, _, errors = run("cost", "--tables", ".")
    assert status == 2 and "name it prices.json" in errors


def test_text_has_one_rule_on_every_route(gemini, run):
    def routes(data):
        Path("small.txt").write_bytes(data)
        argument = data.decode("utf-8", "surrogateescape")
        yield run("ask", argument)
        yield run("ask", stdin=data)
        yield run("ask", "-a", "small.txt")
        yield run("ask", "-a", "-", stdin=data)
        yield run("ask", "Hi", "-s", argument)
        yield run("ask", "Hi", "-o", "system", argument)
        yield run("ask", "Hi", "--system-file", "small.txt")

    for status, _, errors in routes(b"caf\xe9"):
        assert (status, gemini.requests) == (2, []) and "UTF-8" in errors
    clean = [gemini.requests[-1].data for _ in routes("é\nb".encode())]
    assert clean == [gemini.requests[-1].data for _ in routes("\ufeffé\r\nb".encode())]
    assert "é".encode() in clean[0]


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "utf-16", "UTF-16-LE"])
def test_text_in_another_encoding_is_refused_with_a_flag_that_reads_it(gemini, run, encoding):
    def routes(data, *flags):
        for name in ("notes.txt", "NOTES"):
            Path(name).write_bytes(data)
            yield run("ask", "-a", name, *flags)
        yield run("ask", *flags, stdin=data)
        yield run("count", "-a", "-", *flags, stdin=data)
        yield run("chat", *flags, stdin=data)

    text = "café\r\n"
    for status, _, errors in routes(text.encode(encoding)):
        assert (status, gemini.requests) == (2, []) and "--encoding" in errors
    clean = [gemini.requests[-1].data for _ in routes(text.encode())]
    other = routes(text.encode(encoding), "--encoding", encoding)
    assert [(status, gemini.requests[-1].data) for status, _, _ in other] == [(0, d) for d in clean]


def test_an_encoding_leaves_media_alone_and_must_exist(gemini, run):
    Path("a.png").write_bytes(PNG)
    assert run("ask", "-a", "a.png", "-", "--encoding", "latin-1", stdin=PNG)[0] == 0
    assert sent(gemini)[1::2] == [("image/png", PNG)] * 2
    for name in ("latin-99", "base64"):
        assert "is not an encoding" in run("ask", "Hi", "--encoding", name)[2]


def test_a_pattern_that_no_shell_has_expanded(gemini, run, sources):
    os.mkdir("old [2]")
    Path("old [2]", "c.py").write_text("c")
    inner = os.path.join("old [2]", "c.py")
    assert run("ask", "-a", "*.py", inner.replace("c.py", "?.py"), "Makefil? or not?")[0] == 0
    assert sent(gemini)[::2] == [
        *("File: a.py\n", "File: b.py\n", f"File: {inner}\n", "Makefil? or not?")
    ]
    assert run("ask", "Go", "--at", "[ab].py", "text/csv")[0] == 0
    assert sent(gemini)[1:4:2] == [("text/csv", b"a.py"), ("text/csv", b"b.py")]
    line = f'/attach "{inner}" a.*\nGo\n\x04\nNot sent\n'
    assert run("chat", stdin=line.encode())[0] == 0
    assert sent(gemini)[::2] == [f"File: {inner}\n", "File: a.py\n", "Go"]


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere a backslash is the shell's escape")
def test_a_backslash_separates_folders_on_windows(gemini, run, sources):
    assert run("chat", stdin=b"/attach .\\a.py .\\b.py\nGo\n")[0] == 0
    assert sent(gemini)[::2] == ["File: .\\a.py\n", "File: .\\b.py\n", "Go"]


def test_text_that_is_uploaded_has_that_rule_too(gemini, run, monkeypatch):
    monkeypatch.setattr("gemini_ref.cli._attachments._UPLOAD_ABOVE", 1)
    Path("good.txt").write_bytes(b"\xef\xbb\xbfa\r\nb")
    Path("bad.txt").write_bytes(b"caf\xe9")
    status, _, errors = run("ask", "-a", "bad.txt")
    assert (status, gemini.requests) == (2, []) and "UTF-8" in errors
    for result in (run("ask", "-a", "good.txt"), run("ask", "-a", "-", stdin=b"a\r\nb")):
        assert result[0] == 0
    assert [request.data for request in gemini.requests].count(b"a\nb") == 2
    names = [file["displayName"] for file in gemini.store.files.values()]
    assert names == ["good.txt", "standard input"]


def test_any_option_an_inline_schema_and_code(gemini, run):
    result = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "463\n"}}
    gemini.reply("463", parts=[CODE, result], thoughts="Count them.")
    options = ["temperature .5", "top-k 3", "stop 42", 'labels {"a":"b"}', "strict False"]
    options.append("include_thoughts true")
    flags = [word for option in options for word in ("-o", *option.split())]
    status, output, errors = run("ask", "Hi", *flags, "--code", "--schema", ' {"type": "integer"}')
    assert (status, output) == (0, "463\n")
    assert errors.startswith("thoughts:\n    Count them.\ncode:\n    1\nresult:\n    463\n")
    body = gemini.requests[0].body
    assert (body["labels"], body["tools"]) == ({"a": "b"}, [{"codeExecution": {}}])
    assert body["generationConfig"] == {
        "temperature": 0.5,
        "topK": 3,
        "thinkingConfig": {"includeThoughts": True},
        "stopSequences": ["42"],
        "responseMimeType": "application/json",
        "responseJsonSchema": {"type": "integer"},
    }


@pytest.mark.parametrize(
    ("flags", "field", "value"),
    [
        (["-o", "stop", '["a", "b"]'], "stopSequences", ["a", "b"]),
        (["-o", "stop", ' "a"'], "stopSequences", ["a"]),
        (["-o", "stop", "[END]"], "stopSequences", ["[END]"]),
        (["-o", "stop", "null"], "stopSequences", ["null"]),
        (["-o", "seed", "-7"], "seed", -7),
        (["-o", "seed", "NULL"], "seed", None),
        (["-o", "top_p", "5e-1"], "topP", 0.5),
        (["--max-tokens", "1,000"], "maxOutputTokens", 1000),
        (["--max-tokens", "1_000"], "maxOutputTokens", 1000),
        (["-o", "max_tokens", "1000"], "maxOutputTokens", 1000),
    ],
)
def test_a_value_is_read_as_its_option_needs(gemini, run, flags, field, value):
    assert run("ask", "Hi", "-m", LITE, *flags)[0] == 0
    assert gemini.requests[0].body.get("generationConfig", {}).get(field) == value


def test_hosted_tools_join_those_of_the_option(gemini, run):
    assert run("ask", "Hi", "--code", "-o", "tools", '[{"urlContext": {}}]', "--search")[0] == 0
    names = [name for tool in gemini.requests[0].body["tools"] for name in tool]
    assert names == ["urlContext", "googleSearch", "codeExecution"]


@pytest.mark.parametrize(
    ("words", "low", "high"),
    [
        ("ask --max-tokens", 0, 10**15),
        ("serve --port", 0, 65535),
        ("conform --repeat", 1, 3600),
    ],
)
def test_a_number_out_of_range_is_refused_with_the_range(run, words, low, high):
    for number in (low, high):
        assert run(*words.split(), f"{number:,}", "--help")[0] == 0
    for number in (low - 1, f"{high + 1:,}", "1,5", "\uff11"):
        status, _, errors = run(*words.split(), number)
        assert status == 2 and f"not a whole number from {low} to {high:,} " in errors


def test_quiet_leaves_only_the_answer_and_errors(gemini, run):
    gemini.reply("Blue", parts=[CODE], sources={"Blue": "https://a.example/"})
    gemini.error(400, "No.")
    assert run("ask", "Hi", "-q", "--search") == (0, "Blue\n", "")
    assert run("ask", "Hi", "-q") == (1, "", "gemini-ref: 400 INVALID_ARGUMENT: No.\n")


def test_express_mode(gemini, run, monkeypatch):
    flags = ["--express", "--base-url", f"{gemini.url}/v1/publishers/google/models"]
    assert "GEMINI_REF_VERTEX_KEY" in run("ask", "Hi", *flags)[2]
    monkeypatch.setenv("GEMINI_REF_VERTEX_KEY", "an-express-key")
    assert run("ask", "Hi", *flags, "--location", "eu")[0] == 2
    assert run("ask", "Hi", *flags)[0] == 0
    assert gemini.requests[0].headers["x-goog-api-key"] == "an-express-key"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-o temperature 1", "-o strict false"),
        ("-o strict maybe", "true or false"),
        ("-o temprature 1", "did you mean temperature"),
        ("-o system_instruction x", "--system"),
        ("-o reasoning_effort low", "--thinking"),
        ("-o tool_choice any", "-o tool_config"),
        ("-o stream true", "always stream"),
        ("-o config 1", "each option by itself"),
        ("-o labels {a:1}", "-o labels is not valid JSON"),
        ("-o tools 1 --search", "-o tools"),
        ("-t low -o thinking_budget 5", "--thinking or -o thinking_budget"),
        ("-t low -o thinking_level high", "--thinking is given twice"),
        ("--max-tokens 5 -o max_tokens 6", "--max-tokens is given twice"),
        ("-o response_schema {}", "with --schema"),
        ("--system Terse --system-file blob", "not allowed with"),
        ("--express --vertex p", "drop --vertex"),
        ("--timeout 5 -o timeout 6", "--timeout is given twice"),
        ("--base-url=", "--base-url: it is empty"),
        ("-t lots", "minimal, low"),
        ("--max-tokens 999999", "--max-tokens"),
        ("--timeout 0", "--timeout"),
        ("--base-url nowhere", "--base-url"),
        ("--vertex a/b", "--vertex"),
        ("--schema {type}", "--schema is not valid JSON"),
        ("-a blob", "--at "),
        ("-a gs://bucket/blob", "--at "),
        ("-a file:///tmp/a.png", "-a takes"),
        ("-m projects/p/locations/l/endpoints/1", "--vertex PROJECT"),
        (
            "-m gemini-3.1-pro-preview -o thinking_budget 0",
            "least (see --thinking",
        ),
        ("--no-such-flag", "--no-such-flag"),
        ("--max-tokens", "--max-tokens"),
    ],
)
def test_a_mistake_names_a_flag_and_prints_json(gemini, run, monkeypatch, flags, said):
    monkeypatch.setenv("GEMINI_REF_VERTEX_TOKEN", "a-token")
    Path("blob").write_bytes(b"\xff\x00")
    status, output, errors = run("ask", "Hi", "--json", *flags.split())
    assert (status, gemini.requests) == (2, []) and said in errors
    assert not [python for python in ("=", "gemini_ref", "()", "False") if python in errors]
    shown = json.loads(output)
    assert (shown["ok"], shown["text"], shown["error"]["type"]) == (False, "", "InvalidRequest")
    assert errors == f"gemini-ref: {shown['error_message']}\n"


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("-o temperature 1", " (see -o temperature; -o strict false sends it all the same)"),
        ("-o strict maybe", " (see -o strict)"),
        ("--timeout 0", " (see --timeout)"),
        ("-a blob", "`ask --at FILE TYPE` attaches it"),
        ("--at blob text/csv", "--encoding utf-16"),
    ],
)
def test_a_mistake_ends_with_the_advice_that_fits_it(gemini, run, flags, ending):
    Path("blob").write_bytes(b"\xff\x00")
    assert run("ask", "Hi", *flags.split())[2].endswith(ending + "\n")


def test_a_failure_before_any_answer_has_every_field_of_the_manual(gemini, run):
    nothing = g.Usage()._asdict()
    said = "there is no prompt: give one in quotes, or pipe it in"
    error = {"type": "InvalidRequest", "message": said, "code": None, "status": None}
    assert json.loads(run("ask", "--json")[1]) == {
        "ok": False,
        "stop": "error",
        "finish_reason": None,
        "error_message": said,
        "error": {**error, "retryable": False},
        "model": None,
        "text": "",
        "sources": [],
        "citations": [],
        "media": [],
        "hops": 0,
        "usage": nothing,
        "discarded_usage": nothing,
        "cost": None,
        "resume_file": None,
    }


@pytest.mark.parametrize(
    ("line", "is_json"),
    [
        ("ask --no-such-flag -- --json", False),
        ("ask --js -t lots Hi", True),
        ("conform --json report --case no-such-case", False),
    ],
)
def test_a_failure_is_json_only_where_the_flag_asks_for_that(gemini, run, line, is_json):
    status, output, _ = run(*line.split())
    assert (status, bool(output)) == (2, is_json)


@pytest.mark.parametrize("command", ["ask", "count"])
def test_json_for_a_servers_error_keeps_its_words(gemini, run, command):
    gemini.error(400, "Set strict=False.")
    extra = ["-o", "cached_content", "none", "-o", "strict", "false"] if command == "count" else []
    status, output, _ = run(command, "Hi", "--json", *extra)
    shown = json.loads(output)
    assert (status, shown["ok"], shown["error"]["type"]) == (1, False, "APIError")
    assert command == "count" or shown["error_message"].endswith("Set strict=False.")


def test_piped_input_is_refused_over_the_limit_and_never_cut(gemini, run, monkeypatch):
    monkeypatch.setattr("gemini_ref._request.media.MAX_REQUEST_BYTES", 10)
    assert run("ask", stdin=b"x" * 11)[0] == 2 and not gemini.requests
    assert run("ask", stdin=b"x" * 10)[0] == 0 and gemini.requests[0].prompt == "x" * 10


def test_a_text_file_has_that_limit_too_but_media_does_not(gemini, run, monkeypatch):
    monkeypatch.setattr("gemini_ref._request.media.MAX_REQUEST_BYTES", 1000)
    monkeypatch.setattr("gemini_ref.cli._attachments._UPLOAD_ABOVE", 1)
    for name, size, status in (("a.txt", 1001, 2), ("b.txt", 1000, 0), ("c.mp4", 1001, 0)):
        Path(name).write_bytes(b"x" * size)
        assert run("ask", "-a", name)[0] == status
    assert [file["sizeBytes"] for file in gemini.store.files.values()] == ["1000", "1001"]


@pytest.mark.skipif(sys.platform == "win32", reason="there a backslash separates folders")
def test_a_name_that_a_terminal_has_escaped_is_attached(gemini, run):
    Path("my notes.txt").write_text("a")
    assert run("chat", stdin=b"/attach my\\ notes.txt\nGo\n")[0] == 0
    assert sent(gemini)[::2] == ["File: my notes.txt\n", "Go"]
