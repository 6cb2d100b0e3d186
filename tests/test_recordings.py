"""Real traffic from other projects' tests, served over loopback, and Google's schemas."""

import json
import re
import shutil
import types

import pytest
import urllib3
from support import FLASH, LITE, ROOT, table, user

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response

VERTEX = "/v1/projects/p/locations/global/publishers/google/models"
ALIAS = "a-model-with-every-tool"
GENERATE = ("generateContent", "streamGenerateContent")


@pytest.fixture(scope="module")
def recorded(recordings_folder):
    cases = {}
    for path in sorted(recordings_folder.glob("*/*/meta.json")):
        folder, request = path.parent, path.with_name("request.json")
        case = types.SimpleNamespace(**{"previous": None, **json.loads(path.read_bytes())})
        case.source, case.name = folder.parent.name, f"{folder.parent.name}/{folder.name}"
        case.body = (folder / "response.body").read_bytes()
        case.request = json.loads(request.read_bytes()) if request.exists() else None
        cases[case.name] = case
    assert cases, f"there is no case in {recordings_folder}"
    return cases


@pytest.fixture
def serve():
    """Return a client for a case, whose every request gets that case's bytes."""
    current = {}

    def respond(request):
        case, size = current["case"], current["size"]
        pieces = [case.body[start : start + size] for start in range(0, len(case.body), size)]
        return Response(pieces, case.status, {"content-type": case.content_type})

    options = {"max_retries": 0, "strict": False}
    with (
        Server(respond) as server,
        g.Client(DUMMY_KEY, server.url, **options) as developer,
        g.Client.vertex(DUMMY_KEY, base_url=server.url + VERTEX, **options) as vertex,
    ):

        def serve(case, size=10**9):
            current.update(case=case, size=size)
            return vertex if case.backend == "vertex" else developer

        serve.requests, serve.url = server.requests, server.url
        yield serve


def each(recorded, check, wanted):
    """Check every case that is wanted, and report all that fail."""
    cases, failures = [case for case in recorded.values() if wanted(case)], []
    for case in cases:
        try:
            check(case)
        except Exception as error:
            failures.append(f"{case.name}: {error!r}"[:400])
    assert cases and not failures, "\n".join(failures)


def generate(client, case):
    return client.generate(case.model or FLASH, "Hi", unary=case.method == "generateContent")


def answered(case):
    return case.method in GENERATE and case.expect.get("finish_reason") and not case.expect["error"]


@pytest.mark.parametrize("size", [10**9, 97])
def test_each_generation_is_read_as_expected(recorded, serve, size):
    def check(case):
        expect, error = case.expect, None
        try:
            reply = generate(serve(case, size), case)
        except (g.APIError, g.NetworkError, g.ProtocolError) as raised:
            error, reply = raised, raised.partial
        if expect.get("malformed"):
            assert error is not None
            return
        if expect["error"]:
            assert {"code": error.code, "status": error.status} == expect["error"]
        elif expect["finish_reason"] or expect["block_reason"]:
            assert error is None
        else:
            kind = g.ProtocolError if case.method == "generateContent" else g.NetworkError
            assert isinstance(error, kind)
        if reply is None:
            assert not (expect["text"] or expect["calls"] or expect["finish_reason"])
            return
        assert (reply.text, reply.thoughts) == (expect["text"], expect["thoughts"])
        assert [{"name": c.name, "args": c.args} for c in reply.tool_calls] == expect["calls"]
        parts = reply.message["parts"]
        assert [p["thoughtSignature"] for p in parts if "thoughtSignature" in p] == expect[
            "signatures"
        ]
        assert reply.finish_reason == expect["finish_reason"]
        has_content = any(set(part) - {"text", "thought", "thoughtSignature"} for part in parts)
        finished = error is None and expect["finish_reason"] == "STOP"
        assert reply.ok == bool(finished and (expect["text"] or has_content))
        if expect["block_reason"]:
            assert reply.stop == "refusal" and expect["block_reason"] in reply.error_message
        if expect["usage"] and error is None:
            assert reply.usage_metadata == [expect["usage"]]
            total = expect["usage"].get("totalTokenCount", expect["usage"].get("promptTokenCount"))
            assert reply.usage.total_tokens == total
            if case.origin == "recorded":
                assert sum(reply.usage[2:5]) + reply.usage.input_tokens == reply.usage.total_tokens

    each(recorded, check, lambda case: case.method in GENERATE)


def test_streamed_events_add_up_to_the_reply_and_known_models_have_a_full_price(recorded, serve):
    def check(case):
        events = list(serve(case).stream(case.model or FLASH, "Hi"))
        reply = events[-1].reply
        assert "".join(e.text for e in events if isinstance(e, g.Text)) == case.expect["text"]
        assert (
            "".join(e.text for e in events if isinstance(e, g.Thought)) == case.expect["thoughts"]
        )
        assert [e for e in events if isinstance(e, g.ToolCall)] == reply.tool_calls
        if case.origin == "recorded" and g.profile(case.model).known:
            assert reply.cost().total > 0
            assert set(reply.cost().unpriced) <= {"search"}

    each(recorded, check, lambda case: case.method == "streamGenerateContent" and answered(case))


def test_the_assembler_alone_reads_every_generation(recorded):
    def check(case):
        expect, assembler = case.expect, g.response.Assembler(table("outcomes"))
        texts = [case.body]
        if case.method == "streamGenerateContent":
            decoder = g.sse.Decoder()
            texts = [event.data for event in decoder.feed(case.body) + decoder.close()]
        try:
            for text in texts:
                assembler.add(json.loads(text))
            answer = assembler.finish()
        except g.response.ResponseError as error:
            assert bool(error.error) == bool(expect["error"])
            assert error.error or not (expect["finish_reason"] or expect["block_reason"])
            return
        parts = answer.message["parts"]
        signatures = [part["thoughtSignature"] for part in parts if "thoughtSignature" in part]
        assert (answer.text, signatures) == (expect["text"], expect["signatures"])
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        assert [{"name": c["name"], "args": c.get("args", {})} for c in calls] == expect["calls"]
        assert answer.raw["candidates"][0].get("finishReason") == expect["finish_reason"]
        assert answer.usage_metadata == (expect["usage"] or {}) or not answer.usage_metadata

    def wanted(case):
        return case.method in GENERATE and case.status == 200 and not case.expect.get("malformed")

    each(recorded, check, wanted)


def test_the_vendoring_recipe_agrees_with_the_client(recorded, serve, tmp_path, monkeypatch):
    def outcome(read):
        try:
            answer, price = read()
        except (g.APIError, g.NetworkError, g.ProtocolError, g.response.ResponseError):
            return "no answer"
        try:
            return answer.text, answer.stop, price()
        except (g.InvalidRequest, g.pricing.PricingError):
            return answer.text, answer.stop, "no price"

    def check(case):
        model = case.model or FLASH
        case = types.SimpleNamespace(**{**vars(case), "backend": "developer"})
        client = serve(case)

        def by_client():
            reply = client.generate(model, "Hi")
            return reply, reply.cost

        def by_recipe():
            answer = recipe["ask"](model, "Hi")
            return answer, lambda: recipe["price"](model, answer)

        assert outcome(by_recipe) == outcome(by_client)

    shutil.copytree(ROOT / "spec" / "tables", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GEMINI_API_KEY", DUMMY_KEY)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", serve.url)
    page = (ROOT / "docs" / "vendoring.md").read_text("utf-8")
    recipe = {}
    exec(re.search(r"```python\n(.*?)\nanswer = ", page, re.DOTALL)[1], recipe)
    each(recorded, check, lambda case: case.method == GENERATE[1] and case.status == 200)


def test_counts_caches_and_files(recorded, serve):
    def upload(case):
        def respond(request):  # Only the last answer of an upload was recorded.
            if request.headers["x-goog-upload-command"] == "start":
                return Response(headers={"x-goog-upload-url": f"{server.url}/upload/session"})
            return Response([case.body], case.status)

        with Server(respond) as server, g.Client(DUMMY_KEY, server.url) as client:
            return {"file": client.files.upload(b"%PDF", mime_type="application/pdf", wait=0)}

    calls = {
        "countTokens": lambda c: c.count_tokens(FLASH, "Hi"),
        "cachedContents.create": lambda c: c.caches.create(FLASH, "Hi"),
        "cachedContents.get": lambda c: c.caches.get("a"),
        "cachedContents.patch": lambda c: c.caches.update("a", ttl=1),
        "cachedContents.list": lambda c: {"cachedContents": c.caches.list()},
        "cachedContents.delete": lambda c: c.caches.delete("a") or {},
        "files.get": lambda c: c.files.get("a"),
        "files.list": lambda c: {"files": c.files.list()},
        "files.delete": lambda c: c.files.delete("a") or {},
    }

    def call(case):
        return upload(case) if case.method == "files.upload" else calls[case.method](serve(case))

    def check(case):
        if case.expect["error"]:
            with pytest.raises(g.APIError) as caught:
                call(case)
            assert {"code": caught.value.code, "status": caught.value.status} == case.expect[
                "error"
            ]
            return
        expected = case.expect.get("total_tokens", json.loads(case.body))
        if isinstance(expected, dict) and expected.pop("nextPageToken", None):
            case = types.SimpleNamespace(**{**vars(case), "body": json.dumps(expected).encode()})
        assert call(case) == expected

    each(recorded, check, lambda case: case.method not in GENERATE)


def test_recorded_contents_go_through_the_encoder_unchanged(recorded):
    def check(case):
        contents = case.request["contents"]
        assert g.wire.encode_request(contents)["contents"] == contents

    each(recorded, check, lambda case: case.request and "contents" in case.request)


def test_the_next_request_returns_googles_calls_ids_and_signatures(recorded, serve):
    def check(case):
        first = recorded[f"{case.source}/{case.previous}"]
        unary = first.method == "generateContent"
        chat = serve(first).chat(first.model, unary=unary)
        reply = chat.send("Hi")
        if not reply.ok:
            assert chat.history == []
            return
        chat.send([g.tool_result(call, 1) for call in reversed(reply.tool_calls)] or "More")
        _, said, following = serve.requests[-1].body["contents"]
        lines = [line[5:] for line in first.body.split(b"\n") if line.startswith(b"data:")]
        candidates = [
            c for x in ([first.body] if unary else lines) for c in json.loads(x)["candidates"]
        ]
        parts = [part for c in candidates for part in c.get("content", {}).get("parts", [])]

        def beyond_text(parts):
            return [part for part in parts if set(part) - {"text", "thought"}]

        assert beyond_text(said["parts"]) == beyond_text(parts)
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        results = [p["functionResponse"] for p in following["parts"] if "functionResponse" in p]
        assert [(r["name"], r.get("id")) for r in results] == [
            (c["name"], c.get("id")) for c in calls
        ]

    each(recorded, check, lambda c: c.previous and answered(recorded[f"{c.source}/{c.previous}"]))


def test_each_grounding_segment_is_our_slice_of_the_text(recorded, serve):
    def check(case):
        reply = generate(serve(case), case)
        quoted = [s["segment"]["text"] for s in reply.grounding_metadata["groundingSupports"]]
        assert [reply.text[c.start : c.end] for c in reply.citations][: len(quoted)] == quoted
        assert all(citation.sources for citation in reply.citations)

    each(recorded, check, lambda c: c.origin == "recorded" and b"groundingSupports" in c.body)


def test_the_simulator_accepts_every_request_that_google_did(recorded, gemini):
    def check(case):
        if cache := case.request.get("cachedContent"):
            gemini.store.caches[cache] = {"usageMetadata": {"totalTokenCount": 1}}
        path = case.endpoint.split()[1].replace("<", "").replace(">", "")
        response = pool.request("POST", gemini.url + path, json=case.request)
        assert response.status == 200, response.data

    with urllib3.PoolManager(headers={"x-goog-api-key": DUMMY_KEY}) as pool:
        each(
            recorded,
            check,
            lambda c: c.request and c.status == 200 and c.endpoint[:8] == "POST /v1",
        )


# Fields that Google added after the Developer API's discovery document was written.
NEWER = {"continuationToken", "labels"}


@pytest.fixture(params=["developer", "vertex"])
def discovery(request, schema_folder):
    name = {"developer": "developer-v1beta.json", "vertex": "vertex-v1.json"}[request.param]
    schemas = json.loads((schema_folder / name).read_bytes())["schemas"]
    return request.param, {k.removeprefix("GoogleCloudAiplatformV1"): v for k, v in schemas.items()}


def conform(value, schema, schemas, where):
    if "$ref" in schema:
        schema = schemas[schema["$ref"].removeprefix("GoogleCloudAiplatformV1")]
    kinds = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}
    assert isinstance(value, {**kinds, "number": (int, float), "any": object}[schema["type"]]), (
        where
    )
    assert value in schema.get("enum", [value]), where
    for item in value if schema["type"] == "array" else ():
        conform(item, schema["items"], schemas, where)
    for key in value.keys() - NEWER if "properties" in schema else ():
        assert key in schema["properties"], f"{where}.{key}"
        conform(value[key], schema["properties"][key], schemas, f"{where}.{key}")


def test_our_bodies_agree_with_googles_schema(discovery, gemini):
    def look(city: str, days: int = 1):
        """Look at the sky."""
        return [g.part(b"png", "image/png"), {"$ref": 1}]

    backend, schemas = discovery
    tools = [look, g.tools.google_search(), g.tools.url_context(), g.tools.google_maps()]
    tools += [g.tools.code_execution(), g.tools.computer_use()]
    if backend == "developer":
        tools += [
            g.tools.file_search("fileSearchStores/a"),
            g.tools.mcp_server("a", "b", {"c": "d"}),
        ]
    options = {
        "system": "s",
        "max_tokens": 99,
        "stop": "x",
        "temperature": 1,
        "top_p": 0.5,
        "top_k": 2,
        "seed": 1,
        "thinking_level": "minimal",
        "include_thoughts": True,
        "labels": {"a": "b"},
        "response_schema": list[int],
        "service_tier": "flex",
        "tool_config": g.tools.near(1, 2),
        "safety_settings": {"HARM_CATEGORY_HARASSMENT": "OFF"},
        "tools": tools,
    }
    contents = ["a", g.part(b"%PDF", "application/pdf"), g.part("gs://b/c.mp4")]
    with gemini.client() if backend == "developer" else gemini.vertex_client() as client:
        gemini.call("look", city="Oslo")
        client.chat(ALIAS, **options).send(contents)
        client.count_tokens(ALIAS, [user(*contents)], **options)
        with client.caches.temporary(
            LITE, "a", system="s", tools=[look], ttl=9, display_name="n"
        ) as c:
            client.generate(LITE, "a", cached_content=c, thinking_budget=5)
        gemini.long_answer(70_000, token_bytes=99)
        client.generate("gemini-4-argon", "a", max_tokens=99_999)
    sent = [request for request in gemini.requests if request.method == "POST"]
    assert len(sent) == 7
    for request in sent:
        kinds = {"countTokens": "CountTokensRequest", "cachedContents": "CachedContent"}
        kind = next(
            (v for k, v in kinds.items() if request.path.endswith(k)), "GenerateContentRequest"
        )
        conform(request.body, {"$ref": kind}, schemas, kind)
    with pytest.raises(AssertionError, match="top_k"):
        conform({"top_k": 1}, {"$ref": "GenerationConfig"}, schemas, "")
