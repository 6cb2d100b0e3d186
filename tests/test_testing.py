"""Recording and replaying an application's exchanges."""

import json
import socket

import pytest
from support import ARGON, FLASH, ROOT, chunk, events, model, user

import gemini_ref as g
from gemini_ref import testing
from gemini_ref._http.session import diverted


def add(a: int, b: int):
    return a + b


def application(client, folder):
    (folder / "a.txt").write_text("notes")
    mcp = g.tools.mcp_server("m", "https://example.com", {"Authorization": "mcp-secret"})
    return [
        client.chat(FLASH, tools=[add, mcp]).send("Sum é").text,
        client.generate(ARGON, "Count", max_tokens=99_999).usage,
        client.generate(FLASH, client.files.upload(folder / "a.txt", wait=0)).text,
        client.count_tokens(FLASH, "Hi"),
    ]


def test_a_recording_replays_faults_and_all_and_holds_no_credential(gemini, client, tmp_path):
    gemini.error(503, f"Key {testing.DUMMY_KEY} is busy")
    gemini.raw(testing.Response(status=0, end="drop"))
    gemini.call("add", a=1, b=2)
    gemini.raw(events(chunk("Three 🦊", "STOP"), b": \xff\n", framing="close"))
    gemini.long_answer(70_000, drops=[40_000], token_bytes=200)
    path = tmp_path / "recording.json"
    with testing.record(client, path):
        expected = application(client, tmp_path)
    saved = path.read_text()
    assert json.loads(saved)["format"] == 1
    assert not any(secret in saved for secret in (testing.DUMMY_KEY, "mcp-secret", "upload_id"))
    with testing.Replay(path) as replay, replay.client() as offline:
        assert application(offline, tmp_path) == expected and not replay.unused
        with pytest.raises(g.APIError, match="record again"):
            offline.generate(FLASH, "Something new")


def test_a_recording_from_another_vertex_project_replays(gemini, tmp_path):
    with (
        g.Client.vertex(
            "token", base_url=gemini.vertex_url.replace("test-project", "private")
        ) as vertex,
        testing.record(vertex, tmp_path / "r.json"),
    ):
        expected = vertex.generate(
            FLASH, "Hi", cached_content=vertex.caches.create(FLASH, "a")
        ).text
    with testing.Replay(tmp_path / "r.json") as replay, replay.vertex_client() as vertex:
        assert (
            vertex.generate(FLASH, "Hi", cached_content=vertex.caches.create(FLASH, "a")).text
            == expected
        )


def test_a_recording_of_format_1_opens():
    with (
        testing.Replay(ROOT / "tests" / "stored" / "recording-1.json") as replay,
        replay.client() as client,
    ):
        assert client.generate(FLASH, "Hi").text == "Hello."


def test_what_cannot_be_saved_or_read_is_named(client, tmp_path):
    with (
        pytest.raises(g.InvalidRequest, match="folder"),
        testing.record(client, tmp_path / "no" / "r.json"),
    ):
        pass
    (tmp_path / "r.json").write_text('{"format": 2}')
    with pytest.raises(g.InvalidRequest, match="format 2"):
        testing.Replay(tmp_path / "r.json")


def test_a_run_that_went_wrong_leaves_a_good_recording_as_it_was(gemini, client, tmp_path):
    path = tmp_path / "r.json"
    with testing.record(client, path):
        client.generate(FLASH, "One")
        client.generate(FLASH, "Two")
    good = path.read_bytes()

    with testing.record(client, path):
        pass
    with pytest.raises(g.InvalidRequest, match="temprature"), testing.record(client, path):
        client.generate(FLASH, "One", temprature=1)
    gemini.error(400, "API key not valid")
    gemini.raw(events({"error": {"code": 400}}))
    for cause in ("not valid", "400"):
        with (
            pytest.warns(UserWarning, match="stays as it was"),
            testing.record(client, path),
            pytest.raises(g.APIError, match=cause),
        ):
            client.generate(FLASH, "One")
    assert [each.name for each in tmp_path.iterdir()] == ["r.json"]
    with pytest.raises(KeyboardInterrupt), testing.record(client, path):
        client.generate(FLASH, "Paid for")
        raise KeyboardInterrupt
    assert path.read_bytes() == good and "Paid for" in (tmp_path / "r.json.failed").read_text()

    with testing.record(client, path):
        client.generate(FLASH, "A shorter application")
    assert len(json.loads(path.read_bytes())["exchanges"]) == 1


def test_an_error_can_be_recorded_but_another_file_is_not_replaced(gemini, client, tmp_path):
    gemini.error(429)
    with pytest.raises(g.APIError, match="429"), testing.record(client, tmp_path / "r.json"):
        client.generate(FLASH, "Hi")
    assert "RESOURCE_EXHAUSTED" in (tmp_path / "r.json").read_text()
    (tmp_path / "data.json").write_text('{"rows": 1}')
    with (
        pytest.raises(g.InvalidRequest, match="lacks the field 'format'"),
        testing.record(client, tmp_path / "data.json"),
    ):
        client.generate(FLASH, "Hi")
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("unary", [False, True])
def test_scrubbing_leaves_prompts_and_answers_alone(gemini, tmp_path, unary):
    headers = {"x-partition-key": "production", "x-gateway-key": "gateway-pass"}
    fetched = {"url": "u", "headers": {"a": "b"}, "model": "projects/p/locations/l", "apiKey": "k"}
    contents = [
        user("Is production down?"),
        model({"functionCall": {"name": "f"}, "thoughtSignature": "QQ=="}),
        user({"functionResponse": {"name": "f", "response": fetched}}),
    ]
    gemini.error(503, "The gateway-pass is busy")
    gemini.raw(events({"error": {"code": 503, "message": "gateway-pass"}}, framing="length"))
    gemini.reply("No, production is up.")
    path = tmp_path / "r.json"
    with gemini.client(headers=headers) as client, testing.record(client, path):
        if unary:
            gemini.unused[1].steps = [b'{"error": {"code": 503, "message": "gateway-pass"}}']
        client.generate(FLASH, contents, unary=unary)
    assert "gateway-pass" not in path.read_text()
    assert json.loads(path.read_bytes())["exchanges"][-1]["request"]["body"]["contents"] == contents
    with testing.Replay(path) as replay, replay.client() as client:
        assert client.generate(FLASH, contents, unary=unary).text == "No, production is up."


def test_a_credential_is_not_stored_even_in_a_prompt_or_a_tool(gemini, tmp_path):
    prompt = f"Is {testing.DUMMY_KEY} a good key?"
    tools = [{"exaAiSearch": {"apiKey": "exa-secret"}}]
    gemini.reply(f"{testing.DUMMY_KEY} will do.")
    path = tmp_path / "r.json"
    with gemini.vertex_client() as client, testing.record(client, path):
        client.generate(FLASH, prompt, extra_body={"tools": tools})
    assert testing.DUMMY_KEY not in path.read_text() and "exa-secret" not in path.read_text()
    with testing.Replay(path) as replay, replay.vertex_client() as client:
        reply = client.generate(FLASH, prompt, extra_body={"tools": tools})
    assert reply.text == "[redacted] will do."


def test_a_replay_takes_any_order_and_shows_how_the_nearest_request_differs(
    gemini, client, tmp_path
):
    prompts = [
        "Capital of France?",
        "Background. " * 50 + "Population of Peru?",
        "Capital of France?",
    ]
    for number in range(3):
        gemini.reply(str(number))
    with testing.record(client, tmp_path / "r.json"):
        for prompt in prompts:
            client.generate(FLASH, prompt, seed=1)

    with testing.Replay(tmp_path / "r.json") as replay, replay.client() as offline:

        def miss(prompt, **options):
            with pytest.raises(g.APIError, match="record again") as caught:
                offline.generate(FLASH, prompt, **options)
            return str(caught.value)

        near = miss(prompts[1].replace("Peru", "Chile"), seed=1)
        assert "exchange 2: contents[0].parts[0].text was ..." in near
        assert 'of Peru?", is ...' in near and 'of Chile?"' in near and len(near) < 250
        near = miss(prompts[0], system="Be brief")
        assert "exchange 1: " in near and 'generationConfig was {"seed": 1}, is absent' in near
        assert "systemInstruction was absent" in near
        assert offline.generate(FLASH, prompts[1], seed=1).text == "1" and len(replay.unused) == 2
        assert [offline.generate(FLASH, prompts[0], seed=1).text for _ in "ab"] == ["0", "2"]
        assert "more often" in miss(prompts[0], seed=1)


def test_a_recording_made_by_the_first_release_replays_whole():
    def fetch(url: str):
        return {"url": url, "headers": {"age": "1"}}

    with (
        testing.Replay(ROOT / "tests" / "stored" / "recording-1-tools.json") as replay,
        replay.client() as client,
    ):
        declaration = {"name": "fetch", "parametersJsonSchema": {"type": "object"}}
        chat = client.chat(FLASH, tools=[declaration])
        (call,) = chat.send("Fetch é").tool_calls
        assert chat.send(g.tool_result(call, fetch(**call.args))).text == "Fetched."
        assert client.count_tokens(FLASH, "Hi") == 1 and not replay.unused


# Made at import, as an application would, and aimed at Google with credentials of their own.
EARLY = {
    "developer": g.Client("the-developers-real-key", backoff=600),
    "gateway": g.Client("the-developers-real-key", "https://gateway.example/gemini", backoff=600),
    "vertex": g.Client.vertex(lambda: pytest.fail("asked for a token"), "p", "eu", backoff=600),
    "express": g.Client.vertex(api_key="the-developers-real-key", backoff=600),
}


@pytest.mark.parametrize("name", EARLY)
def test_the_fixture_takes_every_client_of_the_process(gemini, name):
    gemini.error(503)
    gemini.reply("Paris")
    with EARLY[name] as client:
        assert client.generate(FLASH, "Capital of France?", deadline=30).text == "Paris"
    for request in gemini.requests:
        assert testing.DUMMY_KEY in str(request.headers) and "real" not in str(request.headers)
        assert ("/publishers/" in request.path) == (name in ("vertex", "express"))


def test_the_fixture_leaves_a_client_that_was_aimed_at_loopback(gemini):
    with testing.Simulator() as other, g.Client("its-own-key", other.url) as client:
        client.generate(FLASH, "Hi")
    assert other.requests[0].headers["x-goog-api-key"] == "its-own-key" and not gemini.requests


def test_a_diversion_takes_every_kind_of_address_and_gives_it_back(monkeypatch):
    def token():
        pytest.fail("the real token was asked for")

    with testing.Simulator() as target, testing.Simulator() as real:
        resolve = socket.getaddrinfo
        monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
        gateway = f"http://gateway.test:{real.port}"
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", real.url)
        clients = [
            g.Client("real-key"),
            g.Client("real-key", f"{gateway}/a/v1"),
            g.Client.vertex(token, "p", "eu", base_url=f"{gateway}/a"),
            g.Client.vertex(token, base_url=f"{gateway}/hidden"),
            g.Client.vertex(token, base_url=f"{gateway}/projects/p/locations/eu"),
            g.Client.vertex(api_key="real-key", base_url=gateway),
        ]
        too_early = clients[0].stream(FLASH, "Hi")
        with diverted(target.url, testing.DUMMY_KEY):
            for client in clients:
                target.error(503)
                assert client.generate(FLASH, "Hi", backoff=60, deadline=20).ok
            clients[1].files.upload(b"%PDF", mime_type="application/pdf", wait=0)
            too_late = clients[0].stream(FLASH, "Hi")
            with pytest.raises(g.InvalidRequest, match="test"):
                too_early.read()
        with pytest.raises(g.InvalidRequest, match="test"):
            too_late.read()
        assert not real.requests
        assert "real-key" not in str([request.headers for request in target.requests])

        clients[0].generate(FLASH, "Hi")
        assert real.requests[0].headers["x-goog-api-key"] == "real-key"
        for client in clients:
            client.close()


@pytest.fixture
def on_a_machine_set_up_for_vertex(monkeypatch):
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")


def test_the_fixture_needs_no_variable_and_minds_none(on_a_machine_set_up_for_vertex, gemini):
    with g.Client() as client:
        assert client.generate(FLASH, "Hi").ok
