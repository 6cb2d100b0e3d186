"""The rules of spec/refusals.md about functions, their schemas, and hosted tools."""

import re
from collections.abc import Iterator

from .call import Call, Finding, Json, function_declarations
from .check_schemas import check_openapi, check_references
from .fields import LIMITS
from .server import Path

_FUNCTION_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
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
    if call.vertex and len(names) > LIMITS["vertex_functions"]:
        reason = f"Vertex takes at most {LIMITS['vertex_functions']} functions, not {len(names)}."
        yield Finding("REFUSE-27", ("tools",), reason)
    yield from _check_calling_config(call, names)
    yield from _check_combinations(call)


def _check_tool(call: Call, tool: Json, path: Path) -> Iterator[Finding]:
    if call.vertex and all(value == [] for value in tool.values()):
        yield Finding("REFUSE-30", path, "On Vertex, an entry needs a function or a hosted tool.")
    if "fileSearch" in tool and not tool["fileSearch"].get("fileSearchStoreNames"):
        yield Finding("REFUSE-30", (*path, "fileSearch"), "It names no file search store.")
    if len(tool.get("googleSearch", {}).get("timeRangeFilter", {})) == 1:
        where = (*path, "googleSearch", "timeRangeFilter")
        yield Finding("REFUSE-30", where, "It needs both a startTime and an endTime.")
    for name in tool:
        if name == "googleSearchRetrieval" and call.profile.known:
            yield Finding("REFUSE-31", (*path, name), "This model has googleSearch instead.")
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
            yield from check_openapi(call, function[field], (*path, field))
    json_schema = "parametersJsonSchema"
    yield from check_references(function.get(json_schema), (*path, json_schema))
    for field in ("parameters", "parametersJsonSchema"):
        schema = function.get(field, {})
        if (
            not isinstance(schema, dict)
            or "object" not in str(schema.get("type", "object")).lower()
        ):
            yield Finding("REFUSE-28", (*path, field), "The schema must describe an object.")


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
