"""The JSON-lines loop that the Python adapters share."""

import json
import sys


def _loopback_only(event, args):
    if event == "socket.getaddrinfo" and args[0] not in ("127.0.0.1", b"127.0.0.1", "localhost"):
        raise OSError(f"a client under test may not reach {args[0]!r}")


# Some clients look for updates, prices or credentials on the network.
sys.addaudithook(_loopback_only)


def serve(name, version, features, handle):
    """Call `handle(call, report)` for each call. It fills in `report`, and may raise midway."""
    output, sys.stdout = sys.stdout, sys.stderr  # Some clients print.
    for line in sys.stdin.buffer:
        call = json.loads(line)
        if call["op"] == "hello":
            report = {"protocol": 1, "name": name, "version": version, "features": features.split()}
        else:
            report = {"id": call["id"], "text": "", "thoughts": "", "calls": []}
            try:
                handle(call, report)
            except Exception as error:
                codes = (getattr(error, name, None) for name in ("status_code", "code"))
                code = next((code for code in codes if isinstance(code, int)), None)
                report["error"] = {"message": f"{type(error).__name__}: {error}", "code": code}
        print(json.dumps(report), file=output, flush=True)


def weather_tool(result):
    def get_weather(city: str):
        """Return the weather in a city."""
        return result

    return get_weather


def pick(options, *same, **renamed):
    """Return those of the named options that are set. Each keyword is `theirs="ours"`."""
    names = {**{name: name for name in same}, **renamed}
    return {theirs: options[ours] for theirs, ours in names.items() if ours in options}
