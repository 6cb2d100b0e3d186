"""TYPE-3 and TYPE-4: the whole schema that Google is sent for a type."""

import dataclasses
import datetime as dt
import enum
import math
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Optional
from uuid import UUID

import annotated_types as at
import pydantic
import pytest
from pydantic import Field
from support import FLASH

import gemini_ref as g

INTEGER, STRING, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
OBJECT = {"type": "object"}


@pytest.fixture
def sent(gemini, client):
    def sent(annotation):
        gemini.reply("0")
        client.generate(FLASH, "Go", response_schema=annotation)
        return gemini.requests[-1].body["generationConfig"]["responseJsonSchema"]

    return sent


def describing_itself(schema):
    return type("Own", (), {"model_json_schema": staticmethod(lambda: schema)})


def described(schema, description):
    return {**schema, "description": description}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def test_a_constraint_is_a_keyword_or_else_a_sentence(sent):
    moment, clock = ({**STRING, "format": form} for form in ("date-time", "time"))
    for annotation, schema in [
        (Path, STRING),
        (UUID, {**STRING, "format": "uuid"}),
        (Annotated[dt.datetime, at.Timezone(...)], described(moment, "Must have a time zone.")),
        (Annotated[dt.time, at.Timezone(None)], described(clock, "Must have no time zone.")),
        (
            Annotated[str, at.Predicate(str.islower), "A tag."],
            described(STRING, "A tag. Must pass the check islower."),
        ),
        (Annotated[int | None, at.Ge(1)], {"anyOf": [{**INTEGER, "minimum": 1}, NULL]}),
        (Annotated[Decimal, at.Le(Decimal("0.5"))], {"type": "number", "maximum": 0.5}),
        (Annotated[float, at.Le(math.inf)], {"type": "number"}),
        (Annotated[Decimal, Field()], {"anyOf": [{"type": "number"}, STRING]}),
    ]:
        assert sent(annotation) == schema


def test_what_google_has_no_keyword_for_is_rewritten(sent):
    for own, schema in [
        ({"allOf": [INTEGER]}, {"anyOf": [INTEGER]}),
        ({"enum": [None]}, NULL),
        (
            {"examples": ["é"], "default": None, "readOnly": True},
            described({}, '(examples: ["é"])'),
        ),
    ]:
        assert sent(describing_itself(own)) == schema


def test_the_keys_of_a_dict_are_listed_where_they_are_few(sent):
    def only(*keys):
        properties = dict.fromkeys(keys, INTEGER)
        return {**OBJECT, "properties": properties, "additionalProperties": False}

    any_key = {**OBJECT, "additionalProperties": INTEGER}
    assert sent(dict[str, int]) == any_key
    assert sent(dict) == OBJECT
    assert sent(dict[Literal["a", "b"], int]) == only("a", "b")
    assert sent(dict[Literal["a", 1, None], int]) == only("a", "1", "null")
    coded = sent(Annotated[dict[Annotated[str, Field(pattern="^a")], int], Field()])
    assert "pattern: ^a" in coded.pop("description") and coded == any_key


def test_only_a_default_that_is_a_string_a_number_or_a_boolean_is_declared():
    def find(a: int = 1, b: int | None = None, c: tuple[int, ...] = (1,)): ...

    properties = g.tools.declaration(find)["parametersJsonSchema"]["properties"]
    assert [name for name, schema in properties.items() if "default" in schema] == ["a"]


class Size(enum.Enum):
    S = "s"


def test_a_parameter_with_a_field_brings_its_definitions():
    def order(sizes: list[Size] = Field(max_length=2)): ...  # noqa: B008

    schema = g.tools.declaration(order)["parametersJsonSchema"]
    assert schema["properties"] == {"sizes": {"type": "array", "items": ref("Size"), "maxItems": 2}}
    assert schema["$defs"]["Size"]["enum"] == ["s"]


def test_a_class_that_is_used_twice_is_written_out_twice(sent):
    point = dataclasses.make_dataclass("Point", [("x", int)])
    schema = sent(tuple[point, point])
    assert schema["prefixItems"] == [sent(point)] * 2 and "$defs" not in schema


def test_definitions_that_share_a_name_are_kept_apart(sent):
    def node(field):
        return dataclasses.make_dataclass("Node", [(field, list["Node"])])  # noqa: F821

    schema = sent(tuple[node("a"), node("b"), node("c")])
    assert schema["prefixItems"] == [ref("Node"), ref("Node2"), ref("Node3")]
    assert schema["$defs"]["Node3"]["properties"] == {"c": {"type": "array", "items": ref("Node3")}}

    first = describing_itself({**ref("A"), "$defs": {"A": INTEGER}})
    second = describing_itself({"anyOf": [ref("A"), ref("A_")], "$defs": {"A": STRING, "A_": NULL}})
    schema = sent(tuple[first, second])
    assert schema["prefixItems"] == [ref("A"), {"anyOf": [ref("A_2"), ref("A_")]}]
    assert schema["$defs"] == {"A": INTEGER, "A_2": STRING, "A_": NULL}


class Author(pydantic.BaseModel):
    latest: "Book"


class Book(pydantic.BaseModel):
    authors: list[Author]


class Boss(pydantic.BaseModel):
    deputy: Optional["Deputy"] = None


class Deputy(pydantic.BaseModel):
    boss: Boss


def test_a_cycle_is_opened_once_and_where_a_blank_can_stand_in(sent):
    def required(kind):
        return {name: each.get("required", []) for name, each in sent(kind)["$defs"].items()}

    assert required(Author) == {"Author": ["latest"], "Book": []}
    assert required(Boss) == {"Boss": [], "Deputy": ["boss"]}  # This one is open as it is.


@dataclasses.dataclass
class Folder:
    inside: "list[Folder] | None"


@dataclasses.dataclass
class Quote:
    source: "Quote | str"


def test_null_is_the_first_blank_and_a_field_with_none_is_asked_for(gemini, client, sent):
    assert sent(Quote)["$defs"]["Quote"]["properties"]["source"] == {
        "anyOf": [ref("Quote"), STRING],
        "description": "Always give this.",
    }
    gemini.reply("{}")
    reply = client.generate(FLASH, "Go")
    assert reply.json(Folder) == Folder(None)
    with pytest.raises(g.SchemaError, match="lacks 'source'"):
        reply.json(Quote)
