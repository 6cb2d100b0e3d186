"""The rules of spec/refusals.md about schemas, both JSON Schema and Google's subset of OpenAPI."""

import graphlib
from collections.abc import Iterator
from typing import Any

from ..._schema.subschemas import resolve, walk
from .call import Call, Finding, Json
from .fields import TABLE
from .server import Path


def check_openapi(call: Call, schema: Json, path: Path) -> Iterator[Finding]:
    """Yield the findings in a schema in Google's subset of OpenAPI, at every depth."""
    for field, reason in _schema_faults(schema, call.vertex, in_function="tools" in path[:1]):
        yield Finding("REFUSE-29", (*path, field), reason)
    if "items" in schema:
        yield from check_openapi(call, schema["items"], (*path, "items"))
    for index, choice in enumerate(schema.get("anyOf", [])):
        yield from check_openapi(call, choice, (*path, "anyOf", index))
    for field in ("properties", "defs"):
        for name, inner in schema.get(field, {}).items():
            yield from check_openapi(call, inner, (*path, field, name))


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
    if "ref" in schema and schema.keys() - {"ref", "defs", "description", "default"}:
        yield "ref", "Only description and default may stand beside ref."
    if vertex and in_function:
        if not kind and not schema.keys() & {"anyOf", "ref"}:
            yield "type", "On Vertex, each schema in a function needs a type."
        if "anyOf" in schema and schema.keys() & {"type", "items", "description"}:
            yield "anyOf", "On Vertex, anyOf must be the only field of its schema in a function."


def check_answer_schema(root: Any, root_path: Path) -> Iterator[Finding]:
    """Yield the findings in a JSON Schema for the answer, such as a keyword that is not heeded."""
    yield from check_references(root, root_path)
    for path, schema in walk(root):
        for key in schema:
            if key.startswith("$"):
                continue
            where = (*root_path, *path, key)
            if "$ref" in schema:
                yield Finding("IGNORE-3", where, "Only keywords with a $ may stand beside $ref.")
            elif key not in TABLE["honoured_keywords"]:
                yield Finding("IGNORE-3", where, f"An answer is not held to {key}.")


def check_references(root: Any, root_path: Path) -> Iterator[Finding]:
    """Yield each `$ref` of a JSON Schema that leads nowhere, or round a loop with no way out."""
    needs: dict[str, list[str]] = {}
    for path, schema in walk(root):
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in needs:
            try:
                needs[reference] = list(_required_references(resolve(root, reference)))
            except LookupError:
                reason = f"The schema does not define {reference!r:.80}."
                yield Finding("REFUSE-50", (*root_path, *path, "$ref"), reason)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        reason = f"A loop of references has only required fields: {' to '.join(error.args[1])}."
        yield Finding("REFUSE-50", root_path, reason)


def _required_references(root: Any) -> Iterator[str]:
    """Yield each `$ref` that a value of this schema has to follow."""
    waiting = [root]
    for schema in waiting:
        if not isinstance(schema, dict) or isinstance(schema.get("type"), list):
            continue
        if isinstance(schema.get("$ref"), str):
            yield schema["$ref"]
        properties, required = schema.get("properties"), schema.get("required")
        if isinstance(properties, dict) and isinstance(required, list):
            waiting += [inner for name, inner in properties.items() if name in required]
        if schema.get("minItems"):
            waiting.append(schema.get("items"))
