"""The outcomes table carries the main promise, so each row is checked against a second list."""

import copy
import itertools
import json

import pytest
from support import FLASH, chunk, counts, document, events, table

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response

REASONS = {
    "stop": "STOP",
    "length": "MAX_TOKENS",
    "provider_pause": "CONTINUATION",
    "refusal": """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII ESCALATION
    MODEL_ARMOR
        PUP_LIMITED_DISABLED IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION""",
    "error": """IMAGE_OTHER NO_IMAGE MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL OTHER
        TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE MALFORMED_RESPONSE""",
    None: "FINISH_REASON_UNSPECIFIED",
}
EXPECTED = {reason: stop for stop, names in REASONS.items() for reason in names.split()}
RETRIED = {408, 499, 500, 502, 503, 504, 529}


def outcome(gemini, client, reason):
    gemini.raw(events(chunk("Some text", reason, counts(1, 1), "VDE=")))
    try:
        reply = client.generate(FLASH, "Hi", automatic_continuation=False, max_retries=0)
    except g.NetworkError:
        return None
    assert reply.ok == (reply.stop == "stop") and (reply.ok or reason in reply.error_message)
    return reply.stop


def test_each_row_through_the_client(gemini, client):
    assert sorted(row["reason"] for row in table("outcomes")["rows"]) == sorted(EXPECTED)
    assert {reason: outcome(gemini, client, reason) for reason in EXPECTED} == EXPECTED


def test_damage_to_any_row_is_noticed(gemini):
    good = table("outcomes")
    for (index, row), stop in itertools.product(enumerate(good["rows"]), ("stop", "error")):
        if stop != row["stop"]:
            damaged = copy.deepcopy(good)
            damaged["rows"][index]["stop"] = stop
            with gemini.client(tables=g.Tables(outcomes=damaged)) as client:
                assert outcome(gemini, client, row["reason"]) == stop != EXPECTED[row["reason"]]


def test_every_reason_in_googles_schemas_has_a_row(schema_folder):
    for name in ("developer-v1beta.json", "vertex-v1.json"):
        schemas = json.loads((schema_folder / name).read_bytes())["schemas"]
        candidate = schemas.get("Candidate") or schemas["GoogleCloudAiplatformV1Candidate"]
        assert set(candidate["properties"]["finishReason"]["enum"]) <= EXPECTED.keys()


def retried(gemini, client, codes):
    found = set()
    for code in codes:
        gemini.raw(document({"error": {"code": code}}, code))
        with pytest.raises(g.APIError) as caught:
            client.generate(FLASH, "Hi", max_retries=0)
        if caught.value.retryable:
            found.add(code)
    return found


def test_the_table_says_which_statuses_are_retried(gemini, client):
    assert retried(gemini, client, range(400, 600)) == RETRIED
    own = table("outcomes")
    own["retried"] = [{**own["retried"][0], "code": 418}]
    with gemini.client(tables=g.Tables(outcomes=own)) as other:
        assert retried(gemini, other, [418, 503]) == {418}
        gemini.raw(events({"error": {"code": 418}}))
        assert other.generate(FLASH, "Hi").ok
    responses = iter([document({"error": {"code": 418}}), document({"totalTokens": 7})])
    with (
        Server(lambda request: next(responses)) as server,
        g.Client(DUMMY_KEY, server.url, backoff=0, tables=g.Tables(outcomes=own)) as other,
    ):
        assert other.count_tokens(FLASH, "Hi") == 7
    del own["retried"]
    with gemini.client(tables=g.Tables(outcomes=own)) as other:
        assert retried(gemini, other, [418, 503]) == {503}


@pytest.mark.parametrize(
    ("error", "code", "retryable"),
    [
        ({"status": "UNAVAILABLE"}, 503, True),
        ({"status": "UNAVAILABLE", "code": 14}, 14, True),
        ({"status": "CANCELLED"}, 499, True),
        ({"status": "RESOURCE_EXHAUSTED"}, 429, False),
        ({"status": "INVALID_ARGUMENT", "code": 3}, 3, False),
        ({}, None, False),
        ({"status": 503}, None, False),
    ],
)
def test_an_error_in_a_stream_may_name_only_its_status(gemini, client, error, code, retryable):
    gemini.raw(events({"error": error}))
    with pytest.raises(g.APIError) as caught:
        client.generate(FLASH, "Hi", max_retries=0)
    assert (caught.value.code, caught.value.retryable) == (code, retryable)
    assert (caught.value.status, caught.value.message) == (code and error["status"], "")


@pytest.mark.parametrize("body", [b'{"message": "No"}', b'{"error": "No"}', b"No"])
def test_a_gateways_error_keeps_its_message(gemini, client, body):
    gemini.raw(Response([body], 403))
    with pytest.raises(g.APIError) as caught:
        client.generate(FLASH, "Hi")
    assert (str(caught.value), caught.value.message) == ("403: No", "No")


def test_the_table_says_which_reason_continues(gemini):
    own = table("outcomes")
    own["rows"].append({**own["rows"][2], "reason": "PAUSED"})
    gemini.raw(events(chunk("a", "PAUSED", token="VDE=")))
    gemini.raw(events(chunk("b", "STOP")))
    with gemini.client(tables=g.Tables(outcomes=own)) as client:
        assert client.generate(FLASH, "Hi").text == "ab"


@pytest.mark.parametrize(
    ("message", "passes"),
    [
        ("Your project has exceeded its monthly spending cap.", False),
        ("Your prepayment credits are depleted.", False),
        ("Quota exceeded for metric: generate_requests_per_model_per_day", False),
        ("You exceeded your current quota, please check your plan and billing details.", True),
        ("Resource exhausted. Please try again later.", True),
    ],
)
def test_only_a_passing_429_is_a_rate_limit(gemini, client, message, passes):
    gemini.error(429, message)
    with pytest.raises(g.APIError) as caught:
        client.generate(FLASH, "Hi")
    assert caught.value.rate_limited == passes
