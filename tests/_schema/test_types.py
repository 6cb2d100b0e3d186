"""TYPE-1 to TYPE-8: what is declared is what is checked, and what arrives."""

# ruff: noqa: E501
# The table of kinds reads best with one row to a line.

import collections
import dataclasses
import datetime as dt
import enum
import functools
import itertools
import json
import os
import subprocess
import sys
import typing
import uuid
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, Optional, TypeVar, Union

import annotated_types as at
import pydantic
import pytest
import typing_extensions as te
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field
from support import FLASH, chunk, events

import gemini_ref as g
from gemini_ref._schema import dialect, subschemas
from gemini_ref._schema.answers import read_answer as read
from gemini_ref._schema.describer import describe
from gemini_ref._schema.functions import Function
from gemini_ref._schema.mismatch import Mismatch

T = TypeVar("T")
ID = "123e4567-e89b-42d3-a456-426614174000"


class Size(enum.Enum):
    S = "s"
    L = "l"


@dataclasses.dataclass
class Box(Generic[T]):
    item: T
    more: "list[T]" = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class SizeBox(Box[Size]):
    label: typing.Final[str] = "box"


@dataclasses.dataclass
class Tree(Generic[T]):
    value: T
    children: list["Tree[T]"]


@dataclasses.dataclass
class Chain:
    next: Optional["te.Self"]


@dataclasses.dataclass
class Seeded:
    seed: dataclasses.InitVar[int]
    double: int = dataclasses.field(init=False)

    def __post_init__(self, seed):
        self.double = 2 * seed


@dataclasses.dataclass
class Limited:
    n: int = Field(3, le=5)


@dataclasses.dataclass(init=False)
class Lenient:
    n: int
    m: int = 2

    def __init__(self, **fields):
        vars(self).update(fields)


class Point(NamedTuple):
    x: int
    y: int = 0


class Loose(te.TypedDict, Generic[T]):
    a: te.ReadOnly[T]
    b: "te.NotRequired[int]"


class Sku(str):
    pass


class Strict(BaseModel, strict=True):
    size: Size
    due: dt.date
    count: int = 0


class Cat(BaseModel):
    kind: Literal["cat"]
    weight: Decimal


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: int


class Node(BaseModel):
    title: Size = Field(description="Beside a reference.")
    kids: list["Node"]


@pydantic.dataclasses.dataclass
class Pair:
    left: int = Field(alias="from", gt=0)


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
Nested = Union[int, list["Nested"]]  # noqa: UP007
Many = te.TypeAliasType("Many", list[T], type_params=(T,))
Deep = te.TypeAliasType("Deep", Union[int, dict[str, "Deep"]])  # noqa: UP007


@dataclasses.dataclass
class Holder:
    nested: Nested


@dataclasses.dataclass
class Order:
    class State(enum.Enum):
        OPEN = "open"

    state: "State"
    earlier: "dict[str, Order]"


Count = te.TypeVar("Count", default=int)


@dataclasses.dataclass
class Tally(Generic[Count]):
    total: Count


class Quiet(te.TypedDict, total=False):
    a: "Annotated[te.Required[int], 'Always.']"
    b: None


Bare = collections.namedtuple("Bare", "a")
DAY = dt.timedelta(1)


def tool_taking(annotation, *default):
    def tool(x):
        return x

    tool.__annotations__, tool.__defaults__ = {"x": annotation}, default
    return tool


def keywords_in(schema):
    found = set(schema)
    assert "$ref" not in schema or all(keyword.startswith("$") for keyword in schema)
    assert all(type(each) in (str, int, float) for each in schema.get("enum", ()))
    children = [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("anyOf", "oneOf", "prefixItems"):
        children += schema.get(keyword, ())
    for keyword in ("properties", "$defs"):
        children += schema.get(keyword, {}).values()
    return found.union(*(keywords_in(each) for each in children if isinstance(each, dict)))


def declared(annotation):
    """Return the schema of an answer and that of a tool, having checked their keywords."""
    answer = describe(annotation).schema
    tool = g.tools.declaration(tool_taking(annotation))["parametersJsonSchema"]
    for schema, allowed in ((answer, dialect.ANSWER_KEYWORDS), (tool, dialect.PARAMETER_KEYWORDS)):
        json.dumps(schema, allow_nan=False)
        assert keywords_in(schema) <= allowed
    return answer, tool


def as_argument(annotation, text):
    return Function(tool_taking(annotation)).bind({"x": json.loads(text)})()


UTC = dt.timezone.utc
# A type, JSON that fits it, what must arrive, and JSON that does not fit.
KINDS = [
    (uuid.UUID, f'"{ID}"', uuid.UUID(ID), '"12"'),
    (Path, '"a/b"', Path("a/b"), "1"),
    (os.PathLike, '"a/b"', Path("a/b"), "1"),
    (PurePosixPath, '"a/b"', PurePosixPath("a/b"), "1"),
    (list[None], "[null]", [None], "[0]"),
    (Point, '{"x": 1, "y": 2}', Point(1, 2), '{"x": 1, "y": null}'),
    (pydantic.JsonValue, '{"a": [1]}', {"a": [1]}, "NaN"),
    (Annotated[int, at.Le(3), pydantic.AfterValidator(lambda n: n * 100)], "3", 300, "4"),
    (dt.time, '"09:30:00.5Z"', dt.time(9, 30, 0, 500000, UTC), '"25:00"'),
    (dt.timedelta, '"-P1DT2.5S"', -dt.timedelta(1, 2.5), '"P1M"'),
    (Annotated[dt.datetime, at.Timezone(...)], '"2027-01-01t00:00:00z"', dt.datetime(2027, 1, 1, tzinfo=UTC), '"2027-01-01T00:00:00"'),
    (Annotated[dt.time, at.Timezone(None), Field()], '"09:30:00"', dt.time(9, 30), '"09:30:00Z"'),
    (Annotated[dt.date, at.Gt(dt.date(2027, 1, 1))], '"2027-01-02"', dt.date(2027, 1, 2), '"2027-01-01"'),
    (Sku, '"a"', Sku("a"), "1"),
    (te.LiteralString, '"a"', "a", "1"),
    (Literal["a", None], "null", None, '"b"'),
    (Literal[True], "true", True, "false"),
    (Literal[Size.S], '"s"', Size.S, '"l"'),
    (collections.deque[int], "[1]", collections.deque([1]), "[[]]"),
    (tuple[()], "[]", (), "[1]"),
    (Point, '{"x": 1}', Point(1), '{"x": 1, "y": "2"}'),
    (Box[Size], '{"item": "s", "more": ["l"]}', Box(Size.S, [Size.L]), '{"item": "s", "more": [1]}'),
    (Box, '{"item": 1}', Box(1), "{}"),
    (SizeBox, '{"item": "s"}', SizeBox(Size.S), '{"item": 1}'),
    (Tree[Size], '{"value": "s", "children": [{"value": "l"}]}', Tree(Size.S, [Tree(Size.L, [])]), '{"value": "s", "children": [{"value": 1}]}'),
    (Chain, '{"next": {}}', Chain(Chain(None)), '{"next": 1}'),
    (Seeded, '{"seed": 2}', Seeded(2), '{"seed": 2, "double": 1}'),
    (Lenient, '{"n": 1}', Lenient(n=1), '{"m": 1}'),
    (Loose[Size], '{"a": "s"}', {"a": Size.S}, '{"a": "x"}'),
    (Holder, '{"nested": [1, [2]]}', Holder([1, [2]]), '{"nested": [1, ["a"]]}'),
    (Many[Size], '["s"]', [Size.S], "[1]"),
    (Deep, '{"a": {"b": 1}}', {"a": {"b": 1}}, '{"a": {"b": []}}'),
    (dict[int, str], '{"7": "a"}', {7: "a"}, '{"7": "a", "7.0": "b"}'),
    (dict[Size, int], '{"s": 1}', {Size.S: 1}, '{"x": 1}'),
    (dict[Literal[1, 2], int], '{"1": 1}', {1: 1}, '{"3": 1}'),
    (dict[uuid.UUID, int], f'{{"{ID}": 1}}', {uuid.UUID(ID): 1}, '{"a": 1}'),
    (Annotated[int, at.Interval(gt=0, lt=3), at.Le(9), object()], "2", 2, "3"),
    (Annotated[float | None, at.Gt(0)], "null", None, "0"),
    (Annotated[float, at.MultipleOf(0.1)], "0.3", 0.3, "0.35"),
    (Annotated[Decimal, at.Ge(0.1)], "0.1", Decimal("0.1"), "0.09"),
    (Annotated[str, at.Len(1, 2), at.Predicate(str.islower)], '"ab"', "ab", '"AB"'),
    (Annotated[set[int], at.MinLen(2)], "[1, 2]", {1, 2}, "[1, 1]"),
    (Annotated[int, Field(le=30)], "30", 30, "95"),
    (list[Annotated[str, Field(pattern="^a")]], '["ab"]', ["ab"], '["b"]'),
    (Annotated[str, pydantic.AfterValidator(int)], '"1"', 1, '"a"'),
    (Annotated[dict[Annotated[str, Field(pattern="^a")], Decimal], Field()], '{"a": 1.5}', {"a": Decimal("1.5")}, '{"b": 1}'),
    (pydantic.PositiveInt, "1", 1, "0"),
    (pydantic.JsonValue | Size, "[1]", [1], "NaN"),
    (Limited, "{}", Limited(3), '{"n": 6}'),
    (Pair, '{"from": 1}', Pair(**{"from": 1}), '{"from": 0}'),
    (Strict, '{"size": "s", "due": "2027-02-03", "count": 3.0}', Strict(size=Size.S, due=dt.date(2027, 2, 3), count=3), '{"size": "s", "due": "2027-02-03", "count": "3"}'),
    (list[Pet], '[{"kind": "dog", "weight": 2}]', [Dog(kind="dog", weight=2)], '[{"kind": "rat"}]'),
    (Node, '{"title": "s", "kids": [{"title": "l"}]}', Node(title="s", kids=[Node(title="l", kids=[])]), '{"kids": []}'),
    (Box[Dog], '{"item": {"kind": "dog", "weight": 2}}', Box(Dog(kind="dog", weight=2)), '{"item": {}}'),
    (Order, '{"state": "open"}', Order(Order.State.OPEN, {}), '{"state": "shut"}'),
    (Tally, '{"total": 1}', Tally(1), '{"total": "1"}'),
    (Quiet, '{"a": 1, "b": null}', {"a": 1, "b": None}, '{"b": null}'),
    (Bare, '{"a": [1]}', Bare([1]), "{}"),
    (dict[Literal[True, "a"], int], '{"true": 1}', {True: 1}, '{"True": 1}'),
    (dict[float, int], '{"1.5": 1}', {1.5: 1}, '{"a": 1}'),
    (Annotated[dt.timedelta, at.MultipleOf(DAY)], '"P2D"', 2 * DAY, '"PT1H"'),
    (Annotated[Decimal, at.Le(Decimal("0.3"))], "0.3", Decimal("0.3"), "0.31"),
    (Annotated[int | str, at.Ge(1)], "1", 1, '"a"'),
    (Annotated[dt.time, at.Timezone(UTC)], '"09:30:00Z"', dt.time(9, 30, tzinfo=UTC), '"09:30:00+01:00"'),
    (Annotated[str, pydantic.StringConstraints(pattern="^a")], '"ab"', "ab", '"b"'),
]  # fmt: skip


@pytest.mark.parametrize(("annotation", "good", "expected", "bad"), KINDS)
def test_what_people_write_is_taken_and_checked(annotation, good, expected, bad):
    answer, tool = declared(annotation)
    assert Draft202012Validator(answer).is_valid(json.loads(good))
    assert Draft202012Validator(tool).is_valid({"x": json.loads(good)})
    for arrived in (read(good, annotation), as_argument(annotation, good)):
        assert (type(arrived), repr(arrived)) == (type(expected), repr(expected))
    with pytest.raises(Mismatch, match=r"^the answer"):
        read(bad, annotation)
    with pytest.raises(Mismatch, match=r"^the call\.x"):
        as_argument(annotation, bad)


def with_pydantic(annotation):
    return Annotated[annotation, Field()]


BIG = 2**53 + 1
NUMBERS = [
    (int, "3.0", 3),
    (int, "3e2", 300),
    (int, str(BIG), BIG),
    (int, f"{BIG}.0", Mismatch),
    (int, "1.3112233445566779e+18", Mismatch),
    (int, "-4503599627370497.5", Mismatch),
    (int, "1e999999999", Mismatch),
    (int, "9" * 5000, Mismatch),
    (Literal[3], "3.0", 3),
    (Literal[3], "3.00000000000000000001", Mismatch),
    (float, str(BIG), Mismatch),
    (float, str(10**23), 1e23),
    (float, "0.12345678901234567890", 0.12345678901234568),
    (float, "1e999", Mismatch),
    (float, "1e99999999999999999999", Mismatch),
    (float, "NaN", Mismatch),
    (Any, "[-Infinity]", Mismatch),
    (Any, '{"a": 1E999}', Mismatch),
    (Any, "[1e2]", [100.0]),
    (Decimal, "1.10", Decimal("1.10")),
    (Decimal, "100.0", Decimal("100.0")),
    (Decimal, "1e-400", Decimal("1e-400")),
    (Decimal, "99999999999999.99", Decimal("99999999999999.99")),
    (Decimal, "1e4300", Decimal("1e4300")),
    (Decimal, "1e4301", Mismatch),  # Python would not write out an integer that long.
    (Decimal, "1e-4301", Mismatch),
    (float | int, str(BIG), BIG),
    (float | int, "3", 3),
    (int | float, "3.0", 3.0),
    (float | Decimal, "0.12345678901234567890", Decimal("0.12345678901234567890")),
    (list[float] | list[int], f"[{BIG}]", [BIG]),
    (tuple[str, Decimal | None], '["a", 1.10]', ("a", Decimal("1.10"))),
    (tuple[float, int], f"[{BIG}, 1]", Mismatch),
    (int | None | Decimal, "3.0", Decimal("3.0")),
]


@pytest.mark.parametrize("wrap", [lambda annotation: annotation, with_pydantic])
@pytest.mark.parametrize(("annotation", "text", "expected"), NUMBERS, ids=lambda x: str(x)[:30])
def test_no_number_changes(annotation, text, expected, wrap):
    # Inside a list, pydantic may be given the text as it is.
    for kind, written, value in (
        (annotation, text, expected),
        (list[annotation], f"[{text}]", [expected]),
    ):
        if expected is Mismatch:
            with pytest.raises(Mismatch):
                read(written, wrap(kind))
        else:
            assert repr(read(written, wrap(kind))) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (float, "1e999"),
        (float, "\n  -1e999\n"),
        (Any, '["a", 1e999]'),
        (dict, '{"a": [1e999]}'),
        (tuple[str, float], '["a",1e999]'),
        (list[list[float | None]], "[[null], [1e999]]"),
    ],
)
def test_a_models_numbers_are_checked_wherever_they_stand(annotation, text):
    with pytest.raises(Mismatch, match="out of range"):
        read(f'{{"a":{text}}}', pydantic.create_model("Model", a=(annotation, ...)))


def test_a_tag_says_which_rule_a_number_follows():
    text = '[{"kind": "cat", "weight": 1.3112233445566779e+18}, {"kind": "dog", "weight": 2.0}]'
    cat, dog = read(text, list[Cat | Dog])
    assert (cat.weight, dog.weight) == (Decimal("1.3112233445566779e+18"), 2)
    with pytest.raises(Mismatch, match=r"\[0\]\.weight is too large"):
        read(text.replace("cat", "dog"), list[Cat | Dog])


class Invoice(BaseModel):
    amount: Decimal
    vat: bool


class Transfer(BaseModel):
    amount: int


def test_the_keys_of_an_object_say_which_rule_its_number_follows():
    rounded = "1.3112233445566779e+18"
    assert read(f'{{"amount": {rounded}, "vat": true}}', Transfer | Invoice).vat
    for kind in (Invoice | Transfer, with_pydantic(Invoice | dict[str, int])):
        with pytest.raises(Mismatch, match="amount is too large"):
            read(f'{{"amount": {rounded}}}', kind)


def test_pydantic_chooses_among_its_own_models():
    class Quoted(BaseModel):
        amount: str

    # Alone, the first would take "1" for 1.
    assert read('[{"amount": "1"}]', list[Transfer | Quoted | None]) == [Quoted(amount="1")]


def test_a_model_with_a_schema_of_its_own_is_still_read_as_json():
    class Own(Strict):
        @classmethod
        def model_json_schema(cls):
            return {"type": "object"}

    assert read('{"size": "s", "due": "2027-02-03"}', Own).due == dt.date(2027, 2, 3)


def test_digits_reach_a_tool_over_the_wire(gemini, client):
    def pay(amount: Decimal, cat: Cat):
        return [amount, cat.weight]

    digits = "0.12345678901234567891"
    call = {"name": "pay", "args": {"amount": "N", "cat": {"kind": "cat", "weight": "N"}}}
    text = json.dumps(chunk([{"functionCall": call, "thoughtSignature": "c2ln"}], "STOP"))
    gemini.raw(events(b"data: %b\n\n" % text.replace('"N"', digits).encode()))
    chat = client.chat(FLASH, tools=[pay])
    chat.send("Go")
    assert chat.history[2]["parts"][0]["functionResponse"]["response"] == {"output": [digits] * 2}


def test_an_answer_that_does_not_fit_is_a_schema_error(gemini, client):
    for text, into, cause in (
        ('[{"x": "1"}]', list[Point], r"the answer\[0\].x must be of type integer"),
        ("[1e999]", None, "out of range"),
        ('{"next":' * 600 + "null" + "}" * 600, Chain, "too deeply|not JSON"),
    ):
        gemini.reply(text)
        with pytest.raises(g.SchemaError, match=cause):
            client.generate(FLASH, "Go").json(into)


def test_what_has_no_keyword_is_put_in_words():
    answer, tool = declared(Annotated[str, Field(pattern="^a", description="A code.")])
    assert answer == {"type": "string", "description": "A code. (pattern: ^a)"}
    assert tool["properties"]["x"] == {"type": "string", "description": "A code.", "pattern": "^a"}
    assert declared(Annotated[float, at.Gt(0), at.Unit("m"), te.Doc("Far.")])[0] == {
        "type": "number",
        "minimum": 0,
        "description": "In m. Far. (exclusiveMinimum: 0)",
    }
    assert declared(Cat)[0]["properties"]["kind"]["enum"] == ["cat"]
    assert declared(Node)[0]["$defs"]["Node"]["required"] == ["title"]


def test_the_keywords_are_those_that_google_lists(schema_folder):
    schemas = json.loads((schema_folder / "developer-v1beta.json").read_bytes())["schemas"]
    text = schemas["GenerationConfig"]["properties"]["_responseJsonSchema"]["description"]
    assert all(f"`{keyword}`" in text for keyword in dialect.ANSWER_KEYWORDS)
    more = dialect.PARAMETER_KEYWORDS - dialect.ANSWER_KEYWORDS
    assert more <= schemas["Schema"]["properties"].keys()


def test_a_string_is_never_evaluated_as_a_type():
    with pytest.raises(g.InvalidRequest, match="string is not a type") as refused:
        read("1", "int")
    assert refused.value.option == "response_schema"


def test_a_callers_own_schema_is_sent_unaltered(gemini, client):
    schema = {"type": "object", "properties": {"a": {"const": "x", "default": "x"}}}
    client.generate(FLASH, "Go", response_schema=schema)
    assert gemini.requests[0].body["generationConfig"]["responseJsonSchema"] == schema


@dataclasses.dataclass
class Sum:
    left: "Term"
    op: Literal["+"]


@dataclasses.dataclass
class Product:
    left: "Term"
    op: Literal["*"]


Term = Sum | Product | int


def test_a_cycle_with_no_blank_is_optional_for_google_but_still_required():
    definitions = declared(Sum)[0]["$defs"]
    assert definitions["Sum"]["required"] == ["op"]
    with pytest.raises(Mismatch, match="lacks 'left'"):
        read('{"op": "+"}', Sum)
    # With the tag last, trying each branch in turn would take 2**40 steps.
    assert read('{"left":' * 40 + "1" + ', "op": "*"}' * 40, Product).left.op == "*"


def test_two_models_with_one_name_keep_their_own_schemas():
    def outer(kind):
        inner = pydantic.create_model("Inner", value=(kind, ...))
        return pydantic.create_model("Outer", inner=(inner, ...))

    fits = Draft202012Validator(declared(tuple[outer(int), outer(str)])[0]).is_valid
    number, word = {"inner": {"value": 1}}, {"inner": {"value": "a"}}
    assert [fits([number, word]), fits([word, word]), fits([number, number])] == [
        True,
        False,
        False,
    ]


@dataclasses.dataclass
class Endless(Generic[T]):
    inner: "Endless[list[T]]"


class Meta:
    """What a constraint of msgspec looks like."""

    ge = 0


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Annotated[int, Meta()], "cannot be enforced"),
        (Annotated[int, Meta(), Field(le=1)], "cannot be enforced"),
        (with_pydantic(typing.Callable), "pydantic cannot describe"),
        (Endless[int], "without end"),
        (list["Nowhere"], "Nowhere"),  # noqa: F821
        (bytes, "bytes is not"),
        (type("Version", (tuple,), {}), "Version is not"),
        (te.Self, "Self is not"),
        (with_pydantic(list["Nowhere"]), "Nowhere.* cannot be resolved"),  # noqa: F821
        (Literal[float("inf")], "must be strings or numbers"),
    ],
)
def test_what_cannot_be_enforced_is_refused_before_sending(gemini, client, annotation, cause):
    for options in ({"response_schema": annotation}, {"tools": [tool_taking(annotation)]}):
        with pytest.raises(g.InvalidRequest, match=cause):
            client.generate(FLASH, "Go", **options)
    assert not gemini.requests


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the type statement is new in 3.12")
def test_the_type_statement_and_its_generics():
    names = {"dataclasses": dataclasses, "__name__": __name__}
    exec(
        "type Nest[T] = T | list[Nest[T]]\n"
        "@dataclasses.dataclass\n"
        "class Page[T]:\n"
        "    rows: Nest[T]\n"
        "    last: 'T | None' = None\n",
        names,
    )
    page = read('{"rows": ["s", ["l"]], "last": "s"}', names["Page"][Size])
    assert (page.rows, page.last) == ([Size.S, [Size.L]], Size.S)


def test_pydantic_is_not_needed():
    program = """
import sys, typing, annotated_types, gemini_ref as g
def tool(x: typing.Annotated[int, annotated_types.Le(3)], y: typing.Literal[1]): ...
assert g.tools.declaration(tool)["parametersJsonSchema"]["properties"]["x"]["maximum"] == 3
g.tool_result(g.ToolCall("tool", {}), {"a": (1,)})
assert not [name for name in sys.modules if "pydantic" in name]
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


# Generated types, each with a strategy for JSON that fits it.

SMALL = st.integers(-3, 3)
HALVES = SMALL.map(lambda n: n + 0.5)
WORDS = st.sampled_from(["", "s", "l", "abc"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | SMALL | SMALL.map(float) | HALVES | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)
LEAVES = st.sampled_from(
    [
        (int, st.integers()),
        (float, HALVES),
        (Decimal, HALVES),
        (str, WORDS),
        (bool, st.booleans()),
        (Any, ANY_JSON),
        (Size, st.sampled_from(["s", "l"])),
        (Literal["s", 1, None], st.sampled_from(["s", 1, None])),
        (Annotated[int, at.Gt(-2), at.Lt(2)], st.integers(-1, 1)),
        (Annotated[float, at.Interval(ge=-1, le=1)], st.just(0.5)),
        (Annotated[list[int], at.Len(1, 1)], st.lists(SMALL, min_size=1, max_size=1)),
    ]
)


def record_of(style, first, second):
    fields = {"a": first[0], "b": second[0]}
    if style == "dataclass":
        kind = dataclasses.make_dataclass("Row", [("a", first[0]), ("b", second[0], None)])
    else:
        kind = te.TypedDict("Row", {**fields, "b": te.NotRequired[second[0]]})
    return kind, st.fixed_dictionaries({"a": first[1]}, optional={"b": second[1]})


def containers(inner):
    return st.one_of(
        inner.map(lambda t: (list[t[0]], st.lists(t[1], max_size=2))),
        inner.map(lambda t: (dict[str, t[0]], st.dictionaries(st.sampled_from("ab"), t[1]))),
        inner.map(lambda t: (Optional[t[0]], st.none() | t[1])),  # noqa: UP045
        st.builds(lambda a, b: (Union[a[0], b[0]], a[1] | b[1]), inner, inner),  # noqa: UP007
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1]).map(list)), inner, inner),
        st.builds(record_of, st.sampled_from(["dataclass", "TypedDict"]), inner, inner),
    )


TYPES = st.recursive(LEAVES, containers, max_leaves=4)


def closed(schema):
    """TYPE-1: an object that lists its properties has no others."""
    schema = json.loads(json.dumps(schema))
    for _, part in subschemas.walk(schema):
        if "properties" in part:
            part["additionalProperties"] = False
    return schema


def damaged(data, value):
    """Return the value with one of its parts replaced by any JSON."""
    if isinstance(value, (list, dict)) and value and data.draw(st.integers(0, 3)):
        copy = value.copy()
        key = data.draw(st.sampled_from(list(copy) if type(copy) is dict else range(len(copy))))
        copy[key] = damaged(data, copy[key])
        return copy
    return data.draw(ANY_JSON)


def as_json(value):
    """Undo a conversion. Absent fields default to None here, so None is left out of objects."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, (list, tuple)):
        return [as_json(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


def outcome(action):
    try:
        return [as_json(action())]
    except (Mismatch, pydantic.ValidationError):
        return []


@given(TYPES, st.data())
def test_a_value_arrives_unchanged_exactly_when_jsonschema_takes_it(pair, data):
    annotation, fitting = pair
    answer, tool = declared(annotation)
    good = data.draw(fitting)
    assert Draft202012Validator(answer).is_valid(good)
    for value in (good, damaged(data, good)):
        text = json.dumps(value)
        fits = Draft202012Validator(closed(answer)).is_valid(value)
        assert Draft202012Validator(closed(tool)).is_valid({"x": value}) == fits
        expected = [as_json(value)] if fits else []
        assert outcome(lambda text=text: read(text, annotation)) == expected
        assert outcome(lambda text=text: as_argument(annotation, text)) == expected


@settings(max_examples=settings.default.max_examples // 3)
@given(TYPES, st.data())
def test_a_model_is_read_as_pydantic_reads_it(pair, data):
    model = pydantic.create_model("Model", a=(pair[0], ...))
    good = {"a": data.draw(pair[1])}
    assert Draft202012Validator(declared(model)[0]).is_valid(good)
    for value in (good, damaged(data, good)):
        text = json.dumps(value)
        theirs = outcome(lambda text=text: model.model_validate_json(text))
        ours = outcome(lambda text=text: read(text, model))
        if theirs or not ours:  # We also take 3.0 where only 3 will do for pydantic.
            assert ours == theirs
        assert outcome(lambda text=text: as_argument(model, text)) == ours


@pytest.mark.parametrize(
    "wrap", [lambda kind: kind, lambda kind: Annotated[kind, pydantic.Tag("")]]
)
def test_any_number_arrives_as_itself_or_is_refused(wrap):
    as_decimal, as_int, as_float = (wrap(list[kind]) for kind in (Decimal, int, float))
    wholes = ["0", "-3", *("9" * size for size in (7, 10, 11, 14, 15, 16, 17, 23))]
    fractions = ["", ".0", ".5", ".10"]
    fractions += [f".{digit * size}1" for digit in "09" for size in (1, 3, 5, 6, 9, 17)]
    for parts in itertools.product(wholes, fractions, ["", "e2", "E+17", "e-7", "e-400", "e400"]):
        text = "".join(parts)
        listed = f"[{text}]"
        [exact] = read(listed, as_decimal)
        assert exact == Decimal(text)
        assert parts[2] or str(exact) == str(Decimal(text))
        assert outcome(functools.partial(read, listed, as_int)) in ([], [[exact]]), text
        assert outcome(functools.partial(read, listed, as_float)) in ([], [[float(text)]]), text


def test_a_generic_dataclass_fills_in_the_generic_model_inside_it():
    item = typing.TypeVar("item")

    class Page(pydantic.BaseModel, typing.Generic[item]):
        items: list[item]

    @dataclasses.dataclass
    class Book(typing.Generic[item]):
        pages: list[Page[item]]

    assert read('{"pages": [{"items": [1]}]}', Book[int]).pages[0].items == [1]
    with pytest.raises(Mismatch, match=r"pages\[0\].items\[0\]"):
        read('{"pages": [{"items": ["x"]}]}', Book[int])


def test_a_rounded_argument_does_not_pick_a_large_literal():
    def pick(choice: Literal[2**60, 1e20]):
        return choice

    assert Function(pick).bind({"choice": 1e20})() == 1e20
    with pytest.raises(Mismatch, match="too large"):
        Function(pick).bind({"choice": float(2**60 + 1)})


@pytest.mark.parametrize("wrap", [lambda annotation: annotation, with_pydantic])
@pytest.mark.parametrize("sign", [1, -1])
def test_two_to_the_53_is_the_first_integer_that_may_have_been_rounded(wrap, sign):
    below, boundary = sign * (2**53 - 1), sign * 2**53
    assert repr(read(f"{below}.0", wrap(int))) == repr(as_argument(wrap(int), f"{below}.0"))
    assert repr(read(f"{below}.0", wrap(int))) == repr(below)
    assert read(f"{boundary}", wrap(int)) == read(f"{boundary}", wrap(float)) == boundary
    with pytest.raises(Mismatch, match="too large"):
        read(f"{boundary}.0", wrap(int))
    with pytest.raises(Mismatch, match="too large"):
        as_argument(wrap(int), f"{boundary}.0")


@pytest.mark.parametrize(
    ("extras", "limits"),
    [
        ([at.Gt(1), at.Lt(5)], {"minimum": 2, "maximum": 4}),
        ([at.Gt(-1.5), at.Lt(4.5)], {"minimum": -1, "maximum": 4}),
        ([at.Ge(1), at.Ge(2), at.Le(8), at.Le(9)], {"minimum": 2, "maximum": 8}),
        ([at.Gt(1), at.Gt(2), at.Lt(8), at.Lt(9)], {"minimum": 3, "maximum": 7}),
        ([at.Gt(1), at.Ge(4), at.Lt(9), at.Le(6)], {"minimum": 4, "maximum": 6}),
        ([at.Gt(4), at.Ge(1), at.Lt(7), at.Le(9)], {"minimum": 5, "maximum": 6}),
    ],
)
def test_an_integer_is_declared_with_its_strictest_inclusive_limits(extras, limits):
    for in_order in (extras, extras[::-1]):
        assert declared(Annotated[(int, *in_order)])[0] == {"type": "integer", **limits}


def test_the_stricter_of_two_lengths_is_declared():
    for first, second in itertools.permutations([at.Len(1, 5), at.Len(2, 9)]):
        schema = declared(Annotated[list[int], first, second])[0]
        assert (schema["minItems"], schema["maxItems"]) == (2, 5)


def test_a_union_keeps_its_order():
    day = '"2027-01-31"'
    assert read(day, dt.date | str) == dt.date(2027, 1, 31)
    assert read(day, str | dt.date) == "2027-01-31"
    assert [each["type"] for each in describe(int | str).schema["anyOf"]] == ["integer", "string"]
    assert [each["type"] for each in describe(str | int).schema["anyOf"]] == ["string", "integer"]
    assert [type(read("0.5", kind)) for kind in (float | Decimal, Decimal | float)] == [
        float,
        Decimal,
    ]
    assert type(read("1", int | Literal[Level.LOW])) is int
    assert read("1", Literal[Level.LOW] | int) is Level.LOW


class Level(enum.Enum):
    LOW = 1


def test_a_validator_runs_once_also_on_an_answer_that_does_not_fit():
    seen = []

    class Row(BaseModel):
        name: Annotated[str, pydantic.AfterValidator(seen.append)]
        n: int

    with pytest.raises(Mismatch, match=r"answer\.n "):
        read('{"name": "a", "n": "x"}', Row)
    assert seen == ["a"]
    with pytest.raises(Mismatch, match="the answer is not JSON"):
        read('{"name": ', Row)


NUMBER_TEXTS = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "-"]),
    st.sampled_from([0, 3, 10**9, 10**10 - 1, 10**10, 2**52, 2**53 + 1]),
    st.sampled_from(["", ".0", ".5", ".50", ".1234567", ".0000001", ".9999999", ".5" + "1" * 18])
    | st.builds(lambda run, size: f".{run * size}1", st.sampled_from("09"), st.integers(4, 18)),
    st.sampled_from(["", "", "", "e0", "E+2", "e-07", "e-400", "e400"]),
)
NUMBER_TYPES = [int, float, Decimal, Any, pydantic.StrictInt, Literal[3], Level, int | float]
ROWS = [pydantic.create_model("Row", n=(list[kind], ...)) for kind in NUMBER_TYPES]


@given(NUMBER_TEXTS, st.sampled_from(["{}", " {} ", "3,{}", "3,\n\t{}"]))
def test_an_answer_is_the_same_whether_or_not_its_numbers_are_mended(number, layout):
    def result(text, row):
        try:
            return repr(read(text, row))
        except Mismatch:
            return None

    text = f'{{"n":[{layout.format(number)}]'
    for row in ROWS:  # The word NaN, under a key that is passed over, makes it mend.
        assert result(text + "}", row) == result(text + ',"x":"NaN"}', row), row.model_fields


def test_numpys_numbers_are_numbers():
    np = pytest.importorskip("numpy")
    limited = Annotated[int, at.Le(np.int64(5)), at.MultipleOf(np.int32(2))]
    listed = Literal[tuple(np.unique([1, 2]))] | Literal[tuple(np.unique(["a"]))]
    schema = g.tools.declaration(tool_taking(limited, np.int64(4)))["parametersJsonSchema"]
    assert json.loads(json.dumps(schema))["properties"]["x"].items() >= {
        ("maximum", 5),
        ("default", 4),
    }
    assert json.dumps([each["enum"] for each in declared(listed)[0]["anyOf"]]) == '[[1, 2], ["a"]]'
    assert repr(Function(tool_taking(limited)).bind({"x": np.int64(4)})()) == "4"
    assert declared(Annotated[int, Field(le=np.int64(5))])[0]["maximum"] == 5
    assert read("2", {"maximum": np.float32(2.5), "enum": [np.int64(2)]}) == 2
    with pytest.raises(Mismatch, match=r"at most 2\.5"):
        read("3", {"maximum": np.float32(2.5)})

    def untyped(scale=np.float64(0.5)): ...  # noqa: B008

    assert g.tools.declaration(untyped)["parametersJsonSchema"]["properties"] == {
        "scale": {"type": "number", "default": 0.5}
    }


def test_a_boolean_that_must_be_true_says_so():
    assert declared(Literal[True])[0] == {"type": "boolean", "description": "Must be true."}


def test_a_decimal_with_many_digits_is_not_taken_for_the_string_beside_it():
    assert read("1.50", with_pydantic(Decimal | str)) == Decimal("1.5")
    with pytest.raises(Mismatch, match="write it as a string"):
        read("0.12345678901234567890", with_pydantic(Decimal | str))


@pytest.mark.parametrize("kind", [te.TypedDict("Empty", {}), {"additionalProperties": False}])
@pytest.mark.parametrize(("count", "rest"), [(8, []), (9, ["and more"]), (99, ["and more"])])
def test_only_the_first_eight_problems_are_told(kind, count, rest):
    with pytest.raises(Mismatch) as raised:
        read(json.dumps({f"k{n}": n for n in range(count)}), kind)
    told = str(raised.value).split("; ")
    assert "k7" in told[7] and told[8:] == rest


@pytest.mark.parametrize(
    ("annotation", "text", "problem"),
    [
        (dict[str, tuple[int, Decimal]], '{"a b": [1, "2"]}', "['a b'][1] must be of type number"),
        (Literal["é", "ö"], '"e"', ' must be one of ["é", "ö"]'),
        (Literal[tuple(range(20))], "-1", f" must be one of {[*range(20)]}"),
        (Literal[tuple(range(23))], "-1", f" must be one of {[*range(20)]} or the 3 others"),
    ],
)
def test_a_problem_says_where_it_is_and_what_would_fit(annotation, text, problem):
    with pytest.raises(Mismatch) as raised:
        read(text, annotation)
    assert str(raised.value) == f"the answer{problem}"


def test_the_numbers_in_a_models_dict_are_kept():
    assert repr(read('{"a": 1.10}', with_pydantic(dict[str, Decimal]))) == "{'a': Decimal('1.10')}"
    with pytest.raises(Mismatch, match="too large"):
        read('{"a": 1e18}', with_pydantic(dict[str, int]))


@dataclasses.dataclass
class Account:
    balance: Decimal
    parts: list["Account"]


def test_a_type_whose_blanks_are_filled_in_keeps_its_digits():
    assert repr(read('{"balance": 1.10}', Account)) == repr(Account(Decimal("1.10"), []))


def test_numbers_that_validators_made_go_by_the_order_of_the_union():
    whole, real = (Annotated[str, pydantic.AfterValidator(kind)] for kind in (int, float))
    assert [repr(read('"1"', kind)) for kind in (whole | real, real | whole)] == ["1", "1.0"]
