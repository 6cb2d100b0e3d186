"""Made the files beside it, when it was run in this folder by release 0.2.0.

The tests take the same rows and options from here, to find them again in those journals.
"""

import dataclasses
import enum
import json
import pathlib

import pydantic

import gemini_ref as g
from gemini_ref.testing import Response, Simulator

FLASH, LONG = "gemini-3.8-flash", "gemini-4-carbon"
USAGE = {"promptTokenCount": 1000, "candidatesTokenCount": 200}


class Topic(enum.Enum):
    BILLING = "billing"
    OTHER = "other"


@dataclasses.dataclass
class Ticket:
    """One request for help."""

    topic: Topic = Topic.OTHER
    tags: list[str] | None = None


class Invoice(pydantic.BaseModel):
    total: float = pydantic.Field(0, description="In dollars.")
    notes: list[str] = []  # A limit or a nested type would be spelt by pydantic's version.


def stock(sku: str, depot: int = 1) -> int:
    """Say how many are in stock.

    Args:
        sku: The article's number.
    """


ITEMS = [
    "Zoë 😀\n",
    "twice",
    "twice",
    [g.part(b"\x89PNG", "image/png"), "A picture."],
    [g.part("https://example.com/a.pdf"), "A document."],
    [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "assistant", "parts": [{"text": "Yes?"}]},
        {"role": "user", "parts": [{"text": "More"}]},
    ],
]
OPTIONS = [
    {},
    {"system": "Be brief.", "max_output_tokens": 500, "labels": {"team": "a"}, "seed": 1},
    {"response_schema": Ticket, "thinking_level": "low", "include_thoughts": True},
    {"response_schema": Invoice, "service_tier": "flex", "stop": "END"},
    {"response_schema": {"type": "object"}, "safety_settings": {"HARM_CATEGORY_HARASSMENT": "OFF"}},
    {"tools": [g.tools.manual(stock), g.tools.google_search()], "unary": True},
    {
        "generation_config": {"mediaResolution": "MEDIA_RESOLUTION_LOW"},
        "extra_body": {"labels": {"a": "b"}},
    },
    {"model": LONG, "thinking_level": "high"},
    {"model": "models/gemini-2.5-flash", "temperature": 0.5, "thinking_budget": 128},
]


def answer(request, finish="STOP", text="{}", **candidate):
    """Answer with no mark of the simulator's, as a gateway on this machine would."""
    candidate.update(content={"role": "model", "parts": [{"text": text}]}, finishReason=finish)
    data = json.dumps({"candidates": [candidate], "usageMetadata": USAGE}).encode()
    return Response([b"data: %b\n\n" % data if "stream" in request.path else data])


def make(gemini, client, vertex):
    gemini.answer_with(answer)
    for each in (client, vertex):
        for options in OPTIONS:
            job = each.map(**{"model": FLASH, "items": ITEMS, "journal": "options.db", **options})
            assert all(result.ok for result in job)

    faults = {
        "cut": lambda request: answer(request, "MAX_TOKENS", "cu"),
        "refused": lambda request: gemini.error(400),
        "hop": lambda request: answer(request, "CONTINUATION", "one ", continuationToken="dG9r"),
    }
    gemini.answer_with(lambda request: faults.get(request.prompt, answer)(request))
    list(client.map(FLASH, ["a", "cut", "refused"], journal="faults.db"))
    gemini.raw(faults["cut"](gemini.requests[-1]))
    for budget in (100, 900):
        list(client.map(FLASH, ["raised"], journal="faults.db", max_output_tokens=budget))
    gemini.raw(faults["hop"](gemini.requests[-1]))
    gemini.error(503)
    list(client.map(FLASH, ["hop"], journal="faults.db", max_retries=0))

    gemini.answer_with(None)
    list(client.map(FLASH, ["a", "b"], journal="simulated.db"))

    gemini.answer_with(answer)
    list(client.map(FLASH, ["a"], journal="batch.db", max_output_tokens=500))
    budgets = {"abc": 500, "de": 2048, "fg": 1234, "h": 65_535, "i": 65_536, "j": 1, "k": 32_000}
    for items, budget in budgets.items():
        list(client.map(FLASH, list(items), journal="budgets.db", max_output_tokens=budget))
    for budget in (300, 700):
        gemini.raw(faults["cut"](gemini.requests[-1]))
        list(client.map(FLASH, ["cut"], journal="budgets.db", max_output_tokens=budget))
    gemini.store.batches.faults.hold = True
    with client.map(FLASH, list("abcbd"), journal="batch.db", batch=True, max_output_tokens=500):
        [batch] = gemini.store.batches.made.values()
    held = {"name": batch.name, "model": FLASH, "rows": batch.rows, "described": batch.described}
    pathlib.Path("batch.json").write_text(json.dumps(held) + "\n")


if __name__ == "__main__":
    with Simulator() as gemini, gemini.client() as client, gemini.vertex_client() as vertex:
        make(gemini, client, vertex)
