"""Small builders for scripted responses, shared by the tests."""

import json
import time
from pathlib import Path

from gemini_ref.testing import Response

ROOT = Path(__file__).resolve().parents[1]
FLASH, ARGON, LITE = "gemini-3.8-flash", "gemini-4-argon", "gemini-3.1-flash-lite"
CODE = {"executableCode": {"language": "PYTHON", "code": "1"}}


def until(condition, seconds=20):
    """Wait until `condition()` is true, and fail if that takes too long."""
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.002)


def table(name):
    return json.loads((ROOT / "spec" / "tables" / f"{name}.json").read_bytes())


def counts(prompt, output=0, **more):
    return {"promptTokenCount": prompt, "candidatesTokenCount": output, **more}


def chunk(parts=None, finish=None, usage=None, token=None, **candidate):
    if parts is not None:
        parts = [{"text": parts}] if isinstance(parts, str) else parts
        candidate["content"] = {"role": "model", "parts": parts}
    if finish:
        candidate["finishReason"] = finish
    if token:
        candidate["continuationToken"] = token
    return {"candidates": [candidate], **({"usageMetadata": usage} if usage else {})}


def event(value):
    return b"data: %b\r\n\r\n" % json.dumps(value, ensure_ascii=False).encode()


def events(*items, **fields):
    """A response. Dicts become events; bytes and pauses stay as they are."""
    return Response([event(item) if isinstance(item, dict) else item for item in items], **fields)


def document(value, status=200, **headers):
    headers = {name.replace("_", "-"): text for name, text in headers.items()}
    return Response([json.dumps(value).encode()], status, headers, "length")


def user(*parts):
    return {"role": "user", "parts": [{"text": p} if isinstance(p, str) else p for p in parts]}


def model(*parts):
    return {**user(*parts), "role": "model"}
