"""`client.map(batch=True)`, against the simulator and against recorded exchanges."""

import contextlib
import gc
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest
import urllib3
from job_support import ROW_COST, USAGE, Killed, dying_at, outcomes, priced, until_stopped
from support import FLASH, ROOT, chunk, document, events, table

import gemini_ref as g
from gemini_ref._jobs import faults
from gemini_ref._jobs.batch import batches as batch_module
from gemini_ref._jobs.batch import sender
from gemini_ref._jobs.batch.service import read_status
from gemini_ref._jobs.journal import Journal
from gemini_ref.testing import DUMMY_KEY, Replay, Response, Simulator, record

HALF = ROW_COST / 2


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(sender, "_LOOK_FOR_AT_LEAST", 0.06)
    monkeypatch.setattr(batch_module, "_SHORTEST_POLL", 0.001)


def texts(job):
    return "".join(result.reply.text if result.ok else "-" for result in job)


def sent(batches):
    """Return the prompts of each batch."""
    return [
        "".join(row["request"]["contents"][0]["parts"][0]["text"] for row in batch.rows)
        for batch in batches.made.values()
    ]


def test_the_same_results_at_half_the_price(gemini, client, batches, start, tmp_path):
    reports = []
    items = ["a", "b\u2028", 42, "a", "c"]
    job = start(items, progress=reports.append)
    assert sent(batches) == ["ab\u2028ac"]  # Before the job is iterated.
    results = list(job)
    assert texts(results) == "AB\u2028-AC"
    assert [(result.index, result.item) for result in results] == list(enumerate(items))
    assert results[0].reply.cost().total == HALF and job.cost().total == 4 * HALF
    assert reports[-1][:3] == (5, 1, 0) and not gemini.store.files
    assert not [r for r in gemini.requests if "files/batch-" in r.path and "download" not in r.path]

    assert texts(start("cda")) == "CDA" and sent(batches)[1:] == ["d"]
    [result] = client.map(FLASH, ["d"], journal=tmp_path / "job.db")
    assert result.reused and result.reply.cost().total == HALF


def test_each_row_is_judged(gemini, batches, start):
    gemini.reply("[1]")
    gemini.reply('"Google ignored the schema"')
    gemini.reply("[1]", finish_reason="MAX_TOKENS")
    gemini.reply("")
    gemini.error(400)
    gemini.error(503)
    errors = [result.error for result in start("abcdef", response_schema={"type": "array"})]
    kinds = [type(None), g.SchemaError, g.StopError, g.StopError, g.APIError, g.APIError]
    assert list(map(type, errors)) == kinds
    assert [(e.code, e.status) for e in errors[4:]] == [
        (400, "INVALID_ARGUMENT"),
        (503, "UNAVAILABLE"),
    ]
    list(start("abcdef", response_schema={"type": "array"}))
    assert sent(batches)[1:] == ["ef"]


def test_a_rows_error_has_the_code_that_its_own_request_would_have_got(gemini, batches, start):
    codes = [400, 401, 403, 404, 429, 499, 500, 503, 504]
    for code in codes:
        gemini.error(code)
    assert [result.error.code for result in start(map(str, codes))] == codes


def test_a_rows_error_may_be_called_its_status(batches, start):
    batches.faults.edit_results = lambda rows: [{"key": rows[0]["key"], "status": {"code": 3}}]
    assert [result.error.code for result in start("a")] == [400]


def test_a_row_that_ends_in_continuation_keeps_its_token(gemini, client, batches, start):
    scripted = gemini.long_answer(40_000, token_bytes=100)
    options = {"model": "gemini-4-carbon", "max_output_tokens": 50_000}
    [result] = start(["Count."], **options)
    assert not result.ok and result.error.continuation_token == result.reply.continuation_token
    rest = client.generate(
        contents="Count.", continuation_token=result.reply.continuation_token, **options
    )
    assert result.reply.text + rest.text == scripted.text


def test_a_missing_repeated_or_damaged_line_is_that_rows_error(batches, start, caplog):
    def edit(rows):
        b, d, f, a, _, e = rows
        stray = {**a, "key": "nobody's"}
        strays = [stray, b'{"key": "cut', b"[]", {"key": 1}, b'{"key": "\\ud800"}', b"\xff"]
        return [a, b, *strays, {"key": e["key"]}, b, {**f, "response": {}}, d]

    batches.faults.edit_results = edit
    job = start("abcdef")
    results = list(job)
    assert texts(results) == "A--D--" and job.cost().total == 4 * HALF
    [unknown] = results[2].cost.items  # Google may have billed the row that it left out.
    assert (unknown.quantity, unknown.unit, unknown.amount) == (1, "requests", None)
    assert {type(results[n].error) for n in (1, 2, 4)} == {g.ProtocolError}
    assert "2 times" in str(results[1].error) and not results[1].reply.ok
    assert results[1].reply.error_message == str(results[1].error)
    [name] = batches.made
    assert "lack this row" in str(results[2].error)
    assert caplog.messages[0].startswith(f"6 lines in the results of {name}")
    batches.faults.edit_results = None
    assert texts(start("abcdef")) == "ABCDEF" and sent(batches)[1:] == ["bcef"]


@pytest.mark.parametrize(
    "fault",
    [
        {"late_results": 2},
        {"cut_downloads": 4},
        {"lost_creates": 1},
        {"lost_creates": 1, "stale_lists": 1},
        {"refused_creates": [503]},
        {"refused_creates": [429, 429]},
    ],
    ids=str,
)
def test_a_passing_fault_neither_loses_nor_doubles_anything(gemini, batches, start, fault):
    vars(batches.faults).update(fault)
    job = start("abcde")
    assert texts(job) == "ABCDE" and sent(batches) == ["abcde"]
    assert job.cost().total == 5 * HALF and not gemini.store.files


def test_a_kill_at_any_request_never_makes_a_second_batch(gemini, client, batches, tmp_path):
    """The process dies just before each request in turn, and just after the server has acted."""
    for moment in range(100):
        batches.made.clear()
        options = {"journal": tmp_path / f"{moment}.db", "batch": True}
        with dying_at(moment, client), contextlib.suppress(Killed):
            list(client.map(FLASH, ["a", "b"], **options))
            break
        job = client.map(FLASH, ["b", "a"], **options)
        assert texts(job) == "BA" and len(batches.made) == 1, moment
        assert job.cost().total == 2 * HALF and not gemini.store.files, moment
    assert 12 <= moment < 99


def test_a_lost_batch_is_found_on_a_later_page(client, batches, start, monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Journal, "name_batch", lambda *_: (_ for _ in ()).throw(Killed))
        start("a")
    for number in range(6):
        client.map(FLASH, ["x"], journal=tmp_path / f"{number}.db", batch=True)
    assert texts(start("a")) == "A" and sent(batches).count("a") == 1


@pytest.mark.parametrize("lacking", ["displayName", "inputConfig"])
def test_a_lost_batch_is_found_by_its_label_or_its_file(batches, start, monkeypatch, lacking):
    def forgetful(request):
        next(iter(batches.made.values())).described.pop(lacking)
        return listed(request)

    listed, batches.faults.lost_creates = batches._list, 1
    monkeypatch.setattr(batches, "_list", forgetful)
    start("a")
    assert sent(batches) == ["a"]


def test_a_later_run_attaches_and_adds_only_what_is_new(client, batches, start, tmp_path):
    batches.faults.hold = True
    start("abc")
    with pytest.raises(g.InvalidRequest, match=r"unfinished batch.*batch=True"):
        client.map(FLASH, ["a"], journal=tmp_path / "job.db")
    batches.faults.hold = False
    assert texts(start("dca")) == "DCA" and sent(batches) == ["abc", "d"]
    assert [result.reused for result in start("b")] == [True]


@pytest.mark.parametrize("ending", ["EXPIRED", "FAILED"])
def test_a_batch_with_no_results_fails_its_rows_for_now(gemini, batches, start, ending):
    batches.faults.ending = ending
    errors = [result.error for result in start("ab")]
    assert [(error.status, error.retryable) for error in errors] == [(ending, True)] * 2
    assert ("did not succeed" in str(errors[0])) == (ending == "FAILED")  # Google's own words.
    batches.faults.ending = "SUCCEEDED"
    assert not gemini.store.files and texts(start("ab")) == "AB"


def test_a_key_that_the_results_echo_reaches_no_error_and_no_journal(batches, start, tmp_path):
    def echo(rows):
        error = {"code": 3, "message": f"Rejected {DUMMY_KEY}."}
        return [
            {"key": rows[0]["key"], "error": error},
            {"key": rows[1]["key"], "response": {"error": {**error, "code": 400}}},
        ]

    batches.faults.edit_results = echo
    errors = [str(result.error) for result in start("ab")]
    assert all("Rejected" in error and DUMMY_KEY not in error for error in errors)
    assert DUMMY_KEY.encode() not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize("when", ["at once", "while waiting", "after leaving"])
def test_cancel(gemini, batches, start, when):
    batches.faults.hold = True
    job = start("ab", progress=lambda progress: job.cancel())
    if when == "after leaving":
        with job:
            pass
    if when != "while waiting":
        job.cancel()
    assert list(job) == [] and not gemini.store.files
    assert [batch.state for batch in batches.made.values()] == ["CANCELLED"]
    batches.faults.hold = False
    assert texts(start("ab")) == "AB"


def test_cancel_keeps_a_batch_that_had_already_succeeded(batches, start):
    job = start("ab")
    [batch] = batches.made.values()
    batches._advance(batch)
    batches._advance(batch)
    job.cancel()
    assert texts(start("ab")) == "AB" and len(batches.made) == 1


def test_a_batch_that_is_not_visible_is_not_bought_again_until_it_is_given_up(
    client, batches, start, journal, caplog
):
    start("ab")
    name, _ = batches.made.popitem()
    job = start("ab")
    with pytest.raises(g.JobStopped, match="use the key that created it"):
        list(job)
    with pytest.raises(g.APIError, match="stays in the journal") as caught:
        job.cancel()
    assert caught.value.option == "give_up" and not batches.made
    assert job.cancel(give_up=True) == 1 and f"{name} is given up" in caplog.text
    shown = []
    client.plan(FLASH, ["a"], journal=journal, each=shown.append)
    assert shown[0].error.status == "CANCELLED" and name in str(shown[0].error)
    assert texts(start("ab")) == "AB"


@pytest.mark.parametrize("page", [[], [b"<html>", b"Please sign in.", b"</html>"]])
def test_a_download_that_is_not_the_results_does_not_lose_them(batches, start, page):
    real = []
    batches.faults.edit_results = lambda rows: real.extend(rows) or page
    with pytest.raises(g.JobStopped, match="none of its rows"):
        list(start("ab"))
    [batch] = batches.made.values()
    batch.results = real
    assert texts(start("ab")) == "AB" and len(batches.made) == 1


@pytest.mark.parametrize("results", ["expired", "never named", "garbled"])
def test_results_that_cannot_be_had_stop_the_job_until_it_is_given_up(
    gemini, batches, start, monkeypatch, results
):
    monkeypatch.setattr(batch_module, "_RESULTS_SECONDS", 0)
    monkeypatch.setattr(batch_module, "_CANCEL_SECONDS", 0)
    job = start("ab")
    if results == "expired":
        monkeypatch.setattr(batches, "_download", lambda batch: document({"error": {}}, 404))
    elif results == "never named":
        batches.faults.late_results = 10**6
    else:
        batches.faults.edit_results = lambda rows: [b"?"]
    with pytest.raises(g.JobStopped, match=r"job.cancel\(give_up=True\)"):
        list(job)
    job.cancel(give_up=True)
    assert len(batches.made) == 1 and not gemini.store.files
    start("ab")
    assert sent(batches) == ["ab", "ab"]


def test_an_upload_over_the_quota_waits_for_a_batch_to_end(
    gemini, batches, start, monkeypatch, caplog
):
    start_upload = gemini.store._start_upload

    def one_file_at_a_time(*arguments):
        return document({"error": {}}, 429) if gemini.store.files else start_upload(*arguments)

    monkeypatch.setattr(gemini.store, "_start_upload", one_file_at_a_time)
    monkeypatch.setattr(sender, "MAX_TOKENS", 30)
    assert texts(start("abcde")) == "ABCDE" and sent(batches) == ["ab", "cd", "e"]
    assert "3 rows wait for a batch" in caplog.text


def test_an_upload_that_is_too_large_is_halved(gemini, batches, start, monkeypatch):
    start_upload, refusals = gemini.store._start_upload, [document({"error": {}}, 413)]
    monkeypatch.setattr(
        gemini.store, "_start_upload", lambda *a: refusals.pop() if refusals else start_upload(*a)
    )
    assert texts(start("abcd")) == "ABCD" and sent(batches) == ["ab", "cd"]


@pytest.mark.parametrize(("less", "made"), [(0, ["ab"]), (1, ["a", "b"])])
@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_TOKENS"])
def test_a_batch_may_be_exactly_as_large_as_its_limit(
    gemini, client, batches, start, monkeypatch, limit, less, made
):
    client.generate(FLASH, "a")
    body = gemini.requests[0].data
    line = b'{"key":"%b.0","request":%b}\n' % (b"0" * 32, body)
    size = len(line) if limit == "MAX_FILE_BYTES" else len(body) // 4
    monkeypatch.setattr(sender, limit, 2 * size - less)
    start("ab")
    assert sent(batches) == made


def test_at_most_100_batches_are_unfinished_at_once(batches, start, journal, monkeypatch):
    monkeypatch.setattr(sender, "MAX_TOKENS", 1)
    start("").cancel()
    with contextlib.closing(sqlite3.connect(journal)) as database, database:
        earlier = "INSERT INTO batches VALUES (?, '', '', '', 0, 'batches/a', 0)"
        database.executemany(earlier, [[str(label)] for label in range(99)])
    with start("ab"):
        assert sent(batches) == ["a"]


def test_what_search_retrieves_is_free_in_a_batch_too(gemini, batches, start):
    """COST-6: what another hosted tool retrieves is billed as input."""
    retrieved = {**USAGE, "toolUsePromptTokenCount": 1000}
    gemini.answer_with(lambda request: document(chunk("A", "STOP", retrieved)))
    [free] = start("a", tools=[g.tools.google_search(), g.tools.google_maps()])
    [billed] = start("a", tools=[g.tools.url_context()])
    assert free.cost.total == HALF
    assert billed.cost.total == HALF + g.cost(FLASH, {"promptTokenCount": 1000}).total / 2


def test_a_row_that_names_no_model_is_priced_as_the_one_that_was_asked(gemini, batches, start):
    gemini.raw(document(chunk("A", "STOP", USAGE)))
    assert [result.cost.total for result in start("a")] == [HALF]


def test_every_request_of_a_batch_has_the_jobs_headers(gemini, batches, start):
    batches.faults.lost_creates = 1
    assert texts(start("a", headers={"x-gateway": "open"})) == "A"
    start("b", headers={"x-gateway": "open"}).cancel()
    assert {request.headers.get("x-gateway") for request in gemini.requests} == {"open"}
    assert gemini.requests[0].headers["x-goog-upload-header-content-type"] == "application/jsonl"
    assert [request.data for request in gemini.requests if ":cancel" in request.path] == [b"{}"]


def test_a_lost_input_is_deleted_by_its_label_and_no_other_file_is(gemini, client, batches, start):
    own = client.files.upload(b"film", mime_type="video/mp4")
    with dying_at(3, client), pytest.raises(Killed):  # The server has all of the input.
        start("a")
    assert len(gemini.store.files) == 2
    assert texts(start("a")) == "A" and list(gemini.store.files) == [own["name"]]


def test_rows_that_wait_for_room_are_left_for_the_next_run(batches, start, monkeypatch):
    monkeypatch.setattr(sender, "MAX_TOKENS", 30)
    batches.faults.max_open = 1
    with start("abc") as job:
        assert sent(batches) == ["ab"]
    assert list(job) == [] and texts(start("abc")) == "ABC" and sent(batches) == ["ab", "c"]


def test_a_refused_batch_frees_its_rows_while_another_runs(client, batches, start, journal):
    start("a")
    batches.faults.refused_creates = [404]
    with pytest.raises(g.JobStopped):
        start("ab")
    assert client.plan(FLASH, list("ab"), journal=journal)[:5] == (2, 0, 0, 1, 1)


def test_a_mistake_in_the_simulators_script_is_not_taken_for_a_rows_error(tmp_path):
    with pytest.raises(ValueError, match="'a'"), Simulator() as gemini, gemini.client() as client:
        gemini.answer_with(lambda request: int(request.prompt))
        with pytest.raises(g.JobStopped):
            list(client.map(FLASH, ["a"], journal=tmp_path / "job.db", batch=True))


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_FILE_BYTES", 250), ("MAX_TOKENS", 30), ("MAX_OPEN_BATCHES", 1)]
)
def test_a_large_job_is_split_and_waits_for_room(gemini, batches, start, monkeypatch, limit, value):
    monkeypatch.setattr(sender, "MAX_TOKENS", 30 if limit == "MAX_OPEN_BATCHES" else 10**6)
    monkeypatch.setattr(sender, limit, value)
    batches.faults.max_open = 2
    job = start("abcdefg")
    assert len(batches.made) == (1 if limit == "MAX_OPEN_BATCHES" else 2)
    assert texts(job) == "ABCDEFG" and sent(batches) == ["ab", "cd", "ef", "g"]
    assert not gemini.store.files


@pytest.mark.parametrize("codes", [[404], [401], [500] * 3])
def test_a_refused_batch_stops_the_job_and_leaves_nothing_behind(gemini, batches, start, codes):
    batches.faults.refused_creates = list(codes)
    with pytest.raises(g.JobStopped) as caught:
        start("ab")
    assert (caught.value.error.code, caught.value.rows_left) == (codes[0], 2)
    assert not gemini.store.files and texts(start("ab")) == "AB"


def test_a_batch_keeps_neither_requests_nor_replies(batches, start):
    def alive():
        gc.collect()
        ours = (g.Reply, batch_module.Row)
        return sum(type(thing) in ours for thing in gc.get_objects())

    list(start(map(str, range(20))))  # Some are reused, and some are new.
    before = alive()
    for result in start(map(str, range(30))):
        if result.index == 5:
            assert alive() - before < 3


def test_what_a_batch_cannot_do_is_refused(gemini, client, tmp_path):
    def refusal(client, **options):
        with pytest.raises(g.InvalidRequest) as caught:
            client.map(FLASH, ["a"], **{"journal": tmp_path / "job.db", "batch": True, **options})
        return caught.value

    with gemini.vertex_client() as vertex:
        assert refusal(vertex).option == "batch" and "Developer API" in str(refusal(vertex))
    for name, value in {"journal": None, "max_cost": 5, "service_tier": "flex"}.items():
        error = refusal(client, **{name: value})
        assert error.option == name and name in error.advice
    assert not gemini.requests and not os.listdir(tmp_path)


def test_a_journal_of_format_1_remembers_its_batch(gemini, batches, start, tmp_path):
    shutil.copy(ROOT / "tests" / "stored" / "journal-1-batch.db", tmp_path / "job.db")
    with pytest.raises(g.JobStopped, match=r"batches/b0+1 stays in the journal"):
        list(start("ab"))
    assert not batches.made


def test_a_row_keeps_the_cost_of_its_earlier_tries(gemini, client, batches, start, journal):
    gemini.raw(events(chunk("Hal", usage=USAGE), end="drop"))
    list(client.map(FLASH, ["a"], journal=journal, max_retries=0))
    gemini.reply("cu", finish_reason="MAX_TOKENS", usage=USAGE)
    assert [result.cost.total for result in start("a", max_tokens=100)] == [3 * HALF]
    assert outcomes(start("a", max_tokens=100)) == "f"
    gemini.error(400)
    [result] = start("a", retry_failed=True)
    assert result.reply.text == "cu"  # A refusal does not replace what was paid for.
    job = start("a", max_tokens=200)
    assert [(r.reply.text, r.cost.total) for r in job] == [("A", 4 * HALF)]
    assert job.cost().total == 4 * HALF


def test_a_batch_is_on_the_disk_before_it_is_created(batches, start, journal, monkeypatch):
    """A power cut can lose the log beside the journal, so the file itself must have the batch."""
    create, copy = batches._create, journal.with_name("copy.db")

    def copy_and_create(*arguments):
        shutil.copy(journal, copy)
        return create(*arguments)

    monkeypatch.setattr(batches, "_create", copy_and_create)
    start("ab")
    database = sqlite3.connect(copy)
    assert database.execute("SELECT count(*) FROM pending").fetchall() == [(2,)]
    database.close()


def test_another_projects_list_does_not_show_that_a_batch_is_lost(
    gemini, batches, start, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Journal, "name_batch", lambda *_: (_ for _ in ()).throw(Killed))
        start("a")
    with monkeypatch.context() as other_project:
        other_project.setattr(batches, "made", {})
        other_project.setattr(gemini.store, "files", {})
        with pytest.raises(g.JobStopped, match="use the key that created it"):
            start("a")
    assert texts(start("a")) == "A" and sent(batches) == ["a"]


def test_one_batch_that_is_out_of_reach_does_not_keep_back_the_others(client, batches, start):
    start("a"), start("b")
    del batches.made[next(iter(batches.made))]
    for _ in range(2):
        until_stopped(start("b"))
    assert client.plan(FLASH, list("ab"), journal=start("")._journal.path)[:4] == (2, 1, 0, 1)


@pytest.mark.parametrize("code", [400, 403, 500])
def test_a_cancel_that_is_refused_is_reported(batches, start, monkeypatch, code):
    batches.faults.hold, respond = True, batches.respond
    job = start("ab")

    def refuse(request, url):
        return document({"error": {}}, code) if "cancel" in request.path else respond(request, url)

    monkeypatch.setattr(batches, "respond", refuse)
    with pytest.raises(g.APIError, match="stays in the journal") as caught:
        job.cancel()
    assert caught.value.code == code
    batches.faults.hold = False
    assert job.cancel() == 1  # It has ended meanwhile, so there was nothing to refuse.
    assert outcomes(start("ab")) == "rr" and len(batches.made) == 1


@pytest.mark.parametrize("framing", ["close", "length"])
@pytest.mark.parametrize("where", ["after a line", "after a brace", "in a line"])
def test_a_download_that_ends_early_is_fetched_again(batches, start, monkeypatch, framing, where):
    download = batches._download

    def cut(batch):
        monkeypatch.setattr(batches, "_download", download)
        [data] = download(batch).steps
        mark = {"after a line": b"\n", "after a brace": b"}", "in a line": b":"}[where]
        return Response([data[: data.index(mark, len(data) // 2) + 1]], framing=framing)

    monkeypatch.setattr(batches, "_download", cut)
    job = start("abcdef")
    assert texts(job) == "ABCDEF" and job.cost().total == 6 * HALF and len(batches.made) == 1


@pytest.mark.parametrize("framing", ["close", "length"])
def test_a_download_that_is_always_cut_frees_no_row(batches, start, monkeypatch, framing):
    download = batches._download

    def cut(batch):
        first = download(batch).steps[0].partition(b"\n")[0]
        return Response([first + (b"\n" if framing == "close" else b'\n{"a')], framing=framing)

    with monkeypatch.context() as patch:
        patch.setattr(batches, "_download", cut)
        assert type(until_stopped(start("abc"))[1].error) is g.NetworkError
    assert texts(start("abc")) == "ABC" and len(batches.made) == 1


@pytest.mark.parametrize("less", [0, 1])
def test_the_size_limit_holds_for_each_line_in_whatever_pieces_it_comes(
    batches, start, monkeypatch, less
):
    download = batches._download

    def in_pieces(batch):
        lines = [line.ljust(100_000) for line in download(batch).steps[0].splitlines()]
        return Response([piece for line in lines for piece in (line, b"\n")])

    monkeypatch.setattr(batches, "_download", in_pieces)
    job = start("abc", max_response_bytes=100_000 - less)
    if less:
        assert "max_response_bytes" in until_stopped(job)[1].advice
    else:
        assert texts(job) == "ABC"


def test_a_line_over_the_size_limit_keeps_its_batch(gemini, batches, start):
    gemini.reply("x" * 200_000)
    stopped = until_stopped(start("a", max_response_bytes=5000))[1]
    assert stopped.option == "max_response_bytes" and stopped.error.over_limit
    assert outcomes(start("a")) == "+" and len(batches.made) == 1


def refuse_creates(gemini, monkeypatch, code_for):
    """Refuse a batch with the code, if any, that `code_for` gives for its prompts."""
    batches, create = gemini.store.batches, gemini.store.batches._create

    def checking(request, model):
        lines = batches._read_file(request.body["batch"]["inputConfig"]["fileName"]).splitlines()
        rows = [json.loads(line)["request"]["contents"][0]["parts"][0]["text"] for line in lines]
        code = code_for(rows)
        return document({"error": {}}, code) if code else create(request, model)

    monkeypatch.setattr(batches, "_create", checking)


@pytest.mark.parametrize("code", [400, 413, 429])
def test_a_batch_that_is_too_large_is_halved(gemini, batches, start, monkeypatch, code):
    refuse_creates(gemini, monkeypatch, lambda rows: len(rows) > 2 and code)
    assert texts(start("abcdefg")) == "ABCDEFG" and sent(batches) == ["a", "bc", "de", "fg"]
    assert not gemini.store.files


@pytest.mark.parametrize("code", [400, 429])
def test_a_row_that_spoils_every_batch_fails_alone(gemini, batches, start, monkeypatch, code):
    with monkeypatch.context() as patch:
        refuse_creates(gemini, patch, lambda rows: "c" in rows and code)
        results = list(start("abcde"))
    assert texts(results) == "AB-DE" and results[2].error.code == code
    assert outcomes(start("abcde")) == "rr+rr"


def test_when_every_row_is_refused_the_halving_ends_but_not_for_good(
    gemini, batches, start, monkeypatch
):
    monkeypatch.setattr(faults, "LONG_RUN", 3)
    refuse_creates(gemini, monkeypatch, lambda rows: rows != ["f"] and 400)
    with pytest.raises(g.JobStopped) as caught:
        start("abcdef")
    assert caught.value.rows == (0, 1, 2) and not gemini.store.files
    assert texts(start("abcdef")) == "-----F"


def test_a_batch_that_is_taken_ends_a_run_of_refused_rows(gemini, batches, start, monkeypatch):
    monkeypatch.setattr(faults, "LONG_RUN", 2)
    refuse_creates(gemini, monkeypatch, lambda rows: "x" in rows and 400)
    assert texts(start("xax")) == "-A-"


def test_the_log_tells_of_each_batch(gemini, batches, start, caplog):
    caplog.set_level("INFO", "gemini_ref.jobs")
    batches.faults.refused_creates = [413]
    start("abc")
    halved, *created = caplog.messages
    first, second = batches.made
    assert "3 rows is halved" in halved and "413" in halved
    assert created == [f"created {first} with 1 rows", f"created {second} with 2 rows"]


def test_a_batch_is_judged_and_priced_by_the_clients_tables(gemini, journal):
    prices = priced(FLASH, 2000)["prices"]
    tables = g.Tables(prices=prices, outcomes={**table("outcomes"), "retried": []})
    gemini.reply("A", usage=USAGE)
    gemini.error(503)
    with gemini.client(tables=tables) as client:
        job = client.map(FLASH, ["a", "b"], journal=journal, batch=True)
        answer, failure = job
    assert answer.reply.cost().total == job.cost().total == 1 and not failure.error.retryable


def test_with_no_waiting_each_call_hands_over_collects_and_returns(gemini, client, batches, start):
    batches.faults.hold = True
    for items, waiting in [("ab", 2), ("abc", 3), ("abc", 3)]:
        results, stopped = until_stopped(start(items, wait=False))
        assert not results and stopped.rows_waiting == waiting and stopped.error is None
    batches.faults.hold = False
    results, stopped = until_stopped(start("abdc", wait=False))
    assert (texts(results), stopped.rows_waiting) == ("AB", 1)
    assert texts(start("abdc", wait=False)) == "ABDC" and sent(batches) == ["ab", "c", "d"]


def test_with_no_waiting_rows_that_always_fail_do_not_keep_the_job_going(gemini, batches, start):
    gemini.answer_with(lambda request: gemini.reply("", usage=USAGE))
    options = {"wait": False, "retry_failed": True}
    until_stopped(start("a", **options))
    until_stopped(start("ab", **options))  # The first batch ends while the second runs.
    assert texts(start("ab", **options)) == "--" and sent(batches) == ["a", "b"]
    until_stopped(start("ab", **options))
    assert sent(batches)[2:] == ["ab"]


def test_a_run_that_waits_sends_a_failed_row_again_at_once(gemini, batches, start):
    gemini.error(400)
    until_stopped(start("a", wait=False))
    until_stopped(start("ab", wait=False))
    assert texts(start("ab")) == "AB" and sent(batches) == ["a", "b", "a"]


def test_a_batch_knows_how_many_items_it_has_read(client, batches, journal):
    job = client.map(FLASH, iter("ab"), journal=journal, batch=True, wait=False)
    assert until_stopped(job)[1].rows_left == 2


def test_a_wait_outlasts_a_bad_minute_but_a_look_does_not(batches, start, monkeypatch):
    start("a")
    respond, codes = batches.respond, [503] * 3 + [429, 503] * 4

    def failing(request, url):
        return document({"error": {}}, codes.pop(0)) if codes else respond(request, url)

    monkeypatch.setattr(batches, "respond", failing)
    assert until_stopped(start("a", wait=False))[1].error.code == 503 and len(codes) == 8
    assert texts(start("a", max_retries=0)) == "A"


def test_a_full_disk_keeps_the_batch_and_counts_nothing_twice(gemini, batches, start):
    gemini.reply("A", usage=USAGE)
    gemini.reply("x" * 20_000, usage=USAGE)
    job = start("ab")
    job._journal._db.execute("PRAGMA max_page_count = 1")
    stopped = until_stopped(job)[1]
    assert "full" in str(stopped) and stopped.spent.total == 0 and stopped.option is None
    job = start("ab")
    assert outcomes(job) == "++" and job.cost().total == 2 * HALF and len(batches.made) == 1


def test_a_damaged_row_does_not_keep_back_another_batch(gemini, client, batches, start, journal):
    gemini.error(400)
    list(client.map(FLASH, ["a"], journal=journal))
    start("a"), start("b")
    with contextlib.closing(sqlite3.connect(journal, isolation_level=None)) as database:
        database.execute("UPDATE rows SET error = '['")
    assert "is damaged" in str(until_stopped(start("b"))[1])
    assert client.plan(FLASH, ["b"], journal=journal).reused == 1


def test_a_refused_upload_stops_the_job(gemini, batches, start, monkeypatch):
    monkeypatch.setattr(gemini.store, "_start_upload", lambda *_: document({"error": {}}, 400))
    with pytest.raises(g.JobStopped, match="400"):
        start("ab")
    assert len(gemini.requests) == 1


@pytest.mark.parametrize(("code", "tries"), [(403, 1), (404, 1), (400, 3)])
def test_an_input_that_cannot_be_deleted_is_tried_again_unless_it_is_gone(
    gemini, batches, start, monkeypatch, caplog, code, tries
):
    respond = gemini.store.respond

    def refuse(request, url):
        return (
            document({"error": {}}, code) if request.method == "DELETE" else respond(request, url)
        )

    monkeypatch.setattr(gemini.store, "respond", refuse)
    assert texts(start("a")) == texts(start("a")) == "A"
    assert sum(request.method == "DELETE" for request in gemini.requests) == tries
    assert ("could not delete" in caplog.text) == (tries > 1)


def test_a_whole_download_needs_no_length(gemini, batches, start, monkeypatch):
    download = batches._download
    monkeypatch.setattr(
        batches, "_download", lambda batch: Response(download(batch).steps, framing="close")
    )
    assert texts(start("abc")) == "ABC"
    assert sum("download" in request.path for request in gemini.requests) == 1


@pytest.mark.parametrize(("more", "state"), [({}, "SUCCEEDED"), ({"error": {}}, "FAILED")])
def test_a_batch_that_is_done_in_a_state_we_do_not_know_has_ended(more, state):
    assert read_status({"name": "batches/a", "done": True, **more}).state == state
    with pytest.raises(g.ProtocolError):
        read_status({"name": "batches/../files", "done": True})


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED", "EXPIRED"])
def test_the_state_alone_says_that_a_batch_has_ended(state):
    assert read_status({"name": "batches/a", "metadata": {"state": f"BATCH_STATE_{state}"}}).ended


OUTPUT = {"responsesFile": "files/a"}


@pytest.mark.parametrize("place", [{"metadata": {"output": OUTPUT}}, {"response": OUTPUT}], ids=str)
def test_the_file_of_results_may_be_named_in_either_place(place):
    assert read_status({"name": "batches/a", "done": True, **place}).results == "files/a"


def test_a_plan_touches_no_batch(gemini, client, batches, start, journal):
    start("ab")
    gemini.requests.clear()
    shown = []
    plan = client.plan(FLASH, list("abc"), journal=journal, batch=True, each=shown.append)
    assert plan[:5] == (3, 0, 0, 2, 1) and not gemini.requests
    assert [result.error.rows_waiting for result in shown] == [1, 1, 0]
    assert ["waits for a batch" in str(result.error) for result in shown] == [True, True, False]


def test_a_plan_shows_a_row_that_is_being_bought_again_as_waiting(gemini, client, start, journal):
    gemini.reply("")
    list(client.map(FLASH, ["a"], journal=journal))
    start("a", retry_failed=True)
    shown = []
    assert client.plan(FLASH, ["a"], journal=journal, each=shown.append).waiting == 1
    assert outcomes(shown) == "-"


def test_a_recorded_batch_replays_on_another_server(client, batches, start, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, record(client, tmp_path / "tape.json"):
        patch.setattr("gemini_ref._jobs.identity.is_loopback", lambda host: False)
        assert texts(start("aba")) == "ABA"
    with Replay(tmp_path / "tape.json") as replay, replay.client() as other:
        job = other.map(FLASH, list("aba"), journal=tmp_path / "other.db", batch=True)
        assert texts(job) == "ABA"


# Recorded exchanges


@pytest.fixture(scope="module")
def recorded():
    """Each exchange by name, as its description and its response's body."""
    if not os.environ.get("GEMINI_REF_TEST_BATCH_RECORDINGS"):
        pytest.skip("set GEMINI_REF_TEST_BATCH_RECORDINGS to a folder of recorded batch exchanges")
    paths = Path(os.environ["GEMINI_REF_TEST_BATCH_RECORDINGS"]).glob("*/*/meta.json")
    return {
        path.parent.name: (
            json.loads(path.read_bytes()),
            path.with_name("response.body").read_bytes(),
        )
        for path in paths
    }


def test_every_recorded_operation_is_read_as_expected(recorded):
    operations = [
        (meta["expect"], body) for meta, body in recorded.values() if "state" in meta["expect"]
    ]
    assert operations
    for expect, body in operations:
        status = read_status(json.loads(body))
        assert "BATCH_STATE_" + status.state == expect["state"]
        assert status.results == expect.get("responses_file")
        if "rows" not in expect:  # We send no inline batches.
            assert status.ended == expect["done"]


def test_every_recorded_download_is_judged_and_priced(recorded, batches, start):
    downloads = [
        each for each in recorded.values() if each[0]["content_type"] == "application/jsonl"
    ]
    assert downloads
    for number, (meta, body) in enumerate(downloads):
        lines = [json.loads(line) for line in body.splitlines()]
        batches.faults.edit_results = lambda _, lines=lines: [
            {**line, "key": row["key"]}
            for line, row in zip(lines, list(batches.made.values())[-1].rows, strict=True)
        ]
        results = start([f"{number} {n}" for n in range(len(lines))], meta["model"])
        for result, line in zip(list(results), lines, strict=True):
            if "error" in line:
                assert type(result.error) is g.APIError and result.error.code >= 400
                continue
            parts = line["response"]["candidates"][0]["content"].get("parts", [])
            usage = line["response"]["usageMetadata"]
            assert result.ok == bool(parts) and result.reply.text == "".join(
                p["text"] for p in parts
            )
            assert (
                result.cost == g.cost(meta["model"], usage, tier="batch") and result.cost.complete
            )


def shape(value):
    if isinstance(value, dict):
        return {name: shape(item) for name, item in value.items()}
    return type(value)


def test_the_simulator_has_the_recorded_shapes(recorded, gemini, client):
    http = urllib3.PoolManager(headers={"x-goog-api-key": DUMMY_KEY}, retries=False)

    def like(name, method, path, body=None, status=200):
        response = http.request(method, f"{gemini.url}/v1beta/{path}", json=body)
        assert response.status == status == recorded[name][0]["status"]
        assert shape(response.json()) == shape(json.loads(recorded[name][1])), name
        return response.json()

    request = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    rows = [
        {"key": "a", "request": request},
        {"key": "b", "request": {**request, "cachedContent": "cachedContents/x"}},
    ]
    data = "\n".join(map(json.dumps, rows)).encode()
    file = client.files.upload(data, mime_type="application/jsonl")
    create = f"models/{FLASH}:batchGenerateContent"
    body = {"batch": {"displayName": "x", "inputConfig": {"fileName": file["name"]}}}

    name = like("batch-file-03-create", "POST", create, body)["name"]
    like("batch-file-04-running", "GET", name)
    results = like("batch-file-05-succeeded-one-failed", "GET", name)["response"]["responsesFile"]
    like("download-redirect", "GET", f"{results}:download?alt=media", status=302)
    like("batch-bad-name", "GET", "batches/does-not-exist", status=400)
    assert http.request("GET", f"{gemini.url}/v1beta/{results}").status == 400
    lines = http.request("GET", f"{gemini.url}/download/v1beta/{results}:download?alt=media").data
    failed = json.loads(recorded["batch-file-06-download"][1].splitlines()[1])
    ours = json.loads(lines.splitlines()[0])
    assert shape(ours) == shape(failed) and ours["error"]["code"] == failed["error"]["code"]
    like("batch-delete-02-delete", "DELETE", name)

    name = like("batch-file-03-create", "POST", create, body)["name"]
    like("batch-cancel-01-cancel", "POST", f"{name}:cancel")
    like("batch-cancel-02-cancelled", "GET", name)

    body = {"batch": {"inputConfig": {"requests": {"requests": [{"request": request}]}}}}
    name = like("batch-create-without-display-name", "POST", create, body)["name"]
    like("batch-delete-01-running", "GET", name)
    inline = http.request("GET", f"{gemini.url}/v1beta/{name}").json()["response"]
    assert shape(inline) == shape(json.loads(recorded["batch-inline-03-succeeded"][1])["response"])
    newest = http.request("GET", f"{gemini.url}/v1beta/batches").json()["operations"][0]
    assert shape(newest) == shape(
        json.loads(recorded["batch-list-stale-stats"][1])["operations"][1]
    )
    http.clear()
