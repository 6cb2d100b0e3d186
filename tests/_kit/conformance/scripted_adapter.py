"""An adapter whose client does what the prompt says, so that a test's own cases can steer it.

A prompt is words, which are carried out in order. Unless one ends the call, it is a success.
"""

import http.client
import json
import os
import sys
import time
from pathlib import Path

FEATURES = ["developer", "generate", *sys.argv[1:]]
doomed = False


def post(call, **fields):
    connection = http.client.HTTPConnection(call["origin"].removeprefix("http://"))
    body = json.dumps({"contents": call["contents"], **fields})
    path = f"/v1beta/models/{call['model']}:generateContent"
    # Google would refuse that time-out, but the runner must not.
    headers = {"x-goog-api-key": call["credential"], "x-server-timeout": "1"}
    connection.request("POST", path, body, headers)
    return json.load(connection.getresponse())


def carry_out(word, call, report):
    global doomed
    if word == "post":
        report["text"] = post(call)["candidates"][0]["content"]["parts"][0]["text"]
    elif word == "post-minimal":
        config = {"thinkingConfig": {"thinkingLevel": "MINIMAL"}}
        report["error"] = post(call, generationConfig=config).get("error")
    elif word == "continue":
        post(call, continuationToken="VDE=")
    elif word == "continue-changed":
        post(call, continuationToken="VDE=", labels={"changed": "yes"})
    elif word == "hang":
        time.sleep(99)
    elif word == "crash":
        raise MemoryError("the heap is full")
    elif word == "doom":  # The next call dies before it begins.
        doomed = True
    elif word == "babble":
        print("a log line", flush=True)
    elif word.startswith("alternate:"):  # Wrong on every other try.
        marker = Path(word.partition(":")[2])
        if marker.exists():
            marker.unlink()
            report["text"] = "wrong"
        else:
            marker.touch()
    elif word.startswith("{"):
        report.update(json.loads(word))


for line in sys.stdin:
    if doomed:
        os._exit(9)
    call = json.loads(line)
    if call["op"] == "hello":
        report = {"protocol": 1, "name": "scripted", "features": FEATURES}
    else:
        report = {"id": call["id"]}
        for word in call["contents"][0]["parts"][0]["text"].split():
            carry_out(word, call, report)
    print(json.dumps(report), flush=True)
