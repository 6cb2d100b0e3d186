"""An upload whose source is awkward, or whose server answers amiss."""

import io
import os

import pytest
from support import document

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY


class Unread(io.BytesIO):
    """Claims a size, and fails the test if a byte of it is asked for."""

    def __init__(self, size):
        self.size = size

    def seek(self, offset, whence=os.SEEK_SET):
        return super().seek(offset + self.size * (whence == os.SEEK_END))

    def read(self, size):
        assert size == 0
        return b""


def test_a_file_of_2_gb_is_announced(gemini, client):
    def give_up(sent, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.files.upload(Unread(2**31), mime_type="video/mp4", progress=give_up)
    assert gemini.requests[0].headers["x-goog-upload-header-content-length"] == str(2**31)


def test_what_cannot_be_uploaded_is_refused_before_it_is_read(gemini, client):
    with pytest.raises(g.InvalidRequest, match="from 1 byte to 2 GB"):
        client.files.upload(Unread(2**31 + 1), mime_type="text/plain")
    with gemini.vertex_client() as vertex, pytest.raises(g.InvalidRequest, match="Vertex"):
        vertex.files.upload(Unread(1), mime_type="text/plain")
    with pytest.raises(g.InvalidRequest, match="need a type") as refused:
        client.files.upload(b"data")
    assert refused.value.option == "mime_type" and not gemini.requests


@pytest.mark.skipif(os.name != "posix", reason="needs a device that has a path")
def test_a_device_is_no_file_to_upload(client):
    with pytest.raises(g.InvalidRequest, match="is not a file"):
        client.files.upload(os.devnull, mime_type="video/mp4")


def test_a_file_that_gives_a_little_at_a_time_and_grows_is_sent_as_announced(gemini, client):
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 3))

    def grow(sent, total):
        source.seek(0, os.SEEK_END)
        source.write(b"more")

    source = Trickle(b"%PDF")
    client.files.upload(source, mime_type="application/pdf", progress=grow, wait=0)
    assert gemini.requests[1].data == b"%PDF"


def upload_to(**responses):
    """Upload four bytes to a server that has a response for each command after the start."""

    def respond(request):
        command = request.headers["x-goog-upload-command"].partition(",")[0]
        return (
            document({}, x_goog_upload_url=server.url) if command == "start" else responses[command]
        )

    with Server(respond) as server, g.Client(DUMMY_KEY, server.url, backoff=0) as client:
        client.files.upload(b"%PDF", mime_type="application/pdf")


@pytest.mark.parametrize(
    ("received", "error", "cause"),
    [("", g.APIError, "503"), ("-1", g.APIError, "503"), ("5", g.ProtocolError, "upload")],
)
def test_an_upload_does_not_resume_from_an_offset_that_cannot_be(received, error, cause):
    with pytest.raises(error, match=cause):
        upload_to(
            upload=document({}, 503), query=document({}, x_goog_upload_size_received=received)
        )


def test_an_upload_does_not_resume_if_the_server_does_not_say_how_much_it_has():
    with pytest.raises(g.APIError, match="503"):
        upload_to(upload=document({}, 503), query=document({}))


@pytest.mark.parametrize("body", [{}, {"file": "files/a"}, {"file": {"state": "ACTIVE"}}])
def test_an_upload_that_ends_with_no_file_is_no_success(body):
    with pytest.raises(g.ProtocolError, match="did not describe the file"):
        upload_to(upload=document(body))
