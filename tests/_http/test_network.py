"""Real sockets: TLS, proxies, and the variables that set them up."""

import base64
import contextlib
import hashlib
import os
import selectors
import socket
import socketserver
import ssl
import struct
import threading
import time

import pytest
import trustme
from cryptography import x509
from support import FLASH, chunk, document, events

import gemini_ref as g
from gemini_ref._http import waiting
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response, Simulator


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
            self.request.settimeout(60)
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
                far = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                selector = stack.enter_context(selectors.DefaultSelector())
                selector.register(near, selectors.EVENT_READ, far)
                selector.register(far, selectors.EVENT_READ, near)
                while data := (ready := selector.select(60)[0][0]).fileobj.recv(65_536):
                    ready.data.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", heads
        finally:
            server.shutdown()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_only_when_named(secure, authority, monkeypatch, variable):
    with (
        secure.client() as client,
        pytest.raises(g.NetworkError, match=r"CERTIFICATE.*SSL_CERT_FILE") as caught,
    ):
        client.generate(FLASH, "Hi")
    assert not caught.value.retryable
    monkeypatch.setenv(variable, authority[1] + ".missing")
    with secure.client() as client, pytest.raises(g.InvalidRequest, match=variable):
        client.generate(FLASH, "Hi")
    monkeypatch.setenv(variable, authority[1])
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://127.0.0.1:{secure.port}")  # Not for loopback.
    with secure.client() as client:
        assert client.generate(FLASH, "Hi").ok
        monkeypatch.setenv(variable, authority[1] + ".missing")  # A client reads them only once.
        assert client.generate(FLASH, "Hi").ok
    assert len({request.connection for request in secure.requests}) == 1


@pytest.mark.parametrize("scheme", ["", "https://"])
def test_tls_through_a_connect_proxy(secure, authority, monkeypatch, scheme):
    monkeypatch.setenv("CURL_CA_BUNDLE", authority[1])  # OpenSSL would find SSL_CERT_FILE itself.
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


@pytest.mark.parametrize("scheme", [None, "http://", "https://"])
def test_a_large_body_arrives_whole_over_tls_although_naps_end_in_mid_write(
    authority, monkeypatch, scheme
):
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    monkeypatch.setattr(waiting, "NAP", 1e-6)
    receive, prompt = ssl.SSLSocket.recv_into, os.urandom(4_000_000).hex()
    pauses = iter([0.002] * 50)  # A slow start fills the buffers.
    slowly = lambda *arguments: time.sleep(next(pauses, 0)) or receive(*arguments)  # noqa: E731
    monkeypatch.setattr(ssl.SSLSocket, "recv_into", slowly)
    with (
        Server(lambda request: events(chunk("a", "STOP")), tls=authority[0]) as server,
        proxy_to(server.port, authority[0] if scheme == "https://" else None) as (address, _),
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}me:p%40ss%20word@{address}")
        with g.Client(DUMMY_KEY, "https://gemini.test" if scheme else server.url) as client:
            assert client.generate(FLASH, prompt, max_retries=0, timeout=60).ok
    assert server.requests[0].prompt == prompt


@pytest.fixture
def anywhere(monkeypatch):
    """A simulator at which every address arrives. `asked` lists the hosts and ports looked up."""
    resolve = socket.getaddrinfo

    def to_simulator(host, port, *args):
        simulator.asked.append((host, port))
        return resolve("127.0.0.1", simulator.port, *args)

    with Simulator() as simulator, monkeypatch.context() as patch:
        simulator.asked = []
        patch.setattr(socket, "getaddrinfo", to_simulator)
        yield simulator


def test_a_proxy_for_plain_http_gets_the_whole_url_and_its_password(anywhere, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://me:secret@proxy.test:3128")
    for exempt in ("other.test", "localhost,.test"):
        monkeypatch.setenv("NO_PROXY", exempt)
        with g.Client(DUMMY_KEY, "http://gemini.test:8080") as client:
            client.generate(FLASH, "Hi")
    proxied, direct = anywhere.requests
    assert proxied.target == "http://gemini.test:8080" + direct.target
    assert proxied.headers["host"] == direct.headers["host"] == "gemini.test:8080"
    assert proxied.headers["proxy-authorization"] == "Basic bWU6c2VjcmV0"
    assert "proxy-authorization" not in direct.headers


def test_a_proxy_with_tls_is_trusted_for_plain_http_too(secure, authority, monkeypatch):
    monkeypatch.setenv("CURL_CA_BUNDLE", authority[1])
    monkeypatch.setenv("HTTP_PROXY", secure.url)
    with g.Client(DUMMY_KEY, "http://gemini.test", max_retries=0) as client:
        assert client.generate(FLASH, "Hi").ok
    assert secure.requests[0].target.startswith("http://gemini.test/")


def test_a_proxys_password_is_not_quoted_even_if_it_holds_a_colon(monkeypatch):
    with Server(lambda request: Response([b"Wrong: open:sesame"], 407)) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:open:sesame@127.0.0.1:{proxy.port}")
        with (
            g.Client(DUMMY_KEY, "http://gemini.test") as client,
            pytest.raises(g.APIError, match=r"Wrong: \[redacted\]$"),
        ):
            client.generate(FLASH, "Hi")


PROXY, DIRECT = ("proxy.test", 80), None


@pytest.mark.parametrize(
    ("origin", "settings", "peer"),
    [
        ("https://gemini.test", {"HTTPS_PROXY": "http://proxy.test"}, PROXY),
        ("https://gemini.test", {"https_proxy": "proxy.test/"}, PROXY),
        ("https://gemini.test", {"HTTPS_PROXY": "https://proxy.test"}, ("proxy.test", 443)),
        ("https://gemini.test", {"HTTPS_PROXY": "[2001:db8::2]:81"}, ("2001:db8::2", 81)),
        ("https://gemini.test", {"ALL_PROXY": "http://proxy.test"}, PROXY),
        ("http://gemini.test", {"all_proxy": "http://proxy.test"}, PROXY),
        ("http://gemini.test", {"ALL_PROXY": "socks5://a.test", "HTTP_PROXY": "proxy.test"}, PROXY),
        ("http://gemini.test", {"HTTPS_PROXY": "proxy.test"}, DIRECT),
        ("http://localhost", {"ALL_PROXY": "proxy.test"}, DIRECT),
        ("http://localhost.", {"ALL_PROXY": "proxy.test"}, DIRECT),
        *(
            (origin, {"ALL_PROXY": "proxy.test", "no_proxy": exempt}, peer)
            for origin, exempt, peer in [
                ("http://192.0.2.7", "a.test, 192.0.2.0/24", DIRECT),
                ("http://192.0.2.7", "192.0.2.1/24", DIRECT),
                ("http://192.0.2.7", "192.0.2.8/29,::/0", PROXY),
                ("http://[2001:db8::1]", "2001:db8::/32", DIRECT),
                ("http://[2001:db8::1]", "[2001:db8::1]:80", DIRECT),
                ("http://a.gemini.test", "*.GEMINI.test", DIRECT),
                ("http://gemini.test.", "gemini.test", DIRECT),
                ("http://gemini.test", "a.test,*", DIRECT),
                ("http://gemini.test", "gemini.test:80", DIRECT),
                ("http://gemini.test", "gemini.test:81,ini.test,,10.0.0.0/8", PROXY),
            ]
        ),
    ],
)
def test_which_proxy_is_used(monkeypatch, origin, settings, peer):
    def look_up(host, port, *args):
        asked.append((host, port))
        raise socket.gaierror("all that matters here is where the connection would go")

    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with g.Client(DUMMY_KEY, origin) as client, pytest.raises(g.NetworkError):
        client.generate(FLASH, "Hi", max_retries=0)
    assert asked == [peer or (origin.partition("//")[2].strip("[]"), 80)]


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY"])
@pytest.mark.parametrize("setting", ["socks5://me:secret@proxy.test", "http://me:secret@[a"])
def test_a_proxy_that_cannot_be_used_is_refused(anywhere, monkeypatch, variable, setting):
    monkeypatch.setenv(variable, setting)
    with pytest.raises(g.InvalidRequest, match=f"{variable} must look like") as caught:
        g.Client(DUMMY_KEY, "http://gemini.test").generate(FLASH, "Hi")
    assert not anywhere.asked and "secret" not in f"{caught.value} {caught.value.__context__}"


def test_the_next_address_of_a_host_is_tried(monkeypatch):
    with Simulator() as gemini, socket.socket() as unused, monkeypatch.context() as patch:
        unused.bind(("127.0.0.1", 0))
        ports = (unused.getsockname()[1], gemini.port)
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port)) for port in ports]
        patch.setattr(socket, "getaddrinfo", lambda *args: found)
        with gemini.client(max_retries=0) as client:
            assert client.generate(FLASH, "Hi").ok


@pytest.mark.parametrize("proxy", ["", "proxy.test"])
def test_an_address_gets_ten_seconds_to_connect(anywhere, monkeypatch, proxy):
    def silent(sock, address):
        waited.append(sock.gettimeout())
        raise TimeoutError

    waited = []
    monkeypatch.setenv("HTTP_PROXY", proxy)
    with monkeypatch.context() as patch, pytest.raises(g.NetworkError) as caught:
        patch.setattr(socket.socket, "connect", silent)
        g.Client(DUMMY_KEY, "http://gemini.test").generate(FLASH, "Hi", max_retries=0)
    assert waited == [10] and caught.value.timed_out and not caught.value.sent


def test_the_systems_authorities_count_unless_others_are_named(
    secure, authority, monkeypatch, tmp_path
):
    def load_the_systems(context, *purpose):
        context.load_verify_locations(authority[1])

    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", load_the_systems)
    with secure.client() as client:
        assert client.generate(FLASH, "Hi").ok
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "other.pem"))
    with secure.client() as client, pytest.raises(g.NetworkError, match="CERTIFICATE"):
        client.generate(FLASH, "Hi")


def test_a_folder_of_authorities_counts_beside_a_file(secure, authority, monkeypatch, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    with open(authority[1], "rb") as file:
        pem = file.read()
    # OpenSSL finds a certificate by a hash of its subject, in lower case and with no outer header.
    subject = x509.load_pem_x509_certificate(pem).subject
    lower = [x509.NameAttribute(item.oid, item.value.lower()) for item in subject]
    encoded = b"".join(x509.Name([item]).public_bytes()[2:] for item in lower)
    number = struct.unpack("<I", hashlib.sha1(encoded).digest()[:4])[0]
    (tmp_path / f"{number:08x}.0").write_bytes(pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path / 'gone'}{os.pathsep}{tmp_path}")
    with secure.client() as client:
        assert client.generate(FLASH, "Hi").ok


def test_an_upload_is_not_sent_without_tls_because_the_server_says_so(authority, monkeypatch):
    def respond(request):
        return document({"file": {"name": "files/a"}}, x_goog_upload_url=plain.url)

    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    with (
        Server(lambda request: Response()) as plain,
        Server(respond, tls=authority[0]) as home,
        g.Client(DUMMY_KEY, home.url) as client,
    ):
        client.files.upload(b"%PDF", mime_type="application/pdf")
    assert not plain.requests and home.requests[1].data == b"%PDF"
