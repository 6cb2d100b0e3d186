"""Real sockets: size, reuse, threads, fork and closing."""

import _thread
import contextlib
import gc
import gzip
import http.client
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ARGON, FLASH, chunk, counts, event, events, until

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response

HEAD = b"HTTP/1.1 200 OK\r\n"
CHUNKED = HEAD + b"transfer-encoding: chunked\r\n\r\n"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def test_a_request_names_its_type_its_client_and_the_one_encoding_that_is_read(gemini, client):
    client.generate(FLASH, "Hi")
    expected = {
        "content-type": "application/json",
        "accept-encoding": "gzip",
        "user-agent": f"gemini-ref/{g.__version__}",
    }
    assert {name: gemini.requests[0].headers.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        (b"SSH-2.0\r\n", "BadStatusLine"),
        (HEAD + b"content-length: 1, 2\r\n\r\n", "InvalidHeader"),
    ],
)
def test_broken_http_is_named_with_its_peer(gemini, client, sent, said):
    gemini.raw(Response([sent], status=0, end="drop"))
    with pytest.raises(g.NetworkError) as caught:
        client.generate(FLASH, "Hi", max_retries=0)
    assert str(caught.value) == f"the connection to 127.0.0.1:{gemini.port} failed: {said}"


def test_early_hints_are_not_the_answer(gemini, client):
    hints = b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n"
    data = event(chunk("a", "STOP"))
    gemini.raw(Response([hints, HEAD, b"content-length: %d\r\n\r\n" % len(data), data], status=0))
    assert client.generate(FLASH, "Hi", max_retries=0).text == "a"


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
    assert next(client.stream(FLASH, "Hi", timeout=20).iter_text()) == "a"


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
        with pytest.raises(g.ProtocolError, match="max_response_bytes") as caught:
            answer(model, size, **options)
        assert caught.value.option == "max_response_bytes"


def test_a_simple_call_may_get_five_megabytes():
    sizes = iter([5_000_000, 5_000_001])
    with (
        Server(lambda request: Response([b'{"totalTokens": 7}'.ljust(next(sizes))])) as server,
        g.Client(DUMMY_KEY, server.url) as client,
    ):
        assert client.count_tokens(FLASH, "Hi") == 7
        with pytest.raises(g.ProtocolError, match="5,000,000 bytes"):
            client.count_tokens(FLASH, "Hi")


@pytest.mark.parametrize("encoding", ["gzip", "deflate"])
def test_a_wrong_encoding_is_a_protocol_error(gemini, client, encoding):
    gemini.raw(Response([b"plain text"], headers={"content-encoding": encoding}))
    with pytest.raises(g.ProtocolError, match=r"labelled gzip|Content-Encoding"):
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


def test_a_new_connection_that_closes_as_we_write_is_a_failed_attempt(gemini, client, monkeypatch):
    def close_first(*args, **kwargs):
        monkeypatch.undo()
        http.client.HTTPConnection.putrequest(*args, **kwargs)
        args[0].sock.shutdown(socket.SHUT_RDWR)

    monkeypatch.setattr(http.client.HTTPConnection, "putrequest", close_first)
    with pytest.raises(g.NetworkError) as caught:
        client.generate(FLASH, "Hi", max_retries=0)
    assert caught.value.retryable and not caught.value.sent and not gemini.requests


def test_a_client_closes_although_the_server_has_hung_up_on_an_open_stream(gemini, client):
    data = event(chunk("a"))
    head = HEAD + b"connection: close\r\ncontent-length: %d\r\n\r\n" % len(data)
    gemini.raw(Response([head + data], status=0, end="drop"))
    texts = client.stream(FLASH, "Hi").iter_text()
    assert next(texts) == "a"
    client.close()
    with pytest.raises(g.NetworkError):
        next(texts)


def test_a_kept_connection_has_keepalive_and_closes_with_its_client(gemini, client):
    client.generate(FLASH, "Hi")
    ours = []
    for sock in (item for item in gc.get_objects() if type(item) is socket.socket):
        with contextlib.suppress(OSError):
            ours += [sock] if sock.getpeername()[1] == gemini.port else []
    [sock] = ours
    assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    if sys.platform == "linux":  # Its own two hours are far longer than a NAT remembers.
        assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) <= 120
    client.close()
    assert sock.fileno() == -1


def test_a_client_holds_nothing_of_the_streams_that_were_left(gemini, client, monkeypatch):
    def connect(sock, address):
        sockets.add(sock)
        return usual(sock, address)

    sockets, usual = weakref.WeakSet(), socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", connect)
    gemini.stall("a")
    by_break(client)
    until(lambda: not sockets or (gc.collect() and not sockets))


@pytest.mark.skipif(sys.platform == "win32", reason="there, a reset destroys what had arrived")
def test_a_request_counts_as_sent_if_it_was_accepted_before_its_end():
    def accept_early():
        with server.accept()[0] as sock:
            sock.settimeout(20)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.recv(1)
            sock.sendall(CHUNKED)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(20)
        pool.submit(accept_early)
        with (
            g.Client(DUMMY_KEY, f"http://127.0.0.1:{server.getsockname()[1]}") as client,
            pytest.raises(g.NetworkError) as caught,
        ):
            client.generate(FLASH, "x" * 10_000_000, max_retries=0)
    assert caught.value.sent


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
    def interrupt(stream):
        until(lambda: stream.partial and stream.partial.text)
        _thread.interrupt_main()

    stream = client.stream(FLASH, "Hi")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as caught:
        threading.Thread(target=interrupt, args=(stream,)).start()
        stream.read()
    signal.signal(signal.SIGINT, previous)
    return caught


@pytest.mark.parametrize("leave", [by_break, by_dropping_it, by_closing_the_client, by_ctrl_c])
def test_leaving_closes_the_socket_without_the_garbage_collector(gemini, client, leave):
    gemini.stall("a")
    gc.disable()
    try:
        still_referenced = leave(client)
        assert gemini.requests[0].abandoned.wait(20), still_referenced
    finally:
        gc.enable()


def error_after_closing(client, is_waiting):
    """Start a call, close the client once `is_waiting()` returns, and give the call's error."""
    errors = []

    def call():
        try:
            client.generate(FLASH, "Hi")
        except g.GeminiError as error:
            errors.append(error)

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    is_waiting()
    client.close()
    thread.join(8)  # Less than any of the waits that are to be cut short.
    assert errors, "the call went on"
    return errors[0]


def test_close_ends_a_call_in_its_handshake():
    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as stack:
        client = g.Client(DUMMY_KEY, f"https://127.0.0.1:{server.getsockname()[1]}")
        server.settimeout(20)
        error = error_after_closing(client, lambda: stack.enter_context(server.accept()[0]))
    assert type(error) is g.NetworkError and "client was closed" in str(error)
    assert not error.sent and not error.retryable


def test_nothing_is_sent_after_a_close_during_the_look_up(gemini, client, monkeypatch):
    def close_first(*args):
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        client.close()
        return resolve(*args)

    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", close_first)
    with pytest.raises(g.NetworkError, match="client was closed"):
        client.generate(FLASH, "Hi")
    assert not gemini.requests


def test_close_ends_a_call_that_waits_to_retry(gemini, client, caplog):
    gemini.error(503, retry_after=50)
    error = error_after_closing(client, lambda: until(lambda: "retry 1" in caplog.text))
    assert type(error) is g.InvalidRequest and "closed" in str(error)
    assert len(gemini.requests) == 1


def test_close_ends_a_call_that_waits_for_its_answer(gemini, client):
    gemini.raw(Response(status=0, end="hang"))
    error = error_after_closing(client, lambda: until(lambda: gemini.requests))
    assert type(error) is g.NetworkError and error.sent and not error.retryable


def test_a_program_that_never_closes_its_client_exits_in_silence(gemini):
    gemini.error(503)  # Its warning is for programs that have set up logging.
    program = f"""
import contextlib, socket, time, gemini_ref as g
client = g.Client({DUMMY_KEY!r}, {gemini.url!r}, backoff=0)
client.itself = client
left = client.stream({FLASH!r}, "Hi").iter_text()
next(left)
client.generate({FLASH!r}, "Hi")
socket.getaddrinfo = lambda *arguments: time.sleep(600)  # A look-up does not hold up the exit.
with contextlib.suppress(g.NetworkError):
    g.Client({DUMMY_KEY!r}, {gemini.url!r}).generate({FLASH!r}, "Hi", timeout=0.01, max_retries=0)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")


def descriptors():
    return 0 if sys.platform == "win32" else len(os.listdir("/dev/fd"))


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
    before = descriptors()  # One that an earlier test gave up may still close.
    with (
        Server(respond) as server,
        g.Client(DUMMY_KEY, server.url, backoff=0) as client,
        ThreadPoolExecutor(32) as pool,
    ):
        list(pool.map(ask, range(128)))
    until(lambda: descriptors() <= before)
    assert len(server.requests) > 3 * 128


@posix
@pytest.mark.parametrize("calls", [0, 2])
def test_a_child_after_fork_leaves_its_parents_connections_alone(gemini, client, calls):
    def steps():
        yield event(chunk("a"))
        assert child_has_ended.wait(60)
        yield event(chunk("b", "STOP"))

    child_has_ended = threading.Event()
    gemini.raw(Response(steps()))
    half_read = client.stream(FLASH, "Hi").iter_text()
    assert next(half_read) == "a"
    client.generate(FLASH, "Hi")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The simulator's threads.
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)  # The parent must not wait for ever.
            for _ in range(calls):
                client.generate(FLASH, "Hi")
            client.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    child_has_ended.set()
    client.generate(FLASH, "Hi", max_retries=0)
    assert list(half_read) == ["b"]
    assert [request.connection for request in gemini.requests] == [1, 2, *[3] * calls, 2]
