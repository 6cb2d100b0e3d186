import base64
import json
import tracemalloc

import pytest
from support import ARGON, FLASH, chunk, events, user

import gemini_ref as g
from gemini_ref._http.transport import Transport


@pytest.mark.parametrize(
    ("name", "mime_type"),
    [
        ("Mon été 1.JPG", "image/jpeg"),
        ("a.b.pdf", "application/pdf"),
        ("a.m4a", "audio/mp4"),
        ("a.MOV", "video/quicktime"),
    ],
)
def test_a_path_goes_inline_by_its_extension(gemini, client, tmp_path, name, mime_type):
    data = b"\xef\xbb\xbf\xff\r\n"
    (tmp_path / name).write_bytes(data)
    client.generate(FLASH, ["Look", tmp_path / name])
    inline = {"mimeType": mime_type, "data": base64.b64encode(data).decode()}
    assert gemini.requests[0].body["contents"][0]["parts"][1] == {"inlineData": inline}


@pytest.mark.parametrize("name", ["a.TXT", "a.csv", "a.json"])
def test_text_as_windows_saves_it_is_the_same_part(tmp_path, name):
    (tmp_path / name).write_bytes("\ufeffé\r\nb\r\n".encode())
    assert base64.b64decode(g.part(tmp_path / name)["inlineData"]["data"]) == "é\nb\n".encode()


@pytest.mark.parametrize("name", ["Dockerfile", "kernel.cu", ".env", "a.tar.kt"])
def test_a_file_of_unknown_type_is_text_if_it_reads_as_text(tmp_path, name):
    (tmp_path / name).write_bytes("\ufeffé\r\n".encode())
    assert g.part(tmp_path / name) == g.part("é\n".encode(), "text/plain")


@pytest.mark.parametrize("form", ["part", "result", "result in snake_case"])
def test_large_media_takes_no_more_memory_than_writing_it_once(gemini, client, monkeypatch, form):
    def peak_of(action):
        tracemalloc.start()
        action()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    def send_a_small_body(transport, method, url, headers, body, *rest):
        pieces = body if isinstance(body, list) else [body]
        sizes.append(sum(map(len, pieces)))  # The simulator's own copies would be counted too.
        return send(transport, method, url, headers, small, *rest)

    send, sizes, small = Transport.send, [], json.dumps({"contents": [user("Hi")]}).encode()
    monkeypatch.setattr(Transport, "send", send_a_small_body)
    for token in ("QQ==", "Qg=="):
        gemini.raw(events(chunk("a", "CONTINUATION", token=token)))
    gemini.raw(events(chunk("a", "STOP")))
    media = g.part(bytes(6_000_000), "image/png")
    if form == "result":
        media = g.tool_result(g.ToolCall("f", {}), media)
    elif form == "result in snake_case":
        attached = {"inline_data": media["inlineData"]}
        media = {"function_response": {"name": "f", "response": {}, "parts": [attached]}}
    contents = ["What is this? 😀", media]
    ours = peak_of(lambda: client.generate(ARGON, contents))
    assert len(sizes) == 3 and min(sizes) > 8_000_000
    assert ours < 0.75 * peak_of(lambda: json.dumps(contents).encode())


def test_a_path_as_the_system_instruction_is_sent_as_text(gemini, client, tmp_path):
    (tmp_path / "s").write_bytes(b"\xef\xbb\xbfBe brief.\r\n")
    client.generate(FLASH, "Hi", system=tmp_path / "s")
    assert gemini.requests[0].body["systemInstruction"] == {"parts": [{"text": "Be brief.\n"}]}
    client.generate(FLASH, "Hi", system=["a", tmp_path / "s"])
    client.generate(FLASH, "Hi", system={"parts": ["a", tmp_path / "s"]})
    expected = {"parts": [{"text": "a"}, {"text": "Be brief.\n"}]}
    assert [request.body["systemInstruction"] for request in gemini.requests[1:]] == [expected] * 2


@pytest.mark.parametrize(
    ("uri", "given", "expected"),
    [
        ("gs://bucket/a.MP3", None, "audio/mpeg"),
        ("https://example.com/a.png?size=2#x", None, "image/png"),
        ("https://youtu.be/abc", None, "video/mp4"),
        ("https://youtube.com/shorts/abc", None, "video/mp4"),
        ("https://www.youtube.com/watch?v=abc", None, "video/mp4"),
        ("https://m.youtube.com/watch?v=abc", None, "video/mp4"),
        ("https://example.com/clip", "audio/webm;codecs=opus", "audio/webm;codecs=opus"),
        ("https://generativelanguage.googleapis.com/v1beta/files/abc", None, None),
    ],
)
def test_a_uri(uri, given, expected):
    typed = {"mimeType": expected} if expected else {}
    assert g.part(uri, given) == {"fileData": {"fileUri": uri, **typed}}


def test_an_uploaded_file_keeps_its_type_unless_it_is_given_another():
    file = {"name": "files/a", "uri": "https://example.com/a", "mimeType": "audio/wav"}
    for given, sent in ((None, "audio/wav"), ("audio/l16", "audio/l16")):
        assert g.part(file, given) == {"fileData": {"fileUri": file["uri"], "mimeType": sent}}


def test_a_pdf_of_just_50_mb_goes_inline():
    assert "inlineData" in g.part(bytes(50_000_000), "application/pdf")
    with pytest.raises(g.InvalidRequest, match="limit of 50,000,000"):
        g.part(bytes(50_000_001), "application/pdf")


def test_a_file_that_is_not_utf8_is_named_on_every_route(client, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_bytes("é".encode("cp1252"))
    for call in (g.part, client.files.upload, lambda path: client.chat(FLASH, system=path)):
        with pytest.raises(g.InvalidRequest, match=r"notes\.txt' is not UTF-8"):
            call(path)


def test_what_cannot_be_sent_says_why(gemini, client, tmp_path):
    def file(name, data=b"", size=None):
        with open(tmp_path / name, "wb") as out:
            out.write(data)
            out.truncate(size or len(data))
        return tmp_path / name

    for source, advice in (
        (tmp_path / "missing.png", "does not exist"),
        (tmp_path, "not a file"),
        (file("a.xyz", b"a\xff"), "give its MIME type"),
        (file("binary", b"a\0"), "not UTF-8 text"),
        (file("bom.txt", b"\xef\xbb\xbf"), "bom.txt' is empty"),
        (file("empty.png"), "empty.png' is empty"),
        (file("utf16.txt", "a".encode("utf-16")), "save it as UTF-8"),
        (file("big.pdf", size=50_000_001), "big.pdf.*limit of 50,000,000; .*files.upload"),
        (file("big.mp4", size=75_000_001), "limit of 75,000,000; .*files.upload"),
        ("x" * 100_000_000, "limit of 100,000,000; .*files.upload"),
    ):
        with pytest.raises(g.InvalidRequest, match=advice):
            client.generate(FLASH, source)
    for arguments in (
        ("photo.png",),
        ("file:///a.png",),
        ("https://a[b/c.png",),
        (b"a", "png"),
        ("https://example.com/a",),
    ):
        with pytest.raises(g.InvalidRequest):
            g.part(*arguments)
    assert not gemini.requests
