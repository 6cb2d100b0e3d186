import json
import logging
import traceback
from urllib.parse import quote

import pytest
from support import FLASH, chunk, document, events

import gemini_ref as g
from gemini_ref._http.session import diverted
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import Response, Simulator

KEY = "AIzaSy-secret/0123456789"
RAW = KEY.encode()
ERROR = {"error": {"code": 503, "status": KEY, "message": f"Key {KEY}", "details": [{KEY: [KEY]}]}}
OK = b"HTTP/1.1 200 OK\r\n"
ECHOES = {
    "error": document(ERROR, 503),
    "error in the stream": events(chunk("a"), ERROR),
    "error in a 200": document(ERROR),
    "quoted": Response([quote(KEY, safe="").encode()], 502),
    "escaped": Response([json.dumps(ERROR).replace("/", "\\/").encode()[:-1]], 502),
    "at the cut of an excerpt": Response([b"x" * 985 + RAW], 502),
    "page": Response([b"<html>" + RAW]),
    "invalid JSON": events(b"data: {%b\n\n" % RAW),
    "finish": events(chunk("a", KEY, finishMessage=KEY)),
    "block": events({"promptFeedback": {"blockReason": KEY, "blockReasonMessage": KEY}}),
    "redirect": Response([RAW], 307, {"location": f"/?key={KEY}"}),
    "status line": Response([RAW + b"\r\n\r\n"], 0),
    "header": Response([OK + RAW + b"\r\n\r\n"], 0),
    "folded header": Response([OK + b" " + RAW + b"\r\n\r\n?"], 0),
    "two lengths": Response([OK + b"content-length: 1, 2\r\n\r\n" + RAW], 0),
    "chunk size": Response([OK + b"transfer-encoding: chunked\r\n\r\n" + RAW + b"\r\n"], 0),
}


def everything_about(error):
    assert error.__cause__ is None and error.__context__ is None
    partial = error.partial and vars(error.partial)
    return repr([traceback.format_exception(error), error.args, vars(error), partial])


@pytest.mark.parametrize("echo", ECHOES)
@pytest.mark.parametrize("carrier", ["key", "token", "header"])
def test_an_echoed_credential_reaches_no_error_or_log(echo, carrier, caplog):
    caplog.set_level(logging.DEBUG)
    with Server(lambda request: ECHOES[echo]) as server:
        options = {"base_url": server.url, "backoff": 0, "max_retries": 1}
        client = {
            "key": lambda: g.Client(KEY, **options),
            "token": lambda: g.Client.vertex(lambda: KEY, **options),
            "header": lambda: g.Client(
                "other", headers={"Authorization": f"Bearer {KEY}"}, **options
            ),
        }[carrier]()
        seen = repr(client)
        for call in (
            lambda: client.generate(FLASH, "Hi").raise_for_stop(),
            lambda: client.count_tokens(FLASH, "Hi"),
        ):
            with pytest.raises(g.GeminiError) as caught:
                call()
            seen += everything_about(caught.value)
        client.close()
    seen += repr([vars(record) for record in caplog.records]) + repr(
        [r.target for r in server.requests]
    )
    assert KEY[:10] not in seen


@pytest.mark.parametrize(
    "make",
    [
        lambda: g.Client(KEY + "\nx"),
        lambda: g.Client(KEY + "\u200b"),
        lambda: g.Client(RAW),
        lambda: g.Client.vertex(f"Bearer {KEY}", "p"),
        lambda: g.Client("other", f"https://me:{KEY}@example.com"),
        lambda: g.Client("other", f"https://example.com?key={KEY}"),
        lambda: g.Client("other", headers={"x-api-key": KEY + "\n"}),
        lambda: g.Client("other", headers={f"x-api-key: {KEY}": ""}),
    ],
)
def test_a_malformed_credential_is_not_quoted(make):
    with pytest.raises(g.InvalidRequest) as caught:
        make()
    assert KEY[:10] not in everything_about(caught.value)


@pytest.mark.parametrize("status", [300, 301, 307])
def test_a_redirect_is_not_followed(gemini, client, status):
    with Server(lambda request: Response()) as other:
        gemini.raw(Response(status=status, headers={"location": other.url}))
        with pytest.raises(g.APIError, match="redirects are not followed"):
            client.generate(FLASH, "Hi")
    assert not other.requests


def test_a_call_that_was_prepared_for_one_server_takes_no_key_to_another(gemini):
    with Simulator() as other, g.Client(KEY) as client:
        with diverted(other.url, "other-key"):
            stream = client.stream(FLASH, "Hi")
        with pytest.raises(g.InvalidRequest, match="inside a test"):
            stream.read()
    assert not other.requests and not gemini.requests


def test_one_client_takes_each_key_to_its_own_server():
    with Simulator() as one, Simulator() as other, g.Client(KEY) as client:
        for server, key in ((one, "one-key"), (other, "other-key")):
            with diverted(server.url, key):
                client.generate(FLASH, "Hi")
            assert [request.headers["x-goog-api-key"] for request in server.requests] == [key]


def test_the_secrets_of_cookies_and_mcp_servers_are_removed_too():
    echo = document({"error": {"message": "Saw cookie-secret and mcp-secret"}}, 400)
    tools = [g.tools.mcp_server("m", "https://example.com", {"X-Any": "Bearer mcp-secret"})]
    with Server(lambda request: echo) as server:
        client = g.Client("dummy", server.url, headers={"Cookie": "id=cookie-secret; theme=dark"})
        for call in (client.generate, client.count_tokens, client.caches.create):
            with pytest.raises(g.APIError, match=r"Saw \[redacted\] and \[redacted\]"):
                call(FLASH, "Hi", tools=tools)


def test_the_address_of_an_upload_reaches_no_log(caplog):
    def respond(request):
        return document(
            {"file": {"name": "files/a"}}, x_goog_upload_url=f"{server.url}/u?id=secret"
        )

    caplog.set_level(logging.DEBUG)
    with Server(respond) as server, g.Client(KEY, server.url) as client:
        client.files.upload(b"%PDF", mime_type="application/pdf")
    assert server.requests[1].query == {"id": "secret"} and "secret" not in caplog.text


def test_the_key_is_removed_from_the_reason_why_a_file_failed():
    def respond(request):
        file = {"name": "files/a", "state": "FAILED", "error": {"message": f"Saw {KEY}"}}
        return document({"file": file}, x_goog_upload_url=server.url)

    with Server(respond) as server, g.Client(KEY, server.url) as client:
        with pytest.raises(g.APIError, match=r"Saw \[redacted\]") as caught:
            client.files.upload(b"%PDF", mime_type="application/pdf")
        assert KEY[:10] not in everything_about(caught.value)
