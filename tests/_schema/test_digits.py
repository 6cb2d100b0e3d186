"""A number's digits survive reading, copying and writing."""

import copy
import json
import pickle

from gemini_ref._schema.digits import keep_digits, write_json


def test_numbers_are_written_as_they_were_read():
    text = '{"a": [1.10, 1e3, 1e999, -0.0, 0.5, 7, 0.12345678901234567891], "b": {"c": null}}'
    value = json.loads(text, parse_float=keep_digits)
    assert value == json.loads(text) and type(value["a"][4]) is float
    for same in (value, copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert write_json(same) == text


def test_the_caller_chooses_how_text_is_written():
    assert write_json({"é": ["é"]}, lambda value: f"<{value}>") == "{<é>: [<é>]}"
