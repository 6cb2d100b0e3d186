"""Sources, and citations as offsets into a Python string.

None of these fields decides whether an answer is right, so one of the wrong shape is skipped.
"""

from typing import NamedTuple

from ..response import Json, objects

_SLACK_BEFORE, _SLACK_AFTER = 16, 200  # Bytes around its place where a quote is sought.
_MAX_FAILED_SEARCHES = 32  # Of the whole answer. Unbounded, they would take quadratic time.


class _Address(NamedTuple):
    uri: str | None
    title: str | None


class Source(_Address):
    """A page, place or document that the model consulted: a `uri` and a `title`.

    Attributes:
        passage: The text that file search retrieved from it, or None. It takes no part in
            comparisons, so two passages of one document are the same source.
    """

    passage: str | None = None

    def __new__(cls, uri: str | None, title: str | None, passage: str | None = None) -> "Source":
        source = super().__new__(cls, uri, title)
        source.passage = passage
        return source

    def __repr__(self) -> str:
        return f"Source(uri={self.uri!r}, title={self.title!r}, passage={self.passage!r})"


class Citation(NamedTuple):
    """A stretch of the answer, `reply.text[start:end]`, and the sources that it rests on."""

    start: int
    end: int
    text: str
    sources: tuple[Source, ...]


def sources(grounding_metadata: Json | None) -> list[Source]:
    """Return one source for each grounding chunk, whether web, Maps, image or file."""
    found = []
    for chunk in objects(grounding_metadata, "groundingChunks"):
        # A chunk has one field, named for its kind: "web", "maps", "retrievedContext" and so on.
        described = next((value for value in chunk.values() if isinstance(value, dict)), {})
        found.append(_source(described))
    return found


def located(text: str, candidate: Json) -> list[Citation]:
    """Return the grounding supports and then the recitation sources of a merged candidate."""
    data = text.encode("utf-8", "replace")  # OUT-7: Google's offsets count bytes.
    places = []
    drift = 0  # How far off the last quote was. The next is probably off by as much.
    misses = 0
    for span, used in _spans(candidate):
        start, end = _offset(span, "startIndex"), _offset(span, "endIndex")
        quote = span["text"].encode("utf-8", "replace") if type(span.get("text")) is str else b""
        # Where the two disagree, as in the rest of a resumed answer, the quote is believed.
        if quote and (end - start != len(quote) or data[start:end] != quote):
            at = _find(data, quote, max(start + drift, 0), anywhere=misses < _MAX_FAILED_SEARCHES)
            if at < 0:
                misses += 1
                continue
            drift, start, end = at - start, at, at + len(quote)
        places.append((start, end, used))
    position = _positions(data, [offset for start, end, _ in places for offset in (start, end)])
    places = [(position[start], position[end], used) for start, end, used in places]
    return [
        Citation(start, end, text[start:end], used) for start, end, used in places if start < end
    ]


def _find(data: bytes, quote: bytes, expected: int, *, anywhere: bool) -> int:
    """Return where a quote starts, or -1. The first from about its expected place is meant."""
    first = max(expected - _SLACK_BEFORE, 0)
    if not anywhere:
        return data.find(quote, first, expected + len(quote) + _SLACK_AFTER)
    start = data.find(quote, first)
    return start if start >= 0 else data.find(quote)


def _spans(candidate: Json) -> list[tuple[Json, tuple[Source, ...]]]:
    """Return each object that has offsets, with its sources."""
    grounding = candidate.get("groundingMetadata")
    consulted = sources(grounding)
    spans = []
    for support in objects(grounding, "groundingSupports"):
        indices = support.get("groundingChunkIndices")
        if not isinstance(indices, list):
            indices = []
        used = tuple(consulted[i] for i in indices if type(i) is int and 0 <= i < len(consulted))
        if isinstance(support.get("segment"), dict):
            spans.append((support["segment"], used))
    for name in ("citationSources", "citations"):  # The Developer API's name, and Vertex's.
        for recited in objects(candidate.get("citationMetadata"), name):
            spans.append((recited, (_source(recited),)))
    return spans


def _positions(data: bytes, offsets: list[int]) -> dict[int, int]:
    """Map offsets in UTF-8 bytes to offsets in characters, in one pass over the text."""
    positions = {}
    done = characters = 0
    for offset in sorted(set(offsets)):
        end = min(offset, len(data))
        while end < len(data) and data[end] & 0xC0 == 0x80:  # The middle of a character.
            end -= 1
        characters += len(data[done:end].decode())
        positions[offset], done = characters, end
    return positions


def _offset(span: Json, key: str) -> int:
    value = span.get(key)
    if type(value) is int and value > 0:
        return value
    return 0  # Google leaves a zero out.


def _source(fields: Json) -> Source:
    values = (fields.get("uri") or fields.get("sourceUri"), fields.get("title"), fields.get("text"))
    return Source(*[value if isinstance(value, str) else None for value in values])
