"""A request goes where it was aimed, as it was written: the invariants of `_request`."""

import base64
import copy
import io
import json
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import ARGON, FLASH, LITE, model, user

import gemini_ref as g
from gemini_ref._request import encoding
from gemini_ref.testing import Simulator


class Sent(Exception):
    """Raised in place of a request, which it describes."""


class NoNetwork:
    def send(self, method, url, headers, body, limits, redactor):
        raise Sent(url, headers, b"".join(body) if isinstance(body, list) else body or b"")


def sent_by(client, call):
    """Return the URL, headers and body of a call's first request, or the refusal."""
    client._session.transport = NoNetwork()
    try:
        call(client)
    except Sent as sent:
        return sent.args
    except g.InvalidRequest as refusal:
        return refusal
    raise AssertionError("there was neither a request nor a refusal")


def body_of(client, name, contents, **options):
    return json.loads(sent_by(client, lambda c: c.generate(name, contents, **options))[2])


projects = st.sampled_from([None, "alpha", "beta"])
locations = st.sampled_from([None, "global", "eu", "asia-east1"])
parents = st.none() | st.tuples(projects.filter(bool), locations.filter(bool))
MODELS = {
    "m": "publishers/google/models/m",
    "google/m": "publishers/google/models/m",
    "meta/m": "publishers/meta/models/m",
    "publishers/meta/models/m": "publishers/meta/models/m",
    "publishers/google/models/m@2": "publishers/google/models/m@2",
    "endpoints/7": "endpoints/7",
}


def path_of(parent):
    return "projects/{}/locations/{}/".format(*parent) if parent else ""


@settings(max_examples=400)
@given(
    st.sampled_from(["token", "api_key"]),
    projects,
    locations,
    st.sampled_from([None, "https://gateway.test", "https://gateway.test/a/b/"]),
    parents,
    parents,
    st.sampled_from(sorted(MODELS)),
)
def test_what_the_caller_named_is_in_the_url_or_the_call_is_refused(
    credential, project, location, gateway, in_url, in_name, name
):
    base_url = gateway
    in_url = gateway and in_url
    if in_url:
        base_url = f"{gateway.rstrip('/')}/v1/{path_of(in_url)}publishers/google/models"
    if in_name:
        name = MODELS[name]
    named_projects = {project, in_url and in_url[0], in_name and in_name[0]} - {None}
    named_locations = {location, in_url and in_url[1], in_name and in_name[1]} - {None}
    # Nothing contradicts, and the client has a project and the one location that is named.
    must_work = (project or in_url) and len(named_projects) == 1
    must_work = must_work and named_locations <= {location or (in_url and in_url[1]) or "global"}
    try:
        client = g.Client.vertex(
            project=project, location=location, base_url=base_url, **{credential: "secret"}
        )
    except g.InvalidRequest as refusal:
        outcome = refusal
    else:
        outcome = sent_by(client, lambda c: c.generate(path_of(in_name) + name, "Hi"))
    if isinstance(outcome, g.InvalidRequest):
        assert not must_work, outcome
        return

    url, headers, _ = outcome
    assert url.startswith(gateway or "https://") and "secret" not in url
    assert ("x-goog-api-key" in headers) != ("authorization" in headers)
    assert all(f"/projects/{each}/" in url for each in named_projects)
    if gateway and credential == "token" and not project and not in_url:
        return  # The gateway hides Vertex's path. A location then only says what the price is.
    assert all(f"/locations/{each}/" in url for each in named_locations - {"global"})
    assert f"/{MODELS.get(name, name)}:" in url
    if not gateway:
        assert all(each in urlsplit(url).netloc for each in named_locations - {"global"})


@pytest.mark.parametrize(
    ("make", "name", "url"),
    [
        (
            lambda: g.Client.vertex(api_key="key"),
            FLASH,
            f"https://aiplatform.googleapis.com/v1/publishers/google/models/{FLASH}",
        ),
        (
            lambda: g.Client.vertex("token", "p", base_url="https://eu1-aiplatform.googleapis.com"),
            "projects/123/locations/eu1/models/45@2",
            "https://eu1-aiplatform.googleapis.com/v1/projects/123/locations/eu1/models/45@2",
        ),
        (
            lambda: g.Client.vertex("token", "p", base_url="https://gateway.test/a/v1beta1"),
            "endpoints/4",
            "https://gateway.test/a/v1beta1/projects/p/locations/global/endpoints/4",
        ),
        (
            lambda: g.Client.vertex("token", base_url="https://gateway.test/a"),
            "m",
            "https://gateway.test/a/m",
        ),
        (
            lambda: g.Client.vertex("t", "p", base_url="https://a.test/projects/p/locations/l/x"),
            "4",
            "https://a.test/projects/p/locations/l/x/4",
        ),
        (
            lambda: g.Client.vertex(
                api_key="k", base_url="https://a.test/publishers/google/models"
            ),
            "m",
            "https://a.test/publishers/google/models/m",
        ),
        (
            lambda: g.Client("key", "https://gateway.test/a"),
            "tunedModels/mine",
            "https://gateway.test/a/v1beta/tunedModels/mine",
        ),
    ],
)
def test_addresses(make, name, url):
    assert sent_by(make(), lambda c: c.count_tokens(name, "Hi"))[0] == f"{url}:countTokens"


@pytest.mark.parametrize("ending", ["", "/publishers/google/models"])
def test_a_base_url_may_end_at_the_location_or_at_the_models(ending):
    parent = "https://a.test/v1/projects/p/locations/eu"
    client = g.Client.vertex("token", base_url=parent + ending)
    assert f"{parent}/publishers/google/models" in repr(client)
    for call, url in (
        (lambda c: c.count_tokens("m", "Hi"), "publishers/google/models/m:countTokens"),
        (lambda c: c.count_tokens("meta/m", "Hi"), "publishers/meta/models/m:countTokens"),
        (lambda c: c.models.get("endpoints/7"), "endpoints/7"),
    ):
        assert sent_by(client, call)[0] == f"{parent}/{url}"


@given(st.lists(st.sampled_from([*"/\\.?#:@% é\n", "..", "a", "models/", "google/"]), max_size=6))
def test_an_id_cannot_alter_the_rest_of_the_url(pieces):
    base = "https://gateway.test/v1beta/models/"
    outcome = sent_by(
        g.Client("key", "https://gateway.test"), lambda c: c.count_tokens("".join(pieces), "Hi")
    )
    if not isinstance(outcome, g.InvalidRequest):
        segment = outcome[0].removeprefix(base).removesuffix(":countTokens")
        assert segment and not set(segment) & set("/\\?#: ")
        assert not {".", ".."} & set(unquote(segment).split("/"))


texts = st.text(st.characters() | st.sampled_from('é語😀"\\\r\n\u2028\ud83d\udfff'), min_size=1)


@given(texts, st.sampled_from(["prompt", "system", "label", "result", "beside media"]))
@example("\udfff", "beside media")
def test_text_arrives_as_utf8_or_is_refused(text, route):
    data = base64.b64encode(bytes(range(256)) * 3).decode()
    contents, options = [user("Hi")], {}
    if route == "system":
        options["system"] = text
    elif route == "label":
        options["labels"] = {"a": text}
    elif route == "result":
        contents = [user({"functionResponse": {"name": "f", "response": {text: text}}})]
    elif route == "prompt":
        contents = [user(text)]
    else:
        media = {"inlineData": {"mimeType": "video/mp4", "data": data + '\n"'}}
        contents = [user(media, text, media)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "_SLICE", 100)  # So that this media counts as large.
        outcome = sent_by(g.Client("key"), lambda c: c.generate(FLASH, contents, **options))

    if any("\ud800" <= character <= "\udfff" for character in text):
        assert "lone surrogate" in str(outcome) and isinstance(outcome, g.InvalidRequest)
    else:
        assert json.dumps(text, ensure_ascii=False).encode() in outcome[2]
        assert json.loads(outcome[2])["contents"] == contents


def test_a_surrogate_from_the_server_does_not_end_the_conversation():
    body = body_of(
        g.Client("key"), FLASH, [user("a"), model("\ud83d" + "\ude00 \ud83d"), user("b")]
    )
    assert body["contents"][1] == model("😀 \ufffd")


@pytest.fixture(scope="module")
def uploads():
    with Simulator() as simulator, simulator.client() as client:
        yield simulator, client


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([b"a", b"\r", b"\n", b"\xef\xbb\xbf", "é".encode(), b"\xe9"])),
    st.sampled_from(["text/csv", "TEXT/plain; charset=utf-8", "application/json; v=1"]),
)
def test_a_text_file_is_held_to_one_rule_on_every_route(uploads, tmp_path_factory, pieces, kind):
    def inline(source):
        return base64.b64decode(g.part(source, kind)["inlineData"]["data"])

    def uploaded(source):
        client.files.upload(source, mime_type=kind, wait=0)
        return simulator.requests[-1].data

    (simulator, client), data = uploads, b"".join(pieces)
    path = tmp_path_factory.getbasetemp() / "text"
    path.write_bytes(data)
    try:
        expected = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n").encode()
    except UnicodeDecodeError:
        expected = None
    routes = [(inline, data), (inline, path), (uploaded, data), (uploaded, path)]
    for route, source in [*routes, (uploaded, io.BytesIO(data))]:
        if expected:
            assert route(source) == expected
        else:
            with pytest.raises(g.InvalidRequest, match=r"not UTF-8|empty|0 bytes"):
                route(source)


OPTIONS = {
    "temperature": st.sampled_from([1, 3]),
    "max_tokens": st.sampled_from([5, 70_000]),
    "thinking_budget": st.sampled_from([0, 1024]),
    "service_tier": st.sampled_from(["flex", "batch"]),
    "labels": st.sampled_from([{"a": "b"}, {"a": "\udc80"}]),
    "extra_body": st.sampled_from([{"serviceTier": "other"}, {"a": float("nan")}, {"a": 1}]),
    "tools": st.sampled_from(
        [[g.tools.file_search("s")], [g.tools.google_maps()], [{"name": "f"}]]
    ),
    "tool_config": st.sampled_from([{}, {"a": {1}}]),
    "strict": st.booleans(),
}
some_options = st.lists(st.sampled_from(sorted(OPTIONS)), max_size=2).flatmap(
    lambda names: st.fixed_dictionaries({name: OPTIONS[name] for name in names})
)


@given(
    st.booleans(), st.sampled_from([FLASH, LITE, ARGON, "gemma-4-31b-it", "alias"]), some_options
)
def test_counting_refuses_what_generating_would(on_vertex, name, options):
    client = g.Client.vertex("token", "p") if on_vertex else g.Client("key")
    generated = sent_by(client, lambda c: c.generate(name, "Hi", **options))
    counted = sent_by(client, lambda c: c.count_tokens(name, "Hi", **options))
    assert type(counted) is type(generated)
    if isinstance(generated, g.InvalidRequest):
        assert str(counted) == str(generated)


KINDS = ["image/png", "application/pdf", "audio/mpeg", "video/mp4", "text/csv"]
attachments = st.builds(
    lambda kind, inline: (
        g.part(b"a", kind) if inline else {"fileData": {"fileUri": "gs://a/b", "mimeType": kind}}
    ),
    st.sampled_from(KINDS),
    st.booleans(),
)
rounds = st.lists(st.lists(attachments, max_size=2), min_size=1, max_size=2)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(rounds, st.booleans()), min_size=1, max_size=2),
    st.sampled_from([FLASH, "gemini-helium", "gemini-2.5-flash-lite"]),
    st.booleans(),
)
def test_a_tools_media_reaches_the_model_in_a_form_that_it_takes(uploads, steps, name, on_vertex):
    contents, given_media = [{"parts": [{"text": "Go."}]}], []
    for results, with_text in steps:
        call = {"functionCall": {"name": "f"}, "thoughtSignature": "QQ=="}
        parts = [
            {"functionResponse": {"name": "f", "response": {}, **({"parts": each} if each else {})}}
            for each in results
        ]
        contents += [model(*[call] * len(results)), user(*parts, *["Also."] * with_text)]
        given_media += [media for each in results for media in each]
    before, simulator = copy.deepcopy(contents), uploads[0]
    with simulator.vertex_client() if on_vertex else simulator.client() as client:
        assert client.generate(name, contents).ok  # The simulator refuses what Google would.

    parts = [
        part for message in simulator.requests[-1].body["contents"] for part in message["parts"]
    ]
    inside = [media for p in parts for media in p.get("functionResponse", {}).get("parts", [])]
    outside = [part for part in parts if "inlineData" in part or "fileData" in part]
    assert sorted(map(json.dumps, inside + outside)) == sorted(map(json.dumps, given_media))
    assert parts.count({"text": "Also."}) == sum(with_text for _, with_text in steps)
    assert contents == before
    if name == FLASH:
        assert g.part(b"a", "image/png") not in outside


def test_media_that_leaves_a_result_is_labelled_and_waits_for_the_other_results():
    audio = {"inline_data": {"mime_type": "audio/wav", "data": "QQ==", "display_name": "a.wav"}}
    first = {"name": "f", "id": "1", "response": {"a": [{"$ref": "a.wav"}]}, "parts": [audio]}
    second = user({"functionResponse": {"name": "g", "response": {}}})
    contents = [user({"function_response": first}), second, user("And?")]
    assert body_of(g.Client("key"), FLASH, contents)["contents"] == [
        user({"function_response": {"name": "f", "id": "1", "response": {"a": ["[a.wav]"]}}}),
        second,
        user("[a.wav] is this data, returned by the tool call f 1:", audio),
        user("And?"),
    ]


def test_media_with_no_name_is_labelled_by_its_place_in_the_result():
    image, audio = g.part(b"a", "image/PNG ; a=b"), g.part(b"a", "audio/wav")
    result = {"name": "f", "response": {}, "parts": [image, audio]}
    assert body_of(g.Client("key"), FLASH, [{"functionResponse": result}])["contents"] == [
        user({"functionResponse": {**result, "parts": [image]}}),
        user("[attachment 2] is this data, returned by the tool call f:", audio),
    ]


def test_on_vertex_a_result_gets_a_turn_to_itself():
    result = {"functionResponse": {"name": "f", "response": {}}}
    fitted = body_of(g.Client.vertex("token", "p"), FLASH, ["Before", result, "After"])["contents"]
    assert fitted == [user(result), user("Before", "After")]


def test_a_part_of_the_wrong_shape_is_the_servers_to_judge():
    parts = [{"inlineData": "QQ=="}, {"functionResponse": {"name": "f", "parts": [7]}}]
    assert body_of(g.Client("key"), FLASH, parts)["contents"] == [user(*parts)]


def test_a_request_may_fill_the_limit_to_the_last_byte(monkeypatch):
    def send(text):
        return sent_by(g.Client("key"), lambda c: c.generate(FLASH, text))

    monkeypatch.setattr(encoding, "MAX_REQUEST_BYTES", len(send("é")[2]))
    assert json.loads(send("ab")[2]) == {"contents": [user("ab")]}
    assert "over the inline limit" in str(send("éa"))


def test_the_steps_of_video_processing_are_not_sent_back():
    signed = {"thoughtSignature": "QQ=="}
    steps = [{"toolCall": {"id": "1"}, **signed}, {"tool_response": {}}]
    kept = [{"toolCall": {"toolType": "URL_CONTEXT"}}, {"thought": True, **signed}, {"text": "a"}]
    contents = [user("a"), model(*steps), model(*steps, *kept, signed), user("b")]
    for client, last in ((g.Client("key"), [signed]), (g.Client.vertex("token", "p"), [])):
        expected = [user("a"), model(*kept, *last), user("b")]
        assert body_of(client, "gemini-helium", contents)["contents"] == expected


def test_only_vertex_gets_a_role_that_was_missing():
    call = {"functionCall": {"name": "f"}}
    contents = [{"parts": [{"text": "a"}]}, {"role": None, "parts": [call]}, user("b")]
    assert body_of(g.Client("key"), FLASH, contents)["contents"] == contents
    fitted = body_of(g.Client.vertex("token", "p"), FLASH, contents)["contents"]
    assert fitted == [user("a"), model(call), user("b")]


def test_the_result_of_an_action_has_its_url_at_the_top():
    def responses(tools):
        body = body_of(g.Client("key"), FLASH, [user(*results)], tools=tools)
        return [part["functionResponse"]["response"] for part in body["contents"][0]["parts"]]

    page = {"url": "https://example.com", "safety_acknowledgement": True}
    results = [g.tool_result(g.ToolCall(name, {}), page) for name in ("click_at", "mine")]
    results.append(g.tool_result(g.ToolCall("click_at", {}), {"a": 1}))
    plain = {"output": {"a": 1}}
    assert responses([g.tools.computer_use(), {"name": "mine"}]) == [page, {"output": page}, plain]
    assert responses([{"name": "mine"}]) == [{"output": page}, {"output": page}, plain]
