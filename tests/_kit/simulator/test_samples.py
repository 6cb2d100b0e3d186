"""A stock answer fits its schema, by the judgement of jsonschema and of pydantic."""

import datetime
import decimal
import enum
import json
import re
import uuid
from typing import Annotated, Literal

import annotated_types as at
import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FLASH

from gemini_ref._kit.simulator.samples import sample
from gemini_ref._kit.simulator.server import Refusal
from gemini_ref._schema.checker import Checker

PATTERNS = {
    r"^[A-Z]{3}-\d+$": "ABC-12",
    r"^(cat|dog)s?$": "dogs",
    r"^[^\W\d]\S*@\w+\.(?:com|org)$": "a@b.org",
    r"(?=.*\d)^(.)\1[^a]$": "xx1",
    r"end$": "the end",
    r"^(?!^[-+.]*$)[+-]?0*\d{0,3}\.?\d{0,2}$": "1.25",
}


def some(draw, **keywords):
    return {name: value for name, value in keywords.items() if draw(st.booleans())}


def around(draw, size, unit):
    slack = st.integers(0, 3)
    return some(
        draw, **{f"min{unit}": max(size - draw(slack), 0), f"max{unit}": size + draw(slack)}
    )


# Each strategy gives a schema with a witness, so that it is known that something fits.


@st.composite
def numbers(draw):
    kind = draw(st.sampled_from(["integer", "number"]))
    step = draw(st.sampled_from([1, 7, 1000] if kind == "integer" else [0.25, 2, 2.0**-20]))
    value = step * draw(st.integers(-500, 500))
    gap = st.sampled_from([step, 0.001, 0.5, 10**6])
    limits = some(
        draw,
        minimum=value - draw(gap | st.just(0)),
        maximum=value + draw(gap | st.just(0)),
        exclusiveMinimum=value - draw(gap),
        exclusiveMaximum=value + draw(gap),
        multipleOf=step,
    )
    return {"type": kind, **limits}, value


@st.composite
def strings(draw):
    pattern, value = draw(st.sampled_from([("", ""), ("", "a" * 30), *PATTERNS.items()]))
    schema = {"type": "string", **around(draw, len(value), "Length")}
    return {**schema, "pattern": pattern} if pattern else schema, value


@st.composite
def constants(draw):
    value = draw(st.sampled_from([0, "", "b", False, None, [1], {"a": 1}]))
    plain = [{}, True, {"const": value}, {"enum": [value, 3]}]
    if value is None or value is False:
        plain.append({"type": ["null", "boolean"]})
    return draw(st.sampled_from(plain)), value


@st.composite
def compounds(draw, inner):
    (first, value), (second, other) = draw(inner), draw(inner)
    count = draw(st.integers(0, 4))
    pair = {"a": value, "b": other}
    properties = {"type": "object", "properties": {"a": first, "b": second, "never": False}}
    properties |= some(draw, required=["b"], additionalProperties=False)
    options = [
        ({"type": "array", "items": first, **around(draw, count, "Items")}, [value] * count),
        ({"prefixItems": [first, second], "items": False, "minItems": 2}, [value, other]),
        ({**properties, **around(draw, 2, "Properties")}, pair),
        (
            {"additionalProperties": first, "required": ["a"], "minProperties": 2},
            {"a": value, "b": value},
        ),
        ({"anyOf": [False, first, second]}, value),
        ({"allOf": [{"required": ["a"], "properties": {"a": first}}, properties]}, pair),
    ]
    return draw(st.sampled_from(options))


SCHEMAS = st.recursive(numbers() | strings() | constants(), compounds, max_leaves=6)


@settings(max_examples=settings().max_examples // 2)
@given(SCHEMAS, SCHEMAS)
def test_a_sample_fits_any_schema_that_can_be_met(case, other):
    schema, witness = case
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(witness)
    validator.validate(json.loads(json.dumps(sample(schema))))
    assert (not Checker(schema).problems(other[1])) == validator.is_valid(other[1])


NODE = {"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "required": ["next"]}
UNIQUE = {"type": "array", "uniqueItems": True, "minItems": 3}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", **NODE},
        {"type": "object", "properties": {name: {"$ref": "#"} for name in "abcdefgh"}},
        {"$ref": "#/$defs/a~1b/anyOf/0", "$defs": {"a/b": {"anyOf": [{"type": "integer"}]}}},
        {"$ref": "#word", "minLength": 20, "$defs": {"a": {"$anchor": "word", "type": "string"}}},
        {"oneOf": [{"type": "integer"}, {"type": "number"}]},
        {
            "$ref": "#/$defs/a",
            "$defs": {
                name: {"properties": {each: {"$ref": f"#/$defs/{each}"} for each in "abcdefghij"}}
                for name in "abcdefghij"
            },
        },
        {"allOf": [{"type": "integer", "minimum": 5, "maximum": 99}, {"minimum": 9, "maximum": 9}]},
        {"allOf": [{"anyOf": [{"const": 1}, {"const": 2}]}, {"anyOf": [{"const": 2}]}]},
        {
            "allOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}],
            "$defs": {name: {"type": "object", "required": [name]} for name in "ab"},
        },
        {"type": "string", "pattern": r"^(?=.*[A-Z])(?=.*\d)(?=.*\W).{8,}$"},
        {"type": "integer", "not": {"const": 1}, "if": {"const": 2}, "then": False},
        {"type": "integer", "enum": ["a", 2.0]},
        {"type": "integer", "multipleOf": 1.5},
        {"type": "string", "pattern": r"^([a-z]{3})-\1$"},
        {
            "allOf": [
                {"properties": {"a": {"const": 7}, "b": {"minimum": 900}}, "required": ["a", "b"]},
                {"type": "object", "properties": {"b": {"type": "integer"}}},
            ]
        },
        {"type": "number", "multipleOf": 0.1, "minimum": 0.3},
        {"type": "array", "items": {"type": "integer"}, "contains": {"minimum": 3}},
        {"type": "array", "items": {"type": "string"}, "contains": {}, "minContains": 2},
        {**UNIQUE, "contains": {"type": "integer", "minimum": 50}, "minContains": 4},
        {"type": "array", "prefixItems": [{"const": 1}], "items": False, "contains": {"const": 1}},
        {"properties": {"a": {}}, "dependentSchemas": {"a": {"required": ["b"]}}},
        {"properties": {"a": {"type": "integer"}}, "unevaluatedProperties": False},
        {"type": "object", "propertyNames": {"enum": ["x", "y"]}, "minProperties": 2},
        {"type": "object", "patternProperties": {"^n": {"type": "null"}}, "required": ["name"]},
        {"properties": {"a": {}}, "dependentRequired": {"a": ["b"]}},
        {**UNIQUE, "items": {"type": "string", "maxLength": 1}},
        {**UNIQUE, "items": {"type": "string", "pattern": "^[a-f]{2}$"}},
        {**UNIQUE, "items": {"type": "array", "items": {"type": "integer"}}},
        {**UNIQUE, "items": {"properties": {"a": {"type": "integer"}}, "required": ["a"]}},
        {**UNIQUE, "items": {"type": "object", "additionalProperties": {"type": "null"}}},
    ],
)
def test_awkward_schemas(schema):
    value = sample(schema)
    jsonschema.validate(value, schema)
    assert len(json.dumps(value)) < 20_000


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no value"),
        ({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no value"),
        ({"type": "array", "minItems": 10**9}, "no value"),
        ({"type": "string", "minLength": 10**9}, "no value"),
        ({"type": "string", "pattern": "^a{99999999}$"}, "too long"),
        (
            {"minItems": 999, "items": {"minItems": 999, "type": "array"}, "type": "array"},
            "too large",
        ),
        ({"$ref": "#/$defs/none"}, "nothing is at"),
        ({"$ref": "other.json"}, "nothing is named"),
        ({"type": "string", "pattern": "("}, "cannot make"),
    ],
)
def test_where_nothing_fits_it_says_so(schema, cause):
    with pytest.raises(Refusal, match=cause):
        sample(schema)


class Colour(enum.IntEnum):
    RED = 3


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    kittens: list["Cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


class Everything(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    share: Annotated[float, pydantic.Field(gt=0, lt=1)]
    code: Annotated[str, pydantic.Field(pattern=r"^[A-Z]{2}\d{4}$")]
    tags: Annotated[set[str], pydantic.Field(min_length=2)]
    price: Annotated[decimal.Decimal, pydantic.Field(max_digits=4, decimal_places=2)]
    times: tuple[datetime.date, datetime.datetime, datetime.time, datetime.timedelta]
    names: tuple[uuid.UUID, pydantic.UUID4, pydantic.HttpUrl, Colour]
    counts: dict[str, int]


def test_the_stock_answer_for_a_model_is_an_instance_of_it(client):
    answer = client.generate(FLASH, "Go", response_schema=Everything).json(Everything)
    assert answer.pet.kittens and re.fullmatch("[A-Z]{2}[0-9]{4}", answer.code)


def test_googles_own_forms_of_a_schema(post):
    def text(**config):
        answer = post({"generationConfig": config}).json()
        return answer["candidates"][0]["content"]["parts"][0]["text"]

    number = {"type": "integer", "format": "enum", "enum": ["7"], "nullable": True}
    openapi = {"type": "array", "minItems": "2", "items": number}
    assert text(responseMimeType="application/json", responseSchema=openapi) == "[7, 7]"
    choice = {"type": "STRING", "enum": ["up", "down"]}
    assert text(responseMimeType="text/x.enum", responseSchema=choice) == "up"
    current = {"text": {"mimeType": "APPLICATION_JSON", "schema": {"type": "boolean"}}}
    assert text(responseFormat=current) == "true"


def test_a_function_whose_arguments_cannot_be_made_up_is_not_called(post):
    schema = {"properties": {"a": {"type": "string", "pattern": r"\p{L}"}}}
    body = {"tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": schema}]}]}
    assert "text" in post(body).json()["candidates"][0]["content"]["parts"][0]
    assert post({**body, "toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}).status == 400


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[set[str], at.MinLen(3)],
        Annotated[dict[int, str], at.MinLen(3)],
        Annotated[list[decimal.Decimal], pydantic.Field(min_length=3)],
        Annotated[set[int], pydantic.Field(min_length=200)],
        Annotated[str, pydantic.Field(pattern="^(é|è)[一-龥]{3}$")],
        Annotated[str, pydantic.Field(pattern="^(ab)+$", min_length=5)],
        Annotated[str, pydantic.Field(pattern="end$", min_length=9)],
        Annotated[int, pydantic.Field(multiple_of=7, lt=-3)],
    ],
    ids=ascii,
)
def test_the_stock_answer_keeps_the_limits_of_a_type(client, kind):
    assert client.generate(FLASH, "Go", response_schema=kind).json(kind)


@pytest.mark.parametrize(
    ("tools", "kinds"),
    [
        ([], []),
        ([{"codeExecution": {}}, {"googleSearch": {}}], ["web"]),
        ([{"fileSearch": {"fileSearchStoreNames": ["fileSearchStores/a"]}}], ["retrievedContext"]),
    ],
)
def test_the_stock_text_cites_a_source_only_for_a_tool_that_finds_one(post, tools, kinds):
    [candidate] = post({"tools": tools}).json()["candidates"]
    sources = candidate.get("groundingMetadata", {}).get("groundingChunks", [])
    assert [kind for source in sources for kind in source] == kinds


def test_a_sample_is_the_natural_one_with_all_that_is_optional():
    fields = {
        "a": {"type": ["null", "integer"]},
        "b": {"type": "array", "items": {"type": "number"}},
        "c": {"type": "string", "format": "date"},
        "d": {"type": "boolean"},
        "e": {"type": "string", "pattern": r"^[A-Z]\d$"},
        "f": {"type": "array", "maxItems": 0},
        "g": {"allOf": [{"type": "integer", "minimum": 500}, {"minimum": 1}]},
        "h": {"allOf": [{"type": "integer", "maximum": -500}, {"maximum": 1}]},
    }
    values = [1, [1.5], "2026-01-01", True, "A0", [], 500, -500]
    assert sample({"properties": fields, "required": ["d"]}) == dict(
        zip(fields, values, strict=True)
    )
