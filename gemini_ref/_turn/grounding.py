"""Grounding: its metadata merged over a stream, and its citations as Python string offsets.

None of these fields decides whether an answer is right, so one of the wrong shape is skipped.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..wire import Json
from .parsing import objects

_NEARBY = 16  # How far before its expected place a segment is looked for, before anywhere else.


class Source(NamedTuple):
    uri: str | None
    title: str | None


class Citation(NamedTuple):
    """`reply.text[start:end]`, which is `text`, rests on `sources`."""

    start: int
    end: int
    text: str
    sources: tuple[Source, ...]


def merge(pieces: Iterable[tuple[int, Any]]) -> Json:
    """Merge one metadata field over its (request number, value) pairs: lists grow, the rest is
    replaced. Each request numbers its own grounding chunks from 0, so later indices are moved up.
    """
    merged: Json = {}
    current = offset = 0
    for request, piece in pieces:
        if request != current:
            current, offset = request, len(objects(merged, "groundingChunks"))
        for key, value in piece.items() if isinstance(piece, dict) else ():
            if key == "groundingSupports" and offset:
                value = [_shifted(support, offset) for support in objects(piece, key)]
            if isinstance(value, list) and isinstance(merged.get(key), list):
                merged[key] += value
            else:
                merged[key] = list(value) if isinstance(value, list) else value
    for key, value in merged.items():
        if key.endswith("Queries") and isinstance(value, list):
            merged[key] = list(dict.fromkeys(query for query in value if isinstance(query, str)))
    return merged


def sources(grounding_metadata: Json | None) -> list[Source]:
    """Return one source for each grounding chunk, whether web, Maps, image or file."""
    found = []
    for chunk in objects(grounding_metadata, "groundingChunks"):
        found.append(_source(next((v for v in chunk.values() if isinstance(v, dict)), {})))
    return found


def citations(text: str, candidate: Json) -> list[Citation]:
    """Return the grounding supports and then the recitation sources of a merged candidate."""
    grounding, recited = candidate.get("groundingMetadata"), candidate.get("citationMetadata")
    chunks = sources(grounding)
    spans: list[tuple[Json, tuple[Source, ...]]] = []
    for support in objects(grounding, "groundingSupports"):
        if isinstance(support.get("segment"), dict):
            used = tuple(chunks[index] for index in _indices(support) if index < len(chunks))
            spans.append((support["segment"], used))
    for item in objects(recited, "citationSources") + objects(recited, "citations"):
        spans.append((item, (_source(item),)))

    offsets = [_offset(span, key) for span, _ in spans for key in ("startIndex", "endIndex")]
    position = _positions(text, offsets)
    found, drift = [], 0
    for span, used in spans:
        start, end = position[_offset(span, "startIndex")], position[_offset(span, "endIndex")]
        quoted = span.get("text")
        if isinstance(quoted, str) and quoted and text[start:end] != quoted:
            # Google documents offsets within a part but sends them for the whole answer, and a
            # later hop may count from its own start. The quoted text settles it, and the next
            # segment is probably out by as much.
            stated, start = start, text.find(quoted, max(start + drift - _NEARBY, 0))
            start = start if start >= 0 else text.find(quoted)
            end, drift = start + len(quoted), start - stated if start >= 0 else drift
        if 0 <= start < end:
            found.append(Citation(start, end, text[start:end], used))
    return found


def _positions(text: str, offsets: list[int]) -> dict[int, int]:
    """Map UTF-8 byte offsets to string offsets, in one pass over the text."""
    data = text.encode("utf-8", "replace")
    positions, done, characters = {}, 0, 0
    for offset in sorted(set(offsets)):
        end = min(offset, len(data))
        while end < len(data) and data[end] & 0xC0 == 0x80:  # The middle of a character.
            end -= 1
        characters += len(data[done:end].decode())
        positions[offset], done = characters, end
    return positions


def _offset(span: Json, key: str) -> int:
    value = span.get(key)
    return value if type(value) is int and value > 0 else 0  # Zero is left out.


def _indices(support: Json) -> list[int]:
    indices = support.get("groundingChunkIndices")
    return [i for i in indices if type(i) is int and i >= 0] if isinstance(indices, list) else []


def _shifted(support: Json, offset: int) -> Json:
    return {**support, "groundingChunkIndices": [index + offset for index in _indices(support)]}


def _source(fields: Json) -> Source:
    uri, title = fields.get("uri") or fields.get("sourceUri"), fields.get("title")
    return Source(uri if isinstance(uri, str) else None, title if isinstance(title, str) else None)
