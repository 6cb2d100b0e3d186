"""Real sockets: time, size, reuse, threads, fork, TLS and proxies."""

import base64
import contextlib
import gc
import gzip
import http.client
import itertools
import os
import random
import selectors
import signal
import socket
import socketserver
import ssl
import sys
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from support import ARGON, FLASH, chunk, counts, event, events

import gemini_ref as g
from gemini_ref._simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response, Simulator

HEAD = b"HTTP/1.1 200 OK\r\n"
CHUNKED = HEAD + b"transfer-encoding: chunked\r\n\r\n"
EMPTY_DEFLATE_BLOCK = b"\x00\x00\x00\xff\xff"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


def drip(start, piece):
    return itertools.chain([start], *itertools.repeat((0.02, piece), 1000))


@pytest.mark.parametrize("option", ["timeout", "deadline"])
@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (HEAD + b"x-slow: ", b"a"),
        (CHUNKED, b"0"),
        (CHUNKED, b"2\r\n:\n\r\n"),
        (HEAD + b"content-encoding: gzip\r\n\r\n" + gzip.compress(b"")[:10], EMPTY_DEFLATE_BLOCK),
        (b"", b"H"),
    ],
    ids=["header", "chunk size", "comments", "gzip", "status line"],
)
def test_a_drip_is_timed_out_wherever_it_is(gemini, client, start, piece, option):
    gemini.raw(Response(drip(start, piece), status=0))
    with pytest.raises(g.NetworkError, match="timed out"):
        client.generate(FLASH, "Hi", max_retries=0, **{option: 0.15})


def test_a_server_that_does_not_read_is_timed_out():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        client = g.Client(DUMMY_KEY, f"http://127.0.0.1:{deaf.getsockname()[1]}", max_retries=0)
        with pytest.raises(g.NetworkError, match="timed out"):
            client.generate(FLASH, "x" * 30_000_000, timeout=0.2)


def test_the_callers_own_time_counts_for_the_deadline_only(gemini, client):
    def slowly(**options):
        gemini.raw(events(chunk("a"), 0.05, chunk("b", "STOP")))
        texts = client.stream(FLASH, "Hi", **options).iter_text()
        first = next(texts)
        time.sleep(0.6)
        return [first, *texts]

    assert slowly(timeout=0.5) == ["a", "b"]
    with pytest.raises(g.NetworkError):
        slowly(deadline=0.5)


def test_a_refused_connection_is_a_network_error_that_was_not_sent():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(g.NetworkError, match=r"cannot reach 127\.0\.0\.1") as caught:
            g.Client(DUMMY_KEY, f"http://127.0.0.1:{unused.getsockname()[1]}", backoff=0).generate(
                FLASH, "Hi"
            )
    assert caught.value.retryable and not caught.value.sent


@pytest.mark.parametrize("framing", ["chunked", "close", "mid-chunk", "gzip"])
def test_an_event_is_delivered_while_the_body_stays_open(gemini, client, framing):
    data = event(chunk("a"))
    responses = {
        "chunked": Response([data]),
        "close": Response([data], framing="close"),
        "mid-chunk": Response([CHUNKED, b"ffff\r\n", data], status=0),
        "gzip": Response([gzip.compress(data)[:-8]], headers={"content-encoding": "gzip"}),
    }
    responses[framing].end = "hang"
    gemini.raw(responses[framing])
    assert next(client.stream(FLASH, "Hi", timeout=10).iter_text()) == "a"


def test_a_gzip_bomb_is_refused_in_bounded_memory(gemini, client):
    bomb = gzip.compress(b" " * 50_000_000) * 20
    for status in (200, 500):
        gemini.raw(Response([bomb], status, {"content-encoding": "gzip"}))
        tracemalloc.start()
        with pytest.raises(g.ProtocolError, match="5,000,000 bytes"):
            client.generate(FLASH, "Hi", unary=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 15_000_000
    assert len(gemini.requests) == 2


def test_the_size_limits(gemini, client):
    def answer(model, size, **options):
        gemini.raw(events(b'%b{"candidates": [{"finishReason": "OTHER"}]}\n' % (b" " * size)))
        return client.generate(model, "Hi", **options).finish_reason

    assert answer(FLASH, 6_000_000) == answer(ARGON, 6_000_000, unary=True) == "OTHER"
    assert answer(FLASH, 6_000_000, unary=True, max_response_bytes=7_000_000) == "OTHER"
    assert answer(FLASH, 0, max_response_bytes=44) == "OTHER"
    for model, size, options in [
        (FLASH, 2**26 - 43, {}),
        (FLASH, 1, {"max_response_bytes": 44}),
        (ARGON, 6_000_000, {"unary": True, "automatic_continuation": False}),
    ]:
        with pytest.raises(g.ProtocolError, match="max_response_bytes"):
            answer(model, size, **options)


@pytest.mark.parametrize("encoding", ["gzip", "deflate"])
def test_a_wrong_encoding_is_a_protocol_error(gemini, client, encoding):
    gemini.raw(Response([b"plain text"], headers={"content-encoding": encoding}))
    with pytest.raises(g.ProtocolError):
        client.generate(FLASH, "Hi")


def test_connections_are_reused_unless_half_read_or_closed(gemini, client):
    client.generate(FLASH, "Hi")
    gemini.error(503)
    client.generate(FLASH, "Hi", unary=True)
    gemini.reply("one two three four five six seven")
    next(client.stream(FLASH, "Hi").iter_text())
    gemini.reply("mine")
    assert client.generate(FLASH, "Hi").text == "mine"
    gemini.drop_connections()
    assert client.generate(FLASH, "Hi", max_retries=0).ok
    assert [request.connection for request in gemini.requests] == [1, 1, 1, 1, 2, 3]


def test_a_kept_connection_that_closes_as_we_write_costs_no_retry(gemini, client, monkeypatch):
    client.generate(FLASH, "Hi")

    def close_first(*args, **kwargs):
        monkeypatch.undo()
        gemini.drop_connections()
        http.client.HTTPConnection.putrequest(*args, **kwargs)

    monkeypatch.setattr(http.client.HTTPConnection, "putrequest", close_first)
    assert client.generate(FLASH, "x" * 5_000_000, max_retries=0).ok
    assert len(gemini.requests) == 2


def test_keepalive_is_on(gemini, client):
    client.generate(FLASH, "Hi")
    ours = []
    for sock in (item for item in gc.get_objects() if type(item) is socket.socket):
        with contextlib.suppress(OSError):
            ours += [sock] if sock.getpeername()[1] == gemini.port else []
    assert [bool(s.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) for s in ours] == [True]


def by_break(client):
    stream = client.stream(FLASH, "Hi")
    for _ in stream:
        break
    return stream


def by_dropping_it(client):
    texts = client.stream(FLASH, "Hi").iter_text()
    next(texts)


def by_closing_the_client(client):
    texts = client.stream(FLASH, "Hi").iter_text()
    next(texts)
    client.close()
    with pytest.raises(g.InvalidRequest, match="closed"):
        client.generate(FLASH, "Hi")
    return texts


def by_ctrl_c(client):
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as caught:
        client.generate(FLASH, "Hi")
    signal.signal(signal.SIGINT, previous)
    return caught


@pytest.mark.parametrize(
    "leave", [by_break, by_dropping_it, by_closing_the_client, pytest.param(by_ctrl_c, marks=posix)]
)
def test_leaving_closes_the_socket_without_the_garbage_collector(gemini, client, leave):
    gemini.stall("a")
    gc.disable()
    try:
        still_referenced = leave(client)
        assert gemini.requests[0].abandoned.wait(5), still_referenced
    finally:
        gc.enable()


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="counts descriptors")
def test_32_threads_with_random_drops_get_their_own_whole_answers():
    chance = random.Random(0)

    def respond(request):
        body = request.body
        name = body["contents"][0]["parts"][0]["text"]
        start = int(body.get("continuationToken", "0:").split(":")[0])
        stop = min(start + 4, 10)
        data = b""
        for at in range(start + 1, stop + 1):
            finish = None if at < stop else "STOP" if at == 10 else "CONTINUATION"
            token = f"{at}:{name}" if finish or at % 2 else None
            data += event(chunk(f"{name}.{at} ", finish, counts(1, at - start), token))
        if chance.random() < 0.3:
            return Response([data[: chance.randrange(len(data))]], end="drop")
        return Response([data])

    def ask(number):
        stream = client.stream(ARGON, str(number), max_retries=20)
        text = "".join(stream.iter_text())
        assert text == stream.reply.text == "".join(f"{number}.{at} " for at in range(1, 11))
        assert stream.reply.usage.output_tokens == 10

    gc.collect()
    before = len(os.listdir("/dev/fd"))
    with (
        Server(respond) as server,
        g.Client(DUMMY_KEY, server.url, backoff=0) as client,
        ThreadPoolExecutor(32) as pool,
    ):
        list(pool.map(ask, range(320)))
    assert len(os.listdir("/dev/fd")) == before
    assert len(server.requests) > 3 * 320


@posix
def test_a_child_after_fork_uses_its_own_connection(gemini, client):
    client.generate(FLASH, "Hi")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The simulator's threads.
        child = os.fork()
    if child == 0:
        try:
            client.generate(FLASH, "Hi")
            client.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    client.generate(FLASH, "Hi", max_retries=0)
    assert [request.connection for request in gemini.requests] == [1, 2, 1]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    ca, path = trustme.CA(), tmp_path_factory.mktemp("tls") / "ca.pem"
    ca.cert_pem.write_to_path(path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("gemini.test", "127.0.0.1").configure_cert(context)
    return context, str(path)


@pytest.fixture
def secure(authority):
    with Simulator(tls=authority[0]) as simulator:
        yield simulator


@contextlib.contextmanager
def proxy_to(port, tls=None):
    """A CONNECT proxy for which every name is that port on loopback."""
    heads = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                near = (
                    stack.enter_context(tls.wrap_socket(self.request, True))
                    if tls
                    else self.request
                )
                head = b""
                while not head.endswith(b"\r\n\r\n"):
                    head += near.recv(1) or b"\r\n\r\n"
                heads.append(head.decode())
                if base64.b64encode(b"me:p@ss word") not in head:
                    near.sendall(b"HTTP/1.1 407 %b\r\n\r\n" % b" ".join(head.split()))
                    return
                far = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                selector = stack.enter_context(selectors.DefaultSelector())
                selector.register(near, selectors.EVENT_READ, far)
                selector.register(far, selectors.EVENT_READ, near)
                while data := (ready := selector.select()[0][0]).fileobj.recv(65_536):
                    ready.data.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", heads
        finally:
            server.shutdown()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority_is_trusted_only_when_named(secure, authority, monkeypatch, variable):
    with secure.client() as client, pytest.raises(g.NetworkError, match="CERTIFICATE") as caught:
        client.generate(FLASH, "Hi")
    assert not caught.value.retryable
    monkeypatch.setenv(variable, authority[1] + ".missing")
    with secure.client() as client, pytest.raises(g.InvalidRequest, match=variable):
        client.generate(FLASH, "Hi")
    monkeypatch.setenv(variable, authority[1])
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")  # Not for loopback.
    with secure.client() as client:
        assert client.generate(FLASH, "Hi").ok and client.generate(FLASH, "Hi").ok
    assert len({request.connection for request in secure.requests}) == 1


@pytest.mark.parametrize("scheme", ["", "https://"])
def test_tls_through_a_connect_proxy(secure, authority, monkeypatch, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    with proxy_to(secure.port, authority[0] if scheme else None) as (address, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}me:p%40ss%20word@{address}")
        with g.Client(DUMMY_KEY, "https://gemini.test") as client:
            assert client.generate(FLASH, "Hi").ok and client.generate(FLASH, "Hi").ok
        assert len(heads) == 1 and heads[0].startswith("CONNECT gemini.test:443 ")
        assert DUMMY_KEY not in heads[0] and "proxy-authorization" not in secure.requests[0].headers
        assert secure.requests[0].headers["host"] == "gemini.test"

        with pytest.raises(g.NetworkError, match="mismatch"):
            g.Client(DUMMY_KEY, "https://other.test").generate(FLASH, "Hi")
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}me:wrong-password@{address}")
        with pytest.raises(g.NetworkError, match=r"through the proxy.*407.*Basic \[redacted\]"):
            g.Client(DUMMY_KEY, "https://gemini.test", backoff=0).generate(FLASH, "Hi")


def test_http_proxy_and_no_proxy(gemini, monkeypatch):
    def resolve(host, *args):
        return resolve.real("127.0.0.1" if host == "gemini.test" else host, *args)

    resolve.real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    url = f"http://gemini.test:{gemini.port}"
    monkeypatch.setenv("HTTP_PROXY", gemini.url.replace("//", "//me:secret@"))
    for exempt in ("other.test", "localhost,.test"):
        monkeypatch.setenv("NO_PROXY", exempt)
        with g.Client(DUMMY_KEY, url) as client:
            client.generate(FLASH, "Hi")
    proxied, direct = gemini.requests
    assert proxied.target == url + direct.target
    assert proxied.headers["proxy-authorization"] == "Basic bWU6c2VjcmV0"
    assert "proxy-authorization" not in direct.headers

    monkeypatch.setenv("HTTP_PROXY", "socks5://me:secret@127.0.0.1:1")
    with pytest.raises(g.InvalidRequest, match="HTTP_PROXY must look like"):
        g.Client(DUMMY_KEY, "http://other.example").generate(FLASH, "Hi")


def test_the_suite_notices_an_attempt_to_leave_loopback(loopback_only):
    with pytest.raises(OSError, match="may not reach"):
        sys.audit("socket.getaddrinfo", "example.test", 443, 0, 0, 0)  # No real look-up.
    assert loopback_only.pop() == "example.test"


def test_an_upload_is_not_sent_without_tls_because_the_server_says_so(
    authority, monkeypatch, tmp_path
):
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    (tmp_path / "a.pdf").write_bytes(b"%PDF")
    with (
        Server(lambda request: Response()) as plain,
        Server(
            lambda request: Response(headers={"x-goog-upload-url": plain.url}), tls=authority[0]
        ) as home,
        g.Client(DUMMY_KEY, home.url) as client,
        pytest.raises(g.ProtocolError, match="without TLS"),
    ):
        client.files.upload(tmp_path / "a.pdf")
    assert not plain.requests
