import base64
import datetime
import hashlib
import io
import os
import random
import time
import tracemalloc
import types

import pytest
from support import ARGON, FLASH, document, table

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response, Simulator

MIB = 2**20
NOON = datetime.datetime(2030, 1, 1, 13, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))


@pytest.fixture(params=["client", "vertex_client"])
def either(request, gemini):
    with getattr(gemini, request.param)() as client:
        yield client


def test_a_caches_life(gemini, either):
    cache = either.caches.create(FLASH, "x" * 400, system="s", ttl=1.5, display_name="n")
    assert gemini.requests[0].body["displayName"] == "n"
    assert gemini.requests[0].body["ttl"] == "1.5s" and either.caches.get(cache["name"]) == cache
    assert either.generate(FLASH, "Hi", cached_content=cache).usage.cached_tokens == 101
    assert either.caches.update(cache, expire_time=NOON)["expireTime"] == "2030-01-01T12:00:00Z"
    either.caches.update(cache["name"].rpartition("/")[2], ttl=datetime.timedelta(minutes=5))
    assert (gemini.requests[-1].body, gemini.requests[-1].query) == (
        {"ttl": "300s"},
        {"updateMask": "ttl"},
    )
    either.caches.delete(cache)
    for use in (
        lambda: either.caches.get(cache),
        lambda: either.generate(FLASH, "Hi", cached_content=cache),
    ):
        with pytest.raises(g.APIError, match="not found"):
            use()


def test_the_with_form_always_deletes(gemini, either):
    with pytest.raises(KeyboardInterrupt), either.caches.temporary(FLASH, system="s"):
        assert len(either.caches.list()) == 1
        raise KeyboardInterrupt
    assert either.caches.list() == []
    with either.caches.temporary(FLASH, "a"):
        gemini.store.caches.clear()  # It expires.


def test_a_temporary_cache_that_could_not_be_deleted_is_an_error():
    def respond(request):
        return document({"name": "cachedContents/a"}, 200 if request.method == "POST" else 400)

    with (
        Server(respond) as server,
        g.Client(DUMMY_KEY, server.url) as client,
        pytest.raises(g.APIError, match="400"),
        client.caches.temporary(FLASH, "a"),
    ):
        pass


@pytest.mark.parametrize(
    ("ttl", "sent"), [("3600s", "3600s"), ("0.25s", "0.25s"), (0.001, "0.001s")]
)
def test_a_ttl_is_sent_as_google_writes_it(gemini, client, ttl, sent):
    client.caches.create(FLASH, "a", ttl=ttl)
    assert gemini.requests[0].body["ttl"] == sent


def test_the_clients_own_table_says_where_a_model_has_no_caches(gemini):
    rows = [{"id": FLASH, "by_backend": {"vertex": {"explicit_cache": False}}}]
    tables = g.Tables(models={"format": 1, "extends": "bundled", "rows": rows})
    with gemini.client(tables=tables) as developer, gemini.vertex_client(tables=tables) as vertex:
        developer.caches.create(FLASH, "a")
        with pytest.raises(g.InvalidRequest, match="implicitly only") as refused:
            vertex.caches.create(FLASH, "a")
    assert refused.value.option == "strict" and len(gemini.requests) == 1


def test_a_client_that_is_not_strict_leaves_it_to_the_server_to_refuse_a_cache():
    with (
        Server(lambda request: document({"name": "cachedContents/a"})) as server,
        g.Client(DUMMY_KEY, server.url, strict=False) as client,
    ):
        assert client.caches.create(ARGON, "a") == {"name": "cachedContents/a"}


@pytest.mark.skipif(os.name != "posix", reason="only POSIX lets a process change its time zone")
def test_an_expiry_is_sent_in_utc_wherever_the_machine_is(gemini, client):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            client.caches.create(FLASH, "a", expire_time=NOON)
    finally:
        time.tzset()
    assert gemini.requests[0].body["expireTime"] == "2030-01-01T12:00:00Z"


def test_a_page_token_stays_text_in_the_url():
    pages = [{"nextPageToken": "a/b+c&d=#"}, {"nextPageToken": "\ud800"}, {}]
    with (
        Server(lambda request: document(pages.pop(0))) as server,
        g.Client(DUMMY_KEY, server.url) as client,
    ):
        assert client.files.list() == []
    assert server.requests[1].target.endswith("&pageToken=a%2Fb%2Bc%26d%3D%23") and not pages


def test_files_that_the_client_did_not_upload_are_told_apart_by_their_uris(client, tmp_path):
    def is_reused(name):
        row = g.part(f"https://example.com/{name}.pdf")
        (result,) = client.map(FLASH, [row], journal=tmp_path / "journal")
        return result.reused

    assert [is_reused(name) for name in "aba"] == [False, False, True]


def test_lists_follow_their_pages(either):
    made = [either.caches.create(FLASH, "a") for _ in range(21)]
    assert either.caches.list() == made
    names = [model["name"].rpartition("/")[2] for model in either.models.list()]
    assert names == [row["id"] for row in table("models")["rows"]]
    assert either.models.get(f"models/{FLASH}")["outputTokenLimit"] == 65_536


def test_mistakes_are_refused_before_sending(gemini, client, tmp_path):
    (tmp_path / "empty.pdf").touch()
    for mistake in (
        lambda: client.caches.create(FLASH),
        lambda: client.caches.create(ARGON, "a"),
        lambda: client.caches.create(FLASH, "a", ttl="5m"),
        lambda: client.caches.create(FLASH, "a", ttl=1, expire_time=NOON),
        lambda: client.caches.create(FLASH, "a", ttl=0),
        lambda: client.caches.update("a", expire_time=datetime.datetime.max),
        lambda: client.caches.update("a"),
        lambda: client.caches.delete(""),
        lambda: client.caches.delete(None),
        lambda: client.files.delete("a?b"),
        lambda: client.files.get("files/.."),
        lambda: client.files.upload(b"data"),
        lambda: client.files.upload(b"data", mime_type="a/b", wait=None),
        lambda: client.files.upload(tmp_path / "empty.pdf"),
    ):
        with pytest.raises(g.InvalidRequest):
            mistake()
    assert not gemini.requests


@pytest.mark.parametrize(
    ("fault", "tries"),
    [(Response(status=0, end="drop"), 1), (document({}, 503), 1), (document({}, 429), 3)],
)
def test_creating_is_not_repeated_if_it_may_have_worked(fault, tries, small_file):
    with Server(lambda request: fault) as server:
        client = g.Client(DUMMY_KEY, server.url, backoff=0, retry_rate_limits=True)
        for call, requests in (
            (lambda: client.caches.create(FLASH, "a"), tries),
            (lambda: client.files.upload(small_file), tries),
            (lambda: client.caches.get("a"), 3),
        ):
            server.requests.clear()
            with pytest.raises(g.GeminiError):
                call()
            assert len(server.requests) == requests


@pytest.mark.parametrize(
    "body", [[], {}, {"files": 1, "nextPageToken": "a"}, {"nextPageToken": "a"}]
)
def test_a_wrong_shape_or_endless_pages_are_protocol_errors(body, small_file):
    with (
        Server(lambda request: document(body)) as server,
        g.Client(DUMMY_KEY, server.url) as client,
    ):
        calls = [lambda: client.files.get("a"), lambda: client.files.upload(small_file)]
        calls += [lambda: client.count_tokens(FLASH, "a")] + [client.files.list] * (body != {})
        for call in calls:
            with pytest.raises(g.ProtocolError):
                call()


@pytest.fixture
def small_file(tmp_path):
    (tmp_path / "Été 1.PDF").write_bytes(b"%PDF")
    return tmp_path / "Été 1.PDF"


def test_a_files_life(gemini, client, small_file):
    file = client.files.upload(str(small_file))
    assert (file["state"], file["displayName"]) == ("ACTIVE", "Été 1.PDF")
    client.generate(FLASH, [file, g.part(file)])
    part = {"fileData": {"fileUri": file["uri"], "mimeType": "application/pdf"}}
    assert gemini.requests[-1].body["contents"][0]["parts"] == [part, part]
    assert client.files.list() == [file]
    client.files.delete(file["uri"])
    assert client.files.list() == []


class Flaky(Simulator):
    """`faults` maps the number of a request to "before" or "after": when its connection drops."""

    def __init__(self, faults):
        self.faults, self.commands = faults, []
        super().__init__(keep_requests=False)

    def handle(self, request):
        self.commands.append(request.headers.get("x-goog-upload-command"))
        fault = self.faults.get(len(self.commands))
        response = None if fault == "before" else super().handle(request)
        return Response(status=0, end="drop") if fault else response


@pytest.mark.parametrize(
    "faults", [{}, {2: "before"}, {3: "after"}, {7: "after"}, {2: "after", 3: "before"}]
)
def test_an_upload_resumes_in_bounded_memory(tmp_path, faults):
    data, seen = random.Random(0).randbytes(MIB) * 41, []
    (tmp_path / "a.mp4").write_bytes(data)
    with Flaky(faults) as gemini, gemini.client() as client:
        tracemalloc.start()
        file = client.files.upload(tmp_path / "a.mp4", progress=lambda *at: seen.append(at), wait=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert client.files.list() == [file]
    assert base64.b64decode(file["sha256Hash"]).decode() == hashlib.sha256(data).hexdigest()
    assert seen == sorted(seen) and (seen[0], seen[-1]) == ((0, 41 * MIB), (41 * MIB, 41 * MIB))
    assert ("query" in gemini.commands) == bool(faults) and peak < 34 * MIB  # The server's too.


@pytest.mark.parametrize(
    ("gateway", "given", "expected"),
    [
        ("", "{other}/u?id=1", "/u?id=1"),
        ("/gemini", "{other}/upload/v1beta/files?id=1", "/gemini/upload/v1beta/files?id=1"),
        ("/gemini/v1", "{home}/upload/v1/files?id=1", "/gemini/upload/v1/files?id=1"),
        ("/gemini", "{other}/gemini/upload/files?id=1", "/gemini/upload/files?id=1"),
        ("/gemini", "{home}/sessions/1", "/sessions/1"),
    ],
)
def test_an_upload_goes_through_the_gateway_and_nowhere_else(small_file, gateway, given, expected):
    def respond(request):
        url = given.format(home=home.url, other=other.url)
        return document({"file": {"name": "files/a", "state": "ACTIVE"}}, x_goog_upload_url=url)

    with (
        Server(respond) as other,
        Server(respond) as home,
        g.Client(DUMMY_KEY, home.url + gateway, headers={"x-gateway": "private"}) as client,
    ):
        client.files.upload(small_file)
    piece = home.requests[1]
    assert (piece.target, piece.data, piece.headers["x-gateway"]) == (expected, b"%PDF", "private")
    assert not other.requests


class Pipe(io.RawIOBase):
    """Cannot seek, and gives a byte at a time."""

    def __init__(self, data):
        self.source = io.BytesIO(data)

    def read(self, size):
        return self.source.read(min(size, 1))


def test_an_upload_takes_bytes_and_open_files(gemini, client, small_file):
    pdf = {"mime_type": "application/pdf"}
    further_on = io.BytesIO(b"head%PDF")
    further_on.read(4)
    with open(small_file, "rb") as opened:
        files = [client.files.upload(file=opened, wait=0)]
        assert not opened.closed
    for source in (b"%PDF", bytearray(b"%PDF"), further_on, Pipe(b"%PDF")):
        files.append(client.files.upload(source, wait=0, **pdf))
    assert files[0]["displayName"] == small_file.name
    assert {file["mimeType"] for file in files} == {"application/pdf"}
    assert [r.data for r in gemini.requests if "x-goog-upload-offset" in r.headers] == [b"%PDF"] * 5

    text = client.files.upload(Pipe("é\r\n".encode()), wait=0)
    assert (text["mimeType"], gemini.requests[-1].data) == ("text/plain", "é\n".encode())

    with open(small_file) as as_text, open(small_file, "ab") as for_writing:
        for source in (as_text, for_writing, opened, None):
            with pytest.raises(g.InvalidRequest, match="binary mode"):
                client.files.upload(source, **pdf)
    with pytest.raises(g.InvalidRequest, match="0 bytes after its position"):
        client.files.upload(further_on, **pdf)


@pytest.mark.skipif(os.name != "posix", reason="a name on Windows is no string of bytes")
def test_a_files_name_need_not_be_utf_8(client):
    source = io.BytesIO(b"%PDF")
    source.name = os.fsdecode(b"caf\xe9.pdf")
    assert client.files.upload(source, wait=0)["displayName"] == "caf\ufffd.pdf"


def test_an_upload_speaks_googles_resumable_protocol(monkeypatch):
    def respond(request):
        if len(server.requests) == 2:
            return document({}, 503)
        file = {"file": {"name": "files/a"}}
        return document(file, x_goog_upload_url=server.url, x_goog_upload_size_received="1")

    monkeypatch.setattr("gemini_ref._resources.upload._PIECE", 2)
    with Server(respond) as server, g.Client(DUMMY_KEY, server.url, backoff=0) as client:
        client.files.upload(b"%PDF", mime_type="application/pdf")
    names = ["x-goog-upload-" + name for name in ("protocol", "command", "offset")]
    assert [(*map(each.headers.get, names), each.data) for each in server.requests] == [
        ("resumable", "start", None, b'{"file":{}}'),
        (None, "upload", "0", b"%P"),
        (None, "query", None, b""),
        (None, "upload", "1", b"PD"),
        (None, "upload, finalize", "3", b"F"),
    ]
    assert server.requests[-1].headers["content-type"] == "application/octet-stream"


def test_the_wait_for_a_file_ends_when_its_time_is_up(small_file, monkeypatch):
    pauses = []
    clock = types.SimpleNamespace(monotonic=lambda: 1000 + sum(pauses))
    monkeypatch.setattr("gemini_ref._resources.collections.time", clock)
    monkeypatch.setattr("gemini_ref._http.waiting.Scope.sleep", lambda _, wait: pauses.append(wait))
    file = {"name": "files/a", "state": "PROCESSING"}
    with (
        Server(lambda _: document({**file, "file": file}, x_goog_upload_url=server.url)) as server,
        g.Client(DUMMY_KEY, server.url) as client,
        pytest.raises(g.NetworkError, match="not ready after 12 s"),
    ):
        client.files.upload(small_file, wait=12)
    assert sum(pauses) == pytest.approx(12) and max(pauses) == 5


def test_a_file_that_shrinks_during_its_upload_is_refused(client):
    source = io.BytesIO(b"%PDF")
    with pytest.raises(g.InvalidRequest, match="became shorter"):
        client.files.upload(source, mime_type="a/b", progress=lambda *at: source.truncate(2))


@pytest.mark.parametrize("own", [{}, {"x-goog-user-project": "other"}])
@pytest.mark.parametrize("is_denied", [False, True])
def test_vertexs_list_of_models_names_a_quota_project(own, is_denied):
    def respond(request):
        if is_denied and "x-goog-user-project" in request.headers:
            return document({"error": {"details": [{"reason": "USER_PROJECT_DENIED"}]}}, 403)
        return document({"publisherModels": [{"name": "a"}]})

    with (
        Server(respond) as server,
        g.Client.vertex("token", "mine", base_url=server.url, headers=own) as vertex,
    ):
        if own and is_denied:
            with pytest.raises(g.APIError, match="403"):
                vertex.models.list()
        else:
            assert vertex.models.list() == [{"name": "a"}]
    named = [request.headers.get("x-goog-user-project") for request in server.requests]
    assert named == (["other"] if own else ["mine", None][: 1 + is_denied])
    assert server.requests[0].path == "/v1beta1/publishers/google/models"


@pytest.mark.parametrize(("code", "reason"), [(403, "OTHER"), (400, "USER_PROJECT_DENIED")])
def test_no_other_refusal_of_vertexs_list_is_tried_again(code, reason):
    with (
        Server(
            lambda request: document({"error": {"details": [{"reason": reason}]}}, code)
        ) as server,
        g.Client.vertex("token", "mine", base_url=server.url) as vertex,
        pytest.raises(g.APIError),
    ):
        vertex.models.list()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("state", "error", "cause"),
    [
        ("FAILED", g.APIError, "could not process.*Bad codec"),
        ("PROCESSING", g.NetworkError, "not ready"),
    ],
)
def test_a_file_that_does_not_become_ready(small_file, state, error, cause):
    def respond(request):
        file = {"name": "files/a", "state": state, "error": {"code": 3, "message": "Bad codec"}}
        if request.method == "GET":
            return document(file)
        return document({"file": {**file, "state": "PROCESSING"}}, x_goog_upload_url=server.url)

    with (
        Server(respond) as server,
        g.Client(DUMMY_KEY, server.url) as client,
        pytest.raises(error, match=cause) as raised,
    ):
        client.files.upload(small_file, wait=0.25)
    assert not raised.value.retryable  # The file is there, and a retry would upload it again.
    assert state == "FAILED" or raised.value.timed_out
    assert sum(request.method == "GET" for request in server.requests) <= 4  # The pauses grow.
