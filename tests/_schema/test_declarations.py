"""TYPE-12: `g.tools.from_schema`, a function with a dict for its declaration."""

import copy
import functools

import pytest
from support import FLASH

import gemini_ref as g
from gemini_ref._schema.functions import Function
from gemini_ref._schema.mismatch import Mismatch

SCHEMA = {
    "type": "object",
    "properties": {"order": {"type": "integer", "minimum": 1}, "why-not": {"type": "string"}},
    "required": ["order"],
}
COUNTS = {"additionalProperties": {"type": "integer"}}
REFUND = {"name": "refund", "description": "Refund an order.", "parametersJsonSchema": SCHEMA}


@pytest.fixture
def call(gemini, client):
    """Have the model call a tool, and return the response that it then gets."""

    def call(tool, args):
        gemini.calls(("refund", args))
        chat = client.chat(FLASH, tools=[tool])
        chat.send("Go")
        return chat.history[2]["parts"][0]["functionResponse"]["response"]

    return call


def echo(**args):
    return repr(args)


def test_a_chat_declares_it_and_runs_it(gemini, call):
    given = copy.deepcopy(REFUND)
    tool = g.tools.from_schema(given, echo)
    given["parametersJsonSchema"]["properties"].clear()  # The tool has a copy.
    assert call(tool, {"order": 7.0, "why-not": "x"}) == {"output": "{'order': 7, 'why-not': 'x'}"}
    assert gemini.requests[0].body["tools"] == [{"functionDeclarations": [REFUND]}]
    assert g.tools.declaration(tool) == REFUND


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({}, 'the call lacks "order"'),
        ({"order": 0}, "the call.order must be at least 1"),
        ({"order": "7"}, "the call.order must be of type integer"),
        ({"order": 1.3112233445566779e18}, "the call.order is too large"),
        ({"order": 7, "as_admin": True}, 'unknown field "as_admin"'),
    ],
)
def test_arguments_that_do_not_fit_never_reach_the_function(call, args, cause):
    ran = []
    tool = g.tools.from_schema(REFUND, lambda order=1, as_admin=False: ran.append(order))
    assert cause in call(tool, args)["error"] and not ran


def test_an_open_schema_takes_any_name_that_is_not_bound(call):
    declaration = {**REFUND, "parametersJsonSchema": {**SCHEMA, "additionalProperties": True}}
    tool = g.tools.from_schema(declaration, functools.partial(echo, user="me"))
    assert call(tool, {"order": 1, "x": 2}) == {"output": "{'user': 'me', 'order': 1, 'x': 2}"}
    assert "unknown 'user'" in call(tool, {"order": 1, "user": "root"})["error"]


@pytest.mark.parametrize("field", ["inputSchema", "input_schema", "parameters_json_schema"])
def test_a_tool_of_mcp_is_declared_in_googles_fields(field):
    listed = {"name": "refund", "description": "Refund an order.", field: SCHEMA, "icons": None}
    listed |= {"title": "Refund", "annotations": {}, "outputSchema": {}, "_meta": {}}
    assert g.tools.declaration(g.tools.from_schema(listed, echo)) == REFUND


def test_parameters_in_openapi_are_sent_as_they_are_and_checked(gemini, call):
    items = {"type": "INTEGER", "format": "enum", "enum": ["1", "2"]}
    ids = {"type": "ARRAY", "items": items, "max_items": "1", "nullable": True}
    declaration = {"name": "refund", "parameters": {"type": "OBJECT", "properties": {"a_b": ids}}}
    tool = g.tools.from_schema(declaration, echo)
    assert call(tool, {"a_b": [2.0]}) == {"output": "{'a_b': [2]}"}
    assert gemini.requests[0].body["tools"] == [{"functionDeclarations": [declaration]}]
    assert call(tool, {"a_b": None}) == {"output": "{'a_b': None}"}
    assert "at most 1 items" in call(tool, {"a_b": [1, 2]})["error"]
    assert "cannot be 3" in call(tool, {"a_b": [3]})["error"]


def test_openapi_is_respelt_inside_its_definitions_too():
    ids = {"type": "ARRAY", "max_items": "1", "enum": None, "items": {"any_of": [{"pattern": "7"}]}}
    parameters = {"properties": {"ids": {"ref": "#/defs/ids"}}, "defs": {"ids": ids}}
    tool = g.tools.from_schema({"name": "refund", "parameters": parameters}, echo)
    assert Function(tool).bind({"ids": ["7"]})() == "{'ids': ['7']}"
    for ids, cause in ((["7", "7"], "at most 1 items"), (["8"], "must match 7")):
        with pytest.raises(Mismatch, match=cause):
            Function(tool).bind({"ids": ids})


@pytest.mark.parametrize(
    "schema",
    [
        {**SCHEMA, "anyOf": [{"required": ["order"]}]},
        {"anyOf": [{"type": "null"}, {"properties": SCHEMA["properties"]}]},
        {"anyOf": [{"type": "null"}, {"type": "object", **COUNTS}]},
        {"anyOf": [SCHEMA, {"properties": {"n": True}}]},
        {"$ref": "#/$defs/all", "$defs": {"all": COUNTS}},
    ],
)
def test_an_integer_arrives_as_one_wherever_the_schema_says_so(call, schema):
    tool = g.tools.from_schema({"name": "refund", "inputSchema": schema}, echo)
    assert call(tool, {"order": 7.0, "n": 1}) == {"output": "{'order': 7, 'n': 1}"}


def test_a_recursive_union_is_walked_once_and_not_once_for_each_way_through_it():
    choices = [{"properties": {"next": {"$ref": "#"}}} for _ in range(2)]
    schema = {"anyOf": [*choices, {"type": "integer"}]}
    tool = g.tools.from_schema({"name": "follow", "inputSchema": schema}, echo)
    args = functools.reduce(lambda inner, _: {"next": inner}, range(40), 7.0)
    assert Function(tool).bind(args)() == "{'next': " * 40 + "7" + "}" * 40


def test_a_name_that_is_only_required_is_allowed(call):
    declaration = {"name": "refund", "inputSchema": {"properties": {}, "required": ["order"]}}
    assert call(g.tools.from_schema(declaration, echo), {"order": 1}) == {"output": "{'order': 1}"}


def test_with_no_schema_it_takes_no_arguments(call):
    tool = g.tools.from_schema({"name": "refund"}, echo)
    assert call(tool, {}) == {"output": "{}"} and "error" in call(tool, {"order": 1})


@pytest.mark.parametrize(
    "tool",
    [
        g.tools.manual(g.tools.from_schema(REFUND, echo)),
        g.tools.from_schema(REFUND, g.tools.manual(echo)),
    ],
)
def test_it_can_wait_for_approval(gemini, client, tool):
    gemini.call("refund", order=7)
    chat = client.chat(FLASH, tools=[tool])
    chat.send("Go")
    [waiting] = chat.pending_calls
    assert chat.run(waiting)["functionResponse"]["response"] == {"output": "{'order': 7}"}


def test_one_function_serves_many_declarations(gemini, client):
    tools = [g.tools.from_schema({**REFUND, "name": name}, echo) for name in ("a", "b")]
    client.generate(FLASH, "Go", tools=tools)
    [declared] = gemini.requests[0].body["tools"]
    assert [each["name"] for each in declared["functionDeclarations"]] == ["a", "b"]


async def slowly(order): ...


LOOP = {"type": "array"}  # What a library that resolves each $ref makes of a recursive schema.
LOOP["items"] = LOOP


@pytest.mark.parametrize(
    ("declaration", "function", "cause"),
    [
        (echo, REFUND, "a declaration as a dict, and then a function"),
        ("refund", echo, "a declaration as a dict"),
        (REFUND, "echo", "and then a function"),
        ({"name": "f", "inputSchema": {"properties": {"a": LOOP}}}, echo, "holds itself"),
        (SCHEMA, echo, "its name must be"),
        (REFUND, slowly, "refund cannot be a tool: it is async"),
        ({**REFUND, "inputSchema": SCHEMA}, echo, "takes one of"),
        ({"name": "f", "schema": SCHEMA}, echo, "not schema"),
        ({"name": "f", "parameters": [{"in": "query"}]}, echo, "must be a dict"),
        ({"name": "f", "inputSchema": {"$ref": "#/components/a"}}, echo, "cannot be checked"),
    ],
)
def test_what_cannot_be_checked_or_run_is_refused(declaration, function, cause):
    with pytest.raises(g.InvalidRequest, match=cause):
        g.tools.from_schema(declaration, function)
