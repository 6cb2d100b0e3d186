"""What an error shows of the server's words: no credential (SECRET-2), and one short, safe line."""

import pytest
from support import FLASH, document

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server


def error_for(message, details=(), **headers):
    refusal = {"error": {"message": message, "details": details}}
    with (
        Server(lambda request: document(refusal, 400)) as server,
        g.Client("dummy-key", server.url, headers=headers) as client,
        pytest.raises(g.APIError) as raised,
    ):
        client.generate(FLASH, "Hi")
    return raised.value


@pytest.mark.parametrize(
    ("headers", "said", "shown"),
    [
        ({"token": "abcde"}, "abcde", "[redacted]"),
        ({"token": "abcd"}, "abcd", "abcd"),  # It is too short to be a credential.
        ({"team": "search"}, "search", "search"),  # The header's name says that it is none.
        ({"cookie": "session=12345678; a=b"}, "session 12345678", "session [redacted]"),
        ({"token": "ab/cd+ef"}, "ab%2Fcd%2Bef ab\\/cd+ef", "[redacted] [redacted]"),
        # Taking out the shorter one first would leave a part of the longer.
        ({"token": "zzzzz", "secret": "aaaaazzzzz"}, "aaaaazzzzz", "[redacted]"),
    ],
)
def test_credentials_are_taken_out_whole_and_other_words_stay(headers, said, shown):
    error = error_for(said, [{"echo": [said]}], **headers)
    assert (error.message, error.details) == (shown, [{"echo": [shown]}])


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("é\x1b[2J\n  b", "é\\x1b[2J b"),
        ("x" * 1000, "x" * 1000),
        ("x" * 1001, "x" * 1000 + "..."),
    ],
    ids=["controls", "whole", "cut"],
)
def test_the_text_is_one_printable_line_that_says_if_it_was_cut(said, shown):
    error = error_for(said)
    assert (str(error), error.message) == (f"400: {shown}", said)
