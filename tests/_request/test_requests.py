"""What goes on the wire for a call's arguments, and what is refused before it does."""

import dataclasses
import datetime
import decimal
import inspect
import os

import pytest
from support import ARGON, FLASH, LITE, model, user

import gemini_ref as g
from gemini_ref._request.options import OPTIONS, To
from gemini_ref._request.policy import Policy
from gemini_ref.testing import Simulator

VERTEX_PATH = "/v1/projects/test-project/locations/global/publishers/google/models"


def test_the_key_comes_from_the_argument_and_then_the_variables(gemini, monkeypatch):
    def sent(*args):
        with g.Client(*args, base_url=gemini.url) as client:
            client.generate(FLASH, "Hi")
        return gemini.requests[-1].headers["x-goog-api-key"]

    monkeypatch.setenv("GEMINI_API_KEY", " gemini\r\n")
    monkeypatch.setenv("GOOGLE_API_KEY", "google")
    assert (sent("given\n"), sent()) == ("given", "gemini")
    monkeypatch.setenv("GEMINI_API_KEY", "")
    assert sent() == "google"
    monkeypatch.delenv("GOOGLE_API_KEY")
    with pytest.raises(
        g.InvalidRequest, match=r"GEMINI_API_KEY.*GOOGLE_API_KEY.*aistudio.*api_key="
    ):
        g.Client(base_url=gemini.url)


@pytest.mark.parametrize(
    ("suffix", "version"), [("/", "v1beta"), ("/v1beta/", "v1beta"), ("/v1", "v1")]
)
def test_a_base_url_gets_one_version(gemini, suffix, version):
    with g.Client("dummy", gemini.url + suffix) as client:
        client.generate(FLASH, "Hi")
    assert gemini.requests[0].target == f"/{version}/models/{FLASH}:streamGenerateContent?alt=sse"


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform.googleapis.com"),
        ("us", "aiplatform.us.rep.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
        ("us-central1", "us-central1-aiplatform.googleapis.com"),
    ],
)
def test_vertex_hosts(location, host):
    url = f"https://{host}/v1/projects/p/locations/{location}/publishers/google/models"
    assert url in repr(g.Client.vertex("token", "p", location))


@pytest.mark.parametrize(
    "make",
    [
        lambda: g.Client("key", "example.com"),
        lambda: g.Client("key", "https://example.com:99999"),
        lambda: g.Client("key", "https://example.com/?a=b"),
        lambda: g.Client(""),
        lambda: g.Client("key", tables={}),
        lambda: g.Client("key", timeout=0),
        lambda: g.Client.vertex("token"),
        lambda: g.Client.vertex("token", "p/../q"),
        lambda: g.Client.vertex("token", "p", "evil.example/"),
        lambda: g.Client.vertex(None, "p"),
        lambda: g.Client.vertex("token", "p", api_key="key"),
        lambda: g.Client.vertex(api_key="key", location="europe-west4"),
        lambda: g.Client.vertex(api_key="a key"),
        lambda: g.Client.vertex("t", "p", base_url="https://a.test/publishers/google/models"),
        lambda: g.Client.vertex("t", "p", "eu", base_url="https://us1-aiplatform.googleapis.com"),
        lambda: g.Client("key", tools=print),
    ],
)
def test_a_client_that_could_not_work_is_refused(make):
    with pytest.raises(g.InvalidRequest):
        make()


@pytest.mark.parametrize(
    "prefix", ["", "google:", "models/", "google/", VERTEX_PATH.removeprefix("/v1/") + "/"]
)
def test_the_spellings_of_an_id(gemini, client, prefix):
    client.generate(f"{prefix}gemini-3.7-flash@002", "Hi", unary=True)
    with gemini.vertex_client() as vertex:
        vertex.generate(f"{prefix}gemini-3.7-flash@002", "Hi", unary=True)
    assert [request.target for request in gemini.requests] == [
        "/v1beta/models/gemini-3.7-flash:generateContent",
        f"{VERTEX_PATH}/gemini-3.7-flash@002:generateContent",
    ]


def test_an_id_stays_one_segment_of_the_path(gemini, client):
    with pytest.raises(g.APIError):
        client.generate("a/b?c#d:e %", "Hi", unary=True)
    assert gemini.requests[0].target == "/v1beta/models/a%2Fb%3Fc%23d%3Ae%20%25:generateContent"


def test_a_call_replaces_or_unsets_defaults_and_adds_headers(gemini):
    defaults = {"max_tokens": 50, "stop": "x", "thinking_level": "high", "headers": {"A": "1"}}
    with gemini.client(system="s", **defaults) as client:
        client.generate(
            LITE, "Hi", max_output_tokens=60, system=None, thinking_budget=9, headers={"b": "2"}
        )
        client.generate(LITE, "Hi", max_tokens=70, max_output_tokens=None, stop=None)
    first, second = gemini.requests
    config = {
        "maxOutputTokens": 60,
        "stopSequences": ["x"],
        "thinkingConfig": {"thinkingBudget": 9},
    }
    assert first.body == {"contents": [user("Hi")], "generationConfig": config}
    assert (first.headers["a"], first.headers["b"], "b" in second.headers) == ("1", "2", False)
    assert second.body["generationConfig"] == {
        "maxOutputTokens": 70,
        "thinkingConfig": {"thinkingLevel": "HIGH"},
    }


@pytest.mark.parametrize(("timeout", "header"), [(None, "1200"), (600, None), (600.5, "601")])
def test_a_long_timeout_is_passed_on(gemini, client, timeout, header):
    client.generate(FLASH, "Hi", timeout=timeout)
    assert gemini.requests[0].headers.get("x-server-timeout") == header


PDF = g.part(b"%PDF", "application/pdf")
RESULT = g.tool_result(g.ToolCall("f", {}), PDF)
CALL = {"functionCall": {"name": "f"}, "thoughtSignature": "QQ=="}
BY_PROFILE = [
    (FLASH, {"temperature": 0}, "remove temperature"),
    ("gemini-3.5-flash", {"generation_config": {"top_p": 1}}, "served by gemini-3.6-flash.*top_p"),
    (FLASH, {"extra_body": {"generation_config": {"topK": 1}}}, "top_k"),
    (ARGON, {"thinking_budget": 0}, "use thinking_level"),
    (FLASH, {"generation_config": {"thinking_config": {"thinking_budget": 1}}}, "thinking_level"),
    (FLASH, {"max_tokens": 65_537}, "at most 65,536"),
    (ARGON, {"generation_config": {"max_output_tokens": 1_048_577}}, "at most 1,048,576"),
    (ARGON, {"extra_body": {"cached_content": "cachedContents/a"}}, "implicitly"),
    ("gemma-4-31b-it", {"contents": [{"file_data": {"mime_type": "audio/wav"}}]}, "no audio"),
    ("gemma-4-31b-it", {"contents": [user("a"), model(CALL), user(RESULT)]}, "no pdf"),
]


@pytest.mark.parametrize(("name", "options", "advice"), BY_PROFILE)
def test_a_profile_refuses_unless_told_not_to(gemini, client, name, options, advice):
    options = {"contents": "Hi", **options}
    with pytest.raises(g.InvalidRequest, match=advice):
        client.stream(name, **options)
    assert not gemini.requests
    for sends in ({"model": name, "strict": False}, {"model": "some-alias"}):
        gemini.error(418)
        with pytest.raises(g.APIError):
            client.generate(**sends, **options)
    assert len(gemini.requests) == 2


def test_what_a_profile_lets_through(gemini, client):
    client.generate(FLASH, "Hi", max_tokens=65_536, thinking_level="low", thinking_force="budget")
    assert gemini.requests[0].body["generationConfig"]["thinkingConfig"] == {"thinkingBudget": 1024}
    assert client.generate("gemma-4-31b-it", ["Hi", g.part(b"png", "image/png")]).ok
    with gemini.vertex_client() as vertex:
        assert vertex.generate("gemini-3.5-flash", "Hi", temperature=1).ok


def test_profiles():
    served, unknown = g.profile("gemini-3.7-flash"), g.profile("new-model")
    assert (served.served_by, served.input_limit, served.output_limit) == (FLASH, 1_048_576, 65_536)
    assert (unknown.known, unknown.input_limit, unknown.output_limit) == (False, 1_000_000, None)
    assert g.profile(ARGON).shared_window and g.profile(ARGON).retires == "2026-12-15"
    with pytest.raises(g.InvalidRequest):
        g.profile(FLASH, backend="cloud")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"temprature": 1}, "did you mean temperature"),
        ({"maxOutputTokens": 1}, "did you mean max_output_tokens"),
        ({"system_instruction": "a"}, "write system="),
        ({"logprobs": 1}, "generation_config="),
        ({"max_tokens": 1, "max_output_tokens": 2}, "only one"),
        ({"thinking_level": "low", "thinking_budget": 2}, "not both"),
        ({"thinking_level": "lots"}, "minimal, low"),
        ({"thinking_force": "both"}, "'level' or 'budget'"),
        ({"max_retries": -1}, "max_retries must be"),
        ({"timeout": float("inf")}, "timeout must be"),
        ({"delivery": "fast"}, "'committed' or 'live'"),
        ({"unary": "yes"}, "True or False"),
        ({"headers": "a: b"}, "dict"),
        ({"headers": {"a b": "c"}}, "name"),
        ({"headers": {"a": "b\r\nc: d"}}, "printable"),
        ({"headers": {"Host": "b"}}, "set by the client"),
        ({"headers": {"Content-Length": "1"}}, "set by the client"),
        ({"headers": {"Transfer-Encoding": "chunked"}}, "set by the client"),
        ({"headers": {"Connection": "close"}}, "set by the client"),
        ({"tools": print}, "must be a list"),
        ({"tools": [{"name": "f"}, {"functionDeclarations": [{"name": "f"}]}]}, "named f"),
        ({"tools": [1]}, "list of dicts"),
        ({"contents": "caf\udce9"}, "udce9', a lone surrogate"),
        ({"labels": {"a": "\ud83d"}}, "lone surrogate"),
        ({"model": "projects/p/locations/l/endpoints/1"}, "Client.vertex"),
        ({"model": "projects/p/models/a"}, "not a model id"),
        ({"cached_content": "projects/p/locations/l/cachedContents/a"}, "Client.vertex"),
        ({"tools": [g.tools.google_search]}, "call the helper"),
        ({"response_schema": complex}, "not a type"),
        ({"extra_body": {"a": datetime.date.min}}, "cannot be written as JSON"),
        ({"extra_body": {"a": float("nan")}}, "cannot be written as JSON"),
        ({"extra_body": {"tools": 1}}, "list of dicts"),
        ({"tools": [{"functionDeclarations": 1}]}, "list of dicts"),
        ({"cached_content": "../files/a"}, "not a name"),
        ({"contents": ""}, "empty"),
        ({"contents": None}, "not NoneType"),
        ({"contents": b"png"}, "need a type"),
        ({"model": "../x"}, "not a model id"),
        ({"model": "a\nb"}, "not a model id"),
        ({"model": ""}, "not a model id"),
        ({"model": None}, "must be a string"),
    ],
)
def test_a_mistake_is_refused_with_advice_before_anything_is_sent(
    gemini, client, arguments, advice
):
    for call in (client.generate, client.stream, client.count_tokens):
        with pytest.raises(g.InvalidRequest, match=advice):
            call(**{"model": LITE, "contents": "Hi", **arguments})
    assert not gemini.requests


def test_what_vertex_lacks_is_refused(gemini):
    with gemini.vertex_client() as vertex:
        for call in (
            lambda: vertex.count_tokens(FLASH, "Hi", cached_content="a"),
            lambda: vertex.generate(FLASH, "Hi", tools=[g.tools.file_search("s")]),
            lambda: vertex.count_tokens(FLASH, "Hi", tools=[g.tools.file_search("s")]),
            lambda: vertex.caches.create(FLASH, "Hi", tools=[g.tools.file_search("s")]),
            lambda: vertex.generate(FLASH, "Hi", tools=[g.tools.mcp_server("m", "https://a.test")]),
            lambda: vertex.generate("tunedModels/a", "Hi"),
            lambda: vertex.generate(FLASH, "Hi", extra_body={"service_tier": "a\nb"}),
            lambda: vertex.files.upload(os.devnull),
            lambda: vertex.files.get("a"),
            g.Client.vertex("token", base_url=gemini.url).caches.list,
        ):
            with pytest.raises(g.InvalidRequest):
                call()
    assert not gemini.requests


def test_counting_sends_what_generation_would(gemini, client):
    @dataclasses.dataclass
    class Answer:
        n: int

    cache = client.caches.create(FLASH, "Background")
    options = {"system": "s", "tools": [{"name": "f"}], "response_schema": Answer, "seed": 1}
    client.generate(FLASH, "Hi", **options)
    counted = client.count_tokens(FLASH, "Hi", cached_content=cache, labels={"a": "b"}, **options)
    assert counted > client.count_tokens(FLASH, "Hi") == 1
    with gemini.vertex_client() as vertex:
        vertex.count_tokens(FLASH, "Hi", tool_config={"functionCallingConfig": {}}, **options)
    generated, full, bare, flat = (request.body for request in gemini.requests[1:])
    named = {"model": f"models/{FLASH}", "cachedContent": cache["name"]}
    assert full == {"generateContentRequest": {**generated, **named}}
    assert (bare, flat) == ({"contents": [user("Hi")]}, generated)


def test_counting_keeps_the_settings_of_tools_and_filters(gemini, client):
    options = {
        "tools": [{"name": "f"}],
        "tool_config": {"functionCallingConfig": {"mode": "NONE"}},
        "safety_settings": {"HARM_CATEGORY_HARASSMENT": "BLOCK_NONE"},
    }
    client.generate(FLASH, "Hi", **options)
    client.count_tokens(FLASH, "Hi", **options)
    generated, counted = (request.body for request in gemini.requests)
    assert counted == {"generateContentRequest": {**generated, "model": f"models/{FLASH}"}}


def test_the_switch_for_mixed_tools_is_set_only_when_it_is_needed(gemini, client):
    search, off = g.tools.google_search(), {"include_server_side_tool_invocations": False}
    client.generate(FLASH, "Hi", tools=[search, {"function_declarations": [{"name": "f"}]}])
    with pytest.raises(g.APIError, match="includeServerSideToolInvocations"):
        client.generate(FLASH, "Hi", tools=[search, {"name": "f"}], tool_config=off)
    client.generate(FLASH, "Hi", tools=[search])
    client.generate(FLASH, "Hi", tools=[g.tools.computer_use("desktop"), {"name": "f"}])
    configs = [request.body.get("toolConfig") for request in gemini.requests]
    assert configs == [{"includeServerSideToolInvocations": True}, off, None, None]
    with pytest.raises(g.InvalidRequest):
        g.tools.computer_use("toaster")


def test_a_vertex_origin_gets_the_projects_path(gemini):
    with g.Client.vertex("token", "test-project", base_url=gemini.url + "/") as vertex:
        vertex.generate(FLASH, "Hi")
    assert gemini.requests[0].path.startswith(f"{VERTEX_PATH}/{FLASH}:")


@pytest.mark.parametrize("tier", ["priority", "PRIORITY", "SERVICE_TIER_PRIORITY"])
def test_a_tier_in_any_spelling(gemini, client, tier):
    client.generate(FLASH, "Hi", service_tier=tier)
    with gemini.vertex_client() as vertex:
        vertex.generate(FLASH, "Hi", extra_body={"service_tier": tier})
    developer, vertex = gemini.requests
    assert developer.body["serviceTier"] == "priority" and list(vertex.body) == ["contents"]
    assert vertex.headers["x-vertex-ai-llm-shared-request-type"] == "priority"


def test_the_standard_tier_needs_no_header_on_vertex(gemini):
    with gemini.vertex_client() as vertex:
        vertex.generate(FLASH, "Hi", service_tier="standard")
    [request] = gemini.requests
    assert list(request.body) == ["contents"] and "vertex" not in "".join(request.headers)


def test_a_users_tables_decide_the_budget_and_the_thinking(gemini):
    def extended(row):
        return {"format": 1, "extends": "bundled", "rows": [row]}

    models = extended({"id": FLASH, "hop_limit": {"streamed": 777, "unary": 555}})
    tables = g.Tables(models=models, thinking=extended({"pattern": "flash", "scale": "budget"}))
    with gemini.client(tables=tables) as client, gemini.vertex_client(tables=tables) as vertex:
        client.generate("gemini-3.7-flash", "Hi", thinking_level="low")  # 3.8 Flash serves it,
        vertex.generate("gemini-3.7-flash", "Hi")  # but not here.
    assert [request.body.get("generationConfig") for request in gemini.requests] == [
        {"maxOutputTokens": 777, "thinkingConfig": {"thinkingBudget": 1024}},
        None,
    ]


@pytest.mark.parametrize(("options", "tries"), [({}, 3), ({"max_retries": 0}, 1)])
def test_a_long_answer_gets_as_many_retries_as_any_other(gemini, client, options, tries):
    gemini.answer_with(lambda request: gemini.error(503))
    with pytest.raises(g.APIError):
        client.generate(ARGON, "Hi", **options)
    assert len(gemini.requests) == tries


def test_the_first_retry_waits_up_to_a_second_but_not_under_the_fixture(gemini):
    def first_wait(server, client):
        server.error(503)
        with client, client.stream(FLASH, "Hi") as stream:
            return next(event.wait for event in stream if getattr(event, "error", None))

    with Simulator() as own:
        assert 0.5 <= first_wait(own, g.Client("dummy", own.url)) <= 1
    assert first_wait(gemini, g.Client()) == 0


def test_a_history_that_ends_with_the_model_can_be_counted_and_cached(client):
    history = [user("Hi"), model("Hello")]
    with pytest.raises(g.InvalidRequest, match="end with a user message"):
        client.generate(FLASH, history)
    assert client.count_tokens(FLASH, history) > 0 and client.caches.create(FLASH, history)


def test_a_default_for_answers_does_not_trouble_other_calls(gemini):
    with gemini.client(tools=[len, 1, {"mcpServers": 1}], system=object(), unary=False) as client:
        assert client.files.list() == client.caches.list() == []


def test_help_names_every_option_and_error():
    errors = ["InvalidRequest", "APIError", "NetworkError", "ProtocolError"]
    for name in [*g.Options.__annotations__, *errors]:
        assert f"`{name}`" in g.Client.generate.__doc__


def test_every_option_has_a_place_at_its_destination():
    def names(place):
        return {name for name, each in OPTIONS.items() if each.to is place and not each.alias_of}

    assert not g.Options.__required_keys__
    assert names(To.POLICY) == set(Policy._fields) - {"long_decode"}
    taken = set(inspect.signature(g.wire.encode_options).parameters)
    assert names(To.BODY) == taken - {"convert", "thinking_config"}


def test_a_value_with_no_json_form_is_never_sent_as_a_number(gemini, client):
    with pytest.raises(g.InvalidRequest, match="Decimal has no JSON form"):
        client.generate(FLASH, "Hi", extra_body={"store": decimal.Decimal("1.10")})


def test_text_beside_a_result_stays_in_its_turn_on_the_developer_api(gemini, client):
    call = {"functionCall": {"name": "f"}, "thoughtSignature": "QQ=="}
    result = {"functionResponse": {"name": "f", "response": {}, "parts": []}}
    contents = [user("Go"), {"role": "model", "parts": [call]}, user(result, "And this")]
    client.generate(FLASH, contents)
    assert gemini.requests[0].body["contents"] == contents


def test_a_file_may_be_named_by_its_uri(client):
    file = client.files.upload(b"a", mime_type="image/png")
    assert client.files.get(file["uri"]) == client.files.get(file["name"])
