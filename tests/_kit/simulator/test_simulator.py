"""The simulator as another client meets it: over plain HTTP."""

import gzip
import json

import pytest
from support import ARGON, FLASH, LITE, model, user

import gemini_ref as g

CALL = {"functionCall": {"name": "f"}}
SIGNED = {**CALL, "thoughtSignature": "QQ"}
RESULT = {"functionResponse": {"name": "f", "response": {}}}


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
        ({"contents": [user("a"), model("b")]}, "ends with a model turn"),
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


VERTEX = "/v1/projects/p/locations/global"


@pytest.mark.parametrize(
    ("path", "is_vertex"),
    [
        ("/v1beta/tunedModels/mine", False),
        (f"/v1/publishers/google/models/{FLASH}", True),
        (f"{VERTEX}/endpoints/42", True),
        (f"{VERTEX}/models/42@2", True),
    ],
)
def test_express_mode_and_tuned_models_are_served_by_their_back_end(post, path, is_vertex):
    assert (
        "trafficType" in post({}, f"{path}:generateContent").json()["usageMetadata"]
    ) == is_vertex


def test_a_body_may_be_compressed(post):
    data = gzip.compress(json.dumps({"contents": [user("Hi")]}).encode())
    assert post(data, headers={"x-goog-api-key": "k", "content-encoding": "gzip"}).status == 200


def test_an_error_of_a_stream_is_plain_json_labelled_as_events(gemini, post):
    stream = f"/v1/models/{FLASH}:streamGenerateContent?alt=sse"
    gemini.error(503)
    for body, code in [({"a": 1}, 400), ({}, 503)]:
        response = post(body, stream)
        assert response.headers["content-type"] == "text/event-stream"
        assert response.json()["error"]["code"] == code
    assert post({"a": 1}).headers["content-type"].startswith("application/json")


def test_a_stock_answer_has_the_fields_of_a_real_one(post):
    image = {"inlineData": {"mimeType": "image/png", "data": "QQ=="}}
    first, second = (post({"contents": [user("Hi", image)]}).json() for _ in range(2))
    assert first["responseId"] != second["responseId"] and first["modelVersion"] == FLASH
    (candidate,) = first["candidates"]
    (part,) = candidate["content"]["parts"]
    assert candidate["index"] == 0 and part.keys() == {"text", "thoughtSignature"}
    usage = first["usageMetadata"]
    details = {each["modality"]: each["tokenCount"] for each in usage["promptTokensDetails"]}
    assert details == {"TEXT": 1, "IMAGE": 258} and usage["promptTokenCount"] == 259
    assert (
        usage["totalTokenCount"]
        == 259 + usage["candidatesTokenCount"] + usage["thoughtsTokenCount"]
    )

    *early, last = post(
        {}, f"{VERTEX}/publishers/google/models/{FLASH}:streamGenerateContent"
    ).json()
    assert all(chunk["usageMetadata"] == {"trafficType": "ON_DEMAND"} for chunk in early)
    assert {chunk["responseId"] for chunk in early} == {last["responseId"]}
    assert "createTime" in last and "index" not in last["candidates"][0]


def test_stock_thinking_follows_the_request(client):
    assert client.generate(FLASH, "Hi", include_thoughts=True).thoughts
    assert not client.generate(FLASH, "Hi").thoughts
    (unthinking,) = client.generate(LITE, "Hi", thinking_budget=0).usage_metadata
    assert "thoughtsTokenCount" not in unthinking
    for budget in (3, 16, 40):
        (usage,) = client.generate(FLASH, "Hi", max_tokens=budget).usage_metadata
        assert usage["totalTokenCount"] - usage["promptTokenCount"] <= budget


def test_stock_answers_cite_what_the_tool_would(client):
    assert client.generate(FLASH, "Hi", tools=[g.tools.google_search()]).citations
    found = client.generate(FLASH, "Hi", tools=[g.tools.file_search("fileSearchStores/a")])
    assert found.citations[0].sources[0].title == "scripted.txt"


def test_functions_start_a_tool_loop_until_the_test_has_a_script(gemini, client):
    ran = []

    def weather(city: str):
        ran.append(city)

    def add(a: int, b: int):
        ran.append(a + b)

    chat = client.chat(FLASH, tools=[weather, add])
    assert chat.send("Hello").text and chat.send("Please add these").text
    assert ran == ["scripted", 2] and len(gemini.requests) == 4
    gemini.reply("Scripted")
    assert chat.send("One").text == "Scripted" and chat.send("Two").text and len(ran) == 2
    gemini.stock()
    assert chat.send("Three").text and len(ran) == 3


@pytest.mark.parametrize(
    ("config", "called"),
    [({"mode": "NONE"}, None), ({"mode": "ANY", "allowedFunctionNames": ["g"]}, "g")],
)
def test_a_stock_call_keeps_to_the_calling_mode(post, config, called):
    tools = [{"functionDeclarations": [{"name": "f"}, {"name": "g"}]}]
    answer = post({"tools": tools, "toolConfig": {"functionCallingConfig": config}}).json()
    (part,) = answer["candidates"][0]["content"]["parts"]
    assert part.get("functionCall", {}).get("name") == called
