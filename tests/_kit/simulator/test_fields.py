"""The simulator's fields and enums, against Google's discovery documents."""

import json

import pytest

from gemini_ref._kit.simulator import fields

FILES = {"developer": "developer-v1beta.json", "vertex": "vertex-v1.json"}
SCALARS = {"string": "text", "boolean": "flag", "integer": "whole", "number": "number"}
FORMATS = {"byte": "bytes", "google-duration": "duration", "int64": "whole"}
# What we take although the document lacks it. google-genai 3.12.0 sends each to that back end.
NEWER = {
    "developer": """
        GenerateContentRequest.continuationToken GenerateContentRequest.labels
        GenerateContentRequest.cacheControl CountTokensRequest.model Blob.displayName
        FileData.displayName Part.audioTranscription Part.mediaProcessing Part.speechMetadata
        Part.documentMetadata Part.spreadsheetMetadata Part.audioMetadata Part.imageMetadata
        PartResolution.numTokens VideoMetadata.contentLayers FunctionResponsePart.fileData
        FunctionResponsePart.mediaProcessing FunctionResponsePart.mediaResolution
        FunctionResponsePart.videoMetadata FunctionResponsePart.documentMetadata
        FunctionResponsePart.spreadsheetMetadata FunctionResponsePart.audioMetadata
        ResponseFormat.video SpeechConfig.textNormalization ImageConfig.background ImageConfig.task
        ThinkingLevel.XHIGH ToolType.MEDIA_PROCESSING Modality.VIDEO
        GenerateContentBatch.webhookConfig""",
    "vertex": """
        GenerateContentRequest.model GenerationConfig.modelConfig Part.imageMetadata
        PartResolution.numTokens ImageConfig.background ImageConfig.task GoogleMaps.authConfig""",
}
# A quirk of the document: the field is sent without the underscore.
MISNAMED = {"developer": {"GenerationConfig._responseJsonSchema"}, "vertex": set()}


def compare(backend, schemas):
    """Walk both descriptions together. Return what only we have, what we lack, and what we saw."""
    extra, lacking, seen = set(), set(), set()

    def visit(kind, theirs, where):
        name = theirs.get("$ref")
        theirs = schemas.get(name, theirs)
        if kind in fields.MESSAGES:
            if (kind, name) not in seen:
                seen.add((kind, name))
                ours, properties = fields.fields(kind, backend), theirs["properties"]
                extra.update(f"{kind}.{field}" for field in ours.keys() - properties.keys())
                lacking.update(f"{kind}.{field}" for field in properties.keys() - ours.keys())
                for field in ours.keys() & properties.keys():
                    visit(ours[field], properties[field], f"{kind}.{field}")
        elif kind in fields.ENUMS:
            seen.add((kind, name))
            ours = set(fields.enum_values(kind, backend).values())
            extra.update(f"{kind}.{value}" for value in ours - set(theirs["enum"]))
            lacking.update(f"{kind}.{value}" for value in set(theirs["enum"]) - ours)
        elif kind[0] in "[{":
            inner = theirs["items" if kind[0] == "[" else "additionalProperties"]
            visit(kind[1:-1], inner, where)
        elif kind != "any":
            scalar = SCALARS.get(theirs["type"], theirs["type"])
            assert kind == FORMATS.get(theirs.get("format"), scalar) and "enum" not in theirs, where

    prefix = "GoogleCloudAiplatformV1" if backend == "vertex" else ""
    for root in ("GenerateContentRequest", "CountTokensRequest", "CachedContent"):
        visit(root, {"$ref": prefix + root}, root)
    if backend == "developer":  # Vertex's batches are another service.
        visit("BatchGenerateContentRequest", {"$ref": "BatchGenerateContentRequest"}, "a batch")
    return extra, lacking, {kind for kind, _ in seen}


def load(folder, backend):
    return json.loads((folder / FILES[backend]).read_bytes())["schemas"]


def test_every_field_type_and_enum_value_is_googles(schema_folder):
    compared = set()
    for backend in FILES:
        extra, lacking, seen = compare(backend, load(schema_folder, backend))
        assert extra == set(NEWER[backend].split()) and lacking == MISNAMED[backend]
        compared |= seen
    assert compared == fields.MESSAGES.keys() | fields.ENUMS.keys()


def test_a_change_in_a_document_is_noticed(schema_folder):
    schemas = load(schema_folder, "developer")
    schemas["FunctionCallingConfig"]["properties"]["mode"]["enum"].append("SOMETIMES")
    del schemas["LatLng"]["properties"]["latitude"]
    extra, lacking, _ = compare("developer", schemas)
    assert "LatLng.latitude" in extra and "CallingMode.SOMETIMES" in lacking
    schemas["Part"]["properties"]["thought"]["type"] = "string"
    with pytest.raises(AssertionError, match=r"Part\.thought"):
        compare("developer", schemas)
