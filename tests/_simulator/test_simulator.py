"""The simulator as another client meets it: over plain HTTP."""

import json

import pytest
import urllib3
from support import ARGON, FLASH, model, user

CALL = {"functionCall": {"name": "f"}}
SIGNED = {**CALL, "thoughtSignature": "QQ"}
RESULT = {"functionResponse": {"name": "f", "response": {}}}


@pytest.fixture
def post(gemini):
    def post(body, target=f"/v1/models/{FLASH}:generateContent", method="POST", **options):
        body = {"contents": [user("Hi")], **body} if isinstance(body, dict) else body
        options = {"headers": {"x-goog-api-key": "dummy"}, **options}
        return pool.request(method, gemini.url + target, body=json.dumps(body), **options)

    with urllib3.PoolManager(retries=False) as pool:
        yield post


def thinking(**config):
    return {"generationConfig": {"thinkingConfig": config}}


def declared(**function):
    return {"tools": [{"functionDeclarations": [function]}]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([], "expected GenerateContentRequest"),
        (
            {"generationConfig": {"maxTokens": 1}},
            "Unknown name \"maxTokens\" at 'generationConfig'",
        ),
        ({"generationConfig": {"topK": 1, "top_k": 1}}, "set twice"),
        ({"generationConfig": {"topK": "many"}}, "expected a number"),
        ({"generationConfig": {"responseSchema": {"const": 1}}}, "const"),
        ({"generationConfig": {"responseSchema": {}, "responseJsonSchema": {}}}, "not both"),
        ({"modelArmorConfig": {}}, "Unknown name"),
        (thinking(thinkingLevel="LOW", thinking_budget=0), "not both"),
        (thinking(thinkingLevel="minimal"), "MINIMAL is not supported"),
        (declared(name="a b"), "invalid name"),
        (declared(name="f", parameters={}, parametersJsonSchema={}), "not both"),
        ({"cachedContent": "cachedContents/a", **declared(name="f")}, "belong in the cached"),
        ({"continuationToken": "QQ=="}, "token is not valid"),
        ({"contents": []}, "not specified"),
        ({"contents": [user()]}, "must not be empty"),
        ({"contents": [user({})]}, "no data"),
        ({"contents": [{"role": "assistant", "parts": [{"text": "a"}]}]}, "role"),
        ({"contents": [user("a"), model("b")]}, "end with a model turn"),
        ({"contents": [user({"inlineData": {"data": "not base64!"}})]}, "Base64"),
        ({"contents": [user("a"), model(CALL, SIGNED), user(RESULT, RESULT)]}, "thought_signature"),
        (
            {"contents": [user("a"), model(SIGNED, CALL), user(RESULT), user(RESULT)]},
            "2 function calls",
        ),
        ({"contents": [user("a"), model(SIGNED), user("b")]}, "0 function responses"),
    ],
)
def test_it_refuses_in_googles_shape(post, body, cause):
    response = post(body)
    error = response.json()["error"]
    assert (response.status, error["code"], error["status"]) == (400, 400, "INVALID_ARGUMENT")
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("target", "options", "status"),
    [
        (f"/v1/models/{FLASH}:generateContent", {"headers": {}}, 403),
        (f"/v1/publishers/google/models/{FLASH}:generateContent", {"headers": {}}, 401),
        (f"/v1/models/{FLASH}:generateContent?key=dummy", {"headers": {}, "chunked": True}, 200),
        (f"/v1/models/{FLASH}:embedContent", {}, 404),
        (f"/v1/models/{FLASH}", {"method": "DELETE"}, 404),
        ("/v1/models?pageToken=x", {"method": "GET"}, 400),
        ("/v1/cachedContents", {}, 400),
        ("/upload/v1/files", {}, 400),
        ("/upload/v1/files?upload_id=none", {}, 404),
    ],
)
def test_paths_and_credentials(post, target, options, status):
    assert post({}, target, **options).status == status


def test_older_turns_need_no_signature(post):
    assert (
        post({"contents": [user("a"), model(CALL), user(RESULT), model("b"), user("c")]}).status
        == 200
    )


def test_without_alt_sse_a_stream_is_a_json_array(post):
    chunks = post({}, f"/v1/models/{FLASH}:streamGenerateContent").json()
    assert len(chunks) > 1 and chunks[-1]["candidates"][0]["finishReason"] == "STOP"


def test_a_prompt_can_ask_for_long_decode_like_the_recorded_traffic(post):
    body = {"contents": [user("[simulate long=100000]")]}
    data = post(body, f"/v1/models/{ARGON}:streamGenerateContent?alt=sse").data
    chunks = [json.loads(line[6:]) for line in data.split(b"\r\n\r\n") if line]
    tokens = [len(c["candidates"][0].get("continuationToken", "")) for c in chunks]
    assert set(tokens[:1300]) == {0} and tokens.count(100_000) == 8
    provisional, final = (c["usageMetadata"]["promptTokenCount"] for c in chunks[-2:])
    assert provisional < final and chunks[-1]["candidates"][0]["finishReason"] == "CONTINUATION"
