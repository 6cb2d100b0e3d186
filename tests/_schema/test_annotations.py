"""An annotation means what it meant where it was written: as text, inherited, or generic."""

import dataclasses
import sys
import types
from typing import Annotated, Generic, Optional, TypeVar

import annotated_types as at
import pytest
import typing_extensions as te
from pydantic import Field

import gemini_ref as g

T = TypeVar("T")
INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def schema_of(annotation):
    def tool(x: annotation): ...

    return g.tools.declaration(tool)["parametersJsonSchema"]["properties"]["x"]


def record(required, **properties):
    return {"type": "object", "properties": properties, "required": required}


def array(items):
    return {"type": "array", "items": items}


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class Point:
    x: int


def test_text_inside_brackets_is_evaluated_with_its_constraints():
    assert schema_of(list["Point"]) == array(record(["x"], x=INTEGER))
    limited = array({**INTEGER, "maximum": 3})
    assert schema_of(Box[list["Annotated[int, at.Le(3)]"]]) == record(["item"], item=limited)


def test_a_description_is_not_evaluated():
    assert schema_of(Annotated[int, "How many.", Field()])["description"] == "How many."


def test_text_can_name_a_type_parameter():
    rows = te.TypeAliasType("Rows", "list[Own]", type_params=(TypeVar("Own"),))  # noqa: F821
    assert schema_of(rows[int]) == array(INTEGER)


def test_inherited_text_is_read_in_the_module_that_wrote_it(monkeypatch):
    other = types.ModuleType("other")
    monkeypatch.setitem(sys.modules, "other", other)
    exec("import typing\nId = int\nclass Base(typing.TypedDict):\n    id: 'Id'", vars(other))

    class Child(other.Base):
        name: str

    assert schema_of(Child) == record(["id", "name"], id=INTEGER, name=STRING)


def test_a_typed_dict_fills_in_its_bases_variables_and_may_narrow_a_key():
    class Page(te.TypedDict, Generic[T]):
        rows: list[T]
        cursor: te.ReadOnly[int | str]

    class Numbers(Page[int]):
        cursor: str

    assert schema_of(Numbers) == record(["rows", "cursor"], rows=array(INTEGER), cursor=STRING)


def test_a_key_with_a_field_keeps_its_alias_and_need_not_be_required():
    class Mail(te.TypedDict):
        to: str
        sender: te.NotRequired[Annotated[str, Field(alias="from")]]

    assert schema_of(Mail) == record(["to"], **{"to": STRING, "from": STRING})


def test_self_is_the_class_that_inherits_it():
    @dataclasses.dataclass
    class Link:
        next: Optional[te.Self]  # noqa: UP045

    @dataclasses.dataclass
    class Named(Link):
        name: str

    def tool(x: Named): ...

    assert list(g.tools.declaration(tool)["parametersJsonSchema"]["$defs"]) == ["Named"]


def test_the_fields_of_a_dataclass_are_what_its_constructor_takes():
    class Mixin:
        x: str  # It is no dataclass, so this is no field.

    @dataclasses.dataclass
    class Salted(Mixin, Point):
        salt: dataclasses.InitVar[str]

    @dataclasses.dataclass(init=False)
    class Lenient:
        n: int
        tags: list[str] = dataclasses.field(default_factory=list)

        def __init__(self, **fields): ...

    assert schema_of(Salted) == record(["x", "salt"], x=INTEGER, salt=STRING)
    assert schema_of(Lenient) == record(["n"], n=INTEGER, tags=array(STRING))


def test_a_constructors_text_is_read_in_its_module():
    class Built:
        def __init__(self, at: "Point"): ...

    class Made:
        def __new__(cls, at: "Point"): ...

    for kind in (Built, Made):
        schema = g.tools.declaration(kind)["parametersJsonSchema"]
        assert schema == record(["at"], at=record(["x"], x=INTEGER))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a starred type is new in 3.11")
def test_a_tuple_with_a_starred_part_is_refused():
    with pytest.raises(g.InvalidRequest, match="starred part"):
        schema_of(tuple[(int, *tuple[str, ...])])


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="pydantic 1 does not run on 3.14")
def test_pydantic_1_is_refused_since_its_limits_would_be_dropped():
    from pydantic import v1

    def limited(n: int = v1.Field(le=3)): ...

    with pytest.raises(g.InvalidRequest, match="Field of pydantic 1"):
        g.tools.declaration(limited)
    for kind in (v1.create_model("Old", n=(int, ...)), v1.conint(le=3)):
        with pytest.raises(g.InvalidRequest, match="a model of pydantic 2"):
            schema_of(kind)
