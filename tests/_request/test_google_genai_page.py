"""Runs the middle column of the table in docs/google-genai.md, row by row."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path

from support import FLASH, ROOT

import gemini_ref as g


@dataclasses.dataclass
class Recipe:
    name: str


def weather(city: str) -> str:
    """Return the weather in a city."""


def test_every_row_runs(gemini, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("invoice.pdf").write_bytes(b"%PDF")
    names = {"g": g, "model": FLASH, "token": "a-token", "key": "a-key", "data": b"png"}
    names.update(Recipe=Recipe, weather=weather, handbook="Some content. " * 1000)
    page = (ROOT / "docs" / "google-genai.md").read_text("utf-8").partition("\n## ")[0]
    rows = [line.split("|") for line in page.splitlines() if line.startswith("|")][2:]
    assert len(rows) > 20
    for row in rows:
        code = re.fullmatch(r" `([^`]+)` ", row[2])[1]
        exec(f"result = {code}", names)
        result = names["result"]
        assert result, code
        if isinstance(result, g.Client):
            assert result.generate(FLASH, "Hi").ok, code
        elif isinstance(result, Iterable):  # A stream or a job does nothing until it is read.
            items = list(result)
            assert items and all(getattr(item, "ok", True) for item in items), code
        assert getattr(result, "ok", True), code
