"""The rules of spec/refusals.md about functions, their schemas, and hosted tools."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .call import Call, Finding, Json, function_declarations
from .server import Path

_FUNCTION_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_MAX_VERTEX_FUNCTIONS = 512
# The hosted tools that Google runs. With computer use, the application runs each action.
_RUN_BY_GOOGLE = {"googleSearch", "googleMaps", "urlContext", "codeExecution", "fileSearch"}


def check(call: Call) -> Iterator[Finding]:
    """Yield the findings in a call's `tools` and `toolConfig`."""
    names: set[str] = set()
    for index, tool in enumerate(call.body.get("tools", [])):
        yield from _check_tool(call, tool, ("tools", index))
        for position, function in enumerate(tool.get("functionDeclarations", [])):
            path = ("tools", index, "functionDeclarations", position)
            yield from _check_function(call, function, path)
            name = function.get("name", "")
            if name in names:
                reason = f"Duplicate function declaration: {name!r}."
                yield Finding("REFUSE-27", (*path, "name"), reason)
            names.add(name)
    if call.vertex and len(names) > _MAX_VERTEX_FUNCTIONS:
        reason = f"Vertex takes at most {_MAX_VERTEX_FUNCTIONS} functions, not {len(names)}."
        yield Finding("REFUSE-27", ("tools",), reason)
    yield from _check_calling_config(call, names)
    yield from _check_combinations(call)


def _check_tool(call: Call, tool: Json, path: Path) -> Iterator[Finding]:
    if all(value == [] for value in tool.values()):
        yield Finding("REFUSE-30", path, "The entry holds no function and no hosted tool.")
    if "fileSearch" in tool and not tool["fileSearch"].get("fileSearchStoreNames"):
        yield Finding("REFUSE-30", (*path, "fileSearch"), "It names no file search store.")
    for name in tool:
        if name == "googleSearchRetrieval" and call.profile.known:
            yield Finding("REFUSE-31", (*path, name), "Only 1.5 took it. Use googleSearch.")
        elif name in call.profile.lacks_tools:
            yield Finding("REFUSE-31", (*path, name), f"This model does not support {name}.")


def _check_function(call: Call, function: Json, path: Path) -> Iterator[Finding]:
    name = function.get("name", "")
    if not _FUNCTION_NAME.fullmatch(name):
        reason = f"{name!r:.140} is an invalid name: use 1 to 128 of A-Z a-z 0-9 _ . : -"
        yield Finding("REFUSE-26", (*path, "name"), reason)
    elif call.vertex and not re.match("[A-Za-z_]", name):
        reason = f"{name!r} is an invalid name: on Vertex it starts with a letter or _."
        yield Finding("REFUSE-26", (*path, "name"), reason)
    if "behavior" in function:
        yield Finding("IGNORE-5", (*path, "behavior"), "It is for the Live API.")

    for field in ("parameters", "response"):
        if field in function and f"{field}JsonSchema" in function:
            yield Finding("REFUSE-28", path, f"Set {field} or {field}JsonSchema, not both.")
        if function.get(field):
            yield from check_schema(call, function[field], (*path, field))
    for field in ("parameters", "parametersJsonSchema"):
        schema = function.get(field, {})
        if (
            not isinstance(schema, dict)
            or "object" not in str(schema.get("type", "object")).lower()
        ):
            yield Finding("REFUSE-28", (*path, field), "The schema must describe an object.")


def check_schema(call: Call, schema: Json, path: Path) -> Iterator[Finding]:
    """Yield the findings in a schema in Google's subset of OpenAPI, at every depth."""
    for field, reason in _schema_faults(schema, call.vertex, in_function="tools" in path[:1]):
        yield Finding("REFUSE-29", (*path, field), reason)
    if "items" in schema:
        yield from check_schema(call, schema["items"], (*path, "items"))
    for index, choice in enumerate(schema.get("anyOf", [])):
        yield from check_schema(call, choice, (*path, "anyOf", index))
    for field in ("properties", "defs"):
        for name, inner in schema.get(field, {}).items():
            yield from check_schema(call, inner, (*path, field, name))


def _schema_faults(schema: Json, vertex: bool, in_function: bool) -> Iterator[tuple[str, str]]:
    """Yield the field and the reason of each fault in one level of a schema."""
    kind = schema.get("type")
    if kind == "ARRAY" and "items" not in schema:
        yield "items", "An array needs items."
    for name in schema.get("required", []):
        if name not in schema.get("properties", {}):
            yield "required", f"The property {name!r} is required, but not defined."
    if "" in schema.get("enum", []):
        yield "enum", "An enum value cannot be empty."
    if schema.get("format") == "enum":
        if schema.get("enum") == []:
            yield "enum", "The format enum needs at least one value."
    elif schema.get("enum") and kind != "STRING" and not vertex:
        yield "enum", "An enum is only allowed for the type STRING."
    if vertex and in_function:
        if not kind and not schema.keys() & {"anyOf", "ref"}:
            yield "type", "On Vertex, each schema in a function needs a type."
        if "anyOf" in schema and schema.keys() & {"type", "items", "description"}:
            yield "anyOf", "On Vertex, anyOf must be the only field of its schema in a function."


def _check_calling_config(call: Call, declared: set[str]) -> Iterator[Finding]:
    tool_config = call.body.get("toolConfig", {})
    config = tool_config.get("functionCallingConfig")
    if not config or call.body.get("cachedContent"):
        return
    path = ("toolConfig", "functionCallingConfig")
    tolerated = call.vertex or tool_config.get("includeServerSideToolInvocations")
    if not declared and not tolerated:
        yield Finding("REFUSE-33", path, "It is set, but no function is declared.")
    allowed = config.get("allowedFunctionNames", [])
    where = (*path, "allowedFunctionNames")
    if allowed and config.get("mode") not in ("ANY", "VALIDATED"):
        yield Finding("REFUSE-33", where, "Names go with the mode ANY or VALIDATED.")
    for name in allowed:
        if name not in declared:
            yield Finding("REFUSE-33", where, f"No function named {name!r} is declared.")


def _check_combinations(call: Call) -> Iterator[Finding]:
    tool_config = call.body.get("toolConfig", {})
    hosted = sorted({name for tool in call.body.get("tools", []) for name in tool} & _RUN_BY_GOOGLE)
    has_functions = bool(function_declarations(call.body))
    # Signatures and thinking levels came with Gemini 3. An old id that a new model answers for
    # has levels.
    before_gemini_3 = not call.profile.signed_calls and not call.profile.thinking_levels

    if hosted and has_functions and call.method != "countTokens":
        if before_gemini_3:
            reason = f"Before Gemini 3, {hosted[0]} cannot stand beside functions."
            yield Finding("REFUSE-32", ("tools",), reason)
        elif not call.vertex and not tool_config.get("includeServerSideToolInvocations"):
            reason = f"{hosted[0]} beside functions needs includeServerSideToolInvocations."
            yield Finding("REFUSE-32", ("toolConfig", "includeServerSideToolInvocations"), reason)

    if not call.wants_json or call.vertex or call.method == "countTokens":
        return
    if before_gemini_3 and (hosted or has_functions):
        yield Finding("REFUSE-42", ("tools",), "Before Gemini 3, JSON output excludes tools.")
    elif tool_config.get("functionCallingConfig", {}).get("mode") == "ANY":
        path = ("toolConfig", "functionCallingConfig", "mode")
        yield Finding("REFUSE-42", path, "A forced function call excludes JSON output.")
