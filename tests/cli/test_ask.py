import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import ARGON, ROOT, chunk, counts, document, events, user

import gemini_ref as g
from gemini_ref.testing import DUMMY_KEY


def test_only_the_answer_goes_to_standard_output(gemini, run):
    gemini.reply(
        "Blue é.", thoughts="hm", usage=counts(1000, 200), sources={"é": "https://a.example/x"}
    )
    status, output, errors = run("ask", "Why", "blue?", "--search", "-m", "gemini-3.5-flash-lite")
    assert (status, output) == (0, "Blue é.\n")
    assert errors == "[1] a.example https://a.example/x\n1,000 tokens in, 200 out: $0.0148\n"
    assert gemini.requests[0].body == {
        "contents": [user("Why blue?")],
        "tools": [{"googleSearch": {}}],
    }


def test_the_last_line_counts_each_kind_of_token_and_what_failed_attempts_used(gemini, run):
    gemini.raw(events(chunk("Lost", usage=counts(1000, 200)), end="drop"))
    more = {"cachedContentTokenCount": 1000, "thoughtsTokenCount": 1200}
    gemini.reply("Yes", usage=counts(2000, 800, toolUsePromptTokenCount=1100, **more))
    errors = run("ask", "Hi", "--json", "-m", "gemini-3.5-flash-lite")[2]
    # For a million: 2,100 at $0.30, 1,000 cached at $0.03, and 2,000 at $2.50.
    assert errors == (
        "2,000 tokens in, 800 out, 1,000 cached, 1,200 thinking, 1,100 tool use: $0.00566; "
        "1,200 tokens of failed attempts may be billed: $0.0008\n"
    )


def test_calls_code_and_results_are_shown_beside_the_answer(gemini, run):
    results = [{"outcome": "OUTCOME_FAILED"}, {"outcome": "OUTCOME_OK", "output": "\n1\n2\n"}]
    parts = [{"codeExecutionResult": result} for result in results] + [{"executableCode": {}}]
    call = {"functionCall": {"name": "f", "args": {"a": 1}}}
    gemini.raw(events(chunk([*parts, call], "STOP")))
    status, output, errors = run("ask", "Hi")
    assert (status, output) == (0, "")
    assert errors.splitlines()[:-1] == [
        *("result:", "    OUTCOME_FAILED", "result:", "    1", "    2", "code:", "    "),
        'the model calls f with {"a": 1}',
    ]


def test_a_refused_request_shows_no_bill(gemini, run):
    gemini.error(400, "No.")
    assert run("ask", "Hi") == (1, "", "gemini-ref: 400 INVALID_ARGUMENT: No.\n")


def test_json_tells_an_error_from_an_answer_that_is_not_whole(gemini, run):
    gemini.error(400, "No.")
    gemini.reply("Half", finish_reason="MAX_TOKENS")
    failed, cut_off = (json.loads(run("ask", "Hi", "--json", "-m", ARGON)[1]) for _ in range(2))
    assert (failed["model"], failed["stop"], failed["error"]["code"]) == (ARGON, "error", 400)
    assert (cut_off["ok"], cut_off["stop"], cut_off["error"]) == (False, "length", None)


def test_a_refusal_gives_its_reason(gemini, run):
    gemini.reply(finish_reason="SAFETY")
    status, _, errors = run("ask", "Hi", "-q")
    assert status == 1 and "(refusal)" in errors and "SAFETY" in errors


def test_files_as_windows_saves_them_give_the_same_request(gemini, run):
    for bom, newline, image in (("", "\n", "a.jpg"), ("\ufeff", "\r\n", "Mon été.JPG")):
        texts = {"s.txt": "Be\nbrief é", "n.md": "# Notes\n", "s.json": '{\n"type": "integer"}'}
        saved = {name: (bom + text.replace("\n", newline)).encode() for name, text in texts.items()}
        for name, data in {**saved, image: b"\xff\xd8"}.items():
            Path(name).write_bytes(data)
        files = ["--system-file", "s.txt", "--schema", "s.json", "-a", "n.md", "-a", image]
        assert run("ask", "Go", *files, "-t", "LOW", stdin=saved["s.txt"])[:2] == (0, "1\n")
    gemini.requests[1].body["contents"][0]["parts"][2] = {"text": "File: a.jpg\n"}
    assert gemini.requests[0].body == gemini.requests[1].body
    assert gemini.requests[0].body["contents"][0]["parts"][4:] == [
        {"text": "Be\nbrief é"},
        {"text": "Go"},
    ]


def test_json_and_an_unpriced_model(gemini, run):
    gemini.cut("Lost")
    gemini.reply("a\x9bb", sources={"b": "https://a.example/"}, usage=counts(3, 2))
    status, output, errors = run("ask", "Hi", "--json", "-m", "alias")
    shown = json.loads(output)
    assert (status, shown["text"], shown["cost"], shown["citations"][0]["start"]) == (
        0,
        "a\x9bb",
        None,
        2,
    )
    assert "\x9b" not in output and "cost unknown" in errors and "failed attempts" in errors


@pytest.mark.parametrize(
    ("script", "output", "said"),
    [
        (
            lambda gemini: gemini.reply("One", finish_reason="MAX_TOKENS"),
            "One\n",
            "not complete (length)",
        ),
        (lambda gemini: gemini.reply(), "", "(empty)"),
        (lambda gemini: gemini.cut("One"), "One\n", "gemini-ref: the connection to"),
        (
            lambda gemini: gemini.error(403, f"Bad\n\x1b[2J{DUMMY_KEY}"),
            "",
            "403 PERMISSION_DENIED: Bad \\x1b[2J[redacted]",
        ),
    ],
)
def test_a_failure_is_one_line_and_a_status(gemini, run, script, output, said):
    script(gemini)
    result = run("ask", "Hi")
    assert result[:2] == (1, output)
    assert (
        result[2].splitlines()[-1].startswith("gemini-ref: ") and said in result[2].splitlines()[-1]
    )


@pytest.mark.parametrize(
    ("arguments", "stdin", "said"),
    [
        ([], b" \n", "no prompt"),
        (["Hi"], b"\xff\xd8", "attach a file"),
        (["Hi", "-a", "missing.png"], b"", "does not exist"),
        (["Hi", "--schema", "missing.json"], b"", "cannot read"),
        (["Hi", "--schema", "bad"], b"", "not valid JSON"),
        (["Hi", "--schema", "list"], b"", "JSON Schema"),
        (["Hi", "--schema", "-"], b"null", "JSON Schema"),
        (["Hi", "--system-file", "bad"], b"", "save it as UTF-8"),
        (["Hi", "--system-file", "missing"], b"", "cannot read"),
        (["Hi", "-t", "lots"], b"", "minimal, low"),
        (["Hi", "--vertex", "p"], b"", "GEMINI_REF_VERTEX_TOKEN"),
        (["Hi", "--location", "eu"], b"", "--vertex"),
        (["Hi", "--tables", "."], b"", "prices.json"),
        (["Hi", "--max-tokens", "1.5"], b"", "whole number"),
        (["--resume", "list"], b"", "not a saved answer"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_sent(gemini, run, arguments, stdin, said):
    Path("bad").write_bytes(b"caf\xe9")
    Path("list").write_text("[]")
    status, output, errors = run("ask", *arguments, stdin=stdin)
    assert (status, output, gemini.requests) == (2, "", []) and said in errors


def test_a_missing_key(run):
    status, _, errors = run("ask", "Hi")
    assert status == 2 and "GEMINI_API_KEY" in errors and errors.count("\n") == 1
    assert "api_key" not in errors


def test_vertex_and_count(gemini, run, monkeypatch):
    monkeypatch.setenv("GEMINI_REF_VERTEX_TOKEN", "a-token")
    vertex = ["--vertex", "test-project", "--base-url", gemini.vertex_url]
    assert run("count", "12345678", "-s", "1234", *vertex) == (0, "3\n", "")
    assert gemini.requests[0].headers["authorization"] == "Bearer a-token"
    assert json.loads(run("count", "--json", "-a", "gs://b/a.png")[1])["total_tokens"] > 250


def resume_command(errors):
    return shlex.split(errors.partition("run: gemini-ref ")[2].splitlines()[0])


def test_a_long_answer_that_fails_is_resumed_without_paying_twice(gemini, run):
    gemini.raw(events(chunk("A", token="VDE="), chunk("held"), end="drop"))
    gemini.raw(document({}, 402))
    status, output, errors = run("ask", "Count", "-m", ARGON, "-s", "s")
    assert (status, output) == (1, "A\n")
    again = resume_command(errors)
    assert DUMMY_KEY not in Path(again[2]).read_text()
    assert run(*again, "Other")[0] == 2
    gemini.raw(events(chunk("B", "STOP")))
    assert run(*again)[:2] == (0, "AB\n") and not Path(again[2]).exists()
    assert gemini.requests[-1].body == {**gemini.requests[0].body, "continuationToken": "VDE="}


def test_a_spent_budget_is_resumed_with_a_larger_one(gemini, run):
    answer = gemini.long_answer(70_000, token_bytes=200)
    status, _, errors = run("ask", "Count", "-m", ARGON, "--json")
    assert status == 1 and "--max-tokens 131072" in errors
    status, output, _ = run(*resume_command(errors))
    assert (status, json.loads(output)["text"] == answer.text) == (0, True)


def test_a_saved_answer_of_format_1_opens(gemini, run):
    shutil.copy(ROOT / "tests" / "stored" / "resume-1.json", "saved.json")
    gemini.raw(events(chunk("B", "STOP")))
    assert run("ask", "--resume", "saved.json")[:2] == (0, "AB\n")


def test_chat_saves_each_turn_and_resumes(gemini, run):
    gemini.reply("Oui é")
    gemini.error(400)
    status, output, errors = run("chat", "c.json", stdin=b"\xef\xbb\xbfOne\r\n\r\nTwo\r\nThree\r\n")
    assert (status, output, len(gemini.requests)) == (1, "Oui é\n", 2) and "not kept" in errors
    saved = Path("c.json").read_text("utf-8")
    Path("c.json").write_text(saved, "utf-8-sig", newline="\r\n")
    status, _, errors = run("chat", "c.json", stdin=b"Four\n/exit\nFive\n")
    assert status == 0 and "in all: $" in errors
    assert gemini.requests[-1].body["contents"] == [*json.loads(saved), user("Four")]
    assert [path.name for path in Path().iterdir()] == ["c.json"]


@pytest.mark.parametrize("content", ["{", "{}", '[{"role": "user"}]', "null"])
def test_chat_never_overwrites_a_file_that_it_cannot_read(gemini, run, content):
    Path("c.json").write_text(content)
    assert (
        run("chat", "c.json", stdin=b"Hi\n")[0] == run("chat", "no/c.json", stdin=b"Hi\n")[0] == 2
    )
    assert Path("c.json").read_text() == content and not gemini.requests
    assert run("chat", "c.json")[2].startswith("gemini-ref: c.json is not ")


def test_a_resumed_answer_that_had_all_come_is_whole(gemini, run):
    shutil.copy(ROOT / "tests" / "stored" / "resume-1.json", "saved.json")
    assert run("ask", "--resume", "saved.json", "-m", "other")[0] == 2
    gemini.raw(events(chunk("", "STOP")))
    assert run("ask", "--resume", "saved.json")[:2] == (0, "A\n")


def test_what_release_0_1_0_saved_opens(gemini, run):
    stored = ROOT / "tests" / "stored"
    shutil.copyfile(stored / "resume-0.1.0.json", "saved.json")
    gemini.raw(events(chunk("B", "STOP")))
    assert run("ask", "--resume", "saved.json")[:2] == (0, "Un é\nB\n")
    assert gemini.requests[0].body == json.loads((stored / "resume-0.1.0.sent.json").read_bytes())

    shutil.copyfile(stored / "chat-0.1.0.json", "c.json")
    history = json.loads(Path("c.json").read_bytes())
    assert run("chat", "c.json", stdin=b"More\n")[0] == 0
    assert gemini.requests[-1].body["contents"] == [*history, user("More")]
    assert json.loads(Path("c.json").read_bytes())[:-2] == history


def test_json_is_the_replys_own_form_with_the_fields_of_release_0_1_0(gemini, run):
    gemini.reply("Blue", sources={"Blue": "https://a.example/"}, usage=counts(1000, 200))
    shown = json.loads(run("ask", "Hi", "--json")[1])
    reply = g.Reply.from_dict(shown)
    assert (reply.text, reply.cost().to_dict()) == ("Blue", shown["cost"])
    old = json.loads((ROOT / "tests" / "stored" / "ask-0.1.0.json").read_bytes())
    assert old.pop("cost").keys() <= shown["cost"].keys()  # Prices change with the date.
    assert only_what_is_in(old, shown) == old


def only_what_is_in(old, new):
    if isinstance(old, dict):
        return {key: only_what_is_in(old[key], new[key]) for key in old}
    if isinstance(old, list):
        return [only_what_is_in(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_chat_commands(gemini, run):
    for name in ("a.txt", "b c.txt"):
        Path(name).write_text(name)
    lines = [
        *("/undo", "/attach a.txt", "/undo", "One", "/cost", "Two", "/undo", "/help"),
        *("/attach *.txt text/csv", '"""', "Three", "/exit", '"""', "/usr is a folder", "/undo"),
    ]
    status, _, errors = run("chat", "c.json", stdin="\n".join(lines).encode())
    assert status == 0 and len(gemini.requests) == 4
    for said in ("nothing to undo", "dropped the attachments", "so far: $", "/attach  FILE"):
        assert said in errors
    one, _, three, _ = json.loads(Path("c.json").read_bytes())
    assert one == user("One") and three["parts"][3]["inlineData"]["mimeType"] == "text/csv"
    texts = [part.get("text") for part in three["parts"]]
    assert texts == ["File: a.txt\n", None, "File: b c.txt\n", None, "Three\n/exit"]
    assert gemini.requests[-1].body["contents"][-1] == user("/usr is a folder")


def test_undo_keeps_a_greeting_that_no_message_asked_for(gemini, run):
    greeting = [{**user("Welcome"), "role": "model"}]
    Path("c.json").write_text(json.dumps(greeting))
    assert "nothing to undo" in run("chat", "c.json", stdin=b"/undo\n")[2]
    assert json.loads(Path("c.json").read_bytes()) == greeting


def test_an_undone_exchange_still_costs(gemini, run):
    for _ in range(2):
        gemini.reply("Yes", usage=counts(1000, 200))
    errors = run("chat", "-m", "gemini-3.5-flash-lite", stdin=b"One\n/undo\nTwo\n")[2]
    assert errors.endswith("$0.0008\nin all: $0.0016\n")


@pytest.mark.parametrize(
    ("stdin", "said"),
    [
        (b"caf\xe9\n", "not UTF-8"),
        (b'"""\nHalf\n', "closing"),
        (b"/attach\nHi\n", "needs the name"),
    ],
)
def test_a_mistake_in_a_piped_chat_sends_nothing(gemini, run, stdin, said):
    status, _, errors = run("chat", stdin=stdin)
    assert (status, gemini.requests) == (2, []) and said in errors


def test_chat_refuses_a_file_that_it_may_not_replace(gemini, run):
    Path("c.json").write_text("[]")
    Path("c.json").chmod(0o444)
    for name in ("c.json", "."):
        status, _, errors = run("chat", name, stdin=b"Hi\n")
        assert (status, gemini.requests) == (2, []) and "cannot save" in errors


def test_a_chat_says_once_that_a_file_has_expired_and_saves_the_repair(gemini, run):
    file = {"fileData": {"fileUri": f"{gemini.url}/v1beta/files/old", "mimeType": "video/mp4"}}
    Path("c.json").write_text(json.dumps([user(file, "See?"), {**user("Yes"), "role": "model"}]))
    gemini.answer_with(lambda asked: gemini.error(403) if b"fileData" in asked.data else "Fine")
    status, output, errors = run("chat", "c.json", "-q", stdin=b"One\nTwo\n")
    assert (status, output, errors.count("files/old")) == (0, "Fine\nFine\n", 1)
    assert "fileData" not in Path("c.json").read_text()


def test_a_chat_keeps_the_attachments_of_an_answer_that_does_not_fit(gemini, run, monkeypatch):
    monkeypatch.setattr("gemini_ref.cli._keyboard.is_interactive", lambda: True)
    monkeypatch.setattr("gemini_ref.cli._keyboard._more_is_waiting", lambda: False)
    Path("a.txt").write_text("a")
    gemini.reply("Many")
    run("chat", "--schema", '{"type": "integer"}', stdin=b"/attach a.txt\nOne\nTwo\n")
    first, second = (request.body["contents"] for request in gemini.requests)
    assert second == [user(*first[0]["parts"][:2], "Two")]


def test_a_resumed_citation_covers_its_own_text(gemini, run):
    shutil.copy(ROOT / "tests" / "stored" / "resume-1.json", "saved.json")
    support = {
        "segment": {"startIndex": 1, "endIndex": 3, "text": "BC"},
        "groundingChunkIndices": [0],
    }
    found = {
        "groundingChunks": [{"web": {"uri": "https://a.example/"}}],
        "groundingSupports": [support],
    }
    gemini.raw(events(chunk(" BC D", "STOP", groundingMetadata=found)))
    shown = json.loads(run("ask", "--resume", "saved.json", "--json")[1])
    [citation] = shown["citations"]
    assert (shown["text"], citation["start"], citation["end"]) == ("A BC D", 2, 4)
