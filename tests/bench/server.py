"""The benchmark's server. It prints its HTTP port and its HTTPS port.

The model's name says what to send. `events-5000` has an HTTP chunk for each event, and
`packed330-5000` many events of 330 bytes in each. There are also `bytes-N`, `hops-N`, `paced-N`,
`calls-N`, `rows-N` and `quotes-N`.
"""

import functools
import http.server
import json
import re
import ssl
import sys
import threading
import time

import trustme

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
WORDS = "All work and no play makes a stream of events. "


def event(text, finish=None, *, room=10**9, **candidate):
    """Return an event in Google's shape, with as many of the usual fields as fit in `room`."""
    parts = [{"text": text}] if isinstance(text, str) else text
    candidate = {"content": {"parts": parts, "role": "model"}, "index": 0, **candidate}
    response = {"candidates": [{**candidate, "finishReason": finish} if finish else candidate]}
    if room >= 300:
        usage = {"promptTokenCount": 12, "candidatesTokenCount": 25, "totalTokenCount": 37}
        response.update(usageMetadata=usage, modelVersion="gemini-3.8-flash")
    if room >= 450:
        details = [{"modality": "TEXT", "tokenCount": 12}]
        usage.update(promptTokensDetails=details, serviceTier="standard")
        response["responseId"] = "0123456789abcdefghijkl"
    return b"data: %b\r\n\r\n" % json.dumps(response).encode()


def sized(size, finish=None):
    return event((WORDS * size)[: size - len(event("", room=size))], finish, room=size)


def framed(pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)


def cut(data, size=65_536):
    return [data[start : start + size] for start in range(0, len(data), size)]


@functools.cache
def body(kind, count):
    if kind == "bytes":
        return framed(cut(event("x" * count, "STOP")))
    if kind == "calls":
        calls = [{"name": "tool_0", "args": {"city": "Oslo"}, "id": f"c{n}"} for n in range(count)]
        parts = [{"functionCall": call, "thoughtSignature": "c2ln"} for call in calls]
        return framed(cut(event(parts, "STOP")))
    if kind == "rows":
        rows = [{"id": n, "name": f"Item {n}", "price": n / 4, "tags": ["a"]} for n in range(count)]
        return framed(cut(event(json.dumps(rows), "STOP")))
    if kind == "quotes":
        segments = [
            {"startIndex": n, "endIndex": n + 9, "text": f"absent {n}"} for n in range(count)
        ]
        grounding = {"groundingSupports": [{"segment": segment} for segment in segments]}
        return framed(cut(event(WORDS * count, "STOP", groundingMetadata=grounding)))
    size = int(kind.removeprefix("packed")) if kind.startswith("packed") else 459
    pieces = [sized(size)] * (count - 1) + [sized(size, "STOP")]
    return framed(pieces if kind == "events" else cut(b"".join(pieces)))


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"]))
        if self.path.startswith("/upload"):
            return self.upload()
        kind, count = re.search(r"/(\w+)-(\d+):", self.path).groups()
        head = HEAD
        if kind == "paced":
            self.wfile.write(head)
            for _ in range(int(count)):
                time.sleep(0.02)
                self.wfile.write(framed([event(repr(time.time()))]))
            head, data = b"", framed([event("", "STOP")])
        elif kind == "hops":
            sent = re.search(rb'"continuationToken": ?"(\d{8})', request[-101_000:])
            hop = int(sent[1]) + 1 if sent else 1
            finish = "STOP" if hop == int(count) else "CONTINUATION"
            token = f"{hop:08}".ljust(100_000, "A")
            data = framed([event("x" * 250_000, finish, continuationToken=token)])
        elif kind == "calls" and b"functionResponse" in request:
            data = body("events", 1)
        else:
            data = body(kind, int(count))
        return self.wfile.write(head + data + b"0\r\n\r\n")

    def upload(self):
        command = self.headers["x-goog-upload-command"]
        file = {"name": "files/a", "uri": "https://example.com/v1beta/files/a", "state": "ACTIVE"}
        file["sha256Hash"] = "aGFzaA=="  # As Google does. Without it, the client hashes the file.
        data = json.dumps({"file": file}).encode() if "finalize" in command else b""
        self.send_response(200)
        self.send_header(
            "x-goog-upload-url", f"http://{self.headers['host']}/upload/v1beta/files?a=1"
        )
        self.send_header("x-goog-upload-status", "final" if data else "active")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    plain, secure = (http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(sys.argv[1])
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    threading.Thread(target=secure.serve_forever, daemon=True).start()
    print(plain.server_port, secure.server_port, flush=True)
    plain.serve_forever()
