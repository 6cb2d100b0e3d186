"""Fuzzes the decoder or the reply reader with atheris. Only our own errors may come out.

    pip install atheris && python tests/fuzz.py decoder -max_total_time=600   # or: reader

The cases' responses seed the corpus, which is kept in .scratch/fuzz.
"""

import contextlib
import datetime
import json
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gemini_ref"]):
    import gemini_ref as g
    from gemini_ref._errors import Redactor
    from gemini_ref._request.policy import Policy
    from gemini_ref._rules.bills import Terms
    from gemini_ref._turn.retries import Retries
    from gemini_ref._turn.turn import Turn

ROOT = Path(__file__).resolve().parents[1]
TERMS = Terms("gemini-4-argon", datetime.datetime.now(datetime.timezone.utc))
WORDS = """candidates content parts text thought thoughtSignature functionCall name args id index
    partialArgs jsonPath stringValue numberValue willContinue finishReason finishMessage STOP error
    CONTINUATION continuationToken usageMetadata promptTokenCount promptTokensDetails modality code
    tokenCount serviceTier promptFeedback blockReason details violations retryDelay metadata status
    groundingMetadata groundingChunks groundingSupports groundingChunkIndices segment startIndex web
    endIndex webSearchQueries citationMetadata citations toolCall executableCode modelVersion"""


def decoder(data):
    def events(size):
        reader = g.sse.Decoder(500)
        try:
            pieces = (data[start : start + size] for start in range(0, len(data), size))
            return [event for piece in pieces for event in reader.feed(piece)] + reader.close()
        except g.sse.SSEError:
            return None

    assert events(len(data) or 1) == events(1 + len(data) % 7)


def reader(data):
    flags, data = data[0] if data else 0, data[1:]
    policy = Policy(
        unary=bool(flags & 1), delivery="live" if flags & 2 else "committed", max_retries=1
    )
    retries = Retries(policy, lambda: 0, lambda: 0)
    turn = Turn(policy, TERMS, retries=retries, redactor=Redactor(), delivers=True)
    while not turn.over:
        turn.begin()
        turn.accept()
        turn.receive(data)
        turn.end(g.NetworkError() if flags & 4 else None)
    if reply := turn.reply or turn.partial:
        assert all(reply.text[c.start : c.end] == c.text for c in reply.citations)
        json.dumps(reply.raw)
        for use in (reply.cost, reply.discarded_cost, reply.json):
            with contextlib.suppress(g.GeminiError):
                use()


def seeds():
    grounding = {"groundingChunks": [{"web": {"uri": "u"}}], "webSearchQueries": ["q"]}
    grounding["groundingSupports"] = [
        {"segment": {"endIndex": 2, "text": "é"}, "groundingChunkIndices": [0]}
    ]
    call = {
        "name": "f",
        "willContinue": True,
        "partialArgs": [{"jsonPath": "$.a[0]", "stringValue": "x"}],
    }
    content = {"parts": [{"text": "é"}, {"functionCall": call}]}
    rich = {
        "candidates": [{"content": content, "groundingMetadata": grounding, "finishReason": "STOP"}]
    }
    yield f"data: {json.dumps(rich)}\n\n"
    for path in (ROOT / "spec" / "cases").glob("*.json"):
        steps = json.loads(path.read_bytes())["server"][0]["body"]
        values = (step.get("event") or step.get("reply") or step.get("json") for step in steps)
        yield "".join(f"data: {json.dumps(value)}\r\n\r\n" for value in values if value)


if __name__ == "__main__":
    target = {"decoder": decoder, "reader": reader}[sys.argv[1]]
    corpus = ROOT / ".scratch" / "fuzz" / sys.argv[1]
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(set(seeds())):
        (corpus / f"seed-{number}").write_bytes(b"\x02" * (target is reader) + seed.encode())
    tokens = [
        *(f'"{word}"' for word in WORDS.split()),
        "null",
        "true",
        "{}",
        "[]",
        "data: ",
        "1e999",
    ]
    (words := corpus.with_suffix(".dict")).write_text("\n".join(map(json.dumps, tokens)))
    options = [f"-dict={words}", f"-artifact_prefix={corpus}-", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], str(corpus), *options], target)
    atheris.Fuzz()
