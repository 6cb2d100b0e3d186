"""The checker of plain schemas, against the jsonschema package."""

import json
import math
import random
from decimal import Decimal

import jsonschema
import pytest
from support import FLASH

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
            assert (not ours.problems(answer)) == verdicts[-1], (whole, answer)
    assert 0.3 < sum(verdicts) / len(verdicts) < 0.7


def test_reply_json_takes_a_dict_and_says_where_an_answer_does_not_fit(gemini, client):
    schema = {"properties": {"tags": {"items": {"enum": ["a", "b"]}}}}
    gemini.reply('{"tags": ["a"], "n": 1.10}')
    gemini.reply('{"tags": ["a", "c"]}')
    assert repr(client.generate(FLASH, "Go").json(schema)) == "{'tags': ['a'], 'n': 1.1}"
    reply = client.generate(FLASH, "Go")
    with pytest.raises(g.SchemaError) as raised:
        reply.json(schema)
    assert str(raised.value) == """the answer.tags[1] cannot be "c"; it is one of ["a", "b"]"""
    assert raised.value.partial.text == reply.text and not raised.value.partial.ok
    assert reply.json({}) == {"tags": ["a", "c"]}
    with pytest.raises(g.InvalidRequest, match="cannot be checked"):
        reply.json({"unevaluatedItems": False})


def test_a_value_that_fits_no_choice_is_held_to_the_nearest():
    place = {"type": "object", "required": ["city", "zip"]}
    checker = Checker({"anyOf": [{"type": "null"}, place]})
    assert [each.text for each in checker.problems({})] == ['lacks "city"', 'lacks "zip"']
    assert [each.text for each in checker.problems(1)] == [
        "fits none of its choices",
        "must be of type null, not 1",
        "must be of type object, not 1",
    ]


def test_decimal_steps_and_googles_spellings():
    assert not Checker({"multipleOf": 0.01}).problems(19.99)
    assert Checker({"multipleOf": 0.01}).problems(19.995)
    assert Checker({"multipleOf": 0.01}).problems(math.inf)
    assert not Checker({"multipleOf": Decimal("0.01")}).problems(19.99)
    checker = Checker({"type": "STRING", "nullable": True})
    assert checker.problems(None) == checker.problems("a") == [] and checker.problems(1)
    schema = {"items": {"ref": "#/defs/n"}, "defs": {"n": {"type": "INTEGER", "enum": ["7"]}}}
    assert not Checker(schema).problems([7]) and Checker(schema).problems([8])
    assert schema["defs"]["n"]["enum"] == ["7"]


def test_endless_recursion_is_a_problem_and_no_crash():
    assert "too deeply" in Checker({"$ref": "#"}).problems(1)[0].text
    endless = {}
    endless["items"] = endless
    with pytest.raises(g.InvalidRequest, match="holds itself"):
        Checker(endless)


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf", "allOf"])
@pytest.mark.parametrize("leaf", [{"c": 0}, {"next": 1}])
def test_each_part_of_a_value_is_checked_once_for_each_choice(keyword, leaf):
    looks = []

    def suggest(word, choices):  # It is asked once for each enum that a tag does not fit.
        looks.append(word)
        assert len(looks) <= 3 * 40
        return ""

    fields = [{"next": {"$ref": "#"}, "tag": {"enum": [tag]}} for tag in "abc"]
    schema = {keyword: [{"type": "object", "properties": each} for each in fields]}
    answer = leaf
    for _ in range(40):
        answer = {"next": answer, "tag": "c"}
    problems = Checker(schema, suggest).problems(answer)
    assert bool(problems) == (keyword != "anyOf" or "next" in leaf) and len(problems) < 10
    assert len(looks) == 2 * 40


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
        {"properties": ["a"]},
        {"dependentRequired": {"a": "b"}},
        {"type": str},
    ],
)
def test_what_cannot_be_checked_is_refused(bad):
    with pytest.raises(g.InvalidRequest, match="cannot be checked") as refused:
        Checker(bad)
    assert refused.value.option == "response_schema"


def test_a_type_may_list_every_type():
    assert not Checker({"type": TYPES}).problems(1)


def test_a_problem_quotes_only_the_start_of_a_long_value():
    for length, shown in ((198, json.dumps("a" * 198)), (199, '"' + "a" * 196 + "...")):
        [problem] = Checker({"type": "null"}).problems("a" * length)
        assert problem.text == f"must be of type null, not {shown}"


def test_a_reference_may_point_outside_the_keywords():
    parts = {"a": {"$ref": "#/components/b"}, "b": {"type": "integer"}}
    checker = Checker({"$ref": "#/components/a", "components": parts})
    assert not checker.problems(1)
    assert checker.problems([1] * 99)[0].text == "must be of type integer, not this array"
    with pytest.raises(g.InvalidRequest, match="type cannot be"):
        Checker({"$ref": "#/components/a", "components": {"a": {"type": "str"}}})
