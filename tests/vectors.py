"""Runs a leaf against its vectors. It needs only the standard library, as a vendored copy does."""

import copy
import datetime
import json
from pathlib import Path

SPEC = Path(__file__).resolve().parents[1] / "spec"


def load(name):
    return json.loads((SPEC / "vectors" / f"{name}.json").read_bytes())["vectors"]


def _table(name):
    return json.loads((SPEC / "tables" / f"{name}.json").read_bytes())


def _sse(leaf, vector, size):
    data = vector["text"].encode() if "text" in vector else bytes.fromhex(vector["hex"])
    decoder = leaf.Decoder(*([vector["limit"]] if "limit" in vector else []))
    found = [
        e for start in range(0, len(data), size) for e in decoder.feed(data[start : start + size])
    ]
    return [event.data for event in found + decoder.close()]


def _pricing(leaf, vector):
    kind = datetime.datetime if "T" in vector["at"] else datetime.date
    at = kind.fromisoformat(vector["at"])
    cost = leaf.calculate(
        _table("prices"), vector["model"], vector["usage"], at=at, **vector["options"]
    )
    items = {item.name: None if item.amount is None else f"{item.amount:f}" for item in cost.items}
    assert cost.complete == (None not in items.values())
    return {"total": f"{cost.total:f}", "items": items}


def _response(leaf, vector):
    chunks = copy.deepcopy(vector["chunks"])
    assembler = leaf.Assembler(_table("outcomes"), vector.get("hosted_tools", ()))
    for chunk in chunks:
        assembler.add(chunk)
    answer = assembler.finish(dropped=vector.get("dropped", False))
    assert chunks == vector["chunks"]
    actual = {
        "text": answer.text,
        "stop": answer.stop,
        "parts": answer.message["parts"],
        "usage": answer.usage_metadata,
        "token": answer.continuation_token,
        "grounding": answer.raw["candidates"][0].get("groundingMetadata"),
        "pricing": answer.pricing_options,
    }
    return {name: actual[name] for name in vector.get("expect", actual)}


def check(name, leaf, vector):
    options = vector.get("options")
    runs = {
        "sse": [lambda size=size: _sse(leaf, vector, size) for size in (1, 2, 3, 7, 10_000)],
        "wire": [lambda: leaf.encode_request(vector["contents"], **options)],
        "thinking": [
            lambda: leaf.resolve(_table(name), vector["model"], vector["level"], **options)
        ],
        "response": [lambda: _response(leaf, vector)],
        "pricing": [lambda: _pricing(leaf, vector)],
    }
    for run in runs[name]:
        try:
            actual = run()
        except ValueError as error:
            assert vector.get("error") and type(error).__module__ == leaf.__name__, (vector, error)
            assert len(str(error).split()) > 3
        else:
            assert not vector.get("error") and actual == vector["expect"], (vector, actual)
