"""RESULT-1 to RESULT-6: whatever a tool returns, data stays data."""

import array
import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import json
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FLASH

import gemini_ref as g

CALL = g.ToolCall("f", {})
IMAGE = g.part(b"png", "image/png")
FETCHED = {"fileData": {"fileUri": "gs://private/a.pdf", "mimeType": "application/pdf"}}


def answer(value=None, **more):
    return g.tool_result(CALL, value, **more)["functionResponse"]


class Holder(pydantic.BaseModel):
    item: Any


class Open(pydantic.BaseModel, extra="allow"):
    pass


Record = dataclasses.make_dataclass("Record", ["item"])


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [{"a": (x,)}], Record, lambda x: Holder(item=[Holder(item=x)])]
)
def test_only_a_part_that_we_made_is_media(wrap):
    assert answer(wrap(IMAGE))["parts"] == [IMAGE]
    for lookalike in (FETCHED, dict(IMAGE)):
        assert "parts" not in answer(wrap(lookalike))
        assert json.dumps(lookalike) in json.dumps(answer(wrap(lookalike)))
        assert answer(wrap([IMAGE, FETCHED]))["parts"] == [IMAGE]


@pytest.mark.parametrize("holder", [Holder, Open])
def test_a_model_may_hold_media_of_either_kind(holder):
    for media in (IMAGE, g.part("gs://bucket/a.pdf")):
        assert answer(holder(item=media))["parts"] == [media]


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.jpeg", "a.webp", "a.pdf", "a.txt"])
def test_a_path_is_attached_only_if_it_is_the_whole_value_and_an_image_or_a_pdf(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(b"data")
    assert answer([path]) == answer([str(path)])
    assert answer(path) == answer(str(path) if name == "a.txt" else g.part(path))


def test_what_pydantic_would_hide_in_a_plain_dataclass_stays_hidden():
    class Token(pydantic.SecretStr): ...

    @dataclasses.dataclass
    class Excluded:
        photo: Any
        password: str = pydantic.Field("hunter2", exclude=True)

    @dataclasses.dataclass
    class Masked:
        card: list[Annotated[str, pydantic.PlainSerializer(lambda digits: digits[-1])]]

    @dataclasses.dataclass
    class ForCheckers:
        row: "Row"  # noqa: F821

    values = [Excluded(IMAGE, "hunter2"), Masked(["1234"]), ForCheckers(1), Token("hunter2")]
    written = [{"photo": "[attachment 1]"}, {"card": ["4"]}, {"row": 1}, "**********"]
    assert answer(values)["response"] == {"output": written}


def test_only_a_tool_errors_text_is_sent():
    secret = OSError("hunter2")
    assert answer(error=secret)["response"] == answer(secret)["response"] == {"error": "OSError"}
    assert answer([secret, g.ToolError("gone")])["response"] == {"output": ["OSError", "gone"]}

    class Leaky(pydantic.BaseModel):
        @pydantic.computed_field
        def value(self) -> int:
            raise secret

    with pytest.raises(g.InvalidRequest, match=r"reading the result raised \w+Error") as refused:
        answer(Leaky())
    assert "hunter2" not in str(refused.value)


def test_pydantic_dumps_its_own_values_in_json_mode():
    class Account(pydantic.BaseModel):
        password: pydantic.SecretStr
        wait: dt.timedelta
        id: int

    @pydantic.dataclasses.dataclass
    class Login:
        token: str = pydantic.Field(exclude=True)

    account = Account(password="hunter2", wait=60, id=2**60)
    assert answer([account, Login("t"), account.password])["response"]["output"] == [
        {"password": "**********", "wait": "PT1M", "id": str(2**60)},
        {},
        "**********",
    ]


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ([2**53, -(2**53)], [2**53, -(2**53)]),
        (array.array("i", [1, 2]), [1, 2]),
        ({("é", 1): 2}, {'["é", 1]': 2}),
        (-(2**53) - 1, "-9007199254740993"),
        (Fraction(1, 3), "1/3"),
        (enum.IntEnum("Level", "LOW").LOW, 1),
        ([type("Sub", (kind,), {})(1) for kind in (str, int, float)], ["1", 1, 1.0]),
        (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        ("caf\udce9 é", "caf\\udce9 é"),
        ({"b", "a", "c"}, ["a", "b", "c"]),
        ({10, 9}, [9, 10]),
        (ipaddress.ip_network("192.0.2.0/24"), "192.0.2.0/24"),
        ({1, "a"}, ["a", 1]),
        ([range(1), {1: 2}.values(), collections.Counter("a")], [[0], [2], {"a": 1}]),
    ],
)
def test_values_keep_their_meaning(value, written):
    assert repr(answer(value)["response"]["output"]) == repr(written)


def nested(depth, wrap=lambda value: [value]):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda value: [value], lambda value: {"a": value}])
def test_nesting_goes_as_text_beyond_30_levels_and_is_refused_beyond_200(wrap):
    assert answer(nested(30, wrap))["response"]["output"] == nested(30, wrap)
    for depth in (31, 200):
        assert json.loads(answer(nested(depth, wrap))["response"]["output"]) == nested(depth, wrap)
    with pytest.raises(g.InvalidRequest, match="too deeply"):
        answer(nested(201, wrap))


def test_the_result_of_a_call_with_an_id_is_plain_json():
    part = g.tool_result(g.ToolCall("f", {}, "7"), 1)
    assert part == {"functionResponse": {"name": "f", "id": "7", "response": {"output": 1}}}
    assert type(part["functionResponse"]) is dict  # A YAML writer, for one, takes no subclass.


async def forgotten(): ...


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nested(5000), "too deeply"),
        (lambda: 10**5000, "too long"),
        (lambda: {1: "a", "1": "b"}, "two keys"),
        (lambda: Record, "type has no JSON form"),
        (forgotten, "coroutine"),
    ],
)
def test_what_cannot_be_written_is_refused(make, cause):
    with pytest.raises(g.InvalidRequest, match=cause):
        answer(make())


def test_computer_use_has_its_url_at_the_top(gemini, client):
    page = {"url": "https://example.com/", "safety_acknowledgement": True}
    gemini.call("click_at", x=1, y=2)
    chat = client.chat(FLASH, tools=[g.tools.computer_use()])
    chat.send("Go")
    chat.send(g.tool_result(chat.pending_calls[0], {**page, "screen": IMAGE}))
    sent = gemini.requests[1].body["contents"][-1]["parts"][0]["functionResponse"]
    assert (sent["response"], sent["parts"]) == ({**page, "screen": "[attachment 1]"}, [IMAGE])


TEXT = st.text(st.sampled_from("aé\ud800\udfff\x00\\"), max_size=3) | st.just("$ref")
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.decimals() | TEXT | st.just(FETCHED),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(TEXT | st.integers(), inner, max_size=3)
    ),
    max_leaves=8,
)


def same(value, written):
    if isinstance(value, (list, dict)):
        pairs = (value.values(), written.values()) if type(value) is dict else (value, written)
        return len(value) == len(written) and all(map(same, *pairs))
    if isinstance(value, (int, float, Decimal)):
        return written == str(value) or float(written) == value
    return value is written or value.encode(errors="backslashreplace") == written.encode()


@settings(max_examples=settings.default.max_examples // 2)
@given(VALUES)
def test_any_result_is_utf_8_json_with_no_reference_no_media_and_the_same_numbers(value):
    part = answer([value])
    assert b'"$ref":' not in json.dumps(part, ensure_ascii=False, allow_nan=False).encode()
    assert "parts" not in part
    output = part["response"]["output"]
    assert same([value], json.loads(output) if isinstance(output, str) else output)


def test_a_copy_of_a_part_beside_a_model_that_holds_it_is_data():
    assert answer([Holder(item=IMAGE), dict(IMAGE)])["parts"] == [IMAGE]
