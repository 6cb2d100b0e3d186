"""TYPE-7, TYPE-9 and TYPE-10: every kind of callable as a tool, and the cache of declarations."""

import asyncio
import dataclasses
import datetime
import functools
import gc
import inspect
import subprocess
import sys
import types
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal, NamedTuple

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

import gemini_ref as g
from gemini_ref._schema.answers import read_answer as read
from gemini_ref._schema.describer import describe
from gemini_ref._schema.functions import Function
from gemini_ref._schema.mismatch import Mismatch


def properties(tool):
    return g.tools.declaration(tool)["parametersJsonSchema"]["properties"]


def run(tool, **args):
    return Function(tool).bind(args)()


def test_a_field_as_a_default_gives_its_default_its_alias_and_its_limits():
    def find(
        query: str = Field(min_length=2, description="Words."),
        sender: str = Field("me", alias="from"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        limit: Annotated[int, Field(le=9), "How many."] = 5,
    ):
        return [query, sender, tags, limit]

    assert g.tools.declaration(find)["parametersJsonSchema"]["required"] == ["query"]
    assert properties(find)["from"] == {"type": "string", "default": "me"}
    assert properties(find)["limit"]["description"] == "How many."
    assert run(find, query="ab", limit=None, tags=None) == ["ab", "me", [], 5]
    assert run(find, **{"query": "ab", "from": "you"})[1] == "you"
    assert run(find, query="ab")[2] is not run(find, query="ab")[2]
    for args, cause in (
        ({}, "the call lacks 'query'"),
        ({"query": "a"}, "the call.query is not valid: String should"),
        ({"query": "ab", "from": 1}, "the call.from is not valid"),
        ({"query": "ab", "limit": 10}, "the call.limit is not valid"),
    ):
        with pytest.raises(Mismatch, match=cause):
            run(find, **args)


def test_null_means_the_default_unless_the_type_takes_it():
    def search(query: str, limit: int = 5, page: int | None = 1):
        return [limit, page]

    assert run(search, query="a", limit=None, page=None) == [5, None]
    with pytest.raises(Mismatch, match="query must be"):
        run(search, query=None)


@pytest.mark.parametrize("error", [ValueError("hunter2"), OSError("hunter2"), g.ToolError("odd")])
def test_a_check_of_the_applications_own_tells_the_model_only_a_tool_errors_text(error):
    def fail(_):
        raise error

    checked = dataclasses.make_dataclass("Checked", [], namespace={"__post_init__": fail})
    for annotation in (checked, Annotated[dict, pydantic.AfterValidator(fail)], checked | None):

        def tool(x: annotation): ...

        with pytest.raises(Mismatch) as told:
            run(tool, x={})
        assert "hunter2" not in str(told.value)
        assert ("odd" if type(error) is g.ToolError else type(error).__name__) in str(told.value)
        with pytest.raises(Mismatch, match=str(error)):  # The application may know it all.
            read("{}", annotation)


def query(db: "Connection", table: str, where: str) -> "list[Row]":  # noqa: F821
    """Query a table."""
    return [db, table, where]


def passing_through(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@functools.wraps(query)
def injecting(where):
    return query("db", "t", where)


@functools.wraps(query)
def resigned(**kwargs):
    return query("db", "t", **kwargs)


resigned.__signature__ = inspect.signature(lambda where="": None)


class Base:
    def find(self, where):
        """Query a table."""


class Table(Base):
    def __call__(self, where: str):
        """Query a table."""
        return ["db", "t", where]

    def find(self, where: str):
        return self(where)

    @classmethod
    @passing_through
    def of_class(cls, where: str):
        """Query a table."""
        return cls()(where)


async def slowly(where: str):
    """Query a table."""
    return ["db", "t", where]


def named(tool, name):
    tool.__name__ = name
    return tool


BOUND = functools.partial(query, "db", table="t")


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (BOUND, "query"),
        (named(functools.partial(query, "db", "t"), "orders"), "orders"),
        (functools.partial(named(functools.partial(query, "db"), "inner"), "t"), "inner"),
        (functools.update_wrapper(functools.partial(query, "db", "t"), query), "query"),
        (functools.partial(functools.cache(passing_through(query)), "db", "t"), "query"),
        (g.tools.manual(BOUND), "query"),
        (injecting, "query"),
        (resigned, "query"),
        (functools.wraps(slowly)(lambda **kwargs: asyncio.run(slowly(**kwargs))), "slowly"),
        (Table(), "Table"),
        (named(Table(), "orders"), "orders"),
        (Table().find, "find"),
        (Table.of_class, "of_class"),
    ],
)
def test_the_model_sees_only_what_is_left_to_fill_in(tool, name):
    declared = g.tools.declaration(tool)
    assert (declared["name"], declared["description"]) == (name, "Query a table.")
    assert list(properties(tool)) == ["where"]
    assert run(tool, where="w") == ["db", "t", "w"]
    with pytest.raises(Mismatch, match="unknown 'table'"):
        run(tool, where="w", table="secrets")


def test_a_docstring_that_python_made_up_is_not_sent():
    @dataclasses.dataclass
    class Search:
        key: str = "a secret"

        def __call__(self, words: str):
            """Search.

            Args:
                words: What to find.
            """

    assert g.tools.declaration(Search())["description"] == "Search."
    Search.__doc__ = "The shop."
    assert g.tools.declaration(Search())["description"] == "The shop."
    assert properties(Search())["words"]["description"] == "What to find."
    Search.__call__.__doc__ = ":param words: Some words."
    assert properties(Search())["words"]["description"] == "Some words."


@pytest.mark.parametrize(
    "decorate",
    [
        functools.singledispatch,
        lambda f: functools.wraps(f)(lambda *args: f(*args)),
        lambda f: functools.wraps(f)(lambda **kwargs: f(**kwargs)),
        lambda f: functools.wraps(f)(lambda first, *args, **kwargs: f(first, *args, **kwargs)),
        lambda f: passing_through(functools.singledispatch(f)),
        pydantic.validate_call,
    ],
)
def test_a_decorator_is_called_in_a_way_that_it_takes(decorate):
    def three(a: int, b: int = Field(2), c: int = 3):
        return a, b, c

    assert run(decorate(three), a=1, c=5) == (1, 2, 5)


def test_validate_call_gets_its_aliases_and_changes_a_value_once():
    cents = Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)]

    @pydantic.validate_call(config={"strict": True})
    def pay(amounts: list[cents], day: Annotated[datetime.date, Field(alias="on")]):
        return amounts, day

    assert run(pay, amounts=[1], on="2027-01-31") == ([100], datetime.date(2027, 1, 31))
    with pytest.raises(Mismatch):
        run(pay, amounts=["many"], on="2027-01-31")


def test_validate_call_supplies_a_fields_default_itself():
    cents = Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)]

    @pydantic.validate_call
    def pay(tip: cents = Field(default=5)):  # noqa: B008
        return tip

    assert run(pay) == pay() == 5


def test_an_ordinary_default_beside_a_field_is_the_object_itself():
    log = []

    def note(into: Annotated[list[str], Field(max_length=9)] = log):
        return into

    assert run(note) is log


def test_a_partial_is_described_by_its_own_docstring_or_else_by_its_functions():
    tool = functools.partial(query, "db")
    assert g.tools.declaration(g.tools.manual(tool))["description"] == "Query a table."
    tool.__doc__ = "Query the shop."
    assert g.tools.declaration(tool)["description"] == "Query the shop."


def test_a_default_inside_annotated_counts():
    def page(size: Annotated[int, Field(default=4, le=9)]):
        return size

    assert run(page) == 4 and properties(page)["size"]["default"] == 4


class Plain:
    def __init__(self, n: Annotated[int, Field(le=3)]):
        self.n = n


@dataclasses.dataclass
class Data:
    n: "Annotated[int, Field(le=3)]"


class Tupled(NamedTuple):
    n: "Annotated[int, Field(le=3)]"


class Model(pydantic.BaseModel):
    n: int = Field(le=3)


@pytest.mark.parametrize("kind", [Plain, Data, Tupled, Model])
def test_a_class_is_a_tool_that_builds_itself(kind):
    assert "description" not in g.tools.declaration(kind)
    assert properties(kind)["n"]["maximum"] == 3
    assert (type(run(kind, n=3)), run(kind, n=3).n) == (kind, 3)
    with pytest.raises(Mismatch):
        run(kind, n=4)


def test_manual_survives_decorators_partials_and_methods_and_leaves_the_function_alone():
    class Shop:
        @g.tools.manual
        def refund(self, order: int):
            return order

    marked = g.tools.manual(query)
    for tool in (marked, passing_through(marked), functools.cache(marked)):
        assert Function(functools.partial(tool, "db")).manual
    assert Function(Shop().refund).manual and Shop().refund(3) == run(Shop().refund, order=3) == 3
    assert not Function(BOUND).manual
    with pytest.raises(g.InvalidRequest, match="async"):
        g.tools.declaration(g.tools.manual(slowly))
    with pytest.raises(g.InvalidRequest, match="takes a function"):
        g.tools.manual({"name": "f"})


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        (
            "Look.\n\nParameters\n---\ncity : str\n    A\n    town.\n\nNotes\n---\nNone.",
            "Look.\n\nNotes\n---\nNone.",
        ),
        ("Args:\n        city: A town.\n    ", None),
        ("Look.\n\nArgs:\n    city: A\n\n        town.\n    other: More.", "Look."),
        ("Look.\n\n:param city: A\n\n    town.\n:return: It.", "Look.\n\n:return: It."),
        ("Look.\n\nParameters\n---\nother, city : str\n    A\n\n    town.", "Look."),
    ],
)
def test_other_styles_of_docstring(docstring, description):
    def look(city: str): ...

    look.__doc__ = docstring
    assert g.tools.declaration(look).get("description") == description
    assert properties(look)["city"]["description"] == "A town."


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14")
def test_a_lazy_annotation_for_type_checkers_is_never_evaluated():
    def stock(db: Connection, sku: list[str]) -> Row: ...  # noqa: F821

    assert list(properties(functools.partial(stock, None))) == ["sku"]


CHANGES = {
    "doc": lambda f, pick: setattr(f, "__doc__", pick(["One.", "Two.", None])),
    "name": lambda f, pick: setattr(f, "__name__", pick(["one", "two"])),
    "default": lambda f, pick: setattr(f, "__defaults__", pick([(1,), (True,), (1.0,), None])),
    "keyword": lambda f, pick: f.__kwdefaults__.update(c=pick([1, True, "x"])),
    "hint": lambda f, pick: f.__annotations__.update(b=pick([int | str, str | int, "Kind"])),
    "global": lambda f, pick: f.__globals__.update(Kind=pick([int, Literal["a"], Data])),
}


@settings(max_examples=settings.default.max_examples // 5)
@given(st.lists(st.sampled_from(sorted(CHANGES)), min_size=3, max_size=6), st.data())
def test_a_cached_declaration_equals_a_new_one_after_any_change(changes, data):
    names = {"Kind": str}
    exec("def tool(a: int, b: 'Kind' = 1, *, c: object = 1): ...", names)
    function = names["tool"]
    tools = [function, functools.partial(function, 1), functools.partial(function, c=1)]
    tools += [function.__get__(object()), passing_through(function)]
    for change in changes:
        for tool in tools:
            g.tools.declaration(tool)["parametersJsonSchema"].clear()  # It is the caller's copy.
        CHANGES[change](function, lambda options: data.draw(st.sampled_from(options)))
        cached = [repr(g.tools.declaration(tool)) for tool in tools]
        for tool, old in zip(tools, cached, strict=True):
            for host in (function, tools[-1]):
                vars(host).pop("__gemini_ref_cache__", None)
            assert repr(g.tools.declaration(tool)) == old


def test_a_changed_class_is_described_anew():
    cities = ["Oslo"]

    class Order(pydantic.BaseModel):
        n: int

    class Trip(pydantic.BaseModel):
        city: str = Field(json_schema_extra=lambda schema: schema.update(enum=list(cities)))

    class Own(pydantic.BaseModel):
        @classmethod
        def model_json_schema(cls):
            return {"type": "object", "description": cities[-1]}

    @dataclasses.dataclass
    class Row:
        n: int

    kinds = (list[Order], Trip, list[Own], Row)
    before = [describe(kind).schema for kind in kinds]
    Order.__doc__ = "Changed."
    Row.__annotations__["n"] = str
    cities.append("Rome")
    assert all(describe(kind).schema != old for kind, old in zip(kinds, before, strict=True))
    assert describe(Literal[1]).schema != describe(Literal[True]).schema


def test_each_thing_that_a_declaration_was_read_from_is_watched():
    names = {"Literal": Literal, "CITIES": ["Oslo"]}
    exec("def visit(city: 'Literal[tuple(CITIES)]'): ...", names)
    row = dataclasses.make_dataclass("Row", [("n", int)])
    model = pydantic.create_model("Order", n=(int, ...))
    signed = Table()
    signed.__signature__ = inspect.signature(lambda a=1: None)

    def proxy(**args): ...
    def page(*, size: int = 1): ...

    proxy.__wrapped__ = signed

    for tool, change in [
        (names["visit"], lambda: names["CITIES"].append("Rome")),
        (row, lambda: setattr(row, "__annotations__", {"n": str})),
        (model, lambda: model.model_config.update(title="Sale")),
        (proxy, lambda: setattr(signed, "__signature__", inspect.signature(lambda b=1: None))),
        (page, lambda: page.__kwdefaults__.update(size=2)),
    ]:
        before = g.tools.declaration(tool)
        change()
        assert g.tools.declaration(tool) != before, tool


def test_a_tuple_of_anything_is_not_taken_for_the_empty_one():
    assert read("[1]", typing.Tuple) == (1,)  # noqa: UP006
    with pytest.raises(Mismatch, match="0 items"):
        read("[1]", tuple[()])


def test_the_cache_does_not_grow_without_end():
    def tool(): ...

    for number in range(400):
        tool.__name__ = f"tool{number}"
        assert g.tools.declaration(tool)["name"] == tool.__name__
    assert len(tool.__gemini_ref_cache__) < 400


def test_the_work_is_done_once():
    assert Function(Table().find).declaration is Function(Table().find).declaration
    kinds = [Model, list[Data], Model | Data, list[str], tuple[Literal["a"], ...]]
    for kind in (*kinds, Annotated[list[Model], Field()]):
        assert describe(kind) is describe(kind)


def test_the_cache_keeps_nothing_alive():
    def use():
        @dataclasses.dataclass
        class Row:
            n: int

            def merge(self, other: "int"): ...

        class Order(pydantic.BaseModel):
            n: int

        def tool(row: Row, order: Order):
            return tool

        def simple(n: int): ...

        Row.merge.__annotations__["other"] = Row
        row, secret = Row(1), Table()
        for each in (tool, simple, row.merge, functools.partial(query, secret), Row):
            g.tools.declaration(each)
        for kind in (Row, list[Order], Data | Row, dict[str, Order | Row], tuple[kept, Row]):
            describe(kind)
        # Written like this, these two stay out of the cache that `typing` has of its own.
        describe(Annotated[Row, []])
        describe(types.GenericAlias(Row, int))
        return [weakref.ref(each) for each in (simple, secret, row, tool, Row, Order)]

    kept = dataclasses.make_dataclass("Kept", [])
    references = use()
    gc.collect()
    assert [each() for each in references] == [None] * 6


def test_the_advice_for_an_async_tool_works_inside_a_running_loop():
    with pytest.raises(g.InvalidRequest) as refused:
        g.tools.declaration(slowly)
    advice = str(refused.value).partition("returns ")[2]

    def plain(where: str):
        names = {"asyncio": asyncio, "ThreadPoolExecutor": ThreadPoolExecutor}
        return eval(advice, {**names, "coroutine": slowly(where)})

    async def cell():
        return run(plain, where="w")

    assert asyncio.run(cell()) == run(plain, where="w") == ["db", "t", "w"]


def test_a_description_that_python_has_removed_is_missed_aloud(tmp_path):
    program = '''
import gemini_ref as g
def stock(sku: str):
    """Count what is left."""
try:
    g.tools.declaration(stock)
except g.InvalidRequest as error:
    print(error)
stock.__doc__ = "Count."
print(g.tools.declaration(stock)["description"])
'''
    command = [sys.executable, "-OO", "-X", f"pycache_prefix={tmp_path}", "-c", program]
    lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
    assert lines[0].startswith("stock cannot be a tool: python -OO") and lines[1:] == ["Count."]


def hidden(n: Annotated[pydantic.json_schema.SkipJsonSchema[int], Field()] = 1): ...
def clashing(a: int, b: Annotated[int, Field(alias="a")]): ...
def starred(*words: str): ...


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        (functools.partial(Model, n=1), "needs a function that takes it"),
        (
            functools.wraps(Model, updated=())(lambda **args: Model(**args)),
            "needs a function that takes it",
        ),
        (pydantic.create_model("Ids", __base__=pydantic.RootModel[list[int]]), "root model"),
        (hidden, "left out of the schema"),
        (clashing, "the same once aliases"),
        (functools.partial(starred, "a"), "any number of arguments"),
    ],
)
def test_a_tool_that_could_not_be_called_as_declared_is_refused(tool, cause):
    with pytest.raises(g.InvalidRequest, match=cause):
        g.tools.declaration(tool)


def test_an_object_may_state_its_own_signature():
    class Proxy:
        __signature__ = inspect.signature(lambda where="": None)

        def __call__(self, **args):
            return args

    assert run(Proxy(), where="w") == {"where": "w"} and list(properties(Proxy())) == ["where"]


def test_a_program_may_look_for_any_attribute_of_the_loaded_modules():
    # As `doctest` and `unittest` do. Some of our files are imported only when they are asked for.
    ours = [module for name, module in sys.modules.copy().items() if "gemini_ref" in name]
    assert ours and not any(hasattr(module, "__wrapped__") for module in ours)
