"""A small, independent client with its adapter. Its argument names one fault or habit."""

import gzip
import http.client
import json
import re
import sys
from urllib.parse import urlsplit

FAULT = sys.argv[1]
FEATURES = "developer generate stream chat system tool_result streamed hosted_tools functions"
FEATURES += " include_thoughts max_output_tokens thinking_level"


class Failure(Exception):
    pass


def snake_case(value):
    if isinstance(value, dict):
        return {re.sub("([A-Z])", r"_\1", key).lower(): snake_case(value[key]) for key in value}
    return [snake_case(item) for item in value] if isinstance(value, list) else value


def spoken(call, body):
    """Return the target, the body and the headers of a request."""
    version = {"v1": "v1", "v1alpha": "v1alpha"}.get(FAULT, "v1beta")
    query = {"array": "", "dollar-alt": "%24alt=sse"}.get(FAULT, "alt=sse")
    headers = {"x-goog-api-key": call["credential"]}
    if FAULT == "key-in-url":
        query += f"&key={headers.pop('x-goog-api-key')}"
    data = json.dumps(snake_case(body) if FAULT == "snake-case" else body).encode()
    if FAULT == "gzip":
        data, headers["Content-Encoding"] = gzip.compress(data), "gzip"
    if FAULT == "chunked":
        data = [data[:9], data[9:]]
    if FAULT == "expect":
        headers["Expect"] = "100-continue"
    return f"/{version}/models/{call['model']}:streamGenerateContent?{query}", data, headers


def post(call, body):
    key, origin = call["credential"], call["origin"]
    for _ in range(2):
        connection = http.client.HTTPConnection(urlsplit(origin).netloc)
        connection.request("POST", *spoken(call, body))
        response = connection.getresponse()
        if response.status == 307 and FAULT == "follows-redirects":
            origin = response.headers["location"]
        elif response.status != 400 or FAULT != "retries-400":
            break
    if response.status != 200:
        text = response.read().decode()
        raise Failure(text if FAULT == "echoes-key" else text.replace(key, "..."), response.status)
    return response


def chunks(response):
    pieces, dropped = [], False
    try:
        pieces.extend(iter(response.read1, b""))
    except http.client.IncompleteRead:
        dropped = True
    pieces = pieces if FAULT == "decodes-each-read" else [b"".join(pieces)]
    text = "".join(piece.decode("utf-8", "replace") for piece in pieces)
    if FAULT == "array":
        return json.loads(text + "]" * dropped), dropped
    lines = text.splitlines() if FAULT == "splits-unicode-lines" else re.split("\r\n|\n", text)
    found = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    if FAULT == "chokes-on-comments" and any(line.startswith(":") for line in lines):
        raise Failure("not JSON", None)
    bare = "".join(line for line in lines if line[:1] in " {}")
    found += [json.loads(bare)] if bare and FAULT != "ignores-bare-errors" else []
    return found, dropped


def turn(call, body, report):
    parts, token, usage = [], None, {"input": 0, "generated": 0}
    for _ in range(20):
        extra = {"continuationToken": token} if token else {}
        if token and FAULT == "appends-partial-output":
            extra["contents"] = [*body["contents"], {"role": "user", "parts": parts}]
        found, dropped = chunks(post(call, {**body, **extra}))
        finish, last, kept, sent = None, {}, len(parts), token
        for chunk in found:
            if "error" in chunk:
                raise Failure(chunk["error"]["message"], chunk["error"]["code"])
            candidate = chunk.get("candidates", [{}])[0]
            parts += candidate.get("content", {}).get("parts", [])
            finish = candidate.get("finishReason", finish)
            finish = "SAFETY" if "promptFeedback" in chunk else finish
            if "continuationToken" in candidate:
                token, kept = candidate["continuationToken"], len(parts)
            usage["generated"] += last.get("candidatesTokenCount", 0) * (FAULT == "sums-usage")
            last = chunk.get("usageMetadata", last)
            if finish and FAULT == "stops-at-first-finish":
                break
        usage["input"] = usage["input"] * (FAULT != "last-hop-usage") + last.get(
            "promptTokenCount", 0
        )
        usage["generated"] += last.get("candidatesTokenCount", 0)
        usage["generated"] += last.get("thoughtsTokenCount", 0) * (
            FAULT != "forgets-thought-tokens"
        )
        if dropped and finish and FAULT == "discards-finished-answer":
            raise Failure("dropped", None)
        if finish == "CONTINUATION" and token == sent and FAULT != "loops-on-same-token":
            raise Failure("no new token", None)
        if finish is None and token:
            parts = parts if FAULT == "repeats-after-resume" else parts[:kept]
        elif finish is None and FAULT != "accepts-truncation":
            raise Failure("truncated", None)
        elif finish != "CONTINUATION" and (finish, FAULT) != ("MAX_TOKENS", "continues-max-tokens"):
            break
    usage.update(
        cached=last.get("cachedContentTokenCount"), reasoning=last.get("thoughtsTokenCount")
    )
    unknown = "stop" if FAULT == "unknown-reason-is-stop" else "other"
    reasons = {"STOP": "stop", None: "stop", "MAX_TOKENS": "length", "SAFETY": "refusal"}
    answer = [p for p in parts if not p.get("thought") or FAULT == "leaks-thoughts"]
    report.update(finish=reasons.get(finish, unknown), usage=usage)
    report["text"] = "".join(part.get("text", "") for part in answer)
    report["thoughts"] = "".join(part["text"] for part in parts if part.get("thought"))
    return parts


def converse(call, body, report):
    for message in call["messages"]:
        body["contents"].append({"role": "user", "parts": [{"text": message}]})
        while True:
            parts = turn(call, body, report)
            if FAULT == "drops-empty-signed-part":
                parts = [part for part in parts if part.get("text") != ""]
            if FAULT == "drops-signatures":
                parts = [{k: v for k, v in p.items() if k != "thoughtSignature"} for p in parts]
            body["contents"].append({"role": "model", "parts": parts})
            calls = [part["functionCall"] for part in parts if "functionCall" in part]
            if not calls:
                break
            output = {"output": call["options"]["tool_result"]}
            ids = [None if FAULT == "drops-call-ids" else each.get("id") for each in calls]
            results = [
                {"functionResponse": {"name": "get_weather", "id": i, "response": output}}
                for i in ids
            ]
            groups = [[result] for result in results] if FAULT == "splits-results" else [results]
            body["contents"] += [{"role": "user", "parts": group} for group in groups]


def handle(call, report):
    options, body = call["options"], {"contents": call.get("contents", [])}
    if "system" in options and FAULT == "system-as-user":
        body["contents"].insert(0, {"role": "user", "parts": [{"text": options["system"]}]})
    elif "system" in options:
        body["system_instruction"] = {"parts": {"text": options["system"]}}
    if "thinking_level" in options:
        budget = 1024 if FAULT == "level-and-budget" else None
        thinking = {"thinking_level": options["thinking_level"], "thinkingBudget": budget}
        body["generationConfig"] = {"thinkingConfig": thinking}
    (converse if call["op"] == "chat" else turn)(call, body, report)


for line in sys.stdin:
    call = json.loads(line)
    report = {"protocol": 1, "name": FAULT, "features": FEATURES.split()}
    if call["op"] != "hello":
        report = {"id": call["id"]}
        try:
            handle(call, report)
        except (Failure, ValueError) as error:
            report["error"] = {"message": str(error), "code": error.args[-1]}
    print(json.dumps(report), flush=True)
