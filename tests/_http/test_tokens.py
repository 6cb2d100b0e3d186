"""A function that gives Vertex tokens, and the manual's recipe for one."""

import itertools
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest
from support import FLASH, ROOT, document

import gemini_ref as g
from gemini_ref._http.waiting import Allowance
from gemini_ref._kit.simulator.server import Server


def vertex(gemini, token, **options):
    return g.Client.vertex(token, base_url=gemini.vertex_url, backoff=0, **options)


def tokens_sent(gemini):
    return [request.headers["authorization"].split()[1] for request in gemini.requests]


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.generate(FLASH, "Hi"),
        lambda client: client.caches.create(FLASH, "Never sent, so it is safe to repeat."),
    ],
)
def test_a_function_that_fails_is_retried_like_the_network(gemini, call):
    answers = iter([1, 0, "token", 1, 0, 1])

    def token():
        if isinstance(answer := next(answers), int):
            raise [ValueError("secret"), g.NetworkError("gcloud failed")][answer]
        return answer

    with vertex(gemini, token) as client:
        assert call(client)
        with pytest.raises(g.NetworkError, match="gcloud failed") as caught:
            call(client)
        assert caught.value.retryable and not caught.value.sent
    assert tokens_sent(gemini) == ["token"]


def test_what_the_function_raised_is_the_cause_but_stays_out_of_the_text(gemini, caplog):
    with pytest.raises(g.NetworkError, match="the token function raised KeyError") as caught:
        vertex(gemini, lambda: {}["hunter2"]).generate(FLASH, "Hi")
    assert type(caught.value.__cause__) is KeyError and not caught.value.sent
    assert "hunter2" not in f"{caught.value} {caplog.text}"


def test_a_function_is_never_in_two_threads_although_clients_share_it(gemini):
    class Source:
        inside = most = 0

        def token(self):
            self.inside += 1
            time.sleep(0.002)  # This only invites the other threads in.
            self.most = max(self.most, self.inside)
            self.inside -= 1
            return "token"

    source = Source()
    with (
        vertex(gemini, source.token) as one,
        vertex(gemini, source.token) as other,
        ThreadPoolExecutor(8) as pool,
    ):
        assert all(pool.map(lambda client: client.generate(FLASH, "Hi").ok, [one, other] * 16))
    assert source.most == 1


@pytest.mark.parametrize("closed", [False, True])
def test_a_call_can_end_unsent_while_another_thread_is_getting_a_token(gemini, monkeypatch, closed):
    inside, released = threading.Event(), threading.Event()

    def token():
        inside.set()
        assert released.wait(60)
        return "token"

    def close_and_wait(*arguments):
        second.close()
        return wait(*arguments)

    wait, why = Allowance.wait, "the client was closed" if closed else "timed out"
    with (
        vertex(gemini, token) as first,
        vertex(gemini, token, timeout=0.01, max_retries=0) as second,
        ThreadPoolExecutor(1) as pool,
    ):
        other_call = pool.submit(first.generate, FLASH, "Hi")
        try:
            assert inside.wait(60)
            with vertex(gemini, lambda: "its-own", timeout=20, max_retries=0) as unrelated:
                assert unrelated.generate(FLASH, "Hi").ok
            if closed:
                monkeypatch.setattr(Allowance, "wait", close_and_wait)
            with pytest.raises(g.NetworkError, match=f"^{why} while another thread") as caught:
                second.generate(FLASH, "Hi")
        finally:
            released.set()
        assert other_call.result(60).ok
    error = caught.value
    assert (error.timed_out, error.retryable, error.sent) == (not closed, not closed, False)


def test_a_function_can_learn_which_token_was_refused(gemini):
    told, numbers = [], itertools.count()

    def token():
        return f"token-{next(numbers)}"

    token.refused = told.append
    for code in (503, 401, 401):
        gemini.error(code)
    with vertex(gemini, token) as client, pytest.raises(g.APIError, match="401"):
        client.generate(FLASH, "Hi")
    assert (told, tokens_sent(gemini)) == (["token-1"], ["token-0", "token-1", "token-2"])


def test_the_recipe_for_google_auth(gemini):
    from google.oauth2.credentials import Credentials

    lifetimes, numbers = iter([0, 1, 3600, 3600]), itertools.count(1)

    def token_server(request):
        assert dict(parse_qsl(request.data.decode()))["refresh_token"] == "dummy-refresh-token"
        if not (seconds := next(lifetimes)):
            return document({"error": "a_passing_fault"}, 400)
        return document({"access_token": f"token-{next(numbers)}", "expires_in": seconds})

    page, recipe = (ROOT / "docs" / "calls.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n([^`]*google\.auth[^`]*)```", page)[1], recipe)
    with Server(token_server) as server:
        credentials = Credentials(
            None, "dummy-refresh-token", token_uri=server.url, client_id="id", client_secret="dummy"
        )
        with vertex(gemini, recipe["GoogleToken"](credentials)) as client:
            for _ in range(3):
                assert client.generate(FLASH, "Hi").ok
            gemini.error(401)
            assert client.generate(FLASH, "Hi").ok
    assert tokens_sent(gemini) == ["token-1", "token-2", "token-2", "token-2", "token-3"]
