"""The benchmark's jobs. Each takes a client and a size, and returns the action that is timed."""

import atexit
import dataclasses
import functools
import json
import os
import tempfile
import time
import tracemalloc
from typing import Literal

import pydantic


@dataclasses.dataclass
class Row:
    id: int
    name: str
    price: float
    tags: list[str]


class ModelRow(pydantic.BaseModel):
    id: int
    name: str
    price: float
    tags: list[str]


class Invoice(pydantic.BaseModel):
    supplier: str = pydantic.Field(description="Who sent it.")
    status: Literal["open", "paid"]
    note: str | None = None
    rows: list[ModelRow]


def history(size):
    roles = ("model", "user")
    turns = range(size, 0, -1)
    return [
        {"role": roles[n % 2], "parts": [{"text": f"Turn {n}. " + "word " * 40}]} for n in turns
    ]


def tool(number):
    """Return a function, and its declaration."""

    def function(city: str, days: int = 1, units: Literal["C", "F"] = "C") -> dict:
        """Return the forecast.

        Args:
            city: Its English name.
        """
        return {"city": city, "degrees": 4}

    function.__name__ = f"tool_{number}"
    properties = {
        "city": {"type": "string", "description": "Its English name."},
        "days": {"type": "integer", "default": 1},
        "units": {"type": "string", "enum": ["C", "F"], "default": "C"},
    }
    schema = {"type": "object", "properties": properties, "required": ["city"]}
    described = {"name": function.__name__, "description": "Return the forecast."}
    return function, {**described, "parametersJsonSchema": schema}


def temporary_file(data, suffix):
    handle, path = tempfile.mkstemp(suffix)
    with open(handle, "wb") as file:
        file.write(data)
    atexit.register(os.remove, path)
    return path


# Jobs for all three clients


def stream(client, model, messages=1):
    contents = history(messages)
    return lambda: sum(map(len, client.stream(model, contents)))


def tools(client, count):
    functions, declarations = map(list, zip(*map(tool, range(count)), strict=True))
    return functools.partial(client.with_tools, "events-1", history(1), functions, declarations)


def schema(client):
    arguments = "events-1", history(1), Invoice, Invoice.model_json_schema()
    return functools.partial(client.with_schema, *arguments)


def saved_chat(client, messages, with_calls=False):
    saved = history(messages + 1)[:-1]
    for answer in saved[1::2]:
        answer["parts"][0]["thoughtSignature"] = "c2ln" * 60
    for index in range(0, messages if with_calls else 0, 4):
        call = {"name": "tool_0", "args": {"city": "Oslo", "days": index}, "id": f"c{index}"}
        result = {"name": "tool_0", "response": {"output": {"degrees": 4}}, "id": f"c{index}"}
        saved[index + 1]["parts"] = [{"functionCall": call, "thoughtSignature": "c2ln" * 60}]
        saved[index + 2]["parts"] = [{"functionResponse": result}]
    return functools.partial(client.continue_saved, "events-1", json.dumps(saved))


def chat_round(client, calls=1):
    return functools.partial(client.chat_round, f"calls-{calls}", *tool(0))


def parse(client, kind, rows):
    return client.parser(f"rows-{rows}", history(1), globals()[kind])


def upload(client, size):
    return functools.partial(client.upload, temporary_file(os.urandom(size), ".mp4"))


def media(client, size, model="events-1"):
    return functools.partial(client.with_media, model, os.urandom(size))


# Jobs for our client alone, to see how they grow


def manual_results(ours, calls):
    def action():
        chat = ours.client.chat(f"calls-{calls}", tools=[tool(0)[1]])
        chat.send("Go.")
        return chat.send([ours.g.tool_result(call, 1) for call in reversed(chat.pending_calls)]).ok

    return action


def approvals(ours, calls):
    def action():
        chat = ours.client.chat(f"calls-{calls}", tools=[ours.g.tools.manual(tool(0)[0])])
        chat.send("Go.")
        return chat.send([chat.run(call) for call in reversed(chat.pending_calls)]).ok

    return action


def manual_hops(ours, hops):
    def action():
        chat = ours.client.chat(f"hops-{hops}", automatic_continuation=False)
        reply = chat.send("Go.")
        while not reply.ok:
            reply = chat.send(continuation_token=reply.continuation_token)
        return reply.text

    return action


def absent_quotes(ours, count):
    return lambda: ours.client.generate(f"quotes-{count}", "Go.").citations == []


def large_literal(ours, count):
    names = [f"name-{number}" for number in range(count)]
    data = ours.client.generate("events-1", "Go.").to_dict()
    data["raw"]["candidates"][0]["content"]["parts"] = [{"text": json.dumps(names)}]
    reply, kind = ours.g.Reply.from_dict(data), list[Literal[tuple(names)]]
    return lambda: reply.json(kind)


def reversed_replay(ours, count):
    from gemini_ref.testing import Replay, record

    path, prompts = temporary_file(b"", ".json"), [f"Prompt {n}" for n in range(count)]
    with record(ours.client, path):
        for prompt in prompts:
            ours.client.generate("events-1", prompt)

    def action():
        with Replay(path) as server, server.client() as client:
            return all(client.generate("events-1", prompt).ok for prompt in reversed(prompts))

    return action


def simulator(client, messages):
    """Time a server in this process: ours, or one that only parses and writes fixed bytes."""
    import http.server
    import threading

    import clients
    import server

    class Plain(server.Handler):
        def do_POST(self):
            json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.wfile.write(server.HEAD + server.body("events", 1) + b"0\r\n\r\n")

    if hasattr(client, "g"):
        from gemini_ref.testing import Simulator

        serving = Simulator(keep_requests=False)
        serving.answer_with(lambda request: "Hello.")
        url = serving.url
    else:
        serving = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Plain)
        threading.Thread(target=serving.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{serving.server_port}"
    caller, request = clients.Floor(url), {"contents": history(messages + 1 - messages % 2)}
    return lambda: list(caller.lines("gemini-3.8-flash", request))


@functools.cache
def prepared(client, job, *arguments):
    return globals()[job](client, *arguments)


def measure(client, what, times, job, *arguments):
    """Return the seconds of CPU for one action, or its peak memory, or the delay of an event."""
    if what == "delay":
        return max(time.time() - float(text) for text in client.stream(job, history(1)) if text)
    action = prepared(client, job, *arguments)
    if what == "memory":
        tracemalloc.start()
        assert action()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    def clock():  # For a server, the time of the thread that calls it is left out.
        return time.process_time() - (time.thread_time() if job == "simulator" else 0)

    start = clock()
    for _ in range(times):
        assert action()
    return (clock() - start) / times
