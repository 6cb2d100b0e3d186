import copy
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import user

from gemini_ref import wire

keys = st.sampled_from(["a_b", "aB", "top_k", "role", "parts"])
data = st.dictionaries(
    keys, st.integers() | st.dictionaries(keys, st.integers(), max_size=2), max_size=3
)
parts = st.one_of(
    st.fixed_dictionaries({"text": st.text(min_size=1)}, optional={"thoughtSignature": st.text()}),
    st.builds(lambda args: {"function_call": {"name": "f", "args": args}}, data),
)
messages = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "model"]), "parts": st.lists(parts, min_size=1, max_size=2)}
)


@settings(max_examples=50)
@given(st.lists(messages, min_size=1, max_size=3), data)
def test_contents_and_schemas_go_out_as_written_and_arguments_are_not_changed(contents, schema):
    options = {
        "response_schema": schema,
        "generation_config": {"thinking_config": {"include_thoughts": True}},
        "extra_body": {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}}},
    }
    before = copy.deepcopy((contents, options))
    body = wire.encode_request(contents, **options)
    assert (contents, options) == before
    assert body["contents"] == contents
    assert body["generationConfig"]["responseJsonSchema"] == schema


def test_convert_makes_parts_of_other_things_wherever_they_stand():
    def convert(number):
        return {"text": str(number)}

    assert wire.encode_request(1, system=2, convert=convert) == {
        "contents": [user("1")],
        "systemInstruction": {"parts": [{"text": "2"}]},
    }
    body = wire.encode_request([user(3)], system=user(4), convert=convert)
    assert body == {"contents": [user("3")], "systemInstruction": user("4")}


def test_tuples_and_other_mappings_become_plain_json():
    frozen = types.MappingProxyType
    message = frozen({"role": "user", "parts": (frozen({"text": "a"}),)})
    body = wire.encode_request(
        (message,),
        tools=(frozen({"googleSearch": {}}),),
        tool_config=frozen({}),
        stop_sequences=("x",),
    )
    assert repr(body) == repr(
        {
            "contents": [user("a")],
            "tools": [{"googleSearch": {}}],
            "toolConfig": {},
            "generationConfig": {"stopSequences": ["x"]},
        }
    )


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"contents": [{"role": "system", "parts": ["a"]}]}, "no system role"),
        ({"contents": [user("a"), "b"]}, "mixes"),
        ({"contents": "a", "extra_body": {1: 2}}, "must be strings"),
        ({"contents": "a", "temperature": float("nan")}, "temperature must be a number"),
        ({"contents": [1]}, "a string or a dict, not int"),
        ({"contents": [user({"text": 1})]}, "text must be a string"),
        ({"contents": "a", "max_output_tokens": 1.5}, "whole number"),
        ({"contents": "a", "temperature": "1"}, "temperature must be a number"),
        ({"contents": "a", "temperature": True}, "temperature must be a number"),
        ({"contents": "a", "top_k": True}, "top_k must be a whole number"),
        ({"contents": "a", "tools": ["googleSearch"]}, "list of dicts"),
        ({"contents": "a", "tools": [{"functionDeclarations": 1}]}, "list of dicts"),
        ({"contents": "a", "labels": {"a": 1}}, "strings to strings"),
        ({"contents": "a", "cached_content": ""}, "not empty"),
        ({"contents": "a", "generation_config": ["a"]}, "must be a dict"),
        ({"contents": "a", "seed": 0.5}, "seed must be a whole number"),
        ({"contents": "a", "tools": {"googleSearch": {}}}, "list of dicts"),
        ({"contents": "a", "stop_sequences": 1}, "list of strings"),
        ({"contents": "a", "continuation_token": b"x"}, "continuation_token must be a string"),
        ({"contents": "a", "labels": {"a": "b"}, "extra_body": {"labels": 1}}, "given twice"),
    ],
)
def test_an_error_says_what_to_do(arguments, advice):
    with pytest.raises(wire.WireError, match=advice):
        wire.encode_request(**arguments)


@pytest.mark.parametrize(
    "option",
    [
        {"max_output_tokens": 0},
        {"top_p": 2},
        {"stop_sequences": ""},
        {"labels": {"a": 1}},
        {"service_tier": "cheap"},
        {"continuation_token": ""},
        {"tool_config": []},
        {"safety_settings": [1]},
        {"tools": [{"functionDeclarations": 1}]},
        {"generation_config": {"thinkingConfig": 1}},
        {"extra_body": {"contents": []}},
        {"extra_body": {1: 2}},
    ],
    ids=str,
)
def test_an_error_carries_its_option_to_the_caller(client, option):
    with pytest.raises(wire.WireError) as leaf:
        wire.encode_request("a", **option)
    with pytest.raises(ValueError) as whole:
        client.generate("any-model", "a", **option)
    assert [leaf.value.option] == [whole.value.option] == list(option)


def test_numpys_numbers_become_pythons():
    np = pytest.importorskip("numpy")
    config = wire.encode_options(seed=np.int64(5), temperature=np.float32(0.5), top_p=1)
    assert repr(config["generationConfig"]) == "{'temperature': 0.5, 'topP': 1, 'seed': 5}"
    with pytest.raises(wire.WireError, match="whole number"):
        wire.encode_options(seed=np.bool_(True))


@pytest.mark.parametrize(
    "options",
    [
        *({name: 7} for name in ("thinking_config", "response_schema", "cached_content", "tools")),
        *({name: 7} for name in ("generation_config", "extra_body", "labels")),
        {"tools": [{"functionDeclarations": 7}]},
        {"extra_body": {"tools": 7}, "tools": None},
        {"labels": {"a": "b"}, "extra_body": {"labels": {"a": "c"}}},
        {"seed": 1, "generation_config": {"seed": 2}},
    ],
)
def test_an_error_names_the_option_to_mend(options):
    with pytest.raises(wire.WireError) as caught:
        wire.encode_request("Hi", **options)
    assert caught.value.option == list(options)[-1]


def test_a_system_turn_is_mended_by_the_option():
    with pytest.raises(wire.WireError) as caught:
        wire.encode_request([{"role": "system", "parts": ["Hi"]}])
    assert caught.value.option == "system"


def test_a_native_field_of_none_is_passed_over_alone():
    assert wire.merge({}, {"a": None, "b": 1}) == {"b": 1}


@pytest.mark.parametrize("key", ["mimeType", "mime_type"])
def test_an_uploaded_file_is_known_in_either_spelling(key):
    file = types.MappingProxyType({"name": "files/a", "uri": "https://a.test/f", key: "image/png"})
    part = {"fileData": {"fileUri": "https://a.test/f", "mimeType": "image/png"}}
    assert wire.encode_request([file, "Hi"])["contents"] == [user(part, "Hi")]
