"""The checker of plain schemas, against the jsonschema package."""

import random

import jsonschema
import pytest

import gemini_ref as g
from gemini_ref._schema.checker import Checker

NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, 0, 1, 1.0, 2, -3, 2.5, 10**30, "", "a", "ab", "b1", "é😀"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def value(rng, depth=2):
    kind = rng.randrange(4 if depth else 1)
    if kind == 2:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 3:
        return {name: value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}
    return rng.choice(SCALARS)


def schema(rng, depth=2, refs=True):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice([True, False, {"type": rng.choice(TYPES)}, {"type": rng.choice(TYPES)}])

    def inner():
        return schema(rng, depth - 1, refs)

    def some_names():
        return rng.sample(NAMES, rng.randrange(3))

    def by_name():
        return {name: inner() for name in some_names()}

    makers = {
        "type": lambda: rng.choice([rng.choice(TYPES), rng.sample(TYPES, 3)]),
        "enum": lambda: [value(rng, 1) for _ in range(6)],
        "const": lambda: value(rng, 1),
        "pattern": lambda: rng.choice(["^a", r"\d$", "b"]),
        "multipleOf": lambda: rng.choice([2, 3]),
        "uniqueItems": lambda: rng.random() < 0.8,
        "required": some_names,
        "dependentRequired": lambda: {name: some_names() for name in some_names()},
        **dict.fromkeys(["properties", "patternProperties", "dependentSchemas"], by_name),
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], lambda: [inner(), inner()]),
        **dict.fromkeys(["not", "if", "then", "else", "items", "contains"], inner),
        **dict.fromkeys(["additionalProperties", "propertyNames"], inner),
    }
    for ending in ("imum", "Length", "Items", "Properties", "Contains"):
        makers["min" + ending] = makers["max" + ending] = lambda: rng.randrange(3)
    makers["exclusiveMinimum"] = makers["exclusiveMaximum"] = lambda: rng.randrange(3)
    if refs:
        makers["$ref"] = lambda: rng.choice(["#/$defs/a~1b", "#named", "#/$defs/list/anyOf/0"])
    return {name: makers[name]() for name in rng.sample(sorted(makers), rng.randrange(1, 6))}


def test_it_agrees_with_jsonschema():
    rng, verdicts = random.Random(13), []
    for _ in range(1200):
        definitions = {
            "a/b": schema(rng, 1, refs=False),
            "anchored": {"$anchor": "named", "type": "string"},
            "list": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/list"}}, True]},
        }
        whole = {"allOf": [schema(rng)], "$defs": definitions}
        ours, theirs = Checker(whole), jsonschema.Draft202012Validator(whole)
        for answer in (value(rng) for _ in range(6)):
            verdicts.append(theirs.is_valid(answer))
            assert (ours.problem(answer) is None) == verdicts[-1], (whole, answer)
    assert 0.3 < sum(verdicts) / len(verdicts) < 0.7


def test_a_problem_says_where_it_is():
    checker = Checker({"properties": {"tags": {"items": {"enum": ["a", "b"]}}}})
    assert checker.problem({"tags": ["a", "c"]}) == (
        """the answer.tags[1] cannot be "c"; it is one of ["a", "b"]"""
    )


def test_decimal_steps_and_googles_spellings():
    assert Checker({"multipleOf": 0.01}).problem(19.99) is None
    assert Checker({"multipleOf": 0.01}).problem(19.995)
    checker = Checker({"type": "STRING", "nullable": True})
    assert checker.problem(None) is checker.problem("a") is None and checker.problem(1)


def test_endless_recursion_is_a_problem_and_no_crash():
    assert "too deeply" in Checker({"$ref": "#"}).problem(1)


@pytest.mark.parametrize(
    "bad",
    [
        {"unevaluatedProperties": False},
        {"properties": {"a": {"$ref": "https://example.com/a.json"}}},
        {"$ref": "#/$defs/missing"},
        {"items": [{"type": "string"}]},
        {"type": "str"},
        {"minimum": "3"},
        {"multipleOf": 0},
        {"pattern": "("},
        {"patternProperties": {"(": True}},
        {"required": "a"},
        {"anyOf": {}},
    ],
)
def test_what_cannot_be_checked_is_refused(bad):
    with pytest.raises(g.InvalidRequest, match="cannot be checked"):
        Checker(bad)
