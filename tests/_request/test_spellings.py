"""REQ-11: a request is checked, merged and fitted alike in camelCase and in snake_case."""

import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import ARGON, FLASH, LITE, chunk, document, events, model, user

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server


def in_snake_case(value):
    """Return a value with its keys respelt. The caller's own keys, in these tests, are one word."""
    if isinstance(value, list):
        return [in_snake_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {re.sub("([A-Z])", r"_\1", key).lower(): in_snake_case(value[key]) for key in value}


def result(name="f", **more):
    return {"functionResponse": {"name": name, "response": {"output": {"url": "a"}}, **more}}


STALE = "b2xk"  # The server refuses this signature, and whatever holds the word "gone".
TIER = "x-vertex-ai-llm-shared-request-type"
SIGNED = {"thoughtSignature": "QQ=="}
CALL = {"functionCall": {"name": "f"}}
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "QQ=="}}
AUDIO = {"fileData": {"mimeType": "audio/wav", "fileUri": "gs://a/b", "displayName": "b"}}
TURNS = [
    user("Hi", IMAGE),
    user(AUDIO),
    model({**CALL, **SIGNED}),
    {"parts": [CALL]},
    model("Ok.", SIGNED),
    model("Ok.", {"toolCall": {}}, {"toolResponse": {"toolType": "URL_CONTEXT"}}),
    user("Also", result()),
    user(result("click")),
    user(result(parts=[IMAGE, AUDIO])),
]
FUNCTIONS = {"functionDeclarations": [{"name": "f"}]}
OPTIONS = [
    {},
    {"tools": [FUNCTIONS, {"googleSearch": {}}]},
    {"tools": [FUNCTIONS, {"computerUse": {}}]},
    {"tools": [FUNCTIONS, {"name": "f"}]},
    {"tools": [{"fileSearch": {}}]},
    {"tools": [{"mcpServers": [{"name": "m"}]}]},
    {
        "tools": [FUNCTIONS, {"urlContext": {}}],
        "tool_config": {"includeServerSideToolInvocations": False},
    },
    {"generation_config": {"maxOutputTokens": 70_000}},
    {"extra_body": {"generationConfig": {"topK": 1}}},
    {"thinking_level": "low", "generation_config": {"thinkingConfig": {"includeThoughts": True}}},
    {"extra_body": {"continuationToken": "VDE=", "serviceTier": "flex"}},
    {"extra_body": {"cachedContent": "cachedContents/a"}},
    {"extra_body": {"systemInstruction": user("s"), "toolConfig": {}, "safetySettings": []}},
]


@pytest.fixture(scope="module")
def server():
    def answer(request):
        if b"gone" in request.data or STALE.encode() in request.data:
            return document({"error": {"code": 400}}, 400)
        if "countTokens" in request.path:
            return document({"totalTokens": 1})
        return events(chunk("Ok.", "STOP"))

    with Server(answer) as server:
        yield server


@pytest.fixture(scope="module")
def clients(server):
    with (
        g.Client("dummy-key", server.url) as developer,
        g.Client.vertex("dummy-token", "p", base_url=server.url) as vertex,
    ):
        yield {"developer": developer, "vertex": vertex}


def outcome(server, call, name, contents, options):
    """Return each request that a call sent, or the words of its refusal."""
    before = len(server.requests)
    try:
        call(name, contents, **options)
    except g.InvalidRequest as refusal:
        return str(refusal)
    return [
        # As pairs, so that a field that was sent in both spellings is not taken for one.
        (each.headers.get(TIER), json.loads(each.data, object_pairs_hook=respelt_pairs))
        for each in server.requests[before:]
    ]


def respelt_pairs(pairs):
    return sorted(((*in_snake_case({key: None}), value) for key, value in pairs), key=repr)


def assert_alike(server, call, *arguments):
    camel, snake = list(arguments), in_snake_case(list(arguments))
    assert outcome(server, call, *snake) == outcome(server, call, *camel)


@settings(max_examples=25)
@given(
    st.sampled_from(["developer", "vertex"]),
    st.sampled_from([FLASH, LITE, ARGON, "gemini-helium", "gemma-4-31b-it"]),
    st.lists(st.sampled_from(TURNS), max_size=5),
    st.sampled_from(OPTIONS[:3]),
)
@example("vertex", FLASH, TURNS, OPTIONS[2])
@example("developer", FLASH, TURNS, OPTIONS[2])
def test_contents_in_either_spelling(server, clients, backend, name, turns, options):
    assert_alike(server, clients[backend].generate, name, [*turns, user("And?")], options)


@pytest.mark.parametrize("backend", ["developer", "vertex"])
def test_options_in_either_spelling(server, clients, backend):
    for options in OPTIONS:
        assert_alike(server, clients[backend].generate, ARGON, "Hi", options)
        assert_alike(server, clients[backend].count_tokens, FLASH, "Hi", options)


GONE = {"fileData": {"mimeType": "image/png", "fileUri": "gs://a/gone"}}
STEPS = [
    [user("Go"), model(CALL), user(result()), model("Done.")],
    [user(GONE), model("Seen.", {"text": "", "thoughtSignature": STALE})],
    [model({**CALL, "thoughtSignature": STALE}), user(result(parts=[GONE, IMAGE]))],
    [model(CALL, {"functionCall": {"name": "g"}}), user(result("g")), user(result(), "Also")],
    [model({**CALL, **SIGNED}), user(result(response={"output": "gone"}))],
    [model("Wait."), model(CALL)],
]


@settings(max_examples=10)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3))
@example(STEPS[:4])
@example(STEPS[4:])
def test_a_saved_chat_in_either_spelling_is_mended_and_repaired(server, clients, steps):
    def carry_on(name, history):
        assert clients["developer"].chat(name, history=history).send("And?").ok

    assert_alike(server, carry_on, FLASH, [turn for step in steps for turn in step], {})


def test_a_file_in_either_spelling():
    file = {"uri": "https://example.com/a", "mimeType": "audio/wav"}
    assert g.part(in_snake_case(file)) == g.part(file)


@pytest.mark.parametrize("spelling", ["continuationToken", "continuation_token"])
def test_a_token_in_either_spelling_gives_way_to_the_next(gemini, client, spelling):
    gemini.raw(events(chunk("a", "CONTINUATION", token="VDI=")))
    gemini.raw(events(chunk("b", "STOP")))
    client.generate(ARGON, "Hi", extra_body={spelling: "VDE="})
    first, second = (request.body for request in gemini.requests)
    assert (first.pop("continuationToken"), second.pop("continuationToken")) == ("VDE=", "VDI=")
    assert first == second and spelling not in first
