"""TYPE-12: a tool whose declaration is a dict, as those of MCP and OpenAPI are."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import InvalidRequest
from ..wire import Json
from .checker import ENDLESS, Checker
from .digits import as_parsed
from .functions import Signature, check_tool
from .mending import Mender
from .mismatch import Mismatch
from .subschemas import walk
from .wrappers import Unwrapped, marked

# The other fields of Google's `FunctionDeclaration`, and those of MCP's `Tool` that it has not.
_GOOGLES = {"name", "description", "behavior", "response", "responseJsonSchema"}
_MCP_ONLY = {"title", "annotations", "outputSchema", "icons", "execution", "_meta", "meta"}
_SCHEMA_FIELDS = ("parameters", "parametersJsonSchema", "inputSchema")
# With one of these, `properties` may not be all the names that a schema means to allow.
_ALLOWS_MORE = {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "additionalProperties"}


def with_declaration(given: Mapping[str, Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function, marked with a signature that comes from a dict and not from its code."""
    if not isinstance(given, Mapping) or not callable(function):
        raise InvalidRequest("from_schema() takes a declaration as a dict, and then a function")
    try:
        check_tool(given.get("name"), Unwrapped(function))
        return marked(function, signature=_signature(as_parsed(given)))
    except (InvalidRequest, RecursionError) as error:
        reason = ENDLESS if isinstance(error, RecursionError) else error
        raise InvalidRequest(f"{given.get('name')} cannot be a tool: {reason}") from None


def _signature(given: Json) -> Signature:
    fields = _in_camel_case(given)
    declaration = {name: value for name, value in fields.items() if name not in _MCP_ONLY}
    rest = [name for name in declaration if name not in _GOOGLES]
    if len(rest) > 1 or (rest and rest[0] not in _SCHEMA_FIELDS):
        raise InvalidRequest(f"it takes one of {', '.join(_SCHEMA_FIELDS)}, not {', '.join(rest)}")
    if "inputSchema" in declaration:
        declaration["parametersJsonSchema"] = declaration.pop("inputSchema")
    schema = fields[rest[0]] if rest else {"properties": {}}
    if not isinstance(schema, dict):
        raise InvalidRequest(f"its {rest[0]} must be a dict")
    checker = Checker(_openapi(schema) if "parameters" in declaration else schema)
    schema = checker.schema
    # The function may have parameters that the model was not meant to know.
    if "properties" in schema and not schema.keys() & _ALLOWS_MORE:
        named = dict.fromkeys(schema.get("required", ()), True) | schema["properties"]
        checker = Checker({**schema, "properties": named, "additionalProperties": False})
    mender = Mender(checker.schema)

    def convert(args: Json) -> Any:
        if problems := checker.problems(args):
            raise Mismatch(*problems)
        return mender.mend(args)

    return Signature(declaration, convert, [])


def _in_camel_case(fields: Json) -> Json:
    """Google reads its own fields in snake_case too, and takes null for one that is not set."""
    return {
        re.sub(r"(?<=[a-z])_([a-z])", lambda match: match[1].upper(), name): value
        for name, value in fields.items()
        if value is not None
    }


def _openapi(root: Json) -> Any:
    """Return a schema in Google's subset of OpenAPI with its fields as JSON Schema has them."""
    root = as_parsed(root)
    for _, schema in walk(root):
        fields = _in_camel_case(schema)
        schema.clear()
        for name, value in fields.items():
            # Protobuf writes a 64-bit integer as text.
            is_count = name.startswith(("min", "max")) and isinstance(value, str)
            schema[name] = int(value) if is_count and value.isdecimal() else value
    return root
