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


# The details of merging.


def fed(*chunks):
    assembler = response.Assembler(OUTCOMES)
    for each in chunks:
        assembler.add(each)
    return assembler


def test_raw_is_what_a_unary_call_would_have_returned():
    others = [{"index": 1, "content": {"parts": [{"text": text}]}} for text in "xy"]
    first = {**chunk([{"text": "A"}, {"thought": False}], token="t", new=1), "modelVersion": "m"}
    last = {**chunk("B", "STOP", counts(1, 2), citationMetadata="no object"), "modelVersion": 7}
    first["candidates"].append(others[0])
    last["candidates"].append(others[1])
    content = {"role": "model", "parts": [{"text": "AB"}]}
    assert fed(first, last).finish().raw == {
        "candidates": [{"content": content, "new": 1, "finishReason": "STOP"}, *others],
        "modelVersion": "m",
        "usageMetadata": counts(1, 2),
    }


def test_a_cut_answer_is_an_error_with_no_finish_reason_and_no_counts():
    early_stop = chunk([{"executableCode": {}}], "STOP", {"trafficType": "ON_DEMAND"})
    with pytest.raises(response.ResponseError) as caught:
        fed(early_stop).finish(dropped=True)
    partial = caught.value.partial
    assert (partial.stop, partial.error_message) == ("error", str(caught.value))
    assert partial.raw == {"candidates": [{"content": partial.message}]}
    assert fed(early_stop).is_whole() and fed(early_stop).finish().ok


@pytest.mark.parametrize(
    ("last", "said"),
    [
        (chunk(None, "OTHER", finishMessage="Its words"), "OTHER"),
        ({"promptFeedback": {"blockReason": "SPII", "blockReasonMessage": "Its words"}}, "SPII"),
    ],
)
def test_the_error_message_has_the_reason_and_the_servers_words(last, said):
    message = fed(last).finish().error_message
    assert message.startswith(f"{said}: ") and message.endswith(". Its words")


def test_a_blocked_prompt_is_a_refusal_and_has_no_token():
    assembler = fed({"promptFeedback": {"blockReason": "SPII"}})
    assert (assembler.stop, assembler.finish_reason, assembler.token) == ("refusal", None, None)


def test_a_token_outlasts_a_finish_reason_that_is_only_repeated():
    again = [chunk(None, "CONTINUATION"), chunk("", None, counts(1))]
    assert fed(chunk("A", "CONTINUATION", token="t"), *again).continuation_token == "t"


def test_a_count_is_exact_in_a_float():
    assert fed(chunk("A", "STOP", counts(2**53 - 1))).usage_metadata == counts(2**53 - 1)
    with pytest.raises(response.ResponseError, match="promptTokenCount"):
        fed(chunk("A", "STOP", counts(2**53)))


def piece(*items, **call):
    return chunk([{"functionCall": {**call, "partialArgs": list(items)}}])


@pytest.mark.parametrize("item", ["$.a", {}, {"jsonPath": "a"}])
def test_a_streamed_argument_needs_a_path(item):
    with pytest.raises(response.ResponseError, match="jsonPath"):
        fed(piece(item, name="f"))


def test_streamed_arguments_fill_one_item_of_a_list_and_mark_its_end():
    items = [
        {"jsonPath": "$.a[0].x", "numberValue": 1},
        {"jsonPath": "$.a[0].y", "numberValue": "no number"},
        {"jsonPath": "$.b", "stringValue": "s", "willContinue": True},
        {"jsonPath": "$.b[]"},
    ]
    answer = fed(piece(*items, name="f"), chunk(None, "STOP")).finish()
    args = {"a": [{"x": 1, "y": None}], "b": "s"}
    assert answer.ok and answer.message["parts"] == [{"functionCall": {"name": "f", "args": args}}]


def test_arguments_that_belong_to_no_call_are_no_success():
    stray = chunk([{"text": "A"}, {"functionCall": {"args": {"a": 1}}}], "STOP")
    assert fed(stray).finish().stop == "error"


def test_an_unfinished_argument_can_be_completed_by_the_next_hop():
    begun = [{"jsonPath": "$.a", "stringValue": text, "willContinue": True} for text in "xy"]
    head = response.join_parts(fed(piece(*begun, name="f")).parts)
    assert head[0]["functionCall"]["willContinue"] is True
    rest = fed(piece({"jsonPath": "$.a", "stringValue": "z"})).snapshot()
    merged = response.merge([response.Snapshot.of_parts(head), rest], "STOP")
    whole = {"functionCall": {"name": "f", "args": {"a": "xyz"}}}
    assert merged["candidates"][0]["content"]["parts"] == [whole]


def grounded(parts, segment, indices=(0,)):
    support = {"segment": segment, "groundingChunkIndices": list(indices)}
    metadata = {"groundingChunks": [{"web": {}}], "groundingSupports": [support]}
    return chunk(parts, groundingMetadata=metadata)


def supports_of(*hops):
    merged = response.merge([fed(*hop).snapshot() for hop in hops], "STOP")
    return merged["candidates"][0]["groundingMetadata"]["groundingSupports"]


def test_the_supports_of_later_hops_refer_to_the_whole_answer():
    supports = supports_of(
        [grounded("é\ud83d", {"endIndex": 2})],
        [grounded("ab", {"endIndex": 2, "text": "ab"}, [0, 1, -1, "x"])],  # From the hop's start.
        [grounded("cd", {"startIndex": 6, "endIndex": 7, "text": "d"})],  # From the answer's.
        [grounded("ef", {"startIndex": 1, "endIndex": 2, "text": "f"})],
        [grounded("gh", {"startIndex": 9, "endIndex": 10, "text": "absent"})],
    )
    assert [each["groundingChunkIndices"] for each in supports] == [[0], [1, 2], [2], [3], [4]]
    places = [(each["segment"].get("startIndex"), each["segment"]["endIndex"]) for each in supports]
    assert places == [(None, 2), (3, 5), (6, 7), (8, 9), (9, 10)]


def test_a_part_index_counts_in_its_chunk_or_in_the_joined_parts():
    code = {"executableCode": {}}
    in_chunk = grounded([{"text": "cd"}, {"text": "ef"}], {"partIndex": 1, "endIndex": 2})
    in_joined = grounded([code, {"text": "gh"}], {"partIndex": 2, "endIndex": 2, "text": "gh"})
    supports = supports_of([chunk("ab"), in_chunk, in_joined])
    assert [each["segment"] for each in supports] == [
        {"startIndex": 4, "endIndex": 6},
        {"startIndex": 6, "endIndex": 8, "text": "gh"},
    ]


@pytest.mark.parametrize(("kind", "tool"), [("GOOGLE_MAPS", "googleMaps"), ("NEW", "other")])
def test_a_hosted_tools_own_call_names_it(kind, tool):
    answer = fed(chunk([{"toolCall": {"toolType": kind}}], "STOP")).finish()
    assert answer.pricing_options["hosted_tools"] == [tool]
