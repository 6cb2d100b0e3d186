"""The assembler alone. test_leaves.py runs its vectors, and test_recordings.py the rest."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CODE, chunk, counts, table

from gemini_ref import response

OUTCOMES = table("outcomes")
SIGNED = {"text": "", "thoughtSignature": "QQ=="}
parts = st.lists(
    st.sampled_from([{"text": "a"}, {"text": "é "}, {"text": ""}, {"text": "t", "thought": True}])
    | st.sampled_from([SIGNED, CODE, {"functionCall": {"name": "f"}}]),
    max_size=2,
)
chunks = st.builds(
    lambda parts, finish, usage, token, more: {**chunk(parts, finish, usage, token), **more},
    parts,
    st.sampled_from([None, None, None, "STOP", "CONTINUATION"]),
    st.sampled_from([None, counts(1), {"totalTokenCount": 2}, {"trafficType": "ON_DEMAND"}]),
    st.sampled_from([None, None, "T"]),
    st.sampled_from([{}, {"modelVersion": "m"}, {"modelVersion": 1}]),
)


def assembled(chunks, dropped=False):
    assembler = response.Assembler(OUTCOMES)
    for each in chunks:
        assembler.add(each)
    try:
        return assembler.finish(dropped)
    except response.ResponseError as error:
        assert not error.partial.ok
        return error.partial


@given(st.lists(chunks, max_size=6), st.booleans())
def test_nothing_is_lost_changed_or_called_whole_too_soon(stream, dropped):
    before = copy.deepcopy(stream)
    answer = assembled(stream, dropped)
    sent = [part for each in stream for part in each["candidates"][0]["content"]["parts"]]
    assert stream == before
    assert answer.text == "".join(p.get("text", "") for p in sent if not p.get("thought"))

    def beyond_text(parts):
        return [part for part in parts if part.keys() - {"text", "thought"}]

    assert beyond_text(answer.message["parts"]) == beyond_text(sent)
    reasons = [each["candidates"][0].get("finishReason") for each in stream]
    assert not answer.ok or [reason for reason in reasons if reason][-1] == "STOP"


@given(st.lists(chunks, max_size=6), st.lists(chunks, max_size=3))
def test_a_snapshot_is_not_changed_by_later_chunks(first, later):
    assembler = response.Assembler(OUTCOMES)
    for each in first:
        assembler.add(each)
    snapshot = assembler.snapshot()
    merged = copy.deepcopy(response.merge([snapshot], None))
    for each in later:
        assembler.add(each)
    assert response.merge([snapshot], None) == merged


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        ({"message": "Busy.", "code": 503, "status": "UNAVAILABLE"}, "'503 UNAVAILABLE Busy.'"),
        ({"message": "a\x1b", "details": []}, r"'a\x1b'"),
        ({"code": 503}, "{'code': 503}"),
        ("A message.", "'A message.'"),
    ],
)
def test_an_error_says_what_the_server_said(sent, said):
    with pytest.raises(response.ResponseError) as caught:
        response.Assembler(OUTCOMES).add({"error": sent})
    assert (caught.value.error, str(caught.value)) == (sent, f"the server sent an error: {said}")


def call(**fields):
    return {"functionCall": fields}


def piece(path, **value):
    return call(partialArgs=[{"jsonPath": path, **value}])


@pytest.mark.parametrize(
    ("parts", "args"),
    [
        (
            [call(name="f", args={"a": {"b": 1}}), piece("$.a.c", numberValue=2)],
            {"a": {"b": 1, "c": 2}},
        ),
        ([call(name="f"), call()], None),
        ([call(name="f", willContinue=True), piece("$[0]", numberValue=1)], {}),
        (
            [
                call(name="f"),
                piece("$.a[999999999]", numberValue=1),
                piece("$.a[0].b", numberValue=2),
            ],
            {"a": [{"b": 2}]},
        ),
    ],
)
def test_odd_pieces_of_a_call(parts, args):
    before = copy.deepcopy(parts)
    answer = assembled([chunk(parts, "STOP")])
    (part,) = answer.message["parts"]
    assert answer.ok and part["functionCall"].get("args") == args and parts == before


@pytest.mark.parametrize(
    "parts", [[piece("$.a", numberValue=1)], [call(name="f"), piece("$.a", willContinue=True)]]
)
def test_a_piece_that_makes_no_call_is_an_error(parts):
    assert assembled([chunk(parts, "STOP")]).stop == "error"


def test_misshapen_grounding_is_passed_through():
    supports = [{"segment": {"startIndex": "x"}}, {"segment": 1}]
    usage = counts(1, promptTokensDetails=[{"modality": "TEXT"}], serviceTier="flex", other=1)
    answer = assembled(
        [chunk("a", "STOP", usage, groundingMetadata={"groundingSupports": supports})]
    )
    assert answer.raw["candidates"][0]["groundingMetadata"]["groundingSupports"] == supports
    assert answer.usage_metadata == usage


@pytest.mark.parametrize("finish", [None, "STOP"])
@pytest.mark.parametrize("usage", [{"totalTokenCount": "9"}, counts(-1), counts(1, serviceTier=1)])
def test_a_bad_usage_is_judged_alike_however_the_text_is_split(usage, finish):
    for parts in ([{"text": "ab"}], [{"text": "a"}, {"text": "b"}]):
        stream = [chunk(parts, finish, usage), chunk(None, "STOP")]
        if finish:
            with pytest.raises(response.ResponseError, match="not Gemini's"):
                assembled(stream)
        else:  # An interim count is no reason to lose the answer.
            assert (assembled(stream).text, assembled(stream).usage_metadata) == ("ab", {})
