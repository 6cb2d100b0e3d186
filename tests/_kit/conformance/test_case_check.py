"""A slip in a user's case file is named, and never skipped."""

import copy
import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from gemini_ref._kit.conformance import case_check, cases

BUNDLED = [json.loads(path.read_bytes()) for path in sorted(ROOT.glob("spec/cases/*.json"))]
GOOD = (ROOT / "tests" / "stored" / "conformance-1" / "cases" / "tool-result.json").read_text()
SCHEMA = jsonschema.Draft202012Validator(case_check.schema())


def test_no_bundled_case_has_a_slip():
    assert cases.load_cases(ROOT / "spec" / "cases") == cases.load_cases()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"protocol"', '"Protocol"', 'kind cannot be "Protocol" (did you mean "protocol"?)'),
        ('"receive"', '"recieve"', 'unknown field "recieve" (did you mean "receive"?)'),
        ('"chat"', '"chats"', 'call.op cannot be "chats"'),
        ('"chat"', '"stream"', 'call lacks "contents"'),
        ('"tool_result"', '"tool_results"', 'call.options has the unknown field "tool_results"'),
        ('"format": 1', '"format": 1, "needs": "media"', "needs must be of type array"),
        ('"format": 1', '"format": 1, "needs": ["medias"]', 'needs[0] cannot be "medias"'),
        ('"format": 1', '"format": 1, "accept": []', "is given twice"),
        ('"format": 1', '"format": 1,,', "line 2"),
        ('"format": 1', '"format": 2', "has format 2"),
        ('"reply"', '"replay"', 'unknown field "replay" (did you mean "reply"?)'),
        ('"server": [', '"server": [{"body": [], "token": "!"},', "token must match"),
        ('"server": [', '"server": [{"body": [], "status": 20},', "status must be at least 100"),
        ('"server": [', '"server": [{"body": [{"wait": -1}]},', "wait must be at least 0"),
        (
            '"server": [',
            '"server": [{"body": [], "headers": {"a": "\\u20ac"}},',
            "headers.a must match",
        ),
        ('"$regex"', '"$regexp"', 'unknown field "$regexp" (did you mean "$regex"?)'),
        ('"$regex": "warm"', '"$regex": "(warm"', "is no regular expression"),
        ('"$regex": "warm"', '"$min": "2"', "must be of type number"),
        ('"$regex": "warm"', '"$regex": "warm", "text": "x"', 'field whose name cannot be "text"'),
        ('"outcome"', '"outcomes"', 'accept[0] has the unknown field "outcomes"'),
    ],
)
def test_a_slip_is_named_with_its_file(conform, tmp_path, old, new, said):
    (tmp_path / "good.json").write_text(GOOD)
    (tmp_path / "slip.json").write_text(GOOD.replace(old, new, 1))
    (tmp_path / "worse.json").write_text("[]")
    status, output = conform("--cases", tmp_path)
    assert status == 2 and said in output and "slip.json" in output and "worse.json" in output


def test_a_file_is_read_as_people_save_it_or_is_named(conform, tmp_path):
    (tmp_path / "bom.json").write_text(GOOD, "utf-8-sig", newline="\r\n")
    (tmp_path / "wide.JSON").write_text(GOOD, "utf-16")
    (tmp_path / "linked.json").write_text(GOOD.replace("{", '{"$schema": "case.schema.json",', 1))
    (tmp_path / "notepad.json.txt").write_text(GOOD)
    (tmp_path / "._bom.json").write_bytes(b"\0\5\26\7")
    status, output = conform("--cases", tmp_path, "--list")
    assert status == 0 and "no .json file: notepad.json.txt\n" in output
    assert [line.split()[0] for line in output.splitlines()[1:-1]] == ["bom", "linked", "wide"]


def places(value):
    """Yield each object or list within a value, with each of its keys."""
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@settings(max_examples=100)
@given(st.sampled_from(BUNDLED), st.data())
def test_whatever_breaks_the_schema_is_found(original, data):
    case = copy.deepcopy(original)
    parent, key = data.draw(st.sampled_from(list(places(case))[:40]))
    value = parent.pop(key)
    change = data.draw(st.sampled_from(["remove", "rename", None, True, 0, "x", [], {}]))
    if change == "rename" and isinstance(parent, dict):
        parent[key + "s"] = value
    elif change != "remove" and isinstance(parent, dict):
        parent[key] = change
    elif change != "remove":
        parent.insert(key, change)
    assert case_check.slips(case) or SCHEMA.is_valid(case)
