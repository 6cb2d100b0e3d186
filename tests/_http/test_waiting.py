"""Every wait can be ended: by Ctrl-C, by closing the client, or by closing one stream."""

import _thread
import contextlib
import errno
import itertools
import signal
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ARGON, FLASH, chunk, counts, document, event, model, until, user

import gemini_ref as g
from gemini_ref._http import waiting
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response, Simulator

SOON = 8  # Seconds. It is less than any of the waits that are to be cut short.
LONG = 30  # Seconds, for what only has to happen in the end.


@pytest.fixture(autouse=True)
def as_on_windows(monkeypatch):
    """There, `shutdown` wakes nobody. Naps are shortened only to make the tests quick."""
    shutdown = socket.socket.shutdown
    monkeypatch.setattr(socket.socket, "shutdown", lambda sock, _: shutdown(sock, socket.SHUT_WR))
    monkeypatch.setattr(waiting, "NAP", 0.005)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


class Stage:
    """Each method gives a client whose next call will wait, and a function that waits for that."""

    prompt = "Hi"

    def __init__(self, gemini, stack, monkeypatch, caplog):
        self.gemini, self.stack, self.monkeypatch, self.caplog = gemini, stack, monkeypatch, caplog
        self.begun, self.released = threading.Event(), threading.Event()
        stack.callback(self.released.set)

    def block(self, *arguments):
        self.begun.set()
        self.released.wait(60)
        raise OSError("too late")

    def deaf(self, scheme):
        def first_byte():
            sock = self.stack.enter_context(server.accept()[0])
            sock.settimeout(LONG)
            sock.recv(1)

        server = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server.settimeout(LONG)
        client = g.Client(DUMMY_KEY, f"{scheme}://127.0.0.1:{server.getsockname()[1]}")
        return client, first_byte

    def look_up(self):
        self.monkeypatch.setattr(socket, "getaddrinfo", self.block)
        self.stack.callback(self.monkeypatch.undo)
        return self.gemini.client(), lambda: self.begun.wait(LONG)

    def connecting(self):
        self.monkeypatch.setattr(socket.socket, "connect", self.block)
        self.stack.callback(self.monkeypatch.undo)
        return self.gemini.client(), lambda: self.begun.wait(LONG)

    def handshake(self):
        return self.deaf("https")

    def sending(self):
        self.prompt = "x" * 20_000_000
        return self.deaf("http")

    def silent_model(self):
        return self.deaf("http")

    def silent_body(self):
        self.gemini.stall("So far")
        return self.gemini.client(), lambda: until(lambda: self.gemini.requests)

    def busy_model(self):
        self.gemini.raw(Response(itertools.cycle([event(chunk("a")), 0.001])))
        return self.gemini.client(), lambda: until(lambda: self.gemini.requests)

    def retry(self):
        self.gemini.error(503, retry_after=50)
        return self.gemini.client(), lambda: until(lambda: "retry 1" in self.caplog.text)

    def token(self):
        first = g.Client.vertex(self.block, base_url=self.gemini.vertex_url, max_retries=0)
        pool = ThreadPoolExecutor(1)
        self.stack.callback(pool.shutdown)
        self.stack.callback(self.released.set)
        pool.submit(first.generate, FLASH, "Hi")
        assert self.begun.wait(LONG)
        waits, wait = [], waiting.Allowance.wait
        self.monkeypatch.setattr(waiting.Allowance, "wait", lambda *a: waits.append(a) or wait(*a))
        return g.Client.vertex(self.block, base_url=self.gemini.vertex_url), lambda: until(
            waits.copy
        )


PLACES = [
    *("look_up", "connecting", "handshake", "sending", "token"),
    *("silent_model", "silent_body", "busy_model", "retry"),
]


def outcome_of(call, is_waiting, end):
    """Return what `call` raises when another thread does `end` in the middle of its wait."""
    over = threading.Event()

    def ender():
        is_waiting()
        end()
        return over.wait(SOON)

    with ThreadPoolExecutor(1) as pool:
        in_time = pool.submit(ender)
        with pytest.raises((g.GeminiError, KeyboardInterrupt)) as caught:
            call()
        over.set()
        assert in_time.result(), "the call went on"
    return caught.value


@pytest.mark.parametrize("ending", ["Ctrl-C", "client", "stream", "chat's stream"])
@pytest.mark.parametrize("place", PLACES)
def test_each_wait_can_be_ended_in_each_way(gemini, monkeypatch, caplog, place, ending):
    with contextlib.ExitStack() as stack:
        stage = Stage(gemini, stack, monkeypatch, caplog)
        client, is_waiting = getattr(stage, place)()
        stack.enter_context(client)
        if ending == "chat's stream":
            stream = client.chat(FLASH, deadline=100, timeout=LONG).stream(stage.prompt)
        else:
            stream = client.stream(FLASH, stage.prompt, deadline=100, timeout=LONG)
        # Like Ctrl-C on Windows, `interrupt_main` sets Python's flag and wakes nothing.
        end = {"Ctrl-C": _thread.interrupt_main, "client": client.close}.get(ending, stream.close)
        error = outcome_of(stream.read, is_waiting, end)
    if ending == "Ctrl-C":
        assert type(error) is KeyboardInterrupt
    else:
        assert f"the {ending.split()[-1]} " in str(error) and "closed" in str(error)
        assert not error.retryable
        assert type(error) is g.NetworkError or (place, ending) == ("retry", "client")
    assert len(gemini.requests) <= 1


@pytest.mark.parametrize("ending", ["Ctrl-C", "client"])
def test_the_wait_for_an_upload_to_be_ready_can_be_ended(ending):
    def respond(request):
        file = {"name": "files/a", "state": "PROCESSING"}
        return document({"file": file, **file}, x_goog_upload_url=server.url)

    with Server(respond) as server, g.Client(DUMMY_KEY, server.url) as client:
        error = outcome_of(
            lambda: client.files.upload(b"%PDF", mime_type="application/pdf", wait=20),
            lambda: until(lambda: len(server.requests) > 2),
            client.close if ending == "client" else _thread.interrupt_main,
        )
    assert "closed" in str(error) if ending == "client" else type(error) is KeyboardInterrupt


def test_closing_a_chats_stream_ends_its_search_for_a_file_that_is_gone(caplog):
    def respond(request):
        if request.path.endswith(":countTokens"):
            return document({}, 503, retry_after="50")
        return document({"error": {"code": 403, "status": "PERMISSION_DENIED"}}, 403)

    with Server(respond) as server, g.Client(DUMMY_KEY, server.url) as client:
        file = {"fileData": {"fileUri": f"{server.url}/v1beta/files/a", "mimeType": "image/png"}}
        stream = client.chat(FLASH, history=[user(file), model("Seen.")]).stream("Hi")
        outcome_of(stream.read, lambda: until(lambda: "retry 1" in caplog.text), stream.close)
    assert len(server.requests) == 2


STEPS = st.lists(st.sampled_from(["text", "text", "pause", "checkpoint", "hop", "503"]), max_size=8)


def script(steps, at_step):
    """Return the responses for an answer, and its text. The server calls `at_step` as it writes."""
    responses, pieces, text = [], [], ""

    def written(pieces):
        for piece in pieces:
            at_step()
            yield piece

    for number, step in enumerate([*steps, "end"]):
        if step == "503":
            responses.append(document({"error": {"code": 503}}, 503))
        elif step == "pause":
            pieces.append(0.008)
        else:
            finish = {"hop": "CONTINUATION", "end": "STOP"}.get(step)
            token = f"t{number}" if step in ("hop", "checkpoint") else None
            text += f"{number} "
            pieces.append(event(chunk(f"{number} ", finish, counts(1, 1), token)))
            if finish:
                responses.append(Response(written(pieces)))
                pieces = []
    return responses, text


@settings(max_examples=80)
@given(
    STEPS,
    st.integers(0, 8),
    st.sampled_from(["server's step", "reader's event"]),
    st.sampled_from(["client", "stream", "chat's stream"]),
    st.sampled_from(["live", "committed"]),
)
def test_a_close_at_any_moment_gives_the_whole_answer_or_an_error_with_its_start(
    steps, moment, counting, ending, delivery
):
    seen, closes, closing, ticks = [], [], threading.Event(), itertools.count()

    def close():
        (client if ending == "client" else stream).close()
        return len(seen), len(gemini.requests)

    def tick(what):
        if what == counting and next(ticks) == moment:
            closing.set()
            closes.append(pool.submit(close).result(SOON))

    with (
        ThreadPoolExecutor(1) as pool,
        Simulator() as gemini,
        gemini.client(max_retries=9) as client,
    ):
        gemini.stall("Mine")
        bystander = client.stream(FLASH, "Hi").iter_text()
        next(bystander)
        responses, whole = script(steps, lambda: tick("server's step"))
        for response in responses:
            gemini.raw(response)
        chat = client.chat(ARGON, delivery=delivery)
        stream = client.stream(ARGON, "Hi", delivery=delivery)
        if ending == "chat's stream":
            stream = chat.stream("Hi")

        try:
            for item in stream:
                seen.append(item)
                tick("reader's event")
        except g.GeminiError as error:
            assert closing.is_set() and "closed" in str(error) and not error.retryable
            shown = "".join(item.text for item in seen if type(item) is g.Text)
            kept = error.partial.text if error.partial else ""
            assert whole.startswith(shown) and whole.startswith(kept)
            assert not (error.partial and error.partial.ok)
            # With a token, `partial` ends where that resumes, and live text may be ahead of it.
            assert kept.startswith(shown) or (delivery == "live" and error.continuation_token)
        else:
            assert type(seen[-1]) is g.Done and stream.reply.ok and stream.reply.text == whole

        if closing.is_set():
            until(closes.copy)
            # One event or request may have been on its way at that moment.
            events, requests = closes[0]
            assert len(seen) <= events + 1 and len(gemini.requests) <= requests + 1
        if ending == "client" and closes:
            assert gemini.requests[0].abandoned.wait(LONG)
        else:
            assert not gemini.requests[0].abandoned.is_set()
            gemini.unused.clear()
            assert chat.send("Again").ok
        bystander.close()


@pytest.mark.parametrize("ending", ["client", "stream"])
def test_events_that_have_arrived_are_not_handed_to_a_slow_reader_after_a_close(gemini, ending):
    gemini.raw(Response([event(chunk("a")) * 50], end="hang"))
    with gemini.client() as client, ThreadPoolExecutor(1) as pool:
        stream = client.stream(FLASH, "Hi")
        texts = stream.iter_text()
        next(texts)
        pool.submit((client if ending == "client" else stream).close).result(SOON)
        assert gemini.requests[0].abandoned.wait(LONG)
        with pytest.raises(g.NetworkError, match=f"the {ending} was closed") as caught:
            next(texts)
    assert caught.value.partial.text.startswith("a") and not caught.value.partial.ok


def test_a_stream_that_is_closed_while_its_tool_runs_asks_nothing_more(gemini, client):
    def look():
        """Look."""
        with ThreadPoolExecutor(1) as pool:
            pool.submit(stream.close).result(SOON)

    gemini.call("look")
    stream = client.chat(FLASH, tools=[look]).stream("Hi")
    with pytest.raises(g.NetworkError, match="the stream was closed"):
        stream.read()
    assert len(gemini.requests) == 1


@settings(max_examples=50)
@given(st.lists(st.tuples(st.sampled_from(["open", "close"]), st.integers(0, 9)), max_size=12))
def test_a_scope_is_closed_exactly_if_it_or_one_around_it_was(steps):
    scopes, around, closed = [waiting.Scope("0")], [{"0"}], []
    for action, number in steps:
        number %= len(scopes)
        if action == "open":
            name = str(len(scopes))
            scopes.append(waiting.Scope(name, scopes[number]))
            around.append({name, *around[number]})
        else:
            scopes[number].close()
            closed.append(str(number))
        for scope, names in zip(scopes, around, strict=True):
            assert scope.closed == next((name for name in closed if name in names), None)


def test_a_scope_holds_nothing_of_those_inside_it_that_are_gone():
    client = waiting.Scope("client")
    tracemalloc.start()
    for _ in range(2_000):
        waiting.Scope("stream", client)
    snapshot = tracemalloc.take_snapshot()
    tracemalloc.stop()
    held = snapshot.filter_traces([tracemalloc.Filter(True, waiting.__file__)]).traces
    assert len(held) < 500


def test_a_slow_exchange_loses_nothing_between_naps(gemini, client):
    data = event(chunk("Hé", "STOP"))
    gemini.raw(Response([0.03, data[:40], 0.03, data[40:]], framing="close"))
    assert client.generate(FLASH, "Hi", max_retries=0).text == "Hé"


def test_a_peer_that_keepalive_finds_gone_is_not_taken_for_a_nap(client, monkeypatch):
    def gone(sock, buffer):
        if threading.current_thread() is threading.main_thread() and faults:
            raise faults.pop()  # The system says it only once.
        return receive(sock, buffer)

    receive, faults = socket.socket.recv_into, [OSError(errno.ETIMEDOUT, "Connection timed out")]
    monkeypatch.setattr(socket.socket, "recv_into", gone)
    with pytest.raises(g.NetworkError, match="timed out"):
        client.generate(FLASH, "Hi", max_retries=0)


def test_a_look_up_counts_towards_the_time_out(gemini, monkeypatch, caplog):
    with contextlib.ExitStack() as stack, pytest.raises(g.NetworkError, match="timed out reach"):
        client, _ = Stage(gemini, stack, monkeypatch, caplog).look_up()
        client.generate(FLASH, "Hi", timeout=0.05, max_retries=0)


def test_a_call_works_where_no_thread_can_be_started(gemini, client, monkeypatch):
    def start(thread):
        if threading.current_thread() is threading.main_thread():
            raise RuntimeError("can't create new thread at interpreter shutdown")
        real(thread)

    real = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", start)
    assert client.generate(FLASH, "Hi").ok


def test_a_server_closes_although_its_clients_are_idle_halfway_or_deaf(monkeypatch):
    monkeypatch.setattr("gemini_ref._kit.simulator.server.sys", SimpleNamespace(platform="win32"))
    server = Server(lambda request: Response([b"x" * 20_000_000]))
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        for sent in (
            b"",
            b"POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n",
            b"GET / HTTP/1.1\r\n\r\n",
        ):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(sent)
        until(lambda: server.requests)
        try:
            pool.submit(server.close).result(SOON)
        finally:
            stack.close()


def test_a_stream_that_another_thread_closes_before_it_is_read_is_cut_too(gemini, client):
    stream = client.stream(FLASH, "Hi")
    with ThreadPoolExecutor() as pool:
        pool.submit(stream.close).result(20)
    with pytest.raises(g.NetworkError, match="closed"):
        stream.read()
    assert not gemini.requests
