"""Gathers chunks into one response, keeping what the answer needs and not the chunks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..wire import Json
from . import grounding
from .chunks import Chunk
from .parts import join

_GROWING = ("groundingMetadata", "citationMetadata", "urlContextMetadata")


class Draft:
    def __init__(self, parts: Sequence[Json] = ()) -> None:
        self.parts = list(parts)
        self._fields: Json = {}
        self._candidate: Json = {}
        self._others: list[Json] = []
        self._growing: list[tuple[str, int, Any]] = []  # Field, request number, value.

    @property
    def model_version(self) -> str | None:
        return self._fields.get("modelVersion")

    def add(self, chunk: Chunk, request: int) -> None:
        self.parts += chunk.parts
        self._others += chunk.others
        self._fields.update(chunk.fields)
        candidate = chunk.candidate
        for name in _GROWING:
            if name in candidate:
                self._growing.append((name, request, candidate.pop(name)))
        self._candidate.update(candidate)

    def extend(self, later: Draft) -> None:
        self.parts += later.parts
        self._others += later._others
        self._growing += later._growing
        self._fields.update(later._fields)
        self._candidate.update(later._candidate)

    def response(self, finish_reason: str | None) -> tuple[Json, list[Json]]:
        """Return the response as a unary call would have it, and the calls that were streamed."""
        parts, streamed_calls = join(self.parts)
        candidate = {"content": {"role": "model", "parts": parts}, **self._candidate}
        for name in _GROWING if self._growing else ():
            merged = grounding.merge((n, value) for key, n, value in self._growing if key == name)
            if merged:
                candidate[name] = merged
        if finish_reason:
            candidate["finishReason"] = finish_reason
        return {"candidates": [candidate, *self._others], **self._fields}, streamed_calls
