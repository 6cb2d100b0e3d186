"""`client.map` on this machine, through real sockets."""

import dataclasses
import itertools
import threading
import time

import pytest
from job_support import (
    LONG,
    ROW_COST,
    USAGE,
    WAIT,
    asked,
    outcomes,
    prompts,
)
from support import FLASH, chunk, events

import gemini_ref as g


@dataclasses.dataclass
class Ticket:
    urgent: bool


def test_results_come_in_order_while_workers_run_far_ahead_of_a_slow_row(gemini, client, script):
    last_asked = threading.Event()
    script["p0"] = lambda: "P0" if last_asked.wait(WAIT) else "the rest waited for this row"
    script["p149"] = lambda: last_asked.set() or "P149"
    items = [{"text": text} for text in prompts(150)]
    results = list(client.map(FLASH, iter(items), prompt=lambda row: row["text"], concurrency=3))
    assert [r.reply.text for r in results] == [text.upper() for text in prompts(150)]
    assert all(r.ok and r.item is items[r.index] and not r.reused for r in results)
    assert len({request.connection for request in gemini.requests}) <= 3


def test_a_row_is_the_request_that_generate_sends(gemini, client):
    options = {"system": "Be brief.", "response_schema": Ticket, "thinking_level": "low"}
    reply = client.generate(FLASH, "Hi", **options)
    [result] = client.map(FLASH, ["Hi"], **options)
    first, second = gemini.requests
    assert (first.target, first.data, first.headers) == (second.target, second.data, second.headers)
    assert result.cost == result.reply.cost() == reply.cost()
    assert repr(result) == f"<JobResult 0: {result.reply!r}>" and result in {result}


def test_leaving_an_endless_job_keeps_what_was_in_flight(gemini, client, script, journal):
    numbers, before = itertools.count(), set(threading.enumerate())
    job = client.map(FLASH, (f"p{n}" for n in numbers), journal=journal, concurrency=4)
    assert not gemini.requests
    for result in job:
        if result.index == 5:
            break
    bought = asked(gemini)
    assert not {t for t in threading.enumerate() if t.name == "gemini_ref job"} - before
    assert job.cost().total == len(bought) * ROW_COST
    assert all(result.reused for result in client.map(FLASH, bought, journal=journal))
    with pytest.raises(g.InvalidRequest, match=r"only once.*list"):
        iter(job)


def test_a_row_that_fails_is_a_result_and_only_an_answer_is_final(gemini, client, script, journal):
    script.update(
        good=lambda: '{"urgent": true}',
        refused=lambda: gemini.reply("", finish_reason="SAFETY"),
        long=lambda: gemini.reply('{"urgent": true}', finish_reason="MAX_TOKENS"),
        unfit=lambda: '{"urgent": "very"}',
        bad=lambda: gemini.error(400, "Too many tokens."),
        busy=lambda: gemini.error(503),
        cut=lambda: gemini.cut("{"),
    )
    items = [*script, 42]
    expected = [type(None), g.StopError, g.StopError, g.SchemaError, g.APIError, g.APIError]
    expected += [g.NetworkError, g.InvalidRequest]
    runs = []
    for _ in range(2):
        asked(gemini)
        reports = []
        job = client.map(
            FLASH, items, journal=journal, response_schema=Ticket, progress=reports.append
        )
        results = list(job)
        assert [type(result.error) for result in results] == expected
        assert [bool(r.reply and r.reply.ok) for r in results] == [r.ok for r in results]
        assert results[0].reply.json(Ticket) == Ticket(True)
        assert (results[4].error.code, results[4].error.message) == (400, "Too many tokens.")
        assert sum(result.cost for result in results) == job.cost() == reports[-1].cost
        runs.append([str(result.error) for result in results[:6]])
    assert runs[0] == runs[1] and set(asked(gemini)) == {"bad", "busy", "cut"}
    assert reports[-1] == g.JobProgress(done=8, failed=7, reused=4, cost=job.cost(), total=8)


def test_a_plain_schema_is_checked_too(client, script):
    script.update(a=lambda: '{"n": 1}', b=lambda: '{"n": 11}', c=lambda: "{", d=lambda: "{}")
    schema = {"type": "object", "properties": {"n": {"maximum": 10}}, "required": ["n"]}
    results = list(client.map(FLASH, list("abcd"), response_schema=schema))
    assert [type(r.error) for r in results] == [type(None), *[g.SchemaError] * 3]
    assert "at most 10" in str(results[1].error) and not results[1].reply.ok


def test_an_answer_that_was_whole_before_an_error_is_not_bought_twice(gemini, client, journal):
    gemini.raw(events(chunk("All of it", "STOP", USAGE), {"error": {"code": 503}}))
    for _ in range(2):
        [result] = client.map(FLASH, ["a"], journal=journal)
        assert result.error.code == 503 and result.error.partial.text == "All of it"
    assert len(gemini.requests) == 1


def test_a_429_slows_every_row_and_spends_no_retry(gemini, client, script):
    for _ in range(3):
        gemini.error(429, retry_after=0.05)
    assert all(r.ok for r in client.map(FLASH, prompts(3), concurrency=1, max_retries=0))
    times = [request.time for request in gemini.requests]
    assert len(times) == 6 and all(b - a >= 0.05 for a, b in itertools.pairwise(times[:4]))
    gemini.error(429, retry_after=0)
    with pytest.raises(g.APIError, match="429"):
        client.generate(FLASH, "A single call still does not wait.")


def test_retries_and_hops_are_paced_as_requests(gemini, client):
    gemini.error(503)
    scripted = gemini.long_answer(70_000, token_bytes=100)
    began = time.monotonic()
    results = client.map(LONG, ["a", "b"], requests_per_minute=1200, max_output_tokens=100_000)
    assert scripted.text in [result.reply.text for result in results]
    times = sorted(request.time for request in gemini.requests)
    assert len(times) == 4 and all(at - began >= n * 0.05 - 0.02 for n, at in enumerate(times))


def test_the_callers_own_exception_comes_after_the_rows_before_it(client, script, journal):
    results = []
    with pytest.raises(KeyError, match="text"):
        items = [{"text": "a"}, {"text": "b"}, {}, {"text": "c"}]
        results.extend(client.map(FLASH, items, lambda row: row["text"], journal))
    assert [result.reply.text for result in results] == ["A", "B"]


def len_of(text: str) -> int:
    """Count the characters of a text."""
    return len(text)


def test_a_manual_tool_gives_its_calls(gemini, client):
    gemini.call("len_of", text="abc")
    [result] = client.map(FLASH, ["How long?"], tools=[g.tools.manual(len_of)])
    assert result.ok and result.reply.tool_calls[0].args == {"text": "abc"}


def test_a_dataframe_is_refused_with_the_line_that_works(gemini, client, script):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"id": [1, 2, 3], "text": ["a", "b", "c"]})
    for call in (client.map, client.plan):
        with pytest.raises(g.InvalidRequest, match=r'df\.to_dict\("records"\)') as caught:
            call(FLASH, frame)
        assert caught.value.option == "items"
    assert not gemini.requests
    job = client.map(FLASH, frame.to_dict("records"), lambda row: row["text"])
    assert [result.reply.text for result in job] == ["A", "B", "C"]
    job = client.map(FLASH, frame["text"], concurrency=frame["id"][1], max_cost=frame["id"].mean())
    assert [result.reply.text for result in job] == ["A", "B", "C"]


def test_rows_with_a_method_called_columns_are_no_dataframe(client):
    class Selected(list):  # As the result of a query is in SQLAlchemy.
        def columns(self):
            raise AssertionError

    assert [result.ok for result in client.map(FLASH, Selected("ab"))] == [True, True]


def test_an_item_that_is_none_fails_alone(client):
    assert outcomes(client.map(FLASH, ["a", None, "b"])) == "+-+"


def test_rows_may_come_by_index_alone(client):
    class Indexed:  # As a data set of PyTorch's does.
        def __getitem__(self, index):
            return "ab"[index]

    assert [result.item for result in client.map(FLASH, Indexed())] == ["a", "b"]


def test_too_few_descriptors_are_named_before_anything_is_bought(client, journal, monkeypatch):
    resource = pytest.importorskip("resource", reason="Windows has no such limit")
    monkeypatch.setattr(resource, "getrlimit", lambda which: (256, 256))
    with pytest.raises(g.InvalidRequest, match="256 files") as caught:
        client.map(FLASH, prompts(300), journal=journal, concurrency=300)
    assert caught.value.option == "concurrency" and not journal.exists()
    assert len(list(client.map(FLASH, prompts(3), concurrency=300))) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"items": "one prompt"}, "iterable of rows, not str$"),
        ({"items": 3}, "iterable of rows"),
        ({"prompt": "Classify: {text}"}, "function"),
        ({"progress": True}, "function"),
        ({"journal": True}, "path"),
        ({"concurrency": 0}, "from 1 to 1,000, not 0"),
        ({"concurrency": 1001}, "not 1001"),
        ({"requests_per_minute": 0}, "above 0"),
        ({"tokens_per_minute": "1M"}, "above 0"),
        ({"max_cost": float("nan")}, "0 or more"),
        ({"wait": False}, "only a batch"),
        ({"retry_failed": 1}, "True or False"),
        ({"tools": [len_of]}, r"g\.tools\.manual\(len_of\)"),
        ({"batch": "yes"}, "True or False"),
        ({"max_cost": 5, "model": "my-alias"}, "needs a model with a price.*pass tables="),
        ({"temperature": 0.5}, "temperature"),
        ({"continuation_token": "abcd"}, "one answer"),
        ({"response_schema": {"unevaluatedItems": False}}, "cannot be checked"),
    ],
)
def test_a_bad_argument_is_refused_at_once(client, journal, arguments, words):
    for call in (client.map, client.plan):
        with pytest.raises(g.InvalidRequest, match=words) as caught:
            call(**{"model": FLASH, "items": ["a"], "journal": journal, **arguments})
    name = list(arguments)[-1]
    assert caught.value.option == {"wait": "batch", "model": "tables"}.get(name, name)
    assert not journal.exists()


def test_the_arguments_may_be_at_their_limits(client):
    assert outcomes(client.map(FLASH, ["a"], concurrency=1000, requests_per_minute=0.5)) == "+"
