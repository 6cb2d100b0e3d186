"""Each rule of spec/refusals.md: what it finds and where, and the near misses that it lets by."""

import copy
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FLASH, LITE, ROOT, model, user

from gemini_ref._kit.simulator import fields, validate
from gemini_ref._kit.simulator.call import Call
from gemini_ref._kit.simulator.server import Refusal, Request, path_text
from gemini_ref._kit.simulator.stock import StockAnswer

CALL = {"functionCall": {"name": "f"}, "thoughtSignature": "QQ"}
UNSIGNED = {"functionCall": {"name": "f"}}
SEARCH, FUNCTION = {"googleSearch": {}}, {"functionDeclarations": [{"name": "f"}]}
SWITCH = {"includeServerSideToolInvocations": True}
JSON = {"responseMimeType": "application/json"}
OLD, GEMMA, NEON = "gemini-2.5-flash-lite", "gemma-4-31b-it", "gemini-4-neon"
PART, RESULT = "contents[0].parts[0]", "contents[2].parts[0].functionResponse"
DECLARED = "tools[0].functionDeclarations[0]"
PROPERTY = f"{DECLARED}.parameters.properties.a"
BUDGET = "generationConfig.thinkingConfig.thinkingBudget"
LEVEL = "generationConfig.thinkingConfig.thinkingLevel"
CALLING = "toolConfig.functionCallingConfig"


def turns(*contents):
    return {"contents": list(contents)}


def config(**fields):
    return {"generationConfig": fields}


def budget(tokens):
    return config(thinkingConfig={"thinkingBudget": tokens})


def blob(mime_type, **more):
    return {"inlineData": {"mimeType": mime_type, "data": "QQ==", **more}}


def result(**fields):
    return {"functionResponse": {"name": "f", "response": {}, **fields}}


def answered(*parts):
    return turns(user("a"), model(CALL), user(*parts))


def declared(**function):
    return {"tools": [{"functionDeclarations": [{"name": "f", **function}]}]}


def parameter(**schema):
    return declared(parameters={"type": "object", "properties": {"a": schema}})


def calling(*tools, **fields):
    return {"tools": list(tools), "toolConfig": {"functionCallingConfig": fields}}


def safety(*categories):
    return {
        "safetySettings": [
            {"category": f"HARM_CATEGORY_{name}", "threshold": "OFF"} for name in categories
        ]
    }


def findings(body, *target):
    """`target` may hold "vertex", a method and a model."""
    backend = "vertex" if "vertex" in target else "developer"
    method = next((each for each in target if each.endswith(("Content", "Tokens"))), None)
    name = next((each for each in target if each.startswith("gem")), FLASH)
    call = Call(backend, name, method or "generateContent")
    if "generateContentRequest" not in body:
        body = {"contents": [user("Hi")], **body}
    return validate.examine_body(call, body)[1]


def recursive(**array):
    children = {"type": "array", "items": {"$ref": "#"}, **array}
    return config(responseJsonSchema={"properties": {"a": children}, "required": ["a"]}, **JSON)


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {"type": "string"}


# Each is the one finding, where it is, the body, and the target if that is not the default.
FOUND = [
    ("REFUSE-4", f"{PROPERTY}{'.items' * 94}", parameter(**nested(120))),
    ("REFUSE-5", f"{PROPERTY}.additionalProperties", parameter(additionalProperties=False)),
    ("REFUSE-5", f"{PROPERTY}.ref", parameter(ref="#/defs/a")),
    ("REFUSE-5", f"{PROPERTY}.$ref", parameter(type="object", **{"$ref": "#"}), "vertex"),
    ("REFUSE-5", "serviceTier", {"serviceTier": "flex"}, "vertex"),
    ("REFUSE-5", "tools[0].googleSearch.x", {"tools": [{"googleSearch": {"x": 1}}]}),
    ("REFUSE-6", f"{PROPERTY}.enum[0]", parameter(type="integer", enum=[1])),
    ("REFUSE-6", "generationConfig.seed", config(seed=1.5)),
    ("REFUSE-6", "generationConfig.responseFormat", config(responseFormat=[{}])),
    ("REFUSE-6", f"{RESULT}.response", answered(result(response="text"))),
    ("REFUSE-6", "contents[0]", turns("Hi")),
    ("REFUSE-6", "labels.a", {"labels": {"a": 1}}),
    (
        "REFUSE-6",
        f"{PART}.videoMetadata.endOffset",
        turns(user({**blob("video/mp4"), "videoMetadata": {"endOffset": "10"}})),
    ),
    ("REFUSE-7", f"{PROPERTY}.type", parameter(type="str"), "vertex"),
    ("REFUSE-7", f"{PROPERTY}.type", parameter(type=["string", "null"])),
    ("REFUSE-7", f"{CALLING}.mode", calling(FUNCTION, mode="required")),
    ("REFUSE-7", "safetySettings[0].category", safety("RUDENESS")),
    ("REFUSE-7", "serviceTier", {"serviceTier": "SERVICE_TIER_FLEX"}),
    (
        "REFUSE-7",
        "generationConfig.responseFormat.text.mimeType",
        config(responseFormat={"text": {"mimeType": "application/json"}}),
    ),
    ("REFUSE-8", "contents", turns(user("word " * 270_000)), GEMMA),
    (
        "REFUSE-9",
        "generateContentRequest",
        {"generateContentRequest": turns(user("a"))},
        "countTokens",
    ),
    (
        "REFUSE-10",
        "generateContentRequest.contents",
        {"generateContentRequest": {"model": "models/a"}},
        "countTokens",
    ),
    ("REFUSE-10", "contents[0].parts", turns(user())),
    ("REFUSE-11", PART, turns(user({"text": "a", **blob("image/png")}))),
    ("REFUSE-11", PART, turns(user({"thought": True}))),
    ("REFUSE-12", "contents[0].role", turns({"parts": [{"text": "a"}]}), "vertex"),
    ("REFUSE-12", "contents[0].role", turns({**user("a"), "role": "system"})),
    ("REFUSE-13", f"{PART}.inlineData.mimeType", turns(user(blob("")))),
    ("REFUSE-13", f"{PART}.inlineData.data", turns(user(blob("image/png", data="")))),
    (
        "REFUSE-13",
        f"{PART}.fileData.mimeType",
        turns(user({"fileData": {"fileUri": "u"}})),
        "vertex",
    ),
    ("REFUSE-14", f"{PART}.inlineData.mimeType", turns(user(blob("png")))),
    ("REFUSE-14", f"{PART}.inlineData.mimeType", turns(user(blob("application/octet-stream")))),
    ("REFUSE-15", f"{PART}.inlineData.mimeType", turns(user(blob("audio/wav"))), GEMMA),
    ("REFUSE-16", "systemInstruction.parts[0]", {"systemInstruction": user(blob("image/png"))}),
    ("REFUSE-17", f"{PART}.toolCall", turns(model({"toolCall": {"id": "a"}}), user("b"))),
    (
        "REFUSE-17",
        PART,
        turns(model({"thoughtSignature": "QQ"}), user("b")),
        *("vertex", "gemini-helium"),
    ),
    ("REFUSE-18", "contents[1]", turns(user("a"), model("b"))),
    ("REFUSE-19", "contents[0]", turns(model(CALL), user(result()))),
    ("REFUSE-20", "contents[0]", turns(user(result()))),
    ("REFUSE-20", "contents[2]", answered("b")),
    ("REFUSE-21", f"{RESULT}.response", answered(result(response=None))),
    ("REFUSE-21", f"{PART}.functionCall.name", turns(model({"functionCall": {}})), "countTokens"),
    ("REFUSE-22", f"{RESULT}.response", answered(result(response={"a": [{"$ref": "#/b"}]}))),
    (
        "REFUSE-23",
        f"{RESULT}.parts[0].inlineData.mimeType",
        answered(result(parts=blob("audio/mpeg"))),
    ),
    ("REFUSE-23", f"{RESULT}.parts[0].inlineData", answered(result(parts=blob("image/png"))), OLD),
    ("REFUSE-24", "contents[2].parts[1]", answered(result(), "And?"), "vertex"),
    ("REFUSE-25", "contents[1].parts[1]", turns(user("a"), model("b", UNSIGNED), user(result()))),
    ("REFUSE-26", f"{DECLARED}.name", declared(name="f" * 129)),
    ("REFUSE-26", f"{DECLARED}.name", declared(name="1f"), "vertex"),
    ("REFUSE-27", "tools[1].functionDeclarations[0].name", {"tools": [FUNCTION, FUNCTION]}),
    (
        "REFUSE-27",
        "tools",
        {"tools": {"functionDeclarations": [{"name": f"f{n}"} for n in range(513)]}},
        "vertex",
    ),
    (
        "REFUSE-28",
        f"{DECLARED}.parametersJsonSchema",
        declared(parametersJsonSchema={"type": "array"}),
    ),
    ("REFUSE-28", DECLARED, declared(response={}, responseJsonSchema={})),
    ("REFUSE-29", f"{PROPERTY}.items", parameter(type="array")),
    ("REFUSE-29", f"{PROPERTY}.required", parameter(type="object", required=["b"])),
    ("REFUSE-29", f"{PROPERTY}.enum", parameter(type="string", enum=["a", ""])),
    ("REFUSE-29", f"{PROPERTY}.enum", parameter(type="string", format="enum", enum=[])),
    ("REFUSE-29", f"{PROPERTY}.enum", parameter(type="integer", enum=["1"])),
    ("REFUSE-29", f"{PROPERTY}.type", parameter(description="a"), "vertex"),
    (
        "REFUSE-29",
        f"{PROPERTY}.anyOf",
        parameter(type="string", anyOf=[{"type": "null"}]),
        "vertex",
    ),
    (
        "REFUSE-29",
        "generationConfig.responseSchema.anyOf[0].items",
        config(responseSchema={"anyOf": [{"type": "ARRAY"}]}, **JSON),
    ),
    ("REFUSE-30", "tools[0]", {"tools": [{"functionDeclarations": []}]}, "vertex"),
    ("REFUSE-30", "tools[0].fileSearch", {"tools": [{"fileSearch": {}}]}),
    ("REFUSE-31", "tools[0].computerUse", {"tools": [{"computerUse": {}}]}, LITE),
    ("REFUSE-31", "tools[0].googleSearchRetrieval", {"tools": [{"googleSearchRetrieval": {}}]}),
    ("REFUSE-32", "toolConfig.includeServerSideToolInvocations", {"tools": [SEARCH, FUNCTION]}),
    ("REFUSE-32", "tools", {"tools": [SEARCH, FUNCTION], "toolConfig": SWITCH}, OLD, "vertex"),
    ("REFUSE-33", CALLING, calling(SEARCH, mode="AUTO")),
    ("REFUSE-33", f"{CALLING}.allowedFunctionNames", calling(FUNCTION, allowedFunctionNames="f")),
    (
        "REFUSE-33",
        f"{CALLING}.allowedFunctionNames",
        calling(FUNCTION, mode="ANY", allowedFunctionNames=["g"]),
    ),
    ("REFUSE-34", "generationConfig.temperature", config(temperature=5), LITE),
    ("REFUSE-34", "generationConfig.stopSequences", config(stopSequences=list("abcdef"))),
    (
        "REFUSE-34",
        f"{PART}.videoMetadata.fps",
        turns(user({**blob("video/mp4"), "videoMetadata": {"fps": 30}})),
    ),
    ("REFUSE-35", "generationConfig.maxOutputTokens", config(maxOutputTokens=65_537)),
    ("REFUSE-36", "generationConfig.presencePenalty", config(presencePenalty=1), LITE),
    ("REFUSE-37", "generationConfig.candidateCount", config(candidateCount=2)),
    (
        "REFUSE-37",
        "generationConfig.candidateCount",
        config(candidateCount=2),
        *(OLD, "vertex", "streamGenerateContent"),
    ),
    ("REFUSE-37", "generationConfig.responseLogprobs", config(responseLogprobs=True)),
    ("REFUSE-37", "generationConfig.logprobs", config(logprobs=2), "vertex"),
    (
        "REFUSE-38",
        "generationConfig.thinkingConfig",
        config(thinkingConfig={"thinkingLevel": "low", "thinkingBudget": 1}),
    ),
    (
        "REFUSE-39",
        "generationConfig.thinkingConfig.thinkingLevel",
        config(thinkingConfig={"thinkingLevel": "low"}),
        OLD,
    ),
    ("REFUSE-40", BUDGET, budget(-2), LITE),
    ("REFUSE-40", BUDGET, budget(100), OLD),
    ("REFUSE-40", BUDGET, budget(100), GEMMA),
    ("REFUSE-40", BUDGET, budget(100), NEON, "vertex"),
    ("REFUSE-40", BUDGET, budget(0), "gemini-3.1-pro-preview"),
    ("REFUSE-40", BUDGET, budget(0), "gemini-3.5-flash-lite"),
    ("REFUSE-41", "generationConfig.responseMimeType", config(responseJsonSchema={})),
    ("REFUSE-41", "generationConfig.responseMimeType", config(responseMimeType="json")),
    ("REFUSE-42", "tools", {"tools": [FUNCTION], **config(**JSON)}, OLD),
    ("REFUSE-42", f"{CALLING}.mode", {**calling(FUNCTION, mode="ANY"), **config(**JSON)}),
    ("REFUSE-43", "safetySettings[1].category", safety("HARASSMENT", "HARASSMENT")),
    ("REFUSE-43", "safetySettings[0].category", safety("DANGEROUS")),
    ("REFUSE-43", "safetySettings", {**safety("HARASSMENT"), "modelArmorConfig": {}}, "vertex"),
    ("REFUSE-44", "labels.Team", {"labels": {"Team": "a"}}, "vertex"),
    ("REFUSE-44", "labels.team", {"labels": {"team": "a b"}}, "vertex"),
    ("REFUSE-45", "cachedContent", {"cachedContent": "cachedContents/a"}, "vertex"),
    ("REFUSE-45", "cachedContent", {"cachedContent": "cachedContents/a"}, NEON),
    (
        "REFUSE-46",
        "systemInstruction",
        {"cachedContent": "cachedContents/a", "systemInstruction": user("a")},
    ),
    ("REFUSE-46", "toolConfig", {"cachedContent": "cachedContents/a", **calling(mode="ANY")}),
    (
        "REFUSE-46",
        "cacheControl",
        {"cachedContent": "cachedContents/a", "cacheControl": {"mode": "A"}},
    ),
    ("REFUSE-29", f"{PROPERTY}.ref", parameter(ref="#/defs/a", nullable=True), "vertex"),
    (
        "REFUSE-30",
        "tools[0].googleSearch.timeRangeFilter",
        {"tools": [{"googleSearch": {"timeRangeFilter": {"endTime": "2026-01-01T00:00:00Z"}}}]},
    ),
    ("REFUSE-39", LEVEL, config(thinkingConfig={"thinkingLevel": "low"}), "gemini-2.0-flash"),
    ("REFUSE-39", LEVEL, config(thinkingConfig={"thinkingLevel": "low"}), "gemini-nano-banana-3"),
    (
        "REFUSE-50",
        f"{DECLARED}.parametersJsonSchema.properties.a.$ref",
        declared(parametersJsonSchema={"properties": {"a": {"$ref": "#/$defs/a"}}}),
    ),
    ("REFUSE-50", "generationConfig.responseJsonSchema", recursive(minItems=1)),
    (
        "REFUSE-51",
        "contents[1].parts[0]",
        turns(user("a"), model({"toolCall": {"toolType": "URL_CONTEXT"}}, CALL), user(result())),
    ),
    ("REFUSE-52", "generationConfig.responseModalities", config(responseModalities=["image"])),
    ("REFUSE-53", "contents[0]", turns(user("")), "vertex"),
    ("IGNORE-1", "generationConfig.topP", config(top_p=0.5)),
    ("IGNORE-2", BUDGET, budget(100), NEON),
    ("IGNORE-2", BUDGET, budget(0), "gemini-2.5-flash"),
    (
        "IGNORE-3",
        "generationConfig.responseJsonSchema.properties.pattern.items.anyOf[0].const",
        config(
            responseJsonSchema={"properties": {"pattern": {"items": {"anyOf": [{"const": 1}]}}}},
            **JSON,
        ),
    ),
    (
        "IGNORE-3",
        "generationConfig.responseFormat[0].text.schema.title",
        config(
            responseFormat=[
                {"text": {"schema": {"$ref": "#/$defs/a", "$defs": {"a": {}}, "title": "a"}}}
            ]
        ),
        "vertex",
    ),
    ("IGNORE-4", "contents[2]", answered(result(name="g"))),
    (
        "IGNORE-4",
        "contents[2]",
        turns(user("a"), model({**CALL, "functionCall": {"name": "f", "id": "7"}}), user(result())),
    ),
    ("IGNORE-5", f"{DECLARED}.behavior", declared(behavior="NON_BLOCKING")),
    ("IGNORE-5", RESULT, answered(result(scheduling="SILENT"))),
]
ACCEPTED = [
    [{"tools": [{"functionDeclarations": []}]}],
    [{"tools": [], "generationConfig": {}, "toolConfig": None, "serviceTier": "FLEX"}],
    [{"system_instruction": {"role": "system", "parts": {"text": "a"}}}],
    [turns({"parts": [{"text": "a"}, {"fileData": {"fileUri": "u"}}]})],
    [turns(user(blob("audio/L16;rate=24000", data="-_8")))],
    [turns(user("a"), model({"thoughtSignature": "QQ"}, "b"), user("c")), "vertex"],
    [turns(user("a"), model("b")), LITE],
    [turns(user("a"), model("b"), model(CALL), model(UNSIGNED), user(result(), result()))],
    [turns(user("a"), model(CALL), user(result()), user("And?")), "vertex"],
    [turns(user("a"), model(UNSIGNED), user(result())), OLD],
    [answered(result(), "And?")],
    [answered(result(parts=[blob("image/png", displayName="a")], response={"$ref": "a"}))],
    [{"cachedContent": "cachedContents/a", **turns(user(result()))}],
    [turns(user("x" * 1_500_000)), GEMMA],
    [parameter(type="object", additionalProperties=False, minProperties="1"), "vertex"],
    [parameter(type="integer", format="enum", enum=["1"], nullable=True, default=1)],
    [parameter(anyOf=[{"type": "string"}], description="a")],
    [declared(name="1f", parametersJsonSchema={"properties": {"a": {"const": 1}}})],
    [{"tools": [SEARCH, FUNCTION], "toolConfig": SWITCH, **config(**JSON)}],
    [{"tools": [SEARCH, FUNCTION]}, "vertex"],
    [{"tools": [{"computerUse": {}}, FUNCTION]}],
    [calling(SEARCH, mode="AUTO"), "vertex"],
    [config(temperature=2, topK=40.0, presencePenalty=0, stopSequences=list("abcde")), LITE],
    [config(presencePenalty=1), LITE, "vertex"],
    [config(maxOutputTokens=100_000), NEON],
    [config(temperature=1, maxOutputTokens=10**7, presencePenalty=1), "gemini-unheard-of"],
    [config(responseModalities=[1])],
    [budget(0), "gemini-helium"],
    [budget(0), "gemini-3.1-pro-preview", "vertex"],
    [budget(-1), OLD],
    [recursive()],
    [config(thinkingConfig={"thinkingLevel": "medium"}), "gemini-nano-banana-3"],
    [config(responseModalities=["TEXT", "IMAGE"]), "gemini-3-pro-image"],
    [{"labels": {"équipe": ""}}, "vertex"],
]


@pytest.mark.parametrize("row", FOUND, ids=[row[0] for row in FOUND])
def test_a_fault_is_found_once_under_its_rule_and_at_its_place(row):
    rule, where, *request = row
    assert [(each.rule, path_text(each.path)) for each in findings(*request)] == [(rule, where)]


@pytest.mark.parametrize("row", ACCEPTED)
def test_a_near_miss_has_no_finding(row):
    assert findings(*row) == []


def test_the_rules_that_need_the_head_or_the_servers_memory(gemini, client, post, monkeypatch):
    def refused(*args, **options):
        error = post(*args, **options).json()["error"]
        return error["code"], re.search(r"REFUSE-\d+", error["message"])[0]

    key = {"x-goog-api-key": "dummy"}
    assert refused({}, "/v1/models/a%20b:generateContent") == (400, "REFUSE-1")
    assert refused({}, headers={}) == (403, "REFUSE-2")
    assert refused({}, headers={**key, "x-server-timeout": "5"}) == (400, "REFUSE-3")
    assert post({}, headers={**key, "x-server-timeout": "10"}).status == 200
    assert refused(config(temperature=float("nan"))) == (400, "REFUSE-4")
    assert refused({"cachedContent": "cachedContents/none"}) == (403, "REFUSE-47")
    other = client.caches.create(LITE, "a")["name"]
    assert refused({"cachedContent": other}) == (400, "REFUSE-47")
    assert refused({"continuationToken": "QQ"}) == (400, "REFUSE-48")
    cache = {"model": f"models/{FLASH}", "ttl": "1s", "expireTime": "2030-01-01T00:00:00Z"}
    assert refused(cache, "/v1/cachedContents") == (400, "REFUSE-49")
    assert refused({"model": f"models/{NEON}"}, "/v1/cachedContents") == (400, "REFUSE-45")
    monkeypatch.setitem(fields.LIMITS, "developer_pdf_bytes", 2)
    assert refused(turns(user(blob("application/pdf")))) == (400, "REFUSE-8")
    monkeypatch.setitem(fields.LIMITS, "developer_request_bytes", 10)
    assert refused({}) == (400, "REFUSE-8")


def test_the_page_and_the_code_have_the_same_rules_and_each_has_a_source():
    page = (ROOT / "spec" / "refusals.md").read_text("utf-8")
    rules = dict(re.findall(r"^- \*\*(\S+)\*\* (.+(?:\n  .+)*)", page, re.MULTILINE))
    files = [
        *(ROOT / "gemini_ref" / "_kit" / "simulator").glob("*.py"),
        ROOT / "gemini_ref/cli/serve.py",
    ]
    code = "".join(path.read_text("utf-8") for path in files)
    assert set(re.findall(r'"((?:REFUSE|IGNORE)-\d+)"', code)) == rules.keys()
    assert all("Source" in text for text in rules.values())
    assert len(rules.keys() - {row[0] for row in FOUND}) == 6  # 1 to 3, and 47 to 49.


def test_a_refusal_carries_the_offending_part(post):
    body = {"contents": [user("a"), user({"inline_data": {"data": "QQ=="}})]}
    target = f"/v1/models/{FLASH}:generateContent?key=k"
    with pytest.raises(Refusal) as caught:
        validate.read_call(Request("POST", target, {}, json.dumps(body).encode(), 1))
    where = "contents[1].parts[0].inlineData.mimeType"
    refusal = caught.value
    assert (refusal.rule, refusal.where, refusal.part) == ("REFUSE-13", where, {"data": "QQ=="})
    assert post(body).json()["error"]["details"][0]["fieldViolations"][0]["field"] == where


NAMES = sorted({name.rpartition(".")[2] for each in fields.MESSAGES.values() for name in each})
SMALL = [row[2] for row in FOUND if len(json.dumps(row[2])) < 999]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, 10**400, "", "a", "1e999", "\ud800", "ANY", [], {}]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=2)
    ),
    max_leaves=4,
)


def holders(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from holders(value[key])


@given(st.lists(st.sampled_from(SMALL), min_size=1, max_size=2), st.data())
def test_any_damage_to_a_body_gives_findings_or_an_answer_and_never_a_crash(bodies, data):
    body = copy.deepcopy({"contents": [user("Hi")], **bodies[0], **bodies[-1]})
    places = list(holders(body))
    for _ in range(2):
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        holder[key] = data.draw(VALUES)
    for backend in ("developer", "vertex"):
        call, found = validate.examine_body(Call(backend, FLASH, "generateContent"), body)
        assert all(each.rule in str(each) for each in found)
        if not any(each.refused for each in found):
            try:
                assert StockAnswer().respond(call).status == 200
            except Refusal as refusal:
                assert "schema" in str(refusal)
