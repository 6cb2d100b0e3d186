"""A refusal names the option that is at fault or that cures it, and says what to write."""

import pytest
from support import FLASH, LITE

import gemini_ref as g

IN_A_PROJECT = "/v1/projects/p/locations/eu/publishers/google/models"


def vertex(project=None, location=None, **more):
    return g.Client.vertex("token", project, location, **more)


def ask(model=FLASH, **options):
    return g.Client("key").generate(model, "Hi", **options)


def of_project(project, location):
    return f"projects/{project}/locations/{location}/endpoints/1"


# Each row is a call, the option that its error names, and some words of that error.
ADDRESSES = [
    (lambda: vertex(123), "project", "123 is not a project's id or number; give it as a string"),
    (lambda: vertex("p", "EU"), "location", "'us-central1'"),
    (lambda: vertex(), "project", "pass project= or base_url="),
    (lambda: g.Client.vertex(api_key="key", location="eu"), "project", "unless it has a project"),
    (lambda: vertex("q", base_url=f"https://a.test{IN_A_PROJECT}"), "project", "URL's 'p'"),
    (lambda: vertex("p", "us", base_url=f"https://a.test{IN_A_PROJECT}"), "location", "'eu'"),
    (lambda: vertex("p", base_url="https://a.test/publishers/google/models"), "base_url", "other"),
    (lambda: g.Client("key", "https://a.test:65536"), "base_url", "credentials or query"),
    (lambda: vertex("p").generate(of_project("q", "global"), "Hi"), "project", "project='q'"),
    (lambda: vertex("p").generate(of_project("p", "eu"), "Hi"), "location", "location='eu'"),
    (lambda: vertex("p").generate("tunedModels/a", "Hi"), None, "use Client()"),
    (lambda: vertex("p").generate("projects/p/locations/global/a", "Hi"), None, "not a model id"),
    (lambda: vertex(base_url="https://a.test").generate("endpoints/1", "Hi"), "project", "url="),
    (lambda: g.Client.vertex(api_key="key").caches.list(), "project", "base_url="),
    (lambda: vertex("p").files.list(), None, "gemini_ref.part()"),
    (lambda: ask("endpoints/1"), "project", "use Client.vertex"),
    (lambda: g.Client(" "), None, "a string that is not empty"),
    (lambda: g.Client(b"key"), None, "a string that is not empty"),
]
OPTIONS = [
    (lambda: vertex("p").count_tokens(FLASH, "Hi", cached_content="a"), "cached_content", "add"),
    (lambda: vertex("p").chat(FLASH, extra_body={"serviceTier": "a"}), "service_tier", "tier 'a'"),
    (lambda: ask(LITE, thinking_level="low", thinking_budget=1), "thinking_level", "not both"),
    (lambda: ask(thinking_level="lots"), "thinking_level", "use one of off, minimal"),
    (lambda: ask(LITE, thinking_budget=-2), "thinking_budget", "tokens or -1"),
    (lambda: ask(thinking_level="low", thinking_force="both"), "thinking_force", "not 'both'"),
    (lambda: ask(backoff=-1), "backoff", "a number of seconds, not -1"),
    (lambda: ask(stop="a", stop_sequences="b"), None, "stop is another name for stop_sequences"),
    (lambda: ask(timeout="5"), "timeout", "not '5'"),
    (lambda: ask(timeout=True), "timeout", "not True"),
    (lambda: ask(timeout=1_000_001), "timeout", "up to 1,000,000, not 1000001"),
    (lambda: ask(max_response_bytes=0), "max_response_bytes", "not 0"),
    (lambda: ask(max_response_bytes=1.5), "max_response_bytes", "not 1.5"),
    (lambda: ask(tools={"name": "a secret"}), "tools", "not a dict"),
    (lambda: ask(tools=[{"name": name} for name in "fgg"]), "tools", "named g; rename one"),
    (lambda: ask(systemInstruction="a"), "system", "'systemInstruction'; write system="),
    (lambda: ask(responseJsonSchema={}), "response_schema", "write response_schema="),
    (lambda: ask(response_format={}), "response_schema", "write response_schema="),
    (lambda: ask(thinking_config={}), "thinking_level", "write thinking_level="),
    (lambda: ask(logprobs=1), "generation_config", "unknown option 'logprobs'"),
    (lambda: ask(config={}), None, "each is a keyword"),
    (lambda: ask(stream=True), None, "write client.stream(...)"),
    # Its name is a little like `response_schema`, but it is no slip for that.
    (lambda: ask(response_mime_type="text/plain"), "generation_config", "or extra_body="),
]
CONTENTS = [
    (lambda: g.Client("key").generate(FLASH, [{"role": "system", "parts": []}]), "system", "role"),
    (lambda: g.part(b"a"), "mime_type", "gemini_ref.part(source, 'image/png')"),
    (lambda: g.part(b"a", "png"), "mime_type", "such as 'image/png'"),
    (lambda: g.part("gs://a/b"), "mime_type", "gemini_ref.part(source, 'image/png')"),
    (lambda: g.part("photo.png"), None, "pass a Path"),
    (lambda: g.part(b"", "image/png"), None, "is empty"),
]


@pytest.mark.parametrize(("call", "option", "words"), ADDRESSES + OPTIONS + CONTENTS)
def test_a_refusal_names_its_option_and_the_cure(gemini, call, option, words):
    with pytest.raises(g.InvalidRequest) as refusal:
        call()
    assert refusal.value.option == option and words in str(refusal.value)
    assert not gemini.requests


def test_the_last_values_in_range_are_taken(gemini):
    g.Client("key", "https://a.test:65535", max_response_bytes=1, deadline=0.5).close()
    with gemini.client(timeout=1_000_000) as client:
        assert client.generate(FLASH, "Hi").ok


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [("../a", {}, "not a model id"), (FLASH, {"labels": {"a": "\ud83d"}}, "lone surrogate")],
)
def test_a_chat_or_a_job_that_could_send_nothing_is_refused_at_once(client, model, options, words):
    for start in (lambda: client.chat(model, **options), lambda: client.map(model, [], **options)):
        with pytest.raises(g.InvalidRequest, match=words):
            start()


def test_a_model_from_elsewhere_is_named_with_both_places(gemini):
    for name, words in (
        (of_project("q", "global"), "is in the project q, and this client is for p"),
        (of_project("p", "eu"), "is in the location eu, and this client is for global"),
    ):
        with pytest.raises(g.InvalidRequest) as refusal:
            vertex("p").generate(name, "Hi")
        assert refusal.value.problem == f"{name!r} {words}"
