"""What the tests of jobs share."""

import contextlib
import http.server
import itertools
import json
import threading

import pytest
from support import FLASH, chunk, counts, event

import gemini_ref as g

LONG = "gemini-4-carbon"
USAGE = counts(1000, 200)
ROW_COST = g.cost(FLASH, USAGE).total
WAIT = 20  # Only a test that is failing waits this long.
DAILY = {"code": 429, "details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]}


def prompts(count):
    return [f"p{number}" for number in range(count)]


def priced(model, input_rate, **rates):
    """Return tables in which a million tokens cost so many dollars. By default, output is free."""
    rates = {"input": str(input_rate), "cached": "0", "output": "0", **rates}
    row = {"models": [model], "rates": rates}
    return g.Tables(prices={"format": 1, "extends": "bundled", "rows": [row]})


def asked(gemini):
    found = [request.prompt for request in gemini.requests]
    gemini.requests.clear()
    return found


def until_stopped(job):
    results = []
    with pytest.raises(g.JobStopped) as caught:
        results.extend(job)
    return results, caught.value


def outcomes(job):
    """Return a letter for each row: + or - as it is ok, and r or f if it was reused."""
    return "".join("-+fr"[2 * result.reused + result.ok] for result in job)


class Killed(BaseException):
    """Stands for the death of the process."""


@contextlib.contextmanager
def dying_at(moment, client):
    """Die just before a request, or at an odd `moment` just after the server has acted on one."""
    transport, steps = client._session.transport, itertools.count(moment, -1)
    send = transport.send

    def dying(*arguments):
        if next(steps) == 0:
            raise Killed
        response = send(*arguments)
        if next(steps) == 0:
            response.close()
            raise Killed
        return response

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transport, "send", dying)
        yield


@contextlib.contextmanager
def gateway(port=0):
    """Serve as a server that is no simulator. Yield its URL, and the prompts that it is sent."""
    bought = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            bought.append(body["contents"][0]["parts"][-1]["text"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(event(chunk("real", "STOP", USAGE)))

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", bought
        finally:
            server.shutdown()
