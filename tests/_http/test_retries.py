import email.utils
import logging
import time

import pytest
from support import FLASH, chunk, counts, document, events

import gemini_ref as g
from gemini_ref._http.waiting import Scope
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(Scope, "sleep", lambda scope, seconds: seconds and slept.append(seconds))
    return slept


def limited(*details, message="Quota exceeded"):
    return {
        "error": {"code": 429, "message": message, "details": [*details, {"retryDelay": "7.25s"}]}
    }


@pytest.mark.parametrize("in_stream", [False, True])
@pytest.mark.parametrize(
    "code", [400, 401, 402, 403, 404, 408, 429, 499, 500, 501, 502, 503, 504, 529]
)
def test_which_errors_are_retried(gemini, client, code, in_stream):
    body = {"error": {"code": code, "status": "S", "message": "No", "details": [{"a": 1}]}}
    for _ in range(3):
        gemini.raw(events(body) if in_stream else document(body, code))
    with pytest.raises(g.APIError) as caught:
        client.generate(FLASH, "Hi")
    error, transient = caught.value, code in (408, 499, 500, 502, 503, 504, 529)
    assert (error.code, error.status, error.details, str(error)) == (
        code,
        "S",
        [{"a": 1}],
        f"{code} S: No",
    )
    assert (error.retryable, len(gemini.requests)) == (transient, 3 if transient else 1)


def test_an_error_with_only_a_status_or_half_a_body_is_still_read(gemini, client):
    gemini.raw(events({"error": {"status": "UNAVAILABLE"}}))
    gemini.raw(Response([b'{"error'], 503, end="drop"))
    gemini.raw(Response([b"not gzip"], 503, {"content-encoding": "gzip"}))
    assert client.generate(FLASH, "Hi", max_retries=3).ok
    gemini.raw(Response([b'{"error'], 400, end="drop"))
    with pytest.raises(g.APIError, match="400") as caught:
        client.generate(FLASH, "Hi")
    assert caught.value.message == ""
    gemini.raw(Response(["Accès refusé".encode("latin-1")], 403))
    with pytest.raises(g.APIError, match="403: Acc\ufffds refus\ufffd"):
        client.generate(FLASH, "Hi")


def test_an_error_with_a_200_fails_a_simple_call():
    with (
        Server(lambda request: document({"error": {"code": 403, "message": "No"}})) as server,
        g.Client(DUMMY_KEY, server.url) as client,
        pytest.raises(g.APIError, match="403: No"),
    ):
        client.files.delete("files/a")


def test_the_servers_wait_is_read_in_each_form(gemini, client, waits):
    gemini.raw(document({}, 503, retry_after="3"))
    gemini.raw(document({}, 503, retry_after=email.utils.formatdate(time.time() + 55, usegmt=True)))
    gemini.raw(document({}, 503, retry_after="soon"))
    gemini.raw(document(limited({"violations": [{"quotaId": "PerMinute"}]}), 429, retry_after="1"))
    assert client.generate(FLASH, "Hi", max_retries=4, retry_rate_limits=True).ok
    assert waits == [3, pytest.approx(40, abs=15), 7.25]
    gemini.error(503, retry_after=61)
    with pytest.raises(g.APIError) as caught:
        client.generate(FLASH, "Hi")
    assert caught.value.retry_after == 61 and len(waits) == 3


@pytest.fixture
def far_from_greenwich():
    reread = getattr(time, "tzset", lambda: None)  # Windows stays in its own zone.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        reread()
        yield
    reread()


@pytest.mark.parametrize(
    ("date", "seconds"),
    [
        ("Fri, 01 Jan 2100 00:00:00 GMT", 4_102_444_800),
        ("Fri Jan  1 00:00:00 2100", 4_102_444_800),
        ("Fri, 01 Jan 2100 02:00:00 +0200", 4_102_444_800),
        ("Sat, 01 Jan 2000 00:00:00 GMT", None),
    ],
)
def test_a_date_in_retry_after_is_utc_unless_it_says(
    gemini, client, far_from_greenwich, date, seconds
):
    gemini.raw(document({}, 503, retry_after=date))
    with pytest.raises(g.APIError) as caught:
        client.generate(FLASH, "Hi", max_retries=0)
    left = pytest.approx(seconds - time.time(), abs=600) if seconds else 0
    assert caught.value.retry_after == left


def test_a_simple_call_waits_and_warns_before_it_is_retried(waits, caplog):
    busy = document({"error": {"message": "Busy"}}, 503, retry_after="3")
    responses = iter([busy, document({"totalTokens": 7})])
    with (
        Server(lambda request: next(responses)) as server,
        g.Client(DUMMY_KEY, server.url, backoff=0) as client,
    ):
        assert client.count_tokens(FLASH, "Hi") == 7 and waits == [3]
    warning = ("gemini_ref", logging.WARNING, "retry 1 in 3.0 s after: 503: Busy")
    assert caplog.record_tuples == [warning]


def test_a_batch_whose_receipt_is_unreadable_is_looked_for_and_not_made_again(gemini, tmp_path):
    def gateway(request):
        response = gemini.handle(request)
        if request.path.endswith(":batchGenerateContent"):
            return Response([b"<html>"])
        return response

    with Server(gateway) as server, g.Client(DUMMY_KEY, server.url, backoff=0) as client:
        [result] = client.map(FLASH, ["Hi"], batch=True, journal=tmp_path / "job.db")
    assert result.ok
    assert sum(request.path.endswith(":batchGenerateContent") for request in server.requests) == 1


def test_with_no_retries_even_a_get_is_sent_once():
    with (
        Server(lambda request: Response(status=0, end="drop")) as server,
        g.Client(DUMMY_KEY, server.url, max_retries=0) as client,
        pytest.raises(g.NetworkError, match=r"the connection to \S+ failed") as caught,
    ):
        client.files.get("files/a")
    assert len(server.requests) == 1 and caught.value.sent


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (limited({"violations": [{"quotaId": "RequestsPerDay"}]}), "RequestsPerDay"),
        (limited({"violations": [{"quotaId": "PerMinute", "quotaValue": "0"}]}), "PerMinute"),
        (limited({"violations": [{"quotaId": "PerMinute", "quotaValue": 0}]}), "PerMinute"),
        (limited({"metadata": {"quota_limit": "Calls", "quota_limit_value": "0"}}), "Calls"),
        (limited(message="Quota exceeded, limit: 0, model: x"), "limit: 0"),
        (limited(message="Your project has exceeded its monthly spending cap."), "spending cap"),
    ],
)
def test_a_quota_that_waiting_cannot_cure_fails_at_once(gemini, client, waits, body, named):
    gemini.raw(document(body, 429))
    with pytest.raises(g.APIError, match=named) as caught:
        client.generate(FLASH, "Hi", retry_rate_limits=True)
    assert not (waits or caught.value.rate_limited)


def test_generate_retries_a_cut_answer_and_accounts_for_it(gemini, client, caplog):
    gemini.raw(events(chunk("Red, ", usage=counts(10, 2, serviceTier="flex")), end="drop"))
    gemini.reply("Red, blue", usage=counts(10, 4))
    with caplog.at_level(logging.INFO, "gemini_ref"):
        reply = client.generate(FLASH, "Hi")
    assert (reply.text, reply.usage.total_tokens, reply.discarded_usage.total_tokens) == (
        "Red, blue",
        14,
        12,
    )
    assert reply.discarded_cost() == g.cost(FLASH, counts(10, 2), tier="flex")
    why = f"the connection to 127.0.0.1:{gemini.port} closed in the middle of the response"
    assert caplog.messages == [f"retry 1 in 0.0 s after: {why}"]


def test_a_live_stream_raises_rather_than_repeat_itself(gemini, client):
    gemini.cut("Red, ")
    seen, stream = [], client.stream(FLASH, "Hi")
    with pytest.raises(g.NetworkError) as caught:
        seen.extend(stream.iter_text())
    assert (seen, caught.value.partial.text, len(gemini.requests)) == (["Red, "], "Red, ", 1)
    assert stream.partial is caught.value.partial
    with pytest.raises(g.NetworkError):
        _ = stream.reply

    gemini.cut("Red, ")
    gemini.reply("Red, blue")
    assert "".join(client.stream(FLASH, "Hi", delivery="committed").iter_text()) == "Red, blue"


def test_an_error_after_the_finish_is_raised_but_never_retried(gemini, client):
    gemini.raw(events(chunk("a", "STOP", counts(1, 1)), b'{\n"error": {"code": 503}\n}\n'))
    with pytest.raises(g.APIError) as caught:
        client.generate(FLASH, "Hi")
    partial = caught.value.partial
    assert (partial.text, partial.finish_reason, partial.ok, partial.usage.total_tokens) == (
        "a",
        "STOP",
        False,
        2,
    )
    assert not caught.value.retryable and len(gemini.requests) == 1


def test_a_token_function_is_asked_each_time_and_once_more_after_a_401(gemini):
    tokens = iter(["t1", "t2", "t3", ""])
    gemini.error(503)
    gemini.error(401)
    with g.Client.vertex(
        tokens.__next__, base_url=gemini.vertex_url, backoff=0, max_retries=1
    ) as vertex:
        assert vertex.generate(FLASH, "Hi").ok
        with pytest.raises(g.InvalidRequest, match="not empty"):
            vertex.generate(FLASH, "Hi")
    assert [r.headers["authorization"] for r in gemini.requests] == [
        "Bearer t1",
        "Bearer t2",
        "Bearer t3",
    ]
