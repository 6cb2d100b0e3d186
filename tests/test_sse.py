import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemini_ref import sse

FRAGMENTS = [
    b"data",
    b"data: ",
    b":",
    b" ",
    b"\r",
    b"\n",
    b"\r\n",
    b"\n\n",
    b"\r\n\r\n",
    b"event: x",
    b"a",
]
FRAGMENTS += [b"\xef\xbb\xbf", "é\u2028".encode(), b"\xff"]
JSONISH = [b"{", b"}", b"[", b"]", b'"', b"\\", b'{"a":1}', b"1"]
cuts = st.lists(st.integers(0, 300))


def decode(data, cuts=(), limit=2**20):
    decoder = sse.Decoder(limit)
    edges = [0, *sorted(cuts), len(data)]
    try:
        found = [e for a, b in itertools.pairwise(edges) for e in decoder.feed(data[a:b])]
        return found + decoder.close()
    except sse.SSEError:
        return "too large"


def whatwg(data):
    """The standard's algorithm, on the whole text at once."""
    found, lines, kind = [], [], ""
    for line in re.split("\r\n|\r|\n", data.decode("utf-8-sig", "replace"))[:-1]:
        name, _, value = line.partition(":")
        if not line:
            found += [("\n".join(lines), kind or "message")] if lines else []
            lines, kind = [], ""
        elif name == "data":
            lines.append(value.removeprefix(" "))
        elif name == "event":
            kind = value.removeprefix(" ")
    return found


@given(st.lists(st.sampled_from(FRAGMENTS + JSONISH), max_size=60), cuts, st.integers(5, 200))
def test_any_cut_of_any_stream_decodes_the_same(fragments, cuts, limit):
    data = b"".join(fragments)
    assert decode(data, cuts, limit) == decode(data, (), limit)


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=60), cuts)
def test_a_stream_with_no_json_in_it_reads_as_the_standard_says(fragments, cuts):
    assert decode(b"".join(fragments), cuts) == whatwg(b"".join(fragments))


@given(st.dictionaries(st.text(), st.lists(st.text())), st.sampled_from([None, 2]), cuts)
def test_bare_json_is_handed_up_whatever_its_strings_hold(value, indent, cuts):
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    assert decode(f"{text}\ndata: next\n\n".encode(), cuts) == [(text, "bare"), ("next", "message")]


def test_an_event_is_returned_by_the_byte_that_completes_it():
    decoder = sse.Decoder()
    assert decoder.feed(b"data: a\r\n") == []
    assert decoder.feed(b"\r") == [sse.Event("a")]
    assert decoder.feed(b"") == decoder.feed(b"\n") == []
    assert decoder.feed(b'{"a":\n1}\n') == [sse.Event('{"a":\n1}', "bare")]


def test_an_empty_read_does_not_split_a_crlf():
    assert decode(b"data: a\r\ndata: b\n\n", [8, 8]) == [sse.Event("a\nb")]


def test_the_type_belongs_to_one_event():
    data = b"event:a\ndata: 1\n\ndata: 2\n\nevent: b\nevent\ndata: 3\n\nevent: \xff\ndata: 4\n\n"
    assert [event.type for event in decode(data)] == ["a", "message", "message", "\ufffd"]


def test_a_line_that_never_ends_is_refused_at_the_limit():
    decoder = sse.Decoder(100)
    decoder.feed(b"data: 1234\n")
    decoder.feed(b"x" * 90)
    assert decoder.buffered == 100
    with pytest.raises(sse.SSEError, match="100 bytes"):
        decoder.feed(b"x")


@pytest.mark.parametrize("blank_line", [b"\n\n", b"\r\n\r\n"])
def test_the_events_before_one_that_is_too_large_are_not_lost(blank_line):
    decoder = sse.Decoder(10)
    assert decoder.feed(blank_line.join([b"data: 1", b"data: 123456789", b""])) == [sse.Event("1")]
    for call in (lambda: decoder.feed(b"data: 2\n\n"), decoder.close):
        with pytest.raises(sse.SSEError):
            call()


def test_the_default_limit_is_64_mib():
    decoder = sse.Decoder()
    decoder.feed(bytes(2**26))
    with pytest.raises(sse.SSEError):
        decoder.feed(b"x")


def test_closing_empties_the_decoder():
    decoder = sse.Decoder()
    decoder.feed(b"data: 1")
    assert decoder.close() == [sse.Event("1")]
    assert (decoder.buffered, decoder.close()) == (0, [])


def test_json_too_deep_to_parse_is_handed_up():
    deep = b"[" * 200_000 + b"]" * 200_000
    assert [event.type for event in decode(deep)] == ["bare"]


def test_bare_json_that_is_not_utf8_is_still_handed_up():
    assert sse.Decoder().feed(b'{"a": "\xff"}\n') == [sse.Event('{"a": "\ufffd"}', "bare")]
