"""What a row is known by (JOB-9), and when it is bought again (JOB-3)."""

import contextlib
import hashlib
import itertools
import sqlite3

import pytest
from job_support import LONG, ROW_COST, USAGE, gateway, outcomes, until_stopped
from support import FLASH, chunk, events

import gemini_ref as g
from gemini_ref.testing import DUMMY_KEY, Simulator


def test_a_row_is_known_by_its_request_and_its_repeat(gemini, client, journal):
    numbers = itertools.count()
    gemini.answer_with(lambda request: f"{request.prompt}{next(numbers)}")

    def run(items, model=FLASH, **options):
        job = client.map(model, items, journal=journal, concurrency=1, **options)
        return [result.reply.text for result in job]

    assert run(["a", "b", "a"]) == ["a0", "b1", "a2"]
    assert run(["c", "a", "a", "a", "b"], timeout=5) == ["c3", "a0", "a2", "a4", "b1"]
    assert run(["a"], "models/" + FLASH) == ["a0"]
    assert run(["a"], system="Be brief.") == ["a5"] and run(["a"], "gemini-3.6-flash") == ["a6"]


@pytest.mark.parametrize(
    "paying",
    [
        {"max_output_tokens": 50},
        {"max_tokens": 5000, "labels": {"team": "a"}},
        {"service_tier": "flex"},
        {"generation_config": {"max_output_tokens": 70}},
        {"extra_body": {"generationConfig": {"maxOutputTokens": 70}, "service_tier": "flex"}},
        {"extra_body": {"generation_config": {"max_output_tokens": 70}}},
        {"unary": True, "headers": {"x-trace": "1"}},
    ],
    ids=str,
)
@pytest.mark.parametrize("asking", [{}, {"seed": 1, "system": "Be brief."}], ids=["plain", "more"])
def test_how_an_answer_is_paid_for_is_no_part_of_its_row(client, journal, paying, asking):
    for model in (FLASH, LONG):
        assert outcomes(client.map(model, ["a"], journal=journal, **asking)) == "+"
        assert outcomes(client.map(model, ["a"], journal=journal, **asking, **paying)) == "r"
        assert outcomes(client.map(model, ["a"], journal=journal, seed=2, **paying)) == "+"


def test_a_higher_budget_buys_only_the_rows_that_ran_out(gemini, client, script, journal):
    script["long"] = lambda: gemini.reply("cu", finish_reason="MAX_TOKENS", usage=USAGE)
    script["banned"] = lambda: gemini.reply(finish_reason="SAFETY", usage=USAGE)

    def run(**options):
        return list(client.map(FLASH, ["a", "long", "banned"], journal=journal, **options))

    assert outcomes(run(max_tokens=200)) == "+--"
    assert outcomes(run(max_tokens=200)) == outcomes(run(max_tokens=100)) == "rff"
    assert outcomes(run(max_tokens=201)) == "r-f" and outcomes(run(max_tokens=201)) == "rff"
    script["long"] = lambda: gemini.error(400)
    assert outcomes(run()) == "r-f"
    assert run(max_tokens=201)[1].reply.text == "cu"  # A refusal does not replace what was paid.
    del script["long"]
    results = run()  # No budget is the highest.
    assert outcomes(results) == "r+f" and results[1].cost.total == 3 * ROW_COST


def test_a_failed_try_to_better_an_answer_adds_only_its_cost(gemini, client, journal):
    gemini.reply("cu", finish_reason="MAX_TOKENS", usage=USAGE)
    gemini.raw(events(chunk("Hal", usage=USAGE), end="drop"))
    for retry in (False, True, False):
        [result] = client.map(FLASH, ["a"], journal=journal, retry_failed=retry, max_retries=0)
    assert result.reused and (result.reply.text, result.cost.total) == ("cu", 2 * ROW_COST)


@pytest.mark.parametrize("unary", [False, True])
def test_an_answer_over_the_size_limit_is_bought_again_only_with_a_higher_one(
    gemini, client, journal, unary
):
    gemini.answer_with(lambda request: "x" * 5000)
    runs = [
        outcomes(client.map(FLASH, ["a"], journal=journal, max_response_bytes=limit, unary=unary))
        for limit in (1000, 1000, 10**6)
    ]
    assert runs == ["-", "f", "+"]


def test_retry_failed_buys_only_the_answers_that_are_not_ok(gemini, client, script, journal):
    script.update(good=lambda: "[]", empty=lambda: "", unfit=lambda: "{}")
    script["banned"] = lambda: gemini.reply(finish_reason="RECITATION")
    options = {"journal": journal, "response_schema": {"type": "array"}}
    assert outcomes(client.map(FLASH, list(script), **options)) == "+---"
    script.update(dict.fromkeys(script, lambda: "[]"))
    assert outcomes(client.map(FLASH, list(script), **options)) == "rfff"
    assert outcomes(client.map(FLASH, list(script), retry_failed=True, **options)) == "r+++"


def test_an_upload_counts_by_its_content(gemini, journal):
    def run(*contents, mime_type="video/mp4"):
        with gemini.client() as client:
            files = [client.files.upload(each, mime_type=mime_type) for each in contents]
            return outcomes(
                client.map(FLASH, files, lambda file: [file, "Sum up."], journal)
            ), files

    assert run(b"one", b"two")[0] == "++"
    result, files = run(b"two", b"three", b"one", b"one")
    assert result == "r+r+" and run(b"one", mime_type="audio/wav")[0] == "+"
    with gemini.client() as other:  # It has only their names, as from a list that was saved.
        assert outcomes(other.map(FLASH, files, lambda file: [file, "Sum up."], journal)) == "rrrr"


def test_an_upload_counts_by_its_content_when_the_server_gives_no_hash(gemini, journal):
    def run(content):
        with gemini.client() as client:
            name = f"files/f{len(gemini.requests)}"
            file = {"name": name, "uri": f"{gemini.url}/v1beta/{name}", "mimeType": "video/mp4"}
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("gemini_ref._resources.upload._file_in", lambda answer: file)
                client.files.upload(content, mime_type="video/mp4")
            gemini.store.files[name] = {**file, "state": "ACTIVE"}
            return outcomes(client.map(FLASH, [[file, "Sum up."]], journal=journal))

    assert [run(b"one"), run(b"one"), run(b"two")] == ["+", "r", "+"]


@pytest.mark.parametrize("backend", ["client", "vertex_client"])
def test_a_cache_counts_by_its_content(gemini, journal, backend):
    def run(text, **lifetime):
        with getattr(gemini, backend)() as client:
            contents = [text * 9000]
            if backend == "client":
                contents.append(client.files.upload(b"film", mime_type="video/mp4"))
            with client.caches.temporary(FLASH, contents, **lifetime) as cache:
                return outcomes(client.map(FLASH, ["a"], journal=journal, cached_content=cache))

    assert [run("one "), run("one ", ttl=99, display_name="x"), run("two ")] == ["+", "r", "+"]


def run_at(url, journal, items=("a", "b")):
    with g.Client(DUMMY_KEY, url) as client:
        plan = client.plan(FLASH, items, journal=journal)
        job = client.map(FLASH, items, journal=journal)
        result = outcomes(job)
    assert plan.reused == result.count("r")
    return result, job.cost().total


@pytest.mark.parametrize("on_its_port", [False, True])
def test_a_simulators_answer_and_its_cost_hold_for_no_other_server(journal, on_its_port):
    with Simulator() as simulator:
        result, cost = run_at(simulator.url, journal)
        assert result == "++" and run_at(simulator.url, journal) == ("rr", cost)
        assert len(simulator.requests) == 2
    with gateway(simulator.port if on_its_port else 0) as (url, bought):
        assert run_at(url, journal) == ("++", 2 * ROW_COST)
        assert run_at(url, journal) == ("rr", 2 * ROW_COST) and len(bought) == 2


def test_a_server_is_asked_what_it_is_only_once_and_only_about_a_trials_answers(
    gemini, client, journal, monkeypatch
):
    def questions(client):
        sent, send = [], client._session.transport.send
        with monkeypatch.context() as patch:
            patch.setattr(client._session.transport, "send", lambda *a: sent.append(a) or send(*a))
            list(client.map(FLASH, ["a", "b"], journal=journal))
        return [method for method, *_ in sent].count("OPTIONS")

    assert [questions(client), questions(client)] == [0, 0]  # It has heard from the simulator.
    with gemini.client() as other:
        assert questions(other) == 1


def test_a_simulator_that_has_gone_leaves_its_answers(journal):
    with Simulator() as simulator:
        run_at(simulator.url, journal)
    assert run_at(simulator.url, journal)[0] == "rr"


def test_a_try_after_the_simulator_has_gone_does_not_make_its_cost_real(journal):
    with Simulator() as simulator, simulator.client() as client:
        simulator.raw(events(chunk("Hal", usage=USAGE), end="drop"))
        assert outcomes(client.map(FLASH, ["a"], journal=journal, max_retries=0)) == "-"
    with g.Client(DUMMY_KEY, simulator.url, max_retries=0) as client:
        assert until_stopped(client.map(FLASH, ["a"], journal=journal))[1].spent.total == ROW_COST
    with gateway() as (url, _):
        assert run_at(url, journal, ["a"]) == ("+", ROW_COST)


def test_a_real_answer_holds_for_every_server_and_a_trial_spoils_none(gemini, journal):
    with gateway() as (url, _):
        run_at(url, journal, ["a"])
    assert run_at(gemini.url, journal)[0] == "r+"
    with gateway() as (url, bought):
        assert run_at(url, journal)[0] == "r+" and bought == ["b"]


def test_a_system_file_that_changes_during_the_job_changes_its_rows(client, journal, tmp_path):
    system = tmp_path / "system.txt"
    system.write_text("It is read when the job is made, too.")

    def run(*texts):
        def prompt(number):
            system.write_text(texts[number])
            return str(number)

        return outcomes(client.map(FLASH, range(2), prompt, journal, system=system))

    assert [run("Be brief.", "Be kind."), run("Be brief.", "Be brief.")] == ["++", "r+"]
    assert run("Be kind.", "Be kind.") == "+r"


def test_a_simulators_key_ends_in_a_hash_of_its_address(gemini, client, journal):
    list(client.map(FLASH, ["a"], journal=journal))
    with contextlib.closing(sqlite3.connect(journal)) as database:
        [(key,)] = database.execute("SELECT key FROM rows")
    assert key[32:] == ".0@" + hashlib.sha256(gemini.url.encode()).hexdigest()[:32]


def test_the_keys_stay_what_the_saved_journals_have(gemini, client, journal):
    """If this fails, every journal of format 2 is bought again."""
    file = client.files.upload(b"film", mime_type="video/mp4")
    options = {"system": "Be brief.", "response_schema": {"type": "array"}, "thinking_level": "low"}
    client.map(FLASH, ["é", [file, "a"], "é"], journal=journal, batch=True, **options)
    [batch] = gemini.store.batches.made.values()
    keys = [row["key"] for row in batch.rows]
    assert keys == [
        "e4910b22784382eb8255d7f699d1f077.0",
        "89433d83bfcb590e41efb4be3a00b975.0",
        keys[0][:-1] + "1",
    ]
