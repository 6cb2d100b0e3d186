"""Python functions and types as schemas, and results as parts."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import functools
import json
import sys
import typing
from pathlib import Path
from typing import Annotated, Any, Literal, NewType, Optional, TypedDict

import jsonschema
import pydantic
import pytest
from support import FLASH

import gemini_ref as g

CALL = g.ToolCall("f", {}, "k")


class Unit(enum.Enum):
    C = "celsius"


@dataclasses.dataclass
class Place:
    password: typing.ClassVar[str] = "not a field"
    name: str
    unit: Unit = Unit.C
    tags: list[str] = dataclasses.field(default_factory=list)


class Needed(TypedDict):
    a: int


class Filter(Needed, total=False):
    b: bool


class Model:
    """What a pydantic model looks like from outside."""

    @classmethod
    def model_json_schema(cls):
        return {"$defs": {"N": {"type": "integer"}}, "properties": {"n": {"$ref": "#/$defs/N"}}}

    @classmethod
    def model_validate(cls, value):
        return ("validated", int(value["n"]))


@pytest.fixture
def through_a_tool(gemini, client):
    def run(annotation, value):
        def tool(x):
            got.append(x)

        got, tool.__annotations__ = [], {"x": annotation}
        gemini.call("tool", x=value)
        chat = client.chat(FLASH, tools=[tool])
        chat.send("Go")
        schema = g.tools.declaration(tool)["parametersJsonSchema"]
        fits = jsonschema.Draft202012Validator(schema).is_valid({"x": value})
        return got, fits, chat.history[2]["parts"][0]["functionResponse"]["response"]

    return run


@pytest.mark.parametrize(
    ("annotation", "good", "expected", "bad"),
    [
        (int, 3.0, 3, 3.5),
        (float, 3, 3.0, True),
        (decimal.Decimal, 39.9, decimal.Decimal("39.9"), "39.9"),
        (bool, False, False, 0),
        (Optional[str], None, None, 1),  # noqa: UP045
        (int | list[int], [1], [1], ["a"]),
        (Literal["a", 1], 1, 1, True),
        (Unit, "celsius", Unit.C, "C"),
        (set[int], [1], {1}, 1),
        (tuple[int, ...], [1, 2], (1, 2), [None]),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (dict[str, Unit], {"k": "celsius"}, {"k": Unit.C}, {"k": 1}),
        (dict, {"k": [None]}, {"k": [None]}, []),
        (list[Any], [1, "a"], [1, "a"], {}),
        (Place, {"name": "a"}, Place("a"), {"unit": "celsius"}),
        (Filter, {"a": 1}, {"a": 1}, {"b": True}),
        (Annotated[NewType("Id", int), "An id"], 1, 1, "1"),
        (datetime.date, "2027-01-01", datetime.date(2027, 1, 1), 1),
        (list[Model], [{"n": 1}], [("validated", 1)], [{"n": "x"}]),
    ],
)
def test_the_schema_and_the_conversion_agree(through_a_tool, annotation, good, expected, bad):
    got, fits, _ = through_a_tool(annotation, good)
    assert (repr(got), fits) == (repr([expected]), True)
    got, fits, response = through_a_tool(annotation, bad)
    assert (got, fits) == ([], False) and "the call.x" in response["error"]


def google_style(place: Place, /, days: Annotated[int, "How many"] = 3, *, exact=False):
    """Forecast the weather.

    Args:
        place (Place): Where: a town
            or a village.
        exact: No guessing.

    Returns:
        A forecast.
    """
    return [place, days, exact]


def sphinx_style(city: str):
    """Look.

    :param str city: The name
        of a city.
    """


def test_a_signature_and_its_docstring_make_the_declaration():
    unit = {"type": "string", "enum": ["celsius"], "default": "celsius"}
    fields = {
        "name": {"type": "string"},
        "unit": unit,
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    place = {"type": "object", "properties": fields, "required": ["name"]}
    assert g.tools.declaration(google_style) == {
        "name": "google_style",
        "description": "Forecast the weather.\n\nReturns:\n    A forecast.",
        "parametersJsonSchema": {
            "type": "object",
            "properties": {
                "place": {**place, "description": "Where: a town or a village."},
                "days": {"type": "integer", "description": "How many", "default": 3},
                "exact": {"type": "boolean", "description": "No guessing.", "default": False},
            },
            "required": ["place"],
        },
    }
    declared = g.tools.declaration(sphinx_style)
    assert declared["description"] == "Look."
    assert (
        declared["parametersJsonSchema"]["properties"]["city"]["description"]
        == "The name of a city."
    )


class Shop:
    def __call__(self, item: str):
        return "called"

    def stock(self, item: str):
        return "method"


def lookup(database: object, item: str, password: str = ""):
    return password


def test_methods_partials_and_wrappers_are_tools(gemini, client):
    bound = functools.partial(lookup, object(), password="hunter2")
    tools = [Shop(), Shop().stock, bound, functools.cache(sphinx_style), google_style]
    item = {"item": "a"}
    gemini.calls(
        *[("Shop", item), ("stock", item), ("lookup", item), ("lookup", {**item, "password": "x"})],
        *[("sphinx_style", {"city": "a"}), ("google_style", {"place": {"name": "a"}})],
    )
    chat = client.chat(FLASH, tools=tools)
    chat.send("Go")
    assert b"password" not in gemini.requests[0].data
    outputs = [
        part["functionResponse"]["response"].get("output", "error")
        for part in chat.history[2]["parts"]
    ]
    place = {"name": "a", "unit": "celsius", "tags": []}
    assert outputs == ["called", "method", "hunter2", "error", None, [place, 3, False]]


def untyped(x): ...
def starred(*xs: int): ...
def opaque(x: complex): ...
def list_keys(x: dict[tuple[int, int], str]): ...
def unresolved(x: Missing): ...  # noqa: F821
def variable(x: typing.AnyStr): ...
def raw_literal(x: Literal[b"a"]): ...
async def waits(x: int): ...
def yields(x: int):
    yield x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (untyped, "x needs a type"),
        (starred, "any number"),
        (opaque, "x: complex is not"),
        (list_keys, "keys"),
        (unresolved, "Missing"),
        (variable, "AnyStr"),
        (raw_literal, "Literal"),
        (waits, "async"),
        (yields, "generator"),
        (max, "signature"),
    ],
)
def test_a_signature_that_cannot_be_described_is_refused_by_name(client, function, cause):
    with pytest.raises(g.InvalidRequest, match=f"{function.__name__} cannot be a tool: .*{cause}"):
        client.chat(FLASH, tools=[function])


@pytest.mark.skipif(sys.version_info < (3, 11), reason="NotRequired is new in 3.11")
def test_not_required_is_seen_through_postponed_annotations(gemini, client):
    class Partly(TypedDict):
        a: int
        b: typing.NotRequired[int]

    client.generate(FLASH, "Hi", response_schema=Partly)
    assert gemini.requests[0].body["generationConfig"]["responseJsonSchema"]["required"] == ["a"]


def test_structured_output_from_types(gemini, client):
    assert client.generate(FLASH, "Hi", response_schema=list[Place]).json(list[Place]) == [
        Place("scripted", Unit.C, ["scripted"])
    ]
    assert client.generate(FLASH, "Hi", response_schema=Model).json(Model) == ("validated", 1)
    config = gemini.requests[1].body["generationConfig"]
    assert config == {
        "responseMimeType": "application/json",
        "responseJsonSchema": Model.model_json_schema(),
    }


def test_results_take_their_obvious_json_form():
    class Dumps:
        def model_dump(self):
            return {1: datetime.date(2027, 1, 1)}

    value = (Dumps(), {Unit.C: decimal.Decimal("1.10")}, Path("a.png"), float("nan"), {None})
    output = [{"1": "2027-01-01"}, {"celsius": "1.10"}, "a.png", "nan", [None]]
    assert g.tool_result(CALL, value) == {
        "functionResponse": {"name": "f", "id": "k", "response": {"output": output}}
    }
    assert g.tool_result(CALL, ValueError("no"))["functionResponse"]["response"] == {
        "error": "ValueError"
    }


class Account(pydantic.BaseModel):
    name: str
    password: str

    def model_dump(self, **options):
        return super().model_dump(exclude={"password"}, **options)


@pydantic.dataclasses.dataclass
class Card:
    number: str
    valid_for: datetime.timedelta

    @pydantic.field_serializer("number")
    def last_digits(self, number):
        return number[-2:]


@dataclasses.dataclass
class Checked:
    n: Annotated[int, pydantic.AfterValidator(abs)]


def test_what_pydantic_would_hide_of_a_result_stays_hidden():
    value = [Account(name="a", password="b"), Card("1234", datetime.timedelta(1)), Checked(1)]
    output = [{"name": "a"}, {"number": "34", "valid_for": "P1D"}, {"n": 1}]
    assert g.tool_result(CALL, value)["functionResponse"]["response"] == {"output": output}


def test_a_ref_and_media_arrive_intact(tmp_path):
    value = {"deep": [{"$ref": "#/é"}]}
    quoted = g.tool_result(CALL, value)["functionResponse"]["response"]["output"]
    assert json.loads(quoted) == value and "é" in quoted
    (tmp_path / "a.PDF").write_bytes(b"%PDF")
    image, pdf = g.part(b"png", "image/png"), g.part(b"%PDF", "application/pdf")
    both = g.tool_result(CALL, {"chart": image, "more": [pdf]})["functionResponse"]
    assert both["parts"] == [image, pdf]
    assert both["response"] == {"output": {"chart": "[attachment 1]", "more": ["[attachment 2]"]}}
    assert g.tool_result(CALL, tmp_path / "a.PDF")["functionResponse"]["parts"] == [pdf]


def test_a_result_with_no_json_form_says_what_to_do():
    loop = []
    loop.append(loop)
    for call, value, advice in (
        (CALL, b"png", "gemini_ref.part"),
        (CALL, loop, "itself"),
        ("f", 1, "tool_calls"),
    ):
        with pytest.raises(g.InvalidRequest, match=advice):
            g.tool_result(call, value)
