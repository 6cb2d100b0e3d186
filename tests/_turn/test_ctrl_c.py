"""Ctrl-C at each point in turn: text, token and usage agree, and the interrupt gets out."""

import gc
import itertools
import sys

import pytest
from support import ARGON, ROOT, chunk, counts, event

import gemini_ref as g
from gemini_ref._kit.simulator.server import Server
from gemini_ref.testing import DUMMY_KEY, Response

PACKAGE = ROOT / "gemini_ref"
# Where the state is, every line is tried. Elsewhere it is the start of every function.
STATEFUL = tuple(str(PACKAGE / name) for name in ("_turn/turn.py", "_chat/conversation.py"))
WORDS = ["<0>", "<1>", "<2>"]
CALL = {"functionCall": {"name": "act"}, "thoughtSignature": "QQ=="}

# An interrupt can fall between the opening of a socket and the block that would close it.
pytestmark = [
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


def respond(request):
    """Call a tool if there is one, and otherwise write the words: two hops, with a checkpoint."""
    body = request.body
    if "tools" in body and len(body["contents"]) == 1:
        return Response([event(chunk([CALL], "STOP", counts(1000)))])
    position = int(body.get("continuationToken", "0"))
    if position == 2:
        return Response([event(chunk(WORDS[2], "STOP", counts(0, 1)))])
    chunks = [
        chunk(WORDS[0], None, counts(0, 1), "1"),
        chunk(WORDS[1], "CONTINUATION", counts(0, 2 - position), "2"),
    ]
    return Response([b"".join(map(event, chunks[position:]))])


@pytest.fixture
def client():
    with Server(respond, keep_requests=False) as server, g.Client(DUMMY_KEY, server.url) as client:
        client.chat(ARGON, tools=[{"name": "act"}]).send("Load whatever is loaded late.")
        yield client
    gc.collect()


def interrupts(point, action):
    """Run `action` with Ctrl-C at that point. Return False if it ended before getting there."""
    points, tried = itertools.count(), set()

    def reach(frame, what):
        # A loop or a helper passes one place many times. Its caller tells the passes apart.
        place = (frame.f_code, frame.f_lineno, frame.f_back.f_code, frame.f_back.f_lineno, what)
        if frame.f_code.co_filename in STATEFUL or place not in tried:
            tried.add(place)
            if next(points) == point:
                raise KeyboardInterrupt

    def on_line(frame, what, argument):
        if what == "line":
            reach(frame, what)
        return on_line

    def on_call(frame, what, argument):
        name = frame.f_code.co_filename
        if name in STATEFUL:
            return on_line
        is_generator = frame.f_code.co_flags & 0x20  # Python ignores errors in one that it closes.
        if name.startswith(str(PACKAGE)) and not is_generator:
            reach(frame, what)
        return None

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize("delivery", ["committed", "live"])
def test_a_stream(client, delivery):
    def check(point):
        stream, seen = client.stream(ARGON, "Go", delivery=delivery), []
        if not interrupts(point, lambda: seen.extend(stream.iter_text())):
            return False
        stream.close()
        partial = stream.partial
        if partial is None:
            assert not seen
            return True
        assert not partial.ok and partial.text.startswith("".join(seen))
        if partial.continuation_token:
            assert partial.text == "".join(WORDS[: int(partial.continuation_token)])
        elif delivery == "live" and partial.text == WORDS[0]:  # Its token was not yet taken in.
            return True
        else:
            assert partial.text in ("", "".join(WORDS))
        assert partial.usage.output_tokens == partial.text.count("<")
        return True

    assert len(list(itertools.takewhile(check, itertools.count()))) > 200


def test_a_chat(client):
    def check(point):
        def act():
            ran.append(True)

        ran, chat = [], client.chat(ARGON, tools=[act])
        if not interrupts(point, lambda: chat.send("Go")):
            return False
        usage, history = chat.usage, chat.history
        assert usage.input_tokens in (0, 1000) and usage.output_tokens <= 3
        assert chat.cost() == chat.cost() and len(history) in (0, 2, 3, 4)
        if history:
            assert usage.input_tokens == 1000
        if ran:
            assert "not run" not in str(history[2])
        if 0 < usage.output_tokens < 3:  # The token of the last checkpoint must resume it.
            assert chat.send(continuation_token=str(usage.output_tokens)).text == "".join(WORDS)
            assert (chat.usage.input_tokens, chat.usage.output_tokens, ran) == (1000, 3, [True])
        return True

    assert len(list(itertools.takewhile(check, itertools.count()))) > 400
