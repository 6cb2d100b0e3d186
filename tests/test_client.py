"""The client's own small promises: its defaults, its closing, and the facts on its errors."""

import pytest
from support import FLASH, chunk, document, events

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server


def test_leaving_the_with_block_closes_the_client(gemini):
    with gemini.client() as client:
        pass
    with pytest.raises(g.GeminiError, match="closed"):
        client.generate(FLASH, "Hi")
    assert not gemini.requests


def test_a_count_may_be_zero_but_not_less():
    counts = [0, -1]
    with (
        Server(lambda request: document({"totalTokens": counts.pop(0)})) as server,
        g.Client("dummy-key", server.url) as client,
    ):
        assert client.count_tokens(FLASH, "Hi") == 0
        with pytest.raises(g.ProtocolError, match="no count"):
            client.count_tokens(FLASH, "Hi")


def test_a_message_takes_25_rounds_at_most(gemini, client):
    def again(): ...

    gemini.answer_with(lambda request: gemini.call("again"))
    assert client.chat(FLASH, tools=[again]).send("Go").stop == "error"
    assert len(gemini.requests) == 25


def test_one_file_search_store_needs_no_list(gemini, client):
    client.generate(FLASH, "Hi", tools=[g.tools.file_search("fileSearchStores/a")])
    stores = {"fileSearchStoreNames": ["fileSearchStores/a"]}
    assert gemini.requests[0].body["tools"] == [{"fileSearch": stores}]


def test_only_what_the_models_table_refuses_is_overridable(client):
    for options, overridable in (({"temperature": 1}, True), ({"temperatur": 1}, False)):
        with pytest.raises(g.InvalidRequest) as refused:
            client.generate(FLASH, "Hi", **options)
        assert refused.value.overridable is overridable


def test_a_job_that_stops_at_its_cap_has_no_rows_waiting(client):
    with pytest.raises(g.JobStopped) as stopped:
        list(client.map(FLASH, ["a", "b", "c"], concurrency=1, max_cost=1e-9))
    assert (stopped.value.option, stopped.value.rows_waiting) == ("max_cost", 0)


def test_an_answer_that_ends_early_was_sent(gemini, client):
    gemini.raw(events(chunk("Half")))
    with pytest.raises(g.NetworkError) as raised:
        client.generate(FLASH, "Hi", max_retries=0)
    assert raised.value.sent and not raised.value.timed_out
