"""What a type checker must accept, and what it must catch. This file is checked, and never run.

In strict mode an `ignore` that is not needed is an error, so each line with one has to fail.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=error

import dataclasses
import io
from pathlib import Path
from typing import Literal

import gemini_ref as g

MODEL = "gemini-3.8-flash"


@dataclasses.dataclass
class Row:
    name: str


def accepted(client: g.Client) -> None:
    client.generate(MODEL, "Hi", thinking_level="low", service_tier="flex")
    client.generate(MODEL, ["Hi", Path("a.png"), g.part(b"a", "image/png")], thinking_level="HIGH")
    client.generate(MODEL, "Hi", response_schema=Literal["yes", "no"])
    client.generate(MODEL, "Hi", response_schema=Row | None)
    client.generate(MODEL, "Hi", response_schema=list[Row] | int)
    client.generate(MODEL, "Hi", response_schema={"type": "string"})
    client.chat(MODEL, tools=[accepted, g.tools.google_search()], response_schema=Row)
    for result in client.map(MODEL, [Row("a")], prompt=lambda row: row.name, max_cost=1):
        print(result.item.name)
    client.files.upload(file=io.BytesIO(b"a"), mime_type="text/plain")
    client.caches.create(MODEL, "Hi", ttl="3600s")
    g.Client.vertex(api_key="key", timeout=30)


def caught(client: g.Client) -> None:
    client.generate(MODEL, "Hi", thinking_level="lo")  # type: ignore[arg-type]
    client.stream(MODEL, "Hi", temprature=1)  # type: ignore[call-arg]
    client.chat(MODEL, max_retries="2")  # type: ignore[arg-type]
    g.Client(thinking_level="lo")  # type: ignore[arg-type]
