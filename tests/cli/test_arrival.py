"""Every option of the library and every flag of the command arrives where it should.

Each row is run twice: with its option, and without. A run leaves a transcript of all that can be
seen: the requests, the outcome, the output and the files. The row's evidence, which is a regular
expression, must be in the first transcript and not in the second.
"""

import argparse
import dataclasses
import inspect
import json
import re
import shlex
import socket
import sys
import types
from pathlib import Path

import pytest
from support import ARGON, FLASH, LITE, ROOT, chunk, counts, events, model, user

import gemini_ref as g
from gemini_ref._kit.conformance import runner
from gemini_ref.cli import serve
from gemini_ref.cli._parser import build_parser
from gemini_ref.testing import Simulator


@dataclasses.dataclass
class Row:
    given: object  # An option's value, or the words that follow a flag.
    evidence: str  # With a "!" before it, the option makes it go away.
    beside: object = None  # What both runs are given.
    script: object = None  # Prepares the simulator and the folder.


WITHOUT = {}  # The transcripts of runs with no option, which many rows share.
BY_THE_CLOCK = ("paced", "timed out")  # A busy machine could show these with no option too.


def assert_arrives(row, transcript_with, run_without, who):
    pattern = re.compile(row.evidence.removeprefix("!"), re.DOTALL)
    goes_away = row.evidence.startswith("!")
    assert bool(pattern.search(transcript_with)) != goes_away, transcript_with[:3000]
    if row.evidence not in BY_THE_CLOCK:
        key = who, repr(row.beside), row.script
        WITHOUT[key] = WITHOUT.get(key) or run_without()
        assert bool(pattern.search(WITHOUT[key])) == goes_away, WITHOUT[key][:3000]


def sent(server):
    lines = [f"{r.method} {r.target} {r.headers} {r.data.decode()}" for r in server.requests]
    gap = max((r.time - server.requests[0].time for r in server.requests), default=0)
    return "\n".join([*lines, f"{len(lines)} requests", "paced" if gap > 0.14 else ""])


def failing(*codes):
    return lambda server: [server.error(code) for code in codes]


def slow(server):
    server.raw(events(10.0, chunk("Late", "STOP", counts(1, 1))))


def long(server, **more):
    server.long_answer(70_000, token_bytes=200, **more)


# The library

SAFETY = {"HARM_CATEGORY_HARASSMENT": "BLOCK_NONE"}
NONE = {"functionCallingConfig": {"mode": "NONE"}}
OPTIONS = {
    "system": Row("Be brief", '"systemInstruction":.*Be brief'),
    "max_output_tokens": Row(77, '"maxOutputTokens":77'),
    "max_tokens": Row(78, '"maxOutputTokens":78'),
    "stop_sequences": Row(["END"], r'"stopSequences":\["END"'),
    "stop": Row("FIN", r'"stopSequences":\["FIN"'),
    "temperature": Row(0.25, '"temperature":0.25'),
    "top_p": Row(0.5, '"topP":0.5'),
    "top_k": Row(9, '"topK":9'),
    "seed": Row(7, '"seed":7'),
    "response_schema": Row({"type": "integer"}, '"responseJsonSchema":{"type":"integer"}'),
    "tools": Row([g.tools.url_context()], '"urlContext"'),
    "tool_config": Row(NONE, '"mode":"NONE"', {"tools": [{"name": "f"}]}),
    "safety_settings": Row(SAFETY, "BLOCK_NONE"),
    "cached_content": Row("abc", '"cachedContent":"cachedContents/abc"'),
    "labels": Row({"team": "a"}, '"labels":{"team":"a"}'),
    "service_tier": Row("flex", '"serviceTier":"flex"'),
    "generation_config": Row({"responseModalities": ["TEXT"]}, '"responseModalities"'),
    "extra_body": Row({"store": False}, '"store":false'),
    "continuation_token": Row("abcd", '"continuationToken":"abcd"'),
    "thinking_level": Row("high", '"thinkingLevel":"HIGH"'),
    "thinking_budget": Row(512, '"thinkingBudget":512'),
    "thinking_force": Row("budget", '"thinkingBudget"', {"thinking_level": "high"}),
    "include_thoughts": Row(True, '"includeThoughts":true'),
    "headers": Row({"x-team": "a"}, "'x-team': 'a'"),
    "strict": Row(False, '"temperature"', {"model": FLASH, "temperature": 1}),
    "unary": Row(True, ":generateContent"),
    "timeout": Row(0.1, "timed out", {"max_retries": 0}, slow),
    "deadline": Row(0.1, "timed out", script=slow),
    "max_retries": Row(0, "503 UNAVAILABLE", script=failing(503)),
    "backoff": Row(0.3, "paced", script=failing(503)),
    "retry_rate_limits": Row(True, "2 requests", script=failing(429)),
    "automatic_continuation": Row(
        False, "provider_pause", {"model": ARGON, "max_output_tokens": 80_000}, long
    ),
    "max_continuation_retries": Row(0, "503 UNAVAILABLE", {"model": ARGON}, failing(503)),
    "max_response_bytes": Row(10, "over the limit|larger than the limit"),
    "delivery": Row("committed", "2 requests", script=lambda server: server.cut("Half")),
}


def by_generate(client, name, options):
    return client.generate(name, "Hi", **options)


def by_stream(client, name, options):
    return client.stream(name, "Hi", **options).read()


def by_chat(client, name, options):
    return client.chat(name, **options).stream("Hi").read()


def by_message(client, name, options):
    return client.chat(name).stream("Hi", **options).read()


def by_map(client, name, options):
    [result] = client.map(name, ["Hi"], **options)
    return result.error or result.reply


def by_default(client, name, options):
    with g.Client("dummy", client.url, **{"backoff": 0, **options}) as own:
        return own.stream(name, "Hi").read()


# Where an option means something else, or nothing.
NOT_BY = {
    by_generate: {"delivery"},  # It delivers nothing before the end.
    by_chat: {"continuation_token"},  # A chat resumes only its own answers.
    by_message: {"continuation_token"},
    # A job has its own rules for a 429 and for hops, and delivers whole rows.
    by_map: {"continuation_token", "automatic_continuation", "retry_rate_limits", "delivery"},
    by_stream: set(),
    by_default: set(),
}


def transcript(way, row, options):
    options = {**(row.beside or {}), **options}
    with Simulator() as server, server.client() as client:
        client.url = server.url
        if row.script:
            row.script(server)
        try:
            outcome = way(client, options.pop("model", LITE), options)
        except g.GeminiError as error:
            outcome = error
        return f"{sent(server)}\n{outcome!r}"


@pytest.mark.parametrize(
    ("way", "name"), [(way, name) for way in NOT_BY for name in OPTIONS if name not in NOT_BY[way]]
)
def test_an_option_arrives(way, name):
    row = OPTIONS[name]
    assert_arrives(
        row, transcript(way, row, {name: row.given}), lambda: transcript(way, row, {}), way
    )


def tool():
    """Do nothing."""


def two_slow_rows(server):
    server.answer_with(lambda request: server.reply("Hi", pause=0.08))


def a_refused_row(server):
    server.reply("", finish_reason="SAFETY")


def a_running_batch(server):
    server.store.batches.faults.hold = True


def a_bought_row(server):
    with server.client() as client:
        list(client.map(LITE, ["a"], journal="job.db"))


def a_bought_failure(server):
    a_refused_row(server)
    a_bought_row(server)


CHAT_ARGUMENTS = {
    "history": Row([user("Earlier"), model("Yes")], "Earlier"),
    "max_rounds": Row(1, "still calling", {"tools": [tool]}),
    "summarize_at": Row(1, "Summarise", {"history": [user("A"), model("B")]}),
}
BATCH = {"batch": True, "journal": "job.db"}
MAP_ARGUMENTS = {
    "prompt": Row(str.upper, '"text":"A"'),
    "journal": Row("job.db", "2 requests", script=a_bought_row),
    "concurrency": Row(1, "paced", script=two_slow_rows),
    "requests_per_minute": Row(360, "paced"),
    "tokens_per_minute": Row(360, "paced"),
    "max_cost": Row(0.000001, "JobStopped"),
    "batch": Row(True, ":batchGenerateContent", {"journal": "job.db"}),
    "progress": Row(lambda progress: 1 / 0, "ZeroDivisionError"),
    "retry_failed": Row(True, "3 requests", {"journal": "job.db"}, a_bought_failure),
    "wait": Row(False, "JobStopped", {**BATCH, "progress": lambda _: None}, a_running_batch),
}


def by_a_chat(client, name, options):
    return client.chat(name, **options).send("Hi").error_message


def by_a_job(client, name, options):
    try:
        return list(client.map(name, ["a", "b"], **options))
    except ZeroDivisionError as error:
        return error


@pytest.mark.parametrize("name", [*CHAT_ARGUMENTS, *MAP_ARGUMENTS])
def test_an_argument_arrives(name, tmp_path_factory, monkeypatch):
    way = by_a_chat if name in CHAT_ARGUMENTS else by_a_job
    row = {**CHAT_ARGUMENTS, **MAP_ARGUMENTS}[name]
    monkeypatch.chdir(tmp_path_factory.mktemp("with"))
    first = transcript(way, row, {name: row.given})
    monkeypatch.chdir(tmp_path_factory.mktemp("without"))
    if name == "wait":  # Without it, the batch has to end.
        row = dataclasses.replace(row, script=None)
    assert_arrives(row, first, lambda: transcript(way, row, {}), way)


def test_every_option_and_argument_has_a_row():
    def own(method):
        return inspect.signature(method).parameters.keys() - {"self", "model", "items", "options"}

    assert OPTIONS.keys() == g.Options.__annotations__.keys()
    assert CHAT_ARGUMENTS.keys() == own(g.Client.chat)
    assert MAP_ARGUMENTS.keys() == own(g.Client.map)


# The command

PYTHON = shlex.quote(Path(sys.executable).as_posix())
OWN_TABLES = {
    "prices": {"models": [FLASH], "rates": {"input": "777", "output": "777"}},
    "models": {"id": FLASH, "output_limit": 777},
    "thinking": {"name": "Row 777", "pattern": "flash", "scale": "budget"},
}
FILES = {
    "notes.txt": "Some notes",
    "latin.txt": "caf\xe9".encode("cp1252"),
    "table": 'text\n"a,b"\n',
    "rows.txt": "one\ntwo\n",
    "body.json": json.dumps({"contents": [user("Hi")], "generationConfig": {"temperature": 1}}),
    "two.json": json.dumps({"contents": [user("Hi")], "generationConfig": {"candidateCount": 2}}),
    "plain.json": json.dumps({"contents": [user("Hi")], "labels": {}, "serviceTier": "flex"}),
    **{
        f"own/{name}.json": json.dumps({"format": 1, "extends": "bundled", "rows": [row]})
        for name, row in OWN_TABLES.items()
    },
}
# What each command is run with. A row's `beside` is added, or replaces it if it starts with "!".
USUAL = {
    "ask": "Hi",
    "chat": "",
    "count": "Hi",
    "map": "{{text}} rows.txt",
    "check-live": "",
    "conform": "--case outcome-max-tokens",
    "cost": FLASH,
    "demo": "",
    "lint": "",
    "models": FLASH,
    "serve": "",
    "thinking": FLASH,
}
VERTEX = "--vertex my-project"
CONNECTION = {
    "--model": Row(LITE, LITE),
    "--vertex": Row("my-project", "/projects/my-project/"),
    "--token-command": Row(f"\"{PYTHON} -c 'print(6 * 11111)'\"", "Bearer 66666", VERTEX),
    "--location": Row("europe-west4", "/locations/europe-west4/", VERTEX),
    "--express": Row("", "'x-goog-api-key': 'express-key'"),
    "--base-url": Row("{url}/v1", "/v1/models/"),
    "--timeout": Row("777", "'x-server-timeout': '777'"),
    "--tables": Row("own", "at most 777|thinkingBudget", "--max-tokens 778"),
}
GENERATION = {
    **CONNECTION,
    "--system": Row("Terse", '"systemInstruction":.*Terse'),
    "--system-file": Row("notes.txt", '"systemInstruction":.*Some notes'),
    "--thinking": Row("high", '"thinkingLevel":"HIGH"'),
    "--max-tokens": Row("77", '"maxOutputTokens":77'),
    "--schema": Row("""'{{"type": "integer"}}'""", '"responseJsonSchema":{"type":"integer"}'),
    "--search": Row("", '"googleSearch"'),
    "--code": Row("", '"codeExecution"'),
    "--option": Row("seed 7", '"seed":7'),
    "--quiet": Row("", r"!\$0\."),
}
PROMPT = {
    "--attach": Row("notes.txt", "File: notes.txt"),
    "--attach-as": Row("notes.txt text/csv", "text/csv"),
    "--encoding": Row("cp1252", "Y2Fmw6k=", "-a latin.txt"),
}
AS_JSON = {"--json": Row("", r'stdout: [\[{]\s+["{]')}


def a_saved_answer(server):
    request = {"model": FLASH, "contents": [user("Saved question")], "options": {}}
    Path("saved.json").write_text(
        json.dumps({"format": 2, **request, "text": "", "continuation_token": "abcd"})
    )


def an_open_batch(server):
    a_running_batch(server)
    with server.client() as client, client.map(FLASH, ["a"], journal="job.db", batch=True):
        pass


def a_batch_that_cannot_be_cancelled(server):
    an_open_batch(server)
    server.store.batches.made.clear()


def a_failed_line(server):
    a_refused_row(server)
    with server.client() as client:
        list(client.map(FLASH, ["one"], journal="job.db"))


def own_cases(server):
    case = json.loads((ROOT / "spec/cases/outcome-max-tokens.json").read_bytes())
    Path("cases").mkdir()
    Path("cases/my-own-case.json").write_text(json.dumps(case))


def two_reports(server):
    for name in ("a.json", "b.json"):
        Path(name).write_bytes((ROOT / "tests/stored/conformance-1/report.json").read_bytes())


def a_known_failure(server):
    Path("known.txt").write_text("outcome-max-tokens\n")


FLAGS = {
    "ask": {
        **GENERATION,
        **PROMPT,
        **AS_JSON,
        "--resume": Row("saved.json", '"text":"Saved question"', "!", a_saved_answer),
    },
    "chat": {**GENERATION, "--encoding": Row("cp1252", "café", "< latin.txt")},
    "count": {
        **GENERATION,
        **PROMPT,
        **AS_JSON,
        "--timeout": Row("0", "timeout must be"),
        "--quiet": Row("", "!attached 2 files", "-a notes.txt rows.txt"),
    },
    "map": {
        **GENERATION,
        "--quiet": Row("", "!rows: 2"),
        "--each": Row("notes.txt", "U29tZSBub3Rlcw", "! Describe"),
        "--format": Row("csv", '"text":"a,b"', "! {{text}} table"),
        "--encoding": Row("cp1252", '"text":"café"', "! {{text}} latin.txt"),
        "--output": Row("out.csv", "file out.csv"),
        "--limit": Row("1", "1 requests"),
        "--retry-failed": Row("", "3 requests", "--journal job.db", a_failed_line),
        "--journal": Row("job.db", "file job.db"),
        "--no-journal": Row("", r"!file \S+\.db"),
        "--concurrency": Row("1", "paced", script=two_slow_rows),
        "--requests-per-minute": Row("360", "paced"),
        "--tokens-per-minute": Row("360", "paced"),
        "--max-cost": Row("0.000001", "status 1"),
        "--batch": Row("", ":batchGenerateContent"),
        "--no-wait": Row("", "status 75", "--batch", a_running_batch),
        "--dry-run": Row("", "0 requests"),
        "--cancel": Row("", ":cancel", "--journal job.db --batch --no-wait", an_open_batch),
        "--give-up": Row(
            "", "status 0", "--journal job.db --cancel", a_batch_that_cannot_be_cancelled
        ),
    },
    "check-live": {
        **CONNECTION,
        "--tables": Row("own", "at most 777"),
        "--batch": Row("", ":batchGenerateContent"),
    },
    "conform": {
        "--case": Row("request-text", "request-text", "--list"),
        "--skip": Row("outcome-*", "!outcome-max", "--list --case request-text"),
        "--kind": Row("policy", "! protocol ", "! --list"),
        "--cases": Row("cases", "my-own-case", "! --list", own_cases),
        "--model": Row("gemini-9-x", "gemini-9-x"),
        "--allow": Row("REFUSE-12", "REFUSE-12", "--json -"),
        "--jobs": Row("3", "'jobs': 3"),
        "--timeout": Row("33", "'timeout': 33"),
        "--repeat": Row("2", "'repeat': 2"),
        "--known-failures": Row("known.txt", "status 1", script=a_known_failure),
        "--write-known-failures": Row("known.txt", "file known.txt"),
        "--json": Row("report", 'file report: {\\s+"'),
        "--junit": Row("report", "file report: .*<testsuite"),
        "--markdown": Row("report", r"file report: .*\|"),
        "--list": Row("", "Case +Kind +Rule"),
        "--compare": Row("a.json b.json", r"stdout: \| Client", "--list", two_reports),
        "--build-pyz": Row("kit.pyz", "file kit.pyz", "--list"),
    },
    "cost": {
        **AS_JSON,
        "--input": Row("777", "777 tokens in"),
        "--cached": Row("777", "cached +777 tokens", "--input 1000"),
        "--output": Row("777", "output +777 tokens"),
        "--image-output": Row("777", "image output +777 tokens"),
        "--searches": Row("777", "search +777 queries"),
        "--at": Row("2026-12-01", r"2026-12-01.*\$0.75 per", "--input 1"),
        "--tier": Row("flex", r"\$0.375 per", "--input 1 --at 2026-12-01"),
        "--location": Row("eu", r"\$0.825 per", "--input 1 --at 2026-12-01 --vertex"),
        "--vertex": Row("", r"\$9 per", "! gemini-3.5-flash --at 2026-12-01"),
        "--tables": Row("own", r"\$777 per"),
    },
    "demo": {},
    "lint": {
        "--json": Row("", 'stdout: {\\s+"format"', "body.json"),
        "--model": Row(LITE, "!IGNORE-1", "body.json"),
        "--vertex": Row("", "REFUSE", "plain.json"),
        "--stream": Row("", "REFUSE", "two.json --vertex -m gemini-2.5-flash"),
        "--count": Row("", "REFUSE", "plain.json"),
    },
    "models": {
        **AS_JSON,
        "--vertex": Row("", "retires"),
        "--tables": Row("own", " 777 "),
    },
    "serve": {
        "--port": Row("{port}", "the port that was asked for"),
        "--report": Row("findings", "file findings"),
    },
    "thinking": {
        **AS_JSON,
        "--force": Row("budget", "thinkingBudget"),
        "--tables": Row("own", "Row 777"),
    },
}


@pytest.fixture
def command(run, gemini, monkeypatch, tmp_path_factory):
    """Run a command in a new folder and against a new server, and return its transcript."""

    def stop(seconds):
        raise KeyboardInterrupt

    def showing_settings(*arguments, **settings):
        print(arguments, settings)
        return grade(*arguments, **settings)

    grade = runner.run
    monkeypatch.setattr(runner, "run", showing_settings)
    monkeypatch.setattr(serve, "time", types.SimpleNamespace(sleep=stop))
    monkeypatch.setenv("GEMINI_REF_VERTEX_TOKEN", "vertex-token")
    monkeypatch.setenv("GEMINI_REF_VERTEX_KEY", "express-key")

    def command(name, row, flag):
        monkeypatch.chdir(tmp_path_factory.mktemp("run"))
        Path("own").mkdir()
        for file, content in FILES.items():
            Path(file).write_bytes(content if isinstance(content, bytes) else content.encode())
        beside = row.beside or ""
        line = beside[1:] if beside.startswith("!") else f"{USUAL[name]} {beside}"
        line, _, piped = line.partition("< ")
        stdin = FILES[piped] if piped else b"Hi" * (name == "chat")
        if "--base-url" in FLAGS[name]:
            line += " --base-url {url}"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with Simulator() as server:
            if row.script:
                row.script(server)
            words = shlex.split(f"{line} {flag}".format(url=server.url, port=port))
            status, output, errors = run(name, *words, stdin=stdin)
        output = output.replace(f":{port}\n", " the port that was asked for")
        made = [path for path in Path().iterdir() if path.is_file() and path.name not in FILES]
        files = [f"file {path}: {path.read_bytes()[:2000].decode('latin-1')}" for path in made]
        return "\n".join([f"status {status}", f"stdout: {output}", errors, sent(server), *files])

    return command


@pytest.mark.parametrize(("name", "flag"), [(name, flag) for name in FLAGS for flag in FLAGS[name]])
def test_a_flag_arrives(name, flag, command):
    row = FLAGS[name][flag]
    first = command(name, row, f"{flag} {row.given}")
    if flag == "--no-wait":  # Without it, the batch has to end.
        row = dataclasses.replace(row, script=None)
    assert_arrives(row, first, lambda: command(name, row, ""), name)


def test_every_flag_has_a_row():
    [commands] = [a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    found = {
        name: {max(flags, key=len) for each in parser._actions if (flags := each.option_strings)}
        for name, parser in commands.choices.items()
    }
    assert found == {name: {*rows, "--help"} for name, rows in FLAGS.items()}
