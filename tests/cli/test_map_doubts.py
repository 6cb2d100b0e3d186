"""Input that could be misread, and advice and output after a job has gone wrong."""

import csv
import json
import threading
from pathlib import Path

import pytest
from support import ARGON, FLASH, chunk, counts, events, until

import gemini_ref as g


def prompts(gemini):
    return sorted(request.prompt for request in gemini.requests if "enerateContent" in request.path)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.json", '{"id": {"0": 1, "1": 2}, "text": {"0": "a", "1": "b"}}', 'orient="records"'),
        ("a.json", '{"text": ["a", "b"]}', "line 1: this could be one record or the columns"),
        ("a.csv", "id,channel,body\n1,text,a\n2,mail,b\n", "a row below"),
        ("a.csv", "id,channel\n1,mail\n2,text\n3,mail\n", "a row below ['id', 'channel']"),
    ],
)
def test_input_with_two_readings_is_refused(gemini, run, name, content, said):
    Path(name).write_text(content)
    status, _, errors = run("map", "{text}", name)
    assert status == 2 and said in errors and not gemini.requests


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.json", '[{"text": ["a", "b"]}]', '["a", "b"]'),
        ("a.json", '{"text": "a", "tags": []}', "a"),
        ("a.csv", "Exported,2027-01-02\nid,text\n1,a\n", "a"),
        ("a.csv", "From,2026\nTo,2027\n\nid,text\n1,a\n", "a"),
    ],
)
def test_their_neighbours_with_one_reading_are_read(gemini, run, name, content, expected):
    Path(name).write_text(content)
    assert run("map", "{text}", name)[0] == 0 and prompts(gemini) == [expected]


def test_the_advice_for_a_long_answer_in_a_batch_buys_only_its_rest(gemini, run):
    answer = gemini.long_answer(40_000, token_bytes=200)
    command = ("map", "{text}", "-m", ARGON, "--max-tokens", 50_000)
    assert "--retry-failed with no --batch" in run(*command, "--batch", stdin=b"a")[2]
    status, output, _ = run(*command, "--retry-failed", stdin=b"a")
    assert status == 0 and json.loads(output)["text"] == answer.text
    assert "continuationToken" in gemini.requests[-1].body


def test_a_refused_retry_still_shows_the_text_that_was_paid_for(gemini, run):
    gemini.reply("Most of it", finish_reason="MAX_TOKENS")
    gemini.error(400)
    for budget in (5, 50):
        errors = run("map", "{text}", "--max-tokens", budget, "--output", "o.csv", stdin=b"a")[2]
    [row] = csv.DictReader(Path("o.csv").read_text("utf-8-sig").splitlines())
    assert (row["answer"], row["error"][:3]) == ("Most of it", "400")
    assert "the same command sends them again" in errors


@pytest.mark.parametrize("first_rates", [None, {"input": "2"}])
def test_rows_that_had_no_price_get_it_from_a_new_row_of_the_table(gemini, tmp_path, first_rates):
    def job(rates, items, **more):
        rows = [{"models": ["gemini-9-flash"], "rates": rates}] if rates else []
        tables = g.Tables(prices={"format": 1, "extends": "bundled", "rows": rows})
        client = gemini.client(tables=tables, max_output_tokens=10)
        return client.map("gemini-9-flash", items, journal=tmp_path / "job.db", **more)

    gemini.answer_with(lambda request: gemini.reply("Hi", usage=counts(1_000_000, 1_000_000)))
    assert not next(iter(job(first_rates, ["a"]))).cost.complete
    capped = job({"input": "2", "output": "8"}, ["a", "b"], max_cost=15)
    assert [str(result.cost) for result in capped] == ["$10", "$10"]
    assert str(capped.cost()) == "$20" and prompts(gemini) == ["a", "b"]


def test_a_cut_stream_that_counted_only_its_prompt_stands_at_its_budget(gemini, client):
    only_prompt = {"promptTokenCount": 5, "totalTokenCount": 5}
    gemini.answer_with(lambda request: events(chunk("Long", None, only_prompt), end="drop"))
    with pytest.raises(g.JobStopped, match="cap") as caught:
        list(client.map(FLASH, list("abcdefgh"), max_cost=0.02, max_output_tokens=2000))
    assert len(gemini.requests) <= 3 and not caught.value.spent.complete


def test_any_kind_of_interrupt_leaves_a_job_without_waiting(gemini, client):
    class Terminated(KeyboardInterrupt):
        pass

    def progress(_):
        until(lambda: gemini.requests)
        raise Terminated

    gemini.stall()
    left = threading.Event()
    gives_up = threading.Timer(20, lambda: (left.set(), client.close()))
    gives_up.start()
    with pytest.raises(Terminated):
        list(client.map(FLASH, ["a"], progress=progress))
    gives_up.cancel()
    assert not left.is_set()


def test_an_unknown_format_is_refused(gemini, run):
    assert run("map", "{text}", "--format", "xml", stdin=b"text\na\n")[0] == 2


def test_titles_above_a_table_of_one_column_are_no_rows(gemini, run):
    Path("a.csv").write_text("Tickets\nof January\nby date\ntext\na\n")
    assert run("map", "{text}", "a.csv")[0] == 0 and prompts(gemini) == ["a"]
